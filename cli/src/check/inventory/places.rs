//! The way back from a finding to its object and its line.

use std::collections::HashMap;

use probelight_diagnosis::{
    cause::WarningCode,
    lint::{self, HookField, Place, Problem, Severity},
};
use probelight_facts::MUTE_ANNOTATION;
use probelight_proto::v1::ObjectRef;
use serde_json::Value;

use super::Inventory;
use crate::check::{
    accept::Accepted,
    document::{Line, Origin},
};

/// Where an entry of the checked objects came from, and the paths of its parts by name or number.
pub(super) struct Provenance {
    origin: Option<Origin>,
    parts: HashMap<String, String>,
    accepted: Accepted,
}

impl Provenance {
    pub(super) fn new(
        object: &Value,
        origin: Option<Origin>,
        parts: HashMap<String, String>,
    ) -> Self {
        Self { origin, parts, accepted: Accepted::on(object).unwrap_or_default() }
    }
}

impl Inventory {
    fn provenance(&self, place: &Place) -> &Provenance {
        match *place {
            Place::Container(at, ..) | Place::Replicas(at) => &self.workloads[at],
            Place::Selector(at) | Place::TargetPort(at, _) => &self.services[at],
            Place::Hook(at, _) => &self.hooks[at].0,
            Place::Mute(at) => &self.bad_mutes[at],
        }
    }

    pub(super) fn check_mute(&mut self, kind: &str, object: &Value, origin: Option<Origin>) {
        let text = |path: &str| object["metadata"][path].as_str().unwrap_or_default();
        let mute = object["metadata"]["annotations"][MUTE_ANNOTATION].as_str();
        if let Some((summary, fix)) = mute.and_then(|mute| lint::mute_mistake(&mute.parse())) {
            self.own_findings.push(Problem {
                severity: Severity::Warning,
                code: WarningCode::MuteInvalid.as_str(),
                object: ObjectRef::new(kind, text("namespace"), text("name")),
                place: Place::Mute(self.bad_mutes.len()),
                summary,
                fix,
            });
            self.bad_mutes.push(Provenance::new(object, origin, HashMap::new()));
        }
    }

    /// What the annotation of a finding's object accepts.
    pub fn accepted(&self, place: &Place) -> &Accepted {
        &self.provenance(place).accepted
    }

    /// Whether a finding rests on other objects, in a folder where those are not as they will be.
    pub fn may_be_mended(&self, place: &Place) -> bool {
        let file = self.provenance(place).origin.as_ref().map(Origin::file);
        !matches!(place, Place::Container(..))
            && file.is_some_and(|file| self.unrendered.iter().any(|it| file.starts_with(it)))
    }

    /// The line of a finding, if its object came from a file.
    pub fn line(&self, place: &Place) -> Option<Line> {
        let provenance = self.provenance(place);
        let path = match place {
            Place::Container(_, name, path) => format!("{}/{path}", provenance.parts.get(name)?),
            Place::Replicas(_) => "spec/replicas".into(),
            Place::Mute(_) => "metadata/annotations".into(),
            Place::Selector(_) => "spec/selector".into(),
            Place::TargetPort(_, port) => {
                format!("{}/targetPort", provenance.parts.get(&port.to_string())?)
            }
            Place::Hook(_, field) => {
                let client = provenance.parts.get("")?;
                match field {
                    HookField::Service => format!("{client}/service/name"),
                    HookField::Port => format!("{client}/service/port"),
                    HookField::CaBundle => format!("{client}/caBundle"),
                    HookField::FailurePolicy => client.replace("clientConfig", "failurePolicy"),
                    HookField::Timeout => client.replace("clientConfig", "timeoutSeconds"),
                }
            }
        };
        Some(provenance.origin.as_ref()?.join(&path).line())
    }
}
