//! Tells the strings in a message's JSON from the times, numbers and enum values written as strings.

use std::collections::HashMap;

use prost::Message as _;
use prost_types::{FileDescriptorSet, field_descriptor_proto::Type};
use serde_json::Value;

enum Holds {
    Text,
    /// Every map in the schema has strings for keys in JSON, and strings or numbers for values.
    Map {
        of_text: bool,
    },
    Message(String),
}

/// What each field holds, by "Message.jsonName".
pub struct Schema(HashMap<String, Holds>);

impl Default for Schema {
    fn default() -> Self {
        let set = FileDescriptorSet::decode(probelight_proto::DESCRIPTORS)
            .unwrap_or_else(|error| unreachable!("the build script wrote these: {error}"));
        let files = set.file.iter().filter(|file| file.package() == "probelight.v1");
        let mut fields = HashMap::new();
        for message in files.flat_map(|file| &file.message_type) {
            for field in &message.field {
                let of = field.type_name().rsplit('.').next().unwrap_or_default();
                let entry = message.nested_type.iter().find(|nested| nested.name() == of);
                let holds = match (field.r#type(), entry) {
                    (Type::String, _) => Holds::Text,
                    (_, Some(entry)) => {
                        Holds::Map { of_text: entry.field[1].r#type() == Type::String }
                    }
                    (Type::Message, None) => Holds::Message(of.into()),
                    _ => continue,
                };
                fields.insert(format!("{}.{}", message.name(), field.json_name()), holds);
            }
        }
        Self(fields)
    }
}

impl Schema {
    #[cfg(test)]
    pub fn has(&self, field: &str) -> bool {
        self.0.contains_key(field)
    }

    /// Visits every string in a message, map keys included, with the field that it is in.
    pub fn each_string(
        &self,
        message: &str,
        json: &mut Value,
        visit: &mut impl FnMut(&str, &mut String),
    ) {
        for (name, value) in json.as_object_mut().into_iter().flatten() {
            let field = format!("{message}.{name}");
            let Some(holds) = self.0.get(&field) else { continue };
            let values = match value {
                Value::Array(items) => &mut items[..],
                one => std::slice::from_mut(one),
            };
            for value in values {
                match (holds, value) {
                    (Holds::Text, Value::String(text)) => visit(&field, text),
                    (Holds::Message(inner), value) => self.each_string(inner, value, visit),
                    (Holds::Map { of_text }, Value::Object(map)) => {
                        for (mut key, mut value) in std::mem::take(map) {
                            visit(&field, &mut key);
                            if let (true, Value::String(text)) = (of_text, &mut value) {
                                visit(&field, text);
                            }
                            map.insert(key, value);
                        }
                    }
                    _ => {}
                }
            }
        }
    }
}
