//! When an incident was failing, and what is known of how that ended.

use crate::{
    Timestamp,
    v1::{Incident, Period},
};

/// What is known of an incident's latest outage. Each time is that of the outage's end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// It goes on.
    Failing,
    /// It was seen to be well again.
    Recovered(Timestamp),
    /// What failed is gone.
    Deleted(Timestamp),
    /// It went on to fail for another cause.
    Superseded(Timestamp),
    /// Its failures stopped, and nothing says whether it is well.
    NotKnown(Timestamp),
}

impl Incident {
    /// When its latest outage ended. An incident stays open for some time after that.
    pub fn outage_end(&self) -> Option<Timestamp> {
        self.listed_periods().last().and_then(|period| period.end).or(self.closed)
    }

    /// Whether it goes on and, if not, how it ended.
    pub fn standing(&self) -> Standing {
        match (self.outage_end(), self.ending.as_str()) {
            (None, _) => Standing::Failing,
            (Some(end), "recovered") => Standing::Recovered(end),
            (Some(end), "deleted") => Standing::Deleted(end),
            (Some(end), "superseded") => Standing::Superseded(end),
            (Some(end), _) => Standing::NotKnown(end),
        }
    }

    /// Whether it is open, and nothing shows that its outage is over.
    pub fn may_be_failing(&self) -> bool {
        self.closed.is_none()
            && matches!(self.standing(), Standing::Failing | Standing::NotKnown(_))
    }

    /// Whether it was failing at any time between these two. An absent time is no limit.
    pub fn failed_between(&self, since: Option<Timestamp>, until: Option<Timestamp>) -> bool {
        let touches = |start: Option<Timestamp>, end: Option<Timestamp>| {
            since.zip(end).is_none_or(|(since, end)| since <= end)
                && until.zip(start).is_none_or(|(until, start)| start <= until)
        };
        let Some((latest, earlier)) = self.listed_periods().split_last() else {
            return touches(self.opened, self.closed);
        };
        // Only the latest periods are listed, so it may have failed at any time before the first of them.
        let first_start = earlier.first().unwrap_or(latest).start;
        let has_unlisted = self.opened < first_start;
        let end = if self.may_be_failing() { None } else { self.outage_end().max(self.last_seen) };
        touches(latest.start, end)
            || earlier.iter().any(|period| touches(period.start, period.end))
            || has_unlisted && touches(self.opened, first_start)
    }

    fn listed_periods(&self) -> &[Period] {
        self.impact.as_ref().map_or(&[], |impact| &impact.periods)
    }
}
