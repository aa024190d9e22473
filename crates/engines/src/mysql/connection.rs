//! A connection that runs SQL and turns what goes wrong into our errors.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mysql_async::prelude::{FromValue, Queryable};
use mysql_async::{Conn, IoError, OptsBuilder, Row};
use quorate_api::{Address, Password};
use quorate_protocol::{Keyring, Login};
use tokio::sync::watch;

use super::accounts::{self, Logins};
use super::options;
use crate::setup::is_accepted;
use crate::{Error, Setup, tls};

/// A login's refusals that are about its account: a wrong password, an unknown host, a limit, an
/// expired password, a missing authentication plugin, or a lock.
const DENIED: [u16; 10] = [1045, 1130, 1226, 1524, 1698, 1820, 1862, 3118, 3955, 4151];
const PARSE_ERROR: u16 = 1064;
const NO_SUCH_THREAD: u16 = 1094;
/// Galera's answer for a session that is committing, or changing a schema.
const NOT_NOW: u16 = 1095;
const TOO_MANY_CLONES: u16 = 3634;

const LOGIN_DEADLINE: Duration = Duration::from_secs(5);

const LOG_IN: &str = "log in";

pub(crate) const SESSIONS: &str = "SHOW PROCESSLIST";

/// Undoes the global settings that would change what our statements do.
pub(super) const SESSION: &str = "SET NAMES utf8mb4, autocommit = 1, sql_mode = '', completion_type = 0, \
    transaction_read_only = OFF, max_execution_time = 0, sql_select_limit = 1000000, \
    sql_big_selects = 1, sql_safe_updates = 0, lock_wait_timeout = 1, \
    wait_timeout = 31536000, long_query_time = 3600";

/// The counterpart of [`SESSION`] for MySQL and MariaDB alike. It leaves `transaction_read_only`
/// alone, because a fence relies on it.
const WRITING: &str = "SET NAMES utf8mb4, autocommit = 1, sql_mode = '', completion_type = 0, \
    sql_select_limit = 1000000, sql_big_selects = 1, sql_safe_updates = 0, time_zone = '+00:00', \
    lock_wait_timeout = 5, wait_timeout = 31536000 \
    /*!80000 , max_execution_time = 0 */ \
    /*M! , max_statement_time = 0, wsrep_sync_wait = 0 */";

pub(crate) struct Connection {
    conn: Conn,
    /// Our statements may hold its passwords.
    keys: watch::Receiver<Arc<Keyring>>,
}

