//! The loader's connection to MySQL or MariaDB, whose errors never repeat a value.

use mysql_async::Conn;
use mysql_async::prelude::{FromRow, Queryable};

use crate::Endpoint;
use crate::dump::tokens::Syntax;
use crate::dump::{Error, LogPosition};
use crate::mysql_family::mysql::gtid;

/// The mode that the loader's own statements are written for. No limit that users have set for
/// their applications may end a long statement.
pub(super) const SESSION: &str = "SET NAMES utf8mb4, sql_mode = '', autocommit = 1, \
    completion_type = 0, sql_safe_updates = 0, sql_select_limit = 18446744073709551615, \
    wait_timeout = 31536000 /*M!100101 , max_statement_time = 0 */";

pub(super) struct Connection {
    conn: Conn,
    pub syntax: Syntax,
    max_allowed_packet: usize,
}

impl Connection {
    pub async fn open(endpoint: &Endpoint) -> Result<Self, Error> {
        let options = endpoint.mysql_options().wait_timeout(Some(31_536_000));
        let mut conn = Conn::new(options.init(vec![SESSION])).await?;
        let row = conn.query_first("SELECT VERSION(), @@max_allowed_packet").await?;
        let (name, max_allowed_packet): (String, usize) = row.unwrap_or_default();
        let numbers = name.split(['.', '-']).take(3).map(|number| number.parse().unwrap_or(0));
        let version = numbers.fold(0, |version, number: u32| version * 100 + number);
        let syntax = if name.contains("MariaDB") {
            Syntax::MariaDb(version)
        } else {
            Syntax::MySql(version)
        };
        Ok(Self { conn, syntax, max_allowed_packet })
    }

    pub fn is_mariadb(&self) -> bool {
        matches!(self.syntax, Syntax::MariaDb(_))
    }

    /// Runs a statement, and returns how many rows it changed.
    pub async fn run(&mut self, sql: impl AsRef<[u8]>) -> Result<u64, Error> {
        let sql = sql.as_ref();
        if sql.len() + 2 > self.max_allowed_packet {
            let message = format!(
                "the statement has {} bytes, and the server takes {}; \
                 raise max_allowed_packet with \"quorate set\"",
                sql.len(),
                self.max_allowed_packet
            );
            return Err(Error::Server { code: "1153".into(), message });
        }
        self.conn.query_drop(sql).await?;
        Ok(self.conn.affected_rows())
    }

    /// Runs a statement that the server may refuse, and returns the refusal if it does.
    pub async fn attempt(&mut self, sql: impl AsRef<[u8]>) -> Result<Option<Error>, Error> {
        // These errors say that the server accepts no writes now, and nothing about the statement.
        const NOT_WRITABLE: [&str; 6] = ["1047", "1053", "1213", "1290", "1317", "1792"];
        match self.run(sql).await {
            Ok(_) => Ok(None),
            Err(error @ Error::Server { .. }) if !error.has_code(&NOT_WRITABLE) => Ok(Some(error)),
            Err(error) => Err(error),
        }
    }

    pub async fn query<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<Vec<T>, Error> {
        Ok(self.conn.query(sql).await?)
    }

    /// The codes of the last statement's warnings.
    pub async fn warnings(&mut self) -> Result<Vec<u32>, Error> {
        if self.conn.get_warnings() == 0 {
            return Ok(Vec::new());
        }
        let warnings: Vec<(Vec<u8>, u32, Vec<u8>)> = self.query("SHOW WARNINGS").await?;
        Ok(warnings.into_iter().map(|(_, code, _)| code).collect())
    }

    /// Reads where the server's log stands, and logs out.
    pub async fn finish(mut self) -> Result<LogPosition, Error> {
        let position = if self.is_mariadb() {
            let status = self.query("SHOW GLOBAL STATUS LIKE 'wsrep_last_committed'").await?;
            status.first().map(|(_, number): &(String, u64)| LogPosition::Number(*number))
        } else {
            let executed: Vec<String> = self.query("SELECT @@GLOBAL.gtid_executed").await?;
            gtid::parse(&executed.concat()).ok().map(LogPosition::Transactions)
        };
        self.conn.disconnect().await.ok();
        position.ok_or_else(|| Error::Connection("the server did not give its position".into()))
    }
}

impl From<mysql_async::Error> for Error {
    fn from(error: mysql_async::Error) -> Self {
        match error {
            mysql_async::Error::Server(error) => {
                let message = explain(error.code, &error.message);
                Self::Server { code: error.code.to_string(), message }
            }
            other => Self::Connection(other.to_string()),
        }
    }
}

/// The server's message without the values that it quotes, and with advice where some is known.
fn explain(code: u16, message: &str) -> String {
    let message = match code {
        1064 => "the server does not know the statement's syntax".to_owned(),
        // These read like "Duplicate entry 'value' for key 'name'".
        1062 | 1292 | 1366 | 1367 | 1411 | 1470 | 1586 | 3140 => {
            let before = message.split(['\'', '"']).next().unwrap_or_default();
            let after = message.rfind("' for ").map_or("", |at| &message[at + 1..]);
            format!("{}{after}", before.trim_end_matches([' ', ':']))
        }
        _ => message.trim_end_matches('.').to_owned(),
    };
    let advice = match code {
        1007 | 1050 | 1304 | 1359 => ". The dump does not drop it first, so drop it yourself",
        1064 | 1273 => ". A dump of another engine or a later version may need changes",
        _ => "",
    };
    format!("{message} (error {code}){advice}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_repeats_no_value() {
        let duplicate = explain(1062, "Duplicate entry 's3cret' for ann' for key 'users.hash'");
        assert_eq!(duplicate, "Duplicate entry for key 'users.hash' (error 1062)");
        assert!(!explain(1064, "… near 'IDENTIFIED BY 's3cret'' at line 1").contains("s3cret"));
    }
}
