//! Real programs that exit for a reason that their log alone does not give.

use crate::{
    harness::prelude::*,
    shop::{PORT, Shop, python, real, shell},
};

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("exit-file-missing", "Redis names a key that its ConfigMap lacks", file_missing),
        Scenario::new("exit-in-silence", "Node and a shell exit without a word on a missing file", in_silence).ci(),
        Scenario::new("exit-read-only", "nginx under readOnlyRootFilesystem", read_only),
        Scenario::new("exit-read-only-mount", "Python writes to a volume that is mounted readOnly", read_only_mount),
        Scenario::new("exit-denied", "Python may not read a Secret, or listen on port 80", denied),
        Scenario::new("exit-denied-initdb", "initdb is given the top of a volume", initdb),
        Scenario::new("exit-disk-full", "Python fills an emptyDir", disk_full),
        Scenario::new("exit-address-in-use", "OPA wants a port that its neighbour has", address_in_use),
        Scenario::new("exit-limit-reached", "Python leaks descriptors", limit_reached),
        Scenario::new("exit-bad-executable", "a missing program, and a script with CRLF endings", bad_executable),
        Scenario::new("exit-heap-exhausted", "Node outgrows its heap, well below its memory limit", heap_exhausted),
        Scenario::new("exit-name-unknown", "nginx names an upstream with a typo", name_unknown),
        Scenario::new("exit-dns-unanswered", "the questions of nginx to its DNS server are dropped", dns_unanswered),
        Scenario::new("exit-unrelated", "near miss: calls and a look-up fail harmlessly before an exit", unrelated),
        Scenario::new("exit-after-change", "kubectl set env makes the new pods crash", after_change),
    ]
}

fn nginx(http: &str) -> App {
    let config = format!(
        "daemon off; user nobody nogroup; pid /tmp/pid; events {{}} http {{ access_log off; {http} }}"
    );
    shell(
        "front",
        &format!("echo '{config}' > /conf/nginx.conf; exec nginx -e stderr -c /conf/nginx.conf"),
    )
    .mount("/conf", json!({"emptyDir": {}}))
}

fn as_user(app: App) -> App {
    app.container(json!({"securityContext": {"runAsUser": 999}}))
}

fn files() -> Value {
    json!({"configMap": {"name": "files", "defaultMode": 0o755}})
}

async fn expect(s: &Stage, app: &str, reason: &str, words: &[&str]) -> Result<Incident> {
    let is_it =
        |it: &Incident| it.reason() == reason && words.iter().all(|words| it.mentions(words));
    s.expect_that(app, "app-exited", &format!("for {reason}, with {words:?}"), is_it).await
}

/// Applies the printed patch, and waits until the new pod has been well for long enough to close the incident.
async fn mend(s: &Stage, incident: &Incident) -> Result<()> {
    s.carry_out(incident.fix.as_ref()).await?;
    s.kubectl(&["rollout", "status", "deployment", incident.about(), "--timeout=90s"]).await?;
    s.closed(incident).await?;
    ensure!(s.ready(incident.about()).await?.restarts == 0, "it still restarts");
    Ok(())
}

async fn file_missing(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    s.apply(real("cache", "redis-server", &["/conf/redis.conf"]).mount("/conf", files())).await?;
    let words = [
        "openat(/conf/redis.conf) failed with ENOENT",
        "add the key redis.conf to configMap files",
    ];
    expect(&s, "cache", "file-missing", &words).await.map(drop)
}

async fn in_silence(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let script = "try { require('fs').readFileSync('settings.json') } catch { process.exit(1) }";
    s.apply(real("search", "node", &["-e", script]).container(json!({"workingDir": "/srv"})))
        .await?;
    s.allow("search", "app-exited");
    s.apply(shell("job", "[ -f /etc/job/token ] || exit 1")).await?;
    let words = ["/etc/job/token", "No volume is mounted there"];
    let job = expect(&s, "job", "file-missing", &words).await?;
    ensure!(job.confidence() == "inferred", "{job:?}");
    expect(&s, "search", "file-missing", &["/srv/settings.json"]).await.map(drop)
}

