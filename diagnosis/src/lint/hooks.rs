//! Faults in a webhook or an APIService, and in the Service behind it.

use super::{HookField, HookSpec, Objects, Place, Problem, Severity, Workload};
use crate::{hook_scope, prelude::*};

const EXPIRY_NOTICE: Duration = Duration::from_secs(14 * 24 * 3600);

/// One hook under examination.
struct HookCheck<'a> {
    at: usize,
    spec: &'a HookSpec,
    hook: &'a Hook,
    objects: &'a Objects,
}

/// Its Service, and the workloads that that selects.
struct Backend<'a> {
    at: usize,
    state: &'a ServiceState,
    name: ObjectRef,
    workloads: Vec<&'a Workload>,
}

pub(super) fn check(at: usize, objects: &Objects, now: Timestamp) -> Vec<Problem> {
    let spec = &objects.hooks[at];
    let hook_check = HookCheck { at, spec, hook: &spec.hook, objects };
    let mut findings = vec![hook_check.ca_bundle(now)];
    if let Some(wanted) = &spec.hook.service {
        match hook_check.backend(wanted) {
            None => findings.push(hook_check.service_missing(wanted)),
            Some(backend) if !backend.state.external_name.is_empty() => {}
            Some(backend) => {
                findings.extend([
                    hook_check.ports(&backend),
                    hook_check.endpoints(&backend),
                    hook_check.deadlock(&backend),
                ]);
            }
        }
    }
    findings.into_iter().flatten().collect()
}

fn may_be_same(namespace: &str, other: &str) -> bool {
    namespace == other || namespace.is_empty() || other.is_empty()
}

fn sure(is_sure: bool) -> Severity {
    if is_sure { Severity::Error } else { Severity::Warning }
}

impl<'a> HookCheck<'a> {
    /// "webhook pods.example.io".
    fn name(&self) -> String {
        match self.hook.kind() {
            HookKind::ApiService => format!("APIService {}", self.hook.name),
            HookKind::Conversion => format!("the conversion webhook of {}", self.hook.name),
            _ => format!("webhook {}", self.hook.name),
        }
    }

    fn finding(
        &self,
        severity: Severity,
        code: &'static str,
        field: HookField,
        [summary, fix]: [String; 2],
    ) -> Problem {
        let object = self.hook.configuration.clone().unwrap_or_default();
        let (place, summary) = (Place::Hook(self.at, field), words::capitalized(&summary));
        Problem { severity, code, object, place, summary, fix: advice(fix) }
    }

    fn services(&self) -> impl Iterator<Item = (usize, &'a ServiceState, &'a ObjectRef)> {
        let all = self.objects.services.iter().enumerate();
        all.filter_map(|(at, state)| Some((at, state, state.service.as_ref()?)))
    }

