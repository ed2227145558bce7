//! Keeps the served certificate fresh, its CAs in a Secret, and their bundle in a ConfigMap.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use backon::{BackoffBuilder as _, ExponentialBuilder};
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use probelight_proto::{Timestamp, delivery::SERVER_NAME};
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject as _},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{
    Options,
    api_server::LONG_TIMEOUT,
    authority::{Authorities, Issued},
    lock, now, private_file,
};

/// The name of both the Secret and the ConfigMap.
const OBJECT_NAME: &str = "probelight-ca";
const SECRET_KEY: &str = "authorities.v1.json";
const BUNDLE_KEY: &str = "ca.crt";
const CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// How long the listeners wait for the API server at start.
const START_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug, Default)]
struct Served(Mutex<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        lock(&self.0).clone()
    }
}

pub struct Keeper {
    secrets: Api<Secret>,
    config_maps: Api<ConfigMap>,
    /// The user's own certificate, if there is one.
    tls_dir: Option<PathBuf>,
    /// A copy of the Secret, for a start while the API server is away.
    copy: PathBuf,
    names: Vec<String>,
    lifetime: i64,
    authorities: Authorities,
    /// The served certificate, and the CA that signed it.
    issued: Option<(Issued, Issued)>,
    provider: Arc<CryptoProvider>,
    served: Arc<Served>,
}

