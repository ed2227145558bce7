//! What a [`Filter`] lets through, the same for the aggregator and for an export.

use std::{cell::RefCell, collections::HashSet};

use probelight_proto::{
    Timestamp,
    v1::{event::Detail, *},
};

use crate::{Selector, SelectorError, url_host};

/// A filter, ready to be applied.
#[derive(Clone, Debug, Default)]
pub struct Matcher {
    filter: Filter,
    selector: Selector,
    evidence: HashSet<String>,
    misses_storms: bool,
}

impl Matcher {
    /// Fails if the filter's label selector is malformed.
    pub fn new(filter: Filter) -> Result<Self, SelectorError> {
        let misses_storms = !(filter.namespaces.is_empty()
            && filter.subjects.is_empty()
            && filter.selector.is_empty());
        let selector = filter.selector.parse()?;
        Ok(Self { selector, filter, evidence: HashSet::new(), misses_storms })
    }

    /// For a reader who may not see storms, since they are in no namespace.
    pub fn without_storms(self) -> Self {
        Self { misses_storms: true, ..self }
    }

    /// Whether storms are out of its reach, so that their members must stand in for them.
    pub fn misses_storms(&self) -> bool {
        self.misses_storms
    }

    /// Whether an incident is to be shown by itself, and not only as part of another.
    pub fn stands(&self, incident: &Incident) -> bool {
        incident.merged_into.is_empty() || incident.in_storm && self.misses_storms
    }

    /// The filter that it was made from.
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// For `incident_ids` to pass events, show it the incidents first. It ignores any others.
    pub fn learn(&mut self, incident: &Incident) {
        if self.filter.incident_ids.contains(&incident.id) {
            self.evidence.extend(incident.event_ids.iter().cloned());
        }
    }

    /// Whether an event with this ID may pass.
    pub fn event_id(&self, id: &str) -> bool {
        self.filter.incident_ids.is_empty() || self.evidence.contains(id)
    }

    /// Whether an event passes.
    pub fn event(&self, event: &Event) -> bool {
        let filter = &self.filter;
        let is_gap = matches!(event.detail, Some(Detail::Gap(_)));
        let is_cluster_wide_gap = is_gap && event.node.is_empty();
        let where_and_when = self.overlaps(began(event), Some(event.at()))
            && any(&filter.kinds, |kind| kind == event.kind())
            && (is_cluster_wide_gap || any(&filter.nodes, |node| *node == event.node))
            && self.event_id(&event.id);
        if is_gap || !where_and_when {
            return where_and_when;
        }
        let pod = event.pod.as_ref();
        let backend = event.call_target().and_then(|target| target.backend_pod.as_ref());
        let is_pod = |name: &String| {
            pod.is_some_and(|pod| pod.name == *name) || backend.is_some_and(|b| b.name == *name)
        };
        any(&filter.namespaces, |namespace| *namespace == event.namespace)
            && any(&filter.pods, is_pod)
            && (self.selector.is_empty() || pod.is_some_and(|p| self.selector.matches(&p.labels)))
            && any(&filter.subjects, |subject| is_about(event, subject))
            && any(&filter.hooks, |hook| names_hook(event, hook))
    }

    /// Whether an incident passes. `subjects` also takes in the workloads that it blocks. `open_only`,
    /// `unmerged_only` and the times between its outages count only `in_history`, so that a follower hears
    /// of a closing or a merge.
    pub fn incident(&self, incident: &Incident, in_history: bool) -> bool {
        let filter = &self.filter;
        let stands = self.stands(incident);
        let blocks_a_subject = incident.impact.iter().flat_map(|i| &i.blocked_workloads).any(|w| {
            let is_wanted =
                |to: &Subject| fits(to, [&w.kind, &w.namespace, &w.name, &to.container]);
            filter.subjects.iter().any(is_wanted)
                && any(&filter.namespaces, |namespace| *namespace == w.namespace)
        });
        (self.subject(incident.subject.as_ref()) || blocks_a_subject)
            && self.overlaps(incident.opened.unwrap_or_default(), incident.closed)
            && (incident.failed_between(filter.since, filter.until) || !in_history)
            && any(&filter.pods, |pod| incident.pods.contains(pod))
            && any(&filter.nodes, |node| incident.nodes.contains(node))
            && (self.selector.is_empty()
                || !incident.pods.is_empty() && self.selector.matches(&incident.labels))
            && any(&filter.hooks, |hook| {
                incident.webhooks.contains(hook) || incident.api_services.contains(hook)
            })
            && any(&filter.incident_ids, |id| *id == incident.id)
            && any(&filter.causes, |name| {
                incident.cause.as_ref().is_some_and(|cause| match name.split_once('/') {
                    Some((code, reason)) => cause.code == code && cause.reason == reason,
                    None => cause.code == *name,
                })
            })
            && (stands && incident.closed.is_none() || !(filter.open_only && in_history))
            && (stands || !(filter.unmerged_only && in_history))
    }

