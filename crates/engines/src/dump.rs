//! Loads a dump into a cluster, as its administrator and through its primary.
//!
//! ```text
//! source ── splitter ── mysql or postgres ── the server
//! ```
//!
//! `source` undoes compression and `splitter` cuts the text into statements. The engine's loader
//! then runs each statement, changes it or leaves it out, and records that in a [`Report`].

mod framing;
mod mysql;
mod postgres;
mod report;
mod source;
mod splitter;
mod tokens;

use std::collections::BTreeSet;
use std::io;

use quorate_api::History;

pub use self::report::Report;
pub use self::source::Dump;
pub use crate::messages::some_of;
use crate::{Dialect, Endpoint};

/// Why a load stopped. No message holds a password, a hash or a row's value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The dump cannot be read, or cannot be loaded into this cluster.
    #[error("{0}")]
    Input(String),
    /// The dump would replace the named data, and the user did not allow that.
    #[error("it would replace {0}; add --yes to allow that")]
    WouldReplace(String),
    /// The server refused a statement.
    #[error("{message}")]
    Server {
        /// The server's code for the error.
        code: String,
        /// What to tell the user.
        message: String,
    },
    /// The connection could not be made, or was lost.
    #[error("the connection to the primary failed: {0}")]
    Connection(String),
}

impl Error {
    fn at(line: u64, problem: impl std::fmt::Display) -> Self {
        Self::Input(format!("line {line}: {problem}"))
    }

    /// Adds the dump's line number to an error from the server.
    fn on_line(self, line: u64) -> Self {
        self.at_place(format_args!("line {line}"))
    }

    /// Adds to an error from the server the place that it is about.
    fn at_place(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Server { code, message } => {
                Self::Server { code, message: format!("{place}: {message}") }
            }
            other => other,
        }
    }

    fn has_code(&self, codes: &[&str]) -> bool {
        matches!(self, Self::Server { code, .. } if codes.contains(&code.as_str()))
    }

    fn other_database(named: &str, chosen: &str) -> Self {
        Self::Input(format!(
            "it names its own database, {named}, so it cannot go into {chosen}; \
             leave out --database, or dump only the contents of one database"
        ))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Input(match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                "the dump is truncated: its compressed data ends early. Copy or dump it again"
                    .into()
            }
            _ => error.to_string(),
        })
    }
}

/// The place in the primary's log at which a load ended.
#[derive(Clone, Debug)]
pub enum LogPosition {
    /// MySQL's executed GTIDs.
    Transactions(History),
    /// Galera's sequence number, or PostgreSQL's LSN.
    Number(u64),
}

impl LogPosition {
    /// Whether a member that has applied `applied` has the whole load.
    pub fn is_in(&self, applied: &History) -> bool {
        let writes = applied.writes();
        match self {
            Self::Transactions(transactions) => writes.contains(&transactions.writes()),
            Self::Number(number) => {
                writes.sources().any(|(source, _)| writes.last(source) >= *number)
            }
        }
    }
}

enum Engine {
    MySql(mysql::Loader),
    Postgres(postgres::Loader),
}

/// A connection to a primary that loads one dump.
pub struct Loader(Engine);

impl Loader {
    /// Logs in. `database` receives a dump that names no database of its own.
    pub async fn connect(
        dialect: Dialect,
        endpoint: Endpoint,
        database: Option<String>,
    ) -> Result<Self, Error> {
        Ok(Self(match dialect {
            Dialect::MySql => Engine::MySql(mysql::Loader::connect(endpoint, database).await?),
            Dialect::Postgres => {
                Engine::Postgres(postgres::Loader::connect(endpoint, database).await?)
            }
        }))
    }

    /// Reads a whole dump and changes nothing. It fails if the dump is truncated or from another
    /// engine, and otherwise names the existing data that loading would replace.
    pub async fn check(&mut self, dump: Dump) -> Result<BTreeSet<String>, Error> {
        match &mut self.0 {
            Engine::MySql(loader) => loader.check(dump).await,
            Engine::Postgres(loader) => loader.check(dump).await,
        }
    }

    /// Loads a dump, and stops at the first error. `progress` is called after each change of
    /// `report`, which stays accurate if the load fails or is cancelled.
    pub async fn load(
        self,
        dump: Dump,
        may_replace: bool,
        report: &mut Report,
        progress: &mut dyn FnMut(&Report),
    ) -> Result<LogPosition, Error> {
        match self.0 {
            Engine::MySql(loader) => loader.load(dump, may_replace, report, progress).await,
            Engine::Postgres(loader) => loader.load(dump, may_replace, report, progress).await,
        }
    }
}
