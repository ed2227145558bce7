//! What a rule reads of one failed dial: the dial, the node's evidence, and its target.

use crate::prelude::*;

/// A failed dial, and what it was aimed at.
#[derive(Clone)]
pub(crate) struct FailedDial<'a> {
    pub(crate) dial: &'a Dial,
    /// The time of its verdict.
    pub(crate) at: Timestamp,
    /// The node whose evidence the dial carries.
    pub(crate) node: &'a str,
    /// The pod that should have answered.
    pub(crate) pod: Option<&'a Pod>,
    /// The container that should have answered; empty for any of the pod's.
    pub(crate) container: &'a str,
    /// Absent for a webhook call.
    pub(crate) probe: Option<&'a Probe>,
    /// The names of the NetworkPolicies that select the pod.
    pub(crate) policies: Vec<String>,
    /// The connection on which the container waits whenever such a dial times out.
    pub(crate) awaited: Option<&'a Wait>,
    /// Who made it for the probe, inside the pod: a sidecar, or the probe's command.
    pub(crate) made_by: Option<&'a str>,
}

impl<'a> FailedDial<'a> {
    /// One whose target is not known.
    pub(crate) fn new(dial: &'a Dial, at: Timestamp, node: &'a str) -> Self {
        let (pod, container, probe, policies, awaited, made_by) = Default::default();
        Self { dial, at, node, pod, container, probe, policies, awaited, made_by }
    }

    pub(crate) fn evidence(&self) -> Option<&'a NodeEvidence> {
        self.dial.evidence.as_ref()
    }

    pub(crate) fn began(&self) -> Timestamp {
        self.at - self.dial.elapsed.unwrap_or_default()
    }

    /// "the kubelet", "the API server".
    pub(crate) fn dialer(&self) -> String {
        self.made_by.map_or_else(|| format!("the {}", self.dial.dialer().word()), String::from)
    }

    /// "the liveness probe", "the call".
    pub(crate) fn asker(&self) -> String {
        match self.probe {
            _ if self.made_by.is_some() => self.dialer(),
            Some(probe) => format!("the {} probe", probe.kind().word()),
            None => "the call".into(),
        }
    }

    /// "the container" or, where any of a pod's may answer, "the backend".
    pub(crate) fn answerer(&self) -> &'static str {
        if self.probe.is_some() { "the container" } else { "the backend" }
    }

    /// Where to make a change: `container "app" of deployment/cart`.
    pub(crate) fn place(&self) -> String {
        match (self.pod, self.spec()) {
            (Some(pod), Some(container)) => patch::place(pod, &container.name),
            (Some(pod), None) => object(&patch::owner(pod)),
            (None, _) => self.answerer().into(),
        }
    }

    /// The spec of the container that should have answered.
    pub(crate) fn spec(&self) -> Option<&'a Container> {
        let pod = self.pod?;
        match (self.container, &pod.containers[..]) {
            ("", [only]) => Some(only),
            ("", _) => pod.container(&self.reached_listener()?.container),
            (name, _) => pod.container(name),
        }
    }

    /// The probe, if a change to its port or scheme would change this dial.
    pub(crate) fn patchable(&self) -> Option<(&'a Pod, &'a Container, &'a Probe)> {
        let probe = self.probe.filter(|_| self.dial.redirects == 0 && self.made_by.is_none())?;
        Some((self.pod?, self.spec()?, probe))
    }

    /// The time that the dialer waited.
    pub(crate) fn patience(&self) -> Duration {
        let configured = self.probe.map(|probe| Duration::from_secs(probe.timeout_seconds.into()));
        configured.or(self.dial.elapsed).unwrap_or_default()
    }

    pub(crate) fn listeners_known(&self) -> bool {
        self.evidence().is_some_and(|evidence| evidence.listeners_known)
    }

    /// The pod's listeners that were open for the whole of the dial.
    pub(crate) fn open_listeners(&self) -> impl Iterator<Item = &'a Listener> + use<'a> {
        let (began, at) = (self.began(), self.at);
        let all = self.evidence().into_iter().flat_map(|evidence| &evidence.listeners);
        all.filter(move |listener| {
            listener.opened.is_none_or(|opened| opened <= began)
                && listener.closed.is_none_or(|closed| closed > at)
        })
    }

    /// The open listener that takes connections to the dialled address and port.
    pub(crate) fn reached_listener(&self) -> Option<&'a Listener> {
        let dial = self.dial;
        self.open_listeners().find(|open| open.port == dial.port && accepts(open, &dial.address))
    }

    pub(crate) fn is_own(&self, listener: &Listener) -> bool {
        self.container.is_empty()
            || listener.container.is_empty()
            || listener.container == self.container
    }

    /// The other container of the pod that took the connection, as a mesh's proxy does.
    pub(crate) fn sidecar(&self) -> Option<&'a str> {
        let listener = self.reached_listener().filter(|listener| !self.is_own(listener))?;
        Some(&listener.container)
    }
}

pub(super) fn accepts(listener: &Listener, dialled: &str) -> bool {
    let (Some(bound), Some(dialled)) = (spec::address(&listener.address), spec::address(dialled))
    else {
        return false;
    };
    match (bound.is_unspecified(), bound.is_ipv6(), dialled.is_ipv6()) {
        (false, ..) => bound == dialled,
        (true, true, false) => listener.v6_only != Some(true),
        (true, bound_v6, dialled_v6) => bound_v6 == dialled_v6,
    }
}

pub(crate) fn is_on_loopback(listener: &Listener) -> bool {
    spec::address(&listener.address).is_some_and(|address| address.is_loopback())
}

pub(crate) fn endpoint(listener: &Listener) -> String {
    words::endpoint(&listener.address, listener.port)
}
