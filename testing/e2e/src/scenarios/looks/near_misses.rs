//! Near misses: the evidence for each reason appears harmlessly, beside a failure with another cause.

use futures::future::try_join_all;

use super::{apis, client, files, late_liveness, server, silent_dns};
use crate::{
    harness::prelude::*,
    shop::{Shop, python, real, shell},
};

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("exit-unrelated", "near miss: each kind of call and look-up fails harmlessly before an exit", unrelated),
        Scenario::new("exit-unrelated-words", "near miss: programs log what a reason rests on, and end for something else", unrelated_words).alone(),
        Scenario::new("hang-unrelated", "near miss: handlers fail beside locks, clients, a limit and harmless calls", unrelated_probes).alone(),
    ]
}

/// Waits until the app's incident has taken in this event, and fails if it ever had a reason.
async fn has_no_reason(
    s: &Stage,
    app: &str,
    code: &str,
    test: impl Fn(&Event) -> bool,
) -> Result<()> {
    let is_its = |event: &Event| {
        event.pod.iter().flat_map(|pod| &pod.owner).any(|it| it.name == app) && test(event)
    };
    let seen = s.event(&format!("the evidence on {app}"), is_its).await?;
    let incident =
        s.expect_that(app, code, "to have that evidence", |it| it.last_seen >= seen.time).await?;
    ensure!(incident.reason().is_empty(), "{incident:?}");
    Ok(())
}

const HARMLESS: &str = "for harmless in all:\n    with contextlib.suppress(OSError): harmless()";

async fn unrelated(s: Stage) -> Result<()> {
    Shop::open(&s, true).await?;
    let fatal = "raise ValueError('the setting MODE is missing from optional.cfg')";
    let lines = [
        "import contextlib, os, resource, socket",
        "held = socket.create_server(('', 8080))",
        "resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))",
        "all = [lambda: socket.gethostbyname('telemetry'), lambda: open('/conf/optional.ini'), lambda: open('/conf/cache', 'w'), lambda: open('/etc/passwd', 'a'),",
        "    lambda: open('/small/cache', 'wb').write(bytes(3 << 20)), lambda: os.remove('/small/cache'), lambda: socket.create_server(('', 8080)),",
        "    lambda: [socket.socket() for _ in range(99)]]",
        HARMLESS,
        fatal,
    ];
    let app = python("api", &lines).container(json!({"securityContext": {"runAsUser": 999}}));
    s.apply(
        app.mount("/conf", files())
            .mount("/small", json!({"emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}})),
    )
    .await?;
    let lines = [
        "import contextlib, socket",
        "all = [lambda: socket.gethostbyname('telemetry')]",
        HARMLESS,
        fatal,
    ];
    s.apply(python("worker", &lines).pod(silent_dns(&s, 1).await?)).await?;
    let asks_again =
        |event: &Event| event.look().is_some_and(|look| look.lookups.iter().any(|it| it.repeated));
    let fails_each_way = |event: &Event| {
        let has = |error: &&str| {
            event.look().is_some_and(|look| look.calls.iter().any(|it| it.error == *error))
        };
        asks_again(event)
            && ["ENOENT", "EROFS", "EACCES", "ENOSPC", "EADDRINUSE", "EMFILE"].iter().all(has)
    };
    s.allow("api", "app-exited");
    s.allow("worker", "app-exited");
    has_no_reason(&s, "api", "app-exited", fails_each_way).await?;
    has_no_reason(&s, "worker", "app-exited", asks_again).await
}

async fn unrelated_words(s: Stage) -> Result<()> {
    Shop::open(&s, false).await?;
    let then_fails = |first: &str| format!("{first}; echo 'fatal: MODE is not set'; exit 1");
    let apps = [
        (
            "kind",
            client(
                "kind",
                "kubectl",
                &then_fails(&apis::create("optional.example.io/v1", "Monitor")),
            ),
        ),
        ("rights", client("rights", "kubectl", &then_fails("kubectl get nodes"))),
        ("manager", apis::leader(&s, 2).await?),
        ("plugin", shell("plugin", &then_fails("/opt/plugin"))),
        // Its child is signalled, and not the program.
        ("parent", shell("parent", &then_fails("sleep 9 & kill $!; wait"))),
    ];
    for (name, app) in &apps {
        s.allow(name, "app-exited");
        s.apply(app.clone()).await?;
    }
    let checks = apps
        .iter()
        .map(|(name, _)| has_no_reason(&s, name, "app-exited", |event| event.look().is_some()));
    try_join_all(checks).await.map(drop)
}

async fn unrelated_probes(s: Stage) -> Result<()> {
    let shop = Shop::open(&s, true).await?;
    // It computes and reads a file for a moment, within its memory limit, beside a thread that waits on a lock.
    let idle = ["threading.Thread(target=threading.Event().wait).start()"];
    s.apply(
        server("sleeper", &idle, "open('/bin/sh', 'rb').read(); time.sleep(1.5)")
            .limit("memory", "64Mi")
            .liveness(late_liveness()),
    )
    .await?;
    let noisy = "all = [lambda: open('/etc/optional.ini'), lambda: socket.gethostbyname('telemetry')]\n    for harmless in all:\n        with contextlib.suppress(OSError): harmless()\n    raise ValueError('no plan')";
    s.apply(server("noisy", &[], noisy).liveness(late_liveness())).await?;
    // Other clients are served, but the probe is read at once, and waits for its own handler.
    let script = "require('http').createServer((request, reply) => request.url == '/' && reply.end()).listen(8080)";
    let search = real("search", "node", &["-e", script]);
    shop.serve("search", search.liveness(with(late_liveness(), json!({"failureThreshold": 6}))), 1)
        .await?;
    s.apply(shell("customer", "for i in $(busybox seq 900); do wget -q -O /dev/null http://search:8080/; sleep 0.1; done 2> /dev/null")).await?;
    let has_look = |event: &Event| event.look().is_some();
    tokio::try_join!(
        has_no_reason(&s, "sleeper", "app-unresponsive", has_look),
        has_no_reason(&s, "noisy", "http-error-status", |event| event
            .look()
            .is_some_and(|look| !look.lookups.is_empty())),
        has_no_reason(&s, "search", "app-unresponsive", |event| event
            .look()
            .is_some_and(|look| look.replies_to_others > 1)),
    )
    .map(drop)
}
