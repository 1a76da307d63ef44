use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

/// The schema of a tool's arguments, without the parts that would only cost tokens.
pub fn parameters<Args: JsonSchema>() -> Value {
    let settings =
        SchemaSettings::draft07().with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    let mut schema = settings
        .with_transform(RecursiveTransform(trim))
        .into_generator()
        .into_root_schema_for::<Args>();
    schema.remove("description");
    // Some providers refuse an object schema that lacks this.
    schema
        .ensure_object()
        .entry("properties")
        .or_insert_with(|| json!({}));
    schema.to_value()
}

fn trim(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    keywords.retain(|key, value| {
        !(matches!(&**key, "title" | "format" | "default") || key == "minimum" && *value == 0)
    });
    // An optional argument is left out, not null.
    for key in ["type", "enum"] {
        if let Some(Value::Array(choices)) = keywords.get_mut(key) {
            choices.retain(|choice| !choice.is_null() && (key == "enum" || choice != "null"));
        }
    }
    if let Some(kind) = keywords.get_mut("type")
        && let Some([only]) = kind.as_array().map(Vec::as_slice)
    {
        *kind = only.clone();
    }
    if let Some(Value::String(text)) = keywords.get_mut("description") {
        *text = text.replace('\n', " ");
    }
}
