//! What the kernel must show from inside a container: its exit, and a second look.

use std::fs;

use probelight_agent::kernel::Feature;
use probelight_proto::{
    Duration,
    v1::{Exit, LookupResult, event::Detail},
};
use probelight_rig::node::TestPod;

use crate::{
    dials::failures,
    node::{Node, PATIENT, short_timeout},
};

/// Whether this process holds a link to the tracepoint at the end of system calls.
fn traces_system_calls() -> bool {
    let mut descriptors = fs::read_dir("/proc/self/fdinfo").unwrap().flatten();
    descriptors.any(|it| fs::read_to_string(it.path()).is_ok_and(|text| text.contains("sys_exit")))
}

pub fn exit_of(node: &mut Node, pod: &TestPod) -> Exit {
    node.event_of(pod, "an exit", |detail| match detail {
        Detail::Exit(exit) => Some(exit.clone()),
        _ => None,
    })
}

pub fn an_exit_says_who_stopped_it_and_what_it_could_not_reach(node: &mut Node) {
    let (mut quitter, stopped) = (node.pod(8080, PATIENT), node.pod(8080, PATIENT));
    fs::write(&quitter.log, "t stderr F no database; password=hunter22\n").unwrap();
    quitter.process.ask("dial 127.0.0.1:5432 2");
    quitter.process.ask("exit 137");
    node.probe(&stopped, 8080, PATIENT);
    node.tree.service("runc", "containerd.service").ask(&format!("kill {}", stopped.process.pid()));

    let exit = exit_of(node, &quitter);
    assert_eq!((exit.exit_code, exit.signal, &exit.stop, exit.oom_killed), (137, 0, &None, false));
    assert_eq!(exit.log_lines, ["no database; password=***"]);
    let peer = &exit.evidence.unwrap().outbound[0];
    assert_eq!((peer.port, &*peer.error, peer.count), (5432, "refused", 2));

    let exit = exit_of(node, &stopped);
    assert_eq!((exit.exit_code, exit.signal, exit.streaks[0].failures), (137, 9, 1));
    assert!(exit.stop.unwrap().from_runtime);
}

pub fn an_exit_says_who_signalled_it_from_within_and_dates_only_the_latest_outage(node: &mut Node) {
    let mut pod = node.pod(8080, PATIENT);
    pod.process.ask("dial 127.0.0.1:5432 3");
    pod.process.ask("listen 127.0.0.1:5432 200");
    pod.process.ask("dial 127.0.0.1:5432 1");
    pod.process.ask("run nft add table inet t ; add chain inet t in { type filter hook input priority 0 ; } ; add rule inet t in tcp dport 5432 reject with tcp reset");
    pod.process.ask("dial 127.0.0.1:5432 2");
    pod.process.ask("signal-from-child");
    pod.process.ask("exit 0");

    let exit = exit_of(node, &pod);
    let sent = exit.signalled_within.unwrap();
    assert_eq!((sent.signal, &*sent.sender, exit.stop), (15, "sh", None));
    assert_eq!(exit.evidence.unwrap().outbound[0].count, 2);
}

pub fn a_handler_that_waits_names_its_peer(node: &mut Node) {
    for is_dropped in [false, true] {
        let mut pod = node.pod(8080, short_timeout());
        pod.process.ask("listen 127.0.0.1:9000 hang");
        pod.process.ask("listen 0.0.0.0:8080 relay=127.0.0.1:9000");
        if is_dropped {
            pod.process.ask("run nft add table inet t ; add chain inet t in { type filter hook input priority 0 ; } ; add rule inet t in tcp dport 9000 drop");
        }
        // A listing is shared for a while, so the first probes may come too soon after the last.
        let found = (0..20).find_map(|_| {
            node.probe(&pod, 8080, short_timeout());
            node.step();
            let dials = failures(&node.events).filter(|dial| dial.address == pod.v4);
            dials.flat_map(|dial| &dial.evidence).flat_map(|seen| &seen.waits).next().cloned()
        });
        let wait = found.unwrap();
        assert_eq!((wait.peer.unwrap().port, wait.acknowledged), (9000, !is_dropped));
        assert!(wait.waited > Some(Duration::ZERO) && wait.waited < Some(Duration::from_secs(60)));
    }
}

pub fn the_next_run_after_an_exit_shows_its_failed_calls_and_look_ups(node: &mut Node) {
    let mut pod = node.pod(8080, PATIENT);
    pod.process.ask("exit 1");
    assert_eq!(exit_of(node, &pod).look, None);
    assert!(!traces_system_calls());

    node.tree.restart(&mut pod);
    node.declare(&pod, &pod.v4, 8080, PATIENT);
    node.wait_for("the program on system calls", |_| traces_system_calls().then_some(()));
    pod.process.ask("run ip link set lo up");
    pod.process.ask("create-in /proc/sys nothing/here");
    pod.process.ask("ask-dns cache");
    pod.process.ask("exit 1");

    let look = node.event_of(&pod, "a look", |detail| match detail {
        Detail::Exit(exit) => exit.look.clone(),
        _ => None,
    });
    let last = look.calls.last().unwrap();
    assert_eq!((&*last.error, &*last.path), ("ENOENT", "/proc/sys/nothing/here"), "{look:?}");
    assert_eq!(
        (&*look.lookups[0].name, look.lookups[0].result()),
        ("cache", LookupResult::Unanswered)
    );
    assert!(!traces_system_calls());
}

pub fn a_deadline_shows_what_the_threads_wait_for(node: &mut Node) {
    let mut pod = node.pod(8080, short_timeout());
    pod.process.ask("listen 0.0.0.0:8080 hang");
    pod.process.ask("park-a-thread");
    let threads = (0..20).find_map(|_| {
        node.probe(&pod, 8080, short_timeout());
        node.step();
        let dials = failures(&node.events).filter(|dial| dial.address == pod.v4);
        dials.filter_map(|dial| dial.evidence.as_ref()?.threads).find(|it| it.on_lock > 0)
    });
    match threads {
        Some(threads) => assert!(threads.on_lock == 1 && threads.on_input >= 2, "{threads:?}"),
        None => {
            let blind_spots = node.tracer.health().state.unwrap().blind_spots;
            assert!(blind_spots.iter().any(|spot| Some(&**spot) == Feature::Threads.blind_spot()));
        }
    }
}
