//! No rule quotes a program in a sentence that a reader without the right to its log gets.

use std::collections::BTreeSet;

use probelight_diagnosis::program_text;
use probelight_proto::v1::{Event, event::Detail};
use serde_json::json;

use crate::{REPLAYS, Replay};

/// The paths and dotted names in what a container logged, and all that a second look saw it ask for.
fn words_of_program(event: &Event) -> Vec<String> {
    let lines = match &event.detail {
        Some(Detail::Exit(exit)) => &exit.log_lines[..],
        Some(Detail::LogTail(tail)) => &tail.lines[..],
        _ => &[],
    };
    let is_in_name = |letter: char| letter.is_alphanumeric() || "./_-".contains(letter);
    let words = lines.iter().flat_map(|line| line.split(move |letter| !is_in_name(letter)));
    let names = words.map(|word| word.trim_matches('.')).filter(|word| {
        word.contains(['/', '.']) && word.chars().filter(char::is_ascii_alphabetic).count() > 5
    });
    let paths = event.look().into_iter().flat_map(|look| &look.calls).map(|call| &*call.path);
    let looked_up = event.look().into_iter().flat_map(|look| &look.lookups).map(|it| &*it.name);
    names.chain(paths).chain(looked_up).map(String::from).collect()
}

#[test]
fn nothing_that_only_a_log_or_a_look_holds_is_left_once_withheld() {
    let (mut quoted, mut leaks) = (0, BTreeSet::new());
    for Replay { name, recording, timeline } in REPLAYS.iter() {
        let mut events = recording.events();
        let mut private: BTreeSet<_> = events.iter().flat_map(words_of_program).collect();
        events.iter_mut().for_each(Event::withhold_program_text);
        let public = json!(events).to_string();
        private.retain(|word| !public.contains(word));
        for (_, incident) in &timeline.revisions {
            let mut incident = incident.clone();
            let summary = incident.cause.clone().unwrap_or_default().summary;
            quoted += private.iter().filter(|word| summary.contains(*word)).count();
            program_text::withhold(&mut incident);
            let shown = json!(incident).to_string();
            let left = private.iter().filter(|word| shown.contains(*word));
            leaks.extend(left.map(|word| format!("{name}: {word}")));
        }
    }
    assert!(quoted > 0, "no recording quotes its program");
    assert_eq!(leaks, BTreeSet::new());
}
