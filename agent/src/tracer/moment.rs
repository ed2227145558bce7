//! Says from a container's connections whom it waited for and heard from at the moment of a failure.
//!
//! They are read a little after that moment, so all that happened since is left out.

use std::{cmp::Reverse, collections::HashMap};

use probelight_agent_ebpf::tables::Endpoint;
use probelight_proto::{
    evidence::MAX_PEERS,
    v1::{Peer, Reply, ReplyKind, UsualWaits, Wait},
};

use super::connection::{Dialled, Waiting};
use crate::{
    clock::{Clock, MILLISECOND, Nanos, SECOND, span},
    kernel::record::ip_address,
};

/// With no sample to compare it with, a socket that has been silent for longer is taken to be idle.
const LONGEST_WAIT: Nanos = 300 * SECOND;
/// How far back the peers of an exit or a stop are read.
const BEFORE_END: Nanos = 2 * SECOND;
/// A program may answer a probe from the result of a check that it made up to this long before.
const CHECK_KEPT: Nanos = 15 * SECOND;
/// The kernel closes a process's sockets just after it has told of its exit.
const CLOSING_TAKES: Nanos = 100 * MILLISECOND;

pub fn peer(endpoint: Endpoint) -> Peer {
    Peer {
        address: ip_address(endpoint.address).to_string(),
        port: endpoint.port,
        ..Peer::default()
    }
}

/// A failure whose peers are wanted.
#[derive(Clone, Debug)]
pub struct Moment {
    pub container_id: String,
    pub began: Nanos,
    pub at: Nanos,
    /// A connection that the container closed by now was given up. Nothing is read earlier.
    pub settled: Nanos,
    /// It is that of a probe or a command, and not of an end.
    pub is_probe: bool,
}

/// A connection that waited at a [`Moment`].
#[derive(Clone, Copy)]
struct Waiter {
    waiting: Waiting,
    given_up: Option<Nanos>,
    heard: Option<Nanos>,
}

/// All that waited for one peer.
struct Awaited {
    peer: Endpoint,
    waiters: Vec<Waiter>,
    usual: Option<UsualWaits>,
}

impl Moment {
    pub fn of_dial(container_id: &str, began: Nanos, at: Nanos) -> Self {
        Self { container_id: container_id.into(), began, at, settled: at, is_probe: true }
    }

    pub fn of_command(container_id: &str, began: Nanos, at: Nanos) -> Self {
        Self { settled: at + CLOSING_TAKES, ..Self::of_dial(container_id, began, at) }
    }

    /// An exit or a stop.
    pub fn of_end(container_id: &str, at: Nanos) -> Self {
        Self { is_probe: false, ..Self::of_dial(container_id, at.saturating_sub(BEFORE_END), at) }
    }

    /// The same, with the time before it in which a check may have run in the background.
    pub fn with_earlier_checks(&self) -> Self {
        Self { began: self.began.saturating_sub(CHECK_KEPT), ..self.clone() }
    }

    /// For each peer, the last wait that was given up before this moment, unless it has answered since.
    pub fn earlier_waits(
        &self,
        connections: &[Dialled],
        usual: impl Fn(Endpoint) -> Option<UsualWaits>,
    ) -> Vec<Wait> {
        let mut latest = HashMap::new();
        for connection in connections.iter().filter(|connection| connection.waiting.is_some()) {
            let given_up =
                connection.closed.filter(|closed| !closed.by_peer && closed.at < self.began);
            let Some(at) = given_up.map(|closed| closed.at) else { continue };
            let known = latest.entry(connection.peer).or_insert((at, *connection));
            if known.0 < at {
                *known = (at, *connection);
            }
        }
        for connection in connections {
            if latest.get(&connection.peer).is_some_and(|(at, _)| connection.heard > Some(*at)) {
                latest.remove(&connection.peer);
            }
        }
        let given_up: Vec<_> = latest.into_values().map(|(_, connection)| connection).collect();
        self.with_earlier_checks().waits(&given_up, usual)
    }

    fn waiter(&self, connection: &Dialled) -> Option<Waiter> {
        let waiting = connection.waiting.filter(|waiting| waiting.since < self.at)?;
        let given_up = match connection.closed {
            Some(closed) if closed.by_peer && closed.at <= self.at => return None,
            Some(closed) if closed.at < self.began => return None,
            Some(closed) if !closed.by_peer && closed.at <= self.settled => Some(closed.at),
            _ => None,
        };
        Some(Waiter { waiting, given_up, heard: connection.heard })
    }

