//! Finds records in WAL segments, and says what their transactions did.

mod record;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use quorate_api::History;

use self::record::Record;
use super::folder;
use super::timelines::{self, Lineage, Lsn, SEGMENT, segment_name, segment_of};
use crate::{Error, Logs, RecoveryTarget, RowCounts, Transaction};

pub(super) const PAGE: u64 = 8192;

/// The server writes no record that is longer than this.
const MAX_RECORD_BYTES: u64 = 1 << 30;

/// Skips the page header, if a page begins at `at`.
fn past_header(at: u64) -> u64 {
    match (at % SEGMENT, at % PAGE) {
        (0, _) => at + 40,
        (_, 0) => at + 24,
        _ => at,
    }
}

/// Splits `bytes` bytes from `at` on into pieces that each lie within a page, as positions and
/// lengths.
fn pieces(mut at: u64, mut bytes: u64) -> impl Iterator<Item = (u64, u64)> {
    std::iter::from_fn(move || {
        let start = past_header(at);
        let length = bytes.min(PAGE - start % PAGE);
        (at, bytes) = (start + length, bytes - length);
        (length > 0).then_some((start, length))
    })
}

fn end_of(at: u64, bytes: u64) -> u64 {
    pieces(at, bytes).last().map_or(at, |(start, length)| start + length)
}

/// Segment files, by their first position. Where timelines overlap, the latest timeline's file is
/// used, because it also has the WAL that they share.
struct Segments {
    files: BTreeMap<u64, PathBuf>,
    /// The page that was read last, and where it begins.
    page: (Option<u64>, Vec<u8>),
}

impl Segments {
    fn of(files: impl IntoIterator<Item = PathBuf>, latest: u32) -> Self {
        let place = |file: PathBuf| Some((segment_of(file.file_name()?.to_str()?)?, file));
        let sorted: BTreeMap<_, _> = files.into_iter().filter_map(place).collect();
        let ours = sorted.into_iter().filter(|((timeline, _), _)| *timeline <= latest);
        let files = ours.map(|((_, start), file)| (start, file)).collect();
        Self { files, page: (None, vec![0; PAGE as usize]) }
    }

    fn read(&mut self, at: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for (start, length) in pieces(at, length) {
            let (page, (known, contents)) = (start - start % PAGE, &mut self.page);
            if known.take() != Some(page) {
                let file =
                    self.files.get(&(page - page % SEGMENT)).ok_or(io::ErrorKind::NotFound)?;
                File::open(file)?.read_exact_at(contents, page % SEGMENT)?;
            }
            *known = Some(page);
            bytes.extend(&contents[(start - page) as usize..][..length as usize]);
        }
        Ok(bytes)
    }

    /// The length of the record at `at`, or `None` if the record does not end by `end`.
    fn record_length(&mut self, at: u64, end: u64) -> io::Result<Option<u64>> {
        if end_of(at, record::HEADER) > end {
            return Ok(None);
        }
        let length = self.read(at, 4)?.try_into().map_or(0, u32::from_ne_bytes).into();
        if !(record::HEADER..MAX_RECORD_BYTES).contains(&length) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Some(length).filter(|length| end_of(at, *length) <= end))
    }

    /// Returns the next record of a known kind with its position, and moves `at` past it.
    fn next(&mut self, at: &mut u64, end: u64) -> io::Result<Option<(Lsn, Record)>> {
        while let Some(length) = self.record_length(*at, end)? {
            let (start, record) = (Lsn(past_header(*at)), Record::read(&self.read(*at, length)?));
            let unit = if matches!(record, Some(Record::Switch)) { SEGMENT } else { 8 };
            *at = end_of(*at, length).next_multiple_of(unit);
            if let Some(record) = record {
                return Ok(Some((start, record)));
            }
        }
        Ok(None)
    }
}

/// Whether a whole record may lie between these positions.
pub(super) fn has_record(data: &Path, at: Lsn, end: Lsn) -> bool {
    let length = || {
        let files =
            folder::wal_files(data)?.into_iter().map(|(_, name)| folder::wal(data).join(name));
        Segments::of(files, u32::MAX).record_length(at.0, end.0)
    };
    // A length that is invalid shows the end of the WAL. After any other error there may be a record.
    at < end
        && length().map_or_else(
            |error| error.kind() != io::ErrorKind::InvalidData,
            |length| length.is_some(),
        )
}

