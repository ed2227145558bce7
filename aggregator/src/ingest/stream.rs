//! One agent's stream.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use probelight_proto::{
    Timestamp,
    delivery::{FULL_BATCH_BYTES, MAX_BATCH_EVENTS, MAX_REQUEST_BYTES, MAX_RESPONSE_BYTES},
    ingest::v1::{
        Acknowledgement, Delivered, Heartbeat, ReportRequest, ReportResponse, Resend, WatchList,
        report_request::Message, report_response::Message as Answer,
    },
};
use prost::Message as _;
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tonic::{Status, Streaming};
use tracing::{debug, warn};

use super::{Context, Node, admit::Report, restored::Missing};
use crate::{
    access::Token,
    cluster::Resource,
    lock,
    rate::Rate,
    store::{Mark, StoreError},
};

/// Agents send a heartbeat every ten seconds.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(35);
const TOKEN_CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// A rollout changes a webhook's endpoints many times a second, and every agent is told.
const WATCH_LIST_PAUSE: Duration = Duration::from_millis(100);
const MAX_HEALTH_BYTES: usize = 16 << 10;
/// Even the smallest message counts as this many events, since it may cost a commit.
const LEAST_UNITS: usize = 10;
const SMALL_BATCH_KIB: usize = (FULL_BATCH_BYTES * 3 / 4) >> 10;
/// The longest that an acknowledgement is held back. The events are stored and served meanwhile.
const LONGEST_HOLD: Duration = Duration::from_secs(3);
const LONGEST_HOLD_IF_QUIET: Duration = Duration::from_secs(1);
/// A node that waits in a storm's queue soon has more events than this to send. One with fewer is quiet.
const MOST_EVENTS_IF_QUIET: usize = 8;
/// What all nodes together send again to a database that lost it. New events wait behind that.
const MAX_RESENT_BYTES: u64 = 512 << 20;
/// Just after a start, the nodes that share those bytes are not listed yet, nor are the pods whose
/// addresses the events hold.
const WAIT_FOR_LISTINGS: Duration = Duration::from_secs(10);

type Responses = mpsc::Sender<Result<ReportResponse, Status>>;

pub(super) async fn serve(
    context: Arc<Context>,
    node: Arc<Node>,
    token: Token,
    requests: Streaming<ReportRequest>,
    responses: Responses,
) {
    let mut number = 0;
    node.latest_stream.send_modify(|latest| {
        *latest += 1;
        number = *latest;
    });
    let mut rate = node.turn.lock().await;
    let (history, token) = (context.state.store.head().id, token.into());
    let stream = Stream { context: &context, node: &node, number, history, token, responses };
    let Err(status) = stream.take_requests(requests, &mut rate).await;
    debug!("the stream of node {} ended: {}", node.name, status.message());
    context.state.agents.disconnected(&node.name);
    drop(rate);
    let _ = timeout(SILENCE_TIMEOUT, stream.responses.send(Err(status))).await;
}

struct Stream<'a> {
    context: &'a Context,
    node: &'a Node,
    number: u64,
    /// The store's ID. What the agent has delivered is compared with the store once for each stream.
    history: String,
    token: std::sync::Mutex<Token>,
    responses: Responses,
}

