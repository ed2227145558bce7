//! An API server and an aggregator on loopback. They live as long as the test's process.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use futures::stream::{self, BoxStream, StreamExt};
use probelight_proto::v1::{
    GetStatusRequest, GetStatusResponse, ListWarningsRequest, ListWarningsResponse,
    SubscribeRequest, SubscribeResponse,
    query_server::{Query, QueryServer},
};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, from_value, json};
use tempfile::NamedTempFile;
use tonic::{
    Request, Response, Status,
    transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

use crate::support::{NOW, file};

pub const TOKEN: &str = "a-good-token";

/// One request to the API server.
pub struct Asked {
    /// With its query.
    pub path: String,
    head: Vec<String>,
    /// The client's, in DER.
    pub certificate: Option<Vec<u8>>,
}

impl Asked {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(given, _)| given.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}

pub struct Reply {
    pub status: u16,
    /// Each ends with CRLF.
    pub headers: &'static str,
    pub body: Vec<u8>,
}

impl From<(u16, Value)> for Reply {
    fn from((status, body): (u16, Value)) -> Self {
        Self { status, headers: "", body: body.to_string().into() }
    }
}

/// Answers each path with a status and a body. Returns a kubeconfig for it.
pub fn api_server(answer: impl Fn(&str) -> (u16, Value) + Send + 'static) -> NamedTempFile {
    let server = serve(None, move |asked| answer(&asked.path).into());
    kubeconfig(json!({"server": server}), json!({}))
}

/// Answers one request at a time, and stops for good at one that would write. Returns its URL.
pub fn serve(
    tls: Option<ServerConfig>,
    mut answer: impl FnMut(Asked) -> Reply + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let scheme = if tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", listener.local_addr().unwrap());
    let tls = tls.map(Arc::new);
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let Some(tls) = tls.clone() else {
                exchange(&mut stream, |_| None, &mut answer);
                continue;
            };
            let mut stream = StreamOwned::new(ServerConnection::new(tls).unwrap(), stream);
            exchange(
                &mut stream,
                |tls| Some(tls.conn.peer_certificates()?[0].to_vec()),
                &mut answer,
            );
        }
    });
    url
}

fn exchange<S: Read + Write>(
    stream: &mut S,
    certificate: impl Fn(&S) -> Option<Vec<u8>>,
    answer: &mut impl FnMut(Asked) -> Reply,
) {
    let lines = BufReader::new(&mut *stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(request) = head.first() else { return };
    assert!(request.starts_with("GET "), "{request}");
    let path = request.split(' ').nth(1).unwrap().into();
    let Reply { status, headers, body } =
        answer(Asked { path, head, certificate: certificate(stream) });
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n"
    );
    _ = stream.write_all(&[head.as_bytes(), &body].concat()).and_then(|()| stream.flush());
}

/// A kubeconfig whose context's namespace is `mine`.
pub fn kubeconfig(cluster: Value, user: Value) -> NamedTempFile {
    let config = json!({
        "clusters": [{"name": "mock", "cluster": cluster}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock", "namespace": "mine"}}],
        "users": [{"name": "mock", "user": user}],
        "current-context": "mock",
    });
    file(config.to_string())
}

/// Passes each connection on to the address that `choose` gives for it. Returns its own address.
pub fn relay(mut choose: impl FnMut(&TcpStream) -> String + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(choose(&client)).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
            }
        }
    });
    address
}

pub fn list(items: impl IntoIterator<Item = Value>) -> (u16, Value) {
    (200, json!({"metadata": {}, "items": Vec::from_iter(items)}))
}

pub fn failure(code: u16, message: &str) -> (u16, Value) {
    (code, json!({"kind": "Status", "status": "Failure", "code": code, "message": message}))
}

pub fn forbidden() -> (u16, Value) {
    failure(403, "forbidden")
}

/// The responses to one call of Subscribe, as JSON. An error breaks the stream.
pub type Script = fn(&SubscribeRequest) -> Vec<Result<Value, Status>>;

struct Aggregator {
    script: Script,
    wants_token: bool,
}

/// Serves with TLS and asks for [`TOKEN`], if it is given an identity. Returns its address.
pub fn aggregator(script: Script, identity: Option<Identity>) -> String {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let incoming =
        runtime.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], 0).into()) }).unwrap();
    let scheme = if identity.is_some() { "" } else { "http://" };
    let address = format!("{scheme}{}", incoming.local_addr().unwrap());
    let service = QueryServer::new(Aggregator { script, wants_token: identity.is_some() });
    let mut server = match identity {
        Some(identity) => {
            Server::builder().tls_config(ServerTlsConfig::new().identity(identity)).unwrap()
        }
        None => Server::builder(),
    };
    thread::spawn(move || {
        runtime.block_on(server.add_service(service).serve_with_incoming(incoming))
    });
    address
}

#[tonic::async_trait]
impl Query for Aggregator {
    type SubscribeStream = BoxStream<'static, Result<SubscribeResponse, Status>>;

    async fn subscribe(
        &self,
        request: Request<SubscribeRequest>,
    ) -> Result<Response<Self::SubscribeStream>, Status> {
        let responses = (self.script)(request.get_ref()).into_iter();
        let responses = responses.map(|response| response.map(|json| from_value(json).unwrap()));
        Ok(Response::new(stream::iter(responses).boxed()))
    }

    async fn get_status(
        &self,
        request: Request<GetStatusRequest>,
    ) -> Result<Response<GetStatusResponse>, Status> {
        let given = request.metadata().get("authorization").map(|value| value.to_str().unwrap());
        if given != self.wants_token.then(|| format!("Bearer {TOKEN}")).as_deref() {
            return Err(Status::unauthenticated("it is not valid"));
        }
        let nodes = json!([{"node": "watched", "connected": true}, {"node": "unwatched"}]);
        Ok(Response::new(
            from_value(json!({"version": "mock", "time": NOW, "nodes": nodes})).unwrap(),
        ))
    }

    async fn list_warnings(
        &self,
        _: Request<ListWarningsRequest>,
    ) -> Result<Response<ListWarningsResponse>, Status> {
        let warning = json!({"code": "probe-near-timeout", "summary": "It answers in 0.92 s."});
        Ok(Response::new(from_value(json!({"warnings": [warning]})).unwrap()))
    }
}
