//! Protobuf's two time types, with ordering, arithmetic and their JSON forms.

use std::{
    fmt,
    ops::{Add, Neg, Sub},
    str::FromStr,
    time::SystemTime,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// `google.protobuf.Timestamp`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
pub struct Timestamp {
    /// Seconds since 1970 in UTC.
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    /// Nanoseconds after them.
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

/// `google.protobuf.Duration`. It may be negative.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
pub struct Duration {
    /// Whole seconds.
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    /// Nanoseconds more, with the same sign.
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

const fn saturate(seconds: i128) -> i64 {
    if seconds > i64::MAX as i128 {
        i64::MAX
    } else if seconds < i64::MIN as i128 {
        i64::MIN
    } else {
        seconds as i64
    }
}

impl Timestamp {
    /// The system's clock.
    pub fn now() -> Self {
        let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
        Self::default() + Duration::from(since_epoch.unwrap_or_default())
    }

    /// From nanoseconds since 1970.
    pub const fn from_nanos(nanos: i128) -> Self {
        Self {
            seconds: saturate(nanos.div_euclid(NANOS_PER_SECOND)),
            nanos: nanos.rem_euclid(NANOS_PER_SECOND) as i32,
        }
    }

    /// From seconds since 1970.
    pub const fn from_secs(seconds: i64) -> Self {
        Self { seconds, nanos: 0 }
    }

    /// Nanoseconds since 1970.
    pub const fn as_nanos(self) -> i128 {
        self.seconds as i128 * NANOS_PER_SECOND + self.nanos as i128
    }

    /// For formatting. A time outside the calendar becomes the nearest one inside.
    pub fn to_jiff(self) -> jiff::Timestamp {
        let (min, max) = (jiff::Timestamp::MIN, jiff::Timestamp::MAX);
        let nanos = self.as_nanos().clamp(min.as_nanosecond(), max.as_nanosecond());
        jiff::Timestamp::from_nanosecond(nanos).unwrap_or(max)
    }
}

impl Duration {
    /// No time at all.
    pub const ZERO: Self = Self::from_secs(0);

    /// From nanoseconds.
    pub const fn from_nanos(nanos: i128) -> Self {
        Self {
            seconds: saturate(nanos / NANOS_PER_SECOND),
            nanos: (nanos % NANOS_PER_SECOND) as i32,
        }
    }

    /// From milliseconds.
    pub const fn from_millis(millis: i64) -> Self {
        Self::from_nanos(millis as i128 * 1_000_000)
    }

    /// From seconds.
    pub const fn from_secs(seconds: i64) -> Self {
        Self { seconds, nanos: 0 }
    }

    /// In nanoseconds.
    pub const fn as_nanos(self) -> i128 {
        self.seconds as i128 * NANOS_PER_SECOND + self.nanos as i128
    }

    /// In seconds.
    pub fn as_secs_f64(self) -> f64 {
        self.seconds as f64 + f64::from(self.nanos) / 1e9
    }

    /// Reads a flag's value, which must lie between two such values.
    pub fn parse_between(
        text: &str,
        least: &str,
        most: &str,
    ) -> Result<std::time::Duration, String> {
        let [read, low, high] = [text, least, most].map(|text| text.parse::<Self>().ok());
        let read = read.filter(|_| (low..=high).contains(&read));
        let read = read.map(|read| std::time::Duration::from_nanos(read.as_nanos() as u64));
        read.ok_or(format!("expected a duration from {least} to {most}, such as 90s, 1h30m or 30d"))
    }

    /// Half of it.
    pub const fn half(self) -> Self {
        Self::from_nanos(self.as_nanos() / 2)
    }

    /// Without its sign.
    pub const fn abs(self) -> Self {
        Self::from_nanos(self.as_nanos().abs())
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(time: jiff::Timestamp) -> Self {
        Self::from_nanos(time.as_nanosecond())
    }
}

impl From<std::time::Duration> for Duration {
    fn from(duration: std::time::Duration) -> Self {
        Self::from_nanos(duration.as_nanos() as i128)
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident: $left:ty, $right:ty => $output:ident;)*) => {$(
        impl $trait<$right> for $left {
            type Output = $output;

            fn $method(self, other: $right) -> $output {
                $output::from_nanos(self.as_nanos().$method(other.as_nanos()))
            }
        }
    )*};
}

arithmetic! {
    Add add: Timestamp, Duration => Timestamp;
    Sub sub: Timestamp, Duration => Timestamp;
    Sub sub: Timestamp, Timestamp => Duration;
    Add add: Duration, Duration => Duration;
    Sub sub: Duration, Duration => Duration;
}

impl Neg for Duration {
    type Output = Self;

    fn neg(self) -> Self {
        Self::ZERO - self
    }
}

/// RFC 3339, in UTC.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = fraction_digits(self.nanos.unsigned_abs());
        write!(f, "{:.digits$}", self.to_jiff())
    }
}

/// For people: "0.2 ms", "1.0 s", "9 minutes".
impl Duration {
    /// Cut to the unit in which it is shown, for a lower bound that rounding must not raise.
    pub fn rounded_down(self) -> Self {
        let unit = match self.seconds {
            ..120 => 1,
            120..7_200 => 60,
            7_200..172_800 => 3_600,
            _ => 86_400,
        };
        Self::from_secs(self.seconds - self.seconds % unit)
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.as_secs_f64();
        match seconds.abs() {
            0.0 => write!(f, "0 s"),
            ..0.000_05 => write!(f, "{:.2} ms", seconds * 1e3),
            ..0.01 => write!(f, "{:.1} ms", seconds * 1e3),
            ..0.1 => write!(f, "{:.0} ms", seconds * 1e3),
            ..0.995 => write!(f, "{seconds:.2} s"),
            ..10.0 => write!(f, "{seconds:.1} s"),
            ..120.0 => write!(f, "{seconds:.0} s"),
            ..7_200.0 => write!(f, "{:.0} minutes", seconds / 60.0),
            ..172_800.0 => write!(f, "{:.0} hours", seconds / 3_600.0),
            _ => write!(f, "{:.0} days", seconds / 86_400.0),
        }
    }
}

impl FromStr for Timestamp {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<jiff::Timestamp>().map(Self::from)
    }
}

