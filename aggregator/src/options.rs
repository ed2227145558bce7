//! The command line.

use std::{net::SocketAddr, path::PathBuf};

use probelight_proto::Duration;

use crate::{access, notify::HttpSink, store::Retention};

/// Joins agents' events to the cluster's state, names causes and keeps the evidence
#[derive(Clone, clap::Parser)]
#[command(name = "probelight-aggregator", version)]
pub struct Options {
    /// Where the database and the copies of certificates and decisions are kept
    #[arg(long, default_value = "/data", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Say in `probelight status` that the data directory goes with the pod
    #[arg(long)]
    pub ephemeral_storage: bool,
    /// How long raw events are kept, such as 30d or 12h. Incidents are kept three times as long
    #[arg(long, default_value = "30d", value_name = "DURATION", value_parser = parse_age)]
    pub retention: Duration,
    /// Merge summaries and remove old events beyond this size. SQLite also keeps below 80% of its volume
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_database_mib: Option<u32>,
    /// Keep the history in PostgreSQL, which several replicas can share. Prefer the variable: it holds a password
    #[arg(long, env = "PROBELIGHT_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub database_url: Option<String>,
    /// The CA that signed PostgreSQL's certificate [default: the system's roots]
    #[arg(long, value_name = "FILE", requires = "database_url")]
    pub database_ca_file: Option<PathBuf>,
    /// Copy the SQLite history in the data directory into an unused PostgreSQL database, and exit
    #[arg(long, requires = "database_url")]
    pub move_to_postgres: bool,
    /// Write no Kubernetes Event for incidents
    #[arg(long)]
    pub no_kubernetes_events: bool,
    /// Notify this sink, given as JSON such as {"name":"chat","format":"slack","urlFile":"/url"}; may be repeated
    #[arg(long = "sink", value_name = "JSON")]
    pub sinks: Vec<HttpSink>,
    /// Do not read the API server's webhook counters
    #[arg(long)]
    pub no_api_metrics: bool,
    /// The aggregator's own namespace [default: the kubeconfig's]
    #[arg(long, env = "POD_NAMESPACE", value_name = "NAME")]
    pub namespace: Option<String>,
    /// For agents and subscribers, with TLS and tokens
    #[arg(long, default_value = "[::]:7443", value_name = "ADDRESS")]
    pub listen: SocketAddr,
    /// For port-forwards: full read access with no token, so it must be a loopback address
    #[arg(long, default_value = "127.0.0.1:7070", value_name = "ADDRESS", value_parser = parse_loopback)]
    pub admin_listen: SocketAddr,
    /// For /healthz, and for /metrics with a token; both with TLS
    #[arg(long, default_value = "[::]:7464", value_name = "ADDRESS")]
    pub metrics_listen: SocketAddr,
    /// The flags about TLS and tokens.
    #[command(flatten)]
    pub access: access::Options,
}

impl Options {
    pub(crate) fn retention(&self) -> Retention {
        let max_bytes = self.max_database_mib.map(|mib| u64::from(mib) << 20);
        Retention { age: self.retention, max_bytes }
    }
}

fn parse_age(text: &str) -> Result<Duration, String> {
    Duration::parse_between(text, "1s", "3650d").map(Duration::from)
}

fn parse_loopback(text: &str) -> Result<SocketAddr, String> {
    match text.parse::<SocketAddr>() {
        Ok(address) if address.ip().is_loopback() => Ok(address),
        Ok(_) => Err("it asks for no token, so it must be a loopback address".into()),
        Err(error) => Err(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser as _;

    use super::*;

    #[test]
    fn a_duration_may_have_several_units() {
        for (flag, seconds) in [("--retention=1h30m", 5_400), ("--retention=30d", 2_592_000)] {
            let options = Options::try_parse_from(["aggregator", flag]).unwrap();
            assert_eq!(options.retention.seconds, seconds);
        }
    }

    #[test]
    fn bad_flags_are_refused_with_the_reason() {
        for (flag, reason) in [
            ("--admin-listen=0.0.0.0:7070", "must be a loopback address"),
            ("--retention=30", "from 1s to 3650d"),
            ("--retention=0d", "from 1s to 3650d"),
            (r#"--sink={"name":"a","format":"teams","urlFile":"u"}"#, "one of `json`, `slack`"),
            (r#"--sink={"name":"a","format":"json","url":"u"}"#, "unknown field `url`"),
        ] {
            let error = Options::try_parse_from(["aggregator", flag]).err().unwrap().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
