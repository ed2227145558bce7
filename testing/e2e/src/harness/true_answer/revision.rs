//! The rules that each revision keeps by itself.

use anyhow::{Context, Result, ensure};
use probelight_proto::{
    Duration,
    names::endpoint,
    v1::{
        ContainerRole, Event, FixKind, GapReason, Incident, Outcome, Period, Wait, event::Detail,
    },
};

use crate::harness::incident::Answer;

/// A cause's first failed probe may come this long after its effect's, or its last this long before.
const SLACK: Duration = Duration::from_secs(15);
/// Words that only send the reader to look for the reason.
const STOCK_ADVICE: [&str; 8] = [
    "stack dump",
    "fix the error",
    "read the",
    "check the logs",
    "last log lines",
    "find why",
    "mend what",
    "see incident",
];

/// Why a wait that is shown needs no look.
const HARMLESS_WAITS: [&str; 3] = ["while it was well", "nothing reads", "was idle"];

pub(super) struct Revision<'a> {
    pub(super) incident: &'a Incident,
    /// The incident that it names as its cause, as that stood then.
    pub(super) cause: Option<&'a Incident>,
    /// The events that it rests on.
    pub(super) events: Vec<&'a Event>,
}

fn any_holds(texts: &[String], phrases: &[&str]) -> bool {
    texts.iter().any(|text| phrases.iter().any(|phrase| text.contains(phrase)))
}

fn periods(incident: &Incident) -> &[Period] {
    incident.impact.as_ref().map_or(&[], |impact| &impact.periods)
}

