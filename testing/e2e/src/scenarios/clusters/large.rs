//! What an agent's start costs the API server of a large cluster.

use futures::{StreamExt as _, TryStreamExt as _, stream};

use super::replace_agent;
use crate::harness::prelude::*;

const PODS: u64 = 5_000;

/// How many pods the API server has read for lists, from etcd and from its cache.
async fn pods_read() -> Result<u64> {
    let metrics = run("kubectl", &["get", "--raw=/metrics"], "").await?;
    let is_counter = |line: &&str| {
        line.starts_with("apiserver_")
            && line.contains("_list_fetched_objects_total{")
            && (line.contains("\"pods\"") || line.contains("\"/pods\""))
    };
    let values = metrics.lines().filter(is_counter).filter_map(|line| line.rsplit(' ').next());
    Ok(values.map(str::parse::<f64>).sum::<Result<f64, _>>()? as u64)
}

pub async fn agent_starts(s: Stage) -> Result<()> {
    let unscheduled = |n| {
        s.apply(
            App::new(&format!("idle-{n}"), &[]).kind("Pod").pod(json!({"schedulerName": "none"})),
        )
    };
    stream::iter(0..PODS)
        .map(unscheduled)
        .buffer_unordered(16)
        .map_ok(drop)
        .try_collect::<()>()
        .await?;

    let at_first = pods_read().await?;
    // A list in pages, as a client makes unless it is told otherwise.
    run("kubectl", &["get", "--raw=/api/v1/pods?fieldSelector=spec.nodeName=worker&limit=20"], "")
        .await?;
    let before = pods_read().await?;
    replace_agent(&s, "worker").await?;
    s.apply(App::new("cart", &["listen 8080"]).liveness(http_probe(8080))).await?;
    s.settled().await?;
    let (paged, read) = (before - at_first, pods_read().await? - before);
    eprintln!("       pods read: {paged} for a list in pages, {read} during the agent's start");
    ensure!(read > 0 && read < PODS / 10, "the API server read {read} pods");
    Ok(())
}
