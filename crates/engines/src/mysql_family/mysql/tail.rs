//! Removes a crashed primary's unacknowledged transactions, so that it rejoins without a copy.
//!
//! A transaction that waits for an acknowledgement is in the binary log, and only prepared in InnoDB.
//! Crash recovery commits the prepared transactions that the last log holds, and rolls back the others.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use mysql_common::binlog::BinlogFileHeader;
use mysql_common::binlog::consts::{EventFlags, EventType};
use mysql_common::binlog::events::GtidEvent;
use quorate_api::History;
use quorate_protocol::TailStart;

use super::binlog::{self, Events};
use super::{MySql, SERVER_ID};
use crate::files::{spawn_blocking, unless_absent, write_private};
use crate::{Error, Tail, TailCutter};

/// Names the binary log that was the last one when a server was last started. Each server that gets
/// through its recovery begins a new log.
const STARTED_ON: &str = "started-on";

/// The name of the last binary log, or an empty one if there is none.
fn last_log(data: &Path) -> io::Result<PathBuf> {
    let index = match fs::read_to_string(data.join("binlog.index")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        index => index?,
    };
    Ok(index.lines().last().and_then(|line| Path::new(line).file_name()).unwrap_or_default().into())
}

/// Writes [`STARTED_ON`] before each start. Nothing else shows that a recovery was begun and then
/// interrupted, and such a recovery may have committed the tail.
pub(super) fn record_start(data: &Path) -> io::Result<()> {
    // The old name is removed for good first, so a crash here cannot leave one that allows a cut.
    let file = data.join(STARTED_ON);
    unless_absent(fs::remove_file(&file))?;
    File::open(data)?.sync_all()?;
    match write_private(&file, &format!("{}\n", last_log(data)?.display())) {
        // On a full disk the server may still start. Its tail then takes a copy to remove.
        Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(()),
        written => written?.sync_all(),
    }
}

fn awaits_recovery(data: &Path) -> io::Result<bool> {
    let (log, started_on) = (last_log(data)?, fs::read_to_string(data.join(STARTED_ON))?);
    let first = Events::of(File::open(data.join(&log))?)?.next()?;
    // The server clears this flag when it closes the log.
    let is_open = first.is_some_and(|event| {
        event.header().flags().contains(EventFlags::LOG_EVENT_BINLOG_IN_USE_F)
    });
    // A name that lacks its line ending was not written whole.
    Ok(is_open && started_on.strip_suffix('\n').is_some_and(|name| log != Path::new(name)))
}

/// A transaction that is whole in the log.
struct Logged {
    id: GtidEvent,
    offset: u64,
    /// Whether it ends with an XID, which means that all of it is prepared in InnoDB.
    is_prepared: bool,
}

/// Calls `visit` for each whole transaction. A crash may have left the beginning of another.
fn scan(log: impl Read, mut visit: impl FnMut(Logged)) -> io::Result<()> {
    let mut events = Events::of(log)?;
    let mut offset = BinlogFileHeader::LEN as u64;
    let mut open = None;
    while let Some(event) = events.next()? {
        let kind = event.header().event_type();
        if matches!(kind, Ok(EventType::GTID_EVENT | EventType::GTID_TAGGED_LOG_EVENT))
            && open.replace((event.read_event::<GtidEvent>()?, offset)).is_some()
        {
            return Err(io::ErrorKind::InvalidData.into());
        }
        offset += u64::from(event.header().event_size());
        if let Some((id, began)) = open.take_if(|(id, began)| *began + id.tx_length() == offset) {
            visit(Logged { id, offset: began, is_prepared: kind == Ok(EventType::XID_EVENT) });
        }
    }
    Ok(())
}

