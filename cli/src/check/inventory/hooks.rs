//! The hooks in a webhook configuration, a CRD or an APIService.

use std::collections::HashMap;

use anyhow::Result;
use probelight_diagnosis::lint::HookSpec;
use probelight_facts::{self as facts, HookFacts};
use probelight_proto::v1::ObjectRef;
use serde_json::Value;

use super::{Inventory, places::Provenance};
use crate::check::{
    document::Origin,
    prune::{self, Bundle, typed},
};

const INJECT_FROM: &str = "cert-manager.io/inject-ca-from";

impl Inventory {
    pub(super) fn configuration(
        &mut self,
        kind: &str,
        object: &Value,
        origin: Option<Origin>,
    ) -> Result<()> {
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
            "APIService" => facts::api_service_hook(&typed(pruned, "")?).into_iter().collect(),
            "CustomResourceDefinition" => {
                facts::conversion_hook(&typed(pruned, "")?).into_iter().collect()
            }
            "MutatingWebhookConfiguration" => facts::mutating_hooks(&typed(pruned, "")?),
            _ => facts::validating_hooks(&typed(pruned, "")?),
        };
        for ((mut facts, client), bundle) in hooks.into_iter().zip(clients).zip(bundles) {
            // Only a patch calls a Service that has no name.
            if facts.hook.service.as_ref().is_some_and(|it| it.name.is_empty()) {
                continue;
            }
            if matches!(bundle, Bundle::NotBase64) {
                facts.hook.ca_bundle_error = "it is not base64".into();
            }
            let awaits_ca_bundle = matches!(bundle, Bundle::Placeholder) && origin.is_some();
            let object_selector = facts.object_selector.0.clone();
            let annotations = &object["metadata"]["annotations"];
            let injected = annotations[INJECT_FROM].as_str().and_then(|it| it.split_once('/'));
            let mut keys = annotations.as_object().into_iter().flatten().map(|(key, _)| key);
            let spec = HookSpec {
                object_selector,
                awaits_ca_bundle,
                may_get_new_ca: origin.is_some() && keys.any(|key| key.contains("/inject-")),
                certificate: injected.map(|(namespace, name)| {
                    (ObjectRef::new("Certificate", namespace, name), Vec::new())
                }),
                file: origin.as_ref().map(Origin::file),
                ..Default::default()
            };
            let parts = HashMap::from([(String::new(), client)]);
            self.hooks.push((Provenance::new(object, origin.clone(), parts), facts));
            self.objects.hooks.push(spec);
        }
        Ok(())
    }
}
