//! A storm so large that most replicas are only counted.

use super::{super::alike::MOST_EXAMINED, *};

const REPLICAS: u32 = 20;

/// A cluster in which so many other pods have just failed a probe.
fn beside(pods: usize) -> Live {
    let (mut story, mut live) = (Story::new(), Live::default());
    for pod in 0..pods as u32 {
        story.turn_to("other", pod, "worker", -10.0).fails(LIVENESS, 1, &hang());
    }
    story.events.iter().for_each(|event| live.diagnoser.observe(event));
    live.until(time(0.0));
    live
}

/// What the replicas of `cart` go through, each a little after the one before, in order of time.
fn replicas(plot: impl Fn(u32, &mut Story)) -> Vec<Event> {
    let mut story = Story::new();
    story.spec().probes.push(probe(ProbeKind::Readiness));
    story.pod.replicas = REPLICAS;
    for replica in 0..REPLICAS {
        story.turn_to("cart", replica, &format!("node-{replica}"), -3_600.0);
        plot(replica, story.wait(3_600.0 + f64::from(replica) / 100.0));
    }
    story.events.sort_by_key(Event::at);
    story.events
}

fn is_counted(incident: &Incident) -> bool {
    mentions(incident, "were counted with them")
}

fn after(others: usize, events: &[Event], seconds: f64) -> Vec<Incident> {
    let mut live = beside(others);
    live.feed(events);
    let end = events.last().unwrap().at();
    for second in 0..=seconds as i64 {
        live.until(end + Duration::from_secs(second));
    }
    assert!(live.revisions.iter().all(|it| !it.withdrawn), "{:?}", live.revisions);
    unmerged(live.latest())
}

#[test]
fn counted_replicas_give_the_incident_that_examined_ones_would() {
    type Plot = fn(&mut Story) -> &mut Story;
    let plots: [Plot; 3] = [
        |it| it.fails(READINESS, 5, &no_syn_ack()),
        |it| {
            it.ends(crash(1, &["fatal: no config"]))
                .wait(20.0)
                .ends(crash(1, &["fatal: no config"]))
        },
        |it| it.fails(LIVENESS, 3, &hang()).ends(stopped_by("runc", 137)),
    ];
    for plot in plots {
        let events = replicas(|_, story| _ = plot(story));
        let twice: Vec<_> = events.iter().flat_map(|it| [it.clone(), it.clone()]).collect();
        let [examined, counted] =
            [(0, &events), (MOST_EXAMINED, &twice)].map(|(others, events)| {
                <[Incident; 1]>::try_from(after(others, events, 10.0)).unwrap()[0].clone()
            });
        assert!(is_counted(&counted) && !is_counted(&examined));
        let gist = |it: &Incident| {
            let Impact { restarts, failed_dials, replicas_down, .. } = it.impact.clone().unwrap();
            let counts = (restarts, failed_dials, replicas_down);
            (it.cause.clone(), it.severity.clone(), it.pods.clone(), it.nodes.clone(), counts)
        };
        assert_eq!(gist(&counted), gist(&examined));
    }
}

#[test]
fn a_counted_replica_that_fails_in_its_own_manner_gets_its_own_cause() {
    let events = replicas(|replica, story| {
        story.fails(READINESS, 4, &no_syn_ack());
        if replica == REPLICAS - 1 {
            story.ends(Exit { oom_killed: true, ..crash(137, &[]) });
        }
    });
    let incidents = after(MOST_EXAMINED, &events, 10.0);
    assert_eq!(incidents.iter().map(code).collect::<Vec<_>>(), ["packets-dropped", "oom-killed"]);
    assert_eq!(incidents[1].pods, ["cart-19"]);
}

#[test]
fn no_replica_is_counted_with_a_cause_that_lies_in_anothers_node() {
    let full = with(no_syn_ack(), |it| it.conntrack = Some(Conntrack { entries: 64, limit: 64 }));
    let events = replicas(|_, story| _ = story.fails(READINESS, 7, &full));
    let incidents = after(MOST_EXAMINED, &events, 10.0);
    assert_eq!(
        incidents.iter().map(code).collect::<Vec<_>>(),
        ["conntrack-full"; REPLICAS as usize]
    );
    assert!(!incidents.iter().any(is_counted));
}

#[test]
fn the_incident_lasts_as_long_as_its_counted_replicas_fail_and_keeps_their_counts() {
    let events = replicas(|replica, story| {
        story.fails(READINESS, if replica < 3 { 4 } else { 8 }, &no_syn_ack()).passes(READINESS);
    });
    let [incident] = &after(MOST_EXAMINED, &events, 120.0)[..] else { panic!() };
    assert_eq!(incident.impact.as_ref().unwrap().failed_dials, 3 * 4 + 17 * 8);
    assert!((Some(time(80.0))..Some(time(91.0))).contains(&incident.closed), "{incident:?}");
}

#[test]
fn a_replica_that_only_stumbles_is_not_counted_as_down() {
    let events = replicas(|replica, story| {
        story.fails(READINESS, if replica < 5 { 4 } else { 2 }, &no_syn_ack());
    });
    let [incident] = &after(MOST_EXAMINED, &events, 10.0)[..] else { panic!() };
    assert_eq!(incident.impact.as_ref().unwrap().replicas_down, 5);
}
