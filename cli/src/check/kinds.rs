//! The kinds of object that are checked.

use anyhow::{Result, bail, ensure};

/// What a kind is to the rules.
#[derive(Clone, Copy)]
pub enum Role {
    /// It holds a pod's template at this path.
    Workload(&'static str),
    Service,
    Endpoints,
    Namespace,
    Hooks,
    Policy,
    Certificate,
    Permissions,
}

const TEMPLATED: Role = Role::Workload("/spec/template");
const KINDS: [(&str, &str, Role); 20] = [
    ("", "Pod", Role::Workload("")),
    ("", "ReplicationController", TEMPLATED),
    ("apps", "Deployment", TEMPLATED),
    ("apps", "StatefulSet", TEMPLATED),
    ("apps", "DaemonSet", TEMPLATED),
    ("apps", "ReplicaSet", TEMPLATED),
    ("batch", "Job", TEMPLATED),
    ("batch", "CronJob", Role::Workload("/spec/jobTemplate/spec/template")),
    ("argoproj.io", "Rollout", TEMPLATED),
    ("apps.openshift.io", "DeploymentConfig", TEMPLATED),
    ("", "Service", Role::Service),
    ("discovery.k8s.io", "EndpointSlice", Role::Endpoints),
    ("", "Namespace", Role::Namespace),
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration", Role::Hooks),
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration", Role::Hooks),
    ("apiextensions.k8s.io", "CustomResourceDefinition", Role::Hooks),
    ("apiregistration.k8s.io", "APIService", Role::Hooks),
    ("networking.k8s.io", "NetworkPolicy", Role::Policy),
    ("cert-manager.io", "Certificate", Role::Certificate),
    ("rbac.authorization.k8s.io", "ClusterRole", Role::Permissions),
];

/// Nothing for a kind that is not checked. A misspelt one is an error, or it would pass unchecked.
pub fn role(api_version: &str, kind: &str) -> Result<Option<Role>> {
    ensure!(!kind.is_empty(), "it has no kind");
    ensure!(kind.is_ascii() && api_version.is_ascii(), "its kind or apiVersion is not in ASCII");
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let typed = kind.trim().to_lowercase();
    for (known_group, known, role) in KINDS {
        let is_like = strsim::damerau_levenshtein(&typed, &known.to_lowercase()) <= 1;
        // A custom resource's group has a dot, and its kinds may be called anything.
        let is_built_in =
            !group.contains('.') && !known_group.ends_with(".io") || group == known_group;
        if kind == known
            && (group == known_group || group == "extensions" || api_version.is_empty())
        {
            return Ok(Some(role));
        } else if is_like && is_built_in && !api_version.is_empty() {
            let of = if known_group.is_empty() { "the core group" } else { known_group };
            bail!("{api_version} has no such kind; there is {known} in {of}");
        }
    }
    Ok(None)
}

/// Whether text that does not parse may have been meant as one of these kinds.
pub fn may_be_in(text: &str) -> bool {
    let mut kinds = text.lines().filter_map(|line| line.strip_prefix("kind:")).peekable();
    kinds.peek().is_none()
        || kinds.any(|kind| {
            kind.contains("List") || KINDS.iter().any(|(_, known, _)| kind.contains(known))
        })
}
