//! At a missed deadline: the connections on which the container waits for a peer.

use probelight_agent_ebpf::look::WaitingSocket;
use probelight_proto::v1::Wait;
use rustix::time::{ClockId, clock_getres};

use super::evidence::{Listing, NodeView, peer};
use crate::{
    clock::{Clock, MILLISECOND, Nanos, SECOND, span},
    kernel::Feature,
    node::containers::Instance,
};

const MAX_WAITS: usize = 4;
/// A socket that has been silent for longer is idle, not waiting.
const LONGEST_WAIT: Nanos = 300 * SECOND;
/// The pause after a listing, as a multiple of what it took. So listings cost 1% of a core at most.
const PAUSE_FACTOR: Nanos = 100;
const SHORTEST_PAUSE: Nanos = 200 * MILLISECOND;

/// When a socket began to wait.
fn since(socket: &WaitingSocket, jiffy: Nanos) -> Nanos {
    let waited = match socket.unanswered_since {
        0 => Nanos::from(socket.silent_for) * jiffy,
        then => {
            Nanos::from(((socket.time_ns / MILLISECOND) as u32).wrapping_sub(then)) * MILLISECOND
        }
    };
    socket.time_ns.saturating_sub(waited)
}

/// The oldest of a container's waits, and those that began nearest to a dial that timed out.
pub fn waits(node: &mut NodeView, instance: &Instance, began: Nanos, deadline: Nanos) -> Vec<Wait> {
    let (now, listing) = (node.clock.now, &mut node.readings.waiting);
    if node.kernel.has(Feature::SecondLook) && listing.read_at < deadline && now >= listing.next_at
    {
        let start = Clock::read().now;
        let sockets = node.kernel.waiting_sockets();
        let pause = ((Clock::read().now - start) * PAUSE_FACTOR).max(SHORTEST_PAUSE);
        *listing = Listing { sockets, read_at: now, next_at: now + pause };
    }
    if listing.read_at < began {
        return Vec::new();
    }
    let jiffy = clock_getres(ClockId::MonotonicCoarse).tv_nsec.unsigned_abs();
    let listeners = node.inventory.pod_listeners(&instance.pod_uid, deadline);
    let served: Vec<_> = listeners.map(|(_, socket)| u32::from(socket.address.port())).collect();
    let mut own: Vec<_> = (listing.sockets.iter())
        .filter(|it| it.cgroup == instance.cgroup_id && !served.contains(&it.local_port))
        .map(|socket| (since(socket, jiffy), socket))
        .filter(|(since, _)| (deadline.saturating_sub(LONGEST_WAIT)..deadline).contains(since))
        .collect();
    let oldest = own.iter().map(|(since, _)| *since).min();
    own.sort_by_key(|(since, _)| (Some(*since) != oldest, since.abs_diff(began)));
    own.dedup_by_key(|(_, socket)| (socket.local_port, socket.peer));
    let wait = |(since, socket): (Nanos, &WaitingSocket)| Wait {
        peer: Some(peer(socket.peer)),
        acknowledged: socket.unanswered_since == 0,
        waited: Some(span(since, deadline)),
    };
    own.into_iter().take(MAX_WAITS).map(wait).collect()
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn a_wait_is_dated_across_the_wrap_of_the_kernels_milliseconds() {
        let time_ns = ((1 << 32) + 400) * MILLISECOND;
        let socket =
            WaitingSocket { time_ns, unanswered_since: u32::MAX - 599, ..Zeroable::zeroed() };
        assert_eq!(time_ns - since(&socket, 0), SECOND);
    }
}
