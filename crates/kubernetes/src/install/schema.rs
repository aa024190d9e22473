//! The schema of a Rust type, in the structural form that Kubernetes asks for.
//!
//! This does not use `kube::core::schema`. Its rewriter drops the descriptions of an enum's
//! variants, which `kubectl explain` shows, and leaves in defaults and values of several types.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

pub(super) const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

/// The schema of `T`. It has no defaults, so that a stored spec holds only what the user wrote.
pub(super) fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    restructure(&mut schema);
    schema
}

fn restructure(schema: &mut Value) {
    let Some(node) = schema.as_object_mut() else { return };
    collapse_alternatives(node);
    // The server drops a null, which makes it the same as an absent field.
    if let Some(Value::Array(types)) = node.get("type") {
        node["type"] = types.iter().find(|name| *name != "null").cloned().unwrap_or_default();
    }
    if let Some(Value::String(text)) = node.get_mut("description") {
        *text = text.replace('\n', " ").replace("[`", "`").replace("`]", "`");
    }
    flatten_enum(node);
    node.retain(|key, value| match key.as_str() {
        "title" | "default" => false,
        "format" => value == "date-time",
        "additionalProperties" => *value != false,
        _ => true,
    });
    if node.get("additionalProperties") == Some(&Value::Bool(true)) {
        node.remove("additionalProperties");
        node.insert(PRESERVE.into(), true.into());
    }
    for (key, below) in node {
        match (key.as_str(), below) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(restructure),
            ("items" | "additionalProperties", below) => restructure(below),
            _ => {}
        }
    }
}

/// Replaces `anyOf`: an optional `T` becomes `T`, and a choice of several types becomes any value.
fn collapse_alternatives(node: &mut Map<String, Value>) {
    while let Some(Value::Array(mut alternatives)) = node.remove("anyOf") {
        alternatives.retain(|alternative| alternative["type"] != "null");
        let collapsed = match alternatives.as_slice() {
            [only] => only.clone(),
            _ => json!({PRESERVE: true}),
        };
        for (key, value) in collapsed.as_object().into_iter().flatten() {
            node.entry(key).or_insert(value.clone());
        }
    }
}

/// Replaces `oneOf` with an `enum` of strings, and appends each variant's meaning to the
/// description.
fn flatten_enum(node: &mut Map<String, Value>) {
    let Some(Value::Array(variants)) = node.remove("oneOf") else { return };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut description = node.get("description").map(text).unwrap_or_default();
    for variant in &variants {
        description +=
            &format!("\n- {}: {}", text(&variant["const"]), text(&variant["description"]));
    }
    node.insert("description".into(), description.into());
    node.insert("type".into(), "string".into());
    node.insert("enum".into(), variants.iter().map(|variant| variant["const"].clone()).collect());
}

/// Adds to the schema of the field at a dotted path. `*` stands for the values of a map.
pub(super) fn constrain(schema: &mut Value, path: &str, constraints: Value) {
    let field = path.split('.').fold(schema, |schema, name| match name {
        "*" => &mut schema["additionalProperties"],
        name => &mut schema["properties"][name],
    });
    if let (Value::Object(field), Value::Object(constraints)) = (field, constraints) {
        field.extend(constraints);
        field.retain(|_, value| !value.is_null());
    }
}
