//! Why a message was not delivered, and when a sink that fails as a whole is tried again.

use backon::{BackoffBuilder as _, ExponentialBuilder};
use probelight_proto::{Duration, Timestamp};

/// Jitter adds up to as much again.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(std::time::Duration::from_secs(2))
    .with_max_delay(std::time::Duration::from_secs(30))
    .with_jitter()
    .without_max_times();
/// A sink that asks for more, by mistake or by a wrong clock, must not silence pages for good.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3_600);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Failure {
    pub(super) fault: Fault,
    /// Shown to every reader of the status.
    pub(super) error: String,
}

/// Where the fault lies, which decides what is tried again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// The sink will never take this message.
    Refused,
    /// This message may be taken later, and others now.
    Message,
    /// The sink takes no message now.
    Sink { retry_after: Option<Duration> },
    /// It is taken for the message's, until another message fails next.
    Unclear,
}

impl Fault {
    pub(super) const SINK: Self = Self::Sink { retry_after: None };

    pub(super) fn saying(self, error: impl ToString) -> Failure {
        Failure { fault: self, error: error.to_string() }
    }
}

/// Failures with no success between them.
pub(super) struct Streak {
    pub(super) since: Timestamp,
    pub(super) latest: Timestamp,
    pub(super) error: String,
    /// When to try again.
    pub(super) until: Timestamp,
    rounds: usize,
}

impl Streak {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { since: now, latest: now, error: String::new(), until: now, rounds: 0 }
    }

    /// Messages that were in flight together and fail together lengthen the wait once.
    pub(super) fn extend(&mut self, failure: &Failure, now: Timestamp) {
        if now >= self.until {
            self.until = now + BACKOFF.build().nth(self.rounds.min(8)).unwrap_or_default().into();
            self.rounds += 1;
        }
        if let Fault::Sink { retry_after: Some(asked) } = failure.fault {
            self.until = self.until.max(now + asked.min(LONGEST_RETRY_AFTER));
        }
        self.latest = now;
        self.error.clone_from(&failure.error);
    }
}

/// Holds back every message to a sink that fails as a whole.
#[derive(Default)]
pub(super) struct Pause {
    streak: Option<Streak>,
    /// The first cause of the last message, if that failed for an unclear reason.
    suspect: Option<String>,
}

impl Pause {
    pub(super) fn streak(&self) -> Option<&Streak> {
        self.streak.as_ref()
    }

    /// How many messages may go out now. After each wait, one finds out whether the sink is back.
    pub(super) fn limit(&self, in_flight: usize, now: Timestamp) -> usize {
        match &self.streak {
            None => usize::MAX,
            Some(streak) => usize::from(now >= streak.until && in_flight == 0),
        }
    }

    /// Takes a failure of the message about this first cause.
    pub(super) fn fail(&mut self, id: &str, failure: &Failure, now: Timestamp) {
        let is_sinks = match failure.fault {
            // The sink is there to answer.
            Fault::Refused | Fault::Message => return self.lift(now),
            Fault::Sink { .. } => true,
            Fault::Unclear => {
                let earlier = self.suspect.replace(id.into());
                self.streak.is_some() || earlier.is_some_and(|earlier| earlier != id)
            }
        };
        if is_sinks {
            self.streak.get_or_insert_with(|| Streak::new(now)).extend(failure, now);
        }
    }

    /// Ends the pause, but never before its time: a success may be of a message sent before it.
    pub(super) fn lift(&mut self, now: Timestamp) {
        self.suspect = None;
        self.streak.take_if(|streak| now >= streak.until);
    }
}
