//! `--from`: an export, diagnosed again and queried as an aggregator would be.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::{self, BufWriter, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use probelight_diagnosis::{Diagnoser, cause::Code};
use probelight_facts::Matcher;
use probelight_proto::{
    Timestamp,
    v1::{subscribe_response::Item, *},
};
use probelight_report::{
    export::{self, Reader, Writer},
    story::Parts,
};
use tempfile::{NamedTempFile, TempPath};

use crate::{output::Output, unseen::Unseen};

/// The events of a larger export are given in the order of the file, to keep memory bounded.
const MAX_SORTED: u64 = 10_000;

/// Incidents are held in memory. Events are read from the file again for each query.
pub struct Recording {
    path: PathBuf,
    /// Holds a snapshot, or what came from a pipe, which can be read only once.
    _copy: Option<TempPath>,
    pub header: ExportHeader,
    pub events: u64,
    /// The times of its first and last event.
    pub span: Option<(Timestamp, Timestamp)>,
    pub damage: Option<String>,
    pub incidents: Vec<Incident>,
    warnings: Vec<Warning>,
    /// Present if it is a snapshot that this command took.
    pub taken: Option<Taken>,
}

/// How a snapshot of the API server was taken.
pub struct Taken {
    pub context_namespace: String,
    /// What it lacks, a sentence each.
    pub blind_spots: Vec<String>,
    /// Why it cannot show that nothing is wrong: a list that could hold an incident is missing.
    pub failure: Option<String>,
    /// The namespace that was asked about, unless it is known to exist.
    pub unseen: Option<Unseen>,
}

impl Recording {
    pub fn open(path: &Path, output: Output) -> Result<Self> {
        let name = if path == "-" { "stdin".into() } else { path.display().to_string() };
        let recording = Self::read(path, output).with_context(|| format!("cannot read {name}"))?;
        if let Some(damage) = &recording.damage {
            output.warn(&format!("{name}: {damage}"));
        }
        Ok(recording)
    }

    /// Diagnoses events that were read just now.
    pub fn of(events: Vec<Event>, now: Timestamp, output: Output) -> Result<Self> {
        let mut file =
            BufWriter::new(NamedTempFile::new().context("cannot make a temporary file")?);
        let mut writer = Writer::new(&mut file, export::header("probelight", now))?;
        events.into_iter().try_for_each(|event| writer.event(event))?;
        writer.finish()?;
        let path = file.into_inner()?.into_temp_path();
        let recording = Self::read(&path, output)?;
        Ok(Self { _copy: Some(path), ..recording })
    }

    fn read(path: &Path, output: Output) -> Result<Self> {
        let copy = match path {
            _ if path == "-" => Some(keep(io::stdin().lock())?),
            _ if !path.metadata()?.is_file() => Some(keep(File::open(path)?)?),
            _ => None,
        };
        let path = copy.as_deref().unwrap_or(path).to_path_buf();
        let mut reader = Reader::new(File::open(&path)?)?;
        let (mut stored, mut events, mut span) = (HashMap::new(), 0, None);
        for item in &mut reader {
            match item? {
                export::Item::Incident(incident) => {
                    _ = stored.insert(incident.id.clone(), *incident)
                }
                export::Item::Event(event) => {
                    let (first, last) = span.unwrap_or((event.at(), event.at()));
                    span = Some((first.min(event.at()), last.max(event.at())));
                    events += 1;
                }
            }
        }
        let mut recording = Self {
            path,
            _copy: copy,
            header: reader.header().clone(),
            events,
            span,
            damage: reader.damage().map(ToString::to_string),
            incidents: Vec::new(),
            warnings: Vec::new(),
            taken: None,
        };
        recording.replay(stored, output)?;
        Ok(recording)
    }

    /// The aggregator saw more than an export holds, so its incidents stand, unless these rules
    /// find another cause in the same evidence. An export with no incidents is diagnosed afresh.
    fn replay(&mut self, mut incidents: HashMap<String, Incident>, output: Output) -> Result<()> {
        let afresh = incidents.is_empty();
        let has_all_evidence = self.damage.is_none() && !self.header.anonymized;
        let mut diagnoser = Diagnoser::new(incidents.values().cloned());
        self.each_event(|event| {
            diagnoser.observe(&event);
            Ok(())
        })?;
        for new in diagnoser.evaluate(self.now()) {
            match incidents.get(&new.id).map(|old| old.cause().code.as_str()) {
                None if afresh || !self.header.node.is_empty() => {}
                Some(old)
                    if has_all_evidence
                        && ![old, Code::Unknown.as_str()].contains(&&*new.cause().code) =>
                {
                    let (id, code) = (&new.id, &new.cause().code);
                    output.warn(&format!(
                        "incident {id} was exported as {old}, and replays as {code}"
                    ));
                }
                _ => continue,
            }
            incidents.insert(new.id.clone(), new);
        }
        self.warnings = diagnoser.warnings(self.now());
        self.incidents = incidents.into_values().collect();
        self.incidents.sort_by(|a, b| (a.opened, &a.id).cmp(&(b.opened, &b.id)));
        Ok(())
    }

    pub fn now(&self) -> Timestamp {
        self.header.time.or(self.span.map(|(_, last)| last)).unwrap_or_default()
    }

    fn each_event(&self, mut take: impl FnMut(Event) -> Result<()>) -> Result<()> {
        for item in Reader::new(File::open(&self.path)?)? {
            if let export::Item::Event(mut event) = item? {
                // The aggregator sets this, and an export from a lone node never met one.
                if event.namespace.is_empty() {
                    event.namespace = event.home_namespace().into();
                }
                take(*event)?;
            }
        }
        Ok(())
    }

    pub fn stream(
        &self,
        request: SubscribeRequest,
        mut take: impl FnMut(Item) -> Result<()>,
    ) -> Result<()> {
        let mut matcher = Matcher::new(request.filter.clone().unwrap_or_default())?;
        let last = if request.last == 0 { usize::MAX } else { request.last as usize };
        if request.feed() == Feed::Incidents {
            let found: Vec<_> =
                self.incidents.iter().filter(|it| matcher.incident(it, true)).collect();
            for &incident in &found[found.len().saturating_sub(last)..] {
                take(Item::Incident(incident.clone()))?;
            }
            return take(Item::CaughtUp(CaughtUp::default()));
        }
        self.incidents.iter().for_each(|incident| matcher.learn(incident));
        let (mut latest, mut line) = (BTreeMap::new(), 0u64);
        self.each_event(|event| {
            line += 1;
            match matcher.event(&event) {
                true if request.last == 0 && self.events > MAX_SORTED => {
                    return take(Item::Event(event));
                }
                true => _ = latest.insert((event.at(), line), event),
                false => {}
            }
            if latest.len() > last {
                latest.pop_first();
            }
            Ok(())
        })?;
        latest.into_values().try_for_each(|event| take(Item::Event(event)))?;
        take(Item::CaughtUp(CaughtUp::default()))
    }

    pub fn warnings(&self, filter: Filter) -> Result<Vec<Warning>> {
        let matcher = Matcher::new(filter)?;
        Ok(self.warnings.iter().filter(|warning| matcher.warning(warning)).cloned().collect())
    }
}

fn keep(mut input: impl Read) -> Result<TempPath> {
    let mut file = NamedTempFile::new().context("cannot make a temporary file")?;
    io::copy(&mut input, &mut file)?;
    Ok(file.into_temp_path())
}
