//! Extracts transactions from binary logs and relay logs, and describes what they did.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use jiff::Timestamp;
use mysql_common::binlog::consts::BinlogVersion::Version4;
use mysql_common::binlog::consts::EventType;
use mysql_common::binlog::events::{BinlogEventHeader, Event, EventData, GtidEvent, RowsEventData};
use mysql_common::binlog::{BinlogFileHeader, EventStreamReader};
use quorate_api::{History, Source};

use super::gtid;
use crate::files::BUFFER;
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

/// Reads the bytes of the next event into `event`. Returns false at the end of the input.
///
/// The library's own reader panics on an event that a crash has cut short. Here that is
/// [`io::ErrorKind::UnexpectedEof`].
pub(super) fn frame_event(
    input: &mut impl BufRead,
    event: &mut Vec<u8>,
    max_bytes: u64,
) -> io::Result<bool> {
    const HEADER: u64 = BinlogEventHeader::LEN as u64;
    if input.fill_buf()?.is_empty() {
        return Ok(false);
    }
    event.resize(BinlogEventHeader::LEN, 0);
    input.read_exact(event)?;
    let length = u64::from(u32::from_le_bytes([event[9], event[10], event[11], event[12]]));
    if !(HEADER..max_bytes).contains(&length) {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "an event has an impossible length",
        ));
    }
    input.take(length - HEADER).read_to_end(event)?;
    if event.len() as u64 == length { Ok(true) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

/// The events of one log file.
pub(super) struct Events<R> {
    input: BufReader<R>,
    reader: EventStreamReader,
    bytes: Vec<u8>,
}

impl<R: Read> Events<R> {
    pub(super) fn of(log: R) -> io::Result<Self> {
        let mut input = BufReader::with_capacity(BUFFER, log);
        BinlogFileHeader::read(&mut input)?;
        Ok(Self { input, reader: EventStreamReader::new(Version4), bytes: Vec::new() })
    }

    /// The next event. One that a crash has cut short counts as the end, as it does for the server.
    pub(super) fn next(&mut self) -> io::Result<Option<Event>> {
        match frame_event(&mut self.input, &mut self.bytes, u64::MAX) {
            Ok(true) => self.reader.read(&self.bytes[..]),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => Ok(None),
        }
    }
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
        let mut events = Events::of(log)?;
        while let Some(event) = events.next()? {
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
                describe(&event, &mut events.reader, transaction)?;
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
