//! Replays what the lab recorded of each scenario through the diagnosis.
//! `cargo xtask scenario --record NAME` records a fixture again.

use std::fs;

use anyhow::Result;
use probelight_e2e::harness::fixture::{self, Fixture, story};

#[test]
fn every_recorded_scenario_gets_the_causes_and_links_that_it_got_live() -> Result<()> {
    let (mut replayed, mut differences) = (0, Vec::new());
    for file in fs::read_dir(fixture::folder())? {
        let file = file?.path();
        let mut fixture = Fixture::default();
        fixture.add(&fs::read_to_string(&file)?)?;
        let mut incidents = probelight_diagnosis::diagnose(fixture.events(), [], fixture.time());
        // A node's incident is in no namespace's export, unless the scenario waited for it.
        incidents.retain(|incident| {
            incident.subject.as_ref().is_some_and(|subject| subject.kind != "Node")
                || fixture.incidents.values().any(|live| live.subject == incident.subject)
        });
        let (live, again) = (story(fixture.incidents.values()), story(incidents.iter()));
        if live != again {
            differences
                .push(format!("{}\n  live:     {live:?}\n  replayed: {again:?}", file.display()));
        }
        replayed += 1;
    }
    assert!(replayed > 0, "there is no fixture");
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(())
}
