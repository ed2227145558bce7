//! Leaves out of each item what its reader may not see.

use std::collections::BTreeSet;

use probelight_diagnosis::{cause::Code, mentions, program_text};
use probelight_proto::v1::{event::Detail, *};
use probelight_report::story::Parts as _;
use tonic::Status;

use crate::access::Viewer;

/// What a reader may see, by namespace. `""` stands for what has none.
pub(crate) trait Sight: Sync {
    fn objects(&self, namespace: &str) -> impl Future<Output = Result<bool, Status>> + Send;
    /// Log lines, and the paths and DNS names that a second look saw.
    fn logs(&self, namespace: &str) -> impl Future<Output = bool> + Send;
    /// What probes put out, which Kubernetes shows in its Events.
    fn probe_output(&self, namespace: &str) -> impl Future<Output = bool> + Send;
}

impl Sight for Viewer {
    async fn objects(&self, namespace: &str) -> Result<bool, Status> {
        self.may_list(namespace).await
    }

    async fn logs(&self, namespace: &str) -> bool {
        self.may_read_logs(namespace).await
    }

    async fn probe_output(&self, namespace: &str) -> bool {
        self.may_list_events(namespace).await
    }
}

pub(super) async fn event(sight: &impl Sight, mut event: Event) -> Result<Option<Event>, Status> {
    // A gap says nothing of anyone's workloads, and every reader must know of it.
    if !matches!(event.detail, Some(Detail::Gap(_))) && !sight.objects(&event.namespace).await? {
        return Ok(None);
    }
    match &mut event.detail {
        Some(Detail::Exit(_) | Detail::LogTail(_)) if !sight.logs(&event.namespace).await => {
            event.withhold_program_text();
        }
        Some(Detail::KubernetesEvent(said)) if !sight.probe_output(&event.namespace).await => {
            probelight_facts::withhold_probe_output(&mut said.message);
        }
        _ => {}
    }
    if sight.objects("").await? {
        return Ok(Some(event));
    }
    // The pod of a call is its dialer's, which is rarely in the Service's namespace.
    if let Some(pod) = &event.pod
        && !sight.objects(&pod.namespace).await?
    {
        (event.pod, event.container, event.container_id) = Default::default();
    }
    match &mut event.detail {
        Some(Detail::Dial(dial)) => hide_in_dial(sight, Some(dial)).await?,
        Some(Detail::Recovery(recovery)) => hide_in_dial(sight, recovery.dial.as_mut()).await?,
        Some(Detail::ForeignAnswer(answer)) => {
            hide_in_dial(sight, answer.dial.as_mut()).await?;
            hide_in_listener(sight, answer.answered_by.as_mut()).await?;
        }
        Some(Detail::Exit(exit)) => {
            hide_in_evidence(sight, exit.evidence.as_mut()).await?;
            hide_in_look(sight, exit.look.as_mut()).await?;
            keep_visible(sight, &mut exit.unresolved).await?;
        }
        Some(Detail::LogTail(tail)) => {
            hide_in_look(sight, tail.look.as_mut()).await?;
            hide_in_peer(sight, tail.awaited.as_mut()).await?;
            keep_visible(sight, &mut tail.unresolved).await?;
        }
        Some(Detail::ExecFailure(failure)) => {
            hide_in_evidence(sight, failure.evidence.as_mut()).await?
        }
        Some(Detail::PeerReport(report)) => {
            hide_in_evidence(sight, report.evidence.as_mut()).await?;
        }
        Some(Detail::InboundFailure(failure)) => {
            hide_in_evidence(sight, failure.evidence.as_mut()).await?;
        }
        Some(Detail::ListenerChange(change)) => {
            hide_in_listener(sight, change.listener.as_mut()).await?;
        }
        Some(Detail::Summary(summary)) => {
            for counts in &mut summary.dials {
                hide_in_target(sight, counts.target.as_mut()).await?;
            }
        }
        Some(Detail::ServiceState(state)) => keep_visible(sight, &mut state.similar).await?,
        Some(Detail::KubernetesEvent(said)) => _ = hide(sight, &mut said.related).await?,
        // These name nothing outside the event's own namespace.
        Some(
            Detail::CertificateCheck(_)
            | Detail::AgentState(_)
            | Detail::Gap(_)
            | Detail::OomKill(_)
            | Detail::Termination(_)
            | Detail::PodState(_)
            | Detail::WorkloadStatus(_)
            | Detail::ClaimState(_)
            | Detail::Hook(_)
            | Detail::HookCounters(_)
            | Detail::NodeState(_)
            | Detail::NetworkPolicy(_),
        )
        | None => {}
    }
    Ok(Some(event))
}

