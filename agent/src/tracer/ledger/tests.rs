use probelight_proto::v1::ProbeKind;
use proptest::prelude::*;

use super::*;

const BOTH: &[ProbeKind] = &[ProbeKind::Liveness, ProbeKind::Readiness];

struct Books {
    ledger: Ledger,
    clock: Clock,
    events: Vec<Event>,
}

impl Books {
    fn new() -> Self {
        Self { ledger: Ledger::new(60 * SECOND), clock: Clock::default(), events: Vec::new() }
    }

    fn enter(&mut self, millis_later: u64, probes: &[ProbeKind], outcome: Outcome) {
        self.clock.now += millis_later * 1_000_000;
        let probes = probes.iter().map(|&kind| kind.into()).collect();
        let entry = Entry {
            key: Key::Probes("id".into()),
            subject: Event::default(),
            dial: Dial { probes, outcome: outcome.into(), count: 1, ..Dial::default() },
            began: self.clock.now,
            at: self.clock.now,
            thresholds: vec![3],
        };
        self.ledger.enter(entry, &self.clock, &mut self.events);
        self.ledger.send_due(&self.clock, |_| true, &mut self.events);
    }

    fn said(&self) -> Vec<String> {
        let say = |event: &Event| match event.detail.as_ref()? {
            Detail::Dial(dial) => {
                Some(format!("{} x{} ({})", dial.verdict(), dial.count, dial.consecutive))
            }
            Detail::Recovery(recovery) => Some(format!("ok after {}", recovery.failures)),
            _ => None,
        };
        self.events.iter().filter_map(say).collect()
    }
}

#[test]
fn the_first_failure_and_the_threshold_go_at_once_and_repeats_fold() {
    let mut books = Books::new();
    (0..6).for_each(|_| books.enter(1000, BOTH, Outcome::Refused));
    assert_eq!(books.said(), ["refused x1 (1)", "refused x2 (3)"]);
    books.enter(1000, &BOTH[..1], Outcome::Ok);
    books.enter(1000, &BOTH[..1], Outcome::Ok);
    assert_eq!(books.said()[2..], ["refused x3 (6)", "ok after 6"]);
}

#[test]
fn a_stalled_body_neither_lengthens_nor_ends_a_streak() {
    let mut books = Books::new();
    for outcome in [Outcome::Refused, Outcome::BodyStalled, Outcome::Refused] {
        books.enter(1000, BOTH, outcome);
    }
    assert_eq!(books.ledger.streaks(&Key::Probes("id".into()))[0].failures, 2);
}

#[test]
fn a_backend_that_flaps_a_thousand_times_a_second_gives_few_events() {
    let mut books = Books::new();
    for _ in 0..500 {
        [Outcome::Reset, Outcome::Reset, Outcome::Reset, Outcome::Ok]
            .into_iter()
            .for_each(|outcome| books.enter(1, &[], outcome));
    }
    assert!(books.events.len() <= 2 * BURST as usize, "{}", books.events.len());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_dial_is_counted_exactly_once(
        dials in prop::collection::vec((0u64..3000, 0usize..3, prop::sample::select(&[Outcome::Ok, Outcome::Refused, Outcome::Timeout][..])), 0..200)
    ) {
        let mut books = Books::new();
        for &(later, which, outcome) in &dials {
            books.enter(later, [BOTH, &BOTH[..1], &BOTH[1..]][which], outcome);
        }
        books.ledger.settle_all(&books.clock, &mut books.events);
        let (mut in_events, mut failures, mut successes) = (0, 0, 0);
        for event in &books.events {
            match &event.detail {
                Some(Detail::Dial(dial)) => in_events += dial.count,
                Some(Detail::Summary(summary)) => for counts in &summary.dials {
                    (failures, successes) = (failures + counts.failures, successes + counts.successes);
                },
                _ => {}
            }
        }
        let passed = dials.iter().filter(|dial| dial.2 == Outcome::Ok).count() as u32;
        let failed = dials.len() as u32 - passed;
        prop_assert_eq!((in_events, failures, successes), (failed, failed, passed));
    }
}
