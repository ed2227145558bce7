//! A volume or the sandbox cannot be set up. The pod's status says only "ContainerCreating", as during a
//! long pull, so Events alone show it.

use super::{PodWait, Said, Verdict, began, between, missing_object};
use crate::{claims, prelude::*};

/// The steps that the kubelet takes for a pod as a whole, before any of its containers.
const SANDBOX_REASONS: [&str; 4] = [
    "FailedCreatePodSandBox",
    "FailedCreatePodContainer",
    "FailedPrepareDynamicResources",
    "NetworkNotReady",
];

pub(super) fn explain(wait: &PodWait, has_run: bool) -> Option<Verdict> {
    // Once a pod has run, a mount that fails is only a refresh of its files.
    let is_sandbox = |said: &Said| SANDBOX_REASONS.contains(&&*said.what.1.reason);
    let is_failure = |said: &Said| said.what.1.reason != "SuccessfulAttachVolume";
    let all = wait.said.iter().copied().filter(|said| {
        let reason = &said.what.1.reason;
        is_sandbox(said) || !has_run && (reason.ends_with("Volume") || reason == "FailedMount")
    });
    let last = all.clone().next_back().filter(|said| is_failure(said))?;
    let alike: Vec<_> =
        all.filter(|said| is_sandbox(said) == is_sandbox(last) && is_failure(said)).collect();
    let first = alike.iter().map(|it| began(it)).min()?;
    let since = if wait.is_first_known { first } else { first.max(wait.run[0].at) };
    // The kubelet also sums up, every two minutes, that it has waited for volumes.
    let telling = alike
        .iter()
        .copied()
        .rfind(|it| !it.what.1.message.contains("Unable to attach or mount"))
        .unwrap_or(last);
    let words = &telling.what.1.message;
    let mut finding = if is_sandbox(last) { sandbox(wait, words) } else { volume(wait, telling) };
    add_tiny_memory_limit(&mut finding, wait.pod);
    let is_attachment = finding.reason == Some(Reason::NotAttached);
    // A new node takes pods before its network plugin runs.
    let patience =
        if last.what.1.reason == "NetworkNotReady" { times::SLOW_START } else { times::INSTALL };
    let repeat = alike.iter().find(|it| it.at >= since + patience);
    let may_wait_for_claim = finding.reason == Some(Reason::ClaimUnbound);
    let finding = finding.resting_on([&alike[0].id, &telling.id, &last.id]);
    let verdict =
        Verdict { may_wait_for_claim, ..Verdict::after(times::SLOW_START, since, finding, words) };
    Some(if is_attachment {
        verdict
    } else {
        Verdict { believed_at: repeat.map(|_| since + patience), ..verdict }
    })
}

/// A pod's volumes in memory are no larger than its limit, and its sandbox counts against that too.
fn add_tiny_memory_limit(finding: &mut Finding, pod: &Pod) {
    let is_tiny = |it: &&Container| (1..1 << 20).contains(&it.memory_limit_bytes);
    if let Some(container) =
        pod.containers.iter().find(is_tiny).filter(|_| finding.reason.is_none())
    {
        let (place, limit) = (patch::place(pod, &container.name), container.memory_limit_bytes);
        finding.reason = Some(Reason::SettingRefused);
        finding.remark(format!(
            "The memory limit of {place} is {}, in which no pod can start.",
            count(limit, "byte")
        ));
        let units = match limit % 1024 {
            0 => "",
            _ => "; with no unit it counts bytes, and with m thousandths of one",
        };
        finding.fix = Some(remedy(format!("raise the memory limit of {place} to many Mi{units}")));
    }
}

