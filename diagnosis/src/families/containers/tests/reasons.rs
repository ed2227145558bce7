//! Why a program exits: what agrees with a failed call, and what does not.

use super::*;
use crate::cause::Reason;

pub fn call(error: &str, path: &str) -> FailedCall {
    FailedCall {
        call: "openat".into(),
        error: error.into(),
        path: path.into(),
        before_exit: Some(secs(0.01)),
        repeated: true,
        ..Default::default()
    }
}

fn refused_by_balancer() -> FailedCall {
    let peer = Peer { address: "10.96.0.7".into(), port: 6379, ..Default::default() };
    FailedCall { call: "connect".into(), peer: Some(peer), ..call("EPERM", "") }
}

fn looked(log: &[&str], calls: &[FailedCall]) -> Exit {
    Exit {
        look: Some(Look { calls: calls.to_vec(), traced_to_exit: true, ..Default::default() }),
        ..crash(1, log)
    }
}

pub fn with_volume() -> Story {
    let mut story = Story::new();
    story.spec().mounts =
        vec![Mount { path: "/conf".into(), kind: "configMap".into(), ..Default::default() }];
    story
}

pub fn verdict(story: &Story) -> String {
    let cause = story.incident().cause.unwrap();
    if cause.reason.is_empty() {
        String::new()
    } else {
        format!("{} {}", cause.reason, cause.confidence)
    }
}

#[test]
fn a_failed_call_is_the_reason_only_where_the_log_agrees() {
    for (line, failed, expected) in [
        (
            "java.nio.file.NoSuchFileException: /conf/a.yml",
            call("ENOENT", "/conf/a.yml"),
            "file-missing observed",
        ),
        (
            "open a.yml: no such file or directory",
            call("ENOENT", "/app/a.yml"),
            "file-missing observed",
        ),
        ("open data.yml: no such file or directory", call("ENOENT", "/app/a.yml"), ""),
        ("error: invalid value in a.yml", call("ENOENT", "/root/a.yml"), ""),
        ("error: user not found", call("ENOENT", "/conf/optional"), ""),
        ("usage: cart [flags]", call("ENOENT", "/conf/optional"), ""),
        (
            "mkdir /data/x: permission denied",
            call("EACCES", "/data/x"),
            "permission-denied observed",
        ),
        ("FATAL: permission denied for table orders", call("EACCES", "/data/x"), ""),
        ("level=warn open /conf/a: no such file, using defaults", call("ENOENT", "/conf/a"), ""),
        ("failed to watch /conf: no space left on device", call("ENOENT", "/a"), ""),
        (
            "start.sh: line 5: /app/server: not found",
            FailedCall { call: "execve".into(), ..call("ENOENT", "/app/server") },
            "bad-executable observed",
        ),
        ("ValueError: bad setting", call("EROFS", "/app/cache"), ""),
        (
            "OSError: [Errno 28] No space left on device",
            call("ENOSPC", "/data/x"),
            "disk-full observed",
        ),
        (
            "fatal: dial tcp: connect: operation not permitted",
            refused_by_balancer(),
            "peer-unreachable observed",
        ),
        ("fatal: permission denied for table orders", refused_by_balancer(), ""),
        ("fatal: the queue is full", call("ENOSPC", "/data/x"), ""),
        ("accept: too many open files", call("EMFILE", ""), "limit-reached observed"),
        ("error: the name is already in use", call("EADDRINUSE", ""), ""),
    ] {
        assert_eq!(
            verdict(with_volume().wait(1.0).ends(looked(&[line], &[failed]))),
            expected,
            "{line}"
        );
    }
}

