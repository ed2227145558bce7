//! A message for a Slack incoming webhook.
//!
//! All that comes from the cluster goes into rich text elements, in which Slack reads no markup,
//! link or mention.

use probelight_proto::v1::{Fix, LogExcerpt, Notification};
use probelight_report::{phrases, safe, shell::shell_command, story::Parts as _, words};
use serde_json::{Value, json};

use super::message::title;

/// Slack cuts a long message off, and the fix must not be what is lost.
const MAX_TEXT: usize = 1_000;
const MAX_SYMPTOMS: usize = 8;
const MAX_LOG_LINES: usize = 5;

fn text(text: &str) -> Value {
    json!({"type": "text", "text": words::shorten(&safe::plain(text), MAX_TEXT)})
}

fn field(label: &str, value: &str) -> Value {
    let label = json!({"type": "text", "text": format!("{label}: "), "style": {"bold": true}});
    json!({"type": "rich_text_section", "elements": [label, text(if value.is_empty() { "-" } else { value })]})
}

fn code(line: &str) -> Value {
    json!({"type": "rich_text_preformatted", "elements": [{"type": "text", "text": line}]})
}

/// The last lines, after the one that matters most if that is earlier.
fn log(log: &LogExcerpt) -> Option<Value> {
    let last = &log.lines[log.lines.len().saturating_sub(MAX_LOG_LINES)..];
    let key = Some(&log.key_line).filter(|line| !line.is_empty() && !last.contains(line));
    let short = |line: &String| words::shorten(&safe::plain(line), MAX_TEXT / MAX_LOG_LINES);
    let lines: Vec<_> = key.into_iter().chain(last).map(short).collect();
    (!lines.is_empty()).then(|| code(&lines.join("\n")))
}

fn fix(label: &str, fix: &Fix) -> Vec<Value> {
    let command = (!fix.command.is_empty()).then(|| code(&shell_command(&fix.command)));
    let risk = (!fix.risk.is_empty()).then(|| field("Risk", &fix.risk));
    [Some(field(label, &fix.summary)), command, risk].into_iter().flatten().collect()
}

pub(super) fn payload(message: &Notification) -> Value {
    let is_over = message.kind == "closed";
    let emoji = match &*message.severity {
        _ if is_over => "white_check_mark",
        "critical" => "red_circle",
        "info" => "large_blue_circle",
        _ => "large_orange_circle",
    };
    let mut heading = text(&format!(" {}", title(message)));
    heading["style"] = json!({"bold": true});
    let mut parts = vec![
        json!({"type": "rich_text_section", "elements": [{"type": "emoji", "name": emoji}, heading]}),
    ];
    let incident = message.incident.clone().unwrap_or_default();
    if is_over {
        parts.push(field("Cause", &incident.verdict()));
        parts.push(field("When", &phrases::period(&incident)));
        parts
            .extend((!incident.recovery.is_empty()).then(|| field("Recovery", &incident.recovery)));
    } else {
        parts
            .push(field("Cause", &format!("{}. {}", incident.verdict(), incident.cause().summary)));
        if incident.id != message.first_cause_id {
            let outside =
                format!("incident {}, which is outside these namespaces", message.first_cause_id);
            parts.push(field("First cause", &outside));
        }
        parts.extend(incident.log.as_ref().and_then(log));
        let seen = phrases::seen(&incident).join("; ");
        parts.extend((!seen.is_empty()).then(|| field(phrases::SEEN, &seen)));
        let advice = phrases::shown_fix(&incident);
        parts.extend(advice.iter().flat_map(|advice| fix(phrases::fix_label(advice), advice)));
        parts.extend(incident.mitigation.iter().flat_map(|it| fix("Meanwhile", it)));
        let symptoms = message.symptoms.iter().take(MAX_SYMPTOMS);
        parts.extend(symptoms.map(|symptom| field("Symptom", &phrases::headline(symptom))));
        let more =
            message.symptoms.len().saturating_sub(MAX_SYMPTOMS) + message.more_symptoms as usize;
        parts.extend((more > 0).then(|| field("More symptoms", &more.to_string())));
    }
    let id = if incident.id.is_empty() { &message.first_cause_id } else { &incident.id };
    parts.push(code(&shell_command(&["probelight", "why", id])));
    // `text` is what a phone's notification shows, and Slack reads links and mentions in it.
    let summary = safe::plain(&title(message))
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    json!({"text": summary, "mrkdwn": false, "blocks": [{"type": "rich_text", "elements": parts}]})
}
