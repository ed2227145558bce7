//! A webhook and the Service behind it, with every part open to sabotage.

use std::{cell::Cell, time::Duration};

use futures::FutureExt;

use super::{authority::Authority, prelude::*};

/// The step that makes the workload a healthy backend.
pub const SERVE: &str = "listen 8443 tls=/tls";

/// Its webhooks apply to the scenario's own namespace only.
pub struct WebhookRig {
    stage: Stage,
    pub authority: Authority,
    /// The name of the Service, its Deployment and its certificate's Secret.
    pub name: &'static str,
    timeout_seconds: u32,
}

impl WebhookRig {
    pub async fn new(stage: &Stage, name: &'static str) -> Result<Self> {
        let rig = Self {
            stage: stage.clone(),
            authority: Authority::new("webhook-ca")?,
            name,
            timeout_seconds: 10,
        };
        stage.apply(rig.authority.secret(name, &rig.host(), 365)?).await?;
        Ok(rig)
    }

    /// For scenarios that wait for calls to time out.
    pub fn impatient(self) -> Self {
        Self { timeout_seconds: 2, ..self }
    }

    pub fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.stage.namespace)
    }

    pub fn webhook_name(&self) -> String {
        format!("{}.{}.example.io", self.name, self.stage.namespace)
    }

    pub fn app(&self, steps: &[&str]) -> App {
        App::new(self.name, steps).mount("/tls", json!({"secret": {"secretName": self.name}}))
    }

    pub fn service(&self) -> Value {
        service(self.name, 443, 8443)
    }

    pub fn client_config(&self) -> Value {
        let service =
            json!({"namespace": self.stage.namespace, "name": self.name, "path": "/validate"});
        json!({"service": service, "caBundle": self.authority.bundle()})
    }

    /// Guards the creation of a core resource.
    pub fn webhook(&self, resource: &str) -> Value {
        json!({
            "name": self.webhook_name(),
            "clientConfig": self.client_config(),
            "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": [resource]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.stage.namespace}},
            "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": self.timeout_seconds,
        })
    }

    /// Guards every pod but the backend's own.
    pub fn pod_webhook(&self) -> Value {
        let others = json!({"key": "app", "operator": "NotIn", "values": [self.name]});
        with(self.webhook("pods"), json!({"objectSelector": {"matchExpressions": [others]}}))
    }

    /// The webhook that [`Self::call`] goes through.
    pub fn guard(&self) -> Value {
        self.webhook("podtemplates")
    }

    /// An aggregated API in the group [`Self::webhook_name`].
    pub fn api_service(&self) -> Value {
        let group = self.webhook_name();
        json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
            "metadata": {"name": format!("v1.{group}")},
            "spec": {
                "group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 10,
                "service": {"namespace": self.stage.namespace, "name": self.name},
                "caBundle": self.authority.bundle(),
            },
        })
    }

    /// Starts the backend behind its Service, and registers the guard.
    pub async fn install(&self, app: impl Into<Value>) -> Result<Pod> {
        let pod = self.start(app, self.service()).await?;
        self.register([self.guard()]).await?;
        Ok(pod)
    }

    /// Returns once the Service's address leads to a ready pod.
    pub async fn start(&self, app: impl Into<Value>, service: Value) -> Result<Pod> {
        let service = self.stage.apply(service).await?.get().await?;
        self.stage.apply(app).await?;
        let pod = self.stage.ready(self.name).await?;
        let address = service["spec"]["clusterIP"].as_str().unwrap_or_default();
        // Where kube-proxy keeps its routes in nftables mode, and in iptables mode.
        let routed = async || {
            let routes = match run("nft", &["list map ip kube-proxy service-ips"], "").await {
                Ok(routes) => routes,
                Err(_) => run("nft", &["list chain ip nat KUBE-SERVICES"], "").await?,
            };
            Ok(routes.split_whitespace().any(|word| word == address).then_some(()))
        };
        self.stage.retry("kube-proxy to route the Service", routed).await?;
        Ok(pod)
    }

    pub async fn register(&self, webhooks: impl IntoIterator<Item = Value>) -> Result<Object> {
        self.register_as("ValidatingWebhookConfiguration", webhooks).await
    }

    pub async fn register_as(
        &self,
        kind: &str,
        webhooks: impl IntoIterator<Item = Value>,
    ) -> Result<Object> {
        let webhooks: Vec<_> = webhooks.into_iter().collect();
        let name = format!("{}-{}", self.name, self.stage.namespace);
        let api_version = "admissionregistration.k8s.io/v1";
        let configuration = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "webhooks": webhooks});
        self.stage.apply(configuration).await
    }

    /// Makes a request that the guard must admit. Returns the refusal, if any.
    pub async fn call(&self) -> Result<Option<String>> {
        // Nothing else in a cluster makes PodTemplates, so every call is the scenario's own.
        let template = json!({"spec": {"containers": [container("app", &[])]}});
        let object = json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "request"}, "template": template});
        self.stage.try_create(object).await
    }

    /// Calls until a request is refused in these words, and quotes them.
    pub async fn refused(&self, words: &str) -> Result<String> {
        let attempt = async || match self.call().await? {
            Some(refusal) if !refusal.contains(words) => anyhow::bail!("it said {refusal}"),
            refusal => Ok(refusal),
        };
        let refusal = self.stage.retry(&format!("a refusal with {words:?}"), attempt).await?;
        self.stage.quote(&refusal);
        Ok(refusal)
    }

    pub async fn admitted(&self) -> Result<()> {
        let attempt =
            async || self.call().await?.map_or(Ok(Some(())), |refusal| anyhow::bail!(refusal));
        self.stage.retry("a request to be admitted", attempt).await
    }

    /// Keeps calling, as clients do, until `wait` is over. Returns the refusals too.
    pub async fn calling<T>(
        &self,
        wait: impl Future<Output = Result<T>>,
    ) -> Result<(T, Vec<String>)> {
        let over = Cell::new(false);
        // A call that is under way finishes, since cancelling it would cut its connection.
        let calls = async {
            let mut refusals = Vec::new();
            while !over.get() {
                refusals.extend(self.call().await.ok().flatten());
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            refusals
        };
        let (found, refusals) = tokio::join!(wait.inspect(|_| over.set(true)), calls);
        Ok((found?, refusals))
    }

    /// Keeps calling until the Service's incident has this cause and these words.
    pub async fn expect(&self, code: &str, words: &[&str]) -> Result<Incident> {
        Ok(self.calling(self.stage.expect_saying(self.name, code, words)).await?.0)
    }

    /// Keeps calling until probelight has counted calls that succeed.
    pub async fn traced(&self) -> Result<()> {
        let success = |event: &Event| {
            event.call_target().is_some() && matches!(event.kind(), "summary" | "recovery")
        };
        self.calling(self.stage.event("a call that succeeds", success)).await.map(drop)
    }

    /// Keeps calling until probelight has had time to speak, and fails if any call does.
    pub async fn stays_healthy(&self) -> Result<()> {
        let ((), refusals) = self.calling(self.stage.settled()).await?;
        ensure!(refusals.is_empty(), "calls failed: {refusals:?}");
        Ok(())
    }
}
