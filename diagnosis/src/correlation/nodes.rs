//! The edges from what fails on a node, or because of one, to that node.

use super::edge::Edge;
use crate::{
    facts::Facts,
    incidents::{Draft, Entry, Link},
    prelude::*,
};

fn nodes<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<ObjectRef> {
    names.into_iter().map(|name| ObjectRef::new("Node", "", name)).collect()
}

/// To any of these nodes that was not ready at this time.
pub(super) fn away<'a>(
    names: impl IntoIterator<Item = &'a String>,
    at: Timestamp,
    link: Link,
) -> Edge<'static> {
    let is_away =
        |cause: &Draft| cause.code == Code::NodeNotReady && cause.reason != Some(Reason::Pressure);
    Edge::new(nodes(names), (at, at), is_away, link)
}

pub(super) fn runs_on<'a>(facts: &'a Facts, entry: &'a Entry) -> Edge<'a> {
    let (draft, onset) = (entry.draft(), entry.draft().onset());
    let link = |through: &str| Link {
        through: through.into(),
        defers_fix: true,
        voids_exclusions: true,
        ..Link::default()
    };
    if let Some(target) = facts.targets.get(&entry.subject()) {
        // The rules have read the calls, and found no fault short of the backend's node.
        let is_unplaced =
            matches!(draft.code, Code::Unknown | Code::NoReadyEndpoints | Code::PacketsDropped);
        let endpoints = target.state_at(onset).into_iter().flat_map(|state| &state.what.endpoints);
        let endpoints = endpoints.filter(|endpoint| is_unplaced && !endpoint.terminating);
        return away(
            endpoints.map(|endpoint| &endpoint.node),
            onset,
            link("its backend runs on that node"),
        );
    }
    if draft.reason == Some(Reason::NoMatchingNode) {
        // It replaces a pod that ran on such a node, and may run nowhere else.
        let left = facts.pods.unready_on(&subject::object(&entry.subject()));
        return away(
            left.iter().map(|node| &node.what),
            onset,
            link("its last pod ran on that node"),
        );
    }
    if draft.reason == Some(Reason::PodNotGone) {
        return away(&draft.failed_on, onset, link("its old pod is on that node"));
    }
    let explains = move |cause: &Draft| match (cause.code, cause.reason) {
        (Code::NodeCpuStarved, _) => draft.code.is(Trait::ShownWhenStarved),
        (Code::NodeNotReady, Some(Reason::Pressure)) => draft.reason == Some(Reason::Pressure),
        (Code::NodeNotReady, Some(Reason::Unreachable) | None) => {
            // A node whose agent is heard is not cut off, and what begins after its return is new.
            let is_cut_off = cause.reason.is_some()
                || draft.failed_on.iter().all(|node| facts.nodes.agent(node).is_none());
            let covers = |period: &Period| {
                period.start <= Some(onset + times::PROBE_DELAY)
                    && period.end.is_none_or(|end| onset <= end)
            };
            draft.code.is(Trait::ShownWhenCutOff)
                && is_cut_off
                && cause.periods().iter().any(covers)
        }
        _ => false,
    };
    // What fails on a healthy node too has another cause.
    let edge =
        Edge::new(nodes(&draft.failed_on), (onset, onset), explains, link("it runs on that node"));
    Edge { needs_all: true, ..edge }
}

/// A restart follows the node's absence, and what has failed ever since follows the restart.
pub(super) fn follows_boot(entry: &Entry) -> Option<Edge<'static>> {
    let (draft, (opened, _)) = (entry.draft(), entry.draft().span());
    let link = |through: &str| Link { through: through.into(), ..Link::default() };
    if draft.follows_reboot {
        let (own, span) =
            (nodes(draft.incident.nodes.first()), (opened - times::NODE_START, opened));
        let is_restart = |cause: &Draft| cause.code == Code::NodeRestarted;
        return Some(Edge::new(
            own,
            span,
            is_restart,
            link("it has failed ever since that restart"),
        ));
    }
    let is_restart = draft.code == Code::NodeRestarted && entry.subject().kind == "Node";
    is_restart
        .then(|| away(&draft.incident.nodes, opened, link("the node came back with a new boot ID")))
}
