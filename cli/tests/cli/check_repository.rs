//! `check` on a repository as it is, with its environments, patches and templates.

use std::fs;

use crate::support::{Ran, command, finish, run_with};

const SOUND: &str = include_str!("../data/sound.yaml");
const SELECTOR: &str = "  selector: {app: gate}";

fn broken() -> String {
    SOUND.replace(SELECTOR, "  selector: {app: gaet}")
}

/// Runs `check .` in a folder that holds these files.
fn check(files: &[(&str, &str)], flags: &[&str]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    finish(command(&[&["check", "."], flags].concat()).current_dir(folder.path()), "")
}

/// Each finding's severity, code and place.
fn found(ran: &Ran) -> Vec<String> {
    let describe = |it: &serde_json::Value| {
        format!("{} {} {}:{}", it["severity"], it["cause"]["code"], it["file"], it["line"])
            .replace('"', "")
    };
    ran.objects().iter().map(describe).collect()
}

#[test]
fn each_change_to_a_sound_install_is_found_on_its_line() {
    assert_eq!(run_with("check - --strict", SOUND).code, 0);
    for (good, bad, finding) in [
        ("{port: 8081}", "{port: '8081'}", "error probe-invalid <stdin>:17"),
        ("endPort: 9999", "endPort: 9001", "warning packets-dropped <stdin>:26"),
        ("{port: 9000,", "{protocol: UDP, port: 9000,", "warning packets-dropped <stdin>:26"),
        ("[gate.policy.svc]", "[gate.default.svc]", "warning cert-name-mismatch <stdin>:37"),
        ("{port: 8081}", "{port: 443}", "warning port-mismatch <stdin>:17"),
        ("livenessProbe", "livelinessProbe", "warning probe-invalid <stdin>:15"),
        ("enabled: true", "timeoutSecond: 5", "warning probe-invalid <stdin>:16"),
        ("enabled: true", "tcpSocket: {port: 8081}", "error probe-invalid <stdin>:15"),
        ("enabled: true", "successThreshold: 2", "error probe-invalid <stdin>:16"),
        ("httpGet: {port: 8081}", "httpGet: null", "error probe-invalid <stdin>:15"),
        ("replicas: 2", "replicas: 1", "warning webhook-one-replica <stdin>:6"),
        ("timeoutSeconds: 5", "timeoutSeconds: 30", "warning webhook-long-timeout <stdin>:35"),
        (", kube-system]", "]", "warning webhook-guards-system <stdin>:34"),
    ] {
        assert_eq!(
            found(&run_with("check - -o json", SOUND.replace(good, bad))),
            [finding],
            "{bad}"
        );
    }
}

#[test]
fn a_missing_port_name_is_mended_with_the_port_that_a_like_probe_uses() {
    let ran = run_with("check -", SOUND.replace("/ready, port: 8081", "/ready, port: health"));
    assert!(ran.out.contains("8081") && !ran.out.contains("9443"), "{ran:?}");
}

#[test]
fn a_probe_is_sent_to_another_containers_port_only_if_that_speaks_its_protocol() {
    let fix = |sidecars_probe: &str| {
        let pod = format!(
            "apiVersion: v1\nkind: Pod\nmetadata: {{name: shop}}\nspec:\n  containers:\n  \
             - {{name: app, livenessProbe: {{httpGet: {{port: web}}}}}}\n  \
             - {{name: front, ports: [{{name: web, containerPort: 7443}}], {sidecars_probe}}}\n"
        );
        let finding = run_with("check - -o json", pod).objects().remove(0);
        assert_eq!(finding["cause"]["code"], "named-port-missing");
        finding["fix"]["summary"].to_string()
    };
    for probe in ["livenessProbe: {httpGet: {port: web, scheme: HTTPS}}", "image: front"] {
        assert!(!fix(probe).contains("7443") && fix(probe).contains("front"), "{}", fix(probe));
    }
    assert!(fix("livenessProbe: {httpGet: {port: web}}").contains("to 7443"));
}

#[test]
fn objects_with_no_namespace_do_not_make_a_missing_service_an_error() {
    let hook = "apiVersion: apiregistration.k8s.io/v1\nkind: APIService\nmetadata: {name: v1.a.io}\n\
                spec: {service: {name: api, namespace: infra}}\n";
    for kind in ["Service", "Pod"] {
        let files = format!("{hook}---\napiVersion: v1\nkind: {kind}\nmetadata: {{name: blog}}\n");
        let ran = run_with("check - -o json", &files);
        assert_eq!(found(&ran), ["warning service-missing <stdin>:4"], "{ran:?}");
        assert!(ran.code == 0 && !ran.out.contains("Its namespace has"), "{ran:?}");
        assert_eq!(run_with("check - -n infra", &files).code, 1);
    }
}

#[test]
fn the_api_servers_own_service_is_always_there() {
    let own =
        SOUND.replace("{namespace: policy, name: gate}", "{namespace: default, name: kubernetes}");
    assert_eq!(run_with("check -", own.replace("namespace: policy", "namespace: default")).code, 0);
}

