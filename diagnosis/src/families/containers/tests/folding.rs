//! How incidents open, fold, are revised and close.

use probelight_proto::v1::event::Detail;

use super::*;
use crate::{
    facts::Facts,
    families::{Family, containers::Containers},
};

fn crash_loop(story: &mut Story, times: u32) -> &mut Story {
    (0..times).fold(story, |story, _| story.wait(1.0).ends(crash(1, &[])))
}

#[test]
fn a_hundred_restarts_of_twenty_replicas_are_one_incident() {
    let mut story = Story::new();
    for replica in 0..20 {
        story.turn_to("cart", replica, "worker", f64::from(replica));
        (0..5).for_each(|_| _ = story.is_killed_after(&hang()));
    }
    let incident = story.incident();
    assert_eq!(
        (incident.symptom.as_str(), incident.pods.len()),
        ("restarted 100 times in 3 minutes", 20)
    );
    assert_eq!(incident.impact.unwrap().failed_dials, 300);
    assert!(incident.event_ids.len() <= 500);
}

#[test]
fn two_causes_on_one_workload_are_two_incidents() {
    let mut story = Story::new();
    story.is_killed_after(&hang()).turn_to("cart", 1, "worker", 20.0);
    assert_eq!(crash_loop(&mut story, 3).codes(), ["app-unresponsive", "app-exited"]);
}

#[test]
fn a_crash_loop_of_a_day_keeps_one_id_and_its_whole_count() {
    let mut story = Story::new();
    (0..300).for_each(|_| {
        _ = story.wait(290.0).restarts().wait(1.0).exits(crash(1, &[])).terminates(1, "Error")
    });
    let mut live = Live::default();
    live.feed(&story.events);
    assert!(
        live.revisions
            .iter()
            .all(|revision| revision.id == live.revisions[0].id && revision.closed.is_none())
    );
    assert_eq!(live.latest()[0].symptom, "restarted 299 times in 25 hours");
}

#[test]
fn a_probe_that_flaps_for_hours_is_one_incident_with_every_failure() {
    let mut story = Story::new();
    story.spec().probes = vec![probe(ProbeKind::Readiness)];
    story.passes(READINESS);
    (0..100).for_each(|_| _ = story.fails(READINESS, 9, &status(503)).passes(READINESS));
    let latest = Live::default().feed(&story.events).until(time(story.now + 60.0)).latest();
    assert_eq!((latest.len(), latest[0].impact.as_ref().unwrap().failed_dials), (1, 900));
    assert_eq!(latest[0].recovery, "The probe passes again.");
}

#[test]
fn it_closes_only_when_the_new_instance_has_outlived_the_old() {
    let mut story = Story::new();
    story.wait(100.0).ends(crash(1, &[])).passes(LIVENESS);
    let passed = time(story.now);
    assert_eq!(story.wait(150.0).incident().closed, None);
    assert_eq!(story.wait(60.0).incident().closed, Some(passed));
}

#[test]
fn it_closes_when_its_pods_are_gone_and_successors_that_fail_later_have_their_own() {
    let mut story = Story::new();
    assert_eq!(
        crash_loop(&mut story, 2).is_deleted().wait(20.0).incident().recovery,
        "Pod cart-0 was deleted."
    );
    let first = story.incident();
    assert_eq!(first.ending, "deleted");
    let both = crash_loop(story.turn_to("cart", 1, "worker", 60.0), 1).incidents();
    assert_eq!((&both[0], both[1].closed, restarts(&both[1])), (&first, None, 1));
}

#[test]
fn a_clean_exit_on_deletion_is_not_taken_for_a_cure() {
    let mut story = Story::new();
    story.is_killed_after(&hang()).is_deleted().ends(stopped_by("runc", 0));
    assert_eq!(story.wait(20.0).incident().recovery, "Pod cart-0 was deleted.");
}

#[test]
fn late_evidence_revises_the_cause_and_keeps_the_id() {
    let mut story = Story::new();
    story.is_killed_after(&hang());
    let (from_kubelet, from_agent): (Vec<_>, Vec<_>) =
        story.events.iter().partition(|event| event.kind() == "termination");
    let mut live = Live::default();
    assert_eq!(live.feed(from_kubelet).revisions, [], "the agent is given a moment");
    assert_eq!(code(&live.until(time(33.0)).latest()[0]), "unknown");
    let [incident] = &live.feed(from_agent).latest()[..] else { panic!("{:?}", live.revisions) };
    assert_eq!((code(incident), &incident.id), ("app-unresponsive", &live.revisions[0].id));
    assert!(incident.revision > 1);
}

#[test]
fn two_incidents_that_turn_out_to_be_one_are_merged() {
    let mut story = Story::new();
    (0..3).for_each(|replica| {
        _ = crash_loop(story.turn_to("cart", replica, "worker", f64::from(replica) * 800.0), 1)
    });
    let is_middle = |event: &&Event| event.container_id.starts_with("cart-1");
    let mut live = Live::default();
    assert_eq!(live.feed(story.events.iter().filter(|event| !is_middle(event))).latest().len(), 2);
    let latest = live.feed(story.events.iter().filter(is_middle)).latest();
    assert_eq!((restarts(&latest[0]), &latest[1].merged_into), (3, &latest[0].id));
}

