//! `--from`, on exports that are large, reordered, joined, damaged or packed.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};

use crate::support::{Cluster, NOW, command, file, incident, run_with};

const RECORDED: &str = include_str!("../data/webhook-outage.jsonl");

/// A whole export of these records.
fn export(records: impl IntoIterator<Item = Value>) -> String {
    let records: Vec<_> = records.into_iter().collect();
    let incidents = records.iter().filter(|record| record.get("incident").is_some()).count();
    let header = json!({"header": {"format": "probelight-export", "version": 1, "time": NOW}});
    let footer = json!({"footer": {"incidents": incidents, "events": records.len() - incidents}});
    [header].into_iter().chain(records).chain([footer]).map(|line| format!("{line}\n")).collect()
}

/// An event at this time of the export's day.
fn event(id: &str, clock: &str, mut fields: Value) -> Value {
    (fields["id"], fields["time"]) = (id.into(), format!("2026-03-01T{clock}Z").into());
    json!({"event": fields})
}

fn pod_state(pod: &str, created: &str, clock: &str, ready: bool, restarts: u32) -> Value {
    let fields = json!({
        "pod": {"uid": pod, "namespace": "shop", "name": pod, "created": created,
            "restartPolicy": "Always", "owner": {"kind": "Deployment", "namespace": "shop", "name": "cart"}},
        "podState": {"ready": ready, "containers": [{"restartCount": restarts}]},
    });
    event(&format!("{pod} {clock}"), clock, fields)
}

fn answer(line: &str, export: &str) -> String {
    let ran = run_with(&format!("{line} --from -"), export);
    assert!(ran.code == 0 && !ran.err.contains("warning"), "{ran:?}");
    ran.out
}

