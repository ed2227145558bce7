//! What a rule says, before it is worded for an incident.
//!
//! A [`Text`] keeps the objects that it names apart from its words. It has no `Display`, so such a
//! name cannot slip into a plain string: it reaches an incident only through [`crate::mentions`],
//! which lists the object, so that a reader who may not see its namespace is not told it.

use probelight_proto::{
    Timestamp,
    v1::{FixKind, ObjectRef},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Part {
    Words(String),
    /// It may be in another namespace than the incident.
    Object(Box<ObjectRef>),
}

/// Part of a sentence, or several sentences.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Text(Vec<Part>);

/// Joins its arguments into a [`Text`]. A literal is a format string, and anything else is converted:
/// `text!["It waits for ", &service, " on port {port}."]`.
macro_rules! text {
    (@push $text:ident;) => {};
    (@push $text:ident; $words:literal $(, $($rest:tt)*)?) => {
        $text.push(std::fmt::format(format_args!($words)));
        text!(@push $text; $($($rest)*)?);
    };
    (@push $text:ident; $part:expr $(, $($rest:tt)*)?) => {
        $text.push($part);
        text!(@push $text; $($($rest)*)?);
    };
    ($($parts:tt)+) => {{
        let mut text = $crate::text::Text::default();
        text!(@push text; $($parts)+);
        text
    }};
}
pub(crate) use text;

impl Text {
    pub(crate) fn push(&mut self, more: impl Into<Self>) {
        for part in more.into().0 {
            match (self.0.last_mut(), part) {
                (Some(Part::Words(words)), Part::Words(more)) => words.push_str(&more),
                (_, part) => self.0.push(part),
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether its own words have these.
    pub(crate) fn mentions(&self, words: &str) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Words(own) if own.contains(words)))
    }

    pub(crate) fn parts(&self) -> &[Part] {
        &self.0
    }

    /// As [`crate::words::list`].
    pub(crate) fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let mut items: Vec<Self> = items.into_iter().map(Into::into).collect();
        let shown = shown_of(items.len());
        if shown < items.len() {
            let others = items.len() - shown;
            items.truncate(shown);
            items.push(text!["{others} more"]);
        }
        match items.pop() {
            None => Self::default(),
            Some(only) if items.is_empty() => only,
            Some(last) => text![Self::join(items, ", "), " and ", last],
        }
    }

    pub(crate) fn join(items: impl IntoIterator<Item = impl Into<Self>>, between: &str) -> Self {
        let mut joined = Self::default();
        for item in items {
            joined.push(if joined.is_empty() { "" } else { between });
            joined.push(item);
        }
        joined
    }
}

impl From<String> for Text {
    fn from(words: String) -> Self {
        Self(if words.is_empty() { Vec::new() } else { vec![Part::Words(words)] })
    }
}

impl From<&str> for Text {
    fn from(words: &str) -> Self {
        words.to_owned().into()
    }
}

impl From<&String> for Text {
    fn from(words: &String) -> Self {
        words.clone().into()
    }
}

impl From<&ObjectRef> for Text {
    fn from(object: &ObjectRef) -> Self {
        Self(vec![Part::Object(object.clone().into())])
    }
}

impl From<&Text> for Text {
    fn from(text: &Text) -> Self {
        text.clone()
    }
}

/// One line of evidence.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Line {
    /// Absent for a fact that has no time.
    pub(crate) time: Option<Timestamp>,
    pub(crate) text: Text,
    /// It quotes a path or a DNS name that the program asked for.
    pub(crate) quotes_program: bool,
}

/// A remedy or a next step.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Advice {
    pub(crate) summary: Text,
    pub(crate) command: Vec<String>,
    pub(crate) risk: String,
    pub(crate) kind: FixKind,
}

/// How many items of a list are named.
pub(crate) fn shown_of(count: usize) -> usize {
    if count > 5 { 4 } else { count }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mentions::Mentions;

    #[test]
    fn a_text_keeps_its_objects_through_lists_and_other_texts() {
        let services: Vec<_> = (1..=7)
            .map(|number| ObjectRef::new("Service", "bank", &format!("db{number}")))
            .collect();
        let (port, mut mentions) = (5432, Mentions::default());
        let words = mentions.word(&text!["It dials ", Text::list(&services), " on port {port}."]);
        assert_eq!(
            words,
            "It dials Service bank/db1, Service bank/db2, Service bank/db3, Service bank/db4 and 3 more on port 5432."
        );
        assert_eq!(mentions.0, services[..4]);
    }
}
