//! Admission webhooks, conversion webhooks and APIServices, in one shape.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, RuleWithOperations, ValidatingWebhookConfiguration,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use probelight_proto::v1::{Availability, Hook, HookKind, HookRule, ObjectRef};

use crate::{Selector, certificates, failed_conversion, failed_webhook, message, unsigned};

const MAX_RULES: usize = 32;
const MAX_CERTIFICATES: usize = 8;
/// The API server's client timeout, which is all that bounds a conversion.
const CONVERSION_TIMEOUT_SECONDS: u32 = 30;
/// The timeout of the API server's availability check.
const API_SERVICE_TIMEOUT_SECONDS: u32 = 5;

/// A hook, with what is needed to judge it but is not stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HookFacts {
    /// `covers_own_namespace` assumes a namespace with no label but its name, until
    /// [`HookFacts::set_namespace_labels`] is told better.
    pub hook: Hook,
    /// Its caBundle as given.
    pub ca_bundle: Vec<u8>,
    /// Its namespaceSelector.
    pub namespace_selector: Selector,
    /// Its objectSelector.
    pub object_selector: Selector,
}

impl HookFacts {
    /// Works out `covers_own_namespace` from the labels of its Service's namespace.
    pub fn set_namespace_labels(&mut self, labels: &BTreeMap<String, String>) {
        let Some(service) = &self.hook.service else { return };
        let mut labels = labels.clone();
        labels.insert("kubernetes.io/metadata.name".into(), service.namespace.clone());
        let admits = matches!(self.hook.kind(), HookKind::Validating | HookKind::Mutating);
        self.hook.covers_own_namespace = admits && self.namespace_selector.matches(&labels);
    }

    fn new(kind: HookKind, name: &str, configuration: ObjectRef, ca: &Option<ByteString>) -> Self {
        let ca_bundle = ca.as_ref().map(|bundle| bundle.0.clone()).unwrap_or_default();
        let mut hook = Hook {
            kind: kind.into(),
            name: name.into(),
            configuration: Some(configuration),
            ..Default::default()
        };
        match certificates(&ca_bundle) {
            Ok(found) => hook.ca_bundle = found.into_iter().take(MAX_CERTIFICATES).collect(),
            Err(error) => hook.ca_bundle_error = error.to_string(),
        }
        Self { hook, ca_bundle, ..Default::default() }
    }

    fn set_service(&mut self, namespace: &str, name: &str, port: Option<i32>, path: Option<&str>) {
        self.hook.path = message(path.unwrap_or_default());
        self.hook.service = Some(ObjectRef::new("Service", namespace, name));
        self.hook.port = port.map_or(443, unsigned);
    }

    fn set_url(&mut self, url: &str) {
        let url = url.split(['?', '#']).next().unwrap_or_default();
        self.hook.url = message(url);
        self.hook.port = url_host(url).1;
    }
}

/// The host, without brackets, and the port of a webhook's URL.
pub fn url_host(url: &str) -> (&str, u32) {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let authority = authority.rsplit('@').next().unwrap_or_default();
    let with_port = authority.rsplit_once(':').and_then(|(h, port)| Some((h, port.parse().ok()?)));
    let (host, port) = with_port.unwrap_or((authority, 443));
    (host.trim_matches(['[', ']']), port)
}