    /// Whether a warning passes. Only `namespaces` and `subjects` apply.
    pub fn warning(&self, warning: &Warning) -> bool {
        self.subject(warning.subject.as_ref())
    }

    /// Whether a workload, or one of its containers, passes. Only `namespaces` and `subjects` apply.
    pub fn workload(&self, subject: &Subject) -> bool {
        let Subject { kind, namespace, name, container } = subject;
        let is_wanted = |wanted: &Subject| {
            let container = if container.is_empty() { &wanted.container } else { container };
            fits(wanted, [kind, namespace, name, container])
        };
        any(&self.filter.namespaces, |wanted| wanted == namespace)
            && any(&self.filter.subjects, is_wanted)
    }

    fn subject(&self, subject: Option<&Subject>) -> bool {
        let none = Subject::default();
        let Subject { kind, namespace, name, container } = subject.unwrap_or(&none);
        any(&self.filter.namespaces, |wanted| wanted == namespace)
            && any(&self.filter.subjects, |wanted| fits(wanted, [kind, namespace, name, container]))
    }

    fn overlaps(&self, began: Timestamp, ended: Option<Timestamp>) -> bool {
        self.filter.since.zip(ended).is_none_or(|(since, ended)| ended >= since)
            && self.filter.until.is_none_or(|until| began <= until)
    }
}

/// Whether any wanted value passes the test. An empty list lets everything through.
fn any<T>(wanted: &[T], test: impl Fn(&T) -> bool) -> bool {
    wanted.is_empty() || wanted.iter().any(test)
}

/// When what an event tells of began. Its time is when that ended.
pub fn began(event: &Event) -> Timestamp {
    let began = match &event.detail {
        Some(Detail::Gap(gap)) => gap.since,
        Some(Detail::Dial(dial)) => dial.first_time,
        // Left out of a window within it, its successes would seem never to have happened.
        Some(Detail::Summary(Summary { merged: 1.., interval, .. })) => {
            interval.map(|interval| event.at() - interval)
        }
        _ => None,
    };
    began.unwrap_or(event.at())
}

fn fits(wanted: &Subject, [kind, namespace, name, container]: [&str; 4]) -> bool {
    let same = |wanted: &str, found: &str| wanted.is_empty() || wanted == found;
    (wanted.kind.is_empty() || wanted.kind.eq_ignore_ascii_case(kind))
        && same(&wanted.namespace, namespace)
        && same(&wanted.name, name)
        && same(&wanted.container, container)
}

fn is_about(event: &Event, wanted: &Subject) -> bool {
    // An event about a whole pod bears on each of its containers.
    let container = if event.container.is_empty() { &wanted.container } else { &event.container };
    let is =
        |kind: &str, namespace: &str, name: &str| fits(wanted, [kind, namespace, name, container]);
    is_about_any(event, is)
        || !event.node.is_empty() && !wanted.kind.is_empty() && is("Node", "", &event.node)
}

/// Every object by which a filter's `subjects` can select an event that is no gap.
pub fn subjects_of(event: &Event) -> Vec<ObjectRef> {
    let subjects = RefCell::new(vec![ObjectRef::new("Node", "", &event.node)]);
    is_about_any(event, |kind, namespace, name| {
        subjects.borrow_mut().push(ObjectRef::new(kind, namespace, name));
        false
    });
    subjects.into_inner()
}

