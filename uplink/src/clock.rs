//! Puts a node's times on the aggregator's clock.
//!
//! Both wall clocks are measured against the node's time since boot, which never steps. A clock's
//! *epoch* is what it would have read at boot; a step changes the epoch and nothing else.

use probelight_proto::Timestamp;
use rustix::time::{ClockId, clock_gettime};

/// Smaller differences are taken for noise, so that they do not reorder one node's events.
const TOLERANCE_NANOS: i64 = 20_000_000;

/// A reading of the node's wall clock.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Moment {
    /// Nanoseconds since 1970.
    #[prost(sfixed64, tag = "1")]
    pub wall: i64,
    /// The clock's epoch at that time.
    #[prost(sfixed64, tag = "2")]
    pub epoch: i64,
}

impl Moment {
    /// Reads the clock. The epoch stays that of `previous` unless the clock has stepped.
    pub fn now(previous: Self) -> Self {
        let before = since_boot();
        let wall = nanos(Timestamp::now());
        let (low, high) = (wall - since_boot(), wall - before);
        let epoch = if fits(previous.epoch, low, high) { previous.epoch } else { low };
        Self { wall, epoch }
    }

    /// The time that the node's clock showed.
    pub fn time(self) -> Timestamp {
        Timestamp::from_nanos(self.wall.into())
    }
}

pub fn since_boot() -> i64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

fn nanos(time: Timestamp) -> i64 {
    time.as_nanos().clamp(0, i64::MAX.into()) as i64
}

fn fits(epoch: i64, low: i64, high: i64) -> bool {
    (low.saturating_sub(TOLERANCE_NANOS)..=high.saturating_add(TOLERANCE_NANOS)).contains(&epoch)
}

/// One question to the aggregator about its time.
pub struct Exchange {
    /// When it was asked, in nanoseconds since boot.
    pub asked: i64,
    /// When the answer came.
    pub answered: i64,
    pub time: Timestamp,
}

impl Exchange {
    /// The aggregator's epoch. The estimate moves only as far as this exchange proves it wrong, so
    /// a slow answer does no harm, and a node whose clock is right gets no correction at all.
    pub fn aggregator_epoch(&self, estimate: Option<i64>, node_epoch: i64) -> i64 {
        let (low, high) = (nanos(self.time) - self.answered, nanos(self.time) - self.asked);
        let mut candidates = estimate.into_iter().chain([node_epoch]);
        let unrefuted = candidates.find(|&epoch| fits(epoch, low, high));
        unrefuted.unwrap_or_else(|| estimate.unwrap_or(node_epoch).clamp(low, high))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;
    const TRUE_EPOCH: i64 = 1_000_000 * SECOND;

    fn exchange(there: i64, back: i64) -> Exchange {
        let asked = 50 * SECOND;
        let time = Timestamp::from_nanos((TRUE_EPOCH + asked + there).into());
        Exchange { asked, answered: asked + there + back, time }
    }

    #[test]
    fn a_right_clock_is_left_alone_however_slow_the_answer() {
        assert_eq!(exchange(9 * SECOND, 1).aggregator_epoch(None, TRUE_EPOCH), TRUE_EPOCH);
    }

    #[test]
    fn a_skewed_clock_is_measured_to_within_the_round_trip() {
        for skew in [-3_600 * SECOND, -SECOND, SECOND, 3_600 * SECOND] {
            let epoch = exchange(1_000, 2_000).aggregator_epoch(None, TRUE_EPOCH + skew);
            assert!((epoch - TRUE_EPOCH).abs() <= 3_000, "skew {skew}");
        }
    }

    #[test]
    fn a_slow_answer_does_not_spoil_a_good_estimate() {
        let slow = exchange(5 * SECOND, 5 * SECOND);
        assert_eq!(slow.aggregator_epoch(Some(TRUE_EPOCH), TRUE_EPOCH + SECOND), TRUE_EPOCH);
    }

    #[test]
    fn the_epoch_holds_still_until_the_clock_steps() {
        let first = Moment::now(Moment::default());
        assert_eq!(Moment::now(first).epoch, first.epoch);
        let before_a_step = Moment { epoch: first.epoch - 60 * SECOND, ..first };
        assert!((Moment::now(before_a_step).epoch - first.epoch).abs() < 30 * SECOND);
    }
}
