//! PersistentVolumeClaims, and the PersistentVolumes that they may be bound to.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::api::resource::Quantity};
use probelight_proto::v1::{ClaimState, NearVolume, ObjectRef};

use crate::{Selector, placement, quantity::amount};

pub(crate) const KIND: &str = "PersistentVolumeClaim";
const CLASS_NOTE: &str = "volume.beta.kubernetes.io/storage-class";

/// What a claim asks for, or a volume offers.
#[derive(Default, PartialEq)]
struct Terms {
    size: Quantity,
    access_modes: Vec<String>,
    is_block: bool,
}

/// What is kept of a claim.
#[derive(PartialEq)]
pub struct Claim {
    /// Only what it says of itself is set.
    pub state: ClaimState,
    terms: Terms,
    selector: Option<Selector>,
}

/// What is kept of a volume.
#[derive(PartialEq)]
pub struct Volume {
    pub(crate) class_name: String,
    pub(crate) is_bound: bool,
    /// Its node affinity, in words.
    pub(crate) nodes: String,
    is_released: bool,
    /// Its `claimRef`.
    claim: Option<ObjectRef>,
    terms: Terms,
    labels: BTreeMap<String, String>,
}

impl Claim {
    pub(crate) fn of(object: &core::PersistentVolumeClaim) -> Self {
        let spec = object.spec.clone().unwrap_or_default();
        let size = spec.resources.and_then(|resources| resources.requests?.remove("storage"));
        let access_modes = spec.access_modes.unwrap_or_default();
        let asked = size.iter().map(|size| size.0.clone()).chain(access_modes.clone());
        let note = |key: &str| object.metadata.annotations.as_ref()?.get(key).cloned();
        let finalizers = object.metadata.finalizers.iter().flatten();
        let holding = finalizers.filter(|_| object.metadata.deletion_timestamp.is_some());
        let state = ClaimState {
            finalizers: holding.take(placement::MOST_LISTED).cloned().collect(),
            phase: object.status.clone().and_then(|status| status.phase).unwrap_or_default(),
            class_name: note(CLASS_NOTE).or(spec.storage_class_name),
            provisioner: note("volume.kubernetes.io/storage-provisioner").unwrap_or_default(),
            volume: spec.volume_name.unwrap_or_default(),
            request: asked.collect::<Vec<_>>().join(", "),
            ..Default::default()
        };
        let is_block = spec.volume_mode.as_deref() == Some("Block");
        Self {
            state,
            terms: Terms { size: size.unwrap_or_default(), access_modes, is_block },
            selector: spec.selector.as_ref().map(|selector| Some(selector).into()),
        }
    }
}

impl Volume {
    pub(crate) fn of(object: &core::PersistentVolume) -> Self {
        let spec = object.spec.clone().unwrap_or_default();
        let phase = object.status.as_ref().and_then(|status| status.phase.as_deref());
        let note = object.metadata.annotations.as_ref().and_then(|notes| notes.get(CLASS_NOTE));
        let required = spec.node_affinity.and_then(|affinity| affinity.required);
        let claim = spec.claim_ref.map(|claim| ObjectRef {
            kind: KIND.into(),
            namespace: claim.namespace.unwrap_or_default(),
            name: claim.name.unwrap_or_default(),
        });
        Self {
            class_name: note.cloned().or(spec.storage_class_name).unwrap_or_default(),
            nodes: placement::describe(required.iter().flat_map(placement::terms_of)),
            is_bound: phase == Some("Bound"),
            is_released: matches!(phase, Some("Released" | "Failed")),
            claim,
            terms: Terms {
                size: spec.capacity.and_then(|mut all| all.remove("storage")).unwrap_or_default(),
                access_modes: spec.access_modes.unwrap_or_default(),
                is_block: spec.volume_mode.as_deref() == Some("Block"),
            },
            labels: object.metadata.labels.clone().unwrap_or_default(),
        }
    }

    /// Whether it is, or was, set aside for a claim of this name.
    pub(crate) fn is_meant_for(&self, claim: &ObjectRef) -> bool {
        self.claim.as_ref() == Some(claim)
    }

    /// What keeps it from a claim, but for its nodes. Another claim is not named: it may be another tenant's.
    pub(crate) fn against(&self, name: &str, key: &ObjectRef, claim: &Claim) -> NearVolume {
        let (own, asked) = (&self.terms, &claim.terms);
        let is_anothers = self.claim.is_some() && !self.is_meant_for(key) && !self.is_released;
        let class = match self.class_name.as_str() {
            "" => "has no StorageClass".into(),
            class => format!("is of StorageClass \"{class}\""),
        };
        let mode = if own.is_block { "Block" } else { "Filesystem" };
        // A claim that names its volume is bound whatever its selector says.
        let selector = claim.selector.as_ref().filter(|_| claim.state.volume.is_empty());
        let obstacles = [
            is_anothers.then(|| "is taken by another claim".into()),
            (self.class_name != claim.state.class_name.as_deref().unwrap_or_default())
                .then_some(class),
            (amount(&own.size) < amount(&asked.size)).then(|| format!("has only {}", own.size.0)),
            (asked.access_modes.iter().any(|mode| !own.access_modes.contains(mode)))
                .then(|| format!("allows only {}", own.access_modes.join(" and "))),
            (own.is_block != asked.is_block).then(|| format!("has the volumeMode {mode}")),
            (selector.filter(|selector| !selector.matches(&self.labels)))
                .map(|selector| format!("does not match the claim's selector {selector}")),
        ];
        NearVolume {
            name: name.into(),
            is_released: self.is_released,
            obstacles: obstacles.into_iter().flatten().collect(),
        }
    }
}

#[cfg(test)]
#[test]
fn each_term_that_a_volume_does_not_meet_is_named() {
    use serde_json::{Value, json};
    let claim = Claim::of(&crate::object(json!({"spec": {
        "storageClassName": "local", "accessModes": ["ReadWriteMany"],
        "resources": {"requests": {"storage": "1Gi"}}, "selector": {"matchLabels": {"for": "db"}},
    }})));
    let obstacles = |field: &str, value: Value, labels: Value| {
        let mut spec = json!({"storageClassName": "local", "accessModes": ["ReadWriteMany"], "capacity": {"storage": "2G"}});
        spec[field] = value;
        let volume =
            Volume::of(&crate::object(json!({"metadata": {"labels": labels}, "spec": spec})));
        volume.against("a", &ObjectRef::new(KIND, "shop", "data"), &claim).obstacles.join("; ")
    };
    for (field, value, expected) in [
        ("claimRef", json!({"namespace": "shop", "name": "data"}), ""),
        ("claimRef", json!({"namespace": "bank", "name": "data"}), "is taken by another claim"),
        ("storageClassName", json!(null), "has no StorageClass"),
        ("capacity", json!({"storage": "1G"}), "has only 1G"),
        ("accessModes", json!(["ReadWriteOnce"]), "allows only ReadWriteOnce"),
        ("volumeMode", json!("Block"), "has the volumeMode Block"),
    ] {
        assert_eq!(obstacles(field, value, json!({"for": "db"})), expected);
    }
    assert_eq!(
        obstacles("volumeMode", json!(null), json!({})),
        "does not match the claim's selector for=db"
    );
}
