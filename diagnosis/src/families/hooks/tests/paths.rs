use super::story::*;

fn unacknowledged(bytes: u32, pooled: bool) -> Dial {
    let sent = Transmission { retransmits: 3, retransmitted_bytes: bytes, ..Default::default() };
    Dial { transmission: Some(sent), pooled, ..call(1, Stage::AwaitingReply, Outcome::Timeout) }
}

fn answering() -> Story {
    Story::healthy().check(1, pod("policy", 1), good_certificate())
}

#[test]
fn only_a_large_segment_on_a_live_path_is_an_mtu_black_hole() {
    Story::healthy().dial(100, unacknowledged(1448, false)).only("mtu-black-hole", 110);
    Story::healthy().dial(100, unacknowledged(300, false)).only("packets-dropped", 110);
    Story::healthy().dial(100, unacknowledged(1448, true)).only("packets-dropped", 120);
}

#[test]
fn a_pooled_connection_to_a_pod_that_is_gone_is_stale() {
    let story = Story::healthy()
        .endpoints(90, vec![endpoint("policy", 2)])
        .dial(100, unacknowledged(1448, true));
    assert_says(&story.only("stale-connection", 110), "10.244.2.1 (pod policy-1)");
}

#[test]
fn a_proxy_is_blamed_only_if_it_opens_no_tunnel() {
    let through_proxy = |stage, outcome| {
        let mut dial = call(0, stage, outcome);
        dial.target.as_mut().unwrap().through_proxy = true;
        Story::healthy().dial(100, dial)
    };
    through_proxy(Stage::Reply, Outcome::ProxyFailed).only("proxy-in-path", 110);
    through_proxy(Stage::AwaitingReply, Outcome::Timeout).only("app-unresponsive", 110);
}

#[test]
fn timeouts_that_no_node_saw_arrive_are_a_blocked_control_plane() {
    let incident = answering().counted(100, 10).only("control-plane-blocked", 120);
    assert_says(&incident, "TCP port 8443 (the pod's port, not the 443 in the error)");
    assert_eq!(incident.cause.unwrap().confidence, "inferred");
    answering()
        .dial(100, call(1, Stage::Connect, Outcome::Timeout))
        .only("control-plane-blocked", 120);
}

#[test]
fn silence_alone_is_no_blocked_control_plane() {
    let gap =
        Gap { reason: GapReason::AgentDown.into(), since: Some(time(80)), ..Default::default() };
    let replaced = answering()
        .check(60, pod("policy", 2), good_certificate())
        .endpoints(70, vec![endpoint("policy", 2)]);
    for (why, story) in [
        ("the calls failed at once", answering().counted(100, 0)),
        ("the backend is not known to answer", Story::healthy().counted(100, 10)),
        (
            "its agent was away",
            answering().counted(100, 10).add(95, Some(pod("policy", 1)), Detail::Gap(gap)),
        ),
        ("a call did arrive", answering().counted(100, 10).success(95)),
        ("a connection may have gone stale", replaced.counted(100, 10)),
    ] {
        assert_eq!(story.codes(120), ["unknown"], "{why}");
    }
}

#[test]
fn a_syn_that_the_backends_node_drops_is_packets_dropped() {
    let drops =
        vec![PacketDrop { reason: "NETFILTER_DROP".into(), count: 2, ..Default::default() }];
    let failure = InboundFailure {
        address: address(1),
        port: 8443,
        evidence: Some(NodeEvidence { drops, ..listening_on(&[8443]) }),
        service: Some(service("policy")),
        ..Default::default()
    };
    let story = answering().add(91, Some(pod("policy", 1)), Detail::InboundFailure(failure));
    story.clone().counted(100, 10).only("packets-dropped", 110);
    story.dial(100, call(1, Stage::Connect, Outcome::Timeout)).only("packets-dropped", 110);
}

#[test]
fn the_api_servers_words_give_the_cause_where_nothing_was_seen() {
    let by_url =
        Hook { service: None, url: "https://policy.corp/validate".into(), ..webhook("policy") };
    for (error, cause) in [
        ("dial tcp: lookup policy.corp on 10.0.0.2:53: no such host", "dns-failure"),
        ("proxyconnect tcp: dial tcp: lookup proxy.corp: no such host", "proxy-in-path"),
        ("x509: certificate signed by unknown authority", "cert-untrusted"),
        ("dial tcp 10.1.1.1:443: connect: connection refused", "unknown"),
    ] {
        let incident = Story::default()
            .hook(0, by_url.clone())
            .failed_create(100, "cart", "policy", error)
            .only(cause, 110);
        assert_eq!(incident.subject.unwrap().kind, "Webhook");
    }
}

#[test]
fn an_api_service_may_fail_its_first_checks() {
    let api = |available: bool| {
        let reason = if available { "Passed" } else { "FailedDiscoveryCheck" }.into();
        let message = "dial tcp: lookup metrics.corp: no such host".into();
        let availability = Some(Availability { available, reason, message });
        Hook { kind: HookKind::ApiService.into(), availability, ..webhook("policy") }
    };
    let story = Story::healthy().hook(1, api(false));
    assert!(story.clone().hook(4, api(true)).codes(900).is_empty());
    assert_eq!(story.only("dns-failure", 9_000).closed, None);
}

