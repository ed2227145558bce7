//! What is around every page: the tabs, the filters and the alarms.

use maud::{DOCTYPE, Markup, html};
use probelight_report::safe::plain;

use super::parts::{Content, Fields};

/// Each with its key.
const TABS: [(&str, &str, &str); 5] = [
    ("/", "Incidents", "i"),
    ("/top", "Top", "t"),
    ("/probes", "Probes", "p"),
    ("/webhooks", "Webhooks", "w"),
    ("/agents", "Agents", "a"),
];
const WINDOWS: [(&str, &str); 5] = [
    ("", "Default window"),
    ("15m", "Last 15 minutes"),
    ("1h", "Last hour"),
    ("7d", "Last 7 days"),
    ("30d", "Last 30 days"),
];

pub fn frame(path: &str, fields: &Fields, alarms: &[String], content: Content) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (plain(&content.title)) " · probelight" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="style.css";
                script src="page.js" defer {}
            }
            body {
                nav {
                    strong.brand { "probelight" }
                    @for (tab, name, key) in TABS {
                        a href={ "." (tab) } aria-keyshortcuts=(key) aria-current=[(path == tab).then_some("page")] { (name) }
                    }
                }
                p #stale role="status" hidden {}
                main {
                    @if matches!(path, "/" | "/top" | "/probes" | "/webhooks") { (filters(path, fields)) }
                    div #live {
                        @for alarm in alarms { p.alarm { (plain(alarm)) " " a href="agents" { "Details" } } }
                        (content.body)
                    }
                    footer.faint {
                        "j, k: move · Enter: open · /: filter · f: first cause · c: copy the fix · i, t, p, w, a: the tabs"
                    }
                }
            }
        }
    }
}

fn filters(path: &str, fields: &Fields) -> Markup {
    html! {
        form role="search" {
            @if path == "/" {
                input #text type="search" name="q" value=(fields.text) aria-label="Filter"
                    placeholder="shop/cart, deploy/cart, a cause, a node or any words";
            }
            input type="search" name="namespace" value=(fields.namespace) aria-label="Namespace" placeholder="All namespaces";
            @if path == "/" {
                select name="show" aria-label="State" {
                    option value="open" { "Open" }
                    option value="all" selected[fields.closed_too] { "Open and closed" }
                }
            } @else {
                select name="since" aria-label="Window" {
                    @for (age, name) in WINDOWS { option value=(age) selected[fields.since == age] { (name) } }
                }
            }
            noscript { button { "Filter" } }
        }
    }
}
