//! Everything that has a time, from every link, in one table.

use probelight_proto::{
    Timestamp,
    v1::{Event, Subject, event::Detail},
};

use super::Block;
use crate::{
    event,
    story::{Parts, Story},
    words,
};

const MOST_OUTAGES: usize = 10;
const MOST_GAPS: usize = 20;

pub fn table(story: &Story, events: &[Event], now: Timestamp) -> Block {
    let mut entries = Vec::new();
    for link in &story.links {
        let subject = link.subject();
        let place = words::kind_and_name(&subject.kind, &subject.name);
        let mut add = |time: Option<Timestamp>, what: &str| {
            entries.extend(time.map(|time| (time, place.clone(), what.to_string())));
        };
        let code = &link.cause().code;
        add(link.opened, &format!("{code} begins"));
        for pair in link.periods().windows(2).rev().take(MOST_OUTAGES) {
            add(pair[0].end, "it recovers");
            add(pair[1].start, "it fails again");
        }
        link.evidence.iter().for_each(|line| add(line.time, &line.text));
        // An effect has its cause, so what was edited in it before is beside the point.
        let is_first = link.id == story.first().id;
        for line in link.seen.iter().filter(|line| is_first || line.time >= story.first().opened) {
            add(line.time, &format!("also seen: {}", line.text));
        }
        let told = |time| link.evidence.iter().any(|line| line.time == time);
        let outages = link.impact.iter().flat_map(|impact| impact.outages.iter().rev());
        for outage in outages.take(MOST_OUTAGES) {
            add(outage.start.filter(|_| !told(outage.start)), "no endpoint is ready");
            let how = if has_endpoint(events, subject, outage.end) {
                "an endpoint is ready again"
            } else {
                "the outage ends"
            };
            add(outage.end.filter(|_| !told(outage.end)), how);
        }
        add(
            link.last_seen.filter(|_| link.closed.is_none() && !told(link.last_seen)),
            "the latest failure",
        );
        add(link.closed, format!("{code} ends. {}", link.recovery).trim_end());
    }
    let gaps = events.iter().filter(|event| is_gap_in(story, event, now)).take(MOST_GAPS);
    entries.extend(gaps.map(|gap| (gap.at(), event::about(gap), event::describe(gap))));
    entries.sort_by_key(|(time, ..)| *time);

    let rows = entries.into_iter().map(|(time, place, what)| {
        vec![format!("{} {}", words::date(time), words::clock(time)), place, what]
    });
    Block::Table(&["Time", "Where", "What"], rows.collect())
}

/// An outage also ends when its Service or its webhook is deleted.
fn has_endpoint(events: &[Event], service: &Subject, at: Option<Timestamp>) -> bool {
    events.iter().filter(|event| event.time == at).any(|event| match &event.detail {
        Some(Detail::ServiceState(state)) => {
            state
                .service
                .as_ref()
                .is_some_and(|it| (&it.namespace, &it.name) == (&service.namespace, &service.name))
                && state.endpoints.iter().any(|endpoint| endpoint.ready)
        }
        _ => false,
    })
}

fn is_gap_in(story: &Story, event: &Event, now: Timestamp) -> bool {
    let Some(Detail::Gap(gap)) = &event.detail else { return false };
    story.links.iter().any(|link| {
        (event.node.is_empty() || link.nodes.contains(&event.node))
            && link.opened <= event.time
            && gap.since.unwrap_or(event.at()) <= link.closed.unwrap_or(now)
    })
}

#[cfg(test)]
mod tests {
    use probelight_proto::v1::{Endpoint, Impact, Incident, ObjectRef, Period, ServiceState};

    use super::*;

    #[test]
    fn an_endpoint_is_said_to_be_ready_again_only_if_one_was() {
        let [start, end] = [10, 20].map(|second| Some(Timestamp::from_secs(second)));
        let incident = Incident {
            subject: Some(Subject {
                namespace: "shop".into(),
                name: "policy".into(),
                ..Default::default()
            }),
            impact: Some(Impact { outages: vec![Period { start, end }], ..Default::default() }),
            ..Default::default()
        };
        for endpoints in [vec![], vec![Endpoint { ready: true, ..Default::default() }]] {
            let (service, is_back) =
                (Some(ObjectRef::new("Service", "shop", "policy")), !endpoints.is_empty());
            let detail = Some(Detail::ServiceState(ServiceState {
                service,
                endpoints,
                ..Default::default()
            }));
            let story = Story { links: vec![&incident], unseen_cause: None };
            let rows = table(
                &story,
                &[Event { time: end, detail, ..Default::default() }],
                Timestamp::default(),
            );
            assert_eq!(format!("{rows:?}").contains("ready again"), is_back);
        }
    }
}
