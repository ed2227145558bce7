use super::story::*;

fn listener(opened: i64, closed: Option<i64>) -> Detail {
    let listener = Listener {
        address: "::".into(),
        port: 8443,
        opened: Some(time(opened)),
        closed: closed.map(time),
        ..Default::default()
    };
    Detail::ListenerChange(ListenerChange { listener: Some(listener), ..Default::default() })
}

fn rejected() -> Dial {
    call(1, Stage::Tls, Outcome::TlsRejected)
}

#[test]
fn a_wrong_target_port_gets_a_patch_for_the_service() {
    let incident =
        Story::healthy().refused_by(100, pod("policy", 1), &[9443]).only("port-mismatch", 110);
    assert_says(&incident, r#"{"port":443,"targetPort":9443}"#);
}

#[test]
fn a_new_pod_that_has_opened_only_its_health_port_is_not_blamed_for_a_wrong_one() {
    let mut declares = pod("policy", 1);
    declares.containers[0].ports.push(ContainerPort { port: 8443, ..Default::default() });
    let story = Story::healthy().refused_by(5, declares.clone(), &[8081]);
    assert_eq!(story.codes(30), ["unknown"]);
    let incident =
        story.add(35, Some(declares), listener(35, None)).only("ready-before-listening", 900);
    assert_says(&incident, "before it listened on port 8443");
}

#[test]
fn a_port_closed_before_the_endpoint_goes_is_ready_before_listening() {
    let both = vec![endpoint("policy", 1), endpoint("policy", 2)];
    let story =
        Story::healthy().endpoints(1, both).add(1, Some(pod("policy", 1)), listener(1, None));
    let story = story.add(99, Some(pod("policy", 1)), listener(1, Some(99))).refused_by(
        100,
        pod("policy", 1),
        &[],
    );
    assert_says(
        &story.endpoints(101, vec![endpoint("policy", 2)]).only("ready-before-listening", 110),
        "closed port 8443",
    );
}

#[test]
fn a_call_that_meets_the_last_backend_as_it_stops_belongs_to_the_outage() {
    let refused = || {
        let story = Story::healthy().add(1, Some(pod("policy", 1)), listener(1, None));
        let story = story.add(99, Some(pod("policy", 1)), listener(1, Some(99)));
        story.refused_by(100, pod("policy", 1), &[])
    };
    let mut stopped = state("policy", Vec::new());
    stopped.workloads[0].replicas = Some(0);
    for shown_at in [101, 105] {
        let story = refused().service(shown_at, stopped.clone());
        for now in 100..140 {
            let codes = story.codes(now);
            assert!(codes.iter().all(|code| code == "no-ready-endpoints"), "{now}: {codes:?}");
        }
        assert_says(&story.only("no-ready-endpoints", 110), "scaled to zero");
    }
    assert_says(&refused().only("ready-before-listening", 110), "closed port 8443");
}

#[test]
fn a_selector_is_too_wide_only_if_another_workload_serves() {
    let story = Story::healthy().endpoints(1, vec![endpoint("policy", 1), endpoint("indexer", 2)]);
    let story = story.refused_by(100, pod("indexer", 2), &[9090]);
    assert_eq!(story.codes(110), ["port-mismatch"]);
    let incident =
        story.check(2, pod("policy", 1), good_certificate()).only("selector-too-wide", 110);
    assert_says(&incident, r#"{"selector":{"app":"policy"}}"#);
}

#[test]
fn a_rejected_certificate_gets_the_cause_that_its_check_shows() {
    let untrusted_by = vec![WEBHOOK.to_owned()];
    for (check, cause) in [
        (
            CertificateCheck {
                expired: true,
                untrusted_by: untrusted_by.clone(),
                ..good_certificate()
            },
            "cert-expired",
        ),
        (CertificateCheck { name_mismatch: true, ..good_certificate() }, "cert-name-mismatch"),
        (CertificateCheck { untrusted_by, ..good_certificate() }, "cert-untrusted"),
        (good_certificate(), "unknown"),
    ] {
        Story::healthy().check(1, pod("policy", 1), check).dial(100, rejected()).only(cause, 110);
    }
}

#[test]
fn a_certificate_that_ran_out_since_its_check_is_expired() {
    let mut check = good_certificate();
    check.served.as_mut().unwrap().not_after = Some(time(50));
    Story::healthy()
        .check(1, pod("policy", 1), check)
        .dial(100, rejected())
        .only("cert-expired", 110);
}

#[test]
fn a_bad_certificate_keeps_its_incident_open_though_nothing_calls() {
    let bad = CertificateCheck { name_mismatch: true, ..good_certificate() };
    let story = Story::healthy().check(1, pod("policy", 1), bad).dial(100, rejected());
    assert_eq!(story.only("cert-name-mismatch", 5_000).closed, None);
    let mended = story.check(200, pod("policy", 1), good_certificate()).success(201);
    assert_eq!(mended.only("cert-name-mismatch", 300).closed, Some(time(201)));
}

#[test]
fn a_certificate_is_warned_of_in_its_last_fourteen_days() {
    let mut diagnoser = crate::Diagnoser::default();
    Story::healthy()
        .check(1, pod("policy", 1), good_certificate())
        .0
        .iter()
        .for_each(|event| diagnoser.observe(event));
    let days_before = |days: i64| diagnoser.warnings(time(9_000_000 - days * 86_400));
    assert!(days_before(15).is_empty());
    assert_eq!(days_before(13)[0].code, "cert-expires-soon");
}

#[test]
fn a_call_seen_from_both_ends_counts_once_and_takes_the_backends_evidence() {
    let second = Some(Duration::from_secs(1));
    let cpu = CpuEvidence {
        window: second,
        throttled: second,
        periods: 10,
        throttled_periods: 10,
        ..Default::default()
    };
    let timeout = call(1, Stage::AwaitingReply, Outcome::Timeout);
    let seen = Dial {
        evidence: Some(NodeEvidence { cpu: Some(cpu), ..listening_on(&[8443]) }),
        ..timeout.clone()
    };
    let story = Story::healthy().dial(100, timeout);
    assert!(story.codes(103).is_empty(), "it did not wait for the other end");
    let incident = story.received(100, seen).only("cpu-throttled", 110);
    assert_eq!(incident.impact.unwrap().failed_dials, 1);
}

#[test]
fn a_strangers_failures_are_no_incident_where_the_api_server_is_traced() {
    let expired = CertificateCheck { expired: true, ..good_certificate() };
    let story = Story::healthy()
        .check(1, pod("policy", 1), expired)
        .received(100, Dial { count: 5, ..call(1, Stage::Tls, Outcome::TlsRejected) });
    assert_eq!(story.codes(110), ["cert-expired"]);
    let traced = AgentState { traces_api_server: true, ..Default::default() };
    assert!(story.add(0, None, Detail::AgentState(traced)).codes(110).is_empty());
}

#[test]
fn an_idle_close_that_meets_a_request_is_no_incident_unless_the_request_failed() {
    let story = Story::healthy()
        .dial(100, Dial { pooled: true, ..call(1, Stage::AwaitingReply, Outcome::Reset) });
    assert!(story.codes(900).is_empty());
    story.counted(105, 0).only("connection-reset", 120);
}

#[test]
fn another_hooks_stale_ca_bundle_does_not_explain_counted_failures() {
    for (hook, cause) in [(WEBHOOK, "cert-untrusted"), ("defaults.example.io", "unknown")] {
        let check = CertificateCheck { untrusted_by: vec![hook.into()], ..good_certificate() };
        let story = Story::healthy().check(1, pod("policy", 1), check).counted(100, 0);
        assert_eq!(story.codes(110), [cause], "{hook}");
    }
}

#[test]
fn a_health_port_is_not_offered_as_the_target_port() {
    let mut probed = pod("policy", 1);
    probed.containers[0].probes.push(Probe {
        kind: ProbeKind::Readiness.into(),
        protocol: Protocol::Http.into(),
        port: 8081,
        ..Default::default()
    });
    let codes = |ports: &[u32]| Story::healthy().refused_by(100, probed.clone(), ports).codes(110);
    assert_eq!(codes(&[8081]), ["unknown"]);
    assert_eq!(codes(&[8081, 9443]), ["port-mismatch"]);
}

#[test]
fn a_metrics_port_is_not_offered_as_the_target_port() {
    let mut named = pod("policy", 1);
    named.containers[0].ports.push(ContainerPort { name: "metrics".into(), port: 8080 });
    let refusing = |ports: &[u32]| Story::healthy().refused_by(100, named.clone(), ports);
    assert_eq!(refusing(&[8080]).codes(110), ["unknown"]);
    assert_says(&refusing(&[8080, 9443]).only("port-mismatch", 110), r#""targetPort":9443"#);
}

#[test]
fn an_expired_ca_is_not_put_down_to_a_current_leaf() {
    let ca =
        Certificate { subject: "CN=ca".into(), not_after: Some(time(0)), ..Default::default() };
    let story = Story::healthy().hook(1, Hook { ca_bundle: vec![ca], ..webhook("policy") }).check(
        1,
        pod("policy", 1),
        CertificateCheck { expired: true, ..good_certificate() },
    );
    let incident = story.dial(100, rejected()).only("cert-expired", 110);
    assert_says(&incident, r#"is current, but "CN=ca" in the caBundle expired"#);
}

#[test]
fn only_the_replica_with_the_older_certificate_is_to_be_replaced() {
    for (issued, fix) in [(-50, "replace pod policy-1"), (50, "put the issuer's certificate")] {
        let with_secret = |number| {
            let mounts = vec![Mount { kind: "secret".into(), ..Mount::default() }];
            Pod {
                containers: vec![Container { mounts, ..Container::default() }],
                ..pod("policy", number)
            }
        };
        let issued_at = |at, started| {
            let mut check =
                CertificateCheck { container_started: Some(time(started)), ..good_certificate() };
            check.served.as_mut().unwrap().not_before = Some(time(at));
            check
        };
        let untrusted =
            CertificateCheck { untrusted_by: vec![WEBHOOK.into()], ..issued_at(issued, 1) };
        let story = Story::healthy()
            .endpoints(1, vec![endpoint("policy", 1), endpoint("policy", 2)])
            .check(60, with_secret(1), untrusted)
            .check(60, with_secret(2), issued_at(0, 55));
        assert_says(&story.dial(100, rejected()).only("cert-untrusted", 110), fix);
    }
}

#[test]
fn a_replica_that_crashes_is_not_told_to_sleep_before_it_stops() {
    let story = Story::healthy()
        .endpoints(1, vec![endpoint("policy", 1), endpoint("policy", 2)])
        .add(99, Some(pod("policy", 1)), listener(1, Some(99)))
        .crash(99, pod("policy", 1), "panic: nil map")
        .refused_by(100, pod("policy", 1), &[]);
    let incident = story.the("ready-before-listening", 110);
    assert_says(&incident, "went down (app-exited)");
    assert!(incident.fix.unwrap().summary.ends_with(&incident.caused_by));
}