#[test]
fn restarts_that_only_the_kubelet_counted_are_not_counted_again_when_the_agent_tells_of_them() {
    let mut story = Story::new();
    (0..3).for_each(|_| _ = story.wait(1.0).exits(crash(1, &[])).restarts());
    story.wait(1.0).exits(crash(1, &[]));
    story.tell(Detail::Termination(Termination {
        exit_code: 1,
        restarts: true,
        missed: 5,
        ..Default::default()
    }));
    assert_eq!(restarts(&story.restarts().is_ready(true).incident()), 6);
}

#[test]
fn an_incident_carries_on_through_a_restart_with_only_part_of_it_replayed() {
    let mut story = Story::new();
    (0..200).for_each(|_| _ = crash_loop(story.wait(50.0).restarts(), 1));
    let stored = Live::default().feed(&story.events).latest();
    let since = time(story.now) - crate::REPLAY_WINDOW;
    let replayed = story
        .events
        .iter()
        .filter(|event| event.at() >= since || stored[0].event_ids.contains(&event.id));
    let mut live = Live::default();
    live.diagnoser = Diagnoser::new(stored.clone());
    replayed.for_each(|event| live.diagnoser.observe(event));
    live.until(time(story.now));

    let told = story.events.len();
    let latest = live.feed(&crash_loop(&mut story, 1).events[told..]).latest();
    assert_eq!(
        (latest.len(), &latest[0].id, latest[0].opened),
        (1, &stored[0].id, stored[0].opened)
    );
    assert!(
        latest[0].symptom.starts_with("restarted 201 times")
            && latest[0].revision > stored[0].revision
    );
}

#[test]
fn an_inherited_incident_of_which_nothing_more_is_heard_is_closed() {
    let stored = crash_loop(&mut Story::new(), 1).incidents();
    let mut diagnoser = Diagnoser::new(stored);
    assert_eq!(diagnoser.evaluate(time(20.0)), []);
    assert!(diagnoser.evaluate(time(20.0) + crate::REPLAY_WINDOW)[0].closed.is_some());
}

#[test]
fn gaps_that_touch_an_incident_become_its_blind_spots() {
    let gap = |since| {
        Detail::Gap(Gap {
            reason: GapReason::AgentDown.into(),
            since: Some(time(since)),
            ..Default::default()
        })
    };
    let mut story = Story::new();
    crash_loop(story.wait(100.0).tell(gap(50.0)).wait(100.0), 1).wait(40.0).tell(gap(211.2));
    let incident = crash_loop(&mut story, 1).incident();
    assert_eq!(incident.blind_spots.len(), 1);
    assert!(incident.blind_spots[0].starts_with("No agent ran on node worker for 40 s"));
}

#[test]
fn the_last_change_before_the_first_failure_is_named() {
    let mut story = Story::new();
    story.is_ready(true).turn_to("cart", 1, "worker", 9_000.0).spec().image = "cart:2".into();
    assert!(mentions(
        &crash_loop(story.is_ready(true), 1).incident(),
        "last change: image cart:1 became cart:2"
    ));
}

#[test]
fn all_is_forgotten_some_time_after_it_is_over_and_nothing_is_published_for_that() {
    let mut story = Story::new();
    crash_loop(&mut story, 20).is_deleted();
    let mut live = Live::default();
    let closed = live.feed(&story.events).until(time(story.now + 60.0)).latest();
    (0..90).for_each(|minute| _ = live.until(time(story.now + f64::from(minute) * 61.0)));
    assert_eq!(live.latest(), closed);
    assert!(live.diagnoser.incidents.get(&closed[0].id).is_none());

    let (mut family, mut facts) = (Containers::default(), Facts::default());
    story.events.iter().for_each(|event| family.observe(event));
    for now in (0..90).map(|minute| time(story.now + f64::from(minute) * 61.0)) {
        for subject in family.due(&facts, now) {
            family.draft(&subject, &mut facts, &Default::default(), now);
        }
    }
    assert!(family.pods.is_empty() && family.workloads.is_empty());
}

#[test]
fn after_a_restart_any_symptom_tells_of_the_whole_incident() {
    let mut story = Story::new();
    story.spec().probes = vec![probe(ProbeKind::Readiness)];
    story.passes(READINESS).fails(READINESS, 30, &status(500));
    let (stored, told) = (story.incidents(), story.events.len());
    story.turn_to("cart", 1, "worker", 200.0).passes(READINESS).fails(READINESS, 40, &status(500));
    let [whole] = &diagnose(&story.events, [], time(story.now))[..] else { panic!() };
    let [resumed] = &diagnose(&story.events[told..], stored, time(story.now))[..] else { panic!() };
    assert_eq!(resumed.symptom, whole.symptom);
}
