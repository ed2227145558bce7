//! One watch for each resource, all feeding one queue.

use std::{fmt::Debug, time::Duration};

use backon::{BackoffBuilder as _, ExponentialBuilder, Retryable as _};
use futures::{StreamExt as _, future::BoxFuture};
use k8s_openapi::{
    api::core::v1::ConfigMap,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client,
    api::ListParams,
    core::{ApiResource, NotUsed, PartialObjectMeta},
    runtime::watcher::{self, Event},
};
use probelight_facts::{
    self as facts,
    cluster::{Change, Object, Resource, Seen, objects},
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

/// Jitter adds up to as much again. The delay grows only slowly, since an API server that is
/// starting forbids everything for a moment.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(30))
    .with_jitter()
    .without_max_times();
/// Asking whether the API server is back costs it next to nothing.
const ASKING: ExponentialBuilder = BACKOFF.with_max_delay(Duration::from_millis(1_500));
const ASKING_TIMEOUT: Duration = Duration::from_secs(10);
/// After this long with no error the back-off starts over.
const STEADY: Duration = Duration::from_secs(30);
/// Also how long a connection that died silently goes unnoticed.
const WATCH_SECONDS: u32 = 60;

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
        Resource::ValidatingWebhookConfigurations => all!(objects::validating),
        Resource::MutatingWebhookConfigurations => all!(objects::mutating),
        Resource::CustomResourceDefinitions => {
            let api = Api::all_with(client, &ApiResource::erase::<CustomResourceDefinition>(&()));
            let cut =
                |it: kube::core::Object<_, NotUsed>| objects::definition(it.metadata, it.spec);
            Box::pin(follow(api, resource, cut, to))
        }
        Resource::ApiServices => all!(objects::api_service),
        Resource::Nodes => all!(objects::node),
        Resource::Namespaces => all!(objects::namespace),
        Resource::NetworkPolicies => all!(objects::policy),
        Resource::Deployments => all!(objects::deployment),
        Resource::StatefulSets => all!(objects::stateful_set),
        Resource::DaemonSets => all!(objects::daemon_set),
        Resource::Jobs => all!(objects::job),
        Resource::CronJobs => all!(objects::cron_job),
        Resource::PersistentVolumeClaims => all!(objects::claim),
        Resource::PersistentVolumes => all!(objects::volume),
        Resource::StorageClasses => all!(objects::storage_class),
        Resource::ConfigMaps => {
            all!(|map: PartialObjectMeta<ConfigMap>| objects::config_map(&map.metadata))
        }
    }
}

/// After an error it resumes, and lists again only if the API server asks for that or was long away.
async fn follow<K>(api: Api<K>, resource: Resource, cut: fn(K) -> Seen, to: Changes)
where
    K: kube::Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let page = if resource == Resource::CustomResourceDefinitions { 25 } else { 500 };
    let config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(page);
    let start = || Box::pin(watcher::watcher(api.clone(), config.clone()));
    let (mut events, mut is_listed) = (start(), false);
    let (mut pauses, mut began) = (BACKOFF.build(), Instant::now());
    while let Some(event) = events.next().await {
        let change = match event {
            Ok(Event::Init) => {
                is_listed = false;
                Change::Listing
            }
            Ok(Event::InitApply(object) | Event::Apply(object)) => match cut(object) {
                Seen { object: Object::Other, .. } if resource == Resource::Events => continue,
                seen => Change::Applied(seen),
            },
            Ok(Event::Delete(_)) if resource == Resource::Events => continue,
            Ok(Event::Delete(object)) => Change::Deleted(cut(object)),
            Ok(Event::InitDone) => {
                is_listed = true;
                Change::Listed
            }
            Err(error) => {
                let (code, cause) =
                    (status_code(&error), facts::message(&facts::root_cause(&error)));
                // A quiet watch expires now and then, and that is no outage.
                if code != Some(410) {
                    let down = Change::Down { forbidden: code == Some(403), cause };
                    drop(to.send((resource, down)).await);
                }
                if began.elapsed() > STEADY {
                    pauses = BACKOFF.build();
                }
                let failed = Instant::now();
                sleep(pauses.next().unwrap_or_default()).await;
                let must_list = matches!(code, Some(403 | 410));
                if !must_list {
                    until_it_answers(&api).await;
                }
                // In a long outage etcd may have been restored, and no error would tell of that.
                if must_list || failed.elapsed() > STEADY {
                    (events, is_listed) = (start(), false);
                }
                began = Instant::now();
                if !is_listed {
                    continue;
                }
                Change::Resumed
            }
        };
        if to.send((resource, change)).await.is_err() {
            return;
        }
    }
}

/// kube's watcher resumes in silence, so this is the sign that the API server is back.
async fn until_it_answers<K: Clone + DeserializeOwned + Debug>(api: &Api<K>) {
    let one = ListParams::default().limit(1);
    let ask = || async {
        match timeout(ASKING_TIMEOUT, api.list_metadata(&one)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 403 | 404) => Ok(()),
            _ => Err(()),
        }
    };
    ask.retry(ASKING).await.unwrap_or_default();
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
