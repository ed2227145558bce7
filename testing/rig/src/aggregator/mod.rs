//! An aggregator process, and the clients to talk to it.

mod api_server;
mod link;

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use api_server::{ApiServer, NAMESPACE, agent_claims, token};
pub use link::{Condition, Link};
use probelight_proto::{
    delivery::{NODE_HEADER, SERVER_NAME, name_protocol},
    ingest::v1::{ReportRequest, ReportResponse, ingest_client::IngestClient},
    v1::{
        Event, Exit, Filter, Pod, SubscribeRequest, SubscribeResponse, Summary, event::Detail,
        query_client::QueryClient, subscribe_response::Item,
    },
};
use probelight_uplink::{Config, FetchCa, Uplink};
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    net::{TcpSocket, TcpStream},
    process::{Child, Command},
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Request, Status, Streaming,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

/// How long any one condition may take.
pub const PATIENCE: Duration = Duration::from_secs(180);

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"));
}

pub async fn drained(uplink: &Uplink) {
    until("the uplink to drain", async || uplink.unacknowledged() == 0).await;
}

/// An event that is known by its container's name.
pub fn event(namespace: &str, name: impl ToString) -> Event {
    let pod = Pod {
        uid: "uid".into(),
        namespace: namespace.into(),
        name: "pod".into(),
        ..Default::default()
    };
    let detail = Some(Detail::Summary(Summary::default()));
    Event { pod: Some(pod), container: name.to_string(), detail, ..Default::default() }
}

/// The exit of the one pod in a namespace, which opens an incident.
pub fn crash(namespace: &str) -> Event {
    let exit = Exit { exit_code: 1, signals_traced: true, ..Default::default() };
    let mut crash = event(namespace, "app");
    let pod = crash.pod.as_mut().unwrap();
    (pod.uid, pod.restart_policy) = (namespace.into(), "Always".into());
    Event { container_id: namespace.into(), detail: Some(Detail::Exit(exit)), ..crash }
}

pub fn names(events: &[Event]) -> Vec<&str> {
    let named = events.iter().filter(|event| event.kind() != "gap");
    named.map(|event| event.container.as_str()).collect()
}

