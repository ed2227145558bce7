//! What the kernel must show of dials, and of the agent itself.

use std::{fs, os::fd::AsFd as _};

use probelight_agent::kernel::Feature;
use probelight_proto::{
    Duration, Timestamp,
    ingest::v1::{Backend, WatchList, WatchTarget, WatchedHook},
    v1::{Dial, Dialer, DropPlace, Event, ObjectRef, Outcome, Refusal, Stage, event::Detail},
};

use probelight_rig::node::{TestPod, run};
use rustix::thread::move_into_link_name_space;

use crate::{
    inside::exit_of,
    node::{Node, PATIENT, short_timeout},
};

pub fn failures(events: &[Event]) -> impl Iterator<Item = &Dial> {
    events.iter().filter_map(|event| match &event.detail {
        Some(Detail::Dial(dial)) => Some(dial),
        _ => None,
    })
}

/// Makes a pod's port 8443 the backend of a webhook at 10.96.0.9:443.
fn watch_as_webhook(node: &mut Node, pod: &TestPod, timeout_seconds: u32) {
    let backend = Backend {
        address: pod.v4.clone(),
        port: 8443,
        pod: "backend".into(),
        pod_uid: pod.uid.clone(),
        ready: true,
    };
    let target = WatchTarget {
        service: Some(ObjectRef::new("Service", "test", "hook")),
        port: 443,
        server_name: "hook.test.svc".into(),
        addresses: vec!["10.96.0.9".into()],
        backends: vec![backend],
        hooks: vec![WatchedHook {
            name: "hook.example.io".into(),
            timeout_seconds,
            ..Default::default()
        }],
        ..Default::default()
    };
    node.tracer.set_watch_list(&WatchList { targets: vec![target], ..Default::default() });
    node.step();
}

fn call_failure(node: &mut Node, pod: &TestPod, dialer: Dialer) -> Dial {
    let is_wanted = |dial: &&Dial| {
        dial.dialer() == dialer
            && dial.target.as_ref().is_some_and(|target| target.backend_pod_uid == pod.uid)
    };
    node.wait_for("a failed call", |events| failures(events).find(is_wanted).cloned())
}

pub fn every_program_loads(node: &mut Node) {
    let state = node.tracer.health().state.unwrap();
    assert!(state.traces_kubelet && state.traces_api_server, "{state:?}");
    let unseen = |feature: &&Feature| {
        feature.blind_spot().is_some_and(|spot| state.blind_spots.iter().any(|s| s == spot))
    };
    let missing: Vec<_> =
        <Feature as clap::ValueEnum>::value_variants().iter().filter(unseen).collect();
    let is_oldest = state.kernel.starts_with("5.10.");
    let is_newer =
        |it: &&Feature| **it == Feature::DropReasons || is_oldest && **it == Feature::Threads;
    assert!(missing.iter().all(is_newer), "{missing:?}");
}

pub fn a_refusal_names_the_listeners_old_and_new(node: &mut Node) {
    let mut pod = node.old_pod.take().unwrap();
    node.declare(&pod, &pod.v6, 8080, PATIENT);
    pod.process.ask("listen [::1]:8080 200");
    node.kubelet.ask(&format!("probe [{}]:8080 /healthz {PATIENT}", pod.v6));

    let dial = node.failure_of(&pod);
    assert_eq!(
        (dial.outcome(), dial.refusal(), &dial.address),
        (Outcome::Refused, Refusal::Reset, &pod.v6)
    );
    let evidence = dial.evidence.unwrap();
    let listeners: Vec<_> = evidence
        .listeners
        .iter()
        .map(|l| (&*l.address, l.port, &*l.container, l.opened.is_some()))
        .collect();
    assert_eq!(listeners, [("0.0.0.0", 7000, "app", false), ("::1", 8080, "app", true)]);
    assert!(evidence.listeners_known && !evidence.dialled_node);
}

