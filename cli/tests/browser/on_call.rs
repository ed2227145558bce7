//! The jobs of someone on call, against a real aggregator with a past.

use std::process::Command;

use probelight_aggregator::store::{Append, Store};
use probelight_proto::{
    Duration, Timestamp,
    v1::{Event, Incident},
};
use probelight_rig::aggregator::Rig;
use serde_json::{Value, from_value, json};

use super::{Browser, RECORDED, Ui, assert_kept_to};

const PAST_INCIDENTS: i64 = 5_000;
const CRASH_LOOP_SECONDS: i64 = 3 * 3_600;

/// Moves every time in an event.
fn shift(value: &mut Value, by: Duration) {
    match value {
        Value::String(text) => {
            *text = text.parse().map_or(text.clone(), |time: Timestamp| (time + by).to_string())
        }
        Value::Array(items) => items.iter_mut().for_each(|item| shift(item, by)),
        Value::Object(fields) => fields.values_mut().for_each(|field| shift(field, by)),
        _ => {}
    }
}

/// The recorded outage of a webhook, as if it went on now.
fn outage(now: Timestamp) -> Vec<Event> {
    let records: Vec<Value> =
        RECORDED.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let by = now - from_value::<Timestamp>(records[0]["header"]["time"].clone()).unwrap();
    let event = |mut record: Value| {
        shift(&mut record, by);
        from_value(record["event"].take()).ok()
    };
    let mut events: Vec<Event> = records.into_iter().filter_map(event).collect();
    events.sort_by_key(Event::at);
    events
}

/// One of three replicas fails its probe each second, and exits every five minutes.
fn crash_loop(now: Timestamp) -> Vec<Event> {
    let probe = json!({"kind": "PROBE_KIND_READINESS", "protocol": "PROTOCOL_HTTP", "port": 80, "timeoutSeconds": 1, "periodSeconds": 1, "failureThreshold": 3});
    let pod = json!({"uid": "u", "namespace": "shop", "name": "basket-7d9c-x1", "restartPolicy": "Always", "replicas": 3,
        "owner": {"kind": "Deployment", "namespace": "shop", "name": "basket"},
        "containers": [{"name": "app", "role": "CONTAINER_ROLE_APP", "probes": [probe]}]});
    let event = |second: i64| {
        let dial = json!({"dialer": "DIALER_KUBELET", "outcome": "OUTCOME_REFUSED", "probes": ["PROBE_KIND_READINESS"], "count": 1, "expected": "EXPECTATION_STARTING"});
        let exit = json!({"exitCode": 1, "signalsTraced": true, "lifetime": "290s", "restartCount": second / 300, "logLines": ["fatal: out of widgets"]});
        let (kind, detail) = if second % 300 == 299 { ("exit", exit) } else { ("dial", dial) };
        from_value(
            json!({"id": format!("loop-{second}"), "time": now - Duration::from_secs(CRASH_LOOP_SECONDS - second), "node": "worker",
            "namespace": "shop", "pod": pod, "container": "app", "containerId": (second / 300).to_string(), kind: detail}),
        )
    };
    (0..CRASH_LOOP_SECONDS).map(|second| event(second).unwrap()).collect()
}

/// Single restarts, the oldest first. The last eight are newer than all else, and open.
fn restarts(now: Timestamp) -> Vec<Incident> {
    let incident = |n: i64| {
        let is_open = n >= PAST_INCIDENTS - 8;
        let opened =
            now - Duration::from_secs(if is_open { 1 } else { 60 * (PAST_INCIDENTS - n) + 3_600 });
        from_value(
            json!({"id": format!("{:012x}", n * 0x9e37_79b9 + (0xa << 44)), "revision": 1, "severity": "info", "symptom": "restarted once",
            "subject": {"kind": "Deployment", "namespace": format!("team-{}", n % 7), "name": format!("worker-{n}-a"), "container": "app"},
            "cause": {"code": "oom-killed", "confidence": "observed", "summary": "The kernel killed it at its memory limit of 256Mi."},
            "opened": opened, "lastSeen": opened, "closed": (!is_open).then_some(opened)}),
        )
    };
    (0..PAST_INCIDENTS).map(|n| incident(n).unwrap()).collect()
}

async fn aggregator() -> Rig {
    let (history, now) = (tempfile::tempdir().unwrap(), Timestamp::now());
    let store = Store::open_sqlite(history.path(), Default::default()).await.unwrap();
    store.save_incidents(store.lead().await, restarts(now), 0).await.unwrap();
    let events = [crash_loop(now), outage(now)].concat();
    store.append(Append { events, ..Default::default() }).await.unwrap();
    Rig::start_with(history.path(), &[]).await
}

