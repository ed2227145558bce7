//! The seven rules of a true answer (docs/architecture.md), as checks on what was published.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use probelight_proto::{Duration, v1::Incident};

use super::{incident::Answer, programs::run};

/// A cause's first failed probe may come this long after its effect's, or its last this long before.
const SLACK: Duration = Duration::from_secs(15);

/// Checks each revision against the incidents as they stood when it came out.
pub fn check<'a>(revisions: impl IntoIterator<Item = &'a Incident>) -> Result<()> {
    let mut latest = HashMap::new();
    for incident in revisions {
        latest.insert(&incident.id, incident);
        check_one(incident, latest.get(&incident.caused_by).copied()).with_context(|| {
            format!("{} on {}, revision {}", incident.code(), incident.about(), incident.revision)
        })?;
    }
    Ok(())
}

fn check_one(incident: &Incident, cause: Option<&Incident>) -> Result<()> {
    let any = |texts: &[String], words: &[&str]| {
        texts.iter().any(|it| words.iter().any(|words| it.contains(words)))
    };
    let impact = incident.impact.clone().unwrap_or_default();

    for (exclusion, words, codes) in [
        (
            "a timeout",
            &["Timeout", "timed out", "deadline exceeded"][..],
            &["app-unresponsive"][..],
        ),
        (
            "the network",
            &["i/o timeout", "no route to host"],
            &["packets-dropped", "dependency-unreachable"],
        ),
        ("out of memory", &["OOM"], &["oom-killed"]),
        ("a node short of CPU", &[], &["node-cpu-starved"]),
    ] {
        let is_contradicted = any(&incident.kubernetes_said, words)
            || codes.contains(&incident.code())
            || cause.is_some_and(|cause| {
                cause.code().starts_with("node-") && codes.contains(&cause.code())
            });
        ensure!(
            !(is_contradicted && any(&incident.ruled_out, &[exclusion])),
            "rule 1: it rules out {exclusion}"
        );
    }

    let claims_absence = incident.code() == "not-listening" && incident.confidence() == "observed";
    ensure!(
        !(claims_absence && any(&incident.blind_spots, &["a buffer was full"])),
        "rule 2: it is sure across a gap"
    );

    if let Some(cause) = cause.filter(|_| incident.merged_into.is_empty()) {
        let began = cause.impact.iter().flat_map(|it| &it.periods).filter_map(|it| it.start).min();
        // A Service's outage may outlast its first cause, and then be kept going by another.
        let is_container = incident.subject.as_ref().is_some_and(|it| !it.container.is_empty());
        let onset = impact.periods.last().and_then(|it| {
            if is_container && incident.code() != "api-unavailable" { it.start } else { it.end }
        });
        ensure!(
            onset.is_none_or(|onset| began <= Some(onset + SLACK)),
            "rule 3: its cause came after it"
        );
    }

    let apart =
        impact.periods.windows(2).all(|pair| pair[0].end.is_some() && pair[0].end < pair[1].start);
    ensure!(apart && !impact.periods.is_empty(), "rule 4: its periods are {:?}", impact.periods);
    ensure!(
        incident.closed.is_none() || impact.periods.iter().all(|it| it.end.is_some()),
        "rule 4: closed, but failing"
    );
    ensure!(
        impact.replicas == 0 || impact.replicas_down <= impact.replicas,
        "rule 4: too many replicas are down"
    );

    let log = incident.log.iter().filter(|log| !log.key_line.is_empty());
    ensure!(
        log.clone().all(|log| log.lines.contains(&log.key_line)),
        "rule 5: it quotes a line of another end"
    );

    let is_failing = impact.periods.last().is_some_and(|last| last.end.is_none());
    let weakens_policy =
        incident.mitigation.as_ref().is_some_and(|it| !it.command.contains(&"undo".into()));
    let is_withdrawn = !incident.merged_into.is_empty() || incident.recovery.contains("no fault");
    ensure!(
        !weakens_policy || is_failing || is_withdrawn,
        "rule 6: it offers a mitigation while calls succeed"
    );

    let is_blind = any(&incident.blind_spots, &["No agent on node"]);
    ensure!(
        !is_blind || !any(&incident.ruled_out, &["out of memory", "a failed liveness"]),
        "rule 7: it trusts a silent agent"
    );
    Ok(())
}

/// Rule 6: the API server accepts each patch that was printed, unless its object has gone since.
pub async fn dry_run_patches(revisions: &[Incident]) -> Result<()> {
    let fixes =
        revisions.iter().flat_map(|incident| incident.fix.iter().chain(&incident.mitigation));
    let patches: BTreeSet<_> =
        fixes.map(|fix| &fix.command).filter(|it| it.contains(&"patch".into())).collect();
    for command in patches {
        let arguments: Vec<_> =
            command[1..].iter().map(String::as_str).chain(["--dry-run=server"]).collect();
        if let Err(error) = run(&command[0], &arguments, "").await {
            ensure!(error.to_string().contains("(NotFound)"), "rule 6: {error}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use probelight_proto::{
        Timestamp,
        v1::{Fix, Impact, Period},
    };

    use super::*;

    #[test]
    fn a_broken_rule_is_named() {
        let over =
            Period { start: Some(Timestamp::from_secs(1)), end: Some(Timestamp::from_secs(9)) };
        let impact = |periods| Some(Impact { periods, ..Default::default() });
        let sound =
            || Incident { id: "a".into(), impact: impact(vec![over]), ..Default::default() };
        assert!(check([&sound()]).is_ok());
        let (ruled_out, kubernetes_said) =
            (vec!["a timeout".into()], vec!["Client.Timeout exceeded".into()]);
        for (rule, broken) in [
            ("rule 1", Incident { ruled_out, kubernetes_said, ..sound() }),
            ("rule 4", Incident { impact: impact(vec![over, over]), ..sound() }),
            ("rule 6", Incident { mitigation: Some(Fix::default()), ..sound() }),
        ] {
            assert!(format!("{:#}", check([&broken]).unwrap_err()).contains(rule));
        }
    }
}
