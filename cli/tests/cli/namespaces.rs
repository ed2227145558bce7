//! A misspelt namespace must not read as good news, and a quiet one must.

use probelight_rig::aggregator::{ApiServer, Rig, drained, event, token, until};
use serde_json::json;

use crate::{
    mock,
    page::Page,
    support::{Cluster, NOW, Ran, file, incident, run},
};

const COMMANDS: [&str; 8] =
    ["why", "why --warnings", "incidents", "events", "top", "probes", "webhooks", "export"];
const TABS: [&str; 4] = ["", "top", "probes", "webhooks"];
const NEVER_SEEN: &str = "has never seen namespace sohp";
const SUGGESTION: &str = "amespaces with a similar name: shop";

#[track_caller]
fn assert_never_seen(ran: &Ran) {
    assert!(ran.code == 1 && ran.out.is_empty(), "{ran:?}");
    assert!(ran.err.contains(NEVER_SEEN) && ran.err.contains(SUGGESTION), "{ran:?}");
}

/// Every command and tab knows these namespaces, and takes `sohp` for a slip.
fn assert_tells_them_apart(source: &[&str], known: &[&str]) {
    let flags = source.join(" ");
    for command in COMMANDS {
        assert_never_seen(&run(&format!("{command} -n sohp {flags}")));
        for namespace in known {
            let ran = run(&format!("{command} -n {namespace} {flags}"));
            assert_eq!(ran.code, 0, "{command} -n {namespace}: {ran:?}");
        }
    }
    for command in ["why deploy/cart", "top deploy/cart", "why pod lost its way"] {
        let ran = run(&format!("{command} -n sohp {flags}"));
        assert!(ran.code == 1 && ran.out.contains(NEVER_SEEN), "{command}: {ran:?}");
    }
    let page = Page::start(source);
    for tab in TABS {
        let reply = page.follow(&format!("{tab}?namespace=sohp"));
        assert!(reply.contains(NEVER_SEEN) && reply.contains(SUGGESTION), "{reply}");
        for namespace in known {
            let reply = page.follow(&format!("{tab}?namespace={namespace}"));
            assert!(reply.starts_with("HTTP/1.1 200") && !reply.contains("never seen"), "{reply}");
        }
    }
    assert!(page.follow("?namespace=sh&q=nothing-has-this").contains("incident matches"));
}

#[test]
fn an_export_knows_the_namespaces_that_it_holds() {
    assert_tells_them_apart(&["--from", Cluster::new().path()], &["shop", "staging"]);
}

/// Namespaces `shop` and `shops` are empty, and `deleted` has only a history.
async fn aggregator() -> Rig {
    let api_server = ApiServer::start().await;
    let items = ["shop", "shops"].map(|name| json!({"metadata": {"name": name, "uid": name}}));
    let namespaces = json!({"metadata": {"resourceVersion": "1"}, "items": items});
    api_server.state().objects.insert("namespaces".into(), namespaces);
    let rig = Rig::start_on(api_server, &[]).await;
    let uplink = rig.uplink("a");
    uplink.send(event("deleted", "app"));
    drained(&uplink).await;
    let status = format!("status -o json --server http://{}", rig.admin);
    until("the namespaces to be listed", async || {
        run(&status).objects()[0]["namespaces"]["complete"] == true
    })
    .await;
    rig
}

#[test]
fn an_aggregator_knows_the_namespaces_that_exist_or_have_a_history() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let rig = runtime.block_on(aggregator());
    assert_tells_them_apart(&["--server", &format!("http://{}", rig.admin)], &["shop", "deleted"]);
}

#[test]
fn a_team_is_told_of_no_namespace_but_its_own() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let rig = runtime.block_on(aggregator());
    let account = "system:serviceaccount:shop:oncall";
    rig.api_server.grant(account, "shop", "list");
    rig.api_server.grant(account, "quiet", "list");
    let (ca, token) = (file(rig.api_server.ca_bundle().unwrap()), token(json!({"sub": account})));
    let flags =
        format!("--server {} --token {token} --ca-file {}", rig.address, ca.path().display());
    let told = &run(&format!("status -o json {flags}")).objects()[0]["namespaces"];
    assert_eq!(*told, json!({"names": ["shop"], "confined": true}));
    // One that exists gets the same answer as one that does not.
    for namespace in ["sohp", "shops"] {
        let ran = run(&format!("top -n {namespace} {flags}"));
        ran.assert_failed(&format!("you may not list pods in namespace {namespace}"));
        assert!(ran.err.ends_with(&format!("{SUGGESTION}\n")), "{ran:?}");
    }
    assert!(run(&format!("why -n quiet {flags}")).out.contains("No open incident"));
}

