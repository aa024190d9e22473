//! Parses and compares parameters' values in the way that the server does.

use quorate_api::Scalar;

/// The size of each unit, in bytes or in microseconds.
const UNITS: [(&str, f64); 11] = [
    ("B", 1.0),
    ("kB", 1024.0),
    ("MB", 1_048_576.0),
    ("GB", 1_073_741_824.0),
    ("TB", 1_099_511_627_776.0),
    ("us", 1.0),
    ("ms", 1e3),
    ("s", 1e6),
    ("min", 6e7),
    ("h", 3.6e9),
    ("d", 8.64e10),
];

pub(super) fn text(value: &Scalar) -> String {
    match value {
        Scalar::Bool(true) => "on".to_owned(),
        Scalar::Bool(false) => "off".to_owned(),
        other => other.to_string(),
    }
}

/// Quotes a value for a configuration file.
pub(super) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\n', r"\n"))
}

/// Parses a boolean. The server accepts any prefix of its words, except the "o" that `on` and `off`
/// share.
pub(super) fn boolean(text: &str) -> Option<bool> {
    let text = text.to_lowercase();
    let begins = |words: [&str; 4]| words.iter().any(|word| word.starts_with(&text));
    let (on, off) = (begins(["on", "true", "yes", "1"]), begins(["off", "false", "no", "0"]));
    (on != off).then_some(on)
}

/// A whole number with no unit. Like C, the server reads a leading 0 as octal.
pub(super) fn count(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => u64::from_str_radix(&text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

/// Parses a number with a unit, into bytes or microseconds. A unit without a number counts as one
/// unit.
fn amount(text: &str) -> Option<f64> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let (_, size) = UNITS.iter().find(|(unit, _)| *unit == &text.trim()[number.len()..])?;
    Some(size * if number.is_empty() { 1.0 } else { plain(number)? })
}

fn plain(text: &str) -> Option<f64> {
    count(text).map(|count| count as f64).or_else(|| text.trim().parse().ok())
}

pub(super) fn is_zero(text: &str) -> bool {
    plain(text).or_else(|| amount(text)) == Some(0.0)
}

/// A row of `pg_settings`.
pub(super) struct Shown {
    pub value: String,
    pub unit: Option<String>,
    pub kind: String,
}

impl Shown {
    /// Whether the shown value is what the server would make of `text`.
    pub(super) fn means(&self, text: &str) -> bool {
        let number = plain(text).or_else(|| Some(amount(text)? / amount(self.unit.as_ref()?)?));
        let numbers = number.zip(self.value.parse::<f64>().ok());
        match self.kind.as_str() {
            "integer" => numbers.is_some_and(|(given, shown)| given.round_ties_even() == shown),
            // The server shows six significant digits.
            "real" => {
                numbers.is_some_and(|(given, shown)| (given - shown).abs() <= shown.abs() * 1e-5)
            }
            "string" => self.value == text,
            _ => {
                self.value.eq_ignore_ascii_case(text)
                    || boolean(text).is_some_and(|given| Some(given) == boolean(&self.value))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(value: &str, unit: &str, kind: &str) -> Shown {
        let unit = Some(unit.to_owned()).filter(|unit| !unit.is_empty());
        Shown { value: value.into(), unit, kind: kind.into() }
    }

    #[test]
    fn values_compare_by_meaning() {
        let buffers = shown("131072", "8kB", "integer");
        assert!(
            ["1GB", "1024 MB", "131072", "0x20000", "0400000"]
                .iter()
                .all(|text| buffers.means(text))
        );
        assert!(["1gb", "1MB", "", "lots"].iter().all(|text| !buffers.means(text)));
        assert!(shown("90", "s", "integer").means("1.5min"));
        assert!(shown("1.1", "", "real").means("1.10"));
        assert!(shown("on", "", "bool").means("YES") && !shown("on", "", "bool").means("o"));
        assert!(shown("on", "", "enum").means("true") && shown("ddl", "", "enum").means("DDL"));
    }

    #[test]
    fn a_number_means_what_the_server_rounds_it_to() {
        assert!(shown("98", "kB", "integer").means("100000B"));
        assert!(!shown("97", "kB", "integer").means("100000B"));
    }
}