#[test]
fn the_error_may_stand_just_before_a_last_line_that_hides_it() {
    let bind = FailedCall { call: "bind".into(), port: 8080, ..call("EADDRINUSE", "") };
    let gunicorn = [
        "[1] [ERROR] Connection in use: ('127.0.0.1', 8080)",
        "[1] [ERROR] Retrying in 1 second.",
        "[1] [ERROR] Can't connect to ('127.0.0.1', 8080)",
    ];
    let postgres = [
        "11:39:02 GMT [1] LOG:  could not open configuration file \"/etc/a.conf\": No such file or directory",
        "11:39:02 GMT [1] FATAL:  configuration file \"/cfg/postgresql.conf\" contains errors",
    ];
    for (log, failed, expected) in [
        (&gunicorn[..], bind, "address-in-use observed"),
        (&postgres[..], call("ENOENT", "/etc/a.conf"), "file-missing observed"),
    ] {
        assert_eq!(verdict(Story::new().wait(1.0).ends(looked(log, &[failed]))), expected);
    }
}

#[test]
fn an_error_that_the_program_went_on_from_is_no_reason() {
    for (next, expected) in
        [("DB_URL is not set", ""), ("Shutting down now", "permission-denied observed")]
    {
        let exit =
            looked(&["chown: /data/x: Permission denied", next], &[call("EACCES", "/data/x")]);
        assert_eq!(verdict(with_volume().wait(1.0).ends(exit)), expected);
    }
}

#[test]
fn output_that_is_flushed_at_the_exit_does_not_hide_the_error_before_it() {
    let log = [
        "initdb: error: cannot change \"/data\": Operation not permitted",
        "Data page checksums are disabled.",
    ];
    let exit = looked(&log, &[call("EPERM", "/data")]);
    assert_eq!(verdict(with_volume().wait(1.0).ends(exit)), "permission-denied inferred");
}

#[test]
fn with_no_log_it_is_the_last_call_that_is_no_search_if_the_spec_or_an_earlier_exit_agrees() {
    let once = |path| FailedCall { repeated: false, ..call("ENOENT", path) };
    for (failed, expected) in [
        (call("ENOENT", "/srv/a.json"), "file-missing inferred"),
        (once("/conf/a.json"), "file-missing inferred"),
        (once("/srv/a.json"), ""),
        (FailedCall { before_exit: Some(secs(1.0)), ..call("ENOENT", "/conf/a.json") }, ""),
        (call("ENOENT", "/etc/nsswitch.conf"), ""),
        (call("ENOENT", "/root/.curlrc"), ""),
    ] {
        let calls = [failed, call("ENOENT", "/usr/lib/locale/C")];
        assert_eq!(
            verdict(with_volume().wait(1.0).ends(looked(&[], &calls))),
            expected,
            "{calls:?}"
        );
    }
}

#[test]
fn with_no_look_the_log_must_have_the_words_of_the_error() {
    for (line, expected) in [
        ("open /conf/a: no such file", "file-missing inferred"),
        ("open /config/a: no such file", "file-missing inferred"),
        ("error: /config/a is missing a key", ""),
    ] {
        assert_eq!(verdict(with_volume().wait(1.0).ends(crash(1, &[line]))), expected);
    }
}

#[test]
fn what_one_look_found_holds_while_the_exits_stay_alike() {
    let (mut story, line) = (Story::new(), "12:00 open /srv/a: no such file");
    story.wait(1.0).ends(looked(&[line], &[call("ENOENT", "/srv/a")]));
    for _ in 0..20 {
        story.wait(30.0).ends(crash(1, &[&line.replace('0', "5")]));
    }
    assert_eq!(verdict(&story), "file-missing observed");
    let incidents = story.wait(1.0).ends(crash(1, &["fatal: bad flag"])).incidents();
    let reasons: Vec<_> = incidents.into_iter().map(|one| one.cause.unwrap().reason).collect();
    assert_eq!(reasons, ["file-missing", ""]);
}

#[test]
fn an_exit_for_another_reason_after_a_recovery_is_another_incident() {
    let (mut story, line) = (Story::new(), "open /srv/a: no such file");
    story.wait(1.0).ends(crash(1, &["fatal: bad flag"]));
    story.is_ready(true).wait(300.0).ends(crash(1, &["fatal: no index"]));
    story.is_ready(true).wait(300.0).ends(crash(1, &[line]));
    story.wait(1.0).ends(looked(&[line], &[call("ENOENT", "/srv/a")]));
    story.is_ready(true).wait(300.0).ends(crash(1, &[line]));
    let reasons: Vec<_> =
        story.incidents().into_iter().map(|incident| incident.cause.unwrap().reason).collect();
    assert_eq!(reasons, ["", "", "file-missing", "file-missing"]);
}

