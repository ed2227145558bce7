//! What a scenario can do to the cluster, and wait for. See `answers` for what it can ask of probelight.

use std::{cell::RefCell, fmt, rc::Rc, time::Duration};

use anyhow::{Context, Result, anyhow};
use futures::future::LocalBoxFuture;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    app::with,
    cluster::Object,
    programs::{self, on_node},
    verdict::Notes,
    world::{Namespaces, Pod, Seen, World},
};

/// How long any one condition may take.
const PATIENCE: Duration = Duration::from_secs(100);

/// Stretches a limit where the lab runs in an emulator.
pub(super) fn stretched(limit: Duration) -> Duration {
    let factor = std::env::var("PROBELIGHT_SLOWDOWN").ok().and_then(|factor| factor.parse().ok());
    limit * factor.unwrap_or(1)
}

/// Ends a scenario before it mends its fault. It is no failure.
#[derive(Debug)]
pub(super) struct LeftBroken;

impl fmt::Display for LeftBroken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the fault is left in place")
    }
}

impl std::error::Error for LeftBroken {}

struct Undo {
    step: LocalBoxFuture<'static, Result<()>>,
    even_if_kept: bool,
}

/// One scenario's namespace. Whatever is made through it is removed afterwards, unless it is kept.
#[derive(Clone)]
pub struct Stage {
    /// Unique to this run. Put it in the name of anything that has no namespace.
    pub namespace: String,
    pub(super) world: Rc<World>,
    pub(super) notes: Rc<RefCell<Notes>>,
    undo: Rc<RefCell<Vec<Undo>>>,
    kept: bool,
}

impl Stage {
    pub(super) fn new(world: Rc<World>, scenario: &str, kept: bool) -> Self {
        let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(4).collect();
        let namespace = format!("{scenario:.40}-{suffix}");
        Self { namespace, world, notes: Rc::default(), undo: Rc::default(), kept }
    }

    pub(super) async fn open(&self) -> Result<()> {
        let named =
            |kind, name| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
        self.apply(named("Namespace", self.namespace.as_str())).await?;
        // Pods are refused until it exists, and the controller may be slow to make it.
        self.apply(named("ServiceAccount", "default")).await.map(drop)
    }

    /// Undoes its steps, latest first, and returns the first error. What failed is never kept.
    pub(super) async fn close(&self, passed: bool) -> Result<()> {
        let mut outcome = Ok(());
        for undo in self.undo.take().into_iter().rev() {
            if undo.even_if_kept || !self.kept || !passed {
                outcome = outcome.and(undo.step.await);
            }
        }
        outcome
    }

    /// Runs when the scenario ends, however it ends.
    pub fn afterwards<T>(&self, step: impl Future<Output = Result<T>> + 'static) {
        let step = Box::pin(async { step.await.map(drop) });
        self.undo.borrow_mut().push(Undo { step, even_if_kept: true });
    }

    /// The same for a part of the fault that goes with the lab and leaves probelight working.
    pub fn afterwards_unless_kept<T>(&self, step: impl Future<Output = Result<T>> + 'static) {
        let step = Box::pin(async { step.await.map(drop) });
        self.undo.borrow_mut().push(Undo { step, even_if_kept: false });
    }

    /// Whether `demo --keep` wants the fault left in place.
    pub fn is_kept(&self) -> bool {
        self.kept
    }

    /// Goes before a step that mends the fault. A kept scenario ends here, as passed.
    pub fn stop_if_kept(&self) -> Result<()> {
        if self.kept { Err(LeftBroken.into()) } else { Ok(()) }
    }

    /// Creates the object, or changes it to match.
    pub async fn apply(&self, manifest: impl Into<Value>) -> Result<Object> {
        let manifest = manifest.into();
        let object = self.object(&manifest)?;
        if !object.namespaced {
            let object = object.clone();
            self.afterwards_unless_kept(async move { object.delete().await });
        }
        object.apply(&manifest).await?;
        Ok(object)
    }

    pub fn object(&self, manifest: &Value) -> Result<Object> {
        Object::of(&self.world.client, &self.namespace, manifest)
    }

