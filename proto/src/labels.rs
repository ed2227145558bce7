//! Label matching, as Kubernetes does it.

use std::collections::BTreeMap;

use crate::v1::LabelRequirement;

impl LabelRequirement {
    /// Whether these labels meet it. None meet an operator that is not known.
    pub fn is_met_by(&self, labels: &BTreeMap<String, String>) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            // Only a node affinity has these.
            "Gt" | "Lt" => {
                let number = |text: &String| text.parse::<i64>().ok();
                let pair = value.and_then(number).zip(self.values.first().and_then(number));
                pair.is_some_and(
                    |(own, bound)| if self.operator == "Gt" { own > bound } else { own < bound },
                )
            }
            _ => false,
        }
    }
}
