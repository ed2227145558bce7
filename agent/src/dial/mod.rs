//! Follows each connection to its verdicts. It is pure: records and the time go in, results come out.

mod call;
mod probe;
mod probing;
#[cfg(test)]
mod tests;
mod verdict;
mod wire;

use std::{collections::HashMap, net::SocketAddr};

use call::CallFlow;
pub use call::CallResult;
use probelight_agent_ebpf::{
    records::{Open, open},
    tables::MAX_FLOWS,
};
pub use probing::{Candidate, ProbeResult};
use probing::{ProbeFlow, Probing};
pub use verdict::{Verdict, describe};
pub use wire::Wire;

use crate::{
    clock::{Nanos, SECOND},
    kernel::record::{Record, text},
    node::targets::Targets,
};

/// Ended connections may wait here for their pod's facts, so this is more than the kernel's bound.
const MAX_TRACKED: usize = 2 * MAX_FLOWS as usize;
/// Longer than any probe or handshake of ours.
const IGNORE_FOR: Nanos = 30 * SECOND;

/// What the tracker needs to know of the node.
pub trait Directory {
    /// The probes that dial this address at this time.
    fn probes_of(&self, server: SocketAddr, at: Nanos) -> Vec<Candidate>;
    fn targets(&self) -> &Targets;
    /// Whether this is the agent's own certificate check.
    fn is_own(&self, client: SocketAddr) -> bool;
}

/// Verdicts that are ready.
#[derive(Debug, Default)]
pub struct Results {
    pub probes: Vec<ProbeResult>,
    pub calls: Vec<CallResult>,
}

enum Purpose {
    Probe(ProbeFlow),
    Calls(CallFlow),
    /// The receiving end of a probe or of the agent's own handshake.
    Ignored,
}

struct Tracked {
    wire: Wire,
    purpose: Purpose,
    /// When to look at it next.
    due: Nanos,
}

/// The connections being followed.
#[derive(Default)]
pub struct Tracker {
    flows: HashMap<u64, Tracked>,
    /// Connections whose socket is gone and whose name was reused, still without a verdict.
    unnamed: Vec<Tracked>,
    probing: Probing,
    results: Results,
    /// Connections that were not followed because there were too many.
    pub overflow: u64,
}

impl Tracker {
    pub fn record(&mut self, record: &Record, directory: &impl Directory) {
        let (flow, at) = match record {
            Record::Open(open) => return self.open(open, directory),
            Record::ConnectEnd(end) => (end.flow, end.header.time_ns),
            Record::Segment(segment) => (segment.flow, segment.header.time_ns),
            Record::Request(request) => (request.flow, request.header.time_ns),
            _ => return,
        };
        let Some(tracked) = self.flows.get_mut(&flow) else { return };
        let mut talk = None;
        match record {
            Record::ConnectEnd(end) => tracked.wire.connect_ended(end),
            Record::Segment(segment) => talk = tracked.wire.segment(segment),
            Record::Request(request) => tracked.wire.target = Some(text(&request.target)),
            _ => {}
        }
        let Purpose::Calls(calls) = &mut tracked.purpose else {
            // A probe's wire keeps its times, so it is judged once all its records are in.
            tracked.due = 0;
            return;
        };
        if let Some(talk) = talk {
            calls.talk(&tracked.wire, talk, at, &mut self.results.calls);
        }
        match calls.advance(&mut tracked.wire, directory.targets(), at, &mut self.results.calls) {
            Some(due) => tracked.due = due,
            None => drop(self.flows.remove(&flow)),
        }
    }

    fn open(&mut self, record: &Open, directory: &impl Directory) {
        if self.flows.len() + self.unnamed.len() >= MAX_TRACKED {
            self.overflow += 1;
            self.flows.remove(&record.flow);
            return;
        }
        let wire = Wire::new(record);
        // NAT may have changed the client's address on the way.
        let is_this_probe = |other: &Tracked| {
            matches!(other.purpose, Purpose::Probe(_))
                && (other.wire.server, other.wire.client.port())
                    == (wire.server, wire.client.port())
        };
        let purpose = if record.flags & open::PROBE != 0 {
            Purpose::Probe(ProbeFlow::default())
        } else if wire.is_received()
            && (directory.is_own(wire.client) || self.flows.values().any(is_this_probe))
        {
            Purpose::Ignored
        } else {
            Purpose::Calls(CallFlow::default())
        };
        let replaced = self.flows.insert(record.flow, Tracked { wire, purpose, due: 0 });
        self.unnamed.extend(replaced);
    }

    /// Rules on all that is due. Every record up to `now` must have been given.
    pub fn advance(&mut self, now: Nanos, directory: &impl Directory) -> Results {
        let Self { flows, unnamed, probing, results, .. } = self;
        // In order, so that a redirect is known before the connection that follows it.
        let mut due: Vec<_> =
            flows.values_mut().chain(&mut *unnamed).filter(|t| t.due <= now).collect();
        due.sort_by_key(|tracked| tracked.wire.began);
        const DONE: Nanos = Nanos::MAX;
        for tracked in due {
            let wire = &mut tracked.wire;
            let next = match &mut tracked.purpose {
                Purpose::Probe(flow) => {
                    let candidates = directory.probes_of(wire.server, wire.began);
                    probing.advance(flow, wire, candidates, now, &mut results.probes)
                }
                Purpose::Calls(calls) => {
                    calls.advance(wire, directory.targets(), now, &mut results.calls)
                }
                Purpose::Ignored => Some(wire.began + IGNORE_FOR)
                    .filter(|&end| now < end && wire.client_closed.is_none()),
            };
            tracked.due = next.unwrap_or(DONE);
        }
        flows.retain(|_, tracked| tracked.due != DONE);
        unnamed.retain(|tracked| tracked.due != DONE);

        let undecided = flows.values().filter(|tracked| {
            matches!(tracked.purpose, Purpose::Probe(_)) && tracked.wire.request.is_none()
        });
        let undecided = undecided.map(|tracked| (tracked.wire.server, tracked.wire.began));
        probing.release(now, undecided, &mut results.probes);
        results.probes.sort_by_key(|result| result.verdict.at);
        std::mem::take(results)
    }

    /// The servers that a client is waiting for, and since when.
    pub fn waits(&self) -> impl Iterator<Item = (&Wire, Nanos)> {
        self.flows.values().filter_map(|tracked| match &tracked.purpose {
            Purpose::Probe(_) => Some((&tracked.wire, tracked.wire.began)),
            Purpose::Calls(calls) => Some((&tracked.wire, calls.waiting_since(&tracked.wire)?)),
            Purpose::Ignored => None,
        })
    }

    pub fn follows(&self, flow: u64) -> bool {
        self.flows.contains_key(&flow)
    }

    /// Drops every connection without a verdict. After a lost record, a reply that was not seen
    /// would pass for a timeout.
    pub fn abandon(&mut self) -> usize {
        let abandoned = self.flows.len() + self.unnamed.len();
        self.flows.clear();
        self.unnamed.clear();
        abandoned
    }
}
