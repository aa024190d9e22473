//! The resources' definitions, field by field.

use anyhow::Result;
use serde_json::Value;

pub struct Definition {
    pub kind: String,
    /// All of its `spec`.
    pub whole: Value,
    /// The schema of each field, by its path.
    pub fields: Vec<(String, Value)>,
}

pub fn definitions() -> Result<Vec<Definition>> {
    let objects = serde_saphyr::from_multiple::<Value>(&crate::quorate(&["manifests"])?)?;
    let ours = objects.into_iter().filter(|object| object["kind"] == "CustomResourceDefinition");
    let read = |mut object: Value| {
        let (whole, mut fields) = (object["spec"].take(), Vec::new());
        for part in ["spec", "status"] {
            let root = &whole["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
            gather(part.to_owned(), &root[part], &mut fields);
        }
        Definition { kind: text(&whole["names"]["kind"]), whole, fields }
    };
    Ok(ours.map(read).collect())
}

fn gather(path: String, schema: &Value, fields: &mut Vec<(String, Value)>) {
    fields.push((path.clone(), schema.clone()));
    let mut named = Vec::from_iter(schema["properties"].as_object().into_iter().flatten());
    named.sort_by_key(|(name, _)| *name);
    for (name, field) in named {
        gather(format!("{path}.{name}"), field, fields);
    }
    for (key, step) in [("items", "[]"), ("additionalProperties", ".*")] {
        schema
            .get(key)
            .into_iter()
            .for_each(|inner| gather(format!("{path}{step}"), inner, fields));
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
