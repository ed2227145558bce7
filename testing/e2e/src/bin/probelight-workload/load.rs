//! CPU and memory use, always bounded.

use std::{
    hint::{black_box, spin_loop},
    thread,
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};

/// Counts CPU time and not the wall clock, so that throttling stretches it.
pub async fn work(time: Duration) {
    if time.is_zero() {
        return;
    }
    let spin = move || {
        let goal = cpu_time() + time;
        while cpu_time() < goal {
            spin_a_little();
        }
    };
    let _ = tokio::task::spawn_blocking(spin).await;
}

pub fn burn(threads: usize, time: Duration) {
    let end = Instant::now() + time;
    for _ in 0..threads {
        thread::spawn(move || {
            while Instant::now() < end {
                spin_a_little();
            }
        });
    }
}

pub fn eat(mib: usize) {
    for _ in 0..mib {
        black_box(vec![1_u8; 1 << 20].leak());
    }
}

fn spin_a_little() {
    (0..1000).for_each(|_| spin_loop());
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
