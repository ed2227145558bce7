//! "Nothing found" is only worth something with what was looked for, and whether it was watched.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use probelight_proto::evidence::ORDINARY_START;
use probelight_proto::v1::{Event, Expectation, Filter, GetStatusResponse, Pod, event::Detail};
use probelight_report::{
    coverage, event,
    shell::shell_command,
    terminal::{Page, REMEDY, STRONG},
    words,
};

use super::{
    clues::{Clue, Clues},
    find::sightings,
    harmless,
};
use crate::{
    Outcome,
    pool::{MAX_PER_QUERY, Pool},
    session::Session,
    source::Source,
    target::Target,
    unseen,
};

const MAX_SUGGESTIONS: usize = 3;
const MAX_CLUES_SHOWN: usize = 12;

fn in_window(session: &Session) -> &'static str {
    if session.has_time_limits() { " in that time" } else { "" }
}

/// Fails where the source may have missed an incident, so that having none means nothing.
pub(super) fn expect_whole(session: &Session) -> Result<()> {
    session.source.snapshot().map_or(Ok(()), |taken| taken.expect_whole())
}

/// Says so if the namespace is why nothing was found.
async fn unseen_namespace(
    session: &Session,
    namespace: Option<&str>,
    page: &mut Page,
) -> Result<()> {
    page.field("Namespace", session.source.unseen(namespace).await?.map(|unseen| unseen.line()));
    Ok(())
}

pub async fn anywhere(session: &Session) -> Result<()> {
    expect_whole(session)?;
    let place = crate::session::in_namespaces(&session.flags.named_namespaces());
    let mut page = Page::new(session.output.look);
    let past = session.has_time_limits() || session.flags.from.is_some();
    let which = if past { "incident" } else { "open incident" };
    let lacking = if past { Vec::new() } else { lacking_pods(session).await? };
    let but = match lacking.len() {
        0 => String::new(),
        1 => " yet, but a workload lacks pods".into(),
        many => format!(" yet, but {many} workloads lack pods"),
    };
    page.paragraph(STRONG, &format!("No {which}{place}{}{but}.", in_window(session)));
    page.gap();
    for (workload, state) in lacking.iter().take(MAX_CLUES_SHOWN) {
        page.field("Waiting", [format!("{} {state}", workload.describe())]);
        page.verbatim(REMEDY, &shell_command(&session.why(workload)));
    }
    overall(session, &mut page).await?;
    session.output.explain(&page.finish())
}

/// The workloads that are within an ordinary wait for their pods, each with its state.
async fn lacking_pods(session: &Session) -> Result<Vec<(Target, String)>> {
    let namespaces = session.flags.named_namespaces();
    let filter = Filter { kinds: vec!["workload_status".into()], namespaces, ..Default::default() };
    let mut latest = BTreeMap::new();
    for event in session.source.events(filter, MAX_PER_QUERY).await? {
        if let Some(Detail::WorkloadStatus(status)) = event.detail {
            latest.extend(
                status.workload.as_ref().map(Target::of).map(|workload| (workload, status)),
            );
        }
    }
    latest.retain(|_, status| {
        !status.deleted && (status.unmade() > 0 || status.ready < status.wanted)
    });
    Ok(latest
        .into_iter()
        .map(|(workload, status)| (workload, event::workload_status(&status)))
        .collect())
}

pub async fn on_target(session: &Session, pool: &Pool<'_>, asked: &Target) -> Result<Outcome> {
    expect_whole(session)?;
    let target = asked.within(session.namespace());
    let seen = sightings(session, &target).await?;
    let mut page = Page::new(session.output.look);
    if seen.is_empty() {
        let name = target.describe();
        page.paragraph(STRONG, &format!("probelight has seen no {name}{}.", in_window(session)));
        page.gap();
        unseen_namespace(session, Some(&target.namespace), &mut page).await?;
        let suggestions = suggest(session, pool, &target).await?;
        page.field("Did you mean", suggestions.first().map(Target::describe));
        for similar in &suggestions {
            page.verbatim(REMEDY, &shell_command(&session.why(similar)));
        }
        if target.kind == "Service" {
            let followed = "one is recorded only if a hook calls it, or a connection to it or a pod of it fails";
            page.field("Services", [followed]);
        }
        overall(session, &mut page).await?;
    } else {
        page.paragraph(
            STRONG,
            &format!("No incident on {}{}.", target.describe(), in_window(session)),
        );
        page.gap();
        whereabouts(session, &seen, &mut page).await?;
    }
    session.output.explain(&page.finish())?;
    Ok(if seen.is_empty() { Outcome::No } else { Outcome::Done })
}

