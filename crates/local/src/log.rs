//! Log files that other processes append to: keeping them small, and reading them.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::stream::{self, Stream, StreamExt};

use crate::layout::private_file;
use crate::run_blocking;

/// The size at which a log is rotated. One older file is kept.
const MAX_BYTES: u64 = 8 << 20;

const POLL: Duration = Duration::from_millis(100);

fn rotated(log: &Path) -> PathBuf {
    log.with_added_extension("1")
}

fn length(log: &Path) -> u64 {
    fs::metadata(log).map_or(0, |file| file.len())
}

/// Rotates a log if it is too long. The file is copied and truncated, not renamed, because its
/// writer keeps it open. This blocks.
pub fn rotate(log: &Path) {
    if length(log) > MAX_BYTES {
        let copied = fs::copy(log, rotated(log));
        // The log is truncated even if the copy failed, as it does on a full disk.
        if let Err(error) = private_file().truncate(true).open(log).and(copied) {
            tracing::warn!("cannot rotate {}: {error}", log.display());
        }
    }
}

/// A place in a log, from which whole lines are read.
pub struct Reader {
    log: PathBuf,
    offset: u64,
}

impl Reader {
    /// A reader of the lines that are added from now on. This blocks.
    pub fn at_end(log: PathBuf) -> Self {
        Self { offset: length(&log), log }
    }

    /// The last `count` lines, and a reader of the lines after them. This blocks.
    pub fn tail(log: PathBuf, count: usize) -> io::Result<(VecDeque<String>, Self)> {
        let mut lines = VecDeque::new();
        read_lines(&rotated(&log), 0, count, &mut lines)?;
        let offset = read_lines(&log, 0, count, &mut lines)?;
        Ok((lines, Self { log, offset }))
    }

    /// The last `count` of the lines that were added since the previous read. This blocks.
    pub fn read(&mut self, count: usize) -> io::Result<VecDeque<String>> {
        let mut lines = VecDeque::new();
        if length(&self.log) < self.offset {
            read_lines(&rotated(&self.log), self.offset, count, &mut lines)?;
            self.offset = 0;
        }
        self.offset = read_lines(&self.log, self.offset, count, &mut lines)?;
        Ok(lines)
    }

    /// A stream of every later line. It ends only if the log cannot be read.
    pub fn follow(self) -> impl Stream<Item = String> {
        let batches = stream::unfold(self, |mut reader| async move {
            tokio::time::sleep(POLL).await;
            run_blocking(move || Some((stream::iter(reader.read(usize::MAX).ok()?), reader))).await
        });
        batches.flatten()
    }
}

/// Appends the complete lines from `offset` on, and keeps the last `count`. Returns the offset
/// after them.
fn read_lines(
    path: &Path,
    mut offset: u64,
    count: usize,
    lines: &mut VecDeque<String>,
) -> io::Result<u64> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(offset),
        file => BufReader::new(file?),
    };
    file.seek(SeekFrom::Start(offset))?;
    loop {
        let mut line = Vec::new();
        file.read_until(b'\n', &mut line)?;
        let Some(text) = line.strip_suffix(b"\n") else { return Ok(offset) };
        offset += line.len() as u64;
        lines.push_back(String::from_utf8_lossy(text).into_owned());
        if lines.len() > count {
            lines.pop_front();
        }
    }
}