/// Another namespace's incident is not sent at all; `caused_by` holds its ID and no more.
pub(crate) async fn incident(
    sight: &impl Sight,
    mut incident: Incident,
) -> Result<Option<Incident>, Status> {
    let namespace = &incident.subject.clone().unwrap_or_default().namespace;
    if !sight.objects(namespace).await? {
        return Ok(None);
    }
    if !sight.logs(namespace).await {
        if incident.log.is_some() {
            let note = "Log lines are withheld: you may not read pods/log here.";
            incident.blind_spots.push(note.into());
        }
        program_text::withhold(&mut incident);
    }
    if !incident.kubernetes_said.is_empty() && !sight.probe_output(namespace).await {
        program_text::withhold_probe_output(&mut incident);
    }
    if incident.in_storm && !sight.objects("").await.unwrap_or(false) {
        (incident.merged_into, incident.in_storm) = Default::default();
        let note = "Other workloads fail in the same way, so the cause may lie in what they share.";
        incident.impact.get_or_insert_default().notes.push(note.into());
    }
    if let Some(impact) = &mut incident.impact {
        keep_visible(sight, &mut impact.blocked_workloads).await?;
        keep_visible(sight, &mut impact.empty_services).await?;
    }
    let mut hidden = BTreeSet::new();
    for namespace in mentions::namespaces(&incident) {
        // During an outage a new namespace cannot be reviewed, and the rest is still worth reading.
        if !sight.objects(&namespace).await.unwrap_or(false) {
            hidden.insert(namespace);
        }
    }
    mentions::conceal(&mut incident, &hidden);
    Ok(Some(incident))
}

/// Tells of a cause that the reader may not see what its code means, and whom to ask.
pub(super) async fn outline_cause(sight: &impl Sight, incident: &mut Incident, cause: &Incident) {
    let namespace = &cause.subject().namespace;
    if sight.objects(namespace).await.unwrap_or(false) {
        return;
    }
    let place = if namespace.is_empty() { "the cluster itself" } else { "another namespace" };
    let meaning = Code::parse(&cause.cause().code).unwrap_or_default().meaning();
    incident.hidden_cause = format!("The cause is in {place}. {meaning}");
    if let Some(fix) = incident.fix.as_mut().filter(|fix| fix.summary.contains(&cause.id)) {
        fix.summary = format!("ask whoever runs the cluster about incident {}", cause.id);
    }
}

async fn hide_in_dial(sight: &impl Sight, dial: Option<&mut Dial>) -> Result<(), Status> {
    let Some(dial) = dial else { return Ok(()) };
    hide_in_target(sight, dial.target.as_mut()).await?;
    hide_in_evidence(sight, dial.evidence.as_mut()).await
}

async fn hide_in_target(sight: &impl Sight, target: Option<&mut CallTarget>) -> Result<(), Status> {
    if let Some(target) = target
        && hide(sight, &mut target.backend_pod).await?
    {
        target.backend_pod_uid.clear();
    }
    Ok(())
}

async fn hide_in_evidence(
    sight: &impl Sight,
    evidence: Option<&mut NodeEvidence>,
) -> Result<(), Status> {
    let Some(evidence) = evidence else { return Ok(()) };
    for listener in &mut evidence.listeners {
        hide_in_listener(sight, Some(listener)).await?;
    }
    for failure in &mut evidence.outbound {
        hide(sight, &mut failure.service).await?;
        hide(sight, &mut failure.workload).await?;
    }
    for peer in evidence.peers_mut().collect::<Vec<_>>() {
        hide_in_peer(sight, Some(peer)).await?;
    }
    Ok(())
}

async fn hide_in_peer(sight: &impl Sight, peer: Option<&mut Peer>) -> Result<(), Status> {
    let Some(peer) = peer else { return Ok(()) };
    hide(sight, &mut peer.service).await?;
    hide(sight, &mut peer.workload).await.map(drop)
}

