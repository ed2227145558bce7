//! Everything known that bears on one target, with the look-ups that rules share.

use std::collections::BTreeSet;

use crate::{
    facts::{Facts, hooks::Versions, targets::*},
    incidents::{Entry, Incidents},
    prelude::*,
};

pub(super) struct View<'a> {
    pub(super) subject: &'a Subject,
    pub(super) target: &'a Target,
    pub(super) facts: &'a Facts,
    pub(super) incidents: &'a Incidents,
    pub(super) now: Timestamp,
    /// Every hook that ever pointed here.
    pub(super) hooks: Vec<&'a Versions>,
}

impl<'a> View<'a> {
    /// The incident of these workloads that best accounts for this span. That a failing hook keeps
    /// them from making pods may be an effect of this very outage, so rules of its own weigh that.
    pub(super) fn backend_incident(
        &self,
        workloads: &[&ObjectRef],
        from: Timestamp,
        to: Timestamp,
    ) -> Option<&'a Entry> {
        self.incidents.cause_that(workloads, (from, to), |cause| {
            cause.code != Code::ClientsNotServed && cause.reason != Some(Reason::WebhookFails)
        })
    }

    pub(super) fn new(
        subject: &'a Subject,
        facts: &'a Facts,
        incidents: &'a Incidents,
        now: Timestamp,
    ) -> Option<Self> {
        let target = facts.targets.get(subject)?;
        let named = target.hook_names.iter().flat_map(|name| facts.hooks.hooks_named(name));
        let hooks =
            named.filter(|versions| versions.iter().any(|v| subject::of_hook(&v.what) == *subject));
        Some(Self { subject, target, facts, incidents, now, hooks: hooks.collect() })
    }

    /// "Service shop/policy" or "the webhook's URL".
    pub(super) fn place(&self) -> String {
        match self.subject.kind.as_str() {
            "Service" => format!("Service {}/{}", self.subject.namespace, self.subject.name),
            // An error alone does not always say how its webhook is called.
            _ if self.hook_versions().all(|it| it.what.url.is_empty()) => {
                "the webhook's backend".into()
            }
            _ => "the webhook's URL".into(),
        }
    }

    /// Whether more evidence of something at this time has had so long to come. None comes to a snapshot.
    pub(super) fn has_waited(&self, since: Timestamp, patience: Duration) -> bool {
        self.facts.is_snapshot || self.now - since >= patience
    }

    pub(super) fn points_here(&self, hook: &Hook) -> bool {
        !hook.deleted && subject::of_hook(hook) == *self.subject
    }

    /// The hooks that pointed here at this time.
    pub(super) fn hooks_at(&self, at: Timestamp) -> Vec<&'a Fact<Hook>> {
        let then = self.hooks.iter().filter_map(|versions| versions.iter().rfind(|v| v.at <= at));
        then.filter(|version| self.points_here(&version.what)).collect()
    }

    /// The last version of each hook that pointed here in this span, or else the first after it.
    pub(super) fn hooks_during(&self, from: Timestamp, to: Timestamp) -> Vec<&'a Fact<Hook>> {
        let last_here = |versions: &&'a Versions| {
            let start = versions.iter().rposition(|version| version.at <= from).unwrap_or(0);
            let during = versions[start..].iter().take_while(|version| version.at <= to);
            during.filter(|version| self.points_here(&version.what)).last()
        };
        let during: Vec<_> = self.hooks.iter().filter_map(last_here).collect();
        if !during.is_empty() {
            return during;
        }
        let first_here =
            |versions: &&'a Versions| versions.iter().find(|v| self.points_here(&v.what));
        self.hooks.iter().filter_map(first_here).collect()
    }

    pub(super) fn hook_versions(&self) -> impl Iterator<Item = &'a Fact<Hook>> {
        let all = self.hooks.iter().flat_map(|versions| versions.iter());
        all.filter(|version| self.points_here(&version.what))
    }

    /// The Kubernetes Events about failed calls to this subject.
    pub(super) fn refusals(&self) -> impl Iterator<Item = &'a Fact<KubernetesEvent>> {
        let named = self.target.hook_names.iter().flat_map(|name| self.facts.hooks.refusals(name));
        named.filter(|said| blames(&said.what.message, self.subject))
    }

    pub(super) fn endpoints_at(&self, at: Timestamp) -> &'a [Endpoint] {
        self.target.state_at(at).map_or(&[], |state| &state.what.endpoints)
    }

    /// The endpoint that last had this address by this time.
    pub(super) fn endpoint(&self, address: &str, at: Timestamp) -> Option<&'a Endpoint> {
        let (before, after) =
            self.target.states.split_at(self.target.states.partition_point(|s| s.at <= at));
        let states = before.iter().rev().chain(after);
        states.flat_map(|state| &state.what.endpoints).find(|endpoint| endpoint.address == address)
    }

    /// The pods' ports that the hooks' calls go to. Empty where that is not known.
    pub(super) fn backend_ports(&self, at: Timestamp) -> BTreeSet<u32> {
        let Some(state) = self.target.state_at(at) else { return BTreeSet::new() };
        let hooks = self.hooks_during(at, at);
        let called = state
            .what
            .ports
            .iter()
            .filter(|port| hooks.iter().any(|hook| hook.what.port == port.port));
        called
            .flat_map(|port| {
                let resolved =
                    state.what.endpoints.iter().filter_map(|e| e.ports.get(&port.name).copied());
                resolved.chain(port.target_port.parse().ok())
            })
            .collect()
    }

    /// The same failure as the other end saw it.
    pub(super) fn counterpart(&self, call: &Call) -> Option<&'a Call> {
        let backend = backend_address(&call.what);
        let failed_to_connect = |call: &Call| {
            (call.what.stage() == Stage::Connect).then(|| call.what.outcome() == Outcome::Refused)
        };
        let others = self.target.calls.iter().filter(|other| {
            is_received(&other.what) != is_received(&call.what)
                && backend_address(&other.what) == backend
                && (other.at - call.at).abs() <= times::LULL
                && failed_to_connect(other) == failed_to_connect(call)
        });
        others.min_by_key(|other| (other.at - call.at).abs())
    }

    /// This failure as the backend's node saw it.
    pub(super) fn backend_side(&self, call: &'a Call) -> Option<&'a Call> {
        if is_received(&call.what) { Some(call) } else { self.counterpart(call) }
    }

    /// The latest call, by this time, that got through to a backend that is still ready.
    pub(super) fn last_success(
        &self,
        at: Timestamp,
        fits: fn(&Success) -> bool,
    ) -> Option<&'a Fact<Success>> {
        let ready = self.endpoints_at(at).iter().filter(|endpoint| endpoint.ready);
        let counts = |Fact { what: success, .. }: &&Fact<Success>| {
            success.since <= at
                && fits(success)
                && ready.clone().any(|it| it.address == success.backend)
        };
        self.target.successes().filter(counts).max_by_key(|success| (success.at, &success.id))
    }

    /// The handshake with this backend that best shows how it was at this time.
    pub(super) fn check(&self, address: &str, at: Timestamp) -> Option<&'a Check> {
        let pod = self.endpoint(address, at).map(|endpoint| endpoint.pod_uid.as_str());
        let checks = self.target.checks.iter().filter(|check| match (pod, &check.what.pod) {
            (Some(uid), Some(checked)) if !uid.is_empty() => checked.uid == uid,
            _ => check.what.address == address,
        });
        checks.clone().rfind(|check| check.at <= at).or(checks.min_by_key(|check| check.at))
    }

    pub(super) fn last_news(&self) -> Timestamp {
        let target = self.target;
        let own = [
            target.states.last().map(|last| last.at),
            target.calls.last().map(|last| last.at),
            target.counters.last().map(|last| last.at),
        ];
        let hooks = self.hooks.iter().filter_map(|versions| Some(versions.last()?.at));
        own.into_iter()
            .flatten()
            .chain(hooks)
            .chain(self.refusals().map(|said| said.at))
            .max()
            .unwrap_or_default()
    }
}

/// False if an error's URL is another Service's, as when two configurations use one webhook name.
pub(super) fn blames(message: &str, subject: &Subject) -> bool {
    let host = message.split_once("\"https://").and_then(|(_, url)| url.split([':', '/']).next());
    match host.and_then(|host| host.strip_suffix(".svc")?.split_once('.')) {
        Some(service) if subject.kind == "Service" => {
            service == (&subject.name, &subject.namespace)
        }
        _ => true,
    }
}
