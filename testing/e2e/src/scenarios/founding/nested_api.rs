//! Incident 2: a controller crash-loops on `no matches for kind "Cluster"`.

use crate::harness::prelude::*;

const SERVER: &str = "10.77.0.1:5443";

/// A second kube-apiserver in a hostNetwork pod, with objects of its own.
struct Nested {
    token: String,
}

pub async fn no_matches(s: Stage) -> Result<()> {
    let (early, blocked) =
        (WebhookRig::new(&s, "work-api").await?, WebhookRig::new(&s, "cluster-api").await?);
    early.start(early.app(&[SERVE]), early.service()).await?;
    let backend = blocked.start(blocked.app(&[SERVE]), blocked.service()).await?;
    let nested = Nested::start(&s, [&early, &blocked]).await?;

    // The public report blamed this: the controller starts before its API exists. That mends itself.
    s.apply(controller("early-controller", "work.example.io")).await?;
    let is_missing = |it: &Incident| it.reason() == "api-kind-missing";
    let too_early =
        s.expect_that("early-controller", "app-exited", "to lack its API", is_missing).await?;
    nested.add_api("work.example.io", &early.host()).await?;
    ensure!(s.closed(&too_early).await?.caused_by.is_empty());

    // The same report showed dials that time out, which an early start does not explain.
    s.firewall("worker", "forward", &format!("ip daddr {} drop", backend.address)).await?;
    nested.add_api("cluster.example.io", &blocked.host()).await?;
    nested.add_api("metrics.example.io", "metrics-adapter.invalid").await?;
    let outage =
        s.expect_saying("cluster-api", "packets-dropped", &[&backend.name, "its own API"]).await?;
    s.allow("controller", "app-exited");
    s.apply(controller("controller", "cluster.example.io")).await?;
    let restarts = s.expect_caused("controller", "api-unavailable", &outage).await?;
    ensure!((restarts.confidence(), restarts.reason()) == ("inferred", ""), "{restarts:?}");
    let error = r#"no matches for kind "Cluster" in version "cluster.example.io/v1""#;
    s.quote(error);
    s.paste(error, &["api-unavailable", "packets-dropped", "cluster-api", "its own API"])
        .await
        .map(drop)
}

fn controller(name: &str, group: &str) -> App {
    App::new(name, &[&format!("discover {SERVER} {group}/v1 Cluster /credentials")])
        .liveness(exec_probe(&["true"]))
        .mount("/credentials", json!({"secret": {"secretName": "nested"}}))
}

impl Nested {
    async fn start(s: &Stage, backends: [&WebhookRig; 2]) -> Result<Self> {
        let token: String = std::iter::repeat_with(fastrand::alphanumeric).take(32).collect();
        let users =
            json!({"token": token, "tokens.csv": format!("{token},admin,admin,system:masters")});
        let secret = Authority::new("nested-ca")?.secret("nested", "10.77.0.1", 1)?;
        s.apply(with(secret, json!({"stringData": users}))).await?;

        // The lab has no DNS, so the Services' names come from the hosts file.
        let mut hosts = Vec::new();
        for rig in backends {
            let address = s.object(&rig.service())?.get().await?["spec"]["clusterIP"].take();
            hosts.push(json!({"ip": address, "hostnames": [rig.host()]}));
        }
        let prefix = format!("--etcd-prefix=/{}", s.namespace);
        let flags = [
            "--etcd-servers=http://127.0.0.1:2379",
            &prefix,
            "--advertise-address=10.77.0.1",
            "--secure-port=5443",
            "--service-cluster-ip-range=10.97.0.0/24",
            "--tls-cert-file=/credentials/tls.crt",
            "--tls-private-key-file=/credentials/tls.key",
            "--token-auth-file=/credentials/tokens.csv",
            "--service-account-key-file=/credentials/tls.crt",
            "--service-account-signing-key-file=/credentials/tls.key",
            "--service-account-issuer=https://nested",
        ];
        let server = App::new("nested-apiserver", &flags)
            .container(json!({"command": ["/kube-apiserver"]}))
            .mount(
                "/kube-apiserver",
                json!({"hostPath": {"path": "/run/lab/tools/bin/kube-apiserver"}}),
            )
            .mount("/credentials", json!({"secret": {"secretName": "nested"}}))
            .pod(json!({"hostAliases": hosts}));
        s.apply(server.host_network().on("cp")).await?;
        s.running("nested-apiserver").await?;
        let nested = Self { token };
        s.retry("the nested API server", async || {
            nested.kubectl(&["get", "--raw=/readyz"], "").await.map(Some)
        })
        .await?;
        Ok(nested)
    }

    async fn add_api(&self, group: &str, host: &str) -> Result<()> {
        let name = group.replace('.', "-");
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": "default"},
            "spec": {"type": "ExternalName", "externalName": host},
        });
        let api = json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
            "metadata": {"name": format!("v1.{group}")},
            "spec": {
                "group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 10,
                "service": {"namespace": "default", "name": name}, "insecureSkipTLSVerify": true,
            },
        });
        let services = "--raw=/api/v1/namespaces/default/services";
        self.kubectl(&["create", services, "-f-"], &service.to_string()).await?;
        let apis = "--raw=/apis/apiregistration.k8s.io/v1/apiservices";
        self.kubectl(&["create", apis, "-f-"], &api.to_string()).await.map(drop)
    }

    async fn kubectl(&self, arguments: &[&str], input: &str) -> Result<String> {
        let (server, token) =
            (format!("--server=https://{SERVER}"), format!("--token={}", self.token));
        let access = ["--kubeconfig=/dev/null", "--insecure-skip-tls-verify", &server, &token];
        run("kubectl", &[&access, arguments].concat(), input).await
    }
}
