//! Keeps the rows of the `mysql` database that describe accounts and stored programs. The
//! administrator may not write those tables, so the rows are turned into statements later.

use std::collections::BTreeMap;

use super::statement::skip_row_modifiers;
use super::tables;
use crate::dump::tokens::{Cursor, Kind, Statement, Token, split_list};
use crate::dump::{Error, Report};

const KEPT_TABLES: &str = "user global_priv db tables_priv columns_priv procs_priv proxies_priv \
    global_grants role_edges roles_mapping default_roles proc event";

/// The name prefixes of the system tables that every server fills by itself.
const SERVER_INTERNAL: &str = "help_ time_zone innodb_ gtid_ slave_ replication_ engine_cost \
    server_cost general_log slow_log ndb_ column_stats index_stats table_stats wsrep_ \
    transaction_registry password_history quorate_";

/// One row, by the names of its columns in lower case. A NULL is absent.
#[derive(Debug, Default)]
pub(super) struct Row(BTreeMap<String, Vec<u8>>);

impl Row {
    pub fn bytes(&self, column: &str) -> Option<&[u8]> {
        self.0.get(column).map(Vec::as_slice)
    }

    /// A column as text, which is empty for NULL.
    pub fn text(&self, column: &str) -> String {
        String::from_utf8_lossy(self.bytes(column).unwrap_or_default()).into_owned()
    }

    pub fn is_yes(&self, column: &str) -> bool {
        self.bytes(column) == Some(b"Y")
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

#[derive(Default)]
pub(super) struct SystemRows {
    columns: BTreeMap<String, Vec<String>>,
    rows: BTreeMap<String, Vec<Row>>,
}

impl SystemRows {
    pub fn of(&self, table: &str) -> &[Row] {
        self.rows.get(table).map_or(&[], Vec::as_slice)
    }

    /// Learns a table's columns, whose order differs between versions.
    pub fn read_definition(&mut self, table: &str, statement: &Statement) {
        self.columns.insert(table.to_owned(), tables::columns(statement));
    }

    pub fn read_insert(
        &mut self,
        table: &str,
        statement: &Statement,
        report: &mut Report,
    ) -> Result<(), Error> {
        if !KEPT_TABLES.split(' ').any(|kept| kept == table) {
            if !SERVER_INTERNAL.split(' ').any(|prefix| table.starts_with(prefix)) {
                report.note("Left out the rows of these system tables", format!("mysql.{table}"));
            }
            return Ok(());
        }
        let tokens = Vec::from_iter(statement.tokens());
        let rows = self.parse(table, Cursor(&tokens[1..])).ok_or_else(|| {
            let problem = format!(
                "cannot tell the columns of these rows of mysql.{table}; \
                 dump again with its CREATE TABLE, or with --complete-insert"
            );
            Error::at(statement.line, problem)
        })?;
        self.rows.entry(table.to_owned()).or_default().extend(rows);
        Ok(())
    }

    fn parse(&self, table: &str, mut cursor: Cursor<'_>) -> Option<Vec<Row>> {
        skip_row_modifiers(&mut cursor);
        cursor.qualified_name()?;
        let columns = match cursor.parenthesized() {
            Some(list) => list.iter().step_by(2).map(Token::name).collect(),
            None => self.columns.get(table)?.clone(),
        };
        cursor.eat("VALUES").then_some(())?;
        let parse_row = |tuple| {
            let values = split_list(Cursor(tuple).parenthesized()?);
            let named = columns.iter().zip(&values);
            let named =
                named.filter_map(|(name, tokens)| Some((name.to_lowercase(), value(tokens)?)));
            (values.len() == columns.len()).then(|| Row(named.collect()))
        };
        split_list(cursor.0).into_iter().map(parse_row).collect()
    }
}

/// The bytes of a literal, which may follow an introducer such as `_binary`.
fn value(tokens: &[Token<'_>]) -> Option<Vec<u8>> {
    let literal = tokens.last().filter(|token| !token.is("NULL"))?;
    match (tokens, literal.text.strip_prefix(b"0x")) {
        (_, Some(digits)) => hex::decode(digits).ok(),
        ([prefix, _], _) if prefix.is("X") => hex::decode(literal.value()).ok(),
        _ if literal.kind == Kind::String => Some(literal.value()),
        _ => Some(tokens.iter().flat_map(|token| token.text).copied().collect()),
    }
}
