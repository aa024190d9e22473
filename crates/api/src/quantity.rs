//! Sizes, as Kubernetes writes them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Scalar;

const SUFFIXES: [(&str, f64); 13] = [
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("Pi", (1u64 << 50) as f64),
    ("Ei", (1u64 << 60) as f64),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
];

/// An amount such as `10Gi`, `500m` or `2`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "Scalar")]
#[schemars(inline)]
pub struct Quantity {
    text: String,
    value: f64,
}

impl Quantity {
    /// The amount in whole units, rounded up.
    pub fn units(&self) -> u64 {
        self.value.ceil() as u64
    }

    /// The exact amount.
    pub fn value(&self) -> f64 {
        self.value
    }

    /// The amount as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl From<Quantity> for String {
    fn from(quantity: Quantity) -> Self {
        quantity.text
    }
}

impl TryFrom<Scalar> for Quantity {
    type Error = String;

    fn try_from(written: Scalar) -> Result<Self, String> {
        let text = written.to_string();
        let suffixed = |&(suffix, scale)| Some((text.strip_suffix(suffix)?, scale));
        let (number, scale) = SUFFIXES.iter().find_map(suffixed).unwrap_or((&text, 1.0));
        match number.parse::<f64>().map(|number| number * scale) {
            Ok(value) if (0.0..=i64::MAX as f64).contains(&value) => Ok(Self { text, value }),
            _ => Err(format!("{text:?} is not a quantity; write it like 10Gi, 512Mi or 500m")),
        }
    }
}
