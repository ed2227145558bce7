//! Takes events from agents, and stores each exactly once.

mod admit;
mod restored;
mod stream;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, atomic::AtomicBool},
};

use probelight_proto::{
    delivery::{MAX_REQUEST_BYTES, NODE_HEADER, check_protocol, name_protocol},
    ingest::v1::{
        ReportRequest, ReportResponse,
        ingest_server::{Ingest, IngestServer},
    },
};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::{
    access::{Access, Token},
    lock,
    rate::Rate,
    state::State,
};

/// What one node may send, counted in events or in KiB, whichever is more. The rest waits on the node.
const UNITS_PER_SECOND: u32 = 5_000;
const UNIT_BURST: u32 = 20_000;
/// Beyond this many small batches a second from all nodes, acknowledgements are held back, so that
/// each node's next batch is larger. A batch costs as much as ten events in it.
const SMALL_BATCHES_PER_SECOND: u32 = 1_500;
/// How much of all nodes' batches may be decoded and on its way to the store, in KiB.
const DECODED_KIB: usize = 6 << 10;
/// So much more is kept for nodes that have little to send, so that their news passes a storm's queue.
const DECODED_KIB_OF_QUIET_NODES: usize = 1 << 10;

/// The gRPC service that agents report to.
pub(crate) fn service(access: Access, state: Arc<State>) -> IngestServer<Service> {
    let small_batches = Rate::new(SMALL_BATCHES_PER_SECOND, SMALL_BATCHES_PER_SECOND).into();
    let context = Arc::new(Context {
        access,
        state,
        decoded: Semaphore::new(DECODED_KIB),
        decoded_of_quiet_nodes: Semaphore::new(DECODED_KIB_OF_QUIET_NODES),
        small_batches,
        told_of_long_list: false.into(),
    });
    IngestServer::new(Service { context, nodes: Mutex::default() })
        .max_decoding_message_size(MAX_REQUEST_BYTES)
}

/// See [`service`].
pub(crate) struct Service {
    context: Arc<Context>,
    nodes: Mutex<HashMap<String, Arc<Node>>>,
}

struct Context {
    access: Access,
    state: Arc<State>,
    decoded: Semaphore,
    decoded_of_quiet_nodes: Semaphore,
    small_batches: Mutex<Rate>,
    told_of_long_list: AtomicBool,
}

/// What outlives a node's streams.
struct Node {
    name: String,
    /// Rises with each new stream, which takes over from the one before.
    latest_stream: watch::Sender<u64>,
    /// Held by the stream that may write.
    turn: tokio::sync::Mutex<Rate>,
}

impl Service {
    fn node(&self, name: &str) -> Arc<Node> {
        let mut nodes = lock(&self.nodes);
        if let Some(node) = nodes.get(name) {
            return node.clone();
        }
        if nodes.len() == nodes.capacity() {
            let rested = |node: &Node| node.turn.try_lock().is_ok_and(|rate| rate.is_rested());
            nodes.retain(|_, node| Arc::strong_count(node) > 1 || !rested(node));
        }
        let turn = Rate::new(UNITS_PER_SECOND, UNIT_BURST).into();
        let node = Arc::new(Node { name: name.into(), latest_stream: Default::default(), turn });
        nodes.insert(name.into(), node.clone());
        node
    }

    async fn authenticate(&self, request: &Request<()>) -> Result<(Token, Arc<Node>), Status> {
        let token = Token::from_metadata(request.metadata())?;
        let name = request.metadata().get(NODE_HEADER).and_then(|name| name.to_str().ok());
        let missing = || Status::invalid_argument(format!("the call has no `{NODE_HEADER}`"));
        let name = name.ok_or_else(missing)?;
        let peer = request.remote_addr().map(|address| address.ip());
        self.context.access.check_agent(&token, name, peer).await?;
        self.context.access.welcome(request);
        check_protocol(request.metadata())?;
        Ok((token, self.node(name)))
    }
}

#[tonic::async_trait]
impl Ingest for Service {
    type ReportStream = ReceiverStream<Result<ReportResponse, Status>>;

    async fn report(
        &self,
        request: Request<Streaming<ReportRequest>>,
    ) -> Result<Response<Self::ReportStream>, Status> {
        let (metadata, extensions, requests) = request.into_parts();
        let call = Request::from_parts(metadata, extensions, ());
        let (token, node) = Box::pin(self.authenticate(&call)).await.inspect_err(|status| {
            self.context.state.metrics.count_refusal(match status.code() {
                Code::Unauthenticated => "bad_token",
                Code::PermissionDenied => "not_this_nodes_agent",
                Code::Unavailable => "no_review",
                Code::ResourceExhausted => "rate",
                Code::FailedPrecondition => "other_release",
                _ => "malformed",
            });
        })?;
        let (responses, outgoing) = mpsc::channel(2);
        // A task of its own, so that a lost connection cannot cancel a write halfway.
        tokio::spawn(stream::serve(self.context.clone(), node, token, requests, responses));
        let mut response = Response::new(ReceiverStream::new(outgoing));
        name_protocol(response.metadata_mut());
        Ok(response)
    }
}
