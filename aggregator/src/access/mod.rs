//! Who may connect, who they are, and what they may see.

mod api_server;
mod authority;
mod certificate;
mod decisions;
mod listener;
mod private_file;
mod team;
#[cfg(test)]
mod tests;
mod token;
mod viewer;

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use api_server::{ApiServer, Role};
use certificate::Keeper;
pub use listener::Connection;
use probelight_proto::{
    Timestamp,
    delivery::{MAX_TEAMS_OF_A_CALL, OTHER_TEAM_TOKEN},
};
use team::{Team, Teams};
pub(crate) use token::Token;
use token::Tokens;
use tonic::{Request, Status, metadata::MetadataMap};
pub use viewer::Viewer;
use viewer::Viewers;

use crate::{lock, rate::Rate};

/// The flags about TLS and tokens.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "access")]
pub struct Options {
    /// The agents' service account, in the aggregator's namespace
    #[arg(long, default_value = "probelight-agent", value_name = "NAME")]
    pub agent_service_account: String,
    /// Show these namespaces to the service account probelight-team-NAME; may be repeated
    #[arg(long = "team", value_name = "NAME:NAMESPACE,...")]
    pub teams: Vec<Team>,
    /// One more DNS name or address for the server's certificate
    #[arg(long = "tls-name", value_name = "NAME")]
    pub tls_names: Vec<String>,
    /// Serve tls.crt and tls.key from this folder and publish its ca.crt, in place of making a CA
    #[arg(long, value_name = "DIR")]
    pub tls_dir: Option<PathBuf>,
    /// How long a server certificate lasts, such as 90d or 12h. The CA lasts 40 times as long
    #[arg(long, default_value = "90d", value_name = "DURATION", value_parser = parse_lifetime)]
    pub certificate_lifetime: Duration,
}

fn parse_lifetime(text: &str) -> Result<Duration, String> {
    probelight_proto::Duration::parse_between(text, "3s", "825d")
}

/// The gate in front of every network listener.
#[derive(Clone)]
pub struct Access {
    tls: Arc<rustls::ServerConfig>,
    tokens: Arc<Tokens>,
    viewers: Arc<Viewers>,
    agent_user: String,
    strangers: listener::Strangers,
}

impl Access {
    /// Gets a certificate and keeps it fresh. If the API server is away, it goes by what it kept in
    /// `data_dir`.
    pub async fn start(
        options: Options,
        client: kube::Client,
        namespace: &str,
        data_dir: &Path,
    ) -> anyhow::Result<Self> {
        let folder = data_dir.join("access");
        let tls = Keeper::start(&options, client.clone(), namespace, &folder).await?;
        let api_server = Arc::new(ApiServer::new(client));
        let tokens = Arc::new(Tokens::new(api_server.clone(), &folder));
        let teams = Teams { namespace: namespace.into(), all: options.teams.clone() };
        let viewers = Arc::new(Viewers::new(api_server, tokens.clone(), teams, &folder));
        let account = &options.agent_service_account;
        let agent_user = format!("system:serviceaccount:{namespace}:{account}");
        Ok(Self { tls, tokens, viewers, strangers: Default::default(), agent_user })
    }

    /// Identifies the caller of a query. The call counts as open until the `Viewer` is dropped.
    pub async fn viewer(&self, call: &Request<()>) -> Result<Viewer, Status> {
        let peer = call.remote_addr().map(|address| address.ip());
        let others =
            call.metadata().get_all(OTHER_TEAM_TOKEN).into_iter().take(MAX_TEAMS_OF_A_CALL);
        let others = others.map(|token| Token::parse(token.to_str().unwrap_or_default()));
        let others = others.collect::<Result<_, _>>()?;
        let token = Token::from_metadata(call.metadata())?;
        self.viewers.identify_with(token, others, peer).await.inspect(|_| self.welcome(call))
    }

    /// Passes if these headers hold the token of someone who may read the metrics.
    pub(crate) async fn check_scraper(
        &self,
        headers: http::HeaderMap,
        peer: Option<IpAddr>,
    ) -> Result<(), Status> {
        let token = Token::of_scraper(&MetadataMap::from_headers(headers))?;
        self.viewers.identify(token, peer).await?.admit_scraper().await
    }

    /// Passes if the token is that of an agent on this node.
    pub(crate) async fn check_agent(
        &self,
        token: &Token,
        node: &str,
        peer: Option<IpAddr>,
    ) -> Result<(), Status> {
        let identity = self.tokens.identify(token, Role::Agent, peer).await?;
        let refusal = match identity.node() {
            _ if identity.user != self.agent_user => {
                format!("only {} may report events, not {}", self.agent_user, identity.user)
            }
            None => "the token names no node: it must be bound to a pod or a node".into(),
            Some(own) if own != node => format!("the token is for node {own}, not for {node}"),
            Some(_) => return Ok(()),
        };
        Err(Status::permission_denied(refusal))
    }
}

/// Seconds since 1970. Certificates, tokens and kept decisions all go by the wall clock.
fn now() -> i64 {
    Timestamp::now().seconds
}