    /// Puts the object through admission without storing it. Returns the refusal, if any.
    pub async fn try_create(&self, manifest: impl Into<Value>) -> Result<Option<String>> {
        let manifest = with(manifest, json!({"metadata": {"namespace": self.namespace}}));
        self.object(&manifest)?.try_create(manifest).await
    }

    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        programs::run("kubectl", &[&["-n", &self.namespace], arguments].concat(), "").await
    }

    /// Lets the workload go past a `signal` step.
    pub async fn signal(&self, pod: &Pod) -> Result<()> {
        self.kubectl(&["exec", &pod.name, "-c", "app", "--", "kill", "-USR1", "1"]).await.map(drop)
    }

    /// Adds an nftables rule to a hook (`input`, `output`, `forward`, ...) of a node.
    pub async fn firewall(&self, node: &'static str, hook: &str, rule: &str) -> Result<()> {
        let table = format!("inet e2e-{}", self.namespace);
        let chain = format!("chain {hook} {{ type filter hook {hook} priority -10; {rule}; }}");
        let stage = self.clone();
        self.afterwards_unless_kept(async move { stage.lift_firewall(node).await });
        on_node(node, &["nft", &format!("table {table} {{ {chain}; }}")]).await.map(drop)
    }

    pub async fn lift_firewall(&self, node: &str) -> Result<()> {
        let table = format!("table inet e2e-{}", self.namespace);
        on_node(node, &["nft", &format!("add {table}; delete {table}")]).await.map(drop)
    }

    /// Drops all that a node sends to the other one or gets from it, or stops doing so.
    pub async fn cut_link(&self, node: &'static str, is_cut: bool) -> Result<()> {
        if !is_cut {
            return self.lift_firewall(node).await;
        }
        self.firewall(node, "prerouting", "iifname eth0 drop").await?;
        self.firewall(node, "postrouting", "oifname eth0 drop").await
    }

    /// Waits until Kubernetes says so.
    pub async fn node_is_ready(&self, node: &str, is_ready: bool) -> Result<()> {
        let node =
            self.object(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}}))?;
        let is_so = async || {
            let state = node.get().await?;
            let mut conditions = state["status"]["conditions"].as_array().into_iter().flatten();
            let ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
            Ok((ready == is_ready).then_some(()))
        };
        self.retry("the node's Ready condition to change", is_so).await
    }

    /// Waits until `find` finds something in this namespace.
    pub async fn until<T>(
        &self,
        what: &str,
        mut find: impl FnMut(&Seen) -> Option<T>,
    ) -> Result<T> {
        self.until_anywhere(what, |all| find(all.get(&self.namespace)?)).await
    }

    pub(super) async fn until_anywhere<T>(
        &self,
        what: &str,
        mut find: impl FnMut(&Namespaces) -> Option<T>,
    ) -> Result<T> {
        let mut seen = self.world.seen.subscribe();
        let mut found = None;
        let wait = seen.wait_for(|all| {
            found = find(all);
            found.is_some()
        });
        let _ = timeout(stretched(PATIENCE), wait).await;
        found.with_context(|| format!("gave up waiting for {what}"))
    }

    /// For what no watch shows: tries until it finds something. Errors count as "not yet".
    pub async fn retry<T>(
        &self,
        what: &str,
        mut attempt: impl AsyncFnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut last = anyhow!("no attempt found it");
        let attempts = async {
            loop {
                match attempt().await {
                    Ok(Some(found)) => return found,
                    Ok(None) => {}
                    Err(error) => last = error,
                }
                sleep(Duration::from_millis(700)).await;
            }
        };
        let found = timeout(stretched(PATIENCE), attempts).await;
        found.map_err(|_| last.context(format!("gave up waiting for {what}")))
    }

    /// Waits for a pod of the app that passes the test.
    pub async fn pod(&self, app: &str, what: &str, test: impl Fn(&Pod) -> bool) -> Result<Pod> {
        let what = format!("a pod of {app} to be {what}");
        self.until(&what, |seen| seen.pods_of(app).find(|pod| test(pod)).cloned()).await
    }

    pub async fn running(&self, app: &str) -> Result<Pod> {
        self.pod(app, "running", |pod| pod.running && !pod.address.is_empty()).await
    }

    pub async fn ready(&self, app: &str) -> Result<Pod> {
        self.pod(app, "ready", |pod| pod.ready).await
    }

    pub async fn restarted(&self, app: &str, times: i32) -> Result<Pod> {
        self.pod(app, &format!("restarted {times} times"), |pod| pod.restarts >= times).await
    }

    /// Waits for a Kubernetes Event with these words, and quotes it in the table.
    pub async fn kubernetes_says(&self, words: &str) -> Result<String> {
        let find =
            |seen: &Seen| seen.kubernetes_said.iter().find(|said| said.contains(words)).cloned();
        let said = self.until(&format!("Kubernetes to say {words:?}"), find).await?;
        self.quote(&said);
        Ok(said)
    }

    /// Gives the table what Kubernetes said. The first quote stands.
    pub fn quote(&self, words: &str) {
        self.notes.borrow_mut().kubernetes_said.get_or_insert_with(|| words.into());
    }
}
