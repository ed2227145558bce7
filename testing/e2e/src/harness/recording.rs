//! A scenario's export, cut down so that its diagnosis can be replayed without a lab.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use probelight_proto::{
    Timestamp,
    upgrade::Upgrade as _,
    v1::{Cause, Event, ExportFooter, ExportHeader, ExportRecord, Incident, export_record::Record},
};

use super::incident::Answer;

#[derive(Default)]
pub struct Recording {
    header: ExportHeader,
    pub incidents: BTreeMap<String, Incident>,
    events: BTreeMap<String, Event>,
}

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("recordings")
}

impl Recording {
    /// Adds an export's content.
    pub fn add(&mut self, export: &str) -> Result<()> {
        for line in export.lines() {
            match serde_json::from_str::<ExportRecord>(line)?.record {
                Some(Record::Header(header)) => {
                    self.header = ExportHeader { incident_id: String::new(), ..header };
                }
                Some(Record::Incident(incident)) => {
                    self.incidents.insert(incident.id.clone(), incident);
                }
                Some(Record::Event(mut event)) => {
                    event.upgrade();
                    self.events.insert(event.id.clone(), event);
                }
                Some(Record::Footer(_)) | None => {}
            }
        }
        Ok(())
    }

    pub fn time(&self) -> Timestamp {
        self.header.time.unwrap_or_default()
    }

    pub fn events(&self) -> Vec<Event> {
        let mut events: Vec<Event> = self.events.values().cloned().collect();
        events.sort_by_key(Event::at);
        events
    }

    /// Keeps of each incident only what a replay must give again, so that rewording changes no recording.
    pub fn cut_down(mut self) -> Self {
        let start =
            self.events.values().filter(|event| !event.namespace.is_empty()).map(Event::at).min();
        self.events.retain(|_, event| event.kind() != "gap" || Some(event.at()) >= start);
        self.incidents.retain(|_, incident| incident.merged_into.is_empty());
        for incident in self.incidents.values_mut() {
            *incident = Incident {
                id: incident.id.clone(),
                subject: incident.subject.clone(),
                cause: Some(Cause { code: incident.code().into(), ..Cause::default() }),
                caused_by: incident.caused_by.clone(),
                ..Incident::default()
            };
        }
        self
    }

    pub fn save(&self, file: &Path) -> Result<()> {
        let (incidents, events) = (self.incidents.len() as u64, self.events.len() as u64);
        let records = [Record::Header(self.header.clone())]
            .into_iter()
            .chain(self.incidents.values().cloned().map(Record::Incident))
            .chain(self.events().into_iter().map(Record::Event))
            .chain([Record::Footer(ExportFooter { incidents, events })]);
        let mut text = String::new();
        for record in records {
            text += &serde_json::to_string(&ExportRecord { record: Some(record) })?;
            text.push('\n');
        }
        fs::create_dir_all(file.parent().context("no folder")?)?;
        fs::write(file, text).with_context(|| format!("writing {}", file.display()))
    }
}

/// Each incident's subject and cause, and the cause behind that, sorted.
pub fn story<'a>(incidents: impl Iterator<Item = &'a Incident> + Clone) -> Vec<String> {
    let link = |incident: &Incident| format!("{}: {}", incident.about(), incident.code());
    let tell = |incident: &Incident| match incidents.clone().find(|i| i.id == incident.caused_by) {
        Some(cause) => format!("{}, caused by {}", link(incident), link(cause)),
        None => link(incident),
    };
    let unmerged = incidents.clone().filter(|incident| incident.merged_into.is_empty());
    let mut story: Vec<_> = unmerged.map(tell).collect();
    story.sort();
    story
}
