//! Small pieces of English that many sentences share.

use std::{collections::BTreeMap, fmt::Display};

pub(crate) use probelight_proto::names::{count, endpoint};
use probelight_proto::{Timestamp, v1::ObjectRef};

use crate::text::{Line, Text, shown_of};

/// "once", "3 times".
pub(crate) fn times(number: u64) -> String {
    match number {
        1 => "once".into(),
        2 => "twice".into(),
        _ => format!("{number} times"),
    }
}

/// "a", "a and b", "a, b and c"; past five, "a, b, c, d and 9 more".
pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().collect();
    counted_list(&items, items.len())
}

/// The same for `count` items, of which it reads only those that it shows.
pub(crate) fn counted_list(items: impl IntoIterator<Item = impl Display>, count: usize) -> String {
    let shown = shown_of(count);
    let mut items: Vec<_> = items.into_iter().take(shown).map(|item| item.to_string()).collect();
    if shown < count {
        items.push(format!("{} more", count - shown));
    }
    match items.split_last() {
        None => String::new(),
        Some((only, [])) => only.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
    }
}

/// "deployment/cart", as kubectl takes it.
pub(crate) fn object(object: &ObjectRef) -> String {
    format!("{}/{}", object.kind.to_lowercase(), object.name)
}

/// "app=cart,tier=web", as `kubectl -l` takes it.
pub(crate) fn selector(labels: &BTreeMap<String, String>) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// The same words, fit to open a sentence.
pub(crate) fn capitalized(words: &str) -> String {
    let mut letters = words.chars();
    letters.next().map(|first| first.to_uppercase().chain(letters).collect()).unwrap_or_default()
}

/// A line of evidence about one moment.
pub(crate) fn at(time: Timestamp, text: impl Into<Text>) -> Line {
    Line { time: Some(time), ..fact(text) }
}

/// A line of evidence that has no time.
pub(crate) fn fact(text: impl Into<Text>) -> Line {
    Line { text: text.into(), ..Line::default() }
}

/// What stands between two marks, or after the first if the second does not come.
pub(crate) fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    text.split_once(before)?.1.split(after).next()
}

/// A clause that quotes an error which no rule knows. Go puts the cause last, behind what wraps it.
pub(crate) fn saying(who: &str, error: &str) -> String {
    const MOST_LETTERS: usize = 240;
    let mut starts = [0].into_iter().chain(error.match_indices(": ").map(|(at, _)| at + 2));
    let fitting = starts.find(|start| error[*start..].chars().count() <= MOST_LETTERS);
    match fitting.map(|start| error[start..].trim().trim_end_matches('.')) {
        None | Some("") => String::new(),
        Some(cause) => format!(": {who} says \"{cause}\""),
    }
}

/// For comparing texts that may differ in a time, a count or an ID.
pub(crate) fn without_digits(text: &str) -> String {
    text.replace(|it: char| it.is_ascii_digit(), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_is_cut_short_and_says_by_how_much() {
        assert_eq!(list(1..=1), "1");
        assert_eq!(list(1..=3), "1, 2 and 3");
        assert_eq!(list(1..=40), "1, 2, 3, 4 and 36 more");
    }
}
