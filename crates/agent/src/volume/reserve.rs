//! A file that keeps room for the agent's state, so that a member with a full disk can still store a
//! fence.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

const FILE: &str = "reserve";
const BYTES: u64 = 4 << 20;

/// The reserve is given up in steps, because the server takes whatever room is left over.
const STEP: u64 = 128 << 10;

pub(crate) struct Reserve(File);

impl Reserve {
    pub(crate) fn open(volume: &Path) -> io::Result<Self> {
        File::options().write(true).create(true).truncate(false).open(volume.join(FILE)).map(Self)
    }

    /// Writes one block and flushes it. The block is never given up, so this needs no room.
    pub(crate) fn overwrite(&self) -> io::Result<()> {
        self.0.write_all_at(&[1; 4096], 0)?;
        self.0.sync_data()
    }

    /// The free bytes of the file system.
    pub(crate) fn room_beside(&self) -> io::Result<u64> {
        let system = rustix::fs::fstatvfs(&self.0)?;
        Ok(system.f_bavail.saturating_mul(system.f_frsize))
    }

    /// Brings the reserve to its whole size.
    pub(crate) fn refill(&self) -> io::Result<()> {
        let length = self.0.metadata()?.len();
        // Random bytes take their room also on a file system that compresses.
        let mut missing = vec![0; BYTES.saturating_sub(length) as usize];
        rand::fill(&mut missing[..]);
        self.0.write_all_at(&missing, length)
    }

    /// Frees one step. Returns whether there was one left.
    fn release(&self) -> io::Result<bool> {
        let rest = self.0.metadata()?.len().saturating_sub(STEP);
        if rest < STEP {
            return Ok(false);
        }
        self.0.set_len(rest)?;
        // Some file systems reuse the blocks only once their release is on disk.
        self.0.sync_all().map(|()| true)
    }
}

/// Repeats a write that finds the volume full, each time with more of the reserve freed.
pub(super) fn with_room(
    volume: &Path,
    mut write: impl FnMut() -> io::Result<()>,
) -> io::Result<()> {
    loop {
        let Err(error) = write() else { return Ok(()) };
        let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        if !is_full || !Reserve::open(volume)?.release()? {
            return Err(error);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_gets_as_much_of_the_reserve_as_it_needs_and_fails_when_none_is_left() {
        let volume = tempfile::tempdir().unwrap();
        let reserve = Reserve::open(volume.path()).unwrap();
        reserve.refill().unwrap();
        let freed = || BYTES - reserve.0.metadata().unwrap().len();
        let needs =
            |bytes| move || (freed() >= bytes).then_some(()).ok_or(ErrorKind::StorageFull.into());

        with_room(volume.path(), needs(STEP + 1)).unwrap();
        assert_eq!(freed(), 2 * STEP);
        assert_eq!(
            with_room(volume.path(), needs(BYTES)).unwrap_err().kind(),
            ErrorKind::StorageFull
        );
        reserve.refill().unwrap();
        assert_eq!(freed(), 0);
    }
}
