//! Faults that the objects alone show, before anything is dialled.
//!
//! A finding has the code that the incident would get, and the same fix.

mod hooks;
mod probes;
#[cfg(test)]
mod tests;

use probelight_proto::{
    Timestamp,
    v1::{Fix, Hook, LabelRequirement, ObjectRef, Pod, ServiceState},
};

/// What is checked. An empty namespace is one not yet chosen, as in a chart, and matches any.
#[derive(Clone, Debug, Default)]
pub struct Objects {
    /// Pod templates and pods.
    pub workloads: Vec<Workload>,
    /// Services, with their endpoints where those are known.
    pub services: Vec<ServiceState>,
    /// Webhooks and APIServices.
    pub hooks: Vec<HookSpec>,
    /// These are all the Services there are, as in a cluster and unlike in files.
    pub has_all_services: bool,
    /// The Services' endpoints are known.
    pub has_endpoints: bool,
}

/// A pod, or a pod template as a pod.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// Its owner is the object to edit.
    pub pod: Pod,
    /// How many it asks for, where it says.
    pub replicas: Option<u32>,
    /// Its probes are not checked: another workload here has the same, or they are only a part.
    pub is_copy: bool,
}

/// A hook, with what an event about it leaves out.
#[derive(Clone, Debug, Default)]
pub struct HookSpec {
    /// The hook.
    pub hook: Hook,
    /// Its objectSelector.
    pub object_selector: Vec<LabelRequirement>,
    /// Labels that are not known here decide whether it covers its own namespace.
    pub namespace_is_unsure: bool,
    /// Its caBundle is a placeholder for something else to fill in.
    pub awaits_ca_bundle: bool,
}

/// How sure a fault is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// It fails, or will.
    Error,
    /// It may, depending on what is not seen here.
    Warning,
}

/// The field at fault. The numbers are places in the lists of [`Objects`].
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    /// A workload, one of its containers, and a path below that such as "livenessProbe/httpGet".
    Container(usize, String, String),
    /// A Service's selector.
    Selector(usize),
    /// A Service, and the port whose `targetPort` is meant.
    TargetPort(usize, u32),
    /// A hook, and its field.
    Hook(usize, HookField),
}

/// A field of a hook. Each kind of hook keeps it in another place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookField {
    /// The Service's name.
    Service,
    /// The Service's port.
    Port,
    /// `caBundle`.
    CaBundle,
    /// `failurePolicy`.
    FailurePolicy,
}

/// One fault.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// How sure it is.
    pub severity: Severity,
    /// A cause code, or a warning's.
    pub code: &'static str,
    /// The object to edit.
    pub object: ObjectRef,
    /// Where in it.
    pub place: Place,
    /// What is wrong, in a sentence or two.
    pub summary: String,
    /// What to do.
    pub fix: Fix,
}

/// Every fault in these objects, each once.
pub fn check(objects: &Objects, now: Timestamp) -> Vec<Problem> {
    let workloads = objects.workloads.iter().enumerate().filter(|(_, it)| !it.is_copy);
    let mut findings: Vec<_> = workloads.flat_map(|(at, it)| probes::check(at, &it.pod)).collect();
    for finding in (0..objects.hooks.len()).flat_map(|at| hooks::check(at, objects, now)) {
        // Webhooks that share a Service share its faults.
        let is_same =
            |known: &Problem| (known.code, &known.place) == (finding.code, &finding.place);
        if !findings.iter().any(is_same) {
            findings.push(finding);
        }
    }
    findings
}
