//! What reaches the person on call, and the three views.

mod alert;
mod crasher;
mod notifications;
mod views;

use crate::harness::prelude::*;

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("view-top", "two pods crash twice each, and another is not ready", views::top).ci(),
        Scenario::new("view-probes", "every third answer of gunicorn is later than its probe waits", views::probes).ci(),
        Scenario::new("view-webhooks", "a webhook answers, and then has no backend", views::webhooks).ci(),
        Scenario::new("notifications", "two crash loops, one of them muted, with sinks of each format", notifications::play).alone().ci(),
        Scenario::new("alertmanager", "two crash loops, one of them muted, scraped by Prometheus", alert::play).alone().minutes(6),
    ]
}
