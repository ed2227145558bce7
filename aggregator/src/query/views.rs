//! The `probelight.v1.Views` service.

use probelight_diagnosis::views::{self, Probes, Top, Webhooks};
use probelight_proto::{
    Timestamp,
    v1::{views_server::Views, *},
};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use super::Service;
use crate::views::Summed;

/// A view may read the whole history, and diagnosis must still get its turn at the store.
static TURNS: Semaphore = Semaphore::const_new(2);

impl Service {
    async fn view<V: Summed>(
        &self,
        request: Request<ViewRequest>,
    ) -> Result<(Vec<V::Row>, Option<Omissions>), Status> {
        let (metadata, extensions, ViewRequest { filter }) = request.into_parts();
        let (viewer, matcher) =
            self.admit(&Request::from_parts(metadata, extensions, ()), filter).await?;
        let sees_all = viewer.may_list("").await?;
        let turn = TURNS.acquire().await;
        let (filter, now) = (matcher.filter().clone(), Timestamp::now());
        let (all, uncounted) =
            crate::views::fold::<V>(&self.state.store, filter, sees_all, now).await?;
        drop(turn);
        let mut rows = Vec::new();
        for row in all {
            let namespace = V::namespace(&row).to_owned();
            if sees_all || viewer.may_list(&namespace).await? {
                rows.push(row);
            }
        }
        Ok(views::limit(rows, uncounted))
    }
}

#[tonic::async_trait]
impl Views for Service {
    async fn top(&self, request: Request<ViewRequest>) -> Result<Response<TopResponse>, Status> {
        let (rows, omitted) = self.view::<Top>(request).await?;
        Ok(Response::new(TopResponse { rows, omitted }))
    }

    async fn probes(
        &self,
        request: Request<ViewRequest>,
    ) -> Result<Response<ProbesResponse>, Status> {
        let (rows, omitted) = self.view::<Probes>(request).await?;
        Ok(Response::new(ProbesResponse { rows, omitted }))
    }

    async fn webhooks(
        &self,
        request: Request<ViewRequest>,
    ) -> Result<Response<WebhooksResponse>, Status> {
        let (rows, omitted) = self.view::<Webhooks>(request).await?;
        Ok(Response::new(WebhooksResponse { rows, omitted }))
    }
}
