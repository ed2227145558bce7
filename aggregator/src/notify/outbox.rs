//! Decides which messages are due, by comparing the incidents with what a sink was told. It has no
//! I/O and no clock. Nothing is queued, so a sink that was away gets each first cause as it stands.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use probelight_proto::{
    Duration, Timestamp,
    v1::{Incident, Notification, SinkStatus},
};
use probelight_report::story::{Index, severity_rank};

use super::{
    failure::{Failure, Fault, Pause, Streak},
    message::{self, Kind, Story},
    record::{Record, Refusals, Told},
    route::Route,
};

/// What ended longer ago is not sent to a sink that comes back.
const MEMORY: Duration = Duration::from_secs(24 * 3_600);
/// How many first causes that have ended are remembered, and how many wait for a sink.
const MAX_ENDED: usize = 2_000;
/// An incident that a failover took from the store comes back once the agents have sent its events
/// again. Only after this long is a sink told that it is over.
const WAIT_FOR_VANISHED: Duration = Duration::from_secs(60);

/// A message to send now.
pub(super) struct Due {
    pub(super) message: Notification,
    /// What the sink will have been told.
    told: Told,
}

/// What the sink has not been told of a first cause.
struct News<'a> {
    id: &'a str,
    story: &'a Story<'a>,
    kind: Kind,
    is_muted: bool,
}

impl News<'_> {
    /// When it ended, if the sink has not even heard of its opening.
    fn ended_untold(&self) -> Option<Timestamp> {
        self.story.ended().filter(|_| self.kind == Kind::Opened)
    }
}

/// A first cause that has news for the sink.
#[derive(Default)]
struct Waiting {
    since: Timestamp,
    is_in_flight: bool,
    /// A mute keeps it from being sent.
    is_held: bool,
    attempts: usize,
    /// The failures that may be this message's own.
    streak: Option<Streak>,
}

pub(super) struct Outbox {
    route: Route,
    record: Record,
    /// The incidents that are open or have news for the sink, and those that they lead back to.
    known: HashMap<String, Incident>,
    /// IDs that were looked for, and that the store no longer has.
    gone: BTreeSet<String>,
    waiting: BTreeMap<String, Waiting>,
    pause: Pause,
    /// Something that has ended may still have to be sent, so the cursor must not pass it.
    holds_cursor: bool,
    last_delivered: Option<Timestamp>,
    pub(super) is_unsaved: bool,
}

impl Outbox {
    pub(super) fn new(route: Route, record: Record) -> Self {
        let (known, gone, waiting, pause, last_delivered) = Default::default();
        let (holds_cursor, is_unsaved) = (true, true);
        Self {
            route,
            record,
            known,
            gone,
            waiting,
            pause,
            holds_cursor,
            last_delivered,
            is_unsaved,
        }
    }

    /// Takes an incident's latest revision. The thousands in a storm are kept only if they are needed.
    pub(super) fn learn(&mut self, incident: Incident) {
        self.holds_cursor = true;
        if self.route.shows(&incident) || self.known.contains_key(&incident.id) {
            self.keep(incident);
        }
    }

    fn keep(&mut self, mut incident: Incident) {
        incident.event_ids = Vec::new();
        incident.log.take_if(|_| !self.route.log_lines);
        self.known.insert(incident.id.clone(), incident);
    }

    pub(super) fn incidents(&self) -> impl Iterator<Item = &Incident> {
        self.known.values()
    }

