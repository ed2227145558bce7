//! Small phrases that every format shares. None of them is escaped yet.

pub use probelight_proto::names::{count, endpoint};
use probelight_proto::{
    Duration, Timestamp,
    v1::{ObjectRef, Subject},
};

/// "a, b, c and 4 more".
pub fn list(items: &[impl AsRef<str>], most: usize) -> String {
    let shown: Vec<&str> = items.iter().take(most).map(AsRef::as_ref).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// At most `most` characters, ending in an ellipsis where some were left out.
pub fn shorten(text: &str, most: usize) -> String {
    if text.chars().count() <= most {
        return text.into();
    }
    text.chars().take(most.saturating_sub(3)).chain("...".chars()).collect()
}

/// A phrase with a capital letter and a full stop.
pub fn sentence(phrase: &str) -> String {
    let mut letters = phrase.trim_end().trim_end_matches('.').chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).chain(['.']).collect()
}

/// "14:02:11", in UTC.
pub fn clock(time: Timestamp) -> String {
    time.to_jiff().strftime("%H:%M:%S").to_string()
}

/// "2026-03-01", in UTC.
pub fn date(time: Timestamp) -> String {
    time.to_jiff().strftime("%Y-%m-%d").to_string()
}

/// "2026-03-01 14:02:11 UTC".
pub fn date_time(time: Timestamp) -> String {
    format!("{} {} UTC", date(time), clock(time))
}

/// "shop/cart", or just the name where there is no namespace.
pub fn qualified(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}") }
}

/// "deployment/cart", as kubectl takes it.
pub(crate) fn kind_and_name(kind: &str, name: &str) -> String {
    format!("{}/{name}", kind.to_lowercase())
}

/// "deployment shop/cart".
pub fn object(object: &ObjectRef) -> String {
    let namespace = if object.kind == "Namespace" { "" } else { &object.namespace };
    format!("{} {}", object.kind.to_lowercase(), qualified(namespace, &object.name))
}

/// "deployment shop/cart, container app".
pub fn subject(subject: &Subject) -> String {
    let name = object(&ObjectRef::new(&subject.kind, &subject.namespace, &subject.name));
    match subject.container.as_str() {
        "" => name,
        container => format!("{name}, container {container}"),
    }
}

/// A length of time to the second: "40 s", "9 minutes". Clocks differ, so one below zero is "0 s".
pub fn span(span: Duration) -> String {
    match span.as_secs_f64() {
        seconds @ ..10.0 => format!("{:.0} s", seconds.max(0.0).abs()),
        _ => span.to_string(),
    }
}

/// A length of time as kubectl's AGE column gives it: "40s", "9m", "3d".
pub fn age(age: Duration) -> String {
    match age.seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// "1.5 MiB".
pub fn bytes(bytes: u64) -> String {
    match bytes as f64 / f64::from(1 << 20) {
        mib @ ..1024.0 => format!("{mib:.1} MiB"),
        mib => format!("{:.1} GiB", mib / 1024.0),
    }
}
