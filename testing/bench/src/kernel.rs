//! What the kernel programs cost a connection and a transfer, on a stand-in node.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use clap::value_parser;
use probelight_rig::{
    node::{Actor, TestPod, Tree},
    program,
};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{
    figures::{Samples, heading, row},
    process::{Running, keep_bpf_statistics, wait_until},
};

/// tcpstates sees the whole machine, so it is kept to ports that only the benchmark uses.
const HTTP_PORT: u16 = 28_471;
const UNUSED_PORT: u16 = 28_472;
const SINK_PORT: u16 = 28_473;
const ECHO_PORT: u16 = 28_474;
const TRANSFER_MILLIS: u32 = 100;
/// Transfers are noisier than run-time statistics.
const TRANSFERS_PER_ROUND: u16 = 10;
/// Loading and unloading programs keeps the kernel busy for a moment.
const SETTLING: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Size {
    /// How often the two sides take turns
    #[arg(long, default_value_t = 9, value_parser = value_parser!(u16).range(1..=100))]
    rounds: u16,
    /// Connections in each turn
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(100..=100_000))]
    connections: u32,
}

struct Node {
    kubelet: Actor,
    client: TestPod,
    server: TestPod,
    tree: Tree,
}

/// In microseconds for each connection.
#[derive(Default)]
struct Cost {
    total: Samples,
    /// By program, with how often it ran.
    programs: BTreeMap<String, (Samples, f64)>,
}

pub fn run(size: &Size) -> Result<()> {
    let (mut node, _statistics) = (Node::start()?, keep_bpf_statistics()?);
    connections(&mut node, size)?;
    transfers(&mut node, size)
}

fn connections(node: &mut Node, size: &Size) -> Result<()> {
    let get = |kind| format!("get {}:{HTTP_PORT} {} {kind}", node.server.v4, size.connections);
    let (unrelated, traced) = (get("plainly"), get("as-probe"));
    let measure = |tracer: &Running, dialer: &mut Actor, command: &str, cost: &mut Cost| {
        let before = tracer.process().bpf_programs();
        let answer = dialer.ask(command);
        ensure!(answer == "done", "{command}: {answer}");
        let (mut total, connections) = (0.0, f64::from(size.connections));
        for (name, runs) in tracer.process().bpf_programs() {
            let runs = runs.since(before[&name]);
            let micros = runs.time.as_secs_f64() * 1e6 / connections;
            let (samples, count) = cost.programs.entry(name).or_default();
            samples.add(micros);
            (total, *count) = (total + micros, runs.count as f64 / connections);
        }
        cost.total.add(total);
        Ok(())
    };
    let (mut ours, mut peers) = (<[Cost; 2]>::default(), <[Cost; 2]>::default());
    for _ in 0..size.rounds {
        let agent = node.agent()?;
        measure(&agent, &mut node.client.process, &unrelated, &mut ours[0])?;
        measure(&agent, &mut node.kubelet, &traced, &mut ours[1])?;
        node.check_nothing_was_lost(agent)?;
        measure(&node.peer(UNUSED_PORT)?, &mut node.client.process, &unrelated, &mut peers[0])?;
        measure(&node.peer(HTTP_PORT)?, &mut node.kubelet, &traced, &mut peers[1])?;
    }
    for (what, (ours, peers)) in
        ["an unrelated connection", "an HTTP probe"].iter().zip(ours.iter().zip(&peers))
    {
        heading(&format!("Kernel time for {what}: median (quartiles) of {} rounds", size.rounds));
        for (name, cost) in [("probelight", ours), ("tcpstates", peers)] {
            row(name, format!("{} us", cost.total.spread(2)));
            for (program, (micros, runs)) in cost.programs.iter().filter(|(_, it)| it.1 >= 0.05) {
                row(
                    &format!("  {program}"),
                    format!("{:.2} in {runs:.1} runs", micros.quantile(0.5)),
                );
            }
        }
        row("ratio", ours.total.over(&peers.total).spread(2));
    }
    Ok(())
}

