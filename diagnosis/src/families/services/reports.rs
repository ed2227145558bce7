//! What agents said of failed connections: on the callers' nodes, and on the backends'.

use std::collections::HashMap;

use probelight_proto::evidence::connect_error;

use crate::{
    prelude::*,
    window::{REPLAY_WINDOW, Seen, add},
};

/// What one event says of one container's connections to one Service.
pub(super) struct Report {
    /// Without its containers.
    caller: Pod,
    instance: String,
    failures: Vec<OutboundFailure>,
}

/// A run of failed connections to one address and port, as one event tells it.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub(super) event_id: &'a String,
    pub(super) reported: Timestamp,
    pub(super) caller: &'a Pod,
    /// The ID of the container that made it.
    pub(super) instance: &'a str,
    pub(super) failure: &'a OutboundFailure,
    pub(super) first: Timestamp,
    pub(super) last: Timestamp,
}

/// The reports on one Service.
#[derive(Default)]
pub(super) struct Reports {
    /// From its own namespace. They are kept apart, so that no other tenant can push them out.
    own: Window<Report, 8, 248>,
    foreign: Window<Report, 8, 24>,
    /// The time of the latest that was dropped to make room.
    pub(super) dropped_until: Option<Timestamp>,
}

impl Reports {
    pub(super) fn add(&mut self, service: &ObjectRef, report: Fact<Report>) {
        let dropped = if report.what.caller.namespace == service.namespace {
            self.own.insert(report)
        } else {
            self.foreign.insert(report)
        };
        self.dropped_until = self.dropped_until.max(dropped.map(|report| report.at));
    }

    fn all(&self) -> impl Iterator<Item = &Fact<Report>> {
        self.own.iter().chain(self.foreign.iter())
    }

    pub(super) fn latest(&self) -> Timestamp {
        self.all().map(|report| report.at).max().unwrap_or_default()
    }

    /// In the order of their last failures.
    pub(super) fn attempts(&self) -> Vec<Attempt<'_>> {
        let mut attempts = Vec::new();
        for Fact { at, id, what: report } in self.all() {
            for failure in &report.failures {
                let last = failure.last_time.unwrap_or(*at);
                attempts.push(Attempt {
                    event_id: id,
                    reported: *at,
                    caller: &report.caller,
                    instance: &report.instance,
                    failure,
                    first: failure.first_time.unwrap_or(last).min(last),
                    last,
                });
            }
        }
        attempts.sort_by_key(|attempt| (attempt.last, attempt.reported, attempt.event_id));
        attempts
    }
}

/// A report for each Service that the event's container failed to reach.
pub(super) fn in_event(event: &Event) -> HashMap<ObjectRef, Fact<Report>> {
    let mut reports = HashMap::new();
    let Some(pod) = event.pod.as_ref().filter(|pod| pod.terminating_since.is_none()) else {
        return reports;
    };
    let traced = event.evidence().map_or(&[][..], |evidence| &evidence.outbound);
    let mut failures = traced.to_vec();
    for call in event.look().into_iter().flat_map(|look| &look.calls) {
        let Some(failure) = as_failure(event, call) else { continue };
        if failures.iter().all(|known| known.peer() != failure.peer()) {
            failures.push(failure);
        }
    }
    for failure in failures {
        let Some(service) = failure.service.clone() else { continue };
        let report = reports.entry(service).or_insert_with(|| {
            let caller = Pod { containers: Vec::new(), ..pod.clone() };
            let instance = event.container_id.clone();
            Fact::new(event, Report { caller, instance, failures: Vec::new() })
        });
        report.what.failures.push(failure);
    }
    reports
}

/// Where the network plugin balances at the socket, connect() itself fails, and no packet is sent.
fn as_failure(event: &Event, call: &FailedCall) -> Option<OutboundFailure> {
    let Peer { address, port, service, workload, .. } = call.peer.clone()?;
    let error = match &*call.error {
        "ECONNREFUSED" => connect_error::REFUSED,
        "EPERM" | "EHOSTUNREACH" | "ENETUNREACH" => connect_error::UNREACHABLE,
        _ => return None,
    };
    let time = Some(event.at() - call.before_exit.unwrap_or_default());
    Some(OutboundFailure {
        address,
        port,
        error: error.into(),
        count: 1,
        first_time: time,
        last_time: time,
        service,
        workload,
        ..OutboundFailure::default()
    })
}

pub(super) type Arrival = Fact<Seen<InboundFailure>>;

#[derive(PartialEq, Eq, Hash)]
struct PodPort {
    pod_uid: String,
    port: u32,
}

/// Connections that a backend's node refused or dropped.
#[derive(Default)]
pub(super) struct Inbound {
    arrivals: HashMap<PodPort, Window<Seen<InboundFailure>, 4, 8>>,
    next_sweep: Timestamp,
}

impl Inbound {
    pub(super) fn observe(&mut self, event: &Event) {
        let (Some(Detail::InboundFailure(failure)), Some(pod)) = (&event.detail, &event.pod) else {
            return;
        };
        let arrival = Seen { node: event.node.clone(), pod: None, detail: failure.clone() };
        let key = PodPort { pod_uid: pod.uid.clone(), port: failure.port };
        add(&mut self.arrivals, key, Fact::new(event, arrival));
    }

    /// They outlast the callers' reports that they explain.
    pub(super) fn forget_old(&mut self, now: Timestamp) {
        if now >= self.next_sweep {
            self.next_sweep = now + times::SELDOM;
            let oldest = now - REPLAY_WINDOW - REPLAY_WINDOW;
            self.arrivals
                .retain(|_, arrivals| arrivals.last().is_some_and(|last| last.at > oldest));
        }
    }

    /// Those at this port of this endpoint that may be part of an attempt, oldest first.
    pub(super) fn during(
        &self,
        endpoint: &Endpoint,
        port: u32,
        attempt: &Attempt,
    ) -> impl Iterator<Item = &Arrival> + use<'_> {
        let span = attempt.first - times::EVIDENCE_DELAY..=attempt.last + times::EVIDENCE_DELAY;
        let key = PodPort { pod_uid: endpoint.pod_uid.clone(), port };
        let arrivals = self.arrivals.get(&key).into_iter().flat_map(|arrivals| arrivals.iter());
        arrivals.filter(move |arrival| span.contains(&arrival.at))
    }
}
