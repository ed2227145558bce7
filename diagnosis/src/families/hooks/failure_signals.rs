//! The four ways in which a failed call shows.

use super::view::View;
use crate::{facts::targets::*, prelude::*};

#[derive(Clone, Copy)]
pub(super) enum FailureSignal<'a> {
    Call(&'a Call),
    /// A Kubernetes Event that says "failed calling webhook".
    Refusal(&'a Fact<KubernetesEvent>),
    /// An APIService's failed availability check.
    Check {
        at: Timestamp,
        id: &'a str,
        message: &'a str,
    },
    Counted(&'a Fact<HookCounters>),
}

impl<'a> FailureSignal<'a> {
    pub(super) fn at(&self) -> Timestamp {
        match self {
            Self::Call(Fact { at, .. })
            | Self::Refusal(Fact { at, .. })
            | Self::Counted(Fact { at, .. })
            | Self::Check { at, .. } => *at,
        }
    }

    pub(super) fn since(&self) -> Timestamp {
        match self {
            Self::Call(call) => began(call),
            Self::Counted(counted) => counted.what.since.unwrap_or(counted.at).min(counted.at),
            _ => self.at(),
        }
    }

    pub(super) fn id(&self) -> &'a str {
        match *self {
            Self::Call(Fact { id, .. })
            | Self::Refusal(Fact { id, .. })
            | Self::Counted(Fact { id, .. }) => id,
            Self::Check { id, .. } => id,
        }
    }

    /// The API server's own error, without the body of a reply, which holds the backend's errors.
    pub(super) fn message(&self) -> Option<&'a str> {
        self.whole_message()?.split("an error on the server (").next()
    }

    pub(super) fn webhook(&self) -> Option<&'a str> {
        match *self {
            Self::Refusal(said) => Some(&said.what.webhook),
            Self::Counted(counted) => Some(&counted.what.webhook),
            _ => None,
        }
    }

    /// Counters of a name that other Services' webhooks have too.
    pub(super) fn may_be_anothers(&self) -> bool {
        matches!(self, Self::Counted(counted) if counted.what.shares_name)
    }

    pub(super) fn whole_message(&self) -> Option<&'a str> {
        match *self {
            Self::Refusal(said) => Some(&said.what.message),
            Self::Check { message, .. } => Some(message),
            _ => None,
        }
    }

    pub(super) fn call(&self) -> Option<&'a Call> {
        match self {
            Self::Call(call) => Some(call),
            _ => None,
        }
    }
}

/// Oldest first.
pub(super) fn all<'a>(view: &View<'a>) -> Vec<FailureSignal<'a>> {
    let to_backend_port = |call: &&Call| {
        let ports =
            if is_received(&call.what) { view.backend_ports(call.at) } else { Default::default() };
        ports.is_empty() || ports.contains(&call.what.port)
    };
    let calls = view.target.calls.iter().filter(to_backend_port).map(FailureSignal::Call);
    let counted = view.target.counters.iter().filter(|counted| failures(&counted.what) > 0);
    let checks = view.hook_versions().filter_map(|version| {
        let condition = version.what.availability.as_ref()?;
        let check =
            FailureSignal::Check { at: version.at, id: &version.id, message: &condition.message };
        (!condition.available && condition.reason == "FailedDiscoveryCheck").then_some(check)
    });
    let all = calls
        .chain(view.refusals().map(FailureSignal::Refusal))
        .chain(counted.map(FailureSignal::Counted))
        .chain(checks);
    let mut signals: Vec<_> =
        all.filter(|signal| Some(signal.at()) > view.target.forgotten).collect();
    signals.sort_by_key(|signal| (signal.at(), signal.id()));
    signals
}
