use probelight_report::{anonymize::Anonymizer, export::Item, story::Parts};

use crate::export::{items, written};

fn hidden() -> Vec<Item> {
    let mut anonymizer = Anonymizer::default();
    items().iter().for_each(|item| anonymizer.learn(item).unwrap());
    items().into_iter().map(|item| anonymizer.hide(item).unwrap()).collect()
}

#[test]
fn no_name_address_identifier_or_log_text_is_left() {
    let (before, after) = (written(&items()), written(&hidden()));
    let secrets = "acme doorman guard rack7 payroll shop cart moat nightly nginx crown-jewels ledger \
                   10.244 10.96 10.0.0.1 fd00 0b9f3c1e c0ffee aaaa1111";
    for secret in secrets.split_whitespace() {
        assert!(before.contains(secret) && !after.contains(secret), "{secret} in {after}");
    }
}

#[test]
fn what_referred_to_each_other_still_does_and_the_sentences_still_read() {
    let [Item::Incident(cause), Item::Incident(effect), Item::Event(event), ..] = &hidden()[..]
    else {
        panic!("the order changed");
    };
    let pod = event.pod.as_ref().unwrap();
    assert_eq!(effect.caused_by, cause.id);
    assert_eq!(
        (&cause.event_ids[0], &cause.pods[0], &cause.labels),
        (&event.id, &pod.name, &pod.labels)
    );
    assert_eq!((&*cause.cause().code, &*cause.subject().kind), ("app-exited", "Deployment"));
    assert_eq!(cause.evidence[1].text, format!("it listened on {}:9443", pod.addresses[0]));
    assert_eq!(cause.cause().summary, "Container \"container-1\" ends by itself with exit code 1.");
    let name = &pod.owner.as_ref().unwrap().name;
    assert_eq!(cause.fix.as_ref().unwrap().command[4], format!("deployment/{name}"));
}
