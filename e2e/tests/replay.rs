//! Replays what the lab recorded of each scenario through the diagnosis.
//! `cargo xtask scenario --record NAME` records a fixture again.

use std::fs;

use anyhow::Result;
use probelight_e2e::harness::fixture::{self, Fixture, story};
use probelight_proto::v1::{Event, event::Detail};
use probelight_report::{anonymize::Anonymizer, export::Item};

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

#[test]
fn anonymizing_changes_no_cause_that_does_not_rest_on_a_log() -> Result<()> {
    let mut differences = Vec::new();
    for file in fs::read_dir(fixture::folder())? {
        let (file, mut fixture) = (file?.path(), Fixture::default());
        fixture.add(&fs::read_to_string(&file)?)?;
        let mut events = fixture.events();
        for event in &mut events {
            if let Some(Detail::Exit(exit)) = &mut event.detail {
                exit.log_withheld |= !std::mem::take(&mut exit.log_lines).is_empty();
            }
        }
        let causes = |events: &[Event]| {
            let incidents = probelight_diagnosis::diagnose(events, [], fixture.time());
            let mut codes: Vec<_> =
                incidents.into_iter().filter_map(|it| it.cause).map(|it| it.code).collect();
            codes.sort();
            codes
        };
        let (plain, hidden) = (causes(&events), causes(&anonymized(events)?));
        if plain != hidden {
            differences.push(format!("{}: {plain:?} became {hidden:?}", file.display()));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(())
}

fn anonymized(events: Vec<Event>) -> Result<Vec<Event>> {
    let items: Vec<_> = events.into_iter().map(|event| Item::Event(event.into())).collect();
    let (mut anonymizer, mut hidden) = (Anonymizer::default(), Vec::new());
    items.iter().try_for_each(|item| anonymizer.learn(item))?;
    for item in items {
        if let Item::Event(event) = anonymizer.hide(item)? {
            hidden.push(*event);
        }
    }
    Ok(hidden)
}