pub async fn on_paste(session: &Session, clues: &Clues) -> Result<Outcome> {
    expect_whole(session)?;
    let mut page = Page::new(session.output.look);
    page.paragraph(STRONG, &format!("No incident matches this error{}.", in_window(session)));
    page.gap();
    unseen_namespace(session, session.named_namespace(), &mut page).await?;
    let (mut harmless, mut recurring) = (Vec::new(), Vec::new());
    for weight in harmless::weigh(session, clues).await? {
        match weight {
            harmless::Weight::Harmless(why) => harmless.push(why),
            harmless::Weight::Recurring(how) => recurring.push(how),
        }
    }
    page.field("Recurring", &recurring);
    page.field("Harmless", &harmless);
    page.field("Denied", clues.denials());
    page.field("Means", clues.bad_patch());
    if !harmless.is_empty() || !recurring.is_empty() {
        return session.output.explain(&page.finish()).map(|()| Outcome::No);
    }
    let mut looked_for = Vec::new();
    for clue in clues.named.iter().take(MAX_CLUES_SHOWN) {
        let known = match clue {
            Clue::Named(target) => match sightings(session, target).await?.last() {
                Some(latest) => format!(": no incident; last seen {}", ago(session, latest)),
                None => ": never seen here".into(),
            },
            _ => String::new(),
        };
        looked_for.push(format!("{clue}{known}"));
    }
    if looked_for.is_empty() && clues.denials().is_empty() {
        looked_for.push("a webhook, an APIService, a pod or an address, but it names none".into());
    }
    looked_for.push("its words, among pod names, stored log lines and what Kubernetes said".into());
    page.field("Looked for", looked_for);
    overall(session, &mut page).await?;
    session.output.explain(&page.finish())?;
    Ok(Outcome::No)
}

fn ago(session: &Session, event: &Event) -> String {
    format!("{} ago", words::span(session.source.now() - event.at()))
}

fn dated_line(session: &Session, event: &Event) -> String {
    format!("{}, {}: {}", ago(session, event), event::about(event), event::describe(event))
}

/// How well the whole cluster is watched.
async fn overall(session: &Session, page: &mut Page) -> Result<()> {
    if let Some(taken) = session.source.snapshot() {
        let unseen =
            "With no agent, a probe or a call that fails shows only where an Event tells of it."
                .to_owned();
        page.field("Not seen", taken.blind_spots.iter().chain([&unseen]));
    } else if let Source::Recording(recording) = &session.source {
        let span = recording.span.map_or("which has no events".into(), |(first, last)| {
            format!("from {} to {}", words::date_time(first), words::date_time(last))
        });
        page.field("Watched", [format!("only what the export holds, {span}")]);
    }
    if let Some(status) = session.source.status().await? {
        let absent = status.nodes.iter().filter(|node| !node.connected);
        let absent: Vec<_> = absent.map(|node| node.node.as_str()).collect();
        page.field("Watched", [format!("agents: {}{}", coverage::agents(&status), since(&status))]);
        page.field("Not watched", [words::list(&absent, 6)]);
        page.field("Not seen", &status.blind_spots);
        gaps(session, &status, |_| true, page);
    }
    Ok(())
}

fn since(status: &GetStatusResponse) -> String {
    let oldest = status.store.as_ref().and_then(|store| store.oldest);
    oldest.map_or(String::new(), |oldest| format!("; history since {}", words::date_time(oldest)))
}

fn gaps(
    session: &Session,
    status: &GetStatusResponse,
    matters: impl Fn(&Event) -> bool,
    page: &mut Page,
) {
    let gaps = status.gaps.iter().filter(|gap| matters(gap));
    let end = session.window.until.unwrap_or(session.source.now());
    let since = session.window.since.unwrap_or(end - coverage::RECENT_GAP);
    let gaps = gaps.filter(|gap| gap.at() >= since && probelight_facts::began(gap) <= end);
    page.field("Gaps", gaps.take(3).map(|gap| dated_line(session, gap)));
}

