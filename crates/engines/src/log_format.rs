//! Reads and prints an engine's transaction logs, without a running server.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use jiff::Timestamp;
use quorate_api::History;
use serde::Serialize;

use crate::Error;

type Parse = fn(&str) -> Result<History, Error>;

/// Finds the given transactions in log files, writes them out as one file, and describes them.
type ReadLogs = fn(&[PathBuf], &History, &mut dyn Write) -> Result<Vec<Transaction>, Error>;

/// How to parse, print and export one engine's sets of transactions.
pub struct LogFormat {
    /// Parses a set as the server prints it. It is `None` if the server has no such syntax.
    pub parse: Option<Parse>,
    /// Prints a set in the server's syntax. It fails for a source that the engine cannot have.
    pub print: fn(&History) -> Result<String, Error>,
    /// Finds transactions in saved logs, and exports them to one file.
    pub read_logs: ReadLogs,
    /// The extension of an exported file.
    pub extension: &'static str,
    /// The shell command that displays an exported set, given the file's name as a shell word.
    pub viewer: fn(&str, &History) -> String,
}

/// What one transaction did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Transaction {
    /// The server's ID for the transaction, such as a GTID.
    pub id: String,
    /// When the transaction was committed.
    pub time: Timestamp,
    /// The statements that were logged as text.
    pub statements: Vec<String>,
    /// The changed rows, by table.
    pub tables: BTreeMap<String, RowCounts>,
}

/// How many rows of one table a transaction changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RowCounts {
    /// Inserted rows.
    pub inserted: usize,
    /// Updated rows.
    pub updated: usize,
    /// Deleted rows.
    pub deleted: usize,
}
