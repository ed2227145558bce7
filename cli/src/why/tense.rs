//! Sentences that keep the past apart from the present in an answer.

use probelight_proto::v1::{Incident, Period};
use probelight_report::{
    story::{Parts as _, Story},
    words,
};

use crate::session::Session;

/// For how many incidents, and for how many outages of each, the times are spelt out.
const MOST_TOLD: usize = 3;

/// Whether the question is about a time that is over.
pub(super) fn is_about_the_past(session: &Session) -> bool {
    session.window.until.is_some_and(|until| until < session.source.now())
}

pub(super) fn failed_in_window(session: &Session, incident: &Incident) -> bool {
    incident.failed_between(session.window.since, session.window.until)
}

/// What to say before these stories.
pub(super) fn preface(session: &Session, stories: &[Story]) -> Vec<String> {
    if is_about_the_past(session) {
        return of_past_window(session, stories);
    }
    let now = session.source.now();
    let outlived_cause = |story: &Story| {
        let ended = story.first().closed?;
        let effect = story.links.iter().find(|link| link.may_be_failing())?;
        Some(format!(
            "The incident on {} is still open. The cause that it began with ended {} ago.",
            effect.place(),
            words::span(now - ended)
        ))
    };
    stories.iter().filter_map(outlived_cause).take(MOST_TOLD).collect()
}

fn of_past_window(session: &Session, stories: &[Story]) -> Vec<String> {
    let until = session.window.until.unwrap_or_default();
    let from = session
        .window
        .since
        .map_or("up".into(), |since| format!("from {}", words::date_time(since)));
    let mut lines = vec![format!(
        "This is about the time {from} to {}, and not about the present.",
        words::date_time(until)
    )];
    let links = stories.iter().flat_map(|story| &story.links);
    let outlasting =
        links.filter(|link| link.last_seen > Some(until) && failed_in_window(session, link));
    for incident in outlasting.take(MOST_TOLD) {
        let is_within = |period: &Period| {
            period.start <= Some(until)
                && session.window.since.zip(period.end).is_none_or(|(since, end)| since <= end)
        };
        let times = |period: Period| {
            let start = words::date_time(period.start.unwrap_or_default());
            match period.end.filter(|end| *end <= until) {
                Some(end) => format!("from {start} to {}", words::date_time(end)),
                None => format!("from {start} on"),
            }
        };
        let outages: Vec<_> = incident.periods().into_iter().filter(is_within).map(times).collect();
        lines.push(format!(
            "In that time {} was failing {}. It also failed later, until {}, and what follows includes that.",
            incident.place(),
            if outages.is_empty() { "at times".into() } else { words::list(&outages, MOST_TOLD) },
            words::date_time(incident.last_seen.unwrap_or(until)),
        ));
    }
    lines
}

/// What to say first where a pasted error matches only incidents that have ended.
pub(super) fn only_ended_matches(session: &Session, ended: &[&Incident]) -> Option<String> {
    let latest = ended.iter().filter_map(|incident| incident.outage_end()).max()?;
    Some(format!(
        "No incident that is failing now matches this error. What follows ended {} ago, and does not explain an error from after that.",
        words::span(session.source.now() - latest)
    ))
}
