//! Gives Galera's members the same snapshot.
//!
//! A Galera applier cannot be held at a position, so the writer holds new writes back until every
//! member has taken its snapshot. It uses the global read lock, which in MariaDB waits for no
//! `SELECT` and no idle transaction. The lock that backups use would not do: Galera's commits pass it.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use quorate_protocol::comparison::{Object, Rows};
use tokio::time::{Instant, sleep};

use super::{Galera, SESSION};
use crate::Error;
use crate::comparison::{Catalog, Comparable, Comparer, SNAPSHOT, await_replica, wait_until};
use crate::mysql_family::shared::comparison::{Flavor, Hold, Sessions};
use crate::mysql_family::shared::connection::{Connection, column};

const FLAVOR: Flavor = Flavor {
    session: SESSION,
    settings: "SET idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0, \
        system_versioning_asof = DEFAULT, max_session_mem_used = 9223372036854775807",
    quick_select: "SET STATEMENT lock_wait_timeout = 0 FOR SELECT",
};

/// Reading any InnoDB table takes the snapshot. `WITH CONSISTENT SNAPSHOT` is avoided, because
/// after it a session with `wsrep_on = OFF` cannot set a savepoint.
const BEGIN: &str = "START TRANSACTION READ ONLY;\nSELECT 1 FROM mysql.wsrep_cluster LIMIT 1";

/// The lock waits for running writes, and new writes queue behind it, so it has a short timeout.
const LOCK: &str = "SET STATEMENT max_statement_time = 0.25 FOR FLUSH LOCAL TABLES WITH READ LOCK";

/// The longest time for which the lock is held.
const HOLD_LIMIT: Duration = Duration::from_secs(1);

/// How long the writer must have committed nothing before it takes its snapshot.
const QUIET: Duration = Duration::from_millis(20);
/// How long the writer waits for a [`QUIET`] period.
const QUIET_WITHIN: Duration = Duration::from_millis(300);

#[async_trait(?Send)]
impl Comparable for Galera {
    /// One snapshot covers every database.
    async fn scopes(&self, _: &Path) -> Result<Vec<String>, Error> {
        Ok(vec![String::new()])
    }

    async fn comparer(&self, data: &Path, _: &str) -> Result<Box<dyn Comparer>, Error> {
        let sessions = Sessions::open(data, &self.setup, &FLAVOR).await?;
        Ok(Box::new(GaleraComparer { sessions, write_lock: None }))
    }
}

struct GaleraComparer {
    sessions: Sessions,
    write_lock: Option<Hold>,
}

async fn last_committed(session: &mut Connection) -> Result<i64, Error> {
    column(&session.row(SNAPSHOT, "SHOW GLOBAL STATUS LIKE 'wsrep_last_committed'").await?, "Value")
}

fn parse(position: &str) -> Result<i64, Error> {
    position.parse().map_err(|_| Error::Parse(format!("{position:?} is not a sequence number")))
}

#[async_trait(?Send)]
impl Comparer for GaleraComparer {
    async fn locate(&mut self) -> Result<String, Error> {
        self.sessions.remember_catalog().await?;
        Ok(last_committed(&mut self.sessions.control).await?.to_string())
    }

    async fn catch_up(&mut self, position: &str, time_limit: Duration) -> Result<(), Error> {
        let (wanted, control) = (parse(position)?, &mut self.sessions.control);
        await_replica(time_limit, async || Ok(last_committed(control).await? >= wanted)).await?;
        self.sessions.remember_catalog().await
    }

    /// A Galera applier cannot be held back. The writer blocks writes in `choose_snapshot` instead.
    async fn hold(&mut self) -> Result<Option<String>, Error> {
        Ok(None)
    }

    async fn choose_snapshot(&mut self, _: &[String]) -> Result<String, Error> {
        let mut session = self.sessions.login.open_for(HOLD_LIMIT).await?;
        // Without the lock, the tables that nobody is writing can still be compared.
        if session.error_code_of(SNAPSHOT, LOCK).await?.is_none() {
            self.write_lock = Some(Hold::new(session, HOLD_LIMIT));
        }
        // Transactions that have already written can still commit, so wait until they stop doing so.
        let Sessions { control, reader, .. } = &mut self.sessions;
        let (started, mut position) = (Instant::now(), last_committed(control).await?);
        loop {
            sleep(QUIET).await;
            reader.run(SNAPSHOT, BEGIN).await?;
            let earlier = std::mem::replace(&mut position, last_committed(control).await?);
            if earlier == position || started.elapsed() > QUIET_WITHIN {
                return Ok(position.to_string());
            }
        }
    }

    async fn match_snapshot(&mut self, position: &str) -> Result<(), Error> {
        let (wanted, control) = (parse(position)?, &mut self.sessions.control);
        wait_until(HOLD_LIMIT, async || Ok(last_committed(control).await? >= wanted)).await?;
        self.sessions.reader.run(SNAPSHOT, BEGIN).await.map(drop)
    }

    async fn catalog(&mut self) -> Result<Catalog, Error> {
        self.write_lock = None;
        self.sessions.catalog().await
    }

    async fn scan(&mut self, table: &Object) -> Result<Rows, Error> {
        self.sessions.scan(table).await
    }

    async fn close(mut self: Box<Self>) {
        self.write_lock = None;
        self.sessions.close().await;
    }
}
