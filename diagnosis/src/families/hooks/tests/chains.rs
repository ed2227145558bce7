use super::story::*;

const NO_ENDPOINTS: &str = "no endpoints available for service";

fn empty(name: &str) -> Story {
    Story::default().hook(0, webhook(name)).service(0, state(name, vec![]))
}

fn api(group: &str) -> Hook {
    let rules = vec![HookRule { groups: vec![group.into()], ..Default::default() }];
    Hook {
        kind: HookKind::ApiService.into(),
        name: format!("v1.{group}"),
        rules,
        ..webhook("policy")
    }
}

#[test]
fn a_backend_that_crashes_causes_the_outage_that_blocks_a_deployment() {
    let story = Story::healthy()
        .hook(1, Hook { covers_own_namespace: true, ..webhook("policy") })
        .crash(100, pod("policy", 1), "fatal: no bundle")
        .refused_by(100, pod("policy", 1), &[])
        .endpoints(101, vec![])
        .failed_create(105, "cart", "policy", NO_ENDPOINTS);
    assert_eq!(story.codes(120).len(), 2);
    let outage = story.the("no-ready-endpoints", 120);
    assert_eq!(outage.caused_by, story.the("app-exited", 120).id);
    assert_eq!(outage.impact.as_ref().unwrap().blocked_workloads, [deployment("cart")]);
    for amplifier in ["one replica", "no readiness probe", "in its own namespace"] {
        assert_says(&outage, amplifier);
    }
}

#[test]
fn a_liveness_probe_that_never_runs_causes_no_outage() {
    for (kind, is_cause) in [(ProbeKind::Liveness, false), (ProbeKind::Readiness, true)] {
        let mut backend = pod("policy", 1);
        let probe = Probe { kind: kind.into(), port_name: "health".into(), ..Default::default() };
        backend.containers[0].probes.push(probe);
        let status = ContainerState {
            name: "app".into(),
            container_id: "first".into(),
            ..Default::default()
        };
        let state = PodState { containers: vec![status], ..Default::default() };
        let said = KubernetesEvent {
            reason: "Unhealthy".into(),
            probe: kind.into(),
            ..Default::default()
        };
        let mut story = Story::healthy()
            .add(80, Some(backend.clone()), Detail::PodState(state))
            .add(90, Some(backend), Detail::KubernetesEvent(said));
        story.0.last_mut().unwrap().container = "app".into();
        let story = story.endpoints(101, vec![]).failed_create(105, "cart", "policy", NO_ENDPOINTS);
        let (probe, outage) =
            (story.the("named-port-missing", 120), story.the("no-ready-endpoints", 120));
        assert_eq!(outage.caused_by == probe.id, is_cause, "{kind:?}");
    }
}

#[test]
fn a_webhook_that_blocks_its_own_pods_is_a_deadlock() {
    let incident = empty("policy")
        .failed_create(5, "policy", "policy", NO_ENDPOINTS)
        .only("webhook-deadlock", 10);
    assert!(incident.deadlock);
    assert_says(&incident, "matchConditions");
    empty("policy").failed_create(5, "cart", "policy", NO_ENDPOINTS).only("no-ready-endpoints", 10);
}

#[test]
fn webhooks_are_in_deadlock_only_if_each_blocks_the_other() {
    let story = empty("policy").hook(0, webhook("injector")).service(0, state("injector", vec![]));
    let one_way = story.failed_create(5, "injector", "policy", NO_ENDPOINTS);
    let mut incidents = one_way.incidents(60);
    incidents.sort_by_key(|incident| incident.subject.clone().unwrap().name);
    assert_eq!(incidents[0].caused_by, incidents[1].id);
    assert!(incidents.iter().all(|incident| !incident.deadlock));
    assert_eq!(
        one_way.failed_create(5, "policy", "injector", NO_ENDPOINTS).codes(60),
        ["webhook-deadlock"; 2]
    );
}

#[test]
fn an_exit_that_names_an_api_that_is_down_links_to_its_outage() {
    let down = Story::default().hook(0, api("metrics.example.io")).endpoints(0, vec![]);
    let exit = |group: &str| {
        let line = format!("no matches for kind \"Node\" in version \"{group}/v1\"");
        down.clone().crash(150, pod("controller", 5), &line)
    };
    let story = exit("metrics.example.io");
    assert_eq!(
        story.the("api-unavailable", 160).caused_by,
        story.the("no-ready-endpoints", 160).id
    );
    assert_eq!(exit("custom.metrics.example.io").the("app-exited", 160).caused_by, "");
}

