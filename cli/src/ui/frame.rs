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
const AGES: [&str; 5] = ["15m", "1h", "24h", "7d", "30d"];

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
                button #sort type="button" hidden { "The order has changed: sort again" }
                main {
                    @if matches!(path, "/" | "/top" | "/probes" | "/webhooks") { (filters(path, fields)) }
                    div #live {
                        @for alarm in alarms { p.alarm { (plain(alarm)) " " a href="agents" { "Details" } } }
                        (content.body)
                    }
                    footer.faint {
                        "j, k: move · Enter: open · /: filter · f: first cause · c: copy the fix · s: sort again · i, t, p, w, a: the tabs"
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
                    placeholder="deploy/cart, OOMKilled, a node, any words";
            }
            input type="search" name="namespace" value=(fields.namespace) aria-label="Namespace" placeholder="All namespaces";
            @if path == "/" {
                select name="show" aria-label="State" {
                    option value="open" { "Open" }
                    option value="all" selected[fields.closed_too] { "Open and closed" }
                }
            }
            input.time type="search" name="since" value=(fields.since) list="ages" aria-label="Since" placeholder="Since";
            input.time type="search" name="until" value=(fields.until) aria-label="Until" placeholder="Until";
            datalist #ages { @for age in AGES { option value=(age) {} } }
            noscript { button { "Filter" } }
        }
    }
}
