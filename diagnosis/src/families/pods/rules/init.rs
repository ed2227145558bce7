//! An init container runs on and on.

use super::{PodWait, Verdict};
use crate::{
    prelude::*,
    rules::{dependency, log_line},
};

pub(super) fn explain(wait: &PodWait, container: &ContainerState) -> Verdict {
    let since = container.start_time.unwrap_or(wait.run[0].at);
    let place = patch::place(wait.pod, &container.name);
    let logs = wait
        .history
        .logs
        .iter()
        .filter(|it| it.what.0 == container.container_id && it.at <= wait.until);
    // A database that is installed beside the pod may start slowly. Logs come once a minute, so the
    // one that is due at the end of that time must count.
    let waiting = times::SLOW_START - times::HEARTBEAT;
    let shows_a_wait =
        |tail: &LogTail| tail.awaited.is_some() || log_line::repeated_wait(tail).is_some();
    let stalled =
        logs.clone().rfind(|it| it.at >= since + waiting && shows_a_wait(&it.what.1.unpack()));
    let seen = stalled.or(logs.clone().next_back());
    let tail = seen.map(|it| it.what.1.unpack()).unwrap_or_default();
    let line = log_line::repeated_wait(&tail);
    let (why, fix) = match &tail.awaited {
        Some(peer) => {
            let name = &dependency::name(peer);
            (
                text!["it waits for ", name, ", to which its connections keep failing"],
                remedy(text!["restore ", name, ", or correct its address in {place}"]),
            )
        }
        None if line.is_some() => (
            "its log says again and again that it waits".into(),
            next_step(format!(
                "read in the log of {place} what it waits for; restore that, or correct its name"
            )),
        ),
        None => (
            if seen.is_some() {
                "it logs nothing, and what it waits for was not seen"
            } else {
                "what it waits for was not seen"
            }
            .into(),
            next_step(format!(
                "look at its processes with kubectl exec, in {place}; if it is meant to run on as a sidecar, give it restartPolicy: Always"
            )),
        ),
    };
    let name = &container.name;
    let summary =
        text!["Init container \"{name}\" does not finish, so the pod does not start: ", why, "."];
    let finding = Finding::inferred(Code::InitStalled, summary).fix(fix);
    let finding = finding.at(since, "the init container started").resting_on(seen.map(|it| &it.id));
    let log = log_line::excerpt(tail.lines.clone(), line, &wait.pod.name);
    let verdict = Verdict::after(
        times::LONGEST_START,
        since,
        Finding { peer: tail.awaited.clone().map(Box::new), ..finding },
        "",
    );
    let believed_at = match stalled {
        Some(_) => Some(since + waiting),
        // One that logs other things is at work, as a long migration is.
        _ if tail.recent > 0 => None,
        _ => verdict.believed_at,
    };
    Verdict { believed_at, log: Some(log).filter(|log| !log.lines.is_empty()), ..verdict }
}
