//! Credentials, and the files that a node's daemons read.

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use super::makeup::Part;
use super::node::Node;
use super::{network, node_paths, state};
use crate::image::Image;
use crate::process::Run;
use crate::{files, paths, setup};

/// Far above the defaults, since dozens of scenarios start their pods at once.
pub const API_REQUESTS_PER_SECOND: u32 = 500;

pub fn write_credentials() -> Result<()> {
    let openssl = |arguments: &str| {
        let mut command = Command::new(paths::tool("openssl"));
        command.args(arguments.split_whitespace()).current_dir(state::folder()).read()
    };
    let certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365";
    openssl(&format!("{certificate} -subj /CN=lab-ca -keyout ca.key -out ca.crt"))?;
    // A leaf of its own: rustls refuses a CA certificate as a server's.
    openssl(&format!(
        "{certificate} -subj /CN=lab -keyout api.key -out api.crt -CA ca.crt -CAkey ca.key
         -addext basicConstraints=critical,CA:FALSE
         -addext subjectAltName=IP:{},IP:{},DNS:kubernetes.default.svc",
        network::API_SERVER,
        network::API_SERVICE,
    ))?;
    openssl("ecparam -name prime256v1 -genkey -noout -out sa.key")?;
    let token = openssl("rand -hex 16")?;
    let (token, tokens) = (token.trim(), state::folder().join("tokens.csv"));
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": {
            "server": format!("https://{}:6443", network::API_SERVER),
            "certificate-authority-data": openssl("base64 -A -in ca.crt")?.trim(),
        }}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
    });
    files::write(&tokens, format!("{token},admin,admin,system:masters\n"))?;
    files::write(state::kubeconfig(), format!("{kubeconfig:#}"))?;
    [tokens, state::kubeconfig()].iter().try_for_each(|secret| files::set_mode(secret, 0o600))
}

pub fn write_node(node: Node) -> Result<()> {
    let folder = node.folder();
    files::make_folder(folder.join("manifests"))?;
    files::write(folder.join("cni/10-lab.conflist"), format!("{:#}", pod_network(node)))?;
    files::write(folder.join("containerd.toml"), containerd(node))?;
    files::write(folder.join("kubelet.json"), format!("{:#}", kubelet(node)))
}

fn pod_network(node: Node) -> Value {
    let ranges = network::pod_ranges(node).map(|subnet| json!([{"subnet": subnet}]));
    json!({"cniVersion": "0.4.0", "name": "lab", "plugins": [{
        "type": "bridge",
        "bridge": "cni0",
        "isDefaultGateway": true,
        "hairpinMode": true,
        "ipam": {"type": "host-local", "ranges": ranges},
    }]})
}

fn containerd(node: Node) -> String {
    format!(
        r#"version = 2
# This plugin would make /opt/containerd on the host.
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{pause}"
  # Lowering an OOM score needs CAP_SYS_RESOURCE, which root in a sandbox may lack.
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {{ SystemdCgroup = {systemd}, BinaryName = "{runtime}" }}
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "{tools}/bin/{plugins}"
  conf_dir = "{folder}/cni"
"#,
        pause = Image::Pause.tag(),
        systemd = node_paths::uses_systemd() && !Part::DriverMismatch.is_used(),
        runtime = if Part::Crun.is_used() { "crun" } else { "runc" },
        tools = node_paths::TOOLS,
        plugins = setup::CNI_PLUGINS,
        folder = node.folder().display(),
    )
}

fn kubelet(node: Node) -> Value {
    let mut settings = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": if node_paths::uses_systemd() { "systemd" } else { "cgroupfs" },
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "clusterDNS": ["10.96.0.10"],
        "clusterDomain": "cluster.local",
        "makeIPTablesUtilChains": false,
        "staticPodPath": node.folder().join("manifests"),
        "volumePluginDir": "/run/volume-plugins",
        "maxPods": 240,
        "kubeAPIQPS": API_REQUESTS_PER_SECOND,
        "kubeAPIBurst": API_REQUESTS_PER_SECOND,
        "eventRecordQPS": API_REQUESTS_PER_SECOND,
        "eventBurst": API_REQUESTS_PER_SECOND,
        // Images cannot be pulled again, and the disk is the host's to fill.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        "featureGates": {"KubeletInUserNamespace": true},
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
    });
    if !Part::OldestKubernetes.is_used() {
        settings["featureGates"]["KubeletCrashLoopBackOffMax"] = true.into();
        settings["featureGates"]["ContainerRestartRules"] = true.into();
        settings["crashLoopBackOff"] = json!({"maxContainerRestartPeriod": "10s"});
    }
    settings
}

/// A default StorageClass with a few volumes on the control-plane node, one for each claim.
pub fn storage() -> Result<Value> {
    let mut items = vec![json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {
            "name": "lab",
            "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
        },
        "provisioner": "kubernetes.io/no-provisioner",
    })];
    for number in 1..=8 {
        files::make_folder(Node::Cp.folder().join(format!("lib/volumes/{number}")))?;
        items.push(json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": format!("lab-{number}")},
            "spec": {
                "storageClassName": "lab",
                "capacity": {"storage": "10Gi"},
                "accessModes": ["ReadWriteOnce"],
                "local": {"path": format!("/var/lib/volumes/{number}")},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [
                    {"key": "kubernetes.io/hostname", "operator": "In", "values": [Node::Cp.name()]},
                ]}]}},
            },
        }));
    }
    Ok(json!({"apiVersion": "v1", "kind": "List", "items": items}))
}
