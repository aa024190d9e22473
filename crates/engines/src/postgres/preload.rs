//! Passes Quorate's server library to PostgreSQL.
//!
//! The server loads it from a file in memory that it inherits. A volume may be mounted `noexec`, and
//! a file in memory can be sealed against change.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};

/// The parameter that lists the library, ahead of the user's own.
pub(super) const PARAMETER: &str = "shared_preload_libraries";

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/quorate.so"));

/// The file is created once, because its path must not change while a server runs.
static FILE: LazyLock<io::Result<File>> = LazyLock::new(|| {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(memfd_create("quorate.so", flags)?);
    file.write_all(LIBRARY)?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(file)
});

fn descriptor() -> io::Result<BorrowedFd<'static>> {
    let failure = |error| io::Error::other(format!("cannot hold the server's library: {error}"));
    FILE.as_ref().map(File::as_fd).map_err(failure)
}

/// The value of [`PARAMETER`] that loads Quorate's library and then the user's.
pub(super) fn list(users: &str) -> io::Result<String> {
    let ours = format!("/proc/self/fd/{}", descriptor()?.as_raw_fd());
    Ok(if users.trim().is_empty() { ours } else { format!("{ours},{users}") })
}

/// The user's part of a value that [`list`] made.
pub(super) fn users_part(list: &str) -> &str {
    list.split_once(',').map_or("", |(_, users)| users)
}

/// Lets the command's process inherit the library.
pub(super) fn pass_to(command: &mut Command) -> io::Result<()> {
    let library = descriptor()?;
    #[expect(unsafe_code, reason = "only this child may inherit the file")]
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(move || Ok(fcntl_setfd(library, FdFlags::empty())?));
    }
    Ok(())
}
