//! Opens the store and the listeners, and starts everything else.

use std::{
    collections::BTreeSet,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, anyhow, bail};
use futures::FutureExt as _;
use probelight_proto::{
    DESCRIPTORS,
    v1::{query_server, views_server},
};
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::timeout,
};
use tonic::{
    service::Routes,
    transport::{Server, server::TcpIncoming},
};
use tonic_health::ServingStatus;

use crate::{
    access::Access,
    ingest, leader_tasks, monitor,
    options::Options,
    peers, query,
    state::State,
    store::{self, Store},
};

/// Thousands of agents reconnect at once after a restart.
const BACKLOG: u32 = 4096;

/// Runs until SIGTERM or SIGINT, or until something fails for good.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut names = BTreeSet::new();
    if let Some(twin) = options.sinks.iter().find(|sink| !names.insert(sink.name())) {
        bail!("two sinks are named {}", twin.name());
    }
    let (dir, ca_file) = (&options.data_dir, options.database_ca_file.as_deref());
    let store = match &options.database_url {
        Some(url) if options.move_to_postgres => {
            let (events, incidents) = store::move_to_postgres(dir, url, ca_file).await?;
            println!("Copied {events} events and {incidents} incidents. The SQLite file is kept.");
            return Ok(());
        }
        Some(url) => Store::open_postgres(url, ca_file, options.retention()).await?,
        None => Store::open_sqlite(dir, options.retention()).await?,
    };
    let mut terminate = signal(SignalKind::terminate())?;
    let state = Arc::new(State::new(store));
    let result = tokio::select! {
        result = serve(state.clone(), options) => result,
        Some(damage) = state.store.damaged() => Err(damage.into()),
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    };
    // Nothing else needs an orderly end: what was acknowledged is on disk.
    if let Some(term) = state.term() {
        drop(timeout(Duration::from_secs(2), state.store.resign(term)).await);
    }
    result
}

async fn serve(state: Arc<State>, options: Options) -> anyhow::Result<()> {
    let mut config = kube::Config::infer().await.context("cannot find the API server")?;
    config.connect_timeout = Some(Duration::from_secs(5));
    let namespace = options.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
    state.cluster.home.get_or_init(|| namespace.clone());
    let client = kube::Client::try_from(config)?;
    let mut tasks: JoinSet<anyhow::Result<()>> = JoinSet::new();

    // The history is served first, since that needs nothing but the store.
    let local = routes(query::services(state.clone(), None, options.ephemeral_storage)).await?;
    let incoming = TcpIncoming::from(listen(options.admin_listen)?).with_nodelay(Some(true));
    tasks.spawn(async { Ok(grpc().add_routes(local).serve_with_incoming(incoming).await?) });
    let leading = leader_tasks::run(state.clone(), client.clone(), options.clone());
    tasks.spawn(async { Err(leading.await) });

    if state.store.is_shared() {
        let state = state.clone();
        tasks.spawn(async move { match peers::run(&state).await {} });
    }

    let has_teams = !options.access.teams.is_empty();
    let access = Access::start(options.access, client, &namespace, &options.data_dir).await?;
    let query = query::services(state.clone(), Some(access.clone()), options.ephemeral_storage);
    let readers = routes(query).await?;
    let network = readers.clone().add_service(ingest::service(access.clone(), state.clone()));
    let incoming = access.tls_incoming(listen(options.listen)?);
    tasks.spawn(async { Ok(grpc().add_routes(network).serve_with_incoming(incoming).await?) });
    let tunnels = has_teams.then(|| {
        let (tunnels, incoming) = tokio::sync::mpsc::channel(16);
        let incoming = tokio_stream::wrappers::ReceiverStream::new(incoming);
        tasks.spawn(async { Ok(grpc().add_routes(readers).serve_with_incoming(incoming).await?) });
        tunnels
    });
    let monitor = monitor::serve(state, access, listen(options.metrics_listen)?, tunnels);
    tasks.spawn(monitor.map(Ok));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "serving on {}", options.listen);

    tasks.join_next().await.transpose()?.transpose()?;
    Err(anyhow!("a listener has closed"))
}

fn grpc() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(30)))
        .http2_keepalive_timeout(Some(Duration::from_secs(60)))
        .max_concurrent_streams(64)
}

/// The services for readers, with reflection and health.
async fn routes(readers: Routes) -> anyhow::Result<Routes> {
    let (health, health_service) = tonic_health::server::health_reporter();
    for name in [query_server::SERVICE_NAME, views_server::SERVICE_NAME] {
        health.set_service_status(name, ServingStatus::Serving).await;
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(query_server::SERVICE_NAME)
            .with_service_name(views_server::SERVICE_NAME)
            .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
    };
    Ok(readers
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}

/// `[::]` stands for every address, also on a node that has IPv6 turned off.
fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bound = bind(address).or_else(|error| match address {
        SocketAddr::V6(v6)
            if v6.ip().is_unspecified() && error.kind() != io::ErrorKind::AddrInUse =>
        {
            bind((Ipv4Addr::UNSPECIFIED, v6.port()).into())
        }
        _ => Err(error),
    });
    bound.with_context(|| format!("cannot listen on {address}"))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
    if address.is_ipv6() {
        rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