fn find(data: &Path, start: &TailStart) -> io::Result<Option<Tail>> {
    let file = last_log(data)?;
    let log = File::open(data.join(&file))?;
    let (mut offset, mut next, mut can_roll_back) = (None, start.number, true);
    scan(log, |logged| {
        let is_own = binlog::source_of(&logged.id) == start.source;
        if offset.is_some() || is_own && logged.id.gno() >= start.number {
            offset.get_or_insert(logged.offset);
            // A gap would mean that a part of the tail is in an earlier log, and so is committed.
            can_roll_back &= is_own && logged.id.gno() == next && logged.is_prepared;
            next += 1;
        }
    })?;
    let Some(offset) = offset.filter(|_| can_roll_back) else { return Ok(None) };
    let transactions = History::from_iter([(start.source.clone(), start.number, next - 1)]);
    Ok(Some(Tail { transactions, file, offset }))
}

#[async_trait(?Send)]
impl TailCutter for MySql {
    fn awaits_recovery(&self, data: &Path) -> bool {
        awaits_recovery(data).unwrap_or(false)
    }

    async fn find_tail(&self, data: &Path, start: &TailStart) -> Result<Option<Tail>, Error> {
        let (data, start) = (data.to_owned(), start.clone());
        spawn_blocking(move || Ok(find(&data, &start)?)).await
    }

    fn cut_tail(&self, data: &Path, tail: &Tail) -> Result<(), Error> {
        // `auto.cnf` holds the server's UUID. The server ID changes too, because a replica skips
        // transactions that have its own, and a later primary may have this tail.
        for identity in ["auto.cnf", SERVER_ID] {
            unless_absent(fs::remove_file(data.join(identity)))?;
        }
        File::open(data)?.sync_all()?;
        let log = File::options().write(true).open(data.join(&tail.file))?;
        log.set_len(tail.offset)?;
        Ok(log.sync_all()?)
    }
}

#[cfg(test)]
mod tests {
    use mysql_common::proto::MySerialize;

    use super::*;

    const UUID: [u8; 16] = [7; 16];
    const LOG: &str = "binlog.000002";

    fn event(kind: EventType, body: &[u8]) -> Vec<u8> {
        let mut header = [0; 19];
        header[4] = kind as u8;
        header[9..13].copy_from_slice(&(19 + body.len() as u32).to_le_bytes());
        [&header, body].concat()
    }

    /// A transaction whose last event is of that kind.
    fn transaction(number: u64, last: EventType) -> Vec<u8> {
        let with_length = |length| {
            let mut body = Vec::new();
            GtidEvent::new(UUID, number).with_tx_length(length).serialize(&mut body);
            [event(EventType::GTID_EVENT, &body), event(last, &[0; 8])].concat()
        };
        with_length(with_length(1).len() as u64)
    }

    /// The numbers of the tail from `number` on, and its offset.
    fn tail_of(log: &[u8], number: u64) -> Option<(Vec<u64>, u64)> {
        let data = tempfile::tempdir().unwrap();
        fs::write(data.path().join("binlog.index"), format!("./binlog.000001\n./{LOG}\n")).unwrap();
        fs::write(data.path().join(LOG), [&BinlogFileHeader::VALUE, log].concat()).unwrap();
        let source = binlog::source_of(&GtidEvent::new(UUID, 1));
        let tail = find(data.path(), &TailStart { source, number }).unwrap()?;
        Some((tail.transactions.each().map(|(_, number)| number).collect(), tail.offset))
    }

    #[test]
    fn a_log_that_ends_anywhere_gives_the_whole_transactions_of_its_tail() {
        let log = [5, 6, 7].map(|number| transaction(number, EventType::XID_EVENT)).concat();
        let each = log.len() / 3;
        for length in 0..=log.len() {
            let numbers = Vec::from_iter(6..5 + (length / each) as u64);
            let expected = (!numbers.is_empty()).then_some((numbers, 4 + each as u64));
            assert_eq!(tail_of(&log[..length], 6), expected, "{length}");
        }
    }

    #[test]
    fn a_tail_that_began_in_an_earlier_log_or_has_a_statement_is_not_cut() {
        let log =
            [transaction(5, EventType::QUERY_EVENT), transaction(6, EventType::XID_EVENT)].concat();
        assert_eq!([4, 5, 6].map(|number| tail_of(&log, number).is_some()), [false, false, true]);
        assert_eq!(tail_of(&transaction(6, EventType::XID_EVENT), 5), None);
    }
}