#[test]
fn a_handshake_that_stalls_on_the_way_is_not_blamed_on_a_backend_that_answers() {
    let stalled = answering().dial(100, call(1, Stage::Tls, Outcome::Timeout));
    assert_eq!(stalled.codes(110), ["unknown"]);
    let lost = Dial { stage: Stage::Tls.into(), ..unacknowledged(700, false) };
    stalled.received(100, lost).only("packets-dropped", 110);
}

#[test]
fn an_api_server_that_cannot_open_a_socket_is_not_behind_a_firewall() {
    for (error, cause) in [
        ("dial tcp 10.244.2.1:8443: i/o timeout", "control-plane-blocked"),
        ("dial tcp 10.244.2.1:8443: connect: cannot assign requested address", "unknown"),
        ("dial tcp 10.244.2.1:8443: socket: too many open files", "unknown"),
    ] {
        assert_eq!(answering().failed_create(100, "cart", "policy", error).codes(120), [cause]);
    }
}

fn worker(story: Story, at: i64, state: NodeState) -> Story {
    story.add(at, Some(pod("policy", 1)), Detail::NodeState(state))
}

#[test]
fn a_node_that_dies_is_never_taken_for_a_firewall() {
    let silent = NodeState { ready: true, agent_silent: true, ..Default::default() };
    for story in [
        answering().counted(100, 10),
        answering().dial(100, call(1, Stage::Connect, Outcome::Timeout)),
        answering().dial(100, unacknowledged(300, true)),
    ] {
        assert!(story.codes(113).is_empty(), "it did not wait for the heartbeat");
        let incident = worker(story, 113, silent.clone()).only("unknown", 120);
        assert_says(&incident, "node worker, where its pod policy-1 runs, has stopped answering");
    }
    let back = NodeState { ready: true, ..Default::default() };
    worker(worker(answering(), 20, silent), 30, back)
        .counted(100, 10)
        .only("control-plane-blocked", 120);
}

#[test]
fn a_service_that_a_dead_node_empties_names_the_node() {
    let unready = Endpoint { ready: false, ..endpoint("policy", 1) };
    let story = worker(answering(), 100, NodeState::default()).endpoints(101, vec![unready]);
    assert_says(&story.only("no-ready-endpoints", 140), "node worker, where its backend ran");
}

#[test]
fn an_aggregated_api_that_hangs_on_its_connection_is_not_behind_a_firewall() {
    let checked = |story: Story, message: &str| {
        let (reason, message) = ("FailedDiscoveryCheck".into(), message.into());
        let availability = Some(Availability { available: false, reason, message });
        story.hook(
            100,
            Hook { kind: HookKind::ApiService.into(), availability, ..webhook("policy") },
        )
    };
    let (late, undialled) = ("context deadline exceeded", "dial tcp 10.244.2.1:8443: i/o timeout");
    let mut limited = pod("policy", 1);
    limited.containers[0].cpu_limit_millis = 100;
    for (story, cause) in [
        (checked(answering().success(5), late), "app-unresponsive"),
        (checked(answering().check(2, limited, good_certificate()).success(5), late), "unknown"),
        (checked(answering().success(5), undialled), "control-plane-blocked"),
        (checked(answering(), late), "control-plane-blocked"),
    ] {
        story.only(cause, 120);
    }

    let mut new = answering();
    new.0.retain(|event| event.kind() != "hook");
    let new = new.hook(95, Hook { kind: HookKind::ApiService.into(), ..webhook("policy") });
    assert!(!checked(new, late).codes(120).contains(&"control-plane-blocked".into()));
}

#[test]
fn the_errors_in_a_backends_reply_are_not_the_api_servers() {
    for body in [
        "dial tcp: lookup registry.example: no such host",
        "x509: certificate signed by unknown authority",
        "dial tcp 10.1.1.1:443: i/o timeout",
    ] {
        let error = format!("an error on the server (\"{body}\") has prevented the request");
        assert_says(
            &answering().failed_create(100, "cart", "policy", &error).only("hook-error", 120),
            body,
        );
    }
}

#[test]
fn counters_of_a_shared_name_count_only_where_a_fault_is_seen() {
    let shared = |story: Story| {
        let mut story = story.counted(110, 0);
        if let Some(Detail::HookCounters(counters)) = &mut story.0.last_mut().unwrap().detail {
            counters.shares_name = true;
        }
        story
    };
    assert!(shared(answering()).codes(200).is_empty());
    let incident = shared(answering().endpoints(100, vec![])).only("no-ready-endpoints", 120);
    assert_eq!(incident.impact.unwrap().blocked_calls, 2);
}

#[test]
fn an_answer_on_the_wire_does_not_end_a_fault_that_only_the_api_server_sees() {
    let failing = answering().success(50).counted(110, 0).success(115);
    assert_eq!(failing.only("hook-error", 170).closed, None);

    let mut mended = failing.counted(130, 0);
    if let Some(Detail::HookCounters(counters)) = &mut mended.0.last_mut().unwrap().detail {
        counters.blocked.clear();
    }
    assert_eq!(mended.only("hook-error", 170).recovery, "Calls succeed again.");
}
