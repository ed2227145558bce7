//! The annotation that keeps known incidents from paging anyone.

use std::str::FromStr;

use probelight_proto::{Timestamp, v1::Cause};

pub const MUTE_ANNOTATION: &str = "probelight/mute";
const MAX_BYTES: usize = 1024;

/// The annotation's value, such as `oom-killed, app-exited/file-missing until 2027-01-15; all until ...`.
/// It is a protobuf message because the aggregator stores it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Mute {
    #[prost(message, repeated, tag = "1")]
    rules: Vec<Rule>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Rule {
    /// A code, `code/reason` or `all`.
    #[prost(string, tag = "1")]
    cause: String,
    #[prost(message, required, tag = "2")]
    until: Timestamp,
}

impl FromStr for Mute {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.len() > MAX_BYTES {
            return Err("it is longer than 1,024 bytes");
        }
        let mut rules = Vec::new();
        for rule in text.split([';', '\n']).filter(|rule| !rule.trim().is_empty()) {
            let words: Vec<_> =
                rule.split([' ', ',', '\t', '\r']).filter(|word| !word.is_empty()).collect();
            let [codes @ .., "until", end] = &words[..] else {
                return Err("it does not end in `until` and a date");
            };
            if codes.is_empty() {
                return Err("it names no cause before `until`");
            }
            let until = end.parse().or_else(|_| format!("{end}T00:00:00Z").parse());
            let until =
                until.map_err(|_| "its end is not like 2027-01-15 or 2027-01-15T08:00:00Z")?;
            rules.extend(codes.iter().map(|code| Rule { cause: code.to_string(), until }));
        }
        Ok(Self { rules })
    }
}

impl Mute {
    /// When the last rule for this cause ends, which may be in the past.
    pub fn until(&self, cause: &Cause) -> Option<Timestamp> {
        let covers = |name: &str| match name.split_once('/') {
            Some((code, reason)) => code == cause.code && reason == cause.reason,
            None => name == "all" || name == cause.code,
        };
        self.rules.iter().filter(|rule| covers(&rule.cause)).map(|rule| rule.until).max()
    }

    /// Whether all of its rules have ended.
    pub fn is_over(&self, now: Timestamp) -> bool {
        self.rules.iter().all(|rule| rule.until <= now)
    }

    /// Each code or `code/reason` that it names.
    pub fn causes(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| rule.cause.as_str()).filter(|name| *name != "all")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_has_its_own_causes_and_end() {
        let text = "oom-killed,app-exited/file-missing until 2027-01-15;\r\n all until 2027-01-02T09:00:00+01:00\n";
        let mute: Mute = text.parse().unwrap();
        let until = |code: &str, reason: &str| {
            let cause = Cause { code: code.into(), reason: reason.into(), ..Default::default() };
            mute.until(&cause).unwrap().to_string()
        };
        assert_eq!(until("oom-killed", ""), "2027-01-15T00:00:00Z");
        assert_eq!(until("app-exited", "file-missing"), "2027-01-15T00:00:00Z");
        assert_eq!(until("app-exited", "name-unknown"), "2027-01-02T08:00:00Z");
    }

    #[test]
    fn a_mute_with_no_end_or_no_cause_is_refused() {
        for text in ["true", "oom-killed", "until 2027-01-15", "all until Monday", "all until 2h"] {
            assert!(text.parse::<Mute>().is_err(), "{text}");
        }
    }
}
