//! Finds all faults of a document, with a reader that stops at the first field that it cannot read.

use quorate_api::Invalid;

use crate::yaml::Node;

/// Reads a document. After a fault it takes the field out and reads again, so that the other fields
/// are read and validated too.
pub fn read_past_faults<T>(
    document: &Node,
    read: impl Fn(&Node) -> Result<T, Invalid>,
) -> Result<T, Invalid> {
    /// Each round reads the whole document, so a large one gets fewer.
    const MOST_VALUES_READ: usize = 500_000;
    let first = match read(document) {
        Err(invalid) => invalid,
        content => return content,
    };
    let (mut rest, mut latest) = (document.clone(), first.clone());
    let (mut faults, mut removed) = (Vec::new(), Vec::<String>::new());
    for _ in 0..(MOST_VALUES_READ / document.size()).clamp(1, 2 * Invalid::MOST_SHOWN) {
        let found: Vec<_> = latest.each().collect();
        let is_last_round = found.len() > 1;
        let at_fault = found.first().map(|fault| fault.field.clone()).unwrap_or_default();
        faults.extend(found.into_iter().filter(|fault| !is_consequence(fault, &rest, &removed)));
        // Several faults at once come from the validation, which has seen the whole document.
        let Some(path) = rest.remove(&at_fault).filter(|_| !is_last_round) else { break };
        removed.push(path);
        match read(&rest) {
            Err(invalid) => latest = invalid,
            Ok(_) => break,
        }
    }
    Err(Invalid::all(faults.into_iter().map(Err)).err().unwrap_or(first))
}

/// Whether a fault may be there only because those paths were taken out. It is then about something
/// that holds one of them, or about a field that is missing beside one, as after a misspelling.
fn is_consequence(fault: &Invalid, rest: &Node, removed: &[String]) -> bool {
    let is_within = |inner: &str, outer: &str| {
        let below = inner.strip_prefix(outer);
        outer.is_empty()
            || below.is_some_and(|below| below.is_empty() || below.starts_with(['.', '[']))
    };
    let written = rest.written_part(&fault.field);
    removed.iter().any(|path| is_within(path, written))
}
