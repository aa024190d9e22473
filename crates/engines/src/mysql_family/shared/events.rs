//! Keeps scheduled events running through a change of primary.
//!
//! A replica stores every event as disabled on replicas, whether it was enabled or not. So the
//! primary records each event's status in a replicated table, and the next primary restores it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use mysql_async::Row;
use quorate_api::Address;
use tokio::time::{sleep, timeout};

use super::connection::{Connection, column, identifier, literal};
use super::privileges;
use crate::{Error, Setup};

const STEP: &str = "resume the scheduled events";

const TABLE: &str = "mysql.quorate_events";

const EVENTS: &str = "SELECT EVENT_SCHEMA AS home, EVENT_NAME AS name, STATUS AS status, \
    CAST(UNIX_TIMESTAMP(LAST_ALTERED) AS SIGNED) AS altered, DEFINER AS definer, \
    CHARACTER_SET_CLIENT AS charset, COLLATION_CONNECTION AS collation FROM information_schema.EVENTS";

/// An event's database and name.
type Name = (String, String);

/// An event's status as it was on the primary, and when the event was last altered then.
#[derive(Clone, PartialEq)]
struct Status {
    /// `ENABLED`, `DISABLED`, or the server's word for an event that is disabled on replicas.
    status: String,
    altered: i64,
}

impl Status {
    /// Whether this is what a user chose, rather than what replication leaves.
    fn is_set_by_user(&self) -> bool {
        ["ENABLED", "DISABLED"].contains(&self.status.as_str())
    }
}

fn read(row: &Row) -> Result<(Name, Status), Error> {
    let status = Status { status: column(row, "status")?, altered: column(row, "altered")? };
    Ok(((column(row, "home")?, column(row, "name")?), status))
}

fn by_name(rows: &[Row]) -> Result<BTreeMap<Name, Status>, Error> {
    rows.iter().map(read).collect()
}

fn quoted((database, name): &Name) -> String {
    format!("{}.{}", identifier(database), identifier(name))
}

/// On the primary: gives each event the status that it had on the previous primary, and records any
/// change. Returns each event that stays disabled, with the reason. With `waits_for_members`, an
/// event is not reported while a member that may know its status has not answered.
pub(crate) async fn resume_and_record(
    connection: &mut Connection,
    peers: &[Address],
    waits_for_members: bool,
    setup: &Setup,
) -> Result<Vec<String>, Error> {
    let events = connection.run(STEP, EVENTS).await?;
    if events.is_empty() {
        return Ok(Vec::new());
    }
    let mut recorded = recorded(connection).await?;
    let (mut peer_events, mut stopped) = (None, Vec::new());
    for row in &events {
        let (name, mut status) = read(row)?;
        let record = recorded.remove(&name);
        if !status.is_set_by_user() {
            let is_current = |known: &&Status| known.altered == status.altered;
            let mut known = record.as_ref().filter(is_current).cloned();
            if known.is_none() {
                // The previous primary did not record the status in time, but it may still be
                // running, so ask the other members.
                let answers = match &mut peer_events {
                    Some(answers) => answers,
                    None => peer_events.insert(PeerEvents::of(peers, setup).await),
                };
                let mut found = answers.statuses.iter().filter_map(|events| events.get(&name));
                known = found.find(|theirs| theirs.is_set_by_user() && is_current(theirs)).cloned();
                if known.is_none() {
                    let message =
                        format!("{} (no member that answers knows its status)", quoted(&name));
                    stopped.extend((answers.is_complete || !waits_for_members).then_some(message));
                    if !answers.is_complete {
                        continue;
                    }
                }
            }
            if let Some(known) = known.filter(Status::is_set_by_user) {
                match restore(connection, row, &name, &known).await {
                    Err(Error::Statement { message, .. }) => {
                        stopped.push(format!("{} ({message})", quoted(&name)));
                        continue;
                    }
                    outcome => outcome?,
                }
                status = known;
            }
        }
        if record.as_ref() != Some(&status) {
            let (database, name, text) =
                (literal(&name.0), literal(&name.1), literal(&status.status));
            let sql = format!(
                "REPLACE INTO {TABLE} VALUES ({database}, {name}, {text}, {})",
                status.altered
            );
            connection.run(STEP, &sql).await?;
        }
    }
    for (database, name) in recorded.keys() {
        let key = format!("home = {} AND name = {}", literal(database), literal(name));
        connection.run(STEP, &format!("DELETE FROM {TABLE} WHERE {key}")).await?;
    }
    Ok(stopped)
}

