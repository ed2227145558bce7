//! A subscriber's place in a feed.

use std::mem::replace;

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
    /// How far old items had expired, as far as the subscriber was told or had reason to expect.
    floor: i64,
    /// The same for the head's `thinnings`.
    thinnings: i64,
}

impl Cursor {
    pub(super) fn start(feed: Feed, head: &Head) -> Self {
        let (store, floor) = (head.id.clone(), ends(feed, head).0);
        Self { feed, store, after: 0, floor, thinnings: head.thinnings }
    }

    /// Catches up with retention, and says whether that may have taken something after the cursor.
    pub(super) fn follow_retention(&mut self, head: &Head) -> bool {
        let floor = ends(self.feed, head).0;
        let has_expired = floor > replace(&mut self.floor, floor).max(self.after);
        let is_thinned = head.thinnings > replace(&mut self.thinnings, head.thinnings);
        has_expired || self.feed == Feed::Events && is_thinned && head.event_floor > self.after
    }

    pub(super) fn encode(&self) -> String {
        let Self { feed, store, after, floor, thinnings } = self;
        let feed = *feed as i32;
        URL_SAFE_NO_PAD.encode(format!("{VERSION}.{feed}.{store}.{after}.{floor}.{thinnings}"))
    }

    pub(super) fn decode(text: &str, feed: Feed) -> Result<Self, Status> {
        let parse = || {
            let plain = String::from_utf8(URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
            let [VERSION, feed, store, after, floor, ref rest @ ..] =
                plain.split('.').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let number = |text: &str| text.parse().ok().filter(|n| (0..i64::MAX / 2).contains(n));
            let feed = Feed::try_from(feed.parse::<i32>().ok()?).ok()?;
            // Subscribers keep cursors across an upgrade, and those of 0.1.0 end before this.
            let thinnings = rest.first().map_or(Some(0), |text| number(text))?;
            let (after, floor) = (number(after)?, number(floor)?);
            Some(Self { feed, store: store.into(), after, floor, thinnings })
        };
        match parse() {
            Some(cursor) if cursor.feed == feed => Ok(cursor),
            Some(_) => Err(Status::invalid_argument("the cursor belongs to the other feed")),
            None => Err(Status::invalid_argument("the cursor is not one that probelight gave out")),
        }
    }
}

/// How far a feed has expired, and the feed's newest number.
pub(super) fn ends(feed: Feed, head: &Head) -> (i64, i64) {
    match feed {
        Feed::Incidents => (head.incident_floor, head.last_incident),
        _ => (head.expired_floor, head.last_event),
    }
}

#[cfg(test)]
#[test]
fn each_removal_after_the_cursor_is_told_once_wherever_it_lies() {
    let mut head = Head { event_floor: 900, thinnings: 1, ..Head::default() };
    let mut cursor = Cursor { after: 100, ..Cursor::start(Feed::Events, &head) };
    assert!(!cursor.follow_retention(&head));
    for (expired_floor, thinnings, is_told) in [(50, 1, false), (200, 1, true), (200, 2, true)] {
        (head.expired_floor, head.thinnings) = (expired_floor, thinnings);
        cursor = Cursor::decode(&cursor.encode(), Feed::Events).unwrap();
        assert_eq!([(); 2].map(|()| cursor.follow_retention(&head)), [is_told, false]);
    }
    (cursor.after, head.thinnings) = (900, 3);
    assert!(!cursor.follow_retention(&head));

    let released =
        Cursor::decode(&URL_SAFE_NO_PAD.encode("1.1.store.7.3"), Feed::try_from(1).unwrap());
    assert_eq!(released.map(|it| (it.after, it.floor, it.thinnings)).unwrap(), (7, 3, 0));
}
