//! probelight in a pipeline, in a coding assistant, and in the hands of a team.

mod assistant;
mod team;
mod wait;

use crate::harness::prelude::*;

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("gate-bad", "twelve rollouts that cannot succeed", |s| wait::bad(s, "auto")),
        Scenario::new("gate-bad-without-agent", "the same, judged from the API server alone", |s| wait::bad(s, "api-server")).ci(),
        Scenario::new("gate-healthy", "near miss: nine rollouts that are slow or odd", |s| wait::healthy(s, "auto")).ci(),
        Scenario::new("gate-healthy-without-agent", "the same, judged from the API server alone", |s| wait::healthy(s, "api-server")),
        Scenario::new("gate-too-early", "rollouts that look well for a while", wait::too_early),
        Scenario::new("gate-timeout", "a readiness probe gets 503 until `wait` gives up", wait::timeout),
        Scenario::new("assistant", "PostgreSQL is scaled away, and Python's MCP client asks why", assistant::play).ci(),
        Scenario::new("team", "a team's program needs another team's, which crashes", team::play).alone().ci(),
    ]
}