    fn neighbours(&self, namespace: &str) -> impl Iterator<Item = &'a Workload> {
        self.objects.workloads.iter().filter(move |it| may_be_same(&it.pod.namespace, namespace))
    }

    fn backend(&self, wanted: &ObjectRef) -> Option<Backend<'a>> {
        let (at, state, name) = self
            .services()
            .filter(|(.., it)| {
                it.name == wanted.name && may_be_same(&it.namespace, &wanted.namespace)
            })
            // A patch for kustomize may name the Service too.
            .min_by_key(|(_, state, it)| {
                (it.namespace != wanted.namespace, state.ports.is_empty())
            })?;
        let is_selected = |it: &&Workload| {
            !state.selector.is_empty()
                && state.selector.iter().all(|(key, value)| will_have_label(it, key, value))
        };
        let workloads = self.neighbours(&wanted.namespace).filter(is_selected).collect();
        Some(Backend { at, state, name: name.clone(), workloads })
    }

    fn service_missing(&self, wanted: &ObjectRef) -> Option<Problem> {
        let names = || self.services().map(|(.., name)| name);
        let elsewhere = list(names().filter(|it| it.name == wanted.name).map(|it| &it.namespace));
        let beside = names().filter(|it| may_be_same(&it.namespace, &wanted.namespace));
        let beside = list(beside.map(|it| &it.name));
        let hint = match (&*elsewhere, &*beside) {
            ("", "") => String::new(),
            ("", _) => format!(" Its namespace has {beside}."),
            _ => format!(" There is one of that name in {elsewhere}."),
        };
        // Files that hold the rest of the namespace are taken to be meant as a whole.
        let is_sure = self.objects.has_all_services
            || !hint.is_empty()
            || self.neighbours(&wanted.namespace).next().is_some();
        let absent = if self.objects.has_all_services {
            "does not exist"
        } else {
            "is not among these objects"
        };
        let ObjectRef { namespace, name, .. } = wanted;
        let text = [
            format!("{} calls Service {namespace}/{name}, which {absent}.{hint}", self.name()),
            "correct the Service's name or namespace, create the Service, or remove what calls it"
                .into(),
        ];
        Some(self.finding(sure(is_sure), Code::ServiceMissing.as_str(), HookField::Service, text))
    }

    fn ports(&self, backend: &Backend) -> Option<Problem> {
        let (port, service) = (self.hook.port, &backend.name.name);
        if let Some(found) = backend.state.ports.iter().find(|it| it.port == port) {
            return self.target_port(backend, found);
        }
        let offered = match list(backend.state.ports.iter().map(|it| it.port)) {
            ports if ports.is_empty() => "no TCP port".into(),
            ports => format!("only {ports}"),
        };
        let text = [
            format!("{} calls port {port} of Service {service}, which has {offered}.", self.name()),
            format!("name one of the Service's ports (the default is 443), or give it port {port}"),
        ];
        Some(self.finding(
            Severity::Error,
            Code::ServicePortMissing.as_str(),
            HookField::Port,
            text,
        ))
    }

    fn target_port(&self, backend: &Backend, port: &ServicePort) -> Option<Problem> {
        let target = &port.target_port;
        let containers = || backend.workloads.iter().flat_map(|it| &it.pod.containers);
        let declared = || containers().flat_map(|container| &container.ports);
        let number = target.parse::<u32>().ok();
        let is_served = declared().any(|it| it.name == *target || Some(it.port) == number)
            || containers().flat_map(|it| &it.probes).any(|it| Some(it.port) == number);
        // A container need not declare a port to listen on it, but a name means nothing undeclared.
        if is_served || backend.workloads.is_empty() || number.is_some() && declared().count() == 0
        {
            return None;
        }
        let ports = declared().map(|it| format!("{} {}", it.name, it.port).trim().to_string());
        let ports = match list(ports.collect::<std::collections::BTreeSet<_>>()) {
            ports if ports.is_empty() => "none".into(),
            ports => ports,
        };
        Some(Problem {
            severity: sure(number.is_none()),
            code: Code::PortMismatch.as_str(),
            object: backend.name.clone(),
            place: Place::TargetPort(backend.at, port.port),
            summary: format!(
                "Service {} sends the calls of {} to targetPort {target}, which its pods do not \
                 declare. They declare {ports}.",
                backend.name.name,
                self.name()
            ),
            fix: advice("set targetPort to the port that the server listens on"),
        })
    }

    fn endpoints(&self, backend: &Backend) -> Option<Problem> {
        let Backend { state, workloads, .. } = backend;
        let is_known = self.objects.has_endpoints;
        if state.endpoints.iter().any(|it| it.ready) || !is_known && state.selector.is_empty() {
            return None;
        }
        let owners = workloads.iter().map(|it| object(&patch::owner(&it.pod)));
        let owners = list(owners.collect::<std::collections::BTreeSet<_>>());
        let is_scaled_to_zero = workloads.iter().any(|it| it.replicas == Some(0))
            && workloads.iter().all(|it| it.replicas.map_or(it.is_copy, |asked| asked == 0));
        let (why, fix) = if state.selector.is_empty() {
            ("it has no selector".into(), "give it a selector, or EndpointSlices".into())
        } else if workloads.is_empty() && state.endpoints.is_empty() {
            let terms: Vec<_> = state.selector.iter().map(|(k, v)| format!("{k}={v}")).collect();
            let fix = "make the selector match the labels of the server's pods";
            (format!("its selector {} matches no workload", terms.join(",")), fix.into())
        } else if is_scaled_to_zero {
            (format!("{owners} is scaled to zero"), format!("scale up {owners}"))
        } else if is_known {
            let fix =
                format!("`probelight why svc/{}` or the pods' Events say why", backend.name.name);
            (format!("no pod of {} is ready", if owners.is_empty() { "it" } else { &owners }), fix)
        } else {
            return None;
        };
        let namespace = self.hook.service.as_ref().map_or("", |it| &it.namespace);
        let has = if is_known { "has" } else { "would have" };
        Some(Problem {
            severity: sure(is_known || self.neighbours(namespace).next().is_some()),
            code: Code::NoReadyEndpoints.as_str(),
            object: backend.name.clone(),
            place: Place::Selector(backend.at),
            summary: format!(
                "Service {}, behind {}, {has} no ready endpoint: {why}.",
                backend.name.name,
                self.name()
            ),
            fix: advice(fix),
        })
    }

    fn ca_bundle(&self, now: Timestamp) -> Option<Problem> {
        let hook = self.hook;
        if hook.skips_verification || self.spec.awaits_ca_bundle {
            return None;
        }
        let name = self.name();
        let renew = "renew the CA and the serving certificate, and put the new CA in caBundle";
        let fill = "set caBundle to the CA's PEM, base64-encoded once";
        let end = hook.ca_bundle.iter().filter_map(|certificate| certificate.not_after).max();
        let (severity, code, summary, fix) = match end {
            _ if !hook.ca_bundle_error.is_empty() => {
                let summary =
                    format!("the caBundle of {name} cannot be used: {}.", hook.ca_bundle_error);
                (Severity::Error, Code::CertUntrusted.as_str(), summary, fill)
            }
            Some(end) if end < now => {
                let summary = format!("the caBundle of {name} expired at {end}.");
                (Severity::Error, Code::CertExpired.as_str(), summary, renew)
            }
            Some(end) if end < now + EXPIRY_NOTICE => {
                let summary = format!("the caBundle of {name} expires at {end}.");
                (Severity::Warning, WarningCode::CertExpiresSoon.as_str(), summary, renew)
            }
            // In files it is usually filled in later, by the server itself.
            None if hook.service.is_some() && self.objects.has_all_services => {
                let summary = format!(
                    "{name} has no caBundle, so only the API server's own roots can vouch for it."
                );
                (Severity::Warning, Code::CertUntrusted.as_str(), summary, fill)
            }
            _ => return None,
        };
        Some(self.finding(severity, code, HookField::CaBundle, [summary, fix.into()]))
    }

    fn deadlock(&self, backend: &Backend) -> Option<Problem> {
        let (hook, spec) = (self.hook, self.spec);
        // The kubelet runs a static pod whatever admission says of its mirror.
        let is_caught = |it: &&Workload| {
            !it.pod.is_static
                && spec.object_selector.iter().all(|term| term.is_met_by(&it.pod.labels))
        };
        let catches_all = match &backend.workloads[..] {
            [] => spec.object_selector.is_empty() && !backend.state.selector.is_empty(),
            workloads => workloads.iter().all(is_caught),
        };
        if hook.fails_open
            || !hook.covers_own_namespace
            || !catches_all
            || !hook_scope::guards_new(hook, "pods")
        {
            return None;
        }
        let namespace = &hook.service.as_ref()?.namespace;
        let unless = match (hook.has_match_conditions, spec.namespace_is_unsure) {
            (true, _) => ", unless its matchConditions exempt them".into(),
            (_, true) => format!(", unless the labels of namespace {namespace} exempt them"),
            _ => String::new(),
        };
        let text = [
            format!(
                "{} fails closed and must admit its own pods{unless}. Once the last of them is \
                 gone, no new one can be made.",
                self.name()
            ),
            format!(
                "add to its namespaceSelector: kubernetes.io/metadata.name NotIn [{namespace}]"
            ),
        ];
        Some(self.finding(
            sure(unless.is_empty()),
            Code::WebhookDeadlock.as_str(),
            HookField::FailurePolicy,
            text,
        ))
    }
}

/// Controllers add some labels that a template does not show.
fn will_have_label(workload: &Workload, key: &str, value: &str) -> bool {
    match (workload.pod.labels.get(key), key) {
        (Some(own), _) => own == value,
        (None, "statefulset.kubernetes.io/pod-name") => {
            value.rsplit_once('-').is_some_and(|(set, _)| set == workload.pod.name)
        }
        (None, "apps.kubernetes.io/pod-index" | "controller-revision-hash") => true,
        (None, _) => key.ends_with("pod-template-hash"),
    }
}
