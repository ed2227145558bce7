//! The request arrived, and no answer came.

use super::{cpu, failed_dial::FailedDial, failing_probe::FailingProbe, memory};
use crate::prelude::*;

/// A program that used more of the wait than this has only just come to rest.
const AT_REST: f64 = 0.1;

pub(super) fn no_answer(failed: &FailedDial) -> String {
    let who = match failed.sidecar() {
        Some(sidecar) => format!("sidecar \"{sidecar}\", which takes it for the container,"),
        None => failed.answerer().into(),
    };
    let owed =
        if failed.dial.stage() == Stage::Tls { "finish the TLS handshake" } else { "answer" };
    format!(
        "{} connects and its request arrives, but {who} does not {owed} within {}.",
        words::capitalized(&failed.asker()),
        failed.patience(),
    )
}

pub(super) fn unresponsive(failed: &FailedDial) -> Option<Finding> {
    let dial = failed.dial;
    if !cpu::awaited_answer(failed) || dial.transmission.is_some_and(|sent| !sent.acknowledged) {
        return None;
    }
    let evidence = failed.evidence();
    let queued =
        evidence.and_then(|evidence| evidence.accept_queue).map_or(0, |queue| queue.queued);
    let used = evidence.and_then(|evidence| evidence.cpu);
    let handler = if dial.path.is_empty() {
        "its handler".into()
    } else {
        format!("its handler for {}", dial.path)
    };
    let (reason, why, fix) = match occupation(failed, &handler) {
        Some((reason, why, fix)) => (Some(reason), why, fix),
        None if used.as_ref().is_some_and(cpu::is_busy) => {
            (None, String::new(), profile(&failed.place(), &handler))
        }
        // No handler has the probe yet.
        None if queued > 0 => (
            None,
            String::new(),
            next_step(format!(
                "find why {} accepts no connection: it may be at its own limit on them, such as maxconn, or its workers may be stuck, which a stack dump shows",
                failed.place()
            )),
        ),
        None => (
            None,
            String::new(),
            next_step(format!(
                "take a stack dump of {} to see what {handler} waits for; if it is merely slow, raise timeoutSeconds",
                failed.place()
            )),
        ),
    };
    let threads = evidence.and_then(|it| it.threads).filter(|it| *it != Threads::default());
    let unaccepted =
        (queued > 0).then(|| format!("{} still waiting for accept()", count(queued, "connection")));
    let finding =
        Finding { reason, ..Finding::observed(Code::AppUnresponsive, no_answer(failed) + &why) }
            .facts(cpu::describe(failed))
            .facts(threads.map(describe))
            .facts(unaccepted)
            .fix(fix);
    Some(match used {
        _ if failed.sidecar().is_some() => Finding { confidence: Confidence::Inferred, ..finding }
            .blind_spot("The sidecar's use of the CPU was not read, so its throttling cannot be excluded."),
        Some(used) if used.stalled.is_some() => finding,
        Some(_) => finding
            .blind_spot("The node reports no CPU pressure (PSI), so a shortage of CPU there cannot be excluded."),
        None => Finding { confidence: Confidence::Inferred, ..finding }
            .blind_spot("Its use of the CPU was not seen, so throttling cannot be excluded."),
    })
}

/// The reason, a sentence on it, and its fix.
fn occupation(failed: &FailedDial, handler: &str) -> Option<(Reason, String, Advice)> {
    let evidence = failed.evidence().filter(|_| failed.sidecar().is_none())?;
    let (used, place) = (evidence.cpu?, failed.place());
    let blocked = evidence.threads.filter(|it| it.are_blocked() && used.share(used.used) < AT_REST);
    let reason = blocked.map(|_| Reason::Blocked).or_else(|| cpu::occupation(&used))?;
    let (what, fix) = match reason {
        Reason::Blocked if blocked?.stopped > 0 => (
            "Its process has been stopped, by a signal or a debugger.",
            remedy(format!("send SIGCONT to the program of {place}, and find what stopped it")),
        ),
        Reason::Blocked => (
            "Each of its threads sleeps on a lock or a condition, and none waits for the network or a disk.",
            next_step(format!("take a stack dump of {place} to see which lock {handler} wants, and who holds it")),
        ),
        Reason::MemoryPressure => (
            "It is short of memory, and spends the time in freeing pages and reading them back.",
            failed.pod.zip(failed.spec()).and_then(|(pod, spec)| memory::double_limit(pod, spec)).map(|fix| fixes::risking("It does not help if the node is short of memory.", fix)).unwrap_or_else(|| {
                remedy(format!("give {place} a memory request that covers what it uses, or move load off node {}", failed.node))
            }),
        ),
        Reason::WaitingOnDisk => ("It waits for its disk for much of that time.", remedy(format!("give {place} a faster volume, or keep {handler} from waiting for the disk"))),
        _ => ("It is on the CPU for the whole wait.", profile(&place, handler)),
    };
    Some((reason, format!(" {what}"), fix))
}

fn profile(place: &str, handler: &str) -> Advice {
    next_step(format!("profile {place}: it is busy with other work while {handler} waits"))
}

fn describe(threads: Threads) -> String {
    let Threads { running, on_lock, sleeping, stopped, on_disk, on_input } = threads;
    let groups = [
        (running, "running"),
        (on_lock, "on a lock or a condition"),
        (sleeping, "asleep"),
        (stopped, "stopped"),
        (on_disk, "waiting for a disk"),
        (on_input, "waiting for input"),
    ];
    let groups = groups.into_iter().filter(|(count, _)| *count > 0);
    let groups: Vec<_> = groups.map(|(count, doing)| format!("{count} {doing}")).collect();
    format!("its threads at the deadline: {}", groups.join(", "))
}

/// The agent's own request has shown how long the answer takes.
pub(super) fn with_measured_time(failing: &FailingProbe, mut finding: Finding) -> Finding {
    let is_open = finding.code == Code::AppUnresponsive && !finding.has_deep_reason();
    let check = failing.dial.and_then(|failed| failed.evidence()?.probe_check.as_ref());
    let Some((status, took)) =
        check.filter(|_| is_open).and_then(|check| Some((check.status, check.answered_after?)))
    else {
        return finding;
    };
    finding.remark(format!(
        "Given more time, it answered the agent after {took}, with status {status}."
    ));
    match failing.spec().filter(|_| status < 400) {
        Some(spec) => {
            let fix = fixes::allow_latency(failing.pod, spec, failing.probe, took);
            let risk = "It is as slow as before, and a real hang is noticed later.";
            finding.because(Reason::SlowHandler).fix(fixes::risking(risk, fix))
        }
        None => finding,
    }
}
