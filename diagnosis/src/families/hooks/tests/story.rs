//! Builds the events of one outage. Times are seconds.

pub(crate) use probelight_proto::{
    Duration, Timestamp,
    v1::{event::Detail, *},
};

pub(crate) use crate::families::tests::code;

pub(crate) const NAMESPACE: &str = "system";
pub(crate) const WEBHOOK: &str = "policy.example.io";

pub(crate) fn time(seconds: i64) -> Timestamp {
    Timestamp::from_secs(1_800_000_000 + seconds)
}

pub(crate) fn service(name: &str) -> ObjectRef {
    ObjectRef::new("Service", NAMESPACE, name)
}

pub(crate) fn deployment(name: &str) -> ObjectRef {
    ObjectRef::new("Deployment", NAMESPACE, name)
}

pub(crate) fn address(number: u8) -> String {
    format!("10.244.2.{number}")
}

pub(crate) fn pod(app: &str, number: u8) -> Pod {
    Pod {
        uid: format!("uid-{number}"),
        namespace: NAMESPACE.into(),
        name: format!("{app}-{number}"),
        node: "worker".into(),
        owner: Some(deployment(app)),
        labels: [("app".into(), app.into())].into(),
        addresses: vec![address(number)],
        created: Some(time(0)),
        restart_policy: "Always".into(),
        containers: vec![Container {
            name: "app".into(),
            image: "policy:1".into(),
            ..Default::default()
        }],
        ..Default::default()
    }
}

pub(crate) fn endpoint(app: &str, number: u8) -> Endpoint {
    let Pod { uid, name, node, owner, .. } = pod(app, number);
    let ports = [(String::new(), 8443)].into();
    Endpoint {
        address: address(number),
        ports,
        ready: true,
        pod: name,
        pod_uid: uid,
        node,
        owner,
        ..Default::default()
    }
}

/// A Service with these endpoints, in front of the Deployment of its name.
pub(crate) fn state(name: &str, endpoints: Vec<Endpoint>) -> ServiceState {
    ServiceState {
        service: Some(service(name)),
        exists: true,
        r#type: "ClusterIP".into(),
        cluster_addresses: vec!["10.96.0.9".into()],
        ports: vec![ServicePort { port: 443, target_port: "8443".into(), ..Default::default() }],
        selector: [("app".into(), name.into())].into(),
        endpoints,
        workloads: vec![WorkloadState {
            workload: Some(deployment(name)),
            replicas: Some(1),
            ..Default::default()
        }],
        ..Default::default()
    }
}

/// A validating webhook on the creation of pods.
pub(crate) fn webhook(name: &str) -> Hook {
    let one = |value: &str| vec![value.to_owned()];
    Hook {
        kind: HookKind::Validating.into(),
        name: format!("{name}.example.io"),
        configuration: Some(ObjectRef::new("ValidatingWebhookConfiguration", "", name)),
        service: Some(service(name)),
        port: 443,
        timeout_seconds: 10,
        rules: vec![HookRule {
            operations: one("CREATE"),
            groups: one(""),
            resources: one("pods"),
            ..Default::default()
        }],
        ..Default::default()
    }
}

/// A dial from the API server that went to the pod of this number; 0 for none.
pub(crate) fn call(to: u8, stage: Stage, outcome: Outcome) -> Dial {
    let target = CallTarget {
        service: Some(service("policy")),
        service_port: 443,
        webhooks: vec![WEBHOOK.into()],
        backend_address: if to == 0 { String::new() } else { address(to) },
        backend_port: 8443,
        ..Default::default()
    };
    Dial {
        dialer: Dialer::ApiServer.into(),
        stage: stage.into(),
        outcome: outcome.into(),
        address: "10.96.0.9".into(),
        port: 443,
        count: 1,
        target: Some(target),
        ..Default::default()
    }
}

pub(crate) fn rejected_locally() -> Dial {
    Dial { refusal: Refusal::LocalReject.into(), ..call(0, Stage::Connect, Outcome::Refused) }
}

pub(crate) fn listening_on(ports: &[u32]) -> NodeEvidence {
    let listener = |&port| Listener { address: "0.0.0.0".into(), port, ..Default::default() };
    NodeEvidence {
        listeners_known: true,
        listeners: ports.iter().map(listener).collect(),
        ..Default::default()
    }
}

pub(crate) fn good_certificate() -> CertificateCheck {
    let served = Certificate {
        issuer: "CN=ca".into(),
        not_after: Some(time(9_000_000)),
        ..Default::default()
    };
    CertificateCheck {
        result: HandshakeResult::Served.into(),
        served: Some(served),
        ..Default::default()
    }
}

#[derive(Clone, Default)]
pub(crate) struct Story(pub(crate) Vec<Event>);

impl Story {
    /// Webhook `policy` with one ready pod, number 1.
    pub(crate) fn healthy() -> Self {
        Self::default().hook(0, webhook("policy")).endpoints(0, vec![endpoint("policy", 1)])
    }

    pub(crate) fn add(mut self, at: i64, pod: Option<Pod>, detail: Detail) -> Self {
        let node = pod.as_ref().map_or("cp", |pod| &pod.node).into();
        let id = format!("event-{}", self.0.len());
        self.0.push(Event {
            id,
            time: Some(time(at)),
            node,
            pod,
            detail: Some(detail),
            ..Default::default()
        });
        self
    }

    pub(crate) fn hook(self, at: i64, hook: Hook) -> Self {
        self.add(at, None, Detail::Hook(hook))
    }

    pub(crate) fn service(self, at: i64, state: ServiceState) -> Self {
        self.add(at, None, Detail::ServiceState(state))
    }

