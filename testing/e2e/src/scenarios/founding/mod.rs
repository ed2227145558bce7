//! The five public incidents that probelight was made for.

mod nested_api;
mod no_endpoints;
mod nothing_installed;
mod probe_host;
mod reboot;

use crate::harness::prelude::*;

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("founding-1", "a console's one webhook backend exits at each start", no_endpoints::console).managed().ci(),
        Scenario::new("founding-2", "a nested API server cannot reach an aggregated API", nested_api::no_matches).alone().ci(),
        Scenario::new("founding-3", "a reboot takes a controller's CA file", reboot::no_node_joins).alone().ci(),
        Scenario::new("founding-4", "a liveness probe sets host: 127.0.0.1", probe_host::on_a_worker).ci(),
        Scenario::new("founding-4-one-node", "the same, where the node has that port open", probe_host::port_taken),
        Scenario::new("founding-5", "both replicas behind three webhooks crash-loop", no_endpoints::node_pools).managed().ci(),
        Scenario::new("nothing-installed", "incidents 1, 4 and 5, with the chart uninstalled", nothing_installed::play).managed().long(10),
    ]
}
