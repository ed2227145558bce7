//! Every scenario. To add one, write a function and register it in its family's `all`.

mod access;
mod aggregator;
mod clusters;
mod daily_work;
mod founding;
mod looks;
mod on_call;
mod peers;
mod pods;
mod probes;
mod services;
mod stories;
mod webhooks;
mod workloads;

use crate::harness::Scenario;

pub fn all() -> Vec<Scenario> {
    [
        founding::all(),
        probes::all(),
        pods::all(),
        workloads::all(),
        looks::all(),
        services::all(),
        stories::all(),
        peers::all(),
        webhooks::all(),
        access::all(),
        aggregator::all(),
        on_call::all(),
        daily_work::all(),
        clusters::all(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn no_two_scenarios_share_a_name() {
        let mut names = BTreeSet::new();
        for scenario in super::all() {
            assert!(names.insert(scenario.name), "{} is registered twice", scenario.name);
        }
    }
}
