//! Columns as kubectl lays them out.

use probelight_proto::{Timestamp, v1::Incident};

use super::{BAD, Look, PLAIN, STRONG};
use crate::{safe, story::Parts, words};

/// Lays out rows. Columns only ever widen, so rows can go on being added to a stream.
pub struct Table {
    look: Look,
    headings: Vec<String>,
    widths: Vec<usize>,
}

impl Table {
    /// A table with these headings, wide enough for these rows.
    pub fn new(look: Look, headings: &[&str], rows: &[Vec<String>]) -> Self {
        let headings: Vec<_> = headings.iter().map(|heading| heading.to_string()).collect();
        let mut table = Self { look, widths: headings.iter().map(String::len).collect(), headings };
        rows.iter().for_each(|row| table.fit(row));
        table
    }

    /// The headings and these rows.
    pub fn render(look: Look, headings: &[&str], rows: &[Vec<String>]) -> String {
        let mut table = Self::new(look, headings, rows);
        let heading = table.heading();
        rows.iter().fold(heading, |text, row| text + &table.row(row))
    }

    /// The line of headings.
    pub fn heading(&self) -> String {
        self.join(&self.headings, |_| STRONG)
    }

    /// One line.
    pub fn row(&mut self, cells: &[String]) -> String {
        self.fit(cells);
        self.join(cells, |heading| if heading == "CAUSE" { BAD } else { PLAIN })
    }

    /// One line, with the cells under these headings standing out.
    pub fn marked_row(&self, cells: &[String], marked: &[&str]) -> String {
        self.join(cells, |heading| if marked.contains(&heading) { BAD } else { PLAIN })
    }

    fn fit(&mut self, cells: &[String]) {
        for (width, cell) in self.widths.iter_mut().zip(cells) {
            *width = (*width).max(safe::plain(cell).chars().count());
        }
    }

    fn join(&self, cells: &[String], style: impl Fn(&str) -> anstyle::Style) -> String {
        let mut line = String::new();
        for ((cell, width), heading) in cells.iter().zip(&self.widths).zip(&self.headings) {
            let cell = if cell.is_empty() { "-".into() } else { safe::plain(cell) };
            line += &self.look.paint(style(heading), &cell);
            line += &" ".repeat(width.saturating_sub(cell.chars().count()) + 3);
        }
        line.trim_end().to_string() + "\n"
    }
}

/// The headings for [`incident_row`].
pub fn incident_columns(look: Look) -> Vec<&'static str> {
    let mut columns =
        vec!["ID", "STATE", "SEVERITY", "AGE", "NAMESPACE", "SUBJECT", "CAUSE", "CAUSED-BY"];
    if look.wide {
        columns.extend(["CONFIDENCE", "CONTAINER", "LAST-SEEN", "NODES"]);
    }
    columns.push("SYMPTOM");
    columns
}

/// An incident's cells. Its subject is written as `why` takes it.
pub fn incident_row(incident: &Incident, now: Timestamp, look: Look) -> Vec<String> {
    let (subject, cause) = (incident.subject(), incident.cause());
    let age = |time: Option<Timestamp>| time.map(|time| words::age(now - time)).unwrap_or_default();
    let (state, symptom) = match (incident.merged_into.as_str(), incident.closed) {
        ("", None) if incident.muted_until.is_some() => ("muted", incident.symptom.clone()),
        ("", None) => ("open", incident.symptom.clone()),
        ("", Some(_)) => ("closed", incident.symptom.clone()),
        (storm, closed) if incident.in_storm => (
            if closed.is_some() { "closed" } else { "open" },
            format!("{}; part of {storm}", incident.symptom),
        ),
        (into, _) => ("merged", format!("is part of {into}")),
    };
    let mut cells = vec![
        incident.id.clone(),
        state.into(),
        incident.severity.clone(),
        age(incident.opened),
        subject.namespace.clone(),
        words::kind_and_name(&subject.kind, &subject.name),
        cause.code.clone(),
        incident.caused_by.clone(),
    ];
    if look.wide {
        let nodes = words::list(&incident.nodes, 3);
        cells.extend([cause.confidence.clone(), subject.container.clone()]);
        cells.extend([age(incident.last_seen), nodes]);
    }
    cells.push(match incident.unfixed().filter(|_| state != "merged") {
        Some(unfixed) => format!("{symptom}; {unfixed}"),
        None => symptom,
    });
    cells
}
