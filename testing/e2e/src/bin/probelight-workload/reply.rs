//! Answers to probes, gRPC health checks, admission and conversion reviews, and API discovery.

use std::{convert::Infallible, future::pending};

use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    HeaderMap, Request, Response, StatusCode,
    body::{Bytes, Frame, Incoming},
    header::{CONTENT_TYPE, HeaderValue, LOCATION},
};
use serde_json::{Value, json};

use crate::{
    client, load,
    script::{Answer, Reply},
};

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// How to end the connection in place of an answer.
#[derive(PartialEq)]
pub enum Hangup {
    Close,
    Reset,
}

pub async fn answer(
    request: Request<Incoming>,
    mut reply: Reply,
    number: u64,
) -> Result<Response<Body>, Hangup> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(|_| Hangup::Close)?.to_bytes();
    let path = head.uri.path();
    if reply.only.as_ref().is_some_and(|only| only != path)
        || reply.every.is_some_and(|every| !number.is_multiple_of(every))
    {
        reply = Reply::default();
    }
    load::work(reply.work).await;
    if !reply.delay.is_zero() {
        tokio::time::sleep(reply.delay).await;
    }
    if let Some(peer) = &reply.needs
        && let Err(error) = client::dial(peer).await
    {
        eprintln!("error: {error:#}");
        reply.answer = Answer::Status(StatusCode::SERVICE_UNAVAILABLE);
    }
    Ok(match reply.answer {
        Answer::Hang => pending().await,
        Answer::Reset => return Err(Hangup::Reset),
        Answer::Drop => return Err(Hangup::Close),
        Answer::StallBody => {
            let start = stream::iter([Ok(Frame::data(Bytes::from("o")))]);
            Response::new(StreamBody::new(start.chain(stream::pending())).boxed_unsync())
        }
        Answer::Status(status) => plain(status, status.to_string()),
        Answer::Body(size) => plain(StatusCode::OK, "x".repeat(size)),
        Answer::Redirect(url) => {
            let mut response = plain(StatusCode::FOUND, String::new());
            response.headers_mut().insert(LOCATION, url.parse().map_err(|_| Hangup::Close)?);
            response
        }
        answer if path.starts_with("/grpc.health.") => grpc_health(&answer),
        answer => match kubernetes_answer(path, &body, answer != Answer::Deny) {
            Some(json) => typed(plain(StatusCode::OK, json.to_string()), "application/json"),
            // A 404 makes the API server fall back from aggregated to legacy discovery.
            None if path == "/apis" || path.starts_with("/openapi") => {
                plain(StatusCode::NOT_FOUND, String::new())
            }
            None => plain(StatusCode::OK, "ok".into()),
        },
    })
}

fn plain(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(Full::from(text).boxed_unsync());
    *response.status_mut() = status;
    response
}

fn typed(mut response: Response<Body>, content_type: &'static str) -> Response<Body> {
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Framed by hand, so that gRPC shares every fault with HTTP.
fn grpc_health(answer: &Answer) -> Response<Body> {
    const SERVING: &[u8] = &[0, 0, 0, 0, 2, 0x08, 1];
    const NOT_SERVING: &[u8] = &[0, 0, 0, 0, 2, 0x08, 2];
    const UNIMPLEMENTED: u16 = 12;
    let (message, status) = match answer {
        Answer::NoHealth => (None, UNIMPLEMENTED),
        Answer::NotServing => (Some(NOT_SERVING), 0),
        _ => (Some(SERVING), 0),
    };
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", status.into());
    let data = message.map(|message| Frame::data(Bytes::from_static(message)));
    let frames = data.into_iter().chain([Frame::trailers(trailers)]).map(Ok);
    typed(Response::new(StreamBody::new(stream::iter(frames)).boxed_unsync()), "application/grpc")
}

fn kubernetes_answer(path: &str, body: &[u8], allowed: bool) -> Option<Value> {
    if let Some(api) = path.strip_prefix("/apis/") {
        let clusters = json!({
            "name": "clusters", "singularName": "cluster", "kind": "Cluster",
            "namespaced": false, "verbs": ["get"],
        });
        return Some(json!({
            "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api, "resources": [clusters],
        }));
    }
    let review: Value = serde_json::from_slice(body).ok()?;
    let request = &review["request"];
    let response = if review["kind"] == "ConversionReview" {
        let mut objects = request["objects"].as_array()?.clone();
        for object in &mut objects {
            object["apiVersion"] = request["desiredAPIVersion"].clone();
        }
        json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects})
    } else {
        json!({"uid": request["uid"], "allowed": allowed})
    };
    Some(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
}