/// What was last seen of a target that has no incident, and whether its nodes are watched.
async fn whereabouts(session: &Session, seen: &[Event], page: &mut Page) -> Result<()> {
    let line = |event: &Event| dated_line(session, event);
    let latest = |kind: &'static str| seen.iter().rfind(|event| event.kind() == kind);
    page.field(
        "Last seen",
        ["workload_status", "pod_state", "hook", "service_state", "summary"]
            .into_iter()
            .filter_map(latest)
            .map(line),
    );
    let is_trouble = |event: &&Event| match &event.detail {
        Some(Detail::Dial(dial)) => dial.expected() == Expectation::Unspecified,
        Some(Detail::KubernetesEvent(said)) => said.reason.starts_with("Failed"),
        _ => false,
    };
    let trouble = seen.iter().rfind(is_trouble);
    page.field("Last failure", trouble.map(|it| format!("{}; this made no incident", line(it))));

    let is_pending = |event: &&Event| matches!(&event.detail, Some(Detail::PodState(it)) if it.phase == "Pending" && !it.deleted);
    let ordinary = "A pod may wait a while for a node, an image, a volume or a Secret before that counts as failing, so ask again.";
    page.field("Pending", latest("pod_state").filter(is_pending).map(|_| ordinary));

    let probed = seen.iter().rfind(|event| event.any_dial().is_some());
    let starting = probed
        .filter(|it| it.any_dial().is_some_and(|dial| dial.expected() == Expectation::Starting));
    let patience = format!(
        "A probe that has never passed is given {ORDINARY_START} before it counts as failing, so ask again."
    );
    page.field("Starting", starting.into_iter().flat_map(|it| [line(it), patience.clone()]));

    let pods = seen.iter().filter_map(|event| event.pod.as_ref());
    watchers(session, pods, page).await
}

/// Whether these nodes are watched.
pub(super) async fn watchers(
    session: &Session,
    pods: impl Iterator<Item = &Pod> + Clone,
    page: &mut Page,
) -> Result<()> {
    let oldest = pods.clone().map(|pod| pod.created).min().flatten();
    let nodes: BTreeSet<_> = pods.map(|pod| &*pod.node).filter(|node| !node.is_empty()).collect();
    let Some(status) = session.source.status().await? else { return overall(session, page).await };
    if nodes.is_empty() {
        return overall(session, page).await;
    }
    let is_watched = |name: &&str| status.nodes.iter().any(|it| it.node == *name && it.connected);
    let (watched, unwatched): (Vec<&str>, Vec<&str>) = nodes.iter().copied().partition(is_watched);
    if !watched.is_empty() {
        page.field(
            "Watched",
            [format!("by the agent on {}{}", words::list(&watched, 6), since(&status))],
        );
    }
    if !unwatched.is_empty() {
        let nodes = words::list(&unwatched, 6);
        page.field(
            "Not watched",
            [format!("no agent is connected on {nodes}: its probes are not traced")],
        );
    }
    let matters = |gap: &Event| {
        (gap.node.is_empty() || nodes.contains(&*gap.node)) && Some(gap.at()) >= oldest
    };
    gaps(session, &status, matters, page);
    Ok(())
}

/// Names like the one asked for, among the latest incidents, pods and webhooks.
async fn suggest(session: &Session, pool: &Pool<'_>, target: &Target) -> Result<Vec<Target>> {
    let mut known: BTreeSet<_> = pool.all().flat_map(Target::all_in).collect();
    known.extend(pool.all().map(|incident| Target::new("", "", &incident.id)));
    for kind in ["pod_state", "hook"] {
        let filter = Filter { kinds: vec![kind.into()], ..Default::default() };
        for event in session.source.events(filter, MAX_PER_QUERY).await? {
            let owner = event.pod.iter().flat_map(|pod| &pod.owner);
            known.extend(owner.map(|it| Target::new(&it.kind, &it.namespace, &it.name)));
            known.extend(event.pod.iter().map(|pod| Target::new("Pod", &pod.namespace, &pod.name)));
            if let Some(Detail::Hook(hook)) = &event.detail {
                let is_api = hook.kind() == probelight_proto::v1::HookKind::ApiService;
                known.insert(Target::new(
                    if is_api { "APIService" } else { "Webhook" },
                    "",
                    &hook.name,
                ));
            }
        }
    }
    let mut ranked: Vec<_> =
        known.into_iter().filter_map(|it| Some((distance(target, &it)?, it))).collect();
    ranked.sort();
    let best = ranked.first().map_or(0, |(distance, _)| *distance);
    let close = ranked.into_iter().take_while(|(distance, _)| *distance <= best + 1);
    Ok(close.map(|(_, it)| it).filter(|it| it != target).take(MAX_SUGGESTIONS).collect())
}

/// How unlike two targets are; nothing if one is no likely slip for the other.
fn distance(asked: &Target, known: &Target) -> Option<usize> {
    let edits = unseen::edits(&asked.name, &known.name)?;
    let other_kind = !asked.kind.is_empty() && asked.kind != known.kind;
    let other_namespace = !asked.namespace.is_empty() && asked.namespace != known.namespace;
    Some(2 * edits + 2 * usize::from(other_kind) + usize::from(other_namespace))
}