/// Before a backup: waits until this member has the primary's record of each event's last change,
/// because a restored cluster has no other member to ask. A backup without that record is better
/// than none, so the wait ends a little after the longest interval between the primary's
/// maintenance rounds.
pub(crate) async fn wait_until_recorded(data: &Path, setup: &Setup) {
    const TIMEOUT: Duration = Duration::from_secs(15);
    let wait = async {
        let mut connection = Connection::as_superuser(data, setup).await?;
        while !are_all_recorded(&mut connection).await? {
            sleep(Duration::from_millis(50)).await;
        }
        connection.close().await;
        Ok::<_, Error>(())
    };
    if !matches!(timeout(TIMEOUT, wait).await, Ok(Ok(()))) {
        tracing::warn!("the backup may lack the status of a scheduled event");
    }
}

/// Whether this member's own data gives the status of every event.
async fn are_all_recorded(connection: &mut Connection) -> Result<bool, Error> {
    let mut events = by_name(&connection.run(STEP, EVENTS).await?)?;
    events.retain(|_, status| !status.is_set_by_user());
    if !events.is_empty() && has_table(connection).await? {
        let recorded = read_table(connection).await?;
        events.retain(|name, status| {
            recorded.get(name).is_none_or(|record| record.altered != status.altered)
        });
    }
    Ok(events.is_empty())
}

async fn has_table(connection: &mut Connection) -> Result<bool, Error> {
    Ok(!connection.run(STEP, "SHOW TABLES IN mysql LIKE 'quorate_events'").await?.is_empty())
}

async fn read_table(connection: &mut Connection) -> Result<BTreeMap<Name, Status>, Error> {
    by_name(&connection.run(STEP, &format!("SELECT * FROM {TABLE}")).await?)
}

/// Reads the recorded statuses, and creates their table if it is missing.
async fn recorded(connection: &mut Connection) -> Result<BTreeMap<Name, Status>, Error> {
    if !has_table(connection).await? {
        let sql = format!(
            "CREATE TABLE {TABLE} (home VARBINARY(256), name VARBINARY(256), \
             status VARBINARY(32) NOT NULL, altered BIGINT NOT NULL, PRIMARY KEY (home, name)) \
             ENGINE = InnoDB"
        );
        connection.run(STEP, &sql).await?;
    }
    read_table(connection).await
}

/// Sets an event's status, and nothing else. By default the server would also make this session's
/// user the definer, set the time of the last change, and on MariaDB store this session's character
/// set.
async fn restore(
    connection: &mut Connection,
    row: &Row,
    name: &Name,
    known: &Status,
) -> Result<(), Error> {
    let definer: String = column(row, "definer")?;
    let (user, host) = definer.rsplit_once('@').unwrap_or((&definer, ""));
    let verb = if known.status == "ENABLED" { "ENABLE" } else { "DISABLE" };
    let alter = format!(
        "ALTER DEFINER = {} EVENT {} {verb}",
        privileges::account(user, host),
        quoted(name)
    );
    let (charset, collation): (String, String) =
        (column(row, "charset")?, column(row, "collation")?);
    let mut session = format!("SET timestamp = {}", known.altered);
    if alter.is_ascii() || charset.starts_with("utf8") {
        session += &format!(
            ", character_set_client = {}, collation_connection = {}",
            literal(&charset),
            literal(&collation)
        );
    }
    connection.run(STEP, &session).await?;
    let outcome = connection.rows(STEP, &alter).await;
    connection.run(STEP, "SET NAMES utf8mb4, timestamp = DEFAULT").await?;
    outcome.map(drop)
}

/// The events' statuses on the other members.
struct PeerEvents {
    statuses: Vec<BTreeMap<Name, Status>>,
    /// Whether every member answered.
    is_complete: bool,
}

impl PeerEvents {
    async fn of(peers: &[Address], setup: &Setup) -> Self {
        const TIMEOUT: Duration = Duration::from_secs(2);
        let mut statuses = Vec::new();
        for peer in peers {
            let query = async {
                let mut connection = Connection::to_member(peer, setup).await?;
                let rows = connection.run(STEP, EVENTS).await?;
                connection.close().await;
                by_name(&rows)
            };
            statuses.extend(timeout(TIMEOUT, query).await.into_iter().flatten());
        }
        Self { is_complete: statuses.len() == peers.len(), statuses }
    }
}
