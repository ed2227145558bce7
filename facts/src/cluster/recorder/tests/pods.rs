use super::*;

fn said(reason: &str, words: &str, second: i64, count: u32) -> Value {
    object(
        "Event",
        reason,
        json!({
            "involvedObject": {"kind": "Pod", "namespace": "shop", "name": "p", "uid": "uid-p",
                "fieldPath": "spec.containers{app}"},
            "reason": reason, "message": words, "lastTimestamp": at(second), "count": count,
            "source": {"host": "a"},
        }),
    )
}

#[test]
fn each_restart_is_recorded_once_through_relists_and_restarts() {
    let (mut rig, _) = Rig::new(&[pod("p", 0)]);
    let events = rig.apply(10, &pod("p", 1));
    assert_eq!(kinds(&events), ["termination", "pod_state"]);
    assert_eq!((&*events[0].container_id, events[0].at()), ("p-0", at(10)));
    assert_eq!(rig.list(&[pod("p", 1)]), []);
    assert_eq!(rig.restart(11, &[pod("p", 1)]), []);
}

#[test]
fn an_event_that_overtakes_its_pod_after_an_outage_waits_for_it() {
    let (mut rig, _) = Rig::new(&[]);
    let down = Change::Down { forbidden: false, cause: "refused".into() };
    rig.step(|recorder, step| recorder.apply(step, Resource::Pods, down));
    assert_eq!(rig.apply(1, &said("Unhealthy", "Liveness probe failed: exit 1", 1, 1)), []);
    let events = rig.list(&[pod("p", 0)]);
    assert_eq!(kinds(&events), ["pod_state", "kubernetes_event"]);
    assert_eq!(field(&events[1], "/pod/uid"), "uid-p");
}

#[test]
fn what_happened_while_nobody_watched_is_worked_out() {
    let (mut rig, _) = Rig::new(&[pod("p", 0), pod("gone", 0)]);
    let mut new = pod("new", 3);
    new["metadata"]["creationTimestamp"] = json!(at(5));
    let events = rig.restart(100, &[pod("p", 5), new]);
    let expected = ["termination", "pod_state", "termination", "pod_state", "pod_state", "gap"];
    assert_eq!(kinds(&events), expected);
    assert_eq!((events[0].at(), field(&events[0], "/termination/missed")), (at(50), json!(4)));
    assert_eq!(field(&events[2], "/termination/missed"), 2);
    assert_eq!(field(&events[4], "/pod/name"), "gone");
    assert_eq!(field(&events[4], "/podState/deleted"), true);
    assert_eq!(field(&events[5], "/gap/since"), json!(at(0)));
    assert_eq!(rig.states.len(), 2);
}

#[test]
fn restarts_from_before_the_first_start_are_not_counted_and_old_ones_not_told() {
    let (mut rig, _) = Rig::new(&[]);
    rig.now = at(3700);
    let events = rig.list(&[pod("lately", 40), pod("long-ago", 2)]);
    assert_eq!(kinds(&events), ["termination", "pod_state", "pod_state"]);
    assert_eq!(field(&events[0], "/termination/missed"), Value::Null);
}

#[test]
fn an_event_gets_the_instance_that_it_was_about_or_none() {
    let (mut rig, _) = Rig::new(&[pod("p", 0)]);
    rig.apply(10, &pod("p", 1));
    for (count, (reason, second, instance)) in (1..).zip([
        ("Unhealthy", 9, "p-0"),
        ("Killing", 10, "p-0"),
        ("Unhealthy", 10, ""),
        ("Unhealthy", 11, "p-1"),
    ]) {
        let event = said(reason, "Liveness probe failed: no", second, count);
        let events = rig.apply(30, &event);
        assert_eq!(
            (&*events[0].container, &*events[0].container_id),
            ("app", instance),
            "{second}"
        );
        assert_eq!((field(&events[0], "/pod/uid"), events[0].at()), (json!("uid-p"), at(second)));
        assert_eq!(rig.apply(31, &event), []);
    }
}

#[test]
fn a_skewed_kubelets_times_are_put_on_our_clock_and_double_nothing() {
    let (mut rig, _) = Rig::new(&[pod("p", 0)]);
    rig.offset = Duration::from_secs(300);
    let events = rig.apply(310, &pod("p", 1));
    assert_eq!(events[0].at(), at(310));
    assert_eq!(field(&events[0], "/termination/startTime"), json!(at(300)));
    assert_eq!(rig.apply(320, &said("Killing", "Stopping", 12, 1))[0].at(), at(312));
    rig.offset = Duration::ZERO;
    assert_eq!(rig.restart(321, &[pod("p", 1)]), []);
}

#[test]
fn an_address_names_the_pod_that_had_it_at_the_time() {
    let (mut rig, _) = Rig::new(&[pod("old", 0)]);
    rig.delete(50, &pod("old", 0));
    rig.apply(60, &pod("new", 0));
    let holder = |second| rig.inventory.pods.at_address("10.0.0.2", 80, at(second)).unwrap().name;
    assert_eq!([holder(40), holder(70)], ["old", "new"]);
}

#[test]
fn a_container_that_restarts_with_its_pod_keeps_its_id() {
    let mut pod = pod("p", 0);
    let (mut rig, _) = Rig::new(&[pod.clone()]);
    let status = &mut pod["status"]["containerStatuses"][0];
    let id = status["containerID"].take();
    status["state"] = json!({"waiting": {"reason": "RestartingAllContainers"}});
    status["lastState"] =
        json!({"terminated": {"reason": "RestartingAllContainers", "exitCode": 137}});
    let end = rig.apply(10, &pod).remove(0);
    assert_eq!(
        (end.kind(), json!(format!("containerd://{}", end.container_id))),
        ("termination", id)
    );
}
