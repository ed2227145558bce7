//! When and how an episode ended.

use super::{
    episode::HookEpisode, failure_signals::FailureSignal, outages::OutageKind, view::View,
};
use crate::{facts::targets::*, incidents::Closing, prelude::*, timers::AT_ONCE};

/// A backend that flaps is up for moments, which are no recovery.
const HOLD: Duration = Duration::from_secs(15);
/// With no call either way, an episode ends after this long.
const QUIET: Duration = Duration::from_secs(10 * 60);

/// A closing, and the event that shows it.
type Shown<'a> = (Closing, Option<&'a str>);

pub(super) fn of<'a>(view: &View<'a>, episode: &HookEpisode<'a>) -> Option<Shown<'a>> {
    let (first, last) = episode.span();
    if let Some(removal) = removal(view, first) {
        return Some(removal);
    }
    if episode.outage_lasts() || episode.finding.persists || still_unavailable(view, episode) {
        return None;
    }
    let quiet = "No call has failed since, but none was seen to succeed.";
    let mended = outage_end(view, episode, last)
        .or_else(|| pod_left(view, episode, last))
        .or_else(|| success_after(view, last));
    Some(mended.unwrap_or((Closing::new(last, QUIET, quiet), None)))
}

/// Nothing calls it any more.
fn removal<'a>(view: &View<'a>, since: Timestamp) -> Option<Shown<'a>> {
    if !view.hooks_at(view.now).is_empty() {
        return None;
    }
    let departures = view.hooks.iter().filter_map(|versions| {
        let last_here = versions
            .iter()
            .rposition(|v| !v.what.deleted && subject::of_hook(&v.what) == *view.subject)?;
        versions.get(last_here + 1)
    });
    let last = departures.max_by_key(|version| version.at).filter(|version| version.at >= since)?;
    let verb = if last.what.deleted {
        "deleted, so nothing calls it any more. The fault itself was not fixed"
    } else {
        "pointed elsewhere"
    };
    let how = format!("\"{}\" was {verb}.", last.what.name).into();
    Some((Closing { sure_at: AT_ONCE, at: last.at, how }, Some(&last.id)))
}

/// Every call that failed went to a pod that was on its way out, and others serve.
fn pod_left<'a>(view: &View<'a>, episode: &HookEpisode<'a>, last: Timestamp) -> Option<Shown<'a>> {
    let leaving = |call: &Call| {
        let endpoint = view.endpoint(backend_address(&call.what), call.at)?;
        let departure = view.facts.pods.departure(&endpoint.pod_uid)?;
        (departure.at <= call.at).then_some((&endpoint.pod, departure))
    };
    let (pod, departure) = episode.calls().map(leaving).collect::<Option<Vec<_>>>()?.pop()?;
    let how = format!(
        "Pod {pod}, which the calls went to, was {}, and has left the Service.",
        departure.what
    );
    let others_serve = view.endpoints_at(view.now).iter().any(|it| it.ready && it.pod != *pod);
    others_serve.then(|| (Closing::new(last, HOLD, how), Some(departure.id.as_str())))
}

/// Whether nothing shows yet that calls work again.
pub(super) fn is_in_doubt(closing: Option<&Closing>, last: Timestamp) -> bool {
    closing.is_none_or(|closing| closing.sure_at == last + QUIET)
}

fn still_unavailable(view: &View, episode: &HookEpisode) -> bool {
    let last_check =
        episode.signals.iter().rfind(|signal| matches!(signal, FailureSignal::Check { .. }));
    last_check.is_some_and(|check| view.hooks_at(view.now).iter().any(|hook| hook.id == check.id()))
}

fn outage_end<'a>(
    view: &View<'a>,
    episode: &HookEpisode<'a>,
    last: Timestamp,
) -> Option<Shown<'a>> {
    let outage = episode.outages.last()?;
    let after = outage.after?;
    let how = match outage.kind {
        OutageKind::NoReadyEndpoints if !after.what.exists => "The Service was deleted.",
        OutageKind::NoReadyEndpoints
            if view.hooks_at(outage.to?).is_empty() && !view.hooks.is_empty() =>
        {
            "Nothing called it for a time."
        }
        OutageKind::NoReadyEndpoints => "The Service has a ready endpoint again.",
        OutageKind::ServiceMissing if after.what.exists => "The Service exists now.",
        _ => "The configuration was changed.",
    };
    Some((Closing::new(last, HOLD, how), Some(&after.id)))
}

fn success_after<'a>(view: &View<'a>, last: Timestamp) -> Option<Shown<'a>> {
    let traced =
        view.target.successes().map(|success| (success.what.since, success.at, &success.id));
    let clean = view
        .target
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
    Some((Closing { at, ..Closing::new(last, HOLD, "Calls succeed again.") }, Some(id)))
}
