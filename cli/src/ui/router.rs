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
use probelight_proto::v1::GetStatusResponse;
use probelight_report::{coverage, safe::plain, words};
use tokio::time::timeout;

use super::{
    access, agents,
    frame::frame,
    incident, list,
    parts::{Content, Fields},
    views,
};
use crate::{output::HINT, session::Session, source::Source, unseen::Unseen};

/// The browser says much sooner that it is waiting.
const TIMEOUT: Duration = Duration::from_secs(25);

pub async fn render(
    State(session): State<Arc<Session>>,
    uri: Uri,
    Query(fields): Query<HashMap<String, String>>,
) -> (StatusCode, Html<String>) {
    let (_, path) = access::split(uri.path()).unwrap_or_default();
    let fields = Fields::new(&session, &fields);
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
    let content = match content(session, path, fields, status).await {
        Ok(content) => content,
        Err(error) => Some(unseen_namespace(&error.downcast()?)),
    };
    Ok((content, alarms))
}

async fn content(
    session: &Session,
    path: &str,
    fields: &Fields,
    status: Option<GetStatusResponse>,
) -> Result<Option<Content>> {
    if matches!(path, "/top" | "/probes" | "/webhooks") {
        session.source.expect_namespace(Some(&fields.namespace)).await?;
    }
    Ok(match path {
        "/" => Some(list::page(session, fields, status.as_ref()).await?),
        "/incident" => incident::page(session, &fields.id).await?,
        "/top" => Some(views::page::<Top>(session, fields, "Restarts and unready pods").await?),
        "/probes" => Some(views::page::<Probes>(session, fields, "Probes").await?),
        "/webhooks" => Some(views::page::<Webhooks>(session, fields, "Webhooks").await?),
        "/agents" => Some(agents::page(session, status)),
        _ => None,
    })
}

fn unseen_namespace(unseen: &Unseen) -> Content {
    let body = html! {
        p.empty { (plain(&unseen.statement())) "." }
        @if let Some(suggestion) = unseen.suggestion() { p { (plain(&words::sentence(&suggestion))) } }
    };
    Content { title: "Unknown namespace".into(), body }
}
