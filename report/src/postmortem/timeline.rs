//! Everything that has a time, from every link, in one table.

use probelight_proto::{
    Timestamp,
    v1::{Event, event::Detail},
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
        let place = format!("{}/{}", subject.kind.to_lowercase(), subject.name);
        let mut add = |time: Option<Timestamp>, what: &str| {
            entries.extend(time.map(|time| (time, place.clone(), what.to_string())));
        };
        let code = &link.cause().code;
        add(link.opened, &format!("{code} begins"));
        link.evidence.iter().for_each(|line| add(line.time, &line.text));
        let told = |time| link.evidence.iter().any(|line| line.time == time);
        let outages = link.impact.iter().flat_map(|impact| impact.outages.iter().rev());
        for outage in outages.take(MOST_OUTAGES) {
            add(outage.start.filter(|_| !told(outage.start)), "no endpoint is ready");
            add(outage.end.filter(|_| !told(outage.end)), "an endpoint is ready again");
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

fn is_gap_in(story: &Story, event: &Event, now: Timestamp) -> bool {
    let Some(Detail::Gap(gap)) = &event.detail else { return false };
    story.links.iter().any(|link| {
        (event.node.is_empty() || link.nodes.contains(&event.node))
            && link.opened <= event.time
            && gap.since.unwrap_or(event.at()) <= link.closed.unwrap_or(now)
    })
}
