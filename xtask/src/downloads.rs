//! The CLI's archives, and the files that lead to them: the installers, the krew manifest and the checksums.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::process::Run;
use crate::{files, image, paths};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const KREW_MANIFEST: &str = "probelight-krew.yaml";
const INSTALLERS: [&str; 2] = ["install.sh", "install.ps1"];
pub const K9S_PLUGINS: &str = "deploy/k9s/plugins.yaml";

fn program_name(platform: &str) -> &'static str {
    if platform.starts_with("windows-") { "probelight.exe" } else { "probelight" }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// `platform` is such as "darwin-arm64". The archive holds no link, since krew would refuse it.
pub fn pack_cli(platform: &str, program: &Path, output: &Path) -> Result<()> {
    let (folder, name) = (output.join(platform), program_name(platform));
    files::copy(program, &folder.join(name))?;
    files::set_mode(&folder.join(name), 0o755)?;
    let texts = ["LICENSE-APACHE", "LICENSE-MIT", "k9s-plugins.yaml"];
    for (from, to) in ["LICENSE-APACHE", "LICENSE-MIT", K9S_PLUGINS].into_iter().zip(texts) {
        files::copy(&paths::root().join(from), &folder.join(to))?;
    }
    let archive = output.join(format!("probelight-{VERSION}-{platform}-cli.tar.gz"));
    image::tar(&folder, &archive).args(["--gzip", name]).args(texts).run()?;
    files::remove(&folder)
}

pub fn gather(builds: &Path, url: Option<&str>) -> Result<()> {
    let output = paths::target().join("dist");
    let builds = files::list(builds);
    ensure!(!builds.is_empty(), "that folder holds no build");
    files::empty_folder(&output)?;
    for build in builds {
        if let Some(platform) = file_name(&build).strip_prefix("cli-") {
            pack_cli(platform, &build.join(program_name(platform)), &output)?;
            continue;
        }
        for line in files::read(build.join("SHA256SUMS"))?.lines() {
            let (sum, name) = line.split_once("  ").context("SHA256SUMS is malformed")?;
            ensure!(
                files::sha256(&build.join(name))? == sum,
                "{name} has changed since it was built"
            );
            files::copy(&build.join(name), &output.join(name))?;
        }
    }
    index(&output, url)
}

/// `url` is where the files of this folder will be published.
pub fn index(output: &Path, url: Option<&str>) -> Result<()> {
    let url = url.map(|url| url.trim_end_matches('/'));
    ensure!(!url.is_some_and(|url| url.contains(['\'', '\n'])), "the URL cannot stand in a script");
    files::write(output.join(KREW_MANIFEST), format!("{:#}\n", krew_manifest(output, url)?))?;
    for name in INSTALLERS {
        let script = files::read(paths::root().join("deploy/install").join(name))?;
        let script = script.replace("@VERSION@", VERSION).replace("@URL@", url.unwrap_or_default());
        files::write_script(&output.join(name), &script)?;
    }
    let mut sums = String::new();
    for file in files::list(output) {
        sums += &format!("{}  {}\n", files::sha256(&file)?, file_name(&file));
    }
    files::write(output.join("SHA256SUMS"), sums)?;
    files::list(output).iter().for_each(|file| println!("{}", file.display()));
    Ok(())
}

fn krew_manifest(output: &Path, url: Option<&str>) -> Result<Value> {
    let mut platforms = Vec::new();
    for archive in files::list(output) {
        let name = file_name(&archive);
        let platform = name.strip_prefix(&format!("probelight-{VERSION}-"));
        let Some(platform) = platform.and_then(|it| it.strip_suffix("-cli.tar.gz")) else {
            continue;
        };
        let (os, arch) = platform.split_once('-').context("a platform is OS-ARCH")?;
        platforms.push(json!({
            "selector": {"matchLabels": {"os": os, "arch": arch}},
            "uri": url.map_or(name.clone(), |url| format!("{url}/{name}")),
            "sha256": files::sha256(&archive)?,
            "bin": program_name(platform),
        }));
    }
    Ok(json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "probelight"},
        "spec": {
            "version": format!("v{VERSION}"),
            "shortDescription": "Says why a probe, pod or webhook call failed",
            "platforms": platforms,
        },
    }))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn the_installer_takes_the_archive_of_its_machine_unless_that_was_changed() -> Result<()> {
        let folder = paths::target().join("tmp/downloads");
        files::empty_folder(&folder)?;
        let (program, output, bin) =
            (folder.join("program"), folder.join("dist"), folder.join("my bin"));
        let own = format!("linux-{}", paths::architecture());
        for platform in [&own, "darwin-arm64", "windows-amd64"] {
            files::write(&program, format!("#!/bin/sh\necho {platform}\n"))?;
            pack_cli(platform, &program, &output)?;
        }
        index(&output, Some(&format!("file://{}/", output.display())))?;
        let manifest: Value = serde_json::from_str(&files::read(output.join(KREW_MANIFEST))?)?;
        assert_eq!(manifest["spec"]["platforms"][2]["bin"], "probelight.exe");

        let install = || Command::new(output.join("install.sh")).arg(&bin).read();
        install()?;
        assert_eq!(Command::new(bin.join("kubectl-probelight")).read()?.trim(), own);
        pack_cli(&own, &program, &output)?;
        assert!(format!("{:#}", install().err().context("it was installed")?).contains("checksum"));
        Ok(())
    }
}
