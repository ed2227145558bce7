//! Holds back the revisions in which only counts and times have moved on. Every failed probe of a
//! steady outage makes one, and each would be stored and sent to every subscriber.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash as _, Hasher as _},
    time::Duration,
};

use probelight_proto::v1::Incident;
use tokio::time::Instant;

const INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Pace {
    /// By ID: the incidents that were released in the last [`INTERVAL`].
    released: HashMap<String, Released>,
    /// The number of the last event that had been diagnosed at the call before.
    diagnosed: i64,
}

struct Released {
    at: Instant,
    gist: u64,
    /// Its latest revision, and the number up to which the released one takes in every event.
    held: Option<(Incident, i64)>,
}

impl Pace {
    pub(crate) fn after(diagnosed: i64) -> Self {
        Self { released: HashMap::new(), diagnosed }
    }

    /// The revisions to store now, and the number up to which the stored ones then take in every event.
    pub(crate) fn release(
        &mut self,
        revised: Vec<Incident>,
        diagnosed: i64,
        now: Instant,
    ) -> (Vec<Incident>, i64) {
        let before = std::mem::replace(&mut self.diagnosed, diagnosed);
        let mut due = Vec::new();
        for incident in revised {
            let gist = gist(&incident);
            match self.released.get_mut(&incident.id).filter(|last| last.gist == gist) {
                Some(Released { held, .. }) => {
                    *held = Some((incident, held.as_ref().map_or(before, |(_, before)| *before)));
                }
                None => {
                    self.released
                        .insert(incident.id.clone(), Released { at: now, gist, held: None });
                    due.push(incident);
                }
            }
        }
        self.released.retain(|_, last| {
            if now < last.at + INTERVAL {
                return true;
            }
            last.at = now;
            last.held.take().map(|(incident, _)| due.push(incident)).is_some()
        });
        let held = self.released.values().filter_map(|last| Some(last.held.as_ref()?.1));
        (due, held.min().unwrap_or(diagnosed))
    }
}

/// A hash of what an incident says, without its times, its counts of dials, its events and its log's
/// latest lines. Of sentences it leaves out the digits, unless they are advice.
fn gist(incident: &Incident) -> u64 {
    let mut hasher = DefaultHasher::new();
    let cause = incident.cause.as_ref();
    let impact = incident.impact.as_ref();
    let sentences = (incident.evidence.iter().chain(&incident.seen).map(|line| &line.text))
        .chain([&incident.symptom, &incident.recovery, &incident.caused_through])
        .chain(cause.map(|cause| &cause.summary))
        .chain(incident.log.as_ref().map(|log| &log.key_line))
        .chain(impact.into_iter().flat_map(|impact| &impact.notes))
        .chain(
            [&incident.ruled_out, &incident.amplifiers, &incident.blind_spots]
                .into_iter()
                .flatten(),
        )
        .chain(&incident.kubernetes_said);
    let mut said = 0u64;
    for sentence in sentences {
        let mut own = DefaultHasher::new();
        sentence
            .split(|it: char| it.is_ascii_digit() || it == '.')
            .for_each(|it| own.write(it.as_bytes()));
        // Lines of evidence change places as their times move on.
        said = said.wrapping_add(own.finish());
    }
    said.hash(&mut hasher);
    cause.map(|it| (&it.code, &it.reason, &it.confidence)).hash(&mut hasher);
    for fix in [&incident.fix, &incident.mitigation] {
        fix.as_ref().map(|it| (&it.summary, &it.command, it.kind)).hash(&mut hasher);
    }
    if let Some(it) = impact {
        (it.restarts, it.replicas, it.replicas_down, it.flapping).hash(&mut hasher);
        (&it.periods, &it.outages, &it.blocked_workloads, &it.empty_services).hash(&mut hasher);
    }
    let it = incident;
    (it.opened, it.closed, &it.ending, &it.severity, it.withdrawn).hash(&mut hasher);
    (&it.caused_by, &it.merged_into, it.in_storm, it.deadlock).hash(&mut hasher);
    (&it.pods, &it.nodes, &it.addresses, &it.webhooks, &it.api_services).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
#[test]
fn counts_wait_for_their_turn_and_news_does_not() {
    let revision = |revision: u32, code: &str| -> Incident {
        let summary = format!("It failed {revision} times.");
        let incident = serde_json::json!({"id": "a", "revision": revision,
            "cause": {"code": code, "summary": summary}, "impact": {"failedDials": revision}});
        serde_json::from_value(incident).unwrap()
    };
    let (mut pace, began, mut stored) = (Pace::after(0), Instant::now(), Vec::new());
    for second in 1..=50 {
        let revised =
            (second <= 30).then(|| revision(second, if second < 15 { "one" } else { "other" }));
        let now = began + Duration::from_secs(second.into());
        let (due, diagnosed) = pace.release(Vec::from_iter(revised), second.into(), now);
        stored.extend(due.iter().map(|incident| incident.revision));
        let latest = stored[stored.len() - 1];
        assert_eq!(diagnosed, i64::from(if latest == 30 { second } else { latest }));
    }
    assert_eq!(stored, [1, 11, 15, 25, 30]);
}
