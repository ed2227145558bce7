//! Faults that the objects alone show, before anything is dialled.
//!
//! A problem has the code that the incident would get, and the same fix.

mod backend;
mod certificates;
mod hooks;
mod index;
mod practices;
mod probes;
mod services;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, ops::RangeInclusive, path::Path, sync::Arc};

use probelight_proto::{
    Timestamp,
    v1::{Fix, Hook, LabelRequirement, ObjectRef, Pod, ServiceState},
};

use self::index::Index;

/// What is checked. An empty namespace is one not yet chosen, as in a chart, and matches any.
#[derive(Clone, Debug, Default)]
pub struct Objects {
    /// Pod templates and pods.
    pub workloads: Vec<Workload>,
    /// Services.
    pub services: Vec<Service>,
    /// The NetworkPolicies that restrict ingress.
    pub policies: Vec<Policy>,
    /// Webhooks and APIServices.
    pub hooks: Vec<HookSpec>,
    /// These are all the Services there are, as in a cluster and unlike in files.
    pub has_all_services: bool,
    /// The Services' endpoints are known.
    pub has_endpoints: bool,
}

/// The file that an object is in, if it is in one. Of two objects with one name, the nearer counts.
pub type File = Option<Arc<Path>>;

/// A Service.
#[derive(Clone, Debug, Default)]
pub struct Service {
    /// With its endpoints, where those are known.
    pub state: ServiceState,
    /// The file that it is in.
    pub file: File,
}

/// A NetworkPolicy, without the sources that it admits: the API server's address is not known.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Its kind, namespace and name.
    pub name: ObjectRef,
    /// Its podSelector.
    pub pods: Vec<LabelRequirement>,
    /// The TCP ports that it admits by number.
    pub ports: Vec<RangeInclusive<u32>>,
    /// Those that it admits by name.
    pub port_names: Vec<String>,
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
    /// The file that it is in.
    pub file: File,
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
    /// Something among the files may put another caBundle in its place.
    pub may_get_new_ca: bool,
    /// The cert-manager Certificate whose CA it trusts, and the names that that is issued for.
    pub certificate: Option<(ObjectRef, Vec<String>)>,
    /// The file that it is in.
    pub file: File,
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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// A workload, one of its containers, and a path below that such as "livenessProbe/httpGet".
    Container(usize, String, String),
    /// A workload's `replicas`.
    Replicas(usize),
    /// A Service's selector.
    Selector(usize),
    /// A Service, and the port whose `targetPort` is meant.
    TargetPort(usize, u32),
    /// A hook, and its field.
    Hook(usize, HookField),
    /// The mute annotation of any object, by its number among those that have a mistake.
    Mute(usize),
}

/// A field of a hook. Each kind of hook keeps it in another place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HookField {
    /// The Service's name.
    Service,
    /// The Service's port.
    Port,
    /// `caBundle`.
    CaBundle,
    /// `failurePolicy`.
    FailurePolicy,
    /// `timeoutSeconds`.
    Timeout,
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

/// What is wrong with a mute annotation, if anything, and what to do.
pub fn mute_mistake(mute: &Result<probelight_facts::Mute, &str>) -> Option<(String, Fix)> {
    let is_unknown = |name: &&str| !crate::cause::is_named(name);
    let fault = match mute {
        Ok(mute) => format!("there is no cause {:?}", mute.causes().find(is_unknown)?),
        Err(fault) => fault.to_string(),
    };
    let annotation = probelight_facts::MUTE_ANNOTATION;
    let fix =
        "write it like `oom-killed, app-exited/file-missing until 2027-01-15`, or `all until ...`";
    Some((
        format!("Its annotation {annotation} has a mistake: {fault}."),
        crate::fixes::remedy(fix).into(),
    ))
}

/// Every fault in these objects, each once.
pub fn check(objects: &Objects, now: Timestamp) -> Vec<Problem> {
    let index = &Index::new(objects);
    let workloads = objects.workloads.iter().enumerate().filter(|(_, it)| !it.is_copy);
    let mut problems: Vec<_> =
        workloads.flat_map(|(at, it)| probes::check(at, &it.pod, index)).collect();
    // Webhooks that share a Service share its faults.
    let mut known = HashSet::new();
    let of_hooks = (0..objects.hooks.len()).flat_map(|at| hooks::check(at, index, now));
    let of_services = (0..objects.services.len()).flat_map(|at| services::check(at, index));
    let all = of_hooks.chain(of_services);
    problems.extend(all.filter(|problem| known.insert((problem.code, problem.place.clone()))));
    problems
}

fn sure(is_sure: bool) -> Severity {
    if is_sure { Severity::Error } else { Severity::Warning }
}
