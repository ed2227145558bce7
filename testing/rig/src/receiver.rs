//! A server for notifications to go to.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
};

use axum::Router;
use bytes::Bytes;
use http::{HeaderMap, Uri, header::AUTHORIZATION};
use probelight_proto::v1::Notification;
use tokio::{net::TcpSocket, task::JoinSet};

#[derive(Clone, Debug)]
pub struct Received {
    pub path: String,
    pub authorization: String,
    pub body: Bytes,
}

/// It takes a request on any path, but never answers one on `/hangs`.
pub struct Receiver {
    pub address: SocketAddr,
    received: Arc<Mutex<Vec<Received>>>,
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
        let (received, server) = Default::default();
        let receiver =
            Self { address: socket.local_addr().unwrap(), received, server, _reservation: socket };
        receiver.set_away(false);
        receiver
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
        let received = self.received.clone();
        let take = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            if uri.path() == "/hangs" {
                std::future::pending::<()>().await;
            }
            let authorization = headers.get(AUTHORIZATION).map_or("", |it| it.to_str().unwrap());
            let one =
                Received { path: uri.path().into(), authorization: authorization.into(), body };
            received.lock().unwrap().push(one);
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

    /// What a sink of format `json` got.
    pub fn notifications(&self, name: &str) -> Vec<Notification> {
        self.received(name).iter().map(|it| serde_json::from_slice(&it.body).unwrap()).collect()
    }
}