impl Revision<'_> {
    pub(super) fn check(&self) -> Result<()> {
        self.exclusions_are_earned().context("rule 1")?;
        self.observed_has_whole_evidence().context("rule 2")?;
        self.cause_comes_first_and_overlaps().context("rule 3")?;
        self.counts_belong_to_one_outage().context("rule 4")?;
        self.key_line_bears_on_the_end().context("rule 5")?;
        self.mitigation_applies().context("rule 6")?;
        self.silence_proves_nothing().context("rule 7")?;
        self.what_was_seen_is_shown().context("rule 10")?;
        self.advice_is_earned().context("rule 11")
    }

    fn details(&self) -> impl Iterator<Item = &Detail> {
        self.events.iter().filter_map(|event| event.detail.as_ref())
    }

    fn exclusions_are_earned(&self) -> Result<()> {
        let Self { incident, cause, .. } = self;
        for (exclusion, words, codes) in [
            (
                "a timeout",
                &["Timeout", "timed out", "deadline exceeded"][..],
                &["app-unresponsive"][..],
            ),
            (
                "the network",
                &["i/o timeout", "no route to host"],
                &["packets-dropped", "dependency-unreachable"],
            ),
            ("out of memory", &["OOM"], &["oom-killed"]),
            ("a node short of CPU", &[], &["node-cpu-starved"]),
        ] {
            let is_contradicted = any_holds(&incident.kubernetes_said, words)
                || codes.contains(&incident.code())
                || cause.is_some_and(|cause| {
                    cause.code().starts_with("node-") && codes.contains(&cause.code())
                });
            ensure!(
                !(is_contradicted && any_holds(&incident.ruled_out, &[exclusion])),
                "it rules out {exclusion}"
            );
        }
        Ok(())
    }

    fn observed_has_whole_evidence(&self) -> Result<()> {
        if self.incident.confidence() != "observed" {
            return Ok(());
        }
        let code = self.incident.code();
        let claims_absence =
            ["not-listening", "port-mismatch", "listener-address-mismatch"].contains(&code);
        let lost_records = self.details().any(
            |detail| matches!(detail, Detail::Gap(gap) if gap.reason() == GapReason::KernelFull),
        );
        ensure!(!(claims_absence && lost_records), "it is sure across a gap");

        let read_cpu = self.details().filter_map(|detail| match detail {
            Detail::Dial(dial) => Some(dial.evidence.iter().any(|node| node.cpu.is_some())),
            _ => None,
        });
        ensure!(
            code != "app-unresponsive" || read_cpu.max() != Some(false),
            "it is sure of a hang, though the CPU was not read"
        );
        Ok(())
    }

    fn cause_comes_first_and_overlaps(&self) -> Result<()> {
        let incident = self.incident;
        let Some(cause) = self.cause.filter(|_| incident.merged_into.is_empty()) else {
            return Ok(());
        };
        let Some(latest) = periods(incident).last() else { return Ok(()) };
        // A Service's outage may outlast its first cause, and then be kept going by another.
        let is_container = incident.subject.iter().any(|subject| !subject.container.is_empty());
        let last_outage = incident.impact.as_ref().and_then(|impact| impact.outages.last());
        let deadline = match latest.end {
            _ if is_container && incident.code() != "api-unavailable" => latest.start,
            // With no ready endpoint it is failing now, whenever the last call was.
            None if last_outage.is_some_and(|outage| outage.end.is_none()) => None,
            end => end.or(incident.last_seen),
        };
        let began = periods(cause).first().and_then(|period| period.start);
        ensure!(deadline.is_none_or(|time| began <= Some(time + SLACK)), "its cause came after it");

        let ends_before = |first: &Period, second: &Period| {
            first.end.zip(second.start).is_some_and(|(end, start)| end + SLACK < start)
        };
        let overlaps = |own: &Period| {
            periods(cause).iter().any(|other| !ends_before(own, other) && !ends_before(other, own))
        };
        ensure!(periods(incident).iter().any(overlaps), "its cause never failed while it did");
        Ok(())
    }

    fn counts_belong_to_one_outage(&self) -> Result<()> {
        let periods = periods(self.incident);
        let apart =
            periods.windows(2).all(|pair| pair[0].end.is_some() && pair[0].end < pair[1].start);
        ensure!(apart && !periods.is_empty(), "its periods are {periods:?}");
        ensure!(
            self.incident.closed.is_none() || periods.iter().all(|period| period.end.is_some()),
            "closed, but failing"
        );
        let mut counted = self.incident.impact.iter().filter(|impact| impact.replicas > 0);
        ensure!(
            counted.all(|impact| impact.replicas_down <= impact.replicas),
            "too many replicas are down"
        );
        Ok(())
    }

    fn key_line_bears_on_the_end(&self) -> Result<()> {
        let Some(log) = self.incident.log.as_ref().filter(|log| !log.key_line.is_empty()) else {
            return Ok(());
        };
        ensure!(log.lines.contains(&log.key_line), "it quotes a line of another end");
        let is_recent = self.details().filter_map(|detail| {
            let (lines, recent) = match detail {
                Detail::Exit(exit) => (&exit.log_lines, exit.recent_log_lines.unwrap_or(u32::MAX)),
                Detail::LogTail(tail) => (&tail.lines, tail.recent),
                _ => return None,
            };
            let mut recent_lines = lines.iter().rev().take(recent as usize);
            (*lines == log.lines).then(|| recent_lines.any(|line| *line == log.key_line))
        });
        ensure!(is_recent.max() != Some(false), "it quotes a line from long before the end");
        Ok(())
    }

    fn mitigation_applies(&self) -> Result<()> {
        let incident = self.incident;
        let is_failing = periods(incident).last().is_some_and(|last| last.end.is_none());
        let weakens_policy =
            incident.mitigation.iter().any(|fix| !fix.command.contains(&"undo".into()));
        let is_withdrawn = !incident.merged_into.is_empty() || incident.withdrawn;
        ensure!(
            !weakens_policy || is_failing || is_withdrawn,
            "it offers a mitigation while calls succeed"
        );
        Ok(())
    }

    fn silence_proves_nothing(&self) -> Result<()> {
        let kubelet_saw_end = self.details().any(|detail| matches!(detail, Detail::Termination(_)));
        let agent_saw_end = self.details().any(|detail| matches!(detail, Detail::Exit(_)));
        let excludes_kill =
            any_holds(&self.incident.ruled_out, &["out of memory", "a failed liveness"]);
        ensure!(
            !(excludes_kill && kubelet_saw_end && !agent_saw_end),
            "it rules out a kill, though no agent saw the end"
        );
        Ok(())
    }

    fn what_was_seen_is_shown(&self) -> Result<()> {
        let incident = self.incident;
        let summary = incident.cause.as_ref().map_or("", |cause| &cause.summary);
        for line in &incident.seen {
            let is_repeated = summary.contains(&line.text)
                || incident.evidence.iter().any(|evidence| evidence.text == line.text);
            ensure!(!is_repeated, "it says twice: {}", line.text);
        }
        let shows = |words: &str| {
            summary.contains(words) || incident.seen.iter().any(|line| line.text.contains(words))
        };
        // Its timeline tells of one dial and one exit, which stand for the others.
        let is_told =
            |event: &&&Event| incident.evidence.iter().any(|line| line.time == event.time);
        for event in self.events.iter().filter(is_told) {
            let Some(pod) = event.pod.as_ref().filter(|_| !event.container.is_empty()) else {
                continue;
            };
            let node = match &event.detail {
                Some(Detail::Dial(dial)) if !dial.probes.is_empty() => {
                    ensure!(dial.redirects == 0 || shows("redirect"), "it hides a redirect");
                    dial.evidence.as_ref()
                }
                Some(Detail::Exit(exit)) => {
                    let is_over_budget = exit.look.iter().any(|look| look.over_budget);
                    ensure!(
                        !is_over_budget || any_holds(&incident.blind_spots, &["budget"]),
                        "it hides that a look was refused"
                    );
                    exit.evidence.as_ref()
                }
                _ => None,
            };
            // A program that answers its probe is not held up by a connection to itself.
            let has_answered =
                event.any_dial().is_some_and(|dial| dial.outcome() != Outcome::Timeout);
            let is_idle = |wait: &&Wait| {
                has_answered
                    && !wait.given_up
                    && wait.peer.iter().any(|peer| pod.is_at(&peer.address))
            };
            let waits = node.iter().flat_map(|node| &node.waits).filter(|wait| !is_idle(wait));
            for wait in waits.flat_map(|wait| &wait.peer) {
                let peer = endpoint(&wait.address, wait.port);
                ensure!(shows(&peer), "it hides a wait for {peer}");
                let advice = incident.fix.as_ref().map_or("", |fix| &fix.summary);
                let is_explained = incident.seen.iter().any(|line| {
                    line.text.contains(&peer)
                        && HARMLESS_WAITS.iter().any(|why| line.text.contains(why))
                });
                ensure!(
                    is_explained
                        || advice
                            .split_once("stack dump")
                            .is_none_or(|(first, _)| first.contains(&peer)),
                    "it advises a stack dump before a look at {peer}"
                );
            }
            let failed = node.iter().flat_map(|node| &node.outbound);
            for failure in failed.filter(|failure| !failure.recovered) {
                let peer = endpoint(&failure.address, failure.port);
                ensure!(
                    pod.is_at(&failure.address) || shows(&peer),
                    "it hides failed connections to {peer}"
                );
            }
        }
        Ok(())
    }

    fn advice_is_earned(&self) -> Result<()> {
        let incident = self.incident;
        let fix = incident.fix.as_ref().context("it gives neither a fix nor a next step")?;
        let advice = &fix.summary;
        ensure!(fix.kind() != FixKind::Unspecified, "it does not say what this is: {advice}");
        if fix.kind() == FixKind::Remedy {
            ensure!(incident.code() != "unknown", "it has a fix for a cause that it does not know");
            // A remedy may end by saying what else to look into.
            let first_clause = advice.split([';', ',']).next().unwrap_or_default();
            let is_stock = STOCK_ADVICE.iter().any(|words| first_clause.contains(words));
            ensure!(!is_stock, "it calls this a fix: {advice}");
        }
        let is_guess = incident.cause.iter().any(|cause| cause.summary.contains("is a guess"));
        ensure!(!is_guess || incident.confidence() != "observed", "it calls a guess observed");

        let mut pods = self.events.iter().filter_map(|event| event.pod.as_ref());
        let never_restarts = pods.any(|pod| {
            pod.restart_policy == "Never"
                && pod.containers.iter().all(|spec| spec.role() != ContainerRole::Sidecar)
        });
        ensure!(
            !(never_restarts && advice.contains("--previous")),
            "it asks for the previous log of a container that is never restarted"
        );
        Ok(())
    }
}
