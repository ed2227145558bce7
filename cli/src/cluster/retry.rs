//! Whether to repeat a request that failed, and after how long.

use std::time::Duration;

use kube::core::response::StatusDetails;

const MAX_RETRIES: u32 = 4;
/// Doubles with each retry.
const FIRST_WAIT: Duration = Duration::from_millis(200);
/// For one request. Someone is waiting for the answer, and a longer `Retry-After` is an error to them.
const MAX_WAITED: Duration = Duration::from_secs(8);

/// The retries of one request.
#[derive(Default)]
pub(super) struct Retries {
    count: u32,
    waited: Duration,
}

impl Retries {
    /// `None` if the failure will last, or has lasted too long.
    pub(super) fn wait_after(&mut self, error: &kube::Error) -> Option<Duration> {
        let asked_seconds = match error {
            kube::Error::Api(status) if matches!(status.code, 429 | 500 | 502..=504) => {
                status.details.as_ref().map_or(0, |details| details.retry_after_seconds)
            }
            error if was_cut_off(error) => 0,
            _ => return None,
        };
        let wait = Duration::from_secs(asked_seconds.into()).max(FIRST_WAIT * (1 << self.count));
        self.count += 1;
        self.waited += wait;
        (self.count <= MAX_RETRIES && self.waited <= MAX_WAITED).then_some(wait)
    }
}

/// Whether a connection was made, and ended before the answer did.
fn was_cut_off(error: &kube::Error) -> bool {
    if let kube::Error::SerdeError(error) = error {
        return error.is_eof();
    }
    let outermost: &dyn std::error::Error = error;
    let mut causes = std::iter::successors(Some(outermost), |error| error.source());
    causes.any(|cause| cause.is::<hyper::Error>())
}

/// The details of a status which asks for this wait.
pub(super) fn after(seconds: u32) -> StatusDetails {
    let (name, group, kind, uid, causes) = Default::default();
    StatusDetails { name, group, kind, uid, causes, retry_after_seconds: seconds }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    /// In milliseconds, for a server that gives the same answer each time.
    fn waits(code: u16, retry_after: u32) -> Vec<u128> {
        let mut status = Status::failure("no", "").with_code(code);
        status.details = Some(after(retry_after));
        let (error, mut retries) = (kube::Error::Api(status.boxed()), Retries::default());
        std::iter::from_fn(|| retries.wait_after(&error)).map(|wait| wait.as_millis()).collect()
    }

    #[test]
    fn a_retry_never_comes_sooner_than_the_server_asked_and_the_waits_are_bounded() {
        assert_eq!(waits(500, 0), [200, 400, 800, 1_600]);
        assert_eq!(waits(429, 1), [1_000, 1_000, 1_000, 1_600]);
        assert_eq!(waits(504, 3), [3_000, 3_000]);
        assert!(waits(429, u32::MAX).is_empty());
        assert!([400, 401, 403, 404, 410].iter().all(|&code| waits(code, 1).is_empty()));
    }
}
