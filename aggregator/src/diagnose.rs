//! Feeds stored events to the diagnosis, and stores the incidents that come out.

use std::{convert::Infallible, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt as _;
use probelight_diagnosis::{Diagnoser, REPLAY_WINDOW};
use probelight_facts::Matcher;
use probelight_proto::{
    Timestamp,
    v1::{Event, Filter},
};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    evaluation_time::EvaluationTime,
    lock, mutes,
    pace::Pace,
    state::State,
    store::{EventScan, StoreError, Term, patiently},
};

const EVALUATION_INTERVAL: Duration = Duration::from_millis(200);
/// With a backlog, reading on matters more than revising.
const BACKLOG_INTERVAL: Duration = Duration::from_secs(1);
/// How often progress is stored when no incident changes.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);
const WARNINGS_INTERVAL: Duration = Duration::from_secs(2);
const CRASH_PAUSE: Duration = Duration::from_secs(5);
const INCIDENTS_PER_SCAN: usize = 1_000;
/// Beyond this backlog, busy nodes wait. A cause is of more use than more of a storm's repeats.
const MOST_UNDIAGNOSED: i64 = 16_384;

/// Diagnoses until the term is over or the store fails for good.
///
/// A panic in a rule would come again with every replay, and so take ingest and the history down for
/// good. After one, diagnosis goes on from the newest event.
pub(crate) async fn run(state: &State, term: Term) -> Result<Infallible, StoreError> {
    let mut replay = true;
    loop {
        if let Ok(ended) = AssertUnwindSafe(diagnose(state, term, replay)).catch_unwind().await {
            return ended;
        }
        let spot = format!(
            "Diagnosis crashed at {}, and incidents of that time may be missing or cut short. \
             Please report this bug with the aggregator's log.",
            Timestamp::now()
        );
        state.cluster.set_blind_spot("crash", Some(spot));
        sleep(CRASH_PAUSE).await;
        replay = false;
    }
}

async fn diagnose(state: &State, term: Term, replay: bool) -> Result<Infallible, StoreError> {
    let mut diagnosis = Diagnosis::rebuild(state, replay).await?;
    let (mut saved, mut warnings_due) = (Instant::now(), Instant::now());
    let mut saved_position = diagnosis.position;
    let mut now = diagnosis.read_on().await?;
    let mut pace = Pace::after(saved_position);
    loop {
        let revised = diagnosis.diagnoser.evaluate(now);
        let (changed, position) = pace.release(revised, diagnosis.position, Instant::now());
        *lock(&state.cluster.suspects) = diagnosis.diagnoser.suspects();
        let began = Instant::now();
        if began >= warnings_due {
            *lock(&state.warnings) =
                [mutes::warnings(state), diagnosis.diagnoser.warnings(now)].concat();
            let dropped = diagnosis.diagnoser.dropped();
            let spot = format!(
                "{dropped} events were stored but not diagnosed: too many webhooks or Services."
            );
            state.cluster.set_blind_spot("diagnosis", (dropped > 0).then_some(spot));
            // It walks every workload, so in a large cluster it is done less often.
            warnings_due = began + WARNINGS_INTERVAL.max(began.elapsed() * 100);
        }
        let save = async {
            if !changed.is_empty()
                || position > saved_position && saved.elapsed() > PROGRESS_INTERVAL
            {
                patiently(|| state.store.save_incidents(term, changed.clone(), position)).await?;
                changed.iter().for_each(|incident| state.cluster.ask_for_logs(incident));
                let new = changed.iter().filter(|incident| incident.revision == 1);
                new.for_each(|incident| state.metrics.count_incident(incident));
                (saved, saved_position) = (Instant::now(), position);
            }
            Ok(())
        };
        // In a storm the save waits for a long commit, and reading must not fall behind meanwhile.
        ((), now) = tokio::try_join!(biased; save, diagnosis.read_on())?;
    }
}

