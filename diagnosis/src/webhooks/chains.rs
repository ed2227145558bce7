//! Links each incident to the one that caused it.

use std::collections::BTreeSet;

use probelight_proto::{
    Duration, Timestamp,
    v1::{Dialer, Hook, HookKind, Incident, ObjectRef, Subject},
};

use super::{Cases, background::Background, service_subject, subject_of, view};
use crate::{
    book::{self, Book, Draft, Entry, Link},
    finding::Finding,
    fixes::advice,
    mentions, patch, words,
};

/// A pod fails a moment before or after its endpoint goes.
const SLACK: Duration = Duration::from_secs(10);
const RELINK_EVERY: Duration = Duration::from_secs(1);
/// Incidents that wait for, or have, a cause elsewhere.
const MAX_DEPENDENTS: usize = 2_000;
const LONGEST_CHAIN: usize = 16;

/// How controllers say that an API is not there.
const API_ERRORS: [&str; 7] = [
    "no matches for kind",
    "unable to retrieve the complete list of server apis",
    "the server is currently unable to handle the request",
    "stale groupversion discovery",
    "failed to get api group resources",
    "the server could not find the requested resource",
    "conversion webhook for",
];

/// client-go logs this for every API that is down, needed or not, and carries on.
const DISCOVERY_NOISE: &str = "couldn't get resource list for";

/// The incident on any of these objects that best accounts for this span of time.
pub(super) fn incident_on<'a>(
    book: &'a Book,
    objects: &[&ObjectRef],
    from: Timestamp,
    to: Timestamp,
) -> Option<&'a Entry> {
    let all =
        objects.iter().flat_map(|object| book.on(&object.kind, &object.namespace, &object.name));
    all.filter(|entry| {
        let incident = &entry.draft().incident;
        // An incident from before a restart is known by its code alone, until it is drafted again.
        !entry.draft().is_harmless
            && book::code(incident) != "probe-answered-by-other-process"
            && incident.opened <= Some(to + SLACK)
            && incident.closed.is_none_or(|closed| closed >= from)
    })
    .max_by_key(|entry| {
        let incident = &entry.draft().incident;
        let restarts = incident.impact.as_ref().is_some_and(|impact| impact.restarts > 0);
        (book::code(incident) != "unknown", restarts, incident.last_seen, entry.id())
    })
}

/// Publishes drafts with the links that they name.
pub(super) fn publish(book: &mut Book, subject: &Subject, mut drafts: Vec<Draft>) {
    // An incident that is over keeps its explanation once the incident behind it is no longer held.
    for entry in book.on(&subject.kind, &subject.namespace, &subject.name) {
        let before = &entry.draft().incident;
        let is_same = |draft: &&mut Draft| {
            (draft.incident.opened, draft.incident.closed) == (before.opened, before.closed)
        };
        if before.closed.is_some()
            && cause_is_forgotten(book, entry)
            && let Some(draft) = drafts.iter_mut().find(is_same)
        {
            draft.clone_from(entry.draft());
        }
    }
    for id in book.publish(subject, drafts) {
        let caused_by = book.get(&id).map(|entry| entry.draft().incident.caused_by.clone());
        link(book, &id, Link { caused_by: caused_by.unwrap_or_default(), ..Default::default() });
    }
}

fn cause_is_forgotten(book: &Book, entry: &Entry) -> bool {
    !entry.caused_by().is_empty() && book.get(entry.caused_by()).is_none()
}

/// A link that would close a cycle is left out, so that every chain has a first cause.
fn link(book: &mut Book, id: &str, mut link: Link) {
    let mut next = link.caused_by.as_str();
    for _ in 0..LONGEST_CHAIN {
        if next == id {
            let cause = std::mem::take(&mut link.caused_by);
            link.deadlock = true;
            link.amplifiers.push(format!(
                "This is a deadlock: it needs what incident {cause} took down, and that needs this."
            ));
            break;
        }
        let Some(entry) = book.get(next) else { break };
        next = entry.caused_by();
    }
    book.link(id, link);
}

/// The incidents of containers that may have failed for want of something else.
#[derive(Default)]
pub(super) struct Chains {
    dependents: BTreeSet<String>,
    next_round: Timestamp,
}

impl Chains {
    pub(super) fn link_dependents(
        &mut self,
        cases: &Cases,
        background: &Background,
        book: &mut Book,
        now: Timestamp,
    ) {
        let touched = book
            .touched()
            .iter()
            .filter(|subject| !matches!(subject.kind.as_str(), "Service" | "Webhook"));
        let entries =
            touched.flat_map(|subject| book.on(&subject.kind, &subject.namespace, &subject.name));
        let waits = |entry: &&Entry| {
            !entry.draft().depends_on.is_empty()
                || !api_errors(&entry.draft().incident).is_empty()
                || self.dependents.contains(entry.id())
        };
        let mut due: Vec<String> = entries.filter(waits).map(|entry| entry.id().into()).collect();
        for id in &due {
            if self.dependents.len() < MAX_DEPENDENTS {
                self.dependents.insert(id.clone());
            }
        }
        // The cause may be diagnosed after its effect.
        if now >= self.next_round {
            self.next_round = now + RELINK_EVERY;
            self.dependents.retain(|id| book.get(id).is_some());
            due.extend(self.dependents.iter().cloned());
        }
        for id in due {
            let Some(draft) = book.get(&id).map(Entry::draft) else { continue };
            let found = api_unavailable(cases, background, book, &draft.incident)
                .or_else(|| dependency(cases, book, draft));
            // A cause that is no longer held stays the cause.
            let forgotten = book.get(&id).is_some_and(|entry| cause_is_forgotten(book, entry));
            if found.is_some() || !forgotten {
                link(book, &id, found.unwrap_or_default());
            }
        }
    }
}

