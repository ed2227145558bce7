//! Turns a cluster's objects into events. The aggregator feeds it from watches, and the CLI from
//! lists. It does no I/O and reads no clock.

mod apis;
mod claim_state;
mod enrich;
mod headless;
mod inventory;
mod journal;
mod mutes;
mod node_fit;
pub mod objects;
mod pod_events;
mod pods;
mod recorder;
mod resource;
mod service_history;
mod service_state;
mod snapshot;
mod watch_list;
mod workload_status;

use ring::digest::{Context, SHA256};

pub use self::{
    enrich::dialled_services,
    inventory::Inventory,
    journal::{STATE_KINDS, state_name},
    mutes::{MAX_OUTLIVED_MUTES, Mutes, StoredMutes},
    objects::{Key, Object, Resource, Seen},
    recorder::{Change, Recorder, Step, WatchState},
    service_state::selects,
    snapshot::Snapshot,
    watch_list::Hosts,
};

/// An event's ID, from the parts that make it the fact that it is.
pub fn id<const N: usize>(parts: [impl AsRef<[u8]>; N]) -> String {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(&part.as_ref().len().to_le_bytes());
        hash.update(part.as_ref());
    }
    hash.finish().as_ref()[..12].iter().map(|byte| format!("{byte:02x}")).collect()
}
