//! What a question needs: its targets, and then whatever those that are in trouble lead to.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use probelight_facts::{
    cluster::{Key, Object, Resource, Snapshot, objects::PodFacts, selects},
    failed_webhook, hook_in_error,
};
use probelight_proto::{
    Duration, Timestamp,
    v1::{Hook, HookKind},
};

use super::reader::{Query, Reader};
use crate::target::{Target, is_name};

const ADMISSION: [Resource; 2] =
    [Resource::ValidatingWebhookConfigurations, Resource::MutatingWebhookConfigurations];
/// For more than so many objects, one list of them all costs the API server less than one for each.
const FEW: usize = 8;
/// Of a whole namespace or cluster, a pod that is ready counts only if it restarted this lately.
const LATELY: Duration = Duration::from_secs(3_600);

pub(super) struct Plan {
    pub(super) targets: Vec<Target>,
    /// A namespace of which all is wanted; empty for the cluster.
    pub(super) whole: Option<String>,
    errors: Vec<String>,
}

impl Plan {
    pub(super) fn new(targets: &[Target], errors: &[String], namespace: &str) -> Self {
        let targets = targets.iter().map(|target| target.within(Some(namespace)));
        let targets = targets.filter(|it| is_name(&it.name) && is_name(&it.namespace)).collect();
        Self { targets, whole: None, errors: errors.into() }
    }

    pub(super) async fn carry_out(&self, reader: &mut Reader<'_>) -> Result<()> {
        while reader.read(self.queries(reader)).await? {}
        Ok(())
    }

    pub(super) fn has_found_nothing(&self, reader: &Reader) -> bool {
        let is_found = |target: &Target| match Resource::of_kind(&target.kind) {
            _ if target.is_hook() => self.hooks(reader).next().is_some(),
            Some(resource) => reader
                .all(resource)
                .any(|it| target.is(&target.kind, &it.key.namespace, &it.key.name)),
            None => false,
        };
        self.errors.is_empty() && !self.targets.iter().any(is_found)
    }

    fn queries(&self, reader: &Reader) -> Vec<Query> {
        let mut queries = Vec::new();
        self.targets.iter().for_each(|target| queries.extend(of_target(target, reader)));
        if let Some(namespace) = &self.whole {
            let others = [
                Resource::Pods,
                Resource::Services,
                Resource::EndpointSlices,
                Resource::ApiServices,
            ];
            let all = others.into_iter().chain(Resource::controllers()).chain(ADMISSION);
            let nodes = namespace.is_empty().then_some(Resource::Nodes);
            queries.extend(all.chain(nodes).map(|resource| Query::all(resource, namespace)));
            queries.push(failed_creations(namespace));
        }
        for seen in reader.all(Resource::Events) {
            if let Object::Event(event) = &seen.object
                && event.reason.as_deref() == Some("FailedCreate")
                && event.message.as_ref().is_some_and(|words| words.contains(" pvc "))
            {
                queries.push(Query::all(Resource::PersistentVolumeClaims, &seen.key.namespace));
            }
        }
        let cron_jobs = reader.all(Resource::CronJobs).map(|seen| &seen.key.namespace).next();
        if let Some(namespace) = cron_jobs.map(|own| self.whole.as_ref().unwrap_or(own)) {
            queries.push(
                Query::all(Resource::Events, namespace).fields("involvedObject.kind=CronJob"),
            );
        }
        let is_changed = self.troubled(reader).any(|pod| was_changed_at_admission(pod, reader));
        if is_changed || self.words(reader).any(|words| failed_webhook(words).is_some()) {
            queries.extend(ADMISSION.map(|resource| Query::all(resource, "")));
        }
        let mut troubled = BTreeMap::<_, Vec<_>>::new();
        self.troubled(reader)
            .for_each(|it| troubled.entry(&it.pod.namespace).or_default().push(it));
        let nodes: BTreeSet<_> = troubled
            .values()
            .flatten()
            .map(|it| &it.pod.node)
            .filter(|it| !it.is_empty())
            .collect();
        let mut placements =
            troubled.values().flatten().filter_map(|it| it.state.placement.as_ref());
        let needs_labels = placements.any(|asked| asked.asks_for_labels());
        match nodes.len() {
            ..=FEW if !needs_labels => {
                queries.extend(nodes.iter().map(|node| Query::named(Resource::Nodes, "", node)))
            }
            _ => queries.push(Query::all(Resource::Nodes, "")),
        }
        troubled
            .iter()
            .for_each(|(namespace, pods)| queries.extend(of_troubled(namespace, pods, reader)));
        queries.extend(self.services(reader).iter().map(slices));
        self.called_services(reader)
            .iter()
            .for_each(|service| queries.extend(of_backend(service, reader)));
        queries
    }

