//! Writes down what was seen of an instance: its start, its failed dials and its end.

use std::collections::BTreeSet;

use super::Explanation;
use crate::{
    families::containers::{container_run::ContainerRun, ending::EndedBy, history::ProbeKinds},
    prelude::*,
    rules::{end::End, failed_dial, log_line},
};

impl ContainerRun<'_> {
    pub(crate) fn describe_dial(&self, at: Timestamp, dial: &Dial, explanation: &mut Explanation) {
        let took = match (dial.outcome(), dial.elapsed) {
            (Outcome::Timeout, Some(elapsed)) => format!(" after {elapsed}"),
            (_, Some(elapsed)) => format!(" in {elapsed}"),
            (_, None) => String::new(),
        };
        let kinds: Vec<_> = ProbeKinds::of(dial.probes()).iter().map(ProbeKind::word).collect();
        let mut remarks = Vec::new();
        if dial.consecutive > 1 && dial.outcome() != Outcome::Ok {
            remarks.push(format!("{} in a row", dial.consecutive));
        }
        if kinds.len() > 1 {
            remarks.push(format!("{} probes are alike on the wire", list(&kinds)));
        }
        let remarks =
            if remarks.is_empty() { String::new() } else { format!(" ({})", remarks.join("; ")) };
        let (destination, node) = (dial.destination(), &self.pod.node);
        let line =
            format!("kubelet -> {destination} on node {node}: {}{took}{remarks}", dial.verdict());
        explanation.timeline.push(words::at(at, line));
        explanation.addresses.push(destination);
        explanation.listening =
            dial.evidence.as_ref().map(|evidence| self.listening(evidence)).unwrap_or_default();
        if dial.shared_with > 0 {
            let others = count(dial.shared_with, "other container");
            let blind_spot = format!(
                "The probes of {others} on the node dial the same address, so some of these dials may be theirs."
            );
            explanation.finding.blind_spots.push(blind_spot.into());
        }
    }

    fn listening(&self, evidence: &NodeEvidence) -> String {
        let started = self.started();
        let own = evidence.listeners.iter().filter(|listener| {
            listener.container == self.history.name
                && listener.closed.is_none_or(|closed| closed > started)
        });
        let own: Vec<_> = own.collect();
        let after = own
            .iter()
            .filter_map(|listener| listener.opened)
            .min()
            .filter(|opened| *opened >= started);
        let after = after.map(|opened| format!(" after {}", opened - started)).unwrap_or_default();
        match list(own.into_iter().map(failed_dial::endpoint).collect::<BTreeSet<_>>()) {
            none if none.is_empty() => none,
            endpoints => format!("; listening on {endpoints}{after}"),
        }
    }

    /// As exactly as it is known: the kubelet cuts its times to the second.
    pub(super) fn started(&self) -> Timestamp {
        let by_exit =
            self.end.as_ref().filter(|end| end.exit.is_some()).map(|end| end.at - end.lifetime);
        let by_dial = || {
            let (at, dial) = self.streaks.first()?.first();
            Some(at - dial.evidence?.container_age?)
        };
        by_exit.or_else(by_dial).unwrap_or(self.instance.started)
    }

    pub(crate) fn describe_end(
        &self,
        end: &End,
        ended_by: &EndedBy,
        explanation: &mut Explanation,
    ) {
        let what = match ended_by {
            EndedBy::Probe(kind, _) => format!("kubelet killed the container for {}", kind.word()),
            EndedBy::OutOfMemory => "the container was OOM-killed".into(),
            _ if explanation.finding.reason == Some(Reason::Signalled) => {
                "the program was signalled, and ended".into()
            }
            EndedBy::Itself(_) if explanation.finding.reason != Some(Reason::BadExecutable) => {
                "the program ended by itself".into()
            }
            EndedBy::NeverStarted => "the container did not start".into(),
            _ => "the container ended".into(),
        };
        explanation
            .timeline
            .push(words::at(end.at, format!("{what} (exit {})", ended_by.exit_code(end))));
        explanation.last_seen = explanation.last_seen.max(end.at);
        explanation
            .kubernetes_said
            .extend(self.kills().map(|kill| kill.what.message.clone()).take(1));
        explanation.event_ids.extend(self.kills().map(|kill| kill.id.clone()));
        explanation.event_ids.extend(self.instance.exit.iter().map(|exit| exit.id.clone()));
        explanation.event_ids.extend(self.instance.termination.iter().map(|end| end.id.clone()));
        if !matches!(ended_by, EndedBy::Probe(..)) {
            // They are too few to matter, but a replay must not take them for more.
            explanation.event_ids.extend(
                self.streaks
                    .iter()
                    .filter_map(|streak| self.recovery_of(streak))
                    .map(|pass| pass.id.clone()),
            );
        }

        let blind_spots = &mut explanation.finding.blind_spots;
        let is_unseen = end.exit.is_none() && !matches!(ended_by, EndedBy::NeverStarted);
        // A snapshot says once, for all of its incidents, that there is no agent.
        if is_unseen && explanation.finding.code != Code::NodeRestarted && !self.facts.is_snapshot {
            blind_spots.push(format!(
                "No agent on node {} reported this end, so its signals and last log lines are not known.",
                self.pod.node
            ).into());
        }
        let Some(exit) = end.last_words() else { return };
        let tail = self.instance.log_tails.last().filter(|_| end.logged.is_some());
        explanation.event_ids.extend(tail.map(|tail| tail.id.clone()));
        if exit.log_unreadable {
            blind_spots.push("The agent cannot read its log. With Docker as the runtime, set the chart's agent.hostPaths.dockerLogs.".into());
        } else if exit.log_withheld {
            blind_spots.push("Log lines are turned off.".into());
        }
        // What a program logs as it is being stopped says nothing of why it was.
        let was_stopped = match &end.exit {
            Some(exit) => exit.stop.is_some() || exit.oom_killed,
            None => !matches!(ended_by, EndedBy::Itself(_)),
        };
        let key_line =
            log_line::key_line(exit).filter(|line| !was_stopped || log_line::is_grave(line));
        explanation.log = (!exit.log_lines.is_empty())
            .then(|| log_line::excerpt(exit.log_lines.clone(), key_line, &self.pod.name));
        if explanation.listening.is_empty() {
            explanation.listening =
                exit.evidence.as_ref().map(|evidence| self.listening(evidence)).unwrap_or_default();
        }
    }
}
