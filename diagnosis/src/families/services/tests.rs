//! Service `db` has one pod, number 1, on port 8443. `api`, pod 2, calls its port 443.

use crate::families::hooks::tests::story::*;

const ADDRESS: &str = "10.96.0.9";

fn sound() -> ServiceState {
    let mut state = state("db", vec![endpoint("db", 1)]);
    state.was_served = true;
    state.declared_ports = vec![ContainerPort { name: "sql".into(), port: 8443 }];
    (state.workloads[0].labels, state.workloads[0].has_pods) = (pod("db", 1).labels, true);
    state
}

fn empty() -> ServiceState {
    ServiceState { endpoints: vec![], workloads: vec![], declared_ports: vec![], ..sound() }
}

fn change(field: ServiceField) -> ServiceChange {
    let (time, manager) = (Some(time(100)), "kubectl-edit".into());
    ServiceChange { field: field.into(), time, manager, ..Default::default() }
}

fn reselected() -> ServiceState {
    ServiceState {
        selector: [("app".into(), "base".into())].into(),
        changes: vec![ServiceChange {
            former_selector: sound().selector,
            ..change(ServiceField::Selector)
        }],
        nearly_selected: sound().workloads,
        ..empty()
    }
}

/// Its port is changed to this at second 100.
fn with_port(port: u32, target: &str) -> ServiceState {
    let mut state = sound();
    state.changes =
        vec![ServiceChange { former_ports: state.ports, ..change(ServiceField::Ports) }];
    state.ports = vec![ServicePort { port, target_port: target.into(), ..Default::default() }];
    state.endpoints[0].ports =
        target.parse().map(|number| (String::new(), number)).into_iter().collect();
    state
}

fn api() -> Pod {
    pod("api", 2)
}

fn stranger() -> Pod {
    Pod {
        namespace: "other".into(),
        owner: Some(ObjectRef::new("Deployment", "other", "api")),
        ..api()
    }
}

/// Connections that have failed once a second since second 101.
fn failing(error: &str, until: i64) -> OutboundFailure {
    OutboundFailure {
        address: ADDRESS.into(),
        port: 443,
        error: error.into(),
        count: (until - 100) as u32,
        first_time: Some(time(101)),
        last_time: Some(time(until)),
        service: Some(service("db")),
        ..Default::default()
    }
}

impl Story {
    fn of_db(state: ServiceState) -> Self {
        Self::default().service(100, state)
    }

    fn reports(self, at: i64, caller: Pod, failure: OutboundFailure) -> Self {
        let evidence = Some(NodeEvidence { outbound: vec![failure], ..Default::default() });
        self.add(
            at,
            Some(caller),
            Detail::PeerReport(PeerReport { evidence, ..Default::default() }),
        )
    }

    fn fails(self, caller: Pod, error: &str, until: i64) -> Self {
        self.reports(102, caller.clone(), failing(error, 102)).reports(
            until,
            caller,
            failing(error, until),
        )
    }

    fn refuses(self, until: i64) -> Self {
        self.fails(api(), "refused", until)
    }

    fn arrives(self, at: i64, refused: bool, evidence: NodeEvidence) -> Self {
        let (sources, evidence) = (vec![address(2)], Some(evidence));
        let failure = InboundFailure {
            address: address(1),
            port: 8443,
            sources,
            refused,
            evidence,
            ..Default::default()
        };
        self.add(at, Some(pod("db", 1)), Detail::InboundFailure(failure))
    }

    /// NetworkPolicy `guard` admits only pods of this app.
    fn admits(self, at: i64, app: &str) -> Self {
        let term =
            LabelRequirement { key: "app".into(), operator: "In".into(), values: vec![app.into()] };
        let sources = vec![IngressSource { pod_selector: vec![term], ..Default::default() }];
        let policy = NetworkPolicyState {
            policy: Some(ObjectRef::new("NetworkPolicy", NAMESPACE, "guard")),
            ingress_known: true,
            ingress: vec![IngressRule { sources, ports: vec![] }],
            written: Some(TemplateChange {
                follows_failure: false,
                time: Some(time(at)),
                manager: "helm".into(),
                parts: vec![],
            }),
            ..Default::default()
        };
        self.add(at, None, Detail::NetworkPolicy(policy))
    }

