//! Lists the node's waiting sockets and its threads, no more often than that is cheap.

use std::collections::HashMap;

use probelight_agent_ebpf::look::{Thread, WaitingSocket};
use probelight_proto::v1::Threads;
use rustix::time::ClockId;

use crate::{
    clock::{self, MILLISECOND, Nanos},
    kernel::{Counters, Feature},
};

/// The pause after a listing, as a multiple of its CPU time. So listings cost 1% of a core at most.
const PAUSE_FACTOR: Nanos = 100;
const SHORTEST_PAUSE: Nanos = 200 * MILLISECOND;

/// The latest listing of the node's sockets and threads, which all its containers share.
#[derive(Default)]
pub struct Listing {
    pub sockets: Vec<WaitingSocket>,
    /// By cgroup.
    pub threads: HashMap<u64, Threads>,
    pub read_at: Nanos,
    pub next_at: Nanos,
}

impl Listing {
    pub fn read(kernel: &mut dyn Counters, now: Nanos) -> Self {
        let cpu_time = || clock::read(ClockId::ThreadCPUTime);
        let (start, mut threads) = (cpu_time(), HashMap::new());
        let sockets = kernel.waiting_sockets();
        for thread in if kernel.has(Feature::Threads) { kernel.threads() } else { Vec::new() } {
            count(threads.entry(thread.cgroup).or_default(), &thread);
        }
        let pause = ((cpu_time() - start) * PAUSE_FACTOR).max(SHORTEST_PAUSE);
        Self { sockets, threads, read_at: now, next_at: now + pause }
    }
}

fn count(threads: &mut Threads, thread: &Thread) {
    use libc::*;
    const INTERRUPTIBLE: u32 = 1;
    const UNINTERRUPTIBLE: u32 = 2;
    const STOPPED_OR_TRACED: u32 = 4 | 8;
    let counter = match (thread.state, c_long::from(thread.call)) {
        (0, _) => &mut threads.running,
        (state, _) if state & STOPPED_OR_TRACED != 0 => &mut threads.stopped,
        (state, _) if state & UNINTERRUPTIBLE != 0 => &mut threads.on_disk,
        (state, _) if state & INTERRUPTIBLE == 0 => return,
        (_, call)
            if [SYS_futex, SYS_flock, SYS_fcntl, SYS_semop, SYS_semtimedop].contains(&call) =>
        {
            &mut threads.on_lock
        }
        (_, call) if [SYS_nanosleep, SYS_clock_nanosleep].contains(&call) => &mut threads.sleeping,
        // So waits a shell or an init that only started the program.
        (_, call)
            if [SYS_wait4, SYS_waitid, SYS_rt_sigtimedwait, SYS_rt_sigsuspend].contains(&call) =>
        {
            return;
        }
        _ => &mut threads.on_input,
    };
    *counter += 1;
}
