//! Sentences about an incident that every format shares. None of them is escaped yet.

use probelight_proto::{
    Duration, Timestamp,
    v1::{Fix, FixKind, Incident, Period, Subject},
};

use crate::{
    story::{Parts, Story},
    words,
};

/// "shop/cart: restarted 7 times in 9 minutes".
pub fn headline(incident: &Incident) -> String {
    let subject = incident.subject();
    let name = words::qualified(&subject.namespace, &subject.name);
    match subject.kind.as_str() {
        "Service" | "Node" | "Webhook" => {
            format!("{} {name}: {}", subject.kind.to_lowercase(), incident.symptom)
        }
        _ => format!("{name}: {}", incident.symptom),
    }
}

/// How long a closed incident lasted: "45 s", or "9 minutes, with 2 outages of 45 s in all".
fn length(incident: &Incident) -> String {
    let periods = incident.periods();
    let lengths = periods.iter().filter_map(|period| Some(period.end? - period.start?));
    let total = lengths.fold(Duration::ZERO, |sum, length| sum + length.max(Duration::ZERO));
    let whole = incident.closed.unwrap_or_default() - incident.opened.unwrap_or_default();
    match periods.len() {
        1 => total.to_string(),
        // Evictions and the like take no time, so there are no outages to add up.
        _ if periods.iter().any(|period| period.start == period.end) => whole.to_string(),
        several => format!("{whole}, with {several} outages of {total} in all"),
    }
}

/// When it began and ended or last failed, in absolute times, for a document that is read later.
pub fn period(incident: &Incident) -> String {
    let opened = incident.opened.unwrap_or_default();
    let began = words::date_time(opened);
    let times = match incident.closed {
        Some(closed) => {
            let periods = incident.periods();
            let start = periods.first().and_then(|first| first.start);
            let end = periods.last().and_then(|last| last.end);
            let [start, end] =
                [start.unwrap_or(opened), end.unwrap_or(closed)].map(words::date_time);
            format!("from {start} to {end} ({})", length(incident))
        }
        None if let Some(well) = incident.well_since() => {
            format!("from {began} to {}; open until the recovery has held", words::date_time(well))
        }
        None => {
            let last_failure = words::date_time(incident.last_seen.unwrap_or(opened));
            format!("open since {began}, still failing at {last_failure}")
        }
    };
    with_ending(times, incident)
}

/// What heads the words on how it ended.
pub fn end_label(incident: &Incident) -> &'static str {
    if incident.unfixed().is_some() { "End" } else { "Recovery" }
}

fn with_ending(times: String, incident: &Incident) -> String {
    match incident.unfixed() {
        Some(unfixed) => format!("{times}; {unfixed}"),
        None => times,
    }
}

/// Since when it is open, or how long ago it ended.
pub fn state(incident: &Incident, now: Timestamp) -> String {
    let opened = incident.opened.unwrap_or_default();
    let times = match incident.closed {
        Some(closed) => format!(
            "began {}, lasted {}, ended {} ago",
            words::date_time(opened),
            length(incident),
            words::span(now - closed),
        ),
        None => format!(
            "open since {}, still failing {} ago",
            words::date_time(opened),
            words::span(now - incident.last_seen.unwrap_or(opened)),
        ),
    };
    with_ending(times, incident)
}

/// The line of its log that is most likely to matter.
pub fn key_entry(incident: &Incident) -> Option<Vec<String>> {
    let rest = incident.log.iter().flat_map(|log| log.rest_of_entry.iter().cloned());
    Some([key_line(incident)?.to_owned()].into_iter().chain(rest).collect())
}

/// The first line of that.
pub fn key_line(incident: &Incident) -> Option<&str> {
    incident.log.as_ref().map(|log| log.key_line.as_str()).filter(|line| !line.is_empty())
}

/// What every format calls the lines of `Incident.seen`.
pub const SEEN: &str = "Seen, but not known to be the cause";

/// What was seen beside the cause, each line after its time if it has one.
pub fn seen(incident: &Incident) -> Vec<String> {
    let lines = incident.seen.iter().map(|line| match line.time {
        Some(time) => format!("{}: {}", words::date_time(time), line.text),
        None => line.text.clone(),
    });
    lines.collect()
}

/// "Fix" or "Next step". Earlier releases did not record which, so their advice is called a fix
/// only if its command changes something.
pub fn fix_label(fix: &Fix) -> &'static str {
    let only_reads = fix.command.iter().any(|word| word == "describe");
    match fix.kind() {
        FixKind::Remedy => "Fix",
        FixKind::NextStep => "Next step",
        FixKind::Unspecified if fix.command.is_empty() || only_reads => "Advice",
        FixKind::Unspecified => "Fix",
    }
}

