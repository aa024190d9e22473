//! The loader's connection to one database of PostgreSQL, whose errors never repeat a value.

use std::io;
use std::string::FromUtf8Error;

use bytes::Bytes;
use futures::SinkExt;
use postgres_protocol::escape::escape_literal;
use tokio_postgres::{Config, SimpleQueryMessage};

use crate::Endpoint;
use crate::dump::Error;
use crate::dump::source::Items;
use crate::dump::splitter::Item;
use crate::endpoint::PostgresClient;

/// Undoes the limits that users set for their applications, and keeps passwords out of the log.
const SESSION: &str = "-c statement_timeout=0 -c lock_timeout=0 -c idle_session_timeout=0 \
    -c idle_in_transaction_session_timeout=0 -c default_transaction_read_only=off -c role=none \
    -c log_statement=none -c log_min_duration_statement=-1 -c log_min_error_statement=panic \
    -c lc_messages=C -c synchronous_commit=on";

pub(super) struct Connection {
    link: PostgresClient,
    pub database: String,
}

/// An error of the network, which unlike other I/O errors is not about the dump's file.
struct LoginError(Error);

impl From<io::Error> for LoginError {
    fn from(error: io::Error) -> Self {
        Self(Error::Connection(error.to_string()))
    }
}

impl From<tokio_postgres::Error> for LoginError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self(error.into())
    }
}

impl Connection {
    /// Logs in, or returns `None` if there is no such database.
    pub async fn open(endpoint: &Endpoint, database: &str) -> Result<Option<Self>, Error> {
        let mut config = Config::new();
        config.dbname(database).application_name("quorate load").options(SESSION);
        let link = match endpoint.postgres(&mut config).await {
            Ok(link) => link,
            Err(LoginError(error)) if error.has_code(&["3D000"]) => return Ok(None),
            Err(LoginError(error)) => return Err(error),
        };
        let connection = Self { link, database: database.to_owned() };
        // Versions before 17 do not have this setting.
        let unlimited = "SELECT pg_catalog.set_config(name, '0', false) \
            FROM pg_catalog.pg_settings WHERE name = 'transaction_timeout'";
        connection.run(unlimited).await?;
        Ok(Some(connection))
    }

    /// Runs a statement, and returns how many rows it changed.
    pub async fn run(&self, sql: &str) -> Result<u64, Error> {
        Ok(self.run_each(sql).await?.pop().unwrap_or(0))
    }

    /// Runs statements in one transaction, and returns how many rows each one changed.
    pub async fn run_each(&self, sql: &str) -> Result<Vec<u64>, Error> {
        let count = |message| match message {
            SimpleQueryMessage::CommandComplete(rows) => Some(rows),
            _ => None,
        };
        Ok(self.link.client.simple_query(sql).await?.into_iter().filter_map(count).collect())
    }

    /// Runs a query, and returns the first value of each row.
    pub async fn values(&self, sql: &str) -> Result<Vec<String>, Error> {
        Ok(self.link.first_values(sql).await?)
    }

    /// Converts a statement to UTF-8, which is the only encoding that the client library speaks.
    pub async fn decode(&self, sql: Vec<u8>, encoding: &str) -> Result<String, Error> {
        let needs_no_conversion = ["UTF8", "SQL_ASCII"].contains(&encoding) || sql.is_ascii();
        let sql = match String::from_utf8(sql) {
            Ok(text) if needs_no_conversion => return Ok(text),
            other => other.map_or_else(FromUtf8Error::into_bytes, String::into_bytes),
        };
        let convert = format!(
            "SELECT pg_catalog.convert_from(pg_catalog.decode('{}', 'hex'), {})",
            hex::encode(sql),
            escape_literal(encoding)
        );
        Ok(self.values(&convert).await?.concat())
    }

    /// Runs a `COPY` with the rows that follow it. Unless all of them arrive, none is kept.
    pub async fn copy(
        &self,
        sql: &str,
        items: &mut Items,
        progress: &mut dyn FnMut(),
    ) -> Result<u64, Error> {
        let mut sink = std::pin::pin!(self.link.client.copy_in::<_, Bytes>(sql).await?);
        while let Some(Item::Rows(rows)) = items.next().await? {
            sink.feed(rows.into()).await?;
            progress();
        }
        Ok(sink.finish().await?)
    }

    /// An LSN that comes after every commit so far.
    pub async fn position(&self) -> Result<u64, Error> {
        let query = "SELECT pg_catalog.pg_current_wal_flush_lsn() - '0/0'::pg_lsn";
        let lsn = self.values(query).await?.concat().parse();
        lsn.map_err(|_| Error::Connection("the server did not give its position".into()))
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else { return Self::Connection(error.to_string()) };
        let code = refusal.code().code();
        if code.starts_with("57P") {
            return Self::Connection(refusal.message().to_owned());
        }
        Self::Server {
            code: code.to_owned(),
            message: explain(code, refusal.message(), refusal.where_()),
        }
    }
}

/// The server's message without the values that it quotes, and with advice where some is known.
fn explain(code: &str, message: &str, context: Option<&str>) -> String {
    // SET SESSION AUTHORIZATION reports a missing role with a code of that class.
    let is_about_data =
        (code.starts_with("22") || code == "42601") && !message.starts_with("role \"");
    let quotation = message.find('"').filter(|_| is_about_data && code != "22P04");
    let message = message[..quotation.unwrap_or(message.len())].trim_end_matches([' ', ':']);
    let message = message.trim_end_matches(" at or near");
    // The context of a failed COPY reads like `COPY t, line 7, column c: "value"`.
    let row = context.and_then(|context| context.strip_prefix("COPY ")?.split(':').next());
    let row =
        row.map(|row| format!(", in {}", row.replace(", line ", ", row "))).unwrap_or_default();
    let advice = match code {
        "42P07" | "42710" | "42723" => ". Drop it, or load into another database with --database",
        "22021" => ". If the file was saved in another encoding, use the original",
        _ => "",
    };
    format!("{message}{row}{advice}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_repeats_no_value() {
        let context = Some(r#"COPY users, line 7, column id: "s3cret""#);
        assert_eq!(
            explain("22P02", r#"invalid input syntax for type integer: "s3cret""#, context),
            "invalid input syntax for type integer, in users, row 7, column id"
        );
        assert_eq!(explain("42601", r#"syntax error at or near "'s3cret'""#, None), "syntax error");
    }
}