impl Keeper {
    pub async fn start(
        options: &Options,
        client: kube::Client,
        namespace: &str,
        folder: &Path,
    ) -> Result<Arc<ServerConfig>> {
        let served = Arc::new(Served::default());
        let mut config = probelight_proto::tls::server(&[&rustls::version::TLS13])
            .with_no_client_auth()
            .with_cert_resolver(served.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        config.send_tls13_tickets = 0;

        let service =
            ["", ".svc", ".svc.cluster.local"].map(|s| format!("{SERVER_NAME}.{namespace}{s}"));
        let fixed = [SERVER_NAME, "localhost", "127.0.0.1", "::1"].map(String::from);
        let copy = folder.join(SECRET_KEY);
        let mut keeper = Self {
            secrets: Api::namespaced(client.clone(), namespace),
            config_maps: Api::namespaced(client, namespace),
            tls_dir: options.tls_dir.clone(),
            authorities: private_file::read(&copy).unwrap_or_default(),
            copy,
            names: [&fixed[..], &service, &options.tls_names].concat(),
            lifetime: options.certificate_lifetime.as_secs() as i64,
            issued: None,
            provider: config.crypto_provider().clone(),
            served,
        };
        let published = keeper.refresh(START_TIMEOUT).await?;
        tokio::spawn(keeper.run(published, CHECK_INTERVAL.min(options.certificate_lifetime / 10)));
        Ok(Arc::new(config))
    }

    async fn run(mut self, mut published: bool, interval: Duration) {
        let backoff = ExponentialBuilder::new().with_max_delay(interval).without_max_times();
        let mut pauses = backoff.build();
        loop {
            if published {
                pauses = backoff.build();
            }
            sleep(pauses.next().filter(|_| !published).unwrap_or(interval).min(interval)).await;
            published = self.refresh(LONG_TIMEOUT).await.unwrap_or_else(|error| {
                warn!("still serving the earlier certificate: {error:#}");
                true
            });
        }
    }

    /// An error means that there is no new certificate; `false`, that its CA is not published.
    async fn refresh(&mut self, patience: Duration) -> Result<bool> {
        let published = match self.tls_dir.clone() {
            Some(folder) => {
                let bundle = self.serve_users_own(&folder)?;
                self.publish(bundle, patience).await
            }
            None => {
                let synced = within(patience, self.sync_secret()).await;
                self.serve_our_own()?;
                match synced {
                    Ok(()) => self.publish(self.authorities.bundle(), patience).await,
                    Err(error) => Err(error.context(format!("Secret {OBJECT_NAME}"))),
                }
            }
        };
        Ok(published
            .inspect_err(|error| warn!("cannot bring the CA up to date: {error:#}"))
            .is_ok())
    }

    /// The Secret is the truth. Deleting it is the way to get a new CA.
    async fn sync_secret(&mut self) -> Result<()> {
        let existing = self.secrets.get_opt(OBJECT_NAME).await?;
        let kept: Authorities =
            match existing.as_ref().and_then(|s| s.data.as_ref()?.get(SECRET_KEY)) {
                Some(json) => serde_json::from_slice(&json.0)
                    .map_err(|_| anyhow::anyhow!("it is damaged; delete it to get a new CA"))?,
                None => Authorities::default(),
            };
        let renewed = kept.renewed(self.lifetime, now())?;
        if renewed != kept {
            let fresh = || Secret { metadata: metadata(), ..Default::default() };
            let mut secret = existing.clone().unwrap_or_else(fresh);
            let json = ByteString(serde_json::to_vec(&renewed)?);
            secret.data.get_or_insert_default().insert(SECRET_KEY.into(), json);
            // If another replica writes first this fails, and the next round adopts its CA.
            match existing {
                Some(_) => {
                    self.secrets.replace(OBJECT_NAME, &PostParams::default(), &secret).await?
                }
                None => self.secrets.create(&PostParams::default(), &secret).await?,
            };
            info!("renewed the CAs in Secret {OBJECT_NAME}");
        }
        if private_file::read(&self.copy).as_ref() != Some(&renewed)
            && let Err(error) = private_file::write(&self.copy, &renewed)
        {
            warn!("cannot keep a copy of the CA in {}: {error}", self.copy.display());
        }
        self.authorities = renewed;
        Ok(())
    }

    fn serve_our_own(&mut self) -> Result<()> {
        let now = now();
        if self.authorities.signer(now).is_none() {
            // Nobody trusts this CA, but it lets the health check pass until the Secret can be read.
            self.authorities = self.authorities.renewed(self.lifetime, now)?;
        }
        let signer = self.authorities.signer(now).context("no CA is valid")?.clone();
        if self.issued.as_ref().is_none_or(|(issued, by)| issued.is_due(now) || *by != signer) {
            let issued = self.authorities.issue(&self.names, self.lifetime, now)?;
            self.serve(chain(&issued.certificate)?, &issued.key)?;
            self.issued = Some((issued, signer));
        }
        Ok(())
    }

    /// Returns the bundle to publish.
    fn serve_users_own(&self, folder: &Path) -> Result<String> {
        let read = |name| {
            let path = folder.join(name);
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let (bundle, key) = (read(BUNDLE_KEY)?, read("tls.key")?);
        let chain = chain(&read("tls.crt")?)?;
        let path = folder.join("tls.crt");
        let path = path.display();
        let verdict = probelight_facts::judge_certificate(
            &chain,
            bundle.as_bytes(),
            SERVER_NAME,
            Timestamp::now(),
        )
        .with_context(|| format!("cannot use {path}"))?;
        ensure!(!verdict.name_mismatch, "{path} must hold the DNS name {SERVER_NAME}");
        if verdict.expired || verdict.untrusted {
            let fault =
                if verdict.expired { "is not valid now" } else { "is not signed by ca.crt" };
            warn!("{path} {fault}, so agents cannot connect");
        }
        self.serve(chain, &key)?;
        Ok(bundle)
    }

    fn serve(&self, chain: Vec<CertificateDer<'static>>, key: &str) -> Result<()> {
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).context("tls.key holds no key")?;
        let certified = CertifiedKey::from_der(chain, key, &self.provider);
        *lock(&self.served.0) = Some(Arc::new(certified.context("tls.key does not fit tls.crt")?));
        Ok(())
    }

    async fn publish(&self, bundle: String, patience: Duration) -> Result<()> {
        let publish = async {
            let existing = self.config_maps.get_opt(OBJECT_NAME).await?;
            let fresh = || ConfigMap { metadata: metadata(), ..Default::default() };
            let mut map = existing.clone().unwrap_or_else(fresh);
            map.data.get_or_insert_default().insert(BUNDLE_KEY.into(), bundle);
            match existing {
                Some(existing) if existing == map => return Ok(()),
                Some(_) => {
                    self.config_maps.replace(OBJECT_NAME, &PostParams::default(), &map).await?
                }
                None => self.config_maps.create(&PostParams::default(), &map).await?,
            };
            Ok(())
        };
        within(patience, publish).await.with_context(|| format!("ConfigMap {OBJECT_NAME}"))
    }
}

fn chain(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let chain: Result<_, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    chain.context("tls.crt is not PEM")
}

fn metadata() -> ObjectMeta {
    let labels = [("app.kubernetes.io/name".into(), "probelight".into())];
    ObjectMeta { name: Some(OBJECT_NAME.into()), labels: Some(labels.into()), ..Default::default() }
}

async fn within(patience: Duration, call: impl Future<Output = Result<()>>) -> Result<()> {
    timeout(patience, call).await.context("the API server did not answer")?
}
