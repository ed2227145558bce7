//! An agent's side of the protocol, with no spool and no kernel behind it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use probelight_proto::{
    Timestamp,
    delivery::FULL_BATCH_BYTES,
    ingest::v1::{
        Batch, Heartbeat, ReportRequest, ReportResponse, report_request::Message,
        report_response::Message as Answer,
    },
};
use probelight_rig::aggregator::{agent_claims, report, token};
use prost::Message as _;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tonic::{Status, Streaming};

use super::{cluster, plan::Shared};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Agent {
    pub shared: Arc<Shared>,
    pub node: String,
    /// Each pod's index in the cluster, and the encoded part that all its events share.
    pub pods: Vec<(usize, Vec<u8>)>,
    /// The time between two of its events. `phase` is the delay before the first.
    pub interval: Duration,
    pub phase: Duration,
    pub acknowledged: u64,
}

struct Stream(mpsc::Sender<ReportRequest>, Streaming<ReportResponse>);

impl Agent {
    /// Connects again for ever, to any replica, and sends again what was not acknowledged.
    pub async fn run(mut self) -> Infallible {
        let token = token(agent_claims(&self.node));
        loop {
            let replica = &self.shared.replicas[fastrand::usize(..self.shared.replicas.len())];
            if let Ok(channel) = replica.connect().await
                && let Ok((requests, responses)) = report(channel, &token, &self.node).await
            {
                self.shared.tally().connected += 1;
                let Err(_) = self.talk(Stream(requests, responses)).await;
                self.shared.tally().connected -= 1;
            }
            sleep(Duration::from_millis(fastrand::u64(1_250..5_000))).await;
        }
    }

    async fn talk(&mut self, mut stream: Stream) -> Result<Infallible, Status> {
        let (mut heartbeat_due, mut plans) = (Instant::now(), self.shared.plan.subscribe());
        loop {
            if heartbeat_due <= Instant::now() {
                stream.ask(Message::Heartbeat(Heartbeat::default())).await?;
                heartbeat_due = Instant::now() + HEARTBEAT_INTERVAL;
            }
            let plan = *plans.borrow_and_update();
            let (first, phase, interval) = (self.acknowledged, self.phase, self.interval);
            let due = |index: u64| {
                plan.start + phase + interval * (index.saturating_sub(plan.first)) as u32
            };
            let now = Instant::now();
            let (mut events, mut bytes) = (Vec::new(), 0);
            for index in (first..plan.end).take_while(|&index| due(index) <= now) {
                let event = self.event(index, now - due(index));
                bytes += event.len();
                if bytes > FULL_BATCH_BYTES {
                    break;
                }
                events.push(event);
            }
            if events.is_empty() {
                let next =
                    if first < plan.end { due(first).min(heartbeat_due) } else { heartbeat_due };
                tokio::select! {
                    _ = plans.changed() => {}
                    () = sleep_until(next) => {}
                    unasked = stream.receive() => drop(unasked?),
                }
                continue;
            }
            let count = events.len() as u64;
            let mut batch =
                Batch { run: 1, first_sequence: first + 1, events, ..Default::default() };
            batch.compress();
            stream.ask(Message::Batch(batch)).await?;
            self.acknowledged += count;
            let mut tally = self.shared.tally();
            tally.acknowledged += count;
            tally.delays.add_millis(due(first).elapsed());
        }
    }

    /// Two encoded messages one after the other decode as one, which spares the generator's CPU.
    fn event(&self, index: u64, age: Duration) -> Vec<u8> {
        let count = self.pods.len() as u64;
        let (pod, shared_part) = &self.pods[(index % count) as usize];
        let time = Timestamp::now() - probelight_proto::Duration::from(age);
        let failure = cluster::failure(*pod, (index / count) as u32 + 1, time);
        [&shared_part[..], &failure.encode_to_vec()].concat()
    }
}

impl Stream {
    async fn ask(&mut self, message: Message) -> Result<(), Status> {
        // If the stream has ended, the responses say why.
        let _ = self.0.send(ReportRequest { message: Some(message) }).await;
        while let Some(Answer::WatchList(_)) = self.receive().await? {}
        Ok(())
    }

    async fn receive(&mut self) -> Result<Option<Answer>, Status> {
        Ok(self.1.message().await?.ok_or_else(|| Status::cancelled("the stream ended"))?.message)
    }
}
