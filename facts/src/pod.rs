//! A pod's metadata and spec.

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::util::intstr::IntOrString};
use probelight_proto::{
    Duration,
    v1::{Container, ContainerPort, ContainerRole, ObjectRef, Pod, Probe, ProbeKind, Protocol},
};

use crate::{
    clip,
    heap::heap_bytes,
    mounts::{mounts, mounts_token},
    quantity::amount,
    timestamp, unsigned,
};

pub(crate) const MAX_LABELS: usize = 32;
const MAX_SYSCTLS: usize = 32;
const MAX_PATH_BYTES: usize = 256;

/// What matters of a pod. Probe headers, query strings, exec arguments and the environment are
/// left behind.
pub fn pod(pod: &core::Pod) -> Pod {
    let meta = &pod.metadata;
    let spec = pod.spec.as_ref();
    let static_uid = meta.annotations.as_ref().and_then(|notes| {
        notes.get("kubernetes.io/config.mirror").and(notes.get("kubernetes.io/config.hash"))
    });
    // The deletion timestamp is the end of the grace period, not its start.
    let grace = Duration::from_secs(meta.deletion_grace_period_seconds.unwrap_or(0));
    let limit = |name| amount(spec?.resources.as_ref()?.limits.as_ref()?.get(name)?);
    let sysctls = spec.and_then(|spec| spec.security_context.as_ref()?.sysctls.as_ref());
    Pod {
        memory_limit_bytes: limit("memory").unwrap_or(0.0).ceil() as u64,
        cpu_limit_millis: millis(limit("cpu")),
        without_service_links: spec.is_some_and(|spec| spec.enable_service_links == Some(false)),
        sysctls: (sysctls.into_iter().flatten().take(MAX_SYSCTLS))
            .map(|sysctl| (sysctl.name.clone(), sysctl.value.clone()))
            .collect(),
        priority: spec.and_then(|spec| spec.priority).unwrap_or(0),
        has_default_resources: (meta.annotations.as_ref())
            .is_some_and(|notes| notes.contains_key("kubernetes.io/limit-ranger")),
        admission_changes: Vec::new(),
        replicas: 0,
        change: None,
        config_map_changes: Vec::new(),
        scale_down: None,
        has_runtime_class: spec.is_some_and(|spec| spec.runtime_class_name.is_some()),
        service_account: spec
            .filter(|spec| mounts_token(spec))
            .and_then(|spec| spec.service_account_name.clone())
            .unwrap_or_default(),
        fs_group: spec.and_then(|spec| spec.security_context.as_ref()?.fs_group?.try_into().ok()),
        uid: static_uid.or(meta.uid.as_ref()).cloned().unwrap_or_default(),
        namespace: meta.namespace.clone().unwrap_or_default(),
        name: meta.name.clone().unwrap_or_default(),
        node: spec.and_then(|spec| spec.node_name.clone()).unwrap_or_default(),
        owner: Some(owner(pod)),
        labels: meta.labels.clone().into_iter().flatten().take(MAX_LABELS).collect(),
        addresses: pod.status.as_ref().map(addresses).unwrap_or_default(),
        host_network: spec.and_then(|spec| spec.host_network).unwrap_or(false),
        is_static: static_uid.is_some(),
        terminating_since: meta.deletion_timestamp.as_ref().map(|end| timestamp(end) - grace),
        created: meta.creation_timestamp.as_ref().map(timestamp),
        restart_policy: spec
            .and_then(|spec| spec.restart_policy.clone())
            .unwrap_or_else(|| "Always".into()),
        containers: spec.map(containers).unwrap_or_default(),
    }
}

/// The containers of a pod or of a pod template, init containers first.
pub fn containers(spec: &core::PodSpec) -> Vec<Container> {
    let init = spec.init_containers.iter().flatten().map(|own| {
        let sidecar = own.restart_policy.as_deref() == Some("Always");
        container(own, spec, if sidecar { ContainerRole::Sidecar } else { ContainerRole::Init })
    });
    init.chain(spec.containers.iter().map(|own| container(own, spec, ContainerRole::App))).collect()
}

fn addresses(status: &core::PodStatus) -> Vec<String> {
    match status.pod_ips.as_deref() {
        None | Some([]) => status.pod_ip.iter().cloned().collect(),
        Some(addresses) => addresses.iter().map(|address| address.ip.clone()).collect(),
    }
}