    /// All the errors that may name a hook.
    fn words<'a>(&'a self, reader: &'a Reader) -> impl Iterator<Item = &'a str> {
        self.errors.iter().map(String::as_str).chain(reader.messages())
    }

    pub(super) fn troubled<'a>(&self, reader: &'a Reader) -> impl Iterator<Item = &'a PodFacts> {
        let since = self.whole.as_ref().map(|_| Timestamp::now() - LATELY);
        reader.pods().filter(move |PodFacts { pod, state, ended, .. }| {
            let has_failed = ended.iter().any(|it| it.termination.restarts && it.finished >= since);
            pod.terminating_since.is_none()
                && state.phase != "Succeeded"
                && (!state.ready || has_failed)
        })
    }

    /// The running pods of the CronJobs that skip runs.
    pub(super) fn hanging<'a>(&self, reader: &'a Reader) -> impl Iterator<Item = &'a PodFacts> {
        let skipping: BTreeSet<_> = reader
            .events()
            .filter(|event| event.reason.as_deref() == Some("JobAlreadyActive"))
            .map(|event| (event.metadata.namespace.as_ref(), event.involved_object.name.as_ref()))
            .collect();
        reader.pods().filter(move |PodFacts { pod, .. }| {
            let mut owners = pod.owner.iter().filter(|owner| owner.kind == "CronJob");
            owners.any(|owner| skipping.contains(&(Some(&owner.namespace), Some(&owner.name))))
        })
    }

    /// The hooks that are asked about, or that an error names.
    fn hooks<'a>(&'a self, reader: &'a Reader) -> impl Iterator<Item = &'a Hook> {
        let named: BTreeSet<_> = self.words(reader).filter_map(failed_webhook).collect();
        all_hooks(reader).filter(move |hook| {
            let namespace = hook.service.as_ref().map_or("", |it| &it.namespace);
            let is_asked = |target: &Target| match &hook.service {
                Some(service) if target.is("Service", namespace, &service.name) => true,
                // An error gives only the group of an API, and the APIService's name begins with a version.
                _ => {
                    target.is_hook()
                        && (hook.name.ends_with(&format!(".{}", target.name))
                            && hook.kind() == HookKind::ApiService
                            || hook.name == target.name
                            || hook.configuration.as_ref().is_some_and(|it| it.name == target.name))
                }
            };
            named.contains(&*hook.name)
                || self.targets.iter().any(is_asked)
                || self.whole.as_ref().is_some_and(|whole| whole.is_empty() || whole == namespace)
        })
    }

    /// The Services whose hooks are said to fail.
    pub(super) fn failing_services(&self, reader: &Reader) -> BTreeSet<Key> {
        let named: BTreeSet<_> = self.words(reader).filter_map(failed_webhook).collect();
        let fails = |hook: &&Hook| {
            named.contains(&*hook.name)
                || hook.availability.as_ref().is_some_and(|it| !it.available)
        };
        let configured = self.hooks(reader).filter(fails).filter_map(|hook| hook.service.clone());
        let in_errors = self.words(reader).filter_map(|words| hook_in_error(words)?.hook.service);
        let is_label = |name: &str| name.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
        configured
            .chain(in_errors.filter(|it| is_label(&it.namespace) && is_label(&it.name)))
            .map(|it| Key::from(&it))
            .collect()
    }

    fn called_services(&self, reader: &Reader) -> BTreeSet<Key> {
        let asked =
            self.targets.iter().filter(|it| it.kind == "Service" && !it.namespace.is_empty());
        let called = self.hooks(reader).filter_map(|hook| hook.service.as_ref().map(Key::from));
        called
            .chain(asked.map(|it| Key::new(&it.namespace, &it.name)))
            .chain(self.failing_services(reader))
            .collect()
    }

    /// Those, and the Services of the pods in trouble.
    fn services(&self, reader: &Reader) -> BTreeSet<Key> {
        let troubled: BTreeSet<_> =
            self.troubled(reader).map(|it| (&it.pod.namespace, &it.pod.labels)).collect();
        let selecting = reader.all(Resource::Services).filter(|seen| {
            let Object::Service(service) = &seen.object else { return false };
            troubled.iter().any(|(namespace, labels)| {
                **namespace == seen.key.namespace && selects(&service.selector, labels)
            })
        });
        selecting.map(|seen| seen.key.clone()).chain(self.called_services(reader)).collect()
    }

    /// Leaves out the pods that bear on nothing, of which a cluster has many.
    pub(super) fn snapshot(&self, reader: Reader) -> Snapshot {
        let mut services = self.services(&reader);
        services.retain(|it| {
            reader.has_read(&Query::all(Resource::Services, &it.namespace))
                && reader.has_read(&slices(it))
        });
        let owners: BTreeSet<_> =
            self.troubled(&reader).flat_map(|it| &it.pod.owner).map(Key::from).collect();
        let mut namespaces: BTreeSet<_> =
            self.called_services(&reader).into_iter().map(|it| it.namespace).collect();
        for seen in reader.all(Resource::Events) {
            if let Object::Event(event) = &seen.object
                && event.reason.as_deref() == Some("FailedCreate")
            {
                namespaces.insert(seen.key.namespace.clone());
            }
        }
        let users_of_claims = self.troubled(&reader).filter(|it| waits_with_claims(it));
        namespaces.extend(users_of_claims.map(|it| it.pod.namespace.clone()));
        let is_read = |resource: &Resource| reader.has_read(&Query::all(*resource, ""));
        let unread = [Resource::StorageClasses].into_iter().filter(|it| !is_read(it)).collect();
        let is_cluster = self.whole.as_deref() == Some("");
        let knows_webhooks = ADMISSION.iter().all(|it| reader.has_read(&Query::all(*it, "")));
        let objects = reader.objects.into_iter().filter(|(_, seen)| match &seen.object {
            Object::Pod(facts) if is_cluster => {
                namespaces.contains(&facts.pod.namespace)
                    || facts.pod.owner.iter().any(|it| owners.contains(&it.into()))
            }
            _ => true,
        });
        let objects = objects.map(|((resource, _), seen)| (resource, seen)).collect();
        Snapshot {
            objects,
            services,
            errors: self.errors.clone(),
            knows_webhooks,
            unread,
            asked: None,
        }
    }
}

