//! A connection to PostgreSQL that runs SQL and converts the driver's errors.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use quorate_api::{Address, Password};
use quorate_protocol::{Keyring, Login};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::oneshot;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};
use tokio_rustls::client::TlsStream;

use super::rows::{Row, flag, only};
use super::{DATABASE, folder, names, values};
use crate::setup::log_in_within;
use crate::{Error, Setup, Trust, tls};

const LOGIN_DEADLINE: Duration = Duration::from_secs(5);

/// Overrides the users' settings that would change what Quorate's statements do. The server library
/// overrides those that PostgreSQL 16 does not have.
pub(super) const SESSION_SETTINGS: &[&str] = &[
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

/// More [`SESSION_SETTINGS`], which only a superuser may set. They keep Quorate's statements out of the log,
/// and keep ordinary triggers from firing.
pub(super) const SUPERUSER_SESSION_SETTINGS: &[&str] = &[
    "log_statement=none",
    "log_min_duration_statement=-1",
    "log_min_duration_sample=-1",
    "log_transaction_sample_rate=0",
    "log_duration=off",
    "temp_file_limit=-1",
    "session_preload_libraries=",
    "session_replication_role=replica",
];

/// Lists the databases that accept connections. A limit of -2 marks one that is half dropped.
pub(super) const OPEN_DATABASES: &str =
    "SELECT datname FROM pg_database WHERE datallowconn AND datconnlimit <> -2 ORDER BY 1";

/// Settings, in the form in which a client sends them when it logs in.
pub(super) fn login_options(settings: &[&str]) -> String {
    let options = settings.iter().map(|setting| format!("-c {}", setting.replace(' ', "\\ ")));
    options.collect::<Vec<_>>().join(" ")
}

pub(super) struct Connection {
    client: Client,
    /// Shows when the server has closed the connection. Dropping it tells the connection's task to
    /// end.
    open: oneshot::Sender<()>,
    /// The number of each query's prepared statement.
    plans: RefCell<HashMap<String, u32>>,
    /// The last number given to a prepared statement. No number is used twice, because a request
    /// may prepare a statement and then fail.
    last_plan: Cell<u32>,
}

impl Connection {
    /// Logs in to [`DATABASE`] through the socket of the server that runs on `data`.
    pub(super) async fn local(
        data: &Path,
        user: &str,
        password: &Password,
        setup: &Setup,
    ) -> Result<Self, Error> {
        Self::to_database(data, DATABASE, user, password, setup).await
    }

    /// Logs in to any database through the socket of the server that runs on `data`.
    pub(super) async fn to_database(
        data: &Path,
        database: &str,
        user: &str,
        password: &Password,
        setup: &Setup,
    ) -> Result<Self, Error> {
        // The server would log every login that it refuses while it starts or stops.
        if !folder::accepts_logins(data) {
            return Err(Error::Refused);
        }
        // A socket's path is limited to 107 bytes, and the folder's path can be longer.
        let folder = File::open(folder::socket_folder(data))?;
        let socket =
            format!("/proc/self/fd/{}/.s.PGSQL.{}", folder.as_raw_fd(), setup.address.port);
        let is_superuser = user == names::AGENT || user == names::administrator(setup);
        let settings =
            [SESSION_SETTINGS, if is_superuser { SUPERUSER_SESSION_SETTINGS } else { &[] }]
                .concat();
        let login = async {
            let stream = UnixStream::connect(socket).await.map_err(connect_error)?;
            Self::open(stream, database, user, password, &settings).await
        };
        log_in_within(LOGIN_DEADLINE, login).await
    }

    /// Logs in over the network as the administrator, as the `quorate` commands do.
    pub(super) async fn as_administrator(
        address: &Address,
        database: &str,
        keys: &Keyring,
    ) -> Result<Self, Error> {
        let stream = Trust::of(keys).for_postgres(dial(address).await?).await;
        let stream = stream.map_err(|error| tls::failure(&error))?;
        let Login { username, password } = &keys.administrator;
        Self::open(stream, database, username, password, SESSION_SETTINGS).await
    }

    /// Logs in to another member with the members' role and the given password.
    pub(super) async fn as_peer(
        address: &Address,
        password: &Password,
        setup: &Setup,
    ) -> Result<Self, Error> {
        Self::open(verify(address, setup).await?, DATABASE, names::PEER, password, SESSION_SETTINGS)
            .await
    }

    /// Logs in to another member, with whichever of the members' passwords it accepts.
    pub(super) async fn remote(address: &Address, setup: &Setup) -> Result<Self, Error> {
        setup
            .with_peer_passwords(async |password| Self::as_peer(address, password, setup).await)
            .await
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
        let (client, connection_task) =
            login.await.map_err(|error| convert_error("log in", &error))?;
        let (open, mut closing) = oneshot::channel();
        tokio::spawn(async move {
            tokio::pin!(connection_task);
            // A frozen server, or a commit that waits, would otherwise keep this task alive for
            // ever.
            if tokio::select! { _ = &mut connection_task => false, _ = &mut closing => true } {
                tokio::time::timeout(Duration::from_secs(1), connection_task).await.ok();
            }
        });
        Ok(Self { client, open, plans: RefCell::default(), last_plan: Cell::default() })
    }

    /// Returns once the server has closed the connection.
    pub(super) async fn closed(&mut self) {
        self.open.closed().await;
    }

    /// Runs several statements in order, each on a later snapshot, and returns the rows of each.
    pub(super) async fn query_each<const N: usize>(
        &self,
        step: &'static str,
        statements: [&str; N],
    ) -> Result<[Vec<Row>; N], Error> {
        let mut answers = self.send(step, &statements.join(";\n")).await?;
        Ok(statements.map(|_| answers.next().unwrap_or_default()))
    }

    /// Runs several queries as prepared statements. This is for frequent queries, whose planning
    /// takes most of their time.
    pub(super) async fn poll<const N: usize>(
        &self,
        step: &'static str,
        queries: [&str; N],
    ) -> Result<[Vec<Row>; N], Error> {
        let (mut sql, mut prepared) = (String::new(), Vec::new());
        let numbers = queries.map(|query| {
            self.plans.borrow().get(query).copied().unwrap_or_else(|| {
                self.last_plan.update(|last| last + 1);
                let number = self.last_plan.get();
                sql += &format!("PREPARE q{number} AS {query};\n");
                prepared.push((query.to_owned(), number));
                number
            })
        });
        sql.extend(numbers.map(|number| format!("EXECUTE q{number};")));
        let mut answers = self.send(step, &sql).await?.skip(prepared.len());
        self.plans.borrow_mut().extend(prepared);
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
        for message in messages.map_err(|error| convert_error(step, &error))? {
            match message {
                SimpleQueryMessage::Row(row) => rows.push(row),
                SimpleQueryMessage::CommandComplete(_) => answers.push(std::mem::take(&mut rows)),
                _ => {}
            }
        }
        Ok(answers.into_iter())
    }

    pub(super) async fn run(&self, step: &'static str, sql: &str) -> Result<Vec<Row>, Error> {
        self.query_each(step, [sql]).await.map(|[rows]| rows)
    }

    pub(super) async fn row(&self, step: &'static str, sql: &str) -> Result<Row, Error> {
        only(self.run(step, sql).await?)
    }

    /// Polls until the SQL `condition` is true, and fails after a few seconds.
    pub(super) async fn wait_for(&self, step: &'static str, condition: &str) -> Result<(), Error> {
        const TIMEOUT: Duration = Duration::from_secs(5);
        let (sql, started) = (format!("SELECT {condition} AS holds"), Instant::now());
        while !flag(&self.row(step, &sql).await?, "holds") {
            if started.elapsed() > TIMEOUT {
                return Err(Error::Statement { step, message: format!("not done in {TIMEOUT:?}") });
            }
            tokio::time::sleep(started.elapsed() / 8).await;
        }
        Ok(())
    }
}

pub(super) async fn dial(address: &Address) -> Result<TcpStream, Error> {
    let stream = TcpStream::connect((address.host.as_str(), address.port)).await;
    stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream)).map_err(connect_error)
}

