//! Which of the aggregators that share a store watches the cluster and diagnoses.
//!
//! The leader raises a counter, its pulse. One that sees it stand still takes over with a new term,
//! and the store refuses writes from any other term. No two clocks are compared.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{
    Store, StoreError,
    schema::Head,
    sql::{Connection, Result, values},
};

const PULSE_INTERVAL: Duration = Duration::from_secs(1);
const TAKEOVER_AFTER: Duration = Duration::from_secs(8);

/// One aggregator's time as the leader.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Term(pub(super) i64);

impl Term {
    pub(super) fn check(self, head: &Head) -> Result<()> {
        if self.0 == head.term { Ok(()) } else { Err(StoreError::Deposed) }
    }
}

impl Store {
    /// Waits until nobody else leads, and takes the lead.
    pub async fn lead(&self) -> Term {
        let mut last_change = (None, Instant::now());
        loop {
            match self.pulse().await {
                Ok(pulse) => {
                    if last_change.0 != Some(pulse) {
                        last_change = (Some(pulse), Instant::now());
                    }
                    let is_vacant = pulse.1 == 0 || !self.is_shared();
                    if (is_vacant || last_change.1.elapsed() >= TAKEOVER_AFTER)
                        && let Ok(Some(term)) = self.take_over(pulse).await
                    {
                        return term;
                    }
                }
                // While the store is away the leader cannot show that it lives.
                Err(_) => last_change.0 = None,
            }
            sleep(PULSE_INTERVAL / 2).await;
        }
    }

    /// Keeps the lead, and returns only when the term is over.
    pub async fn keep_lead(&self, term: Term) {
        if !self.is_shared() {
            return self.wait_for(|head| term.check(head).is_err()).await;
        }
        while !matches!(self.set_pulse(term, "pulse + 1").await, Err(StoreError::Deposed)) {
            sleep(PULSE_INTERVAL).await;
        }
    }

    /// Lets another aggregator take the lead at once.
    pub async fn resign(&self, term: Term) -> Result<()> {
        self.set_pulse(term, "0").await
    }

    /// The term, and the leader's pulse.
    pub(super) async fn pulse(&self) -> Result<(i64, i64)> {
        let rows = self.read(|db| db.query("SELECT term, pulse FROM head", &[])).await?;
        Ok(rows.first().map_or((0, 0), |row| (row.int(0), row.int(1))))
    }

    /// Takes the lead, unless the term or the pulse has moved on.
    pub(super) async fn take_over(&self, (term, pulse): (i64, i64)) -> Result<Option<Term>> {
        let sql = "UPDATE head SET pulse = 1 WHERE term = ?1 AND pulse = ?2";
        let work = move |db: &mut dyn Connection, head: &mut Head| {
            let won = db.execute(sql, &values![term, pulse])? == 1;
            head.term += i64::from(won);
            Ok(won.then_some(Term(head.term)))
        };
        self.writer.transact(work).await
    }

    async fn set_pulse(&self, term: Term, to: &'static str) -> Result<()> {
        let work = move |db: &mut dyn Connection, head: &mut Head| {
            term.check(head)?;
            db.execute(&format!("UPDATE head SET pulse = {to}"), &[]).map(drop)
        };
        self.writer.transact(work).await
    }
}
