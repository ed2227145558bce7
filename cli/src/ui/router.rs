//! From an address to a page.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use axum::{
    extract::{Query, State},
    http::{StatusCode, Uri},
    response::Html,
};
use maud::html;
use probelight_diagnosis::views::{Probes, Top, Webhooks};
use probelight_report::{coverage, safe::plain};
use tokio::time::timeout;

use super::{
    agents,
    frame::frame,
    incident, list,
    parts::{Content, Fields},
    views,
};
use crate::{output::HINT, session::Session, source::Source};

/// The browser says much sooner that it is waiting.
const TIMEOUT: Duration = Duration::from_secs(25);

pub async fn render(
    State(session): State<Arc<Session>>,
    uri: Uri,
    Query(fields): Query<HashMap<String, String>>,
) -> (StatusCode, Html<String>) {
    let (path, fields) = (uri.path(), Fields::new(&session, &fields));
    let page = timeout(TIMEOUT, page(&session, path, &fields)).await;
    let silent = |_| Err(anyhow!("the aggregator has not answered for {} s", TIMEOUT.as_secs()));
    let (status, content, alarms) = match page.unwrap_or_else(silent) {
        Ok((Some(content), alarms)) => (StatusCode::OK, content, alarms),
        Ok((None, alarms)) => {
            let body = html! { p.empty { "There is no such page or incident." } };
            (StatusCode::NOT_FOUND, Content { title: "Not found".into(), body }, alarms)
        }
        Err(error) => {
            let body = html! { p #failure { (plain(&format!("{error:#}").replace(HINT, "; "))) } };
            (StatusCode::BAD_GATEWAY, Content { title: "No answer".into(), body }, Vec::new())
        }
    };
    (status, Html(frame(path, &fields, &alarms, content).into_string()))
}

/// Also gives what makes every page less than whole.
async fn page(
    session: &Session,
    path: &str,
    fields: &Fields,
) -> Result<(Option<Content>, Vec<String>)> {
    let status = session.source.status().await?;
    let mut alarms = status.as_ref().map(coverage::alarms).unwrap_or_default();
    if let Source::Recording(recording) = &session.source {
        alarms.extend(crate::status::alarms(recording));
    }
    let content = match path {
        "/" => Some(list::page(session, fields, status.as_ref()).await?),
        "/incident" => incident::page(session, &fields.id).await?,
        "/top" => Some(views::page::<Top>(session, fields, "Restarts and unready pods").await?),
        "/probes" => Some(views::page::<Probes>(session, fields, "Probes").await?),
        "/webhooks" => Some(views::page::<Webhooks>(session, fields, "Webhooks").await?),
        "/agents" => Some(agents::page(session, status)),
        _ => None,
    };
    Ok((content, alarms))
}
