//! Turns verdicts into few events: the first failure at once, repeats as a count, successes as summaries.

use std::{
    collections::{BTreeSet, HashMap},
    net::{IpAddr, SocketAddr},
};

use probelight_proto::{
    Duration, Histogram,
    v1::{event::Detail, *},
};

use super::inventory::happened;
use crate::clock::{Clock, Nanos, SECOND, span};

/// Repeats wait no longer than this.
const FOLD_FOR: Nanos = 5 * SECOND;
/// Events that one tally may send in that time, beyond which even unlike failures are folded.
const BURST: u32 = 20;
/// A new tally is summarized this soon, so that there is a baseline early.
const FIRST_SUMMARY: Nanos = 30 * SECOND;
/// Beyond this, the tally that has been idle longest is closed.
const MAX_TALLIES: usize = 4096;
const CLOSE_AFTER_IDLE: Nanos = 3600 * SECOND;

/// Whose dials are counted together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// The probes of a container instance.
    Probes(String),
    Calls {
        dialer: Dialer,
        server: SocketAddr,
        backend: Option<SocketAddr>,
    },
}

/// One verdict.
pub struct Judged {
    pub key: Key,
    /// The event's pod and container.
    pub subject: Event,
    pub dial: Dial,
    pub began: Nanos,
    pub at: Nanos,
    /// Runs of failures of these lengths may get a container killed, so they are not held back.
    pub thresholds: Vec<u32>,
}

/// The dials of one set of alike probes, or a tally's calls.
#[derive(Default)]
struct Line {
    probes: Vec<i32>,
    successes: u32,
    failures: u32,
    latencies: Histogram,
    streak: u32,
    last_failure: Option<(Nanos, Likeness)>,
    /// The latest of the failures not yet sent, with their count.
    folded: Option<(Event, Dial, Nanos)>,
    folded_since: Nanos,
}

/// What must be equal for failures to be repeats.
#[derive(Debug, PartialEq)]
struct Likeness {
    /// It keeps a tenant's dials from the API server's.
    source: Option<IpAddr>,
    outcome: i32,
    stage: i32,
    status: u32,
    refusal: i32,
    expected: i32,
    open_listeners: usize,
    shows: [bool; 13],
    awaited: BTreeSet<(String, u32)>,
    /// The peer that it last heard from, and what it heard.
    last_reply: Option<(Option<Peer>, i32)>,
}

fn likeness(dial: &Dial) -> Likeness {
    let evidence = dial.evidence.as_ref();
    let cpu = evidence.and_then(|evidence| evidence.cpu).unwrap_or_default();
    let is_timeout = dial.outcome() == Outcome::Timeout;
    let shows = [
        is_timeout && cpu.is_throttled(),
        is_timeout && cpu.is_starved(),
        evidence.is_some_and(|evidence| !evidence.drops.is_empty()),
        evidence.is_some_and(|evidence| evidence.outbound.iter().any(|peer| !peer.recovered)),
        evidence.is_some_and(|evidence| evidence.last_peer.is_some()),
        evidence.is_some_and(|evidence| !evidence.sidecar_outbound.is_empty()),
        evidence.is_some_and(|evidence| evidence.serves_tls),
        evidence.is_some_and(|evidence| evidence.probe_check.is_some()),
        evidence.is_some_and(|evidence| evidence.unanswered.is_some()),
        evidence.is_some_and(|evidence| evidence.reached_file_limit > 0),
        evidence.is_some_and(|evidence| evidence.late_answer.is_some()),
        evidence.is_some_and(|evidence| !evidence.earlier_waits.is_empty()),
        evidence.is_some_and(|evidence| !evidence.earlier_replies.is_empty()),
    ];
    let listeners = evidence.into_iter().flat_map(|evidence| &evidence.listeners);
    let waits = evidence.into_iter().flat_map(|evidence| &evidence.waits);
    let last_reply = evidence.and_then(|evidence| evidence.replies.first());
    Likeness {
        source: dial.source_address.parse().ok(),
        outcome: dial.outcome,
        stage: dial.stage,
        status: dial.status,
        refusal: dial.refusal,
        expected: dial.expected,
        open_listeners: listeners.filter(|listener| listener.closed.is_none()).count(),
        shows,
        awaited: waits
            .flat_map(|wait| &wait.peer)
            .map(|peer| (peer.address.clone(), peer.port))
            .collect(),
        last_reply: last_reply.map(|reply| (reply.peer.clone(), reply.kind)),
    }
}

/// A bit for each kind of probe; bit 0 for calls.
fn kinds(probes: &[i32]) -> u8 {
    probes.iter().fold(0, |bits, kind| bits | 1 << (kind & 7)).max(1)
}

