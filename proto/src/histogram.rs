//! Latency histograms that agents fill and readers merge.

use crate::{Duration, v1::LatencyBucket};

const BUCKETS_PER_DOUBLING: f64 = 8.0;
const SMALLEST_MICROS: f64 = 100.0;

/// Latencies in buckets about 9% apart, from 0.1 ms to 71 minutes: at most 204 of them.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Histogram {
    #[prost(message, repeated, tag = "1")]
    buckets: Vec<LatencyBucket>,
}

impl Histogram {
    /// Adds one latency.
    pub fn record(&mut self, latency: Duration) {
        self.add(latency.as_secs_f64() * 1e6, 1);
    }

    /// Adds the buckets of a summary.
    pub fn merge(&mut self, buckets: &[LatencyBucket]) {
        for bucket in buckets {
            self.add(f64::from(bucket.upper_micros), bucket.count);
        }
    }

    /// Adds all of another's latencies.
    pub fn merge_with(&mut self, other: &Self) {
        self.merge(&other.buckets);
    }

    fn add(&mut self, micros: f64, count: u32) {
        let step = ((micros / SMALLEST_MICROS).max(1.0).log2() * BUCKETS_PER_DOUBLING).ceil();
        let upper_micros = (SMALLEST_MICROS * (step / BUCKETS_PER_DOUBLING).exp2()) as u32;
        match self.buckets.binary_search_by_key(&upper_micros, |bucket| bucket.upper_micros) {
            Ok(at) => self.buckets[at].count = self.buckets[at].count.saturating_add(count),
            Err(at) => self.buckets.insert(at, LatencyBucket { upper_micros, count }),
        }
    }

    /// How many latencies it holds.
    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|bucket| u64::from(bucket.count)).sum()
    }

    /// The upper bound of the bucket that holds this quantile, such as 0.99.
    pub fn quantile(&self, quantile: f64) -> Option<Duration> {
        let rank = (self.count() as f64 * quantile).ceil().max(1.0) as u64;
        let mut seen = 0;
        let bucket = self.buckets.iter().find(|bucket| {
            seen += u64::from(bucket.count);
            seen >= rank
        })?;
        Some(Duration::from_nanos(i128::from(bucket.upper_micros) * 1_000))
    }

    /// The buckets, for a summary.
    pub fn into_buckets(self) -> Vec<LatencyBucket> {
        self.buckets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_at_most_a_tenth_too_high_and_survives_merging() {
        let mut histogram = Histogram::default();
        (1..=1000).for_each(|millis| histogram.record(Duration::from_millis(millis)));
        let p90 = histogram.quantile(0.9).unwrap().as_secs_f64();
        assert!((0.9..0.99).contains(&p90), "{p90}");

        let mut merged = Histogram::default();
        merged.merge(&histogram.clone().into_buckets());
        assert_eq!(merged, histogram);
    }
}
