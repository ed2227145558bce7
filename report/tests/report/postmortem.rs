use probelight_proto::v1::Fix;
use probelight_report::{html, markdown, postmortem::Postmortem};

use crate::sample::{Sample, at};

#[test]
fn no_time_depends_on_when_it_is_read() {
    let mut sample = Sample::new();
    for closed in [None, Some(at(100))] {
        sample.incidents[0].closed = closed;
        let postmortem = sample.postmortem();
        for text in [markdown::document(&postmortem), html::document(&postmortem)] {
            assert!(!text.contains(" ago"), "{text}");
        }
    }
}

#[test]
fn the_fix_points_at_a_cause_only_where_that_is_told_elsewhere() {
    let mut sample = Sample::new();
    let summary = "mend doorman: see incident aaaa11112222".into();
    sample.incidents[1].fix = Some(Fix { summary, ..Default::default() });
    assert!(!markdown::document(&sample.postmortem()).contains("see incident"));
    sample.incidents.remove(0);
    assert!(markdown::document(&sample.postmortem()).contains("see incident"));
}

#[test]
fn an_effect_that_was_asked_for_gives_the_title_and_names_its_first_cause() {
    let sample = Sample::new();
    let postmortem = Postmortem { asked: Some(&sample.incidents[1]), ..sample.postmortem() };
    let text = markdown::document(&postmortem);
    assert!(text.starts_with("# service acme/doorman: calls to 1 webhook fail"), "{text}");
    assert!(text.contains("bbbb33334444 (asked for), which goes back to aaaa11112222"), "{text}");
}
