//! Reads exports as people save them, and as far as they go.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Read},
};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use probelight_proto::{
    Timestamp,
    upgrade::Upgrade as _,
    v1::{Event, ExportHeader, ExportRecord, Incident, export_record::Record},
};

use super::{FORMAT, MAX_LINE_BYTES, VERSION, joined};
use crate::compression;

/// What an export holds between its header and its footer.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    /// An incident as it was diagnosed.
    Incident(Box<Incident>),
    /// An event.
    Event(Box<Event>),
}

/// Why an export cannot be read at all.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The input failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It must be unpacked first.
    #[error("{0}")]
    Compressed(String),
    /// There is no header.
    #[error("not a probelight export: {0}")]
    NotAnExport(&'static str),
    /// The format is a later one.
    #[error("the export has format version {0}, and this release reads up to {VERSION}: upgrade")]
    Newer(u32),
}

/// What was wrong with an export that could still be read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Damage {
    /// The line after which a footer is missing, if one is.
    pub cut_off_after: Option<u64>,
    /// Lines that were skipped as unreadable.
    pub bad_lines: u64,
    /// The first of them, and why.
    pub first_bad_line: Option<(u64, String)>,
    /// Records that a footer counts and that were not read.
    pub missing: u64,
    /// Its header says that it was made from a damaged export.
    pub inherited: bool,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        if let Some(line) = self.cut_off_after {
            parts.push(format!("it is cut off after line {line}, and was read as far as it goes"));
        }
        if let Some((line, why)) = &self.first_bad_line {
            let count = crate::words::count(self.bad_lines, "unreadable line");
            parts.push(format!("skipped {count}, first line {line} ({why})"));
        } else if self.missing > 0 {
            let count = crate::words::count(self.missing, "record");
            parts.push(format!("it lacks {count} that its footer counts"));
        }
        if self.inherited {
            parts.push("it was made from an export that was cut off or damaged".into());
        }
        f.write_str(&parts.join("; "))
    }
}

/// Reads an export, or several joined end to end, in UTF-8 or (with a BOM) UTF-16. The lines may be
/// in any order. What an earlier release wrote comes out in today's form.
///
/// Unreadable lines are skipped and counted: ask [`Reader::damage`] at the end.
pub struct Reader<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    header: ExportHeader,
    /// The time in the header that was read last.
    written: Option<Timestamp>,
    has_agent_export: bool,
    /// The first line, if that is an item.
    first_item: Option<Item>,
    line: Vec<u8>,
    line_number: u64,
    last_good_line: u64,
    awaits_footer: bool,
    has_ended: bool,
    totals: Totals,
    damage: Damage,
}

/// What the whole file holds, whatever the order of its lines.
#[derive(Default)]
struct Totals {
    headers: u64,
    footers: u64,
    items: u64,
    items_in_footers: u64,
}

impl<R: Read> Reader<R> {
    /// Reads the first line, which is the header unless the lines were reordered.
    pub fn new(input: R) -> Result<Self, ReadError> {
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let mut reader = Self {
            input: BufReader::new(decoded),
            header: ExportHeader::default(),
            written: None,
            has_agent_export: false,
            first_item: None,
            line: Vec::new(),
            line_number: 0,
            last_good_line: 0,
            awaits_footer: false,
            has_ended: false,
            totals: Totals::default(),
            damage: Damage::default(),
        };
        if !reader.next_line()? {
            return Err(ReadError::NotAnExport("it is empty"));
        }
        if let Some(refusal) = compression::refusal(&reader.line) {
            return Err(ReadError::Compressed(refusal));
        }
        let is_foreign =
            |record: &Record| matches!(record, Record::Header(header) if header.format != FORMAT);
        match reader.parse() {
            Ok(Some(record)) if !is_foreign(&record) => {
                reader.first_item = reader.accept(record)?;
                Ok(reader)
            }
            _ => Err(ReadError::NotAnExport(what_else(reader.line.trim_ascii()))),
        }
    }

    /// One header for all the exports that were read so far.
    pub fn header(&self) -> &ExportHeader {
        &self.header
    }

    /// When the export that holds the latest item was written.
    pub fn written(&self) -> Option<Timestamp> {
        self.written
    }

    /// Whether an agent wrote any of the exports that were read so far.
    pub fn has_agent_export(&self) -> bool {
        self.has_agent_export
    }

    /// What was wrong with the file, once it has been read to its end.
    pub fn damage(&self) -> Option<&Damage> {
        (self.damage != Damage::default()).then_some(&self.damage)
    }

