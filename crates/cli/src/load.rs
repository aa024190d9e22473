//! One connection that inserts numbered rows, and remembers which were acknowledged. It is the client
//! of the drill, and of the benchmarks.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use quorate_api::Address;
use quorate_engines::{ClientError, Dialect, Scratch, Trust};
use secrecy::SecretString;
use tokio::time::{sleep, timeout};

/// How many rows show that writes flow, before a fault and after it.
const FLOW: usize = 50;
/// The pause after each attempt, whatever came of it.
const PACE: Duration = Duration::from_millis(10);
const LEAST_TO_CONNECT: Duration = Duration::from_millis(250);
const LEAST_TO_ANSWER: Duration = Duration::from_secs(1);
/// For a statement that is not measured.
const PATIENCE: Duration = Duration::from_secs(30);

/// The way to the primary.
pub struct Client {
    /// What is spoken there.
    pub dialect: Dialect,
    /// Where each new connection goes.
    pub address: RefCell<Address>,
    /// Who may make a schema.
    pub user: String,
    /// That user's password.
    pub password: SecretString,
    /// What to verify the server by, if it takes nothing but TLS.
    pub trust: Option<Trust>,
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, ClientError>>,
) -> Result<T, ClientError> {
    timeout(limit, work)
        .await
        .unwrap_or(Err(ClientError::Other(format!("no answer in {limit:.1?}"))))
}

impl Client {
    async fn connect(&self, limit: Duration) -> Result<Scratch, ClientError> {
        let address = self.address.borrow().clone();
        within(
            limit,
            Scratch::open(self.dialect, &address, &self.user, &self.password, self.trust.clone()),
        )
        .await
    }

    /// Does something once, on a new connection.
    pub async fn once<T>(
        &self,
        work: impl AsyncFnOnce(&mut Scratch) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        within(PATIENCE, work(&mut self.connect(PATIENCE).await?)).await
    }

    /// Does something that may be repeated, until it works. The cluster may be without a primary.
    pub async fn insist<T>(
        &self,
        limit: Duration,
        work: impl AsyncFn(&mut Scratch) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let started = Instant::now();
        loop {
            match self.once(&work).await {
                Err(_) if started.elapsed() < limit => sleep(PACE * 20).await,
                outcome => return outcome,
            }
        }
    }

    /// The rows that the primary has. Only a primary takes a write, so none are read from another.
    pub async fn rows(&self, limit: Duration) -> Result<BTreeSet<u64>, ClientError> {
        let read = async |scratch: &mut Scratch| {
            scratch.create_table().await?;
            scratch.rows().await
        };
        self.insist(limit, read).await
    }
}

/// A row that a server said was committed.
#[derive(Clone, Copy)]
pub struct Acknowledgement {
    /// Its number.
    pub row: u64,
    /// When the answer came.
    pub at: Instant,
}

/// From when to when nothing was acknowledged for longest, once a fault was `struck`.
pub fn longest_gap(
    ledger: &[Acknowledgement],
    struck: Instant,
    until: Instant,
) -> (Instant, Instant) {
    let moments = Vec::from_iter(ledger.iter().map(|it| it.at).chain([until]));
    let silences = moments.windows(2).map(|it| (it[0], it[1])).filter(|(_, end)| *end >= struck);
    silences.max_by_key(|(start, end)| *end - *start).unwrap_or((struck, until))
}

/// The writes of one client.
pub struct Load<'a> {
    client: &'a Client,
    to_connect: Duration,
    last_row: Cell<u64>,
    /// What was acknowledged, in order.
    pub ledger: RefCell<Vec<Acknowledgement>>,
    /// Why the last attempt failed, if it did.
    pub last_error: RefCell<Option<String>>,
}

impl<'a> Load<'a> {
    /// Makes the schema, unless there is one.
    pub async fn begin(client: &'a Client) -> Result<Self, ClientError> {
        let began = Instant::now();
        // A distant cluster needs longer deadlines.
        let login = client.once(async |scratch| {
            let login = began.elapsed();
            scratch.claim().await.map(|()| login)
        });
        let to_connect = LEAST_TO_CONNECT.max(login.await? * 3);
        let (last_row, ledger, last_error) = Default::default();
        Ok(Self { client, to_connect, last_row, ledger, last_error })
    }

    /// Writes until it is dropped.
    pub async fn write(&self) -> Infallible {
        let mut connection = None;
        loop {
            let outcome = self.write_one(connection).await;
            self.last_error.replace(outcome.as_ref().err().map(ToString::to_string));
            connection = outcome.ok();
            sleep(PACE).await;
        }
    }

    /// A row is never sent twice, because one that failed may have been committed all the same.
    async fn write_one(&self, connection: Option<Scratch>) -> Result<Scratch, ClientError> {
        let mut scratch = match connection {
            Some(open) => open,
            None => self.client.connect(self.to_connect).await?,
        };
        let row = self.last_row.get() + 1;
        self.last_row.set(row);
        match within(LEAST_TO_ANSWER.max(self.to_connect), scratch.insert(row)).await {
            Err(ClientError::Missing) => within(PATIENCE, scratch.create_table()).await?,
            Err(other) => return Err(other),
            Ok(()) => self.ledger.borrow_mut().push(Acknowledgement { row, at: Instant::now() }),
        }
        Ok(scratch)
    }

    /// Waits until more rows show that writes flow.
    pub async fn advance(&self) {
        let wanted = self.ledger.borrow().len() + FLOW;
        while self.ledger.borrow().len() < wanted {
            sleep(PACE).await;
        }
    }
}
