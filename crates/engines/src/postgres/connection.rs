//! A connection that runs SQL and turns what goes wrong into our errors.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::str::FromStr;
use std::time::{Duration, Instant};

use quorate_api::{Address, Password};
use quorate_protocol::{Keyring, Login};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::oneshot;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage, SimpleQueryRow};
use tokio_rustls::client::TlsStream;

use super::{DATABASE, accounts, config, folder};
use crate::{Error, Setup, Trust, tls};

pub(super) type Row = SimpleQueryRow;

const LOGIN_DEADLINE: Duration = Duration::from_secs(5);

/// Undoes users' settings that would change what our statements do. The server library undoes those
/// that PostgreSQL 16 does not have.
pub(super) const NEUTRAL: &[&str] = &[
    "search_path=pg_catalog",
    "role=none",
    "statement_timeout=0",
    "lock_timeout=0",
    "idle_session_timeout=0",
    "idle_in_transaction_session_timeout=0",
    "default_transaction_read_only=off",
    "default_transaction_isolation=read committed",
    "synchronous_commit=on",
    "exit_on_error=off",
    "quote_all_identifiers=off",
    "client_min_messages=error",
    "debug_parallel_query=off",
    "jit=off",
    "local_preload_libraries=",
];

/// More of [`NEUTRAL`], which only a superuser may set. Our statements stay out of the log, and as a
/// replica a session fires no ordinary trigger.
pub(super) const NEUTRAL_FOR_SUPERUSERS: &[&str] = &[
    "log_statement=none",
    "log_min_duration_statement=-1",
    "log_min_duration_sample=-1",
    "log_transaction_sample_rate=0",
    "log_duration=off",
    "temp_file_limit=-1",
    "session_preload_libraries=",
    "session_replication_role=replica",
];

/// The databases that take connections. A limit of -2 marks one that is half dropped.
pub(super) const OPEN_DATABASES: &str =
    "SELECT datname FROM pg_database WHERE datallowconn AND datconnlimit <> -2 ORDER BY 1";

/// Settings, in the form in which a client sends them when it logs in.
pub(super) fn login_options(settings: &[&str]) -> String {
    let options = settings.iter().map(|setting| format!("-c {}", setting.replace(' ', "\\ ")));
    options.collect::<Vec<_>>().join(" ")
}

pub(super) struct Connection {
    client: Client,
    /// Ends when the server closes the connection.
    open: oneshot::Sender<()>,
    /// The number under which the server keeps a plan for each query.
    plans: RefCell<HashMap<String, u32>>,
    /// No number is used twice, since a plan may be made by a request that then fails.
    last_plan: Cell<u32>,
}

impl Connection {
    /// Through the socket of the server of that data.
    pub(super) async fn local(
        data: &Path,
        user: &str,
        password: &Password,
        setup: &Setup,
    ) -> Result<Self, Error> {
        Self::to_database(data, DATABASE, user, password, setup).await
    }

    /// The same, to any database.
    pub(super) async fn to_database(
        data: &Path,
        database: &str,
        user: &str,
        password: &Password,
        setup: &Setup,
    ) -> Result<Self, Error> {
        // It would log every login that it turns down meanwhile.
        if !folder::takes_logins(data) {
            return Err(Error::Refused);
        }
        // A socket's path may have 107 bytes, and the folder's own can be longer.
        let folder = File::open(config::socket_folder(data))?;
        let socket =
            format!("/proc/self/fd/{}/.s.PGSQL.{}", folder.as_raw_fd(), setup.address.port);
        let is_superuser = user == accounts::AGENT || user == accounts::administrator(setup);
        let settings = [NEUTRAL, if is_superuser { NEUTRAL_FOR_SUPERUSERS } else { &[] }].concat();
        let login = async {
            let stream = UnixStream::connect(socket).await.map_err(unreachable)?;
            Self::open(stream, database, user, password, &settings).await
        };
        let late = |_| Error::Connect(format!("no answer to a login in {LOGIN_DEADLINE:?}"));
        tokio::time::timeout(LOGIN_DEADLINE, login).await.map_err(late)?
    }

    /// Logs in over the network from outside any member, as the commands do.
    pub(super) async fn as_administrator(
        address: &Address,
        database: &str,
        keys: &Keyring,
    ) -> Result<Self, Error> {
        let stream = Trust::of(keys).for_postgres(dial(address).await?).await;
        let stream = stream.map_err(|error| tls::failure(&error))?;
        let Login { username, password } = &keys.administrator;
        Self::open(stream, database, username, password, NEUTRAL).await
    }

    pub(super) async fn as_peer(
        address: &Address,
        password: &Password,
        setup: &Setup,
    ) -> Result<Self, Error> {
        Self::open(verify(address, setup).await?, DATABASE, accounts::PEER, password, NEUTRAL).await
    }

    pub(super) async fn remote(address: &Address, setup: &Setup) -> Result<Self, Error> {
        setup.as_peer(async |it| Self::as_peer(address, it, setup).await).await
    }

    async fn open(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        database: &str,
        user: &str,
        password: &Password,
        settings: &[&str],
    ) -> Result<Self, Error> {
        let mut config = Config::new();
        config.user(user).password(&password.0).dbname(database);
        config.application_name("quorate").options(login_options(settings));
        let login = config.connect_raw(stream, NoTls);
        let (client, traffic) = login.await.map_err(|error| explain("log in", &error))?;
        let (open, mut closing) = oneshot::channel();
        tokio::spawn(async move {
            tokio::pin!(traffic);
            // A server that is frozen, or whose commit waits, would keep this task for ever.
            if tokio::select! { _ = &mut traffic => false, _ = &mut closing => true } {
                tokio::time::timeout(Duration::from_secs(1), traffic).await.ok();
            }
        });
        Ok(Self { client, open, plans: RefCell::default(), last_plan: Cell::default() })
    }

