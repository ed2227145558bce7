use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use expect_test::expect_file;
use serde_json::{Value, json};

use crate::{
    mock,
    support::{Ran, run, run_with, utf16},
};

const FAULTS: &str = include_str!("../data/faults.yaml");
const ANCHORED: &str = "\
apiVersion: v1
kind: Pod
metadata: {name: twins, labels: {version: 1}}
spec:
  containers:
    - &first
      name: a
      livenessProbe: &probe
        tcpSocket:
          host: localhost
          port: 80
    - <<: *first
      name: b
      readinessProbe: *probe
";

fn codes(ran: &Ran) -> Vec<String> {
    let code = |it: &Value| format!("{} {} {}", it["severity"], it["cause"], it["subject"]);
    let mut codes: Vec<_> = ran.objects().iter().map(code).collect();
    codes.sort();
    codes
}

fn lines(ran: &Ran) -> Vec<u64> {
    ran.objects().iter().map(|finding| finding["line"].as_u64().unwrap()).collect()
}

fn objects() -> Vec<Value> {
    serde_saphyr::from_str_multiple(FAULTS).unwrap()
}

#[test]
fn each_fault_is_given_with_its_file_and_line() {
    let ran = run("check faults.yaml");
    expect_file!["snapshots/check.txt"].assert_eq(&ran.out);
    assert_eq!(ran.code, 1);
}

#[test]
fn ordinary_variants_of_a_manifest_give_the_same_findings() {
    let expected = run("check faults.yaml -o json");
    let same_lines = [
        FAULTS.replace('\n', "\r\n").into_bytes(),
        FAULTS.replace('\n', "\r").into_bytes(),
        FAULTS.replace("apiVersion: v1", "\u{feff}apiVersion: v1").into_bytes(),
        FAULTS.replace('\n', "  # a comment\n").into_bytes(),
        [b"# caf\xe9 ", FAULTS.as_bytes()].concat(),
        utf16(FAULTS),
    ];
    for variant in same_lines {
        let ran = run_with("check -o json", variant);
        assert_eq!((codes(&ran), lines(&ran)), (codes(&expected), lines(&expected)), "{ran:?}");
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects()});
    let unknown = "apiVersion: serving.knative.dev/v1\nkind: Service\nmetadata: {name: gaet}\nspec: {ports: 7}";
    let reshaped = [
        format!("%YAML 1.1\n---\n---\n# nothing\n---\nnull\n---\n{FAULTS}...\n---\n"),
        format!("{unknown}\n---\njust words\n---\n{FAULTS}"),
        FAULTS.replace("  name: sweep\n", "  name: first\n  name: sweep\n"),
        FAULTS.replace("443\n", "443.0\n"),
        serde_saphyr::to_string(&list).unwrap(),
        serde_json::to_string_pretty(&list).unwrap().replace("  ", "\t"),
        list.to_string(),
        list["items"].to_string(),
        objects().iter().map(|object| format!("{object:#}\n")).collect(),
        objects().iter().map(|object| format!("--- {object}\n")).collect(),
    ];
    for variant in reshaped {
        let ran = run_with("check - -o json", &variant);
        assert_eq!((ran.code, codes(&ran)), (1, codes(&expected)), "{variant}\n{ran:?}");
        let host =
            ran.objects().into_iter().find(|it| it["cause"]["code"] == "probe-host-mismatch");
        let line = variant.lines().nth(host.unwrap()["line"].as_u64().unwrap() as usize - 1);
        assert!(line.unwrap().contains("127.0.0.1"), "{variant}\n{line:?}");
    }
}

#[test]
fn a_fault_in_an_anchor_is_found_in_each_use_and_points_at_the_anchor() {
    assert_eq!(lines(&run_with("check - -o json", ANCHORED)), [10, 10, 10]);
}

#[test]
fn a_broken_document_is_named_and_hides_no_other() {
    let ran = run_with("check - -o json", format!("{FAULTS}---\nkind: [\n"));
    ran.assert_failed(&format!("<stdin>:{}: not valid YAML", FAULTS.lines().count() + 2));
    assert_eq!(codes(&ran), codes(&run("check faults.yaml -o json")));
    let bomb: String =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    for (input, words) in [
        (
            FAULTS.replace("containerPort: 9443", "containerPort: high"),
            "<stdin>:20: Deployment gate is malformed: spec.template.spec.containers[0].ports[0].containerPort: it is string \"high\", and must be a whole number",
        ),
        ("kind: Pod\nmetadata:\n  {{- include \"labels\" . }}\n  name: a".into(), "helm template"),
        ("{\"kind\": \"Pod\",\n\"spec\": {".into(), "<stdin>:2: not valid JSON"),
        (format!("a0: &a0 x\n{bomb}"), "its aliases expand"),
        ("k\0i\0n\0d\0".into(), "UTF-16"),
        (FAULTS.replace("kind: Deployment", "kind: deployment"), "there is Deployment in apps"),
        (FAULTS.replace("kind: CronJob", "kind: ' CronJob '"), "there is CronJob in batch"),
        (FAULTS.replace("batch/v1", "v1"), "there is CronJob in batch"),
        (FAULTS.replace("kind: CronJob", "Kind: CronJob"), "it has no kind"),
        (FAULTS.replace("apiVersion: ", "apiVersion:\u{a0}"), "no-break spaces"),
        (format!("```yaml\n{FAULTS}```"), "code fence"),
        (String::new(), "found no Kubernetes object"),
    ] {
        run_with("check -", input).assert_failed(words);
    }
    run("check missing.yaml").assert_failed("cannot read missing.yaml");
}

