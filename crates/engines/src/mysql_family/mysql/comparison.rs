//! Gives MySQL's members the same snapshot, without any lock on the primary.
//!
//! A replica's applier waits for a GTID that another session owns, and commits in the primary's
//! order. So a session that owns the next GTID holds the replica at an exact position, while the
//! replica goes on receiving and acknowledging. The session never commits, and closing it releases
//! the GTID. The applier is never stopped, so nothing has to start it again.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use quorate_api::{History, Source};
use quorate_protocol::comparison::{Object, Rows};
use tokio::time::{Instant, timeout};

use super::login::SESSION;
use super::{MySql, gtid};
use crate::Error;
use crate::comparison::{
    Catalog, Comparable, Comparer, MATCH_WITHIN, SNAPSHOT, await_replica, wait_until,
};
use crate::mysql_family::shared::comparison::{Flavor, Hold, Sessions};
use crate::mysql_family::shared::connection::{Connection, column, literal, only};

const FLAVOR: Flavor = Flavor {
    session: SESSION,
    settings: "SET @unused = 0 /*!80030 , show_gipk_in_create_table_and_information_schema = ON */",
    quick_select: "SELECT /*+ MAX_EXECUTION_TIME(100) */",
};

/// The longest time for which a replica's applier is held back.
const HOLD_LIMIT: Duration = Duration::from_secs(5);

/// How long a session may wait for a GTID that the applier already owns.
const CLAIM_WITHIN: Duration = Duration::from_millis(500);

/// The most GTIDs that are claimed at once to hold a replica back. Each needs a session.
const MAX_CLAIMS: u64 = 32;

/// How long the primary tries to take a snapshot whose GTID set is certain.
const CERTAIN_WITHIN: Duration = Duration::from_millis(500);
/// How long the primary tries in all. After [`CERTAIN_WITHIN`] it accepts a GTID set that is only
/// likely.
const LIKELY_WITHIN: Duration = Duration::from_millis(1500);

const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT";

const EXECUTED: &str = "SELECT @@global.gtid_executed AS gtids";

#[async_trait(?Send)]
impl Comparable for MySql {
    /// One snapshot covers every database.
    async fn scopes(&self, _: &Path) -> Result<Vec<String>, Error> {
        Ok(vec![String::new()])
    }

    async fn comparer(&self, data: &Path, _: &str) -> Result<Box<dyn Comparer>, Error> {
        let sessions = Sessions::open(data, &self.setup, &FLAVOR).await?;
        Ok(Box::new(MySqlComparer { sessions, primary: None, claims: BTreeMap::new() }))
    }
}

struct MySqlComparer {
    sessions: Sessions,
    /// On a replica, the source of the primary's transactions.
    primary: Option<Source>,
    /// The numbers of the primary's transactions that this replica is kept from applying.
    claims: BTreeMap<u64, Hold>,
}

async fn executed(session: &mut Connection) -> Result<History, Error> {
    gtid::parse(&column::<String>(&session.row(SNAPSHOT, EXECUTED).await?, "gtids")?)
}

/// Makes the session own a GTID. Returns `None` if the applier got it first.
async fn claim(mut session: Connection, gtid: &str) -> Result<Option<Hold>, Error> {
    let sql = format!("SET gtid_next = {};\nSELECT @@session.gtid_owned AS owned", literal(gtid));
    let Ok(row) = timeout(CLAIM_WITHIN, session.row(SNAPSHOT, &sql)).await else { return Ok(None) };
    let owns = !column::<String>(&row?, "owned")?.is_empty();
    Ok(owns.then(|| Hold::new(session, HOLD_LIMIT)))
}

impl MySqlComparer {
    /// Claims one GTID for each of the applier's workers, `margin` beyond the last one received, and
    /// returns the first. A worker left free would take a later GTID, which could then not be claimed.
    async fn claim_ahead(&mut self, primary: &Source, margin: u64) -> Result<Option<u64>, Error> {
        let Sessions { control, login, .. } = &mut self.sessions;
        let workers = control.row(SNAPSHOT, "SELECT @@replica_parallel_workers AS count").await?;
        let mut sessions = Vec::new();
        for _ in 0..column::<u64>(&workers, "count")?.clamp(1, MAX_CLAIMS) {
            sessions.push(login.open_for(HOLD_LIMIT).await?);
        }
        let mut last = executed(control).await?.last(primary);
        for channel in control.run(SNAPSHOT, "SHOW REPLICA STATUS").await? {
            let received = gtid::parse(&column::<String>(&channel, "Retrieved_Gtid_Set")?)?;
            last = last.max(received.last(primary));
        }
        let first = last + 1 + margin;
        // Claim from the highest down, so that no claim waits for a worker that another claim
        // blocks.
        while let Some(session) = sessions.pop() {
            let number = first + sessions.len() as u64;
            let Some(hold) = claim(session, &gtid::print_one(primary, number)?).await? else {
                self.claims.clear();
                return Ok(None);
            };
            self.claims.insert(number, hold);
        }
        Ok(Some(first))
    }

