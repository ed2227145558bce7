//! Probes that the API server refuses or drops. Typing a container would hide these faults.

use probelight_diagnosis::lint::Severity;
use serde_json::Value;

const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];
const HANDLERS: [&str; 4] = ["exec", "grpc", "httpGet", "tcpSocket"];
const SETTINGS: [&str; 6] = [
    "failureThreshold",
    "initialDelaySeconds",
    "periodSeconds",
    "successThreshold",
    "terminationGracePeriodSeconds",
    "timeoutSeconds",
];

pub struct Fault {
    pub severity: Severity,
    /// Below the container.
    pub path: String,
    pub summary: String,
    pub fix: String,
}

pub fn faults(container: &Value) -> Vec<Fault> {
    let mut faults = misspelt(container, &PROBES, "");
    for (name, probe) in PROBES.map(|name| (name, &container[name])) {
        let typos = misspelt(probe, &[&HANDLERS[..], &SETTINGS].concat(), &format!("{name}/"));
        let handlers: Vec<_> = HANDLERS.into_iter().filter(|it| !probe[it].is_null()).collect();
        let mut refuse = |path: String, what: String, fix: &str| {
            let summary = format!("The {name} {what}, so the API server refuses the pod.");
            faults.push(Fault { severity: Severity::Error, path, summary, fix: fix.into() });
        };
        // With no image it is a patch, and the rest of its probe is elsewhere.
        if probe.is_object() && container["image"].is_string() {
            match handlers.len() {
                0 => refuse(
                    name.into(),
                    "has no handler".into(),
                    "give it httpGet, tcpSocket, grpc or exec",
                ),
                1 => {}
                _ => refuse(
                    name.into(),
                    format!("has {}", handlers.join(" and ")),
                    "keep one of them",
                ),
            }
        }
        if let Some(passes @ 2..) =
            probe["successThreshold"].as_u64().filter(|_| name != "readinessProbe")
        {
            refuse(
                format!("{name}/successThreshold"),
                format!("has a successThreshold of {passes}"),
                "set it to 1",
            );
        }
        for handler in ["httpGet", "tcpSocket"] {
            if let Some(port) =
                probe[handler]["port"].as_str().filter(|it| it.parse::<u16>().is_ok())
            {
                let what =
                    format!("has the port \"{port}\" in quotes, which makes it an invalid name");
                refuse(format!("{name}/{handler}/port"), what, "take the quotes off");
            }
        }
        faults.extend(typos);
    }
    faults
}

/// Other unknown fields pass: many charts leave `enabled: true` in a probe, which does no harm.
fn misspelt(object: &Value, known: &[&str], path: &str) -> Vec<Fault> {
    let keys = object.as_object().into_iter().flatten().map(|(key, _)| key);
    let fault = |key: &String| {
        let is_like = |it: &&&str| {
            strsim::damerau_levenshtein(&key.to_lowercase(), &it.to_lowercase()) <= it.len() / 6
        };
        let meant = known.iter().find(is_like)?;
        Some(Fault {
            severity: Severity::Warning,
            path: format!("{path}{key}"),
            summary: format!(
                "There is no field {key}. kubectl refuses it, and other tools drop it."
            ),
            fix: format!("write {meant}"),
        })
    };
    keys.filter(|key| !known.contains(&key.as_str())).filter_map(fault).collect()
}
