//! Exports binary logs to an archive, and imports them for a restore.
//!
//! The stream holds whole transactions as the server wrote them. The transactions from each log
//! follow that log's header events. No transaction is ever held in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use mysql_common::binlog::EventStreamReader;
use mysql_common::binlog::consts::BinlogVersion::Version4;
use mysql_common::binlog::consts::EventType;
use mysql_common::binlog::events::GtidEvent;
use quorate_api::{History, Source};

use super::binlog::{frame_event, source_of};
use super::options::RELAY_LOG;
use crate::files::BUFFER;
use crate::{Error, RecoveryTarget};

const MAGIC: &[u8; 4] = b"\xfebin";

/// The size limit of the events that are read into memory. Only those between transactions are, and
/// they are small.
const MAX_EVENT_BYTES: u64 = 16 << 20;

/// What to do with a transaction.
enum Choice {
    Copy,
    Skip,
    Stop,
}

/// The transactions that have been copied, as ranges of numbers for each source.
#[derive(Default)]
struct CopiedTransactions(BTreeMap<Source, Vec<(u64, u64)>>);

impl CopiedTransactions {
    fn add(&mut self, source: Source, number: u64) {
        let runs = self.0.entry(source).or_default();
        match runs.last_mut() {
            Some((_, last)) if last.checked_add(1) == Some(number) => *last = number,
            _ => runs.push((number, number)),
        }
    }

    fn has(&self, source: &Source, number: u64) -> bool {
        let runs = self.0.get(source);
        runs.is_some_and(|runs| runs.iter().any(|(first, last)| (*first..=*last).contains(&number)))
    }

    fn history(self) -> History {
        self.0
            .into_iter()
            .map(|(source, runs)| (source, runs.into()))
            .collect::<BTreeMap<_, _>>()
            .into()
    }
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a binary log is damaged or encrypted")
}

/// The destination of copied events.
trait Sink: Write {
    /// Receives the format description event with which each log begins.
    fn begin(&mut self, description: &[u8]) -> io::Result<()> {
        self.write_all(description)
    }
}

impl Sink for &mut dyn Write {}

/// Writes one relay log for each binary log. Commit sequence numbers repeat between servers and
/// after restarts, and the server truncates a relay log where it finds one twice.
struct RelayLogs<'a> {
    folder: &'a Path,
    names: Vec<String>,
    description: Vec<u8>,
    file: Option<BufWriter<File>>,
}

impl Write for RelayLogs<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.as_mut().ok_or_else(damaged)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.as_mut().map_or(Ok(()), Write::flush)
    }
}

impl Sink for RelayLogs<'_> {
    fn begin(&mut self, description: &[u8]) -> io::Result<()> {
        if self.description != description {
            self.flush()?;
            let name = format!("{RELAY_LOG}.{:06}", self.names.len() + 1);
            self.file =
                Some(BufWriter::with_capacity(BUFFER, File::create(self.folder.join(&name))?));
            self.names.push(name);
            self.description = description.to_owned();
            self.write_all(MAGIC)?;
        }
        self.write_all(description)
    }
}

/// Copies the chosen transactions, each once. Returns whether `choose` stopped the copy before the
/// end.
fn copy_transactions(
    input: &mut impl BufRead,
    output: &mut impl Sink,
    copied: &mut CopiedTransactions,
    mut choose: impl FnMut(&Source, &GtidEvent) -> Choice,
) -> io::Result<bool> {
    let (mut reader, mut event) = (EventStreamReader::new(Version4), Vec::new());
    while frame_event(input, &mut event, MAX_EVENT_BYTES)? {
        let length = event.len() as u64;
        match EventType::try_from(event[4]) {
            Ok(EventType::FORMAT_DESCRIPTION_EVENT) => {
                reader.read(&event[..])?;
                output.begin(&event)?;
            }
            // The server requires this event before the first transaction, but applies nothing from
            // it.
            Ok(EventType::PREVIOUS_GTIDS_EVENT) => output.write_all(&event)?,
            Ok(EventType::GTID_EVENT | EventType::GTID_TAGGED_LOG_EVENT) => {
                let gtid: GtidEvent = reader.read(&event[..])?.ok_or_else(damaged)?.read_event()?;
                let source = source_of(&gtid);
                let mut rest =
                    input.take(gtid.tx_length().checked_sub(length).ok_or_else(damaged)?);
                match choose(&source, &gtid) {
                    Choice::Stop => return Ok(true),
                    Choice::Copy if !copied.has(&source, gtid.gno()) => {
                        copied.add(source, gtid.gno());
                        output.write_all(&event).and_then(|()| io::copy(&mut rest, output))?
                    }
                    Choice::Copy | Choice::Skip => io::copy(&mut rest, &mut io::sink())?,
                };
                if rest.limit() > 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            _ => {}
        }
    }
    Ok(false)
}

/// Writes the `wanted` transactions from the log `files`, and returns those that the files lack.
pub(super) fn export(
    data: &Path,
    files: &[PathBuf],
    wanted: &History,
    mut output: &mut dyn Write,
) -> Result<History, Error> {
    let (mut copied, mut remaining) = (CopiedTransactions::default(), wanted.count());
    for file in files {
        let mut input = BufReader::with_capacity(BUFFER, File::open(data.join(file))?);
        let mut magic = [0; 4];
        input.read_exact(&mut magic)?;
        if magic != *MAGIC {
            return Err(Error::Unsound(damaged().to_string()));
        }
        let before = remaining;
        let outcome =
            copy_transactions(
                &mut input,
                &mut output,
                &mut copied,
                |source, gtid| match remaining {
                    0 => Choice::Stop,
                    _ if wanted.holds(source, gtid.gno()) => {
                        remaining -= 1;
                        Choice::Copy
                    }
                    _ => Choice::Skip,
                },
            );
        match outcome {
            // All wanted transactions are copied, and the server is still writing the first event
            // of a later one.
            Err(error)
                if error.kind() == io::ErrorKind::UnexpectedEof && remaining == 0 && before > 0 => {
            }
            outcome => drop(outcome?),
        }
    }
    Ok(wanted.without(&copied.history()))
}

/// Relay logs that are ready to be applied.
pub(super) struct Import {
    /// The names of the relay logs, in order.
    pub names: Vec<String>,
    pub transactions: History,
    /// Whether the target time was reached before the end of the logs.
    pub stopped_at_time: bool,
}

/// Writes relay logs into a new folder.
pub(super) fn import(
    input: impl Read,
    folder: &Path,
    target: &RecoveryTarget,
) -> io::Result<Import> {
    std::fs::create_dir(folder)?;
    let mut relay = RelayLogs { folder, names: Vec::new(), description: Vec::new(), file: None };
    let (mut input, mut copied) =
        (BufReader::with_capacity(BUFFER, input), CopiedTransactions::default());
    let limit = target.time.map_or(u64::MAX, |time| time.as_microsecond().cast_unsigned());
    let stopped_at_time =
        copy_transactions(&mut input, &mut relay, &mut copied, |source, gtid| {
            if !target.holds.holds(source, gtid.gno()) {
                // A failover discarded this transaction.
                Choice::Skip
            } else if gtid.original_commit_timestamp() > limit {
                Choice::Stop
            } else {
                Choice::Copy
            }
        })?;
    io::copy(&mut input, &mut io::sink())?;
    relay.flush()?;
    Ok(Import { names: relay.names, transactions: copied.history(), stopped_at_time })
}
