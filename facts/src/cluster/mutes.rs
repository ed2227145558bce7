//! The mutes in force. One outlives its object, whose incidents stay open for a while after it.

use std::collections::BTreeMap;

use probelight_proto::{
    Timestamp,
    v1::{Cause, ObjectRef, Subject},
};

use super::objects::{Key, Resource, Seen};
use crate::Mute;

/// Beyond this many mutes of deleted objects, that of the earliest deletion is forgotten.
pub const MAX_OUTLIVED_MUTES: usize = 10_000;
const STORED_VERSION: u32 = 1;

type Place = (Resource, Key);

#[derive(Default)]
pub struct Mutes {
    annotations: BTreeMap<Place, Annotation>,
    outlived: BTreeMap<Place, Outlived>,
    /// Rises with every change.
    revision: u64,
    forgotten: u64,
}

/// That of an object which exists.
#[derive(PartialEq)]
struct Annotation {
    uid: String,
    /// Or why it cannot be read.
    mute: Result<Mute, &'static str>,
}

/// The mute of an object that was deleted.
struct Outlived {
    mute: Mute,
    /// When another object took its name. What fails after that is the new object.
    replaced: Option<Timestamp>,
    /// The revision at which it was deleted.
    deleted: u64,
}

/// The mutes as one aggregator leaves them for the next. Those of objects that exist are among
/// them, since an object may be deleted while no aggregator runs.
#[derive(Clone, PartialEq, prost::Message)]
pub struct StoredMutes {
    #[prost(uint32, tag = "1")]
    version: u32,
    /// Those of deleted objects are in the order of their deletion.
    #[prost(message, repeated, tag = "2")]
    mutes: Vec<StoredMute>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct StoredMute {
    #[prost(message, required, tag = "1")]
    object: ObjectRef,
    #[prost(message, required, tag = "2")]
    mute: Mute,
    /// Absent once the object is deleted.
    #[prost(string, optional, tag = "3")]
    uid: Option<String>,
    #[prost(message, optional, tag = "4")]
    replaced: Option<Timestamp>,
}

impl Mutes {
    /// Takes in an object as it is now.
    pub(super) fn observe(&mut self, resource: Resource, seen: &Seen) {
        let place = (resource, seen.key.clone());
        if self.annotations.get(&place).is_some_and(|earlier| earlier.uid != seen.uid) {
            self.outlive(&place);
        }
        if let Some(outlived) = self.outlived.get_mut(&place)
            && outlived.replaced.is_none()
        {
            outlived.replaced = Some(seen.created.unwrap_or_default());
            self.revision += 1;
        }
        let annotation = seen.mute.clone().map(|mute| Annotation { uid: seen.uid.clone(), mute });
        self.revision += u64::from(self.annotations.get(&place) != annotation.as_ref());
        match annotation {
            Some(annotation) => self.annotations.insert(place, annotation),
            None => self.annotations.remove(&place),
        };
    }

    /// The object here was deleted.
    pub(super) fn outlive(&mut self, place: &Place) {
        if let Some(Annotation { mute: Ok(mute), .. }) = self.annotations.remove(place) {
            self.keep_outlived(place.clone(), mute, None);
        }
    }

    /// Takes in a whole listing: the objects of a resource that do not exist were deleted.
    pub(super) fn outlive_missing(&mut self, resource: Resource, exists: impl Fn(&Place) -> bool) {
        let places = self.annotations.keys().filter(|place| place.0 == resource);
        let missing: Vec<_> = places.filter(|place| !exists(place)).cloned().collect();
        missing.iter().for_each(|place| self.outlive(place));
    }

    fn keep_outlived(&mut self, place: Place, mute: Mute, replaced: Option<Timestamp>) {
        self.revision += 1;
        self.outlived.insert(place, Outlived { mute, replaced, deleted: self.revision });
        if self.outlived.len() > MAX_OUTLIVED_MUTES {
            let earliest = self.outlived.values().map(|outlived| outlived.deleted).min();
            self.outlived.retain(|_, outlived| Some(outlived.deleted) != earliest);
            self.forgotten += 1;
        }
    }

    pub(super) fn forget_ended(&mut self, now: Timestamp) {
        let before = self.outlived.len();
        self.outlived.retain(|_, outlived| !outlived.mute.is_over(now));
        self.revision += u64::from(self.outlived.len() < before);
    }

    pub fn is_empty(&self) -> bool {
        self.annotations.is_empty() && self.outlived.is_empty()
    }

    /// Differs after any change.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// How many mutes of deleted objects were forgotten before their end.
    pub fn forgotten(&self) -> u64 {
        self.forgotten
    }

    /// Every existing object that has the annotation.
    pub fn annotations(&self) -> impl Iterator<Item = (ObjectRef, &Result<Mute, &'static str>)> {
        self.annotations.iter().map(|(place, annotation)| (object_at(place), &annotation.mute))
    }

    /// Until when the subject or its namespace mutes an incident, which may be in the past.
    pub fn until(
        &self,
        subject: &Subject,
        cause: &Cause,
        last_failure: Option<Timestamp>,
    ) -> Option<Timestamp> {
        let own = Resource::of_kind(&subject.kind)
            .map(|resource| (resource, Key::new(&subject.namespace, &subject.name)));
        let namespace = (Resource::Namespaces, Key::new("", &subject.namespace));
        let is_of_deleted_object = |outlived: &&Outlived| match (outlived.replaced, last_failure) {
            (None, _) => true,
            (Some(replaced), Some(last_failure)) => last_failure < replaced,
            (Some(_), None) => false,
        };
        let mutes = own.iter().chain([&namespace]).flat_map(|place| {
            let present = self.annotations.get(place).and_then(|found| found.mute.as_ref().ok());
            let outlived = self.outlived.get(place).filter(is_of_deleted_object);
            present.into_iter().chain(outlived.map(|outlived| &outlived.mute))
        });
        mutes.filter_map(|mute| mute.until(cause)).max()
    }

    pub fn to_stored(&self) -> StoredMutes {
        let present = self.annotations.iter().filter_map(|(place, annotation)| {
            let (mute, uid) = (annotation.mute.clone().ok()?, Some(annotation.uid.clone()));
            Some(StoredMute { object: object_at(place), mute, uid, replaced: None })
        });
        let mut outlived: Vec<_> = self.outlived.iter().collect();
        outlived.sort_by_key(|(_, outlived)| outlived.deleted);
        let outlived = outlived.into_iter().map(|(place, outlived)| StoredMute {
            object: object_at(place),
            mute: outlived.mute.clone(),
            uid: None,
            replaced: outlived.replaced,
        });
        StoredMutes { version: STORED_VERSION, mutes: present.chain(outlived).collect() }
    }
}

impl From<StoredMutes> for Mutes {
    /// What a later release stored is passed over: the watches bring the annotations back.
    fn from(stored: StoredMutes) -> Self {
        let mut mutes = Self::default();
        if stored.version != STORED_VERSION {
            return mutes;
        }
        for StoredMute { object, mute, uid, replaced } in stored.mutes {
            let Some(resource) = Resource::of_kind(&object.kind) else { continue };
            let place = (resource, Key::from(&object));
            match uid {
                Some(uid) => {
                    _ = mutes.annotations.insert(place, Annotation { uid, mute: Ok(mute) })
                }
                None => mutes.keep_outlived(place, mute, replaced),
            }
        }
        mutes
    }
}

fn object_at((resource, key): &Place) -> ObjectRef {
    key.to_ref(resource.kind())
}
