//! What is left of an incident for a reader who may see only its namespace.

use super::story::*;
use crate::mentions;

fn theirs(kind: &str) -> ObjectRef {
    ObjectRef::new(kind, "bank", "private")
}

fn their_pod() -> Pod {
    Pod { namespace: "bank".into(), owner: Some(theirs("Deployment")), ..pod("private", 9) }
}

/// The incidents in the webhook's namespace do name something private, and none does once concealed.
#[track_caller]
fn assert_concealed(story: &Story) {
    let mut incidents = story.incidents(140);
    incidents.retain(|incident| incident.subject.as_ref().unwrap().namespace == NAMESPACE);
    assert!(format!("{incidents:?}").contains("private"), "{incidents:#?}");
    for incident in &mut incidents {
        let mut hidden = mentions::namespaces(incident);
        hidden.remove(NAMESPACE);
        mentions::conceal(incident, &hidden);
    }
    let shown = format!("{incidents:#?}");
    assert!(!shown.contains("bank") && !shown.contains("private"), "{shown}");
}

#[test]
fn a_service_that_may_be_meant_is_concealed_with_its_patch() {
    let missing = ServiceState {
        service: Some(service("policy")),
        similar: vec![theirs("Service")],
        ..Default::default()
    };
    assert_concealed(&Story::default().hook(0, webhook("policy")).service(0, missing));
}

#[test]
fn pods_that_were_admitted_unchecked_are_concealed() {
    let story = Story::healthy().hook(1, Hook { fails_open: true, ..webhook("policy") });
    let story = story.endpoints(100, vec![]).dial(101, rejected_locally());
    let pod = Pod { created: Some(time(100)), ..their_pod() };
    assert_concealed(&story.add(105, Some(pod), Detail::PodState(PodState::default())));
}

#[test]
fn a_pods_word_counts_only_for_its_own_namespace_unless_it_is_the_clusters() {
    let in_namespace = |namespace: &str| Pod { namespace: namespace.into(), ..their_pod() };
    let mirror = |uid: &str| Pod { is_static: true, uid: uid.into(), ..their_pod() };
    for (dialer, counts) in [
        (their_pod(), false),
        (mirror("0b5e-77"), false),
        (mirror("0b5e77"), true),
        (in_namespace("kube-system"), true),
        (in_namespace(NAMESPACE), true),
    ] {
        let dial = Dial { count: 5, ..call(1, Stage::Tls, Outcome::Timeout) };
        let story = Story::healthy().add(100, Some(dialer.clone()), Detail::Dial(dial));
        assert_eq!(story.incidents(140).len(), usize::from(counts), "{dialer:?}");
    }
}

#[test]
fn a_dependency_is_concealed() {
    let failure = OutboundFailure {
        address: "10.96.0.7".into(),
        port: 5432,
        error: "refused".into(),
        last_time: Some(time(110)),
        service: Some(theirs("Service")),
        ..Default::default()
    };
    let evidence = NodeEvidence { outbound: vec![failure], ..listening_on(&[]) };
    assert_concealed(&Story::default().crash_with(
        110,
        pod("cart", 3),
        "connection refused",
        evidence,
    ));
}

#[test]
fn an_event_from_another_namespace_is_quoted_only_for_the_call() {
    let error = format!("failed calling webhook \"{WEBHOOK}\": no endpoints available");
    let said = KubernetesEvent {
        object: Some(theirs("StatefulSet")),
        reason: "FailedCreate".into(),
        message: format!("create Pod private-0 in StatefulSet private failed error: {error}"),
        webhook: WEBHOOK.into(),
        ..Default::default()
    };
    let story =
        Story::healthy().endpoints(100, vec![]).add(105, None, Detail::KubernetesEvent(said));
    assert_eq!(story.only("no-ready-endpoints", 140).kubernetes_said, [error]);
}

fn event_in(namespace: &str, error: &str) -> KubernetesEvent {
    KubernetesEvent {
        object: Some(ObjectRef::new("Deployment", namespace, "cart")),
        reason: "FailedCreate".into(),
        message: format!("Error creating: failed calling webhook \"{WEBHOOK}\": {error}"),
        webhook: WEBHOOK.into(),
        ..Default::default()
    }
}

#[test]
fn an_event_alone_counts_only_if_no_tenant_elsewhere_could_have_written_it() {
    for error in
        ["x509: certificate signed by unknown authority", "context deadline exceeded", "EOF"]
    {
        for (said, counts) in [
            (event_in("bank", error), false),
            (event_in("", error), false),
            (KubernetesEvent { in_status: true, ..event_in("bank", error) }, true),
            (event_in(NAMESPACE, error), true),
            (event_in("kube-system", error), true),
        ] {
            let story = Story::healthy().add(100, None, Detail::KubernetesEvent(said.clone()));
            assert_eq!(story.incidents(140).len(), usize::from(counts), "{said:?}");
        }
    }
}

#[test]
fn a_tenants_event_explains_failures_that_the_api_server_counted_and_cannot_prolong_them() {
    let said = || {
        Detail::KubernetesEvent(event_in(
            "bank",
            "x509: certificate has expired or is not yet valid",
        ))
    };
    let story = Story::healthy().add(100, None, said()).counted(105, 0);
    assert_eq!(story.only("cert-expired", 140).last_seen, Some(time(100)));
    let story = story.add(200, None, said());
    assert_eq!(story.only("cert-expired", 240).last_seen, Some(time(100)));
}

#[test]
fn dials_that_only_a_sound_backend_saw_fail_open_nothing_until_the_api_server_counts_failures() {
    for (stage, outcome) in [
        (Stage::Tls, Outcome::TlsRejected),
        (Stage::Tls, Outcome::Timeout),
        (Stage::AwaitingReply, Outcome::Timeout),
        (Stage::AwaitingReply, Outcome::Reset),
    ] {
        let story = Story::healthy().check(1, pod("policy", 1), good_certificate());
        let story = story.received(100, Dial { count: 9, ..call(1, stage, outcome) });
        assert_eq!(story.incidents(140), [], "{stage:?} {outcome:?}");
        assert_eq!(story.counted(105, 0).incidents(140).len(), 1, "{stage:?} {outcome:?}");
    }
}
