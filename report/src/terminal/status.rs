//! What is being watched, what was lost, and how far back the data goes.

use probelight_proto::v1::{GetStatusResponse, NodeCoverage};

use super::{Look, Page, Table};
use crate::{coverage, event, words};

/// Without `wide`, a larger cluster shows only the nodes that need attention.
const MOST_NODES: usize = 20;

/// The aggregator's status.
pub fn status(status: &GetStatusResponse, look: Look) -> String {
    let now = status.time.unwrap_or_default();
    let mut page = Page::new(look);
    page.field("Aggregator", [format!("version {}, at {}", status.version, words::date_time(now))]);
    page.field("Agents", [coverage::agents(status)]);
    page.field("Incidents", [format!("{} open", status.open_incidents)]);
    page.field("Sinks", coverage::sinks(status));
    page.field("History", coverage::history(status));
    page.field("Lost", coverage::lost(status));
    let most = if look.wide { usize::MAX } else { 5 };
    let gaps = status.gaps.iter().take(most).map(|gap| {
        format!(
            "{} ago, {}: {}",
            words::span(now - gap.at()),
            event::about(gap),
            event::describe(gap)
        )
    });
    page.field("Gaps", gaps);
    page.field("Not seen", coverage::blind_spots(status));

    let all = look.wide || status.nodes.len() <= MOST_NODES;
    let needs_attention = |node: &&NodeCoverage| !node.connected || node.lost > 0;
    let shown = status.nodes.iter().filter(|node| all || needs_attention(node));
    let shown = shown.take(if all { usize::MAX } else { MOST_NODES });
    let rows: Vec<_> = shown.map(|node| coverage::row(node, now)).collect();
    let columns = &coverage::COLUMNS[..if look.wide { coverage::COLUMNS.len() } else { 7 }];
    let mut text = page.finish();
    if !rows.is_empty() {
        text += &format!("\n{}", Table::render(look, columns, &rows));
    }
    if rows.len() < status.nodes.len() {
        let hidden = words::count(status.nodes.len() - rows.len(), "more node");
        text += &format!("\n{hidden} with -o wide\n");
    }
    text
}
