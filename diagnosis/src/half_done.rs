//! A Job's pod ends only once all its containers have. A proxy or a log shipper beside the work never does.

use crate::prelude::*;

/// A pod of a Job in which some containers have ended, and others run on.
#[derive(Clone, Debug)]
pub struct HalfDone {
    pub(crate) pod: String,
    ended: Vec<String>,
    running: Vec<String>,
}

impl HalfDone {
    /// `None` for any other pod.
    pub fn of(pod: &Pod, state: &PodState) -> Option<Self> {
        let is_of_a_job =
            pod.owner.as_ref().is_some_and(|it| matches!(&*it.kind, "Job" | "CronJob"));
        let names = |test: fn(&ContainerState) -> bool| {
            let is_app =
                |name| pod.container(name).is_some_and(|it| it.role() == ContainerRole::App);
            let own = state.containers.iter().filter(|it| test(it) && is_app(&it.name));
            own.map(|it| format!("\"{}\"", it.name)).collect::<Vec<_>>()
        };
        if !is_of_a_job || state.phase != "Running" || pod.terminating_since.is_some() {
            return None;
        }
        let ended =
            names(|it| !it.running && it.start_time.is_some() && it.waiting_reason.is_empty());
        let running = names(|it| it.running);
        (!ended.is_empty() && !running.is_empty()).then(|| Self {
            pod: pod.name.clone(),
            ended,
            running,
        })
    }

    /// In a sentence.
    pub fn describe(&self) -> String {
        let (pod, ended, running) = (&self.pod, list(&self.ended), list(&self.running));
        format!(
            "In pod {pod}, container {ended} has ended and {running} runs on; a Job waits for all."
        )
    }

    /// What to do.
    pub fn advice(&self) -> String {
        format!(
            "if {} only serves the other, make it a sidecar, which Kubernetes ends by itself: move it to initContainers, with restartPolicy: Always",
            list(&self.running)
        )
    }
}
