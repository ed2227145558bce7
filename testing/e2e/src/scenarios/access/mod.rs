//! Access to the aggregator over the network, with the cluster's own tokens.

pub(super) mod door;
mod markers;
mod python;
mod refusals;
mod secrets;

use crate::harness::prelude::*;

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("access-refusals", "strangers, and a team that looks next door", refusals::play).ci(),
        Scenario::new("access-markers", "secret words in a log line, a path, a DNS name and a probe's output", markers::play).alone().ci(),
        Scenario::new("access-python-subscriber", "the example follows, stops and resumes", python::play),
        Scenario::new("access-secrets-stay-out", "probes that carry tokens fail", secrets::stay_out),
        Scenario::new("access-ca-replaced", "the CA's Secret is deleted", secrets::ca_replaced).alone(),
    ]
}
