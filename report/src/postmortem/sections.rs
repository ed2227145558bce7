//! The sections that tell one story.

use probelight_proto::v1::{Event, Evidence, Fix, Incident};

use super::{Block, Postmortem, summary, timeline};
use crate::{
    phrases,
    picture::Picture,
    story::{Parts, Story},
    words,
};

/// In a storm, the links beyond these are only listed.
const MOST_DETAILED: usize = 20;

pub fn all(postmortem: &Postmortem, whole: &Story, events: &[Event], level: usize) -> Vec<Block> {
    let now = postmortem.now;
    let is_effect = |asked: &&Incident| whole.links[1..].iter().any(|link| link.id == asked.id);
    let links = whole.links.iter().copied().take(MOST_DETAILED).collect();
    let story = &Story { links, ..*whole };
    let mut timeline = Vec::from_iter(Picture::of(story, events, now).map(Block::Picture));
    timeline.push(timeline::table(story, events, now));
    let sections = [
        ("Summary", summary::blocks(whole, postmortem.asked.filter(is_effect))),
        ("Impact", list_per_link(story, |link| phrases::impact(link, 50), "None was recorded.")),
        ("Timeline (UTC)", timeline),
        ("Cause and amplifiers", causes(whole)),
        ("Evidence", evidence(story, level + 1)),
        ("Ruled out", list_per_link(story, ruled_out, "Nothing was ruled out.")),
        ("What else to do", other_fixes(story)),
        ("Recovery", list_per_link(story, |link| vec![recovery(link)], "")),
        ("Blind spots", list(story.gather(|link| &link.blind_spots), "None is known.")),
    ];
    let with_heading = |(heading, blocks): (&str, Vec<Block>)| {
        std::iter::once(Block::Heading(level, heading.into())).chain(blocks)
    };
    sections.into_iter().filter(|(_, blocks)| !blocks.is_empty()).flat_map(with_heading).collect()
}

fn list(items: Vec<impl Into<String>>, otherwise: &str) -> Vec<Block> {
    if items.is_empty() {
        return vec![Block::Text(otherwise.into())];
    }
    vec![Block::List(items.into_iter().map(Into::into).collect())]
}

/// A bullet for each item or, where a story has several links, for each link.
fn list_per_link(
    story: &Story,
    items: impl Fn(&Incident) -> Vec<String>,
    otherwise: &str,
) -> Vec<Block> {
    let sentences = |link| items(link).iter().map(|it| words::sentence(it)).collect::<Vec<_>>();
    if let [only] = story.links[..] {
        return list(sentences(only), otherwise);
    }
    let bullet = |link| {
        let all = Some(sentences(link).join(" ")).filter(|all| !all.is_empty())?;
        Some(format!("{} ({}): {all}", link.place(), link.cause().code))
    };
    list(story.links.iter().copied().filter_map(bullet).collect(), otherwise)
}

fn causes(story: &Story) -> Vec<Block> {
    let mut rows = Vec::new();
    for (at, link) in story.links.iter().enumerate() {
        let role = match at {
            _ if link.deadlock => "Deadlock",
            0 if story.unseen_cause.is_none() => "Cause",
            _ => "Symptom",
        };
        rows.push(vec![role.into(), link.place(), link.verdict(), link.cause().summary.clone()]);
    }
    let mut blocks = vec![Block::Table(&["Role", "Where", "Code", "What"], rows)];
    let amplifiers = story.gather(|link| &link.amplifiers);
    if !amplifiers.is_empty() {
        blocks.push(Block::Text("These did not cause it, but made it worse:".into()));
        blocks.extend(list(amplifiers, ""));
    }
    blocks
}

fn evidence(story: &Story, level: usize) -> Vec<Block> {
    let mut blocks = Vec::new();
    for link in &story.links {
        if story.links.len() > 1 {
            blocks.push(Block::Heading(level, format!("{} (incident {})", link.place(), link.id)));
        }
        let observed: Vec<String> = link.evidence.iter().map(observation).collect();
        blocks.extend(list(observed, "No observation was recorded."));
        if !link.seen.is_empty() {
            blocks.push(Block::Text(format!("{}:", phrases::SEEN)));
            blocks.push(Block::List(phrases::seen(link)));
        }
        if let Some(log) = link.log.as_ref().filter(|log| !log.lines.is_empty()) {
            blocks.push(Block::Text(format!("The last log lines of pod {}:", log.pod)));
            blocks.push(Block::Quote(log.lines.clone()));
        }
        if !link.kubernetes_said.is_empty() {
            blocks.push(Block::Text("Kubernetes said:".into()));
            blocks.push(Block::Quote(link.kubernetes_said.clone()));
        }
        let involved = phrases::involved(link, 50);
        blocks.extend((!involved.is_empty()).then_some(Block::Facts(involved)));
    }
    blocks
}

fn observation(line: &Evidence) -> String {
    match line.time {
        Some(time) => format!("{}: {}", words::date_time(time), line.text),
        None => line.text.clone(),
    }
}

fn ruled_out(link: &Incident) -> Vec<String> {
    if link.ruled_out.is_empty() { Vec::new() } else { vec![link.ruled_out.join("; ")] }
}

/// A fix that only sends the reader to the link's cause is left out where that cause is told too.
pub fn own_fix(story: &Story, link: &Incident) -> Option<Fix> {
    let cause = link.caused_by.as_str();
    let is_told = !cause.is_empty() && story.unseen_cause != Some(cause);
    let is_pointer = |fix: &Fix| is_told && fix.command.is_empty() && fix.summary.contains(cause);
    phrases::shown_fix(link).filter(|fix| !is_pointer(fix))
}

/// All but the first cause's fix, which is in the summary.
fn other_fixes(story: &Story) -> Vec<Block> {
    let mut told = Vec::from_iter(phrases::shown_fix(story.first()));
    let fixes = story.links.iter().filter_map(|link| own_fix(story, link));
    let fixes = fixes.map(|fix| (phrases::fix_label(&fix), fix));
    let mitigations = story.links.iter().filter_map(|link| link.mitigation.clone());
    let mut blocks = Vec::new();
    for (label, fix) in fixes.chain(mitigations.map(|fix| ("To limit the damage meanwhile", fix))) {
        if !told.contains(&fix) {
            blocks.extend(summary::fix(label, &fix));
            told.push(fix);
        }
    }
    blocks
}

fn recovery(link: &Incident) -> String {
    match link.closed {
        Some(closed) if let Some(unfixed) = link.unfixed() => {
            format!("closed {}: {unfixed}. {}", words::date_time(closed), link.recovery)
        }
        Some(closed) => format!("ended {}. {}", words::date_time(closed), link.recovery),
        None if let Some(well) = link.well_since() => {
            format!(
                "well again since {}; the incident closes once that has held",
                words::date_time(well)
            )
        }
        None => format!("not recovered; {}", phrases::period(link)),
    }
}
