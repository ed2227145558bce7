//! What `probes` and `webhooks` count. The sums of two runs of events, added in their order, are the
//! sums of both runs. So a store can keep them by the hour, and add up any window.
//!
//! They are stored, and so their tags must stay.

use std::collections::BTreeMap;

use probelight_facts::Matcher;

use super::{MAX_FOLLOWED, Tally, probe_sums::ContainerSums};
use crate::prelude::*;

/// The sums of some events.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Sums {
    /// By workload and container.
    #[prost(btree_map = "string, message", tag = "1")]
    pub(super) containers: BTreeMap<String, ContainerSums>,
    /// By [`calls_key`].
    #[prost(btree_map = "string, message", tag = "2")]
    pub(super) calls: BTreeMap<String, Calls>,
    /// Events that were not counted, for lack of room.
    #[prost(uint64, tag = "3")]
    pub(super) omitted: u64,
}

/// The calls to one hook.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Calls {
    /// As the API server's node saw them, and as the backend's did. The same call may be in both.
    #[prost(message, required, tag = "1")]
    pub(super) outgoing: Tally,
    #[prost(message, required, tag = "2")]
    pub(super) incoming: Tally,
    /// Failures as the API server counted them, which takes in those that TLS hides.
    #[prost(uint64, tag = "3")]
    pub(super) counted_failures: u64,
    #[prost(bool, tag = "4")]
    pub(super) is_shared: bool,
}

impl Calls {
    fn side(&mut self, dialer: Dialer) -> &mut Tally {
        if dialer == Dialer::Peer { &mut self.incoming } else { &mut self.outgoing }
    }
}

/// A hook's Service, unless it calls a URL, and its name.
pub(super) fn calls_key(service: Option<&ObjectRef>, name: &str) -> String {
    service.map_or(name.into(), |service| format!("{}/{}/{name}", service.namespace, service.name))
}

impl Sums {
    /// The kinds of event that count.
    pub const KINDS: [&str; 6] =
        ["summary", "dial", "recovery", "exec_failure", "kubernetes_event", "hook_counters"];

    /// Counts the next event.
    pub fn observe(&mut self, event: &Event) {
        self.observe_probes(event);
        self.observe_calls(event);
    }

    /// Adds the sums of the events that came next.
    pub fn add(&mut self, later: Self) {
        self.omitted += later.omitted;
        for (key, later) in later.containers {
            match entry(&mut self.containers, key) {
                Some(container) => container.add(later),
                None => self.omitted += 1,
            }
        }
        for (key, later) in later.calls {
            let Some(calls) = entry(&mut self.calls, key) else {
                self.omitted += 1;
                continue;
            };
            calls.outgoing.add(&later.outgoing);
            calls.incoming.add(&later.incoming);
            calls.counted_failures = calls.counted_failures.saturating_add(later.counted_failures);
            calls.is_shared |= later.is_shared;
        }
    }

    /// Whether no event has counted.
    pub fn is_empty(&self) -> bool {
        self.containers.is_empty() && self.calls.is_empty()
    }

    pub(super) fn keep_containers(&mut self, matcher: &Matcher) {
        self.containers.retain(|_, container| matcher.workload(&container.subject));
    }

    pub(super) fn observe_probes(&mut self, event: &Event) {
        let Some((pod, spec)) = ContainerSums::probed(event) else { return };
        let (kind, name) = pod.owner.as_ref().map_or(("Pod", &pod.name), |it| (&it.kind, &it.name));
        let key = [&pod.namespace, kind, name, &spec.name].join("/");
        match entry(&mut self.containers, key) {
            Some(container) => container.observe(event, pod, spec),
            None => self.omitted += 1,
        }
    }

    pub(super) fn observe_calls(&mut self, event: &Event) {
        match &event.detail {
            _ if event.has_untrusted_dialer() => {}
            Some(Detail::Summary(summary)) => {
                for counts in &summary.dials {
                    self.each_behind(counts.target.as_ref(), |calls| {
                        calls.side(counts.dialer()).add_successes(counts);
                    });
                }
            }
            Some(Detail::Dial(dial)) if dial.expected() != Expectation::Stranger => {
                self.each_behind(dial.target.as_ref(), |it| {
                    it.side(dial.dialer()).add_failures(dial)
                });
            }
            Some(Detail::HookCounters(counters)) => {
                let key = calls_key(counters.service.as_ref(), &counters.webhook);
                self.calls.entry(key).or_default().counted_failures +=
                    counters.failed_open + counters.blocked.values().sum::<u64>();
            }
            _ => {}
        }
    }

    fn each_behind(&mut self, target: Option<&CallTarget>, add: impl Fn(&mut Calls)) {
        let Some(target) = target else { return };
        for name in target.webhooks.iter().chain(&target.api_services) {
            let Some(calls) = entry(&mut self.calls, calls_key(target.service.as_ref(), name))
            else {
                self.omitted += 1;
                return;
            };
            calls.is_shared |= target.webhooks.len() + target.api_services.len() > 1;
            add(calls);
        }
    }
}

/// `None` if the key is new and the map is full.
fn entry<T: Default>(map: &mut BTreeMap<String, T>, key: String) -> Option<&mut T> {
    (map.len() < MAX_FOLLOWED || map.contains_key(&key)).then(|| map.entry(key).or_default())
}
