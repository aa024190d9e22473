//! SQL clients of a cluster under test.

mod application;
mod connection;
mod sql;
mod writer;

pub use self::application::Workload;
pub use self::sql::{Login, ROWS_TABLE, Session, Timeouts, insert_statement, row_text};
pub use self::writer::{Ledger, Writer, next_row};
