//! The facts about one Service or URL webhook.

use std::{collections::BTreeSet, ops::Deref};

use probelight_proto::{
    Duration, Timestamp,
    v1::{
        CallTarget, CertificateCheck, Dial, Dialer, Event, Expectation, HookCounters,
        InboundFailure, Outcome, Pod, ServiceState, Stage, event::Detail,
    },
};

use crate::window::{Fact, Window};

/// Failures of one cause that are closer together than this are one episode.
pub(super) const SAME_EPISODE: Duration = Duration::from_secs(5 * 60);

/// An event's detail, with where it was seen.
#[derive(Clone, Debug)]
pub(super) struct Seen<T> {
    pub(super) node: String,
    pub(super) pod: Option<Pod>,
    pub(super) container: String,
    pub(super) detail: T,
}

impl<T> Deref for Seen<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.detail
    }
}

pub(super) type Call = Fact<Seen<Dial>>;
pub(super) type Check = Fact<Seen<CertificateCheck>>;

#[derive(Clone, Debug)]
pub(super) struct Success {
    /// It came no earlier than this.
    pub(super) since: Timestamp,
    pub(super) backend: String,
    /// It was seen beside the API server.
    pub(super) is_dialled: bool,
}

/// What is left of an unbroken run of failures that no longer fit.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Carried {
    pub(super) from: Timestamp,
    pub(super) to: Timestamp,
    pub(super) dialled: u64,
    pub(super) received: u64,
    pub(super) blocked: u64,
    pub(super) failed_open: u64,
}

#[derive(Default)]
pub(super) struct Case {
    pub(super) hook_names: BTreeSet<String>,
    pub(super) states: Window<ServiceState, 0, 128>,
    /// Failed dials, from either end.
    pub(super) calls: Window<Seen<Dial>, 0, 256>,
    pub(super) counters: Window<HookCounters, 0, 128>,
    pub(super) checks: Window<Seen<CertificateCheck>, 0, 64>,
    pub(super) recoveries: Window<Success, 0, 32>,
    pub(super) summaries: Window<Success, 0, 32>,
    pub(super) carried: Option<Carried>,
    /// The time of the latest failure that was dropped to make room.
    pub(super) horizon: Option<Timestamp>,
    /// Failures up to this time were written up long ago.
    pub(super) forgotten: Option<Timestamp>,
}

impl Case {
    pub(super) fn observe(&mut self, event: &Event) {
        match &event.detail {
            Some(Detail::Hook(hook)) => drop(self.hook_names.insert(hook.name.clone())),
            Some(Detail::ServiceState(state)) => {
                let dropped = self.states.insert(Fact::new(event, state.clone()));
                if let Some(old) = dropped.filter(|old| !old.what.endpoints.iter().any(|e| e.ready))
                {
                    self.carry(old.at, Carried::default());
                }
            }
            Some(Detail::Dial(dial)) if is_failed_call(dial) => self.add_call(event, dial.clone()),
            Some(Detail::InboundFailure(failure)) => self.add_call(event, as_dial(failure)),
            Some(Detail::HookCounters(counters)) => {
                let dropped = self.counters.insert(Fact::new(event, counters.clone()));
                if let Some(old) = dropped.filter(|old| failures(&old.what) > 0) {
                    let (blocked, failed_open) =
                        (old.what.blocked.values().sum(), old.what.failed_open);
                    self.carry(old.at, Carried { blocked, failed_open, ..Default::default() });
                }
            }
            Some(Detail::CertificateCheck(check)) => {
                drop(self.checks.insert(seen(event, check.clone())))
            }
            Some(Detail::Recovery(recovery)) => {
                let dial = recovery.dial.as_ref();
                let success = Success {
                    since: event.at(),
                    backend: dial.map(backend_address).unwrap_or_default().into(),
                    is_dialled: dial.is_some_and(|dial| dial.dialer() == Dialer::ApiServer),
                };
                self.recoveries.insert(Fact::new(event, success));
            }
            Some(Detail::Summary(summary)) => {
                let mut passed = summary.dials.iter().filter(|dials| dials.successes > 0);
                if let Some((dials, target)) = passed.find_map(|it| Some((it, it.target.as_ref()?)))
                {
                    let success = Success {
                        since: event.at() - summary.interval.unwrap_or_default(),
                        backend: target.backend_address.clone(),
                        is_dialled: dials.dialer() == Dialer::ApiServer,
                    };
                    self.summaries.insert(Fact::new(event, success));
                }
            }
            _ => {}
        }
    }

