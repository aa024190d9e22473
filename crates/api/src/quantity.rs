//! Sizes, as Kubernetes writes them.

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Scalar;

/// Each suffix with its factor, in thousandths.
const SUFFIXES: [(&str, i128); 13] = [
    ("Ki", 1000 << 10),
    ("Mi", 1000 << 20),
    ("Gi", 1000 << 30),
    ("Ti", 1000 << 40),
    ("Pi", 1000 << 50),
    ("Ei", 1000 << 60),
    ("m", 1),
    ("k", 1000_i128.pow(2)),
    ("M", 1000_i128.pow(3)),
    ("G", 1000_i128.pow(4)),
    ("T", 1000_i128.pow(5)),
    ("P", 1000_i128.pow(6)),
    ("E", 1000_i128.pow(7)),
];

/// An amount such as `10Gi`, `500m` or `2`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "Scalar")]
#[schemars(inline)]
pub struct Quantity {
    text: String,
    value: Decimal,
}

impl Quantity {
    /// A size of `count` Gi.
    pub fn gibibytes(count: u32) -> Self {
        Self { text: format!("{count}Gi"), value: (u64::from(count) << 30).into() }
    }

    /// The amount in whole units, rounded up.
    pub fn units(&self) -> u64 {
        self.value.ceil().to_u64().unwrap_or(u64::MAX)
    }

    /// The exact amount.
    pub fn value(&self) -> Decimal {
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
        match amount(&text) {
            Some(value) if value <= i64::MAX.into() => Ok(Self { text, value }),
            Some(_) => Err(format!("{text:?} is too large; a quantity is less than 8Ei")),
            None => Err(format!("{text:?} is not a quantity; {}", advice(&text))),
        }
    }
}

/// The amount in decimal arithmetic. In floating point, `8.3G` would be one byte more than the
/// `8300M` that Kubernetes stores for it.
fn amount(text: &str) -> Option<Decimal> {
    let suffixed = |&(suffix, factor)| Some((text.strip_suffix(suffix)?, factor));
    let (number, factor) = SUFFIXES.iter().find_map(suffixed).unwrap_or((text, 1000));
    let has_exponent = number.contains(['e', 'E']);
    // Kubernetes takes an exponent or a suffix but never both, and no separator between digits.
    if has_exponent && number != text || number.contains('_') {
        return None;
    }
    let number = if has_exponent { Decimal::from_scientific(number) } else { number.parse() };
    let number = number.ok().filter(|number| *number >= Decimal::ZERO)?;
    Some(number.saturating_mul(Decimal::from_i128_with_scale(factor, 3).normalize()).normalize())
}

/// Advice for text that is no quantity. For `10GB` or `10 gib` it gives Kubernetes' spelling.
fn advice(text: &str) -> String {
    let number = text.trim_end_matches(char::is_alphabetic);
    let prefix = text[number.len()..].chars().next().unwrap_or_default().to_ascii_uppercase();
    let respelled = format!("{}{prefix}i", number.trim());
    match amount(&respelled) {
        Some(_) => format!("write {respelled}"),
        None => "write it like 10Gi, 512Mi or 500m".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<u64, String> {
        Quantity::try_from(Scalar::Text(text.into())).map(|quantity| quantity.units())
    }

    #[test]
    fn binary_and_decimal_suffixes_scale_differently() {
        assert_eq!(read("1.5Gi"), Ok(3 << 29));
        assert_eq!(read("2G"), Ok(2_000_000_000));
        assert_eq!(read("1e3"), Ok(1000));
    }

    #[test]
    fn a_decimal_size_equals_the_form_that_kubernetes_stores() {
        assert_eq!(read("8.3G"), Ok(8_300_000_000));
        for tenths in 1..2000_u64 {
            let number = format!("{}.{}", tenths / 10, tenths % 10);
            assert_eq!(read(&format!("{number}G")), read(&format!("{tenths}00M")), "{number}");
            assert_eq!(read(&format!("{number}T")), Ok(tenths * 100_000_000_000), "{number}");
            assert_eq!(read(&format!("{number}Gi")), read(&format!("{}m", (tenths * 100) << 30)));
        }
        assert_eq!(read("9007199254740993"), Ok((1 << 53) + 1));
        for text in ["+5k", "5.k", ".005M", "5E3", "5e+3", "50000e-1"] {
            assert_eq!(read(text), Ok(5000), "{text}");
        }
    }

    #[test]
    fn a_size_in_everyday_spelling_is_refused_with_the_right_one() {
        for text in ["10GB", "10 GiB", "10gi", "10g"] {
            assert!(read(text).unwrap_err().ends_with("write 10Gi"), "{text}");
        }
    }

    #[test]
    fn what_kubernetes_would_refuse_is_refused() {
        for text in [
            "",
            "Gi",
            "-1Gi",
            "1e3Gi",
            "inf",
            "NaN",
            "1,5Gi",
            "9Ei",
            "10é",
            "1_000",
            ".",
            "1e99",
            "1e-9999999999",
            "99999999999999999999E",
        ] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
