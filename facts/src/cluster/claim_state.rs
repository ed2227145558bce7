//! A claim, together with what is known of its StorageClass and of the volumes.

use probelight_proto::{
    Timestamp,
    v1::{ClaimState, NearVolume},
};

use super::{
    inventory::Inventory,
    objects::{Key, Object, Resource},
};
use crate::{
    claim::{Claim, KIND},
    placement::MOST_LISTED,
};

impl Inventory {
    /// With when it last changed. `knows_classes` if a class that is not here does not exist.
    pub(super) fn claim_state(
        &self,
        key: &Key,
        knows_classes: bool,
    ) -> Option<(ClaimState, Option<Timestamp>)> {
        let entry = self.get(Resource::PersistentVolumeClaims, key)?;
        let Object::Claim(own) = &entry.object else { return None };
        let mut state = ClaimState { claim: Some(key.to_ref(KIND)), ..own.state.clone() };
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
        if state.phase == "Pending" && (state.is_served_by_hand() || !state.volume.is_empty()) {
            state.near_volume = self.near_volume(key, own, state.lacks_class);
        }
        Some((state, entry.changed))
    }

    /// The node affinity of the volume that this claim is bound to, if that has one.
    pub(super) fn volume_nodes(&self, claim: &Key) -> Option<String> {
        let Object::Claim(claim) = &self.get(Resource::PersistentVolumeClaims, claim)?.object
        else {
            return None;
        };
        match &self.get(Resource::PersistentVolumes, &Key::new("", &claim.state.volume))?.object {
            Object::Volume(volume) if !volume.nodes.is_empty() => Some(volume.nodes.clone()),
            _ => None,
        }
    }

    /// `None` also if a volume fits, and only its nodes or a moment's delay keep it from the claim.
    fn near_volume(&self, key: &Key, claim: &Claim, lacks_class: bool) -> Option<NearVolume> {
        let (named, class) = (&claim.state.volume, claim.state.class_name.as_deref());
        let key = &key.to_ref(KIND);
        let candidates = self.all(Resource::PersistentVolumes).filter_map(|(own, entry)| {
            let Object::Volume(volume) = &entry.object else { return None };
            let is_candidate = if named.is_empty() { !volume.is_bound } else { own.name == *named };
            let near = is_candidate.then(|| volume.against(&own.name, key, claim))?;
            let distance = near.obstacles.len() + usize::from(near.is_released);
            let is_alike = volume.class_name == class.unwrap_or_default();
            // One of another class, which does not fit in other ways either, is for someone else.
            (is_alike || distance == 1 && !lacks_class || !named.is_empty())
                .then(|| ((distance > 0, !volume.is_meant_for(key), !is_alike, distance), near))
        });
        let ((has_obstacle, ..), near) = candidates.min_by_key(|(rank, _)| *rank)?;
        has_obstacle.then_some(near)
    }
}
