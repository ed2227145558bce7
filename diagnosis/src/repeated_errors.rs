//! The errors that a log has again and again.

use std::collections::HashMap;

use crate::{prelude::*, rules::log_line};

/// One that comes less often may be a single mishap.
const FEWEST: usize = 3;
const MOST_SHOWN: usize = 3;

#[derive(Debug, PartialEq)]
pub struct RepeatedError {
    /// Its latest line.
    pub line: String,
    pub count: usize,
    pub first: Timestamp,
    pub last: Timestamp,
}

/// The most frequent first. The lines are in the order of their times.
pub fn find<'a>(lines: impl IntoIterator<Item = (Timestamp, &'a str)>) -> Vec<RepeatedError> {
    let mut by_shape = HashMap::<_, RepeatedError>::new();
    for (at, line) in lines.into_iter().filter(|(_, line)| is_error(line)) {
        let new = RepeatedError { line: String::new(), count: 0, first: at, last: at };
        let error = by_shape.entry(log_line::shape(line)).or_insert(new);
        (error.line, error.count, error.last) = (line.into(), error.count + 1, at);
    }
    let mut errors: Vec<_> = by_shape.into_values().filter(|error| error.count >= FEWEST).collect();
    errors.sort_by(|a, b| (b.count, a.first, &a.line).cmp(&(a.count, b.first, &b.line)));
    errors.truncate(MOST_SHOWN);
    errors
}

/// Whether these lines tell of the same error, whatever their times, numbers and IDs.
pub fn are_alike(one: &str, other: &str) -> bool {
    log_line::shape(one) == log_line::shape(other)
}

fn is_error(line: &str) -> bool {
    // A line of an access log has its status after the quoted request.
    let status = line.split_once(" HTTP/").and_then(|(_, rest)| rest.split_whitespace().nth(1));
    match status.and_then(|status| status.parse::<u32>().ok()) {
        Some(status) => (500..600).contains(&status),
        None => log_line::is_grave(line) || line.contains(" is forbidden: User "),
    }
}

#[cfg(test)]
#[test]
fn errors_are_counted_whatever_their_numbers_and_the_rest_is_left_out() {
    let lines = (0..4).flat_map(|second| {
        [
            format!("ERROR order {second}7 failed: column \"tax\" does not exist"),
            format!("10.0.0.{second} - - \"GET /errors HTTP/1.1\" 200 12"),
            format!("INFO served request {second}, 0 errors"),
            if second == 2 {
                "ERROR lost a packet"
            } else {
                "10.0.0.1 - - \"GET /cart HTTP/1.1\" 502 0"
            }
            .into(),
        ]
        .map(|line| (Timestamp::from_secs(second), line))
    });
    let lines: Vec<_> = lines.collect();
    let found = find(lines.iter().map(|(at, line)| (*at, line.as_str())));
    let told: Vec<_> =
        found.iter().map(|error| (error.count, error.first.seconds, &error.line[..14])).collect();
    assert_eq!(told, [(4, 0, "ERROR order 37"), (3, 0, "10.0.0.1 - - \"")]);
}
