//! Writes an export a line at a time.

use std::io::{self, Write};

use probelight_proto::v1::{
    Event, ExportFooter, ExportHeader, ExportRecord, Incident, export_record::Record,
};

use crate::safe;

/// Writes an export. Without [`Writer::finish`], readers take the file as cut off.
pub struct Writer<W> {
    out: W,
    footer: ExportFooter,
}

impl<W: Write> Writer<W> {
    /// Writes the header, which [`super::header`] makes.
    pub fn new(out: W, header: ExportHeader) -> io::Result<Self> {
        let mut writer = Self { out, footer: ExportFooter::default() };
        writer.write(Record::Header(header))?;
        Ok(writer)
    }

    /// Adds an incident.
    pub fn incident(&mut self, incident: Incident) -> io::Result<()> {
        self.footer.incidents += 1;
        self.write(Record::Incident(incident))
    }

    /// Adds an event.
    pub fn event(&mut self, event: Event) -> io::Result<()> {
        self.footer.events += 1;
        self.write(Record::Event(event))
    }

    /// Writes the footer and flushes.
    pub fn finish(mut self) -> io::Result<W> {
        self.write(Record::Footer(self.footer))?;
        self.out.flush()?;
        Ok(self.out)
    }

    fn write(&mut self, record: Record) -> io::Result<()> {
        let json = serde_json::to_string(&ExportRecord { record: Some(record) })?;
        writeln!(self.out, "{}", safe::json(&json))
    }
}
