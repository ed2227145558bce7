//! PersistentVolumeClaims.

use k8s_openapi::api::core::v1 as core;
use probelight_proto::v1::ClaimState;

/// What a claim says of itself.
pub(crate) fn claim(object: &core::PersistentVolumeClaim) -> ClaimState {
    let spec = object.spec.clone().unwrap_or_default();
    let size = spec.resources.and_then(|resources| resources.requests?.remove("storage"));
    let asked = size.map(|size| size.0).into_iter().chain(spec.access_modes.unwrap_or_default());
    let note = |key: &str| object.metadata.annotations.as_ref()?.get(key).cloned();
    ClaimState {
        phase: object.status.clone().and_then(|status| status.phase).unwrap_or_default(),
        class_name: note("volume.beta.kubernetes.io/storage-class").or(spec.storage_class_name),
        provisioner: note("volume.kubernetes.io/storage-provisioner").unwrap_or_default(),
        volume: spec.volume_name.unwrap_or_default(),
        request: asked.collect::<Vec<_>>().join(", "),
        ..Default::default()
    }
}