pub fn with_token<T>(message: T, token: &str) -> Request<T> {
    let mut request = Request::new(message);
    if !token.is_empty() {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    request
}

/// Reads up to `caught_up`.
pub async fn history(stream: &mut Streaming<SubscribeResponse>) -> Vec<Event> {
    let mut events = Vec::new();
    while let Some(Item::Event(event)) = stream.message().await.unwrap().unwrap().item {
        events.push(event);
    }
    events
}

/// Opens an agent's stream on a connection that is there already.
pub async fn report(
    channel: Channel,
    token: &str,
    node: &str,
) -> Result<(mpsc::Sender<ReportRequest>, Streaming<ReportResponse>), Status> {
    let (requests, outgoing) = mpsc::channel(4);
    let mut request = with_token(ReceiverStream::new(outgoing), token);
    request.metadata_mut().insert(NODE_HEADER, node.parse().unwrap());
    name_protocol(request.metadata_mut());
    let response = IngestClient::new(channel).report(request).await?;
    Ok((requests, response.into_inner()))
}

/// The files that the kubelet would mount for an agent are in `home`.
pub fn uplink_config(node: &str, home: &Path, address: &str) -> Config {
    Config {
        node: node.into(),
        state_dir: home.join("state"),
        memory_dir: home.join("memory"),
        spool_max_bytes: 64 << 20,
        ca_file: home.join("ca.crt"),
        token_file: home.join("token"),
        address: watch::channel(Some(address.into())).1,
        fetch_ca: None,
    }
}

pub struct Rig {
    pub api_server: ApiServer,
    pub folder: TempDir,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub flags: Vec<String>,
    pub process: Option<Child>,
    /// Bound and never listening, so that no other test takes the ports between restarts.
    _reservations: [TcpSocket; 2],
}

fn reserve_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

impl Rig {
    pub async fn start(flags: &[&str]) -> Self {
        Self::start_on(ApiServer::start().await, flags).await
    }

    /// Replicas share an API server, and so a CA.
    pub async fn start_on(api_server: ApiServer, flags: &[&str]) -> Self {
        let reservations = [reserve_port(), reserve_port()];
        let mut rig = Self {
            api_server,
            folder: TempDir::new().unwrap(),
            address: reservations[0].local_addr().unwrap(),
            admin: reservations[1].local_addr().unwrap(),
            flags: flags.iter().map(|flag| flag.to_string()).collect(),
            process: None,
            _reservations: reservations,
        };
        let kubeconfig = json!({
            "current-context": "mock",
            "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
            "clusters": [{"name": "mock", "cluster": {"server": format!("http://{}", rig.api_server.address)}}],
            "users": [{"name": "mock", "user": {}}],
        });
        fs::write(rig.path("kubeconfig"), kubeconfig.to_string()).unwrap();
        rig.revive().await;
        until("the CA to be published", async || rig.api_server.ca_bundle().is_some()).await;
        rig
    }

    /// Starts on a copy of the SQLite store in a folder, which may be open but must be idle.
    pub async fn start_with(history: &Path, flags: &[&str]) -> Self {
        let mut rig = Self::start(flags).await;
        rig.kill().await;
        fs::remove_file(rig.path("data/probelight.db-shm")).ok();
        for name in ["probelight.db", "probelight.db-wal"] {
            fs::copy(history.join(name), rig.path("data").join(name)).unwrap();
        }
        rig.revive().await;
        rig
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(crate::program("probelight-aggregator"));
        command
            .env_clear()
            .env("KUBECONFIG", self.path("kubeconfig"))
            .env("POD_NAMESPACE", NAMESPACE);
        command.arg("--data-dir").arg(self.path("data")).args(&self.flags);
        command.args(["--listen", &self.address.to_string()]);
        command.args([
            "--admin-listen",
            &self.admin.to_string(),
            "--metrics-listen",
            "127.0.0.1:0",
        ]);
        command.kill_on_drop(true);
        command
    }

    /// Starts the aggregator, and waits until it answers.
    pub async fn revive(&mut self) {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut process =
            self.command().stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        until("the aggregator to listen", async || {
            assert_eq!(process.try_wait().unwrap(), None, "the aggregator ended");
            TcpStream::connect(self.address).await.is_ok()
        })
        .await;
        self.process = Some(process);
    }

    /// With SIGKILL.
    pub async fn kill(&mut self) {
        self.process.take().unwrap().kill().await.unwrap();
    }

    /// Waits until a restart would remember this many tokens.
    pub async fn tokens_saved(&self, count: usize) {
        until("the decisions to be saved", async || {
            let saved = fs::read_to_string(self.path("data/access/tokens.v1.json"));
            saved.is_ok_and(|saved| saved.matches("fresh_until").count() >= count)
        })
        .await;
    }

    /// Writes a node's token and CA.
    pub fn home(&self, node: &str) -> PathBuf {
        let home = self.path(node);
        fs::create_dir_all(&home).unwrap();
        fs::write(home.join("token"), token(agent_claims(node))).unwrap();
        fs::write(home.join("ca.crt"), self.api_server.ca_bundle().unwrap()).unwrap();
        home
    }

    pub fn uplink(&self, node: &str) -> Uplink {
        Uplink::start(uplink_config(node, &self.home(node), &self.address.to_string()))
    }

    pub fn fetch_ca(&self) -> Option<FetchCa> {
        let api_server = self.api_server.clone();
        Some(Arc::new(move || Box::pin(std::future::ready(api_server.ca_bundle()))))
    }

    pub fn endpoint(&self) -> Endpoint {
        let ca = Certificate::from_pem(self.api_server.ca_bundle().unwrap());
        let tls = ClientTlsConfig::new().ca_certificate(ca).domain_name(SERVER_NAME);
        let endpoint = Endpoint::from_shared(format!("https://{}", self.address)).unwrap();
        endpoint.tls_config(tls).unwrap()
    }

    pub async fn channel(&self) -> Channel {
        self.endpoint().connect().await.unwrap()
    }

    pub async fn admin(&self) -> QueryClient<Channel> {
        QueryClient::connect(format!("http://{}", self.admin)).await.unwrap()
    }

    /// Subscribes over the network.
    pub async fn subscribe(
        &self,
        token: &str,
        request: SubscribeRequest,
    ) -> Result<Streaming<SubscribeResponse>, Status> {
        let mut client = QueryClient::new(self.channel().await);
        Ok(client.subscribe(with_token(request, token)).await?.into_inner())
    }

    /// Opens an agent's stream with no uplink behind it.
    pub async fn report(
        &self,
        token: &str,
        node: &str,
    ) -> Result<(mpsc::Sender<ReportRequest>, Streaming<ReportResponse>), Status> {
        report(self.channel().await, token, node).await
    }

    /// What the store holds from a node.
    pub async fn stored(&self, node: &str) -> Vec<Event> {
        let filter = Some(Filter { nodes: vec![node.into()], ..Default::default() });
        let request = SubscribeRequest { filter, ..Default::default() };
        let mut stream = self.admin().await.subscribe(request).await.unwrap().into_inner();
        let mut events = history(&mut stream).await;
        events.retain(|event| event.node == node);
        events
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.path("log")).unwrap_or_default();
            let last: Vec<_> = log.lines().rev().take(15).collect();
            eprintln!("the aggregator's last lines, latest first:\n{}", last.join("\n"));
        }
    }
}
