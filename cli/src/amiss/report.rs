//! What a look at a target found.

use probelight_report::{
    shell::shell_command,
    terminal::{Page, REMEDY},
};

use crate::cluster::ApiError;

#[derive(Default)]
pub struct Report {
    /// What follows the target's name in a sentence, such as "has 2 of 3 pods ready".
    pub state: String,
    /// It is not running as it is meant to.
    pub is_lacking: bool,
    pub items: Vec<Item>,
    /// What could not be read, a sentence each.
    pub not_seen: Vec<String>,
}

/// One thing that is amiss.
pub struct Item {
    pub label: &'static str,
    pub lines: Vec<String>,
    /// What would mend it, as arguments; may be empty.
    pub command: Vec<String>,
}

impl Report {
    /// `what` is what could not be looked at.
    pub(super) fn failed(what: &str, error: &ApiError) -> Self {
        let why = match error {
            ApiError::Forbidden(_) => "you may not read that".into(),
            other => other.to_string(),
        };
        Self { not_seen: vec![format!("{what}: {why}.")], ..Self::default() }
    }

    pub(super) fn note(&mut self, label: &'static str, lines: impl IntoIterator<Item = String>) {
        self.items.push(Item { label, lines: lines.into_iter().collect(), command: Vec::new() });
    }

    pub fn add(&mut self, other: Self) {
        self.items.extend(other.items);
        for sentence in other.not_seen {
            if !self.not_seen.contains(&sentence) {
                self.not_seen.push(sentence);
            }
        }
    }

    pub fn write_items(&self, page: &mut Page) {
        for Item { label, lines, command } in &self.items {
            page.field(label, lines);
            if !command.is_empty() {
                page.verbatim(REMEDY, &shell_command(command));
            }
        }
    }
}
