//! Replays the recorded game day. `cargo xtask gameday --record` records another.

use std::{collections::BTreeSet, sync::LazyLock};

use probelight_e2e::{
    gameday::{
        day,
        score::{Score, Truth, Verdict, periods},
    },
    harness::{prelude::Answer, recording::Recording, true_answer},
};
use probelight_proto::v1::Incident;
use probelight_report::{markdown, postmortem::Postmortem, story::Index};

use crate::timeline::Timeline;

static DAY: LazyLock<(Vec<Truth>, Recording, Timeline)> = LazyLock::new(|| {
    let (truths, recording) = day::load(&day::folder()).expect("the recorded day");
    let timeline = Timeline::of(&recording.events(), recording.time());
    (truths, recording, timeline)
});

fn final_incidents() -> Vec<Incident> {
    DAY.2.as_of(DAY.1.time()).into_iter().cloned().collect()
}

#[test]
fn every_first_cause_is_right_and_every_revision_true() {
    let (truths, _, timeline) = &*DAY;
    let answer = |truth: &Truth| timeline.as_of(truth.asked).into_iter().cloned().collect();
    let score =
        Score::of(truths, &truths.iter().map(answer).collect::<Vec<_>>(), &final_incidents());
    assert!(score.passes() && score.count(Verdict::Right) == truths.len(), "{score}");
    true_answer::check(timeline.revisions.iter().map(|(_, it)| it), &DAY.1.events()).unwrap();
}

#[test]
fn a_replay_at_once_gives_what_one_event_at_a_time_does() {
    let at_once = probelight_diagnosis::diagnose(DAY.1.events(), [], DAY.1.time());
    assert_eq!(day::differences(&final_incidents(), &at_once), [""; 0]);
}

#[test]
fn an_incident_settles_on_its_cause_and_its_links() {
    for incident in final_incidents() {
        let own = DAY.2.revisions.iter().map(|(_, it)| it).filter(|it| it.id == incident.id);
        let outages: BTreeSet<_> =
            own.clone().flat_map(periods).map(|period| period.start).collect();
        let mut states: Vec<_> =
            own.map(|it| (it.code(), &it.merged_into, &it.caused_by)).collect();
        states.dedup();
        assert!(states.len() <= 2 + 2 * outages.len(), "{}: {states:?}", incident.about());
    }
}

#[test]
fn the_post_mortem_of_the_database_reaches_the_front_end() {
    let (incidents, events) = (final_incidents(), DAY.1.events());
    let index = Index::new(&incidents);
    let stories = index.whole_stories(incidents.iter().find(|it| it.about() == "db"));
    let mut subjects: Vec<_> = stories[0].links.iter().map(|link| link.about()).collect();
    subjects.dedup();
    assert_eq!(subjects, ["db", "api", "front"]);
    let text = markdown::document(&Postmortem {
        events: vec![&events[..]; stories.len()],
        stories,
        now: DAY.1.time(),
        ..Default::default()
    });
    assert!(text.contains("SIGINT") && text.contains("3 of 3 replicas were down"), "{text}");
}
