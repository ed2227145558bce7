use crate::{
    families::{containers::tests::story::*, tests::code},
    prelude::*,
};

fn ready() -> Detail {
    Detail::NodeState(NodeState { ready: true, ..Default::default() })
}

fn unready(reason: &str, message: &str) -> NodeState {
    NodeState { reason: reason.into(), message: message.into(), ..Default::default() }
}

/// A node that is ready, is then in this state from second 150 for so long, and is ready again.
fn told(agent: Option<AgentState>, state: NodeState, seconds: f64) -> Vec<Incident> {
    let mut story = Story::new();
    story.tell(ready()).wait(102.0);
    if let Some(agent) = agent {
        story.tell(Detail::AgentState(agent));
    }
    story
        .wait(48.0)
        .tell(Detail::NodeState(state))
        .wait(seconds)
        .tell(ready())
        .wait(60.0)
        .incidents()
}

#[test]
fn each_reason_has_its_evidence_and_its_onset() {
    let unheard = unready("NodeStatusUnknown", "Kubelet stopped posting node status.");
    let silent =
        NodeState { agent_silent: true, agent_last_heard: Some(time(90.0)), ..unheard.clone() };
    let pressed =
        NodeState { ready: true, pressures: vec!["DiskPressure".into()], ..Default::default() };
    for (agent, state, reason, onset) in [
        (None, silent, "unreachable", 95.0),
        (Some(AgentState::default()), unheard.clone(), "kubelet-stopped", 102.0),
        (None, unheard, "", 100.0),
        (None, unready("KubeletNotReady", "container runtime is down"), "runtime-down", 150.0),
        (None, unready("KubeletNotReady", "container runtime network not ready"), "", 150.0),
        (None, pressed, "pressure", 150.0),
    ] {
        let [incident] = &told(agent, state, 30.0)[..] else { panic!("{reason}") };
        let said = (
            code(incident),
            &*incident.cause.as_ref().unwrap().reason,
            incident.opened,
            incident.closed,
        );
        assert_eq!(said, ("node-not-ready", reason, Some(time(onset)), Some(time(180.0))));
    }
}

#[test]
fn a_kubelets_start_a_new_node_and_a_drained_one_are_no_incidents() {
    let starting =
        unready("KubeletNotReady", "container runtime status check may not have completed yet");
    assert_eq!(told(None, starting.clone(), 5.0), []);
    assert_eq!(
        told(None, NodeState { unschedulable: true, ..unready("NodeStatusUnknown", "") }, 300.0),
        []
    );
    assert_eq!(
        Story::new().tell(Detail::NodeState(starting)).wait(90.0).tell(ready()).incidents(),
        []
    );
}

#[test]
fn what_has_failed_ever_since_a_reboot_goes_back_to_it() {
    for has_passed in [false, true] {
        let mut story = Story::new();
        story.wait(1_000.0).node_reboots().tell(ready()).restarts();
        if has_passed {
            story.passes(LIVENESS);
        }
        let [reboot, failing] = &story.is_killed_after(&status(500)).incidents()[..] else {
            panic!()
        };
        assert_eq!(failing.caused_by == reboot.id, !has_passed);
    }
}

#[test]
fn an_exit_goes_back_to_its_node_only_while_that_is_cut_off() {
    for (agent_silent, is_back, is_linked) in
        [(true, false, true), (true, true, false), (false, false, false)]
    {
        let mut story = Story::new();
        let agent = AgentState { traces_kubelet: true, ..Default::default() };
        story.tell(ready()).tell(Detail::AgentState(agent)).wait(100.0);
        let away = NodeState { agent_silent, ..unready("NodeStatusUnknown", "") };
        story.tell(Detail::NodeState(away)).wait(30.0);
        if is_back {
            story.tell(ready());
        }
        let incidents = story.wait(2.0).ends(crash(1, &["no widgets"])).incidents();
        let [node, exit] = &incidents[..] else { panic!("{incidents:?}") };
        assert_eq!(exit.caused_by == node.id, is_linked, "{agent_silent} {is_back}");
    }
}

#[test]
fn pressure_that_gives_way_to_not_ready_is_no_recovery() {
    let pressed =
        NodeState { ready: true, pressures: vec!["MemoryPressure".into()], ..Default::default() };
    for after in
        [unready("KubeletNotReady", "PLEG is not healthy"), unready("NodeStatusUnknown", "")]
    {
        let mut story = Story::new();
        story.tell(ready()).wait(100.0).tell(Detail::NodeState(pressed.clone())).wait(100.0);
        story.tell(Detail::NodeState(after)).wait(100.0);
        let [pressure, not_ready] = &story.incidents()[..] else { panic!() };
        assert_eq!((&*pressure.ending, not_ready.closed), ("superseded", None));
        assert_eq!(pressure.recovery, "The node then became not ready.");
    }
}
