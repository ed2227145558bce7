//! Folds a workload's troubles into episodes, and drafts an incident for each.

use std::{
    collections::{BTreeSet, HashSet},
    ops::Range,
};

use probelight_proto::{
    Duration, Timestamp,
    v1::{Container, Evidence, Impact, Incident, Pod, ProbeKind, Subject},
};

use super::{
    facts::Baseline,
    trouble::{Exhibit, MOST_NAMED, Over, QUIET, Symptom, Trouble},
};
use crate::{book::Draft, spec, storms, surroundings::Surroundings, words};

/// The same cause within this long of a recovery is the same episode.
pub(super) const FOLD_GAP: Duration = QUIET;
/// A change of spec this long before the first failure is still worth a line.
const RECENT_CHANGE: Duration = Duration::from_secs(3_600);
/// The rest of an incident's 500 are left for its context and the chaining.
const MOST_EVENT_IDS: usize = 300;

pub(super) struct Episode<'a> {
    code: &'static str,
    /// In the order in which they began.
    pub(super) troubles: Vec<&'a Trouble>,
    opened: Timestamp,
    pub(super) last_seen: Timestamp,
    /// The latest time at which one of its troubles was still going on.
    lasted_until: Timestamp,
}

pub(super) fn fold<'a>(troubles: impl Iterator<Item = &'a Trouble>) -> Vec<Episode<'a>> {
    let mut troubles: Vec<_> = troubles.collect();
    troubles.sort_by_key(|trouble| (trouble.since, trouble.instance, trouble.symptom));
    let mut episodes: Vec<Episode> = Vec::new();
    for trouble in troubles {
        match episodes.iter_mut().rev().find(|episode| episode.is_continued_by(trouble)) {
            Some(episode) => episode.add(trouble),
            None => episodes.push(Episode {
                code: trouble.code,
                troubles: vec![trouble],
                opened: trouble.since,
                last_seen: trouble.last_seen,
                lasted_until: trouble.over.at,
            }),
        }
    }
    while let Some((vague, clear)) = find_vague_twin(&episodes) {
        for trouble in std::mem::take(&mut episodes[vague].troubles) {
            episodes[clear].add(trouble);
        }
        episodes[clear]
            .troubles
            .sort_by_key(|trouble| (trouble.since, trouble.instance, trouble.symptom));
        episodes.remove(vague);
    }
    episodes
}

/// Some causes are only what is left when a clearer one did not show. Beside it, they are the same.
fn find_vague_twin(episodes: &[Episode]) -> Option<(usize, usize)> {
    episodes.iter().enumerate().find_map(|(index, vague)| {
        let same_pod = |clear: &Episode| {
            let pods: BTreeSet<_> =
                clear.troubles.iter().flat_map(|trouble| &trouble.pods).collect();
            vague.troubles.iter().all(|trouble| trouble.pods.iter().all(|pod| pods.contains(pod)))
        };
        let explains = |clear: &Episode| match (vague.code, clear.code) {
            (
                "unknown",
                "unknown"
                | "node-restarted"
                | "probe-answered-by-other-process"
                | "named-port-missing",
            ) => false,
            ("unknown", _) | ("not-listening", "slow-start") => true,
            ("app-unresponsive", "cpu-throttled" | "node-cpu-starved" | "accept-queue-full") => {
                same_pod(clear) && clear.troubles.len() >= vague.troubles.len()
            }
            _ => false,
        };
        let near = |clear: &Episode| {
            vague.opened <= clear.lasted_until + FOLD_GAP
                && clear.opened <= vague.lasted_until + FOLD_GAP
        };
        // A fault that began after the clear one was mended is a new fault.
        let while_it_lasts = |clear: &Episode| vague.opened <= clear.over().sure_at;
        Some((
            index,
            episodes
                .iter()
                .position(|clear| near(clear) && explains(clear) && while_it_lasts(clear))?,
        ))
    })
}

impl<'a> Episode<'a> {
    fn is_continued_by(&self, trouble: &Trouble) -> bool {
        let on_one_node = storms::ALWAYS_A_NODES.contains(&self.code);
        self.code == trouble.code
            && trouble.since <= self.lasted_until + FOLD_GAP
            && (!on_one_node || self.troubles[0].nodes == trouble.nodes)
    }

