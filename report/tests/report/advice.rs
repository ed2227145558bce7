//! A next step is never called a fix, and what was only seen is marked so, in every format.

use probelight_proto::v1::{Evidence, Fix, FixKind};
use probelight_report::{
    anonymize::Anonymizer,
    export::Item,
    html, markdown, phrases,
    terminal::{self, Look},
};

use crate::sample::{Sample, at};

fn formats(sample: &Sample) -> [String; 3] {
    let postmortem = sample.postmortem();
    let story = &postmortem.stories[0];
    let terminal = terminal::story(story, &story.links, at(120), Look::default());
    [terminal, markdown::document(&postmortem), html::document(&postmortem)]
}

fn alone() -> Sample {
    let mut sample = Sample::new();
    sample.incidents.truncate(1);
    sample
}

#[test]
fn a_next_step_says_that_the_reason_is_not_known() {
    let mut sample = alone();
    for (kind, is_fix) in [(FixKind::NextStep, false), (FixKind::Remedy, true)] {
        sample.incidents[0].fix.as_mut().unwrap().set_kind(kind);
        for text in formats(&sample) {
            assert_eq!((text.contains("Fix"), text.contains("Next step")), (is_fix, !is_fix));
            assert_eq!(text.contains("reason is not known"), !is_fix, "{text}");
        }
    }
}

#[test]
fn stored_advice_is_a_fix_only_if_its_command_changes_something() {
    for (command, label) in
        [("kubectl patch", "Fix"), ("kubectl describe node/a", "Advice"), ("", "Advice")]
    {
        let command = command.split_whitespace().map(String::from).collect();
        assert_eq!(phrases::fix_label(&Fix { command, ..Fix::default() }), label);
    }
}

#[test]
fn what_was_seen_follows_a_heading_that_says_so() {
    let mut sample = alone();
    assert!(formats(&sample).iter().all(|text| !text.contains(phrases::SEEN)));
    sample.incidents[0].seen = vec![Evidence { text: "a long wait".into(), ..Default::default() }];
    for text in formats(&sample) {
        assert!(text.split_once(phrases::SEEN).unwrap().1.contains("a long wait"), "{text}");
    }
}

#[test]
fn what_was_seen_is_anonymized_with_no_event_to_learn_from() {
    let mut incident = alone().incidents.remove(0);
    let line =
        |text: &str, quotes_program| Evidence { text: text.into(), quotes_program, time: None };
    incident.seen = vec![
        line("it waited for Service bank/teller (10.9.8.7:6379)", false),
        line("openat(/data/smith.csv) failed", true),
        line("its look-up of \"jones.example\" failed", true),
    ];
    let (item, mut anonymizer) = (Item::Incident(incident.into()), Anonymizer::default());
    anonymizer.learn(&item).unwrap();
    let hidden = format!("{:?}", anonymizer.hide(item).unwrap());
    assert!(hidden.contains("it waited for Service"), "{hidden}");
    for secret in ["bank", "teller", "10.9.8.7", "smith", "jones"] {
        assert!(!hidden.contains(secret), "{secret} in {hidden}");
    }
}