#[test]
fn a_look_up_is_the_reason_only_where_the_log_speaks_of_it() {
    for (line, expected) in [
        ("Error: getaddrinfo ENOTFOUND paymnts", "name-unknown observed"),
        ("socket.gaierror: [Errno -2] Name or service not known", "name-unknown observed"),
        ("error: the currency is not known", ""),
        ("fatal: cache lookup failed", ""),
        ("Exception: Could not resolve placeholder 'DB_URL'", ""),
        ("Error: getaddrinfo ENOTFOUND other", ""),
    ] {
        let lookup = FailedLookup {
            name: "paymnts".into(),
            result: LookupResult::UnknownName.into(),
            before_exit: Some(secs(0.1)),
            ..Default::default()
        };
        let look = Some(Look { lookups: vec![lookup], ..Default::default() });
        assert_eq!(
            verdict(Story::new().wait(1.0).ends(Exit { look, ..crash(1, &[line]) })),
            expected,
            "{line}"
        );
    }
}

#[test]
fn a_call_that_nothing_agrees_with_is_evidence_and_no_reason() {
    let exit = looked(&["FATAL: could not make the queue"], &[call("EROFS", "/var/queue")]);
    let incident = Story::new().wait(1.0).ends(exit).incident();
    assert!(
        mentions(&incident, "openat(/var/queue) failed with EROFS")
            && incident.cause.unwrap().reason.is_empty()
    );
}

#[test]
fn a_refusal_by_rbac_is_the_reason_only_if_the_program_ends_on_it() {
    let refused = |resource: &str, verb: &str| {
        format!(
            r#"E0102 10:00:00 err="{resource} is forbidden: User \"system:serviceaccount:shop:cart\" cannot {verb} resource \"{resource}\" in API group \"\" at the cluster scope""#
        )
    };
    let gives_up = "E0102 10:02:00 failed to wait for pod caches to sync";
    for (log, expected) in [
        (vec![&*refused("pods", "list")], "api-forbidden observed"),
        (vec![&refused("pods", "list"), gives_up], "api-forbidden observed"),
        (vec![&refused("configmaps", "create"), gives_up], ""),
        (vec![&refused("events", "create")], ""),
        (vec![&refused("pods", "list"), "panic: nil map"], ""),
    ] {
        let mut story = Story::new();
        story.pod.service_account = "cart".into();
        assert_eq!(verdict(story.wait(1.0).ends(crash(1, &log))), expected, "{log:?}");
        assert_eq!(
            mentions(&story.incident(), "a ClusterRole that may list pods to service account cart"),
            !expected.is_empty()
        );
    }
}

#[test]
fn a_lost_lease_says_whether_calls_were_failing() {
    let lost = "E0102 10:00:09 leaderelection lost";
    for (log, words) in [
        (
            ["E0102 10:00:08 error retrieving resource lock a/b: context deadline exceeded", lost],
            "timed out",
        ),
        (
            ["I0102 10:00:08 failed to renew lease a/b", lost],
            "No call to the API server was seen to fail",
        ),
        (["panic: nil map", lost], "exited by itself"),
    ] {
        let incident = Story::new().wait(1.0).ends(crash(1, &log)).incident();
        assert!(summary(&incident).contains(words), "{incident:?}");
    }
}

#[test]
fn with_no_look_a_log_that_states_the_error_gives_the_reason() {
    for (log, expected) in [
        (&["OSError: [Errno 98] Address already in use"][..], "address-in-use inferred"),
        (&["accept: Too many open files"], "limit-reached inferred"),
        (&["Error: getaddrinfo ENOTFOUND ledger"], "name-unknown inferred"),
        (&["nginx: [emerg] host not found in upstream \"api\""], ""),
        (
            &["bind: Address already in use", "Failed listening on port 6379, aborting."],
            "address-in-use inferred",
        ),
        (&["bind: Address already in use", "error: the licence has run out"], ""),
        (&["error: permission denied for table orders"], ""),
    ] {
        assert_eq!(verdict(Story::new().ends(crash(1, log))), expected, "{log:?}");
    }
}

