//! Reads the columns of a query's rows, which arrive as text.

use std::str::FromStr;

use tokio_postgres::SimpleQueryRow;

use crate::Error;

pub(super) type Row = SimpleQueryRow;

/// The only row of a query's result.
pub(super) fn only(mut rows: Vec<Row>) -> Result<Row, Error> {
    rows.pop().ok_or_else(|| Error::Parse("it gave no row".to_owned()))
}

/// A column by name, or `None` if it is NULL or does not parse.
pub(super) fn optional<T: FromStr>(row: &Row, name: &str) -> Option<T> {
    row.try_get(name).ok()??.parse().ok()
}

pub(super) fn column<T: FromStr>(row: &Row, name: &str) -> Result<T, Error> {
    optional(row, name).ok_or_else(|| Error::Parse(format!("{name} is missing or malformed")))
}

/// A boolean column. NULL counts as false.
pub(super) fn flag(row: &Row, name: &str) -> bool {
    optional(row, name) == Some('t')
}
