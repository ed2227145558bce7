//! Credential plugins and OIDC, as kubectl treats them.

use std::{fs, net::TcpListener, sync::mpsc};

use base64::{
    Engine as _,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use probelight_proto::{Duration, Timestamp};
use rustls::{RootCertStore, pki_types::PrivateKeyDer, server::WebPkiClientVerifier};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::{
    mock::{self, Asked, Reply},
    support::{Ran, command, command_in_terminal, finish, run, run_with},
    without_agent::ERROR,
};

/// Notes what it is told and whether it has a terminal or else what it can read, and prints the next answer.
const SCRIPT: &str = r#"cd "$FOLDER"
echo "$KUBERNETES_EXEC_INFO" >> runs
if [ -t 0 ]; then echo terminal; else cat; fi >> stdin
cat "answer-$(grep -c . runs)" 2>/dev/null || cat answer-1"#;

struct Plugin {
    folder: TempDir,
    mode: &'static str,
}

impl Plugin {
    /// Gives these in turn, and then the first again.
    fn new(statuses: &[Value]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (number, status) in (1..).zip(statuses) {
            let answer = json!({"kind": "ExecCredential", "status": status}).to_string();
            fs::write(folder.path().join(format!("answer-{number}")), answer).unwrap();
        }
        Self { folder, mode: "IfAvailable" }
    }

    fn kubeconfig(&self, cluster: Value) -> NamedTempFile {
        let exec = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "/bin/sh",
            "args": ["-c", SCRIPT],
            "env": [
                {"name": "FOLDER", "value": self.folder.path()},
                {"name": "PATH", "value": std::env::var("PATH").unwrap()},
            ],
            "interactiveMode": self.mode,
            "provideClusterInfo": true,
        });
        mock::kubeconfig(cluster, json!({"exec": exec}))
    }

    fn run(&self, line: &str, stdin: &str, cluster: Value) -> Ran {
        let config = self.kubeconfig(cluster);
        run_with(&format!("{line} --kubeconfig {}", config.path().display()), stdin)
    }

    fn noted(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }

    /// The `spec` that each run was given.
    fn runs(&self) -> Vec<Value> {
        let spec = |line| serde_json::from_str::<Value>(line).unwrap()["spec"].take();
        self.noted("runs").lines().map(spec).collect()
    }
}

fn token(asked: &Asked) -> &str {
    asked.header("authorization").unwrap_or_default().trim_start_matches("Bearer ")
}

fn empty_if(is_accepted: bool) -> Reply {
    if is_accepted { mock::list([]) } else { mock::failure(401, "Unauthorized") }.into()
}

/// A page that leads to another, so that the command goes on.
fn one_more_page() -> Reply {
    (200, json!({"metadata": {"continue": "more"}, "items": []})).into()
}

fn cluster(answer: impl FnMut(Asked) -> Reply + Send + 'static) -> Value {
    json!({"server": mock::serve(None, answer)})
}

#[test]
fn a_plugin_runs_once_for_a_command_and_gets_nothing_of_a_pipe() {
    for line in ["why", "why -"] {
        let plugin = Plugin::new(&[json!({"token": "good"})]);
        let cluster = cluster(|asked| empty_if(token(&asked) == "good"));
        let ran = plugin.run(line, ERROR, cluster.clone());
        assert!(ran.err.contains("Read from the API server"), "{ran:?}");
        assert_eq!(plugin.runs(), [json!({"interactive": false, "cluster": cluster})]);
        assert_eq!(plugin.noted("stdin"), "");
    }
}

#[test]
fn a_plugin_is_interactive_on_a_terminal_unless_the_kubeconfig_says_never() {
    for (mode, is_interactive) in [("IfAvailable", true), ("Always", true), ("Never", false)] {
        let plugin = Plugin { mode, ..Plugin::new(&[json!({"token": "good"})]) };
        let config = plugin.kubeconfig(cluster(|_| empty_if(true)));
        let arguments = ["why", "--kubeconfig", config.path().to_str().unwrap()];
        let ran = finish(&mut command_in_terminal(&arguments), "");
        assert_eq!(plugin.runs()[0]["interactive"], is_interactive, "{ran:?}");
        assert_eq!(plugin.noted("stdin"), if is_interactive { "terminal\n" } else { "" });
    }
    let plugin = Plugin { mode: "Always", ..Plugin::new(&[]) };
    plugin.run("why", "", cluster(|_| empty_if(true))).assert_failed("stdin is not a terminal");
    assert!(plugin.runs().is_empty());
}

#[test]
fn a_token_that_is_no_longer_accepted_is_renewed_once() {
    let plugin = Plugin::new(&[json!({"token": "first"}), json!({"token": "second"})]);
    let mut is_revoked = false;
    let cluster = cluster(move |asked| {
        let good = if std::mem::replace(&mut is_revoked, true) { "second" } else { "first" };
        empty_if(token(&asked) == good)
    });
    let ran = plugin.run("why", "", cluster);
    assert!(ran.out.contains("No open incident"), "{ran:?}");
    assert_eq!(plugin.runs().len(), 2);
}

