//! What a load has done so far.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

/// What a load has done so far. It holds no password, no hash and no row's value.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The databases that were written to.
    pub databases: BTreeSet<String>,
    /// Each table that was made or filled, with the number of rows that were committed to it.
    pub tables: BTreeMap<String, u64>,
    /// The users and roles that were made.
    pub users: BTreeSet<String>,
    /// Each table whose storage was converted, with the storage that the dump asked for.
    pub converted: BTreeMap<String, String>,
    /// Each way in which the result differs from the dump, with what it applies to.
    #[serde(serialize_with = "as_sentences")]
    notes: BTreeMap<String, BTreeSet<String>>,
    /// The line on which the last statement that took effect begins, if any did.
    pub last_line: Option<u64>,
    /// The table that was being filled last.
    #[serde(skip)]
    pub last_table: Option<String>,
}

impl Report {
    /// The number of rows that were committed.
    pub fn rows(&self) -> u64 {
        self.tables.values().sum()
    }

    /// Each note as its explanation and the things that it applies to.
    pub fn notes(&self) -> impl Iterator<Item = (&String, &BTreeSet<String>)> {
        self.notes.iter()
    }

    pub(super) fn note(&mut self, explanation: impl Into<String>, subject: impl ToString) {
        self.notes.entry(explanation.into()).or_default().insert(subject.to_string());
    }

    pub(super) fn add_rows(&mut self, table: String, rows: u64) {
        *self.tables.entry(table).or_default() += rows;
    }
}

fn as_sentences<S: serde::Serializer>(
    notes: &BTreeMap<String, BTreeSet<String>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(notes.iter().map(|(explanation, subjects)| {
        format!("{explanation}: {}", Vec::from_iter(subjects.iter().cloned()).join(", "))
    }))
}
