//! How soon a subscriber hears of a failure, and of a restart's cause. The lab has one clock.

use std::thread;

use anyhow::{Result, ensure};
use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, Incident, event::Detail},
};
use serde_json::json;

use super::{Namespace, PAUSE, Size, harmless_probe};
use crate::{
    figures::{Samples, heading, row},
    process::wait_until,
};

const FLAPPING_PODS: usize = 8;
/// Of each kind. Each is a workload of its own, and so has an incident of its own.
const RESTARTING_PODS: usize = 8;

pub fn run(size: &Size) -> Result<()> {
    heading("On the lab, to `probelight --follow` through its port-forward");
    first_failures(size)?;
    restarts(size)
}

fn millis(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

fn first_failures(size: &Size) -> Result<()> {
    let namespace = Namespace::make()?;
    let events = namespace.follow::<Event>("events")?;
    // Every other probe fails, so that each failure is a first one.
    for (name, reply) in [("errors", "status=500"), ("hangs", "hang")] {
        let steps = [format!("listen 8080 {reply} every=2")];
        let container = json!({"args": steps, "readinessProbe": harmless_probe("/", 2)});
        namespace.deploy(name, FLAPPING_PODS, container)?;
    }
    namespace.wait_for_ready(2 * FLAPPING_PODS)?;
    let began = Timestamp::now();
    thread::sleep(size.time());
    let mut delays = Samples::default();
    for (printed, event) in events.items().iter().filter(|(_, event)| event.at() > began) {
        if matches!(&event.detail, Some(Detail::Dial(dial)) if dial.consecutive == 1) {
            delays.add(millis(*printed - event.at()));
        }
    }
    row("from a first failure to its event", delays.tail());
    Ok(())
}

fn restarts(size: &Size) -> Result<()> {
    let namespace = Namespace::make()?;
    let (events, incidents) =
        (namespace.follow::<Event>("events")?, namespace.follow::<Incident>("incidents")?);
    for index in 0..RESTARTING_PODS {
        let crashing = json!({"args": ["sleep 1", "exit 1"]});
        namespace.deploy(&format!("crashes-{index}"), 1, crashing)?;
        let probe =
            json!({"httpGet": {"port": 8080}, "periodSeconds": 1, "initialDelaySeconds": 2});
        let killed = json!({"args": ["listen 8080 status=500"], "livenessProbe": probe});
        namespace.deploy(&format!("killed-{index}"), 1, killed)?;
    }
    thread::sleep(size.time());

    // The pod, which of its restarts it was, and when it ended.
    let exits: Vec<_> = (events.items().iter())
        .filter_map(|(_, event)| match &event.detail {
            Some(Detail::Exit(exit)) => {
                Some((event.pod.as_ref()?.name.clone(), exit.restart_count? + 1, event.at()))
            }
            _ => None,
        })
        .collect();
    ensure!(!exits.is_empty(), "no container was seen to end");
    let diagnosed = |(pod, restart, ended): &(String, u32, Timestamp)| {
        let explains = |incident: &Incident| {
            incident.pods.contains(pod)
                && incident.impact.as_ref().is_some_and(|impact| impact.restarts >= *restart)
                && incident.cause.as_ref().is_some_and(|cause| cause.code != "unknown")
        };
        let items = incidents.items();
        items.iter().find(|(_, incident)| explains(incident)).map(|(printed, _)| *printed - *ended)
    };
    wait_until("every restart's cause", PAUSE, || {
        Ok(exits.iter().all(|exit| diagnosed(exit).is_some()))
    })?;
    let mut delays = Samples::default();
    exits.iter().filter_map(diagnosed).for_each(|delay| delays.add(millis(delay)));
    row("from a container's end to its cause", delays.tail());
    Ok(())
}
