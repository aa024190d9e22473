//! Kubernetes' rules for names. They apply on the local platform too, so that one manifest works on
//! both.

use std::collections::BTreeMap;

use super::{Invalid, MAX_NAME_LENGTH};
use crate::Metadata;

/// The longest name of a Service or a namespace.
pub const MAX_LABEL_LENGTH: usize = 63;
const MAX_SUBDOMAIN_LENGTH: usize = 253;

/// Checks a cluster's name. It has to be a DNS-1035 label, because Services are named after it.
pub(super) fn cluster(field: &str, name: &str) -> Result<(), Invalid> {
    dns_1035_label(field, name, MAX_NAME_LENGTH)
}

pub(super) fn service(field: &str, name: &str) -> Result<(), Invalid> {
    dns_1035_label(field, name, MAX_LABEL_LENGTH)
}

fn dns_1035_label(field: &str, name: &str, limit: usize) -> Result<(), Invalid> {
    let valid = is_dns_label(name) && name.starts_with(|first: char| first.is_ascii_lowercase());
    let rule = "lower-case letters, digits and \"-\", with a letter first and no \"-\" last";
    check(field, name, limit, valid, rule)
}

/// Checks the name of an object such as a Secret, which has to be a DNS subdomain.
pub(super) fn object(field: &str, name: &str) -> Result<(), Invalid> {
    let rule = "lower-case letters, digits, \"-\" and \".\", with a letter or digit at each end";
    check(field, name, MAX_SUBDOMAIN_LENGTH, name.split('.').all(is_dns_label), rule)
}

/// Checks the name of a namespace.
pub fn check_namespace(field: &str, name: &str) -> Result<(), Invalid> {
    let rule = "lower-case letters, digits and \"-\", with no \"-\" at either end";
    check(field, name, MAX_LABEL_LENGTH, is_dns_label(name), rule)
}

/// Checks the namespace, labels and annotations.
pub(super) fn metadata(metadata: &Metadata) -> Result<(), Invalid> {
    let Metadata { namespace, labels, annotations, .. } = metadata;
    let namespace =
        (!namespace.is_empty()).then(|| check_namespace("metadata.namespace", namespace));
    let values = labels.iter().filter(|(_, value)| !value.is_empty());
    let values = values.map(|(key, value)| label_text(&format!("metadata.labels.{key}"), value));
    let keys = [keys("metadata.labels", labels), keys("metadata.annotations", annotations)];
    Invalid::all(namespace.into_iter().chain(keys).chain(values))
}

/// Checks the keys of labels or annotations.
pub(super) fn keys(section: &str, entries: &BTreeMap<String, String>) -> Result<(), Invalid> {
    Invalid::all(entries.keys().map(|key| {
        let field = format!("{section}.{key}");
        match key.split_once('/') {
            Some((prefix, name)) => object(&field, prefix).and(label_text(&field, name)),
            None => label_text(&field, key),
        }
    }))
}

/// Checks a key of a Secret. The error does not quote the key, because in a mistyped Secret it may
/// be part of a value.
pub(super) fn secret_key(key: &str) -> Result<(), Invalid> {
    let fits = (1..=MAX_SUBDOMAIN_LENGTH).contains(&key.len());
    if fits && key.chars().all(is_word_character) && key != "." && !key.starts_with("..") {
        return Ok(());
    }
    let problem = format!(
        "a key is not valid; use at most {MAX_SUBDOMAIN_LENGTH} letters, digits, \"-\", \"_\" and \".\""
    );
    Err(Invalid::new("data", problem))
}

fn label_text(field: &str, text: &str) -> Result<(), Invalid> {
    let rule = "letters, digits, \"-\", \"_\" and \".\", with a letter or digit at each end";
    let valid = text.chars().all(is_word_character) && has_alphanumeric_ends(text);
    check(field, text, MAX_LABEL_LENGTH, valid, rule)
}

fn check(field: &str, name: &str, limit: usize, valid: bool, rule: &str) -> Result<(), Invalid> {
    let problem = match name.chars().count() {
        length if length > limit => format!("has {length} characters; the limit is {limit}"),
        _ if !valid => format!("{name:?} is not valid; use at most {limit} {rule}"),
        _ => return Ok(()),
    };
    Err(Invalid::new(field, problem))
}

fn is_dns_label(text: &str) -> bool {
    text.chars().all(|character| matches!(character, 'a'..='z' | '0'..='9' | '-'))
        && has_alphanumeric_ends(text)
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

fn has_alphanumeric_ends(text: &str) -> bool {
    text.starts_with(char::is_alphanumeric) && text.ends_with(char::is_alphanumeric)
}
