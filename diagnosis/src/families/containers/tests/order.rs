//! The order, lateness and repetition of events make no difference.

use fastrand::Rng;

use super::*;

const SEEDS: u64 = 80;

/// Three replicas, each with a few lives of random fortunes.
pub(super) fn random_story(rng: &mut Rng) -> Story {
    let mut story = Story::new();
    story.spec().probes.push(probe(ProbeKind::Readiness));
    let throttled = with(hang(), |node| node.cpu = cpu(0.1, 0.9, 0.9));
    let faults = [
        hang(),
        throttled,
        no_syn_ack(),
        status(500),
        refused(&[]),
        refused(&[listener("::", 9090)]),
    ];
    let mut latest = 0.0_f64;
    for replica in 0..3 {
        story.turn_to("cart", replica, "worker", f64::from(rng.u32(0..3_000)));
        for _ in 0..rng.u32(1..5) {
            let fault = &faults[rng.usize(..faults.len())];
            match rng.u32(0..7) {
                0 => story.wait(3.0).ends(crash(1, &["fatal: no"])),
                1 => story.wait(9.0).exits(Exit { oom_killed: true, ..crash(137, &[]) }).restarts(),
                2 => story.wait(40.0).terminates(143, "Error").restarts(),
                3 => story
                    .is_ready(true)
                    .passes(READINESS)
                    .fails(READINESS, rng.u32(1..12), fault)
                    .passes(READINESS),
                4 => story.fails(LIVENESS, 2, fault).passes(LIVENESS),
                _ => story.is_killed_after(fault),
            };
        }
        if rng.bool() {
            story.is_deleted().wait(5.0).ends(stopped_by("runc", 0));
        }
        latest = latest.max(story.now);
    }
    story.now = latest + 10.0;
    story
}

/// Without what depends on when each was first published.
fn substance(incidents: Vec<Incident>) -> Vec<Incident> {
    let stands = |incident: &Incident| !incident.recovery.contains("no fault");
    let bare = |incident| Incident { id: String::new(), revision: 0, ..incident };
    let mut incidents: Vec<_> = unmerged(incidents).into_iter().filter(stands).map(bare).collect();
    incidents.sort_by_key(|incident| (incident.opened, code(incident).to_owned()));
    incidents
}

#[test]
fn shuffled_and_repeated_events_give_the_same_incidents() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let story = random_story(&mut rng);
        let mut events: Vec<_> =
            story.events.iter().chain(story.events.iter().filter(|_| rng.bool())).collect();
        rng.shuffle(&mut events);
        let now = time(story.now);
        assert_eq!(
            diagnose(events.iter().copied(), [], now),
            diagnose(&story.events, [], now),
            "seed {seed}"
        );

        let mut live = Live::default();
        live.until(now - secs(6.0)).feed(events).until(now);
        assert_eq!(substance(live.latest()), substance(story.incidents()), "seed {seed}, live");
    }
}

#[test]
fn each_incidents_own_events_give_its_cause_again() {
    for seed in 0..SEEDS {
        let story = random_story(&mut Rng::with_seed(seed));
        for incident in story.incidents() {
            let own = story.events.iter().filter(|event| incident.event_ids.contains(&event.id));
            let replayed = unmerged(diagnose(own, [], time(story.now)));
            let mut causes: Vec<_> = replayed.iter().map(code).collect();
            // An earlier incident of the same cause may have been what held its outages together.
            causes.dedup();
            assert_eq!(causes, [code(&incident)], "seed {seed}");
        }
    }
}

#[test]
fn absurd_numbers_and_times_do_not_panic() {
    let mut story = Story::new();
    story.probe(|probe| {
        (probe.period_seconds, probe.failure_threshold, probe.timeout_seconds) =
            (u32::MAX, 0, u32::MAX)
    });
    story.answers_in(4_000.0).is_killed_after(&hang()).fails(LIVENESS, 9, &refused(&[]));
    let far = [Timestamp::from_secs(i64::MIN), Timestamp::from_secs(i64::MAX)];
    for (event, index) in story.events.iter_mut().zip(0..) {
        event.time = Some(far[index % 2]);
        if let Some(event::Detail::Dial(dial)) = &mut event.detail {
            (dial.count, dial.consecutive) = (u32::MAX, u32::MAX);
        }
    }
    let mut live = Live::default();
    assert!(!live.feed(&story.events).revisions.is_empty());
    assert_eq!(live.diagnoser.warnings(far[1]), []);
}
