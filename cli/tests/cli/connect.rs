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

/// A cluster that forbids port-forwards.
#[derive(Clone, Copy, Default)]
struct Install {
    /// The namespace that the chart's ClusterRoleBinding names.
    bound: Option<&'static str>,
    /// The namespace and the state of each pod that has the aggregator's labels.
    aggregators: &'static [(&'static str, &'static str)],
    /// Changes the pod that has the agent's labels, which begins as the chart makes it.
    alter_agent: Option<fn(&mut Value)>,
    /// The one namespace that the user has rights in.
    confined_to: Option<&'static str>,
}

impl Install {
    fn answer(self, path: &str) -> (u16, Value) {
        let asked =
            path.strip_prefix("/api/v1/namespaces/").and_then(|rest| rest.split('/').next());
        if path.contains("portforward") || self.confined_to.is_some_and(|own| asked != Some(own)) {
            return mock::forbidden();
        }
        if path.ends_with("/clusterrolebindings/probelight-aggregator") {
            let Some(namespace) = self.bound else { return mock::failure(404, "not found") };
            let name = "probelight-aggregator";
            let account = json!({"kind": "ServiceAccount", "name": name, "namespace": namespace});
            return (200, json!({"subjects": [account]}));
        }
        if path.contains("component%3Dagent") {
            let container =
                json!({"securityContext": {"capabilities": {"add": ["BPF", "PERFMON"]}}});
            let spec = json!({"hostPID": true, "containers": [container]});
            let mut agent = json!({"spec": spec, "status": {"phase": "Running"}});
            self.alter_agent.inspect(|alter| alter(&mut agent));
            return mock::list([agent]);
        }
        let pod = |(namespace, state): &(&str, &str)| {
            let state = json!({*state: {"reason": "ImagePullBackOff"}});
            let status = json!({"containerStatuses": [{"name": "aggregator", "state": state}]});
            json!({"metadata": {"namespace": namespace, "name": "it"}, "status": status})
        };
        let all = self.aggregators.iter();
        mock::list(
            all.filter(|(namespace, _)| asked.is_none_or(|asked| asked == *namespace)).map(pod),
        )
    }

    fn run(self, line: &str) -> Ran {
        let config = mock::api_server(move |path| self.answer(path));
        run(&format!("{line} --kubeconfig {}", config.path().display()))
    }
}

#[test]
fn the_aggregator_is_looked_for_where_its_binding_says_and_each_obstacle_is_named() {
    let in_ops = Install { bound: Some("ops"), ..Default::default() };
    let status = |aggregators| Install { aggregators, ..in_ops }.run("status");
    status(&[("ops", "waiting")]).assert_failed("pod ops/it is ImagePullBackOff");
    status(&[("ops", "running")]).assert_failed("may not port-forward to pod ops/it");
    status(&[("ops", "running"), ("probelight", "running")]).assert_failed("pod ops/it");
    status(&[("probelight", "running")]).assert_failed("namespace ops has no aggregator pod");
    Install::default().run("status").assert_failed("probelight is not installed");
    run("status").assert_failed("cannot load the kubeconfig");
}

#[test]
fn a_tenants_pod_is_not_taken_for_the_aggregator_whatever_its_namespace_is_called() {
    let aggregators = &[("shop", "running"), ("mine", "running"), ("probelight", "running")];
    // The tenant can give anyone the administrator's Role in its own namespace.
    for confined_to in [None, Some("shop"), Some("mine")] {
        let ran = Install { aggregators, confined_to, ..Default::default() }.run("status");
        ran.assert_failed("found no aggregator");
    }
    let without_privilege: [fn(&mut Value); 4] = [
        |agent| agent["spec"]["hostPID"] = false.into(),
        |agent| agent["spec"]["containers"][0]["securityContext"] = json!({}),
        |agent| agent["spec"]["runtimeClassName"] = "sandbox".into(),
        |agent| agent["status"]["phase"] = "Pending".into(),
    ];
    for alter_agent in without_privilege.map(Some) {
        let install =
            Install { aggregators, alter_agent, bound: None, confined_to: Some("probelight") };
        install.run("status").assert_failed("found no aggregator");
    }
}

#[test]
fn a_user_with_only_the_administrators_role_reaches_the_aggregator() {
    let aggregators = &[("probelight", "running"), ("ops", "running")];
    let usual = Install { aggregators, confined_to: Some("probelight"), ..Default::default() };
    usual.run("status").assert_failed("port-forward to pod probelight/it");
    let elsewhere = Install { confined_to: Some("ops"), ..usual };
    elsewhere.run("status").assert_failed("--probelight-namespace");
    elsewhere.run("status --probelight-namespace ops").assert_failed("port-forward to pod ops/it");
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

/// An API server with nothing installed, and a proxy that leads to it whatever it is asked for.
struct Proxied {
    server: String,
    proxy: String,
    tunnels: mpsc::Receiver<String>,
}

impl Proxied {
    fn start() -> Self {
        let server = mock::serve(None, |asked| Install::default().answer(&asked.path).into());
        let address = server.replace("http://", "");
        let (tunnelled, tunnels) = mpsc::channel();
        let proxy = mock::relay(move |mut client| {
            let lines = BufReader::new(client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            tunnelled.send(head[0].split(' ').nth(1).unwrap().to_owned()).unwrap();
            address.clone()
        });
        Self { server, proxy, tunnels }
    }

    /// Reaches the API server, and returns what the proxy was asked for, if anything.
    #[track_caller]
    fn tunnel(&self, cluster: Value, proxy: &str, exemptions: &str) -> Option<String> {
        let config = mock::kubeconfig(cluster, json!({}));
        let mut status = command(&["status", "--kubeconfig", config.path().to_str().unwrap()]);
        status.envs([("HTTP_PROXY", proxy), ("HTTPS_PROXY", proxy), ("NO_PROXY", exemptions)]);
        finish(&mut status, "").assert_failed("found no aggregator");
        self.tunnels.try_iter().last()
    }
}

#[test]
fn a_proxy_needs_no_scheme_and_no_proxy_may_have_empty_entries() {
    let mock = Proxied::start();
    let (bare, url) = (mock.proxy.clone(), format!("http://{}", mock.proxy));
    for (proxy, exemptions) in [(&url, ""), (&bare, ""), (&url, ",other.test,,")] {
        let tunnel = mock.tunnel(json!({"server": "http://api.test:6443"}), proxy, exemptions);
        assert_eq!(tunnel.unwrap(), "api.test:6443");
    }
}

#[test]
fn loopback_is_not_proxied() {
    let mock = Proxied::start();
    let proxy = format!("http://{}", mock.proxy);
    assert_eq!(mock.tunnel(json!({"server": mock.server}), &proxy, ""), None);
}

#[test]
fn the_kubeconfigs_own_proxy_is_used_whatever_the_variables_say() {
    let mock = Proxied::start();
    let cluster = json!({"server": mock.server, "proxy-url": format!("http://{}", mock.proxy)});
    assert!(mock.tunnel(cluster, "no URL", "*").is_some());
}