#[test]
fn a_nested_api_servers_timeouts_are_told_from_the_order_of_installation() {
    let story = Story::default().endpoints(0, vec![endpoint("policy", 1)]).crash(
        100,
        pod("controller", 5),
        "no matches for kind \"Cluster\"",
    );
    story.only("app-exited", 110);
    let drops =
        vec![PacketDrop { reason: "NETFILTER_DROP".into(), count: 2, ..Default::default() }];
    let dial = Dial {
        evidence: Some(NodeEvidence { drops, ..Default::default() }),
        ..call(1, Stage::Connect, Outcome::Timeout)
    };
    let story = story.add(90, Some(pod("nested", 9)), Detail::Dial(dial));
    let restarts = story.the("api-unavailable", 110);
    assert_eq!(restarts.caused_by, story.the("packets-dropped", 110).id);
    assert_says(&restarts, "live in its own API");
    assert_eq!(restarts.cause.unwrap().confidence, "inferred");
}

#[test]
fn a_container_that_cannot_reach_a_service_links_to_the_pods_behind_it() {
    let failure = OutboundFailure {
        address: "10.96.0.9".into(),
        port: 443,
        error: "refused".into(),
        count: 1,
        first_time: Some(time(110)),
        last_time: Some(time(110)),
        service: Some(service("database")),
        ..Default::default()
    };
    let evidence = NodeEvidence { outbound: vec![failure], ..listening_on(&[]) };
    let story = Story::default()
        .crash(100, pod("database", 2), "disk full")
        .service(100, state("database", vec![]))
        .crash_with(110, pod("cart", 3), "dial tcp 10.96.0.9:443: connection refused", evidence);
    assert_eq!(story.the("dependency-unreachable", 120).caused_by, story.the("app-exited", 120).id);
}

#[test]
fn a_webhook_that_fails_open_names_the_pods_that_it_missed() {
    let selector = "kubernetes.io/metadata.name notin (kube-system,other)".into();
    let hook = Hook {
        fails_open: true,
        namespace_selector: selector,
        object_selector: "app!=exempt".into(),
        ..webhook("policy")
    };
    let created = |story: Story, app, number, at| {
        story.add(
            at,
            Some(Pod { created: Some(time(at)), ..pod(app, number) }),
            Detail::PodState(PodState::default()),
        )
    };
    let story = Story::healthy().hook(1, hook).endpoints(100, vec![]).dial(101, rejected_locally());
    let story =
        created(created(created(story, "early", 2, 50), "missed", 3, 105), "exempt", 4, 105);
    let incident = story.only("no-ready-endpoints", 110);
    assert_says(&incident, "failing open");
    assert_says(&incident, "1 pod admitted meanwhile: Pod system/missed-3.");
    assert_eq!(incident.mitigation, None);
}

#[test]
fn a_complaint_from_discovery_does_not_tie_a_crash_to_an_api_that_is_down() {
    let line = "E0102 10:00:00 memcache.go:287] couldn't get resource list for metrics.example.io/v1: \
                the server is currently unable to handle the request";
    let story = Story::default().hook(0, api("metrics.example.io")).endpoints(0, vec![]);
    assert_eq!(story.crash(150, pod("controller", 5), line).the("app-exited", 160).caused_by, "");
}

#[test]
fn restarting_a_backend_that_crashes_is_no_deadlock_while_it_has_a_pod() {
    let story = Story::healthy()
        .crash(100, pod("policy", 1), "fatal: no bundle")
        .endpoints(101, vec![Endpoint { ready: false, ..endpoint("policy", 1) }])
        .failed_create(105, "policy", "policy", NO_ENDPOINTS);
    assert_eq!(story.codes(120).len(), 2);
    assert_eq!(story.the("no-ready-endpoints", 120).caused_by, story.the("app-exited", 120).id);
    let codes = story.endpoints(110, vec![]).codes(120);
    assert!(codes.iter().any(|code| code == "webhook-deadlock"), "{codes:?}");
}

#[test]
fn a_mitigation_begins_with_the_webhook_that_blocks_first_and_names_the_rest() {
    let mutating = Hook {
        kind: HookKind::Mutating.into(),
        name: "defaults.example.io".into(),
        configuration: Some(ObjectRef::new("MutatingWebhookConfiguration", "", "defaults")),
        ..webhook("policy")
    };
    let story = Story::healthy().hook(1, mutating).endpoints(100, vec![]);
    let incident = story.dial(101, rejected_locally()).only("no-ready-endpoints", 110);
    let mitigation = incident.mitigation.unwrap();
    assert_eq!(mitigation.command[2], "mutatingwebhookconfiguration/defaults");
    let rest = "repeat it for policy.example.io in validatingwebhookconfiguration/policy";
    assert!(mitigation.summary.ends_with(rest), "{mitigation:?}");
}