/// As flags take it: "90s", "1h30m", "2d".
impl FromStr for Duration {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let days_of_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
        Ok(Self::from_nanos(text.parse::<jiff::Span>()?.to_duration(days_of_24_hours)?.as_nanos()))
    }
}

/// The JSON mapping writes 0, 3, 6 or 9 digits.
fn fraction_digits(nanos: u32) -> usize {
    match nanos {
        0 => 0,
        _ if nanos.is_multiple_of(1_000_000) => 3,
        _ if nanos.is_multiple_of(1_000) => 6,
        _ => 9,
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let sign = if self.as_nanos() < 0 { "-" } else { "" };
        let Self { seconds, nanos } = self.abs();
        match fraction_digits(nanos.unsigned_abs()) {
            0 => serializer.collect_str(&format_args!("{sign}{seconds}s")),
            digits => {
                let fraction = format!("{nanos:09}");
                serializer.collect_str(&format_args!("{sign}{seconds}.{}s", &fraction[..digits]))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let duration: jiff::SignedDuration =
            String::deserialize(deserializer)?.parse().map_err(D::Error::custom)?;
        Ok(Self::from_nanos(duration.as_nanos()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_the_proto3_json_form_and_come_back() {
        for (nanos, json) in [
            (0, r#""0s""#),
            (1_500_000_000, r#""1.500s""#),
            (-200_000, r#""-0.000200s""#),
            (7_200_000_000_001, r#""7200.000000001s""#),
        ] {
            let duration = Duration::from_nanos(nanos);
            assert_eq!(serde_json::to_string(&duration).unwrap(), json);
            assert_eq!(serde_json::from_str::<Duration>(json).unwrap(), duration);
        }
    }

    #[test]
    fn timestamps_are_written_in_utc_and_read_in_any_zone() {
        let time: Timestamp = serde_json::from_str(r#""2026-01-02T04:04:05.5+01:00""#).unwrap();
        assert_eq!(serde_json::to_string(&time).unwrap(), r#""2026-01-02T03:04:05.500Z""#);
    }

    #[test]
    fn arithmetic_saturates_on_absurd_values() {
        let far = Timestamp { seconds: i64::MAX, nanos: i32::MAX };
        assert_eq!((far + Duration::from_secs(i64::MAX)).seconds, i64::MAX);
        assert!(far.to_string().starts_with("9999-"));
    }

    #[test]
    fn durations_read_as_people_say_them() {
        let said = [200_000, 920_000_000, 1_000_300_000, 540_000_000_000]
            .map(|nanos| Duration::from_nanos(nanos).to_string());
        assert_eq!(said, ["0.2 ms", "0.92 s", "1.0 s", "9 minutes"]);
    }
}
