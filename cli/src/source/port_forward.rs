//! Finds the aggregator's pod and tunnels to its loopback listener. No local port is opened.

use std::{collections::BTreeSet, future::ready, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use probelight_proto::v1::PodState;
use probelight_report::words;
use tokio::time::timeout;
use tonic::transport::Endpoint;

use super::link::{Link, kept_alive};
use crate::{
    args::Connection,
    cluster::{ApiError, Cluster, WHILE_AWAY},
    output::HINT,
};

const LABELS: &str = "app.kubernetes.io/name=probelight,app.kubernetes.io/component=aggregator";
pub const DEFAULT_NAMESPACE: &str = "probelight";
const PORT: u16 = 7070;
/// The API server waits half a minute for a node that does not answer.
const KUBELET_TIMEOUT: Duration = Duration::from_secs(10);

pub struct PortForward {
    cluster: Cluster,
    namespace: String,
}

impl PortForward {
    pub async fn new(cluster: Cluster, connection: &Connection) -> Result<Self> {
        let namespace = match &connection.probelight_namespace {
            Some(namespace) => namespace.clone(),
            None => find_namespace(&cluster).await?,
        };
        Ok(Self { cluster, namespace })
    }

    pub fn context_namespace(&self) -> &str {
        self.cluster.client.default_namespace()
    }

    pub async fn connect(&self) -> Result<Link> {
        let Self { cluster, namespace } = self;
        let pod = running(aggregators(cluster, Some(namespace)).await?, namespace)?;
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
        let tunnel = timeout(KUBELET_TIMEOUT, cluster.ask(pods.portforward(&pod, &[PORT]))).await;
        let mut tunnel = match tunnel.unwrap_or_else(|_| Err(ApiError::Other("no answer".into()))) {
            Ok(tunnel) => tunnel,
            Err(ApiError::Forbidden(_)) => bail!(
                "you may not port-forward to pod {namespace}/{pod}{HINT}that takes get and create on \
                 pods/portforward there; without them, use --server with a token"
            ),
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
        Ok(Link { channel, authorization: None })
    }
}

async fn aggregators(cluster: &Cluster, namespace: Option<&str>) -> Result<Vec<Pod>, ApiError> {
    let pods: Api<Pod> = match namespace {
        Some(namespace) => Api::namespaced(cluster.client.clone(), namespace),
        None => Api::all(cluster.client.clone()),
    };
    // From the API server's cache, or it would read every pod of the cluster from etcd.
    Ok(cluster.ask(pods.list(&ListParams::default().labels(LABELS).match_any())).await?.items)
}

/// Anyone can put these labels on a pod, so the usual namespace wins, and a tie is not guessed at.
async fn find_namespace(cluster: &Cluster) -> Result<String> {
    let mut may_list_all = true;
    for place in [Some(DEFAULT_NAMESPACE), None, Some(cluster.client.default_namespace())] {
        let pods = match aggregators(cluster, place).await {
            Ok(pods) => pods,
            Err(ApiError::Forbidden(_)) => {
                may_list_all &= place.is_some();
                continue;
            }
            Err(error) => bail!("{error}{HINT}{WHILE_AWAY}"),
        };
        let namespaces: BTreeSet<_> = pods.iter().filter_map(Pod::namespace).collect();
        match Vec::from_iter(namespaces).as_slice() {
            [] => {}
            [only] => return Ok(only.clone()),
            several => bail!(
                "there are aggregators in several namespaces: {}{HINT}choose one with \
                 --probelight-namespace",
                words::list(several, 10)
            ),
        }
    }
    if may_list_all {
        bail!(
            "found no aggregator: no pod in this cluster has the labels {LABELS}{HINT}install the \
             probelight chart; if it is installed, `kubectl -n {DEFAULT_NAMESPACE} get events` says why \
             it has no pod{HINT}`probelight why` and `probelight check` work without it"
        );
    }
    bail!(
        "found no aggregator, and you may not list pods in every namespace{HINT}name its namespace \
         with --probelight-namespace, or use --server with a token"
    )
}

/// The pod to use. One that is not ready still serves: readiness may be what is broken.
fn running(pods: Vec<Pod>, namespace: &str) -> Result<String> {
    let is_running = |state: &PodState| state.containers.iter().any(|container| container.running);
    let best = pods.iter().map(|pod| (pod, probelight_facts::pod_state(pod))).max_by_key(
        |(pod, state)| (is_running(state), pod.metadata.deletion_timestamp.is_none(), state.ready),
    );
    let Some((pod, state)) = best else {
        bail!("namespace {namespace} has no aggregator pod (none has the labels {LABELS})");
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
