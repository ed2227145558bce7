//! Turns the API server's webhook counters into what changed between two scrapes.

use std::collections::{BTreeMap, BTreeSet};

use probelight_proto::{
    Duration, Timestamp,
    v1::{HookCounters, HookKind},
};

const PREFIX: &str = "apiserver_admission_webhook_";
const MAX_REPLICAS: usize = 16;

const CONVERSIONS: &str = "apiserver_crd_conversion_webhook_duration_seconds_";

/// A webhook's name, or for a conversion its CustomResourceDefinition's.
pub(super) type Webhook = (String, HookKind);

/// One replica's counters at one time.
#[derive(Clone, Debug, Default)]
pub(super) struct Scrape {
    /// The process's start in milliseconds, which is all that tells replicas apart.
    started: Option<i64>,
    totals: BTreeMap<Webhook, Totals>,
}

#[derive(Clone, Debug, Default)]
struct Totals {
    calls: u64,
    seconds: f64,
    failed_open: u64,
    blocked: BTreeMap<String, u64>,
    statuses: BTreeMap<u32, u64>,
}

impl Scrape {
    /// Takes in one line of the Prometheus text format.
    pub(super) fn read(&mut self, line: &str) -> Option<()> {
        if let Some(seconds) = line.strip_prefix("process_start_time_seconds ") {
            self.started = Some((seconds.trim().parse::<f64>().ok()? * 1e3) as i64);
        }
        let (metric, rest) =
            line.strip_prefix(PREFIX).or(line.strip_prefix(CONVERSIONS))?.split_once('{')?;
        let (labels, value) = rest.rsplit_once('}')?;
        let value: f64 = value.split_whitespace().next()?.parse().ok()?;
        // Webhook names are DNS names and the other values are keywords, so none holds a comma.
        let label = |name: &str| {
            let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| *key == name).map(|(_, value)| value.trim_matches('"'))
        };
        let webhook = match label("crd_name") {
            Some(definition) => (definition.into(), HookKind::Conversion),
            None if label("type")? == "admit" => (label("name")?.into(), HookKind::Mutating),
            None => (label("name")?.into(), HookKind::Validating),
        };
        let (totals, count) = (self.totals.entry(webhook).or_default(), value as u64);
        match metric {
            "admission_duration_seconds_count" => totals.calls += count,
            "admission_duration_seconds_sum" | "sum" => totals.seconds += value,
            "count" => {
                totals.calls += count;
                if label("succeeded")? == "false" {
                    *totals.blocked.entry("CONVERT".into()).or_default() += count;
                }
            }
            "fail_open_count" => totals.failed_open += count,
            // A denial is rejected too, and may have any status.
            "request_total" if label("rejected")? == "false" && label("code")? != "200" => {
                *totals.statuses.entry(label("code")?.parse().ok()?).or_default() += count;
            }
            "rejection_count" if label("error_type")? == "calling_webhook_error" => {
                *totals.blocked.entry(label("operation")?.into()).or_default() += count;
                *totals.statuses.entry(label("rejection_code")?.parse().ok()?).or_default() +=
                    count;
            }
            _ => {}
        }
        Some(())
    }
}

/// The last scrape of each replica.
#[derive(Default)]
pub(super) struct Counters {
    replicas: BTreeMap<Option<i64>, (Timestamp, Scrape)>,
    first_scrape: Option<Timestamp>,
    failing: BTreeSet<Webhook>,
}

impl Counters {
    /// What rose since this replica was last scraped: failures, and the first calls after them.
    pub(super) fn compare(
        &mut self,
        mut scrape: Scrape,
        now: Timestamp,
    ) -> Vec<(Webhook, HookCounters)> {
        let first_scrape = *self.first_scrape.get_or_insert(now);
        let started =
            scrape.started.map(|millis| Timestamp::default() + Duration::from_millis(millis));
        // A replica that started while we watched has counted from zero.
        let from_zero =
            started.filter(|t| (first_scrape..now).contains(t)).map(|t| (t, Scrape::default()));
        let earlier = self.replicas.remove(&scrape.started).or(from_zero);
        let mut changes = Vec::new();
        if let Some((since, mut earlier)) = earlier {
            for (webhook, totals) in &mut scrape.totals {
                let rise = rise(
                    webhook,
                    &earlier.totals.remove(webhook).unwrap_or_default(),
                    totals,
                    since,
                );
                if rise.failed_open > 0 || !rise.blocked.is_empty() {
                    self.failing.insert(webhook.clone());
                } else if rise.calls == 0 || !self.failing.remove(webhook) {
                    continue;
                }
                changes.push((webhook.clone(), rise));
            }
        }
        self.replicas.insert(scrape.started, (now, scrape));
        if self.replicas.len() > MAX_REPLICAS {
            let oldest = self.replicas.values().map(|(time, _)| *time).min();
            self.replicas.retain(|_, (time, _)| Some(*time) != oldest);
        }
        changes
    }

