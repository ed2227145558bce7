//! When a container's peers are read and reported.

use probelight_agent_ebpf::{connection::state, tables::Endpoint};
use probelight_proto::v1::{Dial, NodeEvidence, ObjectRef, Outcome};

use super::*;
use crate::{
    node::containers::Instance,
    tracer::{
        coalesce::{Judged, Key},
        held_verdicts::HeldVerdicts,
        hidden_verdicts::HiddenVerdicts,
        moment::Moment,
        peers, usual,
    },
};

fn database() -> Endpoint {
    endpoint(([192, 0, 2, 9], 5432).into())
}

fn workload() -> ObjectRef {
    ObjectRef::new("Deployment", "shop", "api")
}

fn instance(node: &NodeView<StandIn>) -> Instance {
    node.inventory.containers.by_cgroup(CGROUP).unwrap().clone()
}

fn set_ready(node: &mut NodeView<StandIn>, ready: bool) {
    let pod =
        Pod { owner: Some(workload()), ..Pod::clone(&node.inventory.pods.get("1").unwrap().pod) };
    let status = ContainerState {
        name: "app".into(),
        container_id: instance(node).id,
        running: true,
        ready,
        ..Default::default()
    };
    let state = PodState { containers: vec![status], ..Default::default() };
    let facts = PodFacts::new(pod, state, Default::default());
    node.inventory.pods.change(PodChange::Applied(facts.into()), 0, Default::default());
}

/// A pooled connection whose one reply came at this time.
fn answered_at(time_ns: Nanos) -> Connection {
    Connection {
        cgroup: CGROUP,
        time_ns,
        delivered_us: time_ns / 1_000,
        peer: database(),
        segments_in: 1,
        segments_out: 1,
        state: state::ESTABLISHED,
        ..Zeroable::zeroed()
    }
}

#[test]
fn a_failure_waits_for_the_next_listing_and_a_success_waits_behind_it() {
    let (mut node, mut coalescer) = (node(Path::new("/nonexistent")), Coalescer::new(SECOND));
    let (instance, mut held) = (instance(&node), HeldVerdicts::default());
    peers::note_failure(&mut node, &instance);
    let (began, at) = (10 * SECOND, 10 * SECOND + 2 * MILLISECOND);
    (node.clock.now, node.readings.listing.next_at) = (at, at + SECOND);
    node.kernel.connections = vec![answered_at(began + MILLISECOND)];
    for outcome in [Outcome::BadStatus, Outcome::Ok] {
        let evidence = Some(NodeEvidence::default());
        let dial = Dial { outcome: outcome.into(), evidence, ..Dial::default() };
        let key = Key::Probes(instance.id.clone());
        let judged =
            Judged { key, subject: Event::default(), dial, began, at, thresholds: Vec::new() };
        let moment = (outcome != Outcome::Ok).then(|| Moment::of_dial(&instance.id, began, at));
        held.enter(&mut node, &mut coalescer, judged, moment);
    }
    assert!(node.events.is_empty());

    node.clock.now += SECOND;
    held.release_readable(&mut node, &mut coalescer);
    let [Detail::Dial(failure), Detail::Recovery(_)] = &details(&mut node)[..] else { panic!() };
    assert_eq!(failure.evidence.as_ref().unwrap().replies.len(), 1);
}

#[test]
fn a_watch_ends_once_its_container_has_been_well_for_a_while() {
    let mut node = node(Path::new("/nonexistent"));
    let instance = instance(&node);
    peers::note_failure(&mut node, &instance);
    let watched = [60, 600].map(|second| {
        node.readings.watches.forget_old(&mut node.kernel, &node.inventory, second * SECOND);
        node.kernel.watched.len()
    });
    assert_eq!(watched, [1, 0]);
}

#[test]
fn a_sample_counts_only_if_no_failure_follows_it() {
    let (mut node, mut sampling) = (node(Path::new("/nonexistent")), Sampling::default());
    let instance = instance(&node);
    set_ready(&mut node, true);
    let key = usual::Key::of(&node.inventory, &instance).unwrap();
    // The samples fall at seconds 3, 7, 20, 60 and 120.
    for second in 1..=140 {
        node.clock.now = second * SECOND;
        if second == 25 {
            peers::note_failure(&mut node, &instance);
        }
        set_ready(&mut node, second != 65);
        sampling.find_well(&node);
        sampling.sample(&mut node);
    }
    let usual = node.readings.usual.waits_for(&key, database()).unwrap();
    assert_eq!((node.kernel.listings, usual.samples), (5, 3));
}

