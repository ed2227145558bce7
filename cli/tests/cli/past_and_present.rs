//! Answers keep what has ended apart from what fails, and call nothing well without evidence.

use serde_json::{Value, json};

use crate::{
    page::Page,
    support::{Cluster, incident},
};

fn at(clock: &str) -> String {
    format!("2026-03-01T{clock}:00Z")
}

/// A critical incident on deployment shop/`name` with these outages. An empty end means that one goes on.
fn failing(name: &str, outages: &[[&str; 2]], more: Value) -> Value {
    let period = |[start, end]: &[&str; 2]| json!({"start": at(start), "end": (!end.is_empty()).then(|| at(end))});
    let last_seen =
        Some(outages[outages.len() - 1][1]).filter(|end| !end.is_empty()).unwrap_or("14:09");
    let mut fields = json!({"opened": at(outages[0][0]), "lastSeen": at(last_seen), "severity": "critical",
        "impact": {"periods": outages.iter().map(period).collect::<Vec<_>>()}});
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    incident(name, &format!("Deployment/shop/{name}"), "app-exited", fields)
}

/// What each command and each page says of incident `cart`.
fn every_answer(cluster: &Cluster) -> Vec<String> {
    let page = Page::start(&["--from", cluster.path()]);
    let commands = ["why cart", "incidents -A", "export -A --format markdown"];
    let pages = ["", "incident?id=cart"].map(|link| page.follow(link));
    commands.map(|line| cluster.run(line).out).into_iter().chain(pages).collect()
}

#[test]
fn only_a_recovery_that_was_seen_is_called_well_and_a_deleted_pod_is_not_fixed() {
    for closed in [None, Some(at("14:09"))] {
        for (ending, words) in [
            ("", "fails"),
            ("unseen", "no recovery was seen"),
            ("deleted", "deleted, and not fixed"),
            ("superseded", "went on to fail for another cause"),
        ] {
            let cart =
                failing("cart", &[["14:00", "14:09"]], json!({"ending": ending, "closed": closed}));
            for answer in every_answer(&Cluster::of([cart], [])) {
                let is_called_well = ["well for", "well again", "recovery has held"]
                    .iter()
                    .any(|well| answer.contains(well));
                assert!(
                    answer.contains(words) && !is_called_well,
                    "{ending}, {closed:?}: {answer}"
                );
            }
        }
    }
    let cart = failing("cart", &[["14:00", "14:09"]], json!({"ending": "recovered"}));
    let cluster = Cluster::of([cart], []);
    assert!(
        Page::start(&["--from", cluster.path()]).follow("?show=open").contains("open, well for")
    );
}

#[test]
fn an_incident_drops_down_the_list_only_once_its_outage_is_known_to_be_over() {
    for (ending, order) in [("", "cart till"), ("unseen", "cart till"), ("recovered", "till cart")]
    {
        let cart = failing("cart", &[["14:00", "14:09"]], json!({"ending": ending}));
        let till = failing("till", &[["14:05", ""]], json!({"severity": "warning"}));
        assert_eq!(Cluster::of([cart, till], []).run("why -o json").ids(), order, "{ending}");
    }
}

#[test]
fn a_window_has_only_the_incidents_that_were_failing_in_it() {
    let cluster = Cluster::of(
        [
            failing("cart", &[["13:00", "13:05"], ["13:30", ""]], json!({})),
            failing(
                "till",
                &[["13:10", "13:20"], ["14:00", "14:06"]],
                json!({"ending": "recovered"}),
            ),
        ],
        [],
    );
    for (since, until, ids) in [
        ("13:01", "13:02", "cart"),
        ("13:06", "13:09", ""),
        ("13:11", "13:12", "till"),
        ("13:04", "13:10", "cart till"),
        ("14:08", "14:10", "cart"),
    ] {
        for command in ["incidents -A", "why"] {
            let line = format!("{command} --since {} --until {} -o json", at(since), at(until));
            assert_eq!(cluster.run(&line).ids(), ids, "{line}");
        }
    }
    let between = cluster.run(&format!(
        "why deploy/cart -n shop --since {} --until {} -o json",
        at("13:06"),
        at("13:09")
    ));
    assert_eq!(between.ids(), "");
    for command in ["why", "why deploy/cart -n shop"] {
        let answer =
            cluster.run(&format!("{command} --since {} --until {}", at("13:01"), at("13:06"))).out;
        assert!(
            answer.starts_with("This is about the time from 2026-03-01 13:01:00 UTC to"),
            "{answer}"
        );
        let outage = "was failing from 2026-03-01 13:00:00 UTC to 2026-03-01 13:05:00 UTC. It also failed later";
        assert!(answer.contains(outage), "{answer}");
    }
}

#[test]
fn a_pasted_error_gets_the_present_first_and_an_ended_cause_is_marked() {
    let error = "dial tcp 10.96.0.7:443: connect: connection refused";
    let ended = json!({"closed": at("13:05"), "ending": "recovered"});
    let cause = failing("store", &[["13:00", "13:05"]], ended.clone());
    let effect = |outage, mut more: Value| {
        (more["causedBy"], more["addresses"]) = (json!("store"), json!(["10.96.0.7:443"]));
        failing("cart", &[outage], more)
    };
    let over = effect(["13:01", "13:05"], ended);
    for (effect, first_words) in [
        (over, "No incident that is failing now matches this error. What follows ended"),
        (effect(["13:01", ""], json!({})), "The incident on deployment shop/cart is still open."),
    ] {
        let answer = Cluster::of([cause.clone(), effect], []).run_with("why -", error).out;
        assert!(answer.starts_with(first_words), "{answer}");
        assert!(answer.contains("Ended cause") && !answer.contains("First cause"), "{answer}");
    }

    // The pod's name leads to the old incident, and the address to an open one on the same workload.
    let old = failing(
        "cart",
        &[["13:01", "13:05"]],
        json!({"id": "old", "closed": at("13:05"), "pods": ["cart-5f6b-q2"]}),
    );
    let new = failing("cart", &[["14:05", ""]], json!({"addresses": ["10.96.0.7:443"]}));
    let ran =
        Cluster::of([old, new], []).run_with("why - -o json", format!("cart-5f6b-q2 {error}"));
    assert_eq!(ran.ids(), "cart old");
}
