use std::collections::BTreeMap;

use super::story::*;
use crate::Diagnoser;

/// A backend with no readiness probe that is up for a second in every twenty.
fn flapping(periods: i64) -> Story {
    (0..periods).fold(Story::healthy(), |story, period| {
        let at = 100 + 20 * period;
        let story =
            story.crash(at, pod("policy", 1), "fatal").refused_by(at, pod("policy", 1), &[]);
        story
            .endpoints(at + 1, vec![])
            .dial(at + 5, rejected_locally())
            .endpoints(at + 19, vec![endpoint("policy", 1)])
    })
}

/// Every revision, with the events given as they happen.
fn live(story: &Story, until: i64) -> Vec<Incident> {
    let mut diagnoser = Diagnoser::default();
    let mut by_time = BTreeMap::<_, Vec<_>>::new();
    story.0.iter().for_each(|event| by_time.entry(event.at()).or_default().push(event));
    let second = |now| {
        by_time.get(&time(now)).into_iter().flatten().for_each(|event| diagnoser.observe(event));
        diagnoser.evaluate(time(now))
    };
    (0..until)
        .flat_map(second)
        .filter(|incident| incident.subject.as_ref().unwrap().kind == "Service")
        .collect()
}

#[test]
fn a_flapping_backend_is_one_incident_with_one_cause_throughout() {
    let revisions = live(&flapping(5), 4_000);
    assert!(
        revisions.iter().all(|one| one.id == revisions[0].id && code(one) == "no-ready-endpoints"),
        "{revisions:#?}"
    );
    let last = revisions.last().unwrap();
    assert_eq!(last.impact.as_ref().unwrap().outages.len(), 5);
    assert_eq!(last.closed, Some(time(199)));
    assert_ne!(last.caused_by, "");
    assert_eq!(
        revisions.iter().filter(|one| one.closed.is_some()).count(),
        1,
        "it changed after it was over"
    );
}

#[test]
fn an_outage_longer_than_the_facts_that_are_kept_holds_its_start_and_its_count() {
    let story = (0..400).fold(Story::healthy().endpoints(100, vec![]), |story, call| {
        story.dial(101 + call, rejected_locally())
    });
    let incident = story.only("no-ready-endpoints", 600);
    assert_eq!((incident.opened, incident.impact.unwrap().failed_dials), (Some(time(100)), 400));
}

#[test]
fn an_outage_in_which_nothing_happens_gets_no_new_revision() {
    let story = Story::healthy().endpoints(100, vec![]).dial(101, rejected_locally());
    assert_eq!(live(&story, 2_000).len(), 1);
}

#[test]
fn one_fault_after_another_gives_an_incident_for_each() {
    let bad = CertificateCheck { expired: true, ..good_certificate() };
    let story = Story::healthy()
        .endpoints(100, vec![])
        .dial(101, rejected_locally())
        .endpoints(110, vec![endpoint("policy", 2)]);
    let story = story
        .check(111, pod("policy", 2), bad)
        .dial(112, call(2, Stage::Tls, Outcome::TlsRejected));
    assert_eq!(story.codes(130), ["no-ready-endpoints", "cert-expired"]);
}

#[test]
fn deleting_the_webhook_ends_the_incident_and_loses_nothing() {
    let story = Story::healthy().endpoints(100, vec![]).dial(101, rejected_locally());
    let incident = story
        .hook(200, Hook { deleted: true, ..webhook("policy") })
        .only("no-ready-endpoints", 300);
    assert_eq!(incident.closed, Some(time(200)));
    assert_says(&incident, "blocked CREATE on pods");
    assert_says(&incident, "was not fixed");
}

#[test]
fn the_order_of_events_and_their_repeats_make_no_difference() {
    let story =
        flapping(4).counted(130, 0).failed_create(131, "cart", "policy", "connection refused");
    for seed in 0..50 {
        let mut shuffled = Story([story.0.clone(), story.0[..9].to_vec()].concat());
        fastrand::Rng::with_seed(seed).shuffle(&mut shuffled.0);
        assert_eq!(shuffled.incidents(400), story.incidents(400), "seed {seed}");
    }
}

#[test]
fn counted_failures_go_to_the_episode_that_fills_most_of_their_interval() {
    let story = Story::healthy().endpoints(100, vec![]).dial(101, rejected_locally());
    let story = story.endpoints(118, vec![endpoint("policy", 1)]).counted(120, 0);
    let story = story.dial(119, call(1, Stage::AwaitingReply, Outcome::Reset));
    assert_eq!(story.the("no-ready-endpoints", 140).impact.unwrap().blocked_calls, 2);
    assert_eq!(story.the("connection-reset", 140).impact.unwrap().blocked_calls, 0);
}

#[test]
fn a_call_that_an_eviction_broke_is_over_once_the_pod_has_left() {
    use crate::prelude::*;
    let leaving = Pod { terminating_since: Some(time(99)), ..pod("policy", 1) };
    let evicted = PodState { reason: "EvictionByEvictionAPI".into(), ..Default::default() };
    let story = Story::healthy()
        .add(99, Some(leaving), Detail::PodState(evicted))
        .dial(100, call(1, Stage::AwaitingReply, Outcome::Reset))
        .endpoints(101, vec![endpoint("policy", 2)]);
    assert_eq!(story.only("connection-reset", 105).mitigation, None);
    let incident = story.only("connection-reset", 120);
    assert!(
        incident.closed.is_some() && incident.recovery.contains("was being evicted"),
        "{incident:?}"
    );
}

#[test]
fn a_certificate_that_goes_bad_again_does_not_reopen_the_incident_that_was_mended() {
    let bad = || CertificateCheck { name_mismatch: true, ..good_certificate() };
    let fails = |story: Story, at| {
        story.check(at, pod("policy", 1), bad()).dial(at, call(1, Stage::Tls, Outcome::TlsRejected))
    };
    let mended =
        fails(Story::healthy(), 100).check(120, pod("policy", 1), good_certificate()).success(121);
    let incidents = fails(mended, 600).incidents(610);
    assert_eq!(incidents.iter().map(|it| it.closed.is_some()).collect::<Vec<_>>(), [true, false]);
}
