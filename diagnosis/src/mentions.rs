//! How a sentence names an object that may be in another namespace, and how such names are
//! taken out again for a reader who may not see them.
//!
//! An incident is written once for all readers, so both sides rest on one form: "Kind
//! namespace/name".

use std::{collections::BTreeSet, ops::Range};

use probelight_proto::v1::{Incident, ObjectRef};

/// "Service db/postgres".
pub(crate) fn of(object: &ObjectRef) -> String {
    format!("{} {}/{}", object.kind, object.namespace, object.name)
}

/// The namespaces of the objects that an incident's sentences name.
pub fn namespaces(incident: &Incident) -> BTreeSet<String> {
    let (mut copy, mut found) = (incident.clone(), BTreeSet::new());
    for sentence in sentences(&mut copy) {
        found.extend(find(sentence).iter().map(|mention| mention.namespace.to_owned()));
    }
    found
}

/// Replaces each name from these namespaces with "a Service in another namespace", or the like.
/// A fix that names one loses its command.
pub fn conceal(incident: &mut Incident, hidden: &BTreeSet<String>) {
    for fix in incident.fix.iter_mut().chain(&mut incident.mitigation) {
        if find(&fix.summary).iter().any(|mention| hidden.contains(mention.namespace)) {
            fix.command.clear();
        }
    }
    for sentence in sentences(incident) {
        *sentence = without(sentence, hidden);
    }
}

/// All that probelight itself words. Logs and Kubernetes' own words are quotations.
fn sentences(incident: &mut Incident) -> Vec<&mut String> {
    let mut all = vec![&mut incident.symptom, &mut incident.recovery];
    all.extend(incident.cause.iter_mut().map(|cause| &mut cause.summary));
    all.extend(incident.evidence.iter_mut().map(|line| &mut line.text));
    all.extend(incident.impact.iter_mut().flat_map(|impact| impact.notes.iter_mut()));
    all.extend(incident.ruled_out.iter_mut());
    all.extend(incident.amplifiers.iter_mut());
    all.extend(incident.blind_spots.iter_mut());
    for fix in incident.fix.iter_mut().chain(&mut incident.mitigation) {
        all.push(&mut fix.summary);
        all.push(&mut fix.risk);
    }
    all
}

struct Mention<'a> {
    span: Range<usize>,
    kind: &'a str,
    namespace: &'a str,
}

fn find(text: &str) -> Vec<Mention<'_>> {
    text.match_indices('/').filter_map(|(slash, _)| around(text, slash)).collect()
}

/// The mention that this slash is part of.
fn around(text: &str, slash: usize) -> Option<Mention<'_>> {
    let in_label = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let (before, after) = (&text[..slash], &text[slash + 1..]);
    let (head, namespace) = before.rsplit_once(' ')?;
    let start = head.trim_end_matches(|c: char| c.is_ascii_alphanumeric()).len();
    let kind = &head[start..];
    let name = after.split(|c: char| !in_label(c) && c != '.').next()?.trim_end_matches('.');
    let is_mention = kind.starts_with(|c: char| c.is_ascii_uppercase())
        && !namespace.is_empty()
        && namespace.chars().all(in_label)
        && !name.is_empty();
    is_mention.then_some(Mention { span: start..slash + 1 + name.len(), kind, namespace })
}

fn without(text: &str, hidden: &BTreeSet<String>) -> String {
    let (mut shown, mut copied) = (String::new(), 0);
    for Mention { span, kind, namespace } in find(text) {
        let between = text.get(copied..span.start).filter(|_| hidden.contains(namespace));
        let Some(between) = between else { continue };
        let article = if kind.starts_with(['A', 'E', 'I', 'O', 'U']) { "an" } else { "a" };
        let one = format!("{article} {kind} in another namespace");
        let several = format!("{kind}s in other namespaces");
        // Neighbours in a list become one item.
        let earlier = shown.strip_suffix(one.as_str()).or(shown.strip_suffix(several.as_str()));
        shown = match earlier.filter(|_| matches!(between, ", " | " and ")) {
            Some(earlier) => format!("{earlier}{several}"),
            None => format!("{shown}{between}{one}"),
        };
        copied = span.end;
    }
    shown + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_from_hidden_namespaces_go() {
        let hidden = BTreeSet::from(["bank".to_owned(), "deployment".to_owned()]);
        for (text, shown) in [
            ("Did you mean Service bank/db?", "Did you mean a Service in another namespace?"),
            (
                "Pod bank/a, Pod bank/b.node-1, Pod shop/c and Pod bank/d.",
                "Pods in other namespaces, Pod shop/c and a Pod in another namespace.",
            ),
            ("fix deployment/cart for GET /a/b", "fix deployment/cart for GET /a/b"),
            ("é/é Pod é/é Pod bank/", "é/é Pod é/é Pod bank/"),
        ] {
            assert_eq!(without(text, &hidden), shown);
        }
    }
}
