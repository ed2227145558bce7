//! The projects' own release downloads, each checked against its published SHA-256.

use std::env::consts::ARCH;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::{CARGO_DENY_VERSION, GRPCURL_VERSION, HELM_VERSION, KUBERNETES_VERSION, Source, Tool};
use crate::process::Run;
use crate::{files, paths, progress};

struct Release {
    url: String,
    checksums_url: String,
    /// The program's place in the archive, if the download is one.
    member: Option<String>,
}

pub fn install(tools: &[Tool]) -> Result<()> {
    for tool in tools {
        let release = release_of(tool)?;
        progress::step(&format!("fetching {}", release.url), || {
            fetch(&release, &paths::tools().join("download"), &paths::tool(tool.name))
        })?;
    }
    Ok(())
}

fn release_of(tool: &Tool) -> Result<Release> {
    let (name, arch) = (tool.name, paths::architecture());
    Ok(match tool.source {
        Source::Kubernetes(_) => {
            let url =
                format!("https://dl.k8s.io/release/v{KUBERNETES_VERSION}/bin/linux/{arch}/{name}");
            Release { checksums_url: format!("{url}.sha256"), url, member: None }
        }
        Source::Helm => {
            let url = format!("https://get.helm.sh/helm-v{HELM_VERSION}-linux-{arch}.tar.gz");
            let member = Some(format!("linux-{arch}/helm"));
            Release { checksums_url: format!("{url}.sha256sum"), url, member }
        }
        Source::Grpcurl => {
            let releases = "https://github.com/fullstorydev/grpcurl/releases/download";
            let stem = format!("{releases}/v{GRPCURL_VERSION}/grpcurl_{GRPCURL_VERSION}");
            let arch = if arch == "amd64" { "x86_64" } else { arch };
            Release {
                url: format!("{stem}_linux_{arch}.tar.gz"),
                checksums_url: format!("{stem}_checksums.txt"),
                member: Some(name.to_owned()),
            }
        }
        Source::CargoDeny => {
            let releases = "https://github.com/EmbarkStudios/cargo-deny/releases/download";
            let stem = format!("cargo-deny-{CARGO_DENY_VERSION}-{ARCH}-unknown-linux-musl");
            let url = format!("{releases}/{CARGO_DENY_VERSION}/{stem}.tar.gz");
            let member = Some(format!("{stem}/{name}"));
            Release { checksums_url: format!("{url}.sha256"), url, member }
        }
        Source::Debian(_) => bail!("{name} comes from a Debian package"),
    })
}

fn fetch(release: &Release, scratch: &Path, destination: &Path) -> Result<()> {
    files::empty_folder(scratch)?;
    let file_name = release.url.rsplit('/').next().unwrap_or_default();
    let download = scratch.join("download");
    let checksums = curl(&release.checksums_url).read()?;
    let expected = checksum_of(file_name, &checksums)
        .with_context(|| format!("{} has no checksum for {file_name}", release.checksums_url))?;
    curl(&release.url).arg("--output").arg(&download).read()?;
    let actual = files::sha256(&download)?;
    ensure!(actual == expected, "{file_name} has SHA-256 {actual}, not the published {expected}");
    let program = match &release.member {
        Some(member) => {
            Command::new("tar").args(["-xzf", "download", member]).current_dir(scratch).read()?;
            scratch.join(member)
        }
        None => download,
    };
    files::set_mode(&program, 0o755)?;
    std::fs::rename(program, destination)?;
    files::remove(scratch)
}

fn curl(url: &str) -> Command {
    let mut command = Command::new("curl");
    command.args(["--fail", "--silent", "--show-error", "--location", "--retry", "3", url]);
    command
}

/// Reads a bare digest, or a list in the form that `sha256sum` prints.
fn checksum_of<'a>(file_name: &str, checksums: &'a str) -> Option<&'a str> {
    checksums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let digest = words.next().filter(|digest| digest.len() == 64)?;
        words.next().is_none_or(|name| name.trim_start_matches('*') == file_name).then_some(digest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn local_release(folder: &Path, file: &str, checksums: &str, member: Option<&str>) -> Release {
        files::write(folder.join("sums"), checksums).unwrap();
        Release {
            url: format!("file://{}/{file}", folder.display()),
            checksums_url: format!("file://{}/sums", folder.display()),
            member: member.map(str::to_owned),
        }
    }

    #[test]
    fn a_program_is_taken_from_an_archive_named_in_a_list_of_checksums() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = temporary.path();
        files::write(folder.join("linux/tool"), "#!/bin/sh\necho works\n").unwrap();
        Command::new("tar").args(["-czf", "t.tgz", "linux"]).current_dir(folder).run().unwrap();
        let digest = files::sha256(&folder.join("t.tgz")).unwrap();
        let checksums = format!("{}  other.tgz\n{digest}  t.tgz\n", "0".repeat(64));
        let release = local_release(folder, "t.tgz", &checksums, Some("linux/tool"));
        fetch(&release, &folder.join("scratch"), &folder.join("tool")).unwrap();
        assert_eq!(Command::new(folder.join("tool")).read().unwrap(), "works\n");
    }

    #[test]
    fn a_download_that_differs_from_its_checksum_is_not_installed() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = temporary.path();
        files::write(folder.join("kubelet"), "cut off").unwrap();
        let release = local_release(folder, "kubelet", &"a".repeat(64), None);
        let error = fetch(&release, &folder.join("scratch"), &folder.join("out")).unwrap_err();
        assert!(error.to_string().contains("not the published"), "{error}");
        assert!(!folder.join("out").exists());
    }

    #[test]
    fn an_error_page_is_not_a_checksum() {
        assert_eq!(checksum_of("kubelet", "<html>\nNot found\n</html>"), None);
    }
}
