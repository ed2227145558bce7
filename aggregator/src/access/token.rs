//! Turns a service-account token into an identity.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    path::Path,
    sync::{Arc, Mutex},
};

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tonic::{Status, metadata::MetadataMap};

use super::{
    Rate,
    api_server::{ApiServer, NoAnswer, Role, Urgency},
    decisions::{self, Decision, Decisions},
    lock, now,
};

const AUDIENCE: &str = "probelight";
const NODE_CLAIM: &str = "authentication.kubernetes.io/node-name";
const MAX_TOKEN_BYTES: usize = 8 << 10;
const EXPIRED: &str = "the token has expired";
const WRONG_AUDIENCE: &str = "the token is for another audience";
/// How long a refusal is cached.
const REFUSAL_SECONDS: i64 = 10;
/// Unknown tokens that one address may have refused or under review; one more each second.
const STRANGERS_PER_ADDRESS: u32 = 20;

/// A token that is worth a review. Its claims serve only to refuse: nothing here is verified.
#[derive(Clone)]
pub struct Token {
    text: String,
    key: String,
    expires: i64,
    /// It claims the audience `probelight`. Otherwise it is reviewed as one for the API server.
    is_for_probelight: bool,
}

impl Token {
    /// The token of an agent or a subscriber.
    pub fn from_metadata(metadata: &MetadataMap) -> Result<Self, Status> {
        Self::parse(bearer(metadata)?)
    }

    /// Prometheus sends the token of its own pod, which is meant for the API server, so that one
    /// is taken too.
    pub fn of_scraper(metadata: &MetadataMap) -> Result<Self, Status> {
        Self::for_any_audience(bearer(metadata)?)
    }

    pub fn parse(text: &str) -> Result<Self, Status> {
        let token = Self::for_any_audience(text)?;
        if token.is_for_probelight { Ok(token) } else { Err(refusal(WRONG_AUDIENCE)) }
    }

    fn for_any_audience(text: &str) -> Result<Self, Status> {
        if text.len() > MAX_TOKEN_BYTES {
            return Err(refusal(&format!("the token is over {MAX_TOKEN_BYTES} bytes")));
        }
        let text = text.trim();
        let payload = text.split('.').nth(1).and_then(|part| URL_SAFE_NO_PAD.decode(part).ok());
        let claims: Value = payload
            .and_then(|json| serde_json::from_slice(&json).ok())
            .ok_or_else(|| refusal("the token is not a service account's"))?;
        let audience = &claims["aud"];
        Ok(Self {
            text: text.into(),
            key: decisions::key(text.as_bytes()),
            expires: claims["exp"].as_i64().unwrap_or(i64::MAX),
            is_for_probelight: audience == AUDIENCE
                || audience.as_array().is_some_and(|all| all.contains(&AUDIENCE.into())),
        })
    }
}

fn bearer(metadata: &MetadataMap) -> Result<&str, Status> {
    let header = metadata.get("authorization").and_then(|value| value.to_str().ok());
    match header.and_then(|header| header.split_once(' ')) {
        Some((scheme, text)) if scheme.eq_ignore_ascii_case("bearer") => Ok(text),
        _ => Err(refusal("no token was sent as `authorization: Bearer <token>`")),
    }
}

fn refusal(why: &str) -> Status {
    let remedy = format!("get one with `kubectl create token ACCOUNT --audience {AUDIENCE}`");
    Status::unauthenticated(format!("{why}; {remedy}"))
}

/// Whose a token is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub user: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

impl Identity {
    pub fn node(&self) -> Option<&str> {
        Some(self.extra.get(NODE_CLAIM)?.first()?)
    }
}

pub type Verdict = Result<Identity, String>;

pub struct Tokens {
    api_server: Arc<ApiServer>,
    decisions: Arc<Decisions<Verdict>>,
    strangers: Mutex<HashMap<IpAddr, Rate>>,
}

impl Tokens {
    pub fn new(api_server: Arc<ApiServer>, folder: &Path) -> Self {
        let decisions = Decisions::load(folder.join("tokens.v1.json"));
        Self { api_server, decisions, strangers: Mutex::default() }
    }