/// The two kinds of configuration have the same fields and no common trait.
macro_rules! admission_hooks {
    ($(#[$doc:meta])* $function:ident, $configuration:ident, $kind:expr) => {
        $(#[$doc])*
        pub fn $function(configuration: &$configuration) -> Vec<HookFacts> {
            let name = configuration.metadata.name.as_deref().unwrap_or_default();
            let owner = ObjectRef::new(stringify!($configuration), "", name);
            let hooks = configuration.webhooks.iter().flatten().zip(0..).map(|(webhook, index)| {
                let client = &webhook.client_config;
                let mut facts = HookFacts::new($kind, &webhook.name, owner.clone(), &client.ca_bundle);
                match (&client.service, &client.url) {
                    (Some(to), _) => facts.set_service(&to.namespace, &to.name, to.port, to.path.as_deref()),
                    (None, url) => facts.set_url(url.as_deref().unwrap_or_default()),
                }
                facts.namespace_selector = webhook.namespace_selector.as_ref().into();
                facts.object_selector = webhook.object_selector.as_ref().into();
                facts.set_namespace_labels(&BTreeMap::new());
                let hook = &mut facts.hook;
                hook.index = index;
                hook.fails_open = webhook.failure_policy.as_deref() == Some("Ignore");
                hook.timeout_seconds = webhook.timeout_seconds.map_or(10, unsigned);
                hook.rules = webhook.rules.iter().flatten().take(MAX_RULES).map(rule).collect();
                hook.namespace_selector = facts.namespace_selector.to_string();
                hook.object_selector = facts.object_selector.to_string();
                hook.has_match_conditions = webhook.match_conditions.iter().flatten().count() > 0;
                facts
            });
            hooks.collect()
        }
    };
}

admission_hooks! {
    /// The webhooks of a ValidatingWebhookConfiguration.
    validating_hooks, ValidatingWebhookConfiguration, HookKind::Validating
}

admission_hooks! {
    /// The webhooks of a MutatingWebhookConfiguration.
    mutating_hooks, MutatingWebhookConfiguration, HookKind::Mutating
}

fn rule(rule: &RuleWithOperations) -> HookRule {
    HookRule {
        operations: rule.operations.clone().unwrap_or_default(),
        groups: rule.api_groups.clone().unwrap_or_default(),
        resources: rule.resources.clone().unwrap_or_default(),
        only_cluster_scoped: rule.scope.as_deref() == Some("Cluster"),
    }
}

fn serves(group: &str, resource: &str) -> Vec<HookRule> {
    let [operations, groups, resources] = ["*", group, resource].map(|one| vec![one.into()]);
    vec![HookRule { operations, groups, resources, ..Default::default() }]
}

/// A CustomResourceDefinition's conversion webhook, if it has one.
pub fn conversion_hook(definition: &CustomResourceDefinition) -> Option<HookFacts> {
    let spec = &definition.spec;
    let conversion = spec.conversion.as_ref().filter(|c| c.strategy == "Webhook")?;
    let client = conversion.webhook.as_ref()?.client_config.as_ref()?;
    let name = definition.metadata.name.as_deref().unwrap_or_default();
    let owner = ObjectRef::new("CustomResourceDefinition", "", name);
    let mut facts = HookFacts::new(HookKind::Conversion, name, owner, &client.ca_bundle);
    match (&client.service, &client.url) {
        (Some(to), _) => facts.set_service(&to.namespace, &to.name, to.port, to.path.as_deref()),
        (None, url) => facts.set_url(url.as_ref()?),
    }
    facts.hook.timeout_seconds = CONVERSION_TIMEOUT_SECONDS;
    facts.hook.rules = serves(&spec.group, &spec.names.plural);
    facts.hook.converts_kind = spec.names.kind.clone();
    Some(facts)
}

/// An APIService, unless the API server serves it itself.
pub fn api_service_hook(api: &APIService) -> Option<HookFacts> {
    let spec = api.spec.as_ref()?;
    let to = spec.service.as_ref()?;
    let name = api.metadata.name.as_deref().unwrap_or_default();
    let owner = ObjectRef::new("APIService", "", name);
    let mut facts = HookFacts::new(HookKind::ApiService, name, owner, &spec.ca_bundle);
    facts.set_service(to.namespace.as_deref()?, to.name.as_deref()?, to.port, None);
    let mut conditions = api.status.iter().flat_map(|status| &status.conditions).flatten();
    let hook = &mut facts.hook;
    hook.timeout_seconds = API_SERVICE_TIMEOUT_SECONDS;
    hook.rules = serves(spec.group.as_deref().unwrap_or_default(), "*");
    hook.skips_verification = spec.insecure_skip_tls_verify.unwrap_or(false);
    hook.availability = conditions.find(|c| c.type_ == "Available").map(|condition| Availability {
        available: condition.status == "True",
        reason: condition.reason.clone().unwrap_or_default(),
        message: message(&without_source_ports(condition.message.as_deref().unwrap_or_default())),
    });
    Some(facts)
}

/// What the API server's error gives away of a webhook, for a user who may not read its configuration.
pub fn hook_in_error(error: &str) -> Option<HookFacts> {
    let (kind, name) = match failed_conversion(error) {
        Some((group, kind)) => (HookKind::Conversion, format!("{}.{group}", kind.to_lowercase())),
        None => (HookKind::Unspecified, failed_webhook(error)?.into()),
    };
    let mut facts = HookFacts {
        hook: Hook { kind: kind.into(), name, ..Default::default() },
        ..Default::default()
    };
    if let Some((group, kind)) = failed_conversion(error) {
        (facts.hook.rules, facts.hook.converts_kind) = (serves(group, "*"), kind.into());
    }
    let url = error.split('"').find(|part| part.starts_with("https://")).unwrap_or_default();
    let (host, port) = url_host(url);
    match host.strip_suffix(".svc").and_then(|host| host.split_once('.')) {
        Some((name, namespace)) => facts.set_service(namespace, name, port.try_into().ok(), None),
        None => facts.set_url(url),
    }
    Some(facts)
}

/// Go's errors hold the source port, so a failing check rewrites its condition many times a second.
fn without_source_ports(error: &str) -> String {
    let parts = error.split_inclusive("->").map(|part| match part.strip_suffix("->") {
        Some(source) => format!("{}*->", source.trim_end_matches(|c: char| c.is_ascii_digit())),
        None => part.into(),
    });
    parts.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object;

    #[test]
    fn a_webhook_gets_its_defaults_and_knows_whether_it_covers_its_own_namespace() {
        let mut facts = validating_hooks(&object(json!({"metadata": {"name": "c"}, "webhooks": [{
            "name": "a.example.io", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": {"namespace": "sys", "name": "hook"}, "caBundle": "Cg=="},
            "namespaceSelector": {"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]},
        }]})))
        .remove(0);
        let hook = &facts.hook;
        assert_eq!((hook.port, hook.timeout_seconds, hook.fails_open), (443, 10, false));
        assert_eq!((&*hook.namespace_selector, hook.covers_own_namespace), ("!skip", true));
        assert!(!hook.ca_bundle_error.is_empty());
        facts.set_namespace_labels(&[("skip".into(), String::new())].into());
        assert!(!facts.hook.covers_own_namespace);
    }

    #[test]
    fn an_error_names_its_webhook_and_what_serves_it() {
        let error =
            r#"failed calling webhook "a.example.io": Post "https://hook.sys.svc:8443/v?***": EOF"#;
        let hook = hook_in_error(error).unwrap().hook;
        assert_eq!((&*hook.name, hook.port), ("a.example.io", 8443));
        assert_eq!(hook.service, Some(ObjectRef::new("Service", "sys", "hook")));
        assert_eq!(hook_in_error(r#"admission webhook "a.example.io" denied the request"#), None);
    }

    #[test]
    fn a_conditions_words_do_not_change_with_each_source_port() {
        let error = "read udp 10.0.0.1:60532->10.0.0.2:53: refused";
        assert_eq!(without_source_ports(error), "read udp 10.0.0.1:*->10.0.0.2:53: refused");
    }

    #[test]
    fn a_urls_host_and_port_are_found_in_every_form() {
        assert_eq!(url_host("https://hook.example.io/a:1"), ("hook.example.io", 443));
        assert_eq!(url_host("https://u:p@10.0.0.1:8443?x"), ("10.0.0.1", 8443));
        assert_eq!(url_host("https://[fd00::1]:9443/"), ("fd00::1", 9443));
        assert_eq!(url_host("https://[fd00::1]"), ("fd00::1", 443));
    }
}
