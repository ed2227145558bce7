//! The faults of a game day, and the operations between them that must raise no incident.

use std::time::Duration;

use probelight_proto::Timestamp;
use tokio::time::sleep;

use super::score::Truth;
use crate::{harness::prelude::*, shop::Shop};

/// The shop's apps in the order in which they can start, with their replicas.
pub const APPS: [(&str, usize); 7] =
    [("db", 1), ("cache", 1), ("search", 1), ("policy", 1), ("api", 3), ("front", 2), ("edge", 1)];

/// Faults in different parts may overlap.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Orders,
    Search,
    Webhook,
    Node,
}

#[derive(Clone, Copy, PartialEq)]
enum Means {
    /// A knob, for all of the app's pods.
    Knob(&'static str),
    KnobOfOnePod(&'static str),
    /// The same, and the pod is replaced so as not to wait for the kubelet's back-off.
    KnobThatKills(&'static str),
    WorkerLeaks,
    Interrupt,
    Firewall,
    ScaleToZero,
    OtherAuthority,
    CutLink,
    StopKubelet,
    Neighbour,
}

#[derive(Clone, Copy)]
pub struct Fault {
    pub kind: &'static str,
    pub part: Part,
    subject: &'static str,
    cause: &'static str,
    means: Means,
}

const fn fault(
    kind: &'static str,
    part: Part,
    subject: &'static str,
    cause: &'static str,
    means: Means,
) -> Fault {
    Fault { kind, part, subject, cause, means }
}

#[rustfmt::skip]
pub const FAULTS: [Fault; 19] = [
    fault("db-interrupted", Part::Orders, "db", "app-exited/signalled", Means::Interrupt),
    fault("cache-firewalled", Part::Orders, "cache", "packets-dropped", Means::Firewall),
    fault("api-error", Part::Orders, "api", "http-error-status", Means::KnobOfOnePod("error")),
    fault("api-hangs", Part::Orders, "api", "app-unresponsive", Means::KnobOfOnePod("hang")),
    fault("api-worker-leaks", Part::Orders, "api", "oom-killed", Means::WorkerLeaks),
    fault("api-waits", Part::Orders, "api", "dependency-unreachable/not-replying", Means::KnobOfOnePod("wait")),
    fault("api-loses-file", Part::Orders, "api", "connection-reset/file-missing", Means::KnobOfOnePod("lose")),
    fault("search-loses-file", Part::Search, "search", "app-exited/file-missing", Means::KnobThatKills("lose")),
    fault("search-wrong-name", Part::Search, "search", "app-exited/name-unknown", Means::KnobThatKills("name")),
    fault("search-crashes", Part::Search, "search", "app-exited", Means::KnobThatKills("crash")),
    fault("search-leaks", Part::Search, "search", "oom-killed", Means::KnobThatKills("leak")),
    fault("search-closes", Part::Search, "search", "listener-closed", Means::Knob("close")),
    fault("search-spins", Part::Search, "search", "cpu-throttled", Means::Knob("spin")),
    fault("search-error", Part::Search, "search", "http-error-status", Means::Knob("error")),
    fault("policy-scaled-0", Part::Webhook, "policy", "no-ready-endpoints", Means::ScaleToZero),
    fault("policy-other-ca", Part::Webhook, "policy", "cert-untrusted", Means::OtherAuthority),
    fault("node-cut-off", Part::Node, "worker", "node-not-ready/unreachable", Means::CutLink),
    fault("kubelet-stopped", Part::Node, "worker", "node-not-ready/kubelet-stopped", Means::StopKubelet),
    fault("node-cpu-taken", Part::Node, "worker", "node-cpu-starved", Means::Neighbour),
];

pub const OPERATIONS: [&str; 7] =
    ["rollout", "scale", "drain", "exec", "debug", "kubelet", "containerd"];

/// The shop, with its webhook.
pub struct Venue {
    pub shop: Shop,
    pub webhook: Object,
    pub bundle: String,
}

/// A request that the webhook is called for.
pub fn order() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "order"}})
}

pub fn webhooks(namespace: &str, bundle: &str) -> Value {
    json!({"webhooks": [{
        "name": "policy.shop.example", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 3,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
        "clientConfig": {"caBundle": bundle, "service": {"namespace": namespace, "name": "policy", "port": 8080}},
    }]})
}

impl Venue {
    /// Makes a fault, holds it, asks `why -A` and mends it. The time that it is held is part of the fault.
    pub async fn play(&self, fault: Fault, hold: Duration) -> Result<(Truth, Vec<Incident>)> {
        let s = &self.shop.stage;
        let pod = s.ready(if fault.part == Part::Node { "search" } else { fault.subject }).await?;
        let began = Timestamp::now();
        self.switch(fault, &pod, true).await?;
        let mut ended = None;
        match fault.means {
            Means::CutLink | Means::StopKubelet => {
                s.node_is_ready("worker", false).await?;
                sleep(hold / 4).await;
            }
            Means::WorkerLeaks => {
                for _ in 0..2 {
                    sleep(hold / 4).await;
                    self.switch(fault, &pod, true).await?;
                }
                ended = Some(Timestamp::now());
                sleep(hold / 4).await;
            }
            Means::Interrupt => sleep(Duration::from_secs(9)).await,
            _ => sleep(hold).await,
        }
        let asked = Timestamp::now();
        let answer = s.incidents_from(&["why", "-A"]).await?;
        self.switch(fault, &pod, false).await?;
        match fault.means {
            Means::CutLink | Means::StopKubelet => s.node_is_ready("worker", true).await?,
            Means::ScaleToZero | Means::OtherAuthority => {
                let passes = async || Ok(s.try_create(order()).await?.is_none().then_some(()));
                s.retry("the webhook to answer", passes).await?;
            }
            Means::Interrupt => {
                drop(
                    s.pod("db", "ready again", |it| it.ready && it.restarts > pod.restarts).await?,
                );
            }
            _ => self.shop.all_ready(&pod.app, replicas(&pod.app)).await?,
        }
        let [kind, subject, cause] = [fault.kind, fault.subject, fault.cause].map(String::from);
        let ended = ended.unwrap_or_else(Timestamp::now);
        Ok((Truth { kind, subject, cause, began, asked, ended, settled: ended }, answer))
    }