    /// The IDs that chains lead to or that the sink holds open, and that are not known yet.
    pub(super) fn missing(&self) -> Vec<String> {
        let linked = self.known.values().flat_map(|it| [&it.caused_by, &it.merged_into]);
        let open = self.record.told.iter().filter(|(_, told)| told.is_open);
        let named = linked.chain(open.flat_map(|(id, told)| [id, &told.shown]));
        let missing = named.filter(|id| {
            !id.is_empty() && !self.known.contains_key(*id) && !self.gone.contains(*id)
        });
        missing.cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Takes what the store has of these IDs.
    pub(super) fn supply(&mut self, ids: &[String], found: Vec<Incident>) {
        found.into_iter().for_each(|incident| self.keep(incident));
        self.gone.extend(ids.iter().filter(|id| !self.known.contains_key(*id)).cloned());
    }

    /// Takes at most `room` of the messages that are due. Follow each up with `finish`.
    pub(super) fn due(
        &mut self,
        now: Timestamp,
        room: usize,
        is_muted: impl Fn(&Incident) -> bool,
    ) -> Vec<Due> {
        // Taken out, so that the stories can borrow from it while the rest changes.
        let known = std::mem::take(&mut self.known);
        let index = Index::new(known.values());
        let mut stories = Story::all(&self.route, &index, known.values());
        let open = self.record.told.iter().filter(|(_, told)| told.is_open);
        let former = open.filter(|(id, _)| !stories.contains_key(id.as_str()));
        let former: Vec<_> =
            former.map(|(id, told)| (id.clone(), known.get(&told.shown))).collect();
        stories.extend(former.iter().map(|(id, shown)| (&**id, Story::former(id, *shown, &index))));

        let mut news = Vec::new();
        for (&id, story) in &stories {
            let Some(kind) = self.news(id, story, now) else { continue };
            // Its first cause is muted, or else all that the sink would be shown of it is.
            let is_muted = known.get(id).is_some_and(&is_muted)
                || story.links().iter().all(|link| is_muted(link));
            news.push(News { id, story, kind, is_muted });
        }
        self.drop_what_ended_long_ago(&mut news, now);
        self.holds_cursor = news.iter().any(|news| news.ended_untold().is_some());
        let ready = self.ready(&news, now);
        let due = self.take(ready, room, now);

        let wanted = stories
            .iter()
            .filter(|(id, story)| story.ended().is_none() || self.waiting.contains_key(**id));
        let needed = wanted.flat_map(|(id, story)| story.ids().chain([*id]));
        let kept = with_causes(needed.collect(), &known);
        self.known = known;
        self.known.retain(|id, _| kept.contains(id));
        self.gone.retain(|id| kept.contains(id));
        due
    }

    /// A mute holds an opening or a change back, but never a closing.
    fn is_held(&self, news: &News) -> bool {
        news.is_muted && news.kind != Kind::Closed && !self.route.is_per_incident
    }

    /// What is muted will not be sent anyway, so it takes no other's place and is not counted.
    fn drop_what_ended_long_ago(&mut self, news: &mut Vec<News>, now: Timestamp) {
        let to_send = news.iter().filter(|news| !self.is_held(news));
        let mut ends: Vec<_> = to_send.filter_map(News::ended_untold).collect();
        ends.sort_unstable_by(|a, b| b.cmp(a));
        let overflow = ends.get(MAX_ENDED).map(|ended| ended.seconds + 1);
        let horizon = self.record.horizon.max((now - MEMORY).seconds).max(overflow.unwrap_or(0));
        let dropped = ends.iter().filter(|ended| ended.seconds < horizon).count() as u64;
        news.retain(|news| news.ended_untold().is_none_or(|ended| ended.seconds >= horizon));
        self.is_unsaved |= dropped > 0;
        (self.record.horizon, self.record.dropped) = (horizon, self.record.dropped + dropped);
    }

    /// Brings `waiting` up to date, and returns the news that has waited long enough.
    fn ready<'a>(&mut self, all: &'a [News<'a>], now: Timestamp) -> Vec<&'a News<'a>> {
        let pending: BTreeSet<_> = all.iter().map(|news| news.id).collect();
        self.waiting.retain(|id, waiting| waiting.is_in_flight || pending.contains(id.as_str()));
        let mut ready = Vec::new();
        for news in all {
            let is_held = self.is_held(news);
            let waiting = self.waiting.entry(news.id.into());
            let waiting = waiting.or_insert_with(|| Waiting { since: now, ..Default::default() });
            waiting.is_held = is_held;
            waiting.streak.take_if(|_| is_held);
            let wait = match news.kind {
                Kind::Closed if news.story.links().is_empty() => WAIT_FOR_VANISHED,
                Kind::Closed => Duration::ZERO,
                Kind::Opened | Kind::Changed => self.route.group_wait,
            };
            let backs_off = waiting.streak.as_ref().is_some_and(|streak| now < streak.until);
            if waiting.is_in_flight || backs_off || now < waiting.since + wait {
                continue;
            }
            if !is_held {
                ready.push(news);
            } else if news.story.ended().is_some() {
                // It ended within its mute, so it is never sent.
                self.remember(news.id, Told { is_open: false, ..self.told(news, now) });
            }
        }
        if self.waiting.values().all(|waiting| waiting.is_held) {
            self.pause.lift(now);
        }
        ready
    }

    /// Composes the most urgent messages, and notes that they are in flight.
    fn take(&mut self, mut ready: Vec<&News>, room: usize, now: Timestamp) -> Vec<Due> {
        let is_paused = self.pause.streak().is_some();
        ready.sort_by_cached_key(|news| {
            // Messages take turns to try a failing sink, in case the fault is one message's.
            let attempts = self.waiting.get(news.id).filter(|_| is_paused).map(|own| own.attempts);
            let severity = severity_rank(news.story.severity());
            (attempts, news.is_muted, Reverse(severity), news.story.began())
        });
        let in_flight = self.waiting.values().filter(|waiting| waiting.is_in_flight).count();
        ready.truncate(room.min(self.pause.limit(in_flight, now)));
        let mut due = Vec::new();
        for news in ready {
            let told = self.told(news, now);
            let numbered = (news.kind, told.messages);
            let message = message::compose(&self.route, news.id, news.story, numbered, now);
            self.waiting.entry(news.id.into()).or_default().is_in_flight = true;
            due.push(Due { message, told });
        }
        due
    }

    fn news(&self, id: &str, story: &Story, now: Timestamp) -> Option<Kind> {
        let told = self.record.told.get(id);
        let Some(told) = told.filter(|told| told.is_open) else {
            let is_past = story.ended().is_some_and(|ended| {
                ended.seconds < self.record.horizon
                    || told.is_some_and(|told| ended.seconds <= told.sent)
            });
            return (!is_past && self.route.is_severe(story.severity())).then_some(Kind::Opened);
        };
        let is_stale =
            self.route.repeat.is_some_and(|repeat| now.seconds >= told.sent + repeat.seconds);
        let has_changed = story.digest(&self.route) != told.digest
            || u32::from(severity_rank(story.severity())) > told.severity;
        match story.ended() {
            Some(_) => Some(Kind::Closed),
            None => (has_changed || is_stale).then_some(Kind::Changed),
        }
    }

    /// What the sink will have been told, once it has this news.
    fn told(&self, &News { id, story, kind, .. }: &News, now: Timestamp) -> Told {
        let before = self.record.told.get(id).cloned().unwrap_or_default();
        let severity = u32::from(severity_rank(story.severity()));
        Told {
            messages: before.messages + 1,
            is_open: kind != Kind::Closed,
            digest: story.digest(&self.route),
            severity: if before.is_open { before.severity.max(severity) } else { severity },
            sent: now.seconds,
            shown: story.ids().next().unwrap_or(id).into(),
        }
    }

    /// Takes the outcome of a message.
    pub(super) fn finish(&mut self, due: &Due, outcome: Result<(), Failure>, now: Timestamp) {
        let id = &due.message.first_cause_id;
        let Err(failure) = outcome else {
            self.pause.lift(now);
            self.last_delivered = Some(now);
            return self.remember(id, due.told.clone());
        };
        self.pause.fail(id, &failure, now);
        if failure.fault == Fault::Refused {
            let count = self.record.refusals.as_ref().map_or(0, |refusals| refusals.count) + 1;
            self.record.refusals = Some(Refusals { count, latest: now, error: failure.error });
            return self.remember(id, due.told.clone());
        }
        if let Some(waiting) = self.waiting.get_mut(id) {
            waiting.is_in_flight = false;
            waiting.attempts += 1;
            if matches!(failure.fault, Fault::Message | Fault::Unclear) {
                waiting.streak.get_or_insert_with(|| Streak::new(now)).extend(&failure, now);
            }
        }
    }

    fn remember(&mut self, id: &str, told: Told) {
        self.waiting.remove(id);
        self.record.told.insert(id.into(), told);
        self.is_unsaved = true;
    }

    /// What to store, once every change up to `position` has been learnt.
    pub(super) fn record(&mut self, position: i64, now: Timestamp) -> &Record {
        let Record { told, horizon, cursor, .. } = &mut self.record;
        let mut ended: Vec<_> = told.values().filter(|it| !it.is_open).map(|it| it.sent).collect();
        ended.sort_unstable_by(|a, b| b.cmp(a));
        let forgotten = ended.get(MAX_ENDED).map_or((now - MEMORY).seconds, |sent| sent + 1);
        told.retain(|_, told| told.is_open || told.sent >= forgotten);
        // A late revision of one that is forgotten must not pass for news.
        if !self.holds_cursor {
            (*horizon, *cursor) = (forgotten.max(*horizon), position);
        }
        &self.record
    }

    pub(super) fn status(&self) -> SinkStatus {
        let own = self.waiting.values().filter_map(|waiting| waiting.streak.as_ref());
        let streaks = own.chain(self.pause.streak());
        let latest = streaks.clone().max_by_key(|streak| streak.latest);
        let refusals = self.record.refusals.as_ref();
        SinkStatus {
            name: self.route.name.clone(),
            waiting: self.waiting.values().filter(|waiting| !waiting.is_held).count() as u32,
            failing_since: streaks.map(|streak| streak.since).min(),
            error: latest.map(|streak| streak.error.clone()).unwrap_or_default(),
            paused_until: self.pause.streak().map(|streak| streak.until),
            last_delivered: self.last_delivered,
            dropped: self.record.dropped,
            refused: refusals.map_or(0, |refusals| refusals.count),
            refusal: refusals.map(|refusals| refusals.error.clone()).unwrap_or_default(),
            last_refused: refusals.map(|refusals| refusals.latest),
        }
    }
}

/// These IDs, and those of all that they follow from or are part of.
fn with_causes<'a>(
    mut ids: Vec<&'a str>,
    known: &'a HashMap<String, Incident>,
) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    while let Some(id) = ids.pop() {
        if all.insert(id.to_owned())
            && let Some(incident) = known.get(id)
        {
            ids.extend([incident.caused_by.as_str(), &incident.merged_into]);
        }
    }
    all
}