/// Whether the kind, namespace and name of anything that an event is about, but its node, pass a test.
fn is_about_any(event: &Event, is: impl Fn(&str, &str, &str) -> bool) -> bool {
    let is_object = |o: Option<&ObjectRef>| o.is_some_and(|o| is(&o.kind, &o.namespace, &o.name));
    let is_url = |host: &str| !host.is_empty() && is("Webhook", "", host);
    let by_detail = match &event.detail {
        Some(Detail::Hook(hook)) if !hook.url.is_empty() => {
            let (host, port) = url_host(&hook.url);
            is_url(&hook.name) || is_url(host) || is_url(&format!("{host}:{port}"))
        }
        _ => event.call_target().is_some_and(|target| {
            is_url(&target.url_host)
                || target.service.is_none() && target.webhooks.iter().any(|name| is_url(name))
        }),
    };
    by_detail
        || is_object(event.object())
        || is_object(event.service())
        || event.pod.as_ref().is_some_and(|pod| {
            is_object(pod.owner.as_ref()) || is("Pod", &pod.namespace, &pod.name)
        })
}

fn names_hook(event: &Event, name: &String) -> bool {
    match &event.detail {
        Some(Detail::Hook(hook)) => hook.name == *name,
        Some(Detail::HookCounters(counters)) => counters.webhook == *name,
        Some(Detail::KubernetesEvent(said)) => said.webhook == *name,
        Some(Detail::CertificateCheck(check)) => check.untrusted_by.contains(name),
        _ => event
            .call_target()
            .is_some_and(|to| to.webhooks.contains(name) || to.api_services.contains(name)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::object;

    fn matcher(filter: Value) -> Matcher {
        Matcher::new(object(filter)).unwrap()
    }

    #[test]
    fn an_event_must_meet_every_field_and_any_value_of_a_list() {
        let event = object(json!({
            "id": "e", "time": "2026-01-01T00:01:00Z", "node": "a", "namespace": "shop",
            "container": "app", "dial": {"firstTime": "2026-01-01T00:00:00Z"},
            "pod": {"name": "cart-1", "namespace": "shop", "labels": {"app": "cart"},
                "owner": {"kind": "Deployment", "namespace": "shop", "name": "cart"}},
        }));
        for (filter, passes) in [
            (json!({"namespaces": ["x", "shop"], "selector": "app=cart", "kinds": ["dial"]}), true),
            (json!({"namespaces": ["shop"], "nodes": ["b"]}), false),
            (json!({"subjects": [{"kind": "Deployment", "name": "cart"}]}), true),
            (json!({"subjects": [{"name": "cart", "container": "proxy"}]}), false),
            (json!({"until": "2026-01-01T00:00:30Z"}), true),
            (json!({"since": "2026-01-01T00:01:01Z"}), false),
            (json!({"hooks": ["a.example.io"]}), false),
        ] {
            assert_eq!(matcher(filter.clone()).event(&event), passes, "{filter}");
        }

        let mut by_incident = matcher(json!({"incidentIds": ["i"]}));
        by_incident.learn(&object(json!({"id": "other", "eventIds": ["e"]})));
        assert!(!by_incident.event(&event));
        by_incident.learn(&object(json!({"id": "i", "eventIds": ["e"]})));
        assert!(by_incident.event(&event));
    }

    #[test]
    fn a_gap_passes_a_namespace_filter_but_not_another_nodes() {
        let gap = |node| object(json!({"node": node, "gap": {}}));
        let matcher = matcher(json!({"namespaces": ["shop"], "nodes": ["a"]}));
        assert_eq!(["a", "b", ""].map(|node| matcher.event(&gap(node))), [true, false, true]);
    }

    #[test]
    fn an_open_incident_is_never_too_old_and_a_follower_hears_of_the_closing() {
        let matcher = matcher(json!({"since": "2026-01-02T00:00:00Z", "openOnly": true}));
        let mut incident: Incident = object(json!({"opened": "2026-01-01T00:00:00Z"}));
        assert!(matcher.incident(&incident, true));
        incident.closed = "2026-01-03T00:00:00Z".parse().ok();
        assert!(!matcher.incident(&incident, true));
        assert!(matcher.incident(&incident, false));
    }
}