impl Connection {
    /// Through the socket of the server of that data. `session` is its first statement.
    pub(crate) async fn local(
        data: &Path,
        user: &str,
        password: &Password,
        session: &'static str,
        setup: &Setup,
    ) -> Result<Self, Error> {
        // A socket's path may have 107 bytes, and the folder's own can be longer.
        let folder = File::open(data)?;
        let socket = format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), options::SOCKET);
        let options = OptsBuilder::default().socket(Some(socket)).init(vec![session]);
        let login = Self::open(options, user, password, setup);
        let late = |_| Error::Connect(format!("no answer to a login in {LOGIN_DEADLINE:?}"));
        tokio::time::timeout(LOGIN_DEADLINE, login).await.map_err(late)?
    }

    /// Over the network, to a server that has to prove that it is the cluster's.
    pub(crate) async fn as_client(
        address: &Address,
        user: &str,
        password: &Password,
        session: &'static str,
        setup: &Setup,
    ) -> Result<Self, Error> {
        let options = OptsBuilder::default().ip_or_hostname(&address.host).tcp_port(address.port);
        let options = options.ssl_opts(setup.trust().for_mysql()).init(vec![session]);
        Self::open(options, user, password, setup).await
    }

    /// To the server of that data, as an account that may log in from any host.
    pub(crate) async fn as_user(
        data: &Path,
        Login { username, password }: &Login,
        session: &'static str,
        setup: &Setup,
    ) -> Result<Self, Error> {
        match Self::local(data, username, password, session, setup).await {
            // On the socket, an account for localhost with the same name or none comes first.
            Err(Error::Denied(_)) => {
                Self::as_client(&setup.own_address(), username, password, session, setup).await
            }
            login => login,
        }
    }

    /// To the server of that data, for Quorate's own writes. A fence ends it like any client's.
    pub(crate) async fn as_superuser(data: &Path, setup: &Setup) -> Result<Self, Error> {
        Self::as_user(data, &accounts::superuser(&setup.keys()), WRITING, setup).await
    }

    /// To another member's server, as an account that can see every table and event.
    pub(super) async fn to_member(address: &Address, setup: &Setup) -> Result<Self, Error> {
        let keys = setup.keys();
        let log_in = async |Login { username, password }: &Login| {
            Self::as_client(address, username, password, WRITING, setup).await
        };
        match log_in(&accounts::superuser(&keys)).await {
            // The member may be of an earlier release, or in the middle of a rotation.
            Err(Error::Denied(_)) => log_in(&keys.administrator).await,
            login => login,
        }
    }

    /// Over the network, as a probe.
    pub(super) async fn as_probe(
        address: &Address,
        password: &Password,
        setup: &Setup,
    ) -> Result<Self, Error> {
        Self::as_client(address, accounts::PROBE, password, SESSION, setup).await
    }

    async fn open(
        options: OptsBuilder,
        user: &str,
        password: &Password,
        setup: &Setup,
    ) -> Result<Self, Error> {
        let options = options
            .user(Some(user))
            .pass(Some(&password.0))
            .prefer_socket(false)
            // Given, so that the client does not ask the server for them.
            .max_allowed_packet(Some(16 << 20))
            .wait_timeout(Some(31_536_000));
        let keys = setup.keys.clone();
        let conn = Conn::new(options).await.map_err(|e| explain(LOG_IN, e, &keys.borrow()))?;
        Ok(Self { conn, keys })
    }

    /// Ends it with a goodbye, so that the server logs no aborted connection.
    pub(crate) async fn close(self) {
        self.conn.disconnect().await.ok();
    }

    pub(crate) fn version(&self) -> String {
        let (major, minor, patch) = self.conn.server_version();
        format!("{major}.{minor}.{patch}")
    }

    /// Runs statements, one on each line, in one round trip, until one fails. Gives each one's rows.
    async fn exchange(&mut self, step: &'static str, sql: &str) -> Result<Vec<Vec<Row>>, Error> {
        let started = Instant::now();
        let answers = async {
            let mut result = self.conn.query_iter(sql).await?;
            let mut answers = Vec::new();
            for _ in sql.lines() {
                answers.push(result.collect().await?);
            }
            result.drop_result().await.map(|()| answers)
        };
        let answers = answers.await;
        tracing::trace!(took = ?started.elapsed(), "{step}");
        answers.map_err(|error| explain(step, error, &self.keys.borrow()))
    }

    /// The rows of several queries, which run in this order.
    pub(crate) async fn ask<const N: usize>(
        &mut self,
        step: &'static str,
        queries: [&str; N],
    ) -> Result<[Vec<Row>; N], Error> {
        let mut answers = self.exchange(step, &queries.join(";\n")).await?.into_iter();
        Ok(queries.map(|_| answers.next().unwrap_or_default()))
    }

    /// Runs statements, one on each line, and gives the rows of the last.
    pub(crate) async fn run(&mut self, step: &'static str, sql: &str) -> Result<Vec<Row>, Error> {
        Ok(self.exchange(step, sql).await?.pop().unwrap_or_default())
    }

    /// The rows of one statement, which may hold a line end.
    pub(crate) async fn rows(&mut self, step: &'static str, sql: &str) -> Result<Vec<Row>, Error> {
        self.conn.query(sql).await.map_err(|error| explain(step, error, &self.keys.borrow()))
    }

    /// The row of a query that has one.
    pub(crate) async fn row(&mut self, step: &'static str, sql: &str) -> Result<Row, Error> {
        only(self.run(step, sql).await?)
    }

    /// The code of the error that a statement gives.
    pub(crate) async fn error_of(
        &mut self,
        step: &'static str,
        sql: &str,
    ) -> Result<Option<u16>, Error> {
        match self.conn.query_drop(sql).await {
            Err(mysql_async::Error::Server(error)) => Ok(Some(error.code)),
            other => other.map(|()| None).map_err(|e| explain(step, e, &self.keys.borrow())),
        }
    }

    /// Lets new sessions write, and ends those that would stay read-only for life. A session takes
    /// the variable when it connects, so that includes those which are still logging in.
    pub(crate) async fn end_read_only_sessions(
        &mut self,
        step: &'static str,
        variable: &str,
    ) -> Result<(), Error> {
        let allow = format!("SET GLOBAL {variable} = OFF");
        self.kill(step, &[&allow], accounts::may_be_client).await?;
        // A session is listed a moment after it has taken the variable.
        self.kill(step, &[], accounts::may_be_client).await
    }

    /// Runs the statements, then ends the sessions of the chosen users.
    pub(crate) async fn kill(
        &mut self,
        step: &'static str,
        first: &[&str],
        chosen: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        for session in self.run(step, &[first, &[SESSIONS]].concat().join(";\n")).await? {
            let text = |name| column::<String>(&session, name);
            if text("Command")? == "Killed" || !chosen(&text("User")?) {
                continue;
            }
            let id: u64 = column(&session, "Id")?;
            match self.conn.query_drop(format!("KILL {id}")).await {
                Err(mysql_async::Error::Server(error))
                    if [NO_SUCH_THREAD, NOT_NOW].contains(&error.code) => {}
                other => other.map_err(|e| explain(step, e, &self.keys.borrow()))?,
            }
        }
        Ok(())
    }
}

