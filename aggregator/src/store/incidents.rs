//! Incidents: the latest revision of each, numbered by when it last changed.

use std::collections::HashSet;

use probelight_proto::v1::{Filter, Incident};
use prost::Message as _;

use super::{
    Page, Store, Term,
    schema::Head,
    signature,
    sql::{Connection, Result, Value, values},
};

/// Large, so that most histories are read in one statement and so are of one moment.
const PAGE_INCIDENTS: usize = 1000;
pub(super) const OPEN: i64 = i64::MAX;

impl Store {
    /// Stores new revisions, which take in every event up to the number `diagnosed`.
    pub async fn save_incidents(
        &self,
        term: Term,
        incidents: Vec<Incident>,
        diagnosed: i64,
    ) -> Result<()> {
        let work = move |db: &mut dyn Connection, head: &mut Head| {
            term.check(head)?;
            head.diagnosed = diagnosed;
            incidents.iter().try_for_each(|incident| save(db, head, incident))
        };
        self.writer.transact(work).await
    }

    /// The next page of incidents that changed after a number. It holds all that the filter passes,
    /// and may hold others. Here `unmerged_only` leaves out every member of a storm.
    pub async fn incidents(&self, filter: &Filter, after: i64) -> Result<Page<Incident>> {
        let (candidates, parameters) = candidates(filter, after);
        let sql = format!(
            "SELECT seq, body FROM incidents WHERE seq IN ({candidates} LIMIT {PAGE_INCIDENTS}) \
             ORDER BY seq"
        );
        self.read(move |db| {
            let before = Head::read(db)?.last_incident;
            let rows = db.query(&sql, &parameters)?;
            let head = Head::read(db)?;
            let seen = rows.last().map_or(after, |row| row.int(0));
            let rest = match rows.len() {
                PAGE_INCIDENTS => seen + 1..=head.last_incident,
                _ => seen.max(before) + 1..=0,
            };
            let items = rows.iter().map(|row| Ok((row.int(0), row.message(1)?)));
            Ok(Page { items: items.collect::<Result<_>>()?, rest, head })
        })
        .await
    }

    /// The number after which [`Self::incidents`] has only so many for this filter, or 0.
    pub async fn before_latest_incidents(&self, filter: &Filter, count: usize) -> Result<i64> {
        let (candidates, parameters) = candidates(filter, 0);
        let sql = format!("{candidates} DESC LIMIT 1 OFFSET {count}");
        self.read(move |db| db.number(&sql, &parameters)).await
    }

    /// Visits every page of [`Self::incidents`], and returns the number reached.
    pub async fn each_incident(
        &self,
        filter: &Filter,
        mut after: i64,
        mut visit: impl FnMut(Incident),
    ) -> Result<i64> {
        loop {
            let page = self.incidents(filter, after).await?;
            page.items.into_iter().for_each(|(_, incident)| visit(incident));
            after = page.rest.start() - 1;
            if page.rest.is_empty() {
                return Ok(after);
            }
        }
    }

    /// Every page of [`Self::incidents`].
    pub async fn all_incidents(&self, filter: &Filter) -> Result<Vec<Incident>> {
        let mut incidents = Vec::new();
        self.each_incident(filter, 0, |incident| incidents.push(incident)).await?;
        Ok(incidents)
    }
}

/// Selects, in order, the numbers of the incidents that the columns cannot rule out.
fn candidates(filter: &Filter, after: i64) -> (String, Vec<Value<'static>>) {
    let since = filter.since.map_or(i64::MIN, |since| since.seconds);
    let since = if filter.open_only { OPEN } else { since };
    let until = filter.until.map_or(i64::MAX, |until| until.seconds);
    let mut parameters = values![after, since, until];
    let mut conditions = signature::incident_condition(filter);
    if filter.unmerged_only {
        conditions += " AND merged = 0";
    }
    if !filter.incident_ids.is_empty() {
        let marks: Vec<_> = (4..).zip(&filter.incident_ids).map(|(n, _)| format!("?{n}")).collect();
        conditions += &format!(" AND id IN ({})", marks.join(", "));
        parameters.extend(filter.incident_ids.iter().map(|id| Value::Text(id.clone().into())));
    }
    // A follower reads the few latest rows. For the history the narrow index beats the wide rows.
    let seq = if after > 0 { "seq" } else { "seq + 0" };
    let sql = format!(
        "SELECT seq FROM incidents WHERE {seq} > ?1 AND ended >= ?2 AND opened <= ?3 {conditions} \
         ORDER BY {seq}"
    );
    (sql, parameters)
}

pub(super) fn save(db: &mut dyn Connection, head: &mut Head, incident: &Incident) -> Result<()> {
    let id = &incident.id;
    let earlier = db.messages("SELECT body FROM incidents WHERE id = ?1", &values![id])?;
    let earlier: Incident = earlier.into_iter().next().unwrap_or_default();
    // A commit whose answer was lost is tried again.
    if earlier == *incident {
        return Ok(());
    }
    head.last_incident += 1;
    let sql = "INSERT INTO incidents VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) \
               ON CONFLICT (id) DO UPDATE SET seq = ?1, opened = ?3, ended = ?4, merged = ?5, \
               signature = ?6, members = ?7, body = ?8";
    let (opened, body) = (incident.opened.unwrap_or_default().seconds, incident.encode_to_vec());
    let ended = incident.closed.map_or(OPEN, |closed| closed.seconds);
    let merged = !incident.merged_into.is_empty();
    let (seq, [signature, members]) = (head.last_incident, signature::of_incident(incident));
    db.execute(
        sql,
        &values![seq, id, opened, ended, i64::from(merged), signature, members, &body],
    )?;

    let [before, now] = [&earlier, incident].map(|i| i.event_ids.iter().collect::<HashSet<_>>());
    let added: Vec<_> = now.difference(&before).map(|event| values![id, *event]).collect();
    let dropped: Vec<_> = before.difference(&now).map(|event| values![id, *event]).collect();
    db.execute_each("INSERT INTO evidence VALUES (?1, ?2) ON CONFLICT DO NOTHING", &added)?;
    db.execute_each("DELETE FROM evidence WHERE incident_id = ?1 AND event_id = ?2", &dropped)?;
    Ok(())
}
