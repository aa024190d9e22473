//! Tells the user what a load did.

use std::time::Duration;

use quorate_engines::Dialect;
use quorate_engines::dump::{Report, some_of};
use serde::Serialize;

use crate::error::Error;
use crate::render::count;

pub const NOTHING_LOADED: &str = "Nothing was loaded.";

/// The result of a load, as `-o json` prints it.
#[derive(Serialize)]
pub struct Summary<'a> {
    cluster: &'a str,
    #[serde(flatten)]
    report: &'a Report,
    rows: u64,
    /// The members that have the whole dump. Empty if the load failed.
    members: &'a [String],
    seconds: f64,
    error: Option<String>,
}

impl<'a> Summary<'a> {
    pub fn new(
        cluster: &'a str,
        report: &'a Report,
        outcome: &'a Result<Vec<String>, Error>,
        took: Duration,
    ) -> Self {
        Self {
            cluster,
            report,
            rows: report.rows(),
            members: outcome.as_deref().unwrap_or_default(),
            seconds: took.as_secs_f64(),
            error: outcome.as_ref().err().map(Error::to_string),
        }
    }

    pub fn text(&self, dialect: Dialect) -> String {
        let mut lines = changes(self.report, dialect);
        if !self.report.users.is_empty() {
            lines.insert(0, format!("Made users and roles: {}.", some_of(&self.report.users)));
        }
        lines.push(format!(
            "Loaded {} in {:.1}s. Every member of {} has the data.",
            amount(self.report),
            self.seconds,
            self.cluster
        ));
        lines.join("\n")
    }
}

fn amount(report: &Report) -> String {
    let rows = count(report.rows(), "row");
    let tables = count(report.tables.len() as u64, "table");
    match report.databases.len() {
        0 => format!("{rows} in {tables}"),
        1 => format!("{rows} in {tables} of the database {}", some_of(&report.databases)),
        _ => format!("{rows} in {tables} of the databases {}", some_of(&report.databases)),
    }
}

/// One line for each way in which the result differs from the dump.
pub fn changes(report: &Report, dialect: Dialect) -> Vec<String> {
    let mut lines = Vec::new();
    if !report.converted.is_empty() {
        let kind = dialect.replicated_table_kind();
        let tables = report.converted.iter().map(|(table, was)| format!("{table} ({was})"));
        lines.push(format!(
            "Converted to {kind}, so that every member has them: {}.",
            some_of(tables)
        ));
    }
    let notes = report.notes();
    lines.extend(
        notes.map(|(explanation, subjects)| format!("{explanation}: {}.", some_of(subjects))),
    );
    lines
}

/// Says what a load that stopped has left in the cluster.
pub fn loaded_so_far(report: &Report) -> String {
    let Some(line) = report.last_line else { return NOTHING_LOADED.to_owned() };
    let mut text =
        format!("Loaded so far, through the statement on line {line}: {}.", amount(report));
    if !report.tables.is_empty() {
        text += &format!(" The tables are {}.", some_of(report.tables.keys()));
    }
    if let Some(table) = &report.last_table {
        text += &format!(" {table} may lack rows.");
    }
    text + " Indexes, triggers and users may be missing. Once the cause is fixed, load the whole dump again with --yes."
}
