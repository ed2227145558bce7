//! A token bucket.

use std::time::Duration;

use tokio::time::Instant;

/// So many units a second, after a burst.
pub struct Rate {
    per_second: f64,
    burst: Duration,
    /// When all that was taken will have been paid for.
    paid_at: Instant,
}

impl Rate {
    pub fn new(per_second: u32, burst: u32) -> Self {
        let per_second = f64::from(per_second);
        let burst = Duration::from_secs_f64(f64::from(burst) / per_second);
        Self { per_second, burst, paid_at: Instant::now() }
    }

    /// How long to wait before using these units. Takes nothing if that is beyond `patience`.
    pub fn take(&mut self, units: usize, patience: Duration) -> Option<Duration> {
        let now = Instant::now();
        let cost = Duration::from_secs_f64(units as f64 / self.per_second);
        let paid_at = self.paid_at.max(now) + cost;
        let wait = (paid_at - now).saturating_sub(self.burst);
        if wait > patience {
            return None;
        }
        self.paid_at = paid_at;
        Some(wait)
    }

    pub fn try_take(&mut self) -> bool {
        self.take(1, Duration::ZERO).is_some()
    }

    /// Returns a unit that was taken.
    pub fn give_back(&mut self) {
        let cost = Duration::from_secs_f64(1.0 / self.per_second);
        self.paid_at = self.paid_at.checked_sub(cost).unwrap_or(self.paid_at);
    }

    /// It is as good as new, so there is no need to keep it.
    pub fn is_rested(&self) -> bool {
        self.paid_at <= Instant::now()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_and_then_the_rate_holds() {
        let mut rate = Rate::new(10, 5);
        assert_eq!((0..100).filter(|_| rate.try_take()).count(), 5);
        assert_eq!(rate.take(20, Duration::from_secs(1)), None);
        assert_eq!(rate.take(10, Duration::from_secs(1)), Some(Duration::from_secs(1)));
        tokio::time::advance(Duration::from_secs(3_600)).await;
        assert_eq!((0..100).filter(|_| rate.try_take()).count(), 5);
    }
}
