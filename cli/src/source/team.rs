//! The route for a team's members: through the API server's proxy, with the tokens of their teams.
//!
//! The API server takes the user's own credentials off the request. Inside the tunnel, TLS runs to the
//! aggregator itself.

use std::{
    collections::BTreeSet,
    future::ready,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use hyper::{
    Request, StatusCode,
    header::{CONNECTION, UPGRADE},
    upgrade::Upgraded,
};
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    authorization::v1::{SelfSubjectRulesReview, SelfSubjectRulesReviewSpec},
    core::v1::ServiceAccount,
};
use kube::{Api, Client, api::PostParams, client::Body};
use probelight_proto::delivery::{
    MAX_TEAMS_OF_A_CALL, OTHER_TEAM_TOKEN, SERVER_NAME, TEAM_ACCOUNT_PREFIX, TUNNEL_PROTOCOL,
};
use tonic::transport::Endpoint;

use super::{
    install::published_ca,
    link::{Link, kept_alive, secret, tls},
};
use crate::{cluster::Cluster, output::HINT};

/// The shortest that Kubernetes gives, and so how long someone who has left a team may read on.
const TOKEN_LIFETIME: Duration = Duration::from_secs(600);

pub struct Teams {
    pub cluster: Cluster,
    namespace: String,
    /// The service accounts of the user's teams; never empty.
    accounts: BTreeSet<String>,
}

impl Teams {
    /// `None` if the user is in no team. `namespace` is where the aggregator runs.
    pub async fn of_user(cluster: Cluster, namespace: String) -> Option<Self> {
        published_ca(&cluster, &namespace).await.ok()?;
        let spec = SelfSubjectRulesReviewSpec { namespace: Some(namespace.clone()) };
        let review = &SelfSubjectRulesReview { spec, ..Default::default() };
        let ask =
            |client| async move { Api::all(client).create(&PostParams::default(), review).await };
        let mut rules = cluster.ask(ask).await.ok()?.status?.resource_rules;
        rules
            .retain(|rule| rule.resources.iter().flatten().any(|it| it == "serviceaccounts/token"));
        let names = rules.into_iter().flat_map(|rule| rule.resource_names).flatten();
        let accounts: BTreeSet<_> =
            names.filter(|name| name.starts_with(TEAM_ACCOUNT_PREFIX)).collect();
        (!accounts.is_empty()).then_some(Self { cluster, namespace, accounts })
    }

    pub async fn connect(&self) -> Result<Link> {
        let teams = self.accounts.len();
        ensure!(
            teams <= MAX_TEAMS_OF_A_CALL,
            "you are in {teams} teams, and the limit is {MAX_TEAMS_OF_A_CALL}{HINT}an administrator \
             can make one team of all those namespaces"
        );
        let (mut tokens, renew_at) = (Vec::new(), Some(Instant::now() + TOKEN_LIFETIME / 2));
        for account in &self.accounts {
            let token = self.token(account).await;
            let token = token.with_context(|| format!("cannot get a token of {account}"))?;
            tokens.push(match tokens.is_empty() {
                true => ("authorization", secret(&format!("Bearer {token}"))?),
                false => (OTHER_TEAM_TOKEN, secret(&token)?),
            });
        }
        let ca = published_ca(&self.cluster, &self.namespace).await?;
        // The tunnel carries one connection. When that ends, the caller makes another.
        let mut tunnel = Some(self.tunnel().await?);
        let connector =
            tower::service_fn(move |_| ready(tunnel.take().context("the tunnel has closed")));
        let endpoint = kept_alive(Endpoint::from_static("https://probelight"));
        let channel =
            endpoint.tls_config(tls(&ca, SERVER_NAME))?.connect_with_connector(connector).await;
        let channel = channel.map_err(|error| {
            anyhow!("the aggregator does not answer: {}", probelight_facts::root_cause(&error))
        })?;
        Ok(Link { channel, tokens, renew_at })
    }

    async fn token(&self, account: &str) -> Result<String> {
        let spec = TokenRequestSpec {
            audiences: vec!["probelight".into()],
            expiration_seconds: Some(TOKEN_LIFETIME.as_secs() as i64),
            ..Default::default()
        };
        let request = &TokenRequest { spec, ..Default::default() };
        let ask = |client| async move {
            let accounts = Api::<ServiceAccount>::namespaced(client, &self.namespace);
            accounts.create_token_request(account, &PostParams::default(), request).await
        };
        let token = self.cluster.ask(ask).await?.status.map(|status| status.token);
        token.context("the API server gave none")
    }

    async fn tunnel(&self) -> Result<Upgraded> {
        let namespace = &self.namespace;
        let path =
            &format!("/api/v1/namespaces/{namespace}/services/https:probelight:7464/proxy/tunnel");
        let ask = |client: Client| async move {
            let request =
                Request::get(path).header(CONNECTION, "Upgrade").header(UPGRADE, TUNNEL_PROTOCOL);
            client.send(request.body(Body::empty()).map_err(kube::Error::HttpError)?).await
        };
        let response = self.cluster.ask(ask).await?;
        ensure!(
            response.status() == StatusCode::SWITCHING_PROTOCOLS,
            "the API server does not get through to Service {namespace}/probelight: {}{HINT}the \
             aggregator may be down or restarting, or a firewall may keep the API server from port 7464",
            response.status()
        );
        hyper::upgrade::on(response).await.context("the tunnel did not open")
    }
}
