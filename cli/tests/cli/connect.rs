//! Finding, reaching and keeping hold of an aggregator.

use std::{
    io::{BufRead as _, BufReader, Write as _},
    sync::mpsc,
};

use probelight_proto::v1::{Feed, SubscribeRequest};
use serde_json::{Value, json};
use tonic::{Status, transport::Identity};

use crate::{
    mock::{self, TOKEN},
    support::{NOW, Ran, command, file, finish, run},
};

fn event(number: u32) -> Result<Value, Status> {
    Ok(json!({"cursor": format!("after-{number}"), "event": {"id": format!("e{number}")}}))
}

fn caught_up(cursor: &str) -> Result<Value, Status> {
    Ok(json!({"cursor": cursor, "caughtUp": {}}))
}

/// Drops the subscriber in the history, and then twice while it follows.
fn unsteady(request: &SubscribeRequest) -> Vec<Result<Value, Status>> {
    match &*request.cursor {
        "" => vec![event(1), event(2), Err(Status::unavailable("restarting"))],
        "after-2" => vec![event(3), caught_up("after-3"), event(4)],
        "after-4" => vec![caught_up("after-4"), event(5), Err(Status::unauthenticated("expired"))],
        _ => vec![Err(Status::permission_denied("no longer"))],
    }
}

#[test]
fn a_stream_resumes_at_its_cursor_until_it_is_refused_for_good() {
    let server = mock::aggregator(unsteady, None);
    let ran = run(&format!("events -o json --server {server}"));
    assert_eq!((ran.code, &*ran.ids(), &*ran.err), (0, "e1 e2 e3", ""));
    let ran = run(&format!("events -f -o json --server {server}"));
    assert_eq!(ran.ids(), "e1 e2 e3 e4 e5");
    assert_eq!(ran.err.matches("will resume").count(), 3);
    ran.assert_failed("no longer");
}

#[test]
fn an_export_that_fails_leaves_the_old_file_alone() {
    let server = mock::aggregator(|_| vec![Err(Status::unavailable("restarting"))], None);
    let old = file("yesterday's");
    run(&format!("export -o json --server {server} --file {}", old.path().display()))
        .assert_failed("restarting");
    assert_eq!(std::fs::read_to_string(old.path()).unwrap(), "yesterday's");
}

#[test]
fn a_follower_gets_a_row_for_news_and_not_for_each_count() {
    let script: mock::Script = |_| {
        let revision = |code: &str, dials: u32| {
            Ok(
                json!({"incident": {"id": "i", "cause": {"code": code}, "impact": {"failedDials": dials}}}),
            )
        };
        let end = Err(Status::permission_denied("enough"));
        vec![
            revision("unknown", 1),
            caught_up(""),
            revision("unknown", 2),
            revision("slow-start", 3),
            end,
        ]
    };
    let out = run(&format!("incidents -f --server {}", mock::aggregator(script, None))).out;
    assert_eq!(
        ["CAUSED-BY", "unknown", "slow-start"].map(|word| out.matches(word).count()),
        [1; 3],
        "{out}"
    );
}

#[test]
fn nothing_found_says_whether_the_node_was_watched_and_what_is_close() {
    let script: mock::Script = |request| {
        let mut responses = vec![caught_up("")];
        if let (Feed::Events, [name]) = (request.feed(), &request.filter.as_ref().unwrap().pods[..])
        {
            let pod = json!({"name": name, "node": name});
            responses.insert(0, Ok(json!({"event": {"time": NOW, "pod": pod, "podState": {}}})));
        }
        responses
    };
    let server = mock::aggregator(script, None);
    let out = run(&format!("why pod/watched --server {server}")).out;
    assert!(out.contains("by the agent on watched") && out.contains("probe-near-timeout"), "{out}");
    let out = run(&format!("why pod/unwatched --server {server}")).out;
    assert!(out.contains("no agent is connected on unwatched"), "{out}");
    let warnings = run(&format!("why --warnings -o json --server {server}")).objects();
    assert_eq!(warnings[0]["code"], "probe-near-timeout");
}

