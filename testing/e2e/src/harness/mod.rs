//! Runs scenarios. A scenario needs only [`prelude`].

mod answers;
mod app;
mod authority;
mod cluster;
pub mod demo;
mod incident;
mod programs;
pub mod recording;
pub mod runner;
mod scenario;
pub mod sinks;
mod stage;
mod table;
pub mod true_answer;
mod verdict;
mod webhook_rig;
mod without_agent;
mod world;

pub use scenario::Scenario;
pub use stage::Stage;

pub mod prelude {
    pub use anyhow::{Context, Result, ensure};
    pub use probelight_proto::v1::{Dial, Event, Incident, event::Detail};
    pub use serde_json::{Value, json};

    pub use super::{
        Scenario, Stage,
        answers::all_are_heard,
        app::*,
        authority::Authority,
        cluster::Object,
        incident::Answer,
        programs::{in_probelight, in_repository, lab, on_node, probelight, run},
        webhook_rig::{SERVE, WebhookRig},
        world::{Pod, Seen},
    };
}
