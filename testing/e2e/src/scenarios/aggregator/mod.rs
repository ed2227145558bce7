//! The aggregator's promises: its API, and a history that outlives pods, restarts and outages.

mod outage;
mod record;
mod released_values;

use crate::harness::prelude::*;

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("aggregator-grpcurl", "a crash, followed with grpcurl and kubectl describe", record::play).ci(),
        Scenario::new("aggregator-outage", "the aggregator, then the API server, stops in an incident", outage::play).alone(),
        Scenario::new("released-values", "none: the chart is upgraded with the last release's values", released_values::play).alone().ci(),
    ]
}
