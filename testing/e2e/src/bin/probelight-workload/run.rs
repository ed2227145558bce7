//! Takes the steps.

use std::{collections::HashMap, convert::Infallible, fs::File, process, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
    time::sleep,
};

use crate::{client, load, script::Step, server::Listener};

/// /dev/shm belongs to the pod, so it outlives a container's restart.
const RAN_BEFORE: &str = "/dev/shm/probelight-workload-ran";

struct Process {
    listeners: HashMap<u16, Listener>,
    requests: watch::Sender<u64>,
    advance: Signal,
    linger: Duration,
    close_on_term: bool,
    first_run: Option<bool>,
}

pub async fn run(steps: Vec<Step>) -> Result<Infallible> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut process = Process {
        listeners: HashMap::new(),
        requests: watch::Sender::new(0),
        advance: signal(SignalKind::user_defined1())?,
        linger: Duration::ZERO,
        close_on_term: false,
        first_run: None,
    };
    tokio::select! {
        Err(error) = process.take_all(steps) => return Err(error),
        _ = terminate.recv() => {}
    }
    process.listeners.values().for_each(Listener::drain);
    if process.close_on_term {
        process.listeners.clear();
    }
    sleep(process.linger).await;
    process::exit(0)
}

impl Process {
    async fn take_all(&mut self, steps: Vec<Step>) -> Result<()> {
        for step in steps {
            self.take(step).await?;
        }
        Ok(())
    }

    async fn take(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Listen(socket, reply) => {
                let address = socket.address;
                let listener = Listener::open(socket, reply, self.requests.clone())
                    .with_context(|| format!("listen tcp {address}"))?;
                self.listeners.insert(address.port(), listener);
            }
            Step::Reply(port, reply) => {
                self.listeners.get(&port).context("no such listener")?.reply_with(reply);
            }
            Step::Close(port) => {
                drop(self.listeners.remove(&port).context("no such listener")?);
                // The task that accepts closes the socket when it next runs.
                tokio::task::yield_now().await;
            }
            Step::Sleep(time) => sleep(time).await,
            Step::Served(count) => {
                let goal = *self.requests.borrow() + count;
                self.requests.subscribe().wait_for(|&requests| requests >= goal).await?;
                // Lets the last reply leave before the next step closes anything.
                sleep(Duration::from_millis(50)).await;
            }
            Step::Signal => drop(self.advance.recv().await),
            Step::Log(line) => eprintln!("{line}"),
            Step::Exit(code) => process::exit(code),
            Step::Work(time) => load::work(time).await,
            Step::Burn(threads, time) => load::burn(threads, time),
            Step::Eat(mib) => load::eat(mib),
            Step::Read(file) => {
                File::open(&file).with_context(|| format!("open {}", file.display()))?;
            }
            Step::Require(peer) => drop(client::dial(&peer).await?),
            Step::Await(peer) => {
                while client::dial(&peer).await.is_err() {
                    sleep(Duration::from_secs(1)).await;
                }
            }
            Step::Dial(peer, interval) => drop(tokio::spawn(client::keep_dialling(peer, interval))),
            Step::Discover { server, api, kind, credentials } => {
                client::discover(&server, &api, &kind, &credentials).await?;
            }
            Step::OnTerm { linger, close } => (self.linger, self.close_on_term) = (linger, close),
            Step::OnRun { first, step } => {
                let first_run =
                    *self.first_run.get_or_insert_with(|| File::create_new(RAN_BEFORE).is_ok());
                if first == first_run {
                    Box::pin(self.take(*step)).await?;
                }
            }
        }
        Ok(())
    }
}
