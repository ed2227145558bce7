//! Kubernetes objects as the rules take them, and the way back from a finding to its line.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use probelight_diagnosis::lint::{HookField, HookSpec, Objects, Place, Workload};
use probelight_facts::{self as facts, HookFacts};
use probelight_proto::v1::{Endpoint, ObjectRef};
use probelight_report::safe;
use serde_json::{Value, from_value};

use super::{
    document::{Line, Origin},
    kinds::{self, Role},
    prune::{self, Bundle},
};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Where an entry of [`Objects`] came from, and the paths of its parts by name or number.
struct Source {
    origin: Option<Origin>,
    parts: HashMap<String, String>,
}

#[derive(Default)]
pub struct Inventory {
    pub objects: Objects,
    /// Objects of any kind.
    pub seen: usize,
    /// Input that could not be checked.
    pub problems: Vec<anyhow::Error>,
    default_namespace: String,
    workloads: Vec<Source>,
    services: Vec<Source>,
    hooks: Vec<(Source, HookFacts)>,
    endpoints: HashMap<(String, String), Vec<Endpoint>>,
    namespaces: HashMap<String, BTreeMap<String, String>>,
    /// The workloads that have a template here, or a pod that stands for one.
    owners: HashSet<ObjectRef>,
    /// The workloads whose template an Argo Rollout runs, with the replicas that it asks for.
    lent: HashMap<ObjectRef, Option<u32>>,
}

impl Inventory {
    pub fn new(default_namespace: &str) -> Self {
        Self { default_namespace: default_namespace.into(), ..Default::default() }
    }

    /// Takes an object or a list of them. Anything else is ignored.
    pub fn add(&mut self, mut value: Value, origin: Option<Origin>) {
        let kind = value["kind"].as_str().unwrap_or_default().to_string();
        let below = |path: &str| origin.as_ref().map(|origin| origin.join(path));
        if let Value::Array(items) = value {
            (0..).zip(items).for_each(|(at, item)| self.add(item, below(&format!("{at}"))));
        } else if let (Some(of), Some(Value::Array(_))) =
            (kind.strip_suffix("List"), value.get("items"))
        {
            let Value::Array(items) = value["items"].take() else { return };
            for (at, mut item) in (0..).zip(items) {
                // The API server leaves these out of a list's items.
                if let Some(item) = item.as_object_mut() {
                    item.entry("kind").or_insert(of.into());
                    item.entry("apiVersion").or_insert(value["apiVersion"].clone());
                }
                self.add(item, below(&format!("items/{at}")));
            }
        } else if !kind.is_empty()
            || value["apiVersion"].is_string() && value["metadata"].is_object()
        {
            prune::whole_numbers(&mut value);
            self.seen += 1;
            let problem = self.object(&kind, &value, origin.clone()).with_context(|| {
                let at =
                    origin.map(|it| it.line()).map(|it| format!("{}:{}: ", it.file, it.number));
                let name = value["metadata"]["name"].as_str().unwrap_or_default();
                let kind = if kind.is_empty() { "object" } else { &kind };
                format!("{}{kind} {name} is malformed", at.unwrap_or_default())
            });
            // A line break in a name must not start a hint.
            let as_text = |error: anyhow::Error| anyhow!("{}", safe::plain(&format!("{error:#}")));
            self.problems.extend(problem.err().map(as_text));
        }
    }