fn all_hooks<'a>(reader: &'a Reader) -> impl Iterator<Item = &'a Hook> {
    let configurations = Resource::HOOKS.into_iter().flat_map(|resource| reader.all(resource));
    configurations.flat_map(|seen| seen.object.hooks()).map(|facts| &facts.hook)
}

fn was_changed_at_admission(PodFacts { pod, admitted, .. }: &PodFacts, reader: &Reader) -> bool {
    let owner = pod
        .owner
        .as_ref()
        .and_then(|owner| reader.get(Resource::of_kind(&owner.kind)?, &owner.into()));
    let (Some(Object::Workload(workload)), Some(admitted)) = (owner, admitted) else {
        return false;
    };
    workload.admission_changes(pod, admitted).is_some_and(|parts| !parts.is_empty())
}

fn waits_with_claims(facts: &PodFacts) -> bool {
    facts.state.phase == "Pending" && !facts.state.claims.is_empty()
}

/// Claims, with their classes, the volumes, and what is said of them.
fn of_claims(namespace: &str) -> Vec<Query> {
    vec![
        Query::all(Resource::PersistentVolumeClaims, namespace),
        Query::all(Resource::StorageClasses, ""),
        Query::all(Resource::PersistentVolumes, ""),
        Query::all(Resource::Events, namespace).fields("involvedObject.kind=PersistentVolumeClaim"),
    ]
}

fn failed_creations(namespace: &str) -> Query {
    Query::all(Resource::Events, namespace).fields("reason=FailedCreate")
}

pub(super) fn slices(service: &Key) -> Query {
    Query::all(Resource::EndpointSlices, &service.namespace)
        .labels(&format!("kubernetes.io/service-name={}", service.name))
}