#[test]
fn one_environment_does_not_hide_anothers_fault() {
    let ran = check(&[("dev/all.yaml", SOUND), ("prod/all.yaml", &broken())], &["-o=json"]);
    assert_eq!(found(&ran), ["error no-ready-endpoints ./prod/all.yaml:25"]);
}

#[test]
fn what_kustomize_has_yet_to_build_gives_no_error() {
    let patch = SOUND.replace("name: gate}\n    rules", "name: other}\n    rules");
    let kustomization = ("kustomization.yaml", "patches: [{path: patches/a.yaml}]");
    let ran =
        check(&[kustomization, ("base.yaml", SOUND), ("patches/a.yaml", &patch)], &["--strict"]);
    assert_eq!(ran.code, 0, "{ran:?}");
    let ran = check(&[kustomization, ("base.yaml", &broken())], &["-o=json"]);
    assert_eq!(found(&ran), ["warning no-ready-endpoints ./base.yaml:25"]);
}

#[test]
fn templates_in_a_folder_are_passed_over_and_broken_manifests_are_not() {
    let with = |text: &str| check(&[("a/all.yaml", SOUND), ("b/other.yaml", text)], &["--strict"]);
    let ran = with("apiVersion: example.io/v1\nkind: Plugin\nspec: {{ .Spec }}: [");
    assert!(ran.code == 0 && ran.err.is_empty(), "{ran:?}");
    for template in [SOUND.replace("9443", "{{ .Port }"), SOUND.replace("9443", "'${PORT}'")] {
        let ran = with(&template);
        assert!(ran.code < 2 && ran.err.contains("other.yaml is a template"), "{ran:?}");
    }
    with(&SOUND.replace("9443}", "9443")).assert_failed("not valid YAML");
}

#[test]
fn paths_can_be_excluded() {
    let files = [("all.yaml", SOUND), ("test/data/bad.yaml", &broken())];
    for (pattern, code) in [("data", 0), ("./test/", 0), ("**/b*.yaml", 0), ("/data", 1)] {
        assert_eq!(check(&files, &["--exclude", pattern]).code, code, "{pattern}");
    }
}

#[test]
fn links_are_followed_once_and_those_that_lead_nowhere_are_left_out() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    for name in ["repository", "elsewhere"] {
        fs::create_dir(path(name)).unwrap();
    }
    fs::write(path("elsewhere/all.yaml"), broken()).unwrap();
    for (link, target) in
        [("one", "../elsewhere"), ("two", "../elsewhere"), ("loop", "."), ("gone.yaml", "nowhere")]
    {
        std::os::unix::fs::symlink(target, path("repository").join(link)).unwrap();
    }
    let ran = finish(command(&["check", ".", "-o", "json"]).current_dir(path("repository")), "");
    let findings = found(&ran);
    assert_eq!((ran.code, findings.len()), (1, 1), "{findings:?}");
    assert!(findings[0].contains("one/all.yaml"), "{findings:?}");
}

#[test]
fn findings_can_be_accepted_and_are_then_counted() {
    let code = |accept: &str| run_with(&format!("check - --accept {accept}"), broken());
    assert!(code("no-ready-endpoints").out.contains("nothing found, 1 accepted"));
    assert_eq!(code("no-ready-endpoints:gate").code, 0);
    assert_eq!(code("no-ready-endpoints:other").code, 1);
    code("no-endpoints").assert_failed("no such code");
    let annotated =
        "kind: Service\nmetadata: {annotations: {probelight/accept: no-ready-endpoints}, ";
    assert_eq!(
        run_with("check -", broken().replace("kind: Service\nmetadata: {", annotated)).code,
        0
    );
}

#[test]
fn an_annotation_for_github_is_one_line_whatever_the_manifest_holds() {
    let manifest = SOUND.replace(SELECTOR, r#"  selector: {app: "5%\n::stop-commands::x"}"#);
    let ran = check(&[("a,b.yaml", &manifest)], &["--github"]);
    let start = "::error file=a%2Cb.yaml,line=25,title=no-ready-endpoints on ";
    assert!(ran.out.starts_with(start) && ran.out.contains("app=5%25"), "{ran:?}");
    assert_eq!((ran.code, ran.out.lines().count()), (1, 2), "{ran:?}");
}

#[test]
fn a_workload_that_cannot_be_read_makes_no_false_error_of_its_service() {
    let mistyped = "metadata: {annotations: {probelight/accept: no-such}, name: gate,";
    for (good, bad) in
        [("metadata: {name: gate,", mistyped), ("containerPort: 9443", "containerPort: high")]
    {
        let ran = check(&[("a.yaml", &SOUND.replacen(good, bad, 1))], &["--github"]);
        let errors: Vec<_> = ran.out.lines().filter(|it| it.starts_with("::error")).collect();
        assert!(matches!(errors[..], [only] if only.contains("gate is malformed")), "{ran:?}");
    }
}