pub fn the_status_and_the_path_are_read_but_not_the_query(node: &mut Node) {
    let mut pod = node.pod(8080, PATIENT);
    pod.process.ask("listen [::]:8080 404");
    node.probe(&pod, 8080, PATIENT);

    let dial = node.failure_of(&pod);
    assert_eq!((dial.outcome(), dial.status, &*dial.path), (Outcome::BadStatus, 404, "/healthz"));
    assert!(!format!("{:?}", node.events).contains("secret"));
}

pub fn a_proxy_that_answers_with_an_error_names_whom_it_asked(node: &mut Node) {
    let mut pod = node.pod(8080, PATIENT);
    pod.process.ask("listen 127.0.0.1:9000 503");
    pod.process.ask("listen 0.0.0.0:8080 relay=127.0.0.1:9000");
    node.probe(&pod, 8080, PATIENT);
    assert_eq!(node.failure_of(&pod).evidence.unwrap().last_peer, None);
    (0..2).for_each(|_| drop(node.probe(&pod, 8080, PATIENT)));

    let peer = node.event_of(&pod, "a peer", |detail| match detail {
        Detail::Dial(dial) => dial.evidence.clone()?.last_peer,
        _ => None,
    });
    assert_eq!((&*peer.address, peer.port), ("127.0.0.1", 9000));
}

pub fn a_dropped_syn_and_a_hung_handler_differ_and_fail_at_the_deadline(node: &mut Node) {
    let timeout = short_timeout();
    let (mut walled, mut hung) = (node.pod(8080, timeout), node.pod(8080, timeout));
    walled.process.ask("listen 0.0.0.0:8080 200");
    walled.process.ask("run nft add table inet t ; add chain inet t in { type filter hook input priority 0 ; } ; add rule inet t in tcp dport 8080 drop");
    hung.process.ask("listen 0.0.0.0:8080 hang");
    node.probe(&walled, 8080, timeout);
    let dropped = node.failure_of(&walled);
    node.probe(&hung, 8080, timeout);
    let unanswered = node.failure_of(&hung);

    let deadline = Some(Duration::from_secs(timeout.into()));
    assert_eq!(
        (dropped.outcome(), dropped.stage(), dropped.elapsed),
        (Outcome::Timeout, Stage::Connect, deadline)
    );
    assert_eq!(
        (unanswered.outcome(), unanswered.stage(), unanswered.elapsed),
        (Outcome::Timeout, Stage::AwaitingReply, deadline)
    );
    assert!(unanswered.transmission.unwrap().acknowledged);
    let evidence = dropped.evidence.unwrap();
    let has_reasons = !node
        .tracer
        .health()
        .state
        .unwrap()
        .blind_spots
        .iter()
        .any(|spot| spot.contains("why it drops"));
    let reason = if has_reasons { "NETFILTER_DROP" } else { "" };
    assert_eq!((&*evidence.drops[0].reason, evidence.drops[0].place()), (reason, DropPlace::Pod));
    assert_eq!((evidence.syn_sent, evidence.accept_queue.unwrap().overflows), (Some(true), 0));
}

pub fn a_full_accept_queue_is_measured(node: &mut Node) {
    let mut pod = node.pod(8080, short_timeout());
    pod.process.ask("listen 0.0.0.0:8080 never-accept");
    pod.process.ask("pool 127.0.0.1:8080");
    node.probe(&pod, 8080, short_timeout());

    let queue = node.failure_of(&pod).evidence.unwrap().accept_queue.unwrap();
    assert!(queue.queued == 1 && queue.limit == Some(0) && queue.overflows > 0, "{queue:?}");
}