    /// No counter can have moved until now, since there was no webhook to call.
    pub(super) fn stood_still(&mut self, now: Timestamp) {
        self.replicas.values_mut().for_each(|(time, _)| *time = now);
        self.failing.clear();
    }
}

fn rise(webhook: &Webhook, before: &Totals, now: &mut Totals, since: Timestamp) -> HookCounters {
    let blocked = rises(&before.blocked, &now.blocked);
    let failed_open = now.failed_open.saturating_sub(before.failed_open);
    // A page is not of one moment, so it may hold a failure and not yet its call. That call is
    // counted now, or it would pass for a success in the next interval.
    now.calls = now.calls.max(before.calls + failed_open + blocked.values().sum::<u64>());
    let seconds = (now.seconds - before.seconds).max(0.0);
    HookCounters {
        webhook: webhook.0.clone(),
        calls: now.calls - before.calls,
        blocked,
        statuses: rises(&before.statuses, &now.statuses),
        failed_open,
        since: Some(since),
        time_spent: Some(Duration::from_nanos((seconds * 1e9) as i128)),
        ..Default::default()
    }
}

fn rises<K: Clone + Ord>(before: &BTreeMap<K, u64>, now: &BTreeMap<K, u64>) -> BTreeMap<K, u64> {
    let each = now.iter().map(|(key, count)| {
        (key.clone(), count.saturating_sub(before.get(key).copied().unwrap_or(0)))
    });
    each.filter(|(_, rise)| *rise > 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrape(started: i64, calls: u64, blocked: u64) -> Scrape {
        let hook = r#"name="a.example.io",operation="CREATE",type="validating""#;
        let text = format!(
            "{PREFIX}admission_duration_seconds_count{{{hook},rejected=\"true\"}} {calls}\n\
             {PREFIX}admission_duration_seconds_sum{{{hook},rejected=\"true\"}} {calls}.5\n\
             {PREFIX}rejection_count{{error_type=\"calling_webhook_error\",{hook},rejection_code=\"404\"}} {blocked}\n\
             {PREFIX}rejection_count{{error_type=\"no_error\",{hook},rejection_code=\"403\"}} {calls}\n\
             process_start_time_seconds {started}.25e+00"
        );
        let mut scrape = Scrape::default();
        text.lines().for_each(|line| _ = scrape.read(line));
        scrape
    }

    fn blocked(counters: &mut Counters, scrape: Scrape, now: i64) -> Vec<u64> {
        let changes = counters.compare(scrape, Timestamp::from_secs(now));
        changes.iter().map(|(_, rise)| rise.blocked.values().sum()).collect()
    }

    #[test]
    fn each_replica_is_compared_with_itself() {
        let mut counters = Counters::default();
        assert_eq!(blocked(&mut counters, scrape(1, 50, 40), 100), [0; 0]);
        assert_eq!(blocked(&mut counters, scrape(2, 900, 800), 110), [0; 0]);
        assert_eq!(blocked(&mut counters, scrape(1, 53, 43), 120), [3]);
        assert_eq!(blocked(&mut counters, scrape(125, 2, 2), 130), [2], "it started meanwhile");
    }

    #[test]
    fn only_the_first_clean_interval_with_calls_is_reported_and_denials_are_clean() {
        let mut counters = Counters::default();
        let totals = [(0, 0), (5, 0), (6, 1), (6, 1), (9, 1), (12, 1)];
        let reports: Vec<_> = (100..)
            .zip(totals)
            .map(|(now, (calls, failed))| blocked(&mut counters, scrape(1, calls, failed), now))
            .collect();
        assert_eq!(reports, [vec![], vec![], vec![1], vec![], vec![0], vec![]]);
    }

    #[test]
    fn a_call_that_is_counted_after_its_failure_is_no_success() {
        let mut counters = Counters::default();
        blocked(&mut counters, scrape(1, 0, 0), 100);
        let early = counters.compare(scrape(1, 9, 10), Timestamp::from_secs(110));
        assert_eq!(early[0].1.calls, 10);
        assert_eq!(early[0].1.statuses, [(404, 10)].into(), "a denial's status is no failure's");
        assert_eq!(blocked(&mut counters, scrape(1, 10, 10), 120), [0; 0]);
    }
}
