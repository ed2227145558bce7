//! A subscriber's place in a feed.

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use probelight_proto::v1::Feed;
use tonic::Status;

use crate::store::Head;

const VERSION: &str = "1";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Cursor {
    pub(super) feed: Feed,
    /// The history that the numbers belong to.
    pub(super) store: String,
    /// Everything up to this number has been dealt with.
    pub(super) after: i64,
    /// How far retention had got, as far as the subscriber was told or had reason to expect.
    pub(super) floor: i64,
}

impl Cursor {
    pub(super) fn start(feed: Feed, head: &Head) -> Self {
        Self { feed, store: head.id.clone(), after: 0, floor: ends(feed, head).0 }
    }

    pub(super) fn encode(&self) -> String {
        let Self { feed, store, after, floor } = self;
        URL_SAFE_NO_PAD.encode(format!("{VERSION}.{}.{store}.{after}.{floor}", *feed as i32))
    }

    pub(super) fn decode(text: &str, feed: Feed) -> Result<Self, Status> {
        let parse = || {
            let plain = String::from_utf8(URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
            let [VERSION, feed, store, after, floor] = plain.split('.').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let number = |text: &str| text.parse().ok().filter(|n| (0..i64::MAX / 2).contains(n));
            let feed = Feed::try_from(feed.parse::<i32>().ok()?).ok()?;
            Some(Self { feed, store: store.into(), after: number(after)?, floor: number(floor)? })
        };
        match parse() {
            Some(cursor) if cursor.feed == feed => Ok(cursor),
            Some(_) => Err(Status::invalid_argument("the cursor belongs to the other feed")),
            None => Err(Status::invalid_argument("the cursor is not one that probelight gave out")),
        }
    }
}

/// How far retention has got in a feed, and the feed's newest number.
pub(super) fn ends(feed: Feed, head: &Head) -> (i64, i64) {
    match feed {
        Feed::Incidents => (head.incident_floor, head.last_incident),
        _ => (head.event_floor, head.last_event),
    }
}
