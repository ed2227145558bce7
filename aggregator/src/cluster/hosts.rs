//! Looks up the hosts of webhooks that are called by URL, so that agents know their addresses.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use probelight_facts::cluster::Hosts;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::Cluster;

const LOOKUP_INTERVAL: Duration = Duration::from_secs(60);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn look_up_hosts(cluster: Arc<Cluster>, found: watch::Sender<Hosts>) {
    let mut last_lookup = Instant::now();
    loop {
        sleep(Duration::from_secs(1)).await;
        let (names, earlier) = (cluster.inventory().url_hosts(), found.borrow().clone());
        if !names.iter().eq(earlier.keys()) || last_lookup.elapsed() > LOOKUP_INTERVAL {
            found.send_replace(resolve(names, &earlier).await);
            last_lookup = Instant::now();
        }
    }
}

/// Looks names up. One that does not resolve keeps its earlier addresses, since DNS may be the very
/// thing that is broken.
async fn resolve(names: BTreeSet<String>, earlier: &Hosts) -> Hosts {
    let mut hosts = Hosts::new();
    for name in names {
        let lookup = tokio::net::lookup_host((name.clone(), 0));
        let found = tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await.ok().and_then(Result::ok);
        let found = found.map(|found| found.map(|a| a.ip().to_string()).collect::<BTreeSet<_>>());
        let addresses = found.map(Vec::from_iter).or_else(|| earlier.get(&name).cloned());
        hosts.insert(name, addresses.unwrap_or_default());
    }
    hosts
}
