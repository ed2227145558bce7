//! When and how an episode ended.

use probelight_proto::{Duration, Timestamp};

use super::{case::failures, episodes::Episode, outages::Fault, signs::Sign, view::View};

/// A backend that flaps is up for moments, which are no recovery.
const HOLD: Duration = Duration::from_secs(15);
/// With no call either way, an episode ends after this long.
const QUIET: Duration = Duration::from_secs(10 * 60);

pub(super) struct Ending<'a> {
    pub(super) at: Timestamp,
    pub(super) how: String,
    pub(super) event_id: Option<&'a str>,
}

pub(super) fn ending<'a>(view: &View<'a>, episode: &Episode<'a>) -> Option<Ending<'a>> {
    let last = episode.span().1;
    if let Some(removal) = removal(view, episode.span().0) {
        return Some(Ending { at: removal.at.max(last), ..removal });
    }
    if episode.outage_lasts() || episode.verdict.persists || still_unavailable(view, episode) {
        return None;
    }
    let mended = outage_end(view, episode, last).or_else(|| success_after(view, last));
    let quiet = || Ending {
        at: last,
        how: "No call has failed since, but none was seen to succeed.".into(),
        event_id: None,
    };
    match mended {
        Some(ending) => (view.now - ending.at.min(last) >= HOLD).then_some(ending),
        None => (view.now - last >= QUIET).then(quiet),
    }
}

/// Nothing calls it any more.
fn removal<'a>(view: &View<'a>, since: Timestamp) -> Option<Ending<'a>> {
    if !view.hooks_at(view.now).is_empty() {
        return None;
    }
    let departures = view.hooks.iter().filter_map(|versions| {
        let last_here = versions
            .iter()
            .rposition(|v| !v.what.deleted && super::subject_of(&v.what) == *view.subject)?;
        versions.get(last_here + 1)
    });
    let last = departures.max_by_key(|version| version.at).filter(|version| version.at >= since)?;
    let verb = if last.what.deleted {
        "deleted, so nothing calls it any more. The fault itself was not fixed"
    } else {
        "pointed elsewhere"
    };
    Some(Ending {
        at: last.at,
        how: format!("\"{}\" was {verb}.", last.what.name),
        event_id: Some(&last.id),
    })
}

fn still_unavailable(view: &View, episode: &Episode) -> bool {
    let last_check = episode.signs.iter().rfind(|sign| matches!(sign, Sign::Check { .. }));
    last_check.is_some_and(|check| view.hooks_at(view.now).iter().any(|hook| hook.id == check.id()))
}

fn outage_end<'a>(view: &View<'a>, episode: &Episode<'a>, last: Timestamp) -> Option<Ending<'a>> {
    let outage = episode.outages.last()?;
    let after = outage.after?;
    let how = match outage.fault {
        Fault::NoReadyEndpoints if !after.what.exists => "The Service was deleted.",
        Fault::NoReadyEndpoints
            if view.hooks_at(outage.to?).is_empty() && !view.hooks.is_empty() =>
        {
            "Nothing called it for a time."
        }
        Fault::NoReadyEndpoints => "The Service has a ready endpoint again.",
        Fault::ServiceMissing if after.what.exists => "The Service exists now.",
        _ => "The configuration was changed.",
    };
    Some(Ending { at: last, how: how.into(), event_id: Some(&after.id) })
}

fn success_after<'a>(view: &View<'a>, last: Timestamp) -> Option<Ending<'a>> {
    let traced = view.case.successes().map(|success| (success.what.since, success.at, &success.id));
    let clean = view
        .case
        .counters
        .iter()
        .filter(|counted| counted.what.calls > 0 && failures(&counted.what) == 0);
    let counted =
        clean.map(|counted| (counted.what.since.unwrap_or(counted.at), counted.at, &counted.id));
    let available =
        view.hook_versions().filter(|v| v.what.availability.as_ref().is_some_and(|a| a.available));
    let all =
        traced.chain(counted).chain(available.map(|version| (version.at, version.at, &version.id)));
    let (_, at, id) = all
        .filter(|(since, at, _)| *since >= last && *at > last)
        .min_by_key(|(_, at, id)| (*at, *id))?;
    Some(Ending { at, how: "Calls succeed again.".into(), event_id: Some(id) })
}
