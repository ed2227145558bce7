//! A server for notifications to go to.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
};

use axum::{Router, body::Body};
use bytes::Bytes;
use http::{HeaderMap, Response, Uri, header::RETRY_AFTER};
use probelight_proto::v1::Notification;
use tokio::{net::TcpSocket, task::JoinSet};

#[derive(Clone, Debug)]
pub struct Received {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// What it was answered with.
    pub status: u16,
}

/// How requests on one path are answered.
#[derive(Clone, Debug)]
pub struct Answer {
    pub status: u16,
    pub retry_after: Option<String>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, retry_after: None, body: body.into() }
    }
}

/// It takes a request on any path, but never answers one on `/hangs`.
pub struct Receiver {
    pub address: SocketAddr,
    received: Arc<Mutex<Vec<Received>>>,
    answers: Arc<Mutex<HashMap<String, Answer>>>,
    server: Mutex<JoinSet<()>>,
    /// Bound and never listening, so that the port stays ours while it is away.
    _reservation: TcpSocket,
}

fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

impl Receiver {
    pub fn start(address: IpAddr) -> Self {
        let socket = bind((address, 0).into());
        let (received, answers, server) = Default::default();
        let address = socket.local_addr().unwrap();
        let receiver = Self { address, received, answers, server, _reservation: socket };
        receiver.set_away(false);
        receiver
    }

    /// Replaces the empty 200 that a path gets.
    pub fn set_answer(&self, name: &str, answer: Answer) {
        self.answers.lock().unwrap().insert(format!("/{name}"), answer);
    }

    /// While it is away, connections are refused.
    pub fn set_away(&self, is_away: bool) {
        let mut server = self.server.lock().unwrap();
        if is_away {
            *server = JoinSet::new();
        }
        if is_away || !server.is_empty() {
            return;
        }
        let (received, answers) = (self.received.clone(), self.answers.clone());
        let take = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            if uri.path() == "/hangs" {
                std::future::pending::<()>().await;
            }
            let answer = answers.lock().unwrap().get(uri.path()).cloned();
            let answer = answer.unwrap_or_else(|| Answer::new(200, ""));
            let (path, status) = (uri.path().into(), answer.status);
            received.lock().unwrap().push(Received { path, headers, body, status });
            let mut response = Response::builder().status(status);
            if let Some(retry_after) = answer.retry_after {
                response = response.header(RETRY_AFTER, retry_after);
            }
            response.body(Body::from(answer.body)).unwrap()
        };
        let listener = bind(self.address).listen(64).unwrap();
        server.spawn(async { axum::serve(listener, Router::new().fallback(take)).await.unwrap() });
    }

    pub fn url(&self, name: &str) -> String {
        format!("http://{}/{name}", self.address)
    }

    pub fn received(&self, name: &str) -> Vec<Received> {
        self.received.lock().unwrap().iter().filter(|it| it.path[1..] == *name).cloned().collect()
    }

    /// What a sink of format `json` took.
    pub fn notifications(&self, name: &str) -> Vec<Notification> {
        let taken = self.received(name).into_iter().filter(|request| request.status == 200);
        taken.map(|request| serde_json::from_slice(&request.body).unwrap()).collect()
    }
}