/// Whether a login was let in.
pub(crate) async fn accepts(login: Result<Connection, Error>) -> Result<bool, Error> {
    match login {
        Ok(connection) => {
            connection.close().await;
            Ok(true)
        }
        refusal => is_accepted(refusal),
    }
}

/// Whether the server of that data lets the administrator and the superuser in.
pub(crate) async fn logins(data: &Path, setup: &Setup) -> Result<Logins, Error> {
    let keys = setup.keys();
    let (administrator, is_replica) =
        match Connection::as_user(data, &keys.administrator, WRITING, setup).await {
            Ok(mut connection) => {
                let query = "SELECT CONCAT(@@global.read_only) IN ('1', 'ON') AS guarded";
                let is_replica = column(&connection.row(LOG_IN, query).await?, "guarded")?;
                connection.close().await;
                (true, is_replica)
            }
            refusal => (is_accepted(refusal)?, false),
        };
    // A primary of an earlier release does not rotate the superuser's password, and a replica
    // must not wait for that.
    let superuser = is_replica || accepts(Connection::as_superuser(data, setup).await).await?;
    Ok(Logins { administrator, superuser, peers: true })
}

fn explain(step: &'static str, error: mysql_async::Error, keys: &Keyring) -> Error {
    match error {
        mysql_async::Error::Server(error) => {
            let message = match error.code {
                code if step == LOG_IN && DENIED.contains(&code) => {
                    return Error::Denied(error.message);
                }
                TOO_MANY_CLONES => return Error::Busy,
                _ if error.message.contains("Too many concurrent clone") => return Error::Busy,
                // It would quote a piece of the statement.
                PARSE_ERROR => "this server does not know the statement".to_owned(),
                _ => (keys.peer_passwords().chain([&keys.administrator.password]))
                    .fold(error.message, |words, it| it.redact(&words)),
            };
            Error::Statement { step, message: format!("{message} (error {})", error.code) }
        }
        mysql_async::Error::Io(IoError::Io(error)) => match error.kind() {
            io::ErrorKind::ConnectionRefused => Error::Refused,
            _ => tls::failure(&error),
        },
        mysql_async::Error::Driver(mysql_async::DriverError::ConnectionClosed) => {
            Error::Connect("it was closed".to_owned())
        }
        // The server hides that an account does not exist by asking for a random plugin.
        mysql_async::Error::Driver(error @ mysql_async::DriverError::UnknownAuthPlugin { .. }) => {
            Error::Denied(error.to_string())
        }
        other => Error::Statement { step, message: other.to_string() },
    }
}

/// The row of an answer that has one.
pub(crate) fn only(mut rows: Vec<Row>) -> Result<Row, Error> {
    rows.pop().ok_or_else(|| Error::Parse("a row is missing".to_owned()))
}

/// A column of a row, by name.
pub(crate) fn column<T: FromValue>(row: &Row, name: &str) -> Result<T, Error> {
    let value = row.get_opt(name).and_then(Result::ok);
    value.ok_or_else(|| Error::Parse(format!("{name} is missing or of another type")))
}

/// The name of a database, a table or an event in SQL.
pub(crate) fn identifier(text: &str) -> String {
    format!("`{}`", text.replace('`', "``"))
}

/// Text as an SQL string, for a session with an empty `sql_mode`.
pub(crate) fn literal(text: &str) -> String {
    mysql_async::Value::from(text).as_sql(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_that_quotes_a_statement_loses_the_password() {
        for (code, message) in [(PARSE_ERROR, "near 's3cr"), (1105, "bad value 's3cret'")] {
            let error =
                mysql_async::ServerError { code, message: message.into(), state: "".into() };
            let keys = Keyring { peer_password: Password("s3cret".into()), ..Keyring::default() };
            let text = explain("follow", error.into(), &keys).to_string();
            assert!(!text.contains("s3cr") && text.contains(&code.to_string()), "{text}");
        }
    }
}
