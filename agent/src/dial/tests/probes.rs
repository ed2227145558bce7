use probelight_agent_ebpf::records::{open::PROBE, segment};
use probelight_proto::v1::{
    Probe,
    ProbeKind::{self, Liveness, Readiness},
    Protocol::{self, Grpc, Http, Https, Tcp},
};
use proptest::prelude::*;

use super::{Play, tls};
use crate::clock::MILLISECOND;

const SETTINGS: &[u8] = &[0, 0, 0, 4, 0, 0, 0, 0, 0];

fn probe(kind: ProbeKind, protocol: Protocol, path: &str, timeout_seconds: u32) -> Probe {
    Probe {
        kind: kind.into(),
        protocol: protocol.into(),
        port: 80,
        path: path.into(),
        timeout_seconds,
        ..Probe::default()
    }
}

fn with(probes: &[Probe]) -> Play {
    let mut play = Play::default();
    play.known.probes = probes.to_vec();
    play
}

/// Each result as "kinds: verdict at milliseconds".
fn said(play: &mut Play, at: u64) -> Vec<String> {
    let say = |result: &crate::dial::ProbeResult| {
        let kinds: Vec<_> = result.candidates.iter().map(|c| c.probe.kind().word()).collect();
        format!(
            "{}: {} at {}",
            kinds.join("+"),
            result.dial().verdict(),
            result.verdict.at / MILLISECOND
        )
    };
    play.results(at).probes.iter().map(say).collect()
}

#[test]
fn a_socket_that_lingers_fails_at_the_deadline_and_a_late_connection_is_no_success() {
    let mut play = with(&[probe(Liveness, Http, "/", 1)]);
    assert!(said(play.open(0, 80, PROBE), 999).is_empty());
    assert_eq!(
        said(play.connect_ends(3100, true).close(3100), 3200),
        ["liveness: connect timeout at 1000"]
    );
}

#[test]
fn alike_probes_are_both_named_until_the_path_or_the_timeout_tells_them_apart() {
    let mut play = with(&[probe(Liveness, Http, "live", 5), probe(Readiness, Http, "/re ady", 1)]);
    assert_eq!(
        said(play.open(0, 80, PROBE).segment(1, segment::RST, b""), 2),
        ["liveness+readiness: refused at 1"]
    );
    play.connect(10, 80, PROBE)
        .request(10, "GET", "/re%20ady")
        .receive(12, b"HTTP/1.1 503 ")
        .close(13);
    assert_eq!(said(&mut play, 20), ["readiness: status 503 at 12"]);

    let mut play = with(&[probe(Liveness, Http, "/", 5), probe(Readiness, Http, "/", 1)]);
    play.connect(0, 80, PROBE).request(0, "GET", "/").close(999);
    assert_eq!(said(&mut play, 1010), ["readiness: reply timeout at 1000"]);
}

#[test]
fn a_late_connection_that_says_nothing_was_the_less_patient_probes() {
    let mut play = with(&[probe(Liveness, Http, "/", 5), probe(Readiness, Http, "/", 1)]);
    play.open(0, 80, PROBE).connect_ends(3000, true).close(3000);
    assert_eq!(said(&mut play, 3010), ["readiness: connect timeout at 1000"]);
}

#[test]
fn a_grpc_server_that_dies_during_the_check_has_not_passed() {
    let mut play = with(&[probe(Liveness, Grpc, "", 1)]);
    play.connect(0, 80, PROBE).send(0, b"PRI * HTTP/2.0").receive(1, SETTINGS);
    assert_eq!(
        said(play.segment(400, segment::FIN, b""), 410),
        ["liveness: closed with no reply at 400"]
    );
}

#[test]
fn a_tcp_probe_is_told_from_an_http_one_by_its_silence() {
    let mut play = with(&[probe(Liveness, Tcp, "", 1), probe(Readiness, Http, "/", 1)]);
    assert_eq!(said(play.connect(0, 80, PROBE).close(1), 5), ["liveness: ok at 0"]);
}