#[test]
fn an_aggregator_that_cannot_list_namespaces_does_not_guess_and_a_follower_is_only_warned() {
    let script: mock::Script = |request| match request.follow {
        true => vec![Err(tonic::Status::invalid_argument("followed"))],
        false => vec![Ok(json!({"caughtUp": {}}))],
    };
    let server = mock::aggregator(script, None);
    let ran = run(&format!("why -n sohp --server {server}"));
    assert!(ran.code == 1 && ran.err.contains("cannot tell whether it exists"), "{ran:?}");
    let ran = run(&format!("events -f -n sohp --server {server}"));
    ran.assert_failed("followed");
    assert!(ran.err.contains(&format!("warning: probelight {NEVER_SEEN}")), "{ran:?}");
}

/// Asks an API server whose one namespace, `shop`, is empty.
fn ask_api_server(line: &str, may_read: fn(&str) -> bool) -> Ran {
    let config = mock::api_server(move |url| match url.split('?').next().unwrap() {
        path if !may_read(path) => mock::forbidden(),
        "/api/v1/namespaces" => mock::list([json!({"metadata": {"name": "shop"}})]),
        "/api/v1/namespaces/sohp" => mock::failure(404, "not found"),
        _ => mock::list([]),
    });
    run(&format!("{line} --kubeconfig {}", config.path().display()))
}

#[test]
fn the_api_server_is_asked_whether_an_empty_namespace_exists() {
    for command in ["why", "export"] {
        assert_never_seen(&ask_api_server(&format!("{command} -n sohp"), |_| true));
        assert_eq!(ask_api_server(&format!("{command} -n shop"), |_| true).code, 0);
    }
    assert!(ask_api_server("why deploy/cart -n sohp", |_| true).out.contains(NEVER_SEEN));
    ask_api_server("check -n sohp", |_| true).assert_failed(SUGGESTION);

    let in_shop = |path: &str| path.contains("/namespaces/shop/");
    assert!(ask_api_server("why -n shop", in_shop).out.contains("No open incident"));
    ask_api_server("why -n mien", in_shop).assert_failed("similar name: mine");
    let only_pods = ask_api_server("why -n sohp", |path| path.ends_with("/pods"));
    assert!(only_pods.code == 1 && only_pods.err.contains("cannot tell whether it exists"));
}

#[test]
fn several_namespaces_are_listed_together_and_each_must_be_known() {
    let cluster = Cluster::new();
    let ids = cluster.run("incidents -n shop -n mon -o json").ids();
    assert!(ids.contains("host-1") && ids.contains("api-1") && !ids.contains("exits-1"), "{ids}");
    assert_never_seen(&cluster.run("incidents -n mon -n sohp"));
    cluster.run("why deploy/cart -n shop -n mon").assert_failed("this takes one");
}

#[test]
fn a_cause_is_selected_with_or_without_its_reason() {
    let exit = |id, reason| {
        let cause = json!({"cause": {"code": "app-exited", "reason": reason}});
        json!({"incident": incident(id, "Deployment/shop/cart", "app-exited", cause)})
    };
    let header = json!({"header": {"format": "probelight-export", "version": 1, "time": NOW}});
    let export = file(format!("{header}\n{}\n{}\n", exit("a", "file-missing"), exit("b", "")));
    let with = |cause| {
        run(&format!("incidents -o json --from {} --cause {cause}", export.path().display()))
    };
    assert_eq!(with("app-exited").ids(), "a b");
    assert_eq!(with("app-exited/file-missing").ids(), "a");
    with("app-exited/file-mising").assert_failed("the closest is file-missing");
}
