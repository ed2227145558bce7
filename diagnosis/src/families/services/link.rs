//! Finds the link that was broken when a caller's connections failed.

use probelight_proto::evidence::{RECENT_CHANGE, connect_error};

use super::{
    View,
    reports::{Arrival, Attempt},
};
use crate::{
    facts::policies::Connection,
    prelude::*,
    wiring::{self, FaultKind, ports, selector},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Link {
    Deleted,
    AddressGone,
    PortMissing,
    ScaledToZero,
    SelectsNothing,
    /// Only some connections fail: those that go to the wrong pods.
    SelectsOthers,
    NoPodOnNode,
    TargetPortUndeclared,
    TargetPortClosed,
    Loopback,
    Dropped,
}

impl Link {
    /// The Service has no pod behind it, so every port fails.
    pub(super) fn empties_service(self) -> bool {
        matches!(self, Self::Deleted | Self::ScaledToZero | Self::SelectsNothing)
    }

    /// The Service's state looks sound, and only the connections show it.
    pub(super) fn is_past_service(self) -> bool {
        matches!(self, Self::TargetPortClosed | Self::Loopback | Self::Dropped)
    }
}

/// What a Service's state makes of one caller's connections to one address and port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Route<'a> {
    Broken(Link),
    /// They go to this targetPort of a ready pod.
    To(&'a str),
    /// It has pods, or will have, and none is ready.
    AwaitsPods,
    /// The address is not known to be one of the Service's.
    Elsewhere,
}

pub(super) fn route<'a>(state: &'a ServiceState, attempt: &Attempt) -> Route<'a> {
    let dialled = attempt.failure;
    let on_node = || state.endpoints.iter().filter(|endpoint| endpoint.node == attempt.caller.node);
    if state.exists && !state.cluster_addresses.contains(&dialled.address) {
        let change = wiring::change(state, ServiceField::Addresses);
        let is_gone =
            change.is_some_and(|change| change.former_addresses.contains(&dialled.address));
        return if is_gone { Route::Broken(Link::AddressGone) } else { Route::Elsewhere };
    }
    Route::Broken(match wiring::fault(state, dialled.port) {
        Some(FaultKind::ServiceMissing) => Link::Deleted,
        Some(FaultKind::PortMissing(_)) => Link::PortMissing,
        Some(FaultKind::TargetPortUnknown(_)) => Link::TargetPortUndeclared,
        Some(FaultKind::NoReadyEndpoints) if selector::is_scaled_to_zero(state) => {
            Link::ScaledToZero
        }
        // Whatever fills the EndpointSlices of a Service with no selector may empty them on purpose.
        Some(FaultKind::NoReadyEndpoints)
            if selector::selects_nothing(state) && !state.selector.is_empty() =>
        {
            Link::SelectsNothing
        }
        Some(FaultKind::NoReadyEndpoints) => return Route::AwaitsPods,
        None if state.is_node_local && on_node().next().is_none() => Link::NoPodOnNode,
        None if state.is_node_local && !on_node().any(|pod| pod.ready) => return Route::AwaitsPods,
        None => {
            let Some(port) = ports::find(state, dialled.port) else { return Route::Elsewhere };
            let is_refused = dialled.error == connect_error::REFUSED;
            if !is_refused || selector::broad_match(state, port).is_none() {
                return Route::To(&port.target_port);
            }
            Link::SelectsOthers
        }
    })
}

/// A broken link, and what shows it.
#[derive(Clone)]
pub(super) struct Break<'a> {
    pub(super) link: Link,
    /// The Service when the last connection failed.
    pub(super) state: &'a Fact<ServiceState>,
    /// The first of the unbroken run of states that gave those connections the same route.
    pub(super) since: &'a Fact<ServiceState>,
    /// The recent change to the Service that broke it.
    pub(super) change: Option<&'a ServiceChange>,
    /// The same connections, as a backend's node saw them.
    pub(super) arrival: Option<&'a Arrival>,
    /// The policies that do not admit the caller.
    pub(super) policies: Vec<&'a Fact<NetworkPolicyState>>,
}

pub(super) fn find<'a>(view: &View<'a>, attempt: &Attempt) -> Option<Break<'a>> {
    let states = &view.target.states[..];
    // A Service is first recorded once a connection to it has failed, and a deleted one has no time of its own.
    let is_deleted = states.first().is_some_and(|first| !first.what.exists);
    let index =
        states.iter().rposition(|state| state.at <= attempt.last).or(is_deleted.then_some(0))?;
    let state = &states[index];
    let then = route(&state.what, attempt);
    let same_route = states[..=index].iter().rev();
    let since = same_route.take_while(|earlier| route(&earlier.what, attempt) == then).last()?;
    let shown_by_state = |link| {
        let change = breaking_change(&state.what, link, attempt);
        Break { link, state, since, change, arrival: None, policies: Vec::new() }
    };
    match then {
        Route::Broken(link) => Some(shown_by_state(link)),
        Route::To(_) => past_service(view, attempt, shown_by_state(Link::TargetPortClosed)),
        Route::AwaitsPods | Route::Elsewhere => None,
    }
}

