use super::*;

fn with_incidents(count: usize) -> Rig {
    let mut rig = Rig::new(&[]);
    (0..count).for_each(|number| rig.set(&number.to_string(), json!({})));
    rig
}

#[test]
fn a_dead_sink_is_tried_by_one_message_at_a_time_and_loses_none() {
    for fault in [Fault::SINK, Fault::Unclear] {
        let mut rig = with_incidents(100);
        rig.faults = (0..100).map(|number| (number.to_string(), fault)).collect();
        rig.run(620);
        // The first burst, the tries after 2, 4, 8 and 16 s, and then one in 30 s.
        assert!(rig.posts <= PER_SECOND + 4 + 600 / 30, "{fault:?}: {} posts", rig.posts);
        rig.faults.clear();
        assert_eq!(rig.run(90).len(), 100);
        assert_eq!(rig.outbox.status().failing_since, None);
    }
}

#[test]
fn retry_after_holds_back_every_message_for_at_most_an_hour() {
    for (asked, wait) in [(120, 120), (i64::MAX, 3_600)] {
        // The second message is in flight with the first, and its success does not end the pause.
        let mut rig = with_incidents(2);
        rig.faults
            .insert("0".into(), Fault::Sink { retry_after: Some(Duration::from_secs(asked)) });
        assert_eq!(rig.run(21), ["1 opened"]);
        rig.faults.clear();
        rig.close("1");
        assert_eq!(rig.run(wait - 1), NOTHING);
        assert_eq!(rig.run(2), ["1 closed", "0 opened"]);
    }
}

#[test]
fn one_message_that_always_fails_delays_no_other() {
    for fault in [Fault::Message, Fault::Unclear] {
        let mut rig = with_incidents(1);
        rig.faults.insert("0".into(), fault);
        rig.run(600);
        rig.set("new", json!({}));
        assert_eq!(rig.run(21), ["new opened"]);
        assert_eq!(rig.outbox.status().error, "away");
    }
}

#[test]
fn a_refused_message_is_counted_and_not_sent_again_even_by_the_next_leader() {
    let mut rig = with_incidents(2);
    rig.faults.insert("0".into(), Fault::Refused);
    assert_eq!(rig.run(60), ["1 opened"]);
    rig.restart();
    rig.run(60);
    let status = rig.outbox.status();
    assert_eq!((rig.posts, status.refused, &*status.refusal), (2, 1, "away"));
    assert_eq!((status.waiting, status.failing_since), (0, None));
}
