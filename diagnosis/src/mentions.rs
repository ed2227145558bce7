//! Words what rules found for an incident, and takes names out again for a reader who may not see them.
//!
//! An incident is stored once for all readers, and lists the objects that its sentences name.

use std::collections::BTreeSet;

use probelight_proto::v1::{self, Evidence, Fix, Incident, ObjectRef};

use crate::text::{Advice, Line, Part, Text};

/// The objects that some sentences name. It is the only source of such a name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Mentions(pub(crate) Vec<ObjectRef>);

impl Mentions {
    /// Records the text's objects, and names each like "Service db/postgres".
    pub(crate) fn word(&mut self, text: &Text) -> String {
        let mut sentence = String::new();
        for part in text.parts() {
            match part {
                Part::Words(words) => sentence += words,
                Part::Object(object) => {
                    sentence += &label(object);
                    self.0.push((**object).clone());
                }
            }
        }
        sentence
    }

    pub(crate) fn evidence(&mut self, line: &Line) -> Evidence {
        let Line { time, text, quotes_program } = line;
        Evidence { time: *time, text: self.word(text), quotes_program: *quotes_program }
    }

    pub(crate) fn fix(&mut self, advice: &Advice) -> Fix {
        let Advice { summary, command, risk, kind } = advice.clone();
        Fix { summary: self.word(&summary), command, risk, kind: kind.into() }
    }

    /// Adds them to those that an incident lists.
    pub(crate) fn add_to(self, incident: &mut Incident) {
        incident.mentions.get_or_insert_default().objects.extend(self.0);
    }
}

/// For a warning, a view or `check`, whose advice is about the object that the reader asked for.
impl From<Advice> for Fix {
    fn from(advice: Advice) -> Self {
        Mentions::default().fix(&advice)
    }
}

fn label(object: &ObjectRef) -> String {
    format!("{} {}/{}", object.kind, object.namespace, object.name)
}

/// Lists in an incident those of these objects that its sentences have kept.
pub(crate) fn record(incident: &mut Incident, mut objects: Vec<ObjectRef>) {
    let text: Vec<_> = sentences(incident);
    objects.retain(|object| text.iter().any(|sentence| sentence.contains(&label(object))));
    objects.sort_by_cached_key(label);
    objects.dedup();
    incident.mentions = Some(v1::Mentions { objects });
}

/// The objects that an incident's sentences name.
pub fn of(incident: &Incident) -> Vec<ObjectRef> {
    incident.mentions.clone().unwrap_or_default().objects
}

/// The namespaces of the objects that an incident's sentences name.
pub fn namespaces(incident: &Incident) -> BTreeSet<String> {
    of(incident).into_iter().map(|object| object.namespace).collect()
}

/// Replaces each name from these namespaces with "a Service in another namespace", or the like.
/// A fix that names one loses its command.
pub fn conceal(incident: &mut Incident, namespaces: &BTreeSet<String>) {
    let (mut hidden, objects): (Vec<_>, _) =
        of(incident).into_iter().partition(|object| namespaces.contains(&object.namespace));
    incident.mentions.iter_mut().for_each(|listed| listed.objects.clone_from(&objects));
    // One name may begin with another.
    hidden.sort_by_key(|object| std::cmp::Reverse(object.name.len()));
    for object in &hidden {
        let fixes = incident.fix.iter_mut().chain(&mut incident.mitigation);
        fixes
            .filter(|fix| fix.summary.contains(&label(object)))
            .for_each(|fix| fix.command.clear());
        sentences(incident).into_iter().for_each(|sentence| replace(sentence, object));
    }
}

fn replace(sentence: &mut String, object: &ObjectRef) {
    let kind = &object.kind;
    let article = if kind.starts_with(['A', 'E', 'I', 'O', 'U']) { "an" } else { "a" };
    let one = format!("{article} {kind} in another namespace");
    let several = format!("{kind}s in other namespaces");
    *sentence = sentence.replace(&label(object), &one);
    // Neighbours in a list become one item.
    for (first, second) in [(&one, &one), (&one, &several), (&several, &one), (&several, &several)]
    {
        for between in [", ", " and "] {
            *sentence = sentence.replace(&format!("{first}{between}{second}"), &several);
        }
    }
}

/// The text that probelight itself writes. Every field is named, so a new one must be classed here.
fn sentences(incident: &mut Incident) -> Vec<&mut String> {
    #[rustfmt::skip]
    let Incident {
        symptom, recovery, cause, evidence, seen, impact, ruled_out, amplifiers, blind_spots, fix, mitigation,
        caused_through,
        // Quotations, and names, from the subject's own namespace or from none.
        log: _, kubernetes_said: _, subject: _, pods: _, nodes: _, addresses: _, webhooks: _,
        api_services: _, labels: _,
        // No text.
        id: _, revision: _, caused_by: _, merged_into: _, opened: _, last_seen: _, closed: _,
        event_ids: _, deadlock: _, in_storm: _, mentions: _, severity: _, muted_until: _,
        withdrawn: _, ending: _,
        // Fixed words, which are added for one reader.
        hidden_cause: _,
    } = incident;
    let mut all = vec![symptom, recovery, caused_through];
    all.extend(cause.iter_mut().map(|cause| &mut cause.summary));
    all.extend(evidence.iter_mut().chain(seen).map(|line| &mut line.text));
    all.extend(impact.iter_mut().flat_map(|impact| &mut impact.notes));
    all.extend([ruled_out, amplifiers, blind_spots].into_iter().flatten());
    let fixes = fix.iter_mut().chain(mitigation);
    all.extend(fixes.flat_map(|Fix { summary, risk, command: _, kind: _ }| [summary, risk]));
    all
}

#[cfg(test)]
mod tests {
    use probelight_proto::upgrade::Upgrade as _;

    use super::*;

    fn concealed(mut incident: Incident) -> Incident {
        conceal(&mut incident, &["bank".to_owned(), "deployment".to_owned()].into());
        incident
    }

    #[test]
    fn in_an_upgraded_incident_only_names_from_hidden_namespaces_go() {
        for (text, shown) in [
            ("Did you mean Service bank/db?", "Did you mean a Service in another namespace?"),
            (
                "Pod bank/a, Pod bank/a.node-1, Pod bank/b, Pod shop/c and Pod bank/d.",
                "Pods in other namespaces, Pod shop/c and a Pod in another namespace.",
            ),
            ("fix deployment/cart for GET /a/b", "fix deployment/cart for GET /a/b"),
            ("é/é Pod é/é Pod bank/", "é/é Pod é/é Pod bank/"),
        ] {
            let mut incident = Incident { symptom: text.into(), ..Default::default() };
            incident.upgrade();
            assert_eq!(concealed(incident).symptom, shown);
        }
    }

    #[test]
    fn a_listed_object_is_concealed_whatever_its_kind_and_name_look_like() {
        let mut mentions = Mentions::default();
        let name = mentions.word(&(&ObjectRef::new("myKind", "bank", "system:Ledger")).into());
        mentions.word(&(&ObjectRef::new("Pod", "shop", "cut-from-the-list")).into());
        let mut incident = Incident { symptom: format!("{name} fails"), ..Default::default() };
        record(&mut incident, mentions.0);
        assert_eq!(namespaces(&incident), ["bank".to_owned()].into());
        let shown = format!("{:?}", concealed(incident));
        assert!(!shown.contains("bank") && !shown.contains("Ledger"), "{shown}");
    }
}
