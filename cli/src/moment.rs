//! The values of `--since` and `--until`.

use std::str::FromStr;

use jiff::{civil::DateTime, tz::TimeZone};
use probelight_proto::{Duration, Timestamp};

/// A time, or an age that becomes one once the present is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Ago(Duration),
    At(Timestamp),
}

impl Moment {
    pub fn resolve(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Ago(age) => now - age,
            Self::At(time) => time,
        }
    }
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A time with no zone is in UTC, as are all that probelight prints.
        let in_utc = || {
            let time: DateTime = text.trim_end_matches(" UTC").parse().ok()?;
            TimeZone::UTC.to_timestamp(time).ok()
        };
        match (text.parse::<jiff::Timestamp>().ok().or_else(in_utc), text.parse::<Duration>().ok())
        {
            (Some(time), _) => Ok(Self::At(time.into())),
            // jiff would read "14:00:00" as fourteen hours.
            (None, Some(age)) if !text.contains(':') => Ok(Self::Ago(age.abs())),
            _ => Err("give an age such as 90s, 10m or 2d, or a time such as 2026-03-01T14:00:00Z"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_and_times_are_read_as_kubectl_and_our_own_output_write_them() {
        let now: Timestamp = "2026-03-03T00:00:00Z".parse().unwrap();
        for (text, time) in [
            ("90s", "2026-03-02T23:58:30Z"),
            ("1h30m", "2026-03-02T22:30:00Z"),
            ("2d", "2026-03-01T00:00:00Z"),
            ("2026-03-01T15:00:00+01:00", "2026-03-01T14:00:00Z"),
            ("2026-03-01 14:00:00 UTC", "2026-03-01T14:00:00Z"),
            ("2026-03-01", "2026-03-01T00:00:00Z"),
        ] {
            assert_eq!(text.parse::<Moment>().unwrap().resolve(now).to_string(), time, "{text}");
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for text in ["10", "14:00:00", "01/02/2026", "yesterday", ""] {
            assert!(text.parse::<Moment>().is_err(), "{text}");
        }
    }
}
