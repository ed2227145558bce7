//! The limits that a test on loopback, or on a running clock, cannot reach.

use std::convert::Infallible;

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use kube::client::Body;
use serde_json::json;
use tonic::Code;

use super::*;

/// Gives every token the same verdict.
fn api_server(authenticated: bool) -> Arc<ApiServer> {
    let user = json!({"username": "team"});
    let status = json!({"authenticated": authenticated, "audiences": ["probelight"], "user": user});
    let review = json!({"metadata": {}, "spec": {}, "status": status}).to_string().into_bytes();
    let service = tower::service_fn(move |_: http::Request<Body>| {
        std::future::ready(Ok::<_, Infallible>(http::Response::new(Body::from(review.clone()))))
    });
    Arc::new(ApiServer::new(kube::Client::new(service, "probelight")))
}

fn token(number: u32) -> Token {
    let claims = URL_SAFE_NO_PAD.encode(r#"{"aud": "probelight"}"#);
    Token::parse(&format!("header.{claims}.{number}")).unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_address_that_sends_forgeries_is_cut_off_and_others_are_not() {
    let folder = tempfile::tempdir().unwrap();
    let tokens = Tokens::new(api_server(false), folder.path());
    let refusal = async |number, host: u8| {
        let peer = Some(IpAddr::from([192, 0, 2, host]));
        tokens.identify(&token(number), Role::Agent, peer).await.err().unwrap().code()
    };
    for number in 0..20 {
        assert_eq!(refusal(number, 1).await, Code::Unauthenticated);
    }
    assert_eq!(refusal(20, 1).await, Code::ResourceExhausted);
    assert_eq!(refusal(21, 2).await, Code::Unauthenticated);
}

#[tokio::test(start_paused = true)]
async fn many_good_agents_may_share_an_address() {
    let folder = tempfile::tempdir().unwrap();
    let tokens = Tokens::new(api_server(true), folder.path());
    for number in 0..50 {
        let peer = Some(IpAddr::from([192, 0, 2, 1]));
        assert_eq!(tokens.identify(&token(number), Role::Agent, peer).await.unwrap().user, "team");
    }
}

#[tokio::test(start_paused = true)]
async fn a_user_that_calls_too_fast_is_told_the_limit() {
    let (folder, api_server) = (tempfile::tempdir().unwrap(), api_server(true));
    let tokens = Arc::new(Tokens::new(api_server.clone(), folder.path()));
    let viewers = Arc::new(Viewers::new(api_server, tokens, Teams::default(), folder.path()));
    for _ in 0..100 {
        viewers.identify(token(0), None).await.unwrap();
    }
    let refusal = viewers.identify(token(0), None).await.err().unwrap();
    assert_eq!(refusal.message(), "team is over the limit of 20 calls a second");
}

#[test]
fn the_released_access_files_are_read_whole() {
    fn assert_whole<T: serde::Serialize + serde::de::DeserializeOwned>(name: &str) {
        let folder =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../testing/released/9b4c468/access");
        let read: T = private_file::read(&folder.join(name)).unwrap();
        assert_eq!(Some(json!(read)), private_file::read(&folder.join(name)), "{name}");
    }
    type Kept<V> = std::collections::HashMap<String, decisions::Decision<V>>;
    assert_whole::<authority::Authorities>("authorities.v1.json");
    assert_whole::<Kept<token::Verdict>>("tokens.v1.json");
    assert_whole::<Kept<()>>("permissions.v1.json");
}
