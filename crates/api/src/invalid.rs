//! Validation errors. All errors in a resource are collected, so that one round of corrections is
//! enough.

use std::collections::HashSet;
use std::fmt;

/// An invalid field, with any further errors that were found in the same resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub struct Invalid {
    /// The field's path, such as `spec.members`.
    pub field: String,
    /// What is wrong with the field, and how to fix it.
    pub problem: String,
    others: Vec<Invalid>,
}

impl Invalid {
    /// The most errors that one message lists, so that it fits into a status.
    pub const MAX_SHOWN: usize = 100;

    /// Refuses a field.
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into(), others: Vec::new() }
    }

    /// Collects the errors of all these checks, in order and without duplicates.
    pub fn all(checks: impl IntoIterator<Item = Result<(), Self>>) -> Result<(), Self> {
        let mut seen = HashSet::new();
        let errors = checks.into_iter().filter_map(Result::err).flat_map(Self::each);
        let mut errors = errors.filter(|error| seen.insert(error.clone()));
        errors.next().map_or(Ok(()), |first| Err(Self { others: errors.collect(), ..first }))
    }

    /// Refuses a field if it `is_wrong`.
    pub(crate) fn when(is_wrong: bool, field: &str, problem: &str) -> Result<(), Self> {
        if is_wrong { Err(Self::new(field, problem)) } else { Ok(()) }
    }

    /// Splits this into its single errors.
    pub fn each(mut self) -> impl Iterator<Item = Self> {
        let others = std::mem::take(&mut self.others);
        [self].into_iter().chain(others)
    }

    /// Rewrites the field path of each error.
    pub fn moved(mut self, path: impl Fn(&str) -> String) -> Self {
        self.field = path(&self.field);
        self.others.iter_mut().for_each(|other| other.field = path(&other.field));
        self
    }

    /// One line for each error, which `format_line` makes from its field and its problem.
    pub fn lines(self, format_line: impl Fn(String, String) -> String) -> String {
        Vec::from_iter(self.each().map(|error| format_line(error.field, error.problem))).join("\n")
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Kubernetes takes 32 KiB in a condition's message.
        const MAX_BYTES: usize = 16 << 10;
        let mut text = format!("{}: {}", self.field, self.problem);
        for (shown, other) in self.others.iter().enumerate() {
            let next = format!(". {other}");
            if shown + 1 == Self::MAX_SHOWN || text.len() + next.len() > MAX_BYTES {
                return write!(f, "{text}. And {} more", self.others.len() - shown);
            }
            text += &next;
        }
        f.write_str(&text)
    }
}
