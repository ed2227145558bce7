//! Plays a scenario for a newcomer, and says what to try next.

use anyhow::Result;

use super::{
    Scenario,
    runner::{self, Options},
    scenario::Phase,
    table::Row,
};

const IN_LAB: &str = "cargo xtask lab run --";

/// With `keep`, the fault stays in the lab to be looked at.
pub async fn run(scenarios: &[Scenario], keep: bool) -> Result<()> {
    let options = Options { jobs: 1, explain: true, keep, ..Options::default() };
    let rows = runner::play_all(scenarios, options).await?;
    if !keep {
        println!("Next: `cargo xtask demo --keep` leaves the fault running, for you to explore.");
        return Ok(());
    }
    for row in &rows {
        println!("{}", what_to_try(row));
    }
    if scenarios.iter().any(|scenario| scenario.phase == Phase::Managed) {
        println!("The lab stays in managed mode, with no agent beside the API server.");
    }
    println!("Before another demo, and when you are done: `cargo xtask lab down`.");
    Ok(())
}

fn what_to_try(row: &Row) -> String {
    let namespace = &row.namespace;
    let open = row.incidents.iter().rfind(|incident| incident.closed.is_none());
    let state = match open {
        Some(_) => "",
        None if row.incidents.is_empty() => " This scenario makes no incident.",
        None => " This scenario ends with its fault gone, so its incident is closed.",
    };
    let mut tries = vec![
        ("What Kubernetes shows", format!("kubectl -n {namespace} get pods,events")),
        ("What is wrong now", "probelight why".into()),
    ];
    if row.shown.as_ref().is_some_and(|(arguments, _)| arguments == "why -") {
        let error = row.kubernetes_said.replace('\'', r"'\''");
        tries.push(("From Kubernetes' error to its cause", format!("probelight why '{error}'")));
    }
    tries.push(("Each failure as it happens", format!("probelight events -n {namespace} -f")));
    if let Some(incident) = open.or(row.incidents.last()) {
        tries.push(("A post-mortem", format!("probelight export {}", incident.id)));
    }

    let mut lines = vec![format!("Namespace {namespace} is left in the lab.{state} Try:\n")];
    for (what, command) in tries {
        lines.push(format!("  # {what}\n  {IN_LAB} {command}"));
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use probelight_proto::{Timestamp, v1::Incident};

    use super::*;

    fn advice(closed: Option<Timestamp>) -> String {
        what_to_try(&Row {
            without_agent: None,
            name: "founding-4",
            fault: "",
            namespace: "shop".into(),
            incidents: vec![Incident { id: "3fa9".into(), closed, ..Incident::default() }],
            kubernetes_said: "can't connect".into(),
            probelight_said: String::new(),
            took: Duration::ZERO,
            error: None,
            shown: Some(("why -".into(), String::new())),
        })
    }

    #[test]
    fn the_commands_can_be_pasted_into_a_shell() {
        let advice = advice(None);
        assert!(advice.contains(r"lab run -- probelight why 'can'\''t connect'"), "{advice}");
        assert!(advice.contains("lab run -- probelight export 3fa9"), "{advice}");
    }

    #[test]
    fn it_says_when_the_fault_is_gone() {
        assert!(advice(Some(Timestamp::now())).contains("fault gone"));
        assert!(!advice(None).contains("fault gone"));
    }
}