    /// The peers that are least usual come first.
    pub fn waits(
        &self,
        connections: &[Dialled],
        usual: impl Fn(Endpoint) -> Option<UsualWaits>,
    ) -> Vec<Wait> {
        let mut by_peer = HashMap::<_, Vec<_>>::new();
        for connection in connections {
            if let Some(waiter) = self.waiter(connection) {
                by_peer.entry(connection.peer).or_default().push(waiter);
            }
        }
        let mut all = Vec::new();
        for (peer, mut waiters) in by_peer {
            let usual = usual(peer);
            waiters
                .retain(|waiter| usual.is_some() || self.at < waiter.waiting.since + LONGEST_WAIT);
            if !waiters.is_empty() {
                all.push(Awaited { peer, waiters, usual });
            }
        }
        all.sort_by_cached_key(|awaited| {
            let starts = awaited.waiters.iter().map(|waiter| waiter.waiting.since);
            let nearest = starts.map(|since| since.abs_diff(self.began)).min();
            (
                awaited.is_doubtful(),
                awaited.usualness(),
                nearest,
                awaited.peer.address,
                awaited.peer.port,
            )
        });
        all.iter().take(MAX_PEERS).flat_map(|awaited| self.describe(awaited)).collect()
    }

    fn describe(&self, awaited: &Awaited) -> Vec<Wait> {
        let (waiters, is_doubtful) = (&awaited.waiters, awaited.is_doubtful());
        let candidates =
            (0..waiters.len()).filter(|&index| is_doubtful || !waiters[index].is_doubtful());
        let since = |index: &usize| waiters[*index].waiting.since;
        let longest = candidates.clone().max_by_key(|&index| self.waited(&waiters[index]));
        let latest = candidates.clone().max_by_key(since);
        let nearest = candidates.min_by_key(|index| since(index).abs_diff(self.began));
        let mut chosen = Vec::new();
        for index in [longest, latest, nearest].into_iter().flatten() {
            if !chosen.contains(&index) {
                chosen.push(index);
            }
        }
        let wait = |waiter: &Waiter| Wait {
            peer: Some(peer(awaited.peer)),
            acknowledged: waiter.waiting.acknowledged,
            waited: Some(span(0, self.waited(waiter))),
            connections: waiters.len() as u32,
            given_up: waiter.given_up.is_some(),
            has_replied: waiter.heard.is_some(),
            silent_for: waiter
                .heard
                .filter(|heard| *heard <= self.at)
                .map(|heard| span(heard, self.at)),
            has_no_reader: waiter.waiting.has_no_reader,
            usual: awaited.usual,
            may_be_idle: waiter.waiting.may_be_idle,
        };
        chosen.into_iter().map(|index| wait(&waiters[index])).collect()
    }

    fn waited(&self, waiter: &Waiter) -> Nanos {
        waiter.given_up.unwrap_or(self.at).min(self.at).saturating_sub(waiter.waiting.since)
    }

    /// `connections` holds every one that was open at `complete_since` or later.
    pub fn replies(
        &self,
        connections: &[Dialled],
        complete_since: Nanos,
        clock: &Clock,
    ) -> Vec<Reply> {
        let during = self.began.max(complete_since)..=self.at;
        let mut heard = Vec::new();
        for connection in connections {
            let ending =
                connection.closed.and_then(|closed| Some((closed.at, closed.in_place_of_reply?)));
            let data = connection.heard.map(|time| (time, ReplyKind::Data));
            let latest = ending.into_iter().chain(data).find(|(time, _)| during.contains(time));
            heard.extend(latest.map(|(time, kind)| (time, kind, connection.peer)));
        }
        heard.sort_by_key(|(time, ..)| Reverse(*time));
        let Some(&(.., last)) = heard.first() else { return Vec::new() };
        // A socket keeps only its latest time. If that is after the moment, its peer may have been the last.
        let hides_a_reply = |connection: &Dialled| {
            connection.heard_before && connection.heard.is_some_and(|time| time > self.at)
        };
        if connections.iter().any(|connection| connection.peer != last && hides_a_reply(connection))
        {
            return Vec::new();
        }
        let (mut named, mut replies) = (Vec::new(), Vec::new());
        for (time, kind, from) in heard {
            if named.len() < MAX_PEERS && !named.contains(&from) {
                named.push(from);
                replies.push(Reply {
                    peer: Some(peer(from)),
                    time: Some(clock.time(time)),
                    kind: kind.into(),
                });
            }
        }
        replies
    }
}

impl Waiter {
    fn is_doubtful(&self) -> bool {
        self.waiting.may_be_idle || self.waiting.has_no_reader
    }
}

/// How a wait compares with those of the healthy container.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Usualness {
    NeverWaited,
    MoreThanUsual,
    NotKnown,
    AsUsual,
}

impl Awaited {
    fn is_doubtful(&self) -> bool {
        self.waiters.iter().all(Waiter::is_doubtful)
    }

