//! An API server and an aggregator on loopback. They live as long as the test's process.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, TcpListener, TcpStream},
    thread,
};

use futures::stream::{self, BoxStream, StreamExt};
use probelight_proto::v1::{
    GetStatusRequest, GetStatusResponse, ListWarningsRequest, ListWarningsResponse,
    SubscribeRequest, SubscribeResponse,
    query_server::{Query, QueryServer},
};
use serde_json::{Value, from_value, json};
use tempfile::NamedTempFile;
use tonic::{
    Request, Response, Status,
    transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

use crate::support::{NOW, file};

pub const TOKEN: &str = "a-good-token";

/// Answers each path with a status and a body, and stops for good at a request that would write.
/// Returns a kubeconfig for it.
pub fn api_server(answer: impl Fn(&str) -> (u16, Value) + Send + 'static) -> NamedTempFile {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(request) = head.first() else { continue };
            assert!(request.starts_with("GET "), "{request}");
            let (status, body) = answer(request.split(' ').nth(1).unwrap());
            _ = write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}");
        }
    });
    let config = json!({
        "clusters": [{"name": "mock", "cluster": {"server": server}}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock", "namespace": "mine"}}],
        "users": [{"name": "mock", "user": {}}],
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

pub fn forbidden() -> (u16, Value) {
    (403, json!({"kind": "Status", "status": "Failure", "code": 403, "message": "forbidden"}))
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