#[test]
fn a_server_is_verified_and_shown_the_token_and_a_plain_one_is_not() {
    let make = || rcgen::generate_simple_self_signed(["probelight".into()]).unwrap();
    let (own, other) = (make(), make());
    let identity = Identity::from_pem(own.cert.pem(), own.signing_key.serialize_pem());
    let server = mock::aggregator(unsteady, Some(identity));
    let status = |ca: &rcgen::Certificate, flags: &str| {
        let ca = file(ca.pem());
        run(&format!("status --server {server} --ca-file {} {flags}", ca.path().display()))
    };
    let token = file(format!("{TOKEN}\r\n"));
    assert!(
        status(&own.cert, &format!("--token-file {}", token.path().display()))
            .out
            .contains("version mock")
    );
    status(&own.cert, "--token wrong").assert_failed("refused the token");
    status(&own.cert, "").assert_failed("needs a token");
    status(&own.cert, "--token a --tls-server-name other")
        .assert_failed("certificate not valid for name");
    status(&other.cert, "--token a").assert_failed("invalid peer certificate");
    run(&format!("status --server {server} --token a")).assert_failed("--ca-file");

    let plain = mock::aggregator(unsteady, None);
    assert_eq!(run(&format!("status --server {plain} --token secret")).code, 0);
}

/// Asks for the status in a cluster that has these aggregator pods, and forbids port-forwards.
fn status_with(pods: &'static [(&str, &str)], may_list: fn(&str) -> bool) -> Ran {
    let config = mock::api_server(move |path| {
        let asked =
            path.strip_prefix("/api/v1/namespaces/").and_then(|rest| rest.split('/').next());
        if path.contains("portforward") || !may_list(asked.unwrap_or_default()) {
            return mock::forbidden();
        }
        let pod = |(namespace, state): &(&str, &str)| {
            let state = json!({*state: {"reason": "ImagePullBackOff"}});
            let status = json!({"containerStatuses": [{"name": "aggregator", "state": state}]});
            json!({"metadata": {"namespace": namespace, "name": "it"}, "status": status})
        };
        let found =
            pods.iter().filter(|(namespace, _)| asked.is_none_or(|asked| asked == *namespace));
        (200, json!({"metadata": {}, "items": found.map(pod).collect::<Vec<_>>()}))
    });
    run(&format!("status --kubeconfig {}", config.path().display()))
}

#[test]
fn the_aggregator_is_looked_for_in_any_namespace_and_each_obstacle_is_named() {
    let anywhere = |_: &str| true;
    status_with(&[], anywhere).assert_failed("no pod in this cluster has the labels");
    status_with(&[("ops", "waiting")], anywhere).assert_failed("pod ops/it is ImagePullBackOff");
    status_with(&[("ops", "running")], anywhere)
        .assert_failed("may not port-forward to pod ops/it");
    status_with(&[("a", "running"), ("b", "running")], anywhere)
        .assert_failed("several namespaces: a, b");
    status_with(&[("a", "running"), ("probelight", "running")], anywhere)
        .assert_failed("pod probelight/it");
    status_with(&[("mine", "running")], |it| it == "mine").assert_failed("pod mine/it");
    status_with(&[("ops", "running")], |it| it == "mine").assert_failed("--probelight-namespace");
    run("status").assert_failed("cannot load the kubeconfig");
}

#[test]
fn a_follower_is_told_when_the_ca_is_replaced() {
    let [(ca, own), (_, other)] = [(); 2].map(|()| {
        let made = rcgen::generate_simple_self_signed(["probelight".into()]).unwrap();
        let identity = Identity::from_pem(made.cert.pem(), made.signing_key.serialize_pem());
        (file(made.cert.pem()), mock::aggregator(unsteady, Some(identity)))
    });
    let mut servers = [own.clone(), other.clone(), other].into_iter();
    let server = mock::relay(move |_| servers.next().unwrap_or(own.clone()));
    let ran =
        run(&format!("events -f --server {server} --token a --ca-file {}", ca.path().display()));
    assert_eq!(ran.err.matches("invalid peer certificate").count(), 1, "{ran:?}");
}

#[test]
fn the_api_server_is_reached_through_a_proxy_unless_it_is_exempt() {
    let config = mock::api_server(|_| (200, json!({"metadata": {}, "items": []})));
    let (tunnelled, tunnels) = mpsc::channel();
    let proxy = mock::relay(move |mut client| {
        let lines = BufReader::new(client).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        tunnelled.send(()).unwrap();
        head[0].strip_prefix("CONNECT ").unwrap().split(' ').next().unwrap().into()
    });
    for (exempt, is_used) in [("", true), ("127.0.0.0/8", false)] {
        let mut status = command(&["status", "--kubeconfig", config.path().to_str().unwrap()]);
        status.env("HTTPS_PROXY", format!("http://{proxy}")).env("NO_PROXY", exempt);
        finish(&mut status, "").assert_failed("found no aggregator");
        assert_eq!(tunnels.try_iter().count() > 0, is_used);
    }
}
