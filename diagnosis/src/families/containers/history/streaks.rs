//! The failed probes of one container instance, as unbroken streaks.

use super::{Packed, ProbeKinds};
use crate::prelude::*;

/// The dials at the end of a streak whose evidence is kept. So is that of the first, and of those on
/// either side of a change in how it fails. The others are counts.
const LATEST_KEPT: usize = 3;
const MOST_MARKS: usize = 256;

/// One event's worth of failures, and those of the events that were folded into it.
#[derive(Clone, Debug)]
pub(crate) struct Dials {
    kinds: ProbeKinds,
    manner: (Outcome, Stage),
    count: u32,
    consecutive: u32,
    began: Timestamp,
    /// The time of the earliest event that it stands for.
    covers_from: Timestamp,
    dial: Packed<Dial>,
}

impl Dials {
    pub(crate) fn dial(&self) -> Dial {
        self.dial.unpack()
    }

    fn follows(&self, earlier: &Self) -> bool {
        earlier.kinds == self.kinds
            && earlier.consecutive.saturating_add(self.count) == self.consecutive
    }
}

fn is_unbroken(marks: &[Fact<Dials>]) -> bool {
    marks.windows(2).all(|pair| pair[1].what.follows(&pair[0].what))
}

/// Whether the second of these marks failed as its two neighbours did.
fn is_repeat(marks: &[Fact<Dials>]) -> bool {
    marks[..3].iter().all(|mark| mark.what.manner == marks[1].what.manner)
}

#[derive(Default)]
pub(crate) struct Streaks {
    /// By probes, then by time.
    marks: Vec<Fact<Dials>>,
    pub(crate) forgotten_until: Option<Timestamp>,
}

impl Streaks {
    pub(super) fn insert(&mut self, event: &Event, dial: &Dial) {
        let (at, kinds, count) = (event.at(), ProbeKinds::of(dial.probes()), dial.count.max(1));
        let order =
            |mark: &Fact<Dials>| (mark.what.kinds, mark.at, &mark.id).cmp(&(kinds, at, &event.id));
        let Err(place) = self.marks.binary_search_by(order) else { return };
        let folded_in = |next: &Fact<Dials>| {
            next.what.kinds == kinds && next.what.covers_from <= at && at < next.at
        };
        if self.marks.get(place).is_some_and(folded_in) || Some(at) <= self.forgotten_until {
            return;
        }
        let mark = Dials {
            kinds,
            manner: (dial.outcome(), dial.stage()),
            count,
            consecutive: dial.consecutive.max(count),
            began: dial.first_time.unwrap_or(at).min(at),
            covers_from: at,
            dial: Packed::new(dial),
        };
        // The usual case, folded first so that the list never grows beyond what is kept.
        if place == self.marks.len()
            && place == LATEST_KEPT + 1
            && is_unbroken(&self.marks)
            && is_repeat(&self.marks)
            && mark.follows(&self.marks[place - 1].what)
        {
            self.fold(1);
            return self.marks.push(Fact::new(event, mark));
        }
        self.marks.reserve_exact(1);
        self.marks.insert(place, Fact::new(event, mark));
        self.fold_middles();
        if self.marks.len() > MOST_MARKS {
            self.marks.remove(1);
        }
    }

    /// Folds a mark into the next only where no event can lie between them.
    fn fold_middles(&mut self) {
        let mut index = 1;
        while let Some(stretch) = self.marks.get(index - 1..=index + LATEST_KEPT) {
            if is_unbroken(stretch) && is_repeat(stretch) { self.fold(index) } else { index += 1 }
        }
    }

    fn fold(&mut self, index: usize) {
        let folded = self.marks.remove(index).what;
        let next = &mut self.marks[index].what;
        next.count = next.count.saturating_add(folded.count);
        next.covers_from = folded.covers_from;
    }

    /// The runs up to this time, in the order in which they began.
    pub(crate) fn until(&self, until: Option<Timestamp>) -> Vec<Streak<'_>> {
        let chunks = self.marks.chunk_by(|Fact { what: a, .. }, Fact { what: b, .. }| {
            a.kinds == b.kinds && b.consecutive > b.count && b.consecutive > a.consecutive
        });
        let mut streaks: Vec<_> = chunks
            .map(|marks| {
                &marks[..marks.partition_point(|mark| until.is_none_or(|end| mark.at <= end))]
            })
            .filter_map(|marks| Some(Streak { first: marks.first()?, last: marks.last()?, marks }))
            .collect();
        streaks.sort_by_key(|streak| (streak.began(), streak.kinds()));
        streaks
    }

    /// Forgets the streaks that were over by this time.
    pub(crate) fn forget_until(&mut self, until: Timestamp) {
        let streaks = self.until(None);
        let closing =
            streaks.iter().filter(|streak| streak.at() <= until).flat_map(|streak| streak.marks);
        let closing: Vec<_> = closing.map(|mark| mark.id.clone()).collect();
        self.marks.retain(|mark| !closing.contains(&mark.id));
        self.forgotten_until = Some(until);
    }
}

/// Failures of the same probes with no success between them.
#[derive(Clone, Copy)]
pub(crate) struct Streak<'a> {
    pub(crate) first: &'a Fact<Dials>,
    last: &'a Fact<Dials>,
    marks: &'a [Fact<Dials>],
}

impl<'a> Streak<'a> {
    pub(crate) fn kinds(&self) -> ProbeKinds {
        self.last.what.kinds
    }

    pub(crate) fn began(&self) -> Timestamp {
        self.first.what.began
    }

    /// The time of its latest failure.
    pub(crate) fn at(&self) -> Timestamp {
        self.last.at
    }

    pub(crate) fn in_a_row(&self) -> u32 {
        self.last.what.consecutive
    }

    pub(crate) fn failed_dials(&self) -> u64 {
        self.marks.iter().map(|mark| u64::from(mark.what.count)).sum()
    }

    /// The kubelet dials again at once only when it has no result, so these are no failures to it.
    pub(crate) fn is_retried(&self, period: Duration) -> bool {
        let spaced = period.as_secs_f64() * f64::from(self.in_a_row().saturating_sub(1));
        let is_whole = u64::from(self.in_a_row()) == self.failed_dials();
        let is_quick = (self.at() - self.began()).as_secs_f64() < spaced / 8.0;
        is_whole && is_quick && self.last.what.manner.0 == Outcome::BadStatus
    }

    /// When it began to fail in another way.
    pub(crate) fn changes(&self) -> impl Iterator<Item = Timestamp> + use<'a> {
        let changes = self.marks.windows(2).filter(|it| it[0].what.manner != it[1].what.manner);
        changes.map(|pair| pair[1].at)
    }

    /// The last dials whose evidence is kept, newest first.
    pub(crate) fn latest(&self) -> impl Iterator<Item = &'a Fact<Dials>> + use<'a> {
        self.marks.iter().rev().take(LATEST_KEPT)
    }
}
