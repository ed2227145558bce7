//! Incidents: the latest revision of each, numbered by when it last changed.

use std::collections::HashSet;

use probelight_diagnosis::views::brief;
use probelight_proto::v1::{Filter, Incident};
use prost::Message as _;

use super::{
    Page, Store, Term,
    compression::{pack, unpack},
    events::ids,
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
            let items = rows.iter().map(|row| Ok((row.int(0), unpack(row.bytes(1))?)));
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

    /// What the views read of all the incidents that [`Self::incidents`] has.
    pub(crate) async fn briefs(&self, filter: &Filter) -> Result<Vec<Incident>> {
        let (candidates, parameters) = candidates(filter, 0);
        let sql = format!("SELECT brief FROM incidents WHERE seq IN ({candidates})");
        self.read(move |db| db.messages(&sql, &parameters)).await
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

fn save(db: &mut dyn Connection, head: &mut Head, incident: &Incident) -> Result<()> {
    let earlier = db.query("SELECT body FROM incidents WHERE id = ?1", &values![&incident.id])?;
    let earlier = earlier.first().map(|row| unpack(row.bytes(0))).transpose()?;
    let earlier: Incident = earlier.unwrap_or_default();
    // A commit whose answer was lost is tried again.
    if earlier == *incident {
        return Ok(());
    }
    head.last_incident += 1;
    write(db, head.last_incident, incident, &earlier.event_ids)
}

/// `linked` are the events whose spans are noted already.
pub(super) fn write(
    db: &mut dyn Connection,
    seq: i64,
    incident: &Incident,
    linked: &[String],
) -> Result<()> {
    let sql = "INSERT INTO incidents VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) \
               ON CONFLICT (id) DO UPDATE SET seq = ?1, opened = ?3, ended = ?4, merged = ?5, \
               signature = ?6, members = ?7, namespace = ?8, brief = ?9, body = ?10";
    let (id, opened) = (&incident.id, incident.opened.unwrap_or_default().seconds);
    let ended = incident.closed.map_or(OPEN, |closed| closed.seconds);
    let merged = i64::from(!incident.merged_into.is_empty());
    let namespace = signature::namespace(incident.subject.as_ref().map_or("", |it| &it.namespace));
    let [signature, members] = signature::of_incident(incident);
    let (brief, body) = (brief(incident).encode_to_vec(), pack(incident));
    db.execute(
        sql,
        &values![seq, id, opened, ended, merged, signature, members, namespace, brief, body],
    )?;

    let linked: HashSet<_> = linked.iter().collect();
    let added = incident.event_ids.iter().filter(|event| !linked.contains(event));
    let spans = ids::spans(db, added.map(String::as_str))?;
    let rows: Vec<_> = spans.into_iter().map(|span| values![id, span]).collect();
    db.execute_each("INSERT INTO evidence VALUES (?1, ?2) ON CONFLICT DO NOTHING", &rows).map(drop)
}

/// The IDs of the events, in this span and others, that the incidents with evidence in it rest on.
pub(super) fn cited_with(db: &mut dyn Connection, span: i64) -> Result<HashSet<String>> {
    let sql = "SELECT body FROM incidents JOIN evidence ON incident_id = id WHERE span = ?1";
    let mut cited = HashSet::new();
    for row in db.query(sql, &values![span])? {
        cited.extend(unpack::<Incident>(row.bytes(0))?.event_ids);
    }
    Ok(cited)
}
