//! `--anonymize`: one set of aliases for as long as the server runs, so that a caller can ask on by them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use probelight_diagnosis::cause::Code;
use probelight_proto::v1::{Event, Incident};
use probelight_report::{anonymize::Anonymizer, export::Item, words};
use serde::Deserialize as _;
use serde_json::Value;

use super::{command::Printed, items::parse};
use crate::changes::Change;

pub struct Privacy(Option<Mutex<Anonymizer>>);

impl Privacy {
    pub fn new(anonymize: bool) -> Self {
        Self(anonymize.then(Mutex::default))
    }

    fn anonymizer(&self) -> Option<MutexGuard<'_, Anonymizer>> {
        Some(self.0.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn reveal(&self, text: String) -> String {
        self.anonymizer().map(|anonymizer| anonymizer.reveal(&text)).unwrap_or(text)
    }

    /// In free text a name cannot be told from a word, so none of it is passed on.
    pub fn error(&self, text: &str) -> String {
        match self.0 {
            None => words::shorten(text, 1_000),
            Some(_) => {
                "probelight could not answer, and --anonymize withholds why. The user sees it \
                        by running the same command."
                    .into()
            }
        }
    }

    pub fn notes(&self, printed: &Printed) -> Vec<String> {
        let note = match printed {
            _ if self.0.is_none() => return printed.notes.clone(),
            Printed { knows_nothing: true, .. } => "Nothing is known of that target or namespace.",
            Printed { notes, .. } if notes.is_empty() => return Vec::new(),
            _ => {
                "--anonymize withholds the notes on what else is amiss or was not seen, so an empty list is no all-clear."
            }
        };
        vec![note.into()]
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// An incident's sentences hold names that only its events show to be names. This learns those from
    /// an export, and says whether it held any event.
    pub fn learn_export(&self, records: Vec<Value>) -> bool {
        let Some(mut anonymizer) = self.anonymizer() else { return true };
        let mut has_learnt = false;
        for event in
            records.iter().filter_map(|record| Event::deserialize(record.get("event")?).ok())
        {
            has_learnt |= anonymizer.learn(&Item::Event(event.into())).is_ok();
        }
        has_learnt
    }

    pub fn incidents(&self, incidents: Vec<Incident>) -> Result<Vec<Incident>, String> {
        let Some(mut anonymizer) = self.anonymizer() else { return Ok(incidents) };
        let items: Vec<_> = incidents.into_iter().map(|it| Item::Incident(it.into())).collect();
        let failed = |_| "the answer cannot be anonymized";
        items.iter().try_for_each(|item| anonymizer.learn(item)).map_err(failed)?;
        let mut hidden = Vec::new();
        for item in items {
            if let Item::Incident(incident) = anonymizer.hide(item).map_err(failed)? {
                hidden.push(*incident);
            }
        }
        Ok(hidden)
    }

    pub fn messages(&self, message: &str, mut lines: Vec<Value>) -> Vec<Value> {
        if let Some(mut anonymizer) = self.anonymizer() {
            lines.iter_mut().for_each(|line| anonymizer.learn_in(message, line));
            lines.iter_mut().for_each(|line| anonymizer.hide_in(message, line));
        }
        lines
    }

    /// A finding has the fields of an incident, and a file. No event stands beside it from which the
    /// names in its sentences could be learnt, so those go, and its code says what is wrong.
    pub fn findings(&self, lines: Vec<Value>) -> Vec<Value> {
        let mut lines = self.messages("Incident", lines);
        for line in lines.iter_mut().filter(|_| self.0.is_some()) {
            line["cause"]["summary"] = "Withheld by --anonymize.".into();
            (line["fix"], line["file"]) = (serde_json::json!({}), Value::Null);
        }
        lines
    }

    pub fn changes(&self, mut lines: Vec<Value>) -> Result<Vec<Change>, String> {
        if let Some(mut anonymizer) = self.anonymizer() {
            lines.iter_mut().for_each(|line| anonymizer.learn_in("ObjectRef", &mut line["object"]));
            for line in &mut lines {
                anonymizer.hide_in("ObjectRef", &mut line["object"]);
                let manager = line["manager"].as_str().unwrap_or_default().to_owned();
                line["manager"] = anonymizer.hide_words(&manager).into();
                // Only a rollout, which has no manager, is told in words that hold names.
                if manager.is_empty() {
                    line["what"] = "a new revision was rolled out".into();
                }
            }
        }
        parse(lines)
    }
}

/// For an incident whose events are not at hand: only what its code means.
pub fn without_sentences(incident: &mut Incident) {
    (incident.evidence, incident.fix) = Default::default();
    if let Some(cause) = &mut incident.cause {
        cause.summary = Code::parse(&cause.code).unwrap_or_default().meaning().into();
    }
}
