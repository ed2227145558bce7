//! The counts of ready and wanted replicas that go with a pod's state.

use super::*;

fn stateful_set(replicas: u32) -> Value {
    let template =
        json!({"metadata": {"labels": {"app": "cart"}}, "spec": {"containers": [{"name": "app"}]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": "cart"}}, "template": template});
    object("StatefulSet", "cart", json!({"spec": spec}))
}

fn replica(name: &str, is_ready: bool) -> Value {
    let mut replica = pod(name, 0);
    replica["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet",
        "name": "cart", "uid": "uid-cart", "controller": true}]);
    replica["status"]["conditions"] =
        json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
    replica
}

/// "1 of 3" for each event that has counts.
fn counts(events: &[Event]) -> Vec<String> {
    let counted = |event: &Event| {
        let ready = crate::cluster::pods::state_of(event)?.ready_replicas?;
        Some(format!("{ready} of {}", event.pod.as_ref()?.replicas))
    };
    events.iter().filter_map(counted).collect()
}

#[test]
fn a_listing_is_counted_once_it_is_complete_and_not_again_after_a_restart() {
    let objects = [
        replica("cart-0", false),
        replica("cart-1", true),
        replica("cart-2", true),
        stateful_set(3),
    ];
    let (mut rig, events) = Rig::new(&objects);
    assert_eq!(counts(&events), ["2 of 3"]);
    assert_eq!(counts(&rig.restart(1, &objects)), [""; 0]);
    let recovered = [&[replica("cart-0", true)][..], &objects[1..]].concat();
    assert_eq!(counts(&rig.restart(2, &recovered)), ["3 of 3"]);
}

#[test]
fn every_change_of_either_number_is_counted() {
    let (mut rig, events) =
        Rig::new(&[replica("cart-0", true), replica("cart-1", true), stateful_set(3)]);
    assert_eq!(counts(&events), [""; 0]);
    assert_eq!(counts(&rig.apply(1, &replica("cart-0", false))), ["1 of 3"]);
    assert_eq!(rig.apply(2, &replica("cart-0", false)), []);
    assert_eq!(counts(&rig.delete(3, &replica("cart-1", true))), ["0 of 3"]);
    assert_eq!(counts(&rig.apply(4, &stateful_set(1))), ["0 of 1"]);
    assert_eq!(counts(&rig.apply(5, &replica("cart-0", true))), ["1 of 1"]);
    assert_eq!(counts(&rig.apply(6, &stateful_set(2))), [""; 0]);
}

#[test]
fn a_pod_that_comes_before_its_workloads_status_is_still_compared_with_the_template() {
    let mut workload = stateful_set(1);
    workload["metadata"]["generation"] = 2.into();
    let (mut rig, _) = Rig::new(&[workload.clone()]);
    let mut early = replica("cart-0", false);
    early["metadata"]["labels"]["controller-revision-hash"] = "new".into();
    early["spec"] = json!({"containers": [{"name": "app"}], "nodeSelector": {"pool": "spot"}});
    let changes = |events: Vec<Event>| {
        Vec::from_iter(events.into_iter().flat_map(|it| it.pod).flat_map(|it| it.admission_changes))
    };
    assert_eq!(changes(rig.apply(1, &early)), [""; 0]);
    workload["status"] = json!({"replicas": 1, "observedGeneration": 2, "updateRevision": "new"});
    assert!(changes(rig.apply(2, &workload)).iter().any(|part| part.starts_with("the nodes")));
}
