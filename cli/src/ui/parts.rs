//! What the pages share: the fields of their address, and small pieces of markup.

use std::collections::HashMap;

use anyhow::{Result, anyhow, ensure};
use maud::{Markup, html};
use probelight_proto::{
    Standing, Timestamp,
    v1::{Filter, Fix, Incident},
};
use probelight_report::{
    phrases,
    safe::plain,
    shell::shell_command,
    story::{Parts as _, severity_rank},
    views::Line,
    words,
};

use crate::{moment::Moment, session::Session};

/// The columns that say what a line is about, so that it is known again when its numbers have changed.
const NAMING: [&str; 8] =
    ["NAMESPACE", "WORKLOAD", "CONTAINER", "PROBE", "HOOK", "KIND", "BACKEND", "NODE"];

/// One page, without its frame.
pub struct Content {
    pub title: String,
    pub body: Markup,
}

/// The query of a page's address.
pub struct Fields {
    pub text: String,
    pub namespace: String,
    pub closed_too: bool,
    /// Counted from 0.
    pub page: usize,
    /// An age such as "24h", or a time; empty for the usual window.
    pub since: String,
    pub until: String,
    pub id: String,
}

impl Fields {
    pub fn new(session: &Session, fields: &HashMap<String, String>) -> Self {
        let field = |name: &str| fields.get(name).map(|value| value.trim().to_string());
        Self {
            text: field("q").unwrap_or_default(),
            namespace: field("namespace")
                .or(session.named_namespace().map(String::from))
                .unwrap_or_default(),
            closed_too: field("show").map_or(session.flags.from.is_some(), |show| show == "all"),
            page: field("page").and_then(|page| page.parse().ok()).unwrap_or(0),
            since: field("since").unwrap_or_default(),
            until: field("until").unwrap_or_default(),
            id: field("id").unwrap_or_default(),
        }
    }

    /// Those of several `-n`, which the namespace's field cannot hold.
    pub fn several_namespaces(session: &Session) -> Vec<String> {
        Some(session.flags.named_namespaces()).filter(|named| named.len() > 1).unwrap_or_default()
    }

    /// The window that they name, in place of that of the command line.
    pub fn window(&self, session: &Session) -> Result<Filter> {
        let time = |text: &str| match text {
            "" => Ok(None),
            text => match text.parse::<Moment>() {
                Ok(moment) => Ok(Some(moment.resolve(session.source.now()))),
                Err(hint) => Err(anyhow!("{text:?} is no time: {hint}")),
            },
        };
        let given = session.window.clone();
        let (since, until) =
            (time(&self.since)?.or(given.since), time(&self.until)?.or(given.until));
        ensure!(until.is_none() || since <= until, "the window ends before it starts");
        Ok(Filter { since, until, ..given })
    }
}

/// Relative, so that the browser keeps the token that begins the page's own path.
pub fn address(path: &str, fields: &[(&str, &str)]) -> String {
    format!(
        ".{path}?{}",
        form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
    )
}

/// The class for a severity, which is never text from the cluster.
pub fn tone(severity: &str) -> &'static str {
    ["info", "warning", "critical"][usize::from(severity_rank(severity))]
}

/// "open for 5m", or "closed 2h ago".
pub fn state(incident: &Incident, now: Timestamp) -> String {
    let age = |time: Timestamp| words::age(now - time);
    let state = match (incident.closed, incident.muted_until, incident.standing()) {
        (Some(closed), ..) => format!("closed {} ago", age(closed)),
        (_, Some(until), _) => format!("open, muted for {} more", words::age(until - now)),
        (.., Standing::Recovered(since)) => format!("open, well for {}", age(since)),
        _ => format!("open for {}", age(incident.opened.unwrap_or_default())),
    };
    match incident.unfixed() {
        Some(unfixed) => format!("{state}; {unfixed}"),
        None => state,
    }
}

/// One incident as a link that `j` and `k` stop at.
pub fn row(incident: &Incident, lead: Markup, now: Timestamp) -> Markup {
    let link = address("/incident", &[("id", &incident.id)]);
    html! {
        a.row id=(link) href=(link) {
            (lead)
            span.what { (plain(&phrases::headline(incident))) }
            span.state { (state(incident, now)) }
        }
    }
}

/// A fix whose command, or else whose words, a button copies.
pub fn fix(label: &str, fix: &Fix, id: &str) -> Markup {
    html! {
        div.fix {
            div.bar { strong { (label) } button.copy id=(format!("copy-{id}")) type="button" { "Copy" } }
            p { (plain(&words::sentence(&fix.summary))) }
            @if !fix.command.is_empty() { pre.command { (shell_command(&fix.command)) } }
            @if !fix.risk.is_empty() { p.faint { "Risk: " (plain(&fix.risk)) } }
        }
    }
}

/// On a phone each line becomes a card, so each cell carries its heading.
pub fn table(columns: &[&str], lines: &[Line]) -> Markup {
    let key = |line: &Line| {
        let cells = columns.iter().zip(&line.cells).filter(|(heading, _)| NAMING.contains(heading));
        address("/line", &Vec::from_iter(cells.map(|(heading, cell)| (*heading, cell.as_str()))))
    };
    html! {
        div.sheet { table {
            thead { tr { @for heading in columns { th { (heading) } } } }
            tbody { @for line in lines { tr id=(key(line)) {
                @for (heading, cell) in columns.iter().zip(&line.cells) {
                    td.marked[line.marked.contains(heading)].long[cell.len() > 30] data-label=(heading) {
                        @if *heading == "INCIDENT" && !cell.is_empty() {
                            a.row id=(format!("{}-link", key(line))) href=(address("/incident", &[("id", cell)])) { (plain(cell)) }
                        } @else { (plain(cell)) }
                    }
                }
            } } }
        } }
    }
}
