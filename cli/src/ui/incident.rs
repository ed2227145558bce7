//! One incident: its fix, its chain, the picture, and then what it rests on.

use anyhow::Result;
use maud::{Markup, html};
use probelight_proto::{
    Timestamp,
    v1::{Evidence, Fix, Incident},
};
use probelight_report::{
    html::blocks,
    phrases,
    picture::Picture,
    postmortem::{Block, own_fix},
    safe::plain,
    story::{Parts as _, Story},
    words,
};

use super::parts::{Content, address, fix, row, state, tone};
use crate::{export::events_of, pool::Pool, session::Session, target::Target};

const MAX_LINKS: usize = 50;

pub async fn page(session: &Session, id: &str) -> Result<Option<Content>> {
    let mut pool = Pool::new(&session.source);
    let Some(id) = pool.find_id(&Target::new("Incident", "", id)).await? else { return Ok(None) };
    pool.fetch_chains(std::slice::from_ref(&id)).await?;
    let index = pool.index();
    let Some(asked) = index.get(&id) else { return Ok(None) };
    let story = &index.whole_stories([asked])[0];
    let (first, now) = (story.first(), session.source.now());
    let events = events_of(&session.source, story).await?;
    let is_first = first.id == asked.id;
    let class = tone(if is_first { story.present_severity() } else { &asked.severity });
    let export = Block::Command(session.command(&["export", &asked.id, "--file", "incident.html"]));
    let body = html! {
        header.story.(class).over[asked.closed.is_some()] {
            div.bar { span.pill { (class) } span.state { (state(asked, now)) } span.faint.code { (plain(&asked.id)) } }
            h1 { (plain(&phrases::headline(asked))) }
            p { span.code { (plain(&asked.verdict())) } " " (plain(&asked.cause().summary)) }
            @if let Some(lines) = phrases::key_entry(asked) { pre { @for line in lines { (plain(&line)) "\n" } } }
            @if !asked.recovery.is_empty() { p { (plain(&asked.recovery)) } }
            @if asked.id != id { p.faint { "Incident " (plain(&id)) " turned out to be part of this one." } }
            @if !is_first {
                p.cause {
                    "It is a symptom. Its first cause is "
                    a #first href=(address("/incident", &[("id", &first.id)])) { (plain(&phrases::headline(first))) }
                    ": " (plain(&first.cause().summary))
                }
            }
            @if let Some(id) = story.unseen_cause { p.cause { "It follows from incident " (plain(id)) ", which is not available to you here. " (plain(&first.hidden_cause)) } }
        }
        @match &phrases::shown_fix(first) {
            Some(advice) => (fix(&label(advice, if is_first { "" } else { "the first cause" }), advice, "fix")),
            None => p.faint { "probelight knows no fix for this." },
        }
        @if let Some(advice) = own_fix(story, asked).filter(|_| first.fix != asked.fix) { (fix(&label(&advice, "this symptom"), &advice, "own")) }
        @if let Some(it) = mitigation(story, asked) { (fix("Meanwhile", it, "meanwhile")) }
        @if story.links.len() > 1 { (chain(story, asked, now)) }
        @if let Some(picture) = Picture::of(story, &events, now) { h2 { "What happened (UTC)" } (picture) }
        (blocks(&details(story, asked)))
        h2 { "Post-mortem" }
        (blocks(&[export]))
    };
    Ok(Some(Content { title: phrases::headline(asked), body }))
}

/// "Fix", "Fix of the first cause", "Next step for this symptom".
fn label(advice: &Fix, whose: &str) -> String {
    match phrases::fix_label(advice) {
        label if whose.is_empty() => label.into(),
        "Fix" => format!("Fix of {whose}"),
        label => format!("{label} for {whose}"),
    }
}

fn mitigation<'a>(story: &Story<'a>, asked: &'a Incident) -> Option<&'a Fix> {
    let open =
        [asked].into_iter().chain(story.links.iter().copied()).filter(|it| it.closed.is_none());
    open.filter_map(|link| link.mitigation.as_ref()).next()
}

fn chain(story: &Story, asked: &Incident, now: Timestamp) -> Markup {
    let role = |at, link: &Incident| match at {
        _ if link.deadlock => "deadlock",
        0 => "first cause",
        _ => "led to",
    };
    html! {
        h2 { "Chain" }
        ol.chain {
            @for (at, link) in story.links.iter().enumerate().take(MAX_LINKS) {
                li.(tone(&link.severity)).over[link.closed.is_some()] aria-current=[(link.id == asked.id).then_some("true")] {
                    (row(link, html! { span.faint { (role(at, link)) } }, now))
                    span.code { (plain(&link.verdict())) }
                    @if let Some(edge) = phrases::edge(story, link) { p.faint { "← " (plain(&edge)) } }
                }
            }
        }
        @if story.links.len() > MAX_LINKS { p.faint { "and " (story.links.len() - MAX_LINKS) " more" } }
    }
}

/// Each fact once, and no heading with nothing under it.
fn details(story: &Story, asked: &Incident) -> Vec<Block> {
    let list =
        |items: Vec<String>| Vec::from_iter((!items.is_empty()).then_some(Block::List(items)));
    let quote =
        |lines: &[String]| Vec::from_iter((!lines.is_empty()).then(|| Block::Quote(lines.into())));
    let line = |it: &Evidence| vec![it.time.map(words::clock).unwrap_or_default(), it.text.clone()];
    let evidence: Vec<_> = asked.evidence.iter().map(line).collect();
    let log =
        asked.log.clone().filter(|log| log.lines != [log.key_line.as_str()]).unwrap_or_default();
    let mut facts = vec![("Where", asked.place()), ("When", phrases::period(asked))];
    facts.extend(asked.muted_until.map(|until| ("Muted until", words::date_time(until))));
    facts.extend(phrases::involved(asked, 50));
    let sections = [
        (
            "Evidence".into(),
            Vec::from_iter(
                (!evidence.is_empty()).then_some(Block::Table(&["Time", "What"], evidence)),
            ),
        ),
        (phrases::SEEN.into(), list(phrases::seen(asked))),
        (
            "Impact".into(),
            list(phrases::impact(asked, 50).iter().map(|it| words::sentence(it)).collect()),
        ),
        (
            "What made it worse".into(),
            list(story.gather(|it| &it.amplifiers).into_iter().map(Into::into).collect()),
        ),
        (format!("Last log lines of pod {}", log.pod), quote(&log.lines)),
        ("Kubernetes said".into(), quote(&asked.kubernetes_said)),
        ("Ruled out".into(), list(asked.ruled_out.clone())),
        ("Not seen".into(), list(asked.blind_spots.clone())),
        ("Where and when".into(), vec![Block::Facts(facts)]),
    ];
    let filled = sections.into_iter().filter(|(_, blocks)| !blocks.is_empty());
    filled
        .flat_map(|(heading, blocks)| [Block::Heading(2, heading)].into_iter().chain(blocks))
        .collect()
}
