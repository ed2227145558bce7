//! YAML and JSON documents, and the line that each of their fields is on.

use std::{cell::OnceCell, collections::HashMap, fmt, path::Path, rc::Rc, sync::Arc};

use anyhow::anyhow;
use probelight_report::safe;
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use crate::output::HINT;

struct Document {
    file: Arc<Path>,
    text: String,
    lines_before: usize,
    /// Made only for a document that has a finding.
    fields: OnceCell<Fields>,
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
    pub text: String,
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
        fields: OnceCell::new(),
    };
    for (lines_before, text) in split(cleaned.as_deref().unwrap_or(text)) {
        match json_values(text) {
            Ok(values) => values.into_iter().for_each(|(value, lines, text)| {
                take(Ok((value, document(text, lines_before + lines).into())));
            }),
            Err(as_json) => {
                let document = document(text, lines_before);
                take(match yaml(text) {
                    Ok(value) => Ok((value, document.into())),
                    Err(as_yaml) => {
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
    if let Some(budget) = &mut options.budget {
        budget.max_nodes += text.len();
        budget.max_events += 2 * text.len();
        budget.max_total_scalar_bytes += text.len();
        budget.max_depth = 128;
        budget.enforce_alias_anchor_ratio = false;
    }
    serde_saphyr::from_str_with_options(text, options)
}

fn is_too_large(error: &serde_saphyr::Error) -> bool {
    // Within an alias the parser keeps only the words of the first error.
    let words = error.to_string();
    words.contains("budget breached")
        || words.contains("alias replay")
        || words.contains("alias expansion")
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
        let Document { file, text, lines_before, fields } = &*self.document;
        let mut fields = fields.get_or_init(|| yaml(text).unwrap_or_default());
        let is_content = |line: &str| !line.trim().is_empty() && !line.trim().starts_with('#');
        let mut number = text.lines().position(is_content).unwrap_or(0) + 1;
        for step in self.path.split('/').skip(1) {
            let Some((line, below)) = fields.0.get(step) else { break };
            (number, fields) = (*line, below);
        }
        let template = text.lines().take(3).find_map(|line| line.strip_prefix("# Source: "));
        Line {
            file: file.display().to_string(),
            number: lines_before + number,
            text: text.lines().nth(number.saturating_sub(1)).unwrap_or_default().into(),
            template: template.map(String::from),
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
