//! Label selectors, as objects hold them and as kubectl takes them.

use std::{collections::BTreeMap, fmt, str::FromStr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use probelight_proto::v1::LabelRequirement;

/// Requirements that a set of labels must all meet. With none, it matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(pub Vec<LabelRequirement>);

/// A selector that kubectl would not take.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot read {0:?} in the label selector: \
     expected KEY, !KEY, KEY=VALUE, KEY!=VALUE, KEY in (A,B) or KEY notin (A,B)"
)]
pub struct SelectorError(String);

impl Selector {
    /// Whether these labels meet every requirement.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|term| term.is_met_by(labels))
    }

    /// Whether it matches everything.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<Option<&LabelSelector>> for Selector {
    fn from(selector: Option<&LabelSelector>) -> Self {
        let Some(selector) = selector else { return Self::default() };
        let equal = selector.match_labels.iter().flatten();
        let equal = equal.map(|(key, value)| term(key, "In", vec![value.clone()]));
        let others = selector.match_expressions.iter().flatten();
        let others =
            others.map(|e| term(&e.key, &e.operator, e.values.clone().unwrap_or_default()));
        Self(equal.chain(others).collect())
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = (in_list || c == '(') && c != ')';
            c == ',' && !in_list
        });
        let parse = |text: &str| parse_term(text.trim()).ok_or_else(|| SelectorError(text.into()));
        terms.map(parse).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, LabelRequirement { key, operator, values }) in self.0.iter().enumerate() {
            f.write_str(if index > 0 { "," } else { "" })?;
            match (operator.as_str(), values.as_slice()) {
                ("Exists", _) => write!(f, "{key}"),
                ("DoesNotExist", _) => write!(f, "!{key}"),
                ("In", [value]) => write!(f, "{key}={value}"),
                _ => write!(f, "{key} {} ({})", operator.to_lowercase(), values.join(",")),
            }?;
        }
        Ok(())
    }
}

fn term(key: &str, operator: &str, values: Vec<String>) -> LabelRequirement {
    LabelRequirement { key: key.into(), operator: operator.into(), values }
}

fn parse_term(text: &str) -> Option<LabelRequirement> {
    let (key, operator, values) = if let Some((head, list)) = text.split_once('(') {
        let (key, operator) = match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, "In"),
            [key, "notin"] => (key, "NotIn"),
            _ => return None,
        };
        (key, operator, list.strip_suffix(')')?.split(',').collect())
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, "NotIn", vec![value])
    } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
        (key, "In", vec![value])
    } else if let Some(key) = text.strip_prefix('!') {
        (key, "DoesNotExist", vec![])
    } else {
        (text, "Exists", vec![])
    };
    let is_name =
        |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let values: Vec<String> = values.into_iter().map(|value| value.trim().into()).collect();
    let key = key.trim();
    (!key.is_empty() && is_name(key) && values.iter().all(|value| is_name(value)))
        .then(|| term(key, operator, values))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_kubectls_do_and_survive_printing() {
        let labels = BTreeMap::from([("app".into(), "cart".into()), ("tier".into(), "web".into())]);
        for (text, matches) in [
            ("", true),
            ("app=cart, tier==web", true),
            ("app!=cart", false),
            ("zone!=a", true),
            ("app in (a, cart),!zone", true),
            ("tier notin (web,db)", false),
            ("app,zone", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), matches, "{text}");
            assert_eq!(selector.to_string().parse::<Selector>().unwrap(), selector);
        }
    }

    #[test]
    fn a_malformed_selector_is_refused_by_its_bad_term() {
        for text in ["a in (b", "=b", "a b", "a=b,", "a within (b)"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
        assert!("a=b,c d".parse::<Selector>().unwrap_err().to_string().contains(r#""c d""#));
    }
}