fn breaking_change<'a>(
    state: &'a ServiceState,
    link: Link,
    attempt: &Attempt,
) -> Option<&'a ServiceChange> {
    let dialled = attempt.failure.port;
    let is_retargeted =
        ports::find(state, dialled).is_some_and(|port| ports::former_target(state, port).is_some());
    let field = match link {
        Link::AddressGone => ServiceField::Addresses,
        Link::SelectsNothing | Link::SelectsOthers => ServiceField::Selector,
        Link::PortMissing if ports::former(state, dialled).is_some() => ServiceField::Ports,
        Link::TargetPortUndeclared | Link::TargetPortClosed if is_retargeted => ServiceField::Ports,
        Link::TargetPortUndeclared | Link::TargetPortClosed
            if selector::former_match(state).is_some() =>
        {
            ServiceField::Selector
        }
        _ => return None,
    };
    wiring::change(state, field).filter(|change| change.time >= Some(attempt.first - RECENT_CHANGE))
}

/// For connections that the Service leads to a ready pod. `closed` is the break if its port is closed.
fn past_service<'a>(view: &View<'a>, attempt: &Attempt, closed: Break<'a>) -> Option<Break<'a>> {
    let state = &closed.state.what;
    let port = ports::find(state, attempt.failure.port)?;
    let mut arrivals = Vec::new();
    for endpoint in state.endpoints.iter().filter(|endpoint| endpoint.ready) {
        let Some(&number) = endpoint.ports.get(&port.name) else { continue };
        arrivals.extend(view.inbound.during(endpoint, number, attempt));
    }
    arrivals.retain(|arrival| arrival.at >= closed.since.at);
    arrivals.sort_by_key(|arrival| (arrival.at, &arrival.id));

    let refusal = arrivals.iter().rfind(|arrival| arrival.what.refused);
    let is_refused = attempt.failure.error == connect_error::REFUSED;
    if let Some(&arrival) = refusal.filter(|_| is_refused) {
        let link = closed_port(arrival, closed.change.is_some())?;
        let change = closed.change.filter(|_| link == Link::TargetPortClosed);
        return Some(Break { link, change, arrival: Some(arrival), ..closed });
    }
    if arrivals.iter().any(|arrival| is_overloaded(arrival)) {
        return None;
    }
    let is_from_caller = |arrival: &&Arrival| {
        !arrival.what.refused
            && arrival.what.sources.iter().any(|source| attempt.caller.addresses.contains(source))
    };
    let arrival = arrivals.into_iter().rfind(is_from_caller);
    let policies = denying(view, state, attempt, attempt.last);
    if arrival.is_some() || !policies.is_empty() && attempt.failure.is_unanswered() {
        return Some(Break { link: Link::Dropped, change: None, arrival, policies, ..closed });
    }
    // An agent does not tell of refusals at a port that no container declares or listens on.
    let is_unknown_port = !ports::is_known_to_pods(state, &port.target_port);
    let has_other_ports = !state.probed_ports.is_empty() && !state.declared_ports.is_empty();
    let is_closed = is_unknown_port && (closed.change.is_some() || has_other_ports);
    (is_refused && policies.is_empty() && is_closed).then_some(closed)
}

/// Why the pod refused, unless it may be starting, or has closed the port itself.
fn closed_port(arrival: &Arrival, follows_change: bool) -> Option<Link> {
    let evidence = arrival.what.evidence.as_ref().filter(|evidence| evidence.listeners_known)?;
    let has_run_for = |time: Duration| evidence.container_age.is_none_or(|age| age >= time);
    let (on_port, elsewhere): (Vec<_>, Vec<_>) =
        evidence.listeners.iter().partition(|listener| listener.port == arrival.what.port);
    if on_port.is_empty() {
        let listens = elsewhere.iter().any(|listener| listener.closed.is_none());
        let has_started = follows_change || has_run_for(times::ORDINARY_START);
        return (listens && has_started).then_some(Link::TargetPortClosed);
    }
    let mut open = on_port.into_iter().filter(|listener| listener.closed.is_none()).peekable();
    let is_local = open.peek().is_some() && open.all(is_on_loopback);
    // A database initialises behind a loopback listener, and then listens anew.
    (is_local && has_run_for(times::INSTALL)).then_some(Link::Loopback)
}

pub(super) fn is_on_loopback(listener: &Listener) -> bool {
    spec::address(&listener.address).is_some_and(|address| address.is_loopback())
}

/// The packets were dropped for want of room, which is a fault of the pod or of its node.
fn is_overloaded(arrival: &Arrival) -> bool {
    let Some(evidence) = &arrival.what.evidence else { return false };
    let is_full = |queue: AcceptQueue| queue.limit.is_some_and(|limit| queue.queued > limit);
    evidence.accept_queue.is_some_and(is_full)
        || evidence.conntrack.is_some_and(|table| table.limit > 0 && table.entries >= table.limit)
        || evidence.drops.iter().any(|drop| drop.reason.starts_with("TCP_"))
}

/// The policies that kept the caller from the Service's pods at this time. Empty unless that holds for all of them.
pub(super) fn denying<'a>(
    view: &View<'a>,
    state: &ServiceState,
    attempt: &Attempt,
    at: Timestamp,
) -> Vec<&'a Fact<NetworkPolicyState>> {
    let port = ports::find(state, attempt.failure.port);
    let Some(port) = port.and_then(|port| ports::resolve(state, &port.target_port)) else {
        return Vec::new();
    };
    let mut all = Vec::new();
    for workload in state.workloads.iter().filter(|workload| workload.has_pods) {
        let connection = Connection {
            caller: attempt.caller,
            namespace: &view.subject.namespace,
            labels: &workload.labels,
            port,
            declared: &state.declared_ports,
        };
        let policies = view.facts.policies.denying(&connection, at);
        if policies.is_empty() {
            return Vec::new();
        }
        all.extend(policies);
    }
    all.sort_by_key(|policy| (policy.at, &policy.id));
    all.dedup_by_key(|policy| &policy.id);
    all
}
