//! From a target to its incidents.

use std::collections::BTreeSet;

use anyhow::Result;
use probelight_facts::Matcher;
use probelight_proto::v1::{Event, Filter, Incident, Warning, event::Detail};
use probelight_report::{shell::shell_command, story::Parts, words};

use super::Answer;
use crate::{
    pool::{MAX_PER_QUERY, Pool, current},
    session::Session,
    target::{Target, known_kind},
};

/// How many of a target's latest events tell which pods it has and what it belongs to.
const SIGHTINGS: u32 = 200;
/// Enough to tell only the latter. Asking for more than there are means a search of the whole history.
const GLIMPSES: u32 = 10;

/// The ids of the incidents that `why` would tell for this target.
pub async fn incidents_of(session: &Session, asked: &Target) -> Result<Vec<String>> {
    let answer = target(session, &mut Pool::new(&session.source), asked).await?;
    answer.before.iter().for_each(|line| session.output.note(line));
    Ok(answer.ids)
}

pub(super) async fn target(
    session: &Session,
    pool: &mut Pool<'_>,
    asked: &Target,
) -> Result<Answer> {
    if let Some(id) = pool.find_id(asked).await? {
        let merged = pool.all().find(|it| it.id == id && !it.merged_into.is_empty());
        let before =
            merged.map(|it| format!("Incident {id} turned out to be part of {}.", it.merged_into));
        return Ok(Answer {
            ids: vec![id],
            before: before.into_iter().collect(),
            ..Default::default()
        });
    }
    let here = asked.within(session.namespace());
    let mut answer = directly(session, pool, &here).await?;
    if !answer.ids.is_empty() {
        return Ok(answer);
    }
    let seen = sightings(session, &here).await?;
    answer = through_events(session, pool, &here, &seen).await?;
    if !answer.ids.is_empty() || !seen.is_empty() {
        return Ok(answer);
    }

    // A CronJob names each Job for its minute, and has the incidents of them all.
    if let Some((name, minute)) = here.name.rsplit_once('-').filter(|_| here.kind == "Job")
        && minute.len() == 8
        && minute.parse::<u32>().is_ok()
    {
        return directly(session, pool, &Target::new("CronJob", &here.namespace, name)).await;
    }
    // Nothing of that name is here, so see whether it was meant another way.
    if known_kind(&asked.kind).is_none() && !asked.kind.is_empty() && asked.namespace.is_empty() {
        answer = directly(session, pool, &Target::new("", &asked.kind, &asked.name)).await?;
    }
    if answer.ids.is_empty() && here != *asked && session.named_namespace().is_none() {
        pool.fetch(asked.narrow(session.window.clone())).await?;
        let places = pool.all().flat_map(Target::all_in);
        let places = places.filter(|it| asked.is(&it.kind, &it.namespace, &it.name));
        let namespaces: BTreeSet<_> = places.map(|place| place.namespace).collect();
        if let [only] = &Vec::from_iter(namespaces)[..] {
            answer = directly(session, pool, &asked.within(Some(only))).await?;
            if !answer.ids.is_empty() && !only.is_empty() {
                answer
                    .before
                    .push(format!("There is no {}; this is the one in {only}.", here.describe()));
            }
        }
    }
    Ok(answer)
}

/// The target's latest events, in the session's window.
pub async fn sightings(session: &Session, target: &Target) -> Result<Vec<Event>> {
    let mut events =
        session.source.events(target.narrow(session.window.clone()), SIGHTINGS).await?;
    events.retain(|event| !matches!(event.detail, Some(Detail::Gap(_))));
    Ok(events)
}

pub(super) async fn directly(
    session: &Session,
    pool: &mut Pool<'_>,
    target: &Target,
) -> Result<Answer> {
    pool.fetch_with_causes(target.narrow(session.window.clone())).await?;
    select(session, pool, target, |incident| target.is_in(incident))
}

