//! An API server that fails some of its lists.

use std::{collections::HashSet, io::Write as _};

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::{
    mock::{self, Asked, Reply},
    support::{Ran, run},
    without_agent::objects,
};

fn run_against(line: &str, answer: impl FnMut(Asked) -> Reply + Send + 'static) -> Ran {
    let config = mock::kubeconfig(json!({"server": mock::serve(None, answer)}), json!({}));
    run(&format!("{line} --kubeconfig {}", config.path().display()))
}

fn plural(asked: &Asked) -> &str {
    asked.path.split('?').next().unwrap().rsplit('/').next().unwrap()
}

/// A cluster with one broken workload. Each list has an empty page first.
fn broken(asked: &Asked) -> (u16, Value) {
    match asked.path.contains("continue=") {
        true => mock::list(objects(plural(asked))),
        false => (200, json!({"metadata": {"continue": "more"}, "items": []})),
    }
}

/// As priority and fairness refuses: with no `Status`, and for longer than the CLI waits.
fn overloaded() -> Reply {
    Reply { status: 429, headers: "Retry-After: 120\r\n", body: "Too many requests".into() }
}

#[test]
fn every_page_of_every_list_is_asked_for_again() {
    for (line, words) in [
        ("why --source api-server", "container-config-error"),
        ("check", "in the cluster"),
        ("status --probelight-namespace mine", "the aggregator is not running"),
    ] {
        let mut refused = HashSet::new();
        let mut failures = [429, 500, 503, 504, 200].into_iter().cycle();
        let ran = run_against(line, move |asked| match refused.insert(asked.path.clone()) {
            // With 200, this is an answer that was cut off.
            true => Reply { status: failures.next().unwrap(), headers: "", body: "{".into() },
            false => broken(&asked).into(),
        });
        let said = format!("{}{}", ran.out, ran.err);
        assert!(said.contains(words) && !said.contains("API server answered"), "{ran:?}");
    }
}

#[test]
fn without_the_pods_there_is_no_answer() {
    let refusals: [fn() -> Reply; 4] = [
        overloaded,
        || mock::failure(500, "etcd is away").into(),
        || mock::failure(410, "the continue token has expired").into(),
        || (200, json!({"login": "first"})).into(),
    ];
    for refusal in refusals {
        let ran = run_against("why", move |asked| match plural(&asked) {
            "pods" if asked.path.contains("continue=") => refusal(),
            _ => broken(&asked).into(),
        });
        ran.assert_failed("cannot list pods");
    }
}

#[test]
fn a_retry_does_not_come_sooner_than_the_server_asks() {
    let mut was_asked = false;
    let ran = run_against("check", move |_| match std::mem::replace(&mut was_asked, true) {
        false => overloaded(),
        true => mock::list([]).into(),
    });
    ran.assert_failed("answered 429: Too many requests");
}

#[test]
fn another_list_that_fails_is_a_blind_spot_of_an_incident() {
    let ran = run_against("why -o json", |asked| match plural(&asked) {
        "events" => overloaded(),
        _ => broken(&asked).into(),
    });
    assert!(ran.code == 0 && ran.err.contains("more may be wrong than is shown"), "{ran:?}");
    assert!(ran.objects()[0]["blindSpots"].to_string().contains("The list of events failed"));
}

#[test]
fn no_all_clear_rests_on_a_list_that_is_missing() {
    for line in ["why", "why -n mine", "why deploy/gate", "export"] {
        let ran = run_against(line, |asked| match plural(&asked) {
            "deployments" => overloaded(),
            _ => mock::list([]).into(),
        });
        ran.assert_failed("cannot list deployments");
        let ran = run_against(line, |asked| match plural(&asked) {
            "pods" => mock::forbidden().into(),
            _ => mock::list([]).into(),
        });
        ran.assert_failed("you may not list");
    }
    // Another workload's incident says nothing of the one that was asked about.
    let ran = run_against("why sts/db", |asked| match plural(&asked) {
        "statefulsets" => overloaded(),
        _ => broken(&asked).into(),
    });
    ran.assert_failed("cannot list statefulsets");
}

#[test]
fn lists_come_compressed() {
    let ran = run_against("why", |asked| {
        if asked.header("accept-encoding") != Some("gzip") {
            return mock::failure(406, "only gzip").into();
        }
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        write!(gzip, "{}", broken(&asked).1).unwrap();
        Reply { status: 200, headers: "Content-Encoding: gzip\r\n", body: gzip.finish().unwrap() }
    });
    assert!(ran.out.contains("container-config-error"), "{ran:?}");
}