impl Stream<'_> {
    async fn take_requests(
        &self,
        mut requests: Streaming<ReportRequest>,
        rate: &mut Rate,
    ) -> Result<Infallible, Status> {
        // Only waits are interrupted, never a write: the next stream must find the mark settled.
        let mut interrupted = std::pin::pin!(self.interruption());
        let mut mark = None;
        loop {
            let next = async {
                let silence = |_| Status::deadline_exceeded("the agent fell silent");
                let request =
                    timeout(SILENCE_TIMEOUT, requests.message()).await.map_err(silence)??;
                let request = request.ok_or_else(|| Status::cancelled("the agent hung up"))?;
                let (events, expanded) = match &request.message {
                    Some(Message::Batch(batch)) => {
                        (batch.count(), batch.compressed.as_ref().map_or(0, |it| it.size as usize))
                    }
                    _ => (0, 0),
                };
                // A larger batch is refused, whatever it claims.
                let events = events.min(MAX_BATCH_EVENTS);
                let kib =
                    request.encoded_len().max(expanded).min(MAX_REQUEST_BYTES).div_ceil(1 << 10);
                let wait = rate.take(events.max(kib).max(LEAST_UNITS), Duration::MAX);
                if let Some(wait) = wait.filter(|wait| !wait.is_zero()) {
                    sleep(wait).await;
                }
                Ok::<_, Status>((request.message, kib))
            };
            let (message, kib) = tokio::select! {
                biased;
                status = &mut interrupted => return Err(status),
                next = next => next?,
            };
            let is_quiet = !matches!(&message, Some(Message::Batch(batch))
                if batch.count() > MOST_EVENTS_IF_QUIET);
            let answer = match message {
                Some(Message::Heartbeat(heartbeat)) => {
                    let compared = self.compare(&heartbeat.delivered, heartbeat.can_resend);
                    let resend = Box::pin(compared).await?;
                    let time = self.heartbeat(heartbeat)?;
                    resend.map_or(time, Answer::Resend)
                }
                Some(Message::Batch(batch)) => {
                    Box::pin(self.store(batch.try_into()?, kib, is_quiet, &mut mark)).await?
                }
                Some(Message::Loss(loss)) => {
                    Box::pin(self.store(loss.try_into()?, kib, is_quiet, &mut mark)).await?
                }
                None => continue,
            };
            tokio::select! {
                status = &mut interrupted => return Err(status),
                sent = self.answer(answer, kib, is_quiet) => sent?,
            }
        }
    }

    /// Does what goes on beside the requests, and returns when that must end the stream.
    async fn interruption(&self) -> Status {
        let mut latest = self.node.latest_stream.subscribe();
        tokio::select! {
            () = async { drop(latest.wait_for(|latest| *latest != self.number).await) } => {
                Status::aborted("a newer stream from this node took over")
            }
            () = self.context.state.store.history_changed(&self.history) => {
                Status::unavailable(StoreError::WentBack.to_string())
            }
            Err(status) = self.send_watch_lists(self.context.state.cluster.watch_list()) => status,
            Err(status) = self.keep_checking_token() => status,
        }
    }

    fn heartbeat(&self, heartbeat: Heartbeat) -> Result<Answer, Status> {
        if !heartbeat.token.is_empty() {
            *lock(&self.token) = Token::parse(&heartbeat.token)?;
        }
        let health = heartbeat.health.filter(|health| health.encoded_len() <= MAX_HEALTH_BYTES);
        self.context.state.agents.heard(
            &self.node.name,
            health.unwrap_or_default(),
            heartbeat.clock_offset,
        );
        Ok(Answer::Time(Timestamp::now()))
    }

    /// Asks for what the store lacks of the delivered events, or else counts that as lost.
    async fn compare(
        &self,
        delivered: &[Delivered],
        can_resend: bool,
    ) -> Result<Option<Resend>, Status> {
        let (state, failed) = (&self.context.state, |error| self.cannot_store(error));
        let missing = Missing::find(&state.store, &self.node.name, delivered).await;
        let Some(missing) = missing.map_err(failed)? else { return Ok(None) };
        missing.record_lost_history(&state.store).await.map_err(failed)?;
        if !can_resend {
            missing.count_as_lost(&state.store, &self.history).await.map_err(failed)?;
            return Ok(None);
        }
        let listed = state.cluster.tried(&[Resource::Nodes, Resource::Pods]);
        drop(timeout(WAIT_FOR_LISTINGS, listed).await);
        let nodes = state.cluster.inventory().all(Resource::Nodes).count().max(1);
        Ok(Some(Resend { stored: missing.stored(), max_bytes: MAX_RESENT_BYTES / nodes as u64 }))
    }

    fn cannot_store(&self, error: StoreError) -> Status {
        warn!("cannot store events from node {}: {error:#}", self.node.name);
        Status::unavailable(format!("the aggregator cannot store events: {error:#}"))
    }

    /// `mark` remembers the run that was stored last, and how far.
    async fn store(
        &self,
        report: Report,
        kib: usize,
        is_quiet: bool,
        mark: &mut Option<(u64, u64)>,
    ) -> Result<Answer, Status> {
        let (state, node) = (&self.context.state, self.node.name.as_str());
        let failed = |error| self.cannot_store(error);
        let (run, last) = (report.run, report.last);
        let stored = match *mark {
            Some((marked, stored)) if marked == run => stored,
            _ => state.store.high_water(node, run).await.map_err(failed)?,
        };
        if last > stored {
            let Context { decoded, decoded_of_quiet_nodes, .. } = self.context;
            let _room = tokio::select! {
                biased;
                room = decoded.acquire_many(kib as u32) => room,
                room = decoded_of_quiet_nodes.acquire_many(kib as u32), if is_quiet => room,
            };
            if !is_quiet {
                state.let_diagnosis_catch_up().await;
            }
            let events = report.into_events(node, stored, Timestamp::now());
            let mark = Mark { node: node.into(), run, high_water: last };
            state.append(&self.history, mark, events).await.map_err(failed)?;
        }
        *mark = Some((run, last.max(stored)));
        Ok(Answer::Acknowledgement(Acknowledgement { run, sequence: last }))
    }

    async fn answer(&self, answer: Answer, kib: usize, is_quiet: bool) -> Result<(), Status> {
        if matches!(answer, Answer::Acknowledgement(_)) && kib < SMALL_BATCH_KIB {
            let longest = if is_quiet { LONGEST_HOLD_IF_QUIET } else { LONGEST_HOLD };
            let hold = lock(&self.context.small_batches).take(1, longest);
            if hold != Some(Duration::ZERO) {
                sleep(hold.unwrap_or(longest)).await;
            }
        }
        self.send(answer).await
    }

    async fn send(&self, answer: Answer) -> Result<(), Status> {
        let response = Ok(ReportResponse { message: Some(answer) });
        let sent = self.responses.send_timeout(response, SILENCE_TIMEOUT).await;
        sent.map_err(|_| Status::cancelled("the agent takes no answers"))
    }

    async fn send_watch_lists(
        &self,
        mut lists: watch::Receiver<Option<Arc<WatchList>>>,
    ) -> Result<(), Status> {
        loop {
            let list = lists.borrow_and_update().as_deref().map(within_bound);
            if let Some((list, left_out)) = list {
                if left_out > 0 && !self.context.told_of_long_list.swap(true, Ordering::Relaxed) {
                    warn!(
                        "the watch list is over {MAX_RESPONSE_BYTES} bytes: {left_out} targets go unwatched"
                    );
                }
                self.send(Answer::WatchList(list)).await?;
                sleep(WATCH_LIST_PAUSE).await;
            }
            if lists.changed().await.is_err() {
                return Ok(());
            }
        }
    }

    /// Only a refusal ends the stream. The lack of an answer never does.
    async fn keep_checking_token(&self) -> Result<Infallible, Status> {
        loop {
            sleep(TOKEN_CHECK_INTERVAL).await;
            let token = lock(&self.token).clone();
            // Boxed, or each of thousands of streams would keep room for a review.
            match Box::pin(self.context.access.check_agent(&token, &self.node.name, None)).await {
                Err(status) if status.code() != tonic::Code::Unavailable => return Err(status),
                _ => {}
            }
        }
    }
}

/// Leaves out the targets that do not fit, since a message over the limit would end every stream.
fn within_bound(list: &WatchList) -> (WatchList, usize) {
    let suspects = WatchList { targets: Vec::new(), suspects: list.suspects.clone() };
    let mut room = (MAX_RESPONSE_BYTES - 16).saturating_sub(suspects.encoded_len());
    let fitting = list.targets.iter().filter(|target| {
        room.checked_sub(target.encoded_len() + 8).inspect(|&left| room = left).is_some()
    });
    let targets: Vec<_> = fitting.cloned().collect();
    let left_out = list.targets.len() - targets.len();
    (WatchList { targets, ..suspects }, left_out)
}
