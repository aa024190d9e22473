//! Finds every error in a document, although serde stops at the first field that it cannot read.

use quorate_api::Invalid;

use crate::yaml::Node;

/// Reads a document. After an error, removes the offending field and reads again, so that the other
/// fields are read and validated too.
pub fn read_reporting_all<T>(
    document: &Node,
    read: impl Fn(&Node) -> Result<T, Invalid>,
) -> Result<T, Invalid> {
    /// Each round reads the whole document, so a large one gets fewer.
    const MAX_VALUES_READ: usize = 500_000;
    let first = match read(document) {
        Err(invalid) => invalid,
        content => return content,
    };
    let mut rest = document.clone();
    let mut latest = first.clone();
    let mut errors = Vec::new();
    let mut removed = Vec::<String>::new();
    for _ in 0..(MAX_VALUES_READ / document.size()).clamp(1, 2 * Invalid::MAX_SHOWN) {
        let found: Vec<_> = latest.each().collect();
        let is_last_round = found.len() > 1;
        let offending = found.first().map(|error| error.field.clone()).unwrap_or_default();
        errors.extend(found.into_iter().filter(|error| !is_consequence(error, &rest, &removed)));
        // Several errors at once can only come from validation, which has seen the whole document.
        let Some(path) = rest.remove(&offending).filter(|_| !is_last_round) else { break };
        removed.push(path);
        match read(&rest) {
            Err(invalid) => latest = invalid,
            Ok(_) => break,
        }
    }
    Err(Invalid::all(errors.into_iter().map(Err)).err().unwrap_or(first))
}

/// Whether an error may be caused only by the removal of those paths. Such an error is about a
/// parent of a removed field, or about a field that is missing beside one, as after a misspelling.
fn is_consequence(error: &Invalid, rest: &Node, removed: &[String]) -> bool {
    let is_within = |inner: &str, outer: &str| {
        let below = inner.strip_prefix(outer);
        outer.is_empty()
            || below.is_some_and(|below| below.is_empty() || below.starts_with(['.', '[']))
    };
    let written = rest.written_part(&error.field);
    removed.iter().any(|path| is_within(path, written))
}
