//! Kubernetes objects as the rules take them.

mod hooks;
mod places;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::PathBuf,
};

use anyhow::{Result, anyhow};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use probelight_diagnosis::{
    cause::CheckCode,
    lint::{Objects, Place, Problem, Service, Workload},
};
use probelight_facts::{self as facts, HookFacts};
use probelight_proto::v1::{Endpoint, Fix, ObjectRef};
use probelight_report::safe;
use serde_json::Value;

use self::places::Provenance;
use super::{
    accept::Accepted,
    document::Origin,
    kinds::{self, Role},
    policy, probe_fields,
    prune::{self, WrongType, typed},
};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Default)]
pub struct Inventory {
    pub objects: Objects,
    /// Objects of any kind.
    pub seen: usize,
    /// Input that could not be checked.
    pub input_errors: Vec<anyhow::Error>,
    /// A workload is malformed, so a Service may select more than is known.
    pub lacks_workload: bool,
    /// Findings that only the untyped objects show.
    pub own_findings: Vec<Problem>,
    bad_mutes: Vec<Provenance>,
    /// Folders whose files kustomize or a template engine has yet to make whole.
    pub unrendered: Vec<PathBuf>,
    default_namespace: String,
    /// The names that each of cert-manager's Certificates is for.
    certificates: HashMap<ObjectRef, Vec<String>>,
    /// A ClusterRole lets something write a caBundle.
    may_write_hooks: bool,
    workloads: Vec<Provenance>,
    services: Vec<Provenance>,
    hooks: Vec<(Provenance, HookFacts)>,
    endpoints: HashMap<(String, String), Vec<Endpoint>>,
    namespaces: HashMap<String, BTreeMap<String, String>>,
    /// The workloads that have a template here, or a pod that stands for one.
    owners: HashSet<ObjectRef>,
    /// The workloads whose template an Argo Rollout runs, with the replicas that it asks for.
    rollout_replicas: HashMap<ObjectRef, Option<u32>>,
}

impl Inventory {
    pub fn new(default_namespace: &str) -> Self {
        Self { default_namespace: default_namespace.into(), ..Default::default() }
    }