struct Diagnosis<'a> {
    state: &'a State,
    diagnoser: Diagnoser,
    /// The number of the last event observed.
    position: i64,
    time: EvaluationTime,
}

impl<'a> Diagnosis<'a> {
    /// Brings a new diagnoser to where the last one was, and on to the newest event. Without
    /// `replay` it is told only the incidents and the latest states.
    async fn rebuild(state: &'a State, replay: bool) -> Result<Self, StoreError> {
        let store = &state.store;
        let head = store.read_head().await?;
        let last =
            EventScan { range: 1..=head.diagnosed, newest_first: true, ..Default::default() };
        let last = store.events(&last).await?.items.iter().map(|(_, event)| event.at()).max();
        let since = last.map(|last| last.min(Timestamp::now()) - REPLAY_WINDOW);
        let recent = Filter { since, ..Default::default() };
        let earlier = store.all_incidents(&recent).await?;

        let mut scans = vec![(Matcher::new(recent).unwrap_or_default(), 1..=head.diagnosed)];
        for incidents in earlier.chunks(INCIDENTS_PER_SCAN) {
            let incident_ids = incidents.iter().map(|incident| incident.id.clone()).collect();
            let mut matcher =
                Matcher::new(Filter { incident_ids, ..Default::default() }).unwrap_or_default();
            incidents.iter().for_each(|incident| matcher.learn(incident));
            scans.push((matcher, 1..=head.diagnosed));
        }
        let mut diagnosis = Self {
            state,
            diagnoser: Diagnoser::new(earlier),
            position: if replay { head.diagnosed } else { head.last_event },
            time: EvaluationTime::default(),
        };
        store.each_state("", |_, event| diagnosis.observe(&event)).await?;
        for (matcher, range) in scans.into_iter().filter(|_| replay) {
            let scan = EventScan { matcher: Arc::new(matcher), range, newest_first: false };
            store.each_event(scan, |event| diagnosis.observe(&event)).await?;
        }
        while diagnosis.position < head.last_event {
            diagnosis.read_page().await?;
        }
        Ok(diagnosis)
    }

    /// Observes new events until an evaluation is due, and returns the time to evaluate at.
    async fn read_on(&mut self) -> Result<Timestamp, StoreError> {
        let began = Instant::now();
        loop {
            let position = self.position;
            let news = self.state.store.wait_for(|head| head.last_event > position);
            if timeout_at(began + EVALUATION_INTERVAL, news).await.is_err() {
                return Ok(self.time.when_caught_up(Timestamp::now()));
            }
            let has_backlog = self.read_page().await?;
            match began.elapsed() {
                spent if has_backlog && spent >= BACKLOG_INTERVAL => {
                    return Ok(self.time.when_behind(Timestamp::now()));
                }
                spent if !has_backlog && spent >= EVALUATION_INTERVAL => {
                    return Ok(self.time.when_caught_up(Timestamp::now()));
                }
                _ => {}
            }
        }
    }

    /// Says whether more events are waiting.
    async fn read_page(&mut self) -> Result<bool, StoreError> {
        let scan = EventScan { range: self.position + 1..=i64::MAX, ..Default::default() };
        let state = self.state;
        let page = patiently(|| state.store.encoded_events(&scan)).await?;
        for event in state.store.decode(&scan, page.items) {
            let (seq, event) = event?;
            state.store.offer(std::mem::replace(&mut self.position, seq), seq, &event);
            state.metrics.count_event(&event);
            self.observe(&event);
        }
        self.position = page.rest.start() - 1;
        state.set_diagnosis_lags(page.head.last_event - self.position > MOST_UNDIAGNOSED);
        Ok(!page.rest.is_empty())
    }

    fn observe(&mut self, event: &Event) {
        self.time.observe(event.at());
        self.state.cluster.follow_services_in(event);
        self.diagnoser.observe(event);
    }
}
