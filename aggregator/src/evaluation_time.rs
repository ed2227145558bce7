//! The time that diagnosis takes for the present.

use probelight_proto::Timestamp;

/// It never moves backwards, since an incident that had closed would then open again.
#[derive(Default)]
pub(crate) struct EvaluationTime {
    newest_event: Timestamp,
    last_evaluation: Timestamp,
}

impl EvaluationTime {
    /// Notes the time of an event that diagnosis has read.
    pub(crate) fn observe(&mut self, event_time: Timestamp) {
        self.newest_event = self.newest_event.max(event_time);
    }

    /// The time of an evaluation for which every stored event has been read.
    pub(crate) fn when_caught_up(&mut self, now: Timestamp) -> Timestamp {
        // An event that was dated in the future must not carry a later backlog ahead of its events.
        self.newest_event = self.newest_event.min(now);
        self.advance_to(now)
    }

    /// The time of an evaluation for which events are still unread. It goes no further than those
    /// that were read, so that their silence is not taken for a recovery.
    pub(crate) fn when_behind(&mut self, now: Timestamp) -> Timestamp {
        self.newest_event = self.newest_event.min(now);
        self.advance_to(self.newest_event)
    }

    fn advance_to(&mut self, time: Timestamp) -> Timestamp {
        self.last_evaluation = self.last_evaluation.max(time);
        self.last_evaluation
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_secs(second)
    }

    #[test]
    fn a_backlog_of_old_events_holds_the_time_until_they_pass_it() {
        let mut time = EvaluationTime::default();
        assert_eq!(time.when_caught_up(at(1000)), at(1000));
        // An agent that was cut off sends its spool.
        time.observe(at(400));
        assert_eq!(time.when_behind(at(1001)), at(1000));
        time.observe(at(1005));
        assert_eq!(time.when_behind(at(1030)), at(1005));
        assert_eq!(time.when_caught_up(at(1031)), at(1031));
    }

    #[test]
    fn it_neither_goes_back_nor_runs_ahead_of_a_clock_that_steps() {
        let (mut random, mut time) = (fastrand::Rng::with_seed(1), EvaluationTime::default());
        let (mut clock, mut highest_clock, mut before) = (1000, 0, at(0));
        for _ in 0..1000 {
            clock += random.i64(-5..10);
            highest_clock = highest_clock.max(clock);
            time.observe(at(clock + random.i64(-600..60)));
            let now = match random.bool() {
                true => time.when_behind(at(clock)),
                false => time.when_caught_up(at(clock)),
            };
            assert!(before <= now && now <= at(highest_clock), "{before}, then {now}");
            before = now;
        }
    }
}
