//! What the node saw beside a cause. No rule concludes from it, and it is shown all the same,
//! because the person on call may know what it means.

use std::collections::BTreeSet;

use super::{dependency, peers, reasons};
use crate::prelude::*;

/// A look holds up to 64 failed calls and 16 look-ups. So many of each are shown, and the rest counted.
const MOST_SHOWN: usize = 3;

/// The evidence of one failure, whichever rule explained it.
#[derive(Default)]
pub(crate) struct Observations<'a> {
    pub(crate) pod: Option<&'a Pod>,
    /// Its latest failed probe, or its failed call as the backend's node saw it.
    pub(crate) dial: Option<&'a Dial>,
    /// The looks during its probes, newest first.
    pub(crate) probe_looks: &'a [Look],
    pub(crate) exec_run: Option<&'a ExecFailure>,
    /// The latest reading at a probe whose verdict the wire hides.
    pub(crate) report: Option<&'a PeerReport>,
    pub(crate) exit: Option<&'a Exit>,
}

impl Observations<'_> {
    /// Adds to a finding all that its summary does not say.
    pub(crate) fn add_to(&self, finding: &mut Finding) {
        // A peer that was only heard from is not the cause, and its other connections are shown.
        let is_cause = finding.reason.is_some() || !finding.code.is(Trait::MayBeRelayed);
        let cause = finding.peer.iter().filter(|_| is_cause);
        let mut told: Vec<_> = cause.map(|peer| endpoint(peer)).collect();
        self.add_waits(finding, &mut told);
        self.add_earlier_waits(finding, &mut told);
        self.add_failed_connections(finding, &mut told);
        self.add_last_reply(finding, &mut told);
        self.add_redirect(finding);

        let exit_look = self.exit.and_then(|exit| exit.look.as_ref());
        let (looks, end) = match exit_look {
            Some(look) => (std::slice::from_ref(look), "exit"),
            None => (self.probe_looks, "probe's verdict"),
        };
        if let Some(look) = looks.iter().find(|look| !look.calls.is_empty()) {
            add_failed_calls(finding, look, end);
        }
        if let Some(look) = looks.iter().find(|look| !look.lookups.is_empty()) {
            add_failed_lookups(finding, look);
        }
        if looks.iter().any(|look| look.over_budget) {
            finding.blind_spots.push(
                "Its failed system calls were not all traced, because the node's budget for second looks was used up."
                    .into(),
            );
        }
    }

    fn newest_first(&self) -> impl Iterator<Item = &NodeEvidence> {
        let all = [
            self.exit.and_then(|exit| exit.evidence.as_ref()),
            self.dial.and_then(|dial| dial.evidence.as_ref()),
            self.exec_run.and_then(|run| run.evidence.as_ref()),
            self.report.and_then(|report| report.evidence.as_ref()),
        ];
        all.into_iter().flatten()
    }

    fn add_last_reply(&self, finding: &mut Finding, told: &mut Vec<String>) {
        let replies = self.newest_first().filter_map(|evidence| evidence.replies.first());
        let Some(Reply { peer: Some(peer), time, kind }) = replies.last() else { return };
        if !finding.code.is(Trait::MayBeRelayed) || finding.peer.is_some() || !is_new(told, peer) {
            return;
        }
        let how = match ReplyKind::try_from(*kind) {
            Ok(ReplyKind::Closed) => ", which closed the connection with no reply",
            Ok(ReplyKind::Reset) => ", which reset the connection",
            _ => "",
        };
        let line = words::fact(text!["it last heard from ", dependency::name(peer), how]);
        finding.seen.push(Line { time: *time, ..line });
    }

    fn add_waits(&self, finding: &mut Finding, told: &mut Vec<String>) {
        let has_timed_out = self.dial.is_some_and(|dial| dial.outcome() == Outcome::Timeout);
        let when = if has_timed_out { "at the deadline" } else { "as it failed" };
        // For a container that was killed for its probe, the probe's evidence is what counts.
        let latest =
            self.dial.and_then(|dial| dial.evidence.as_ref()).or(self.newest_first().last());
        let mut waits: Vec<_> = latest.iter().flat_map(|evidence| &evidence.waits).collect();
        waits.sort_by_key(|wait| std::cmp::Reverse(wait.waited));
        let mut names = Vec::new();
        for wait in waits {
            let Some(peer) = wait.peer.as_ref().filter(|peer| is_new(told, peer)) else {
                continue;
            };
            // A program that answers its probe is not held up by a connection that it keeps to itself.
            let is_own = self.pod.is_some_and(|pod| pod.is_at(&peer.address));
            if is_own && !has_timed_out && !wait.given_up {
                continue;
            }
            let name = dependency::name(peer);
            let awaited = if wait.acknowledged { "a reply" } else { "an answer to its packets" };
            let waited = wait.waited.unwrap_or_default();
            let innocent = match wait.has_no_reader {
                true => Some(", on a connection that nothing reads"),
                false if peers::is_routine(wait) => Some(", as it did while it was well"),
                false => wait.may_be_idle.then_some(", unless that connection was idle"),
            };
            finding.seen.push(words::fact(text![
                "{when} the container had waited {waited} for {awaited} from ",
                &name,
                innocent.unwrap_or_default()
            ]));
            // An exit cuts short whatever was in flight.
            if innocent.is_none() && !is_own && (self.exit.is_none() || self.dial.is_some()) {
                names.push(name);
            }
        }
        // More workers would only fill up with the same wait.
        let is_overloaded = finding.reason == Some(Reason::Overloaded);
        if let Some(fix) = &mut finding.fix
            && !names.is_empty()
            && (fix.kind == FixKind::NextStep || is_overloaded)
        {
            fix.kind = FixKind::NextStep;
            fix.summary = text![
                "check ",
                Text::list(names),
                ", for which the container was waiting; if all is well there, ",
                &fix.summary
            ];
        }
    }

    fn add_earlier_waits(&self, finding: &mut Finding, told: &mut Vec<String>) {
        let waits = self.newest_first().flat_map(|evidence| &evidence.earlier_waits);
        for wait in waits.filter(|wait| !wait.may_be_idle && !peers::is_routine(wait)) {
            if let Some(peer) = wait.peer.as_ref().filter(|peer| is_new(told, peer)) {
                let (name, waited) = (dependency::name(peer), wait.waited.unwrap_or_default());
                finding.seen.push(words::fact(text![
                    "before the probe it closed a connection to ",
                    name,
                    ", on which no reply had come for {waited}"
                ]));
            }
        }
    }

    fn add_failed_connections(&self, finding: &mut Finding, told: &mut Vec<String>) {
        let mut known = BTreeSet::new();
        for evidence in self.newest_first() {
            for failure in &evidence.outbound {
                let peer = failure.peer();
                let is_latest = known.insert((&failure.address, failure.port));
                if !is_latest
                    || failure.recovered
                    || self.is_part_of_probe(&peer, evidence)
                    || !is_new(told, &peer)
                {
                    continue;
                }
                let (fate, times) = (dependency::fate(failure), words::times(failure.count.into()));
                let text =
                    text!["its connections to ", dependency::name(&peer), " were {fate} ({times})"];
                finding.seen.push(Line { time: failure.last_time, ..words::fact(text) });
            }
        }
    }

    /// An exec probe dials its own pod, and "localhost" may be refused on ::1 and taken on 127.0.0.1.
    fn is_part_of_probe(&self, peer: &Peer, evidence: &NodeEvidence) -> bool {
        let is_served = evidence.listeners.iter().any(|listener| listener.port == peer.port);
        self.pod.is_some_and(|pod| pod.is_at(&peer.address))
            && (is_served || self.exec_run.is_some())
    }

    fn add_redirect(&self, finding: &mut Finding) {
        let Some(dial) = self.dial.filter(|dial| dial.redirects > 0) else { return };
        // The rule for an error status is the one that tells of a redirect itself.
        if finding.code != Code::HttpErrorStatus && finding.reason != Some(Reason::Redirected) {
            finding.seen.push(words::fact(format!(
                "the probe was redirected {} before its request to {} failed",
                words::times(dial.redirects.into()),
                dial.destination()
            )));
        }
    }
}