    pub(crate) fn endpoints(self, at: i64, endpoints: Vec<Endpoint>) -> Self {
        self.service(at, state("policy", endpoints))
    }

    pub(crate) fn dial(self, at: i64, dial: Dial) -> Self {
        self.add(at, None, Detail::Dial(dial))
    }

    /// The same dial, as the node of pod 1 saw it.
    pub(crate) fn received(self, at: i64, dial: Dial) -> Self {
        let dial = Dial { dialer: Dialer::Peer.into(), address: address(1), port: 8443, ..dial };
        self.add(at, Some(pod("policy", 1)), Detail::Dial(dial))
    }

    /// A refusal as both ends see it, by a pod that listens on these ports.
    pub(crate) fn refused_by(self, at: i64, pod: Pod, ports: &[u32]) -> Self {
        let mut dial = call(0, Stage::Connect, Outcome::Refused);
        dial.target.as_mut().unwrap().backend_address.clone_from(&pod.addresses[0]);
        let failure = InboundFailure {
            address: pod.addresses[0].clone(),
            port: 8443,
            count: 1,
            refused: true,
            evidence: Some(listening_on(ports)),
            service: Some(service("policy")),
            ..Default::default()
        };
        self.dial(at, dial).add(at, Some(pod), Detail::InboundFailure(failure))
    }

    pub(crate) fn success(self, at: i64) -> Self {
        let dial = Some(call(1, Stage::Reply, Outcome::Ok));
        self.add(at, None, Detail::Recovery(Recovery { dial, ..Default::default() }))
    }

    pub(crate) fn check(self, at: i64, pod: Pod, check: CertificateCheck) -> Self {
        let check = CertificateCheck {
            service: Some(service("policy")),
            address: pod.addresses[0].clone(),
            port: 8443,
            ..check
        };
        self.add(at, Some(pod), Detail::CertificateCheck(check))
    }

    /// The API server counted two failed calls in the last ten seconds, each of this length.
    pub(crate) fn counted(self, at: i64, seconds_each: i64) -> Self {
        let counters = HookCounters {
            webhook: WEBHOOK.into(),
            service: Some(service("policy")),
            calls: 2,
            blocked: [("CREATE".into(), 2)].into(),
            since: Some(time(at - 10)),
            time_spent: Some(Duration::from_secs(2 * seconds_each)),
            ..Default::default()
        };
        self.add(at, None, Detail::HookCounters(counters))
    }

    pub(crate) fn failed_create(self, at: i64, workload: &str, by: &str, error: &str) -> Self {
        let said = KubernetesEvent {
            object: Some(deployment(workload)),
            reason: "FailedCreate".into(),
            message: format!("failed calling webhook \"{by}.example.io\": {error}"),
            webhook: format!("{by}.example.io"),
            in_status: true,
            ..Default::default()
        };
        self.add(at, None, Detail::KubernetesEvent(said))
    }

    /// The container ends by itself with this log line, and is restarted.
    pub(crate) fn crash(self, at: i64, pod: Pod, line: &str) -> Self {
        self.crash_with(at, pod, line, listening_on(&[]))
    }

    pub(crate) fn crash_with(self, at: i64, pod: Pod, line: &str, evidence: NodeEvidence) -> Self {
        let lifetime = Some(Duration::from_secs(1));
        let exit = Exit {
            exit_code: 1,
            lifetime,
            signals_traced: true,
            log_lines: vec![line.into()],
            recent_log_lines: Some(1),
            evidence: Some(evidence),
            ..Default::default()
        };
        let ended = Termination {
            exit_code: 1,
            reason: "Error".into(),
            lifetime,
            restarts: true,
            ..Default::default()
        };
        let instance = format!("{}-{at}", pod.name);
        let mut story = self.add(at, Some(pod.clone()), Detail::Exit(exit)).add(
            at,
            Some(pod),
            Detail::Termination(ended),
        );
        for event in story.0.iter_mut().rev().take(2) {
            (event.container, event.container_id) = ("app".into(), instance.clone());
        }
        story
    }

    pub(crate) fn incidents(&self, now: i64) -> Vec<Incident> {
        crate::diagnose(&self.0, [], time(now))
    }

    pub(crate) fn codes(&self, now: i64) -> Vec<String> {
        self.incidents(now).iter().map(|incident| code(incident).into()).collect()
    }

    /// The one incident with this cause. Its own events must give that cause again.
    #[track_caller]
    pub(crate) fn the(&self, cause: &str, now: i64) -> Incident {
        let mut all = self.incidents(now);
        let cited: Vec<_> = self
            .0
            .iter()
            .filter(|event| all.iter().any(|i| i.event_ids.contains(&event.id)))
            .collect();
        let again = crate::diagnose(cited, [], time(now));
        assert!(
            again.iter().any(|incident| code(incident) == cause),
            "its events give {again:#?}\nall: {all:#?}"
        );
        all.retain(|incident| code(incident) == cause);
        assert_eq!(all.len(), 1, "{all:#?}");
        all.remove(0)
    }

    /// The same, and there is no other incident.
    #[track_caller]
    pub(crate) fn only(&self, cause: &str, now: i64) -> Incident {
        assert_eq!(self.codes(now), [cause], "{:#?}", self.incidents(now));
        self.the(cause, now)
    }
}

#[track_caller]
pub(crate) fn assert_says(incident: &Incident, words: &str) {
    let text = format!("{incident:?}").replace('\\', "");
    assert!(text.contains(words), "{words:?} is not in {incident:#?}");
}
