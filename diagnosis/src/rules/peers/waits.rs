//! The container fails because it waits for a peer.

use super::{blame, is_outside, is_same};
use crate::{
    prelude::*,
    rules::{
        cpu, dependency,
        failed_dial::FailedDial,
        failing_probe::FailingProbe,
        log_line::{self, phrases::CALL_TIMEOUT},
        reading::{Onset, Reading},
    },
};

/// A handler has asked its peer within this of the probe's start, and TCP has sent it again if it was lost.
const IN_STEP: Duration = Duration::from_millis(450);

/// The wait that goes with these failures, of which the latest comes first.
pub(crate) fn awaited<'a>(pod: &Pod, readings: &[Reading<'a>], onset: Onset) -> Option<&'a Wait> {
    let latest = readings.iter().position(|reading| !reading.evidence.waits.is_empty())?;
    let (latest, earlier) = readings[latest..].split_first()?;
    let goes_with_failures = |wait: &&Wait| {
        let keeps_step = keeps_step(wait, latest, earlier, onset);
        match wait.usual {
            // Some connection more than the watch or the blocking pop that it always has.
            Some(usual) if is_routine(wait) => {
                keeps_step && wait.connections > usual.most_connections
            }
            Some(_) => keeps_step || is_new_state(wait, latest, earlier, onset),
            None => keeps_step || wait.given_up && is_new_state(wait, latest, earlier, onset),
        }
    };
    candidates(latest)
        .filter(|wait| is_outside(pod, wait.peer.as_ref()))
        .filter(goes_with_failures)
        .max_by_key(|wait| (wait.connections, wait.waited))
}

/// Whether one more failure may be enough to blame a peer.
pub(crate) fn has_new_wait(pod: &Pod, readings: &[Reading]) -> bool {
    let mut waits = readings.iter().flat_map(candidates);
    waits.any(|wait| {
        is_outside(pod, wait.peer.as_ref()) && wait.usual.is_some() && !is_routine(wait)
    })
}

/// A handler that wrote to a log sink and then hung on a lock has no thread that waits for the reply.
fn candidates<'a>(reading: &Reading<'a>) -> impl Iterator<Item = &'a Wait> + use<'a> {
    let may_wait = dependency::may_await_peer(reading.evidence);
    let waits = reading.evidence.waits.iter().filter(|wait| expects_reply(wait));
    waits.filter(move |wait| wait.given_up || may_wait)
}

/// An idle HTTP/2 connection looks like a wait, unless samples show that it did not look so before.
/// One that no sample showed may be new and idle, unless the container gave it up.
fn expects_reply(wait: &Wait) -> bool {
    let was_quiet = wait
        .usual
        .is_some_and(|usual| usual.waiting == 0 && (usual.connected > 0 || wait.given_up));
    !wait.has_no_reader && (!wait.may_be_idle || was_quiet)
}

/// The container waited like this while it was well, as for a watch, a long poll or a blocking pop.
pub(crate) fn is_routine(wait: &Wait) -> bool {
    let Some(usual) = wait.usual.filter(|usual| usual.waiting > 0 && wait.acknowledged) else {
        return false;
    };
    let longest = usual.longest.unwrap_or_default();
    // Each sample catches a long poll at another point, so its whole length is never known.
    let always_waits =
        usual.waiting * 2 >= usual.samples && wait.connections <= usual.most_connections;
    always_waits || wait.waited <= Some(longest + longest)
}

fn began(wait: &Wait, reading: &Reading) -> Timestamp {
    reading.at - wait.waited.unwrap_or_default()
}

/// It began to wait as this probe began, and so did one for an earlier probe; or it has been waiting
/// ever since the first probe that failed. Once, that could be chance.
fn keeps_step(wait: &Wait, latest: &Reading, earlier: &[Reading], onset: Onset) -> bool {
    let began_with = |wait: &Wait, reading: &Reading, probe_began: Timestamp| {
        let is_long = wait.waited >= Some(times::IMMEDIATE);
        let in_step = probe_began - times::KERNEL_PRECISION..=probe_began + IN_STEP;
        is_long && in_step.contains(&began(wait, reading))
    };
    let did_before = earlier.iter().any(|reading| {
        candidates(reading).any(|other| {
            is_same(other.peer.as_ref(), wait.peer.as_ref())
                && began_with(other, reading, reading.began)
        })
    });
    let is_repeated = did_before && began_with(wait, latest, latest.began);
    let is_lasting = latest.began > onset.first_failure + IN_STEP
        && began_with(wait, latest, onset.first_failure);
    is_repeated || is_lasting
}