fn volume(wait: &PodWait, said: &Said) -> Finding {
    let (words, owner, node) = (&said.what.1.message, wait.owner(), &wait.pod.node);
    let name = between(words, "for volume \"", "\"")
        .or(words.split_once(" has volumeMode ").and_then(|(start, _)| start.rsplit(' ').next()));
    let mount =
        wait.pod.containers.iter().flat_map(|it| &it.mounts).find(|it| Some(&*it.volume) == name);
    let source = mount.map_or("", |mount| &mount.source);
    let key = words
        .split_once("references non-existent ")
        .and_then(|(_, rest)| rest.split_once(" key: "));
    let (reason, why, fix) = if let Some((reason, what, todo)) =
        missing_object(words, &wait.pod.namespace)
    {
        (Some(reason), format!("is made from {what}"), remedy(format!("{todo} in {owner}")))
    } else if let Some((kind, key)) = key {
        let kind = if kind == "secret" { "Secret" } else { "ConfigMap" };
        let from =
            if source.is_empty() { format!("a {kind}") } else { format!("{kind} \"{source}\"") };
        (
            Some(Reason::KeyMissing),
            format!("lists key \"{key}\", which {from} does not have"),
            remedy(format!("add that key, or correct the volume's items in {owner}")),
        )
    } else if words.contains("hostPath type check failed") {
        let kind = words.rsplit_once(" is not a ").map_or("file of its type", |(_, kind)| kind);
        (
            Some(Reason::FileMissing),
            format!("is {source} of node {node}, which is missing there or is not a {kind}"),
            remedy(format!(
                "correct the hostPath of {owner}, or make {source} a {kind} on node {node}"
            )),
        )
    } else if let Some(path) = between(words, " : path \"", "\" does not exist") {
        (
            Some(Reason::FileMissing),
            format!("is a local PersistentVolume at {path}, which does not exist on node {node}"),
            remedy(format!(
                "make {path} on node {node}, or make the PersistentVolume again with the right path and node"
            )),
        )
    } else if let Some(driver) = between(words, "driver name ", " not found") {
        (
            None,
            format!("needs the CSI driver {driver}, which does not run on node {node}"),
            remedy("install that driver, or correct its name"),
        )
    } else if let Some(claim) = between(words, "error processing PVC ", ": PVC is not bound") {
        return unbound_claim(wait, claim.rsplit('/').next().unwrap_or(claim), said.at);
    } else if let Some(mode) = between(words, " has volumeMode ", ", but is specified in ") {
        let (listed, fits) = match mode {
            "Block" => ("volumeMounts", "volumeDevices"),
            _ => ("volumeDevices", "volumeMounts"),
        };
        (
            Some(Reason::SettingRefused),
            format!("is listed under {listed}, but its claim has volumeMode {mode}"),
            remedy(format!(
                "list it under {fits} in {owner}, or make the claim again with the other volumeMode"
            )),
        )
    } else if words.contains("Multi-Attach") {
        (
            Some(Reason::NotAttached),
            "is attached to another node, and may be on one only".into(),
            remedy(format!(
                "end the pod that holds it; if that is an older pod of {owner}, use the strategy Recreate"
            )),
        )
    } else if said.what.1.reason == "FailedAttachVolume" {
        (
            Some(Reason::NotAttached),
            format!("cannot be attached to node {node}"),
            next_step("read the log of its CSI driver's controller"),
        )
    } else {
        (
            None,
            format!("cannot be mounted on node {node}{}", words::saying("the kubelet", words)),
            next_step("mend what the kubelet names"),
        )
    };
    let volume = name.map_or("A volume".into(), |name| format!("Volume \"{name}\""));
    Finding {
        reason,
        ..Finding::observed(Code::VolumeUnavailable, format!("{volume} {why}.")).fix(fix)
    }
}