    fn add_call(&mut self, event: &Event, dial: Dial) {
        if let Some(old) = self.calls.insert(seen(event, dial)) {
            let count = old.what.count.max(1).into();
            let (dialled, received) = if is_received(&old.what) { (0, count) } else { (count, 0) };
            self.carry(old.at, Carried { dialled, received, ..Default::default() });
        }
    }

    fn carry(&mut self, at: Timestamp, more: Carried) {
        self.horizon = self.horizon.max(Some(at));
        let run = match &mut self.carried {
            Some(run) if at < run.from - SAME_EPISODE => return,
            Some(run) if at <= run.to + SAME_EPISODE => run,
            slot => slot.insert(Carried { from: at, to: at, ..Default::default() }),
        };
        (run.from, run.to) = (run.from.min(at), run.to.max(at));
        run.dialled += more.dialled;
        run.received += more.received;
        run.blocked = run.blocked.saturating_add(more.blocked);
        run.failed_open = run.failed_open.saturating_add(more.failed_open);
    }

    pub(super) fn forget_failures(&mut self, up_to: Timestamp) {
        (self.calls, self.counters, self.carried) = Default::default();
        self.forgotten = Some(up_to);
    }

    /// A Service that no hook names and no call failed on is kept only while there is room.
    pub(super) fn is_needed(&self) -> bool {
        !self.hook_names.is_empty() || !self.calls.is_empty()
    }

    pub(super) fn successes(&self) -> impl Iterator<Item = &Fact<Success>> {
        self.recoveries.iter().chain(self.summaries.iter())
    }
}

pub(super) fn seen<T>(event: &Event, detail: T) -> Fact<Seen<T>> {
    let (node, pod, container) = (event.node.clone(), event.pod.clone(), event.container.clone());
    Fact::new(event, Seen { node, pod, container, detail })
}

fn is_failed_call(dial: &Dial) -> bool {
    // A pod that is being deleted may cut its connections, but must not refuse while it is an endpoint.
    let ordinary =
        dial.expected() != Expectation::Unspecified && dial.outcome() != Outcome::Refused;
    dial.dialer() != Dialer::Kubelet && dial.outcome() != Outcome::Ok && !ordinary
}

/// A SYN that a backend's node refused or dropped is a dial seen from the receiving side.
fn as_dial(failure: &InboundFailure) -> Dial {
    Dial {
        dialer: Dialer::Peer.into(),
        stage: Stage::Connect.into(),
        outcome: if failure.refused { Outcome::Refused } else { Outcome::Timeout }.into(),
        address: failure.address.clone(),
        port: failure.port,
        source_address: failure.sources.first().cloned().unwrap_or_default(),
        // A dropped SYN is sent again, so their number is not that of the dials.
        count: if failure.refused { failure.count } else { 1 },
        evidence: failure.evidence.clone(),
        target: Some(CallTarget { service: failure.service.clone(), ..Default::default() }),
        ..Default::default()
    }
}

/// It was seen on the backend's node, from a client that may or may not be an API server.
pub(super) fn is_received(dial: &Dial) -> bool {
    dial.dialer() == Dialer::Peer
}

/// Where the dial's packets went; empty if none left the node.
pub(super) fn backend_address(dial: &Dial) -> &str {
    match &dial.target {
        _ if is_received(dial) => &dial.address,
        Some(target) => &target.backend_address,
        None => "",
    }
}

pub(super) fn backend_port(dial: &Dial) -> u32 {
    match &dial.target {
        Some(target) if !is_received(dial) => target.backend_port,
        _ => dial.port,
    }
}

pub(super) fn failures(counters: &HookCounters) -> u64 {
    counters.blocked.values().fold(counters.failed_open, |sum, &count| sum.saturating_add(count))
}

pub(super) fn began(call: &Call) -> Timestamp {
    call.what.first_time.unwrap_or(call.at).min(call.at)
}
