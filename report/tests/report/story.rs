use probelight_proto::v1::Incident;
use probelight_report::story::Index;

use crate::sample::at;

/// Each is "id", "id<cause" or "id=the one it was merged into", and opens after the one before.
fn incidents(sketch: &str) -> Vec<Incident> {
    let incident = |(text, second): (&str, i64)| {
        let after = |sign| text.split_once(sign).map_or("", |(_, other)| other).to_string();
        let (id, opened) = (text[..1].into(), Some(at(second)));
        Incident {
            id,
            opened,
            caused_by: after('<'),
            merged_into: after('='),
            ..Default::default()
        }
    };
    sketch.split(' ').zip(0..).map(incident).collect()
}

fn told(sketch: &str, asked: &str) -> Vec<String> {
    let all = incidents(sketch);
    let stories = Index::new(&all).stories(all.iter().filter(|it| asked.contains(&it.id)));
    stories.iter().map(|story| story.links.iter().map(|link| link.id.as_str()).collect()).collect()
}

#[test]
fn any_link_leads_to_the_first_cause_though_it_was_noticed_later() {
    assert_eq!(told("c<b b<a a d<a z", "c"), ["abc"]);
    assert_eq!(told("c<b b<a a d<a z", "cdz"), ["z", "abdc"]);
}

#[test]
fn a_merged_incident_stands_for_the_one_it_became() {
    assert_eq!(told("a m=a b<m", "b"), ["ab"]);
    assert_eq!(told("a m=a", "am"), ["a"]);
    assert_eq!(told("a=b b=a", "a").len(), 1);
}

#[test]
fn a_cycle_is_one_story_wherever_it_is_entered() {
    for asked in ["a", "b", "c", "abc"] {
        assert_eq!(told("a<c b<a c<b", asked), ["abc"], "{asked}");
    }
    assert_eq!(told("a<a", "a"), ["a"]);
}

#[test]
fn a_cause_that_may_not_be_read_is_named_by_its_id() {
    let all = incidents("b<a");
    assert_eq!(Index::new(&all).stories(&all)[0].unseen_cause, Some("a"));
}

#[test]
fn effects_are_all_that_follows_and_nothing_beside() {
    let all = incidents("a b<a c<b d<a");
    let effects = Index::new(&all).effects(&[&all[1]]);
    assert_eq!(effects.iter().map(|it| &it.id).collect::<Vec<_>>(), ["c"]);
    assert_eq!(Index::new(&all).whole_stories([&all[2]])[0].links.len(), 4);
}
