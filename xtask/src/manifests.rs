//! The plain manifests, rendered from the chart.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::process::Run;
use crate::{files, paths, setup};

const HEAD: &str = "\
# Rendered from the Helm chart by `cargo xtask manifests`; change the chart, not this file.
# The history is on a volume of the default StorageClass. With no such class, name one in the claim.
apiVersion: v1
kind: Namespace
metadata:
  name: probelight
  labels:
    pod-security.kubernetes.io/enforce: privileged
";

fn path() -> PathBuf {
    paths::root().join("deploy/probelight.yaml")
}

pub fn render_chart(chart: &Path, values: &str) -> Result<String> {
    setup::ensure(&[setup::HELM])?;
    Command::new(paths::tool("helm"))
        .args(["template", "probelight", "--namespace", "probelight", "--set", values])
        .args(["--kube-version", setup::KUBERNETES_VERSION])
        .arg(chart)
        .read()
}

pub fn render(chart: &Path) -> Result<String> {
    let rendered = render_chart(chart, "")?;
    // Versions of Helm differ in their blank lines.
    let lines = rendered.lines().filter(|line| !line.is_empty() && !line.starts_with("# Source:"));
    Ok(lines.fold(HEAD.to_owned(), |text, line| text + line + "\n"))
}

pub fn write() -> Result<()> {
    files::write(path(), render(&paths::chart())?)
}

pub fn check() -> Result<()> {
    let in_step = files::read(path())? == render(&paths::chart())?;
    ensure!(in_step, "deploy/probelight.yaml differs from the chart; run `cargo xtask manifests`");
    Ok(())
}
