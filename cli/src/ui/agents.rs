//! What is watched and what was lost: the page's `probelight status`.

use maud::{Markup, html};
use probelight_proto::v1::{GetStatusResponse, NodeCoverage};
use probelight_report::{coverage, event, html::blocks, postmortem::Block, views::Line};

use super::parts::{Content, table};
use crate::{
    session::Session,
    source::Source,
    status::{NODE_COLUMNS, node_lines, of_export},
};

const MAX_NODES: usize = 500;

pub fn page(session: &Session, status: Option<GetStatusResponse>) -> Content {
    let body = match &session.source {
        Source::Live(_) => live(status.unwrap_or_default()),
        Source::Recording(recording) => html! {
            h1 { "This export" }
            @if !recording.coverage.nodes.is_empty() { (table(&NODE_COLUMNS, &node_lines(&recording.coverage))) }
            (lists(of_export(recording)))
        },
    };
    Content { title: "Agents".into(), body }
}

fn live(mut status: GetStatusResponse) -> Markup {
    let now = status.time.unwrap_or_default();
    status.nodes.sort_by_key(|node| (node.connected, node.lost == 0));
    let line = |node: &NodeCoverage| {
        Line::new(coverage::row(node, now), [("AGENT", !node.connected), ("LOST", node.lost > 0)])
    };
    let lines: Vec<_> = status.nodes.iter().take(MAX_NODES).map(line).collect();
    html! {
        h1 { "Agents: " (coverage::agents(&status)) }
        (table(&coverage::COLUMNS, &lines))
        @if status.nodes.len() > MAX_NODES { p.faint { "The first " (MAX_NODES) " are shown, those with trouble first." } }
        (lists(vec![
            ("Notifications", coverage::sinks(&status)),
            ("Not seen", coverage::blind_spots(&status)),
            ("Gaps", status.gaps.iter().map(event::line).collect()),
            ("History", coverage::history(&status)),
        ]))
    }
}

fn lists(lists: Vec<(&str, Vec<String>)>) -> Markup {
    let filled = lists.into_iter().filter(|(_, items)| !items.is_empty());
    let both =
        filled.flat_map(|(heading, items)| [Block::Heading(2, heading.into()), Block::List(items)]);
    blocks(&both.collect::<Vec<_>>())
}
