//! `check` on input that is large, or that expands.

use serde_json::json;

use crate::support::{file, finish, run_with};

#[cfg(target_os = "linux")]
#[test]
fn a_list_on_one_line_takes_memory_in_proportion_to_its_size() {
    const FINDINGS: usize = 2_000;
    let probe = json!({"httpGet": {"host": "localhost", "port": 80}});
    let pod = |number| {
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("pod-{number}")},
            "spec": {"containers": [{"name": "app", "livenessProbe": probe}]}})
    };
    let items: Vec<_> = (0..FINDINGS).map(pod).collect();
    let list = file(json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
    for flags in ["", "-o json", "--github"] {
        // A copy of the line for each finding would take over 600 MiB.
        let script = format!("ulimit -d {} && exec \"$0\" check \"$1\" {flags}", 128 << 10);
        let mut limited = std::process::Command::new("sh");
        limited.args(["-c", &script, env!("CARGO_BIN_EXE_probelight")]).arg(list.path());
        let piped = std::process::Stdio::piped;
        let ran = finish(limited.stdin(piped()).stdout(piped()).stderr(piped()), "");
        assert_eq!((ran.code, ran.out.matches("probe-host-mismatch").count()), (1, FINDINGS));
    }
}

#[test]
fn aliases_may_expand_only_in_proportion_to_their_document() {
    let nested = |levels| -> String {
        let level = |n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
        (1..=levels).map(level).collect()
    };
    let object = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
    let many_nodes = format!("{object}a0: &a0 x\n{}", nested(5));
    let long_scalars = format!("{object}a0: &a0 {}\n{}", "x".repeat(4_000), nested(4));
    let ran = run_with("check -", format!("{many_nodes}---\n").repeat(200));
    ran.assert_failed("<stdin>:30: the rest is not read");
    assert_eq!(ran.err.matches("its aliases expand").count(), 3);
    for document in [many_nodes, long_scalars] {
        run_with("check -", document).assert_failed("its aliases expand");
    }

    let variables: String = (0..100).map(|n| format!("    - {{name: V{n}, value: x}}\n")).collect();
    let containers: String = (0..50).map(|n| format!("  - {{name: c{n}, env: *env}}\n")).collect();
    let shared = format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: a}}\nspec:\n  containers:\n  - name: first\n    env: &env\n{variables}{containers}"
    );
    assert_eq!(run_with("check -", shared).code, 0);
}
