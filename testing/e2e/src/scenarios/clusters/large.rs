//! What an agent's start, and a question with no aggregator, cost the API server of a large cluster.

use std::time::Instant;

use futures::{StreamExt as _, TryStreamExt as _, stream};

use super::{crashing, replace_agent};
use crate::harness::prelude::*;

const PODS: u64 = 5_000;

/// How many pods the API server has read for lists, from etcd and from its cache.
async fn pods_read() -> Result<u64> {
    pods_counted("_list_fetched_objects_total{").await
}

async fn pods_sent() -> Result<u64> {
    pods_counted("_list_returned_objects_total{").await
}

async fn pods_counted(counter: &str) -> Result<u64> {
    let metrics = run("kubectl", &["get", "--raw=/metrics"], "").await?;
    let is_counter = |line: &&str| {
        line.starts_with("apiserver_")
            && line.contains(counter)
            && (line.contains("\"pods\"") || line.contains("\"/pods\""))
    };
    let values = metrics.lines().filter(is_counter).filter_map(|line| line.rsplit(' ').next());
    Ok(values.map(str::parse::<f64>).sum::<Result<f64, _>>()? as u64)
}

async fn fill(s: &Stage) -> Result<()> {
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
        .await
}

pub async fn agent_starts(s: Stage) -> Result<()> {
    fill(&s).await?;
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

/// The pods are all in the namespace that is asked about, which is the worst case.
pub async fn why_without_agent(s: Stage) -> Result<()> {
    fill(&s).await?;
    s.apply(crashing("cart").replicas(3)).await?;
    s.expect("cart", "app-exited").await?;
    s.restarted("cart", 1).await?;
    let (tenant, mut times) = (s.as_tenant().await?, Vec::new());
    let before = pods_sent().await?;
    for _ in 0..10 {
        let start = Instant::now();
        let answer = s.probelight(&["why", "deploy/cart", &tenant]).await?;
        times.push(start.elapsed());
        ensure!(answer.contains("app-exited") && answer.contains("out of widgets"), "{answer}");
    }
    times.sort();
    eprintln!(
        "       `why deploy/cart` took {:.2?} at the median and {:.2?} at most, of ten",
        times[5], times[9]
    );
    let sent = pods_sent().await? - before;
    ensure!(sent < PODS / 10, "the API server sent {sent} pods");
    Ok(())
}
