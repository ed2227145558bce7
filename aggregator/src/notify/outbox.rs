//! Decides which messages are due, by comparing the incidents with what a sink was told. It has no
//! I/O and no clock. Nothing is queued, so a sink that was away gets each first cause as it stands.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use backon::{BackoffBuilder as _, ExponentialBuilder};
use probelight_proto::{
    Duration, Timestamp,
    v1::{Incident, Notification, SinkStatus},
};
use probelight_report::story::{Index, severity_rank};

use super::{
    message::{self, Kind, Story},
    record::{Record, Told},
    route::Route,
};

/// What ended longer ago is not sent to a sink that comes back.
const MEMORY: Duration = Duration::from_secs(24 * 3_600);
/// How many first causes that have ended are remembered, and how many wait for a sink.
const MAX_ENDED: usize = 2_000;
const MAX_DUE: usize = 50;
/// How soon the end of a mute is noticed.
const MUTE_CHECK: Duration = Duration::from_secs(5);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(std::time::Duration::from_secs(2))
    .with_max_delay(std::time::Duration::from_secs(30))
    .with_jitter()
    .without_max_times();

/// A message to send now.
pub(super) struct Due {
    pub(super) message: Notification,
    pub(super) may_be_muted: bool,
    /// It is over already, so a mute is final.
    is_over: bool,
    /// What the sink will have been told.
    told: Told,
}

/// A first cause that has news for the sink.
#[derive(Default)]
struct Waiting {
    since: Timestamp,
    not_before: Timestamp,
    is_in_flight: bool,
    is_muted: bool,
    attempts: usize,
    failure: Option<(Timestamp, String)>,
}

pub(super) struct Outbox {
    route: Route,
    record: Record,
    /// The incidents that are open or have news for the sink, and those that they lead back to.
    known: HashMap<String, Incident>,
    /// IDs that were looked for, and that the store no longer has.
    gone: BTreeSet<String>,
    waiting: BTreeMap<String, Waiting>,
    /// Something that has ended may still have to be sent, so the cursor must not pass it.
    holds_cursor: bool,
    last_delivered: Option<Timestamp>,
    pub(super) is_unsaved: bool,
}