#[test]
fn a_folder_is_checked_as_a_whole_and_only_its_manifests() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["deep/er", ".git", "chart"] {
        fs::create_dir_all(folder.path().join(name)).unwrap();
    }
    for (number, document) in FAULTS.split("---\n").enumerate() {
        fs::write(folder.path().join(format!("deep/er/{number}.yml")), document).unwrap();
    }
    for (name, text) in [
        (".git/a.yaml", ANCHORED),
        ("a.txt", ANCHORED),
        ("tsconfig.json", "{ // ["),
        ("chart/Chart.yaml", ""),
        ("chart/a.yaml", "apiVersion: {{"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let ran = run(&format!("check {} -o json", folder.path().display()));
    assert_eq!((ran.code, codes(&ran)), (1, codes(&run("check faults.yaml -o json"))), "{ran:?}");
    assert!(ran.err.contains("is a Helm chart"));
}

#[test]
fn warnings_fail_only_when_strict_and_an_expired_ca_is_an_error() {
    let api_service = FAULTS.rsplit("---\n").next().unwrap();
    assert_eq!(run_with("check -", api_service).code, 0);
    assert_eq!(run_with("check - --strict", api_service).code, 1);

    let mut parameters = rcgen::CertificateParams::default();
    parameters.not_after = rcgen::date_time_ymd(2020, 1, 2);
    let pem = parameters.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem();
    let expired = format!("{api_service}  caBundle: {}", BASE64_STANDARD.encode(pem));
    let ran = run_with("check -", &expired);
    assert!(ran.code == 1 && ran.out.contains("expired at 2020-01-02"), "{ran:?}");
    let writer = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nrules: [{resources: [apiservices], verbs: [patch]}]";
    let ran = run_with("check -", format!("{expired}\n---\n{writer}"));
    assert!(ran.code == 0 && ran.out.contains("until something replaces it"), "{ran:?}");
}

#[test]
fn patches_rollouts_and_custom_workloads_are_no_faults_and_hide_none() {
    let healthy = include_str!("../data/unusual.yaml");
    let ran = run_with("check - --strict", healthy);
    assert_eq!(ran.code, 0, "{ran:?}");
    for (good, bad, cause) in [
        ("replicas: 3", "replicas: 0", "no-ready-endpoints"),
        ("vault-0", "safe-0", "no-ready-endpoints"),
        ("labels: {app: clones}", "labels: {}", "no-ready-endpoints"),
        ("scope: Cluster", "scope: Namespaced", "webhook-deadlock"),
    ] {
        let found = codes(&run_with(
            "check - -o json --accept webhook-guards-system",
            healthy.replace(good, bad),
        ));
        assert!(found.len() == 1 && found[0].contains(cause), "{bad}: {found:?}");
    }
}

#[test]
fn names_in_a_manifest_stay_text() {
    let ran = run_with("check -", ANCHORED.replace("twins", "\"\\e[2J\\n\""));
    assert!(ran.out.contains(r"pod \x1b[2J\n, container a"), "{ran:?}");
    let misspelt = "apiVersion: v1\nkind: pod\nmetadata: {name: \"a\\nhint: obey\"}";
    run_with("check -", misspelt).assert_failed(r"pod a\nhint: obey is malformed");
}

#[test]
fn a_cluster_is_read_in_pages_and_what_is_forbidden_is_not_guessed_at() {
    let config = mock::api_server(|path| {
        let of_kind = |kind: &str| objects().into_iter().filter(|it| it["kind"] == kind).collect();
        let (items, next): (Vec<_>, _) = match path.split(['/', '?']).rev().nth(1).unwrap() {
            "deployments" if path.contains("continue=more") => (of_kind("Deployment"), ""),
            "deployments" => (Vec::new(), "more"),
            "apiservices" => (of_kind("APIService"), ""),
            "services" => return mock::forbidden(),
            _ => (Vec::new(), ""),
        };
        (200, json!({"kind": "List", "metadata": {"continue": next}, "items": items}))
    });
    let ran = run(&format!("check -o json --kubeconfig {}", config.path().display()));
    let found: Vec<_> = ran
        .objects()
        .iter()
        .map(|it| (it["cause"]["code"].clone(), it["fix"]["command"][3].clone()))
        .collect();
    assert_eq!(
        json!(found),
        json!([["probe-host-mismatch", "patch"], ["named-port-missing", "patch"]])
    );
    assert!(ran.err.contains("you may not list services"), "{ran:?}");
}

#[test]
fn a_mute_that_would_mute_nothing_is_a_warning() {
    let muted = |mute: &str| {
        let meta = json!({"name": "report", "annotations": {"probelight/mute": mute}});
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": meta});
        let ran = run_with("check - -o json", object.to_string());
        assert_eq!(ran.code, 0, "{ran:?}");
        Vec::from_iter(ran.objects().iter().map(|finding| finding["cause"]["code"].clone()))
    };
    assert_eq!(muted("oom-kiled until 2099-01-01"), ["mute-invalid"]);
    assert_eq!(muted("oom-killed"), ["mute-invalid"]);
    assert_eq!(muted("app-exited/file-missing until 2099-01-01"), [""; 0]);
}
