//! Runs the program with no cluster in reach, and makes exports for it to read.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

pub const NOW: &str = "2026-03-01T14:10:00Z";

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn objects(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The ids of the objects printed, with spaces between them.
    pub fn ids(&self) -> String {
        self.objects().iter().map(|it| it["id"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn assert_failed(&self, words: &str) {
        assert!(self.code == 2 && self.err.contains(words), "expected {words:?} in {self:?}");
    }
}

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_probelight"));
    command.args(arguments).env_clear().env("KUBECONFIG", "/no/such/kubeconfig");
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The same with a terminal for stdin, stdout and stderr. The command ends when the child does.
pub fn command_in_terminal(arguments: &[&str]) -> Command {
    let mut command = Command::new("python3");
    command.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]);
    command.arg(env!("CARGO_BIN_EXE_probelight")).args(arguments);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn finish(command: &mut Command, stdin: impl AsRef<[u8]>) -> Ran {
    let mut child = command.spawn().unwrap();
    // A command that fails early never reads it.
    _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap(), out, err }
}

/// Runs a command line whose arguments hold no spaces.
pub fn run(line: &str) -> Ran {
    run_with(line, "")
}

pub fn run_with(line: &str, stdin: impl AsRef<[u8]>) -> Ran {
    finish(&mut command(&line.split_whitespace().collect::<Vec<_>>()), stdin)
}

pub fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file
}

pub fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// An open incident on "Kind/namespace/name", with more fields.
pub fn incident(id: &str, subject: &str, code: &str, more: Value) -> Value {
    let [kind, namespace, name] = subject.split('/').collect::<Vec<_>>()[..] else {
        panic!("{subject}")
    };
    let mut incident = json!({
        "id": id,
        "subject": {"kind": kind, "namespace": namespace, "name": name},
        "cause": {"code": code, "confidence": "observed", "summary": format!("It is {code}.")},
        "symptom": "fails",
        "opened": "2026-03-01T14:00:00Z",
        "lastSeen": "2026-03-01T14:09:00Z",
    });
    incident.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    incident
}

/// An export of a cluster with several things wrong, and a healthy workload.
pub struct Cluster(NamedTempFile);

impl Cluster {
    pub fn new() -> Self {
        let closed = |minute: u32| {
            let time = format!("2026-03-01T13:{minute}:00Z");
            json!({"opened": time, "lastSeen": time, "closed": time, "webhooks": ["pods.gate.example.io"]})
        };
        let fatal = "E0301 14:08:59.1 main.go:41] cannot open /etc/gate/rules.yaml: no such file";
        let incidents = [
            incident(
                "exits-1",
                "Deployment/policy/gate",
                "app-exited",
                json!({
                    "pods": ["gate-7d9c-x1"],
                    "log": {"keyLine": fatal, "lines": ["starting", "update conflict on lease gate, will retry", fatal]},
                }),
            ),
            incident(
                "hook-1",
                "Service/policy/gate",
                "no-ready-endpoints",
                json!({
                    "causedBy": "exits-1", "webhooks": ["pods.gate.example.io"], "addresses": ["10.96.0.7:443"],
                    "impact": {"blockedWorkloads": [{"kind": "Deployment", "namespace": "shop", "name": "web"}]},
                }),
            ),
            incident("hook-0", "Service/policy/gate", "cert-expired", closed(10)),
            incident("twin-0", "Service/staging/gate", "service-missing", closed(20)),
            incident("merged-1", "Service/policy/gate", "unknown", json!({"mergedInto": "hook-1"})),
            incident(
                "host-1",
                "Deployment/shop/cart",
                "probe-host-mismatch",
                json!({
                    "pods": ["cart-5f6b-q2"], "addresses": ["127.0.0.1:10257", "[fd00::7]:8080"],
                }),
            ),
            incident(
                "status-1",
                "Deployment/shop/till",
                "http-error-status",
                json!({
                    "kubernetesSaid": ["Liveness probe failed: HTTP probe failed with statuscode: 503"],
                }),
            ),
            incident(
                "api-1",
                "Service/mon/metrics",
                "packets-dropped",
                json!({"apiServices": ["v1beta1.metrics.k8s.io"]}),
            ),
            incident(
                "node-1",
                "Node//rack7",
                "conntrack-full",
                json!({"pods": ["db-0"], "nodes": ["rack7"]}),
            ),
        ];
        let pod = |name: &str, kind: &str, owner: &str, tenths: u32| {
            let owner = json!({"kind": kind, "namespace": "shop", "name": owner});
            let pod = json!({"uid": name, "namespace": "shop", "name": name, "node": "rack7", "owner": owner});
            json!({"id": name, "time": format!("2026-03-01T14:05:00.{tenths}Z"), "pod": pod, "podState": {"phase": "Running", "ready": true}})
        };
        let events = [
            pod("search-1", "Deployment", "search", 0),
            pod("cart-5f6b-new", "Deployment", "cart", 1),
            pod("db-0", "StatefulSet", "db", 2),
        ];
        Self::of(incidents, events)
    }

    /// An export of these.
    pub fn of(
        incidents: impl IntoIterator<Item = Value>,
        events: impl IntoIterator<Item = Value>,
    ) -> Self {
        let header = json!({"header": {"format": "probelight-export", "version": 1, "time": NOW}});
        let records = [header]
            .into_iter()
            .chain(incidents.into_iter().map(|incident| json!({"incident": incident})))
            .chain(events.into_iter().map(|event| json!({"event": event})))
            .chain([json!({"footer": {}})]);
        Self(file(records.map(|record| format!("{record}\n")).collect::<String>()))
    }

    pub fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn run(&self, line: &str) -> Ran {
        self.run_with(line, "")
    }

    pub fn run_with(&self, line: &str, stdin: impl AsRef<[u8]>) -> Ran {
        let ran = run_with(&format!("{line} --from {}", self.path()), stdin);
        Ran { out: ran.out.replace(self.path(), "FILE"), ..ran }
    }
}
