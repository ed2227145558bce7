//! The aggregator's network listener, as a client outside it finds it.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use crate::harness::prelude::*;

pub async fn ca_bundle() -> Result<String> {
    in_probelight(&["get", "configmap/probelight-ca", "-o", r"jsonpath={.data.ca\.crt}"]).await
}

pub fn text(path: &Path) -> Result<&str> {
    path.to_str().context("a path is not UTF-8")
}

pub struct Door {
    pub address: String,
    /// For the scenario's files. It goes when the scenario ends.
    pub folder: PathBuf,
    pub ca_file: PathBuf,
}

impl Door {
    pub async fn find(s: &Stage) -> Result<Self> {
        let folder = env::temp_dir().join(&s.namespace);
        fs::create_dir(&folder)?;
        let made = folder.clone();
        s.afterwards(async move { Ok(fs::remove_dir_all(made)?) });
        let ca_file = folder.join("ca.crt");
        fs::write(&ca_file, ca_bundle().await?)?;
        let service = ["get", "service/probelight", "-o", "jsonpath={.spec.clusterIP}:7443"];
        Ok(Self { address: in_probelight(&service).await?, folder, ca_file })
    }

    /// The status line and the body of the answer to a scrape.
    pub async fn scrape(&self, token: &str) -> Result<String> {
        const GET: &str = "
import http.client, socket, ssl, sys
host, ca, token = sys.argv[1].split(':')[0], sys.argv[2], sys.stdin.read()
link = http.client.HTTPConnection(host, 7464)
tls = ssl.create_default_context(cafile=ca)
link.sock = tls.wrap_socket(socket.create_connection((host, 7464)), server_hostname='probelight')
link.request('GET', '/metrics', headers={'Authorization': 'Bearer ' + token} if token else {})
answer = link.getresponse()
print(answer.status, answer.read().decode())
";
        run("python3", &["-c", GET, &self.address, text(&self.ca_file)?], token).await
    }

    /// Calls a method with grpcurl.
    pub async fn call(&self, method: &str, headers: &[String], request: &str) -> Result<String> {
        let protos = in_repository("proto");
        let mut arguments = vec!["-cacert", text(&self.ca_file)?, "-authority", "probelight"];
        arguments.extend(["-import-path", &protos, "-proto", "probelight/v1/query.proto"]);
        arguments.extend(["-proto", "probelight/ingest/v1/ingest.proto", "-d", "@"]);
        arguments.extend(headers.iter().flat_map(|header| ["-H", header]));
        run("grpcurl", &[&arguments[..], &[&self.address, method]].concat(), request).await
    }
}

/// A token for the scenario's default service account.
pub async fn token(s: &Stage, audience: &str) -> Result<String> {
    Ok(s.kubectl(&["create", "token", "default", "--audience", audience]).await?.trim().into())
}

/// Grants the scenario's default service account a verb on a resource in its namespace.
pub async fn grant(s: &Stage, verb: &str, resource: &str) -> Result<()> {
    let account = format!("--serviceaccount={}:default", s.namespace);
    s.kubectl(&["create", "role", verb, "--verb", verb, "--resource", resource]).await?;
    s.kubectl(&["create", "rolebinding", verb, "--role", verb, &account]).await.map(drop)
}
