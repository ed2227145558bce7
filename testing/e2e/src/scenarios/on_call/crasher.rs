//! A workload that crashes for as long as it exists.

use crate::harness::prelude::*;

pub fn crasher(name: &str, mute: &str) -> Value {
    let app = App::new(name, &["sleep 1", "log out of widgets", "exit 3"]);
    with(app, json!({"metadata": {"annotations": {"probelight/mute": mute}}}))
}
