//! Says what the agent can see, and what it has lost.

use std::{fs, mem, path::Path};

use clap::ValueEnum as _;
use probelight_proto::v1::{AgentState, Dialer, Event, Gap, GapReason, event::Detail};

use super::{attachments::Attachments, evidence::NodeView};
use crate::{
    clock::{Clock, Nanos, SECOND},
    kernel::{Feature, preflight},
    node::procfs,
};

/// A storm of losses is one gap this often.
const GAP_INTERVAL: Nanos = SECOND;

#[derive(Default)]
pub struct Coverage {
    /// As it was last reported.
    pub state: AgentState,
    /// The losses that have been reported, and when they were last looked at.
    pub lost: u64,
    counted_at: Nanos,
    has_pressure: bool,
}

impl Coverage {
    /// `state_dir` holds the boot ID that the last run saw.
    pub fn new(clock: &Clock, state_dir: Option<&Path>, writes_state: bool) -> Self {
        let (boot_id, file) = (procfs::boot_id(), state_dir.map(|folder| folder.join("boot-id")));
        let previous = file.as_ref().and_then(|file| fs::read_to_string(file).ok());
        if let Some(Err(error)) = file.filter(|_| writes_state).map(|it| fs::write(it, &boot_id)) {
            tracing::warn!("cannot keep the boot ID on disk: {error}");
        }
        let state = AgentState {
            previous_boot_id: previous.filter(|it| *it != boot_id).unwrap_or_default(),
            boot_id,
            boot_time: Some(clock.boot_time()),
            kernel: preflight::release(),
            ..Default::default()
        };
        let has_pressure = fs::read("/proc/pressure/cpu").is_ok();
        Self { state, lost: 0, counted_at: clock.now, has_pressure }
    }

    /// Reports the rise of a count of all that was lost.
    pub fn report_losses(&mut self, node: &mut NodeView, total: u64) {
        let lost = total.saturating_sub(mem::replace(&mut self.lost, total));
        let since = mem::replace(&mut self.counted_at, node.clock.now);
        if lost > 0 {
            let gap = Gap {
                reason: GapReason::KernelFull.into(),
                since: Some(node.clock.time(since.saturating_sub(GAP_INTERVAL))),
                lost,
                detail: "The kernel's buffer or a table of connections was full.".into(),
            };
            node.report(Event::default(), node.clock.now, Detail::Gap(gap));
        }
    }

    /// Reports what the agent can see, if that has changed.
    pub fn report_state(&mut self, node: &mut NodeView, attachments: &Attachments) {
        let mut state = AgentState { blind_spots: Vec::new(), ..self.state.clone() };
        (state.traces_kubelet, state.traces_api_server, state.traces_konnectivity) =
            (false, false, false);
        for (cgroup, duties) in attachments.dialers() {
            let instance = node.inventory.containers.by_cgroup(cgroup);
            let pod = instance.and_then(|instance| node.inventory.pods.get(&instance.pod_uid));
            let is_nodes_own = instance.is_none() || pod.is_some_and(|facts| facts.pod.is_static);
            state.traces_kubelet |= duties.probes && is_nodes_own;
            state.traces_api_server |= duties.calls_as == Some(Dialer::ApiServer) && is_nodes_own;
            // A k3s worker can tunnel calls, but by default the server dials pods itself.
            state.traces_konnectivity |=
                duties.calls_as == Some(Dialer::Konnectivity) && !duties.probes;
        }
        if !state.traces_kubelet {
            state.blind_spots.push("No kubelet process was found, so probes are not seen.".into());
        }
        let missing = Feature::value_variants().iter().filter(|it| !node.kernel.has(**it));
        let missing = missing.filter_map(|feature| feature.blind_spot());
        state.blind_spots.extend(missing.map(String::from).chain(attachments.problem.clone()));
        if !self.has_pressure {
            state.blind_spots.push(
                "The kernel keeps no pressure figures (PSI), so a starved CPU is not seen.".into(),
            );
        }
        if state != self.state {
            node.report(Event::default(), node.clock.now, Detail::AgentState(state.clone()));
            // A boot is news once.
            self.state = AgentState { previous_boot_id: String::new(), ..state };
        }
    }
}
