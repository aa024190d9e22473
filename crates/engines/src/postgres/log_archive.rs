//! Exports WAL to an archive, and imports it for a restore. The stream holds pieces of segments, so
//! that a segment can be archived before it is full.
//!
//! Each piece is its timeline (4 bytes), position (8) and length (4), big-endian, and then its bytes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use quorate_api::History;

use super::folder;
use super::timelines::{Lineage, SEGMENT, history_name, segment_name, wal_ranges};
use super::wal::PAGE;
use crate::Error;
use crate::files::BUFFER;

/// Whether the pages hold the WAL from `start` on. The server recycles old segments, and zeroes the
/// rest of a segment that it switches away from.
fn are_current(pages: &[u8], start: u64) -> bool {
    pages.chunks(PAGE as usize).zip((start..).step_by(PAGE as usize)).all(|(page, at)| {
        page.get(8..16).is_some_and(|address| {
            *address == at.to_ne_bytes() || *address == [0; 8] && at % SEGMENT > 0
        })
    })
}

/// Exports one piece of a segment. Returns false if the server has removed or recycled the segment.
fn export_piece(
    data: &Path,
    timeline: u32,
    begin: u64,
    end: u64,
    output: &mut dyn Write,
) -> io::Result<bool> {
    let file = match File::open(folder::wal(data).join(segment_name(timeline, begin))) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        file => file?,
    };
    output.write_all(
        &[&timeline.to_be_bytes()[..], &begin.to_be_bytes(), &((end - begin) as u32).to_be_bytes()]
            .concat(),
    )?;
    let mut buffer = vec![0; BUFFER];
    for at in (begin - begin % PAGE..end).step_by(BUFFER) {
        let pages = &mut buffer[..BUFFER.min((end.next_multiple_of(PAGE) - at) as usize)];
        file.read_exact_at(pages, at % SEGMENT)?;
        if !are_current(pages, at) {
            return Ok(false);
        }
        output.write_all(
            &pages[begin.saturating_sub(at) as usize..pages.len().min((end - at) as usize)],
        )?;
    }
    Ok(true)
}

/// Where a timeline began, if the server has its history file.
fn beginning(data: &Path, timeline: u32) -> Option<u64> {
    let history = std::fs::read_to_string(folder::wal(data).join(history_name(timeline))).ok()?;
    Some(Lineage::read(timeline, &history)?.beginning().0)
}

/// Writes the `wanted` WAL. If any of it is gone, all of `wanted` is returned as missing.
pub(super) fn export(
    data: &Path,
    _: &[PathBuf],
    wanted: &History,
    output: &mut dyn Write,
) -> Result<History, Error> {
    let mut all: Vec<_> = wal_ranges(wanted)
        .into_iter()
        .map(|(timeline, begin, end)| (timeline, begin.0, end.0))
        .collect();
    // Recovery reads the segment in which a timeline begins only from that timeline's file, so
    // export that segment from its start.
    let mut limit = u64::MAX;
    for (timeline, begin, end) in all.iter_mut().rev() {
        if beginning(data, *timeline) == Some(*begin) {
            *begin -= *begin % SEGMENT;
        }
        *end = limit.min(*end);
        limit = limit.min(*begin);
    }
    for (timeline, mut at, end) in all {
        while at < end {
            let next = end.min((at + 1).next_multiple_of(SEGMENT));
            if !export_piece(data, timeline, at, next, output)? {
                return Ok(wanted.clone());
            }
            at = next;
        }
    }
    Ok(History::default())
}

/// Writes the pieces into `pg_wal`, over the segments that the backup came with.
pub(super) fn import(input: impl Read, data: &Path) -> Result<(), Error> {
    let (mut input, mut buffer) = (BufReader::with_capacity(BUFFER, input), vec![0; BUFFER]);
    while !input.fill_buf()?.is_empty() {
        let (mut timeline, mut begin, mut length) = ([0; 4], [0; 8], [0; 4]);
        [&mut timeline[..], &mut begin, &mut length]
            .into_iter()
            .try_for_each(|field| input.read_exact(field))?;
        let begin = u64::from_be_bytes(begin);
        let end = begin % SEGMENT + u64::from(u32::from_be_bytes(length));
        if end > SEGMENT {
            return Err(Error::Unsound("a piece of WAL is longer than its segment".into()));
        }
        let path = folder::wal(data).join(segment_name(u32::from_be_bytes(timeline), begin));
        let file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        file.set_len(SEGMENT)?;
        for at in (begin % SEGMENT..end).step_by(BUFFER) {
            let bytes = &mut buffer[..BUFFER.min((end - at) as usize)];
            input.read_exact(bytes)?;
            file.write_all_at(bytes, at)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::super::timelines::{Lsn, source};
    use super::*;

    /// Writes a timeline's second segment, with pages that claim the positions from `start` on.
    fn segment(data: &Path, timeline: u32, start: u64) -> Vec<u8> {
        let page = |at: u64| {
            [&[7; 8][..], &at.to_ne_bytes(), &[timeline as u8; PAGE as usize - 16]].concat()
        };
        let bytes: Vec<_> = (start..start + SEGMENT).step_by(PAGE as usize).map(page).collect();
        fs::create_dir_all(folder::wal(data)).unwrap();
        fs::write(folder::wal(data).join(segment_name(timeline, SEGMENT)), bytes.concat()).unwrap();
        bytes.concat()
    }

    #[test]
    fn a_new_timeline_brings_its_whole_first_segment_and_a_reused_file_is_a_gap() {
        let (from, to) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let (fork, end) = (SEGMENT + 9000, SEGMENT + 600_001);
        let wanted =
            [(source(1, 3, Lsn(0)), SEGMENT + 101, fork), (source(1, 5, Lsn(0)), fork + 1, end)];
        let (wanted, bytes) = (History::from_iter(wanted), segment(from.path(), 5, SEGMENT));
        fs::write(folder::wal(from.path()).join(history_name(5)), format!("3\t{}\n", Lsn(fork)))
            .unwrap();
        let mut pieces = Vec::new();
        assert!(export(from.path(), &[], &wanted, &mut pieces).unwrap().is_empty());
        fs::create_dir(folder::wal(to.path())).unwrap();
        import(&pieces[..], to.path()).unwrap();
        let copy = fs::read(folder::wal(to.path()).join(segment_name(5, SEGMENT))).unwrap();
        assert!(copy[..600_001] == bytes[..600_001] && copy[600_001] == 0);

        segment(from.path(), 5, SEGMENT * 9);
        assert_eq!(export(from.path(), &[], &wanted, &mut io::sink()).unwrap(), wanted);
    }
}
