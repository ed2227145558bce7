//! The table of results: the fault staged, what Kubernetes said, what probelight said.

use std::time::Duration;

use probelight_proto::v1::Incident;

const COLUMNS: [(&str, usize); 5] = [
    ("", 4),
    ("SCENARIO", 30),
    ("FAULT STAGED", 36),
    ("KUBERNETES SAID", 48),
    ("PROBELIGHT SAID", 36),
];

pub struct Row {
    pub without_agent: Option<super::without_agent::Reach>,
    pub name: &'static str,
    pub fault: &'static str,
    pub namespace: String,
    /// The incidents that it expected, each as it was last expected.
    pub incidents: Vec<Incident>,
    pub kubernetes_said: String,
    pub probelight_said: String,
    pub took: Duration,
    pub error: Option<anyhow::Error>,
    /// The arguments and output of a `probelight why`.
    pub shown: Option<(String, String)>,
}

impl Row {
    pub fn result(&self) -> &'static str {
        if self.error.is_some() { "FAIL" } else { "ok" }
    }
}

pub fn render(rows: &[Row]) -> String {
    let body = rows.iter().map(|row| {
        line([row.result(), row.name, row.fault, &gist(&row.kubernetes_said), &row.probelight_said])
    });
    [line(COLUMNS.map(|(title, _)| title))].into_iter().chain(body).collect::<Vec<_>>().join("\n")
}

/// A webhook's error without the name and URL that every one begins with.
fn gist(said: &str) -> String {
    match said.split_once(": Post \"").and_then(|(_, rest)| rest.split_once("\": ")) {
        Some((_, error)) => format!("failed calling webhook: {error}"),
        None => said.into(),
    }
}

fn line(cells: [&str; 5]) -> String {
    let cells: Vec<_> =
        cells.iter().zip(COLUMNS).map(|(text, (_, width))| wrap(text, width)).collect();
    let mut text = String::new();
    for index in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
        let padded = cells.iter().zip(COLUMNS).map(|(cell, (_, width))| {
            format!("{:width$}  ", cell.get(index).map_or("", String::as_str))
        });
        text += padded.collect::<String>().trim_end();
        text.push('\n');
    }
    text
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        let word: Vec<char> = word.chars().collect();
        for piece in word.chunks(width) {
            match lines.last_mut() {
                Some(line) if line.chars().count() + 1 + piece.len() <= width => {
                    line.push(' ');
                    line.extend(piece);
                }
                _ => lines.push(piece.iter().collect()),
            }
        }
    }
    lines
}