async fn hide_in_look(sight: &impl Sight, look: Option<&mut Look>) -> Result<(), Status> {
    let Some(look) = look else { return Ok(()) };
    for call in &mut look.calls {
        if let Some(holder) = &mut call.holder
            && hide(sight, &mut holder.pod).await?
        {
            call.holder = None;
        }
    }
    for peer in look.peers_mut().collect::<Vec<_>>() {
        hide_in_peer(sight, Some(peer)).await?;
    }
    for lookup in &mut look.lookups {
        keep_visible(sight, &mut lookup.similar).await?;
    }
    Ok(())
}

async fn hide_in_listener(
    sight: &impl Sight,
    listener: Option<&mut Listener>,
) -> Result<(), Status> {
    if let Some(listener) = listener
        && hide(sight, &mut listener.pod).await?
    {
        (listener.container, listener.container_id, listener.process) = Default::default();
    }
    Ok(())
}

/// Says whether there was something to hide.
async fn hide(sight: &impl Sight, object: &mut Option<ObjectRef>) -> Result<bool, Status> {
    match object {
        Some(named) if !sight.objects(&named.namespace).await? => Ok(object.take().is_some()),
        _ => Ok(false),
    }
}

async fn keep_visible(sight: &impl Sight, objects: &mut Vec<ObjectRef>) -> Result<(), Status> {
    for object in std::mem::take(objects) {
        if sight.objects(&object.namespace).await? {
            objects.push(object);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use probelight_report::export::{Item, Reader};
    use serde_json::{Value, from_value, json};

    use super::*;

    /// May list pods in `shop`, and read no logs.
    struct Tenant;

    impl Sight for Tenant {
        async fn objects(&self, namespace: &str) -> Result<bool, Status> {
            Ok(namespace == "shop")
        }

        async fn logs(&self, _: &str) -> bool {
            false
        }

        async fn probe_output(&self, _: &str) -> bool {
            false
        }
    }

    async fn shown(json: Value) -> Option<String> {
        let shown = event(&Tenant, from_value(json).unwrap()).await.unwrap();
        shown.map(|event| serde_json::to_string(&event).unwrap())
    }

    #[tokio::test]
    async fn a_tenant_sees_its_own_events_and_gaps_with_no_name_from_elsewhere() {
        assert_eq!(shown(json!({"namespace": "bank", "dial": {}})).await, None);
        assert_eq!(shown(json!({"node": "a", "nodeState": {}})).await, None);
        assert!(shown(json!({"node": "a", "gap": {}})).await.is_some());

        let theirs = json!({"namespace": "bank", "name": "private"});
        let evidence = json!({"outbound": [{"service": theirs, "workload": theirs}], "lastPeer": {"service": theirs, "workload": theirs}, "waits": [{"peer": {"service": theirs}}], "replies": [{"peer": {"workload": theirs}}]});
        for event in [
            json!({"namespace": "shop", "pod": theirs, "container": "private", "dial": {}}),
            json!({"namespace": "shop", "exit": {"logLines": ["private"], "evidence": evidence}}),
            json!({"namespace": "shop", "execFailure": {"evidence": evidence}}),
            json!({"namespace": "shop", "peerReport": {"evidence": evidence}}),
            json!({"namespace": "shop", "logTail": {"look": {"lookups": [{"similar": [theirs]}]}, "awaited": {"service": theirs}}}),
            json!({"namespace": "shop", "serviceState": {"similar": [theirs]}}),
            json!({"namespace": "shop", "summary": {"dials": [{"target": {"backendPod": theirs}}]}}),
            json!({"namespace": "shop", "listenerChange": {"listener": {"pod": theirs}}}),
            json!({"namespace": "shop", "exit": {"look": {
                "calls": [{"holder": {"pod": theirs, "process": "private"}}],
                "lookups": [{"resolver": {"service": theirs}, "similar": [theirs]}],
            }}}),
            json!({"namespace": "shop", "foreignAnswer": {"answeredBy": {"pod": theirs, "process": "private"}}}),
        ] {
            let shown = shown(event).await.unwrap();
            assert!(!shown.contains("private"), "{shown}");
        }
    }

    #[tokio::test]
    async fn a_tenant_reads_no_name_from_elsewhere_in_a_sentence_or_a_command() {
        let json = json!({"subject": {"namespace": "shop"},
            "mentions": {"objects": [{"kind": "Service", "namespace": "bank", "name": "db"}]},
            "cause": {"summary": "Service shop/db does not exist. Did you mean Service bank/db?"},
            "fix": {"summary": "if you meant Service bank/db, name it", "command": ["bank"]}});
        let shown = incident(&Tenant, from_value(json).unwrap()).await.unwrap().unwrap();
        assert!(!format!("{shown:?}").contains("bank"), "{shown:?}");
        assert_eq!(
            shown.cause.unwrap().summary,
            "Service shop/db does not exist. Did you mean a Service in another namespace?"
        );
    }

    #[tokio::test]
    async fn an_incident_that_the_first_release_stored_is_redacted_too() {
        let export = include_str!("../../../testing/released/6e16b43/export.jsonl");
        let mut items = Reader::new(export.as_bytes()).unwrap().map(Result::unwrap);
        let stored = items.find_map(|item| match item {
            Item::Incident(stored) if format!("{stored:?}").contains("Service bank/") => {
                Some(*stored)
            }
            _ => None,
        });
        let shown = incident(&Tenant, stored.unwrap()).await.unwrap().unwrap();
        assert!(!format!("{shown:?}").contains("bank"), "{shown:?}");
    }

    #[tokio::test]
    async fn what_the_second_release_stored_of_a_program_is_withheld_too() {
        let export = include_str!("../../../testing/released/9b4c468/export.jsonl");
        for words in ["prices.json", "queue is stuck", "out of widgets"] {
            let items = Reader::new(export.as_bytes()).unwrap().map(Result::unwrap);
            let holding: Vec<_> = items
                .filter(|item| match item {
                    Item::Incident(stored) => json!(stored).to_string().contains(words),
                    Item::Event(stored) => json!(stored).to_string().contains(words),
                })
                .collect();
            assert!(holding.len() > 1, "an incident and its events hold {words}");
            for item in holding {
                let seen = match item {
                    Item::Incident(stored) => {
                        json!(incident(&Tenant, *stored).await.unwrap().unwrap())
                    }
                    Item::Event(stored) => json!(event(&Tenant, *stored).await.unwrap().unwrap()),
                };
                let seen = seen.to_string();
                assert!(!seen.contains(words), "{seen}");
            }
        }
    }

    #[tokio::test]
    async fn a_tenants_incident_stands_by_itself_in_a_storm_that_it_may_not_see() {
        let json = json!({"subject": {"namespace": "shop"}, "mergedInto": "abc", "inStorm": true});
        let shown = incident(&Tenant, from_value(json).unwrap()).await.unwrap().unwrap();
        assert_eq!((&*shown.merged_into, shown.in_storm), ("", false));
        assert!(shown.impact.unwrap().notes[0].starts_with("Other workloads"));
    }

    #[tokio::test]
    async fn a_cause_elsewhere_is_outlined_with_no_name() {
        for (namespace, outline) in [
            ("shop", ""),
            ("bank", "The cause is in another namespace. The kubelet evicted the pod."),
            ("", "The cause is in the cluster itself. The kubelet evicted the pod."),
        ] {
            let cause = json!({"id": "abc", "subject": {"namespace": namespace}, "cause": {"code": "evicted"}});
            let mut own = from_value(json!({"fix": {"summary": "see incident abc"}})).unwrap();
            outline_cause(&Tenant, &mut own, &from_value(cause).unwrap()).await;
            assert_eq!(own.hidden_cause, outline);
            assert_eq!(own.fix.unwrap().summary.starts_with("see"), outline.is_empty());
        }
    }

    #[tokio::test]
    async fn a_tenant_sees_a_cause_elsewhere_by_its_id_only() {
        let in_namespace = |namespace| {
            let json = json!({"subject": {"namespace": namespace}, "causedBy": "abc", "log": {"keyLine": "x"},
                "impact": {"blockedWorkloads": [{"namespace": "bank"}, {"namespace": "shop"}]}});
            incident(&Tenant, from_value(json).unwrap())
        };
        assert_eq!(in_namespace("bank").await.unwrap(), None);
        let own = in_namespace("shop").await.unwrap().unwrap();
        assert_eq!((&*own.caused_by, own.log), ("abc", None));
        assert_eq!(own.impact.unwrap().blocked_workloads.len(), 1);
    }
}
