//! Cuts an object down before it is typed, so that only a fault in a field that matters stops a check.

use k8s_openapi::ByteString;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

const CONTAINER_FIELDS: [&str; 6] =
    ["name", "ports", "livenessProbe", "readinessProbe", "startupProbe", "restartPolicy"];

/// A field of the wrong type.
#[derive(Debug, thiserror::Error)]
#[error("{}: {why}", self.path.join(".").replace(".[", "["))]
pub struct WrongType {
    path: Vec<String>,
    why: String,
}

impl WrongType {
    /// The field's path as a JSON pointer has it.
    pub fn pointer(&self) -> String {
        self.path.join("/").replace(['[', ']'], "")
    }
}

/// `below` is the JSON pointer to the part of its object that the value was cut from.
pub fn typed<T: DeserializeOwned>(value: Value, below: &str) -> Result<T, WrongType> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let within = error.path().iter().map(ToString::to_string);
        let path = below.split('/').skip(1).map(String::from).chain(within).collect();
        let why = error
            .inner()
            .to_string()
            .replace("invalid type: ", "it is ")
            .replace("invalid value: ", "it is ");
        let why = why
            .replace(", expected ", ", and must be ")
            .replace("be i32", "be a whole number")
            .replace("be i64", "be a whole number");
        WrongType { path, why }
    })
}

fn pick(object: &Value, fields: &[&str]) -> Value {
    let present = fields.iter().filter_map(|key| Some((key.to_string(), object.get(key)?.clone())));
    Value::Object(present.collect())
}

/// Makes `8080.0` a port again, as kubectl does. Some generators write every number so.
pub fn whole_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(whole_numbers),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|it| it.fract() == 0.0) {
                *number = (whole as i64).into();
            }
        }
        _ => {}
    }
}

/// Labels as strings, though YAML may have read `version: 1` as a number.
pub fn strings(labels: &Value) -> Value {
    let text = |value: &Value| match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    };
    let all = labels.as_object().into_iter().flatten();
    Value::Object(all.map(|(key, value)| (key.clone(), text(value).into())).collect())
}

/// The metadata that matters, with `namespace` where the object names none.
pub fn metadata(object: &Value, namespace: &str) -> Value {
    let given = &object["metadata"];
    let mut kept = pick(given, &["ownerReferences", "creationTimestamp"]);
    let names = strings(&pick(given, &["name", "generateName"]));
    kept["name"] = names.get("name").or(names.get("generateName")).cloned().unwrap_or_default();
    kept["namespace"] =
        given["namespace"].as_str().filter(|it| !it.is_empty()).unwrap_or(namespace).into();
    kept["labels"] = strings(&given["labels"]);
    let marks_of_static_pod = ["kubernetes.io/config.mirror", "kubernetes.io/config.hash"];
    kept["annotations"] = pick(&given["annotations"], &marks_of_static_pod);
    kept
}

/// A pod with this metadata and the template's labels, ports and probes.
pub fn pod(template: &Value, mut metadata: Value) -> Value {
    metadata["labels"] = strings(&template["metadata"]["labels"]);
    let mut spec = pick(&template["spec"], &["hostNetwork", "nodeName"]);
    for list in ["containers", "initContainers"] {
        let containers = template["spec"][list].as_array().into_iter().flatten();
        spec[list] = containers.map(|container| pick(container, &CONTAINER_FIELDS)).collect();
    }
    json!({"metadata": metadata, "spec": spec})
}

pub fn service(object: &Value, metadata: Value) -> Value {
    let mut spec = pick(&object["spec"], &["type", "ports", "externalName"]);
    spec["selector"] = strings(&object["spec"]["selector"]);
    json!({"metadata": metadata, "spec": spec})
}

pub fn policy(object: &Value, metadata: Value) -> Value {
    let mut spec = pick(&object["spec"], &["podSelector", "policyTypes"]);
    if let Some(labels) = spec.pointer_mut("/podSelector/matchLabels") {
        *labels = strings(labels);
    }
    let rules = object["spec"]["ingress"].as_array().into_iter().flatten();
    spec["ingress"] = rules.map(|rule| pick(rule, &["ports"])).collect();
    json!({"metadata": metadata, "spec": spec})
}

/// An object that configures hooks, without its annotations, status and schemas.
pub fn configuration(object: &Value, metadata: Value) -> Value {
    let mut kept = pick(object, &["webhooks", "spec"]);
    kept["metadata"] = metadata;
    if let Some(versions) = kept.pointer_mut("/spec/versions") {
        *versions = json!([]);
    }
    kept
}

/// What a caBundle turned out to be.
pub enum Bundle {
    Base64,
    /// Such as `${CA_BUNDLE}`, or the encoded newline that kubebuilder writes.
    Placeholder,
    NotBase64,
}

/// Takes a caBundle that is not base64 out of a client's configuration.
pub fn ca_bundle(client: &mut Map<String, Value>) -> Bundle {
    let Some(given) = client.remove("caBundle").filter(|it| !it.is_null()) else {
        return Bundle::Base64;
    };
    // Go's decoder skips line breaks.
    let text = given.as_str().unwrap_or("not a string").replace(['\r', '\n'], "");
    if text.starts_with('$') {
        return Bundle::Placeholder;
    }
    let Ok(ByteString(bytes)) = serde_json::from_value(text.clone().into()) else {
        return Bundle::NotBase64;
    };
    client.insert("caBundle".into(), text.into());
    if bytes.trim_ascii().is_empty() { Bundle::Placeholder } else { Bundle::Base64 }
}
