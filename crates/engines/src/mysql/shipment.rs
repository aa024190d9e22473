//! Binary logs on their way to an archive and back: whole transactions, as the server wrote them,
//! each run of them after the events that its log began with. None is ever held in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use mysql_common::binlog::EventStreamReader;
use mysql_common::binlog::consts::BinlogVersion::Version4;
use mysql_common::binlog::consts::EventType;
use mysql_common::binlog::events::GtidEvent;
use quorate_api::{History, Source};

use super::binlog::source_of;
use super::options::RELAY_LOG;
use crate::files::BUFFER;
use crate::{Error, RecoveryTarget};

const MAGIC: &[u8; 4] = b"\xfebin";
const HEADER: usize = 19;

/// Only the events between transactions are read, and those are small.
const LARGEST_EVENT: u64 = 16 << 20;

/// What to do with a transaction.
enum Choice {
    Take,
    Skip,
    Stop,
}

/// The transactions that were taken.
#[derive(Default)]
struct Tally(BTreeMap<Source, Vec<(u64, u64)>>);

impl Tally {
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

/// Where events go.
trait Sink: Write {
    /// Takes the event that a log begins with.
    fn begin(&mut self, description: &[u8]) -> io::Result<()> {
        self.write_all(description)
    }
}

impl Sink for &mut dyn Write {}

/// One relay log for each binary log. Numbers of commits repeat between servers and their lives, and
/// the server cuts a relay log off where it finds one twice.
struct Relay<'a> {
    folder: &'a Path,
    names: Vec<String>,
    description: Vec<u8>,
    file: Option<BufWriter<File>>,
}

impl Write for Relay<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.as_mut().ok_or_else(damaged)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.as_mut().map_or(Ok(()), Write::flush)
    }
}

impl Sink for Relay<'_> {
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

/// Passes the chosen transactions on, each once, and says whether it was stopped before the end.
fn sift(
    input: &mut impl BufRead,
    output: &mut impl Sink,
    taken: &mut Tally,
    mut choose: impl FnMut(&Source, &GtidEvent) -> Choice,
) -> io::Result<bool> {
    let (mut reader, mut event) = (EventStreamReader::new(Version4), Vec::new());
    while !input.fill_buf()?.is_empty() {
        event.resize(HEADER, 0);
        input.read_exact(&mut event)?;
        let length = u64::from(u32::from_le_bytes([event[9], event[10], event[11], event[12]]));
        if !(HEADER as u64..LARGEST_EVENT).contains(&length) {
            return Err(damaged());
        }
        event.resize(length as usize, 0);
        input.read_exact(&mut event[HEADER..])?;
        match EventType::try_from(event[4]) {
            Ok(EventType::FORMAT_DESCRIPTION_EVENT) => {
                reader.read(&event[..])?;
                output.begin(&event)?;
            }
            // The server insists on one before the first transaction, and applies nothing by it.
            Ok(EventType::PREVIOUS_GTIDS_EVENT) => output.write_all(&event)?,
            Ok(EventType::GTID_EVENT | EventType::GTID_TAGGED_LOG_EVENT) => {
                let gtid: GtidEvent = reader.read(&event[..])?.ok_or_else(damaged)?.read_event()?;
                let source = source_of(&gtid);
                let mut rest =
                    input.take(gtid.tx_length().checked_sub(length).ok_or_else(damaged)?);
                match choose(&source, &gtid) {
                    Choice::Stop => return Ok(true),
                    Choice::Take if !taken.has(&source, gtid.gno()) => {
                        taken.add(source, gtid.gno());
                        output.write_all(&event).and_then(|()| io::copy(&mut rest, output))?
                    }
                    Choice::Take | Choice::Skip => io::copy(&mut rest, &mut io::sink())?,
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

pub(super) fn export(
    data: &Path,
    files: &[PathBuf],
    wanted: &History,
    mut output: &mut dyn Write,
) -> Result<History, Error> {
    let (mut taken, mut left) = (Tally::default(), wanted.count());
    for file in files {
        let mut input = BufReader::with_capacity(BUFFER, File::open(data.join(file))?);
        let mut magic = [0; 4];
        input.read_exact(&mut magic)?;
        if magic != *MAGIC {
            return Err(Error::Unsound(damaged().to_string()));
        }
        let before = left;
        let outcome = sift(&mut input, &mut output, &mut taken, |source, gtid| match left {
            0 => Choice::Stop,
            _ if wanted.holds(source, gtid.gno()) => {
                left -= 1;
                Choice::Take
            }
            _ => Choice::Skip,
        });
        match outcome {
            // The server is in the middle of the first event of a later transaction.
            Err(error)
                if error.kind() == io::ErrorKind::UnexpectedEof && left == 0 && before > 0 => {}
            outcome => drop(outcome?),
        }
    }
    Ok(wanted.without(&taken.history()))
}

/// Relay logs that are ready to be applied.
pub(super) struct Import {
    /// Their files, in order.
    pub names: Vec<String>,
    pub transactions: History,
    /// Whether the time came before the end.
    pub is_cut: bool,
}

/// Writes relay logs into a new folder.
pub(super) fn import(
    input: impl Read,
    folder: &Path,
    recovery: &RecoveryTarget,
) -> io::Result<Import> {
    std::fs::create_dir(folder)?;
    let mut relay = Relay { folder, names: Vec::new(), description: Vec::new(), file: None };
    let (mut input, mut taken) = (BufReader::with_capacity(BUFFER, input), Tally::default());
    let limit = recovery.time.map_or(u64::MAX, |time| time.as_microsecond().cast_unsigned());
    let is_cut = sift(&mut input, &mut relay, &mut taken, |source, gtid| match () {
        // A failover dropped it.
        () if !recovery.holds.holds(source, gtid.gno()) => Choice::Skip,
        () if gtid.original_commit_timestamp() > limit => Choice::Stop,
        () => Choice::Take,
    })?;
    io::copy(&mut input, &mut io::sink())?;
    relay.flush()?;
    Ok(Import { names: relay.names, transactions: taken.history(), is_cut })
}
