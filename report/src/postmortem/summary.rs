//! The part that can be sent as it is: impact, cause, the telling evidence and the fix.

use probelight_proto::v1::{Fix, Incident};

use super::Block;
use crate::{
    phrases,
    story::{Parts, Story},
    words,
};

const MOST_EFFECTS: usize = 6;
const MOST_EVIDENCE: usize = 3;

/// If one of the first cause's effects was asked for, it says how the two are linked.
pub fn blocks(story: &Story, asked_effect: Option<&Incident>) -> Vec<Block> {
    let first = story.first();
    let mut blocks = vec![Block::Text(format!("Impact: {}", impact(story)))];
    blocks.extend(effects(story));
    blocks.push(Block::Text(format!("Cause, in {}: {}", first.place(), first.cause().summary)));
    if let Some(id) = story.unseen_cause {
        let more =
            format!("That follows from incident {id}, which is not shown. {}", first.hidden_cause);
        blocks.push(Block::Text(more.trim_end().into()));
    }
    blocks.extend(evidence(story));
    match phrases::shown_fix(first) {
        Some(advice) => blocks.extend(fix(phrases::fix_label(&advice), &advice)),
        None => blocks.push(Block::Text("probelight knows no fix for this.".into())),
    }
    let ids = match asked_effect {
        Some(asked) => format!("{} (asked for), which goes back to {}", asked.id, first.id),
        None => first.id.clone(),
    };
    let mut facts = vec![("When", phrases::period(first))];
    facts.extend(
        Some((phrases::end_label(first), first.recovery.clone())).filter(|(_, it)| !it.is_empty()),
    );
    facts.extend([
        ("Severity", story.severity().into()),
        ("Code", first.verdict()),
        ("Incident", ids),
    ]);
    blocks.push(Block::Facts(facts));
    blocks
}

fn impact(story: &Story) -> String {
    let first = story.first();
    let notes = first.impact.iter().flat_map(|impact| &impact.notes).map(|it| words::sentence(it));
    let mut sentences = vec![format!("{}.", phrases::headline(first))];
    sentences.extend(notes.take(2));
    sentences.extend((story.links.len() > 1).then(|| "It led to:".into()));
    sentences.join(" ")
}

fn effects(story: &Story) -> Option<Block> {
    let effect = |link: &&Incident| match phrases::edge(story, link) {
        Some(edge) => format!("{} ({edge})", phrases::headline(link)),
        None => phrases::headline(link),
    };
    let mut effects: Vec<_> = story.links[1..].iter().take(MOST_EFFECTS).map(effect).collect();
    if let more @ 1.. = story.links.len() - 1 - effects.len() {
        effects.push(format!("and {more} more"));
    }
    effects.extend(story.links.iter().filter_map(|link| phrases::blocked(link, 6)).take(1));
    (!effects.is_empty()).then_some(Block::List(effects))
}

/// A cause that logs nothing is often best told by the log of a client that it fails.
fn evidence(story: &Story) -> Vec<Block> {
    let first = story.first();
    let mut blocks = Vec::new();
    if let Some((link, lines)) =
        story.links.iter().find_map(|it| Some((it, phrases::key_entry(it)?)))
    {
        blocks.extend([
            Block::Text(format!("The log of {} says:", link.place())),
            Block::Quote(lines),
        ]);
    }
    if phrases::key_line(first).is_none() && !first.evidence.is_empty() {
        let lines = first.evidence.iter().take(MOST_EVIDENCE).map(|line| line.text.clone());
        blocks.extend([Block::Text("Evidence:".into()), Block::List(lines.collect())]);
    }
    blocks
}

pub fn fix(label: &str, fix: &Fix) -> Vec<Block> {
    let mut blocks = vec![Block::Text(words::sentence(&format!("{label}: {}", fix.summary)))];
    blocks.extend((!fix.command.is_empty()).then(|| Block::Command(fix.command.clone())));
    blocks.extend((!fix.risk.is_empty()).then(|| Block::Text(format!("Risk: {}", fix.risk))));
    blocks
}
