//! Who may read the page. What it looks like is tested in a browser.

use std::{
    fs,
    io::{BufRead as _, BufReader, Read as _, Write as _},
    net::TcpStream,
    os::unix::fs::PermissionsExt as _,
    process::{Child, Command},
};

use crate::support::{Cluster, command, command_in_terminal};

/// A running `probelight ui`.
pub struct Page {
    child: Child,
    address: String,
    /// The path of the address that it printed.
    root: String,
}

impl Page {
    pub fn start(source: &[&str]) -> Self {
        Self::of(&mut command(&[&["ui"], source].concat()))
    }

    fn of(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let url = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let url = url.strip_prefix("http://").unwrap();
        let (address, root) = url.split_at(url.find('/').unwrap());
        Self { child, address: address.into(), root: root.into() }
    }

    /// The whole reply to a relative link.
    pub fn follow(&self, link: &str) -> String {
        self.get(&self.address, &format!("{}{link}", self.root))
    }

    fn get(&self, host: &str, path: &str) -> String {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[test]
fn every_route_needs_the_token_of_this_run() {
    let cluster = Cluster::new();
    let [page, other] = [(); 2].map(|()| Page::start(&["--from", cluster.path()]));
    let token = page.root.trim_matches('/');
    let shortened = format!("/{}/", &token[..token.len().saturating_sub(1)]);
    for link in
        ["", "incident?id=exits-1", "top", "probes", "webhooks", "agents", "style.css", "page.js"]
    {
        for root in ["/", "//", &other.root, &shortened, &format!("/{token}0/")] {
            let reply = page.get(&page.address, &format!("{root}{link}"));
            assert!(reply.starts_with("HTTP/1.1 403"), "{root}{link}: {reply}");
            assert!(!reply.contains(token), "{reply}");
        }
        let reply = page.follow(link);
        assert!(reply.starts_with("HTTP/1.1 200"), "{link}: {reply}");
        assert!(reply.contains("referrer-policy: no-referrer") && !reply.contains("set-cookie"));
    }
}

#[test]
fn the_page_is_refused_to_a_name_that_only_resolves_to_loopback() {
    let cluster = Cluster::new();
    let page = Page::start(&["--from", cluster.path()]);
    for (host, status) in [("localhost:1", "200"), ("127.0.0.1.example", "403"), ("", "403")] {
        let reply = page.get(host, &page.root);
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{host}: {reply}");
    }
}

#[test]
fn the_browser_is_given_a_private_file_and_not_the_token() {
    let (cluster, folder) = (Cluster::new(), tempfile::tempdir().unwrap());
    let (opener, arguments) = (folder.path().join("xdg-open"), folder.path().join("arguments"));
    // Written by a child, since a file that this process has open for writing cannot be run.
    let make =
        r#"mkfifo arguments; printf '#!/bin/sh\necho "$@" > %s/arguments\n' "$PWD" > xdg-open"#;
    assert!(
        Command::new("sh").args(["-ec", make]).current_dir(&folder).status().unwrap().success()
    );
    fs::set_permissions(opener, fs::Permissions::from_mode(0o700)).unwrap();
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    let page = Page::of(command_in_terminal(&["ui", "--from", cluster.path()]).env("PATH", path));

    let arguments = fs::read_to_string(arguments).unwrap();
    assert!(!arguments.contains(&page.root), "{arguments}");
    let launcher = arguments.trim();
    assert_eq!(fs::metadata(launcher).unwrap().permissions().mode() & 0o077, 0);
    let redirect = format!("0;url=http://{}{}", page.address, page.root);
    assert!(fs::read_to_string(launcher).unwrap().contains(&redirect));
    assert!(page.follow("").starts_with("HTTP/1.1 200"));
    assert!(!fs::exists(launcher).unwrap(), "it is of no more use");
}

#[test]
fn the_page_tells_a_next_step_from_a_fix_and_shows_what_was_seen() {
    let lines = [
        serde_json::json!({"header": {"format": "probelight-export", "version": 1}}),
        serde_json::json!({"incident": {
            "id": "aaaa11112222", "opened": "2026-01-01T00:00:00Z",
            "subject": {"kind": "Pod", "namespace": "shop", "name": "cart"},
            "cause": {"code": "app-unresponsive"},
            "fix": {"summary": "read the log", "kind": "FIX_KIND_NEXT_STEP"},
            "seen": [{"text": "a long wait"}],
        }}),
    ];
    let export = tempfile::NamedTempFile::new().unwrap();
    fs::write(&export, lines.map(|line| format!("{line}\n")).concat()).unwrap();
    let page = Page::start(&["--from", export.path().to_str().unwrap()]);
    let reply = page.follow("incident?id=aaaa11112222");
    for words in ["Next step", "reason is not known", "not known to be the cause", "a long wait"] {
        assert!(reply.contains(words), "{words} in {reply}");
    }
}
