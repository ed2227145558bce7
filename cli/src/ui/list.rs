//! The first causes, the worst first, each on a card with what it led to.

use std::collections::VecDeque;

use anyhow::Result;
use maud::{Markup, html};
use probelight_diagnosis::cause::Code;
use probelight_proto::{
    Duration, Timestamp,
    v1::{Feed, Filter, GetStatusResponse, Incident, LogExcerpt, subscribe_response::Item},
};
use probelight_report::{
    coverage, phrases,
    safe::plain,
    story::{Parts as _, Story},
    words,
};

use super::parts::{Content, Fields, address, row, tone};
use crate::{
    pool::{Pool, rank},
    session::Session,
    source::history,
    target::Target,
};

const PER_PAGE: usize = 50;
const MAX_LINKS: usize = 5;
/// Of more that match, those that changed last are kept.
const MAX_HELD: usize = 50_000;
/// No incident stays open for this long after its outage has ended.
const OPEN_AFTER_OUTAGE: Duration = Duration::from_secs(30 * 60);

/// Whether each word of the filter is somewhere on its card, or names something that it involves.
fn fits(fields: &Fields, incident: &Incident) -> bool {
    let names: Vec<_> = Target::all_in(incident).collect();
    if !names.iter().any(|name| name.namespace.starts_with(&fields.namespace)) {
        return false;
    }
    let own = [
        &incident.id,
        &incident.severity,
        &incident.cause().summary,
        &incident.verdict(),
        &phrases::headline(incident),
    ];
    let qualified = names.iter().map(|name| words::qualified(&name.namespace, &name.name));
    let all = own.into_iter().chain(&incident.nodes).chain(&incident.kubernetes_said).cloned();
    let all = all.chain(qualified).chain([kubectl_words(incident)]);
    let all = all
        .chain(phrases::key_line(incident).map(String::from))
        .collect::<Vec<_>>()
        .join(" ")
        .to_lowercase();
    let names_it = |word: &str| {
        word.parse::<Target>().is_ok_and(|typed| {
            names.iter().any(|it| {
                it.name.starts_with(&typed.name) && typed.is(&it.kind, &it.namespace, &typed.name)
            })
        })
    };
    fields.text.to_lowercase().split_whitespace().all(|word| all.contains(word) || names_it(word))
}

/// What `kubectl get pods` shows meanwhile.
fn kubectl_words(incident: &Incident) -> String {
    let of_cause = match Code::parse(&incident.cause().code).unwrap_or_default() {
        Code::OomKilled => "OOMKilled",
        Code::ImagePullFailed => "Pending ImagePullBackOff ErrImagePull ErrImageNeverPull",
        Code::ContainerConfigError => "Pending CreateContainerConfigError CreateContainerError",
        Code::VolumeUnavailable | Code::SandboxFailed => "Pending ContainerCreating",
        Code::Unschedulable | Code::InitStalled | Code::StartStalled => "Pending",
        Code::NodeNotReady => "NotReady",
        _ => "",
    };
    let loops = incident.impact.as_ref().is_some_and(|impact| impact.restarts > 1);
    format!("{of_cause} {}", if loops { "CrashLoopBackOff" } else { "" })
}

/// What a card does not show is most of an incident.
fn brief(incident: Incident) -> Incident {
    let log = incident.log.map(|log| LogExcerpt { key_line: log.key_line, ..Default::default() });
    let (event_ids, evidence, pods, labels) = Default::default();
    Incident { log, event_ids, evidence, pods, labels, ..incident }
}