    pub async fn identify(
        &self,
        token: &Token,
        role: Role,
        peer: Option<IpAddr>,
    ) -> Result<Identity, Status> {
        let now = now();
        let verdict = match self.decisions.get(&token.key) {
            Some(known)
                if known.is_fresh(now)
                    && known.fresh_until - known.made <= max_age_seconds(role) =>
            {
                known.verdict
            }
            Some(known) if known.granted => {
                // Known agents never queue: thousands may reconnect at once.
                let queue = role == Role::Viewer || !known.stands_in(&NoAnswer::Busy, now);
                let urgency = if queue { Urgency::Short } else { Urgency::IfIdle };
                match self.review(token, role, urgency).await {
                    Err(NoAnswer::Busy) if queue => return Err(NoAnswer::Busy.into()),
                    Err(why) if known.stands_in(&why, now) => known.verdict,
                    answer => answer?,
                }
            }
            _ if token.expires <= now => Err(EXPIRED.into()),
            _ => self.review_stranger(token, role, peer).await?,
        };
        verdict.map_err(|why| refusal(&why))
    }

    /// Limits unknown tokens by address, so that one client's forgeries cannot use up all reviews.
    async fn review_stranger(
        &self,
        token: &Token,
        role: Role,
        peer: Option<IpAddr>,
    ) -> Result<Verdict, Status> {
        let peer = peer.filter(|peer| !peer.to_canonical().is_loopback());
        if let Some(peer) = peer {
            let mut strangers = lock(&self.strangers);
            strangers.retain(|_, rate| !rate.is_rested());
            let rate = strangers.entry(peer).or_insert_with(|| Rate::new(1, STRANGERS_PER_ADDRESS));
            if !rate.try_take() {
                let why = format!("too many unknown tokens from {peer}; try again in a second");
                return Err(Status::resource_exhausted(why));
            }
        }
        let role = if role == Role::Viewer { Role::Stranger } else { role };
        let verdict = self.review(token, role, Urgency::Long).await?;
        if let (Some(peer), Ok(_)) = (peer, &verdict) {
            lock(&self.strangers).entry(peer).and_modify(Rate::give_back);
        }
        Ok(verdict)
    }

    async fn review(
        &self,
        token: &Token,
        role: Role,
        urgency: Urgency,
    ) -> Result<Verdict, NoAnswer> {
        let spec = TokenReviewSpec {
            audiences: token.is_for_probelight.then(|| vec![AUDIENCE.into()]),
            token: Some(token.text.clone()),
        };
        let review = TokenReview { spec, ..Default::default() };
        let status = self.api_server.review(&review, role, urgency).await?.status;
        let made = now();
        // The API server allows a minute's leeway; we allow none.
        let expired = token.expires <= made;
        let verdict =
            if expired { Err(EXPIRED.into()) } else { judge(token, status.unwrap_or_default()) };

        let granted = verdict.is_ok();
        // Agents that connected together must not come due together.
        let spread =
            i64::from(token.key.bytes().fold(0_u8, u8::wrapping_add)) * max_age_seconds(role) / 768;
        let fresh_until =
            made + if granted { max_age_seconds(role) - spread } else { REFUSAL_SECONDS };
        let expires = if granted { token.expires } else { fresh_until };
        let decision = Decision { verdict: verdict.clone(), granted, made, fresh_until, expires };
        self.decisions.insert(token.key.clone(), decision);
        Ok(verdict)
    }
}

/// How many seconds a revoked token may go on working.
fn max_age_seconds(role: Role) -> i64 {
    match role {
        Role::Agent => 900,
        Role::Viewer | Role::Stranger => 60,
    }
}

fn judge(token: &Token, status: TokenReviewStatus) -> Verdict {
    let user = status.user.filter(|_| status.authenticated == Some(true)).ok_or_else(|| {
        format!("the API server refused the token: {}", status.error.unwrap_or("no reason".into()))
    })?;
    // An authenticator that knows nothing of audiences says yes, and names none.
    let audiences = status.audiences.unwrap_or_default();
    if token.is_for_probelight && !audiences.iter().any(|audience| audience == AUDIENCE) {
        return Err(WRONG_AUDIENCE.into());
    }
    Ok(Identity {
        user: user.username.unwrap_or_default(),
        uid: user.uid,
        groups: user.groups.unwrap_or_default(),
        extra: user.extra.unwrap_or_default(),
    })
}
