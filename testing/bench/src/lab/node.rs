//! What the agent costs a full node: healthy, with every probe failing, and beside a flood.

use std::{fs::File, os::fd::AsFd as _, thread, time::Duration};

use anyhow::{Context as _, Result, ensure};
use probelight_proto::v1::{Event, event::Detail};
use probelight_rig::node::{Actor, unified_cgroups};
use rustix::{
    process::{Pid, Signal, kill_process},
    thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space},
};
use serde_json::json;

use super::{Feed, Namespace, Size, follow, harmless_probe, kubectl};
use crate::{
    figures::{heading, mib, row},
    process::{Process, keep_bpf_statistics, wait_until},
};

pub const PODS: usize = 110;
const FLOOD_PER_SECOND: u32 = 20_000;
/// The agent holds repeats back for no longer than this.
const LONGEST_FOLD: Duration = Duration::from_secs(6);
/// The first signal closes the port, and the second opens it again.
const STEPS: [&str; 5] = ["listen 8080", "signal", "close 8080", "signal", "listen 8080"];

pub fn run(size: &Size) -> Result<()> {
    let _statistics = keep_bpf_statistics()?;
    let wait = || {
        thread::sleep(size.time());
        Ok(())
    };
    let healthy = Namespace::make()?;
    fill_node(&healthy, 10)?;
    heading(&format!("{PODS} pods, each with two HTTP probes every 10 s, for {} s", size.seconds));
    measure(wait)?;
    let traced = agent("worker")?.bpf_programs().get("call_ended").map(|runs| runs.count);
    row("system calls traced so far", traced.context("the second look is not loaded")?);
    drop(healthy);

    let failing = Namespace::make()?;
    let events = follow::<Event>("events", "--all-namespaces")?;
    fill_node(&failing, 1)?;
    let at_start = count_failures(&failing, &events)?;
    signal_pods()?;
    heading("The same pods with every probe refused, each second");
    measure(wait)?;
    heading(&format!("The same beside {FLOOD_PER_SECOND} refused connections a second in one pod"));
    measure(|| flood(size))?;
    signal_pods()?;
    failing.wait_for_ready(PODS)?;
    let in_all = count_failures(&failing, &events)?;
    let since = (in_all.0 - at_start.0, in_all.1 - at_start.1);
    heading("Failed probes, by the kubelet's prober_probe_total and in a subscriber's events");
    row("while the pods started", format!("{} and {}", at_start.0, at_start.1));
    row("since then", format!("{} and {}", since.0, since.1));
    let gaps = events.items().iter().filter(|(_, event)| event.kind() == "gap").count();
    row("gaps", gaps);
    ensure!(since.0 == since.1 && gaps == 0, "probe events were lost");
    Ok(())
}

fn fill_node(namespace: &Namespace, period_seconds: u32) -> Result<()> {
    let container = json!({
        "args": STEPS,
        "livenessProbe": harmless_probe("/live", period_seconds),
        "readinessProbe": harmless_probe("/ready", period_seconds),
    });
    namespace.deploy("app", PODS, container)?;
    namespace.wait_for_ready(PODS)
}

/// The path of a process's cgroup, if that is on this node of the lab.
pub fn cgroup_on(node: &str, process: Process) -> Option<String> {
    let cgroups = process.read("cgroup").ok()?;
    let path = cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    path.starts_with(&format!("probelight-lab/{node}/")).then(|| path.into())
}

/// The kernel cuts a name to 15 bytes.
fn on(node: &str, program: &str) -> impl Iterator<Item = Process> {
    Process::all().filter(move |process| {
        let name = process.read("comm").unwrap_or_default();
        name.trim_end() == format!("{program:.15}") && cgroup_on(node, *process).is_some()
    })
}

pub fn signal_pods() -> Result<()> {
    let pids =
        on("worker", "probelight-workload").filter_map(|pod| Pid::from_raw(pod.0.cast_signed()));
    pids.into_iter().try_for_each(|pid| Ok(kill_process(pid, Signal::USR1)?))
}

fn find(node: &str, name: &str) -> Result<Process> {
    on(node, name).next().with_context(|| format!("no {name} runs on {node}"))
}

pub fn agent(node: &str) -> Result<Process> {
    find(node, "probelight-agent")
}

pub fn measure(meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
    let (agent, kubelet) = (agent("worker")?, find("worker", "kubelet")?);
    let before = (std::time::Instant::now(), agent.cpu()?, agent.bpf_time(), kubelet.cpu()?);
    meanwhile()?;
    let [own, in_kernel, kubelets] =
        [agent.cpu()? - before.1, agent.bpf_time() - before.2, kubelet.cpu()? - before.3]
            .map(|time| 1e3 * time.div_duration_f64(before.0.elapsed()));
    row("agent's CPU", format!("{own:.1} millicores, and {in_kernel:.1} in its kernel programs"));
    row("kubelet's CPU", format!("{kubelets:.1} millicores"));
    row("ratio, with the kernel programs", format!("{:.3}", (own + in_kernel) / kubelets));
    let [resident, heap, peak] =
        ["VmRSS", "RssAnon", "VmHWM"].map(|name| agent.memory(name).map(mib));
    row("agent's RSS", format!("{}, of which {} is anonymous", resident?, heap?));
    row("its peak since it started", peak?);
    row("its maps", mib(agent.bpf_map_bytes()));
    Ok(())
}

/// From inside a pod's network and cgroup, to the port that its probes dial.
fn flood(size: &Size) -> Result<()> {
    let pod = on("worker", "probelight-workload").next().context("no pod runs")?;
    let cgroup = unified_cgroups().join(cgroup_on("worker", pod).context("the pod is gone")?);
    let command = format!("flood 127.0.0.1:8080 {FLOOD_PER_SECOND} {}", size.time().as_millis());
    let in_pod = thread::spawn(move || {
        let network = File::open(format!("/proc/{}/ns/net", pod.0))?;
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
        let folder = tempfile::tempdir()?;
        let answer =
            Actor::start("flood", folder.path(), &cgroup, UnshareFlags::empty()).ask(&command);
        answer.parse::<f64>().with_context(|| format!("the flood failed: {answer}"))
    });
    row("refusals a second", format!("{:.0}", in_pod.join().unwrap()?));
    Ok(())
}

/// The kubelet's count and ours, once both stand still.
fn count_failures(namespace: &Namespace, events: &Feed<Event>) -> Result<(u64, u64)> {
    let failures = |(_, event): &(_, Event)| match &event.detail {
        Some(Detail::Dial(dial)) if dial.port == 8080 => u64::from(dial.count),
        _ => 0,
    };
    let mut counts = None;
    wait_until("the counts to stand still", LONGEST_FOLD, || {
        let now = (kubelets_failures(namespace)?, events.items().iter().map(failures).sum());
        Ok(counts.replace(now) == Some(now))
    })?;
    counts.context("nothing was counted")
}

fn kubelets_failures(namespace: &Namespace) -> Result<u64> {
    let metrics = kubectl(&["get", "--raw", "/api/v1/nodes/worker/proxy/metrics/probes"], "")?;
    let wanted =
        ["prober_probe_total{", &format!("namespace=\"{}\"", namespace.0), "result=\"failed\""];
    let lines = metrics.lines().filter(|line| wanted.iter().all(|part| line.contains(part)));
    lines.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<u64>()?)).sum()
}
