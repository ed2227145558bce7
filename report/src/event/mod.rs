//! Any event in one line.

mod cluster;
mod node;

pub use cluster::{claim_state, pod_state, service_state, workload_status};
pub use node::traced;
use probelight_proto::v1::{Event, Gap, GapReason, event::Detail};

use crate::{safe, words};

/// One terminal-safe line: the time in UTC, the kind, what it is about, and what happened.
pub fn line(event: &Event) -> String {
    let time = event.at().to_jiff().strftime("%b %d %H:%M:%S%.3f");
    safe::plain(&format!("{time}  {:<11} {}: {}", label(event), about(event), describe(event)))
}

/// A short word for its kind, for a column.
fn label(event: &Event) -> &'static str {
    match event.kind() {
        "dial" => "failure",
        "foreign_answer" => "foreign",
        "oom_kill" => "oom",
        "log_tail" => "log",
        "exec_failure" => "exec",
        "peer_report" => "peers",
        "listener_change" => "listener",
        "inbound_failure" => "inbound",
        "certificate_check" => "certificate",
        "agent_state" => "agent",
        "pod_state" => "pod",
        "kubernetes_event" => "kubernetes",
        "service_state" => "service",
        "hook_counters" => "counters",
        "node_state" => "node",
        "network_policy" => "policy",
        "workload_status" => "workload",
        "claim_state" => "claim",
        kind => kind,
    }
}

/// What an event is about, such as "shop/cart-1/app". Not escaped.
pub fn about(event: &Event) -> String {
    let object = match &event.detail {
        Some(Detail::KubernetesEvent(said)) if event.pod.is_none() => said.object.as_ref(),
        Some(Detail::NetworkPolicy(_) | Detail::WorkloadStatus(_) | Detail::ClaimState(_)) => {
            event.object()
        }
        Some(Detail::InboundFailure(_) | Detail::CertificateCheck(_)) => None,
        Some(Detail::Hook(hook)) if hook.service.is_none() => return hook.name.clone(),
        Some(Detail::HookCounters(calls)) if calls.service.is_none() => {
            return calls.webhook.clone();
        }
        _ => event.service(),
    };
    let url_host = event.call_target().map_or("", |target| &target.url_host);
    match (object, &event.pod) {
        (Some(object), _) => words::object(object),
        _ if !url_host.is_empty() => url_host.into(),
        (None, Some(pod)) if event.container.is_empty() => {
            words::qualified(&pod.namespace, &pod.name)
        }
        (None, Some(pod)) => format!("{}/{}/{}", pod.namespace, pod.name, event.container),
        (None, None) if event.node.is_empty() => "cluster".into(),
        (None, None) => format!("node {}", event.node),
    }
}

/// What happened, without the time or what it happened to. Not escaped, and free of log text.
pub fn describe(event: &Event) -> String {
    match &event.detail {
        Some(Detail::Dial(dial)) => node::failure(dial),
        Some(Detail::Recovery(recovery)) => node::recovery(recovery),
        Some(Detail::ForeignAnswer(answer)) => node::foreign_answer(answer),
        Some(Detail::Summary(summary)) => node::summary(summary, event.container_spec()),
        Some(Detail::Exit(exit)) => node::exit(exit),
        Some(Detail::OomKill(kill)) => node::oom_kill(kill),
        Some(Detail::LogTail(tail)) => {
            let why = match (&tail.look, &tail.service) {
                (Some(_), _) => "keeps failing a probe",
                (_, Some(_)) => "serves a hook whose calls fail",
                _ if tail.is_suspect => "is a peer of workloads that fail",
                _ => "is not ready",
            };
            format!("{why}; {} kept", words::count(tail.lines.len(), "log line"))
        }
        Some(Detail::ExecFailure(failure)) => format!(
            "a command, perhaps its probe, ended with code {} after {}",
            failure.exit_code,
            failure.elapsed.unwrap_or_default()
        ),
        Some(Detail::PeerReport(report)) => node::peer_report(report),
        Some(Detail::ListenerChange(change)) => node::listener_change(change),
        Some(Detail::InboundFailure(failure)) => node::inbound_failure(failure),
        Some(Detail::CertificateCheck(check)) => node::certificate_check(check),
        Some(Detail::AgentState(state)) => node::agent_state(state),
        Some(Detail::Gap(lost)) => gap(event, lost),
        Some(Detail::Termination(end)) => cluster::termination(end),
        Some(Detail::PodState(state)) => pod_state(state),
        Some(Detail::KubernetesEvent(said)) => format!("{}: {}", said.reason, said.message),
        Some(Detail::ServiceState(state)) => service_state(state),
        Some(Detail::Hook(hook)) => cluster::hook(hook),
        Some(Detail::HookCounters(counters)) => cluster::hook_counters(counters),
        Some(Detail::NodeState(state)) => cluster::node_state(state),
        Some(Detail::NetworkPolicy(state)) if state.deleted => "deleted".into(),
        Some(Detail::NetworkPolicy(_)) => "restricts ingress to the pods that it selects".into(),
        Some(Detail::WorkloadStatus(status)) => workload_status(status),
        Some(Detail::ClaimState(state)) => claim_state(state),
        None => "a kind of event that this release does not know".into(),
    }
}

fn gap(event: &Event, gap: &Gap) -> String {
    let mut text = String::from(match gap.reason() {
        GapReason::KernelFull => "the kernel's buffer was full",
        GapReason::AgentDown => "the agent was not running",
        GapReason::SpoolFull => "the agent's spool was full",
        GapReason::SpoolDamaged => "the agent's spool was damaged",
        GapReason::WatchDown => "the API server was not being watched",
        GapReason::Retention => "retention removed data",
        GapReason::StoreDamaged => "the database lost history",
        GapReason::Rejected => "the aggregator refused events",
        GapReason::NotWatched => "nothing was watching",
        GapReason::Unspecified => "something was missed",
    });
    let says_no_more = gap.detail.trim_end_matches('.').eq_ignore_ascii_case(&text);
    if let Some(since) = gap.since.filter(|since| *since < event.at()) {
        text += &format!(" for {}", event.at() - since);
    }
    if gap.lost > 0 {
        text += &format!("; {} lost", gap.lost);
    }
    if !gap.detail.is_empty() && !says_no_more {
        text += &format!(" ({})", gap.detail);
    }
    text
}