async fn read_only(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let app = nginx("");
    s.apply(app.container(json!({"securityContext": {"readOnlyRootFilesystem": true}}))).await?;
    mend(
        &s,
        &expect(
            &s,
            "front",
            "read-only-filesystem",
            &["/tmp/pid", "readOnlyRootFilesystem", "EROFS"],
        )
        .await?,
    )
    .await
}

async fn read_only_mount(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let mount =
        json!({"volumeMounts": [{"name": "volume-0", "mountPath": "/data", "readOnly": true}]});
    let app = python("api", &["open('/data/state', 'w')", "import time; time.sleep(900)"]);
    s.apply(app.mount("/data", json!({"emptyDir": {}})).container(mount)).await?;
    mend(&s, &expect(&s, "api", "read-only-filesystem", &["mounted with readOnly"]).await?).await
}

async fn denied(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    s.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "stringData": {"pem": "x"}})).await?;
    let reader = python("reader", &["open('/key/pem')", "import time; time.sleep(900)"]);
    s.apply(
        as_user(reader)
            .mount("/key", json!({"secret": {"secretName": "key", "defaultMode": 0o400}})),
    )
    .await?;
    let server = python("server", &["import socket", "socket.create_server(('', 80)).accept()"]);
    let low_ports = json!([{"name": "net.ipv4.ip_unprivileged_port_start", "value": "1024"}]);
    s.apply(as_user(server).pod(json!({"securityContext": {"sysctls": low_ports}}))).await?;
    s.allow("server", "app-exited");
    let reader =
        expect(&s, "reader", "permission-denied", &["/key/pem as user 999", "fsGroup to 999"])
            .await?;
    let server = expect(&s, "server", "permission-denied", &["port 80 as user 999"]).await?;
    tokio::try_join!(mend(&s, &reader), mend(&s, &server)).map(drop)
}

async fn initdb(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    s.apply(as_user(shell("db", "exec initdb /data")).mount("/data", json!({"emptyDir": {}})))
        .await?;
    expect(&s, "db", "permission-denied", &["/data as user 999", "a folder inside /data"])
        .await
        .map(drop)
}

async fn disk_full(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let lines = [
        "import os, time",
        "try: open('/cache/index', 'wb').write(bytes(3 << 20))",
        "except OSError: os.remove('/cache/index'); raise",
        "time.sleep(900)",
    ];
    s.apply(
        python("api", &lines)
            .mount("/cache", json!({"emptyDir": {"medium": "Memory", "sizeLimit": "2Mi"}})),
    )
    .await?;
    mend(&s, &expect(&s, "api", "disk-full", &["/cache/index", "sizeLimit is 2Mi"]).await?).await
}

async fn address_in_use(s: Stage) -> Result<()> {
    Shop::open(&s, true).await?;
    let neighbour = with(
        container("proxy", &["listen 8181"]),
        json!({"restartPolicy": "Always", "startupProbe": tcp_probe(8181)}),
    );
    s.apply(
        real("policy", "opa", &["run", "--server", "--skip-version-check", "--addr=:8181"])
            .init(neighbour),
    )
    .await?;
    expect(&s, "policy", "address-in-use", &["port 8181, because container \"proxy\""])
        .await
        .map(drop)
}

async fn limit_reached(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    s.apply(shell(
        "api",
        "ulimit -n 64; exec python3 -c 'import socket; [socket.socket() for _ in range(99)]'",
    ))
    .await?;
    expect(&s, "api", "limit-reached", &["limit of 64 open files"]).await.map(drop)
}

