//! A container that is not ready is an incident, from the pod's status alone.

use probelight_proto::v1::event::Detail;

use super::*;

const PROTOCOLS: [Protocol; 5] =
    [Protocol::Https, Protocol::Grpc, Protocol::Exec, Protocol::Http, Protocol::Tcp];
const STATUS_500: &str = "Readiness probe failed: HTTP probe failed with statuscode: 500";

fn probed(protocol: Protocol, period: u32) -> Story {
    let mut story = Story::new();
    story.probe(|probe| {
        probe.set_kind(ProbeKind::Readiness);
        (probe.protocol, probe.period_seconds) = (protocol.into(), period);
    });
    story.is_ready(false);
    story
}

fn each_probe(test: impl Fn(Story, f64, &str)) {
    for protocol in PROTOCOLS {
        for period in [1, 10, 60] {
            test(
                probed(protocol, period),
                period.into(),
                &format!("{protocol:?} every {period} s"),
            );
        }
    }
}

fn open(incidents: Vec<Incident>) -> Vec<Incident> {
    incidents.into_iter().filter(|incident| incident.closed.is_none()).collect()
}

/// The incidents after an evaluation at each event, and then every ten seconds.
fn live(story: &Story) -> Live {
    let mut live = Live::default();
    live.feed(&story.events);
    let from = (story.events[story.events.len() - 1].at() - time(0.0)).seconds;
    (from..=story.now as i64).step_by(10).for_each(|second| _ = live.until(time(second as f64)));
    live.until(time(story.now));
    live
}

#[test]
fn a_second_outage_is_open_though_the_kubelet_has_spent_its_events() {
    each_probe(|story, period, case| {
        for well_for in [5.0, 30.0, 900.0] {
            let mut story = story.clone();
            story.wait(5.0).is_ready(true).wait(100.0);
            story.kubelet_says("Unhealthy", ProbeKind::Readiness, STATUS_500).is_ready(false);
            story.wait(40.0).is_ready(true).wait(well_for + 4.0 * period).is_ready(false);
            story.wait(2.0 * period + 11.0);
            for incidents in [story.incidents(), unmerged(live(&story).latest())] {
                let [incident] = &open(incidents)[..] else { panic!("{case}, {well_for}") };
                assert_eq!(incident.outage_end(), None, "{case}, {well_for}");
            }
        }
    });
}

#[test]
fn with_no_event_at_all_it_stays_open_until_the_status_says_ready() {
    each_probe(|mut story, _, case| {
        story.wait(5.0).is_ready(true).wait(100.0).is_ready(false).wait(3.0 * 3_600.0);
        let mut live = live(&story);
        assert!(live.revisions.iter().all(|revision| revision.closed.is_none()), "{case}");
        assert_eq!((live.latest().len(), code(&story.incident())), (1, "unknown"), "{case}");

        let ready_at = time(story.now);
        story.is_ready(true).wait(60.0);
        live.feed(story.events.last()).until(time(story.now));
        assert_eq!(
            [live.latest()[0].closed, story.incident().closed],
            [Some(ready_at); 2],
            "{case}"
        );
    });
}

#[test]
fn a_container_that_never_gets_ready_is_an_incident_once_its_start_is_over() {
    each_probe(|mut story, _, case| {
        assert_eq!(story.wait(55.0).codes(), [""; 0], "{case}");
        assert_eq!(story.wait(80.0).codes(), ["unknown"], "{case}");
    });
}

#[test]
fn a_kubelets_restart_and_a_termination_are_no_incident() {
    each_probe(|mut story, period, case| {
        story
            .wait(5.0)
            .is_ready(true)
            .wait(3_000.0)
            .is_ready(false)
            .wait(period + 5.0)
            .is_ready(true);
        story.wait(100.0).is_deleted().wait(1.0).is_ready(false).wait(600.0);
        assert_eq!((story.codes().len(), live(&story).revisions.len()), (0, 0), "{case}");
    });
}

#[test]
fn a_probe_that_must_pass_many_times_gets_the_time_for_that() {
    let mut story = probed(Protocol::Https, 10);
    story.probe(|probe| probe.success_threshold = 9).events.clear();
    story.is_ready(true).wait(3_000.0).is_ready(false);
    assert_eq!(story.wait(100.0).codes(), [""; 0]);
    assert_eq!(story.wait(20.0).codes(), ["unknown"]);
}

#[test]
fn readiness_is_not_due_while_a_startup_probe_holds_it_back() {
    let mut story = probed(Protocol::Grpc, 10);
    story.spec().probes.push(probe(ProbeKind::Startup));
    story.events.clear();
    assert_eq!(story.is_ready(false).wait(1_000.0).codes(), [""; 0]);
    let Some(Detail::PodState(mut state)) = story.events[0].detail.clone() else { panic!() };
    state.containers[0].started = true;
    assert_eq!(story.tell(Detail::PodState(state)).wait(50.0).codes(), [""; 0]);
    assert_eq!(story.wait(60.0).codes(), ["unknown"]);
}

#[test]
fn an_answer_inside_tls_or_grpc_is_no_recovery_while_the_pod_stays_unready() {
    for protocol in [Protocol::Https, Protocol::Grpc] {
        let mut story = probed(protocol, 10);
        story.passes(READINESS).is_ready(true).fails(READINESS, 3, &hang()).is_ready(false);
        story.passes(READINESS).wait(3_600.0);
        let mut live = live(&story);
        assert!(
            live.revisions.iter().all(|revision| !revision.recovery.contains("passes")),
            "{protocol:?}"
        );
        assert_eq!(open(live.latest()).len(), 1, "{protocol:?}");
        story.is_ready(true).wait(200.0);
        assert_eq!(open(live.feed(story.events.last()).until(time(story.now)).latest()), []);
    }
}

#[test]
fn an_agent_that_falls_silent_does_not_end_the_outage() {
    let mut story = probed(Protocol::Http, 10);
    story.passes(READINESS).is_ready(true).fails(READINESS, 3, &status(503)).is_ready(false);
    assert_eq!(open(live(story.wait(3_600.0)).latest()).len(), 1);
}
