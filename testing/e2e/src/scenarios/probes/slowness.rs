//! The container is slow to start, or slow to answer.

use super::*;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("slow-start", "it needs 9 s to listen, and liveness allows 6", slow_start),
        Scenario::new(
            "slow-start-busy",
            "it computes under a CPU limit until it is killed",
            busy_start,
        ),
        Scenario::new("slow-start-near", "the same start, behind a startup probe", covered_start),
        Scenario::new("app-unresponsive", "the handler hangs", hangs),
        Scenario::new(
            "app-unresponsive-slow",
            "the handler takes 0.8 s, and then 1.3 s",
            grows_slower,
        ),
        Scenario::new("app-unresponsive-near", "every third request hangs", hangs_now_and_then),
        Scenario::new(
            "cpu-throttled",
            "the handler needs 0.1 s of CPU under a 50m limit",
            throttled,
        ),
        Scenario::new(
            "cpu-throttled-near",
            "the handler hangs, idle, under a CPU limit",
            hangs_under_limit,
        ),
        Scenario::new("accept-queue-full", "it never calls accept()", never_accepts),
        Scenario::new("accept-queue-full-near", "the same, with room in its backlog", has_room),
    ]
}

async fn slow_start(s: Stage) -> Result<()> {
    let app = cart(&["sleep 9", "listen 8080"]);
    let patient = with(http_probe(8080), json!({"initialDelaySeconds": 12}));
    s.apply(app.clone().liveness(patient)).await?;
    let opened = |event: &Event| matches!(event.detail, Some(Detail::ListenerChange(_)));
    s.event("the first instance to listen", opened).await?;

    let words = ["to open port 8080", "livenessProbe was changed"];
    let hasty = with(
        app.liveness(http_probe(8080)),
        json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}}),
    );
    let incident = killed_for(&s, hasty, "slow-start", &words).await?;
    mend(&s, &incident).await
}

async fn busy_start(s: Stage) -> Result<()> {
    let app = cart(&["work 1.2", "listen 8080"]).limit("cpu", "100m").liveness(http_probe(8080));
    let incident = killed_for(&s, app, "slow-start", &["still busy starting", "100m"]).await?;
    mend(&s, &incident).await
}

async fn covered_start(s: Stage) -> Result<()> {
    let startup = with(http_probe(8080), json!({"failureThreshold": 15}));
    let app = cart(&["sleep 9", "listen 8080"]).startup(startup);
    stays_healthy(&s, app.liveness(http_probe(8080)).readiness(http_probe(8080))).await
}

async fn hangs(s: Stage) -> Result<()> {
    let app = cart(&["listen 8080 hang"]).liveness(http_probe(8080)).readiness(http_probe(8080));
    let words = ["does not answer within 1.0 s", "liveness and readiness"];
    killed_for(&s, app, "app-unresponsive", &words).await.map(drop)
}

async fn grows_slower(s: Stage) -> Result<()> {
    let probe = with(http_probe(8080), json!({"periodSeconds": 1, "failureThreshold": 4}));
    let steps = ["listen 8080 delay=0.8", "signal", "reply 8080 delay=1.3"];
    s.apply(cart(&steps).liveness(probe)).await?;
    let pod = s.running(CART).await?;
    warns(&s, "probe-near-timeout").await?;

    s.signal(&pod).await?;
    let incident =
        s.expect_saying(CART, "app-unresponsive", &["at p99 against a 1 s timeout"]).await?;
    s.kubernetes_says("Liveness probe failed").await?;
    s.carry_out(incident.fix.as_ref()).await?;
    let mended = s.pod(CART, "new", |new| new.uid != pod.uid && new.running).await?;
    s.signal(&mended).await?;
    s.settled().await?;
    stays_up(&s, &incident, &pod).await
}

async fn hangs_now_and_then(s: Stage) -> Result<()> {
    stays_healthy(&s, cart(&["listen 8080 hang every=3"]).liveness(http_probe(8080))).await?;
    s.event("a timeout", |event| {
        failed_dial(event).is_some_and(|dial| dial.verdict() == "reply timeout")
    })
    .await
    .map(drop)
}

async fn throttled(s: Stage) -> Result<()> {
    let probe = with(http_probe(8080), json!({"initialDelaySeconds": 3}));
    let app = cart(&["listen 8080 work=0.1"]).limit("cpu", "50m").liveness(probe);
    let incident = killed_for(&s, app, "cpu-throttled", &["CPU limit of 50m"]).await?;
    mend(&s, &incident).await
}

async fn hangs_under_limit(s: Stage) -> Result<()> {
    let app = cart(&["listen 8080 hang"]).limit("cpu", "200m").liveness(http_probe(8080));
    killed_for(&s, app, "app-unresponsive", &["CPU throttling"]).await.map(drop)
}

async fn never_accepts(s: Stage) -> Result<()> {
    let app = cart(&["listen 8080 never-accept backlog=1"]).liveness(tcp_probe(8080));
    killed_for(&s, app, "accept-queue-full", &["against a backlog of 1"]).await.map(drop)
}

async fn has_room(s: Stage) -> Result<()> {
    let app = cart(&["listen 8080 never-accept backlog=64"]).liveness(http_probe(8080));
    killed_for(&s, app, "app-unresponsive", &["still waiting for accept()"]).await.map(drop)
}
