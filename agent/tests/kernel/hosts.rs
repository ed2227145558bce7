//! What differs from one host to the next: limits, CPUs, cgroup drivers, lockdown and meshes.

use probelight_agent::kernel::preflight;
use probelight_proto::v1::{Outcome, event::Detail};
use probelight_rig::node::{TestPod, run};

use crate::{
    inside::exit_of,
    node::{Node, PATIENT, short_timeout},
};

pub fn a_small_limit_on_locked_memory_is_named_where_it_counts(node: &mut Node) {
    let mut agent = node.tree.service("agent", "agent.service");
    agent.ask("lock-little-memory");
    let answer = agent.ask(&format!("trace {}", node.tree.cgroups.display()));
    let expected = if preflight::release().starts_with("5.10.") { "is 64 KiB" } else { "done" };
    assert!(answer.contains(expected), "{answer}");
}

pub fn no_cpu_evicts_a_counter_while_there_is_room(node: &mut Node) {
    let (mut quiet, mut busy) = (node.pod(8080, PATIENT), node.pod(8080, PATIENT));
    quiet.process.ask("pin 0");
    quiet.process.ask("dial 127.0.0.1:5432 1");
    // An entry can be evicted only once its CPU has used up the batch that it came from.
    let cpus = aya::util::online_cpus().unwrap();
    for (port, cpu) in (2000..).zip([0; 130].into_iter().chain(cpus)) {
        busy.process.ask(&format!("pin {cpu}"));
        busy.process.ask(&format!("dial 127.0.0.1:{port} 1"));
    }
    quiet.process.ask("exit 1");
    let outbound = exit_of(node, &quiet).evidence.unwrap().outbound;
    assert_eq!(outbound.iter().map(|peer| peer.port).collect::<Vec<_>>(), [5432]);
}

fn is_known_from_its_start(node: &mut Node, mut pod: TestPod) {
    node.declare(&pod, &pod.v4, 8080, PATIENT);
    pod.process.ask("listen 0.0.0.0:9090 200");
    node.probe(&pod, 8080, PATIENT);
    let evidence = node.failure_of(&pod).evidence.unwrap();
    assert!(evidence.listeners_known && evidence.listeners[0].port == 9090, "{evidence:?}");
    pod.process.ask("exit 3");
    assert_eq!(exit_of(node, &pod).exit_code, 3);
}

pub fn a_container_with_no_pods_cgroup_above_it_is_traced(node: &mut Node) {
    let pod = node.tree.stray_pod();
    is_known_from_its_start(node, pod);
}

pub fn in_lockdown_a_new_pods_listeners_are_known_and_the_rest_is_named(node: &mut Node) {
    let pod = node.tree.pod();
    is_known_from_its_start(node, pod);
    let blind_spots = node.tracer.health().state.unwrap().blind_spots;
    assert!(blind_spots.iter().any(|spot| spot.starts_with("Listeners that are older")));
}

pub fn a_probe_with_the_source_that_istio_ambient_gives_it_is_the_nodes(node: &mut Node) {
    let mut pod = node.pod(8080, short_timeout());
    run(&format!(
        "nft add table ip a ; add chain ip a out {{ type nat hook postrouting priority 100 ; }} ; add rule ip a out ip daddr {} snat to 169.254.7.127",
        pod.v4
    ));
    pod.process.ask("listen 0.0.0.0:8080 200");
    pod.process.ask("run ip route add default dev eth0");
    pod.process.ask("run nft add table inet t ; add chain inet t in { type filter hook input priority 0 ; } ; add rule inet t in tcp dport 8080 drop");
    node.probe(&pod, 8080, short_timeout());
    let dial = node.failure_of(&pod);
    run("nft delete table ip a");
    assert_eq!((dial.outcome(), dial.evidence.unwrap().drops.len()), (Outcome::Timeout, 1));
    let own = node.events.iter().filter(|it| it.pod.as_ref().is_some_and(|it| it.uid == pod.uid));
    assert!(!own.flat_map(|it| &it.detail).any(|it| matches!(it, Detail::InboundFailure(_))));
}
