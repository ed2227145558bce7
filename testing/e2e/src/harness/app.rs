//! Manifests for the workload, without the boilerplate.

use serde_json::{Value, json};

pub const WORKLOAD_IMAGE: &str = "lab.local/workload:1";

/// A one-replica Deployment on node `worker`, whose container `app` takes the given steps.
#[derive(Clone)]
pub struct App {
    name: String,
    kind: &'static str,
    replicas: u32,
    pod: Value,
}

impl App {
    pub fn new(name: &str, steps: &[&str]) -> Self {
        let pod = json!({
            "nodeSelector": {"kubernetes.io/hostname": "worker"},
            "terminationGracePeriodSeconds": 2,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "containers": [container("app", steps)],
        });
        Self { name: name.into(), kind: "Deployment", replicas: 1, pod }
    }

    /// `Pod`, `Job`, `StatefulSet` or `DaemonSet`.
    pub fn kind(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    pub fn replicas(self, replicas: u32) -> Self {
        Self { replicas, ..self }
    }

    pub fn on(self, node: &str) -> Self {
        self.pod(json!({"nodeSelector": {"kubernetes.io/hostname": node}}))
    }

    pub fn host_network(self) -> Self {
        self.pod(json!({"hostNetwork": true}))
    }

    /// Merges fields into the pod's spec.
    pub fn pod(mut self, fields: Value) -> Self {
        merge(&mut self.pod, fields);
        self
    }

    /// Merges fields into container `app`.
    pub fn container(mut self, fields: Value) -> Self {
        merge(&mut self.pod["containers"][0], fields);
        self
    }

    pub fn liveness(self, probe: Value) -> Self {
        self.container(json!({"livenessProbe": probe}))
    }

    pub fn readiness(self, probe: Value) -> Self {
        self.container(json!({"readinessProbe": probe}))
    }

    pub fn startup(self, probe: Value) -> Self {
        self.container(json!({"startupProbe": probe}))
    }

    /// Limits `cpu` or `memory`.
    pub fn limit(self, resource: &str, quantity: &str) -> Self {
        self.container(json!({"resources": {"limits": {resource: quantity}}}))
    }

    /// Adds a container after `app`.
    pub fn beside(mut self, container: Value) -> Self {
        push(&mut self.pod["containers"], container);
        self
    }

    pub fn init(mut self, container: Value) -> Self {
        push(&mut self.pod["initContainers"], container);
        self
    }

    /// Mounts a volume, such as `{"secret": {"secretName": "tls"}}`, in container `app`.
    pub fn mount(mut self, path: &str, source: Value) -> Self {
        let name = format!("volume-{}", self.pod["volumes"].as_array().map_or(0, Vec::len));
        push(&mut self.pod["volumes"], with(source, json!({"name": name})));
        let mounts = &mut self.pod["containers"][0]["volumeMounts"];
        push(mounts, json!({"name": name, "mountPath": path}));
        self
    }
}

impl From<App> for Value {
    fn from(App { name, kind, replicas, pod }: App) -> Self {
        let labels = json!({"app": name});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let selector = json!({"matchLabels": labels});
        let (api_version, spec) = match kind {
            "Pod" => ("v1", pod),
            "Job" => {
                let template = with(json!({"spec": {"restartPolicy": "Never"}}), template);
                ("batch/v1", json!({"template": template}))
            }
            "DaemonSet" => ("apps/v1", json!({"selector": selector, "template": template})),
            _ => (
                "apps/v1",
                json!({"replicas": replicas, "selector": selector, "template": template}),
            ),
        };
        let metadata = json!({"name": name, "labels": labels});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    }
}

pub fn container(name: &str, steps: &[&str]) -> Value {
    json!({"name": name, "image": WORKLOAD_IMAGE, "imagePullPolicy": "Never", "args": steps})
}

/// An app that only listens on port 8080.
pub fn web(name: &str) -> App {
    App::new(name, &["listen 8080"])
}

/// An object of the core API, unless `fields` gives another `apiVersion`.
pub fn object(kind: &str, name: &str, fields: Value) -> Value {
    with(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}}), fields)
}

/// A Service that selects the app of the same name.
pub fn service(name: &str, port: u16, target_port: impl Into<Value>) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
        "spec": {"selector": {"app": name}, "ports": [{"port": port, "targetPort": target_port.into()}]},
    })
}

pub fn http_probe(port: impl Into<Value>) -> Value {
    probe(json!({"httpGet": {"port": port.into(), "path": "/healthz"}}))
}

pub fn https_probe(port: impl Into<Value>) -> Value {
    with(http_probe(port), json!({"httpGet": {"scheme": "HTTPS"}}))
}

pub fn tcp_probe(port: impl Into<Value>) -> Value {
    probe(json!({"tcpSocket": {"port": port.into()}}))
}

pub fn grpc_probe(port: u16) -> Value {
    probe(json!({"grpc": {"port": port}}))
}

pub fn exec_probe(command: &[&str]) -> Value {
    probe(json!({"exec": {"command": command}}))
}

/// Quicker than Kubernetes' defaults, with the same timeout and threshold.
fn probe(handler: Value) -> Value {
    with(handler, json!({"periodSeconds": 2, "timeoutSeconds": 1, "failureThreshold": 3}))
}

/// `base` with `fields` merged in, as a JSON merge patch does.
pub fn with(base: impl Into<Value>, fields: Value) -> Value {
    let mut base = base.into();
    merge(&mut base, fields);
    base
}

fn merge(base: &mut Value, fields: Value) {
    match (base, fields) {
        (Value::Object(base), Value::Object(fields)) => {
            for (key, value) in fields {
                if value.is_null() {
                    base.remove(&key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (base, value) => *base = value,
    }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}