    fn add(&mut self, trouble: &'a Trouble) {
        self.troubles.push(trouble);
        self.opened = self.opened.min(trouble.since);
        self.last_seen = self.last_seen.max(trouble.last_seen);
        self.lasted_until = self.lasted_until.max(trouble.over.at);
    }

    pub(super) fn over(&self) -> &'a Over {
        let overs = self.troubles.iter().map(|trouble| &trouble.over);
        overs.max().unwrap_or(&self.troubles[0].over)
    }

    /// The trouble that stands for the rest.
    pub(super) fn exemplar(&self) -> &'a Trouble {
        let own = self.troubles.iter().filter(|trouble| trouble.code == self.code);
        own.max_by_key(|trouble| trouble.merit()).unwrap_or(&self.troubles[0])
    }

    pub(super) fn draft(
        &self,
        subject: &Subject,
        exhibit: &Exhibit,
        baseline: &Baseline,
        surroundings: &Surroundings,
        now: Timestamp,
    ) -> Draft {
        let names = |of: fn(&Trouble) -> &Vec<String>| -> BTreeSet<&String> {
            self.troubles
                .iter()
                .flat_map(|trouble| of(trouble))
                .filter(|name| !name.is_empty())
                .collect()
        };
        let (pods, nodes) = (names(|trouble| &trouble.pods), names(|trouble| &trouble.nodes));
        let first_few = |names: &BTreeSet<&String>| {
            names.iter().take(MOST_NAMED).map(|name| (*name).clone()).collect()
        };
        let finding = exhibit.finding.clone();
        let impact = Impact {
            restarts: self
                .troubles
                .iter()
                .fold(0, |sum, trouble| trouble.restarts.saturating_add(sum)),
            failed_dials: self.troubles.iter().map(|trouble| trouble.failed_dials).sum(),
            notes: (pods.len() > 1)
                .then(|| {
                    format!(
                        "It hit {} on {}.",
                        words::count(pods.len(), "pod"),
                        words::count(nodes.len(), "node")
                    )
                })
                .into_iter()
                .chain(exhibit.impact.iter().cloned())
                .collect(),
            ..Default::default()
        };
        let over = Some(self.over()).filter(|over| over.sure_at <= now);
        let (event_ids, repeats) = self.event_ids();
        let mut incident = Incident {
            cause: Some(finding.cause()),
            symptom: self.symptom(impact.restarts),
            opened: Some(self.opened),
            last_seen: Some(self.last_seen),
            closed: over.map(|over| over.at.max(self.last_seen)),
            recovery: over.map(recovery).unwrap_or_default(),
            evidence: exhibit.timeline.iter().cloned().chain(finding.evidence).collect(),
            ruled_out: finding.ruled_out,
            fix: finding.fix,
            impact: Some(impact),
            blind_spots: finding.blind_spots,
            log: exhibit.log.clone(),
            kubernetes_said: exhibit.kubernetes_said.clone(),
            pods: first_few(&pods),
            nodes: first_few(&nodes),
            addresses: first_few(&names(|trouble| &trouble.addresses)),
            labels: exhibit.pod.labels.clone(),
            event_ids,
            ..Default::default()
        };
        if let Some(spec) = exhibit.pod.container(&subject.container) {
            self.add_last_change(&mut incident, spec, baseline);
        }
        self.add_reboot(&mut incident, &exhibit.pod, surroundings);
        self.add_blind_spots(&mut incident, &exhibit.pod, surroundings);
        let shares = self.exemplar().shares.as_deref().filter(|shared| {
            self.troubles
                .iter()
                .all(|other| other.code != self.code || other.shares.as_deref() == Some(shared))
        });
        Draft {
            incident,
            depends_on: finding.peer.map(|peer| *peer).into_iter().collect(),
            shares: shares.cloned(),
            is_harmless: self.troubles.iter().all(|trouble| {
                matches!(
                    trouble.symptom,
                    Symptom::PassesWrongly(_) | Symptom::NeverRuns(ProbeKind::Liveness)
                )
            }),
            repeats,
        }
    }

    fn symptom(&self, restarts: u32) -> String {
        let span = self.last_seen - self.opened;
        let lasting =
            if span < Duration::from_secs(1) { String::new() } else { format!(" for {span}") };
        match self.troubles.iter().map(|trouble| trouble.symptom).max() {
            Some(Symptom::Restarted) | None => words::restarted(restarts, span),
            Some(Symptom::Ended) => "failed, and is not restarted".into(),
            Some(Symptom::Failing(kind)) => format!("{} probe failing{lasting}", kind.word()),
            Some(Symptom::NotReady) => format!("not ready{lasting}"),
            Some(Symptom::NeverRuns(kind)) => format!("{} probe never runs", kind.word()),
            Some(Symptom::PassesWrongly(kind)) => {
                format!("{} probe passes for the wrong reason", kind.word())
            }
        }
    }

    /// The exemplar's events, then the others', and where those are. Each trouble's go in whole or
    /// not at all, since a part may tell another story.
    fn event_ids(&self) -> (Vec<String>, Range<usize>) {
        let (mut seen, mut ids, mut own) = (HashSet::new(), Vec::new(), None);
        for trouble in [self.exemplar()].into_iter().chain(self.troubles.iter().rev().copied()) {
            if ids.len() + trouble.event_ids.len() > MOST_EVENT_IDS {
                break;
            }
            ids.extend(trouble.event_ids.iter().filter(|id| seen.insert(*id)).cloned());
            own.get_or_insert(ids.len());
        }
        let repeats = own.unwrap_or_default()..ids.len();
        (ids, repeats)
    }

    fn add_last_change(&self, incident: &mut Incident, spec: &Container, baseline: &Baseline) {
        let Some((before, after)) = baseline.change_to(spec) else { return };
        if after.at <= self.opened && self.opened <= after.at + RECENT_CHANGE {
            let line = format!("last change: {}", differences(&before.what, &after.what));
            incident.evidence.push(Evidence { time: Some(after.at), text: line });
            incident.event_ids.extend([before.id.clone(), after.id.clone()]);
        }
    }

    fn add_reboot(&self, incident: &mut Incident, pod: &Pod, surroundings: &Surroundings) {
        let reboot = surroundings.reboot_just_before(pod, self.opened);
        let all_on_it = incident.nodes.len() == 1 && self.code != "node-restarted";
        if let Some((reboot, cause)) = reboot.filter(|_| all_on_it).zip(incident.cause.as_mut()) {
            cause.summary += " It has been failing since the node restarted.";
            incident.evidence.push(words::at(
                reboot.at.min(self.opened),
                format!("node {} restarted", pod.node),
            ));
            incident.event_ids.push(reboot.event_id);
        }
    }

    fn add_blind_spots(&self, incident: &mut Incident, pod: &Pod, surroundings: &Surroundings) {
        let unexplained = self
            .troubles
            .iter()
            .filter(|trouble| trouble.code == "unknown" && self.code != "unknown");
        let unexplained: u64 = unexplained.map(|trouble| u64::from(trouble.restarts)).sum();
        if unexplained > 0 {
            let restarts = words::count(unexplained, "restart");
            incident.blind_spots.push(format!(
                "For {restarts} there was too little evidence to confirm this cause."
            ));
        }
        let nodes = incident.nodes.iter().map(String::as_str);
        for gap in surroundings.gaps(nodes, self.opened, self.last_seen).into_iter().take(8) {
            incident.blind_spots.push(gap.text);
            incident.event_ids.push(gap.event_id);
        }
        if self.code == "unknown"
            && let Some(agent) = surroundings.agent(&pod.node)
        {
            incident.blind_spots.extend(agent.what.blind_spots.iter().cloned());
        }
    }
}

fn recovery(over: &Over) -> String {
    match over.how.as_str() {
        "" => format!("No failure was seen for {QUIET}."),
        how => how.into(),
    }
}

fn differences(before: &Container, after: &Container) -> String {
    let mut changes = Vec::new();
    if before.image != after.image {
        changes.push(format!("image {} became {}", before.image, after.image));
    }
    let kinds: BTreeSet<_> =
        before.probes.iter().chain(&after.probes).map(|probe| probe.kind()).collect();
    changes.extend(kinds.into_iter().filter_map(|kind| {
        let what = match (before.probe(kind), after.probe(kind)) {
            (old, new) if old == new => return None,
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        Some(format!("{} was {what}", spec::field(kind)))
    }));
    let resources = |spec: &Container| {
        (spec.cpu_limit_millis, spec.cpu_request_millis, spec.memory_limit_bytes)
    };
    if resources(before) != resources(after) {
        changes.push("its resources were changed".into());
    }
    if before.ports != after.ports {
        changes.push("its ports were changed".into());
    }
    changes.join("; ")
}