    fn on_service(&self, now: i64) -> Vec<Incident> {
        let mut all = self.incidents(now);
        all.retain(|incident| incident.subject.as_ref().unwrap().kind == "Service");
        all
    }
}

fn command(incident: &Incident) -> String {
    incident.fix.as_ref().unwrap().command.join(" ")
}

#[test]
fn an_edited_selector_is_named_with_its_editor_and_patched_back() {
    let story = Story::of_db(reselected()).refuses(105);
    let incident = story.only("no-ready-endpoints", 106);
    assert_says(&incident, "used to be app=db, which matches deployment/db");
    assert_says(&incident, "kubectl-edit changed the Service's selector from app=db to app=base");
    assert!(command(&incident).ends_with(r#""value":{"app":"db"}}]"#), "{incident:?}");
    assert_eq!((&*incident.severity, incident.opened), ("critical", Some(time(100))));

    let mended = story.service(130, sound()).only("no-ready-endpoints", 150);
    assert_eq!((&*mended.ending, mended.closed), ("recovered", Some(time(130))));
}

#[test]
fn a_service_that_nobody_calls_is_no_incident() {
    assert_eq!(Story::of_db(reselected()).incidents(900), []);
}

#[test]
fn an_install_and_pods_that_start_are_no_incident_of_the_service() {
    let starting =
        ServiceState { endpoints: vec![Endpoint { ready: false, ..endpoint("db", 1) }], ..sound() };
    let story = Story::of_db(empty()).refuses(110).service(112, starting).refuses(190);
    for now in [111, 190] {
        let so_far = story.0.iter().filter(|event| event.at() <= time(now)).cloned().collect();
        assert_eq!(Story(so_far).incidents(now), []);
    }
    assert_eq!(story.service(189, sound()).incidents(300), []);
}

#[test]
fn an_absent_collector_is_only_information_and_ends_unseen() {
    let story = Story::of_db(ServiceState { was_served: false, ..empty() }).refuses(140);
    assert_eq!(story.only("no-ready-endpoints", 141).severity, "info");
    assert_eq!(story.only("no-ready-endpoints", 1_100).ending, "unseen");
}

#[test]
fn a_workload_that_is_scaled_up_again_is_out_until_its_pod_is_ready() {
    let mut stopped = ServiceState { endpoints: vec![], ..sound() };
    stopped.workloads[0].replicas = Some(0);
    let story = Story::of_db(stopped).refuses(110);
    let story = story.service(120, ServiceState { endpoints: vec![], ..sound() });
    let incident = story.only("no-ready-endpoints", 150);
    assert_eq!(command(&incident), "kubectl -n system scale deployment/db --replicas=1");
    assert_eq!(incident.closed, None);
    assert_eq!(story.only("no-ready-endpoints", 300).ending, "superseded");
    assert_eq!(story.service(155, sound()).only("no-ready-endpoints", 300).closed, Some(time(155)));
}

#[test]
fn an_edited_target_port_is_patched_back_whether_it_is_a_number_or_a_name() {
    for (target, reason) in [("9000", "target-port-closed"), ("http", "target-port-undeclared")] {
        let incident = Story::of_db(with_port(443, target)).refuses(112).only("port-mismatch", 113);
        assert_eq!(incident.cause.as_ref().unwrap().reason, reason);
        assert!(command(&incident).contains(r#"{"port":443,"targetPort":8443}"#), "{incident:?}");
    }
}

#[test]
fn refusals_that_end_as_kube_proxy_catches_up_are_no_incident() {
    assert_eq!(Story::of_db(with_port(443, "9000")).refuses(104).incidents(200), []);
}

#[test]
fn a_pods_listeners_tell_a_wrong_port_from_loopback_and_from_a_start() {
    let found = |address: &str, ports: &[u32], age: i64| {
        let mut evidence = listening_on(ports);
        evidence.listeners.iter_mut().for_each(|listener| listener.address = address.into());
        evidence.container_age = Some(Duration::from_secs(age));
        Story::of_db(sound()).refuses(120).arrives(119, true, evidence).codes(121)
    };
    assert_eq!(found("0.0.0.0", &[9000], 600), ["port-mismatch"]);
    assert_eq!(found("127.0.0.1", &[8443], 600), ["listener-address-mismatch"]);
    for (address, ports, age) in
        [("0.0.0.0", &[9000][..], 20), ("127.0.0.1", &[8443], 20), ("", &[], 600)]
    {
        assert_eq!(found(address, ports, age), [""; 0], "{address} {ports:?}");
    }
}

#[test]
fn a_backend_that_crashes_keeps_the_blame() {
    let story = Story::of_db(sound()).refuses(120).arrives(119, true, listening_on(&[9000]));
    assert_eq!(story.on_service(121).len(), 1);
    assert_eq!(story.crash(100, pod("db", 1), "fatal: no").on_service(121), []);
}

#[test]
fn only_a_policy_that_does_not_admit_the_caller_is_named() {
    let story = |app| Story::of_db(sound()).admits(99, app).fails(api(), "abandoned", 120);
    assert_eq!(story("api").incidents(121), []);
    let unseen = story("front").only("packets-dropped", 121);
    assert_says(
        &unseen,
        "NetworkPolicy guard selects the pods, and does not admit that caller on port 8443",
    );
    assert_says(&unseen, "helm last wrote NetworkPolicy guard");
    assert_eq!(unseen.cause.unwrap().confidence, "inferred");

    let dropped =
        story("api").arrives(119, false, listening_on(&[8443])).only("packets-dropped", 121);
    assert!(!format!("{dropped:?}").contains("guard"), "{dropped:?}");
    assert_eq!(story("front").admits(130, "api").only("packets-dropped", 150).ending, "recovered");
}

#[test]
fn a_full_accept_queue_is_not_blamed_on_the_network() {
    let accept_queue = Some(AcceptQueue { queued: 2, limit: Some(1), overflows: 9 });
    let story = Story::of_db(sound()).fails(api(), "timeout", 120);
    assert_eq!(
        story
            .arrives(119, false, NodeEvidence { accept_queue, ..listening_on(&[8443]) })
            .incidents(121),
        []
    );
}

#[test]
fn drops_on_a_node_that_fell_silent_are_left_to_that_node() {
    let silent = NodeState {
        ready: true,
        agent_silent: true,
        agent_last_heard: Some(time(96)),
        ..Default::default()
    };
    let story = Story::of_db(sound()).fails(api(), "timeout", 120).arrives(
        119,
        false,
        listening_on(&[8443]),
    );
    assert_eq!(story.on_service(121).len(), 1);
    let mut story = story.add(109, None, Detail::NodeState(silent));
    story.0.last_mut().unwrap().node = "worker".into();
    assert_eq!(story.on_service(121), []);
}

#[test]
fn a_connection_that_succeeds_closes_it() {
    let story = Story::of_db(sound()).fails(api(), "timeout", 120).arrives(
        119,
        false,
        listening_on(&[8443]),
    );
    let story =
        story.reports(131, api(), OutboundFailure { recovered: true, ..failing("timeout", 130) });
    let incident = story.only("packets-dropped", 150);
    assert_eq!((&*incident.ending, incident.closed), ("recovered", Some(time(131))));
}

#[test]
fn a_tenant_opens_nothing_by_dialling_what_is_closed_to_it() {
    let denied = Story::default().service(-900, sound()).admits(-900, "api");
    assert_eq!(denied.fails(stranger(), "timeout", 200).incidents(201), []);
    let lacking = |caller| {
        let failure = OutboundFailure { port: 22, ..failing("timeout", 200) };
        Story::of_db(sound()).reports(200, caller, failure).incidents(201)
    };
    assert_eq!(lacking(stranger()), []);
    assert_eq!(lacking(api())[0].severity, "info");
}

#[test]
fn a_port_that_was_just_taken_away_is_the_services_fault_for_any_caller() {
    for (caller, severity) in [(api(), "critical"), (stranger(), "warning")] {
        let story = Story::of_db(with_port(444, "8443")).fails(caller, "timeout", 110);
        let incident = story.only("service-port-missing", 111);
        assert!(command(&incident).contains(r#""op":"replace""#), "{incident:?}");
        assert_eq!(incident.severity, severity);
    }
}

#[test]
fn a_caller_of_an_address_that_is_gone_is_restarted_unless_it_is_newer_than_the_change() {
    let moved =
        ServiceChange { former_addresses: vec![ADDRESS.into()], ..change(ServiceField::Addresses) };
    let state = ServiceState {
        cluster_addresses: vec!["10.96.0.77".into()],
        changes: vec![moved],
        ..sound()
    };
    let told = |caller| {
        Story::of_db(state.clone()).fails(caller, "timeout", 120).only("service-missing", 121)
    };
    assert_eq!(command(&told(api())), "kubectl -n system rollout restart deployment/api");
    assert_says(
        &told(Pod { created: Some(time(101)), ..api() }),
        "the old address is in its configuration",
    );
}

#[test]
fn a_deleted_service_is_an_incident_unless_its_callers_go_with_it() {
    let story = Story::of_db(ServiceState { service: Some(service("db")), ..Default::default() })
        .refuses(103);
    assert_says(
        &story.only("service-missing", 115),
        "was deleted, and its address 10.96.0.9 is still dialled",
    );
    let leaving = Pod { terminating_since: Some(time(104)), ..api() };
    assert_eq!(
        story.add(104, Some(leaving), Detail::PodState(PodState::default())).on_service(115),
        []
    );
}

#[test]
fn a_connect_that_fails_at_the_socket_counts() {
    let peer = Some(failing("", 101).peer());
    let call =
        FailedCall { call: "connect".into(), error: "EPERM".into(), peer, ..Default::default() };
    let look = Some(Look { calls: vec![call], ..Default::default() });
    let mut story = Story::of_db(reselected());
    for at in [102, 110] {
        story = story.add(
            at,
            Some(api()),
            Detail::LogTail(LogTail { look: look.clone(), ..Default::default() }),
        );
        story.0.last_mut().unwrap().container_id = format!("instance-{at}");
    }
    assert_eq!(story.on_service(111).len(), 1);
}

#[test]
fn a_hooks_service_gets_one_incident() {
    let story =
        Story::default().hook(0, webhook("db")).service(0, sound()).service(100, reselected());
    let [incident] = &story.refuses(140).incidents(200)[..] else { panic!() };
    assert_eq!(incident.webhooks, ["db.example.io"]);
    assert!(command(incident).contains("/spec/selector"), "{incident:?}");
}

#[test]
fn the_order_of_events_makes_no_difference() {
    let story =
        Story::of_db(with_port(443, "9000")).refuses(112).fails(pod("web", 3), "refused", 115);
    let reversed = Story(story.0.iter().rev().chain(&story.0).cloned().collect());
    assert_eq!(reversed.incidents(120), story.incidents(120));
    assert_eq!(story.incidents(120)[0].impact.as_ref().unwrap().failed_dials, 27);
}

#[test]
fn a_local_traffic_policy_is_named_only_for_a_caller_on_a_node_with_no_pod() {
    let local = ServiceState { is_node_local: true, ..sound() };
    let calls_from = |node: &str| {
        Story::of_db(local.clone()).fails(Pod { node: node.into(), ..api() }, "timeout", 130)
    };
    let incident = calls_from("far").only("no-ready-endpoints", 131);
    assert_says(&incident, "no ready pod on node far");
    assert!(command(&incident).contains("Cluster"));
    assert_eq!(calls_from(&local.endpoints[0].node).on_service(131), []);
}

#[test]
fn a_fault_between_two_busy_times_keeps_its_reports() {
    let passing = |story: Story, at: i64| {
        let (first_time, recovered) = (Some(time(at - 1)), true);
        let failure =
            OutboundFailure { first_time, count: 1, recovered, ..failing("refused", 101) };
        story.reports(at, api(), OutboundFailure { last_time: first_time, ..failure })
    };
    let before = (10..30).fold(Story::default().service(0, sound()), passing);
    let fault = before.service(100, reselected()).refuses(120).service(121, sound());
    let after = (200..350).fold(fault, passing);
    let reasons = after.on_service(400).into_iter().map(|incident| incident.cause.unwrap().reason);
    assert_eq!(Vec::from_iter(reasons), ["selector-matches-nothing"]);
}