fn type_in(browser: &mut Browser, text: &str) {
    text.chars().for_each(|key| browser.press(&key.to_string()));
}

/// In both schemes and on a phone, where nothing may stick out.
fn look(browser: &mut Browser, name: &str) {
    for (look, scheme, width) in
        [("light", "light", 1200), ("dark", "dark", 1200), ("phone", "dark", 390)]
    {
        browser.prefer(scheme);
        browser.resize(width, 1100);
        assert_eq!(browser.value("document.documentElement.scrollWidth"), width, "{name}");
        browser.screenshot(&format!("{name}-{look}"));
    }
    browser.resize(1040, 760);
}

fn arrives(browser: &mut Browser, title: &str) {
    browser.until(&format!(
        "document.readyState == 'complete' && document.title.includes({})",
        json!(title)
    ));
}

#[test]
fn someone_on_call_gets_from_the_list_to_the_fix_and_is_told_when_the_page_is_behind() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let rig = runtime.block_on(aggregator());
    let ui = Ui::on(&["--server", &format!("http://{}", rig.admin)], tempfile::tempdir().unwrap());
    let browser = &mut Browser::start();
    browser.call(
        "Browser.grantPermissions",
        json!({"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}),
    );
    browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
    browser.open(&ui.url);
    browser.until("document.querySelectorAll('.story').length == 10");
    browser.until("document.querySelector('.story').matches('.critical') && /image-check.*open.*led to/s.test(document.querySelector('.story').innerText)");
    look(browser, "list");

    // From a symptom to its first cause, and its fix.
    ["j", "j", "Enter"].into_iter().for_each(|key| browser.press(key));
    arrives(browser, "service admission/image-check");
    look(browser, "symptom");
    browser.press("f");
    arrives(browser, "restarted twice");
    browser.until("document.querySelector('.fix').getBoundingClientRect().bottom < innerHeight");
    browser.press("c");
    browser.until("navigator.clipboard.readText().then(it => it.startsWith('kubectl -n admission patch deployment/image-check'))");
    look(browser, "incident");

    for (key, title, words) in [
        ("t", "Restarts", "cpu-throttled"),
        ("p", "Probes", "liveness"),
        ("w", "Webhooks", "admission/image-check:443"),
        ("a", "Agents", "History"),
    ] {
        browser.press(key);
        arrives(browser, title);
        browser.until(&format!("document.body.textContent.includes({})", json!(words)));
        look(browser, &title.to_lowercase());
    }

    // The oldest incident: by its name in each form, by paging, and by a short ID.
    for name in ["team-0/worker-0-a", "deploy/worker-0-a", "256Mi worker-0-a"] {
        browser.open(&format!("{}?show=all", ui.url));
        type_in(browser, &format!("/{name}"));
        browser.until("document.querySelectorAll('.story').length == 1 && /worker-0-a.*closed/s.test(live.innerText)");
    }
    browser.open(&format!("{}?show=all", ui.url));
    browser.value("document.getElementById('last').click()");
    browser
        .until("[...document.querySelectorAll('.story')].pop().innerText.includes('worker-0-a')");
    browser.open(&format!("{}incident?id=a00000", ui.url));
    arrives(browser, "worker-0-a");

    // Every tenth of the crash loop has its exits and its failed probes.
    browser.open(&format!("{}?q=shop/basket", ui.url));
    ["j", "Enter"].into_iter().for_each(|key| browser.press(key));
    arrives(browser, "shop/basket");
    look(browser, "crash-loop");
    let tenths = "[...document.querySelectorAll('.lane')].slice(1, 3).map(lane => \
                  new Set([...lane.querySelectorAll('rect.bad')].map(it => Math.min(9, parseFloat(it.getAttribute('x')) / 10 | 0))).size)";
    assert_eq!(browser.value(tenths), json!([10, 10]));

    browser.open(&ui.url);
    browser.value("getSelection().selectAllChildren(document.querySelector('.story p'))");
    browser.until("stale.innerText.includes('paused')");
    browser.press("Escape");
    browser.until("stale.hidden");
    let pid = rig.process.as_ref().unwrap().id().unwrap().to_string();
    for (signal, condition) in
        [("-STOP", "stale.innerText.includes('waiting')"), ("-CONT", "stale.hidden")]
    {
        assert!(Command::new("kill").args([signal, &pid]).status().unwrap().success());
        browser.until(&format!("{condition} && document.querySelectorAll('.story').length == 10"));
        browser.screenshot(&format!("source{signal}"));
    }
    assert_kept_to(browser, &ui.url);
}