#[test]
fn an_answered_probe_is_reported_only_while_its_container_is_no_longer_ready() {
    let (mut node, mut hidden) = (node(Path::new("/nonexistent")), HiddenVerdicts::default());
    let (instance, mut reported) = (instance(&node), Vec::new());
    for second in 2..50 {
        let (began, at) = (second * SECOND, second * SECOND + 2 * MILLISECOND);
        node.clock.now = at;
        node.kernel.connections = vec![answered_at(began + MILLISECOND)];
        set_ready(&mut node, !(2..5).contains(&second) && !(10..30).contains(&second));
        hidden.probe_answered(&mut node, &instance, (began, at), |_, _| ());
        peers::report_readable(&mut node);
        reported.extend(
            node.events.drain(..).map(|event| (second, event.evidence().unwrap().replies.len())),
        );
    }
    assert_eq!(reported, [(10, 0), (11, 1), (12, 1), (13, 1), (18, 1), (28, 1)]);
}

#[test]
fn failing_connections_are_reported_ever_less_often_and_their_recovery_at_once() {
    let (mut node, mut failing) = (node(Path::new("/nonexistent")), FailingConnections::default());
    let (own, mut reported) = (endpoint(([192, 0, 2, 5], 80).into()), Vec::new());
    for second in 1..1100_u32 {
        node.clock.now = Nanos::from(second) * SECOND;
        let (count, recovered) = (second.min(1000), u32::from(second > 1000));
        let last_ns = Nanos::from(count) * SECOND;
        for peer in [database(), own] {
            let failures = OutboundCount {
                first_ns: SECOND,
                last_ns,
                count,
                refusals: count,
                error: 111,
                recovered,
            };
            node.kernel.outbound.insert(OutboundKey { cgroup: CGROUP, peer, padding: 0 }, failures);
        }
        failing.report(&mut node);
        for event in node.events.drain(..) {
            let [failure] = &event.evidence().unwrap().outbound[..] else { panic!("{event:?}") };
            assert_eq!((failure.port, failure.recovered), (5432, second > 1000));
            reported.push(second);
        }
    }
    assert_eq!(reported[..7], [2, 7, 17, 37, 77, 137, 197]);
    assert_eq!(reported[reported.len() - 4..], [557, 617, 917, 1001]);
}

#[test]
fn a_suspects_log_is_sent_at_once_and_again_when_it_has_grown() {
    let folder = tempfile::tempdir().unwrap();
    let (mut node, mut logs) = (node(folder.path()), AskedLogs::default());
    set_ready(&mut node, true);
    let (mut log, mut reported) = (String::new(), Vec::new());
    for second in 1..60 {
        node.clock.now = second * SECOND;
        logs.set_suspects((5..40).contains(&second).then(workload).as_slice());
        if [1, 7, 45].contains(&second) {
            log += "t stderr F deadlock detected\n";
            fs::write(folder.path().join("0.log"), &log).unwrap();
        }
        logs.report(&mut node, folder.path());
        for detail in details(&mut node) {
            let Detail::LogTail(tail) = detail else { panic!("{detail:?}") };
            reported.push((second, tail.lines.len(), tail.is_suspect));
        }
    }
    assert_eq!(reported, [(5, 1, true), (15, 2, true)]);
}

#[test]
fn a_wait_that_is_left_over_from_an_outage_is_not_taken_for_a_usual_one() {
    let (mut node, mut sampling) = (node(Path::new("/nonexistent")), Sampling::default());
    let instance = instance(&node);
    set_ready(&mut node, true);
    let key = usual::Key::of(&node.inventory, &instance).unwrap();
    for second in 1..=100 {
        node.clock.now = second * SECOND;
        if second == 55 {
            peers::note_failure(&mut node, &instance);
        }
        let sent_ago = (12 * SECOND / crate::clock::jiffy()) as u32;
        let waiting = Connection { segments_in: 0, sent_ago, ..answered_at(node.clock.now) };
        node.kernel.connections = Vec::from_iter((50..62).contains(&second).then_some(waiting));
        sampling.find_well(&node);
        sampling.sample(&mut node);
    }
    let usual = node.readings.usual.waits_for(&key, database()).unwrap();
    assert_eq!((node.kernel.listings, usual.samples, usual.waiting), (4, 3, 0));
}

#[test]
fn what_was_logged_in_one_outage_is_not_recent_in_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let (mut node, mut logs) = (node(folder.path()), UnreadyLogs::default());
    let log = "1970-01-01T00:00:15Z stderr F ERROR old\n1970-01-01T00:00:35Z stderr F ERROR new\n";
    fs::write(folder.path().join("0.log"), log).unwrap();
    let recent = [(5, true), (10, false), (20, true), (40, false)].map(|(second, ready)| {
        node.clock.wall = probelight_proto::Timestamp::from_secs(second);
        set_ready(&mut node, ready);
        logs.find_unready(&mut node);
        node.inventory.log_tail(Some(folder.path()), &instance(&node), Default::default()).recent
    });
    assert_eq!(recent, [2, 2, 1, 1]);
}
