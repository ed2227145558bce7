//! What the API server has decided. It is kept on disk too, so that decisions outlive an outage
//! even if the aggregator restarts in it, and so that a restart costs no reviews.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use base64::{Engine as _, engine::general_purpose::STANDARD_NO_PAD};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{sync::Notify, task::spawn_blocking, time::sleep};
use tracing::warn;

use super::{api_server::NoAnswer, lock, private_file};

const MAX_DECISIONS: usize = 50_000;
/// How long a decision stands while the API server is away.
const OUTAGE_SECONDS: i64 = 24 * 3_600;

/// The key for a question. It is a hash, so that no token is kept.
pub fn key(question: &[u8]) -> String {
    STANDARD_NO_PAD.encode(digest(&SHA256, question))
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Decision<V> {
    pub verdict: V,
    pub granted: bool,
    pub made: i64,
    /// After this the API server is asked again.
    pub fresh_until: i64,
    /// After this it stands only while the API server is away.
    pub expires: i64,
}

impl<V> Decision<V> {
    pub fn is_fresh(&self, now: i64) -> bool {
        (self.made..self.fresh_until.min(self.expires)).contains(&now)
    }

    pub fn stands_in(&self, why: &NoAnswer, now: i64) -> bool {
        now < self.made + OUTAGE_SECONDS && (*why == NoAnswer::Away || now < self.expires)
    }
}

pub struct Decisions<V> {
    by_key: Mutex<HashMap<String, Decision<V>>>,
    changed: Notify,
}

impl<V: Clone + Send + Serialize + DeserializeOwned + 'static> Decisions<V> {
    pub fn load(path: PathBuf) -> Arc<Self> {
        let by_key = Mutex::new(private_file::read(&path).unwrap_or_default());
        let decisions = Arc::new(Self { by_key, changed: Notify::new() });
        tokio::spawn(decisions.clone().keep_saved(path));
        decisions
    }

    pub fn get(&self, key: &str) -> Option<Decision<V>> {
        lock(&self.by_key).get(key).cloned()
    }

    pub fn insert(&self, key: String, decision: Decision<V>) {
        let mut by_key = lock(&self.by_key);
        if by_key.len() >= MAX_DECISIONS {
            // Refusals go first, so that strangers cannot push out those who belong.
            let mut order: Vec<_> =
                by_key.iter().map(|(k, d)| (d.granted, d.made, k.clone())).collect();
            order.sort_unstable();
            for (_, _, key) in &order[..MAX_DECISIONS / 10] {
                by_key.remove(key);
            }
        }
        by_key.insert(key, decision);
        self.changed.notify_one();
    }

    async fn keep_saved(self: Arc<Self>, path: PathBuf) {
        loop {
            self.changed.notified().await;
            let snapshot = {
                // Age is counted up to the last answer, so that nothing is dropped in an outage.
                let mut by_key = lock(&self.by_key);
                let answered = by_key.values().map(|decision| decision.made).max().unwrap_or(0);
                by_key.retain(|_, decision| decision.stands_in(&NoAnswer::Busy, answered));
                by_key.clone()
            };
            // The more there is to write, the less often.
            let pause = Duration::from_millis(100 + 5 * snapshot.len() as u64);
            let file = path.clone();
            if let Ok(Err(error)) =
                spawn_blocking(move || private_file::write(&file, &snapshot)).await
            {
                warn!("cannot write {}: {error}", path.display());
            }
            sleep(pause).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRANT: Decision<()> =
        Decision { verdict: (), granted: true, made: 1_000, fresh_until: 1_600, expires: 4_600 };

    #[test]
    fn only_an_outage_carries_a_decision_past_its_token_and_only_for_a_day() {
        assert!(GRANT.is_fresh(1_599) && !GRANT.is_fresh(1_600) && !GRANT.is_fresh(999));
        assert!(
            GRANT.stands_in(&NoAnswer::Busy, 4_599) && !GRANT.stands_in(&NoAnswer::Busy, 4_600)
        );
        assert!(GRANT.stands_in(&NoAnswer::Away, 80_000));
        assert!(!GRANT.stands_in(&NoAnswer::Away, 1_000 + OUTAGE_SECONDS));
    }

    #[test]
    fn refusals_do_not_push_out_a_grant() {
        let decisions = Decisions { by_key: Mutex::default(), changed: Notify::new() };
        decisions.insert("agent".into(), GRANT);
        for stranger in 0..MAX_DECISIONS + 10 {
            decisions
                .insert(stranger.to_string(), Decision { granted: false, made: 2_000, ..GRANT });
        }
        assert!(decisions.get("agent").is_some());
        assert!(lock(&decisions.by_key).len() <= MAX_DECISIONS);
    }
}
