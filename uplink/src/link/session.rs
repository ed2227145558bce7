//! One stream. The agent sends one message and waits for its answer; events that come meanwhile
//! make the next batch.

use std::{convert::Infallible, sync::Arc, time::Duration};

use probelight_proto::{
    delivery::{MAX_RESPONSE_BYTES, NODE_HEADER, check_protocol, name_protocol},
    ingest::v1::{
        Acknowledgement, Heartbeat, ReportRequest, ReportResponse, ingest_client::IngestClient,
        report_request::Message, report_response::Message as Answer,
    },
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Streaming};
use tracing::info;

use super::{Connector, LinkError};
use crate::{
    clock::{Exchange, since_boot},
    outbox::{Outbox, Parcel},
    resend,
    shared::Shared,
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// The aggregator may queue the review of a new token, and a webhook may hold it up.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(50);

pub struct Session<'a> {
    connector: &'a Connector,
    shared: &'a Shared,
    requests: mpsc::Sender<ReportRequest>,
    responses: Streaming<ReportResponse>,
    /// The token that the aggregator has.
    token: String,
    opened: Instant,
    heartbeat_due: Instant,
    delivered: bool,
}

impl<'a> Session<'a> {
    pub async fn open(
        connector: &'a mut Connector,
        address: &str,
        shared: &'a Shared,
    ) -> Result<Self, LinkError> {
        let token = connector.token()?;
        let (requests, outgoing) = mpsc::channel(1);
        let mut request = Request::new(ReceiverStream::new(outgoing));
        let bearer = format!("Bearer {token}").parse().map_err(|_| LinkError::Unsendable("token"));
        let node = connector.config.node.parse().map_err(|_| LinkError::Unsendable("node's name"));
        request.metadata_mut().insert("authorization", bearer?);
        request.metadata_mut().insert(NODE_HEADER, node?);
        name_protocol(request.metadata_mut());

        let channel = connector.connect(address).await?;
        let mut client = IngestClient::new(channel).max_decoding_message_size(MAX_RESPONSE_BYTES);
        let response = timeout(REVIEW_TIMEOUT, client.report(request)).await;
        let response = response.map_err(|_| LinkError::Timeout("the token"))??;
        check_protocol(response.metadata())?;
        let (responses, opened) = (response.into_inner(), Instant::now());
        Ok(Self {
            connector,
            shared,
            requests,
            responses,
            token,
            opened,
            heartbeat_due: opened,
            delivered: false,
        })
    }

    /// False for a stream that failed at once, which must not be retried at full speed.
    pub fn made_progress(&self) -> bool {
        self.delivered || self.opened.elapsed() > HEARTBEAT_INTERVAL
    }

    pub async fn run(&mut self) -> Result<Infallible, LinkError> {
        let shared = self.shared;
        let mut outbox = Outbox::default();
        let mut health = shared.health.subscribe();
        self.greet().await?;
        loop {
            if self.heartbeat_due <= Instant::now() {
                self.heartbeat(Heartbeat::default()).await?;
            }
            if let Some(parcel) = outbox.next(shared).await {
                self.deliver(parcel).await?;
                continue;
            }
            tokio::select! {
                () = shared.new_event.notified() => {}
                () = sleep_until(self.heartbeat_due) => {}
                _ = health.changed() => self.heartbeat_due = Instant::now(),
                unasked = self.receive() => drop(unasked?),
            }
        }
    }

    /// Says what was delivered before, and owes again what the database lacks of that.
    async fn greet(&mut self) -> Result<(), LinkError> {
        let shared = self.shared;
        let greeting = |can_resend| Heartbeat {
            delivered: shared.backlog().delivered(),
            can_resend,
            ..Default::default()
        };
        if let Answer::Resend(request) = self.heartbeat(greeting(true)).await? {
            resend::rewind(shared, &request).await;
            info!("the aggregator's database lacks events that it had; the spool is sent again");
            self.heartbeat(greeting(false)).await?;
        }
        Ok(())
    }

    /// Fills in the agent's health and sends the heartbeat.
    async fn heartbeat(&mut self, heartbeat: Heartbeat) -> Result<Answer, LinkError> {
        let mut health = self.shared.health.borrow().clone();
        let clock_offset = {
            let mut backlog = self.shared.backlog();
            backlog.touch();
            health.unacknowledged = backlog.unacknowledged();
            health.spool_error.clone_from(&backlog.disk_error);
            backlog.clock_offset()
        };
        let replaced = self.connector.token().ok().filter(|token| *token != self.token);
        let token = replaced.inspect(|token| self.token.clone_from(token)).unwrap_or_default();
        let heartbeat = Message::Heartbeat(Heartbeat {
            health: Some(health),
            clock_offset,
            token,
            ..heartbeat
        });

        let asked = since_boot();
        let pick = |answer| matches!(answer, Answer::Time(_) | Answer::Resend(_)).then_some(answer);
        let answer = self.ask("a heartbeat", heartbeat, pick).await?;
        let Answer::Time(time) = answer else { return Ok(answer) };
        let exchange = Exchange { asked, answered: since_boot(), time };
        let mut backlog = self.shared.backlog();
        let run = &mut backlog.current;
        run.aggregator_epoch =
            Some(exchange.aggregator_epoch(run.aggregator_epoch, run.alive.epoch));
        // The aggregator soon hears of a clock offset that has changed.
        let has_changed = backlog.clock_offset() != clock_offset;
        let pause = if has_changed { Duration::from_secs(1) } else { HEARTBEAT_INTERVAL };
        self.heartbeat_due = Instant::now() + pause;
        Ok(answer)
    }

    async fn deliver(&mut self, parcel: Parcel) -> Result<(), LinkError> {
        let Parcel { mut message, run, last_sequence: sequence, last_at } = parcel;
        if let Message::Batch(batch) = &mut message {
            batch.compress();
        }
        let expected = Answer::Acknowledgement(Acknowledgement { run, sequence });
        self.ask("a batch", message, |answer| (answer == expected).then_some(())).await?;
        self.shared.acknowledge(run, sequence, last_at);
        self.shared.connected.send_replace(true);
        self.delivered = true;
        Ok(())
    }

    async fn ask<T>(
        &mut self,
        what: &'static str,
        message: Message,
        pick: impl Fn(Answer) -> Option<T>,
    ) -> Result<T, LinkError> {
        let exchange = async {
            // If the stream has ended, the responses say why.
            let _ = self.requests.send(ReportRequest { message: Some(message) }).await;
            loop {
                if let Some(picked) = self.receive().await?.and_then(&pick) {
                    return Ok(picked);
                }
            }
        };
        timeout(ANSWER_TIMEOUT, exchange).await.map_err(|_| LinkError::Timeout(what))?
    }

    /// The next message, unless it is a watch list, which this takes care of.
    async fn receive(&mut self) -> Result<Option<Answer>, LinkError> {
        match self.responses.message().await?.ok_or(LinkError::Closed)?.message {
            Some(Answer::WatchList(list)) => {
                if **self.shared.watch_list.borrow() != list {
                    self.shared.watch_list.send_replace(Arc::new(list));
                    self.shared.wake_writer();
                }
                Ok(None)
            }
            other => Ok(other),
        }
    }
}
