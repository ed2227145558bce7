//! From a kubeconfig to the settings of a client.
//!
//! `Config::from_custom_kubeconfig` is of no use here: it reads the proxy variables by rules of its
//! own, and fails on values that kubectl accepts.

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context as _, Result, ensure};
use kube::{
    Config,
    config::{AuthInfo, ExecAuthCluster, Kubeconfig, KubeconfigError},
};
use rustls::pki_types::{CertificateDer, pem::PemObject as _};

use super::proxy;
use crate::args::Connection;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Loaded {
    pub(super) config: Config,
    /// Absent in a pod that uses its service account.
    origin: Option<Origin>,
}

struct Origin {
    /// Absent for `KUBECONFIG` or the usual file.
    path: Option<PathBuf>,
    context: String,
}

pub(super) fn load(connection: &Connection) -> Result<Loaded> {
    let path = connection.kubeconfig.clone();
    let is_named = path.is_some()
        || connection.context.is_some()
        || env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
    let (mut config, origin) = match read(path.as_ref()) {
        Ok(file) => {
            let context = connection.context.clone().or(file.current_context.clone());
            let context = context.context("it has no current context")?;
            (of_context(&file, &context)?, Some(Origin { path, context }))
        }
        Err(error) => match Config::incluster() {
            Ok(config) if !is_named => (config, None),
            // Its message already holds that of its source.
            _ => anyhow::bail!("{error}"),
        },
    };
    if config.proxy_url.is_none() {
        config.proxy_url = proxy::from_variables(&config.cluster_url, |name| env::var(name).ok())?;
    }
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // Its retries would hide the API server's answer for minutes.
    config.default_retry = false;
    Ok(Loaded { config, origin })
}

impl Loaded {
    /// The user's entry as it is now, since kubectl or a login may have written a new token there.
    pub(super) fn user_now(&self) -> Result<AuthInfo> {
        let Some(Origin { path, context }) = &self.origin else {
            return Ok(self.config.auth_info.clone());
        };
        let now = of_context(&read(path.as_ref())?, context)?;
        ensure!(
            now.cluster_url == self.config.cluster_url,
            "context {context} now names another cluster"
        );
        Ok(now.auth_info)
    }
}

fn read(path: Option<&PathBuf>) -> Result<Kubeconfig, KubeconfigError> {
    path.map_or_else(Kubeconfig::read, Kubeconfig::read_from)
}

fn of_context(file: &Kubeconfig, name: &str) -> Result<Config> {
    let context = file.contexts.iter().find(|context| context.name == name);
    let context = context.and_then(|named| named.context.as_ref());
    let context = context.with_context(|| format!("it has no context {name}"))?;
    let cluster = file.clusters.iter().find(|cluster| cluster.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster.as_ref());
    let cluster = cluster.with_context(|| format!("it has no cluster {}", context.cluster))?;
    let user = file.auth_infos.iter().find(|user| Some(&user.name) == context.user.as_ref());

    let server = cluster.server.as_ref().context("its cluster has no server")?;
    let mut config = Config::new(server.parse().context("its server is not a URL")?);
    if let Some(namespace) = context.namespace.clone().filter(|name| !name.is_empty()) {
        config.default_namespace = namespace;
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.disable_compression = cluster.disable_compression == Some(true);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    if let Some(url) = cluster.proxy_url.as_ref().filter(|url| !url.is_empty()) {
        config.proxy_url = Some(proxy::parse(url).context("its proxy-url is not valid")?);
    }
    // This also reads the CA, from its file or from base64.
    let for_plugin = ExecAuthCluster::try_from(cluster)?;
    if let Some(bundle) = &for_plugin.certificate_authority_data {
        let roots = CertificateDer::pem_slice_iter(bundle).map(|root| Ok(root?.to_vec()));
        config.root_cert = Some(roots.collect::<Result<_>>().context("its CA is not PEM")?);
    }
    config.auth_info = user.and_then(|named| named.auth_info.clone()).unwrap_or_default();
    if let Some(plugin) = &mut config.auth_info.exec {
        plugin.cluster = plugin.provide_cluster_info.then_some(for_plugin);
    }
    Ok(config)
}
