//! One instance of a container, from its start to its end.

use super::{Packed, ProbeKinds, streaks::Streaks};
use crate::{hash::fnv1a, prelude::*, rules::end::End};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    pub(crate) running: bool,
    pub(crate) ready: bool,
    /// It has passed its startup probe, or has none.
    pub(crate) started: bool,
    pub(crate) replicas: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Opening {
    pub(crate) port: u32,
    pub(crate) age: Duration,
    pub(crate) waited_for_peer: bool,
}

#[derive(Default)]
pub(crate) struct Instance {
    /// A hash of the container's ID.
    pub(crate) key: u64,
    /// The earliest time at which it is known to have run.
    pub(crate) started: Timestamp,
    pub(crate) streaks: Streaks,
    /// First successes, and successes after failures.
    pub(crate) passes: Window<ProbeKinds, 3, 32>,
    pub(crate) statuses: Window<Status, 3, 32>,
    pub(crate) openings: Window<Opening, 4, 0>,
    pub(crate) foreign_answers: Window<Packed<ForeignAnswer>, 1, 1>,
    pub(crate) oom_kills: Window<OomKill, 1, 63>,
    pub(crate) log_tails: Window<Packed<LogTail>, 0, 16>,
    /// Those that came with a look. An outage has four, and a later one must not push out its evidence.
    pub(crate) looks: Window<Packed<LogTail>, 0, 16>,
    pub(crate) exec_failures: Window<Packed<ExecFailure>, 0, 6>,
    pub(crate) exit: Window<Packed<Exit>, 1, 0>,
    pub(crate) termination: Window<Packed<Termination>, 1, 0>,
    /// A hash of its image, once it has ended.
    pub(crate) image: Option<u64>,
}

impl Instance {
    pub(super) fn new(key: u64, seen: Timestamp) -> Self {
        Self { key, started: seen, ..Self::default() }
    }

    pub(super) fn observe(&mut self, event: &Event) {
        let mut age = None;
        match &event.detail {
            Some(Detail::Dial(dial)) => {
                age = dial.evidence.as_ref().and_then(|evidence| evidence.container_age);
                self.streaks.insert(event, dial);
            }
            Some(Detail::Recovery(recovery)) => {
                let kinds = ProbeKinds::of(recovery.dial.iter().flat_map(|dial| dial.probes()));
                self.passes.insert(Fact::new(event, kinds));
            }
            Some(Detail::ForeignAnswer(answer)) => {
                self.foreign_answers.insert(Fact::new(event, Packed::new(answer)));
            }
            Some(Detail::ListenerChange(change)) => {
                age = change.container_age;
                if let Some((listener, age)) = change.listener.as_ref().zip(age)
                    && listener.closed.is_none()
                {
                    let (port, waited_for_peer) = (listener.port, change.waited_for_peer);
                    self.openings.insert(Fact::new(event, Opening { port, age, waited_for_peer }));
                }
            }
            Some(Detail::OomKill(kill)) => {
                self.oom_kills.insert(Fact::new(event, kill.clone()));
            }
            Some(Detail::ExecFailure(failure)) => {
                age = failure.evidence.as_ref().and_then(|evidence| evidence.container_age);
                self.exec_failures.insert(Fact::new(event, Packed::new(failure)));
            }
            Some(Detail::LogTail(tail)) if tail.look.is_some() => {
                self.looks.insert(Fact::new(event, Packed::new(tail)));
            }
            Some(Detail::LogTail(tail)) => {
                self.log_tails.insert(Fact::new(event, Packed::new(tail)));
            }
            Some(Detail::Exit(exit)) => {
                age = exit.lifetime;
                let packed = match exit.pod_terminating {
                    // Every rollout ends many containers, and their logs explain nothing.
                    true => {
                        Packed::new(&Exit { log_lines: Vec::new(), evidence: None, ..exit.clone() })
                    }
                    false => Packed::new(exit),
                };
                self.exit.insert(Fact::new(event, packed));
            }
            Some(Detail::Termination(termination)) => {
                // A container that never started has a start time in 1970.
                let start = termination.start_time.filter(|start| start.seconds > 0);
                age = start.map(|start| event.at() - start);
                self.termination.insert(Fact::new(event, Packed::new(termination)));
                self.image = event.container_spec().map(|spec| fnv1a(&spec.image));
            }
            _ => {}
        }
        self.started = self.started.min(event.at() - age.unwrap_or_default());
    }

    pub(super) fn observe_status(&mut self, event: &Event, state: &ContainerState) {
        self.started = self.started.min(state.start_time.unwrap_or(event.at()));
        let replicas = event.pod.as_ref().map_or(0, |pod| pod.replicas);
        let status =
            Status { running: state.running, ready: state.ready, started: state.started, replicas };
        self.statuses.insert(Fact::new(event, status));
    }

    /// A status that shows that it ran. One that shows it as ready is preferred: replayed alone, the
    /// first status would say that it never became so.
    pub(crate) fn status_to_cite(&self) -> Option<&Fact<Status>> {
        self.statuses.iter().find(|status| status.what.ready).or(self.statuses.first())
    }

    /// The kernel's time is exact, and the kubelet's is cut to the second.
    pub(crate) fn ended(&self) -> Option<Timestamp> {
        self.exit.first().map(|exit| exit.at).or(self.termination.first().map(|end| end.at))
    }

    pub(crate) fn end(&self) -> Option<End> {
        let at = self.ended()?;
        let exit = self.exit.first().map(|exit| exit.what.unpack());
        let termination = self.termination.first().map(|end| end.what.unpack());
        let stop = exit.as_ref().and_then(|exit| exit.stop.as_ref()?.before_exit);
        let (code, lifetime) = match (&exit, &termination) {
            (Some(exit), _) => (exit.exit_code, exit.lifetime),
            (None, Some(termination)) => (termination.exit_code, termination.lifetime),
            (None, None) => return None,
        };
        let lifetime = lifetime.unwrap_or(at - self.started);
        let logged =
            self.log_tails.last().filter(|tail| exit.is_none() && tail.at >= at).map(|tail| {
                let LogTail { lines, recent, .. } = tail.what.unpack();
                Exit {
                    exit_code: code,
                    log_lines: lines,
                    recent_log_lines: Some(recent),
                    ..Default::default()
                }
            });
        Some(End {
            at,
            stopped: at - stop.unwrap_or_default(),
            code,
            lifetime,
            exit,
            termination,
            logged,
        })
    }

    /// The first success of any of these probes after this time.
    pub(crate) fn pass_after(
        &self,
        kinds: ProbeKinds,
        time: Timestamp,
    ) -> Option<&Fact<ProbeKinds>> {
        self.passes.iter().find(|pass| pass.what.meets(kinds) && pass.at > time)
    }

    /// The first success of any of these probes, if it came before this time.
    pub(crate) fn pass_before(
        &self,
        kinds: ProbeKinds,
        time: Timestamp,
    ) -> Option<&Fact<ProbeKinds>> {
        self.passes.iter().find(|pass| pass.what.meets(kinds) && pass.at <= time)
    }
}
