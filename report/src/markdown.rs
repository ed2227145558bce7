//! A post-mortem to paste into a ticket, in GitHub's dialect.

use crate::{
    postmortem::{Block, Postmortem},
    safe::{self, markdown as text},
};

/// The document.
pub fn document(postmortem: &Postmortem) -> String {
    postmortem.blocks().iter().filter_map(block).collect::<Vec<_>>().join("\n")
}

fn block(block: &Block) -> Option<String> {
    Some(match block {
        Block::Heading(level, title) => format!("{} {}\n", "#".repeat(*level), text(title)),
        Block::Text(paragraph) => text(paragraph) + "\n",
        Block::List(items) => items.iter().map(|item| format!("- {}\n", text(item))).collect(),
        // Another bullet, so that it does not run on from a list before it.
        Block::Facts(facts) => {
            facts.iter().map(|(label, value)| format!("* **{label}:** {}\n", text(value))).collect()
        }
        Block::Table(headings, rows) => {
            let rule = "|---".repeat(headings.len()) + "|\n";
            rows.iter().fold(row(headings) + &rule, |table, cells| table + &row(cells))
        }
        Block::Quote(lines) => safe::markdown_block("text", lines),
        Block::Command(arguments) => {
            safe::markdown_block("sh", &[crate::shell::Shell::Posix.command(arguments)])
        }
        Block::Picture(_) => return None,
    })
}

fn row(cells: &[impl AsRef<str>]) -> String {
    let cells: Vec<_> = cells.iter().map(|cell| text(cell.as_ref())).collect();
    format!("| {} |\n", cells.join(" | "))
}
