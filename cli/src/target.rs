//! What a person names: `deploy/cart`, `webhook/NAME`, a bare name or an incident id.

use std::{fmt, str::FromStr};

use probelight_diagnosis::STORM_KINDS;
use probelight_proto::v1::{Filter, Incident, ObjectRef, Subject};
use probelight_report::{story::Parts, words};

/// Kinds by the other names that kubectl or people have for them.
const KINDS: [(&str, &[&str]); 15] = [
    ("Pod", &["po"]),
    ("Deployment", &["deploy"]),
    ("StatefulSet", &["sts"]),
    ("DaemonSet", &["ds"]),
    ("ReplicaSet", &["rs"]),
    ("Job", &[]),
    ("CronJob", &["cj"]),
    ("PersistentVolumeClaim", &["pvc"]),
    ("PodDisruptionBudget", &["pdb"]),
    ("Service", &["svc"]),
    ("Ingress", &["ing", "ingresses"]),
    ("Node", &["no"]),
    ("APIService", &[]),
    ("Incident", &[]),
    (
        "Webhook",
        &[
            "validatingwebhookconfiguration",
            "mutatingwebhookconfiguration",
            "customresourcedefinition",
            "crd",
        ],
    ),
];
/// Fewer characters of an id would too often match by chance.
const SHORTEST_ID: usize = 4;

/// An empty field matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

/// The kind that a word such as `deploy`, `Pods` or `deployment.apps` stands for.
pub fn known_kind(word: &str) -> Option<&'static str> {
    let word = word.split('.').next().unwrap_or_default().to_lowercase();
    let is = |name: &str| [&*word, word.trim_end_matches('s')].contains(&&*name.to_lowercase());
    let found = KINDS.iter().find(|(kind, others)| is(kind) || others.iter().any(|name| is(name)));
    found.map(|(kind, _)| *kind)
}

/// Whether an object can have this name. One with other characters must not go into a URL or a selector.
pub fn is_name(name: &str) -> bool {
    name.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-:".contains(letter))
        && name != ".."
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<_> = text.split('/').collect();
        let (kind, namespace, name) = match parts[..] {
            _ if parts.contains(&"") => None,
            [name] => Some(("", "", name)),
            [kind, name] => Some((kind, "", name)),
            [kind, namespace, name] => Some((kind, namespace, name)),
            _ => None,
        }
        .ok_or_else(|| format!("{text:?} is not KIND/NAME, a name or an incident id"))?;
        Ok(Self::new(known_kind(kind).unwrap_or(kind), namespace, name))
    }
}

/// As it would be typed, less the namespace.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&words::qualified(&self.kind.to_lowercase(), &self.name))
    }
}

impl Target {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn of(object: &ObjectRef) -> Self {
        Self::new(&object.kind, &object.namespace, &object.name)
    }

    pub fn is_hook(&self) -> bool {
        matches!(&*self.kind, "Webhook" | "APIService")
    }

    pub fn has_no_namespace(&self) -> bool {
        self.is_hook() || self.kind == "Incident" || STORM_KINDS.contains(&&*self.kind)
    }

    /// The same in this namespace, unless it has its own or can have none.
    pub fn within(&self, namespace: Option<&str>) -> Self {
        match namespace.filter(|_| self.namespace.is_empty() && !self.has_no_namespace()) {
            Some(namespace) => Self::new(&self.kind, namespace, &self.name),
            None => self.clone(),
        }
    }

    /// "deployment/cart in namespace shop".
    pub fn describe(&self) -> String {
        match &*self.namespace {
            "" => self.to_string(),
            namespace => format!("{self} in namespace {namespace}"),
        }
    }

    pub fn subject(&self) -> Subject {
        let Self { kind, namespace, name } = self.clone();
        Subject { kind, namespace, name, ..Default::default() }
    }

    /// Narrows a filter to this target.
    pub fn narrow(&self, mut filter: Filter) -> Filter {
        match &*self.kind {
            "Pod" => filter.pods.push(self.name.clone()),
            "Node" => filter.nodes.push(self.name.clone()),
            "Incident" => filter.incident_ids.push(self.name.clone()),
            _ if self.is_hook() => filter.hooks.push(self.name.clone()),
            _ => filter.subjects.push(self.subject()),
        }
        if !self.namespace.is_empty() || self.has_no_namespace() {
            filter.namespaces = Some(self.namespace.clone()).into_iter().collect();
            filter.namespaces.retain(|namespace| !namespace.is_empty());
        }
        filter
    }

    pub fn is(&self, kind: &str, namespace: &str, name: &str) -> bool {
        name == self.name
            && (self.kind.is_empty() || self.kind.eq_ignore_ascii_case(kind))
            && (self.namespace.is_empty() || namespace.is_empty() || self.namespace == namespace)
    }

    /// Whether this is the incident's id, or the start of it.
    pub fn is_id_of(&self, incident: &Incident) -> bool {
        matches!(&*self.kind, "" | "Incident")
            && (incident.id == self.name
                || self.name.len() >= SHORTEST_ID && incident.id.starts_with(&self.name))
    }

    /// Whether the incident happened to this, involves it, or keeps it from making pods.
    pub fn is_in(&self, incident: &Incident) -> bool {
        Self::all_in(incident).any(|it| self.is(&it.kind, &it.namespace, &it.name))
            || self.kind == "Node" && incident.nodes.contains(&self.name)
    }

    /// Every target that leads to this incident.
    pub fn all_in(incident: &Incident) -> impl Iterator<Item = Self> {
        let subject = incident.subject();
        let blocked = incident.impact.iter().flat_map(|impact| &impact.blocked_workloads);
        let pods = incident.pods.iter().map(|pod| match pod.split_once('/') {
            Some((namespace, name)) => Self::new("Pod", namespace, name),
            None => Self::new("Pod", &subject.namespace, pod),
        });
        std::iter::once(Self::new(&subject.kind, &subject.namespace, &subject.name))
            .chain(blocked.map(|it| Self::new(&it.kind, &it.namespace, &it.name)))
            .chain(pods)
            .chain(incident.webhooks.iter().map(|name| Self::new("Webhook", "", name)))
            .chain(incident.api_services.iter().map(|name| Self::new("APIService", "", name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_read_as_kubectl_reads_them() {
        for text in ["deploy/cart", "Deployments/cart", "deployment.apps/cart"] {
            assert_eq!(text.parse(), Ok(Target::new("Deployment", "", "cart")), "{text}");
        }
        assert_eq!("sts/shop/db".parse(), Ok(Target::new("StatefulSet", "shop", "db")));
        assert_eq!("rollout/cart".parse(), Ok(Target::new("rollout", "", "cart")));
        assert!("deploy/".parse::<Target>().is_err());
    }
}
