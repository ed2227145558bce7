//! Container images, made without a container engine: one layer in a `docker save` archive.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cargo::{self, Profile};
use crate::process::Run;
use crate::rootfs::Rootfs;
use crate::{files, paths, progress, released};

#[derive(Clone, Copy, PartialEq)]
pub enum Image {
    Product(Profile),
    Released,
    Workload,
    Pause,
}

/// What is known of a packed image without opening it.
pub struct Digests {
    pub image: String,
    programs: Value,
}

impl Digests {
    pub fn program(&self, name: &str) -> &str {
        self.programs[name].as_str().unwrap_or_default()
    }
}

impl Image {
    pub fn tag(self) -> &'static str {
        match self {
            Self::Product(_) => "probelight:dev",
            Self::Released => "probelight:released",
            Self::Workload => "lab.local/workload:1",
            Self::Pause => "lab.local/pause:1",
        }
    }

    fn folder(self) -> PathBuf {
        paths::target().join("images").join(match self {
            Self::Product(Profile::Release) => "probelight-release",
            Self::Product(Profile::Dev) => "probelight-dev",
            Self::Released => "probelight-released",
            Self::Workload => "workload",
            Self::Pause => "pause",
        })
    }

    pub fn archive(self) -> PathBuf {
        self.folder().join("image.tar")
    }

    fn programs(self) -> Vec<PathBuf> {
        match self {
            Self::Product(profile) => {
                cargo::PRODUCT.map(|name| profile.programs().join(name)).into()
            }
            Self::Released => cargo::PRODUCT.map(|name| released::programs().join(name)).into(),
            Self::Workload => vec![paths::dev_programs().join(cargo::WORKLOAD)],
            Self::Pause => Vec::new(),
        }
    }

    fn settings(self) -> Value {
        let path = ["PATH=/usr/local/bin:/bin"];
        match self {
            Self::Product(_) | Self::Released => {
                json!({"Env": path, "Cmd": ["probelight"], "User": "65532:65532"})
            }
            Self::Workload => {
                json!({"Env": path, "Entrypoint": ["/usr/local/bin/probelight-workload"]})
            }
            Self::Pause => json!({"Env": path, "Entrypoint": ["sleep", "2147483647"]}),
        }
    }

    pub fn is_built(self) -> bool {
        self.programs().iter().all(|program| program.exists())
    }

    pub fn digests(self) -> Result<Digests> {
        let record = self.record()?;
        let image = record["image"].as_str().context("the image's record is damaged")?.to_owned();
        Ok(Digests { image, programs: record["programs"].clone() })
    }

    fn record(self) -> Result<Value> {
        Ok(serde_json::from_str(&files::read(self.folder().join("record.json"))?)?)
    }

    /// Packs the programs as they were last built, unless the archive already holds them.
    pub fn pack(self) -> Result<()> {
        let _lock = files::lock(&self.folder())?;
        let mut inputs = format!("{} {}", self.tag(), self.settings());
        for program in self.programs() {
            ensure!(program.exists(), "{} has not been built", program.display());
            inputs += &format!(" {:?}", program.metadata()?.modified()?);
        }
        if self.archive().exists() && self.record().is_ok_and(|record| record["inputs"] == inputs) {
            return Ok(());
        }
        progress::step(&format!("packing {}", self.tag()), || {
            let scratch = self.folder().join("scratch");
            let rootfs = Rootfs::new(scratch.join("rootfs"))?;
            let programs = self.fill(&rootfs)?;
            let image = write_archive(&rootfs, &[(self.tag().into(), self.settings())], &scratch)?;
            std::fs::rename(scratch.join("image.tar"), self.archive())?;
            let record = json!({"inputs": inputs, "image": image, "programs": programs});
            files::write(self.folder().join("record.json"), record.to_string())?;
            files::remove(&scratch)
        })
    }

    /// Returns the digest of each of our programs.
    fn fill(self, rootfs: &Rootfs) -> Result<Value> {
        let mut digests = json!({});
        for program in self.programs() {
            let name = program.file_name().unwrap_or_default().to_string_lossy();
            let inside = format!("/usr/local/bin/{name}");
            rootfs.add_stripped(&program, &inside)?;
            digests[&*name] = files::sha256(&rootfs.path(inside))?.into();
        }
        if matches!(self, Self::Workload | Self::Pause) {
            rootfs.add_busybox()?;
        }
        Ok(digests)
    }
}

/// Writes `image.tar` in `scratch`, with an image for each tag and its settings. They share their one
/// layer. Returns the ID of the last.
pub fn write_archive(
    rootfs: &Rootfs,
    images: &[(String, Value)],
    scratch: &Path,
) -> Result<String> {
    let layer = scratch.join("layer.tar");
    tar(&rootfs.folder, &layer).arg(".").read()?;
    let layers =
        json!({"type": "layers", "diff_ids": [format!("sha256:{}", files::sha256(&layer)?)]});
    let (mut manifest, mut configs, mut id) = (Vec::new(), Vec::new(), String::new());
    for (index, (tag, settings)) in images.iter().enumerate() {
        let name = format!("config-{index}.json");
        let config = json!({
            "architecture": paths::architecture(), "os": "linux", "config": settings, "rootfs": layers,
        });
        files::write(scratch.join(&name), config.to_string())?;
        id = format!("sha256:{}", files::sha256(&scratch.join(&name))?);
        manifest.push(json!({"Config": name, "RepoTags": [tag], "Layers": ["layer.tar"]}));
        configs.push(name);
    }
    files::write(scratch.join("manifest.json"), json!(manifest).to_string())?;
    let mut pack = tar(scratch, &scratch.join("image.tar"));
    pack.arg("manifest.json").args(configs).arg("layer.tar").read()?;
    Ok(id)
}

/// A tar command whose output depends on the files' contents, not on who packs them or when.
pub fn tar(folder: &Path, output: &Path) -> Command {
    let mut command = Command::new("tar");
    command.args(["--sort=name", "--mtime=@1", "--owner=0", "--group=0", "--numeric-owner"]);
    command.args(["--mode=a+rX", "--force-local", "-C"]).arg(folder).arg("-cf").arg(output);
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id_of_image_holding(content: &str) -> String {
        let scratch = tempfile::tempdir().unwrap();
        let rootfs = Rootfs::new(scratch.path().join("rootfs")).unwrap();
        files::write(rootfs.path("/etc/greeting"), content).unwrap();
        write_archive(&rootfs, &[("test:1".into(), json!({}))], scratch.path()).unwrap()
    }

    #[test]
    fn an_image_id_depends_on_the_content_alone() {
        assert_eq!(id_of_image_holding("hello"), id_of_image_holding("hello"));
        assert_ne!(id_of_image_holding("hello"), id_of_image_holding("goodbye"));
    }
}
