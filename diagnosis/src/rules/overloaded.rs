//! The probe stands in line behind the requests of other clients.

use super::{
    failed_dial::FailedDial, failing_probe::FailingProbe, peers, reading::Reading, unresponsive,
};
use crate::prelude::*;

/// With fewer threads at work than this, a program is taken for an event loop and not for a pool.
const SMALLEST_POOL: u32 = 4;
/// Beside a pool there may be a thread that accepts connections, and a master process.
const THREADS_BESIDE_POOL: u32 = 2;

/// From the state of its threads and connections at the deadline.
pub(super) fn by_state(failing: &FailingProbe) -> Option<Finding> {
    let failed = failing.dial.filter(|failed| failed.sidecar().is_none())?;
    let (evidence, mut finding) = (failed.evidence()?, unresponsive::unresponsive(failed)?);
    let UnansweredRequests { count: others, longest } = evidence.unanswered?;
    // Workers that wait for a peer are full too, and more of them would not help.
    if evidence.waits.iter().any(|wait| !wait.has_no_reader && !peers::is_routine(wait)) {
        return None;
    }
    let oldest: Vec<_> = failing.readings.iter().filter_map(oldest_request).collect();
    let moves_on = oldest.windows(2).any(|pair| pair[0] > pair[1] + times::SECOND);
    let queued = evidence.accept_queue.map_or(0, |queue| queue.queued);
    let is_unread = queued > 0 || evidence.unread_requests > 0;
    let threads = evidence.threads.unwrap_or_default();
    let at_work = threads.running + threads.sleeping + threads.on_disk + threads.on_input;
    let is_pool_full = at_work >= SMALLEST_POOL && others + THREADS_BESIDE_POOL >= at_work;
    // So few threads may be an event loop, but that would have read the probe.
    let is_only_worker_taken = is_unread
        && others + THREADS_BESIDE_POOL >= at_work
        && oldest.first().is_some_and(|oldest| *oldest < failing.began);
    // Probes that were given up stay in the accept queue too.
    let others_queue = others > 1 || queued > 2 * failed.dial.consecutive;
    let is_in_line = match finding.reason {
        None | Some(Reason::SlowHandler) => {
            is_pool_full || is_only_worker_taken || is_unread && (moves_on || others_queue)
        }
        Some(Reason::Busy) => is_unread && moves_on,
        Some(_) => false,
    };
    if !is_in_line {
        return None;
    }
    finding.summary = unresponsive::no_answer(failed).into();
    finding.remark(format!(
        "It stands in line behind other clients: the program has at least {} of theirs to answer, the oldest from {} ago.",
        count(others, "request"),
        longest.unwrap_or_default()
    ));
    if !is_unread {
        finding.confidence = finding.confidence.min(Confidence::Inferred);
    }
    let place = failed.place();
    let fix = match moves_on {
        true => remedy(more_workers(&place)),
        false => next_step(format!(
            "find why those requests take so long; if they are meant to, {}",
            more_workers(&place)
        )),
    };
    Some(finding.because(Reason::Overloaded).fix(fix))
}

fn oldest_request(reading: &Reading) -> Option<Timestamp> {
    Some(reading.at - reading.evidence.unanswered?.longest?)
}

fn more_workers(place: &str) -> String {
    format!(
        "give {place} more replicas or workers, or answer probes on a thread of their own; a restart only moves the load to the other replicas"
    )
}

/// From a look, which shows replies to others that are too quick to be caught waiting.
pub(super) fn by_look(failed: &FailedDial, look: &Look) -> Option<Finding> {
    let evidence = failed.evidence()?;
    // One connection may be caught on its way through the accept queue.
    let queued = evidence.accept_queue.map(|queue| queue.queued).filter(|queued| *queued > 1);
    let waiting = queued.unwrap_or(0).saturating_add(evidence.unread_requests);
    let summary = format!(
        "The probe queues behind other clients, which are being served: {} had yet to be read.",
        count(waiting, "request")
    );
    let finding = Finding::observed(Code::AppUnresponsive, summary).because(Reason::Overloaded);
    let replies = format!(
        "while one probe waited, it sent {} to other clients",
        count(look.replies_to_others, "packet")
    );
    (waiting > 0 && look.replies_to_others > 1)
        .then(|| finding.fact(replies).fix(remedy(more_workers(&failed.place()))))
}