fn span(incident: &Incident) -> (Timestamp, Timestamp) {
    (incident.opened.unwrap_or_default(), incident.last_seen.unwrap_or_default())
}

fn dependency(cases: &Cases, book: &Book, draft: &Draft) -> Option<Link> {
    let (from, to) = span(&draft.incident);
    let cause = draft.depends_on.iter().find_map(|peer| {
        let case = peer.service.as_ref().and_then(|service| cases.get(&service_subject(service)));
        let mut objects = case.map(|case| view::workloads(case, from, to)).unwrap_or_default();
        objects.extend(&peer.workload);
        let own = draft.incident.subject.as_ref();
        objects.retain(|object| {
            own.is_none_or(|own| {
                (&own.kind, &own.namespace, &own.name)
                    != (&object.kind, &object.namespace, &object.name)
            })
        });
        incident_on(book, &objects, from, to).map(|cause| (cause, case))
    });
    let (cause, case) = cause?;
    let state = case
        .and_then(|case| case.states.iter().rfind(|state| state.at <= to).or(case.states.first()));
    Some(Link {
        caused_by: cause.id().into(),
        event_ids: state.map(|state| state.id.clone()).into_iter().collect(),
        ..Default::default()
    })
}

/// The last log lines of a container that ended by itself that say that an API is not there.
fn api_errors(incident: &Incident) -> Vec<String> {
    let log = incident.log.iter().filter(|_| book::code(incident) == "app-exited");
    // An error further up was survived, unless it is the line that stands out.
    let lines = log.flat_map(|log| log.lines.iter().rev().take(5).chain([&log.key_line]));
    lines
        .map(|line| line.to_lowercase())
        .filter(|line| !line.contains(DISCOVERY_NOISE))
        .filter(|line| API_ERRORS.iter().any(|error| line.contains(error)))
        .collect()
}

fn names(line: &str, hook: &Hook) -> bool {
    let Some(group) = hook.rules.first().and_then(|rule| rule.groups.first()) else { return false };
    let is_part = |letter: char| letter.is_alphanumeric() || ".-".contains(letter);
    let mut words = line.split(|letter| !is_part(letter));
    match hook.kind() {
        HookKind::ApiService => words.any(|word| {
            word == group
                || word
                    .split_once('.')
                    .is_some_and(|(_, rest)| rest == group && line.contains("unable to handle"))
        }),
        HookKind::Conversion => {
            words.clone().any(|word| word == group)
                && words.any(|word| word.eq_ignore_ascii_case(&hook.converts_kind))
        }
        _ => false,
    }
}

fn api_unavailable(
    cases: &Cases,
    background: &Background,
    book: &Book,
    incident: &Incident,
) -> Option<Link> {
    let errors = api_errors(incident);
    if errors.is_empty() {
        return None;
    }
    let (from, to) = span(incident);
    let outage_of = |subject: &Subject| {
        let cause = incident_on(
            book,
            &[&ObjectRef::new(&subject.kind, &subject.namespace, &subject.name)],
            from,
            to,
        )?;
        (cause.draft().incident.opened <= Some(to)).then_some(cause)
    };
    let hooks =
        background.all_hooks().filter_map(|versions| versions.iter().rfind(|v| !v.what.deleted));
    let named = hooks.filter(|hook| errors.iter().any(|line| names(line, &hook.what)));
    let known = named
        .filter_map(|hook| Some((hook, outage_of(&subject_of(&hook.what))?)))
        .min_by_key(|(hook, _)| &hook.what.name);
    let (finding, cause, event_id) = if let Some((hook, cause)) = known {
        let api = if hook.what.kind() == HookKind::ApiService {
            "APIService"
        } else {
            "the conversion webhook of"
        };
        let summary = format!(
            "It exits because an API named in its log is unavailable: {api} {} is down.",
            hook.what.name
        );
        (Finding::observed("api-unavailable", summary), cause, &hook.id)
    } else {
        // A nested API server's own objects are not seen, so only place and time tie the two together.
        let namespace = &incident.subject.as_ref()?.namespace;
        let nested = cases.iter().filter(|(_, case)| case.hook_names.is_empty()).filter_map(
            |(subject, case)| {
                let dialled =
                    case.calls.iter().filter(|call| call.what.dialer() == Dialer::ApiServer);
                let (call, server) = dialled
                    .filter_map(|call| Some((call, call.what.pod.as_ref()?)))
                    .rfind(|(_, pod)| !pod.is_static)?;
                Some((
                    subject,
                    call,
                    server,
                    outage_of(subject).filter(|_| {
                        server.namespace == *namespace || subject.namespace == *namespace
                    })?,
                ))
            },
        );
        let (service, call, server, cause) = nested.min_by_key(|(subject, ..)| &subject.name)?;
        let server = mentions::of(&patch::owner(server));
        let service =
            mentions::of(&ObjectRef::new(&service.kind, &service.namespace, &service.name));
        let summary = format!(
            "It exits because an API is missing, while {server}, an API server, cannot reach {service}. \
             That points to the Service, not to the order of installation."
        );
        let spot = format!(
            "The APIServices of {server} live in its own API, so it is not seen that this Service serves the missing one."
        );
        (Finding::inferred("api-unavailable", summary).blind_spot(spot), cause, &call.id)
    };
    let opened = cause.draft().incident.opened.unwrap_or_default();
    Some(Link {
        caused_by: cause.id().into(),
        cause: Some(finding.cause()),
        fix: Some(advice(format!("restore that API: see incident {}", cause.id()))),
        evidence: vec![words::at(opened, "that API began to fail")],
        event_ids: vec![event_id.clone()],
        blind_spots: finding.blind_spots,
        ..Default::default()
    })
}
