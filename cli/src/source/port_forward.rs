//! Finds the aggregator's pod and tunnels to its loopback listener. No local port is opened.

use std::{future::ready, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use probelight_proto::v1::PodState;
use tokio::time::timeout;
use tonic::transport::Endpoint;

use super::{
    install::{JOIN_A_TEAM, each_pod, labels, trusted_namespace},
    link::{Link, kept_alive},
};
use crate::{
    args::Connection,
    cluster::{ApiError, Cluster},
    output::HINT,
};

const PORT: u16 = 7070;
/// The API server waits half a minute for a node that does not answer.
const KUBELET_TIMEOUT: Duration = Duration::from_secs(10);

/// The user lacks a right that a port-forward takes.
#[derive(Debug, thiserror::Error)]
#[error("{0}{HINT}{JOIN_A_TEAM}")]
pub struct NotAllowed(String);

#[derive(Clone)]
pub struct PortForward {
    pub cluster: Cluster,
    pub namespace: String,
}

impl PortForward {
    pub async fn new(cluster: Cluster, connection: &Connection) -> Result<Self> {
        let namespace = match &connection.probelight_namespace {
            Some(namespace) => namespace.clone(),
            None => trusted_namespace(&cluster).await?,
        };
        Ok(Self { cluster, namespace })
    }

    pub async fn connect(&self) -> Result<Link> {
        let Self { cluster, namespace } = self;
        let mut pods = Vec::new();
        match each_pod(cluster, namespace, "aggregator", |pod| pods.push(pod)).await {
            Err(ApiError::Forbidden(_)) => bail!(NotAllowed(format!(
                "you may not list pods in namespace {namespace}, where the aggregator runs{HINT}use \
                 --server with a token"
            ))),
            listed => listed?,
        }
        let pod = &running(pods, namespace)?;
        let forward = |client| async move {
            Api::<Pod>::namespaced(client, namespace).portforward(pod, &[PORT]).await
        };
        let tunnel = timeout(KUBELET_TIMEOUT, cluster.ask(forward)).await;
        let mut tunnel = match tunnel.unwrap_or_else(|_| Err(ApiError::Other("no answer".into()))) {
            Ok(tunnel) => tunnel,
            Err(ApiError::Forbidden(_)) => bail!(NotAllowed(format!(
                "you may not port-forward to pod {namespace}/{pod}{HINT}that takes get and create on \
                 pods/portforward there; without them, use --server with a token"
            ))),
            Err(error) if error.to_string().contains("not found") => {
                bail!(
                    "pod {namespace}/{pod} has just gone{HINT}try again; it may be being replaced"
                )
            }
            Err(error) => bail!(
                "cannot port-forward to pod {namespace}/{pod}: {error}{HINT}the API server answers, so \
                 the kubelet of the pod's node is likely down; --server does not need it"
            ),
        };
        // The tunnel carries one connection. When that ends, the caller looks for the pod again.
        let mut stream = tunnel.take_stream(PORT).map(TokioIo::new);
        let connector =
            tower::service_fn(move |_| ready(stream.take().context("the port-forward has closed")));
        let channel = kept_alive(Endpoint::from_static("http://probelight"))
            .connect_with_connector(connector)
            .await
            .map_err(|error| {
                anyhow!(
                    "pod {namespace}/{pod} does not answer: {}",
                    probelight_facts::root_cause(&error)
                )
            })?;
        Ok(Link { channel, tokens: Vec::new(), renew_at: None })
    }
}

/// The pod to use. One that is not ready still serves: readiness may be what is broken.
fn running(pods: Vec<Pod>, namespace: &str) -> Result<String> {
    let is_running = |state: &PodState| state.containers.iter().any(|container| container.running);
    let best = pods.iter().map(|pod| (pod, probelight_facts::pod_state(pod))).max_by_key(
        |(pod, state)| (is_running(state), pod.metadata.deletion_timestamp.is_none(), state.ready),
    );
    let Some((pod, state)) = best else {
        bail!(
            "namespace {namespace} has no aggregator pod{HINT}none has the labels {}; `kubectl -n \
             {namespace} get events` may say why",
            labels("aggregator")
        );
    };
    if !is_running(&state) {
        let name = pod.name_any();
        let waiting = state.containers.iter().map(|container| &container.waiting_reason);
        let why = waiting.chain([&state.reason, &state.phase]).find(|why| !why.is_empty());
        bail!(
            "the aggregator is not running: pod {namespace}/{name} is {}{HINT}see `kubectl -n \
             {namespace} describe pod {name}`{HINT}agents keep what they see meanwhile, and \
             `probelight-agent export` on a node writes it out for --from",
            why.map_or("not started", String::as_str),
        );
    }
    Ok(pod.name_any())
}