#[test]
fn a_token_that_was_never_accepted_is_not_asked_for_again() {
    let plugin = Plugin::new(&[json!({"token": "bad"})]);
    plugin.run("why", "", cluster(|_| empty_if(false))).assert_failed("refused your credentials");
    assert_eq!(plugin.runs().len(), 1);
}

#[test]
fn a_certificate_is_renewed_when_it_expires() {
    let make = |name: &str| rcgen::generate_simple_self_signed([name.into()]).unwrap();
    let (own, first, second) = (make("127.0.0.1"), make("first"), make("second"));
    let mut clients = RootCertStore::empty();
    clients.add_parsable_certificates([first.cert.der().clone(), second.cert.der().clone()]);
    let provider = probelight_proto::tls::provider().into();
    let verifier = WebPkiClientVerifier::builder_with_provider(clients.into(), provider);
    let key = PrivateKeyDer::try_from(own.signing_key.serialize_der()).unwrap();
    let tls = probelight_proto::tls::server(rustls::DEFAULT_VERSIONS)
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(vec![own.cert.der().clone()], key)
        .unwrap();

    let renewed = second.cert.der().to_vec();
    let plugin = Plugin::new(&[(first, 2), (second, 3_600)].map(|(made, seconds)| {
        json!({
            "clientCertificateData": made.cert.pem(),
            "clientKeyData": made.signing_key.serialize_pem(),
            "expirationTimestamp": Timestamp::now() + Duration::from_secs(seconds),
        })
    }));
    let server = mock::serve(Some(tls), move |asked| match asked.certificate.unwrap() == renewed {
        true => empty_if(true),
        false => one_more_page(),
    });
    let ca = STANDARD.encode(own.cert.pem());
    let ran = plugin.run("why", "", json!({"server": server, "certificate-authority-data": ca}));
    assert!(ran.out.contains("No open incident"), "{ran:?}");
    assert_eq!(plugin.runs().len(), 2);
}

#[test]
fn a_plugin_that_fails_is_named_and_its_output_is_not_shown() {
    for (status, words) in [
        (json!("secret"), "did not print an ExecCredential"),
        (json!({"token": ""}), "neither a token nor a certificate"),
        (json!({"clientKeyData": "secret"}), "only one of a certificate and a key"),
        (json!({"token": "secret\n"}), "characters that no token has"),
        (json!({"token": "secret".repeat(200_000)}), "more than 1 MiB"),
    ] {
        let ran = Plugin::new(&[status]).run("why", "", cluster(|_| empty_if(true)));
        ran.assert_failed(words);
        assert!(ran.err.contains("/bin/sh") && !ran.err.contains("secret"), "{ran:?}");
    }
    let exec = json!({"command": "/no/such/plugin", "installHint": "Ask\nthe platform team."});
    let config = mock::kubeconfig(cluster(|_| empty_if(true)), json!({"exec": exec}));
    run(&format!("why --kubeconfig {}", config.path().display()))
        .assert_failed("hint: Ask the platform team.");
}

fn id_token(expires_in_seconds: i64) -> String {
    let claims = json!({"exp": Timestamp::now().seconds + expires_in_seconds});
    format!("head.{}.signature", URL_SAFE_NO_PAD.encode(claims.to_string()))
}

fn oidc_user(id_token: &str, issuer: &str) -> Value {
    let config = json!({
        "id-token": id_token, "refresh-token": "works-once", "idp-issuer-url": issuer,
        "client-id": "kubectl", "client-secret": "shared",
    });
    json!({"auth-provider": {"name": "oidc", "config": config}})
}

#[test]
fn an_expired_oidc_token_is_left_for_kubectl_to_renew() {
    let issuer = TcpListener::bind("127.0.0.1:0").unwrap();
    let user = oidc_user(&id_token(-60), &format!("https://{}", issuer.local_addr().unwrap()));
    let (dialled, dials) = mpsc::channel();
    std::thread::spawn(move || issuer.incoming().try_for_each(|_| dialled.send(())));
    let config = mock::kubeconfig(cluster(|_| empty_if(false)), user);
    let ran = run(&format!("why --kubeconfig {}", config.path().display()));
    assert_eq!(dials.try_iter().count(), 0);
    ran.assert_failed("run `kubectl version` once");
}

#[test]
fn a_running_command_takes_up_the_token_that_kubectl_saved() {
    let (old, new) = (id_token(600), id_token(3_600));
    let (config, user) = (NamedTempFile::new().unwrap(), oidc_user(&old, ""));
    let (path, mut is_renewed) = (config.path().to_owned(), false);
    let cluster = cluster(move |asked| {
        if std::mem::replace(&mut is_renewed, true) {
            return empty_if(token(&asked) == new);
        }
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(&old, &new)).unwrap();
        empty_if(token(&asked) == old)
    });
    fs::copy(mock::kubeconfig(cluster, user), &config).unwrap();
    let ran = finish(command(&["why"]).env("KUBECONFIG", config.path()), "");
    assert!(ran.out.contains("No open incident"), "{ran:?}");
}
