//! The events of an export: each once, oldest first, however the file has them.
//!
//! The JSON is parsed once. Events are then kept encoded, beyond [`MAX_BYTES_IN_MEMORY`] in a
//! temporary file, and a query decodes only those that the index cannot rule out.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    io::{BufWriter, Read, Seek, SeekFrom, Write},
    sync::{Mutex, OnceLock, PoisonError},
};

use anyhow::{Context, Result, ensure};
use probelight_facts::{Matcher, began, subjects_of};
use probelight_proto::{
    Timestamp,
    v1::{Event, Filter, Subject},
};
use prost::Message as _;
use tempfile::SpooledTempFile;

const MAX_BYTES_IN_MEMORY: usize = 32 << 20;
/// The index takes about 150 bytes for each event.
const MAX_EVENTS: usize = 50_000_000;
const CANNOT_KEEP: &str = "cannot keep its events in a temporary file";

/// One event's place among the encoded ones, and what a query can test without decoding it.
struct Entry {
    id: Box<str>,
    kind: &'static str,
    time: Timestamp,
    began: Timestamp,
    /// A hash that tells apart different facts with one ID, as two snapshots have.
    fact: u64,
    /// A hash of its encoding.
    digest: u64,
    offset: u64,
    length: usize,
}

/// Takes events in any order, and any number of times.
pub struct Collector {
    encoded: BufWriter<SpooledTempFile>,
    bytes: u64,
    entries: Vec<Entry>,
}

/// The places of the events about each object, by its name and then its namespace.
type BySubject = BTreeMap<String, BTreeMap<String, Vec<usize>>>;

pub struct Events {
    encoded: Mutex<SpooledTempFile>,
    /// Oldest first. A *place* is an index into this.
    entries: Vec<Entry>,
    /// Every place, in the order of the events' IDs.
    by_id: Vec<usize>,
    gaps: Vec<usize>,
    /// Made when it is first needed, since that decodes every event.
    by_subject: OnceLock<BySubject>,
}

/// The same in every run, so that ties are broken the same way.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl Collector {
    pub fn new() -> Self {
        let encoded = BufWriter::new(SpooledTempFile::new(MAX_BYTES_IN_MEMORY));
        Self { encoded, bytes: 0, entries: Vec::new() }
    }

    pub fn add(&mut self, mut event: Event) -> Result<()> {
        ensure!(
            self.entries.len() < MAX_EVENTS,
            "it holds more than {MAX_EVENTS} events; export a shorter window"
        );
        // The aggregator sets this, and an export from a lone node never met one.
        if event.namespace.is_empty() {
            event.namespace = event.home_namespace().into();
        }
        let encoded = event.encode_to_vec();
        self.encoded.write_all(&encoded).context(CANNOT_KEEP)?;
        let digest = hash(&encoded);
        // An agent's copy of an event is on its node's clock, and the aggregator's is corrected.
        let time_on_node = event.at() - event.clock_correction.unwrap_or_default();
        self.entries.push(Entry {
            kind: event.kind(),
            time: event.at(),
            began: began(&event),
            fact: if event.id.is_empty() { digest } else { hash((time_on_node, &event.node)) },
            digest,
            offset: self.bytes,
            length: encoded.len(),
            id: event.id.into(),
        });
        self.bytes += encoded.len() as u64;
        Ok(())
    }

    pub fn finish(self) -> Result<Events> {
        let mut entries = self.entries;
        // An agent's IDs end in a sequence number, so the shorter ID is the earlier.
        fn identity(entry: &Entry) -> (usize, &str, &str, u64) {
            (entry.id.len(), &entry.id, entry.kind, entry.fact)
        }
        // Of several copies the fullest stays: another may lack its log lines.
        let fullness = |entry: &Entry| Reverse((entry.length, entry.digest));
        entries.sort_unstable_by(|a, b| {
            identity(a).cmp(&identity(b)).then_with(|| fullness(a).cmp(&fullness(b)))
        });
        entries.dedup_by(|a, b| identity(a) == identity(b));
        entries.sort_by_key(|entry| entry.time);

        let mut by_id: Vec<_> = (0..entries.len()).collect();
        by_id.sort_unstable_by_key(|&place| &entries[place].id);
        let gaps = (0..entries.len()).filter(|&place| entries[place].kind == "gap").collect();
        let encoded = self.encoded.into_inner().map_err(|error| error.into_error());
        let encoded = Mutex::new(encoded.context(CANNOT_KEEP)?);
        Ok(Events { encoded, entries, by_id, gaps, by_subject: OnceLock::new() })
    }
}

