//! Scores a day from its truth and from probelight's public output, and from nothing else.

use std::fmt;

use probelight_proto::{
    Duration, Timestamp,
    v1::{Incident, Period},
};
use serde::{Deserialize, Serialize};

use crate::harness::prelude::Answer;

/// Our clock's reading and the first failed probe are a moment apart.
const EARLY: Duration = Duration::from_secs(2);
/// A node's last heartbeat may be this long before its fault.
const HEARTBEAT: Duration = Duration::from_secs(12);

/// One fault, as it really was.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Truth {
    pub kind: String,
    /// The name of what was at fault.
    pub subject: String,
    /// Its cause's code, and after a slash the reason if that must be given too.
    pub cause: String,
    pub began: Timestamp,
    /// When `why -A` was asked.
    pub asked: Timestamp,
    /// When Kubernetes showed the subject as well again.
    pub ended: Timestamp,
    /// When all that depends on it was well again too.
    pub settled: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Right,
    Unknown,
    Wrong,
}

pub struct Mark {
    pub truth: Truth,
    pub verdict: Verdict,
    /// The first causes that were given.
    pub said: Vec<String>,
    /// The reported duration less the true one, in seconds.
    pub error: Option<f64>,
}

pub struct Score {
    pub marks: Vec<Mark>,
    /// Failures that were reported while there was no fault.
    pub false_incidents: Vec<String>,
}

pub fn periods(incident: &Incident) -> &[Period] {
    incident.impact.as_ref().map_or(&[], |impact| &impact.periods)
}

fn label(incident: &Incident) -> String {
    let reason = incident.reason();
    format!("{} {}/{reason}", incident.about(), incident.code()).trim_end_matches('/').into()
}

impl Truth {
    fn is_told_by(&self, incident: &Incident) -> bool {
        let (said, own) = (label(incident), format!("{} {}", self.subject, self.cause));
        said == own || said.starts_with(&format!("{own}/"))
    }

    fn covers(&self, time: Timestamp) -> bool {
        let early = if self.cause.starts_with("node-") { HEARTBEAT } else { EARLY };
        self.began - early <= time && time <= self.settled
    }

    fn seconds(&self) -> f64 {
        (self.ended - self.began).as_secs_f64()
    }
}

impl Mark {
    /// Within ten seconds or a tenth.
    pub fn is_on_time(&self) -> bool {
        self.error.is_some_and(|error| error.abs() <= (self.truth.seconds() / 10.0).max(10.0))
    }
}

fn first_cause<'a>(incident: &'a Incident, all: &'a [Incident]) -> &'a Incident {
    let above = |it: &&'a Incident| {
        [&it.merged_into, &it.caused_by]
            .into_iter()
            .find_map(|id| all.iter().find(|it| it.id == *id))
    };
    std::iter::successors(Some(incident), above).take(all.len()).last().unwrap_or(incident)
}

fn mark(
    truth: &Truth,
    answer: &[Incident],
    truths: &[Truth],
    final_incidents: &[Incident],
) -> Mark {
    let is_current = |incident: &&Incident| {
        periods(incident).last().is_none_or(|last| last.end.is_none_or(|end| end > truth.began))
    };
    let mut firsts: Vec<_> =
        answer.iter().filter(is_current).map(|it| first_cause(it, answer)).collect();
    firsts.sort_by_key(|first| &first.id);
    firsts.dedup_by_key(|first| &first.id);
    let beside: Vec<_> =
        truths.iter().filter(|it| it.began <= truth.asked && it.settled >= truth.began).collect();
    let stray: Vec<_> =
        firsts.iter().filter(|first| !beside.iter().any(|it| it.is_told_by(first))).collect();
    let verdict = match firsts.iter().any(|first| truth.is_told_by(first)) {
        _ if stray.iter().any(|first| first.code() != "unknown") => Verdict::Wrong,
        true if stray.is_empty() => Verdict::Right,
        _ => Verdict::Unknown,
    };
    let own = final_incidents.iter().filter(|it| truth.is_told_by(it)).flat_map(periods);
    let own: Vec<_> = own.filter(|it| it.start.is_some_and(|start| truth.covers(start))).collect();
    let start = own.iter().filter_map(|it| it.start).min();
    let end = own.iter().map(|it| it.end).collect::<Option<Vec<_>>>().into_iter().flatten().max();
    Mark {
        truth: truth.clone(),
        verdict,
        said: firsts.into_iter().map(label).collect(),
        error: start.zip(end).map(|(start, end)| (end - start).as_secs_f64() - truth.seconds()),
    }
}