/// It waits for this peer through two failures, and did not through the last probe that passed.
fn is_new_state(wait: &Wait, latest: &Reading, earlier: &[Reading], onset: Onset) -> bool {
    let to_peer = |other: &&Wait| is_same(other.peer.as_ref(), wait.peer.as_ref());
    let lasts = |wait: &Wait, reading: &Reading| {
        let elapsed = reading.at - reading.began;
        let least = match wait.given_up {
            true => elapsed.half().max(times::IMMEDIATE.half()),
            false => (elapsed - IN_STEP).max(times::SECOND.half()),
        };
        wait.waited >= Some(least)
    };
    let did_before = earlier
        .iter()
        .any(|reading| candidates(reading).filter(to_peer).any(|other| lasts(other, reading)));
    let mut starts = candidates(latest).filter(to_peer).map(|other| began(other, latest));
    let is_new = onset.last_pass.is_none_or(|pass| starts.any(|start| start >= pass));
    // A program that computes, or waits for its disk, leaves its replies unread too.
    let is_at_rest = latest.evidence.cpu.as_ref().and_then(cpu::occupation).is_none();
    // On its one connection, a request that was out at an earlier failure has had no reply since.
    let is_pipelined = wait.connections == 1
        && earlier.iter().any(|reading| {
            let mut waits = candidates(reading).filter(to_peer);
            wait.silent_for >= Some((latest.at - reading.at).max(times::SECOND))
                && waits.any(|other| other.connections == 1 && other.has_replied)
        });
    // A replica's heartbeats look the same. Only samples of that connection show that replies are due.
    let was_sampled = wait.usual.is_some_and(|usual| usual.connected > 0);
    let sent_again = earlier.iter().any(|reading| {
        let mut waits = candidates(reading).filter(to_peer);
        waits.any(|other| began(other, reading) + IN_STEP < began(wait, latest))
    });
    let is_lasting = match is_pipelined && sent_again {
        true => was_sampled,
        false => lasts(wait, latest) && did_before,
    };
    is_lasting && is_new && is_at_rest
}

/// The reason, and what the peer does.
fn describe(wait: &Wait) -> (Reason, &'static str) {
    match wait.acknowledged {
        true => (Reason::NotReplying, "has taken its request and does not reply"),
        false => (Reason::Unanswered, "does not answer its packets"),
    }
}

fn finding(pod: &Pod, wait: &Wait, at: Timestamp, summary: Text, advice: &str) -> Option<Finding> {
    let (peer, waited) = (wait.peer.as_ref()?, wait.waited.unwrap_or_default());
    let mut line = match wait.given_up {
        true => format!("had given up after {waited}"),
        false => format!("waiting for {waited}"),
    };
    if wait.connections > 1 {
        line += &format!(", with {} connections waiting", wait.connections);
    }
    let well = wait.usual.filter(|usual| usual.waiting == 0).map(|usual| {
        format!(
            "it waited for that peer in none of {} while it was well",
            count(usual.samples, "sample")
        )
    });
    let fix = next_step(text!["find why ", dependency::name(peer), " does not reply{advice}"]);
    let finding = blame(peer, describe(wait).0, summary, (at, line)).facts(well).fix(fix);
    Some(dependency::note_old_address(pod, Finding { waited: wait.waited, ..finding }))
}

pub(crate) fn waits_for_peer(failed: &FailedDial) -> Option<Finding> {
    let wait = failed.awaited.filter(|_| cpu::awaited_answer(failed))?;
    let (asker, answerer) = (words::capitalized(&failed.asker()), failed.answerer());
    let (name, (_, how)) = (dependency::name(wait.peer.as_ref()?), describe(wait));
    let summary = text!["{asker} times out while {answerer} waits for ", name, ", which {how}."];
    let caller = if failed.probe.is_some() { "probe" } else { "webhook" };
    let advice = format!("; and give that call a timeout shorter than the {caller}'s");
    finding(failed.pod?, wait, failed.at, summary, &advice)
}

/// The probe gets an error, or its command fails, while the container waits.
pub(crate) fn gave_up_waiting(failing: &FailingProbe) -> Option<Finding> {
    let so = failing.unhealthy_answer()?;
    let wait = awaited(failing.pod, failing.readings, failing.onset())?;
    let (name, (_, how)) = (dependency::name(wait.peer.as_ref()?), describe(wait));
    let summary = text!["The container waits for ", name, ", which {how}, and {so}."];
    finding(failing.pod, wait, failing.readings.first()?.at, summary, "")
}

/// The one of these waits that a timeout in the container's log tells of.
pub(super) fn timed_out<'a>(
    pod: &Pod,
    waits: impl Iterator<Item = &'a Wait> + Clone,
    key_line: &str,
    at: Timestamp,
    so: &str,
) -> Option<Finding> {
    if !CALL_TIMEOUT.is_in(&key_line.to_lowercase()) {
        return None;
    }
    let waits = waits.filter(|wait| {
        is_outside(pod, wait.peer.as_ref())
            && !is_routine(wait)
            && expects_reply(wait)
            && wait.waited >= Some(times::IMMEDIATE)
    });
    let is_named = |wait: &&Wait| wait.peer.iter().any(|peer| log_line::names_peer(key_line, peer));
    // With no word on which call timed out, it must have waited for one peer only.
    let first = waits.clone().next()?;
    let is_only = waits.clone().all(|other| is_same(other.peer.as_ref(), first.peer.as_ref()));
    let is_new = first.usual.is_some() || !first.has_replied;
    let wait = waits.clone().find(is_named).or((is_only && is_new).then_some(first))?;
    let (name, (_, how)) = (dependency::name(wait.peer.as_ref()?), describe(wait));
    finding(pod, wait, at, text!["The container waits for ", name, ", which {how}, and {so}."], "")
}
