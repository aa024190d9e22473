//! Backups, restores and the archiving of logs. They run beside the steps toward the member's role,
//! and never block those.

pub(super) mod log_archiver;
pub(super) mod restore;
pub(super) mod take;

use std::io::{self, PipeReader, PipeWriter};

use quorate_protocol::TaskError;

use crate::archives::task_error;

/// A pipe between one of the engine's programs and the archive.
fn pipe() -> Result<(PipeReader, PipeWriter), TaskError> {
    let (reader, writer) = io::pipe().map_err(task_error)?;
    // If this fails, the default size works too, only with more context switches.
    rustix::pipe::fcntl_setpipe_size(&writer, 1 << 20).ok();
    Ok((reader, writer))
}
