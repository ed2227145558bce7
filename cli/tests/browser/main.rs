//! The HTML export and the live page, in a real browser. Screenshots are left in `target/tmp`.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod devtools;
mod on_call;
mod place;

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use devtools::Browser;
use serde_json::json;

const PROGRAM: &str = env!("CARGO_BIN_EXE_probelight");
/// Recorded on the lab: a CPU limit gets a webhook's server killed, again and again.
const RECORDED: &str = include_str!("../data/webhook-outage.jsonl");
const MARKUP: &str = "</pre><img src=x onerror=alert(1)><script>document.title='ran'</script>";

/// A running `probelight ui`.
struct Ui {
    child: Child,
    url: String,
    folder: tempfile::TempDir,
}

impl Ui {
    /// On the recording, with one more incident whose every word is markup.
    fn start() -> Self {
        let hostile = json!({"incident": {
            "id": MARKUP, "symptom": MARKUP, "opened": "2026-01-01T00:00:00Z",
            "subject": {"kind": "Pod", "namespace": "hostile", "name": MARKUP},
            "cause": {"code": "unknown", "summary": MARKUP},
            "log": {"keyLine": MARKUP, "lines": [MARKUP]}, "fix": {"command": [MARKUP]},
        }});
        Self::on_export(&RECORDED.replacen('\n', &format!("\n{hostile}\n"), 1))
    }

    fn on_export(export: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("export"), export).unwrap();
        Self::on(&["--from", "export"], folder)
    }

    fn on(source: &[&str], folder: tempfile::TempDir) -> Self {
        let mut command = Command::new(PROGRAM);
        command.args(["ui", "--no-open"]).args(source).current_dir(&folder);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, url, folder }
    }

    /// The address of an HTML export.
    fn export(&self, arguments: &[&str]) -> String {
        let mut command = Command::new(PROGRAM);
        command.args(["export", "--from", "export", "--file", "a.html"]).args(arguments);
        assert!(command.current_dir(&self.folder).status().unwrap().success());
        format!("file://{}", self.folder.path().join("a.html").display())
    }

    fn stop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Ui {
    fn drop(&mut self) {
        self.stop();
    }
}

/// No request went anywhere else, no script failed, and the page's policy blocked nothing.
#[track_caller]
fn assert_kept_to(browser: &Browser, place: &str) {
    for event in &browser.events {
        let url = event["params"]["request"]["url"].as_str().unwrap_or(place);
        assert!(url.starts_with(place) || url.starts_with("data:"), "{url}");
        assert!(
            event["method"] != "Runtime.exceptionThrown" && event["method"] != "Log.entryAdded",
            "{event}"
        );
    }
}

#[track_caller]
fn assert_markup_is_text(browser: &mut Browser) {
    browser.until(&format!("document.body.innerText.includes({})", json!(MARKUP)));
    assert_eq!(browser.value("document.body.querySelectorAll('img, script').length"), 0);
}

#[test]
fn the_export_stands_alone_in_light_and_dark_and_on_a_phone() {
    let (ui, mut browser) = (Ui::start(), Browser::start());
    browser.open(&ui.export(&["svc/image-check"]));
    browser.until("document.querySelectorAll('.lane svg').length >= 3");
    browser.until("[...document.querySelectorAll('svg rect')].every(it => it.getBBox().width > 0)");
    for (scheme, paper) in [("dark", "rgb(18, 22, 27)"), ("light", "rgb(255, 255, 255)")] {
        browser.prefer(scheme);
        assert_eq!(browser.value("getComputedStyle(document.body).backgroundColor"), paper);
        browser.screenshot(&format!("export-{scheme}"));
    }
    browser.resize(400, 800);
    assert_eq!(browser.value("document.documentElement.scrollWidth"), 400);
    browser.screenshot("export-phone");

    browser.open("about:blank");
    browser.open(&ui.export(&["-n", "hostile"]));
    assert_markup_is_text(&mut browser);
    assert_kept_to(&browser, "file:");
}

#[test]
fn the_page_is_worked_by_keyboard_and_says_when_it_is_out_of_date() {
    let (mut ui, mut browser) = (Ui::start(), Browser::start());
    browser.open(&ui.url);
    assert_markup_is_text(&mut browser);
    browser.screenshot("page-list");

    "/ready".chars().for_each(|key| browser.press(&key.to_string()));
    browser.until(
        "document.querySelectorAll('.story').length == 1 && location.search.includes('q=ready')",
    );
    for key in ["Enter", "j", "k"] {
        browser.press(key);
    }
    browser.until("document.activeElement.innerText.includes('restarted twice')");
    browser.press("Enter");
    browser.until(
        "document.readyState == 'complete' && document.querySelectorAll('.lane svg').length >= 3",
    );
    browser.prefer("dark");
    browser.screenshot("page-incident");
    browser.press("a");
    browser.until(
        "location.pathname.endsWith('/agents') && document.body.innerText.includes('147 events')",
    );

    browser.open(&format!("{}?namespace=hostile", ui.url));
    browser.press("j");
    browser.press("Enter");
    browser.until("document.readyState == 'complete' && location.pathname.endsWith('/incident')");
    assert_markup_is_text(&mut browser);
    assert_kept_to(&browser, &ui.url);

    ui.stop();
    browser
        .until("!document.getElementById('stale').hidden && document.querySelector('h1') != null");
}

#[test]
fn an_export_that_was_cut_off_says_so_on_every_page() {
    let (ui, mut browser) = (Ui::on_export(&RECORDED[..RECORDED.len() / 2]), Browser::start());
    for path in ["", "top", "agents"] {
        browser.open(&format!("{}{path}", ui.url));
        browser.until("document.querySelector('.alarm').innerText.includes('damaged')");
    }
}

#[test]
fn every_link_keeps_the_token_and_the_browser_gives_it_to_nobody() {
    let (ui, mut browser) = (Ui::on_export(&RECORDED[..RECORDED.len() / 2]), Browser::start());
    let links = "[...document.links].map(link => link.href)";
    browser.open(&ui.url);
    let pages: Vec<String> = serde_json::from_value(browser.value(links)).unwrap();
    assert!(pages.iter().any(|page| page.contains("/incident?")), "{pages:?}");
    for page in pages {
        browser.open(&page);
        let keep_it = format!("{links}.every(link => link.startsWith({}))", json!(ui.url));
        assert_eq!(browser.value(&keep_it), true, "{page}");
    }
    browser.press("i");
    browser
        .until(&format!("location.href == {} && document.readyState == 'complete'", json!(ui.url)));
    assert_eq!(browser.value("document.referrer"), "");
    assert_eq!(browser.call("Network.getCookies", json!({}))["cookies"], json!([]));
    assert_kept_to(&browser, &ui.url);
}
