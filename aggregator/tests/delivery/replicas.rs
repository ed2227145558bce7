//! Two aggregators on one PostgreSQL, while either of them or the database is killed in a storm.

use std::collections::BTreeSet;

use probelight_proto::v1::{Event, Feed, GetStatusRequest, subscribe_response::Item};
use probelight_rig::postgres::Postgres;
use probelight_uplink::{Config, Uplink};
use serde_json::json;
use tokio::sync::watch;

use probelight_rig::aggregator::{Rig, drained, event, names, until, uplink_config};

use crate::support::{incidents, read};

const BURST: usize = 600;

/// An agent whose Service sends it to whichever replica the test chooses.
struct Agent {
    uplink: Uplink,
    address: watch::Sender<Option<String>>,
    node: &'static str,
    sent: usize,
}

impl Agent {
    fn start(node: &'static str, rigs: &[Rig; 2], first: usize) -> Self {
        let home = rigs[0].home(node);
        let (address, follows) = watch::channel(Some(rigs[first].address.to_string()));
        let uplink = Uplink::start(Config { address: follows, ..uplink_config(node, &home, "") });
        Self { uplink, address, node, sent: 0 }
    }

    /// Many events, and one more crash of the node's one container.
    fn burst(&mut self) {
        for _ in 0..BURST {
            self.uplink.send(event("shop", format!("{}{}", self.node, self.sent)));
            self.sent += 1;
        }
        let owner = json!({"kind": "Deployment", "namespace": "shop", "name": self.node});
        let crash = json!({
            "pod": {"uid": self.node, "namespace": "shop", "name": self.node, "owner": owner,
                "restartPolicy": "Always", "containers": [{"name": "app", "role": "CONTAINER_ROLE_APP"}]},
            "container": "app", "containerId": format!("{}{}", self.node, self.sent),
            "exit": {"exitCode": 1, "signalsTraced": true, "lifetime": "0.001s", "restartCount": self.sent / BURST - 1},
        });
        self.uplink.send(serde_json::from_value(crash).unwrap());
    }
}

async fn read_events(rig: &Rig, cursor: &mut String, into: &mut Vec<Event>) {
    until("the replica to answer", async || {
        let Some(items) = read(rig, Feed::Events, cursor).await else { return false };
        into.extend(
            items.into_iter().filter_map(|i| if let Item::Event(e) = i { Some(e) } else { None }),
        );
        true
    })
    .await;
}

#[tokio::test]
async fn killing_either_replica_or_the_database_loses_and_doubles_nothing() {
    let Some(postgres) = Postgres::start() else { return };
    let flags = ["--database-url", &postgres.url()];
    let first = Rig::start(&flags).await;
    let second = Rig::start_on(first.api_server.clone(), &flags).await;
    let mut rigs = [first, second];
    let mut agents = [Agent::start("a", &rigs, 0), Agent::start("b", &rigs, 1)];
    until("a replica to know of the other's agent", async || {
        let status = rigs[1].admin().await.get_status(GetStatusRequest {}).await.unwrap();
        status.get_ref().nodes.iter().filter(|node| node.connected).count() == 2
    })
    .await;

    let (mut seen, mut cursor) = (Vec::new(), String::new());
    let rounds = [Some(0), Some(1), None];
    for (round, victim) in (1..).zip(rounds) {
        let survivor = victim.map_or(0, |victim| 1 - victim);
        agents.iter_mut().for_each(Agent::burst);
        // The fault falls once the burst has begun to arrive.
        let before = seen.len();
        while seen.len() == before {
            read_events(&rigs[survivor], &mut cursor, &mut seen).await;
        }
        agents.iter_mut().for_each(Agent::burst);
        match victim {
            Some(victim) => rigs[victim].kill().await,
            None => {
                postgres.crash();
                postgres.resume();
            }
        }
        for agent in &agents {
            agent.address.send_replace(Some(rigs[survivor].address.to_string()));
            drained(&agent.uplink).await;
        }
        until("each workload to have one incident with every crash", async || {
            let incidents = incidents(&rigs[survivor]).await;
            assert!(incidents.len() <= 2, "{incidents:#?}");
            let restarts =
                incidents.iter().filter_map(|incident| Some(incident.impact.as_ref()?.restarts));
            // The latest crash has not been followed by a start.
            restarts.eq([2 * round - 1; 2])
        })
        .await;
        read_events(&rigs[survivor], &mut cursor, &mut seen).await;
        if let Some(victim) = victim {
            rigs[victim].revive().await;
        }
    }

    assert!(seen.iter().all(|event| event.kind() != "gap"));
    seen.retain(|event| event.kind() == "summary");
    let sent = agents.iter().map(|agent| agent.sent).sum();
    assert_eq!((seen.len(), names(&seen).into_iter().collect::<BTreeSet<_>>().len()), (sent, sent));
}
