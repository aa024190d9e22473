//! Log files that other processes append to: keeping them small, and reading them.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::stream::{self, Stream, StreamExt};

use crate::layout::private_file;
use crate::unblock;

/// A log that grows past this replaces its one older part.
const MAX_BYTES: u64 = 8 << 20;

const POLL: Duration = Duration::from_millis(100);

fn older_part(log: &Path) -> PathBuf {
    log.with_added_extension("1")
}

fn length(log: &Path) -> u64 {
    fs::metadata(log).map_or(0, |file| file.len())
}

/// Empties a log that is too long into its older part. Its writer keeps its descriptor, so the
/// file is copied and not renamed. It blocks.
pub fn trim(log: &Path) {
    if length(log) > MAX_BYTES {
        let copied = fs::copy(log, older_part(log));
        // Emptied even if the copy failed, which it does on a full disk.
        if let Err(error) = private_file().truncate(true).open(log).and(copied) {
            tracing::warn!("cannot trim {}: {error}", log.display());
        }
    }
}

/// A place in a log, from which whole lines are read.
pub struct Reader {
    log: PathBuf,
    offset: u64,
}

impl Reader {
    /// Starts after all that is there now. It blocks.
    pub fn at_end(log: PathBuf) -> Self {
        Self { offset: length(&log), log }
    }

    /// The last `count` lines, and the place after them. It blocks.
    pub fn tail(log: PathBuf, count: usize) -> io::Result<(VecDeque<String>, Self)> {
        let mut lines = VecDeque::new();
        read_lines(&older_part(&log), 0, count, &mut lines)?;
        let offset = read_lines(&log, 0, count, &mut lines)?;
        Ok((lines, Self { log, offset }))
    }

    /// The last `count` of the lines that were added since. It blocks.
    pub fn read(&mut self, count: usize) -> io::Result<VecDeque<String>> {
        let mut lines = VecDeque::new();
        if length(&self.log) < self.offset {
            read_lines(&older_part(&self.log), self.offset, count, &mut lines)?;
            self.offset = 0;
        }
        self.offset = read_lines(&self.log, self.offset, count, &mut lines)?;
        Ok(lines)
    }

    /// Every later line. It ends only if the log cannot be read.
    pub fn follow(self) -> impl Stream<Item = String> {
        let batches = stream::unfold(self, |mut reader| async move {
            tokio::time::sleep(POLL).await;
            unblock(move || Some((stream::iter(reader.read(usize::MAX).ok()?), reader))).await
        });
        batches.flatten()
    }
}

/// Adds the whole lines from `offset` on, keeping the last `count`. Gives the offset after them.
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
