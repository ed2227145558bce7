//! Creates, changes and removes objects given as JSON.

use anyhow::{Context, Result};
use kube::{
    Api, Client,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams,
    },
};
use serde_json::Value;

/// Every kind that scenarios use without a namespace.
const CLUSTER_SCOPED: &[&str] = &[
    "APIService",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "DeviceClass",
    "PriorityClass",
    "RuntimeClass",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
];

/// One object, which need not exist yet.
#[derive(Clone)]
pub struct Object {
    api: Api<DynamicObject>,
    label: String,
    pub name: String,
    pub namespaced: bool,
}

impl Object {
    pub fn of(client: &Client, namespace: &str, manifest: &Value) -> Result<Self> {
        let text = |pointer| {
            manifest.pointer(pointer).and_then(Value::as_str).context(format!("no {pointer}"))
        };
        let (api_version, kind, name) =
            (text("/apiVersion")?, text("/kind")?, text("/metadata/name")?);
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let namespaced = !CLUSTER_SCOPED.contains(&kind);
        let api = if namespaced {
            Api::namespaced_with(client.clone(), namespace, &resource)
        } else {
            Api::all_with(client.clone(), &resource)
        };
        Ok(Self { api, label: format!("{kind} {name}"), name: name.into(), namespaced })
    }

    pub(super) async fn apply(&self, manifest: &Value) -> Result<Value> {
        let params = PatchParams::apply("probelight-e2e").force();
        let applied = self.api.patch(&self.name, &params, &Patch::Apply(manifest)).await;
        Ok(serde_json::to_value(applied.with_context(|| format!("applying {}", self.label))?)?)
    }

    /// Goes through admission and stores nothing. Returns the API server's refusal, if any.
    pub(super) async fn try_create(&self, manifest: Value) -> Result<Option<String>> {
        let params = PostParams { dry_run: true, ..PostParams::default() };
        refusal(self.api.create(&params, &serde_json::from_value(manifest)?).await)
    }

    pub async fn get(&self) -> Result<Value> {
        let object = self.api.get(&self.name).await;
        Ok(serde_json::to_value(object.with_context(|| format!("reading {}", self.label))?)?)
    }

    /// Returns the API server's refusal, if any.
    pub async fn try_get(&self) -> Result<Option<String>> {
        refusal(self.api.get(&self.name).await)
    }

    pub async fn patch(&self, fields: Value) -> Result<()> {
        let patched =
            self.api.patch(&self.name, &PatchParams::default(), &Patch::Merge(fields)).await;
        patched.map(drop).with_context(|| format!("patching {}", self.label))
    }

    pub async fn delete(&self) -> Result<()> {
        let deleted = self.api.delete_opt(&self.name, &DeleteParams::background()).await;
        deleted.map(drop).with_context(|| format!("deleting {}", self.label))
    }
}

fn refusal<T>(outcome: kube::Result<T>) -> Result<Option<String>> {
    match outcome {
        Ok(_) => Ok(None),
        Err(kube::Error::Api(status)) => Ok(Some(status.message)),
        Err(error) => Err(error.into()),
    }
}