/// Worked out from the pod alone, so that agents need not watch ReplicaSets and Jobs.
fn owner(pod: &core::Pod) -> ObjectRef {
    let meta = &pod.metadata;
    let namespace = meta.namespace.as_deref().unwrap_or_default();
    let label = |key: &str| meta.labels.as_ref()?.get(key);
    let controller = meta.owner_references.iter().flatten().find(|o| o.controller == Some(true));
    let Some(controller) = controller.filter(|owner| owner.kind != "Node") else {
        return ObjectRef::new("Pod", namespace, meta.name.as_deref().unwrap_or_default());
    };
    let parent = controller.name.rsplit_once('-').and_then(|(name, suffix)| {
        let hashed = |key| label(key).is_some_and(|hash| hash == suffix);
        // A CronJob names each Job for the minute since 1970 at which it was due.
        let is_minute = suffix.len() == 8 && suffix.starts_with(['2', '3', '4']);
        match controller.kind.as_str() {
            "ReplicaSet" if hashed("pod-template-hash") => Some(("Deployment", name)),
            "ReplicaSet" if hashed("rollouts-pod-template-hash") => Some(("Rollout", name)),
            "Job" if is_minute && is_recent_minute(suffix, pod) => Some(("CronJob", name)),
            _ => None,
        }
    });
    let (kind, name) = parent.unwrap_or((&controller.kind, &controller.name));
    ObjectRef::new(kind, namespace, name)
}

/// Tells a CronJob's suffix from a date such as `migrate-20260102`.
fn is_recent_minute(suffix: &str, pod: &core::Pod) -> bool {
    const MONTH_IN_MINUTES: i64 = 31 * 24 * 60;
    let created = pod.metadata.creation_timestamp.as_ref().map(|time| timestamp(time).seconds / 60);
    let age = created.zip(suffix.parse::<i64>().ok()).map(|(created, due)| created - due);
    age.is_some_and(|age| age.abs() < MONTH_IN_MINUTES)
}

fn container(spec: &core::Container, pod: &core::PodSpec, role: ContainerRole) -> Container {
    let ports = spec.ports.iter().flatten();
    let probes = [
        (ProbeKind::Liveness, &spec.liveness_probe),
        (ProbeKind::Readiness, &spec.readiness_probe),
        (ProbeKind::Startup, &spec.startup_probe),
    ];
    let resources = spec.resources.as_ref();
    let limit = |name| amount(resources?.limits.as_ref()?.get(name)?);
    let request = |name| amount(resources?.requests.as_ref()?.get(name)?);
    Container {
        injected: false,
        has_post_start: spec.lifecycle.as_ref().is_some_and(|hooks| hooks.post_start.is_some()),
        heap_bytes: heap_bytes(spec),
        mounts: mounts(spec, pod),
        read_only_root: spec
            .security_context
            .as_ref()
            .is_some_and(|it| it.read_only_root_filesystem == Some(true)),
        name: spec.name.clone(),
        role: role.into(),
        image: spec.image.clone().unwrap_or_default(),
        ports: ports
            .filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"))
            .map(|port| ContainerPort {
                name: port.name.clone().unwrap_or_default(),
                port: unsigned(port.container_port),
            })
            .collect(),
        probes: probes
            .into_iter()
            .filter_map(|(kind, given)| Some(probe(kind, given.as_ref()?, spec)))
            .collect(),
        cpu_limit_millis: millis(limit("cpu")),
        cpu_request_millis: millis(request("cpu").or(limit("cpu"))),
        memory_limit_bytes: limit("memory").unwrap_or(0.0).ceil() as u64,
    }
}

fn millis(cores: Option<f64>) -> u32 {
    (cores.unwrap_or(0.0) * 1e3).round() as u32
}

fn probe(kind: ProbeKind, spec: &core::Probe, container: &core::Container) -> Probe {
    let or =
        |value: Option<i32>, default| value.map(unsigned).filter(|&v| v > 0).unwrap_or(default);
    let mut probe = Probe {
        kind: kind.into(),
        initial_delay_seconds: or(spec.initial_delay_seconds, 0),
        timeout_seconds: or(spec.timeout_seconds, 1),
        period_seconds: or(spec.period_seconds, 10),
        failure_threshold: or(spec.failure_threshold, 3),
        success_threshold: or(spec.success_threshold.filter(|passes| *passes > 1), 0),
        ..Default::default()
    };
    if let Some(http) = &spec.http_get {
        let tls = http.scheme.as_deref() == Some("HTTPS");
        probe.set_protocol(if tls { Protocol::Https } else { Protocol::Http });
        probe.host = http.host.clone().unwrap_or_default();
        (probe.port, probe.port_name) = resolve_port(&http.port, container);
        let path = http.path.as_deref().unwrap_or_default();
        let path = path.split(['?', '#']).next().unwrap_or_default();
        probe.path = if path.starts_with('/') { path.into() } else { format!("/{path}") };
    } else if let Some(tcp) = &spec.tcp_socket {
        probe.set_protocol(Protocol::Tcp);
        probe.host = tcp.host.clone().unwrap_or_default();
        (probe.port, probe.port_name) = resolve_port(&tcp.port, container);
    } else if let Some(grpc) = &spec.grpc {
        probe.set_protocol(Protocol::Grpc);
        probe.port = unsigned(grpc.port);
        probe.path = grpc.service.clone().unwrap_or_default();
    } else if let Some(exec) = &spec.exec {
        probe.set_protocol(Protocol::Exec);
        // A whole command line in the first element is a common mistake, and may hold a token.
        let program = exec.command.iter().flatten().next();
        probe.path = program.and_then(|p| p.split_whitespace().next()).unwrap_or_default().into();
    }
    probe.path = clip(&probe.path, MAX_PATH_BYTES);
    probe
}