    /// Moves to the next line that is not blank. Of one that is too long, only the start is kept.
    fn next_line(&mut self) -> io::Result<bool> {
        loop {
            self.line.clear();
            let limit = MAX_LINE_BYTES as u64 + 1;
            if self.input.by_ref().take(limit).read_until(b'\n', &mut self.line)? == 0 {
                return Ok(false);
            }
            self.line_number += 1;
            if self.line.len() > MAX_LINE_BYTES && !self.line.ends_with(b"\n") {
                self.input.skip_until(b'\n')?;
            }
            if !self.line.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }

    fn parse(&self) -> Result<Option<Record>, String> {
        if self.line.len() > MAX_LINE_BYTES {
            return Err(format!("longer than {} MiB", MAX_LINE_BYTES >> 20));
        }
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
        match serde_json::from_slice::<ExportRecord>(line) {
            Ok(record) => Ok(record.record),
            Err(error) => {
                let why = error.to_string().replace("at line 1 column", "at column");
                Err(crate::words::shorten(&why, 200))
            }
        }
    }

    fn note_missing_footer(&mut self) {
        if std::mem::take(&mut self.awaits_footer) {
            self.damage.cut_off_after.get_or_insert(self.last_good_line);
        }
    }

    /// Accounts for a record, and returns it if it is an item.
    fn accept(&mut self, record: Record) -> Result<Option<Item>, ReadError> {
        let is_footer = matches!(record, Record::Footer(_));
        let item = match record {
            Record::Incident(mut incident) => {
                incident.upgrade();
                Some(Item::Incident(incident.into()))
            }
            Record::Event(mut event) => {
                event.upgrade();
                Some(Item::Event(event.into()))
            }
            Record::Header(header) => {
                self.accept_header(header)?;
                None
            }
            Record::Footer(footer) => {
                let counted = footer.events.saturating_add(footer.incidents);
                self.totals.items_in_footers = self.totals.items_in_footers.saturating_add(counted);
                self.totals.footers += 1;
                None
            }
        };
        self.totals.items += u64::from(item.is_some());
        self.awaits_footer = !is_footer;
        self.last_good_line = self.line_number;
        Ok(item)
    }

    fn accept_header(&mut self, header: ExportHeader) -> Result<(), ReadError> {
        if header.version > VERSION {
            return Err(ReadError::Newer(header.version));
        }
        self.note_missing_footer();
        self.written = header.time;
        self.has_agent_export |= !header.node.is_empty();
        self.damage.inherited |= header.damaged;
        self.header = match self.totals.headers {
            0 => header,
            _ => joined(std::mem::take(&mut self.header), header),
        };
        self.totals.headers += 1;
        Ok(())
    }

    fn next_item(&mut self) -> Result<Option<Item>, ReadError> {
        if let Some(item) = self.first_item.take() {
            return Ok(Some(item));
        }
        if self.has_ended {
            return Ok(None);
        }
        while self.next_line()? {
            match self.parse() {
                Ok(Some(record)) => {
                    if let Some(item) = self.accept(record)? {
                        return Ok(Some(item));
                    }
                }
                // A kind of record from a later release.
                Ok(None) => self.last_good_line = self.line_number,
                // Half a line at the end is the cut itself, which the missing footer reports.
                Err(_) if self.awaits_footer && self.input.fill_buf()?.is_empty() => break,
                Err(why) => {
                    self.damage.bad_lines += 1;
                    self.damage.first_bad_line.get_or_insert((self.line_number, why));
                }
            }
        }
        self.has_ended = true;
        self.finish().map(|()| None)
    }

    fn finish(&mut self) -> Result<(), ReadError> {
        let Totals { headers, footers, items, items_in_footers } = self.totals;
        if headers == 0 {
            return Err(ReadError::NotAnExport("it has no header line"));
        }
        self.note_missing_footer();
        self.damage.missing = items_in_footers.saturating_sub(items);
        // A footer that is only out of place is no cut.
        if footers >= headers && items <= items_in_footers {
            self.damage.cut_off_after = None;
        }
        Ok(())
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Item, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_item().transpose()
    }
}

/// Guesses what a file is from its first line, so that the error can say what to do.
fn what_else(line: &[u8]) -> &'static str {
    match line {
        [b'#', b' ', ..] | [b'<', ..] => {
            "it looks like Markdown or HTML; only `export --format json` can be read back"
        }
        b"{" => "it is indented; `jq -c . FILE` puts each record back on one line",
        [b'[', ..] => "it is a JSON array; `jq -c '.[]' FILE` puts each record back on one line",
        [b'`', ..] => "it is in a Markdown code fence; take that off",
        _ if line.contains(&b'\r') => "its lines end in CR alone; `tr '\\r' '\\n'` mends that",
        [.., b'}'] if line.starts_with(b"{\"header\"") => "its header is malformed",
        [b'{', .., b'}'] => {
            "its first line is no header; write one with `export --format json`, not `-o json`"
        }
        [b'{', ..] => "its first line is cut off",
        [_, 0, ..] | [0, ..] => "it looks like UTF-16 without a byte order mark; save it as UTF-8",
        _ => "its first line is not JSON",
    }
}
