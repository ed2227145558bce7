//! A process that feeds numbered events to a real uplink, on the test's orders.

use std::{
    env,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use probelight_proto::{Timestamp, v1::Event};
use probelight_uplink::{Config, Uplink};
use tokio::{
    io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::{sleep, timeout},
};

use probelight_rig::aggregator::{PATIENCE, event, uplink_config};

const ROLE: &str = "PROBELIGHT_TEST_AGENT";
const CHUNK: u64 = 25;

/// The event that a life of an agent makes at this index, but for its time.
pub fn payload(life: usize, index: u64) -> Event {
    let mut random = fastrand::Rng::with_seed((life as u64) << 32 | index);
    let container_id = (0..random.usize(..200)).map(|_| random.alphanumeric()).collect();
    Event { container_id, ..event("shop", format!("{life}/{index}")) }
}

/// Node, home, state folder, address, spool size and life.
type Role = (String, PathBuf, PathBuf, String, u64, usize);

/// Plays the agent, if this process was started as one. Each order is a count of events to send.
pub async fn play_if_asked() -> bool {
    let Ok(role) = env::var(ROLE) else { return false };
    let (node, home, state_dir, address, spool_max_bytes, life): Role =
        serde_json::from_str(&role).unwrap();
    let config = uplink_config(&node, &home, &address);
    let uplink = Uplink::start(Config { state_dir, spool_max_bytes, ..config });
    let (mut orders, mut sent) = (BufReader::new(tokio::io::stdin()).lines(), 0);
    while let Ok(Some(order)) = orders.next_line().await {
        let end = sent + order.parse::<u64>().unwrap();
        while sent < end {
            let chunk = sent..end.min(sent + CHUNK);
            sent = chunk.end;
            chunk.for_each(|index| uplink.send(payload(life, index)));
            println!("\nsent {sent} {}", Timestamp::now());
            sleep(Duration::from_millis(1)).await;
        }
        println!("\nowes {}", uplink.unacknowledged());
    }
    true
}

/// What one process is known to have handed to its uplink.
#[derive(Default)]
pub struct Life {
    pub ordered: u64,
    /// When each chunk began at the earliest, when it ended, and the count by then.
    pub chunks: Vec<(Timestamp, Timestamp, u64)>,
}

pub struct Agent {
    role: Role,
    pub lives: Vec<Life>,
    process: Option<(Child, Lines<BufReader<ChildStdout>>)>,
    open_orders: usize,
    last_heard: Timestamp,
}

impl Agent {
    pub fn start(node: &str, home: PathBuf, state: &Path, address: String, spool: u64) -> Self {
        let role = (node.into(), home, state.into(), address, spool, 0);
        let last_heard = Timestamp::now();
        let mut agent = Self { role, lives: Vec::new(), process: None, open_orders: 0, last_heard };
        agent.revive();
        agent
    }

    pub fn node(&self) -> &str {
        &self.role.0
    }

    pub fn revive(&mut self) {
        self.role.5 = self.lives.len();
        self.lives.push(Life::default());
        self.last_heard = Timestamp::now();
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["--exact", super::TEST_NAME, "--nocapture"])
            .env(ROLE, serde_json::to_string(&self.role).unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        (self.process, self.open_orders) = (Some((child, lines)), 0);
    }

    /// Returns at once.
    pub async fn order(&mut self, events: u64) {
        self.lives.last_mut().unwrap().ordered += events;
        self.open_orders += 1;
        let stdin = self.process.as_mut().unwrap().0.stdin.as_mut().unwrap();
        stdin.write_all(format!("{events}\n").as_bytes()).await.unwrap();
    }

    /// Waits until every order is carried out, and returns how many events are unacknowledged.
    pub async fn owed(&mut self) -> u64 {
        self.order(0).await;
        self.listen().await.expect("the agent ended by itself")
    }

    /// With SIGKILL, wherever it is in its orders.
    pub async fn kill(&mut self) {
        self.process.as_mut().unwrap().0.kill().await.unwrap();
        self.open_orders += 1;
        self.listen().await;
    }

    async fn listen(&mut self) -> Option<u64> {
        loop {
            let line = timeout(PATIENCE, self.process.as_mut().unwrap().1.next_line()).await;
            match line.unwrap().unwrap()?.split(' ').collect::<Vec<_>>()[..] {
                ["sent", count, time] => {
                    let began = std::mem::replace(&mut self.last_heard, time.parse().unwrap());
                    let chunk = (began, self.last_heard, count.parse().unwrap());
                    self.lives.last_mut().unwrap().chunks.push(chunk);
                }
                ["owes", count] if self.open_orders == 1 => {
                    self.open_orders = 0;
                    return count.parse().ok();
                }
                ["owes", _] => self.open_orders -= 1,
                _ => {}
            }
        }
    }
}
