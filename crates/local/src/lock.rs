//! File locks whose holder can be named without taking them.
//!
//! These are POSIX record locks: the kernel releases one when its process dies, and no child
//! inherits it. But a process cannot see its own lock, and loses it by closing any descriptor of
//! the file. So this process's locks are kept in a table, and a file in the table is never opened
//! again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{FlockType, fcntl_getlk};

use crate::layout::private_file;
use crate::locked;

static HELD: Mutex<BTreeMap<PathBuf, File>> = Mutex::new(BTreeMap::new());

/// A lock that is held until it is dropped.
#[derive(Debug)]
pub struct Lock(PathBuf);

impl Lock {
    /// Takes the lock at this canonical path, unless somebody holds it.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let mut held = locked(&HELD);
        if held.contains_key(path) {
            return Ok(None);
        }
        let file = private_file().open(path)?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => {
                held.insert(path.to_owned(), file);
                Ok(Some(Self(path.to_owned())))
            }
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The process that holds the lock at this canonical path.
    pub fn holder(path: &Path) -> Option<u32> {
        let held = locked(&HELD);
        if held.contains_key(path) {
            return Some(std::process::id());
        }
        let file = File::open(path).ok()?;
        let pid = fcntl_getlk(&file, &FlockType::WriteLock.into()).ok()??.pid?;
        Some(pid.as_raw_pid().unsigned_abs())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        locked(&HELD).remove(&self.0);
    }
}