fn transfers(node: &mut Node, size: &Size) -> Result<()> {
    let kinds = [("bulk", SINK_PORT), ("small", ECHO_PORT)];
    let commands =
        kinds.map(|(kind, port)| format!("{kind} {}:{port} {TRANSFER_MILLIS}", node.server.v4));
    let (mut with, mut without) = (<[Samples; 2]>::default(), <[Samples; 2]>::default());
    let (rounds, mut kernel_time) = (size.rounds * TRANSFERS_PER_ROUND, Duration::ZERO);
    for round in 0..rounds {
        for has_agent in [round % 2 == 0, round % 2 == 1] {
            let agent = has_agent.then(|| node.agent()).transpose()?;
            thread::sleep(SETTLING);
            let in_kernel = || agent.as_ref().map_or(Duration::ZERO, |it| it.process().bpf_time());
            let before = in_kernel();
            for (command, rates) in
                commands.iter().zip(if has_agent { &mut with } else { &mut without })
            {
                let answer = node.client.process.ask(command);
                rates.add(
                    answer.parse::<f64>().with_context(|| format!("{command}: {answer}"))? / 1e3,
                );
            }
            kernel_time += in_kernel() - before;
        }
    }
    let names =
        ["Bulk TCP between two pods, in MB/s", "64-byte round trips, in thousands a second"];
    for (name, (with, without)) in names.iter().zip(with.iter().zip(&without)) {
        heading(&format!("{name}: median (quartiles) of {rounds} rounds"));
        row("with the agent", with.spread(1));
        row("without", without.spread(1));
        row("ratio", with.over(without).spread(3));
        row("its median, with 95% confidence", with.over(without).confidence(3));
    }
    let transferring = Duration::from_millis(TRANSFER_MILLIS.into()) * 2 * rounds.into();
    row("our programs' time in all transfers", format!("{kernel_time:.1?} of {transferring:.1?}"));
    Ok(())
}

impl Node {
    fn start() -> Result<Self> {
        let mut tree = Tree::enter();
        let everywhere = sched_getaffinity(None)?;
        // With both ends on one CPU, no figure depends on where the scheduler puts them.
        let mut one = CpuSet::new();
        one.set((0..CpuSet::MAX_CPU).find(|cpu| everywhere.is_set(*cpu)).context("no CPU")?);
        sched_setaffinity(None, &one)?;
        let (kubelet, client, server) =
            (tree.service("kubelet", "kubelet.service"), tree.pod(), tree.pod());
        sched_setaffinity(None, &everywhere)?;

        let mut node = Self { kubelet, client, server, tree };
        fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
        for pod in [&mut node.client, &mut node.server] {
            let gateway = pod.v4.rsplit_once('.').map(|(network, _)| format!("{network}.1"));
            pod.process
                .ask(&format!("run ip route add default via {}", gateway.unwrap_or_default()));
        }
        for (port, manner) in [(HTTP_PORT, "http"), (SINK_PORT, "sink"), (ECHO_PORT, "echo")] {
            node.server.process.ask(&format!("serve 0.0.0.0:{port} {manner}"));
        }
        Ok(node)
    }

    /// The real agent, once it traces.
    fn agent(&self) -> Result<Running> {
        let (folder, mut command) =
            (self.tree.folder.path(), Command::new(program("probelight-agent")));
        command
            .args(["trace", "--for=10m", "--output=json", "--cgroup-root"])
            .arg(&self.tree.cgroups);
        for flag in ["--state-dir", "--pod-logs", "--container-logs"] {
            command.arg(flag).arg(folder);
        }
        self.start_tracer(&mut command, "tracesKubelet")
    }

    /// Reports the connections to one port.
    fn peer(&self, port: u16) -> Result<Running> {
        // It needs tracefs, which is mounted for it alone.
        let script = r#"[ -d /sys/kernel/tracing/events ] || mount -t tracefs none /sys/kernel/tracing
                        exec stdbuf -oL tcpstates --remoteport "$0""#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", script, &port.to_string()]);
        self.start_tracer(&mut command, "SKADDR")
    }

    fn start_tracer(&self, command: &mut Command, first_words: &str) -> Result<Running> {
        let path = self.tree.folder.path().join("output");
        let output = File::create(&path)?;
        let mut tracer = Running::start(
            command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output),
        )?;
        wait_until("the tracer to start", Duration::from_millis(20), || {
            let printed = fs::read_to_string(&path)?;
            ensure!(tracer.0.try_wait()?.is_none(), "the tracer ended: {printed}");
            Ok(printed.contains(first_words))
        })?;
        Ok(tracer)
    }

    /// A full buffer would make a record look cheap.
    fn check_nothing_was_lost(&self, mut agent: Running) -> Result<()> {
        let pid = rustix::process::Pid::from_child(&agent.0);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM)?;
        agent.0.wait()?;
        let printed = fs::read_to_string(self.tree.folder.path().join("output"))?;
        ensure!(!printed.contains("\"gap\""), "the agent lost records: {printed}");
        Ok(())
    }
}
