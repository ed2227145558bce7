//! YAML and JSON documents, and the line that each of their fields is on.

use std::{cell::OnceCell, collections::HashMap, fmt, ops::Range, path::Path, rc::Rc, sync::Arc};

use anyhow::anyhow;
use probelight_report::{safe, words};
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use crate::output::HINT;

/// A longer line is not quoted, so that no finding costs more than this.
const MAX_QUOTED_BYTES: usize = 1_000;
/// How many parser events a document's aliases may replay for each byte of its text. kubectl lets
/// aliases add a hundred times the document's own nodes, and a node takes several bytes.
const REPLAYS_PER_BYTE: usize = 16;
/// The same for the bytes of the scalars that they replay.
const SCALAR_BYTES_PER_BYTE: usize = 1_000;
/// Such documents are the most costly for their size, so a file is given up after this many.
const MAX_TOO_LARGE: usize = 3;

struct Document {
    file: Arc<Path>,
    text: String,
    lines_before: usize,
    /// Made only for a document that has a finding.
    layout: OnceCell<Layout>,
}

/// All that takes a pass over a document, so that each finding costs only a look-up.
struct Layout {
    fields: Fields,
    /// Where each line is in the text.
    lines: Vec<Range<usize>>,
    /// The number of the first line that is neither blank nor a comment.
    first_line: usize,
    template: Option<String>,
}

impl Layout {
    fn of(text: &str) -> Self {
        let mut start = 0;
        let range = |line: &str| {
            let range = start..start + line.len();
            start = range.end + 1;
            range
        };
        let lines = text.split('\n').map(range).collect();
        let is_content = |line: &str| !line.trim().is_empty() && !line.trim().starts_with('#');
        let template = text.lines().take(3).find_map(|line| line.strip_prefix("# Source: "));
        // Whatever is in a document of one line is on that line.
        let has_many_lines = text.trim().contains('\n');
        Self {
            fields: if has_many_lines { yaml(text).unwrap_or_default() } else { Fields::default() },
            lines,
            first_line: text.lines().position(is_content).unwrap_or(0) + 1,
            template: template.map(|path| words::shorten(path, MAX_QUOTED_BYTES)),
        }
    }
}

/// A place in a document.
#[derive(Clone)]
pub struct Origin {
    document: Rc<Document>,
    /// A JSON pointer.
    path: String,
}

/// A line of a file.
pub struct Line {
    pub file: String,
    pub number: usize,
    /// Absent if it is very long.
    pub text: Option<String>,
    /// The template that `helm template` made the document from.
    pub template: Option<String>,
}

/// A document that is neither YAML nor JSON.
pub struct Unreadable<'a> {
    pub error: anyhow::Error,
    pub text: &'a str,
}

/// Each document on its own, so that one that is broken hides no other, and only one is in memory.
pub fn parse(file: &Path, text: &str, mut take: impl FnMut(Result<(Value, Origin), Unreadable>)) {
    // Files that were joined with `cat` have their byte order marks in the middle.
    let cleaned = text.contains('\u{feff}').then(|| text.replace('\u{feff}', ""));
    let file = Arc::from(file);
    let document = |text: &str, lines_before| Document {
        file: Arc::clone(&file),
        text: text.into(),
        lines_before,
        layout: OnceCell::new(),
    };
    let mut too_large = 0;
    for (lines_before, text) in split(cleaned.as_deref().unwrap_or(text)) {
        if too_large == MAX_TOO_LARGE {
            let (file, line) = (safe::plain(&file.to_string_lossy()), lines_before + 1);
            let error = anyhow!(
                "{file}:{line}: the rest is not read, since {too_large} documents were too large"
            );
            return take(Err(Unreadable { error, text: "" }));
        }
        match json_values(text) {
            Ok(values) => values.into_iter().for_each(|(value, lines, text)| {
                take(Ok((value, document(text, lines_before + lines).into())));
            }),
            Err(as_json) => {
                let document = document(text, lines_before);
                take(match yaml(text) {
                    Ok(value) => Ok((value, document.into())),
                    Err(as_yaml) => {
                        too_large += usize::from(is_too_large(&as_yaml));
                        Err(Unreadable { error: document.explain(&as_yaml, &as_json), text })
                    }
                });
            }
        }
    }
}

/// Cuts at YAML's document markers, which mean the same wherever they start a line.
fn split(text: &str) -> Vec<(usize, &str)> {
    let (mut pieces, mut start, mut first_line, mut at) = (Vec::new(), 0, 0, 0);
    for (number, line) in text.split_inclusive('\n').enumerate() {
        let rest = line.strip_prefix("---").or(line.strip_prefix("..."));
        let is_marker = rest.is_some_and(|it| it.is_empty() || it.starts_with(char::is_whitespace));
        if is_marker || line.starts_with("%YAML ") {
            pieces.push((first_line, &text[start..at]));
            (start, first_line) =
                if is_marker { (at + 3, number) } else { (at + line.len(), number + 1) };
        }
        at += line.len();
    }
    pieces.push((first_line, &text[start..]));
    pieces
}

