//! The page changes, and the reader keeps their place.

use serde_json::{Value, json};

use super::{Browser, RECORDED, Ui, assert_kept_to};

fn incident(number: u32, severity: &str) -> Value {
    json!({"id": format!("{number:012}"), "severity": severity, "symptom": "restarted twice",
        "opened": format!("2026-01-01T00:{number:02}:00Z"), "impact": {"restarts": 2},
        "subject": {"kind": "Deployment", "namespace": "shop", "name": format!("app-{number}")},
        "cause": {"code": if number == 7 { "oom-killed" } else { "app-exited" }, "summary": "It ends."}})
}

fn ui_of(incidents: impl Iterator<Item = Value>) -> Ui {
    let header = RECORDED.lines().next().unwrap();
    let records = incidents.map(|incident| json!({"incident": incident}).to_string());
    Ui::on_export(
        &(Vec::from_iter([header.to_owned()].into_iter().chain(records)).join("\n") + "\n"),
    )
}

const PLACE: &str =
    "[document.activeElement.id, Math.round(document.activeElement.getBoundingClientRect().top)]";
const NAMES: &str = "[...document.querySelectorAll('.story > .row .what')].map(it => it.innerText.match(/\\d+/)[0]).join()";

#[test]
fn a_refresh_moves_neither_the_focus_nor_what_is_being_read() {
    let before = ui_of((1..=30).map(|number| incident(number, "warning")));
    // Ten are new, one has become worse, and the one with the focus is gone.
    let severity = |number| if number == 3 { "critical" } else { "warning" };
    let after = ui_of((1..=40).filter(|it| *it != 16).map(|it| incident(it, severity(it))));
    let browser = &mut Browser::start();
    browser.open(&after.url);
    let later = browser.value("document.documentElement.outerHTML");

    browser.open(&before.url);
    (0..15).for_each(|_| browser.press("j"));
    let place = browser.value(PLACE);
    assert!(place[0].as_str().unwrap().ends_with("016") && browser.value("scrollY > 0") == true);
    browser.value(&format!("void (fetch = async () => new Response({later}))"));
    browser.until("document.querySelectorAll('.story').length == 40");
    assert_eq!(browser.value(PLACE), place);
    browser.until(
        "document.activeElement.innerText.includes('no longer in this list') && !sort.hidden",
    );
    let known: Vec<_> = (1..=30).rev().map(|number| number.to_string()).collect();
    browser.until(&format!(
        "{NAMES}.split(',').filter(it => it <= 30).join() == '{}'",
        known.join(",")
    ));
    browser.screenshot("place-kept");
    browser.press("s");
    browser.until(&format!("{NAMES}.startsWith('3,40,39') && sort.hidden"));
}

#[test]
fn back_enter_and_the_tabs_keep_what_the_reader_had() {
    let ui = ui_of((1..=30).map(|number| incident(number, "warning")));
    let browser = &mut Browser::start();
    browser.open(&format!("{}?namespace=shop&since=2025-12-01", ui.url));
    (0..20).for_each(|_| browser.press("j"));
    let place = browser.value(PLACE);
    browser.press("Enter");
    browser.until("document.readyState == 'complete' && location.pathname.endsWith('/incident')");
    browser.until("document.querySelector('nav a').search == '?namespace=shop&since=2025-12-01'");
    browser.value("history.back()");
    browser.until(&format!("JSON.stringify({PLACE}) == {}", json!(place.to_string())));

    "/OOMKilled".chars().for_each(|key| browser.press(&key.to_string()));
    browser.press("Enter");
    browser.until("document.activeElement.innerText.includes('app-7:') && document.activeElement.matches('a')");
    browser.press("t");
    browser.until("location.pathname.endsWith('/top') && document.querySelector('[name=since]')?.value == '2025-12-01'");
    assert_kept_to(browser, &ui.url);
}
