//! Reads exports as people save them, and as far as they go.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Read},
};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use probelight_proto::v1::{Event, ExportHeader, ExportRecord, Incident, export_record::Record};

use super::{FORMAT, MAX_LINE_BYTES, VERSION};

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
        f.write_str(&parts.join("; "))
    }
}

/// Reads an export, or several joined end to end, in UTF-8 or (with a BOM) UTF-16.
///
/// Unreadable lines are skipped and counted: ask [`Reader::damage`] at the end.
pub struct Reader<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    header: ExportHeader,
    line: Vec<u8>,
    line_number: u64,
    last_good_line: u64,
    /// Records since the latest header; `None` after its footer.
    unaccounted: Option<u64>,
    damage: Damage,
}

impl<R: Read> Reader<R> {
    /// Reads the header.
    pub fn new(input: R) -> Result<Self, ReadError> {
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let mut reader = Self {
            input: BufReader::new(decoded),
            header: ExportHeader::default(),
            line: Vec::new(),
            line_number: 0,
            last_good_line: 0,
            unaccounted: Some(0),
            damage: Damage::default(),
        };
        if !reader.next_line()? {
            return Err(ReadError::NotAnExport("it is empty"));
        }
        match reader.parse() {
            Ok(Some(Record::Header(header))) if header.format == FORMAT => {
                reader.header = readable(header)?;
                reader.last_good_line = reader.line_number;
                Ok(reader)
            }
            _ => Err(ReadError::NotAnExport(what_else(reader.line.trim_ascii()))),
        }
    }

    /// The first header, with the latest time of all those read so far.
    pub fn header(&self) -> &ExportHeader {
        &self.header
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
        if self.unaccounted.take().is_some() {
            self.damage.cut_off_after.get_or_insert(self.last_good_line);
        }
    }

    fn next_item(&mut self) -> Result<Option<Item>, ReadError> {
        while self.next_line()? {
            let item = match self.parse() {
                Ok(Some(Record::Incident(incident))) => Some(Item::Incident(incident.into())),
                Ok(Some(Record::Event(event))) => Some(Item::Event(event.into())),
                Ok(Some(Record::Header(header))) => {
                    self.header.time = self.header.time.max(readable(header)?.time);
                    self.note_missing_footer();
                    self.unaccounted = Some(0);
                    None
                }
                Ok(Some(Record::Footer(footer))) => {
                    let promised = footer.events.saturating_add(footer.incidents);
                    let missing = promised.saturating_sub(self.unaccounted.take().unwrap_or(0));
                    self.damage.missing = self.damage.missing.saturating_add(missing);
                    None
                }
                // A kind of record from a later release.
                Ok(None) => None,
                // Half a line at the end is the cut itself, which the missing footer reports.
                Err(_) if self.unaccounted.is_some() && self.input.fill_buf()?.is_empty() => break,
                Err(why) => {
                    self.damage.bad_lines += 1;
                    self.damage.first_bad_line.get_or_insert((self.line_number, why));
                    continue;
                }
            };
            self.last_good_line = self.line_number;
            if item.is_some() {
                *self.unaccounted.get_or_insert(0) += 1;
                return Ok(item);
            }
        }
        self.note_missing_footer();
        Ok(None)
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Item, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_item().transpose()
    }
}

fn readable(header: ExportHeader) -> Result<ExportHeader, ReadError> {
    if header.version > VERSION { Err(ReadError::Newer(header.version)) } else { Ok(header) }
}

/// Guesses what a file is from its first line, so that the error can say what to do.
fn what_else(line: &[u8]) -> &'static str {
    match line {
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            "it is compressed; unpack it first"
        }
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
