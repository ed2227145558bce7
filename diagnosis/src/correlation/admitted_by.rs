//! The edge from a workload that cannot create pods to the webhook that must admit them.

use super::edge::Edge;
use crate::{
    facts::Facts,
    incidents::{Draft, Link},
    prelude::*,
};

pub(super) fn edge<'a>(facts: &Facts, draft: &'a Draft) -> Option<Edge<'a>> {
    let webhook = draft.refused_by.as_ref()?;
    let to = facts.hooks.subjects_named(webhook).iter().map(subject::object).collect();
    let link = Link {
        through: "that webhook must admit its pods".into(),
        defers_fix: true,
        ..Link::default()
    };
    let (onset, last_seen) = (draft.onset(), draft.span().1);
    Some(Edge::new(to, (onset, last_seen), |cause| cause.incident.webhooks.contains(webhook), link))
}