    /// Takes an object or a list of them, and returns why any is malformed. Anything else is ignored.
    pub fn add(&mut self, mut value: Value, origin: Option<Origin>) -> Vec<anyhow::Error> {
        let kind = value["kind"].as_str().unwrap_or_default().to_string();
        let below = |path: &str| origin.as_ref().map(|origin| origin.join(path));
        let mut malformed = Vec::new();
        if let Value::Array(items) = value {
            malformed.extend(
                (0..).zip(items).flat_map(|(at, item)| self.add(item, below(&format!("{at}")))),
            );
        } else if let Some(of) = kind.strip_suffix("List")
            && let Some(items) = value.get_mut("items").and_then(Value::as_array_mut)
        {
            for (at, mut item) in (0..).zip(std::mem::take(items)) {
                // The API server leaves these out of a list's items.
                if let Some(item) = item.as_object_mut() {
                    item.entry("kind").or_insert(of.into());
                    item.entry("apiVersion").or_insert(value["apiVersion"].clone());
                }
                malformed.extend(self.add(item, below(&format!("items/{at}"))));
            }
        } else if !kind.is_empty()
            || value["apiVersion"].is_string() && value["metadata"].is_object()
        {
            prune::whole_numbers(&mut value);
            self.seen += 1;
            self.check_mute(&kind, &value, origin.clone());
            if let Err(error) = self.object(&kind, &value, origin.clone()).and(Accepted::on(&value))
            {
                let field = error.downcast_ref().and_then(|it: &WrongType| below(&it.pointer()));
                let at = field
                    .or(origin)
                    .map(|it| it.line())
                    .map(|it| format!("{}:{}: ", it.file, it.number));
                let name = value["metadata"]["name"].as_str().unwrap_or_default();
                let kind = if kind.is_empty() { "object" } else { &kind };
                let words =
                    format!("{}{kind} {name} is malformed: {error:#}", at.unwrap_or_default());
                // A line break in a name must not start a hint.
                malformed.push(anyhow!("{}", safe::plain(&words)));
            }
        }
        malformed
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
            Role::Workload(template) => {
                let read = self.workload(kind, object, template, origin, true);
                self.lacks_workload |= read.is_err();
                read?;
            }
            Role::Service => {
                let ports = (0..).zip(object["spec"]["ports"].as_array().into_iter().flatten());
                let parts =
                    ports.map(|(at, port)| (port["port"].to_string(), format!("spec/ports/{at}")));
                let state = facts::service(&typed(prune::service(object, metadata), "")?);
                let file = origin.as_ref().map(Origin::file);
                self.services.push(Provenance::new(object, origin, parts.collect()));
                self.objects.services.push(Service { state, file });
            }
            Role::Endpoints => {
                let slice: EndpointSlice = typed(object.clone(), "")?;
                let key =
                    [&metadata["namespace"], &metadata["labels"]["kubernetes.io/service-name"]];
                let key = key.map(|it| it.as_str().unwrap_or_default().to_string());
                self.endpoints.entry(key.into()).or_default().extend(facts::endpoints(&slice));
            }
            Role::Namespace => {
                let name = metadata["name"].as_str().unwrap_or_default();
                self.namespaces
                    .insert(name.into(), typed(metadata["labels"].clone(), "/metadata/labels")?);
            }
            Role::Hooks => self.configuration(kind, object, origin)?,
            Role::Policy => self
                .objects
                .policies
                .extend(policy::ingress(typed(prune::policy(object, metadata), "")?)),
            // A CA's own certificate is not the one that is served.
            Role::Certificate if object["spec"]["isCA"] == true => {}
            Role::Certificate => {
                let [namespace, name] =
                    ["namespace", "name"].map(|it| metadata[it].as_str().unwrap_or_default());
                // Each environment may have its own, so any name of any of them counts.
                let known =
                    self.certificates.entry(ObjectRef::new(kind, namespace, name)).or_default();
                known.extend(texts(&object["spec"]["dnsNames"]).map(String::from));
            }
            Role::Permissions => {
                self.may_write_hooks |=
                    object["rules"].as_array().into_iter().flatten().any(writes_hooks)
            }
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
        let workload_ref = &object["spec"]["workloadRef"];
        if let [Some(kind), Some(namespace), Some(name)] =
            [&workload_ref["kind"], &metadata["namespace"], &workload_ref["name"]]
                .map(Value::as_str)
        {
            self.rollout_replicas.insert(ObjectRef::new(kind, namespace, name), replicas);
            return Ok(());
        }
        let Some(template) = object.pointer(path) else { return Ok(()) };
        let mut pod = facts::pod(&typed(prune::pod(template, metadata), path)?);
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

        let is_copy = is_copy || is_patch || !is_known_kind;
        let (mut parts, mut invalid) = (HashMap::new(), Vec::new());
        for list in ["containers", "initContainers"] {
            for (at, container) in
                (0..).zip(template["spec"][list].as_array().into_iter().flatten())
            {
                let name = container["name"].as_str().unwrap_or_default();
                parts.insert(name.into(), format!("{path}/spec/{list}/{at}")[1..].into());
                invalid.extend(probe_fields::faults(container).into_iter().map(|fault| {
                    Problem {
                        severity: fault.severity,
                        code: CheckCode::ProbeInvalid.as_str(),
                        object: pod
                            .owner
                            .clone()
                            .unwrap_or_else(|| ObjectRef::new(kind, &pod.namespace, &pod.name)),
                        place: Place::Container(self.workloads.len(), name.into(), fault.path),
                        summary: fault.summary,
                        fix: Fix {
                            summary: fault.fix,
                            kind: probelight_proto::v1::FixKind::Remedy.into(),
                            ..Default::default()
                        },
                    }
                }));
            }
        }
        let file = origin.as_ref().map(Origin::file);
        self.workloads.push(Provenance::new(object, origin, parts));
        self.objects.workloads.push(Workload { pod, replicas, is_copy, file });
        self.own_findings.extend(invalid.into_iter().filter(|_| !is_copy));
        Ok(())
    }

    /// Joins the objects that refer to one another, once all are added.
    pub fn link(&mut self) {
        for workload in &mut self.objects.workloads {
            if let Some(replicas) =
                workload.pod.owner.as_ref().and_then(|it| self.rollout_replicas.get(it))
            {
                workload.replicas = *replicas;
            }
        }
        for Service { state, .. } in &mut self.objects.services {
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
            spec.may_get_new_ca |= self.may_write_hooks;
            if let Some((name, names)) = &mut spec.certificate {
                let anywhere = ObjectRef { namespace: String::new(), ..name.clone() };
                *names = self
                    .certificates
                    .get(name)
                    .or(self.certificates.get(&anywhere))
                    .cloned()
                    .unwrap_or_default();
            }
        }
    }

    /// Drops the hooks whose Service is in a namespace that was not read.
    pub fn retain_hooks(&mut self, keep: impl Fn(Option<&ObjectRef>) -> bool) {
        let mut kept = self.hooks.iter().map(|(_, facts)| keep(facts.hook.service.as_ref()));
        self.objects.hooks.retain(|_| kept.next() == Some(true));
        self.hooks.retain(|(_, facts)| keep(facts.hook.service.as_ref()));
    }
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn writes_hooks(rule: &Value) -> bool {
    let holds_hooks = |it: &str| {
        it.ends_with("webhookconfigurations")
            || matches!(it, "apiservices" | "customresourcedefinitions")
    };
    texts(&rule["resources"]).any(holds_hooks)
        && texts(&rule["verbs"]).any(|it| matches!(it, "update" | "patch" | "*"))
}