/// Opens a TLS stream to a server, which must present a certificate of this cluster.
pub(super) async fn verify(
    address: &Address,
    setup: &Setup,
) -> Result<TlsStream<TcpStream>, Error> {
    setup.trust().for_postgres(dial(address).await?).await.map_err(|error| tls::failure(&error))
}

/// The members' password that another member accepts now.
pub(super) async fn password_for(member: &Address, setup: &Setup) -> Password {
    setup
        .accepted_peer_password(async |password| Connection::as_peer(member, password, setup).await)
        .await
}

pub(super) fn connect_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => Error::Refused,
        _ => Error::of_connection(&error),
    }
}

fn convert_error(step: &'static str, error: &tokio_postgres::Error) -> Error {
    let Some(server_error) = error.as_db_error() else { return Error::Connect(error.to_string()) };
    let message = server_error.message().to_owned();
    match *server_error.code() {
        SqlState::INVALID_PASSWORD => Error::Denied(message),
        SqlState::ADMIN_SHUTDOWN | SqlState::CRASH_SHUTDOWN => Error::Connect(message),
        _ => Error::Statement { step, message },
    }
}

/// Quotes text as an escape string, the one form that means the same under any settings.
pub(super) fn literal(text: &str) -> String {
    format!("E{}", values::quoted(text))
}
