//! The three views: incidents, one incident, and the agents.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use axum::{
    extract::{self, State},
    http::{StatusCode, Uri},
    response::Html,
};
use maud::{DOCTYPE, Markup, html};
use probelight_proto::v1::{Filter, Incident};
use probelight_report::{
    coverage, event,
    html::blocks,
    phrases,
    postmortem::{Block, Postmortem},
    safe::plain,
    story::{Parts, Story},
    words,
};

use crate::{export::events_of, output::HINT, pool::Pool, session::Session, target::Target};

const MOST_STORIES: usize = 100;
const MOST_LINKS: usize = 10;
const MOST_NODES: usize = 500;

/// The filters above the list.
struct Query {
    text: String,
    namespace: String,
    closed_too: bool,
}

pub async fn render(
    State(session): State<Arc<Session>>,
    uri: Uri,
    fields: extract::Query<HashMap<String, String>>,
) -> (StatusCode, Html<String>) {
    let (session, path) = (&*session, uri.path());
    let field = |name: &str| fields.get(name).map(|value| value.trim().to_string());
    let query = Query {
        text: field("q").unwrap_or_default(),
        namespace: field("namespace")
            .or(session.named_namespace().map(String::from))
            .unwrap_or_default(),
        closed_too: field("show").map_or(session.flags.from.is_some(), |show| show == "all"),
    };
    let content = match (path, field("id")) {
        ("/", _) => list(session, &query).await.map(Some),
        ("/agents", _) => agents(session).await.map(Some),
        ("/incident", Some(id)) => incident(session, id).await,
        _ => Ok(None),
    };
    let (status, content) = match content {
        Ok(Some(content)) => (StatusCode::OK, content),
        Ok(None) => (StatusCode::NOT_FOUND, html! { p { "There is no such page or incident." } }),
        Err(error) => {
            let error = format!("{error:#}").replace(HINT, "; ");
            (StatusCode::BAD_GATEWAY, html! { p #failure { (plain(&error)) } })
        }
    };
    (status, Html(frame(path, &query, content).into_string()))
}

fn frame(path: &str, query: &Query, content: Markup) -> Markup {
    let current = |page| (path == page).then_some("page");
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "probelight" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="/style.css";
                script src="/page.js" defer {}
            }
            body { main {
                nav {
                    strong { "probelight" }
                    a href="/" aria-current=[current("/")] { "Incidents" }
                    a href="/agents" aria-current=[current("/agents")] { "Agents" }
                    span.faint.keys { "j, k: move · Enter: open · /: filter · i: incidents · a: agents" }
                }
                p #stale role="status" hidden {}
                @if path == "/" {
                    form action="/" role="search" {
                        input #text type="search" name="q" value=(query.text) aria-label="Filter"
                            placeholder="Name, cause, node or webhook";
                        input type="search" name="namespace" value=(query.namespace)
                            aria-label="Namespace" placeholder="All namespaces";
                        select name="show" aria-label="State" {
                            option value="open" { "Open" }
                            option value="all" selected[query.closed_too] { "Open and closed" }
                        }
                        noscript { button { "Filter" } }
                    }
                }
                div #live { (content) }
            } }
        }
    }
}

impl Query {
    fn fits(&self, incident: &Incident) -> bool {
        let names: Vec<_> = Target::all_in(incident).collect();
        let described = names.iter().map(Target::describe).chain(incident.nodes.iter().cloned());
        let own = [incident.id.clone(), incident.verdict(), incident.symptom.clone()];
        let all = described.chain(own).collect::<Vec<_>>().join(" ").to_lowercase();
        names.iter().any(|name| name.namespace.starts_with(&self.namespace))
            && self.text.to_lowercase().split_whitespace().all(|word| all.contains(word))
    }
}