/// Its fix as it is shown: a next step begins by saying what is not known, unless another incident
/// is the cause.
pub fn shown_fix(incident: &Incident) -> Option<Fix> {
    let mut fix = incident.fix.clone()?;
    if fix.kind() == FixKind::NextStep && incident.caused_by.is_empty() {
        let has_key_line = incident.log.iter().any(|log| !log.key_line.is_empty());
        let unknown = match incident.cause().reason.as_str() {
            "" if has_key_line => "the reason is not known beyond what its log says",
            "" => "the reason is not known",
            _ => "no fix is certain",
        };
        fix.summary = format!("{unknown}; {}", fix.summary);
    }
    Some(fix)
}

/// Its impact in numbers: "7 restarts, at least 21 failed probes". A few failures between two passes
/// are part of no incident.
pub fn counts(incident: &Incident) -> Option<String> {
    let impact = incident.impact.as_ref()?;
    let is_hook = !incident.webhooks.is_empty() || !incident.api_services.is_empty();
    let dial = match &*incident.subject().kind {
        "Service" | "Webhook" if is_hook => "failed call",
        _ if is_hook => "failure",
        "Service" => "failed connection",
        _ => "failed probe",
    };
    let counts = [
        (u64::from(impact.restarts), "", "restart", ""),
        (impact.failed_dials, if dial == "failed probe" { "at least " } else { "" }, dial, ""),
        (impact.blocked_calls, "", "request", " blocked"),
        (impact.failed_open_calls, "", "request", " let through unchecked"),
    ];
    let parts: Vec<_> = counts
        .into_iter()
        .filter(|(count, ..)| *count > 0)
        .map(|(count, before, noun, after)| format!("{before}{}{after}", words::count(count, noun)))
        .collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// The workloads that it keeps from making pods.
pub fn blocked(incident: &Incident, most: usize) -> Option<String> {
    let workloads = &incident.impact.as_ref()?.blocked_workloads;
    let names: Vec<_> = workloads.iter().map(words::object).collect();
    (!names.is_empty()).then(|| format!("{} could not create pods", words::list(&names, most)))
}

/// The latest spans without a ready endpoint.
pub fn outages(incident: &Incident, most: usize) -> Option<String> {
    let all = &incident.impact.as_ref()?.outages;
    let (earlier, latest) = all.split_at(all.len().saturating_sub(most));
    let span = |period: &Period| {
        let start = period.start.unwrap_or_default();
        match period.end {
            Some(end) => format!("from {} for {}", words::clock(start), end - start),
            None => format!("since {}", words::clock(start)),
        }
    };
    let mut spans: Vec<_> = latest.iter().map(span).collect();
    if !earlier.is_empty() {
        spans.push(format!("and in {}", words::count(earlier.len(), "earlier period")));
    }
    (!all.is_empty()).then(|| format!("no ready endpoint {}", spans.join(", ")))
}

/// Its whole impact, a phrase each, with lists cut to `most` items.
pub fn impact(incident: &Incident, most: usize) -> Vec<String> {
    let notes = incident.impact.iter().flat_map(|impact| impact.notes.iter().cloned());
    let summed = [counts(incident), blocked(incident, most), outages(incident, most)];
    notes.chain(summed.into_iter().flatten()).collect()
}

/// What and where it involves, by label.
pub fn involved(incident: &Incident, most: usize) -> Vec<(&'static str, String)> {
    let lists = [
        ("Webhooks", &incident.webhooks),
        ("APIServices", &incident.api_services),
        ("Pods", &incident.pods),
        ("Nodes", &incident.nodes),
        ("Addresses", &incident.addresses),
    ];
    let filled = lists.into_iter().filter(|(_, names)| !names.is_empty());
    filled.map(|(label, names)| (label, words::list(names, most))).collect()
}

/// How its cause reached a link of a story. That cause is named unless it is the first.
pub fn edge(story: &Story, link: &Incident) -> Option<String> {
    let through = Some(&link.caused_through).filter(|through| !through.is_empty())?;
    Some(match story.links[1..].iter().find(|cause| cause.id == link.caused_by) {
        Some(cause) => format!(
            "{}: {through}",
            words::subject(&Subject { container: String::new(), ..cause.subject().clone() })
        ),
        None => through.clone(),
    })
}

#[cfg(test)]
#[test]
fn an_open_incident_whose_outage_is_over_says_when_it_ended() {
    let [start, end] = [10, 22].map(|second| Some(Timestamp::from_secs(second)));
    let impact =
        probelight_proto::v1::Impact { periods: vec![Period { start, end }], ..Default::default() };
    let incident = Incident {
        opened: start,
        impact: Some(impact),
        ending: "recovered".into(),
        ..Default::default()
    };
    assert!(period(&incident).contains("to 1970-01-01 00:00:22 UTC; open until"));
}
