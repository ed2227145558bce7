//! Each hook with its backend, its calls and the certificate that it is served.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use probelight_facts::cluster::state_name;
use probelight_proto::evidence::CERTIFICATE_INTERVAL;

use super::{
    Needs, Sums, View,
    latest::Latest,
    narrowed, overhang,
    sums::{Calls, calls_key},
};
use crate::prelude::*;

const DAY_SECONDS: i64 = 86_400;

#[derive(Default)]
pub struct Webhooks {
    filter: Filter,
    now: Timestamp,
    /// By the state's name.
    hooks: BTreeMap<String, Hook>,
    services: HashMap<ObjectRef, ServiceState>,
    sums: Sums,
    /// When the certificate that a Service's backend last served expires, by its address and port.
    certificates: HashMap<ObjectRef, BTreeMap<(String, u32), Timestamp>>,
    /// By the hook's name.
    latest: Latest<String>,
    inexact_until: Option<Timestamp>,
}

impl View for Webhooks {
    type Row = WebhookRow;

    fn new(filter: Filter, now: Timestamp) -> Self {
        Self { filter, now, ..Self::default() }
    }

    fn needs(&self) -> Needs {
        let Filter { since, until, .. } = self.filter;
        let incidents = Some(Filter { since, until, ..Default::default() });
        Needs { states: &["hook/", "service/"], incidents }
    }

    fn observe_incident(&mut self, incident: &Incident) {
        let counts = incident.failed_between(self.filter.since, self.filter.until);
        for name in incident.webhooks.iter().chain(&incident.api_services).filter(|_| counts) {
            self.latest.add(name.clone(), incident);
        }
    }

    fn events(&self) -> Option<Filter> {
        let (calls, checks) = (self.calls()?, self.certificate_checks()?);
        Some(Filter { kinds: [calls.kinds, checks.kinds.clone()].concat(), ..checks })
    }

    fn observe(&mut self, event: &Event) {
        let Filter { since, until, .. } = self.filter;
        let is_in_window = since <= event.time
            && until.is_none_or(|until| probelight_facts::began(event) <= until);
        match &event.detail {
            Some(Detail::Hook(hook)) => {
                let name = state_name(event).unwrap_or_default();
                if hook.deleted || !self.wants(hook) {
                    self.hooks.remove(&name);
                } else {
                    self.hooks.insert(name, Hook { ca_bundle: Vec::new(), ..hook.clone() });
                }
            }
            Some(Detail::ServiceState(state)) => {
                self.services.extend(state.service.clone().map(|it| (it, state.clone())));
            }
            Some(Detail::CertificateCheck(check)) => {
                let expires = check.served.as_ref().and_then(|served| served.not_after);
                if let Some((service, expires)) = check.service.clone().zip(expires) {
                    let served = self.certificates.entry(service).or_default();
                    served.insert((check.address.clone(), check.port), expires);
                }
            }
            _ if is_in_window => {
                self.inexact_until = self.inexact_until.max(overhang(event, &self.filter));
                self.sums.observe_calls(event);
            }
            _ => {}
        }
    }

    fn finish(self) -> (Vec<WebhookRow>, Omissions) {
        let mut rows: Vec<_> = self.hooks.values().map(|hook| self.row(hook)).collect();
        rows.sort_by_cached_key(|row| {
            let name = row.hook.as_ref().map(|hook| hook.name.clone());
            (row.ready_replicas != Some(0), Reverse(row.errors), name)
        });
        (rows, Omissions { rows: 0, events: self.sums.omitted, inexact_until: self.inexact_until })
    }

    fn namespace(row: &WebhookRow) -> &str {
        row.hook.as_ref().and_then(|it| it.service.as_ref()).map_or("", |it| &it.namespace)
    }
}

impl Webhooks {
    /// Those of its events that sums can stand in for. Absent if it knows no hook.
    pub fn calls(&self) -> Option<Filter> {
        let home = |hook: &Hook| hook.service.clone().unwrap_or_default().namespace;
        let namespaces: BTreeSet<_> = self.hooks.values().map(home).collect();
        let Filter { since, until, .. } = self.filter;
        let namespaces = Vec::from_iter(namespaces);
        let window = Filter { namespaces, since, until, ..Default::default() };
        (!self.hooks.is_empty()).then(|| narrowed(&window, &Sums::KINDS))
    }

    /// The rest of its events. Certificates are checked only now and then, so the latest check may be
    /// older than the window.
    pub fn certificate_checks(&self) -> Option<Filter> {
        let checked_since = self.now - CERTIFICATE_INTERVAL - CERTIFICATE_INTERVAL;
        let since = self.filter.since.map(|since| since.min(checked_since));
        Some(Filter { since, until: None, ..narrowed(&self.calls()?, &["certificate_check"]) })
    }

    /// Takes sums in place of the next events.
    pub fn add(&mut self, sums: Sums) {
        self.sums.add(Sums { containers: BTreeMap::new(), ..sums });
    }

    fn wants(&self, hook: &Hook) -> bool {
        let Filter { namespaces, hooks, subjects, .. } = &self.filter;
        let ObjectRef { namespace, name, .. } = hook.service.clone().unwrap_or_default();
        let configuration = hook.configuration.as_ref().map(|it| &it.name);
        let is_named = |wanted: &String| *wanted == hook.name || Some(wanted) == configuration;
        (namespaces.is_empty() || namespaces.contains(&namespace))
            && (hooks.is_empty() || hooks.iter().any(is_named))
            && (subjects.is_empty()
                || subjects.iter().any(|it| it.name == name || is_named(&it.name)))
    }

    fn row(&self, hook: &Hook) -> WebhookRow {
        let none = Calls::default();
        let calls =
            self.sums.calls.get(&calls_key(hook.service.as_ref(), &hook.name)).unwrap_or(&none);
        let sides = [&calls.incoming, &calls.outgoing];
        let wire =
            sides.into_iter().max_by_key(|it| it.successes + it.failures).unwrap_or(sides[0]);
        let errors = wire.failures.max(calls.counted_failures);
        let service = hook.service.as_ref().and_then(|service| self.services.get(service));
        let service = service.filter(|state| state.external_name.is_empty());
        let endpoints = || service.iter().flat_map(|it| &it.endpoints).filter(|it| !it.terminating);

        let port = service.and_then(|it| it.ports.iter().find(|port| port.port == hook.port));
        let served = hook.service.as_ref().and_then(|service| self.certificates.get(service));
        let expiry = |endpoint: &Endpoint| {
            served?.get(&(endpoint.address.clone(), *endpoint.ports.get(&port?.name)?)).copied()
        };
        let expires = endpoints().filter_map(expiry).min();
        WebhookRow {
            hook: Some(hook.clone()),
            ready_replicas: service.map(|_| endpoints().filter(|it| it.ready).count() as u32),
            replicas: endpoints().count() as u32,
            calls: errors.max(wire.successes + wire.failures),
            errors,
            latency: wire.latency(hook.timeout_seconds),
            shared: calls.is_shared,
            latest_incident: self.latest.id(&hook.name),
            certificate_expires: expires,
            certificate_days_left: expires
                .map(|expires| (expires - self.now).seconds.div_euclid(DAY_SECONDS) as i32),
        }
    }
}