/// As the kubelet does: among this container's ports only, then as a number.
fn resolve_port(port: &IntOrString, container: &core::Container) -> (u32, String) {
    let name = match port {
        IntOrString::Int(number) => return (unsigned(*number), String::new()),
        IntOrString::String(name) => name,
    };
    let declared = container.ports.iter().flatten().find(|port| port.name.as_ref() == Some(name));
    match (declared, name.parse()) {
        (Some(port), _) => (unsigned(port.container_port), name.clone()),
        (None, Ok(number)) => (number, String::new()),
        (None, Err(_)) => (0, name.clone()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object;

    #[test]
    fn probes_get_their_defaults_and_lose_their_secrets() {
        let pod = pod(&object(json!({"metadata": {}, "spec": {"containers": [{
            "name": "app",
            "env": [{"name": "KEY", "value": "s3cret"}],
            "ports": [{"name": "web", "containerPort": 80}, {"containerPort": 53, "protocol": "UDP"}],
            "livenessProbe": {"httpGet": {"port": "web", "path": "healthz?key=s3cret",
                "httpHeaders": [{"name": "X-Key", "value": "s3cret"}]}},
            "readinessProbe": {"tcpSocket": {"port": "admin"}, "timeoutSeconds": 4},
            "startupProbe": {"exec": {"command": ["check --key s3cret", "s3cret"]}},
        }]}})));
        assert!(!format!("{pod:?}").contains("s3cret"));
        let app = &pod.containers[0];
        assert_eq!(app.ports.len(), 1);
        let seen: Vec<_> = app
            .probes
            .iter()
            .map(|p| (p.port, &*p.port_name, &*p.path, p.timeout_seconds))
            .collect();
        assert_eq!(seen, [(80, "web", "/healthz", 1), (0, "admin", "", 4), (0, "", "check", 1)]);
    }

    #[test]
    fn the_owner_is_the_workload_that_a_person_edits() {
        for (kind, name, expected) in [
            ("ReplicaSet", "cart-5d9f", ("Deployment", "cart")),
            ("ReplicaSet", "made-by-hand", ("ReplicaSet", "made-by-hand")),
            ("Job", "backup-29453760", ("CronJob", "backup")),
            ("Job", "migrate-20260101", ("Job", "migrate-20260101")),
            ("StatefulSet", "db", ("StatefulSet", "db")),
            ("Node", "worker", ("Pod", "p")),
        ] {
            let owner = owner(&object(json!({"metadata": {
                "name": "p", "labels": {"pod-template-hash": "5d9f"},
                "creationTimestamp": "2026-01-01T00:00:02Z",
                "ownerReferences":
                    [{"apiVersion": "v1", "uid": "u", "kind": kind, "name": name, "controller": true}],
            }})));
            assert_eq!((&*owner.kind, &*owner.name), expected);
        }
    }

    #[test]
    fn a_mirror_pod_takes_the_uid_that_the_kubelet_uses() {
        let pod = pod(&object(json!({"metadata": {"uid": "mirror", "annotations": {
            "kubernetes.io/config.hash": "abc", "kubernetes.io/config.mirror": "abc"}}})));
        assert_eq!((&*pod.uid, pod.is_static), ("abc", true));
    }

    #[test]
    fn termination_begins_a_grace_period_before_the_deletion_timestamp() {
        let pod = pod(&object(json!({"metadata": {
            "deletionTimestamp": "2026-01-01T00:00:30Z", "deletionGracePeriodSeconds": 30}})));
        assert_eq!(pod.terminating_since.unwrap().to_string(), "2026-01-01T00:00:00Z");
    }
}
