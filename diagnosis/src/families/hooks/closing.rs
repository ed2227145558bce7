//! When and how an episode ended.

use super::{
    evidence::HookEvidence, failure_signals::FailureSignal, service_faults::FaultKind, view::View,
};
use crate::{
    facts::targets::*,
    prelude::*,
    tracker::{Closing, Ending, Policy},
};

/// A closing, and the event that shows it.
pub(super) type Shown<'a> = (Closing, Option<&'a str>);

fn closing(ending: Ending, at: Timestamp, how: impl Into<String>) -> Closing {
    Closing::new(Policy::OTHER, ending, at, how.into())
}

/// The ending that is confirmed first. Whatever happens after that cannot change it.
pub(super) fn of<'a>(view: &View<'a>, episode: &HookEvidence<'a>) -> Option<Shown<'a>> {
    let (first, last) = episode.span();
    let removal = removal(view, first);
    if episode.outage_lasts() || episode.finding.persists || still_unavailable(view, episode) {
        return removal;
    }
    let mended = outage_end(episode, last)
        .or_else(|| pod_left(view, episode, last))
        .or_else(|| success_after(view, episode, last));
    let quiet = "No call has failed since, but none was seen to succeed.";
    [removal, mended, Some((closing(Ending::Assumed, last, quiet), None))]
        .into_iter()
        .flatten()
        .min()
}

/// The first time, from a failure on, that no hook called here any more. A failure may be reported
/// just after that.
fn removal<'a>(view: &View<'a>, since: Timestamp) -> Option<Shown<'a>> {
    let departures =
        view.hooks.iter().flat_map(|versions| versions.windows(2)).filter_map(|pair| {
            (view.points_here(&pair[0].what) && !view.points_here(&pair[1].what))
                .then_some(&pair[1])
        });
    let departures = departures.filter(|version| view.hooks_at(version.at).is_empty());
    let version = if view.hooks_at(since).is_empty() {
        departures.filter(|version| version.at <= since).max_by_key(|version| version.at)
    } else {
        departures.filter(|version| version.at >= since).min_by_key(|version| version.at)
    }?;
    let verb = if version.what.deleted {
        "deleted, so nothing calls it any more. The fault itself was not fixed"
    } else {
        "pointed elsewhere"
    };
    let how = format!("\"{}\" was {verb}.", version.what.name);
    Some((closing(Ending::Deleted, version.at, how).held_for(Duration::ZERO), Some(&version.id)))
}

/// Every call that failed went to a pod that was on its way out, and others serve.
fn pod_left<'a>(view: &View<'a>, episode: &HookEvidence<'a>, last: Timestamp) -> Option<Shown<'a>> {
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
    others_serve.then(|| (closing(Ending::Deleted, last, how), Some(departure.id.as_str())))
}

fn still_unavailable(view: &View, episode: &HookEvidence) -> bool {
    let last_check =
        episode.signals.iter().rfind(|signal| matches!(signal, FailureSignal::Check { .. }));
    last_check.is_some_and(|check| view.hooks_at(view.now).iter().any(|hook| hook.id == check.id()))
}

fn outage_end<'a>(episode: &HookEvidence<'a>, last: Timestamp) -> Option<Shown<'a>> {
    let outage = episode.outages.last()?;
    let after = outage.after?;
    let (ending, how) = match outage.kind {
        FaultKind::NoReadyEndpoints if !after.what.exists => {
            (Ending::Deleted, "The Service was deleted.")
        }
        FaultKind::NoReadyEndpoints if ready_endpoints(&after.what) == 0 => {
            (Ending::Deleted, "Nothing calls that port any more.")
        }
        FaultKind::NoReadyEndpoints => {
            (Ending::Recovered, "The Service has a ready endpoint again.")
        }
        FaultKind::ServiceMissing if after.what.exists => {
            (Ending::Recovered, "The Service exists now.")
        }
        _ => (Ending::Recovered, "The configuration was changed."),
    };
    Some((closing(ending, last, how), Some(&after.id)))
}

fn success_after<'a>(
    view: &View<'a>,
    episode: &HookEvidence,
    last: Timestamp,
) -> Option<Shown<'a>> {
    let traced = view.target.successes().filter(|_| episode.shows_on_the_wire());
    let traced = traced.map(|success| (success.what.since, success.at, &success.id));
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
    let held = closing(Ending::Recovered, last, "Calls succeed again.");
    Some((Closing { at, confirmed_at: held.confirmed_at.max(at), ..held }, Some(id)))
}
