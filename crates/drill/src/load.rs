//! One connection that inserts numbered rows, and remembers which were acknowledged. The drill and
//! the benchmarks both use it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use quorate_api::Address;
use quorate_engines::{ClientError, Dialect, DrillClient, Trust};
use secrecy::SecretString;
use tokio::time::{sleep, timeout};

/// How many rows show that writes flow, before a fault and after it.
const ROWS_TO_CONFIRM: usize = 50;
/// The pause after each attempt, successful or not.
pub(crate) const PAUSE: Duration = Duration::from_millis(10);
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_millis(250);
const MIN_INSERT_TIMEOUT: Duration = Duration::from_secs(1);
/// The timeout of statements that are not measured, such as creating the table.
pub(crate) const SETUP_TIMEOUT: Duration = Duration::from_secs(30);

/// How to connect to the primary.
pub struct Client {
    /// The server's SQL dialect.
    pub dialect: Dialect,
    /// Where each new connection goes.
    pub address: RefCell<Address>,
    /// A user who may create a schema.
    pub user: String,
    /// The password of `user`.
    pub password: SecretString,
    /// The CA certificates to verify the server with, if it requires TLS.
    pub trust: Option<Trust>,
    /// How many logins and transactions of the load and the mix have failed.
    pub errors: Cell<u64>,
}

pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, ClientError>>,
) -> Result<T, ClientError> {
    timeout(limit, work)
        .await
        .unwrap_or(Err(ClientError::Other(format!("no answer in {limit:.1?}"))))
}

impl Client {
    pub(crate) async fn connect(&self, limit: Duration) -> Result<DrillClient, ClientError> {
        let address = self.address.borrow().clone();
        within(
            limit,
            DrillClient::open(
                self.dialect,
                &address,
                &self.user,
                &self.password,
                self.trust.clone(),
            ),
        )
        .await
    }

    /// Runs `work` once, on a new connection.
    pub async fn once<T>(
        &self,
        work: impl AsyncFnOnce(&mut DrillClient) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        within(SETUP_TIMEOUT, work(&mut self.connect(SETUP_TIMEOUT).await?)).await
    }

    /// Retries idempotent `work` for up to `limit`, since the cluster may have no primary just now.
    pub async fn retry<T>(
        &self,
        limit: Duration,
        work: impl AsyncFn(&mut DrillClient) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let started = Instant::now();
        loop {
            match self.once(&work).await {
                Err(_) if started.elapsed() < limit => sleep(PAUSE * 20).await,
                outcome => return outcome,
            }
        }
    }

    /// Reads the rows that the primary has. It writes first, which only a primary allows, so the
    /// rows never come from a replica.
    pub async fn rows(&self, limit: Duration) -> Result<BTreeSet<u64>, ClientError> {
        let read = async |scratch: &mut DrillClient| {
            scratch.create_table().await?;
            scratch.rows().await
        };
        self.retry(limit, read).await
    }
}

/// A row that a server said was committed.
#[derive(Clone, Copy)]
pub struct Acknowledgement {
    /// The row's number.
    pub row: u64,
    /// When the answer came.
    pub at: Instant,
}

/// The start and end of the longest time without an acknowledgement that ends after `injected_at`.
pub fn longest_gap(
    acknowledged: &[Acknowledgement],
    injected_at: Instant,
    until: Instant,
) -> (Instant, Instant) {
    let moments = Vec::from_iter(acknowledged.iter().map(|write| write.at).chain([until]));
    let gaps =
        moments.windows(2).map(|pair| (pair[0], pair[1])).filter(|(_, end)| *end >= injected_at);
    gaps.max_by_key(|(start, end)| *end - *start).unwrap_or((injected_at, until))
}

/// The writes of one client.
pub struct Load<'a> {
    client: &'a Client,
    connect_timeout: Duration,
    last_row: Cell<u64>,
    /// The acknowledged rows, oldest first.
    pub acknowledged: RefCell<Vec<Acknowledgement>>,
    /// Why the last attempt failed, if it did.
    pub last_error: RefCell<Option<String>>,
}

impl<'a> Load<'a> {
    /// Creates the drill's schema. Fails if it exists already.
    pub async fn begin(client: &'a Client) -> Result<Self, ClientError> {
        let began = Instant::now();
        // The first login is timed, because a distant cluster needs longer timeouts.
        let login = client.once(async |scratch| {
            let login = began.elapsed();
            scratch.claim().await.map(|()| login)
        });
        let connect_timeout = MIN_CONNECT_TIMEOUT.max(login.await? * 3);
        Ok(Self { connect_timeout, ..Self::in_existing_schema(client) })
    }

    /// A load on a nearby server that has the drill's schema, and no rows in it.
    pub fn in_existing_schema(client: &'a Client) -> Self {
        Self {
            client,
            connect_timeout: MIN_CONNECT_TIMEOUT,
            last_row: Cell::new(0),
            acknowledged: RefCell::default(),
            last_error: RefCell::default(),
        }
    }

    /// Inserts rows until the future is dropped.
    pub async fn write(&self) -> Infallible {
        let mut connection = None;
        loop {
            let outcome = self.write_one(connection).await;
            self.last_error.replace(outcome.as_ref().err().map(ToString::to_string));
            self.client.errors.update(|count| count + u64::from(outcome.is_err()));
            connection = outcome.ok();
            sleep(PAUSE).await;
        }
    }

    /// A row is never sent twice, because one that failed may have been committed all the same.
    async fn write_one(&self, connection: Option<DrillClient>) -> Result<DrillClient, ClientError> {
        let mut scratch = match connection {
            Some(open) => open,
            None => self.client.connect(self.connect_timeout).await?,
        };
        let row = self.last_row.get() + 1;
        self.last_row.set(row);
        match within(MIN_INSERT_TIMEOUT.max(self.connect_timeout), scratch.insert(row)).await {
            Err(ClientError::Missing) => within(SETUP_TIMEOUT, scratch.create_table()).await?,
            Err(other) => return Err(other),
            Ok(()) => {
                self.acknowledged.borrow_mut().push(Acknowledgement { row, at: Instant::now() })
            }
        }
        Ok(scratch)
    }

    /// Waits until more rows show that writes flow.
    pub async fn wait_for_writes(&self) {
        let wanted = self.acknowledged.borrow().len() + ROWS_TO_CONFIRM;
        while self.acknowledged.borrow().len() < wanted {
            sleep(PAUSE).await;
        }
    }
}
