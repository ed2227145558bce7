//! Ordinary situations that look like another cause.

use super::*;

#[test]
fn a_dead_collector_is_not_blamed_for_a_bad_status_or_an_exit() {
    let collector = OutboundFailure { port: 4317, ..peer("refused", 1.0, 29.0) };
    let dial = with(status(500), |node| node.outbound = vec![collector.clone()]);
    assert_eq!(Story::new().is_killed_after(&dial).codes(), ["http-error-status"]);

    let evidence = Some(NodeEvidence { outbound: vec![collector], ..Default::default() });
    let exit = Exit { evidence, ..crash(1, &["error: failed to connect: wrong password"]) };
    assert_eq!(Story::new().wait(29.0).ends(exit).codes(), ["app-exited"]);
}

#[test]
fn an_open_metrics_port_does_not_hide_a_database_that_is_down() {
    let waiting = refused(&[listener("0.0.0.0", 9090)]);
    let dial = with(waiting, |node| node.outbound = vec![peer("refused", 1.0, 29.0)]);
    let mut story = Story::new();
    story.spec().ports = vec![ContainerPort { port: 8080, ..Default::default() }];
    assert_eq!(story.is_killed_after(&dial).codes(), ["dependency-unreachable"]);
}

#[test]
fn one_burst_on_many_cpus_is_not_throttling() {
    let burst = cpu(0.1, 0.4, 0.05).map(|cpu| CpuEvidence { throttled_periods: 1, ..cpu });
    let dial = with(hang(), |node| node.cpu = burst);
    assert_eq!(Story::new().is_killed_after(&dial).codes(), ["app-unresponsive"]);
}

#[test]
fn a_database_that_initialises_on_loopback_is_only_starting() {
    let mut story = Story::new();
    story.probe(|probe| probe.set_kind(ProbeKind::Readiness));
    story.fails(READINESS, 4, &refused(&[listener("127.0.0.1", 8080)])).passes(READINESS);
    assert_eq!(story.codes(), [""; 0]);
}

#[test]
fn readiness_has_its_grace_after_a_long_startup_probe() {
    let mut story = Story::new();
    story.spec().probes = vec![probe(ProbeKind::Startup), probe(ProbeKind::Readiness)];
    story.wait(400.0).fails(READINESS, 3, &status(404)).passes(READINESS);
    assert_eq!(story.codes(), [""; 0]);
}

