//! As much of an API server as the tests need: reviews, Secrets, ConfigMaps, Events and a list of pods.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    io,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt as _, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use probelight_proto::Timestamp;
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub const NAMESPACE: &str = "probelight";
const SIGNATURE: &str = "signed";

/// Claims that this API server will vouch for.
pub fn token(claims: Value) -> String {
    let mut all = json!({"aud": ["probelight"], "exp": Timestamp::now().seconds + 7_200});
    all.as_object_mut().unwrap().extend(claims.as_object().unwrap().clone());
    format!("header.{}.{SIGNATURE}", URL_SAFE_NO_PAD.encode(all.to_string()))
}

pub fn agent_claims(node: &str) -> Value {
    json!({"sub": format!("system:serviceaccount:{NAMESPACE}:probelight-agent"), "node": node})
}

type MakePod = Box<dyn Fn(usize) -> Value + Send>;

#[derive(Default)]
pub struct State {
    /// It hangs up on every request.
    pub away: bool,
    /// How long it takes over a write, as with a webhook that hangs and is then ignored.
    pub admission: Duration,
    /// User, namespace (empty for all) and verb.
    pub grants: HashSet<(String, String, String)>,
    /// By resource, such as "secrets": there is only ever one of each.
    pub objects: HashMap<String, Value>,
    pub token_reviews: Vec<Instant>,
    /// The names of the Kubernetes Events that were made.
    pub events: BTreeSet<String>,
    /// A namespace in which a webhook on Events fails.
    pub without_events: Option<&'static str>,
    /// How many watches of pods it has yet to break off, and how many lists of them it has begun.
    pub broken_watches: usize,
    pub pod_lists: usize,
    /// How many pods there are, and how to make each. They never change.
    pub pods: Option<(usize, MakePod)>,
}

#[derive(Clone)]
pub struct ApiServer {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl ApiServer {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let serving = server.clone();
        tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                let server = serving.clone();
                let service = service_fn(move |request| server.clone().respond(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(tcp), service));
            }
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn grant(&self, user: &str, namespace: &str, verb: &str) {
        self.state().grants.insert((user.into(), namespace.into(), verb.into()));
    }

    pub fn ca_bundle(&self) -> Option<String> {
        Some(self.state().objects.get("configmaps")?["data"]["ca.crt"].as_str()?.into())
    }

    async fn respond(self, request: Request<Incoming>) -> io::Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let query = head.uri.query().unwrap_or_default();
        if query.contains("watch=true") {
            if head.uri.path().ends_with("/pods") && self.state().broken_watches > 0 {
                self.state().broken_watches -= 1;
                return Err(io::ErrorKind::ConnectionReset.into());
            }
            std::future::pending::<()>().await;
        }
        if head.method != Method::GET {
            let admission = self.state().admission;
            tokio::time::sleep(admission).await;
        }
        let mut state = self.state();
        if state.away {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        let resource = head.uri.path().trim_end_matches("/probelight-ca").rsplit('/').next();
        let answer = match (head.method, resource.unwrap_or_default()) {
            (Method::POST, "tokenreviews") => {
                state.token_reviews.push(Instant::now());
                let status = review_token(body["spec"]["token"].as_str().unwrap());
                Some(json!({"metadata": {}, "spec": {}, "status": status}))
            }
            (Method::POST, "subjectaccessreviews") => {
                let text = |value: &Value| value.as_str().unwrap_or_default().to_string();
                let (spec, about) = (&body["spec"], &body["spec"]["resourceAttributes"]);
                let asked = (text(&spec["user"]), text(&about["namespace"]), text(&about["verb"]));
                let status = json!({"allowed": state.grants.contains(&asked)});
                Some(json!({"metadata": {}, "spec": {}, "status": status}))
            }
            (Method::POST, "events")
                if state.without_events == body["metadata"]["namespace"].as_str() =>
            {
                let failure =
                    json!({"status": "Failure", "message": "failed calling webhook", "code": 500});
                return Ok(Response::builder()
                    .status(500)
                    .body(failure.to_string().into())
                    .unwrap());
            }
            (Method::POST, "events") => {
                state.events.insert(body["metadata"]["name"].as_str().unwrap().into());
                Some(body)
            }
            (Method::GET, "pods") => {
                state.pod_lists += usize::from(!query.split('&').any(|pair| pair == "limit=1"));
                state.pods.as_ref().map(|(count, pod)| page(query, *count, pod))
            }
            (Method::GET, resource) => state.objects.get(resource).cloned(),
            (_, resource @ ("secrets" | "configmaps")) => {
                state.objects.insert(resource.into(), body.clone());
                Some(body)
            }
            _ => None,
        };
        let missing =
            json!({"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404});
        let (status, body) = answer.map_or((404, missing), |body| (200, body));
        Ok(Response::builder().status(status).body(body.to_string().into()).unwrap())
    }
}

fn page(query: &str, count: usize, pod: &MakePod) -> Value {
    let number = |name| query.split('&').find_map(|pair| pair.strip_prefix(name)?.parse().ok());
    let start = number("continue=").unwrap_or(0);
    let end = count.min(start + number("limit=").unwrap_or(count));
    let metadata =
        json!({"resourceVersion": "1", "continue": (end < count).then(|| end.to_string())});
    json!({"metadata": metadata, "items": (start..end).map(pod).collect::<Vec<_>>()})
}

fn review_token(token: &str) -> Value {
    let [_, claims, SIGNATURE] = token.split('.').collect::<Vec<_>>()[..] else {
        return json!({"authenticated": false, "error": "invalid bearer token"});
    };
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).unwrap()).unwrap();
    let extra = match &claims["node"] {
        Value::Null => json!({}),
        node => json!({"authentication.kubernetes.io/node-name": [node]}),
    };
    let user = json!({"username": claims["sub"], "extra": extra});
    json!({"authenticated": true, "audiences": claims["aud"], "user": user})
}
