//! How a sentence names an object that may be in another namespace, and how such names are
//! taken out again for a reader who may not see them.
//!
//! An incident is written once for all readers, and lists the objects that its sentences name.

use std::{collections::BTreeSet, sync::LazyLock};

use probelight_proto::v1::{self, Fix, Incident, ObjectRef};
use regex_lite::Regex;

/// The objects that some sentences name. It is the only source of such a name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Mentions(pub(crate) Vec<ObjectRef>);

impl Mentions {
    /// Records the object, and gives its name: "Service db/postgres".
    pub(crate) fn name(&mut self, object: &ObjectRef) -> String {
        self.0.push(object.clone());
        label(object)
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
    incident.mentions.clone().map_or_else(|| in_unlisted(incident), |listed| listed.objects)
}

/// Incidents that release 0.1.0 stored have no list, so it is made from their sentences.
fn in_unlisted(incident: &Incident) -> Vec<ObjectRef> {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"([A-Z][A-Za-z0-9]*) ([a-z0-9-]+)/([a-z0-9.-]*[a-z0-9-])").expect("it is valid")
    });
    let mut copy = incident.clone();
    let text = sentences(&mut copy);
    let found = text.iter().flat_map(|sentence| LABEL.captures_iter(sentence));
    found.map(|label| ObjectRef::new(&label[1], &label[2], &label[3])).collect()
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
        fixes.filter(|fix| fix.summary.contains(&label(object))).for_each(|it| it.command.clear());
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
        symptom, recovery, cause, evidence, impact, ruled_out, amplifiers, blind_spots, fix, mitigation,
        // Quotations, and names, from the subject's own namespace or from none.
        log: _, kubernetes_said: _, subject: _, pods: _, nodes: _, addresses: _, webhooks: _,
        api_services: _, labels: _,
        // No text.
        id: _, revision: _, caused_by: _, merged_into: _, opened: _, last_seen: _, closed: _,
        event_ids: _, deadlock: _, in_storm: _, mentions: _, severity: _, muted_until: _,
        withdrawn: _, ending: _,
    } = incident;
    let mut all = vec![symptom, recovery];
    all.extend(cause.iter_mut().map(|cause| &mut cause.summary));
    all.extend(evidence.iter_mut().map(|line| &mut line.text));
    all.extend(impact.iter_mut().flat_map(|impact| &mut impact.notes));
    all.extend([ruled_out, amplifiers, blind_spots].into_iter().flatten());
    let fixes = fix.iter_mut().chain(mitigation);
    all.extend(fixes.flat_map(|Fix { summary, risk, command: _ }| [summary, risk]));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn concealed(mut incident: Incident) -> Incident {
        conceal(&mut incident, &["bank".to_owned(), "deployment".to_owned()].into());
        incident
    }

    #[test]
    fn in_an_incident_with_no_list_only_names_from_hidden_namespaces_go() {
        for (text, shown) in [
            ("Did you mean Service bank/db?", "Did you mean a Service in another namespace?"),
            (
                "Pod bank/a, Pod bank/a.node-1, Pod bank/b, Pod shop/c and Pod bank/d.",
                "Pods in other namespaces, Pod shop/c and a Pod in another namespace.",
            ),
            ("fix deployment/cart for GET /a/b", "fix deployment/cart for GET /a/b"),
            ("é/é Pod é/é Pod bank/", "é/é Pod é/é Pod bank/"),
        ] {
            let incident = Incident { symptom: text.into(), ..Default::default() };
            assert_eq!(concealed(incident).symptom, shown);
        }
    }

    #[test]
    fn a_listed_object_is_concealed_whatever_its_kind_and_name_look_like() {
        let mut mentions = Mentions::default();
        let name = mentions.name(&ObjectRef::new("myKind", "bank", "system:Ledger"));
        mentions.name(&ObjectRef::new("Pod", "shop", "cut-from-the-list"));
        let mut incident = Incident { symptom: format!("{name} fails"), ..Default::default() };
        record(&mut incident, mentions.0);
        assert_eq!(namespaces(&incident), ["bank".to_owned()].into());
        let shown = format!("{:?}", concealed(incident));
        assert!(!shown.contains("bank") && !shown.contains("Ledger"), "{shown}");
    }
}
