//! Findings as a compiler prints them, as JSON, or as GitHub's annotations.

use anyhow::Result;
use probelight_diagnosis::{
    cause::Confidence,
    lint::{Place, Problem, Severity},
};
use probelight_proto::v1::{Cause, Fix, ObjectRef, Subject};
use probelight_report::{
    shell::shell_command,
    terminal::{BAD, CAUTION, FAINT, PLAIN, Page, REMEDY, STRONG},
    words,
};
use serde::Serialize;

use super::{document::Line, inventory::Inventory};
use crate::{
    github::{data, property},
    output::{HINT, Output},
};

/// `subject`, `cause` and `fix` are as in an incident.
#[derive(Serialize)]
struct Json<'a> {
    severity: &'static str,
    subject: Subject,
    cause: Cause,
    fix: &'a Fix,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
}

pub struct Report {
    /// What was checked, in a few words.
    pub place: String,
    /// How many findings are left out because the user accepts them.
    pub accepted: usize,
    pub for_github: bool,
}

pub fn findings(
    findings: &[Problem],
    inventory: &Inventory,
    Report { place, accepted, for_github }: &Report,
    output: Output,
) -> Result<()> {
    for error in inventory.input_errors.iter().filter(|_| *for_github) {
        output.print(&format!("::error::{}\n", data(&format!("{error:#}").replace(HINT, "; "))))?;
    }
    let mut placed: Vec<_> =
        findings.iter().map(|it| (it.clone(), inventory.line(&it.place))).collect();
    placed.sort_by_key(|(_, line)| line.as_ref().map(|line| (line.file.clone(), line.number)));
    for (mut finding, line) in placed {
        // What comes from a file is mended in the file.
        if line.is_some() {
            finding.fix =
                Fix { summary: finding.fix.summary, kind: finding.fix.kind, ..Default::default() };
        }
        if output.json {
            output.print_json(&json(&finding, line.as_ref()))?;
        } else if *for_github {
            output.print(&annotation(&finding, line.as_ref()))?;
        } else {
            output.print(&(text(&finding, line.as_ref(), output) + "\n"))?;
        }
    }
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    let found = match (errors, findings.len() - errors) {
        (0, 0) => "nothing found".into(),
        (errors, warnings) => {
            format!("{}, {}", words::count(errors, "error"), words::count(warnings, "warning"))
        }
    };
    if inventory.seen == 0 {
        return Ok(());
    }
    let accepted = if *accepted > 0 { format!(", {accepted} accepted") } else { String::new() };
    let summary = format!(
        "Checked {} in {place}: {found}{accepted}.",
        words::count(inventory.seen, "object")
    );
    output.explain(&(output.look.paint(STRONG, &summary) + "\n"))
}

fn severity(finding: &Problem) -> &'static str {
    match finding.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
    }
}

fn subject(finding: &Problem) -> Subject {
    let ObjectRef { kind, namespace, name } = finding.object.clone();
    let container = match &finding.place {
        Place::Container(_, container, _) => container.clone(),
        _ => String::new(),
    };
    Subject { kind, namespace, name, container }
}

fn json<'a>(finding: &'a Problem, line: Option<&'a Line>) -> Json<'a> {
    let confidence = if finding.severity == Severity::Error {
        Confidence::Observed
    } else {
        Confidence::Inferred
    };
    Json {
        severity: severity(finding),
        subject: subject(finding),
        cause: Cause {
            code: finding.code.into(),
            confidence: confidence.to_string(),
            summary: finding.summary.clone(),
            ..Default::default()
        },
        fix: &finding.fix,
        file: line.map(|line| line.file.as_str()),
        line: line.map(|line| line.number),
    }
}

fn annotation(finding: &Problem, line: Option<&Line>) -> String {
    let place = line.map(|it| {
        format!("file={},line={},", property(it.file.trim_start_matches("./")), it.number)
    });
    format!(
        "::{} {}title={}::{}%0AFix: {}\n",
        severity(finding),
        place.unwrap_or_default(),
        property(&format!("{} on {}", finding.code, words::subject(&subject(finding)))),
        data(&finding.summary),
        data(&finding.fix.summary),
    )
}

fn text(finding: &Problem, line: Option<&Line>, output: Output) -> String {
    let mut page = Page::new(output.look);
    let style = if finding.severity == Severity::Error { BAD } else { CAUTION.bold() };
    let label = format!("{}[{}]", severity(finding), finding.code);
    page.line(&[(style, &label), (STRONG, &format!(": {}", words::subject(&subject(finding))))]);
    if let Some(Line { file, number, text, template }) = line {
        let template = template.as_ref().map_or(String::new(), |it| format!(" (from {it})"));
        page.line(&[(FAINT, "    --> "), (PLAIN, &format!("{file}:{number}{template}"))]);
        // The rest of a line in flow style may hold anything, a probe's headers included.
        if let Some(text) = text.as_ref().filter(|text| !text.contains(['{', '['])) {
            page.line(&[
                (FAINT, &format!("{number:>5} | ")),
                (PLAIN, &words::shorten(text.trim(), 72)),
            ]);
        }
    }
    page.hanging((FAINT, "      = "), PLAIN, &finding.summary);
    page.hanging((STRONG, "  fix = "), PLAIN, &finding.fix.summary);
    if !finding.fix.command.is_empty() {
        page.line(&[(PLAIN, "        "), (REMEDY, &shell_command(&finding.fix.command))]);
    }
    page.finish()
}
