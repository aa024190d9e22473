//! Extracts transactions from binary logs and relay logs, and describes what they did.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::PathBuf;

use jiff::Timestamp;
use mysql_common::binlog::consts::BinlogVersion::Version4;
use mysql_common::binlog::consts::EventType;
use mysql_common::binlog::events::{Event, EventData, GtidEvent, RowsEventData};
use mysql_common::binlog::{BinlogFile, BinlogFileHeader, EventStreamReader};
use quorate_api::{History, Source};

use super::gtid;
use crate::{Error, Transaction};

/// Writes the `wanted` transactions to `export` as one binary log, and describes each.
pub(super) fn read(
    logs: &[PathBuf],
    wanted: &History,
    export: &mut dyn Write,
) -> Result<Vec<Transaction>, Error> {
    let mut extractor =
        Extractor { remaining: wanted.clone(), export, found: Vec::new(), is_extracting: false };
    BinlogFileHeader.write(Version4, &mut *extractor.export)?;
    for log in logs {
        extractor.read(File::open(log)?).map_err(|error| {
            let name = log.file_name().unwrap_or_default().display();
            Error::Parse(format!("{name} is damaged or encrypted ({error})"))
        })?;
    }
    Ok(extractor.found)
}

pub(super) fn source_of(event: &GtidEvent) -> Source {
    let uuid = uuid::Uuid::from_bytes(event.sid()).to_string();
    event.tag().map_or(gtid::source(&uuid), |tag| Source::Server(format!("{uuid}:{tag}")))
}

struct Extractor<'a> {
    /// The wanted transactions that are not found yet. One can be in both a binary log and a relay
    /// log, and is extracted once.
    remaining: History,
    export: &'a mut dyn Write,
    found: Vec<Transaction>,
    is_extracting: bool,
}

impl Extractor<'_> {
    fn read(&mut self, log: File) -> io::Result<()> {
        let mut events = BinlogFile::new(Version4, BufReader::new(log))?;
        while let Some(event) = events.next().transpose()? {
            match event.header().event_type() {
                Ok(EventType::GTID_EVENT | EventType::GTID_TAGGED_LOG_EVENT) => {
                    self.begin(&event.read_event()?)?;
                }
                // This event says how the following events are encoded, so the export needs it.
                Ok(EventType::FORMAT_DESCRIPTION_EVENT) => {
                    event.write(Version4, &mut *self.export)?;
                    continue;
                }
                Ok(
                    EventType::ROTATE_EVENT
                    | EventType::STOP_EVENT
                    | EventType::PREVIOUS_GTIDS_EVENT,
                ) => {
                    continue;
                }
                _ => {}
            }
            if let Some(transaction) = self.found.last_mut().filter(|_| self.is_extracting) {
                event.write(Version4, &mut *self.export)?;
                describe(&event, events.reader_mut(), transaction)?;
            }
        }
        Ok(())
    }

    fn begin(&mut self, event: &GtidEvent) -> io::Result<()> {
        let source = source_of(event);
        self.is_extracting = self.remaining.holds(&source, event.gno());
        if self.is_extracting {
            let transaction = History::from_iter([(source, event.gno(), event.gno())]);
            self.remaining = self.remaining.without(&transaction);
            let micros = event.original_commit_timestamp().cast_signed();
            self.found.push(Transaction {
                id: gtid::print(&transaction).map_err(io::Error::other)?,
                time: Timestamp::from_microsecond(micros).unwrap_or_default(),
                statements: Vec::new(),
                tables: Default::default(),
            });
        }
        Ok(())
    }
}

fn describe(
    event: &Event,
    reader: &mut EventStreamReader,
    transaction: &mut Transaction,
) -> io::Result<()> {
    match event.read_data()? {
        Some(EventData::QueryEvent(query)) if !["BEGIN", "COMMIT"].contains(&&*query.query()) => {
            transaction.statements.push(query.query().into_owned());
        }
        Some(EventData::RowsQueryEvent(query)) => {
            transaction.statements.push(query.query().into_owned())
        }
        Some(EventData::RowsEvent(rows)) => {
            let table = reader.get_tme(rows.table_id()).ok_or(io::ErrorKind::InvalidData)?;
            let name = format!("{}.{}", table.database_name(), table.table_name());
            let counts = transaction.tables.entry(name).or_default();
            let count = match rows {
                RowsEventData::WriteRowsEvent(_) | RowsEventData::WriteRowsEventV1(_) => {
                    &mut counts.inserted
                }
                RowsEventData::DeleteRowsEvent(_) | RowsEventData::DeleteRowsEventV1(_) => {
                    &mut counts.deleted
                }
                _ => &mut counts.updated,
            };
            *count += rows.rows(table).try_fold(0, |count, row| row.map(|_| count + 1))?;
        }
        Some(EventData::TransactionPayloadEvent(payload)) => {
            let mut inner = payload.decompressed()?;
            while let Some(event) = reader.read_decompressed(&mut inner)? {
                describe(&event, reader, transaction)?;
            }
        }
        _ => {}
    }
    Ok(())
}