    pub(super) async fn closed(&mut self) {
        self.open.closed().await;
    }

    /// The rows of several statements, which run in this order, each on a later snapshot.
    pub(super) async fn ask<const N: usize>(
        &self,
        step: &'static str,
        statements: [&str; N],
    ) -> Result<[Vec<Row>; N], Error> {
        let mut answers = self.send(step, &statements.join(";\n")).await?;
        Ok(statements.map(|_| answers.next().unwrap_or_default()))
    }

    /// The same for queries that come again and again, whose planning takes most of their time.
    pub(super) async fn poll<const N: usize>(
        &self,
        step: &'static str,
        queries: [&str; N],
    ) -> Result<[Vec<Row>; N], Error> {
        let (mut sql, mut made) = (String::new(), Vec::new());
        let numbers = queries.map(|query| {
            self.plans.borrow().get(query).copied().unwrap_or_else(|| {
                self.last_plan.update(|last| last + 1);
                let number = self.last_plan.get();
                sql += &format!("PREPARE q{number} AS {query};\n");
                made.push((query.to_owned(), number));
                number
            })
        });
        sql.extend(numbers.map(|number| format!("EXECUTE q{number};")));
        let mut answers = self.send(step, &sql).await?.skip(made.len());
        self.plans.borrow_mut().extend(made);
        Ok(queries.map(|_| answers.next().unwrap_or_default()))
    }

    async fn send(
        &self,
        step: &'static str,
        sql: &str,
    ) -> Result<std::vec::IntoIter<Vec<Row>>, Error> {
        let started = Instant::now();
        let messages = self.client.simple_query(sql).await;
        tracing::trace!(took = ?started.elapsed(), "{step}");
        let (mut answers, mut rows) = (Vec::new(), Vec::new());
        for message in messages.map_err(|error| explain(step, &error))? {
            match message {
                SimpleQueryMessage::Row(row) => rows.push(row),
                SimpleQueryMessage::CommandComplete(_) => answers.push(std::mem::take(&mut rows)),
                _ => {}
            }
        }
        Ok(answers.into_iter())
    }

    pub(super) async fn run(&self, step: &'static str, sql: &str) -> Result<Vec<Row>, Error> {
        self.ask(step, [sql]).await.map(|[rows]| rows)
    }

    pub(super) async fn row(&self, step: &'static str, sql: &str) -> Result<Row, Error> {
        only(self.run(step, sql).await?)
    }

    /// Asks until the condition holds.
    pub(super) async fn wait_for(&self, step: &'static str, condition: &str) -> Result<(), Error> {
        const PATIENCE: Duration = Duration::from_secs(5);
        let (sql, started) = (format!("SELECT {condition} AS holds"), Instant::now());
        while !flag(&self.row(step, &sql).await?, "holds") {
            if started.elapsed() > PATIENCE {
                return Err(Error::Statement {
                    step,
                    message: format!("not done in {PATIENCE:?}"),
                });
            }
            tokio::time::sleep(started.elapsed() / 8).await;
        }
        Ok(())
    }
}

pub(super) async fn dial(address: &Address) -> Result<TcpStream, Error> {
    let stream = TcpStream::connect((address.host.as_str(), address.port)).await;
    stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream)).map_err(unreachable)
}

/// A stream to a server that has proved that it is the cluster's.
pub(super) async fn verify(
    address: &Address,
    setup: &Setup,
) -> Result<TlsStream<TcpStream>, Error> {
    setup.trust().for_postgres(dial(address).await?).await.map_err(|it| tls::failure(&it))
}

/// The password that another member takes by now.
pub(super) async fn password_of(member: &Address, setup: &Setup) -> Password {
    setup.peer_password(async |it| Connection::as_peer(member, it, setup).await).await
}

pub(super) fn unreachable(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => Error::Refused,
        _ => Error::Connect(error.to_string()),
    }
}

fn explain(step: &'static str, error: &tokio_postgres::Error) -> Error {
    let Some(said) = error.as_db_error() else { return Error::Connect(error.to_string()) };
    let message = said.message().to_owned();
    match *said.code() {
        SqlState::INVALID_PASSWORD => Error::Denied(message),
        SqlState::ADMIN_SHUTDOWN | SqlState::CRASH_SHUTDOWN => Error::Connect(message),
        _ => Error::Statement { step, message },
    }
}

pub(super) fn only(mut rows: Vec<Row>) -> Result<Row, Error> {
    rows.pop().ok_or_else(|| Error::Parse("it gave no row".to_owned()))
}

/// A column that may be NULL, or hold something else.
pub(super) fn optional<T: FromStr>(row: &Row, name: &str) -> Option<T> {
    row.try_get(name).ok()??.parse().ok()
}

pub(super) fn column<T: FromStr>(row: &Row, name: &str) -> Result<T, Error> {
    optional(row, name).ok_or_else(|| Error::Parse(format!("{name} is missing or malformed")))
}

pub(super) fn flag(row: &Row, name: &str) -> bool {
    optional(row, name) == Some('t')
}

/// In the one form that means the same under any settings.
pub(super) fn literal(text: &str) -> String {
    format!("E{}", config::quoted(text))
}