#[derive(Default)]
struct Tally {
    subject: Event,
    counts: DialCounts,
    lines: Vec<Line>,
    /// The kinds whose last dial succeeded, and those of which any has.
    passing: u8,
    has_passed: u8,
    /// Failures in a row that no recovery has reported yet.
    unrecovered: u32,
    burst: (Nanos, u32),
    last_dial: Nanos,
    summary_from: Nanos,
    summary_due: Nanos,
    time_to_listen: Option<Duration>,
}

impl Line {
    fn flush(&mut self, clock: &Clock, events: &mut Vec<Event>) {
        let event = |(subject, dial, at)| happened(subject, at, clock, Detail::Dial(dial));
        events.extend(self.folded.take().map(event));
    }
}

impl Tally {
    fn line(&mut self, probes: &[i32]) -> &mut Line {
        let at = self.lines.iter().position(|line| line.probes == probes).unwrap_or_else(|| {
            self.lines.push(Line { probes: probes.to_vec(), ..Line::default() });
            self.lines.len() - 1
        });
        &mut self.lines[at]
    }

    fn may_send(&mut self, now: Nanos) -> bool {
        if now >= self.burst.0 + FOLD_FOR {
            self.burst = (now, 0);
        }
        self.burst.1 += 1;
        self.burst.1 <= BURST
    }

    fn fail(&mut self, judged: Judged, clock: &Clock, events: &mut Vec<Event>) {
        let Judged { subject, mut dial, began, at, thresholds, .. } = judged;
        let likeness = likeness(&dial);
        let counts = dial.outcome() != Outcome::BodyStalled;
        let is_new =
            self.line(&dial.probes).last_failure.as_ref().is_none_or(|(_, last)| *last != likeness);
        let streak = self.line(&dial.probes).streak + 1;
        let is_urgent = is_new || (counts && thresholds.contains(&streak));
        let goes_now = is_urgent && self.may_send(clock.now);
        if counts {
            self.passing &= !kinds(&dial.probes);
        }
        let line = self.line(&dial.probes);
        line.failures += u32::from(counts);
        line.streak += u32::from(counts);
        line.last_failure = Some((at, likeness));
        dial.consecutive = line.streak;
        dial.first_time = Some(clock.time(began));
        if is_new && goes_now {
            line.flush(clock, events);
        }
        match &line.folded {
            Some((_, earlier, _)) => {
                (dial.count, dial.first_time) = (earlier.count + 1, earlier.first_time)
            }
            None => line.folded_since = clock.now,
        }
        line.folded = Some((subject, dial, at));
        if goes_now {
            line.flush(clock, events);
        }
    }

    fn succeed(&mut self, judged: Judged, clock: &Clock, events: &mut Vec<Event>) {
        let Judged { subject, mut dial, began, at, .. } = judged;
        let bits = kinds(&dial.probes);
        let line = self.line(&dial.probes);
        line.successes += 1;
        line.latencies.record(span(began, at));
        // Some successes are certain only later, and say nothing of a failure that came since.
        if line.last_failure.as_ref().is_some_and(|(failed, _)| at < *failed) {
            return;
        }
        self.has_passed |= bits;
        let is_news = self.passing & bits != bits && self.may_send(clock.now);
        for line in self.lines.iter_mut().filter(|line| kinds(&line.probes) & bits != 0) {
            self.unrecovered = self.unrecovered.max(std::mem::take(&mut line.streak));
            if is_news {
                line.last_failure = None;
                line.flush(clock, events);
            }
        }
        if is_news {
            self.passing |= bits;
            dial.first_time = Some(clock.time(began));
            let recovery =
                Recovery { dial: Some(dial), failures: std::mem::take(&mut self.unrecovered) };
            events.push(happened(subject, at, clock, Detail::Recovery(recovery)));
        }
    }

    fn summarize(&mut self, clock: &Clock, events: &mut Vec<Event>) {
        let lines = self.lines.iter_mut().filter(|line| line.successes + line.failures > 0);
        let counts = |line: &mut Line| DialCounts {
            probes: line.probes.clone(),
            successes: std::mem::take(&mut line.successes),
            failures: std::mem::take(&mut line.failures),
            latencies: std::mem::take(&mut line.latencies).into_buckets(),
            ..self.counts.clone()
        };
        let dials: Vec<_> = lines.map(counts).collect();
        let from = std::mem::replace(&mut self.summary_from, clock.now);
        if !dials.is_empty() {
            let summary = Summary {
                interval: Some(span(from, clock.now)),
                dials,
                time_to_listen: self.time_to_listen,
                merged: 0,
            };
            events.push(happened(self.subject.clone(), clock.now, clock, Detail::Summary(summary)));
        }
    }

    fn settle(&mut self, clock: &Clock, events: &mut Vec<Event>) {
        self.lines.iter_mut().for_each(|line| line.flush(clock, events));
        self.summarize(clock, events);
    }
}

pub struct Coalescer {
    tallies: HashMap<Key, Tally>,
    summary_interval: Nanos,
}

impl Coalescer {
    pub fn new(summary_interval: Nanos) -> Self {
        Self { tallies: HashMap::new(), summary_interval }
    }

