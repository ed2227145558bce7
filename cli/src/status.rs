//! `probelight status`.

use std::collections::BTreeMap;

use anyhow::Result;
use probelight_proto::v1::{AgentState, Event, ExportHeader};
use probelight_report::{
    event,
    terminal::{self, Page, Table},
    views::Line,
    words,
};
use serde::Serialize;

use crate::{
    Outcome,
    session::Session,
    source::{Agent, Coverage, Node, Recording, Source},
};

/// The headings for [`node_lines`].
pub const NODE_COLUMNS: [&str; 6] = ["NODE", "AGENT", "TRACES", "GAPS", "LOST", "KERNEL"];

/// `status -o json` of an export. `nodes` and `gaps` are named as the aggregator's are.
#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    header: &'a ExportHeader,
    nodes: Vec<NodeJson<'a>>,
    /// Newest first.
    gaps: Vec<&'a Event>,
}

#[derive(Serialize)]
struct NodeJson<'a> {
    node: &'a str,
    agent: Agent,
    /// A string, as the proto3 JSON mapping writes 64-bit numbers.
    lost: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<&'a AgentState>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    deleted: bool,
}

pub async fn run(session: &Session) -> Result<Outcome> {
    let output = session.output;
    match &session.source {
        Source::Live(live) if output.json => output.print_json(&live.status().await?)?,
        Source::Live(live) => {
            output.print(&terminal::status(&live.status().await?, output.look))?
        }
        Source::Recording(recording) if output.json => output.print_json(&json(recording))?,
        Source::Recording(recording) => {
            let mut page = Page::new(output.look);
            for (label, lines) in of_export(recording) {
                page.field(label, lines);
            }
            let mut text = page.finish();
            let rows: Vec<_> =
                node_lines(&recording.coverage).into_iter().map(|line| line.cells).collect();
            if !rows.is_empty() {
                text += &format!("\n{}", Table::render(output.look, &NODE_COLUMNS, &rows));
            }
            output.print(&text)?
        }
    }
    Ok(Outcome::Done)
}

fn json(Recording { header, coverage, .. }: &Recording) -> Json<'_> {
    let nodes = coverage.nodes.iter().map(|(name, node)| NodeJson {
        node: name,
        agent: node.agent,
        lost: node.lost.to_string(),
        state: node.state.as_ref(),
        deleted: node.is_deleted,
    });
    Json { header, nodes: nodes.collect(), gaps: coverage.gaps.iter().rev().collect() }
}

/// What an export says of itself, as lines by label.
pub fn of_export(recording: &Recording) -> Vec<(&'static str, Vec<String>)> {
    let Recording { header, coverage, .. } = recording;
    let place = if header.node.is_empty() { String::new() } else { format!(" on {}", header.node) };
    let written = format!("by {}{place} at {}", header.writer, words::date_time(recording.now()));
    let anonymized = header.anonymized.then(|| "anonymized, and without log lines".into());
    let since = header.since.map(|since| format!(" since {}", words::date_time(since)));
    let until = header.until.map(|until| format!(" until {}", words::date_time(until)));
    let window = (since.is_some() || until.is_some()).then(|| {
        format!("of the window{}{}", since.unwrap_or_default(), until.unwrap_or_default())
    });
    let about = [Some(written), window, anonymized, recording.damage.clone()];

    let span = recording.span.map_or(String::new(), |(first, last)| {
        format!(", from {} to {}", words::date_time(first), words::date_time(last))
    });
    let open = recording.incidents.iter().filter(|incident| incident.closed.is_none()).count();
    let agents = coverage.nodes.values().filter(|node| node.agent != Agent::NotSeen).count();
    let nodes = words::count(coverage.nodes.len(), "node");
    vec![
        ("Export", about.into_iter().flatten().collect()),
        ("History", vec![words::count(recording.event_count(), "event") + &span]),
        ("Incidents", vec![format!("{}, {open} open", recording.incidents.len())]),
        ("Agents", vec![format!("seen on {agents} of the {nodes} that it names")]),
        ("Lost", Vec::from_iter((coverage.lost > 0).then(|| words::count(coverage.lost, "event")))),
        ("Gaps", coverage.gaps.iter().rev().map(event::line).collect()),
        ("Not seen", blind_spots(coverage)),
    ]
}

/// Every node of an export, those with losses or gaps first.
pub fn node_lines(coverage: &Coverage) -> Vec<Line> {
    let mut nodes: Vec<_> = coverage.nodes.iter().collect();
    nodes.sort_by_key(|(_, node)| (node.lost == 0, node.gaps == 0, node.agent == Agent::Seen));
    let line = |(name, node): (&String, &Node)| {
        let agent = match node.agent {
            _ if node.is_deleted => "node deleted",
            Agent::NotSeen => "not seen",
            Agent::Seen => "seen",
            Agent::Silent => "silent",
        };
        let cells = vec![
            name.clone(),
            agent.into(),
            node.state.as_ref().map(event::traced).unwrap_or_default(),
            node.gaps.to_string(),
            node.lost.to_string(),
            node.state.as_ref().map(|state| state.kernel.clone()).unwrap_or_default(),
        ];
        Line::new(cells, [("AGENT", node.agent != Agent::Seen), ("LOST", node.lost > 0)])
    };
    nodes.into_iter().map(line).collect()
}

/// What makes an export's answers less than whole, a sentence each. A gap of any age counts, since
/// the reader of an export is looking at the past.
pub fn alarms(Recording { damage, coverage, .. }: &Recording) -> Vec<String> {
    let is_silent = |node: &Node| node.agent == Agent::Silent && !node.is_deleted;
    let silent = coverage.nodes.iter().filter(|(_, node)| is_silent(node));
    let silent: Vec<_> = silent.map(|(name, _)| name).collect();
    let gaps = words::count(coverage.gaps.len(), "gap");
    let loss = match coverage.lost {
        0 => format!("This export has {gaps}, where something was lost or not watched."),
        lost => format!("This export has {gaps}, with {} lost.", words::count(lost, "event")),
    };
    let alarms = [
        damage.as_ref().map(|damage| format!("This export is damaged: {damage}.")),
        (!coverage.gaps.is_empty()).then_some(loss),
        (!silent.is_empty())
            .then(|| format!("No word from the agent on {}.", words::list(&silent, 3))),
    ];
    alarms.into_iter().flatten().collect()
}

/// What the agents said that they cannot see, with the nodes that share a blind spot together.
fn blind_spots(coverage: &Coverage) -> Vec<String> {
    let mut nodes_by_spot = BTreeMap::<_, Vec<_>>::new();
    for (name, node) in &coverage.nodes {
        for spot in node.state.iter().flat_map(|state| &state.blind_spots) {
            nodes_by_spot.entry(spot).or_default().push(name);
        }
    }
    let spots = nodes_by_spot.iter();
    spots.map(|(spot, nodes)| format!("on {}: {spot}", words::list(nodes, 3))).collect()
}