fn endpoint(peer: &Peer) -> String {
    words::endpoint(&peer.address, peer.port)
}

/// Whether neither the cause nor an earlier line tells of this peer. From then on one does.
fn is_new(told: &mut Vec<String>, peer: &Peer) -> bool {
    let is_new = !told.contains(&endpoint(peer));
    told.push(endpoint(peer));
    is_new
}

fn add_failed_calls(finding: &mut Finding, look: &Look, end: &str) {
    // Where one call is the reason, the others are retries of it or routine.
    if finding.has_deep_reason() && finding.reason != Some(Reason::Overloaded) {
        return;
    }
    let mut known = BTreeSet::new();
    let newest_first = look.calls.iter().rev().filter(|call| !reasons::is_search(call));
    let distinct: Vec<_> =
        newest_first.filter(|call| known.insert((&call.error, &call.path, call.port))).collect();
    for call in distinct.iter().take(MOST_SHOWN).rev() {
        let object = match &call.peer {
            Some(peer) => dependency::name(peer),
            None if call.port > 0 => text!["port ", call.port.to_string()],
            None => text![&call.path],
        };
        finding.seen.push(reasons::describe_call(call, &object, end));
    }
    count_the_rest(finding, distinct.len(), "earlier system call");
}

fn add_failed_lookups(finding: &mut Finding, look: &Look) {
    let mut known = BTreeSet::new();
    let is_cause = |lookup: &FailedLookup| finding.looked_up.as_ref() == Some(&lookup.name);
    let newest_first = look.lookups.iter().rev().filter(|lookup| !is_cause(lookup));
    let distinct: Vec<_> = newest_first.filter(|lookup| known.insert(&lookup.name)).collect();
    for lookup in distinct.iter().take(MOST_SHOWN).rev() {
        let fate = match lookup.result() {
            LookupResult::UnknownName => "found no such name",
            LookupResult::Unanswered => "had no answer",
            LookupResult::ServerError => "was answered with an error",
            LookupResult::Unspecified => "failed",
        };
        let line = words::fact(format!("its look-up of \"{}\" {fate}", lookup.name));
        finding.seen.push(Line { quotes_program: true, ..line });
    }
    count_the_rest(finding, distinct.len(), "earlier look-up");
}

fn count_the_rest(finding: &mut Finding, all: usize, noun: &str) {
    if all > MOST_SHOWN {
        finding.seen.push(words::fact(format!("{} failed too", count(all - MOST_SHOWN, noun))));
    }
}
