//! What is done about a hook's outage, or under its name later, does not rewrite that outage.

use super::story::*;

#[test]
fn calls_that_were_blocked_stay_so_when_the_webhook_is_made_to_fail_open() {
    let story = Story::healthy().endpoints(100, vec![]).dial(101, rejected_locally());
    let story = story.hook(160, Hook { fails_open: true, ..webhook("policy") });
    let incident = story.dial(170, rejected_locally()).only("no-ready-endpoints", 200);
    let notes = incident.impact.unwrap().notes.join(" ");
    assert!(
        notes.contains("blocked") && notes.contains("From then on it is failing open"),
        "{notes}"
    );
    assert_eq!(incident.severity, "critical");
    assert!(!incident.symptom.contains("open"), "{}", incident.symptom);
}

#[test]
fn a_webhook_that_is_made_again_leaves_the_old_incident_as_it_was() {
    let expired = CertificateCheck { expired: true, ..good_certificate() };
    let no_endpoints = Story::healthy().endpoints(100, vec![]).dial(101, rejected_locally());
    let bad_certificate = Story::healthy()
        .check(1, pod("policy", 1), expired)
        .dial(100, call(1, Stage::Tls, Outcome::TlsRejected));
    let timeouts = Story::healthy().dial(100, call(1, Stage::AwaitingReply, Outcome::Timeout));
    for story in [no_endpoints, bad_certificate, timeouts] {
        let story = story.hook(200, Hook { deleted: true, ..webhook("policy") });
        let before = story.incidents(700);
        assert_eq!((before.len(), &*before[0].ending), (1, "deleted"));
        for is_well in [true, false] {
            let endpoints = if is_well { vec![endpoint("policy", 2)] } else { vec![] };
            let again = story.clone().endpoints(800, endpoints).hook(801, webhook("policy"));
            assert_eq!(again.incidents(900)[0], before[0]);
        }
    }
}