impl Outbox {
    pub(super) fn new(route: Route, record: Record) -> Self {
        let (known, gone, waiting) = Default::default();
        let (holds_cursor, is_unsaved) = (true, true);
        Self { route, record, known, gone, waiting, holds_cursor, last_delivered: None, is_unsaved }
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

    pub(super) fn incident(&self, id: &str) -> Option<&Incident> {
        self.known.get(id)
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

    /// The messages that are due, the most severe first. Follow each up with `begin` or `mute`, or
    /// it is due again.
    pub(super) fn due(&mut self, now: Timestamp) -> Vec<Due> {
        let index = Index::new(self.known.values());
        let mut stories = Story::all(&self.route, &index, self.known.values());
        for (id, told) in self.record.told.iter().filter(|(_, told)| told.is_open) {
            stories
                .entry(id)
                .or_insert_with(|| Story::former(id, self.known.get(&told.shown), &index));
        }
        let mut news: Vec<_> = stories
            .iter()
            .filter_map(|(id, story)| Some((*id, story, self.news(id, story, now)?)))
            .collect();

        let mut unsent: Vec<_> = news
            .iter()
            .filter(|(.., kind)| *kind == Kind::Opened)
            .filter_map(|(_, it, _)| it.ended())
            .collect();
        unsent.sort_unstable_by(|a, b| b.cmp(a));
        let overflow = unsent.get(MAX_ENDED).map(|ended| ended.seconds + 1);
        let horizon = self.record.horizon.max((now - MEMORY).seconds).max(overflow.unwrap_or(0));
        let dropped = news.extract_if(.., |(_, story, kind)| {
            *kind == Kind::Opened && story.ended().is_some_and(|ended| ended.seconds < horizon)
        });
        let dropped = dropped.count() as u64;

        let pending: BTreeSet<_> = news.iter().map(|(id, ..)| *id).collect();
        self.waiting.retain(|id, waiting| waiting.is_in_flight || pending.contains(id.as_str()));
        news.sort_by_key(|(_, story, _)| {
            (std::cmp::Reverse(severity_rank(story.severity())), story.began())
        });
        let mut due = Vec::new();
        for (id, story, kind) in &news {
            let waiting = self.waiting.entry(id.to_string());
            let waiting = waiting.or_insert_with(|| Waiting { since: now, ..Default::default() });
            let ready_at =
                if *kind == Kind::Closed { now } else { waiting.since + self.route.group_wait };
            if !waiting.is_in_flight
                && now >= ready_at.max(waiting.not_before)
                && due.len() < MAX_DUE
            {
                due.push(self.compose(id, story, *kind, now));
            }
        }

        self.holds_cursor =
            news.iter().any(|(_, story, kind)| *kind == Kind::Opened && story.ended().is_some());
        let wanted = stories
            .iter()
            .filter(|(id, it)| it.ended().is_none() || self.waiting.contains_key(**id));
        let mut needed: Vec<_> = wanted.flat_map(|(id, story)| story.ids().chain([*id])).collect();
        let mut kept = BTreeSet::new();
        while let Some(id) = needed.pop() {
            if kept.insert(id.to_owned()) {
                needed.extend(
                    self.known.get(id).iter().flat_map(|it| [&*it.caused_by, &*it.merged_into]),
                );
            }
        }
        self.known.retain(|id, _| kept.contains(id));
        self.gone.retain(|id| kept.contains(id));
        self.is_unsaved |= dropped > 0;
        (self.record.horizon, self.record.dropped) = (horizon, self.record.dropped + dropped);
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

    fn compose(&self, id: &str, story: &Story, kind: Kind, now: Timestamp) -> Due {
        let before = self.record.told.get(id).cloned().unwrap_or_default();
        let severity = u32::from(severity_rank(story.severity()));
        let told = Told {
            messages: before.messages + 1,
            is_open: kind != Kind::Closed,
            digest: story.digest(&self.route),
            severity: if before.is_open { before.severity.max(severity) } else { severity },
            sent: now.seconds,
            shown: story.ids().next().unwrap_or(id).into(),
        };
        Due {
            message: message::compose(&self.route, id, story, (kind, told.messages), now),
            may_be_muted: kind != Kind::Closed && !self.route.is_per_incident,
            is_over: story.ended().is_some(),
            told,
        }
    }

    pub(super) fn begin(&mut self, due: &Due) {
        if let Some(waiting) = self.waiting.get_mut(&due.message.first_cause_id) {
            (waiting.is_in_flight, waiting.is_muted) = (true, false);
        }
    }

    /// Holds a message back until its mute ends, or for good if its incident has ended first.
    pub(super) fn mute(&mut self, due: &Due, now: Timestamp) {
        let id = &due.message.first_cause_id;
        if due.is_over {
            self.remember(id, Told { is_open: false, ..due.told.clone() });
        } else if let Some(waiting) = self.waiting.get_mut(id) {
            (waiting.not_before, waiting.is_muted, waiting.failure) =
                (now + MUTE_CHECK, true, None);
        }
    }

    /// Takes the outcome of a message that was begun.
    pub(super) fn finish(&mut self, due: &Due, outcome: Result<(), String>, now: Timestamp) {
        let id = &due.message.first_cause_id;
        let Err(error) = outcome else {
            self.last_delivered = Some(now);
            return self.remember(id, due.told.clone());
        };
        if let Some(waiting) = self.waiting.get_mut(id) {
            let pause = BACKOFF.build().nth(waiting.attempts.min(8)).unwrap_or_default();
            let since = waiting.failure.as_ref().map_or(now, |(since, _)| *since);
            (waiting.is_in_flight, waiting.failure) = (false, Some((since, error)));
            (waiting.attempts, waiting.not_before) = (waiting.attempts + 1, now + pause.into());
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
        let failures =
            self.waiting.values().filter_map(|it| Some((it.not_before, it.failure.as_ref()?)));
        SinkStatus {
            name: self.route.name.clone(),
            waiting: self.waiting.values().filter(|waiting| !waiting.is_muted).count() as u32,
            failing_since: failures.clone().map(|(_, (since, _))| *since).min(),
            error: failures.max().map(|(_, (_, error))| error.clone()).unwrap_or_default(),
            last_delivered: self.last_delivered,
            dropped: self.record.dropped,
        }
    }
}
