use expect_test::{expect, expect_file};

use crate::support::{Cluster, command, finish, run};

#[test]
fn every_way_to_name_a_thing_leads_to_its_incident_and_on_to_the_first_cause() {
    let cluster = Cluster::new();
    for (target, ids) in [
        ("deploy/cart -n shop", "host-1"),
        ("deployment cart", "host-1"),
        ("cart", "host-1"),
        ("shop/cart", "host-1"),
        ("pod/cart-5f6b-q2", "host-1"),
        ("pod/cart-5f6b-new", "host-1"),
        ("deploy/web -n shop", "hook-1 exits-1"),
        ("webhook/pods.gate.example.io", "hook-1 exits-1"),
        ("svc/gate -n staging", "twin-0"),
        ("apiservice/v1beta1.metrics.k8s.io", "api-1"),
        ("node/rack7", "node-1"),
        ("sts/db -n shop", "node-1"),
        ("hook-0", "hook-0"),
        ("exit", "exits-1"),
        ("merged-1", "hook-1 exits-1"),
        ("svc/gate -n policy --until 30m", "hook-0"),
    ] {
        assert_eq!(cluster.run(&format!("why {target} -o json")).ids(), ids, "{target}");
    }
}

#[test]
fn with_no_target_first_causes_come_first() {
    let cluster = Cluster::new();
    expect_file!["snapshots/why.txt"].assert_eq(&cluster.run("why").out);
    assert!(cluster.run("why -o json").ids().starts_with("node-1 "), "a storm must come first");
    let ids = cluster.run("why -n shop -o json").ids();
    assert!(ids.starts_with("exits-1 hook-1 ") && !ids.contains("api-1"), "{ids}");
}

#[test]
fn a_suggested_command_reaches_the_same_aggregator() {
    let cluster = Cluster::new();
    for flag in ["--probelight-namespace tools", "--tls-server-name edge"] {
        assert!(cluster.run(&format!("why {flag}")).out.contains(flag), "{flag}");
    }
}

#[test]
fn a_typo_gets_a_suggestion_and_a_status_of_one() {
    let cluster = Cluster::new();
    for (typo, meant) in [
        ("deploy/crat -n shop", "deployment/cart"),
        ("deplyo/cart", "deployment/cart"),
        ("deploy/cart -n sohp", "deployment/cart"),
        ("deploy/serach", "deployment/search"),
        ("webhook/pod.gate.example.io", "webhook/pods.gate.example.io"),
    ] {
        let ran = cluster.run(&format!("why {typo}"));
        assert!(ran.code == 1 && ran.out.contains(&format!("Did you mean {meant}")), "{ran:?}");
    }
    cluster.run("why hook").assert_failed("starts several incident ids");
    for view in ["top", "probes"] {
        let ran = cluster.run(&format!("{view} deploy/crat -n shop"));
        assert!(ran.code == 1 && ran.out.contains("Did you mean deployment/cart"), "{ran:?}");
    }
}

#[test]
fn a_healthy_workload_is_told_from_one_that_was_never_seen() {
    let cluster = Cluster::new();
    let ran = cluster.run("why deploy/search");
    assert_eq!(ran.code, 0);
    expect![[r#"
        No incident on deployment/search.

        Last seen    5 minutes ago, shop/search-1: Running, ready
        Watched      only what the export holds, from 2026-03-01 14:05:00 UTC to 2026-03-01 14:05:00 UTC
    "#]].assert_eq(&ran.out);
    let ran = cluster.run("why deploy/unheard-of -o json");
    assert!(ran.code == 1 && ran.out.is_empty() && ran.err.contains("has seen no"), "{ran:?}");
}

#[test]
fn lists_take_filters_and_hide_merged_incidents() {
    let cluster = Cluster::new();
    expect_file!["snapshots/incidents.txt"].assert_eq(&cluster.run("incidents").out);
    for (line, ids) in [
        ("incidents -n policy --open", "exits-1 hook-1"),
        ("incidents --until 2026-03-01T13:15:00Z", "hook-0"),
        ("incidents --cause conntrack-full,cert-expired", "hook-0 node-1"),
        ("incidents deploy/web -n shop", "hook-1"),
        ("events sts/db", "db-0"),
        ("events -n shop --last 1", "db-0"),
        ("events --since 1m", ""),
    ] {
        assert_eq!(cluster.run(&format!("{line} -o json")).ids(), ids, "{line}");
    }
    cluster.run("events --since 1m --until 2m").assert_failed("is later than --until");
    cluster.run("incidents --cause oom-kiled").assert_failed("oom-killed");
    cluster.run("events -l a==b==c").assert_failed("label selector");
}

#[test]
fn colour_is_used_only_when_it_is_asked_for_or_can_be_seen() {
    let cluster = Cluster::new();
    let has_colour = |flags: &[&str], variables: &[&str]| {
        let mut command = command(&[&["why", "cart", "--from", cluster.path()], flags].concat());
        finish(command.envs(variables.iter().map(|name| (name, "1"))), "").out.contains('\x1b')
    };
    assert!(!has_colour(&[], &[]));
    assert!(has_colour(&[], &["CLICOLOR_FORCE"]));
    assert!(!has_colour(&[], &["CLICOLOR_FORCE", "NO_COLOR"]));
    assert!(has_colour(&["--color=always"], &["NO_COLOR"]));
    assert!(!has_colour(&["--color=always", "-ojson"], &[]));
}

#[test]
fn a_closed_pipe_ends_every_command_quietly() {
    let cluster = Cluster::new();
    for line in [
        "why",
        "incidents",
        "events -owide",
        "status",
        "export",
        "export -ojson",
        "completions bash",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let arguments: Vec<_> = line.split(' ').chain(["--from", cluster.path()]).collect();
        let ran = finish(command(&arguments).stdout(writer), "");
        assert_eq!((ran.code, &*ran.err), (0, ""), "{line}");
    }
}

#[test]
fn it_is_a_kubectl_plugin_and_completes_in_shells() {
    let help =
        std::process::Command::new(env!("CARGO_BIN_EXE_kubectl-probelight")).arg("-h").output();
    assert!(String::from_utf8(help.unwrap().stdout).unwrap().contains("Usage: kubectl probelight"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&format!("completions {shell}")).out.contains("anonymize"), "{shell}");
    }
}