    /// Takes a snapshot, and returns its GTID set unless a concurrent commit makes that set
    /// uncertain.
    ///
    /// InnoDB shows a commit slightly before `gtid_executed` does. No commit is in that state while
    /// no GTID is owned, or while the first commit in the queue waits for a replica's
    /// acknowledgement.
    async fn try_snapshot(&mut self, must_be_certain: bool) -> Result<Option<String>, Error> {
        let waiting = "SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_source_wait_sessions'";
        let queries = [
            EXECUTED,
            BEGIN,
            "SELECT @@global.gtid_owned = '' AS idle",
            if must_be_certain { waiting } else { "DO 0" },
            EXECUTED,
        ];
        let [before, _, owned, waiting, after] =
            self.sessions.reader.query_each(SNAPSHOT, queries).await?;
        let before: String = column(&only(before)?, "gtids")?;
        let is_between_commits = column(&only(owned)?, "idle")?
            || waiting.iter().any(|row| column::<u64>(row, "Value").is_ok_and(|count| count > 0));
        let is_unchanged = before == column::<String>(&only(after)?, "gtids")?;
        Ok((is_unchanged && (is_between_commits || !must_be_certain)).then_some(before))
    }
}

#[async_trait(?Send)]
impl Comparer for MySqlComparer {
    async fn locate(&mut self) -> Result<String, Error> {
        self.sessions.remember_catalog().await?;
        let query = "SELECT CONCAT(@@server_uuid, ' ', @@global.gtid_executed) AS position";
        column(&self.sessions.control.row(SNAPSHOT, query).await?, "position")
    }

    async fn catch_up(&mut self, position: &str, time_limit: Duration) -> Result<(), Error> {
        let (uuid, gtids) = position.split_once(' ').unwrap_or((position, ""));
        self.primary = Some(gtid::source(uuid));
        let (wanted, control) = (gtid::parse(gtids)?, &mut self.sessions.control);
        await_replica(time_limit, async || Ok(executed(control).await?.contains(&wanted))).await?;
        self.sessions.remember_catalog().await
    }

    async fn hold(&mut self) -> Result<Option<String>, Error> {
        let Some(primary) = self.primary.clone() else { return Ok(None) };
        for margin in [0, 4, 32, 256, 2048] {
            if let Some(first) = self.claim_ahead(&primary, margin).await? {
                return (first > 1).then(|| gtid::print_one(&primary, first - 1)).transpose();
            }
        }
        Ok(None)
    }

    async fn choose_snapshot(&mut self, held: &[String]) -> Result<String, Error> {
        let (held, control) = (gtid::parse(&held.join(","))?, &mut self.sessions.control);
        wait_until(CLAIM_WITHIN, async || Ok(executed(control).await?.contains(&held))).await?;
        let started = Instant::now();
        while started.elapsed() < LIKELY_WITHIN {
            if let Some(gtids) = self.try_snapshot(started.elapsed() < CERTAIN_WITHIN).await? {
                return Ok(gtids);
            }
        }
        gtid::print(&executed(&mut self.sessions.control).await?)
    }

    async fn match_snapshot(&mut self, position: &str) -> Result<(), Error> {
        let wanted = gtid::parse(position)?;
        let mut next_claim = None;
        if let Some(primary) = &self.primary {
            let next = wanted.last(primary) + 1;
            next_claim = self.claims.remove(&next);
            if next_claim.is_none() {
                let session = self.sessions.login.open_for(HOLD_LIMIT).await?;
                next_claim = claim(session, &gtid::print_one(primary, next)?).await?;
            }
        }
        self.claims.clear();
        let Sessions { control, reader, .. } = &mut self.sessions;
        wait_until(MATCH_WITHIN, async || Ok(executed(control).await?.contains(&wanted))).await?;
        reader.run(SNAPSHOT, BEGIN).await?;
        drop(next_claim);
        Ok(())
    }

    async fn catalog(&mut self) -> Result<Catalog, Error> {
        self.sessions.catalog().await
    }

    async fn scan(&mut self, table: &Object) -> Result<Rows, Error> {
        self.sessions.scan(table).await
    }

    async fn close(mut self: Box<Self>) {
        self.claims.clear();
        self.sessions.close().await;
    }
}
