//! Feeds a view from the store.

use std::{convert::Infallible, time::Duration as StdDuration};

use probelight_diagnosis::views::{Probes, Top, View, Webhooks};
use probelight_facts::Matcher;
use probelight_proto::{
    Duration, Timestamp,
    v1::{Filter, Omissions},
};
use tokio::time::{Instant, sleep};

use crate::{
    lock,
    state::State,
    store::{Counted, Store, StoreError},
};

/// The metrics count calls over this long, which holds several of the agents' summaries.
const METRICS_WINDOW: Duration = Duration::from_secs(15 * 60);
const METRICS_INTERVAL: StdDuration = StdDuration::from_secs(15);
const MAX_HOOKS_IN_METRICS: usize = 500;

/// Keeps the webhooks' metrics current. A scrape must not wait for that, least of all in a storm.
pub(crate) async fn measure_webhooks(state: &State) -> Infallible {
    loop {
        let (began, since) = (Instant::now(), Some(Timestamp::now() - METRICS_WINDOW));
        let lately = Filter { since, ..Default::default() };
        if let Ok((mut rows, _)) =
            fold::<Webhooks>(&state.store, lately, true, Timestamp::now()).await
        {
            rows.truncate(MAX_HOOKS_IN_METRICS);
            *lock(&state.webhooks) = rows;
        }
        sleep(METRICS_INTERVAL.max(began.elapsed() * 50)).await;
    }
}

/// A view that the store's running sums can feed.
pub(crate) trait Summed: View {
    /// Takes the place of observing [`View::events`].
    fn feed(&mut self, store: &Store) -> impl Future<Output = Result<(), StoreError>> + Send;
}

impl Summed for Top {
    async fn feed(&mut self, store: &Store) -> Result<(), StoreError> {
        let filter = self.events().unwrap_or_default();
        let Some(matcher) = by_workload(&filter) else {
            return store.each_uncut(&filter, |event| self.observe(event)).await;
        };
        let troubles = store.troubles(&Filter { since: Some(self.since()), ..filter }).await?;
        troubles.iter().filter(|it| matcher.workload(&it.workload())).for_each(|it| self.add(it));
        Ok(())
    }
}

impl Summed for Probes {
    async fn feed(&mut self, store: &Store) -> Result<(), StoreError> {
        let filter = self.events().unwrap_or_default();
        let Some(matcher) = by_workload(&filter) else {
            return store.each_uncut(&filter, |event| self.observe(event)).await;
        };
        let feed = |counted: Counted| match counted {
            Counted::Event(event) => self.observe(event),
            Counted::Sums(sums) => self.add(sums, &matcher),
        };
        store.each_counted(&filter, feed).await
    }
}

impl Summed for Webhooks {
    async fn feed(&mut self, store: &Store) -> Result<(), StoreError> {
        let Some((calls, checks)) = self.calls().zip(self.certificate_checks()) else {
            return Ok(());
        };
        store.each_uncut(&checks, |event| self.observe(event)).await?;
        let feed = |counted: Counted| match counted {
            Counted::Event(event) => self.observe(event),
            Counted::Sums(sums) => self.add(sums),
        };
        store.each_counted(&calls, feed).await
    }
}

/// Sums are kept by workload, so they cannot answer a filter that picks among a workload's pods.
fn by_workload(filter: &Filter) -> Option<Matcher> {
    let is_workload = |kind: &str| !["", "pod", "node", "service", "webhook"].contains(&kind);
    let fits = filter.selector.is_empty()
        && filter.subjects.iter().all(|subject| is_workload(&subject.kind.to_lowercase()));
    Matcher::new(filter.clone()).ok().filter(|_| fits)
}

/// Its rows in every namespace, and what it could not count. Without `with_nodes` it is not shown the
/// incidents that have no namespace.
pub(crate) async fn fold<V: Summed>(
    store: &Store,
    filter: Filter,
    with_nodes: bool,
    now: Timestamp,
) -> Result<(Vec<V::Row>, Omissions), StoreError> {
    let thinnings = store.read_head().await?.thinnings;
    let mut view = V::new(filter.clone(), now);
    let needs = view.needs();
    for prefix in needs.states {
        store.each_state(prefix, |_, event| view.observe(&event)).await?;
    }
    if let Some(filter) = needs.incidents {
        // A brief has no labels, and a row takes only the incidents of its own workload anyway.
        let matcher =
            Matcher::new(Filter { selector: String::new(), ..filter }).unwrap_or_default();
        let briefs = store.briefs(matcher.filter()).await?;
        for incident in briefs.into_iter().filter(|it| matcher.incident(it, true)) {
            if with_nodes || incident.subject.as_ref().is_some_and(|it| !it.namespace.is_empty()) {
                view.observe_incident(&incident);
            }
        }
    }
    view.feed(store).await?;
    let (rows, omitted) = view.finish();
    let (cut_until, head) = (store.cut_until(&filter).await?, store.read_head().await?);
    // A summary that was merged between two pages may have been counted twice.
    let merged_until = Some(Timestamp::from_secs(head.merged_until))
        .filter(|until| head.thinnings != thinnings && Some(*until) > filter.since);
    let inexact_until = omitted.inexact_until.max(cut_until).max(merged_until);
    Ok((rows, Omissions { inexact_until, ..omitted }))
}