pub fn a_local_reject_is_a_refusal(node: &mut Node) {
    let pod = node.pod(8080, PATIENT);
    run(&format!(
        "nft add table inet r ; add chain inet r out {{ type filter hook output priority 0 ; }} ; add rule inet r out ip daddr {} reject",
        pod.v4
    ));
    node.probe(&pod, 8080, PATIENT);

    let dial = node.failure_of(&pod);
    assert_eq!((dial.outcome(), dial.refusal()), (Outcome::Refused, Refusal::LocalReject));
    assert_eq!(dial.evidence.unwrap().syn_sent, Some(false));
}

/// A peer in TIME_WAIT answers a SYN from the same port with an ACK of something else.
pub fn a_dial_that_resets_a_stale_connection_has_not_given_up(node: &mut Node) {
    let mut pod = node.pod(8080, short_timeout());
    pod.process.ask("listen 0.0.0.0:8080 200");
    pod.process.ask("run nft add table inet t ; add chain inet t out { type filter hook output priority 0 ; } ; add rule inet t out tcp sport 8080 tcp ackseq set 1");
    node.probe(&pod, 8080, short_timeout());

    let dial = node.failure_of(&pod);
    assert_eq!((dial.outcome(), dial.stage()), (Outcome::Timeout, Stage::Connect));
}

pub fn running_out_of_source_ports_is_seen(node: &mut Node) {
    const RANGE: &str = "/proc/sys/net/ipv4/ip_local_port_range";
    let mut pod = node.pod(8080, PATIENT);
    pod.process.ask("listen 0.0.0.0:8080 hang");
    let usual = fs::read_to_string(RANGE).unwrap();
    fs::write(RANGE, "61000 61001").unwrap();
    (0..2).for_each(|_| drop(node.kubelet.ask(&format!("pool {}:8080", pod.v4))));
    node.probe(&pod, 8080, PATIENT);
    let dial = node.failure_of(&pod);
    fs::write(RANGE, usual).unwrap();

    assert_eq!(dial.outcome(), Outcome::NoSourcePort);
    assert_eq!(dial.evidence.unwrap().source_ports.unwrap().low, 61_000);
}

pub fn only_the_kubelets_lingering_sockets_are_probes(node: &mut Node) {
    let mut pod = node.pod(8080, PATIENT);
    let mut stranger = node.tree.service("curl", "other.service");
    node.kubelet.ask(&format!("dial {}:8080 1", pod.v4));
    stranger.ask(&format!("tcp-probe {}:8080 1", pod.v4));
    pod.process.ask("listen 0.0.0.0:8080 200");
    node.probe(&pod, 8080, PATIENT);

    assert_eq!(node.success_of(&pod).status, 200);
    assert!(failures(&node.events).all(|dial| dial.address != pod.v4));
}

pub fn a_call_that_hangs_on_a_connection_older_than_the_watch_is_seen_from_both_ends(
    node: &mut Node,
) {
    let mut pod = node.pod(8080, PATIENT);
    pod.process.ask("listen 0.0.0.0:8443 tls");
    // A server that the tracer has not found yet makes the connection.
    let mut server = node.tree.service("kube-apiserver", "nested.service");
    server.ask(&format!("pool {}:8443", pod.v4));
    watch_as_webhook(node, &pod, short_timeout());
    server.ask(&format!("call-pooled {}", short_timeout()));

    for dialer in [Dialer::ApiServer, Dialer::Peer] {
        let dial = call_failure(node, &pod, dialer);
        assert_eq!(
            (dial.outcome(), dial.stage(), dial.pooled),
            (Outcome::Timeout, Stage::AwaitingReply, true)
        );
    }
}

