//! What the watches and the agents report in each step. No name is ever used twice.

use std::net::Ipv4Addr;

use anyhow::Result;
use probelight_facts::cluster::{Change, Resource};
use probelight_proto::{Timestamp, v1::Event};
use serde_json::{Value, from_value, json};

pub const STEP_SECONDS: i64 = 30;
/// A node is replaced every `NODE_EVERY` steps, and lives for `NODE_LIFE` steps.
const NODE_EVERY: i64 = 20;
const NODE_LIFE: i64 = 400;
/// The same for a namespace with a StatefulSet, a Service and a NetworkPolicy.
const TENANT_EVERY: i64 = 4;
const TENANT_LIFE: i64 = 40;
const JOBS_PER_STEP: i64 = 3;

pub fn time(step: i64) -> Timestamp {
    Timestamp::from_secs(1_767_225_600 + step * STEP_SECONDS)
}

#[derive(Default)]
pub struct News {
    step: i64,
    pub changes: Vec<(Resource, Change)>,
    pub events: Vec<Event>,
}

pub fn step(step: i64) -> Result<News> {
    let mut news = News { step, ..Default::default() };
    for age in (0..=step.min(NODE_LIFE)).filter(|age| (step - age) % NODE_EVERY == 0) {
        news.node(age)?;
    }
    for age in (0..=step.min(TENANT_LIFE)).filter(|age| (step - age) % TENANT_EVERY == 0) {
        news.tenant(age)?;
    }
    for age in 0..=step.min(2) {
        (0..JOBS_PER_STEP).try_for_each(|index| news.job(age, index))?;
    }
    Ok(news)
}

fn node_of(born: i64) -> String {
    format!("node-{}", born / NODE_EVERY)
}

fn metadata(namespace: &str, name: &str, born: i64) -> Value {
    let created = time(born).to_jiff().strftime("%FT%TZ").to_string();
    json!({"namespace": namespace, "name": name, "uid": format!("{namespace}-{name}"), "creationTimestamp": created})
}

/// `status` is that of its one container.
fn pod(mut metadata: Value, (kind, owner): (&str, &str), born: i64, status: Value) -> Value {
    let address = Ipv4Addr::from_bits(0x0a00_0000 + born as u32).to_string();
    metadata["labels"] = json!({"app": owner});
    metadata["ownerReferences"] = json!([{"apiVersion": "v1", "kind": kind, "name": owner, "uid": owner, "controller": true}]);
    let has_ended = status["state"]["terminated"].is_object();
    let ready = if status["ready"] == true { "True" } else { "False" };
    json!({
        "metadata": metadata,
        "spec": {
            "nodeName": node_of(born), "restartPolicy": if kind == "Job" { "Never" } else { "Always" },
            "containers": [{"name": "app", "image": "example.com/app:1"}],
        },
        "status": {
            "phase": if has_ended { "Succeeded" } else { "Running" }, "podIPs": [{"ip": address}],
            "conditions": [{"type": "Ready", "status": ready}], "containerStatuses": [status],
        },
    })
}

fn status(id: &str, restarts: i64, ready: bool, state: Value) -> Value {
    json!({
        "name": "app", "image": "example.com/app:1", "imageID": "", "ready": ready,
        "restartCount": restarts, "containerID": format!("containerd://{id}-{restarts}"), "state": state,
    })
}

impl News {
    fn watch(&mut self, resource: Resource, object: Value, is_gone: bool) -> Result<()> {
        let change = if is_gone { Change::Deleted } else { Change::Applied };
        self.changes.push((resource, change(resource.read(object)?)));
        Ok(())
    }

    fn report(&mut self, born: i64, pod: Option<&Value>, event: Value) -> Result<()> {
        let pod = pod.map(|pod| from_value(pod.clone())).transpose()?;
        self.events.push(Event {
            id: format!("{}-{}", self.step, self.events.len()),
            time: Some(time(self.step)),
            node: node_of(born),
            pod: pod.as_ref().map(probelight_facts::pod),
            ..from_value(event)?
        });
        Ok(())
    }

    fn node(&mut self, age: i64) -> Result<()> {
        let born = self.step - age;
        if age == 0 {
            self.report(born, None, json!({"agentState": {"bootId": born.to_string()}}))?;
        }
        // It is not ready for a while before it goes.
        let ready = if age < NODE_LIFE - 10 { "True" } else { "Unknown" };
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        let node = json!({"metadata": metadata("", &node_of(born), born), "status": status});
        self.watch(Resource::Nodes, node, age == NODE_LIFE)
    }

    /// Every fifth tenant's pod crashes every two minutes.
    fn tenant(&mut self, age: i64) -> Result<()> {
        let (born, is_gone) = (self.step - age, age == TENANT_LIFE);
        let (namespace, selector) =
            (format!("team-{born}"), json!({"matchLabels": {"app": "web"}}));
        if age == 0 || is_gone {
            let service = json!({"selector": {"app": "web"}, "ports": [{"port": 80}],
                "clusterIPs": [Ipv4Addr::from_bits(0x0a60_0000 + born as u32)]});
            self.watch(
                Resource::Namespaces,
                json!({"metadata": metadata("", &namespace, born)}),
                is_gone,
            )?;
            for (resource, spec) in [
                (Resource::StatefulSets, json!({"selector": selector, "template": {}})),
                (Resource::Services, service),
                (Resource::NetworkPolicies, json!({"podSelector": selector})),
            ] {
                let object = json!({"metadata": metadata(&namespace, "web", born), "spec": spec});
                self.watch(resource, object, is_gone)?;
            }
        }
        let crashes = born % (5 * TENANT_EVERY) == 0;
        let restarts = if crashes { age / 4 } else { 0 };
        let is_down = crashes && age % 4 == 3;
        let state = match is_down {
            true => json!({"waiting": {"reason": "CrashLoopBackOff"}}),
            false => json!({"running": {}}),
        };
        let status = status(&namespace, restarts, !is_down, state);
        let pod = pod(metadata(&namespace, "web-0", born), ("StatefulSet", "web"), born, status);
        let mut event =
            json!({"container": "app", "containerId": format!("{namespace}-{restarts}")});
        if is_down {
            event["exit"] = json!({"exitCode": 1, "signalsTraced": true, "lifetime": "90s"});
            self.report(born, Some(&pod), event)?;
        } else if age % 10 == 0 {
            event["summary"] = json!({});
            self.report(born, Some(&pod), event)?;
        }
        self.watch(Resource::Pods, pod, is_gone)
    }

    /// It runs, has ended a step later, and is deleted after one more.
    fn job(&mut self, age: i64, index: i64) -> Result<()> {
        let born = self.step - age;
        let name = format!("job-{born}-{index}");
        let ended = json!({"terminated": {"exitCode": 0, "reason": "Completed"}});
        let status =
            status(&name, 0, age == 0, if age == 0 { json!({"running": {}}) } else { ended });
        self.watch(
            Resource::Pods,
            pod(metadata("batch", &name, born), ("Job", &name), born, status),
            age == 2,
        )
    }
}
