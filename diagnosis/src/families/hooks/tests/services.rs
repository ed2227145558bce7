use super::story::*;

#[test]
fn a_refused_call_to_an_empty_service_is_no_ready_endpoints() {
    let incident = Story::healthy()
        .endpoints(100, vec![])
        .dial(105, rejected_locally())
        .only("no-ready-endpoints", 110);
    assert_eq!(incident.webhooks, [WEBHOOK]);
    assert_eq!(incident.opened, Some(time(100)));
    assert_says(&incident, "blocks CREATE on pods");
    assert_says(&incident, r#""failurePolicy":"Ignore""#);
}

#[test]
fn an_install_in_which_no_call_fails_is_no_incident() {
    let story = Story::default().hook(0, webhook("policy")).endpoints(0, vec![]);
    assert!(story.codes(100).is_empty());
    assert!(story.clone().endpoints(100, vec![endpoint("policy", 1)]).codes(900).is_empty());
    story.only("no-ready-endpoints", 130);
}

#[test]
fn an_empty_service_that_no_hook_names_is_no_incident() {
    assert!(Story::default().endpoints(0, vec![]).codes(900).is_empty());
}

#[test]
fn each_reason_for_an_empty_service_is_given() {
    let with = |change: fn(&mut ServiceState)| {
        let mut empty = state("policy", vec![]);
        change(&mut empty);
        Story::default().hook(0, webhook("policy")).service(0, empty)
    };
    let pod_state = |state| with(|_| {}).add(1, Some(pod("policy", 1)), Detail::PodState(state));
    let waiting = ContainerState {
        name: "app".into(),
        waiting_reason: "ImagePullBackOff".into(),
        ..Default::default()
    };
    for (story, words) in [
        (
            with(|state| state.workloads[0].replicas = Some(0)),
            "deployment/policy was scaled to zero",
        ),
        (with(|state| state.workloads.clear()), "selector app=policy matches no pod"),
    ] {
        assert_says(&story.only("no-ready-endpoints", 40), words);
    }
    for (state, cause) in [
        (PodState { reason: "Unschedulable".into(), ..Default::default() }, "unschedulable"),
        (PodState { containers: vec![waiting], ..Default::default() }, "image-pull-failed"),
    ] {
        let story = pod_state(state);
        assert_eq!(story.the("no-ready-endpoints", 70).caused_by, story.the(cause, 70).id);
    }
}

#[test]
fn a_service_that_was_deleted_is_told_from_one_that_is_misspelt() {
    let missing = ServiceState { service: Some(service("policy")), ..Default::default() };
    let deleted = Story::healthy().service(100, missing.clone()).only("service-missing", 140);
    assert_says(&deleted, "was deleted");
    let misspelt = ServiceState { similar: vec![service("policies")], ..missing };
    let misspelt = Story::default()
        .hook(0, webhook("policy"))
        .service(0, misspelt)
        .only("service-missing", 40);
    assert_says(&misspelt, r#""name":"policies""#);
}

#[test]
fn removing_a_service_and_then_its_webhook_is_no_incident() {
    let missing = ServiceState { service: Some(service("policy")), ..Default::default() };
    let story = Story::healthy()
        .service(100, missing)
        .hook(105, Hook { deleted: true, ..webhook("policy") });
    assert!(story.codes(900).is_empty());
}

#[test]
fn a_webhook_that_names_the_pods_port_is_told_the_services() {
    let incident = Story::healthy()
        .hook(100, Hook { port: 8443, ..webhook("policy") })
        .only("service-port-missing", 140);
    assert_says(&incident, r#""port":443"#);
}

#[test]
fn a_target_port_name_that_no_pod_declares_is_a_port_mismatch() {
    let mut named =
        state("policy", vec![Endpoint { ports: Default::default(), ..endpoint("policy", 1) }]);
    named.ports[0].target_port = "webhook".into();
    Story::healthy().service(100, named).dial(101, rejected_locally()).only("port-mismatch", 110);
}

#[test]
fn webhooks_that_share_a_service_share_an_incident() {
    let second = Hook { name: "defaults.example.io".into(), ..webhook("policy") };
    let story = Story::healthy().hook(0, second).endpoints(100, vec![]).counted(110, 0);
    let incident = story.only("no-ready-endpoints", 120);
    assert_eq!(incident.webhooks, ["defaults.example.io", WEBHOOK]);
    assert_eq!(incident.impact.as_ref().unwrap().blocked_calls, 2);
    assert_says(&incident, "managed control plane");
}

#[test]
fn a_node_by_itself_infers_an_empty_service_from_kube_proxys_reject() {
    let incident = Story::default().dial(5, rejected_locally()).only("no-ready-endpoints", 10);
    assert_eq!(incident.cause.unwrap().confidence, "inferred");
}

#[test]
fn an_outage_stays_an_incident_while_the_pods_that_end_it_start() {
    let zero = WorkloadState { replicas: Some(0), ..state("policy", vec![]).workloads.remove(0) };
    for workloads in [vec![zero], vec![]] {
        let story = Story::default().hook(0, webhook("policy"));
        let story = story.service(0, ServiceState { workloads, ..state("policy", vec![]) });
        story.endpoints(50, vec![]).only("no-ready-endpoints", 55);
    }
}

#[test]
fn a_webhook_that_blocks_a_second_replica_is_no_deadlock_while_the_first_exists() {
    let mut pending = state("policy", vec![]);
    pending.workloads[0].has_pods = true;
    let story = Story::default().hook(0, webhook("policy")).service(0, pending);
    let unschedulable = PodState { reason: "Unschedulable".into(), ..Default::default() };
    let stuck = story.clone().add(1, Some(pod("policy", 1)), Detail::PodState(unschedulable));
    let refused =
        |story: Story| story.failed_create(5, "policy", "policy", "no endpoints available");
    assert_says(&refused(story).only("no-ready-endpoints", 20), "no pod of its backend is running");
    assert_says(&refused(stuck).the("no-ready-endpoints", 20), "do not start (unschedulable)");
}

#[test]
fn one_failed_mount_is_not_why_a_backend_starts_slowly() {
    let mut pending = state("policy", vec![]);
    pending.workloads[0].has_pods = true;
    let message = "failed to sync secret cache: timed out waiting for the condition".into();
    let said = KubernetesEvent { reason: "FailedMount".into(), message, ..Default::default() };
    Story::default()
        .hook(0, webhook("policy"))
        .service(0, pending)
        .add(1, Some(pod("policy", 1)), Detail::PodState(PodState::default()))
        .add(2, Some(pod("policy", 1)), Detail::KubernetesEvent(said))
        .dial(5, rejected_locally())
        .only("no-ready-endpoints", 40);
}

#[test]
fn mending_a_selector_does_not_change_the_reason() {
    let selector = [("app".into(), "polcy".into())].into();
    let wrong = ServiceState { selector, workloads: vec![], ..state("policy", vec![]) };
    let story = Story::default().hook(0, webhook("policy")).service(0, wrong);
    let story = story.dial(5, rejected_locally()).endpoints(20, vec![]);
    let incident = story.endpoints(21, vec![endpoint("policy", 1)]).only("no-ready-endpoints", 99);
    assert_says(&incident, "selector app=polcy matches no pod");
}