    async fn switch(&self, fault: Fault, pod: &Pod, is_on: bool) -> Result<()> {
        let (shop, s) = (&self.shop, &self.shop.stage);
        match fault.means {
            Means::Knob(knob) => shop.turn(&format!("{knob}-{}", pod.app), is_on),
            Means::KnobOfOnePod(knob) => shop.turn(&format!("{knob}-{}", pod.name), is_on),
            Means::WorkerLeaks => shop.turn("leak-api", is_on),
            Means::KnobThatKills(knob) => {
                shop.turn(&format!("{knob}-{}", pod.app), is_on)?;
                if is_on {
                    Ok(())
                } else {
                    s.kubectl(&["delete", "pod", &pod.name]).await.map(drop)
                }
            }
            Means::Interrupt if is_on => {
                // The exec may end with its container.
                drop(s.kubectl(&["exec", &pod.name, "--", "kill", "-INT", "1"]).await);
                Ok(())
            }
            Means::Interrupt => Ok(()),
            Means::Firewall if is_on => {
                s.firewall("cp", "output", &format!("ip daddr {} drop", pod.address)).await
            }
            Means::Firewall => s.lift_firewall("cp").await,
            Means::ScaleToZero => self.scale("policy", usize::from(!is_on)).await,
            Means::OtherAuthority => {
                let bundle =
                    if is_on { Authority::new("other")?.bundle() } else { self.bundle.clone() };
                self.webhook.patch(webhooks(&s.namespace, &bundle)).await
            }
            Means::CutLink => s.cut_link("worker", is_on).await,
            Means::StopKubelet => {
                s.afterwards(lab(&["start", "worker", "kubelet"]));
                lab(&[if is_on { "stop" } else { "start" }, "worker", "kubelet"]).await.map(drop)
            }
            Means::Neighbour => {
                shop.turn("work-search", is_on)?;
                let burn = format!("burn {} 90", std::thread::available_parallelism()?.get() * 2);
                let hog = App::new("hog", &[&burn])
                    .kind("Pod")
                    .pod(json!({"terminationGracePeriodSeconds": 0}));
                let hog =
                    Value::from(hog.container(json!({"resources": {"requests": {"cpu": "1"}}})));
                if is_on { s.apply(hog).await.map(drop) } else { s.object(&hog)?.delete().await }
            }
        }
    }

    async fn scale(&self, app: &str, replicas: usize) -> Result<()> {
        let arguments = ["scale", "deployment", app, &format!("--replicas={replicas}")];
        self.shop.stage.kubectl(&arguments).await.map(drop)
    }

    pub async fn all_are_well(&self) -> Result<()> {
        for (app, replicas) in APPS {
            self.shop.all_ready(app, replicas).await?;
        }
        Ok(())
    }

    pub async fn operate(&self, operation: &str, dice: &mut fastrand::Rng) -> Result<()> {
        let s = &self.shop.stage;
        let app = ["api", "front"][dice.usize(..2)];
        let pod = s.ready(app).await?.name;
        let node = ["cp", "worker"][dice.usize(..2)];
        match operation {
            "rollout" => {
                s.kubectl(&["rollout", "restart", "deployment", app]).await?;
                s.kubectl(&["rollout", "status", "deployment", app, "--timeout=90s"]).await?;
            }
            "scale" => {
                self.scale(app, replicas(app) + 1).await?;
                self.shop.all_ready(app, replicas(app) + 1).await?;
                self.scale(app, replicas(app)).await?;
            }
            "drain" => {
                s.afterwards(run("kubectl", &["uncordon", "worker"], ""));
                s.kubectl(&["drain", "worker", "--pod-selector=app=api", "--timeout=60s"]).await?;
                self.all_are_well().await?;
                s.kubectl(&["uncordon", "worker"]).await?;
            }
            // These two end with an error, as people's commands do.
            "exec" => {
                drop(s.kubectl(&["exec", &pod, "--", "sh", "-c", "ls /missing; kill -9 $$"]).await)
            }
            "debug" => {
                let image =
                    ["--image=lab.local/node:1", "--image-pull-policy=Never", "--profile=general"];
                s.kubectl(&[&["debug", &pod], &image[..], &["--", "sh", "-c", "exit 1"]].concat())
                    .await?;
            }
            // Its pods are unready for a moment, which on `cp` would really fail calls to the webhook.
            "kubelet" => drop(lab(&["restart", "worker", "kubelet"]).await?),
            daemon => drop(lab(&["restart", node, daemon]).await?),
        }
        Ok(())
    }
}

fn replicas(app: &str) -> usize {
    APPS.iter().find(|(name, _)| *name == app).map_or(1, |(_, replicas)| *replicas)
}
