//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::{Args, Parser};

use crate::bench::Bench;
use crate::cargo::{self, Profile};
use crate::checks::Test;
use crate::image::Image;
use crate::lab::{self, Lab, node::Node};
use crate::matrix::Matrix;
use crate::process::{self, Run, in_parallel};
use crate::programs::{self, Bundle};
use crate::{dist, files, manifests, paths, progress, setup, vm};

const VM_KERNEL: &str = setup::kernels::USUAL.name;

/// Builds, tries out and tests probelight
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
pub enum Task {
    /// Set up, start the lab, install probelight, stage an incident and explain it
    Demo {
        #[command(flatten)]
        options: LabOptions,
        /// The scenario to play; `cargo xtask scenario --list` names them
        #[arg(default_value = "founding-4")]
        name: String,
    },
    /// Set up, then run every check that CI runs
    Test(Test),
    /// Measure release builds: the cost on a node, and what one aggregator holds
    Bench(Bench),
    /// Fetch the tools that are not on PATH into target/tools
    Setup,
    /// Run scenarios on the lab, starting one for the purpose if none is up
    Scenario {
        /// List the scenarios
        #[arg(long, exclusive = true)]
        list: bool,
        #[command(flatten)]
        options: LabOptions,
        /// Scenario names, `--all` or `--ci`, and any other flags of `probelight-e2e run`
        #[arg(required_unless_present = "list", trailing_var_arg = true)]
        #[arg(allow_hyphen_values = true)]
        scenarios: Vec<String>,
    },
    /// Play seeded faults in a shop of real programs, and score what probelight said
    Gameday {
        #[command(flatten)]
        options: LabOptions,
        /// Decides the faults and their order
        #[arg(long, default_value_t = 1)]
        seed: u64,
        /// How many faults to play
        #[arg(long, default_value_t = 20)]
        faults: usize,
        /// Save the day in testing/e2e/gameday, for the replay test
        #[arg(long)]
        record: bool,
    },
    /// Run scenarios and kernel tests on other clusters and machines than CI does
    Matrix(Matrix),
    /// Work with the lab, a real two-node cluster on this machine
    #[command(subcommand)]
    Lab(Lab),
    /// Run a command in a cgroup-v2-only VM that has `xtask` and the programs as last built
    Vm {
        /// A series of Debian's, or the path of any kernel image
        #[arg(long, default_value = VM_KERNEL)]
        kernel: String,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Build the image probelight:dev, for `ctr images import` or `docker load`
    Image {
        /// The archive to write
        #[arg(long, short)]
        output: PathBuf,
        #[command(flatten)]
        build: Build,
    },
    /// Build the files of a release in target/dist
    Dist {
        /// Where the image will be published, for the chart and the manifests to name
        #[arg(long, value_name = "REPOSITORY")]
        image: Option<String>,
        /// Where the archives will be published, for the installers and the krew manifest to name
        #[arg(long)]
        url: Option<String>,
        #[command(flatten)]
        build: Build,
    },
    /// Join what several machines have built into one release in target/dist
    Gather {
        /// Holds a folder for each build: a copy of target/dist, or cli-OS-ARCH with the CLI alone
        folder: PathBuf,
        /// Where the files will be published
        #[arg(long)]
        url: Option<String>,
    },
    /// Render deploy/probelight.yaml from the chart
    Manifests,
    #[command(hide = true)]
    NodeInit { node: Node },
}

#[derive(Args)]
pub struct Build {
    /// Pack dev builds, which are quicker to make
    #[arg(long)]
    dev: bool,
}

impl Build {
    fn profile(&self) -> Profile {
        if self.dev { Profile::Dev } else { Profile::Release }
    }
}

#[derive(Args)]
pub struct LabOptions {
    /// Leave the lab up afterwards
    #[arg(long)]
    keep: bool,
    /// Take the programs as they were last built
    #[arg(long)]
    no_build: bool,
    /// Put the lab in a cgroup-v2-only VM; slow without KVM
    #[arg(long, conflicts_with = "keep")]
    vm: bool,
}

impl Task {
    pub fn run(self) -> Result<()> {
        // Noted before any build can replace this program's file.
        paths::xtask();
        match self {
            Self::Demo { name, options } => {
                let keep = options.keep.then(|| "--keep".to_owned());
                options.play("demo", "demo", &Vec::from_iter([name].into_iter().chain(keep)))
            }
            Self::Test(test) => test.run(),
            Self::Bench(bench) => bench.run(),
            Self::Setup => setup::everything().map(|()| progress::say("the tools are ready")),
            Self::Scenario { list: true, .. } => {
                cargo::build(&[cargo::RUNNER], Profile::Dev)?;
                Command::new(paths::dev_programs().join(cargo::RUNNER)).arg("list").run()
            }
            Self::Scenario { scenarios, options, .. } => {
                options.play("scenario", "run", &scenarios)
            }
            Self::Gameday { options, seed, faults, record } => {
                anyhow::ensure!(!options.vm, "a game day does not run in a VM");
                [Bundle::Debian, Bundle::CondaForge].into_iter().try_for_each(Bundle::pack)?;
                let mut flags = vec![format!("--seed={seed}"), format!("--faults={faults}")];
                flags.extend(record.then(|| "--record".into()));
                options.play("gameday", "gameday", &flags)
            }
            Self::Matrix(matrix) => matrix.run(),
            Self::Lab(command) => command.run(),
            Self::Vm { kernel, command } => {
                process::catch_interrupts()?;
                vm::lab::run(&kernel, &command)
            }
            Self::Image { output, build } => {
                let image = Image::Product(build.profile());
                cargo::build(&cargo::PRODUCT, build.profile())?;
                image.pack()?;
                files::copy(&image.archive(), &output)?;
                progress::say(format!("wrote {} to {}", image.tag(), output.display()));
                Ok(())
            }
            Self::Dist { image, url, build } => {
                dist::run(build.profile(), image.as_deref(), url.as_deref())
            }
            Self::Gather { folder, url } => crate::downloads::gather(&folder, url.as_deref()),
            Self::Manifests => manifests::write(),
            Self::NodeInit { node } => lab::init::run(node),
        }
    }
}

impl LabOptions {
    fn play(&self, task: &str, runner_verb: &str, arguments: &[String]) -> Result<()> {
        process::catch_interrupts()?;
        if !self.no_build {
            let tools = if task == "demo" {
                || setup::ensure(setup::LAB)
            } else {
                || {
                    setup::ensure(setup::MONITORING)?;
                    programs::for_scenarios(&[
                        Bundle::Debian,
                        Bundle::CondaForge,
                        Bundle::Java,
                        Bundle::Kopf,
                    ])
                }
            };
            let jobs: [fn() -> Result<()>; 2] = [tools, cargo::build_for_scenarios];
            in_parallel(&jobs, |job| job())?;
        }
        let after = |words: &[&str]| -> Vec<String> {
            words.iter().map(|word| (*word).to_owned()).chain(arguments.iter().cloned()).collect()
        };
        if self.vm {
            return vm::lab::run(VM_KERNEL, &after(&["xtask", task, "--no-build"]));
        }
        lab::play(&after(&[runner_verb]), self.keep)
    }
}
