//! What an HTTP sink's answer means. No I/O and no clock.

use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use probelight_proto::{Duration, Timestamp};
use serde::Deserialize;

use super::{
    failure::{Failure, Fault},
    otlp,
};

/// Slack's longest is `missing_text_or_fallback_or_attachments`.
const MAX_SLACK_WORD_BYTES: usize = 48;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Json,
    Slack,
    Otlp,
}

pub(super) struct Answer {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    /// Its start, if [`Format::reads_body`].
    pub(super) body: Vec<u8>,
}

impl Format {
    pub(super) fn reads_body(self, status: StatusCode) -> bool {
        match self {
            Self::Json => false,
            Self::Slack => !status.is_success(),
            Self::Otlp => status.is_success(),
        }
    }
}

impl Answer {
    /// A webhook's URL is its password, so no error holds any of `url`, nor any free text of the body.
    pub(super) fn judge(&self, format: Format, url: &str, now: Timestamp) -> Result<(), Failure> {
        let mut error = format!("it answered {}", self.status);
        if self.status.is_success() {
            let is_rejected = format == Format::Otlp && otlp::is_rejected(&self.body);
            let refusal = Fault::Refused.saying(error + ", and rejected the record");
            return if is_rejected { Err(refusal) } else { Ok(()) };
        }
        if format == Format::Slack
            && let Some(word) = self.slack_word().filter(|word| !url.contains(word))
        {
            error += &format!(": {word}");
        }
        let retry_after = self.retry_after(now);
        let fault = match self.status.as_u16() {
            // A wrong URL or credential, or a sink that is overloaded or away.
            300..400 | 401 | 403 | 404 | 410 | 429 | 502..=504 => Fault::Sink { retry_after },
            400 | 413 | 422 => Fault::Refused,
            // OTLP forbids another try after any other status.
            _ if format == Format::Otlp => Fault::Refused,
            _ if retry_after.is_some() => Fault::Sink { retry_after },
            _ => Fault::Unclear,
        };
        Err(fault.saying(error))
    }

    /// The header holds a number of seconds or a date.
    fn retry_after(&self, now: Timestamp) -> Option<Duration> {
        let value = self.headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
        if let Ok(seconds) = value.parse::<u64>() {
            return Some(Duration::from_secs(seconds.try_into().unwrap_or(i64::MAX)));
        }
        let date = httpdate::parse_http_date(value).ok()?;
        let since_1970 = date.duration_since(std::time::UNIX_EPOCH).ok()?;
        Some(Timestamp::default() + since_1970.into() - now)
    }

    /// Slack's whole body is a word such as `channel_is_archived`.
    fn slack_word(&self) -> Option<&str> {
        let word = str::from_utf8(&self.body).ok()?.trim();
        let is_word = word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        (is_word && word.contains('_') && word.len() <= MAX_SLACK_WORD_BYTES).then_some(word)
    }
}

#[cfg(test)]
mod tests {
    use super::{Format::*, *};

    fn judge(format: Format, status: u16, retry_after: &str, body: &[u8]) -> Option<Failure> {
        let headers = HeaderMap::from_iter([(RETRY_AFTER, retry_after.parse().unwrap())]);
        let answer = Answer { status: status.try_into().unwrap(), headers, body: body.into() };
        let now = "2027-01-15T08:00:00Z".parse().unwrap();
        answer.judge(format, "https://example.com/secret_path", now).err()
    }

    #[test]
    fn each_status_is_the_messages_fault_or_the_sinks() {
        let fault = |format, status| judge(format, status, "", b"").map(|failure| failure.fault);
        for format in [Json, Slack, Otlp] {
            assert_eq!(fault(format, 204), None);
            for status in [301, 401, 403, 404, 410, 429, 502, 503, 504] {
                assert_eq!(fault(format, status), Some(Fault::SINK), "{format:?} {status}");
            }
            for status in [400, 413] {
                assert_eq!(fault(format, status), Some(Fault::Refused), "{format:?} {status}");
            }
        }
        assert_eq!(
            [fault(Json, 500), fault(Otlp, 500)],
            [Fault::Unclear, Fault::Refused].map(Some)
        );
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        for (value, seconds) in [
            ("120", Some(120)),
            ("Fri, 15 Jan 2027 08:05:00 GMT", Some(300)),
            ("Fri Jan 15 08:05:00 2027", Some(300)),
            ("18446744073709551615", Some(i64::MAX)),
            ("-5", None),
            ("soon", None),
        ] {
            let expected = Fault::Sink { retry_after: seconds.map(Duration::from_secs) };
            assert_eq!(judge(Json, 503, value, b"").unwrap().fault, expected, "{value}");
        }
    }

    #[test]
    fn of_a_body_only_slacks_error_word_is_shown() {
        let error = |format, body: &str| judge(format, 410, "", body.as_bytes()).unwrap().error;
        assert_eq!(error(Slack, "no_service\n"), "it answered 410 Gone: no_service");
        for (format, body) in [(Json, "no_service"), (Slack, "secret_path"), (Slack, "a_b <c>")] {
            assert_eq!(error(format, body), "it answered 410 Gone");
        }
    }

    #[test]
    fn a_collectors_warning_is_no_rejection() {
        let warning = [0x0a, 0x03, 0x12, 0x01, b'w'];
        assert_eq!(judge(Otlp, 200, "", &warning), None);
        assert_eq!(judge(Otlp, 200, "", b"{}"), None);
        assert_eq!(judge(Otlp, 200, "", &[0x0a, 0x02, 0x08, 0x01]).unwrap().fault, Fault::Refused);
    }
}
