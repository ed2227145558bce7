//! The words of a message that stay the same each time a program fails in the same way.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

/// The number of a status or an error, which tells errors apart. It is the pattern's one group.
const STATUS: &str = concat!(
    r"((?:(?:status|code|errno)\W{1,4}\d{1,3}|(?:answered|returned|responded with|http|error)\W{1,3}[45]\d\d)",
    r"(?:$|[^\w.:/-]|[.:](?:\s|$)))",
);

/// What differs from run to run. Of those that match at one place, the first counts.
const VOLATILE: [&str; 8] = [
    // A UUID, whose parts may have no digit.
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
    // An IPv6 address.
    r"\b[0-9a-f]{1,4}(?:::?[0-9a-f]{1,4}){2,7}\b|\b[0-9a-f]{1,4}::[0-9a-f]{1,4}\b",
    // The names in a date.
    r"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun|am|pm)\b",
    // A duration or a size, whose unit goes with its number.
    r"\d+ ?(?:[nuµm]?s|(?:milli)?seconds?|minutes?|[kmg]i?b|bytes?)\b",
    // What Kubernetes appends to the name of a pod: it has no vowels.
    r"-(?:[bcdfghjklmnpqrstvwxz2456789]{8,10}-)?[bcdfghjklmnpqrstvwxz2456789]{5}\b",
    // A temporary file.
    r"\btmp\w{6,}",
    // Any other number or ID.
    r"[a-z0-9]*\d[a-z0-9]*",
    r"\b[a-f]{8,}\b",
];

static PATTERN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("{STATUS}|{}", VOLATILE.join("|"))).expect("it is valid"));

pub(super) fn of(message: &str) -> String {
    let lower = message.to_lowercase();
    let stable = PATTERN.replace_all(&lower, |found: &Captures| {
        format!("{} ", found.get(1).map_or("", |status| status.as_str()))
    });
    let words = stable.split(|letter: char| !letter.is_alphanumeric());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
