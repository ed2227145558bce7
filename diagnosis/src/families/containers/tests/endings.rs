//! Who ended a container, and which ends and failures are part of ordinary life.

use probelight_proto::v1::event::Detail;

use super::*;

fn unprobed() -> Story {
    let mut story = Story::new();
    story.spec().probes.clear();
    story
}

fn with_readiness() -> Story {
    let mut story = Story::new();
    story.spec().probes = vec![probe(ProbeKind::Readiness)];
    story
}

#[test]
fn exit_137_means_whatever_the_kernel_saw() {
    let by_sigkill = Exit { signal: 9, ..crash(137, &[]) };
    for (exit, cause) in [
        (Exit { oom_killed: true, ..by_sigkill.clone() }, "oom-killed"),
        (Exit { oom_killed_others: 1, ..crash(137, &[]) }, "oom-killed"),
        (crash(137, &[]), "app-exited"),
        (by_sigkill, "unknown"),
        (stopped_by("bash", 137), "unknown"),
        (stopped_by("runc", 137), "unknown"),
    ] {
        assert_eq!(code(&Story::new().wait(50.0).ends(exit.clone()).incident()), cause, "{exit:?}");
    }
}

#[test]
fn an_oom_kill_of_a_child_long_ago_does_not_outweigh_the_probe() {
    let mut story = Story::new();
    story.fails(LIVENESS, 3, &hang()).exits(stopped_by("runc", 137)).terminates(137, "OOMKilled");
    assert_eq!(code(&story.wait(5.0).incident()), "app-unresponsive");
}

#[test]
fn a_crash_below_the_threshold_is_the_programs_own() {
    let mut story = Story::new();
    let incident = story
        .fails(LIVENESS, 2, &refused(&[]))
        .ends(crash(1, &["FATAL no config", "bye"]))
        .incident();
    assert_eq!(summary(&incident), "The program exited by itself with code 1 after 20 s.");
    assert_eq!(incident.log.as_ref().unwrap().key_line, "FATAL no config");
    assert!(!mentions(&Incident { log: None, ..incident }, "no config"));
}

#[test]
fn a_program_that_a_prestop_hook_asks_to_leave_was_still_killed_for_its_probe() {
    let mut story = Story::new();
    assert_eq!(
        code(&story.fails(LIVENESS, 3, &hang()).ends(crash(0, &[])).incident()),
        "app-unresponsive"
    );
}

#[test]
fn a_peer_is_blamed_for_an_exit_only_if_the_log_does_not_say_otherwise() {
    for (log, last_failure, cause) in [
        (
            &["error: dial tcp 10.96.0.9:5432: connection refused"][..],
            9.0,
            "dependency-unreachable",
        ),
        (&[], 10.1, "dependency-unreachable"),
        (&[], 9.0, "app-exited"),
        (&["warn: connection refused", "panic: index out of range"], 10.1, "app-exited"),
    ] {
        let evidence = NodeEvidence {
            outbound: vec![peer("refused", 1.0, last_failure)],
            ..Default::default()
        };
        let exit = Exit { evidence: Some(evidence), ..crash(1, log) };
        assert_eq!(code(&unprobed().wait(10.0).ends(exit).incident()), cause, "{log:?}");
    }
}

#[test]
fn with_the_kubelets_report_alone_only_what_is_certain_is_claimed() {
    let cause = |mut story: Story, exit_code, reason| {
        story.wait(50.0).terminates(exit_code, reason).wait(60.0).codes()
    };
    assert_eq!(cause(Story::new(), 137, "OOMKilled"), ["oom-killed"]);
    assert_eq!(cause(Story::new(), 128, "StartError"), ["app-exited"]);
    assert_eq!(cause(Story::new(), 1, "Error"), ["unknown"]);
    assert_eq!(cause(unprobed(), 1, "Error"), ["app-exited"]);
    assert_eq!(cause(unprobed(), 137, "Error"), ["unknown"]);
}

#[test]
fn a_lone_node_that_knows_only_names_still_explains_an_exit() {
    let mut story = Story::new();
    story.pod = Pod { namespace: "shop".into(), name: "cart-0".into(), ..Default::default() };
    let incident = story.wait(1.0).exits(crash(1, &["no CA file"])).incident();
    assert_eq!(
        (code(&incident), incident.subject.as_ref().unwrap().kind.as_str()),
        ("app-exited", "Pod")
    );
}

#[test]
fn fuller_facts_move_an_incident_from_the_pod_to_its_workload() {
    let mut story = Story::new();
    let full = story.pod.clone();
    story.pod = Pod {
        uid: full.uid.clone(),
        namespace: "shop".into(),
        name: full.name.clone(),
        ..Default::default()
    };
    story.wait(1.0).exits(crash(1, &[])).pod = full;
    let latest = Live::default().feed(&story.terminates(1, "Error").events).latest();
    let standing = unmerged(latest.clone());
    assert_eq!((latest.len(), standing.len(), restarts(&standing[0])), (2, 1, 0));
    assert_eq!(standing[0].subject.as_ref().unwrap().kind, "Deployment");
}

#[test]
fn a_reboot_is_one_incident_on_the_node() {
    let mut story = Story::new();
    for workload in ["cart", "till"] {
        story.turn_to(workload, 0, "worker", 0.0).wait(500.0).terminates(255, "Unknown");
        story.restarts().is_ready(true);
    }
    assert_eq!(story.wait(5.0).codes(), ["unknown", "unknown"]);
    let incident = story.node_reboots().incident();
    assert_eq!((code(&incident), restarts(&incident)), ("node-restarted", 2));
    assert_eq!(incident.subject.unwrap().kind, "Node");
}