#[test]
fn a_startup_probe_that_is_proposed_keeps_the_host() {
    let mut story = Story::new();
    story.probe(|probe| probe.host = "127.0.0.1".into());
    let (pod, app) = (&story.pod, &story.pod.containers[0]);
    let fix = crate::fixes::allow_start(pod, app, &app.probes[0], secs(60.0));
    assert!(fix.command.last().unwrap().contains(r#""host":"127.0.0.1""#), "{fix:?}");
}

#[test]
fn an_exit_is_not_put_down_to_a_peer_that_its_error_is_not_about() {
    for (line, cause) in [
        ("error: dial tcp db:5432: connection refused", "dependency-unreachable"),
        ("error: could not connect to the database", "dependency-unreachable"),
        ("error: dial tcp 10.96.0.77:6379: connection refused", "app-exited"),
        ("error: dial tcp 10.96.0.99:54321: connection refused", "app-exited"),
        ("error: dial tcp: lookup cache: no such host", "app-exited"),
        ("FATAL: connection to db:5432: password authentication failed", "app-exited"),
    ] {
        let outbound = vec![peer("refused", 1.0, 9.0)];
        let evidence = Some(NodeEvidence { outbound, ..Default::default() });
        let exit = Exit { evidence, ..crash(1, &[line]) };
        assert_eq!(Story::new().wait(10.0).ends(exit).codes(), [cause], "{line}");
    }
}

#[test]
fn a_peer_that_hangs_does_not_explain_an_unanswered_syn() {
    let dial = with(no_syn_ack(), |node| {
        (node.listeners, node.outbound) = (Vec::new(), vec![peer("timeout", 1.0, 29.0)])
    });
    assert_eq!(Story::new().is_killed_after(&dial).codes(), ["unknown"]);
}

#[test]
fn an_exec_probe_that_the_runtime_fails_is_not_taken_for_a_missing_program() {
    for (said, words) in [
        ("failed to exec in container: timeout 1s exceeded", "does not finish within 1 s"),
        ("OCI runtime exec failed: executable file not found", "a program that its image has"),
        ("OCI runtime exec failed: resource temporarily unavailable", "with kubectl exec"),
    ] {
        let mut story = Story::new();
        story.probe(|probe| probe.protocol = Protocol::Exec.into()).wait(30.0);
        story.kubelet_says("Unhealthy", ProbeKind::Liveness, said);
        story.kubelet_says("Killing", ProbeKind::Liveness, "Container app failed liveness probe");
        assert!(mentions(&story.ends(stopped_by("runc", 143)).incident(), words), "{said}");
    }
}

#[test]
fn a_start_that_waited_for_its_database_was_not_slow() {
    let waiting = with(refused(&[]), |node| node.outbound = vec![peer("refused", 1.0, 299.0)]);
    for (waited_for_peer, causes) in [(true, &["dependency-unreachable"][..]), (false, &[])] {
        let mut story = Story::new();
        story.probe(|probe| probe.set_kind(ProbeKind::Readiness)).fails(READINESS, 30, &waiting);
        story.wait(1.0).opens(8080, waited_for_peer).passes(READINESS);
        assert_eq!(story.codes(), causes);
    }
}

#[test]
fn the_end_of_a_debug_container_is_no_incident() {
    let mut story = Story::new();
    story.wait(60.0).exits(crash(130, &[])).wait(60.0);
    story.events[0].container = "debugger-x7k2p".into();
    assert_eq!(story.codes(), [""; 0]);
}

#[test]
fn a_busy_warm_up_behind_an_open_port_has_the_longer_grace() {
    for (used, causes) in [(0.9, &[][..]), (0.0, &["http-error-status"])] {
        let mut story = Story::new();
        let dial = with(status(503), |node| node.cpu = cpu(used, 0.0, 0.0));
        story.probe(|probe| probe.set_kind(ProbeKind::Readiness)).fails(READINESS, 9, &dial);
        assert_eq!(story.codes(), causes);
    }
    let busy = with(hang(), |node| node.cpu = cpu(0.9, 0.0, 0.0));
    assert!(mentions(&Story::new().is_killed_after(&busy).incident(), "startupProbe"));
}

#[test]
fn an_exporters_port_is_not_the_one_that_was_meant() {
    for (name, cause, words) in
        [("jmx", "not-listening", "port 8080"), ("web", "port-mismatch", "opens that later")]
    {
        let mut story = Story::new();
        let declared = |name: &str, port| ContainerPort { name: name.into(), port };
        story.spec().ports = vec![declared("http", 8080), declared(name, 9404)];
        let incident = story.is_killed_after(&refused(&[listener("::", 9404)])).incident();
        assert!(code(&incident) == cause && mentions(&incident, words), "{incident:#?}");
    }
}

#[test]
fn a_container_does_not_depend_on_its_own_port() {
    let own = OutboundFailure { address: "::1".into(), port: 8080, ..peer("refused", 1.0, 29.0) };
    let dial = with(refused(&[]), |node| node.outbound = vec![own]);
    assert_eq!(Story::new().is_killed_after(&dial).codes(), ["not-listening"]);
}

#[test]
fn what_a_pre_stop_hook_does_to_the_port_is_not_the_cause() {
    // The hook closes the port at once, or only after some more probes.
    for (hangs_on, hook_takes) in [(0, 0.1), (5, 10.0)] {
        let mut story = Story::new();
        story.spec().probes.push(probe(ProbeKind::Readiness));
        let both = [ProbeKind::Liveness, ProbeKind::Readiness];
        story.fails(&both, 1, &refused(&[])).listens(8080).fails(&both, 5, &hang());
        story.kubelet_says("Killing", ProbeKind::Liveness, "Container app failed liveness probe");
        story.fails(&both, hangs_on, &hang()).wait(hook_takes - 10.0);
        story.fails(&both, 5, &refused(&[])).ends(stopped_by("runc", 0));
        assert_eq!(code(&story.incident()), "app-unresponsive", "{hook_takes}");
    }
}

#[test]
fn a_sidecar_that_crashed_did_not_close_its_port_and_live_on() {
    let closed =
        Listener { container: "proxy".into(), closed: Some(time(15.0)), ..listener("::", 8080) };
    for listeners in [vec![closed], vec![]] {
        let mut story = Story::new();
        story.pod.containers.push(Container {
            name: "proxy".into(),
            image: "proxy:1".into(),
            ..Default::default()
        });
        story.passes(LIVENESS).wait(5.0).exits(crash(1, &[]));
        let exit = story.events.last_mut().unwrap();
        (exit.container, exit.container_id) = ("proxy".into(), "proxy-0".into());
        let incidents = story.is_killed_after(&refused(&listeners)).incidents();
        assert_eq!(incidents.iter().map(code).collect::<Vec<_>>(), ["app-exited", "not-listening"]);
        assert!(summary(&incidents[1]).ends_with("\"proxy\" served until it ended."));
    }
}

#[test]
fn a_transparent_proxys_502_stands_for_a_shut_port() {
    let proxy = Listener { container: "proxy".into(), ..listener("::", 4143) };
    for (own, cause) in
        [(None, "not-listening"), (Some(9090), "port-mismatch"), (Some(8080), "http-error-status")]
    {
        let listeners = own.map(|port| listener("::", port)).into_iter().chain([proxy.clone()]);
        let dial = with(status(502), |node| node.listeners = listeners.collect());
        assert_eq!(Story::new().is_killed_after(&dial).codes(), [cause]);
    }
}

#[test]
fn a_start_is_not_lengthened_through_a_probe_that_passes_anyway() {
    let fix = |change: fn(&mut Container)| {
        let mut story = Story::new();
        change(story.spec());
        let (pod, app) = (&story.pod, &story.pod.containers[0]);
        crate::fixes::allow_start(pod, app, &app.probes[0], secs(60.0)).command.pop()
    };
    let behind_startup = fix(|app| app.probes.push(probe(ProbeKind::Startup))).unwrap();
    assert!(behind_startup.contains(r#""livenessProbe":{"initialDelaySeconds":120}"#));
    assert_eq!(fix(|app| app.probes[0].path = "/app-health/app/livez".into()), None);
}

#[test]
fn a_reading_that_came_too_late_for_the_last_failure_is_taken_from_the_one_before() {
    let full = AcceptQueue { queued: 2, limit: Some(1), overflows: 1 };
    for (read, code) in [
        (with(refused(&[]), |node| node.cpu = cpu(0.9, 0.0, 0.0)), "slow-start"),
        (with(no_syn_ack(), |node| node.accept_queue = Some(full)), "accept-queue-full"),
    ] {
        let unread = with(read.clone(), |node| (node.cpu, node.accept_queue) = (None, None));
        let mut story = Story::new();
        story.fails(LIVENESS, 2, &read).fails(LIVENESS, 1, &unread).ends(stopped_by("runc", 0));
        assert_eq!(story.codes(), [code]);
    }
}
