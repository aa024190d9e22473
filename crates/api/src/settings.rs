//! The server parameters that a user sets in `spec.parameters`.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A server's parameters, as the user wrote them.
pub type Settings = BTreeMap<String, Scalar>;

/// A parameter's name in normal form, so that `Max-Connections` and `max_connections` are equal.
pub fn parameter_key(name: &str) -> String {
    name.to_lowercase().replace('-', "_")
}

/// A parameter's value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "must be a single value: text, a number, true or false")]
pub enum Scalar {
    /// A boolean. Each engine spells it in its own way.
    Bool(bool),
    /// A number.
    Number(serde_json::Number),
    /// Text.
    Text(String),
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            // JSON's own form of a fraction may have an exponent, which servers do not read.
            Self::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
                Some(fraction) => fraction.fmt(f),
                None => number.fmt(f),
            },
            Self::Text(text) => text.fmt(f),
        }
    }
}