async fn list(session: &Session, query: &Query) -> Result<Markup> {
    let mut pool = Pool::new(&session.source);
    let ids = pool
        .fetch_with_causes(Filter { open_only: !query.closed_too, ..session.window.clone() })
        .await?;
    let index = pool.index();
    let stories =
        index.stories(ids.iter().filter_map(|id| index.get(id)).filter(|it| query.fits(it)));
    let watched = session.source.status().await?.map(|status| coverage::agents(&status));
    let incidents: usize = stories.iter().map(|story| story.links.len()).sum();
    Ok(html! {
        p.faint {
            (words::count(incidents, "incident")) ", " (words::count(stories.len(), "first cause")) ". "
            @match watched {
                Some(watched) => { "Agents: " (watched) "." }
                None => { "From an export written " (words::date_time(session.source.now())) "." }
            }
        }
        @for story in stories.iter().take(MOST_STORIES) { (card(session, story)) }
        @if stories.len() > MOST_STORIES { p { "Only the first " (MOST_STORIES) " are shown." } }
    })
}

fn card(session: &Session, story: &Story) -> Markup {
    let first = story.first();
    let row = |link: &Incident| {
        let id: String = form_urlencoded::byte_serialize(link.id.as_bytes()).collect();
        let (state, since) = match link.closed {
            Some(closed) => ("ended", closed),
            None => ("began", link.opened.unwrap_or_default()),
        };
        html! {
            a.row id=(format!("incident-{id}")) href=(format!("/incident?id={id}")) {
                span.code { (plain(&link.cause().code)) }
                span { (plain(&phrases::headline(link))) }
                span.faint { (state) " " (words::age(session.source.now() - since)) " ago" }
            }
        }
    };
    html! {
        section.story.over[!story.is_open()] {
            (row(first))
            p { (plain(&first.cause().summary)) }
            @if let Some(line) = phrases::key_line(first) { pre { (plain(line)) } }
            div.effects {
                @for link in story.links[1..].iter().take(MOST_LINKS) { (row(link)) }
                @if story.links.len() > MOST_LINKS + 1 { p { "and " (story.links.len() - MOST_LINKS - 1) " more" } }
            }
        }
    }
}

async fn incident(session: &Session, id: String) -> Result<Option<Markup>> {
    let mut pool = Pool::new(&session.source);
    let ids = pool.fetch_ids(std::slice::from_ref(&id)).await?;
    pool.fetch_chains(&ids).await?;
    let index = pool.index();
    let Some(asked) = index.get(&id) else { return Ok(None) };
    let stories = index.whole_stories([asked]);
    let events = events_of(&session.source, &stories[0]).await?;
    let postmortem = Postmortem {
        stories,
        asked: Some(asked),
        events: &events,
        now: session.source.now(),
        ..Default::default()
    };
    let mut all = postmortem.blocks();
    all.push(Block::Command(session.command(&["export", &asked.id, "--file", "incident.html"])));
    Ok(Some(blocks(&all)))
}

async fn agents(session: &Session) -> Result<Markup> {
    let Some(mut status) = session.source.status().await? else {
        return Ok(html! { p { "An export does not say which agents were connected." } });
    };
    let now = status.time.unwrap_or_default();
    status.nodes.sort_by_key(|node| (node.connected, node.lost == 0));
    let rows = status.nodes.iter().take(MOST_NODES).map(|node| coverage::row(node, now));
    let mut all = vec![
        Block::Heading(1, format!("Agents: {}", coverage::agents(&status))),
        Block::Table(&coverage::COLUMNS, rows.collect()),
    ];
    if status.nodes.len() > MOST_NODES {
        all.push(Block::Text(format!(
            "The first {MOST_NODES} are shown, those with trouble first."
        )));
    }
    let lists = [
        ("Not seen", coverage::blind_spots(&status)),
        ("Gaps", status.gaps.iter().map(event::line).collect()),
        ("History", coverage::history(&status)),
    ];
    for (heading, items) in lists.into_iter().filter(|(_, items)| !items.is_empty()) {
        all.extend([Block::Heading(2, heading.into()), Block::List(items)]);
    }
    Ok(blocks(&all))
}