pub fn a_rejected_certificate_names_the_backend_behind_nat(node: &mut Node) {
    let mut pod = node.pod(8080, PATIENT);
    pod.process.ask("listen 0.0.0.0:8443 tls");
    run(&format!("ip route add 10.96.0.9 via {}", pod.v4));
    run(&format!(
        "nft add table ip n ; add chain ip n out {{ type nat hook output priority 0 ; }} ; add rule ip n out ip daddr 10.96.0.9 tcp dport 443 dnat to {}:8443",
        pod.v4
    ));
    watch_as_webhook(node, &pod, PATIENT);
    node.api_server.ask("reject-certificate 10.96.0.9:443");

    let dial = call_failure(node, &pod, Dialer::ApiServer);
    assert_eq!(
        (dial.outcome(), &*dial.destination(), &*dial.tls_version),
        (Outcome::TlsRejected, "10.96.0.9:443", "1.3")
    );
    assert_eq!(dial.target.unwrap().webhooks, ["hook.example.io"]);
    assert_eq!(call_failure(node, &pod, Dialer::Peer).outcome(), Outcome::TlsRejected);
}

pub fn a_flood_of_refused_workload_connections_costs_no_probe(node: &mut Node) {
    let mut pod = node.pod(8080, PATIENT);
    let lost = node.tracer.health().kernel_losses;
    // As records, these would not fit in the ring buffer.
    pod.process.ask("dial 127.0.0.1:8080 20000");
    node.probe(&pod, 8080, PATIENT);

    assert_eq!(node.failure_of(&pod).evidence.unwrap().outbound[0].count, 20_000);
    assert_eq!(node.tracer.health().kernel_losses, lost);
}

pub fn accepted_connections_make_no_records(node: &mut Node) {
    let mut pod = node.pod(8080, PATIENT);
    let lost = node.tracer.health().kernel_losses;
    // As records, these would not fit in the ring buffer.
    assert_eq!(pod.process.ask("accept-own 15000"), "done");
    pod.process.ask("listen 0.0.0.0:8080 500");
    node.probe(&pod, 8080, PATIENT);

    assert_eq!(node.failure_of(&pod).status, 500);
    assert_eq!(node.tracer.health().kernel_losses, lost);
}

pub fn an_overflow_is_a_gap_and_no_false_failure(node: &mut Node) {
    let mut pod = node.pod(8080, short_timeout());
    node.kubelet.ask("tcp-probe 127.0.0.1:9 8000");
    pod.process.ask("listen 0.0.0.0:8080 200");
    node.probe(&pod, 8080, PATIENT);
    let lost = node.wait_for("a gap", |events| {
        events.iter().find_map(|event| match &event.detail {
            Some(Detail::Gap(gap)) => Some(gap.lost),
            _ => None,
        })
    });
    assert!(lost >= 8000, "{lost}");

    node.declare(&pod, &pod.v4, 8080, PATIENT);
    node.probe(&pod, 8080, PATIENT);
    node.success_of(&pod);
    assert!(failures(&node.events).all(|dial| dial.address != pod.v4));
}

pub fn a_restarted_kubelet_is_traced(node: &mut Node) {
    node.kubelet.ask("exit 0");
    node.kubelet = node.tree.service("sleep", "other.service");
    node.kubelet = node.tree.service("kubelet", "kubelet.service");
    let mut pod = node.pod(8080, PATIENT);
    pod.process.ask("listen 0.0.0.0:8080 500");
    node.probe(&pod, 8080, PATIENT);
    assert_eq!(node.failure_of(&pod).status, 500);
}

pub fn a_killed_agent_leaves_no_program_and_harms_no_other(node: &mut Node) {
    let mut other = node.tree.service("agent", "agent.service");
    assert_eq!(other.ask(&format!("trace {}", node.tree.cgroups.display())), "done");
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", other.pid())).unwrap();
    let program_id = |entry: fs::DirEntry| {
        let text = fs::read_to_string(entry.path()).ok()?;
        text.lines().find_map(|line| line.strip_prefix("prog_id:")?.trim().parse::<u32>().ok())
    };
    let programs: Vec<_> = descriptors.flatten().filter_map(program_id).collect();
    assert!(programs.len() >= 10, "{programs:?}");

    let status_is_read = |node: &mut Node| {
        let mut pod = node.pod(8080, PATIENT);
        pod.process.ask("listen 0.0.0.0:8080 503");
        assert_eq!(node.probe(&pod, 8080, PATIENT), "done");
        assert_eq!(node.failure_of(&pod).status, 503);
    };
    status_is_read(node);
    drop(other);
    node.wait_for("its programs go", |_| {
        aya::programs::loaded_programs()
            .flatten()
            .all(|loaded| !programs.contains(&loaded.id()))
            .then_some(())
    });
    status_is_read(node);
}