/// Where the replay of a backup has to stop, if that is before the first commit after `time`. The
/// server would replay up to that commit, but `DROP DATABASE` destroys the data before it commits.
pub(super) fn early_stop(
    data: &Path,
    target: &RecoveryTarget,
    time: Timestamp,
) -> io::Result<Option<Lsn>> {
    let label = std::fs::read_to_string(data.join("backup_label"))?;
    let begin = label.strip_prefix("START WAL LOCATION: ").and_then(|rest| rest.split(' ').next());
    let begin: Lsn = begin.and_then(|lsn| lsn.parse().ok()).ok_or(io::ErrorKind::InvalidData)?;
    let end_of = |held| timelines::end_of(held).unwrap_or_default().0;
    let (base, end) = (end_of(&target.base), end_of(&target.line));
    let files = folder::wal_files(data)?.into_iter().map(|(_, name)| folder::wal(data).join(name));
    let timeline = Lineage::of(&target.line).timeline();
    let (mut segments, mut at, mut stop) = (Segments::of(files, timeline), begin.0, None);
    while let Some((start, record)) = segments.next(&mut at, end)? {
        match record {
            Record::Commit { time: committed, .. } if committed > time => break,
            Record::Commit { .. } => stop = None,
            Record::DropDatabase if start.0 >= base => stop = stop.or(Some(start)),
            _ => {}
        }
    }
    Ok(stop)
}

pub(super) fn segments_holding(data: &Path, wanted: &History) -> Logs {
    let (mut files, mut missing) = (Vec::new(), Vec::new());
    for (source, _) in wanted.sources() {
        for (timeline, begin, end) in
            timelines::wal_ranges(&wanted.clone().only(|other| other == source))
        {
            for start in (begin.0 - begin.0 % SEGMENT..end.0).step_by(SEGMENT as usize) {
                let file = Path::new("pg_wal").join(segment_name(timeline, start));
                if data.join(&file).exists() {
                    files.push(file);
                } else {
                    missing.push((
                        source.clone(),
                        start.max(begin.0) + 1,
                        end.0.min(start + SEGMENT),
                    ));
                }
            }
        }
    }
    files.sort();
    files.dedup();
    Logs { files, missing: missing.into_iter().collect(), reused: true }
}

/// Exports the segments as a tar archive, and lists the commits. A table is named by its file,
/// because the WAL has no table names.
pub(super) fn read(
    logs: &[PathBuf],
    wanted: &History,
    export: &mut dyn Write,
) -> Result<Vec<Transaction>, Error> {
    let mut archive = tar::Builder::new(export);
    for log in logs {
        archive.append_path_with_name(log, log.file_name().unwrap_or_default())?;
    }
    archive.finish()?;

    let (mut open, mut commits) = (BTreeMap::<u32, Vec<_>>::new(), Vec::new());
    for (timeline, begin, end) in timelines::wal_ranges(wanted) {
        let (mut segments, mut at) = (Segments::of(logs.to_vec(), timeline), begin.0);
        // Records cannot be found beyond a segment that is missing.
        while let Ok(Some((_, record))) = segments.next(&mut at, end.0) {
            match record {
                Record::Rows { xid, table, counts } => {
                    open.entry(xid).or_default().push((table, counts))
                }
                Record::Commit { xids, time } => {
                    let mut tables = BTreeMap::<_, RowCounts>::new();
                    for (table, counts) in xids.iter().filter_map(|xid| open.remove(xid)).flatten()
                    {
                        let sum = tables.entry(table).or_default();
                        sum.inserted += counts.inserted;
                        sum.updated += counts.updated;
                        sum.deleted += counts.deleted;
                    }
                    commits.push(Transaction {
                        id: format!("xid {}", xids[0]),
                        time,
                        statements: Vec::new(),
                        tables,
                    });
                }
                Record::Switch | Record::DropDatabase => {}
            }
        }
    }
    Ok(commits)
}

pub(super) fn viewer(file: &str, set: &History) -> String {
    let each = timelines::wal_ranges(set).into_iter();
    let each = each
        .map(|(timeline, begin, end)| format!(" && pg_waldump -t {timeline} -s {begin} -e {end}"));
    format!("tar xf {file}{}", each.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_whole_only_with_the_headers_of_the_pages_that_it_crosses() {
        let data = tempfile::TempDir::new().unwrap();
        std::fs::create_dir(folder::wal(data.path())).unwrap();
        let segment =
            File::create(folder::wal(data.path()).join(segment_name(3, SEGMENT))).unwrap();
        segment.set_len(SEGMENT).unwrap();
        segment.write_all_at(&100_u32.to_ne_bytes(), PAGE - 40).unwrap();
        let at = SEGMENT + PAGE - 40;
        let is_whole = |bytes| has_record(data.path(), Lsn(at), Lsn(at + bytes));
        assert_eq!([0, 40, 123, 124].map(is_whole), [false, false, false, true]);
    }
}