    fn tally_for(&mut self, judged: &Judged, clock: &Clock, events: &mut Vec<Event>) -> &mut Tally {
        if self.tallies.len() >= MAX_TALLIES && !self.tallies.contains_key(&judged.key) {
            let idlest = self.tallies.iter().min_by_key(|(_, tally)| tally.last_dial);
            let closed =
                idlest.map(|(key, _)| key.clone()).and_then(|key| self.tallies.remove(&key));
            if let Some(mut tally) = closed {
                tally.settle(clock, events);
            }
        }
        let tally = self.tallies.entry(judged.key.clone()).or_insert_with(|| Tally {
            summary_from: judged.began,
            summary_due: clock.now + self.summary_interval.min(FIRST_SUMMARY),
            ..Tally::default()
        });
        if tally.subject != judged.subject {
            tally.subject = judged.subject.clone();
        }
        tally.counts.dialer = judged.dial.dialer;
        tally.counts.target.clone_from(&judged.dial.target);
        tally.last_dial = clock.now;
        tally
    }

    /// Counts a run of an exec probe, for the summaries alone: only the kubelet's word opens an incident.
    pub fn count(&mut self, judged: &Judged, clock: &Clock, events: &mut Vec<Event>) {
        let line = self.tally_for(judged, clock, events).line(&judged.dial.probes);
        if judged.dial.outcome() == Outcome::Ok {
            line.successes += 1;
            line.latencies.record(span(judged.began, judged.at));
        } else {
            line.failures += 1;
        }
    }

    pub fn enter(&mut self, judged: Judged, clock: &Clock, events: &mut Vec<Event>) {
        let is_success = judged.dial.outcome() == Outcome::Ok;
        // Calls that were rejected before they had a backend recover with any backend.
        let mut unrecovered = 0;
        if let Key::Calls { dialer, server, backend: Some(_) } = judged.key
            && is_success
            && let Some(mut tally) =
                self.tallies.remove(&Key::Calls { dialer, server, backend: None })
        {
            unrecovered = tally.lines.iter().map(|line| line.streak).sum();
            tally.settle(clock, events);
        }
        let tally = self.tally_for(&judged, clock, events);
        if unrecovered > 0 {
            (tally.unrecovered, tally.passing) = (unrecovered, 0);
        }
        if is_success {
            tally.succeed(judged, clock, events)
        } else {
            tally.fail(judged, clock, events)
        }
    }

    /// Whether any of these probes has passed in this tally.
    pub fn has_passed(&self, key: &Key, probes: &[i32]) -> bool {
        self.tallies.get(key).is_some_and(|tally| tally.has_passed & kinds(probes) != 0)
    }

    pub fn streaks(&self, key: &Key) -> Vec<FailureStreak> {
        let lines = self.tallies.get(key).into_iter().flat_map(|tally| &tally.lines);
        let streak =
            |line: &Line| FailureStreak { probes: line.probes.clone(), failures: line.streak };
        lines.filter(|line| line.streak > 0).map(streak).collect()
    }

    pub fn set_time_to_listen(&mut self, key: &Key, measure: impl FnOnce() -> Option<Duration>) {
        if let Some(tally) =
            self.tallies.get_mut(key).filter(|tally| tally.time_to_listen.is_none())
        {
            tally.time_to_listen = measure();
        }
    }

    /// Sends all that one tally holds back.
    pub fn settle(&mut self, key: &Key, clock: &Clock, events: &mut Vec<Event>) {
        if let Some(tally) = self.tallies.get_mut(key) {
            tally.settle(clock, events);
        }
    }

    pub fn settle_all(&mut self, clock: &Clock, events: &mut Vec<Event>) {
        self.tallies.values_mut().for_each(|tally| tally.settle(clock, events));
    }

    /// Sends the repeats and summaries that are due.
    pub fn send_due(&mut self, clock: &Clock, events: &mut Vec<Event>) {
        for tally in self.tallies.values_mut() {
            let due =
                tally.lines.iter_mut().filter(|line| clock.now >= line.folded_since + FOLD_FOR);
            due.for_each(|line| line.flush(clock, events));
            if clock.now >= tally.summary_due {
                tally.summary_due = clock.now + self.summary_interval;
                tally.summarize(clock, events);
            }
        }
    }

    /// Closes the tallies of containers that are gone, and of calls that have ceased.
    pub fn close_ended(
        &mut self,
        clock: &Clock,
        is_known: impl Fn(&str) -> bool,
        events: &mut Vec<Event>,
    ) {
        self.tallies.retain(|key, tally| {
            let is_live = match key {
                Key::Probes(id) => is_known(id),
                Key::Calls { .. } => clock.now < tally.last_dial + CLOSE_AFTER_IDLE,
            };
            if !is_live {
                tally.settle(clock, events);
            }
            is_live
        });
    }
}

#[cfg(test)]
mod tests;