/// A pod answers for its workload, a workload for its pods, and a configuration for its webhooks.
async fn through_events(
    session: &Session,
    pool: &mut Pool<'_>,
    target: &Target,
    seen: &[Event],
) -> Result<Answer> {
    pool.fetch_unmerged(session.window.clone()).await?;
    if target.is_hook() {
        let kinds = vec!["hook".into()];
        let hooks =
            session.source.events(Filter { kinds, ..Default::default() }, MAX_PER_QUERY).await?;
        let configured = |event: &Event| match &event.detail {
            Some(Detail::Hook(hook)) if hook.configuration.as_ref()?.name == target.name => {
                Some(hook.name.clone())
            }
            _ => None,
        };
        let mut names: Vec<_> = hooks.iter().filter_map(configured).collect();
        names.push(target.name.clone());
        let is_named =
            |it: &Incident| it.webhooks.iter().chain(&it.api_services).any(|n| names.contains(n));
        return select(session, pool, target, is_named);
    }
    let pods: Vec<_> = seen.iter().filter_map(|event| event.pod.as_ref()).collect();
    let names: BTreeSet<_> =
        pods.iter().map(|pod| Target::new("Pod", &pod.namespace, &pod.name)).collect();
    // An incident on a node, on many workloads at once or on a Service that they call names only their pods.
    let is_wide = |incident: &Incident| {
        let subject = incident.subject();
        (subject.namespace.is_empty() || subject.kind == "Service")
            && names.iter().any(|pod| pod.is_in(incident))
    };
    let answer = select(session, pool, target, |it| target.is_in(it) || is_wide(it))?;
    let pod = pods.iter().rfind(|pod| target.is("Pod", &pod.namespace, &pod.name));
    match pod.and_then(|pod| pod.owner.as_ref()) {
        Some(owner) if answer.ids.is_empty() => {
            let owner = Target::new(&owner.kind, &owner.namespace, &owner.name);
            let mut answer = directly(session, pool, &owner).await?;
            answer
                .before
                .push(format!("No incident names {target}; this is about its workload, {owner}."));
            Ok(answer)
        }
        _ => Ok(answer),
    }
}

fn select(
    session: &Session,
    pool: &Pool,
    target: &Target,
    is_about: impl Fn(&Incident) -> bool,
) -> Result<Answer> {
    let (window, index) = (Matcher::new(session.window.clone())?, pool.index());
    let found = pool.all().filter(|it| window.incident(it, true) && is_about(it));
    let mut found: Vec<_> = found.filter_map(|incident| index.get(&incident.id)).collect();
    found.sort_by_key(|incident| std::cmp::Reverse((incident.last_seen, &incident.id)));
    found.dedup_by_key(|incident| &incident.id);
    let told = if session.has_time_limits() { found.clone() } else { current(found.clone()) };

    let mut answer =
        Answer { ids: told.iter().map(|it| it.id.clone()).collect(), ..Default::default() };
    if !session.has_time_limits() && told.iter().any(|incident| incident.closed.is_some()) {
        answer.before.push(format!("No incident on {target} is open. This is the latest."));
    }
    if found.len() > told.len() {
        let name = target.to_string();
        let place =
            if target.namespace.is_empty() { vec!["-A"] } else { vec!["-n", &target.namespace] };
        let command = session.command(&[&["incidents", &name][..], &place].concat());
        let others = words::count(found.len() - told.len(), "earlier incident");
        answer.after.push(format!("{others}: {}", shell_command(&command)));
    }
    Ok(answer)
}

/// What is close to failing, on a target or anywhere.
pub(super) async fn warnings(session: &Session, target: Option<&Target>) -> Result<Vec<Warning>> {
    let Some(target) = target.map(|target| target.within(session.namespace())) else {
        let namespaces = session.flags.named_namespaces();
        return session.source.warnings(Filter { namespaces, ..Default::default() }).await;
    };
    let mut subjects = vec![target.subject()];
    // Warnings are about workloads and Services.
    if target.kind == "Pod" || target.is_hook() {
        let filter = target.narrow(session.window.clone());
        let seen = session.source.events(filter, GLIMPSES).await?;
        let behind = seen.iter().rev().find_map(|event| match target.is_hook() {
            true => event.service(),
            false => event.pod.as_ref().filter(|pod| pod.name == target.name)?.owner.as_ref(),
        });
        subjects.extend(behind.map(|it| Target::new(&it.kind, &it.namespace, &it.name).subject()));
    }
    session.source.warnings(Filter { subjects, ..Default::default() }).await
}
