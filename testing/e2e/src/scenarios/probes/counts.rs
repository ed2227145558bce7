//! probelight's counts of probes against the kubelet's own.

use std::collections::BTreeMap;

use super::*;

const CONTAINERS: u16 = 12;
const SECONDS: u32 = 90;
const FEWEST_PROBES: u64 = 2_000;

/// Successes and failures, by container.
type Counts = BTreeMap<String, [u64; 2]>;

pub fn all() -> Vec<Scenario> {
    vec![Scenario::new("probe-counts", "none: 2,000 mixed probes are counted", counts_agree)]
}

/// An HTTP and a TCP probe each second, some of which fail, and none of which ends it.
fn probed(index: u16) -> Value {
    let (http, tcp) = (8000 + index, 9000 + index);
    let reply =
        ["", "status=500 every=3", "reset every=4", "status=404 every=2"][usize::from(index % 4)];
    let tcp_listener = if index.is_multiple_of(3) {
        "log no TCP listener".into()
    } else {
        format!("listen {tcp}")
    };
    let steps =
        [&format!("listen {http} {reply}"), &tcp_listener, &format!("sleep {SECONDS}"), "exit 0"];
    let harmless = json!({"periodSeconds": 1, "failureThreshold": 1_000});
    let probes = json!({
        "readinessProbe": with(http_probe(http), harmless.clone()),
        "livenessProbe": with(tcp_probe(tcp), harmless),
    });
    with(container(&format!("c{index}"), &steps), probes)
}

async fn counts_agree(s: Stage) -> Result<()> {
    // The kubelet drops the counters of a finished pod, or of a container that may never restart.
    let app = cart(&["log up"]).kind("Pod").pod(json!({"restartPolicy": "OnFailure"}));
    s.apply((0..CONTAINERS).map(probed).fold(app, App::beside)).await?;
    let total = |counts: &Counts| counts.values().flatten().sum::<u64>();
    s.until("half of the probes", |seen| {
        (total(&summarized(seen)) >= FEWEST_PROBES / 2).then_some(())
    })
    .await?;
    let exits =
        |seen: &Seen| seen.events.iter().filter(|event| event.kind() == "termination").count();
    s.until("the containers to end", |seen| (exits(seen) == usize::from(CONTAINERS)).then_some(()))
        .await?;

    let agreed = s.retry("the counts to agree within 0.1%", async || {
        let theirs = kubelets_counts(&s).await?;
        let ours = s.until("its summaries", |seen| Some(summarized(seen))).await?;
        let close = |(container, counts): (&String, &[u64; 2])| {
            let mine = ours.get(container).copied().unwrap_or_default();
            mine.iter().zip(counts).all(|(mine, theirs)| mine.abs_diff(*theirs) * 1_000 <= *theirs)
        };
        ensure!(
            theirs.iter().all(close),
            "the kubelet counted {theirs:?}, and probelight {ours:?}"
        );
        Ok(Some(theirs))
    });
    let counts = agreed.await?;
    let failures: u64 = counts.values().map(|[_, failures]| failures).sum();
    ensure!(total(&counts) >= FEWEST_PROBES, "only {} probes ran", total(&counts));
    s.quote(&format!("prober_probe_total: {} probes, {failures} failed", total(&counts)));
    Ok(())
}

fn summarized(seen: &Seen) -> Counts {
    let mut counts = Counts::new();
    for event in &seen.events {
        if let Some(Detail::Summary(summary)) = &event.detail {
            let [successes, failures] = counts.entry(event.container.clone()).or_default();
            *successes += summary.dials.iter().map(|dials| u64::from(dials.successes)).sum::<u64>();
            *failures += summary.dials.iter().map(|dials| u64::from(dials.failures)).sum::<u64>();
        }
    }
    counts
}

async fn kubelets_counts(s: &Stage) -> Result<Counts> {
    let metrics = s.kubectl(&["get", "--raw", "/api/v1/nodes/worker/proxy/metrics/probes"]).await?;
    let mut counts = Counts::new();
    for line in metrics.lines().filter(|line| line.starts_with("prober_probe_total{")) {
        let label = |name: &str| line.split_once(&format!("{name}=\""))?.1.split('"').next();
        if label("namespace") == Some(&s.namespace) {
            let value: u64 = line.rsplit(' ').next().context("no value")?.parse()?;
            let container = label("container").context("no container")?;
            counts.entry(container.into()).or_default()
                [usize::from(label("result") != Some("successful"))] += value;
        }
    }
    Ok(counts)
}
