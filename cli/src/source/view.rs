//! The same view from an aggregator, which folds its own store, or from an export.

use anyhow::Result;
use probelight_diagnosis::views::{self, Probes, Top, Webhooks};
use probelight_facts::cluster::state_name;
use probelight_proto::v1::{subscribe_response::Item, views_client::ViewsClient, *};
use probelight_report::views::Row;
use serde::Serialize;
use tonic::{Request, Status, transport::Channel};

use super::{Recording, Source, history};

/// The rows that are given, and what is left out.
type Rows<V> = (Vec<<V as views::View>::Row>, Option<Omissions>);

pub trait View: views::View<Row: Row + Serialize> + Sized {
    const IS_OF_HOOKS: bool = false;

    fn ask(
        client: ViewsClient<Channel>,
        request: Request<ViewRequest>,
    ) -> impl Future<Output = Result<Rows<Self>, Status>> + Send;
}

impl View for Top {
    async fn ask(
        mut client: ViewsClient<Channel>,
        request: Request<ViewRequest>,
    ) -> Result<Rows<Self>, Status> {
        client.top(request).await.map(|it| it.into_inner()).map(|it| (it.rows, it.omitted))
    }
}

impl View for Probes {
    async fn ask(
        mut client: ViewsClient<Channel>,
        request: Request<ViewRequest>,
    ) -> Result<Rows<Self>, Status> {
        client.probes(request).await.map(|it| it.into_inner()).map(|it| (it.rows, it.omitted))
    }
}

impl View for Webhooks {
    const IS_OF_HOOKS: bool = true;

    async fn ask(
        mut client: ViewsClient<Channel>,
        request: Request<ViewRequest>,
    ) -> Result<Rows<Self>, Status> {
        client.webhooks(request).await.map(|it| it.into_inner()).map(|it| (it.rows, it.omitted))
    }
}

impl Source {
    pub async fn view<V: View>(&self, filter: Filter) -> Result<(Vec<V::Row>, Omissions)> {
        let (rows, omitted) = match self {
            Self::Live(live) => {
                let ask = |channel, request| {
                    V::ask(
                        ViewsClient::new(channel)
                            .max_decoding_message_size(super::live::MAX_MESSAGE_BYTES),
                        request,
                    )
                };
                live.call(ViewRequest { filter: Some(filter) }, ask).await?
            }
            Self::Recording(recording) => fold::<V>(recording, filter)?,
        };
        Ok((rows, omitted.unwrap_or_default()))
    }
}

fn fold<V: View>(recording: &Recording, filter: Filter) -> Result<Rows<V>> {
    let mut view = V::new(filter, recording.now());
    let needs = view.needs();
    let feed = |view: &mut V, feed, filter, wants: &dyn Fn(&Event) -> bool| {
        recording.stream(history(feed, filter, 0), |item| {
            match item {
                Item::Event(event) if wants(&event) => view.observe(&event),
                Item::Incident(incident) => view.observe_incident(&incident),
                _ => {}
            }
            Ok(())
        })
    };
    if !needs.states.is_empty() {
        let is_needed = |name: String| needs.states.iter().any(|prefix| name.starts_with(prefix));
        feed(&mut view, Feed::Events, Filter::default(), &|it| {
            state_name(it).is_some_and(is_needed)
        })?;
    }
    if let Some(filter) = needs.incidents {
        feed(&mut view, Feed::Incidents, filter, &|_| false)?;
    }
    if let Some(filter) = view.events() {
        feed(&mut view, Feed::Events, filter, &|_| true)?;
    }
    let (rows, uncounted) = view.finish();
    Ok(views::limit(rows, uncounted))
}
