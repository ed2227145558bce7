//! A claim, together with what is known of its StorageClass.

use probelight_proto::{Timestamp, v1::ClaimState};

use super::{
    inventory::Inventory,
    objects::{Key, Object, Resource},
};
use crate::placement::MOST_LISTED;

impl Inventory {
    /// With when it last changed. `knows_classes` if a class that is not here does not exist.
    pub(super) fn claim_state(
        &self,
        key: &Key,
        knows_classes: bool,
    ) -> Option<(ClaimState, Option<Timestamp>)> {
        let entry = self.get(Resource::PersistentVolumeClaims, key)?;
        let Object::Claim(own) = &entry.object else { return None };
        let mut state =
            ClaimState { claim: Some(key.to_ref("PersistentVolumeClaim")), ..(**own).clone() };
        let name = state.class_name.clone().unwrap_or_default();
        match self.get(Resource::StorageClasses, &Key::new("", &name)).map(|class| &class.object) {
            Some(Object::Class { provisioner }) => state.provisioner.clone_from(provisioner),
            _ if knows_classes => {
                state.lacks_class = !name.is_empty();
                let classes = self.all(Resource::StorageClasses).take(MOST_LISTED);
                state.other_classes = classes.map(|(key, _)| key.name.clone()).collect();
            }
            _ => {}
        }
        Some((state, entry.changed))
    }
}