pub async fn page(
    session: &Session,
    fields: &Fields,
    status: Option<&GetStatusResponse>,
) -> Result<Content> {
    // A storm stands for its members, unless one of them is looked for.
    let unmerged_only = fields.text.is_empty() && fields.namespace.is_empty();
    let window = fields.window(session)?;
    let lately = window.until.unwrap_or(session.source.now()) - OPEN_AFTER_OUTAGE;
    let since = window.since.or((!fields.closed_too).then_some(lately));
    let namespaces = Fields::several_namespaces(session);
    let filter = Filter { since, unmerged_only, namespaces, ..window };
    let (mut found, mut matches) = (VecDeque::new(), 0);
    let take = |item| {
        if let Item::Incident(incident) = item
            && (fields.closed_too || incident.closed.is_none())
            && fits(fields, &incident)
        {
            found.push_back(brief(incident));
            found.drain(..found.len().saturating_sub(MAX_HELD));
            matches += 1;
        }
        Ok(())
    };
    session.source.stream(history(Feed::Incidents, filter, 0), take).await?;
    let mut pool = Pool::new(&session.source);
    let ids = pool.add(found);
    pool.fetch_causes(&ids).await?;
    let index = pool.index();
    let mut stories = index.stories(ids.iter().filter_map(|id| index.get(id)));
    rank(&mut stories);
    if stories.is_empty() {
        session.source.expect_namespace_starting(&fields.namespace).await?;
    }

    let now = session.source.now();
    let loud = || stories.iter().filter(|story| story.is_open() && !story.is_muted());
    let open = |class| loud().filter(|story| tone(story.present_severity()) == class).count();
    let muted = stories.iter().filter(|story| story.is_muted()).count();
    let closed = stories.iter().filter(|story| !story.is_open()).count();
    let page = fields.page.min(stories.len().saturating_sub(1) / PER_PAGE);
    let turn = |page: usize| {
        let show = if fields.closed_too { "all" } else { "open" };
        address(
            "/",
            &[
                ("q", &fields.text),
                ("namespace", &fields.namespace),
                ("show", show),
                ("since", &fields.since),
                ("until", &fields.until),
                ("page", &page.to_string()),
            ],
        )
    };
    let shown = page * PER_PAGE..stories.len().min((page + 1) * PER_PAGE);
    // A filter finds some links of a story, and its card shows all.
    let firsts: Vec<_> = stories[shown.clone()].iter().map(|it| it.first().id.clone()).collect();
    let mut context = Pool::new(&session.source);
    context.add(stories[shown.clone()].iter().flat_map(|it| &it.links).map(|&link| link.clone()));
    if !unmerged_only {
        context.fetch_chains(&firsts).await?;
    }
    let index = context.index();
    let whole = index.whole_stories(firsts.iter().filter_map(|id| index.get(id)));
    let cards = stories[shown.clone()].iter().map(|story| {
        card(whole.iter().find(|it| it.first().id == story.first().id).unwrap_or(story), now)
    });
    let body = html! {
        div.tally {
            @for class in ["critical", "warning", "info"] {
                span.count.(class).none[open(class) == 0] { strong { (open(class)) } " " (class) }
            }
            @if muted > 0 { span.count.none { strong { (muted) } " muted" } }
            @if fields.closed_too { span.count.none { strong { (closed) } " closed" } }
            span.faint {
                @match status {
                    Some(status) => { "Agents: " (coverage::agents(status)) }
                    None => { "From an export written " (words::date_time(now)) }
                }
            }
        }
        div #cards { @for card in cards { (card) } }
        @if stories.is_empty() {
            p.empty {
                @if fields.closed_too { "No incident matches." }
                @else if unmerged_only { "No incident is open." }
                @else { "No open incident matches. \"Open and closed\" looks in the whole history." }
            }
        }
        @if stories.len() > PER_PAGE {
            p.pager {
                @if page > 0 { a.row #previous href=(turn(page - 1)) { "Previous" } }
                span.faint { (shown.start + 1) " to " (shown.end) " of " (words::count(stories.len(), "first cause")) }
                @if shown.end < stories.len() {
                    a.row #next href=(turn(page + 1)) { "Next" }
                    a.row #last href=(turn((stories.len() - 1) / PER_PAGE)) { "Last" }
                }
            }
        }
        @if matches > MAX_HELD {
            p.alarm { "Of " (matches) " incidents, only the latest " (MAX_HELD) " are listed. The filter searches all." }
        }
    };
    let title = match loud().count() {
        0 => "Incidents".into(),
        open => format!("({open}) Incidents"),
    };
    Ok(Content { title, body })
}

fn card(story: &Story, now: Timestamp) -> Markup {
    let (first, class) = (story.first(), tone(story.present_severity()));
    html! {
        section.story.(class).over[!story.is_open() || story.is_muted()] id=(address("/story", &[("id", &first.id)])) {
            (row(first, html! { span.pill { (class) } }, now))
            p { span.code { (plain(&first.verdict())) } " " (plain(&first.cause().summary)) }
            @if let Some(line) = phrases::key_line(first) { pre { (plain(line)) } }
            @if story.links.len() > 1 {
                div.effects {
                    @for link in story.links[1..].iter().take(MAX_LINKS) {
                        (row(link, html! { span.faint { "led to" } }, now))
                    }
                    @if story.links.len() > MAX_LINKS + 1 {
                        p.faint { "and " (story.links.len() - MAX_LINKS - 1) " more" }
                    }
                }
            }
        }
    }
}
