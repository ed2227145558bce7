//! Each check is shown to fail, on a sound incident with one thing wrong.

use probelight_proto::Timestamp;
use serde_json::{Value, from_value, json};

use super::*;

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_secs(seconds)
}

/// A sound incident that failed from second 100 to 109, with these fields replaced.
fn incident(changes: Value) -> Incident {
    let mut fields = json!({
        "id": "a",
        "lastSeen": at(109),
        "impact": impact(&[(100, 109)]),
        "evidence": [{"time": at(109), "text": "it failed"}],
        "fix": next_step("look"),
        "eventIds": ["event"],
    });
    for (key, value) in changes.as_object().unwrap() {
        fields[key] = value.clone();
    }
    from_value(fields).unwrap()
}

fn impact(periods: &[(i64, i64)]) -> Value {
    let periods = periods.iter().map(|(start, end)| json!({"start": at(*start), "end": at(*end)}));
    json!({"periods": periods.collect::<Vec<_>>()})
}

fn next_step(summary: &str) -> Value {
    json!({"summary": summary, "kind": "FIX_KIND_NEXT_STEP"})
}

fn remedy(summary: &str) -> Value {
    json!({"summary": summary, "kind": "FIX_KIND_REMEDY"})
}

fn event(mut fields: Value) -> Event {
    fields["id"] = "event".into();
    fields["time"] = json!(at(109));
    fields["container"] = "app".into();
    fields["pod"] = json!({"restartPolicy": "Never"});
    from_value(fields).unwrap()
}

#[track_caller]
fn assert_broken(result: Result<()>, expected: &str) {
    let error = format!("{:#}", result.expect_err(expected));
    assert!(error.contains(expected), "{error}");
}

#[test]
fn each_check_of_an_incident_alone_can_fail() {
    check([&incident(json!({}))], &[]).unwrap();
    let failing = json!({"periods": [{"start": at(100)}]});
    let too_many = json!({"periods": [{"start": at(100)}], "replicas": 1, "replicasDown": 2});
    let guess = json!({"confidence": "observed", "summary": "This is a guess."});
    for (expected, changes) in [
        ("rule 1: it rules out", json!({"ruledOut": ["a timeout"], "kubernetesSaid": ["Timeout"]})),
        ("rule 4: its periods", json!({"impact": impact(&[(1, 9), (1, 9)])})),
        ("rule 4: closed", json!({"impact": failing, "closed": at(109), "ending": "unseen"})),
        ("rule 4: too many", json!({"impact": too_many})),
        ("rule 5: it quotes a line of another", json!({"log": {"keyLine": "a", "lines": ["b"]}})),
        ("rule 6", json!({"mitigation": {}})),
        ("rule 10: it says twice", json!({"seen": [{"text": "it failed"}]})),
        ("rule 11: it gives neither", json!({"fix": null})),
        ("rule 11: it does not say", json!({"fix": {"summary": "look"}})),
        ("rule 11: it calls this a fix", json!({"fix": remedy("take a stack dump")})),
        ("rule 11: it has a fix", json!({"fix": remedy("scale"), "cause": {"code": "unknown"}})),
        ("rule 11: it calls a guess", json!({"cause": guess})),
    ] {
        assert_broken(check([&incident(changes)], &[]), expected);
    }
}