impl Score {
    /// `answers` are what `why -A` listed when each fault was asked about, and `final_incidents` all of the
    /// day's incidents.
    pub fn of(truths: &[Truth], answers: &[Vec<Incident>], final_incidents: &[Incident]) -> Self {
        let marks = truths
            .iter()
            .zip(answers)
            .map(|(it, answer)| mark(it, answer, truths, final_incidents));
        let mut false_incidents = Vec::new();
        for incident in final_incidents {
            let starts = periods(incident).iter().filter_map(|it| it.start).chain(incident.opened);
            let stray = starts.filter(|start| !truths.iter().any(|it| it.covers(*start))).min();
            false_incidents.extend(stray.map(|start| format!("{} at {start}", label(incident))));
        }
        Self { marks: marks.collect(), false_incidents }
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.marks.iter().filter(|mark| mark.verdict == verdict).count()
    }

    /// Nine in ten are right and on time, none is wrong, and there is no false incident.
    pub fn passes(&self) -> bool {
        self.count(Verdict::Right) * 10 >= self.marks.len() * 9
            && self.count(Verdict::Wrong) == 0
            && self.false_incidents.is_empty()
            && self.marks.iter().all(|mark| mark.verdict != Verdict::Right || mark.is_on_time())
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "BEGAN     FAULT             LASTED  ERROR    VERDICT  FIRST CAUSES")?;
        for Mark { truth, verdict, said, error } in &self.marks {
            let (began, verdict) =
                (truth.began.to_jiff().strftime("%H:%M:%S"), format!("{verdict:?}"));
            let error = error.map_or("none".into(), |error| format!("{error:+.1} s"));
            writeln!(
                f,
                "{began}  {:17} {:4.0} s  {error:8} {verdict:8} {}",
                truth.kind,
                truth.seconds(),
                said.join(", ")
            )?;
        }
        self.false_incidents.iter().try_for_each(|it| writeln!(f, "false incident: {it}"))?;
        write!(
            f,
            "{} right, {} unknown, {} wrong; {} false incidents; {} durations within 10 s or a tenth",
            self.count(Verdict::Right),
            self.count(Verdict::Unknown),
            self.count(Verdict::Wrong),
            self.false_incidents.len(),
            self.marks.iter().filter(|mark| mark.is_on_time()).count(),
        )
    }
}

#[cfg(test)]
mod tests {
    use probelight_proto::v1::{Cause, Impact, Subject};

    use super::*;

    fn incident(name: &str, code: &str, caused_by: &str, start: i64, end: i64) -> Incident {
        let (start, end) = (Some(Timestamp::from_secs(start)), Some(Timestamp::from_secs(end)));
        Incident {
            id: name.into(),
            caused_by: caused_by.into(),
            subject: Some(Subject { name: name.into(), ..Default::default() }),
            cause: Some(Cause { code: code.into(), ..Default::default() }),
            impact: Some(Impact { periods: vec![Period { start, end }], ..Default::default() }),
            ..Default::default()
        }
    }

    fn score(incidents: &[Incident]) -> Score {
        let [began, asked, ended, settled] = [100, 120, 130, 140].map(Timestamp::from_secs);
        let (subject, cause) = ("db".into(), "oom-killed".into());
        let truth = Truth { kind: String::new(), subject, cause, began, asked, ended, settled };
        Score::of(&[truth], &[incidents.to_vec()], incidents)
    }

    #[test]
    fn an_effect_that_is_given_as_a_first_cause_makes_the_answer_wrong() {
        let db = incident("db", "oom-killed", "", 101, 131);
        let verdict = |api| score(&[db.clone(), api]).marks[0].verdict;
        assert_eq!(
            verdict(incident("api", "dependency-unreachable", "db", 102, 133)),
            Verdict::Right
        );
        assert_eq!(
            verdict(incident("api", "dependency-unreachable", "", 102, 133)),
            Verdict::Wrong
        );
        assert_eq!(verdict(incident("api", "unknown", "", 102, 133)), Verdict::Unknown);
        assert_eq!(score(&[]).marks[0].verdict, Verdict::Unknown);
    }

    #[test]
    fn a_wrong_duration_or_an_incident_with_no_fault_fails_the_day() {
        let db = |end| incident("db", "oom-killed", "", 101, end);
        assert!(score(&[db(131)]).passes());
        assert!(!score(&[db(150)]).passes());
        assert!(!score(&[db(131), incident("api", "app-exited", "", 10, 20)]).passes());
    }
}
