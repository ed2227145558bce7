//! Runs a kubeconfig's credential plugin, by the protocol `client.authentication.k8s.io`.

use std::{
    io::{self, IsTerminal as _},
    process::Stdio,
};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use hyper::header::HeaderValue;
use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::{io::AsyncReadExt as _, process::Command};

use crate::output::HINT;

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// The `status` of an `ExecCredential`: a token, a certificate with its key in PEM, or both.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Issued {
    pub(super) token: Option<String>,
    pub(super) client_certificate_data: Option<String>,
    pub(super) client_key_data: Option<String>,
    pub(super) expiration_timestamp: Option<Timestamp>,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Issued,
}

pub(super) async fn run(plugin: &ExecConfig) -> Result<Issued> {
    let program = plugin.command.as_ref().context("the credential plugin has no command")?;
    let issued = async { parse(&output_of(program, plugin).await?) }.await;
    issued.with_context(|| format!("cannot get credentials from the plugin {program}"))
}

async fn output_of(program: &str, plugin: &ExecConfig) -> Result<Vec<u8>> {
    let has_terminal = io::stdin().is_terminal();
    let is_interactive = match plugin.interactive_mode {
        Some(ExecInteractiveMode::Never) => false,
        Some(ExecInteractiveMode::Always) if !has_terminal => {
            bail!("its interactiveMode is Always, and stdin is not a terminal")
        }
        _ => has_terminal,
    };
    let mut request = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": is_interactive},
    });
    if let Some(cluster) = &plugin.cluster {
        request["spec"]["cluster"] = serde_json::to_value(cluster)?;
    }
    let variables = plugin.env.iter().flatten();
    let started = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables.filter_map(|variable| variable.get("name").zip(variable.get("value"))))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let mut child = started.map_err(|error| match &plugin.install_hint {
        Some(hint) if error.kind() == io::ErrorKind::NotFound => {
            anyhow!("{error}{HINT}{}", Vec::from_iter(hint.split_whitespace()).join(" "))
        }
        _ => error.into(),
    })?;

    let mut output = Vec::new();
    let stdout = child.stdout.take().context("it has no stdout")?;
    stdout.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await?;
    ensure!(output.len() as u64 <= MAX_OUTPUT_BYTES, "it printed more than 1 MiB");
    let status = child.wait().await?;
    ensure!(status.success(), "it ended with {status}");
    Ok(output)
}

/// kubectl takes YAML as well as JSON.
fn parse(output: &[u8]) -> Result<Issued> {
    // The parser's own error would quote the output, and with it the token.
    let ExecCredential { status: mut issued } = serde_saphyr::from_slice(output)
        .map_err(|_| anyhow!("it did not print an ExecCredential with a status"))?;
    let Issued { token, client_certificate_data: certificate, client_key_data: key, .. } =
        &mut issued;
    for field in [&mut *token, &mut *certificate, &mut *key] {
        field.take_if(|text| text.is_empty());
    }
    ensure!(certificate.is_some() == key.is_some(), "it gave only one of a certificate and a key");
    ensure!(token.is_some() || key.is_some(), "it gave neither a token nor a certificate");
    ensure!(
        token.iter().all(|token| HeaderValue::from_str(token).is_ok()),
        "its token holds characters that no token has"
    );
    Ok(issued)
}
