//! Parses, compares and quotes parameters' values in the way that the server does.

use std::collections::BTreeSet;

use quorate_api::Scalar;

use super::connection::literal;

/// The server truncates the value that it shows for a variable to this length.
const MAX_SHOWN_LENGTH: usize = 1024;

/// A value as the server spells it.
pub(crate) fn text(value: &Scalar) -> String {
    match value {
        Scalar::Bool(true) => "ON".to_owned(),
        Scalar::Bool(false) => "OFF".to_owned(),
        other => other.to_string(),
    }
}

/// A whole number, which may end in K, M, G, T, P or E.
pub(crate) fn integer(text: &str) -> Option<i128> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = text[digits.len()..].to_ascii_uppercase();
    let power = ["", "K", "M", "G", "T", "P", "E"].iter().position(|known| *known == suffix)?;
    digits.parse::<i128>().ok()?.checked_mul(1 << (10 * power))
}

fn fraction(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_uppercase().as_str() {
        "ON" | "TRUE" | "1" => Some(true),
        "OFF" | "FALSE" | "0" => Some(false),
        _ => None,
    }
}

/// Whether two values mean the same to any variable that takes both.
pub(crate) fn same(one: &str, other: &str) -> bool {
    match (integer(one).zip(integer(other)), boolean(one).zip(boolean(other))) {
        (Some((one, other)), _) => one == other,
        (_, Some((one, other))) => one == other,
        _ => one == other || fraction(one).is_some_and(|number| Some(number) == fraction(other)),
    }
}

fn items(text: &str) -> BTreeSet<String> {
    let item =
        |item: &str| item.trim().trim_end_matches('/').to_lowercase().replace("utf8mb3", "utf8");
    text.split(',').map(item).collect()
}

/// Whether `shown` is the server's spelling of the value that it was `given`. The server reorders
/// and completes lists, and shows by name an enum value that was given by number.
pub(crate) fn shows(shown: &str, given: &str) -> bool {
    let is_number_or_boolean = fraction(shown).is_some() || boolean(shown).is_some();
    let is_truncated = shown.len() >= MAX_SHOWN_LENGTH && given.starts_with(shown);
    same(shown, given)
        || !is_number_or_boolean
            && (is_truncated
                || items(given).is_subset(&items(shown))
                || given.parse::<u8>().is_ok())
}

/// A value in SQL, for a variable that now shows `shown`. `SET` accepts neither a size suffix nor a
/// quoted number.
pub(crate) fn sql(value: &str, shown: &str) -> String {
    match (boolean(value), integer(value), fraction(value)) {
        (Some(on), ..) if matches!(shown, "ON" | "OFF") => if on { "ON" } else { "OFF" }.to_owned(),
        (_, Some(whole), _) => whole.to_string(),
        (.., Some(fraction)) => fraction.to_string(),
        // For a list of flags: without `default`, unnamed flags would keep their values, unlike
        // after a restart.
        _ if shown.ends_with("=on") || shown.ends_with("=off") => {
            let named = value.split(',').filter(|flag| !["", "default"].contains(&flag.trim()));
            literal(&["default"].into_iter().chain(named).collect::<Vec<_>>().join(","))
        }
        _ => literal(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_compare_by_meaning() {
        for (one, other) in
            [("1G", "1073741824"), ("off", "0"), ("true", "ON"), ("0.5", "0.500000")]
        {
            assert!(same(one, other), "{one}");
        }
        for (one, other) in [("1G", "1000000000"), ("2", "ON"), ("a", "A"), ("1GB", "1G")] {
            assert!(!same(one, other), "{one}");
        }
    }

    #[test]
    fn a_respelled_value_counts_as_applied_and_a_clamped_one_does_not() {
        for (shown, given) in
            [("A,B", "b, a"), ("utf8mb3_bin", "utf8_bin"), ("AUTO", "1"), ("", "")]
        {
            assert!(shows(shown, given), "{given}");
        }
        for (shown, given) in
            [("64", "100"), ("OFF", "maybe"), ("A", ""), ("A", "A,B"), ("OFF", "2")]
        {
            assert!(!shows(shown, given), "{given}");
        }
    }

    #[test]
    fn sql_has_no_suffix_and_no_exponent_and_text_stays_text() {
        assert_eq!(sql("1g", "5"), "1073741824");
        assert_eq!(sql("1e-6", "1.0"), "0.000001");
        assert_eq!(sql("true", "OFF"), "ON");
        assert_eq!(sql("ON", "5"), "'ON'");
        assert_eq!(sql("mrr=off", "index_merge=off,mrr=on"), "'default,mrr=off'");
        assert_eq!(sql("1, GLOBAL read_only = 0 -- '", "5"), r"'1, GLOBAL read_only = 0 -- \''");
    }
}