#[test]
fn the_words_of_runc_crun_and_a_shell_name_a_bad_executable() {
    for (code, line, words) in [
        (1, "exec /app/server: exec format error", "/app/server is built for another"),
        (
            1,
            "exec container process `/app/server`: Exec format error",
            "/app/server is built for another",
        ),
        (
            1,
            "exec container process (missing dynamic library?) `/app/run`: No such file or directory",
            "/app/run exists",
        ),
        (1, "exec /app/server: argument list too long", "variables and arguments are too large"),
        (255, "exec /usr/bin/caddy: operation not permitted", "has a capability"),
        (127, "/run.sh: line 3: gunicron: command not found", "cannot find \"gunicron\""),
    ] {
        let incident = Story::new().ends(crash(code, &[line])).incident();
        assert!(summary(&incident).contains(words), "{}", summary(&incident));
    }
    let by_crun = "container create failed: executable file `serve` not found in $PATH: No such file or directory";
    let finding = crate::rules::reasons::runtime::missing_program(&Pod::default(), "app", by_crun);
    assert_eq!(finding.and_then(|finding| finding.reason), Some(Reason::BadExecutable));
}

#[test]
fn a_mode_that_is_too_open_is_put_down_to_the_setting_that_made_it() {
    for (kind, fs_group, path, words) in [
        ("persistentVolumeClaim", Some(999), "/data/pg", "OnRootMismatch"),
        ("emptyDir", None, "/data", "a folder inside /data"),
        ("secret", Some(999), "/data/key", "defaultMode"),
    ] {
        let mut story = Story::new();
        story.pod.fs_group = fs_group;
        story.spec().mounts =
            vec![Mount { path: "/data".into(), kind: kind.into(), ..Default::default() }];
        story.ends(crash(
            1,
            &[&format!("FATAL:  data directory \"{path}\" has invalid permissions")],
        ));
        assert!(mentions(&story.incident(), words), "{kind}");
    }
}

#[test]
fn the_patch_for_a_low_port_keeps_the_pods_other_sysctls() {
    let mut story = Story::new();
    story.pod.sysctls.insert("net.core.somaxconn".into(), "4096".into());
    let bind = FailedCall { call: "bind".into(), port: 80, ..call("EACCES", "") };
    story.ends(looked(&["listen tcp :80: bind: permission denied"], &[bind]));
    let incident = story.incident();
    assert!(
        ["somaxconn", "ip_unprivileged_port_start"]
            .iter()
            .all(|name| patch(&incident).contains(name))
    );
}

#[test]
fn a_port_that_is_no_number_gets_a_patch_to_try_and_no_reason() {
    let ends_with = |line| Story::new().ends(crash(1, &[line])).incident();
    let incident = ends_with("Error: port: ports must be within range 0 - 65535");
    assert!(patch(&incident).contains("enableServiceLinks"), "{incident:?}");
    assert_eq!(incident.cause.unwrap().reason, "");
    assert_eq!(incident.fix.unwrap().kind(), FixKind::NextStep);
    assert!(ends_with("Error: report: index out of range").fix.unwrap().command.is_empty());
}

#[test]
fn the_start_of_a_services_variable_is_known_for_one() {
    let exit = crash(1, &["Error: 'tcp' is not a valid port number."]);
    assert_eq!(Story::new().ends(exit).incident().cause.unwrap().reason, "service-variable");
}

#[test]
fn a_server_that_is_stuck_on_the_handshake_of_its_own_redirect_is_not_called_hung() {
    let redirected = Dial {
        redirects: 1,
        protocol: Protocol::Https.into(),
        ..failure(Stage::Tls, Outcome::Timeout)
    };
    let mut story = Story::new();
    story.fails(LIVENESS, 1, &redirected).fails(LIVENESS, 2, &hang()).ends(stopped_by("runc", 0));
    assert_eq!(story.codes(), ["scheme-mismatch"]);
}
