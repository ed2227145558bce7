//! Gets the user's credentials once, and again when they have expired or are no longer accepted.
//!
//! kube is handed only the result. Given a plugin, it would run that three times for each client.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, anyhow};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use kube::{Client, config::AuthInfo};
use tokio::sync::Mutex;

use super::{kubeconfig::Loaded, plugin};

/// Credentials that were refused from the start are not renewed sooner, since the plugin may prompt each time.
const REFUSED_FOR: Duration = Duration::from_secs(60);

pub(super) struct Credentials {
    kubeconfig: Loaded,
    login: Arc<Mutex<Arc<Login>>>,
}

/// One set of credentials. It has its own client, since a certificate belongs to a connection.
pub(super) struct Login {
    client: Client,
    made: Instant,
    expires: Option<Timestamp>,
    was_accepted: AtomicBool,
    is_spent: AtomicBool,
}

impl Credentials {
    pub(super) async fn new(kubeconfig: Loaded) -> Result<Self> {
        let login = Login::new(&kubeconfig, kubeconfig.config.auth_info.clone()).await?;
        Ok(Self { kubeconfig, login: Arc::new(Mutex::new(login.into())) })
    }

    /// Requests that find the credentials spent at the same time share one renewal.
    pub(super) async fn current(self: &Arc<Self>) -> Result<Arc<Login>> {
        let mut login = self.login.clone().lock_owned().await;
        if login.is_usable() {
            return Ok(login.clone());
        }
        let credentials = self.clone();
        // A task of its own, so that a person's login outlives the request that began it and timed out.
        let renewal = tokio::spawn(async move {
            let kubeconfig = &credentials.kubeconfig;
            let user = kubeconfig.user_now().context("cannot read the kubeconfig again")?;
            *login = Login::new(kubeconfig, user).await?.into();
            Ok(login.clone())
        });
        renewal.await?
    }

    /// What the user can do when the API server refuses them.
    pub(super) fn remedy(&self) -> &'static str {
        match &self.kubeconfig.config.auth_info.auth_provider {
            // A refresh token may work only once, and only kubectl saves the one that replaces it.
            Some(provider) if provider.name == "oidc" => {
                "run `kubectl version` once, which renews the kubeconfig's OIDC token"
            }
            _ => "log in again",
        }
    }
}

impl Login {
    async fn new(kubeconfig: &Loaded, mut user: AuthInfo) -> Result<Self> {
        let mut expires = None;
        if let Some(exec) = user.exec.take().filter(|_| !has_own_credentials(&user)) {
            let issued = plugin::run(&exec).await?;
            expires = issued.expiration_timestamp;
            user.token = issued.token.map(Into::into);
            user.client_certificate_data =
                issued.client_certificate_data.map(|pem| STANDARD.encode(pem));
            user.client_key_data = issued.client_key_data.map(|pem| STANDARD.encode(pem).into());
        }
        let mut config = kubeconfig.config.clone();
        config.auth_info = user;
        let client = Client::try_from(config).map_err(|error| {
            anyhow!("cannot use the kubeconfig's credentials or proxy: {error}")
        })?;
        let (was_accepted, is_spent) = Default::default();
        Ok(Self { client, made: Instant::now(), expires, was_accepted, is_spent })
    }

    pub(super) fn client(&self) -> Client {
        self.client.clone()
    }

    fn is_usable(&self) -> bool {
        !self.is_spent.load(Ordering::Relaxed)
            && self.expires.is_none_or(|expires| Timestamp::now() < expires)
    }

    pub(super) fn note_accepted(&self) {
        self.was_accepted.store(true, Ordering::Relaxed);
    }

    /// Returns whether the next request gets new credentials.
    pub(super) fn note_refused(&self) -> bool {
        if self.was_accepted.load(Ordering::Relaxed) || self.made.elapsed() >= REFUSED_FOR {
            self.is_spent.store(true, Ordering::Relaxed);
        }
        !self.is_usable()
    }
}

/// As in kubectl, these take the place of a plugin.
fn has_own_credentials(user: &AuthInfo) -> bool {
    user.token.is_some()
        || user.token_file.is_some()
        || user.username.is_some()
        || user.client_certificate.is_some()
        || user.client_certificate_data.is_some()
}
