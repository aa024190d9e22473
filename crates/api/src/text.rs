//! Small helpers for the text in a resource's fields.

/// The field's text, unless it is empty. As in Kubernetes, an empty string means an absent field.
pub(crate) fn non_empty(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

/// Whether `text` has only ASCII letters, digits, `.`, `-` and `_`.
pub(crate) fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}
