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
