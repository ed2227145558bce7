//! `helm upgrade --reuse-values` from the last release, while an incident is open.

use probelight_proto::Timestamp;

use super::*;

const AGENT: &str = "daemonset/probelight-agent";

async fn agent_images() -> Result<String> {
    let path = "-o=jsonpath={.items[*].spec.containers[0].image}";
    in_probelight(&["get", "pods", AGENTS, "--sort-by=.spec.nodeName", path]).await
}

async fn update_agents(strategy: &str) -> Result<()> {
    let patch = json!({"spec": {"updateStrategy": {"type": strategy}}}).to_string();
    in_probelight(&["patch", AGENT, "-p", &patch]).await.map(drop)
}

pub async fn play(s: Stage) -> Result<()> {
    ensure!(
        agent_images().await? == "probelight:released probelight:released",
        "the last release is not what is installed: run `cargo xtask matrix upgrade`"
    );
    s.apply(crashing("lasting")).await?;
    let incident = s.expect("lasting", "app-exited").await?;
    let before = all_events().await?;

    update_agents("OnDelete").await?;
    upgrade_with("image.tag=dev").await?;
    rolled_out(AGGREGATOR).await?;
    replace_agent(&s, "cp").await?;
    ensure!(agent_images().await? == "probelight:dev probelight:released");
    s.apply(App::new("cart", &["listen 9090"]).liveness(http_probe(8080)).on("cp")).await?;
    s.expect("cart", "port-mismatch").await?;
    goes_on(&s, &incident).await?;

    // The old agent is not heard, so this incident rests on the API server's word alone.
    s.apply(crashing("waiting").on("worker")).await?;
    let waiting = s.expect("waiting", "app-exited").await?;
    goes_on(&s, &waiting).await?;
    let old_agent_ran_until = Timestamp::now();
    let exit_that_waited = async || {
        let is_one = |event: &Event| {
            let pod = event.pod.as_ref().map_or("", |pod| &pod.name);
            event.kind() == "exit" && pod.starts_with("waiting") && event.at() < old_agent_ran_until
        };
        anyhow::Ok(all_events().await?.into_iter().find(is_one))
    };
    ensure!(exit_that_waited().await?.is_none(), "the old agent was heard");

    update_agents("RollingUpdate").await?;
    rolled_out(AGENT).await?;
    ensure!(agent_images().await? == "probelight:dev probelight:dev");
    s.agents_are_heard().await?;
    s.retry("an exit from the old agent's spool", exit_that_waited).await?;
    goes_on(&s, &incident).await?;
    nothing_is_lost(&before).await
}
