//! `cargo xtask dist`: the files of a release, for the architecture of this machine.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo::{self, Profile};
use crate::image::{self, Image};
use crate::process::Run;
use crate::{downloads, files, manifests, paths, progress, setup};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// `repository` is where the image will be published, and `url` where the other files will be.
pub fn run(profile: Profile, repository: Option<&str>, url: Option<&str>) -> Result<()> {
    setup::ensure(&[setup::HELM])?;
    cargo::build(&cargo::PRODUCT, profile)?;
    let (output, scratch) = (paths::target().join("dist"), paths::target().join("dist-scratch"));
    files::empty_folder(&output)?;
    files::empty_folder(&scratch)?;
    let name = format!("probelight-{VERSION}-linux-{}", paths::architecture());
    progress::step("packing the programs", || pack_programs(profile, &name, &scratch, &output))?;
    let cli = scratch.join(&name).join("probelight");
    downloads::pack_cli(&format!("linux-{}", paths::architecture()), &cli, &output)?;
    Image::Product(profile).pack()?;
    let image = output.join(format!("probelight-image-{VERSION}-{}.tar.gz", paths::architecture()));
    let mut gzip = Command::new("gzip");
    gzip.stdin(File::open(Image::Product(profile).archive())?)
        .stdout(File::create(image)?)
        .run()?;
    pack_chart(repository, &scratch, &output)?;
    files::remove(&scratch)?;
    downloads::index(&output, url)
}

fn pack_programs(profile: Profile, name: &str, scratch: &Path, output: &Path) -> Result<()> {
    let folder = scratch.join(name);
    files::symlink("probelight", &folder.join("kubectl-probelight"))?;
    for program in cargo::PRODUCT {
        let built = profile.programs().join(program);
        Command::new("strip").arg("-o").args([folder.join(program), built]).read()?;
    }
    for shell in ["bash", "zsh", "fish"] {
        let script = Command::new(folder.join("probelight")).args(["completions", shell]).read()?;
        files::write(folder.join(format!("completions/probelight.{shell}")), script)?;
    }
    files::copy(&paths::root().join(downloads::K9S_PLUGINS), &folder.join("k9s-plugins.yaml"))?;
    for text in ["README.md", "LICENSE-APACHE", "LICENSE-MIT", "agent-ebpf/LICENSE-GPL2"] {
        let file_name = Path::new(text).file_name().unwrap_or_default();
        files::copy(&paths::root().join(text), &folder.join(file_name))?;
    }
    image::tar(scratch, &output.join(format!("{name}.tar.gz"))).args(["--gzip", name]).run()
}

fn pack_chart(repository: Option<&str>, scratch: &Path, output: &Path) -> Result<()> {
    let chart = scratch.join("probelight");
    Command::new("cp").arg("-R").arg(paths::chart()).arg(&chart).run()?;
    if let Some(repository) = repository {
        let values = chart.join("values.yaml");
        files::write(&values, with_published_image(&files::read(&values)?, repository)?)?;
    }
    let mut package = Command::new(paths::tool("helm"));
    package.arg("package").arg(&chart).arg("--destination").arg(output).read()?;
    files::write(output.join("probelight.yaml"), manifests::render(&chart)?)
}

/// Edits the text, since the comments in it are the chart's reference.
fn with_published_image(values: &str, repository: &str) -> Result<String> {
    let (local_repository, local_tag) = ("  repository: probelight\n", "  tag: dev\n");
    let is_local = values.contains(local_repository) && values.contains(local_tag);
    ensure!(is_local, "values.yaml does not name the image probelight:dev");
    let values = values.replace(local_repository, &format!("  repository: {repository:?}\n"));
    // `helm upgrade --reuse-values` would keep a version written here.
    Ok(values.replace(local_tag, "  tag: \"\"\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_released_chart_names_the_published_image_and_no_tag() {
        let values = files::read(paths::chart().join("values.yaml")).unwrap();
        let released = with_published_image(&values, "registry.example/probelight").unwrap();
        for line in ["  repository: \"registry.example/probelight\"\n", "  tag: \"\"\n"] {
            assert!(released.contains(line), "{released}");
        }
    }
}
