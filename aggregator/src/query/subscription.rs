//! One subscriber's walk through a feed: the history, `caught_up`, then what comes.
//!
//! It reads the store at the subscriber's own pace, so one that stalls holds a page and no more.

use std::{collections::VecDeque, ops::RangeInclusive, sync::Arc, time::Duration};

use probelight_facts::Matcher;
use probelight_proto::{
    Timestamp,
    v1::{event::Detail, subscribe_response::Item, *},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tonic::Status;

use super::{
    cursor::{Cursor, ends},
    redact,
};
use crate::{
    access::Viewer,
    mutes,
    state::State,
    store::{EventScan, Head, Page},
};

const TOKEN_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// Lets news gather, so that many followers do not each read the store at every commit.
const LIVE_PAUSE: Duration = Duration::from_millis(10);

/// Oldest first, each with its number.
type Items = VecDeque<(i64, Item)>;

pub(super) struct Subscription {
    pub(super) state: Arc<State>,
    pub(super) viewer: Viewer,
    pub(super) matcher: Arc<Matcher>,
    pub(super) cursor: Cursor,
    pub(super) out: mpsc::Sender<Result<SubscribeResponse, Status>>,
    pub(super) token_checked: Instant,
}

impl Subscription {
    /// `resumed` says that the cursor came from the subscriber.
    pub(super) async fn run(
        &mut self,
        resumed: bool,
        last: usize,
        follow: bool,
    ) -> Result<(), Status> {
        let head = self.state.store.read_head().await?;
        let newest = ends(self.cursor.feed, &head).1;
        let end = if follow { self.reach(&head) } else { newest };
        if self.cursor.store != head.id || self.cursor.after > newest {
            self.start_over(&head).await?;
        }
        self.learn_incidents().await?;
        match last {
            1.. if !resumed => self.send_last(last, end).await?,
            // One who resumes may know an incident as open, and must hear of its closing.
            _ => self.send_up_to(end, !resumed).await?,
        }
        self.send(Item::CaughtUp(CaughtUp {})).await?;
        if follow { self.follow().await } else { Ok(()) }
    }

    async fn start_over(&mut self, head: &Head) -> Result<(), Status> {
        self.cursor = Cursor::start(self.cursor.feed, head);
        let detail = "The cursor is from a history that this aggregator no longer has; \
                      all that it has follows.";
        self.send_gap(GapReason::StoreDamaged, detail).await
    }

    /// How far a follower may read. An event belongs to an incident only once it is diagnosed.
    fn reach(&self, head: &Head) -> i64 {
        if self.wants_evidence() { head.diagnosed } else { ends(self.cursor.feed, head).1 }
    }

    fn wants_evidence(&self) -> bool {
        self.cursor.feed == Feed::Events && !self.matcher.filter().incident_ids.is_empty()
    }

    async fn follow(&mut self) -> Result<(), Status> {
        loop {
            let after = self.cursor.after;
            let has_news = |head: &Head| self.reach(head) > after || head.id != self.cursor.store;
            if timeout(TOKEN_CHECK_INTERVAL, self.state.store.wait_for(has_news)).await.is_ok() {
                let head = self.state.store.head();
                if head.id != self.cursor.store {
                    self.start_over(&head).await?;
                }
                let end = self.reach(&head);
                self.learn_incidents().await?;
                self.send_up_to(end, false).await?;
                sleep(LIVE_PAUSE).await;
            }
            self.check_token().await?;
        }
    }

    async fn send_up_to(&mut self, end: i64, in_history: bool) -> Result<(), Status> {
        loop {
            let page = self.page(self.cursor.after + 1..=end, false, in_history).await?;
            if self.cursor.follow_retention(&page.head) {
                let detail =
                    "Retention may have removed or merged some of what came after the cursor.";
                self.send_gap(GapReason::Retention, detail).await?;
            }
            // An incident that changes meanwhile moves past `end`, and must not be left out.
            let is_last = page.rest.is_empty() || self.cursor.after > end;
            self.send_all(page.items).await?;
            self.cursor.after = page.rest.start() - 1;
            if is_last {
                return Ok(());
            }
        }
    }

    async fn send_last(&mut self, last: usize, end: i64) -> Result<(), Status> {
        let (mut items, reached) = match self.cursor.feed {
            Feed::Incidents => self.last_incidents(last).await?,
            _ => (self.last_events(last, end).await?, end),
        };
        items.drain(..items.len().saturating_sub(last));
        self.send_all(items.into()).await?;
        self.cursor.after = reached;
        Ok(())
    }

    async fn last_events(&mut self, last: usize, end: i64) -> Result<Items, Status> {
        let (mut kept, mut range) = (Items::new(), 1..=end);
        while !range.is_empty() && kept.len() < last {
            let page = self.page(range, true, true).await?;
            page.items.into_iter().for_each(|item| kept.push_front(item));
            range = page.rest;
        }
        Ok(kept)
    }

    /// Also gives the number reached. A revision moves an incident to the end, so they are read
    /// forwards, from ever further back until there are enough.
    async fn last_incidents(&mut self, last: usize) -> Result<(Items, i64), Status> {
        let mut depth = last;
        loop {
            let start =
                self.state.store.before_latest_incidents(&self.rough_filter(true), depth).await?;
            let (mut kept, mut range) = (Items::new(), start + 1..=i64::MAX);
            while !range.is_empty() {
                let page = self.page(range, false, true).await?;
                kept.extend(page.items);
                kept.drain(..kept.len().saturating_sub(last));
                range = page.rest;
            }
            if kept.len() == last || start == 0 {
                return Ok((kept, range.start() - 1));
            }
            depth *= 8;
        }
    }

    /// The next items that match and that the viewer may see.
    async fn page(
        &mut self,
        range: RangeInclusive<i64>,
        newest_first: bool,
        in_history: bool,
    ) -> Result<Page<Item>, Status> {
        self.check_token().await?;
        let mut items = Vec::new();
        if self.cursor.feed == Feed::Events {
            let scan = EventScan { matcher: self.matcher.clone(), range, newest_first };
            let Page { items: events, rest, head } = self.state.store.events(&scan).await?;
            for (seq, event) in events {
                let event = redact::event(&self.viewer, event).await?;
                items.extend(event.map(|event| (seq, Item::Event(event))));
            }
            return Ok(Page { items, rest, head });
        }
        let Page { items: found, rest, head } =
            self.state.store.incidents(&self.rough_filter(in_history), range.start() - 1).await?;
        for (seq, mut incident) in
            found.into_iter().filter(|(_, i)| self.matcher.incident(i, in_history))
        {
            mutes::mark(&self.state, &mut incident).await;
            if let Some(mut incident) = redact::incident(&self.viewer, incident).await? {
                self.outline_hidden_cause(&mut incident).await?;
                items.push((seq, Item::Incident(incident)));
            }
        }
        Ok(Page { items, rest, head })
    }

    async fn outline_hidden_cause(&self, incident: &mut Incident) -> Result<(), Status> {
        if incident.caused_by.is_empty() || self.viewer.may_list("").await.unwrap_or(false) {
            return Ok(());
        }
        let named = Filter { incident_ids: vec![incident.caused_by.clone()], ..Default::default() };
        if let Some(cause) = self.state.store.all_incidents(&named).await?.pop() {
            redact::outline_cause(&self.viewer, incident, &cause).await;
        }
        Ok(())
    }

    /// What the store can rule out among incidents before the matcher sees them.
    fn rough_filter(&self, in_history: bool) -> Filter {
        let mut filter = self.matcher.filter().clone();
        filter.open_only &= in_history;
        filter.unmerged_only |= filter.open_only;
        filter.unmerged_only &= in_history && !self.matcher.misses_storms();
        filter
    }

    async fn learn_incidents(&mut self) -> Result<(), Status> {
        if self.wants_evidence() {
            let filter = self.matcher.filter().clone();
            let named = Filter { incident_ids: filter.incident_ids.clone(), ..Default::default() };
            let mut matcher = Matcher::new(filter).unwrap_or_default();
            self.state
                .store
                .all_incidents(&named)
                .await?
                .iter()
                .for_each(|incident| matcher.learn(incident));
            self.matcher = Arc::new(matcher);
        }
        Ok(())
    }

    async fn check_token(&mut self) -> Result<(), Status> {
        if self.token_checked.elapsed() >= TOKEN_CHECK_INTERVAL {
            self.viewer.check().await?;
            self.token_checked = Instant::now();
        }
        Ok(())
    }

    async fn send_all(&mut self, items: Vec<(i64, Item)>) -> Result<(), Status> {
        for (seq, item) in items {
            self.cursor.after = seq;
            self.send(item).await?;
        }
        Ok(())
    }

    async fn send_gap(&self, reason: GapReason, detail: &str) -> Result<(), Status> {
        let gap = Gap { reason: reason.into(), detail: detail.into(), ..Default::default() };
        let oldest = self.state.store.status().await?.oldest;
        self.send(Item::Event(Event {
            id: format!("gap-{}", self.cursor.encode()),
            time: oldest.or(Some(Timestamp::now())),
            detail: Some(Detail::Gap(gap)),
            ..Default::default()
        }))
        .await
    }

    async fn send(&self, item: Item) -> Result<(), Status> {
        let response = SubscribeResponse { cursor: self.cursor.encode(), item: Some(item) };
        self.out.send(Ok(response)).await.map_err(|_| Status::cancelled("the subscriber has gone"))
    }
}
