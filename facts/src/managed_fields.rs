//! Who last wrote a part of an object, and when.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use probelight_proto::v1::TemplateChange;

/// The latest write by a manager that owns any of these fields, given as JSON pointers.
pub(crate) fn latest_write(meta: &ObjectMeta, paths: &[&str]) -> Option<TemplateChange> {
    latest_edit(meta.managed_fields.iter().flatten().filter(|edit| {
        let mut owned = edit.fields_v1.iter();
        owned.any(|fields| paths.iter().any(|path| fields.0.pointer(path).is_some()))
    }))
}

pub(crate) fn latest_edit<'a>(
    edits: impl Iterator<Item = &'a ManagedFieldsEntry>,
) -> Option<TemplateChange> {
    let change = |edit: &ManagedFieldsEntry| TemplateChange {
        time: edit.time.as_ref().map(crate::timestamp),
        manager: edit.manager.clone().unwrap_or_default(),
        ..Default::default()
    };
    edits.map(change).max_by_key(|change| change.time)
}
