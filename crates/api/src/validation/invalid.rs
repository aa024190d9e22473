//! The faults of a resource. They are gathered, so that one round of corrections is enough.

use std::collections::HashSet;
use std::fmt;

/// A field that cannot be accepted, with any others that were found beside it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub struct Invalid {
    /// The field's path, such as `spec.members`.
    pub field: String,
    /// What is wrong with it, and the fix.
    pub problem: String,
    others: Vec<Invalid>,
}

impl Invalid {
    /// The most faults that one message names. It has to fit into a status.
    pub const MOST_SHOWN: usize = 100;

    /// Refuses a field.
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into(), others: Vec::new() }
    }

    /// Fails with the faults of all these checks, in their order and each of them once.
    pub fn all(checks: impl IntoIterator<Item = Result<(), Self>>) -> Result<(), Self> {
        let mut seen = HashSet::new();
        let faults = checks.into_iter().filter_map(Result::err).flat_map(Self::each);
        let mut faults = faults.filter(|fault| seen.insert(fault.clone()));
        faults.next().map_or(Ok(()), |first| Err(Self { others: faults.collect(), ..first }))
    }

    /// Refuses a field if it `is_wrong`.
    pub(crate) fn when(is_wrong: bool, field: &str, problem: &str) -> Result<(), Self> {
        if is_wrong { Err(Self::new(field, problem)) } else { Ok(()) }
    }

    /// Each fault by itself.
    pub fn each(mut self) -> impl Iterator<Item = Self> {
        let others = std::mem::take(&mut self.others);
        [self].into_iter().chain(others)
    }

    /// Moves each fault to another path.
    pub fn moved(mut self, path: impl Fn(&str) -> String) -> Self {
        self.field = path(&self.field);
        self.others.iter_mut().for_each(|other| other.field = path(&other.field));
        self
    }

    /// A line for each fault, worded from its field and its problem.
    pub fn lines(self, word: impl Fn(String, String) -> String) -> String {
        Vec::from_iter(self.each().map(|fault| word(fault.field, fault.problem))).join("\n")
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Kubernetes takes 32 KiB in a condition's message.
        const MOST_BYTES: usize = 16 << 10;
        let mut text = format!("{}: {}", self.field, self.problem);
        for (shown, other) in self.others.iter().enumerate() {
            let next = format!(". {other}");
            if shown + 1 == Self::MOST_SHOWN || text.len() + next.len() > MOST_BYTES {
                return write!(f, "{text}. And {} more", self.others.len() - shown);
            }
            text += &next;
        }
        f.write_str(&text)
    }
}