#[test]
fn a_crash_loop_that_begins_with_a_reboot_says_so_and_names_who_was_refused() {
    let mut story = unprobed();
    story.spec().ports = vec![ContainerPort { port: 3988, ..Default::default() }];
    story.wait(5_000.0).restarts().node_reboots().wait(1.0).ends(crash(1, &[]));
    let refused = InboundFailure {
        port: 3988,
        refused: true,
        sources: vec!["10.1.0.7".into()],
        ..Default::default()
    };
    let incidents = story.tell(Detail::InboundFailure(refused)).incidents();
    assert!(summary(&incidents[1]).ends_with("since the node restarted."));
    assert!(mentions(&incidents[1], "port 3988 were refused, from 10.1.0.7"));
}

#[test]
fn rollouts_jobs_and_brief_failures_are_no_incident_at_any_moment() {
    type Plot = fn(&mut Story) -> &mut Story;
    let plots: [(&str, Story, Plot); 9] = [
        ("below the threshold", Story::new(), |s| {
            s.fails(LIVENESS, 2, &hang()).passes(LIVENESS).fails(LIVENESS, 2, &hang())
        }),
        ("a rollout", Story::new(), |s| {
            s.wait(99.0).is_deleted().wait(30.0).ends(stopped_by("runc", 137))
        }),
        ("a rollout seen by the kernel alone", Story::new(), |s| {
            s.wait(99.0).exits(stopped_by("runc", 1))
        }),
        ("terminating", with_readiness(), |s| {
            s.passes(READINESS).is_deleted().fails(READINESS, 5, &refused(&[]))
        }),
        ("an ordinary start", with_readiness(), |s| {
            s.fails(READINESS, 3, &refused(&[])).fails(READINESS, 2, &status(503)).passes(READINESS)
        }),
        ("a long, busy start", with_readiness(), |s| {
            s.fails(READINESS, 20, &with(refused(&[]), |node| node.cpu = cpu(1.0, 0.0, 0.0)))
                .listens(8080)
                .passes(READINESS)
        }),
        ("a Job", unprobed(), |s| {
            s.pod.restart_policy = "Never".into();
            s.wait(9.0).exits(crash(0, &[])).terminates(0, "Completed")
        }),
        ("a finished Job's sidecar", unprobed(), |s| {
            (s.pod.restart_policy, s.spec().role) = ("Never".into(), ContainerRole::Sidecar.into());
            let end = Termination { restarts: true, ..Default::default() };
            s.wait(9.0).exits(stopped_by("runc", 0)).tell(Detail::Termination(end))
        }),
        ("a new image", Story::new(), |s| {
            s.wait(99.0).kubelet_says(
                "Killing",
                ProbeKind::Unspecified,
                "Container app definition changed, will be restarted",
            );
            s.ends(stopped_by("runc", 0))
        }),
    ];
    for (name, mut story, plot) in plots {
        plot(&mut story);
        let mut live = Live::default();
        assert_eq!(live.feed(&story.events).until(time(story.now + 60.0)).revisions, [], "{name}");
    }
}

#[test]
fn a_container_that_never_gets_ready_is_an_incident_once_its_start_is_over() {
    let mut story = with_readiness();
    assert!(story.fails(READINESS, 5, &status(404)).codes().is_empty());
    assert_eq!(story.fails(READINESS, 2, &status(404)).incident().symptom, "not ready for 60 s");

    let on_loopback = refused(&[listener("127.0.0.1", 8080)]);
    assert_eq!(
        with_readiness().fails(READINESS, 7, &on_loopback).codes(),
        ["listener-address-mismatch"]
    );
}

#[test]
fn alike_probes_must_each_reach_their_threshold() {
    let both = [ProbeKind::Liveness, ProbeKind::Readiness];
    let mut story = Story::new();
    story.spec().probes.push(probe(ProbeKind::Readiness));
    assert!(story.passes(&both).fails(&both, 4, &hang()).codes().is_empty());
    assert!(mentions(
        &story.fails(&both, 2, &hang()).incident(),
        "liveness and readiness probes are alike"
    ));
}

#[test]
fn an_exec_readiness_probe_counts_when_the_kubelet_marks_the_container_unready() {
    let mut story = with_readiness();
    story
        .probe(|probe| probe.protocol = Protocol::Exec.into())
        .wait(5.0)
        .is_ready(true)
        .wait(500.0);
    assert!(
        story
            .kubelet_says("Unhealthy", ProbeKind::Readiness, "Readiness probe failed: no")
            .codes()
            .is_empty()
    );
    assert_eq!(code(&story.wait(20.0).is_ready(false).incident()), "exec-probe-failed");
    assert!(story.wait(20.0).is_ready(true).wait(20.0).incident().closed.is_some());
}

#[test]
fn a_restart_of_the_whole_pod_is_laid_only_to_the_container_that_exited() {
    for (exit, causes) in [(stopped_by("runc", 137), &[][..]), (crash(42, &[]), &["app-exited"])] {
        let mut story = unprobed();
        story.wait(50.0).exits(exit).terminates(137, "RestartingAllContainers");
        assert_eq!(story.restarts().is_ready(true).wait(40.0).codes(), causes);
    }
}

#[test]
fn a_stop_by_the_kubelet_that_no_agent_saw_is_not_the_programs_own_end() {
    for (is_stopped, cause) in [(true, "unknown"), (false, "app-exited")] {
        let mut story = Story::new();
        story.spec().probes.clear();
        story.wait(29.0);
        if is_stopped {
            story.kubelet_says("Killing", ProbeKind::Unspecified, "Stopping container app");
        }
        story.terminates(0, "Completed").restarts().wait(60.0);
        assert_eq!(story.codes(), [cause]);
    }
}