/// A workload and, once that is known, its pods.
fn of_workload(resource: Resource, key: &Key, reader: &Reader) -> Vec<Query> {
    let found = reader.all(resource).filter(|it| {
        it.key.name == key.name && (key.namespace.is_empty() || it.key.namespace == key.namespace)
    });
    let pods = found.flat_map(|seen| {
        let [pods, jobs] =
            [Resource::Pods, Resource::Jobs].map(|it| Query::all(it, &seen.key.namespace));
        match &seen.object {
            Object::Workload(workload) => vec![pods.labels(&workload.selector.to_string())],
            Object::Job(job) => {
                let cron_job = job.cron_job.iter().map(|name| Key::new(&seen.key.namespace, name));
                let of_cron_job =
                    cron_job.flat_map(|key| of_workload(Resource::CronJobs, &key, reader));
                of_cron_job.chain([pods.labels(&job.selector.to_string())]).collect()
            }
            // No selector leads from a CronJob to its Jobs, or to their pods.
            _ => vec![jobs, pods.labels("job-name")],
        }
    });
    pods.chain([Query::named(resource, &key.namespace, &key.name)]).collect()
}

fn of_target(Target { kind, namespace, name }: &Target, reader: &Reader) -> Vec<Query> {
    let admission = || {
        ADMISSION.map(|resource| Query::all(resource, "")).into_iter().chain([failed_creations("")])
    };
    match Resource::of_kind(kind) {
        Some(resource) if resource.makes_pods() => [
            of_workload(resource, &Key::new(namespace, name), reader),
            vec![failed_creations(namespace)],
        ]
        .concat(),
        Some(Resource::PersistentVolumeClaims) => {
            [of_claims(namespace), vec![Query::all(Resource::Pods, namespace)]].concat()
        }
        Some(Resource::Pods) => vec![Query::named(Resource::Pods, namespace, name)],
        Some(Resource::Nodes) => vec![
            Query::named(Resource::Nodes, "", name),
            Query::all(Resource::Pods, "").fields(&format!("spec.nodeName={name}")),
        ],
        Some(Resource::ApiServices) => vec![Query::all(Resource::ApiServices, "")],
        Some(Resource::Services) => admission()
            .chain([
                Query::named(Resource::Services, namespace, name),
                Query::all(Resource::ApiServices, ""),
            ])
            .collect(),
        _ if kind == "Webhook" => admission()
            .chain([Query::named(Resource::CustomResourceDefinitions, "", name)])
            .collect(),
        _ => Vec::new(),
    }
}

pub(super) fn of_troubled(namespace: &str, pods: &[&PodFacts], reader: &Reader) -> Vec<Query> {
    let events = Query::all(Resource::Events, namespace);
    let mut queries = match pods.len() {
        ..=FEW => pods
            .iter()
            .map(|it| events.clone().fields(&format!("involvedObject.name={}", it.pod.name)))
            .collect(),
        _ => vec![events.fields("involvedObject.kind=Pod")],
    };
    queries.push(Query::all(Resource::Services, namespace));
    if pods.iter().any(|pod| waits_with_claims(pod)) {
        queries.extend(of_claims(namespace));
    }
    let mut placements = pods.iter().filter_map(|pod| pod.state.placement.as_ref());
    if placements.any(|asked| !asked.claims.is_empty() || !asked.host_ports.is_empty()) {
        queries.push(Query::all(Resource::Pods, namespace));
    }
    let owners: BTreeSet<_> = pods
        .iter()
        .flat_map(|it| &it.pod.owner)
        .filter_map(|it| Some((Resource::of_kind(&it.kind)?, Key::from(it))))
        .collect();
    for (resource, key) in owners.iter().filter(|(resource, _)| resource.makes_pods()) {
        queries.extend(of_workload(*resource, key, reader));
    }
    queries
}

/// What is behind a Service.
pub(super) fn of_backend(key: &Key, reader: &Reader) -> Vec<Query> {
    let mut queries = vec![Query::all(Resource::Services, &key.namespace)];
    let Some(Object::Service(service)) = reader.get(Resource::Services, key) else {
        return queries;
    };
    let selector: Vec<_> =
        service.selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
    if !selector.is_empty() {
        queries.push(Query::all(Resource::Pods, &key.namespace).labels(&selector.join(",")));
    }
    // With no ready pod, the reason may be a workload that has none at all.
    let mut own = reader.pods().filter(|it| {
        it.pod.namespace == key.namespace && selects(&service.selector, &it.pod.labels)
    });
    if queries.last().is_some_and(|pods| reader.has_read(pods)) && !own.any(|it| it.state.ready) {
        queries.extend(Resource::WORKLOADS.map(|resource| Query::all(resource, &key.namespace)));
        queries.push(failed_creations(&key.namespace));
    }
    queries
}
