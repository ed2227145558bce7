//! Everyone who calls a real aggregator in one day, without the pauses. None of them comes twice.

use anyhow::{Result, ensure};
use probelight_proto::v1::{Filter, SubscribeRequest};
use probelight_rig::aggregator::{Rig, drained, event, history, token};
use serde_json::json;
use tokio::process::Command;

/// As many as the simulated cluster replaces in a day.
const NODES: usize = 144;
const READERS: usize = 100;
const REFUSED: usize = 300;
const COMMANDS: [&str; 5] = [
    "export -A --since 3650d --format json",
    "export -A --since 3650d --format html",
    "incidents -A --since 3650d",
    "top -A --since 3650d",
    "probes -A --since 3650d",
];

pub async fn day(rig: &Rig, day: i64) -> Result<()> {
    for node in 0..NODES {
        let uplink = rig.uplink(&format!("new-{day}-{node}"));
        uplink.send(event(&format!("team-{day}-{}", node % READERS), "app"));
        drained(&uplink).await;
        uplink.shutdown().await;
    }
    for reader in 0..READERS {
        let name = format!("team-{day}-{reader}");
        rig.api_server.grant(&name, &name, "list");
        let filter = Some(Filter { namespaces: vec![name.clone()], ..Default::default() });
        let request = SubscribeRequest { filter, follow: true, ..Default::default() };
        let mut feed = rig.subscribe(&token(json!({"sub": name})), request).await?;
        ensure!(!history(&mut feed).await.is_empty(), "{name} was shown no event");
    }
    for caller in 0..REFUSED {
        let forged = token(json!({"sub": [day, caller]})) + "not";
        let answer = rig.subscribe(&forged, SubscribeRequest::default()).await;
        ensure!(answer.is_err(), "a forged token was let in");
    }
    for arguments in COMMANDS {
        let mut command = Command::new(probelight_rig::program("probelight"));
        command.args(arguments.split(' ')).arg(format!("--server=http://{}", rig.admin));
        let output = command.output().await?;
        let said = String::from_utf8_lossy(&output.stderr);
        let has_answered = matches!(output.status.code(), Some(0 | 1));
        ensure!(has_answered, "`probelight {arguments}` said: {said}");
    }
    Ok(())
}
