//! JSON Schemas as TypeScript types, which models read more easily and in fewer tokens.

use schemars::JsonSchema;
use serde_json::Value;

/// The type of a Rust value as a script sees it.
pub fn type_for<T: JsonSchema>() -> String {
    type_of(&dsh_tools::parameters::<T>())
}

/// A type on one line. What it cannot express is `unknown`.
pub fn type_of(schema: &Value) -> String {
    let union = |members: &[Value], each: &dyn Fn(&Value) -> String| {
        Vec::from_iter(members.iter().map(each)).join(" | ")
    };
    if let Some(constant) = schema.get("const") {
        constant.to_string()
    } else if let Value::Array(choices) = &schema["enum"] {
        union(choices, &Value::to_string)
    } else if let Some(Value::Array(choices)) = schema.get("oneOf").or(schema.get("anyOf"))
        && schema["properties"]
            .as_object()
            .is_none_or(serde_json::Map::is_empty)
    {
        union(choices, &type_of)
    } else if let Value::Array(kinds) = &schema["type"] {
        union(kinds, &|kind| of_kind(kind, schema))
    } else {
        of_kind(&schema["type"], schema)
    }
}

/// One member of an object type.
pub fn member(about: Option<&str>, name: &str, optional: bool, kind: &str) -> String {
    let about = about
        .map(|text| format!("/** {} */ ", text.replace("*/", "*\\/")))
        .unwrap_or_default();
    let plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let name = if plain {
        name.into()
    } else {
        Value::from(name).to_string()
    };
    format!("{about}{name}{}: {kind}", if optional { "?" } else { "" })
}

fn of_kind(kind: &Value, schema: &Value) -> String {
    match kind.as_str() {
        Some("object") => object(schema),
        Some("array") => match type_of(&schema["items"]) {
            item if item.contains(" | ") => format!("({item})[]"),
            item => format!("{item}[]"),
        },
        Some("integer") => "number".into(),
        Some(plain @ ("string" | "number" | "boolean" | "null")) => plain.into(),
        _ => "unknown".into(),
    }
}

fn object(schema: &Value) -> String {
    let Value::Object(fields) = &schema["properties"] else {
        return format!(
            "Record<string, {}>",
            type_of(&schema["additionalProperties"])
        );
    };
    let required = |name: &str| {
        schema["required"]
            .as_array()
            .is_some_and(|names| names.iter().any(|it| it == name))
    };
    let members = fields.iter().map(|(name, field)| {
        member(
            field["description"].as_str(),
            name,
            !required(name),
            &type_of(field),
        )
    });
    format!("{{{}}}", Vec::from_iter(members).join("; "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_schema_reads_as_a_type() {
        let schema = json!({
            "type": "object", "required": ["glob"],
            "properties": {
                "glob": { "type": "string", "description": "Such as **/*.rs" },
                "max-count": { "type": ["integer", "null"] },
                "kinds": { "type": "array", "items": { "enum": ["file", "folder"] } },
                "env": { "type": "object", "additionalProperties": { "type": "string" } },
                "tree": { "$ref": "#/tree" },
            },
        });
        assert_eq!(
            type_of(&schema),
            r#"{/** Such as **\/*.rs */ glob: string; "max-count"?: number | null; kinds?: ("file" | "folder")[]; env?: Record<string, string>; tree?: unknown}"#
        );
    }
}
