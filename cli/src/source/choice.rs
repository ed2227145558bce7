//! Chooses among an export, the aggregator and the API server.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use probelight_proto::v1::Filter;
use tokio::time::timeout;

use super::{Live, Recording, Source, Wanted, snapshot};
use crate::{
    args::{Flags, SourceChoice},
    cluster::Cluster,
    output::{HINT, Output, without_hints},
};

/// How long an aggregator has to answer, where the API server can stand in for it.
const TIMEOUT: Duration = Duration::from_secs(4);

impl Live {
    /// For a command that can do without an aggregator.
    pub async fn if_answering(cluster: &Cluster, flags: &Flags, output: Output) -> Result<Self> {
        let answering = async {
            let live = match flags.connection.server {
                Some(_) => Live::connect(&flags.connection, output).await?,
                None => Live::through(cluster.clone(), &flags.connection, output).await?,
            };
            // A tunnel opens also to a process that hangs.
            let nothing = Filter { namespaces: vec![String::new()], ..Default::default() };
            live.warnings(nothing).await.map(|_| live)
        };
        let late = |_| Err(anyhow!("no aggregator answered in {} s", TIMEOUT.as_secs()));
        timeout(TIMEOUT, answering).await.unwrap_or_else(late)
    }
}

impl Source {
    /// `wanted` is given by the commands that the API server can answer.
    pub async fn open(flags: &Flags, wanted: Option<Wanted>, output: Output) -> Result<Self> {
        if let Some(path) = &flags.from {
            return Ok(Self::Recording(Recording::open(path, output)?.into()));
        }
        // The kubeconfig may be that of another cluster than --server's.
        let needs_aggregator = match flags.source {
            SourceChoice::Auto => flags.connection.server.is_some(),
            choice => choice == SourceChoice::Aggregator,
        };
        ensure!(
            wanted.is_some() || flags.source != SourceChoice::ApiServer,
            "this command needs an aggregator or an export{HINT}--source api-server is for `why` and `export`"
        );
        let Some(wanted) = wanted.filter(|_| !needs_aggregator) else {
            return Ok(Self::Live(Live::connect(&flags.connection, output).await?.into()));
        };
        let cluster = Cluster::new(&flags.connection).await?;
        let mut excuse = None;
        if flags.source == SourceChoice::Auto {
            match Live::if_answering(&cluster, flags, output).await {
                Ok(live) => return Ok(Self::Live(live.into())),
                Err(error) => excuse = Some(without_hints(&error)),
            }
        }
        Self::from_api_server(&cluster, wanted, flags, output, excuse).await
    }

    /// `excuse` says why no aggregator answers, if one was looked for.
    pub async fn from_api_server(
        cluster: &Cluster,
        wanted: Wanted,
        flags: &Flags,
        output: Output,
        excuse: Option<String>,
    ) -> Result<Self> {
        let recording = snapshot::take(cluster, wanted, flags, output).await?;
        let excuse = excuse.map(|excuse| format!(" ({excuse})")).unwrap_or_default();
        output.note(&format!(
            "Read from the API server with your rights, and not from an aggregator{excuse}."
        ));
        Ok(Self::Recording(recording.into()))
    }
}
