//! The short forms of what the commands print.

use std::collections::BTreeMap;

use probelight_proto::v1::{self, Incident};
use probelight_report::{
    phrases, safe,
    shell::shell_command,
    story::{Index, Parts as _, Story},
    views, words,
};
use rmcp::schemars::{self, JsonSchema};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

const MOST_EVIDENCE: usize = 3;
const MOST_EFFECTS: usize = 5;
/// A command is never shortened, so a longer one is left out.
const LONGEST_COMMAND: usize = 400;

fn sentence(text: &str) -> String {
    words::shorten(&safe::plain(text), 400)
}

fn line(text: &str) -> String {
    words::shorten(&safe::plain(text), 160)
}

/// The first few, and then how many there are besides.
fn few(all: Vec<String>, most: usize) -> Vec<String> {
    let more = all.len().checked_sub(most).filter(|more| *more > 0);
    let shown = all.iter().take(most).map(|text| line(text));
    shown.chain(more.map(|more| format!("and {more} more, which were cut"))).collect()
}

pub fn parse<T: DeserializeOwned>(lines: Vec<Value>) -> Result<Vec<T>, String> {
    serde_json::from_value(lines.into()).map_err(|_| "the command's answer cannot be read".into())
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    id: String,
    subject: String,
    /// A stable code, such as oom-killed, with its reason after a slash.
    cause: String,
    /// observed, inferred or unknown.
    confidence: String,
    symptom: String,
    severity: String,
    opened: Option<String>,
    is_open: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    caused_by: String,
}

impl Listed {
    pub fn of(incident: &Incident) -> Self {
        let cause = incident.cause();
        Self {
            id: incident.id.clone(),
            subject: line(&incident.place()),
            cause: Vec::from_iter(
                [&*cause.code, &cause.reason].into_iter().filter(|it| !it.is_empty()),
            )
            .join("/"),
            confidence: cause.confidence.clone(),
            symptom: line(&incident.symptom),
            severity: incident.severity.clone(),
            opened: incident.opened.map(words::date_time),
            is_open: incident.closed.is_none(),
            caused_by: incident.caused_by.clone(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct Fix {
    summary: String,
    /// False if it is only what to look at next.
    mends: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    risk: String,
}

impl Fix {
    fn of(fix: &v1::Fix) -> Self {
        let command = shell_command(&fix.command);
        let is_long = command.len() > LONGEST_COMMAND;
        let cut = if is_long { " (its command was cut; the CLI prints it)" } else { "" };
        Self {
            summary: sentence(&fix.summary) + cut,
            mends: fix.kind() == v1::FixKind::Remedy,
            command: Some(command).filter(|command| !command.is_empty() && !is_long),
            risk: line(&fix.risk),
        }
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FirstCause {
    #[serde(flatten)]
    incident: Listed,
    summary: String,
    /// The line of the container's log that is most likely to matter.
    #[serde(skip_serializing_if = "Option::is_none")]
    log_line: Option<String>,
    evidence: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<Fix>,
    /// The other incidents that go back to it.
    led_to: Vec<String>,
}

pub fn first_causes(incidents: &[Incident]) -> Vec<FirstCause> {
    let first_cause = |story: &Story| {
        let first = story.first();
        let effects = story.links[1..].iter().map(|link| phrases::headline(link)).collect();
        FirstCause {
            incident: Listed::of(first),
            summary: sentence(format!("{} {}", first.cause().summary, first.hidden_cause).trim()),
            log_line: phrases::key_line(first).map(sentence),
            evidence: few(first.evidence.iter().map(|it| it.text.clone()).collect(), MOST_EVIDENCE),
            fix: phrases::shown_fix(first).as_ref().map(Fix::of),
            led_to: few(effects, MOST_EFFECTS),
        }
    };
    Index::new(incidents).stories(incidents).iter().map(first_cause).collect()
}

#[derive(Serialize, JsonSchema)]
pub struct Change {
    time: String,
    object: String,
    /// The program that wrote it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    manager: String,
    what: String,
}

impl Change {
    pub fn of(change: crate::changes::Change) -> Self {
        Self {
            time: words::date_time(change.time),
            object: words::object(&change.object),
            manager: line(&change.manager),
            what: sentence(&change.what),
        }
    }
}

/// A table's cells by their headings.
pub type Row = BTreeMap<String, String>;

pub fn rows<R: views::Row + DeserializeOwned>(lines: Vec<Value>) -> Result<Vec<Row>, String> {
    let mut rows = Vec::new();
    for row in parse::<R>(lines)? {
        let advice = Vec::from_iter(row.advice().iter().map(|it| &*it.summary)).join(" ");
        let mut advice = Some(("ADVICE", advice));
        for views::Line { cells, .. } in row.lines() {
            let cells = R::COLUMNS.iter().copied().zip(cells).chain(advice.take());
            let cells = cells.filter(|(_, cell)| !cell.is_empty());
            rows.push(
                cells.map(|(heading, cell)| (heading.to_lowercase(), sentence(&cell))).collect(),
            );
        }
    }
    Ok(rows)
}

#[derive(Serialize, JsonSchema)]
pub struct Finding {
    /// error or warning.
    severity: String,
    code: String,
    subject: String,
    /// FILE:LINE.
    #[serde(skip_serializing_if = "Option::is_none")]
    place: Option<String>,
    summary: String,
    fix: Fix,
}

/// Errors first.
pub fn findings(lines: Vec<Value>) -> Result<Vec<Finding>, String> {
    #[derive(Deserialize)]
    struct Printed {
        severity: String,
        subject: v1::Subject,
        cause: v1::Cause,
        fix: v1::Fix,
        file: Option<String>,
        line: Option<usize>,
    }
    let finding = |it: Printed| Finding {
        severity: it.severity,
        code: it.cause.code,
        subject: line(&words::subject(&it.subject)),
        place: it.line.map(|number| format!("{}:{number}", line(&it.file.unwrap_or_default()))),
        summary: sentence(&it.cause.summary),
        fix: Fix::of(&it.fix),
    };
    let mut findings: Vec<_> = parse(lines)?.into_iter().map(finding).collect();
    findings.sort_by_key(|finding| finding.severity != "error");
    Ok(findings)
}
