//! What a process costs, from `/proc`.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use probelight_rig::aggregator::Rig;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

/// What a BPF program has done while the kernel kept statistics.
#[derive(Clone, Copy)]
pub struct BpfRuns {
    pub time: Duration,
    pub count: u64,
}

/// The number after a name, in a file of `name: number` lines.
fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

impl Process {
    pub fn of(rig: &Rig) -> Result<Self> {
        rig.process.as_ref().and_then(|it| it.id()).map(Self).context("the aggregator has ended")
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Self)
    }

    pub fn read(self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.0);
        fs::read_to_string(&path).with_context(|| format!("reading {path}"))
    }

    /// User and system time, of threads that have ended too.
    pub fn cpu(self) -> Result<Duration> {
        let stat = self.read("stat")?;
        let after_name = stat.rsplit_once(')').context("no name in stat")?.1;
        let ticks = after_name.split_whitespace().skip(11).take(2).map(str::parse::<u64>);
        // Linux shows 100 ticks a second, whatever its own clock does.
        Ok(Duration::from_millis(ticks.sum::<Result<u64, _>>()? * 10))
    }

    /// In bytes: `VmRSS`, its peak `VmHWM`, or a part such as `RssAnon`.
    pub fn memory(self, name: &str) -> Result<u64> {
        Ok(field(&self.read("status")?, name).with_context(|| format!("no {name}"))? << 10)
    }

    pub fn threads(self) -> Option<u64> {
        field(&self.read("status").ok()?, "Threads")
    }

    pub fn traces_system_calls(self) -> bool {
        self.bpf_objects("link_type", "link_id").any(|link| link.contains("sys_exit"))
    }

    /// What the kernel says of each BPF object that it holds and that has this field, once each.
    fn bpf_objects(self, kind: &str, id: &str) -> impl Iterator<Item = String> + use<> {
        let files = fs::read_dir(format!("/proc/{}/fdinfo", self.0)).into_iter().flatten();
        let texts = files.flatten().filter_map(|file| fs::read_to_string(file.path()).ok());
        let objects: HashMap<_, _> = texts
            .filter(|text| text.lines().any(|line| line.starts_with(kind)))
            .map(|text| (field(&text, id), text))
            .collect();
        objects.into_values()
    }

    pub fn bpf_time(self) -> Duration {
        self.bpf_programs().values().map(|runs| runs.time).sum()
    }

    pub fn bpf_programs(self) -> BTreeMap<String, BpfRuns> {
        let own: Vec<_> = self
            .bpf_objects("prog_jited", "prog_id")
            .filter_map(|it| field(&it, "prog_id"))
            .collect();
        let programs = aya::programs::loaded_programs().flatten();
        (programs.filter(|program| own.contains(&program.id().into())))
            .map(|program| {
                let runs = BpfRuns { time: program.run_time(), count: program.run_count() };
                (program.name_as_str().unwrap_or_default().to_owned(), runs)
            })
            .collect()
    }

    pub fn bpf_map_bytes(self) -> u64 {
        self.bpf_objects("map_type", "map_id").filter_map(|text| field(&text, "memlock")).sum()
    }
}

impl BpfRuns {
    pub fn since(self, earlier: Self) -> Self {
        Self { time: self.time - earlier.time, count: self.count - earlier.count }
    }
}

/// Has the kernel keep statistics of BPF programs until the result is dropped.
pub fn keep_bpf_statistics() -> Result<impl Sized> {
    aya::sys::enable_stats(aya::sys::Stats::RunTime).context("turning BPF statistics on")
}

/// A child that is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Result<Self> {
        let program = command.get_program().display().to_string();
        command.spawn().map(Self).with_context(|| format!("starting {program}"))
    }

    pub fn process(&self) -> Process {
        Process(self.0.id())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn wait_until(
    what: &str,
    pause: Duration,
    mut holds: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !holds()? {
        ensure!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(pause);
    }
    Ok(())
}