    fn object(&mut self, kind: &str, object: &Value, origin: Option<Origin>) -> Result<()> {
        let version = object["apiVersion"].as_str().unwrap_or_default();
        let Some(role) = kinds::role(version, kind)? else {
            // Its pods may be what a Service selects. Its schema is its own, so no error counts.
            if object["spec"]["template"]["spec"]["containers"].is_array() {
                self.workload(kind, object, "/spec/template", None, false).ok();
            }
            return Ok(());
        };
        let metadata = prune::metadata(object, &self.default_namespace);
        match role {
            Role::Workload(template) => self.workload(kind, object, template, origin, true)?,
            Role::Service => {
                let ports = (0..).zip(object["spec"]["ports"].as_array().into_iter().flatten());
                let parts =
                    ports.map(|(at, port)| (port["port"].to_string(), format!("spec/ports/{at}")));
                self.objects
                    .services
                    .push(facts::service(&from_value(prune::service(object, metadata))?));
                self.services.push(Source { origin, parts: parts.collect() });
            }
            Role::Endpoints => {
                let slice: EndpointSlice = from_value(object.clone())?;
                let key =
                    [&metadata["namespace"], &metadata["labels"]["kubernetes.io/service-name"]];
                let key = key.map(|it| it.as_str().unwrap_or_default().to_string());
                self.endpoints.entry(key.into()).or_default().extend(facts::endpoints(&slice));
            }
            Role::Namespace => {
                let name = metadata["name"].as_str().unwrap_or_default();
                self.namespaces.insert(name.into(), from_value(metadata["labels"].clone())?);
            }
            Role::Hooks => self.configuration(kind, object, origin)?,
        }
        Ok(())
    }

    fn workload(
        &mut self,
        kind: &str,
        object: &Value,
        path: &str,
        origin: Option<Origin>,
        is_known_kind: bool,
    ) -> Result<()> {
        let metadata = prune::metadata(object, &self.default_namespace);
        let replicas = object["spec"]["replicas"].as_u64().and_then(|it| it.try_into().ok());
        let lender = &object["spec"]["workloadRef"];
        if let [Some(kind), Some(namespace), Some(name)] =
            [&lender["kind"], &metadata["namespace"], &lender["name"]].map(Value::as_str)
        {
            self.lent.insert(ObjectRef::new(kind, namespace, name), replicas);
            return Ok(());
        }
        let Some(template) = object.pointer(path) else { return Ok(()) };
        let mut pod = facts::pod(&from_value(prune::pod(template, metadata))?);
        let is_controlled = pod.owner.as_ref().is_some_and(|owner| owner.kind != "Pod");
        let is_instance = is_controlled && matches!(kind, "Pod" | "ReplicaSet" | "Job");
        if kind != "Pod" && !is_instance {
            pod.owner = Some(ObjectRef::new(kind, &pod.namespace, &pod.name));
        }
        let is_copy = !self.owners.insert(pod.owner.clone().unwrap_or_default()) && is_instance;
        // A patch for kustomize lacks the ports and the network mode that probes are judged by.
        let is_patch = matches!(kind, "Deployment" | "StatefulSet" | "DaemonSet")
            && object["spec"]["selector"].is_null()
            && (template["spec"]["containers"][0]["image"].is_null() || pod.labels.is_empty());

        let mut parts = HashMap::new();
        for list in ["containers", "initContainers"] {
            for (at, container) in
                (0..).zip(template["spec"][list].as_array().into_iter().flatten())
            {
                let name = container["name"].as_str().unwrap_or_default();
                parts.insert(name.into(), format!("{path}/spec/{list}/{at}")[1..].into());
            }
        }
        let is_copy = is_copy || is_patch || !is_known_kind;
        self.objects.workloads.push(Workload { pod, replicas, is_copy });
        self.workloads.push(Source { origin, parts });
        Ok(())
    }