async fn bad_executable(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let script = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "files"}});
    s.object(&script)?.patch(json!({"data": {"start": "#!/bin/sh\r\nsleep 900\r\n"}})).await?;
    s.allow("script", "app-exited");
    for (name, command) in [("typo", "node server.js"), ("script", "/app/start")] {
        s.apply(
            real(name, "node", &[]).mount("/app", files()).container(json!({"command": [command]})),
        )
        .await?;
    }
    expect(&s, "typo", "bad-executable", &["is not in the image", "one word in each"]).await?;
    expect(&s, "script", "bad-executable", &["/app/start exists", "CRLF"]).await.map(drop)
}

async fn heap_exhausted(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let flags = [
        "--max-old-space-size=16",
        "-e",
        "for (const all = [];;) all.push(new Array(9999).fill(1))",
    ];
    s.apply(real("search", "node", &flags).limit("memory", "256Mi")).await?;
    expect(&s, "search", "heap-exhausted", &["limit of 256Mi"]).await.map(drop)
}

async fn name_unknown(s: Stage) -> Result<()> {
    Shop::open(&s, true).await?;
    s.apply(service("payments", PORT, PORT)).await?;
    s.apply(nginx("upstream pay { server paymnts:8080; }")).await?;
    let words = ["looks up \"paymnts\"", &format!("may mean Service {}/payments", s.namespace)];
    expect(&s, "front", "name-unknown", &words).await.map(drop)
}

async fn dns_unanswered(s: Stage) -> Result<()> {
    let shop = Shop::open(&s, false).await?;
    // A Service with no endpoints, so that the questions stay inside the lab.
    s.apply(with(
        service("dns", 53, 53),
        json!({"spec": {"ports": [{"port": 53, "protocol": "UDP"}]}}),
    ))
    .await?;
    let address = s.kubectl(&["get", "service", "dns", "-o=jsonpath={.spec.clusterIP}"]).await?;
    s.firewall("worker", "forward", &format!("ip daddr {address} drop")).await?;
    let config = json!({"nameservers": [address], "options": [{"name": "timeout", "value": "1"}, {"name": "attempts", "value": "1"}]});
    s.apply(shop.front().on("worker").pod(json!({"dnsPolicy": "None", "dnsConfig": config})))
        .await?;
    expect(
        &s,
        "front",
        "dns-unanswered",
        &[&format!("Service {}/dns", s.namespace), "does not answer"],
    )
    .await
    .map(drop)
}

async fn unrelated(s: Stage) -> Result<()> {
    Shop::open(&s, true).await?;
    let lines = [
        "import contextlib, socket",
        "for harmless in [lambda: open('/conf/optional.ini'), lambda: open('/conf/cache', 'w'), lambda: socket.gethostbyname('telemetry')]:",
        "    with contextlib.suppress(OSError): harmless()",
        "raise ValueError('the setting MODE is missing from optional.cfg')",
    ];
    s.apply(python("api", &lines).mount("/conf", files())).await?;
    let saw_them = |event: &Event| {
        let Some(Detail::Exit(exit)) = &event.detail else { return false };
        exit.look.as_ref().is_some_and(|look| {
            look.lookups.iter().any(|it| it.repeated)
                && look.calls.iter().any(|it| it.error == "EROFS")
        })
    };
    let looked = s.event("a second look that saw them fail", saw_them).await?;
    let incident = s
        .expect_that("api", "app-exited", "to have that exit", |it| it.last_seen >= looked.time)
        .await?;
    ensure!(incident.reason().is_empty(), "{incident:?}");
    Ok(())
}

async fn after_change(s: Stage) -> Result<()> {
    let shop = Shop::open(&s, false).await?;
    shop.serve("search", shop.search(), 1).await?;
    s.kubectl(&["set", "env", "deployment/search", "HOST=192.0.2.77"]).await?;
    let incident = s
        .expect_saying(
            "search",
            "app-exited",
            &["kubectl-set changed variable HOST", "No replica is down"],
        )
        .await?;
    s.carry_out(incident.mitigation.as_ref()).await?;
    s.closed(&incident).await.map(drop)
}
