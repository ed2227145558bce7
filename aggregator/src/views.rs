//! Feeds a view from the store.

use std::{convert::Infallible, sync::Arc, time::Duration as StdDuration};

use probelight_diagnosis::views::{View, Webhooks};
use probelight_facts::Matcher;
use probelight_proto::{Duration, Timestamp, v1::Filter};
use tokio::time::{Instant, sleep};

use crate::{
    lock,
    state::State,
    store::{EventScan, Store, StoreError},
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
        if let Ok((mut rows, _)) = fold::<Webhooks>(&state.store, lately, true).await {
            rows.truncate(MAX_HOOKS_IN_METRICS);
            *lock(&state.webhooks) = rows;
        }
        sleep(METRICS_INTERVAL.max(began.elapsed() * 50)).await;
    }
}

/// Its rows in every namespace, and how many events it could not count. Without `with_nodes` it is
/// not shown the incidents that have no namespace.
pub(crate) async fn fold<V: View>(
    store: &Store,
    filter: Filter,
    with_nodes: bool,
) -> Result<(Vec<V::Row>, u64), StoreError> {
    let mut view = V::new(filter, Timestamp::now());
    let (needs, head) = (view.needs(), store.read_head().await?);
    for prefix in needs.states {
        store.each_state(prefix, |_, event| view.observe(&event)).await?;
    }
    if let Some(filter) = needs.incidents {
        store
            .each_incident(&filter, 0, |incident| {
                if with_nodes
                    || incident.subject.as_ref().is_some_and(|it| !it.namespace.is_empty())
                {
                    view.observe_incident(&incident);
                }
            })
            .await?;
    }
    if let Some(filter) = view.events() {
        let matcher = Arc::new(Matcher::new(filter).unwrap_or_default());
        let scan = EventScan { matcher, range: 1..=head.last_event, newest_first: false };
        store.each_event(scan, |event| view.observe(&event)).await?;
    }
    Ok(view.finish())
}
