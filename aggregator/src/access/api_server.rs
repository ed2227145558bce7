//! Sends TokenReviews and SubjectAccessReviews to the API server, at a limited rate.

use std::{fmt::Debug, sync::Mutex, time::Duration};

use kube::{Api, Resource, api::PostParams};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;
use tracing::warn;

use super::{Rate, lock};

/// For each role, so that none can lock out another.
const REVIEWS_PER_SECOND: u32 = 100;

const QUEUE_TIME: Duration = Duration::from_secs(10);
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);
/// Reviews pass through admission, where a webhook that matches everything can hang for 30 s.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(35);
/// After a failure nothing is asked for this long.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Agent,
    Viewer,
    /// A would-be viewer whose token is not known yet.
    Stranger,
}

/// How long a review is worth waiting for.
#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// It is asked only if that can be done at once.
    IfIdle,
    /// It waits for its turn, but not for a slow answer: there is something else to go by.
    Short,
    Long,
}

/// Why the API server gave no verdict.
#[derive(Clone, Debug, PartialEq)]
pub enum NoAnswer {
    /// It was not asked. A caller can bring this about, so it must not extend a token's life.
    Busy,
    /// It found fault with this one review, which says nothing of its health.
    Malformed,
    Away,
}

impl From<NoAnswer> for Status {
    fn from(why: NoAnswer) -> Self {
        match why {
            NoAnswer::Busy => {
                Self::unavailable("too many reviews wait for the API server; try again")
            }
            NoAnswer::Malformed => {
                Self::invalid_argument("the API server cannot review this token or namespace")
            }
            NoAnswer::Away => {
                Self::unavailable("the API server gives no review, and there is none from earlier")
            }
        }
    }
}

pub struct ApiServer {
    client: kube::Client,
    /// By role.
    rates: [Mutex<Rate>; 3],
    failed_at: Mutex<Option<Instant>>,
}

impl ApiServer {
    pub fn new(client: kube::Client) -> Self {
        let rate = || Mutex::new(Rate::new(REVIEWS_PER_SECOND, REVIEWS_PER_SECOND));
        Self { client, rates: [rate(), rate(), rate()], failed_at: Mutex::default() }
    }

    pub async fn review<K>(&self, review: &K, role: Role, urgency: Urgency) -> Result<K, NoAnswer>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
    {
        self.check_pause()?;
        let rate = &self.rates[role as usize];
        let (queue_time, call_time) = match urgency {
            Urgency::IfIdle => (Duration::ZERO, SHORT_TIMEOUT),
            Urgency::Short => (QUEUE_TIME, SHORT_TIMEOUT),
            Urgency::Long => (QUEUE_TIME, LONG_TIMEOUT),
        };
        let wait = lock(rate).take(1, queue_time);
        sleep(wait.ok_or(NoAnswer::Busy)?).await;
        self.check_pause()?;

        let api = Api::<K>::all(self.client.clone());
        let error = match timeout(call_time, api.create(&PostParams::default(), review)).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 400 | 413 | 422) => {
                return Err(NoAnswer::Malformed);
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it did not answer".into(),
        };
        let before = lock(&self.failed_at).replace(Instant::now());
        if before.is_none_or(|at| at.elapsed() > Duration::from_secs(60)) {
            warn!("no {} from the API server, so earlier decisions stand: {error}", K::kind(&()));
        }
        Err(NoAnswer::Away)
    }

    fn check_pause(&self) -> Result<(), NoAnswer> {
        let paused = lock(&self.failed_at).is_some_and(|at| at.elapsed() < PAUSE);
        if paused { Err(NoAnswer::Away) } else { Ok(()) }
    }
}
