use probelight_proto::v1::{Cause, Subject};

use super::*;
use crate::cluster::MAX_OUTLIVED_MUTES;

const END: i64 = 86_400;

/// Deployment `shop/cart`, or its namespace.
fn plain(kind: &str) -> Value {
    let mut plain = object(kind, if kind == "Namespace" { "shop" } else { "cart" }, json!({}));
    if kind == "Namespace" {
        plain["metadata"]["namespace"].take();
    }
    plain
}

fn muted(mut object: Value) -> Value {
    object["metadata"]["annotations"] =
        json!({"probelight/mute": format!("all until {}", at(END))});
    object
}

fn made_again(mut object: Value, second: i64) -> Value {
    object["metadata"]["uid"] = "another".into();
    object["metadata"]["creationTimestamp"] = json!(at(second));
    object
}

/// Whether an incident of a Deployment in `shop`, which last failed at this second, is muted.
fn is_muted(rig: &Rig, name: &str, second: i64) -> bool {
    let subject: Subject =
        from_value(json!({"kind": "Deployment", "namespace": "shop", "name": name})).unwrap();
    rig.inventory.mutes.until(&subject, &Cause::default(), Some(at(second))) == Some(at(END))
}

#[test]
fn a_mute_outlives_its_object_until_its_end_and_covers_no_successor() {
    for kind in ["Deployment", "Namespace"] {
        let (mut rig, _) = Rig::new(&[muted(plain(kind))]);
        rig.delete(10, &muted(plain(kind)));
        assert!(is_muted(&rig, "cart", 15), "its pods fail as they end");
        rig.restart(20, &[]);
        assert!(is_muted(&rig, "cart", 15), "{kind}");

        let successor = made_again(plain(kind), 30);
        rig.apply(30, &successor);
        rig.restart(40, std::slice::from_ref(&successor));
        assert!(is_muted(&rig, "cart", 15) && !is_muted(&rig, "cart", 31), "{kind}");
        rig.delete(50, &successor);
        assert!(!is_muted(&rig, "cart", 31), "{kind}");

        rig.apply(END, &plain("Service"));
        assert!(rig.inventory.mutes.is_empty());
    }
}

#[test]
fn an_object_that_went_or_was_replaced_while_nothing_watched_keeps_its_mute() {
    for found in [vec![], vec![made_again(plain("Deployment"), 15)]] {
        let (mut rig, _) = Rig::new(&[muted(plain("Deployment"))]);
        rig.restart(20, &found);
        assert!(is_muted(&rig, "cart", 5));
        assert_eq!(is_muted(&rig, "cart", 16), found.is_empty());
    }
}

#[test]
fn removing_the_annotation_ends_the_mute_also_while_nothing_watches() {
    let (mut rig, _) = Rig::new(&[muted(plain("Deployment"))]);
    rig.apply(10, &plain("Deployment"));
    rig.delete(20, &plain("Deployment"));
    assert!(!is_muted(&rig, "cart", 5));

    let (mut rig, _) = Rig::new(&[muted(plain("Deployment"))]);
    rig.restart(10, &[plain("Deployment")]);
    assert!(!is_muted(&rig, "cart", 5));
}

#[test]
fn beyond_the_bound_the_earliest_deletion_is_forgotten_and_counted() {
    let (mut rig, _) = Rig::new(&[]);
    for number in (0..=MAX_OUTLIVED_MUTES).rev() {
        let workload = muted(object("Deployment", &number.to_string(), json!({})));
        rig.apply(10, &workload);
        rig.delete(10, &workload);
    }
    assert_eq!(rig.inventory.mutes.forgotten(), 1);
    let [first, second] = [MAX_OUTLIVED_MUTES, MAX_OUTLIVED_MUTES - 1].map(|n| n.to_string());
    assert!(!is_muted(&rig, &first, 5) && is_muted(&rig, &second, 5));
}