impl Events {
    pub fn count(&self) -> u64 {
        self.entries.len() as u64
    }

    /// The times of the first and the last.
    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        Some((self.entries.first()?.time, self.entries.last()?.time))
    }

    pub fn all(&self) -> impl Iterator<Item = Result<Event>> {
        (0..self.entries.len()).map(|place| self.read(place))
    }

    /// Hands over the latest `last` events that match, oldest first; all of them for 0. `cited` holds
    /// the events that the filter's incidents rest on.
    pub fn each_match(
        &self,
        matcher: &Matcher,
        cited: &HashSet<&str>,
        last: usize,
        mut take: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let places = self.candidates(matcher.filter(), cited)?;
        let read = |&place: &usize| self.read(place);
        let passes =
            |event: &Result<Event>| event.as_ref().ok().is_none_or(|event| matcher.event(event));
        if last == 0 {
            return places.iter().map(read).filter(passes).try_for_each(|event| take(event?));
        }
        let latest = places.iter().rev().map(read).filter(passes).take(last);
        latest.collect::<Result<Vec<_>>>()?.into_iter().rev().try_for_each(take)
    }

    /// The places of all the events that a filter may pass, in order.
    fn candidates(&self, filter: &Filter, cited: &HashSet<&str>) -> Result<Vec<usize>> {
        let names_subjects = !filter.subjects.is_empty()
            && filter.subjects.iter().all(|subject| !subject.name.is_empty());
        let mut places: Vec<_> = if !filter.incident_ids.is_empty() {
            cited.iter().flat_map(|id| self.with_id(id)).collect()
        } else if names_subjects {
            let index = self.by_subject()?;
            let named = filter.subjects.iter().flat_map(|subject| about(index, subject));
            // Gaps pass any subject.
            named.chain(&self.gaps).copied().collect()
        } else {
            (0..self.entries.len()).collect()
        };
        places.retain(|&place| {
            let Entry { kind, time, began, .. } = self.entries[place];
            (filter.kinds.is_empty() || filter.kinds.iter().any(|wanted| wanted == kind))
                && filter.since.is_none_or(|since| since <= time)
                && filter.until.is_none_or(|until| began <= until)
        });
        places.sort_unstable();
        places.dedup();
        Ok(places)
    }

    fn with_id(&self, id: &str) -> impl Iterator<Item = usize> {
        let id_at = |place: &usize| &*self.entries[*place].id;
        let first = self.by_id.partition_point(|place| id_at(place) < id);
        self.by_id[first..].iter().copied().take_while(move |place| id_at(place) == id)
    }

    fn by_subject(&self) -> Result<&BySubject> {
        if let Some(index) = self.by_subject.get() {
            return Ok(index);
        }
        let mut index = BySubject::new();
        for (place, event) in self.all().enumerate() {
            for object in subjects_of(&event?) {
                let namesakes = index.entry(object.name).or_default();
                namesakes.entry(object.namespace).or_default().push(place);
            }
        }
        Ok(self.by_subject.get_or_init(|| index))
    }

    fn read(&self, place: usize) -> Result<Event> {
        let Entry { offset, length, .. } = self.entries[place];
        let mut bytes = vec![0; length];
        let mut encoded = self.encoded.lock().unwrap_or_else(PoisonError::into_inner);
        encoded.seek(SeekFrom::Start(offset))?;
        encoded.read_exact(&mut bytes)?;
        Ok(Event::decode(&bytes[..])?)
    }
}

/// A subject with no namespace stands for those of its name in every one.
fn about<'a>(index: &'a BySubject, subject: &'a Subject) -> impl Iterator<Item = &'a usize> {
    let namesakes = index.get(&subject.name).into_iter().flatten();
    namesakes
        .filter(|(namespace, _)| subject.namespace.is_empty() || **namespace == subject.namespace)
        .flat_map(|(_, places)| places)
}