#[test]
fn a_redirect_and_what_follows_are_one_probe_with_the_last_status() {
    let mut play = with(&[probe(Liveness, Http, "/", 1)]);
    play.connect(0, 80, PROBE).request(0, "GET", "/").receive(1, b"HTTP/1.1 302 ").close(2);
    play.connect(2, 81, PROBE).request(2, "GET", "/login").receive(3, b"HTTP/1.1 401 ").close(4);
    assert_eq!(said(&mut play, 500), ["liveness: status 401 at 3"]);

    play.connect(600, 80, PROBE).request(600, "GET", "/").receive(601, b"HTTP/1.1 302 ").close(602);
    assert_eq!(said(&mut play, 900), ["liveness: ok at 601"]);
}

#[test]
fn grpc_redials_are_one_probe_which_the_last_decides() {
    let mut play = with(&[probe(Liveness, Grpc, "", 3)]);
    assert!(said(play.open(0, 80, PROBE).segment(0, segment::RST, b""), 500).is_empty());
    play.connect(1000, 80, PROBE).send(1000, b"PRI * HTTP/2.0").receive(1001, SETTINGS).close(1003);
    assert_eq!(said(&mut play, 1100), ["liveness: ok at 1001"]);

    for at in [5000, 6000, 7600] {
        play.open(at, 80, PROBE).segment(at, segment::RST, b"");
    }
    assert_eq!(said(&mut play, 8000), ["liveness: refused at 7600"]);
}

#[test]
fn frames_that_a_server_sends_unasked_do_not_hide_a_hang() {
    let mut play = with(&[probe(Liveness, Https, "/", 1)]);
    play.connect(0, 80, PROBE).shake_hands(1).receive(2, &tls(23, 62)).send(990, &tls(23, 19));
    assert_eq!(said(&mut play, 1000), ["liveness: reply timeout at 1000"]);

    play.connect(2000, 80, PROBE).shake_hands(2001).receive(2920, &tls(23, 90)).close(2960);
    assert_eq!(said(&mut play, 3000), ["liveness: ok at 2920"]);
}

#[test]
fn a_stalled_body_and_a_reset_after_the_reply_are_no_failures() {
    let mut play = with(&[probe(Liveness, Http, "/", 1)]);
    play.connect(0, 80, PROBE).request(0, "GET", "/").receive(1, b"HTTP/1.1 200 ").close(999);
    assert_eq!(said(&mut play, 1000), ["liveness: body stalled at 1000"]);
    play.connect(2000, 80, PROBE)
        .request(2000, "GET", "/")
        .receive(2001, b"HTTP/1.1 200 ")
        .segment(2002, segment::RST, b"");
    assert_eq!(said(&mut play, 2010), ["liveness: ok at 2001"]);
}

#[test]
fn plain_http_against_tls_is_another_protocol() {
    let go = b"HTTP/1.0 400 Bad Request\r\n\r\nClient sent an HTTP request to an HTTPS server.\n";
    for reply in [&go[..], &tls(21, 2)] {
        let mut play = with(&[probe(Liveness, Http, "/", 1)]);
        play.connect(0, 80, PROBE).request(0, "GET", "/").receive(1, reply);
        assert_eq!(said(&mut play, 2), ["liveness: reply in another protocol at 1"]);
    }
}

#[test]
fn a_probe_that_comes_before_its_pods_facts_waits_for_them() {
    let mut play = with(&[]);
    assert!(said(play.open(0, 80, PROBE).segment(1, segment::RST, b""), 10).is_empty());
    play.known.probes.push(probe(Liveness, Http, "/", 1));
    assert_eq!(said(&mut play, 2000), ["liveness: refused at 1"]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_verdict_does_not_depend_on_when_the_agent_looks(
        replied in 1u64..1500,
        status in 200u16..600,
        looks in prop::collection::btree_set(0u64..1500, 0..8),
    ) {
        prop_assume!(replied.abs_diff(995) > 10);
        let mut play = with(&[probe(Liveness, Http, "/", 1)]);
        play.connect(0, 80, PROBE).request(0, "GET", "/");
        let mut all: Vec<_> = looks.range(..replied).flat_map(|&at| said(&mut play, at)).collect();
        play.receive(replied, format!("HTTP/1.1 {status} ").as_bytes()).close(replied);
        all.extend(said(&mut play, 3000));
        let expected = match (replied, status) {
            (1000.., _) => "liveness: reply timeout at 1000".to_owned(),
            (_, ..400) => format!("liveness: ok at {replied}"),
            _ => format!("liveness: status {status} at {replied}"),
        };
        prop_assert_eq!(all, [expected]);
    }
}
