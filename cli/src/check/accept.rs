//! Findings that the user has accepted, by a flag or by an annotation on the object.

use anyhow::{Result, ensure};
use probelight_diagnosis::{
    cause::{CheckCode, Code, WarningCode},
    lint::Problem,
};
use serde_json::Value;

const ANNOTATION: &str = "probelight/accept";

/// Codes, each with the name of the one object that it is accepted on, if any.
#[derive(Clone, Default)]
pub struct Accepted(Vec<(String, Option<String>)>);

impl Accepted {
    /// A misspelt code is an error, or it would seem to have no effect.
    pub fn parse(entries: &[impl AsRef<str>]) -> Result<Self> {
        let entries = entries.iter().flat_map(|it| it.as_ref().split(',')).map(str::trim);
        let read = |entry: &str| {
            let (code, name) = entry
                .split_once(':')
                .map_or((entry, None), |(code, name)| (code, Some(name.into())));
            let is_known = Code::parse(code).is_some()
                || WarningCode::parse(code).is_some()
                || CheckCode::parse(code).is_some();
            ensure!(is_known, "{code:?} cannot be accepted, since there is no such code");
            Ok((code.into(), name))
        };
        entries.filter(|it| !it.is_empty()).map(read).collect::<Result<_>>().map(Self)
    }

    pub fn on(object: &Value) -> Result<Self> {
        Self::parse(object["metadata"]["annotations"][ANNOTATION].as_str().as_slice())
    }

    pub fn has(&self, finding: &Problem) -> bool {
        self.0.iter().any(|(code, name)| {
            code == finding.code && name.iter().all(|it| *it == finding.object.name)
        })
    }
}