pub fn a_missing_capability_is_named(node: &mut Node) {
    let mut agent = node.tree.service("agent", "agent.service");
    agent.ask("give-up-perfmon");
    assert_eq!(agent.ask("trace /sys/fs/cgroup"), "missing capability: CAP_PERFMON");
}

pub fn with_sockets_alone_refusals_are_seen_and_the_rest_is_named_as_unseen(node: &mut Node) {
    let mut pod = node.old_pod.take().unwrap();
    node.declare(&pod, &pod.v4, 8080, short_timeout());
    node.probe(&pod, 8080, PATIENT);
    let dial = node.failure_of(&pod);
    assert_eq!(dial.outcome(), Outcome::Refused);
    assert!(!dial.evidence.unwrap().listeners_known);

    // A reply that cannot be seen must not pass for a timeout.
    pod.process.ask("listen 0.0.0.0:8080 hang");
    node.probe(&pod, 8080, short_timeout());
    node.step();
    assert!(failures(&node.events).all(|dial| dial.outcome() == Outcome::Refused));
    let blind_spots = node.tracer.health().state.unwrap().blind_spots;
    assert!(
        node.without
            .iter()
            .all(|feature| blind_spots.iter().any(|spot| Some(&**spot) == feature.blind_spot()))
    );
}

/// `nf_conntrack_max` is machine-wide, so this runs in VMs only.
pub fn a_full_conntrack_table_is_diagnosed_as_the_nodes(node: &mut Node) {
    let set_limit = |limit: &'static str| {
        // Only the machine's first network namespace may set it.
        let in_first_namespace = move || {
            let first = fs::File::open("/proc/1/ns/net").unwrap();
            move_into_link_name_space(first.as_fd(), None).unwrap();
            fs::write("/proc/sys/net/netfilter/nf_conntrack_max", limit).unwrap();
        };
        std::thread::spawn(in_first_namespace).join().unwrap();
    };
    let mut pod = node.pod(8080, short_timeout());
    pod.process.ask("listen 0.0.0.0:8080 200");
    pod.process.ask("listen 0.0.0.0:9000 hang");
    run(
        "nft add table inet c ; add chain inet c out { type filter hook output priority 0 ; } ; add rule inet c out ct state new accept",
    );
    for _ in 0..32 {
        node.kubelet.ask(&format!("pool {}:9000", pod.v4));
    }
    set_limit("32");
    for _ in 0..3 {
        node.probe(&pod, 8080, short_timeout());
        node.step();
    }
    node.tree.service("runc", "containerd.service").ask(&format!("kill {}", pod.process.pid()));
    exit_of(node, &pod);
    set_limit("65536");

    let events = node.events.iter().enumerate().map(|(index, event)| Event {
        id: index.to_string(),
        node: "vm".into(),
        ..event.clone()
    });
    let events: Vec<_> =
        events.filter(|event| event.pod.as_ref().is_none_or(|own| own.uid == pod.uid)).collect();
    let later = Timestamp::now() + Duration::from_secs(10);
    let incidents = probelight_diagnosis::diagnose(&events, [], later);
    let standing = incidents.iter().filter(|incident| incident.merged_into.is_empty());
    let causes: Vec<_> = standing
        .map(|found| (&*found.subject.as_ref().unwrap().kind, &*found.cause.as_ref().unwrap().code))
        .collect();
    assert_eq!(causes, [("Node", "conntrack-full")], "{incidents:#?}");
}
