//! Judges everything that probelight said during a scenario.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use probelight_proto::v1::Incident;

use super::{
    incident::{Answer, is_refused_by_failing_hook},
    without_agent::WithoutAgent,
};

#[derive(Default)]
pub struct Notes {
    /// Subjects' names with their true causes.
    pub allowed: BTreeSet<(String, String)>,
    pub allows_any: bool,
    /// The expected incidents, in the order in which they were found.
    pub incidents: Vec<Incident>,
    /// Present if the API server alone is asked too.
    pub without_agent: Option<WithoutAgent>,
    /// The printed commands that the scenario ran.
    pub carried_out: Vec<Vec<String>>,
    pub kubernetes_said: Option<String>,
    /// The arguments and output of the last `probelight why`.
    pub shown: Option<(String, String)>,
}

impl Notes {
    pub fn found(&mut self, incident: &Incident) {
        let same =
            |known: &&mut Incident| known.id == incident.id && known.code() == incident.code();
        match self.incidents.iter_mut().find(same) {
            Some(known) => known.clone_from(incident),
            None => self.incidents.push(incident.clone()),
        }
    }

    /// Fails on a wrong cause in any revision, since someone may have acted on it.
    pub fn judge(&self, revisions: &[Incident]) -> Result<()> {
        let latest: BTreeMap<_, _> = revisions.iter().map(|i| (&i.id, i.revision)).collect();
        for incident in revisions {
            let (subject, code) = (incident.about(), incident.code());
            let in_passing = code == "unknown"
                && (incident.revision < latest[&incident.id] || !incident.merged_into.is_empty());
            let is_true =
                |(name, cause): &(String, String)| name == subject && (cause == code || in_passing);
            if !self.allows_any
                && !is_refused_by_failing_hook(incident)
                && !self.allowed.iter().any(is_true)
            {
                let summary = incident.cause.as_ref().map_or("", |cause| &cause.summary);
                bail!(
                    "wrong cause {code} on {subject} in revision {}: {summary}",
                    incident.revision
                );
            }
        }
        self.without_agent
            .iter()
            .filter(|_| !self.allows_any)
            .try_for_each(|it| it.judge(&self.allowed))
    }
}

#[cfg(test)]
mod tests {
    use probelight_proto::v1::{Cause, Subject};

    use super::*;

    fn judge(subject: &str, codes: &[&str]) -> Result<()> {
        let revision = |(code, revision): (&&str, u32)| Incident {
            revision,
            subject: Some(Subject { name: subject.into(), ..Subject::default() }),
            cause: Some(Cause { code: (*code).into(), ..Cause::default() }),
            ..Incident::default()
        };
        let notes =
            Notes { allowed: [("cart".into(), "oom-killed".into())].into(), ..Notes::default() };
        notes.judge(&codes.iter().zip(1..).map(revision).collect::<Vec<_>>())
    }

    #[test]
    fn unknown_passes_only_on_the_way_to_the_true_cause() {
        assert!(judge("cart", &["unknown", "oom-killed"]).is_ok());
        assert!(judge("cart", &["oom-killed", "unknown"]).is_err());
    }

    #[test]
    fn a_wrong_cause_fails_though_it_was_revised() {
        assert!(judge("cart", &["app-exited", "oom-killed"]).is_err());
    }

    #[test]
    fn an_incident_on_a_healthy_subject_fails() {
        assert!(judge("bystander", &["oom-killed"]).is_err());
    }
}