    fn usualness(&self) -> Usualness {
        match self.usual {
            None => Usualness::NotKnown,
            Some(usual) if usual.waiting == 0 => Usualness::NeverWaited,
            Some(usual) if self.waiters.len() > usual.most_connections as usize => {
                Usualness::MoreThanUsual
            }
            Some(_) => Usualness::AsUsual,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tracer::connection::Closed;

    const BEGAN: Nanos = 1000 * SECOND;
    const AT: Nanos = BEGAN + SECOND;

    fn moment() -> Moment {
        Moment::of_dial("id", BEGAN, AT)
    }

    fn heard(port: u32, time: Nanos) -> Dialled {
        let peer = Endpoint { port, ..Endpoint::default() };
        Dialled {
            peer,
            local_port: 0,
            closed: None,
            waiting: None,
            heard: Some(time),
            heard_before: true,
        }
    }

    fn waiting(port: u32, since: Nanos) -> Dialled {
        let waiting = Waiting {
            since,
            lasted: SECOND,
            acknowledged: true,
            has_no_reader: false,
            may_be_idle: false,
        };
        Dialled { waiting: Some(waiting), ..heard(port, 0) }
    }

    fn closed(at: Nanos, in_place_of_reply: Option<ReplyKind>, connection: Dialled) -> Dialled {
        let closed = Closed { at, by_peer: in_place_of_reply.is_some(), in_place_of_reply };
        Dialled { closed: Some(closed), ..connection }
    }

    fn port(peer: &Option<Peer>) -> u32 {
        peer.as_ref().unwrap().port
    }

    fn replies(connections: &[Dialled], complete_since: Nanos) -> Vec<(u32, ReplyKind)> {
        let replies = moment().replies(connections, complete_since, &Clock::default());
        replies.iter().map(|reply| (port(&reply.peer), reply.kind())).collect()
    }

    #[test]
    fn a_peer_has_its_longest_its_latest_and_its_nearest_wait() {
        let starts = [BEGAN - 9 * SECOND, BEGAN - 5 * SECOND, BEGAN, AT - SECOND / 2, AT + 1];
        let waits = moment().waits(&starts.map(|since| waiting(1, since)), |_| None);
        let waited: Vec<_> = waits.iter().map(|wait| wait.waited.unwrap().as_secs_f64()).collect();
        assert_eq!(waited, [10.0, 0.5, 1.0]);
        assert!(waits.iter().all(|wait| wait.connections == 4));
    }

    #[test]
    fn a_long_poll_comes_after_a_peer_that_never_kept_it_waiting() {
        let usual = |peer: Endpoint| {
            let polls = u32::from(peer.port == 1);
            (peer.port != 3).then_some(UsualWaits {
                samples: 1,
                waiting: polls,
                most_connections: polls,
                ..UsualWaits::default()
            })
        };
        let connections = [waiting(1, BEGAN), waiting(2, SECOND), waiting(3, SECOND)];
        let waits = moment().waits(&connections, usual);
        assert_eq!(waits.iter().map(|wait| port(&wait.peer)).collect::<Vec<_>>(), [2, 1]);
    }

    #[test]
    fn only_a_close_during_the_dial_is_a_wait_given_up() {
        let given_up = |at| {
            let waits = moment().waits(&[closed(at, None, waiting(1, BEGAN - SECOND))], |_| None);
            waits.first().map(|wait| (wait.given_up, wait.waited.unwrap().as_secs_f64()))
        };
        assert_eq!(given_up(BEGAN - 1), None);
        assert_eq!(given_up(BEGAN + SECOND / 2), Some((true, 1.5)));
        assert_eq!(given_up(AT + 1), Some((false, 2.0)));
    }

    #[test]
    fn an_earlier_wait_is_the_last_that_was_given_up_lately_and_not_answered_since() {
        let given_up = |port, ago: Nanos, waited: Nanos| {
            closed(BEGAN - ago * SECOND, None, waiting(port, BEGAN - (ago + waited) * SECOND))
        };
        let connections = [
            given_up(1, 9, 1),
            given_up(1, 4, 2),
            given_up(2, 20, 1),
            given_up(3, 5, 1),
            heard(3, BEGAN - SECOND),
            waiting(4, BEGAN - SECOND),
        ];
        let waits = moment().earlier_waits(&connections, |_| None);
        let told = waits.iter().map(|wait| (port(&wait.peer), wait.waited.unwrap().seconds));
        assert_eq!(told.collect::<Vec<_>>(), [(1, 2)]);
    }

    #[test]
    fn replies_are_those_of_the_dial_latest_first() {
        let reset = |at| closed(at, Some(ReplyKind::Reset), heard(3, 0));
        let connections =
            [heard(1, BEGAN + 1), heard(2, BEGAN - 1), reset(BEGAN + 5), reset(AT + 1)];
        assert_eq!(replies(&connections, 0), [(3, ReplyKind::Reset), (1, ReplyKind::Data)]);
        assert_eq!(replies(&connections, BEGAN + 2), [(3, ReplyKind::Reset)]);
    }

    #[test]
    fn no_order_is_given_if_later_traffic_may_hide_the_last_reply() {
        assert_eq!(replies(&[heard(1, BEGAN + 1), heard(2, AT + 1)], 0), []);
        assert_eq!(replies(&[heard(1, BEGAN + 1), heard(1, AT + 1)], 0), [(1, ReplyKind::Data)]);
    }
}