/// One JSON value or several in a row, each with the lines before it and its text.
fn json_values(text: &str) -> serde_json::Result<Vec<(Value, usize, &str)>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut values, mut start, mut lines) = (Vec::new(), 0, 0);
    while let Some(value) = stream.next() {
        let value = value?;
        let piece = &text[start..stream.byte_offset()];
        values.push((value, lines, piece));
        (start, lines) = (stream.byte_offset(), lines + piece.matches('\n').count());
    }
    Ok(values)
}

/// As kubectl reads it: a repeated key takes its last value, and a list may be of any length.
fn yaml<T: DeserializeOwned>(text: &str) -> Result<T, serde_saphyr::Error> {
    let mut options = serde_saphyr::Options::default();
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.with_snippet = false;
    options.emit_comments = false;
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
    // The parser's own limits are the same for any size, so each of many small documents could
    // take as long as a large one.
    let replays = &mut options.alias_limits.max_total_replayed_events;
    *replays = (*replays).min(REPLAYS_PER_BYTE * text.len());
    if let Some(budget) = &mut options.budget {
        budget.max_nodes += text.len();
        budget.max_events += 2 * text.len();
        budget.max_total_scalar_bytes =
            text.len() + budget.max_total_scalar_bytes.min(SCALAR_BYTES_PER_BYTE * text.len());
        budget.max_depth = 128;
        budget.enforce_alias_anchor_ratio = false;
    }
    serde_saphyr::from_str_with_options(text, options)
}

fn is_too_large(error: &serde_saphyr::Error) -> bool {
    // Within an alias the parser keeps only the words of the first error.
    let message = error.to_string();
    ["budget breached", "alias replay", "alias expansion"].iter().any(|sign| message.contains(sign))
}

impl Document {
    fn explain(&self, as_yaml: &serde_saphyr::Error, as_json: &serde_json::Error) -> anyhow::Error {
        let start = self.text.trim_start();
        let is_json = start.starts_with(['{', '[']) && !start.starts_with("{{");
        let (line, why) = match as_yaml.location() {
            _ if is_json => (as_json.line(), format!("not valid JSON: {as_json}")),
            _ if is_too_large(as_yaml) => (1, "its YAML is nested too deeply, or its aliases expand to far more than its own size".into()),
            at => (at.map_or(1, |at| at.line() as usize), format!("not valid YAML: {as_yaml}")),
        };
        // The parsers count lines from the document's start.
        let why = safe::plain(why.split(" at line ").next().unwrap_or_default());
        let suspects = [
            ("```", "it is in a Markdown code fence: take that off"),
            ("\u{a0}", "it has no-break spaces, as text from a web page may: make them plain ones"),
            (
                "{{",
                "if it is a template, render it first: helm template CHART | probelight check -",
            ),
        ];
        let suspect = suspects.iter().find(|(sign, _)| self.text.contains(sign));
        let hint = suspect.map_or(String::new(), |(_, advice)| format!("{HINT}{advice}"));
        anyhow!(
            "{}:{}: {why}{hint}",
            safe::plain(&self.file.to_string_lossy()),
            self.lines_before + line
        )
    }
}

impl From<Document> for Origin {
    fn from(document: Document) -> Self {
        Self { document: Rc::new(document), path: String::new() }
    }
}

impl Origin {
    /// The place further down.
    pub fn join(&self, path: &str) -> Self {
        Self { document: Rc::clone(&self.document), path: format!("{}/{path}", self.path) }
    }

    pub fn file(&self) -> Arc<Path> {
        Arc::clone(&self.document.file)
    }

    /// Its line or, if the field is absent, that of the nearest one above it.
    pub fn line(&self) -> Line {
        let Document { file, text, lines_before, layout } = &*self.document;
        let layout = layout.get_or_init(|| Layout::of(text));
        let (mut number, mut fields) = (layout.first_line, &layout.fields);
        for step in self.path.split('/').skip(1) {
            let Some((line, below)) = fields.0.get(step) else { break };
            (number, fields) = (*line, below);
        }
        let range = layout.lines.get(number.saturating_sub(1));
        let quoted = range.filter(|range| range.len() <= MAX_QUOTED_BYTES);
        Line {
            file: file.display().to_string(),
            number: lines_before + number,
            text: quoted.map(|range| text[range.clone()].into()),
            template: layout.template.clone(),
        }
    }
}

/// The lines of a value's fields or items.
#[derive(Default)]
struct Fields(HashMap<String, (usize, Fields)>);

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Fields::default())
    }
}

macro_rules! scalars_have_no_fields {
    ($($method:ident($($value:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> de::Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    scalars_have_no_fields! {
        visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str),
        visit_bytes(&[u8]), visit_unit(), visit_none()
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.insert(self.0.len().to_string(), (item.defined.line() as usize, item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<Spanned<String>, Self>()? {
            self.0.insert(key.value, (key.defined.line() as usize, value));
        }
        Ok(self)
    }
}
