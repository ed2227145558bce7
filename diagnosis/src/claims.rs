//! Why a PersistentVolumeClaim has no volume, from its own state and its Events.

use crate::prelude::*;

/// The class of volumes that an administrator makes by hand.
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

pub(crate) struct Unbound {
    /// What follows the claim's name in a sentence.
    pub(crate) why: String,
    pub(crate) fix: Advice,
    /// For how long it is ordinary.
    pub(crate) patience: Duration,
}

impl Unbound {
    /// The claim is a StatefulSet's, whose template now gives this other class.
    pub(crate) fn left_over(self, class: &str, pod: &Pod) -> Self {
        let (owner, why) = (object(&patch::owner(pod)), self.why);
        Self {
            why: format!(
                "{why}. The claim is left from earlier: {owner} now asks for StorageClass \"{class}\", but takes a claim that exists as it is"
            ),
            fix: remedy(format!(
                "delete that claim and then pod {}, so that both are made anew",
                pod.name
            )),
            patience: self.patience,
        }
    }
}

/// The same in a sentence, and what to do. `said` is the claim's Events, oldest first.
pub fn describe(state: &ClaimState, said: &[&KubernetesEvent]) -> (String, String) {
    let Unbound { why, fix, .. } = explain(state, said);
    let name = state.claim.as_ref().map_or("", |claim| &claim.name);
    (format!("PersistentVolumeClaim \"{name}\" {why}."), Fix::from(fix).summary)
}

pub(crate) fn explain(state: &ClaimState, said: &[&KubernetesEvent]) -> Unbound {
    let ClaimState { provisioner, request, volume, other_classes, .. } = state;
    let class = state.class_name.as_deref().unwrap_or_default();
    let latest = |reason: &str| {
        said.iter()
            .rfind(|said| said.reason == reason)
            .map(|said| said.message.trim_end_matches('.'))
    };
    let failure = latest("ProvisioningFailed");
    let there_are = match &other_classes[..] {
        [] => String::new(),
        others => format!(" ({})", list(others)),
    };
    // A tenant may not list classes, and has only the controller's word.
    let is_said_missing = provisioner.is_empty()
        && failure.is_some_and(|words| words.ends_with(&format!("\"{class}\" not found")));
    let mut patience = times::CONTROLLER_DELAY;
    let (why, fix) = if !state.finalizers.is_empty() {
        being_deleted(&state.finalizers)
    } else if state.phase == "Lost" {
        (
            format!("has lost its PersistentVolume {volume}"),
            next_step(format!(
                "check that PersistentVolume {volume} exists, and that its claimRef names this claim; otherwise make the claim again"
            )),
        )
    } else if let Some(near) = &state.near_volume {
        kept_from(state, near)
    } else if !volume.is_empty() {
        let said =
            latest("VolumeMismatch").or(latest("FailedBinding")).map(|words| format!(": {words}"));
        (
            format!(
                "names PersistentVolume {volume}, and is not bound to it{}",
                said.unwrap_or_default()
            ),
            next_step(format!(
                "check that PersistentVolume {volume} exists, is Available, and has the claim's class, size and access modes"
            )),
        )
    } else if state.lacks_class || is_said_missing {
        (
            format!(
                "names StorageClass \"{class}\", which does not exist, and no free PersistentVolume of that class offers {request}"
            ),
            remedy(format!(
                "create StorageClass \"{class}\" with a provisioner, or delete the claim and make it again with a class that exists{there_are}; if its volumes are made by hand, make one"
            )),
        )
    } else if class.is_empty() {
        (
            format!(
                "has no StorageClass, and no free PersistentVolume without one offers {request}"
            ),
            remedy(format!(
                "make the claim again with a storageClassName{there_are}, or create a PersistentVolume for it"
            )),
        )
    } else if provisioner == NO_PROVISIONER {
        (
            format!(
                "has no volume: its StorageClass \"{class}\" provisions none, and no free PersistentVolume of that class, which the pod can reach, offers {request}"
            ),
            remedy(format!(
                "create a PersistentVolume of class \"{class}\" that offers that, or make the claim again with what one does offer"
            )),
        )
    } else if let Some(words) = failure {
        (
            format!("has no volume, because provisioning fails: {words}"),
            next_step(format!("mend what the provisioner of StorageClass \"{class}\" names")),
        )
    } else if provisioner.is_empty() {
        (
            format!("of StorageClass \"{class}\" has no volume"),
            next_step("read why with kubectl describe pvc"),
        )
    } else if latest("Provisioning").is_some() {
        patience = times::BUSY_START;
        (
            format!("has no volume yet, though provisioner {provisioner} has begun on it"),
            next_step(format!("read the log of provisioner {provisioner}")),
        )
    } else {
        (
            format!(
                "has no volume, and no Event shows that provisioner {provisioner}, of StorageClass \"{class}\", has acted on it"
            ),
            next_step(format!(
                "check that provisioner {provisioner} is installed and runs, and that the class spells its name so"
            )),
        )
    };
    Unbound { why, fix, patience }
}

fn being_deleted(finalizers: &[String]) -> (String, Advice) {
    const WHILE_IN_USE: &str = "kubernetes.io/pvc-protection";
    let fix = match list(finalizers.iter().filter(|it| *it != WHILE_IN_USE)) {
        none if none.is_empty() => {
            "delete the pods that hold the claim, also those that have ended, so that it goes"
                .into()
        }
        others => format!(
            "start the controller behind {others} or, if that is gone for good, remove that finalizer from the claim"
        ),
    };
    let why =
        format!("is being deleted, and stays while it has the finalizer {}", list(finalizers));
    (why, fixes::risking("The claim then goes, and its data may go with it.", remedy(fix)))
}

fn kept_from(state: &ClaimState, near: &NearVolume) -> (String, Advice) {
    let NearVolume { name, is_released, obstacles } = near;
    let released =
        is_released.then(|| "is Released, and keeps the claimRef of a claim that was deleted");
    let all = list(released.into_iter().chain(obstacles.iter().map(String::as_str)));
    let asked = match state.class_name.as_deref().unwrap_or_default() {
        "" => format!("{} with no StorageClass", state.request),
        class => format!("{} of StorageClass \"{class}\"", state.request),
    };
    let why = match state.volume.is_empty() {
        true => format!(
            "asks for {asked}, and no free PersistentVolume fits. The closest, {name}, {all}"
        ),
        false => format!("asks for {asked} from PersistentVolume {name}, which {all}"),
    };
    if !obstacles.is_empty() {
        let fix = "make a PersistentVolume that fits the claim, or make the claim again so that it fits one";
        return (why, remedy(fix));
    }
    let free = fixes::kubectl(
        remedy(format!("remove the claimRef of PersistentVolume {name}")),
        &["patch", &format!("pv/{name}"), "-p", r#"{"spec":{"claimRef":null}}"#],
    );
    (why, fixes::risking("The pod gets whatever the deleted claim left on that volume.", free))
}
