//! `helm upgrade --reuse-values` from the last release, while an incident is open.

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
    s.begins_with_release();
    s.apply(crashing("lasting")).await?;
    let incident = s.expect("lasting", "app-exited").await?;
    let before = all_events().await?;

    update_agents("OnDelete").await?;
    upgrade_with("image.tag=dev").await?;
    rolled_out(AGGREGATOR).await?;
    replace_agent(&s, "cp").await?;
    ensure!(agent_images().await? == "probelight:dev probelight:released");
    for node in ["cp", "worker"] {
        let name = format!("cart-on-{node}");
        s.apply(App::new(&name, &["listen 9090"]).liveness(http_probe(8080)).on(node)).await?;
        s.expect(&name, "port-mismatch").await?;
    }
    goes_on(&s, &incident).await?;

    update_agents("RollingUpdate").await?;
    rolled_out(AGENT).await?;
    ensure!(agent_images().await? == "probelight:dev probelight:dev");
    s.agents_are_heard().await?;
    goes_on(&s, &incident).await?;
    nothing_is_lost(&before).await
}
