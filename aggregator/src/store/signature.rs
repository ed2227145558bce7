//! A 64-bit Bloom filter of the names in an event or an incident, with which a scan skips most of
//! what a filter would refuse without reading it. It may pass too much, never too little.

use std::{collections::BTreeSet, hash::Hasher as _};

use fnv::FnvHasher;
use probelight_proto::v1::{Event, Filter, Incident, Subject, event::Detail};

/// Longer lists are left to the exact filter.
const MAX_ALTERNATIVES: usize = 16;
const MAX_NAMESPACES: usize = 64;

/// FNV-1a with a final mix. It is stored, so it can never change.
fn hash(name: &str) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(name.as_bytes());
    let hash = hasher.finish();
    (hash ^ (hash >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn bits(name: &str) -> i64 {
    let hash = hash(name);
    [58, 52, 46, 40].into_iter().fold(0, |bits, shift| bits | 1 << ((hash >> shift) & 63))
}

pub(super) fn namespace(name: &str) -> i64 {
    (hash(name) >> 33) as i64
}

/// For what is told apart by its hash alone, and so must not be made to collide. It is never 0.
pub(super) fn digest(bytes: &[u8]) -> i64 {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().first_chunk().map_or(1, |first| i64::from_le_bytes(*first) | 1)
}

/// SQL that holds for the rows of these namespaces, and for all if there are none or too many.
pub(super) fn namespace_condition(hashes: impl IntoIterator<Item = i64>) -> String {
    let hashes: BTreeSet<_> = hashes.into_iter().map(|hash| hash.to_string()).collect();
    match hashes.len() {
        1..=MAX_NAMESPACES => format!("AND namespace IN ({})", Vec::from_iter(hashes).join(", ")),
        _ => String::new(),
    }
}

/// One bit for a kind of event, for those of a span or a block.
pub(super) fn kind(kind: &str) -> i64 {
    1 << (hash(kind) >> 58)
}

/// The bits of all these kinds.
pub(super) fn kinds<'a>(kinds: impl IntoIterator<Item = &'a str>) -> i64 {
    kinds.into_iter().fold(0, |bits, name| bits | kind(name))
}

pub(super) fn of_event(event: &Event) -> i64 {
    let said = match &event.detail {
        Some(Detail::Gap(_)) => return !0,
        Some(Detail::KubernetesEvent(said)) => said.object.as_ref(),
        _ => None,
    };
    let pod = event.pod.as_ref();
    let objects = [
        said,
        event.service(),
        pod.and_then(|pod| pod.owner.as_ref()),
        event.call_target().and_then(|target| target.backend_pod.as_ref()),
    ];
    let names = objects.into_iter().flatten().map(|object| object.name.as_str());
    let names = names.chain(pod.map(|pod| pod.name.as_str())).chain([event.kind(), &event.node]);
    of_names(names)
}

/// Its `signature` and its `members`, which are apart since fifty pods set every bit.
pub(super) fn of_incident(incident: &Incident) -> [i64; 2] {
    let subject = incident.subject.iter().flat_map(|it| [&it.namespace, &it.name]);
    let blocked = incident.impact.iter().flat_map(|impact| &impact.blocked_workloads);
    let names = subject
        .chain(blocked.flat_map(|it| [&it.namespace, &it.name]))
        .chain(incident.cause.iter().map(|cause| &cause.code));
    let Incident { pods, nodes, webhooks, api_services, .. } = incident;
    let members = [pods, nodes, webhooks, api_services].into_iter().flatten();
    [of_names(names.map(String::as_str)), of_names(members.map(String::as_str))]
}

fn of_names<'a>(names: impl Iterator<Item = &'a str>) -> i64 {
    names.fold(0, |signature, name| signature | bits(name))
}

/// A test of a signature that holds for every event that the filter passes.
pub(super) fn event_test(filter: &Filter) -> impl Fn(i64) -> bool + use<> {
    // A URL webhook goes by several names, which the signature does not hold.
    let subjects = subject_names(filter, |it| !["", "webhook"].contains(&&*it.kind.to_lowercase()));
    let lists = [&filter.kinds, &filter.nodes, &filter.pods, &subjects].into_iter();
    let lists: Vec<Vec<_>> = lists
        .filter(|names| (1..=MAX_ALTERNATIVES).contains(&names.len()))
        .map(|names| names.iter().map(|name| bits(name)).collect())
        .collect();
    move |signature| lists.iter().all(|list| list.iter().any(|bits| bits & !signature == 0))
}

/// SQL that holds for every incident that the filter passes.
pub(super) fn incident_condition(filter: &Filter) -> String {
    let subjects = subject_names(filter, |_| true);
    let code = |cause: &String| cause.split('/').next().unwrap_or_default().to_owned();
    let codes = filter.causes.iter().map(code).collect();
    condition("signature", &[&filter.namespaces, &subjects, &codes])
        + &condition("members", &[&filter.pods, &filter.nodes, &filter.hooks])
}

/// Empty unless every subject can be told by its name.
fn subject_names(filter: &Filter, is_plain: impl Fn(&Subject) -> bool) -> Vec<String> {
    let name = |it: &Subject| (!it.name.is_empty() && is_plain(it)).then(|| it.name.clone());
    filter.subjects.iter().map(name).collect::<Option<_>>().unwrap_or_default()
}

/// The column must have one name of each list that is not empty.
fn condition(column: &str, lists: &[&Vec<String>]) -> String {
    lists
        .iter()
        .filter(|names| (1..=MAX_ALTERNATIVES).contains(&names.len()))
        .map(|names| {
            let tests = names.iter().map(|name| format!("(~{column} & ({})) = 0", bits(name)));
            format!(" AND ({})", tests.collect::<Vec<_>>().join(" OR "))
        })
        .collect()
}

#[cfg(test)]
#[test]
fn the_hash_is_the_one_that_releases_stored() {
    assert_eq!(hash("shop"), 0x6d3f_514c_25ce_3f65);
}