/// The scheduler places no pod whose claim is not bound, unless it has bound that itself.
fn unbound_claim(wait: &PodWait, name: &str, said_at: Timestamp) -> Finding {
    let claim = ObjectRef::new("PersistentVolumeClaim", &wait.pod.namespace, name);
    let state = wait.facts.workloads.unbound_claim(&claim, (said_at, wait.until));
    let (why, fix) = match state.map(|state| &state.what) {
        Some(state) if state.phase == "Pending" && state.finalizers.is_empty() => (
            "is not bound. The scheduler would have waited for that, so the pod has passed it by, as with nodeName".into(),
            next_step(format!(
                "if {} sets nodeName, use a nodeSelector instead: under WaitForFirstConsumer only the scheduler gets a claim bound, and otherwise it says what the claim lacks",
                wait.owner()
            )),
        ),
        Some(state) => {
            let claims::Unbound { why, fix, .. } = claims::explain(state, &[]);
            (why, fix)
        }
        None => ("is not bound".into(), next_step("read why with kubectl describe pvc")),
    };
    let summary = format!("The pod needs PersistentVolumeClaim \"{name}\", which {why}.");
    let finding = Finding::observed(Code::VolumeUnavailable, summary).because(Reason::ClaimUnbound);
    finding.fix(fix).resting_on(state.map(|state| &state.id))
}

fn sandbox(wait: &PodWait, words: &str) -> Finding {
    let (node, has) = (&wait.pod.node, |any: &[&str]| any.iter().any(|it| words.contains(it)));
    let (reason, why, fix) = if let Some(handler) = between(words, "no runtime for \"", "\"")
        .or(between(words, "failed to find runtime handler ", " from "))
    {
        (
            Some(Reason::SettingRefused),
            format!(
                ": its RuntimeClass names the handler \"{handler}\", which the container runtime there does not have"
            ),
            remedy(format!(
                "set that runtime up on node {node}, or give the RuntimeClass a node selector for the nodes that have it"
            )),
        )
    } else if let Some(name) = between(words, ", FQDN ", " is too long") {
        (
            Some(Reason::SettingRefused),
            format!(
                ": it sets setHostnameAsFQDN, and its name {name} is longer than the 64 characters that Linux allows"
            ),
            remedy(format!(
                "remove setHostnameAsFQDN from {}, or shorten the pod's name or its subdomain",
                wait.owner()
            )),
        )
    } else if let Some((file, error)) =
        words.split_once(" /proc/sys/").and_then(|(_, it)| it.split_once(": "))
    {
        (
            Some(Reason::SettingRefused),
            format!(
                ": the kernel does not take its sysctl {} ({})",
                file.replace('/', "."),
                error.trim_end_matches(": unknown")
            ),
            remedy(format!(
                "correct or remove that sysctl in the securityContext of {}",
                wait.owner()
            )),
        )
    } else if has(&["prepare dynamic resources"]) {
        (
            Some(Reason::DevicesUnavailable),
            ": the devices that it claims cannot be prepared".into(),
            next_step(format!("check that their driver runs on node {node}, and read its log")),
        )
    } else if has(&["does not support user namespaces"]) {
        (
            Some(Reason::SettingRefused),
            ": it sets hostUsers: false, and the container runtime there has no user namespaces"
                .into(),
            remedy(format!(
                "remove hostUsers from {}, or upgrade the runtime on node {node}",
                wait.owner()
            )),
        )
    } else if has(&[
        "no IP addresses available",
        "failed to assign an IP",
        "No more IPs",
        "range is full",
    ]) {
        (
            Some(Reason::NetworkSetup),
            ": the network plugin has no address left for it".into(),
            remedy(format!("free or add pod addresses for node {node}")),
        )
    } else if has(&[
        "setup network",
        "set up sandbox container",
        "pod network sandbox",
        "No CNI configuration file",
        "network is not ready",
    ]) {
        (
            Some(Reason::NetworkSetup),
            ": the network plugin fails".into(),
            next_step(format!("look at the network plugin's pod and configuration on node {node}")),
        )
    } else {
        (
            None,
            words::saying("the kubelet", words),
            next_step(format!(
                "mend what the kubelet names, and read the container runtime's journal on node {node}"
            )),
        )
    };
    let summary = format!("The pod's sandbox cannot be made on node {node}{why}.");
    Finding { reason, ..Finding::observed(Code::SandboxFailed, summary).fix(fix) }
}
