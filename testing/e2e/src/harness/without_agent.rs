//! Asks each scenario's question of the API server alone as well, and counts how far that gets.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
use probelight_proto::v1::Incident;

use super::incident::{Answer, is_refused_by_failing_hook};

/// How long a scenario's faults are left in place for the API server to show them.
pub const PATIENCE: Duration = Duration::from_secs(35);

/// What is true of a failure as far as Kubernetes shows it, with the causes that may be behind that.
const SYMPTOMS: [(&str, &[&str]); 6] = [
    ("app-exited", &["api-unavailable", "dependency-unreachable"]),
    (
        "exec-probe-failed",
        &["cpu-throttled", "dependency-unreachable", "port-mismatch", "slow-start"],
    ),
    ("grpc-not-serving", &["dependency-unreachable"]),
    (
        "http-error-status",
        &[
            "dependency-unreachable",
            "listener-address-mismatch",
            "port-mismatch",
            "scheme-mismatch",
            "slow-start",
        ],
    ),
    ("no-ready-endpoints", &["webhook-deadlock"]),
    (
        "not-listening",
        &[
            "dependency-unreachable",
            "listener-address-mismatch",
            "listener-closed",
            "port-mismatch",
            "slow-start",
        ],
    ),
];

/// How much of a scenario's answer the API server alone gave, from the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Nothing,
    /// It found the subject, and said `unknown` or named only the symptom.
    Symptom,
    Cause,
    /// The scenario has no cause to find.
    NoFault,
}

#[derive(Default)]
pub struct WithoutAgent {
    /// Subjects' names with the causes that the scenario waited for.
    pub expected: BTreeSet<(String, String)>,
    pub answers: Vec<Incident>,
}

impl WithoutAgent {
    fn of(&self, subject: &str, code: &str) -> Reach {
        let own = self.answers.iter().filter(|it| it.about() == subject);
        own.map(|it| if it.code() == code { Reach::Cause } else { Reach::Symptom })
            .max()
            .unwrap_or(Reach::Nothing)
    }

    pub fn lacks(&self, subject: &str, code: &str) -> bool {
        self.of(subject, code) != Reach::Cause
    }

    pub fn reach(&self) -> Reach {
        let causes = self.expected.iter().filter(|(_, code)| code != "unknown");
        let each: Vec<_> = causes.map(|(subject, code)| self.of(subject, code)).collect();
        match (each.iter().min(), each.iter().max()) {
            (Some(Reach::Nothing), Some(Reach::Symptom | Reach::Cause)) => Reach::Symptom,
            (least, _) => least.copied().unwrap_or(Reach::NoFault),
        }
    }

    /// Fails on a cause that is not true, and on any incident of a subject that has no fault.
    pub fn judge(&self, truths: &BTreeSet<(String, String)>) -> Result<()> {
        for answer in &self.answers {
            let code = answer.code();
            let is_true = |(subject, truth): &(String, String)| {
                subject == answer.about()
                    && (code == truth
                        || code == "unknown"
                        || SYMPTOMS.iter().any(|(symptom, causes)| {
                            *symptom == code && causes.contains(&&**truth)
                        }))
            };
            if !truths.iter().any(is_true) && !is_refused_by_failing_hook(answer) {
                bail!(
                    "without the agent, wrong cause {code} on {}: {:?}",
                    answer.about(),
                    answer.cause
                );
            }
        }
        Ok(())
    }
}

/// The figures of docs/without-agent.md.
pub fn tally(reaches: impl Iterator<Item = Reach> + Clone) -> String {
    let count = |reach| reaches.clone().filter(|it| *it == reach).count();
    format!(
        "Without the agent: {} got their cause, {} a symptom or a part, {} nothing; {} have no cause to find.",
        count(Reach::Cause),
        count(Reach::Symptom),
        count(Reach::Nothing),
        count(Reach::NoFault)
    )
}
