//! `top`, `probes` and `webhooks` as pages.

use anyhow::Result;
use maud::html;
use probelight_proto::v1::Filter;
use probelight_report::{
    safe::plain,
    views::{Row as _, footnotes},
    words,
};

use super::parts::{Content, Fields, address, fix, table};
use crate::{session::Session, source::View, views::window};

const MAX_ADVICE: usize = 20;

pub async fn page<V: View>(session: &Session, fields: &Fields, title: &str) -> Result<Content> {
    let namespaces = match &*fields.namespace {
        "" => Fields::several_namespaces(session),
        typed => vec![typed.into()],
    };
    let filter = Filter { namespaces, ..fields.window(session)? };
    let (filter, window) = window(&session.source, filter).await?;
    let (rows, omitted) = session.source.view::<V>(filter).await?;
    let lines: Vec<_> = rows.iter().flat_map(V::Row::lines).collect();
    let advice: Vec<_> = rows.iter().flat_map(V::Row::advice).collect();
    let body = html! {
        h1 { (title) }
        p.faint { "Counted " (window) "." }
        @for it in advice.iter().take(MAX_ADVICE) {
            @let place = it.subject.as_ref().map(words::subject).unwrap_or_default();
            @let id = address("/advice", &[("on", &place), ("code", &it.code)]);
            section.story.warning id=(id) {
                div.bar {
                    span.pill { "too tight" }
                    strong { (plain(&place)) }
                }
                p { (plain(&it.summary)) }
                @if let Some(it) = &it.fix { (fix(probelight_report::phrases::fix_label(it), it, &id)) }
            }
        }
        @if advice.len() > MAX_ADVICE { p.faint { "`probelight probes -A` has advice for " (advice.len() - MAX_ADVICE) " more." } }
        @if lines.is_empty() { p.empty { (V::Row::NONE) "." } } @else { (table(V::Row::COLUMNS, &lines)) }
        @for pointer in rows.iter().filter_map(V::Row::pointer).take(MAX_ADVICE) { p.faint { (plain(&pointer)) } }
        @for note in footnotes(&lines, omitted) { p.faint { (note) } }
    };
    Ok(Content { title: title.into(), body })
}