    fn configuration(&mut self, kind: &str, object: &Value, origin: Option<Origin>) -> Result<()> {
        let mut pruned = prune::configuration(object, prune::metadata(object, ""));
        let clients: Vec<String> = match kind {
            "APIService" => vec!["spec".into()],
            "CustomResourceDefinition" => vec!["spec/conversion/webhook/clientConfig".into()],
            _ => (0..object["webhooks"].as_array().map_or(0, Vec::len))
                .map(|at| format!("webhooks/{at}/clientConfig"))
                .collect(),
        };
        let take_bundle = |path: &String| {
            let client = pruned.pointer_mut(&format!("/{path}")).and_then(Value::as_object_mut);
            client.map_or(Bundle::Base64, prune::ca_bundle)
        };
        let bundles: Vec<_> = clients.iter().map(take_bundle).collect();
        let hooks: Vec<HookFacts> = match kind {
            "APIService" => facts::api_service_hook(&from_value(pruned)?).into_iter().collect(),
            "CustomResourceDefinition" => {
                facts::conversion_hook(&from_value(pruned)?).into_iter().collect()
            }
            "MutatingWebhookConfiguration" => facts::mutating_hooks(&from_value(pruned)?),
            _ => facts::validating_hooks(&from_value(pruned)?),
        };
        for ((mut facts, client), bundle) in hooks.into_iter().zip(clients).zip(bundles) {
            if matches!(bundle, Bundle::NotBase64) {
                facts.hook.ca_bundle_error = "it is not base64".into();
            }
            let awaits_ca_bundle = matches!(bundle, Bundle::Placeholder) && origin.is_some();
            let object_selector = facts.object_selector.0.clone();
            self.objects.hooks.push(HookSpec {
                object_selector,
                awaits_ca_bundle,
                ..Default::default()
            });
            let parts = HashMap::from([(String::new(), client)]);
            self.hooks.push((Source { origin: origin.clone(), parts }, facts));
        }
        Ok(())
    }

    /// Joins the objects that refer to one another, once all are added.
    pub fn link(&mut self) {
        for workload in &mut self.objects.workloads {
            if let Some(replicas) = workload.pod.owner.as_ref().and_then(|it| self.lent.get(it)) {
                workload.replicas = *replicas;
            }
        }
        for state in &mut self.objects.services {
            let ObjectRef { namespace, name, .. } = state.service.clone().unwrap_or_default();
            state.endpoints = self.endpoints.get(&(namespace, name)).cloned().unwrap_or_default();
        }
        for (spec, (_, facts)) in self.objects.hooks.iter_mut().zip(&mut self.hooks) {
            let namespace = facts.hook.service.as_ref().map(|service| &service.namespace);
            match namespace.and_then(|namespace| self.namespaces.get(namespace)) {
                Some(labels) => facts.set_namespace_labels(labels),
                None => {
                    spec.namespace_is_unsure =
                        facts.namespace_selector.0.iter().any(|it| it.key != NAME_LABEL)
                }
            }
            spec.hook = facts.hook.clone();
        }
    }

    /// Drops the hooks whose Service is in a namespace that was not read.
    pub fn retain_hooks(&mut self, keep: impl Fn(Option<&ObjectRef>) -> bool) {
        let mut kept = self.hooks.iter().map(|(_, facts)| keep(facts.hook.service.as_ref()));
        self.objects.hooks.retain(|_| kept.next() == Some(true));
        self.hooks.retain(|(_, facts)| keep(facts.hook.service.as_ref()));
    }

    /// The line of a finding, if its object came from a file.
    pub fn line(&self, place: &Place) -> Option<Line> {
        let (source, path) = match place {
            Place::Container(at, name, path) => {
                (&self.workloads[*at], format!("{}/{path}", self.workloads[*at].parts.get(name)?))
            }
            Place::Selector(at) => (&self.services[*at], "spec/selector".into()),
            Place::TargetPort(at, port) => {
                let service = &self.services[*at];
                (service, format!("{}/targetPort", service.parts.get(&port.to_string())?))
            }
            Place::Hook(at, field) => {
                let (source, _) = &self.hooks[*at];
                let client = source.parts.get("")?;
                let path = match field {
                    HookField::Service => format!("{client}/service/name"),
                    HookField::Port => format!("{client}/service/port"),
                    HookField::CaBundle => format!("{client}/caBundle"),
                    HookField::FailurePolicy => client.replace("clientConfig", "failurePolicy"),
                };
                (source, path)
            }
        };
        Some(source.origin.as_ref()?.join(&path).line())
    }
}
