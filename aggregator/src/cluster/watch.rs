//! One watch for each resource, all feeding one queue.

use std::{fmt::Debug, pin::pin, time::Duration};

use backon::{BackoffBuilder as _, ExponentialBuilder};
use futures::{StreamExt as _, future::BoxFuture};
use k8s_openapi::{
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{
    Api, Client,
    core::ApiResource,
    runtime::watcher::{self, Event},
};
use probelight_facts as facts;
use serde::de::DeserializeOwned;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::objects::{self, Object, Resource, Seen};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(FORBIDDEN_RETRY)
    .without_max_times();
const LAST_RETRY: Duration = Duration::from_secs(3);
/// Each try fills the audit log. The delay grows only slowly to this, since an API server that is
/// starting forbids everything for a moment.
const FORBIDDEN_RETRY: Duration = Duration::from_secs(60);
/// Also how long a connection that died silently goes unnoticed.
const WATCH_SECONDS: u32 = 60;

/// What a watch reports.
pub(super) enum Change {
    /// Every object follows, and then `Listed`.
    Listing,
    Applied(Seen),
    Deleted(Seen),
    /// Whatever did not come since `Listing` is gone.
    Listed,
    Down {
        forbidden: bool,
        cause: String,
    },
}

pub(super) type Changes = mpsc::Sender<(Resource, Change)>;

/// Watches one resource until nobody listens.
pub(super) fn watch(client: &Client, resource: Resource, to: Changes) -> BoxFuture<'static, ()> {
    let client = client.clone();
    macro_rules! all {
        ($cut:expr) => {
            Box::pin(follow(Api::all(client), resource, $cut, to))
        };
    }
    match resource {
        Resource::Pods => all!(objects::pod),
        Resource::Events => all!(objects::event),
        Resource::Services => all!(objects::service),
        Resource::EndpointSlices => all!(objects::slice),
        Resource::ValidatingWebhookConfigurations => all!(|c: ValidatingWebhookConfiguration| {
            objects::hooks(&c.metadata, facts::validating_hooks(&c))
        }),
        Resource::MutatingWebhookConfigurations => all!(|c: MutatingWebhookConfiguration| {
            objects::hooks(&c.metadata, facts::mutating_hooks(&c))
        }),
        Resource::CustomResourceDefinitions => {
            let api = Api::all_with(client, &ApiResource::erase::<CustomResourceDefinition>(&()));
            Box::pin(follow(api, resource, objects::definition, to))
        }
        Resource::ApiServices => {
            all!(|api: APIService| objects::hooks(&api.metadata, facts::api_service_hook(&api)))
        }
        Resource::Nodes => all!(objects::node),
        Resource::Namespaces => all!(objects::namespace),
        Resource::NetworkPolicies => all!(objects::policy),
        Resource::Deployments => all!(objects::deployment),
        Resource::StatefulSets => all!(objects::stateful_set),
        Resource::DaemonSets => all!(objects::daemon_set),
        Resource::ConfigMaps => all!(objects::config_map),
    }
}

/// After any error it lists again. kube's watcher would resume by itself, but silently, and the end
/// of a list is the one sure sign that the watch is back.
async fn follow<K>(api: Api<K>, resource: Resource, cut: fn(K) -> Seen, to: Changes)
where
    K: kube::Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let page = if resource == Resource::CustomResourceDefinitions { 25 } else { 500 };
    let config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(page);
    let mut pauses = BACKOFF.build();
    while !to.is_closed() {
        let began = Instant::now();
        let mut events = pin!(watcher::watcher(api.clone(), config.clone()));
        let error = loop {
            let change = match events.next().await {
                Some(Ok(Event::Init)) => Change::Listing,
                Some(Ok(Event::InitApply(object) | Event::Apply(object))) => match cut(object) {
                    Seen { object: Object::Other, .. } if resource == Resource::Events => continue,
                    seen => Change::Applied(seen),
                },
                Some(Ok(Event::Delete(_))) if resource == Resource::Events => continue,
                Some(Ok(Event::Delete(object))) => Change::Deleted(cut(object)),
                Some(Ok(Event::InitDone)) => Change::Listed,
                Some(Err(error)) => break error,
                None => return,
            };
            if to.send((resource, change)).await.is_err() {
                return;
            }
        };
        if began.elapsed() > 10 * LAST_RETRY {
            pauses = BACKOFF.build();
        }
        let forbidden = status_code(&error) == Some(403);
        let cause = facts::message(&facts::root_cause(&error));
        // A quiet watch expires now and then, and that is no outage.
        if status_code(&error) != Some(410) {
            drop(to.send((resource, Change::Down { forbidden, cause })).await);
        }
        let longest = if forbidden { FORBIDDEN_RETRY } else { LAST_RETRY };
        sleep(pauses.next().unwrap_or(longest).min(longest)).await;
    }
}

fn status_code(error: &watcher::Error) -> Option<u16> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => Some(status.code),
        _ => None,
    }
}
