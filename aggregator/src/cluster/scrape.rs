//! Reads the API server's metrics, for the webhook calls that fail with no dial to trace.

use std::{collections::BTreeMap, convert::Infallible, pin::pin, time::Duration};

use futures::{AsyncBufReadExt as _, AsyncReadExt as _};
use kube::Client;
use probelight_facts::{cluster::id, root_cause};
use probelight_proto::{
    Timestamp,
    v1::{Event, HookCounters, HookKind, ObjectRef, event::Detail},
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Cluster,
    counters::{Counters, Scrape, Webhook},
};
use crate::store::{Append, Store, Term, patiently};

/// The API server cannot be asked for some metrics only, so a larger page is read less often.
const BYTES_PER_SECOND: u64 = 400_000;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_INTERVAL: Duration = Duration::from_secs(120);
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BYTES: u64 = 256 << 20;

/// The Services behind the webhooks of each name; `None` stands for a URL.
type Services = BTreeMap<Webhook, Vec<Option<ObjectRef>>>;

/// Scrapes for as long as the cluster has a webhook, twice as often while calls fail.
pub(crate) async fn scrape(
    store: &Store,
    cluster: &Cluster,
    client: &Client,
    term: Term,
) -> Infallible {
    let mut counters = Counters::default();
    let (mut due, mut has_baseline) = (Instant::now(), false);
    // Those that existed at any time since the last scrape: a webhook is often deleted for failing.
    let mut webhooks = Services::new();
    loop {
        sleep(Duration::from_millis(500)).await;
        webhooks.extend(all_webhooks(cluster));
        if webhooks.is_empty() && has_baseline {
            counters.stood_still(Timestamp::now());
            continue;
        }
        if Instant::now() < due {
            continue;
        }
        let mut interval = SHORTEST_INTERVAL;
        let mut blind_spot = None;
        match timeout(TIMEOUT, fetch(client)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok((scrape, bytes)) => {
                has_baseline = true;
                // The page also counts the calls to a webhook that was made while it was being read.
                webhooks.extend(all_webhooks(cluster));
                let events = events(&mut counters, scrape, &std::mem::take(&mut webhooks));
                interval =
                    Duration::from_secs(bytes / BYTES_PER_SECOND).clamp(interval, LONGEST_INTERVAL);
                if !events.is_empty() {
                    interval /= 2;
                    let append = Append { events, term: Some(term), ..Default::default() };
                    // It fails only if the term is over or the store is damaged, which end this too.
                    drop(patiently(|| store.append(append.clone())).await);
                }
            }
            Err(error) => {
                // Or it would keep every name that was ever seen, where metrics are never to be read.
                if !has_baseline {
                    webhooks.clear();
                }
                if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 403)
                {
                    interval = LONGEST_INTERVAL;
                }
                blind_spot = Some(format!(
                    "The API server's metrics cannot be read, so webhook calls that fail with no \
                     dial are not counted: {}.",
                    probelight_facts::message(&root_cause(&*error))
                ));
            }
        }
        cluster.set_blind_spot("metrics", blind_spot);
        due = Instant::now() + interval;
    }
}

fn all_webhooks(cluster: &Cluster) -> Services {
    let (inventory, mut found) = (cluster.inventory(), Services::new());
    let hooks = inventory.hooks().map(|(facts, _)| &facts.hook);
    for hook in hooks.filter(|it| it.kind() != HookKind::ApiService) {
        let services = found.entry((hook.name.clone(), hook.kind()));
        let services = services.or_default();
        if !services.contains(&hook.service) {
            services.push(hook.service.clone());
        }
    }
    found
}

async fn fetch(client: &Client) -> anyhow::Result<(Scrape, u64)> {
    // Closing the connection lets the next scrape reach another replica.
    let request = http::Request::get("/metrics").header("connection", "close").body(Vec::new())?;
    let mut body = pin!(client.request_stream(request).await?.take(MAX_BYTES));
    let (mut scrape, mut bytes, mut line) = (Scrape::default(), 0, String::new());
    while body.read_line(&mut line).await? > 0 {
        scrape.read(&line);
        bytes += line.len() as u64;
        line.clear();
    }
    Ok((scrape, bytes))
}

fn events(counters: &mut Counters, scrape: Scrape, webhooks: &Services) -> Vec<Event> {
    let (now, mut events) = (Timestamp::now(), Vec::new());
    for (webhook, rise) in counters.compare(scrape, now) {
        let services = webhooks.get(&webhook).map_or(&[][..], Vec::as_slice);
        for (index, service) in services.iter().cloned().enumerate() {
            let rise = HookCounters { service, shares_name: services.len() > 1, ..rise.clone() };
            let which = format!("{:?}/{index}", webhook.1);
            let mut event = Event {
                id: id(["counters", &webhook.0, &which, &now.to_string()]),
                time: Some(now),
                detail: Some(Detail::HookCounters(rise)),
                ..Default::default()
            };
            event.namespace = event.home_namespace().into();
            events.push(event);
        }
    }
    events
}