#[test]
fn each_check_against_events_can_fail() {
    let observed = |code: &str| json!({"cause": {"code": code, "confidence": "observed"}});
    let peer = json!({"address": "10.0.0.9", "port": 6379});
    let probes = ["PROBE_KIND_LIVENESS"];
    let waiting = json!({"dial": {"probes": probes, "evidence": {"waits": [{"peer": peer}]}}});
    let dump = json!({"seen": [{"text": "10.0.0.9:6379"}], "fix": next_step("take a stack dump")});
    for (expected, changes, fields) in [
        (
            "rule 2: it is sure across",
            observed("port-mismatch"),
            json!({"gap": {"reason": "GAP_REASON_KERNEL_FULL"}}),
        ),
        ("rule 2: it is sure of a hang", observed("app-unresponsive"), json!({"dial": {}})),
        (
            "rule 5: it quotes a line from long before",
            json!({"log": {"keyLine": "old", "lines": ["old", "new"]}}),
            json!({"exit": {"logLines": ["old", "new"], "recentLogLines": 1}}),
        ),
        ("rule 7", json!({"ruledOut": ["out of memory"]}), json!({"termination": {}})),
        ("rule 10: it hides a wait", json!({}), waiting.clone()),
        ("rule 10: it advises a stack dump", dump, waiting),
        (
            "rule 10: it hides failed",
            json!({}),
            json!({"exit": {"evidence": {"outbound": [peer]}}}),
        ),
        (
            "rule 10: it hides a redirect",
            json!({}),
            json!({"dial": {"probes": probes, "redirects": 1}}),
        ),
        (
            "rule 10: it hides that a look",
            json!({}),
            json!({"exit": {"look": {"overBudget": true}}}),
        ),
        ("rule 11: it asks for", json!({"fix": next_step("kubectl logs --previous")}), json!({})),
    ] {
        let incident = incident(changes);
        check([&incident], &[]).unwrap();
        assert_broken(check([&incident], &[event(fields)]), expected);
    }
}

#[test]
fn a_cause_must_come_first_and_overlap_even_a_service_that_still_fails() {
    let failing = json!({"periods": [{"start": at(100)}]});
    for effect in [
        json!({"causedBy": "cause", "subject": {"container": "app"}}),
        json!({"causedBy": "cause", "subject": {"kind": "Service"}, "impact": failing}),
    ] {
        let effect = incident(effect);
        let with_cause = |period| {
            check([&incident(json!({"id": "cause", "impact": impact(&[period])})), &effect], &[])
        };
        with_cause((90, 105)).unwrap();
        assert_broken(with_cause((200, 209)), "rule 3: its cause came after");
        assert_broken(with_cause((1, 9)), "rule 3: its cause never failed");
    }
}

#[test]
fn an_ended_incident_changes_only_with_new_evidence_or_a_new_failure() {
    let ended = |mut changes: Value| {
        changes["closed"] = json!(at(109));
        changes["ending"] = "unseen".into();
        incident(changes)
    };
    let before = ended(json!({}));
    for change in [
        json!({"cause": {"code": "unknown"}}),
        json!({"cause": {"reason": "busy"}}),
        json!({"severity": "info"}),
        json!({"log": {"keyLine": "another"}}),
    ] {
        let after = ended(change);
        assert_broken(check_history([&before, &after]), "rule 8: it had ended");
        check_history([&incident(json!({})), &after]).unwrap();
        check_history([&before, &Incident { last_seen: Some(at(200)), ..after.clone() }]).unwrap();
        check_history([&before, &Incident { event_ids: vec!["late".into()], ..after }]).unwrap();
    }
}

#[test]
fn a_later_outage_does_not_replace_a_known_reason() {
    let with = |reason: &str, periods: &[(i64, i64)]| {
        incident(json!({"cause": {"reason": reason}, "impact": impact(periods)}))
    };
    let (once, twice) = (&[(100, 109)], &[(100, 109), (200, 209)]);
    check_history([&with("busy", once), &with("blocked", once)]).unwrap();
    check_history([&with("", once), &with("blocked", twice)]).unwrap();
    let replaced = check_history([&with("busy", once), &with("blocked", twice)]);
    assert_broken(replaced, "rule 8: a later outage");
}

#[test]
fn only_a_recovery_that_was_seen_is_called_one() {
    let ended = |ending: &str| {
        let recovery = "The probe passes again.";
        check_history([&incident(
            json!({"closed": at(109), "recovery": recovery, "ending": ending}),
        )])
    };
    ended("recovered").unwrap();
    assert_broken(ended("deleted"), "rule 9: it says");
    assert_broken(ended(""), "rule 9: it is closed");
}
