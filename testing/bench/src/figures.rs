//! Samples, and how they are printed.

use std::time::Duration;

/// Measurements of one thing.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn add(&mut self, sample: f64) {
        self.0.push(sample);
    }

    pub fn add_millis(&mut self, time: Duration) {
        self.add(time.as_secs_f64() * 1e3);
    }

    /// The least sample that this share of them does not exceed.
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = (share * sorted.len() as f64).ceil() as usize;
        sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
    }

    /// Each round's sample over the other's from the same round, so that drift cancels out.
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(own, other)| own / other).collect())
    }

    /// The median and the quartiles.
    pub fn spread(&self, decimals: usize) -> String {
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| self.quantile(share));
        format!("{median:.decimals$} ({low:.decimals$} to {high:.decimals$})")
    }

    /// Where the true median lies, with 95% confidence, by the ranks of the samples.
    pub fn confidence(&self, decimals: usize) -> String {
        let reach = 0.98 / (self.0.len() as f64).sqrt();
        let [low, high] = [0.5 - reach, 0.5 + reach].map(|share| self.quantile(share.min(1.0)));
        format!("{low:.decimals$} to {high:.decimals$}")
    }

    /// For samples in milliseconds.
    pub fn tail(&self) -> String {
        let [median, p99] = [0.5, 0.99].map(|share| self.quantile(share));
        format!("median {median:.0} ms, p99 {p99:.0} ms, of {}", self.0.len())
    }
}

/// Whether the last third of these sizes stays within 5% of the largest before it.
pub fn is_level(sizes: impl IntoIterator<Item = u64>) -> bool {
    let sizes = Vec::from_iter(sizes);
    let (earlier, last) = sizes.split_at(sizes.len() * 2 / 3);
    last.iter()
        .max()
        .zip(earlier.iter().max())
        .is_some_and(|(last, most)| *last <= most + most / 20)
}

pub fn heading(text: &str) {
    println!("\n{text}");
}

pub fn row(name: &str, value: impl std::fmt::Display) {
    println!("  {name:44} {value}");
}

pub fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_a_sample_and_the_p99_of_few_is_their_largest() {
        let hundreds = Samples((1..=200).rev().map(f64::from).collect());
        assert_eq!([0.5, 0.99].map(|share| hundreds.quantile(share)), [100.0, 198.0]);
        assert_eq!(Samples(vec![3.0, 9.0, 1.0]).quantile(0.99), 9.0);
    }
}