fn objects(line: &str, export: &str) -> Vec<Value> {
    let out = answer(&format!("{line} -o json"), export);
    out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn top_counts_every_restart_of_a_large_export_that_is_newest_first() {
    let states = (0..5).rev().flat_map(|count| {
        let (created, clock) = ("2026-03-01T14:00:00Z", format!("14:0{count}:00"));
        (0..2_100).map(move |pod| pod_state(&pod.to_string(), created, &clock, count != 2, count))
    });
    let row = &objects("top", &export(states))[0];
    assert_eq!((&row["restarts"], &row["timesUnready"]), (&json!(8_400), &json!(2_100)));
}

#[test]
fn an_export_may_be_reversed_with_its_header_and_footer() {
    let reversed: String = RECORDED.split_inclusive('\n').rev().collect();
    for line in ["top", "why", "status", "events --since 1d"] {
        assert_eq!(answer(line, &reversed), answer(line, RECORDED), "{line}");
    }
    let headless = RECORDED.split_once('\n').unwrap().1;
    run_with("top --from -", headless).assert_failed("it has no header");
}

#[test]
fn restarts_from_before_the_history_are_not_counted() {
    let state = |clock, restarts| pod_state("old", "2026-01-01T00:00:00Z", clock, true, restarts);
    let rows = objects("top", &export([state("14:00:00", 500), state("14:05:00", 502)]));
    assert_eq!(rows[0]["restarts"], 2);
}

#[test]
fn the_export_of_a_window_gives_the_rows_of_that_window() {
    let state = |pod, clock, ready, restarts| {
        pod_state(pod, "2026-03-01T10:00:00Z", clock, ready, restarts)
    };
    let hook = json!({"hook": {"name": "gate.example.io", "configuration": {"name": "gate"}, "url": "https://gate"}});
    let whole = export([
        event("hook", "10:00:00", hook),
        state("restarts", "11:00:00", true, 5),
        state("restarts", "13:30:00", true, 7),
        state("unready", "11:00:00", false, 1),
        state("unready", "14:05:00", true, 1),
    ]);
    let window = "--since 1h --until 10m";
    let part = answer(&format!("export --format json {window}"), &whole);
    for view in ["top", "webhooks"] {
        assert_eq!(objects(view, &part), objects(&format!("{view} {window}"), &whole), "{view}");
    }
    let row = &objects("top", &part)[0];
    assert_eq!((&row["restarts"], &row["unready"]), (&json!(2), &json!("3000s")));
}

#[test]
fn what_joined_exports_share_counts_once() {
    // `status` names the writer.
    let part = answer("export --format json --since 1m", RECORDED)
        .replace(concat!("probelight ", env!("CARGO_PKG_VERSION")), "probelight 0.1.0");
    for line in ["top", "probes", "webhooks", "events -o json", "status", "export --format html"] {
        let expected = answer(line, RECORDED);
        for joined in [format!("{RECORDED}{part}"), format!("{part}{RECORDED}")] {
            assert!(answer(line, &joined) == expected, "{line}");
        }
    }
}

#[test]
fn an_agents_copy_of_an_event_and_the_aggregators_corrected_one_count_once() {
    let own = event("a-1", "14:00:00", json!({"node": "a", "gap": {"lost": 3}}));
    let corrected =
        event("a-1", "14:00:02", json!({"node": "a", "gap": {"lost": 3}, "clockCorrection": "2s"}));
    let events = objects("events", &(export([own]) + &export([corrected])));
    assert!(events.len() == 1 && events[0]["clockCorrection"] == "2s", "{events:?}");
}

#[test]
fn the_latest_revision_of_an_incident_wins_wherever_it_is() {
    let revision = |number: u32| {
        let more = json!({"revision": number});
        export([json!({"incident": incident("a", "Deployment/shop/cart", "app-exited", more)})])
    };
    for joined in [revision(1) + &revision(2), revision(2) + &revision(1)] {
        let incidents = objects("incidents", &joined);
        assert!(incidents.len() == 1 && incidents[0]["revision"] == 2, "{incidents:?}");
    }
}

#[test]
fn a_damaged_export_stays_marked_however_often_it_is_exported_again() {
    let whole = Cluster::new().run("export --format json").out;
    let cut = whole[..whole.len() / 2].to_string();
    let garbled = whole.replacen("\"subject\":{", "\"subject\":", 1);
    for damaged in [cut, garbled] {
        let again = |flags, export: &str| run_with(&format!("export --from - {flags}"), export).out;
        let copy = again("-o json", &again("-o json --anonymize", &again("-o json", &damaged)));
        for export in [&copy, &format!("{whole}{copy}")] {
            let ran = run_with("status --from - -o json", export);
            assert!(ran.err.contains("cut off or damaged"), "{ran:?}");
            assert_eq!(ran.objects()[0]["damaged"], true);
        }
        for flags in ["--format md", "--format html", "--format html --anonymize"] {
            assert!(again(flags, &copy).contains("Its source is damaged"), "{flags}");
        }
    }
}

#[test]
fn a_compressed_file_is_named_as_one() {
    let starts: [(&str, &[u8]); 5] = [
        ("xz", b"\xfd7zXZ\0\0\x04\xe6\xd6\xb4F\x02\0!\r"),
        ("zstd", b"\x28\xb5\x2f\xfd\x04X\r"),
        ("bzip2", b"BZh91AY&SY\r"),
        ("gzip", b"\x1f\x8b\x08\0"),
        ("zip", b"PK\x03\x04\n\0"),
    ];
    for (format, start) in starts {
        for line in ["why --from -", "check -"] {
            run_with(line, start).assert_failed(&format!("it is compressed with {format};"));
        }
    }
}

/// 32 nodes, of which the last has no agent. Long ago the first lost 50,000 events, and 25 had a gap.
fn fleet() -> String {
    let about = |number: u32, kind: &str, clock, detail: Value| {
        event(
            &format!("{kind}{number}"),
            clock,
            json!({"node": format!("node-{number:02}"), kind: detail}),
        )
    };
    let gap = |number| json!({"reason": "GAP_REASON_SPOOL_FULL", "lost": if number == 0 { 50_000 } else { 0 }});
    let gaps = (0..25).map(|number| about(number, "gap", "09:00:00", gap(number)));
    let agents = (0..31).map(|number| about(number, "agentState", "10:00:00", json!({})));
    let nodes =
        (0..32).map(|number| about(number, "nodeState", "10:00:00", json!({"ready": true})));
    export(gaps.chain(agents).chain(nodes))
}

#[track_caller]
fn assert_lists_the_fleet(text: &str) {
    assert!((0..32).all(|number| text.contains(&format!("node-{number:02}"))), "{text}");
    assert_eq!(text.matches("spool was full").count(), 25, "{text}");
    assert!(text.contains("50000 lost") && text.contains("31 of the 32 nodes"), "{text}");
}

#[test]
fn status_lists_every_node_and_every_gap() {
    assert_lists_the_fleet(&answer("status", &fleet()));
    let status = &objects("status", &fleet())[0];
    assert_eq!(status["nodes"][0]["lost"], "50000");
    assert_eq!(status["nodes"][31]["agent"], "not-seen");
    assert_eq!((status["gaps"].as_array().unwrap().len(), &status["time"]), (25, &json!(NOW)));
}

#[test]
fn every_tab_warns_of_a_loss_and_the_agents_tab_lists_it() {
    let export = file(fleet());
    let arguments = ["ui", "--no-open", "--from", export.path().to_str().unwrap()];
    let mut server = command(&arguments).spawn().unwrap();
    let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (host, home) = url.trim_start_matches("http://").split_once('/').unwrap();
    let (folder, query) = home.split_once('?').unwrap_or((home, ""));
    let pages = ["", "top", "probes", "webhooks", "agents"].map(|tab| {
        let (mut stream, mut page) = (TcpStream::connect(host).unwrap(), String::new());
        write!(stream, "GET /{folder}{tab}?{query} HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        page
    });
    server.kill().unwrap();
    server.wait().unwrap();
    for page in &pages {
        assert!(page.contains("25 gaps, with 50000 events lost"), "{page}");
    }
    assert_lists_the_fleet(&pages[4]);
}
