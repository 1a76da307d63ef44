//! Checks values against schemas that arrive at run time.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

/// A JSON Schema in the subset that dsh enforces. Any other keyword is refused, not ignored.
#[derive(Debug, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a schema object"
)]
pub struct Shape {
    #[serde(rename = "type")]
    kind: Option<Kind>,
    #[serde(default)]
    properties: BTreeMap<String, Shape>,
    #[serde(default)]
    required: Vec<String>,
    additional_properties: Option<bool>,
    items: Option<Box<Shape>>,
    #[serde(rename = "enum")]
    choices: Option<Vec<Value>>,
    #[serde(rename = "const")]
    constant: Option<Value>,
    one_of: Option<Vec<Shape>>,
    #[serde(rename = "description")]
    _description: Option<String>,
    #[serde(rename = "title")]
    _title: Option<String>,
    #[serde(rename = "default")]
    _default: Option<IgnoredAny>,
    #[serde(rename = "examples")]
    _examples: Option<IgnoredAny>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase", variant_identifier)]
enum Kind {
    Object,
    Array,
    String,
    Number,
    Integer,
    Boolean,
    Null,
}

const MAX_VIOLATIONS: usize = 20;

impl Shape {
    /// Reads a schema; the error names the place and the fault.
    pub fn parse(schema: &Value) -> Result<Self, String> {
        serde_path_to_error::deserialize(schema).map_err(|error| error.to_string())
    }

    /// Reads a schema that can be a tool's arguments.
    pub fn parse_object(schema: &Value) -> Result<Self, String> {
        if schema["type"] != "object" {
            return Err(r#"its root must be {"type":"object","properties":{...}}"#.into());
        }
        Self::parse(schema)
    }

    /// The error lists the ways in which `value` does not fit.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let mut faults = Vec::new();
        self.visit(value, "$", &mut faults);
        faults.truncate(MAX_VIOLATIONS);
        if faults.is_empty() {
            Ok(())
        } else {
            Err(faults.join("; "))
        }
    }

    fn visit(&self, value: &Value, at: &str, faults: &mut Vec<String>) {
        if faults.len() >= MAX_VIOLATIONS {
            return;
        }
        if let Some(kind) = self.kind.filter(|kind| !kind.admits(value)) {
            return faults.push(format!(
                "{at} must be of type {}",
                format!("{kind:?}").to_lowercase()
            ));
        }
        if let Some(constant) = self.constant.as_ref().filter(|&it| it != value) {
            faults.push(format!("{at} must be {constant}"));
        }
        if let Some(choices) = self.choices.as_ref().filter(|it| !it.contains(value)) {
            faults.push(format!("{at} must be one of {}", Value::from(&choices[..])));
        }
        if let Some(shapes) = &self.one_of
            && shapes.iter().filter(|it| it.check(value).is_ok()).count() != 1
        {
            faults.push(format!("{at} must fit exactly one choice of its oneOf"));
        }
        if let (Some(shape), Value::Array(items)) = (&self.items, value) {
            for (index, item) in items.iter().enumerate() {
                shape.visit(item, &format!("{at}[{index}]"), faults);
            }
        }
        let Value::Object(fields) = value else { return };
        let missing = self
            .required
            .iter()
            .filter(|key| !fields.contains_key(*key));
        faults.extend(missing.map(|key| format!("{at}.{key} is required")));
        for (key, field) in fields {
            match self.properties.get(key) {
                Some(shape) => shape.visit(field, &format!("{at}.{key}"), faults),
                None if self.additional_properties == Some(false) => {
                    faults.push(format!("{at}.{key} is not allowed"))
                }
                None => {}
            }
        }
    }
}

impl Kind {
    fn admits(self, value: &Value) -> bool {
        match self {
            Self::Object => value.is_object(),
            Self::Array => value.is_array(),
            Self::String => value.is_string(),
            Self::Number => value.is_number(),
            Self::Integer => value.as_f64().is_some_and(|number| number.fract() == 0.0),
            Self::Boolean => value.is_boolean(),
            Self::Null => value.is_null(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_violation_is_named_by_its_path() {
        let shape = Shape::parse_object(&json!({
            "type": "object", "required": ["id", "tags"], "additionalProperties": false,
            "properties": {
                "id": { "type": "integer" },
                "tags": { "type": "array", "items": { "enum": ["a", "b"] } },
                "size": { "oneOf": [{ "type": "number" }, { "const": "auto" }] },
            },
        }))
        .unwrap();
        assert_eq!(
            shape.check(&json!({ "id": 2.0, "tags": ["a"], "size": "auto" })),
            Ok(())
        );
        assert_eq!(
            shape
                .check(&json!({ "tags": ["a", "c"], "size": "big", "other": 1 }))
                .unwrap_err(),
            r#"$.id is required; $.tags[1] must be one of ["a","b"]; $.size must fit exactly one choice of its oneOf; $.other is not allowed"#
        );
    }

    #[test]
    fn a_keyword_that_would_not_be_enforced_is_refused() {
        let fault = |field| Shape::parse(&json!({ "properties": { "n": field } })).unwrap_err();
        assert!(fault(json!({ "minimum": 1 })).starts_with("properties.n.minimum: unknown field"));
        assert!(
            fault(json!({ "type": "int" })).starts_with("properties.n.type: unknown variant `int`")
        );
        assert!(Shape::parse_object(&json!({ "type": "string" })).is_err());
    }
}
