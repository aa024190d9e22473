//! The work with archives. It runs beside the member's role, and never holds that up.

mod backup;
mod restore;
mod shipping;

use std::convert::Infallible;
use std::io::{self, PipeReader, PipeWriter};
use std::path::PathBuf;
use std::rc::Rc;

use jiff::Timestamp;
use quorate_api::ArchiveAccess;
use quorate_archive::Archive;
use quorate_engines::Error;
use quorate_protocol::{Position, TaskError};
use tokio::time::Instant;

pub(crate) use self::restore::{FailedRestore, restore};
pub(crate) use self::shipping::has_shipped;
use crate::agent::{Agent, Report};

pub(crate) async fn keep(agent: &Rc<Agent>) -> Infallible {
    tokio::join!(backup::keep(agent), shipping::keep(agent)).0
}

pub(crate) fn fleeting(message: &str) -> TaskError {
    TaskError { message: message.to_owned(), is_permanent: false }
}

pub(crate) fn setback(error: impl Into<Error>) -> TaskError {
    let error = error.into();
    TaskError { is_permanent: matches!(error, Error::Unsound(_)), message: error.to_string() }
}

/// A backup's times are as short as people will copy them, and never span less than it took.
pub(crate) fn millisecond(time: Timestamp, more: i64) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond() + more).unwrap_or(time)
}

/// An archive to write into.
fn open(agent: &Agent, vault: &ArchiveAccess) -> Result<Archive, TaskError> {
    open_beside(
        &[Some(agent.volume.borrow().root().to_owned()), agent.facts().transient.clone()],
        vault,
    )
}

/// The same, for a member with these folders of its own.
pub(crate) fn open_beside(
    own: &[Option<PathBuf>],
    vault: &ArchiveAccess,
) -> Result<Archive, TaskError> {
    let archive = Archive::open(vault)?;
    if own.iter().flatten().any(|own| archive.folder().is_some_and(|it| it.starts_with(own))) {
        let message = format!(
            "{} is on a volume of the member's own, and would be lost with it",
            vault.destination
        );
        return Err(TaskError { message, is_permanent: true });
    }
    Ok(archive)
}

fn pipe() -> Result<(PipeReader, PipeWriter), TaskError> {
    let (reader, writer) = io::pipe().map_err(setback)?;
    // The usual size works too, with more waking up.
    rustix::pipe::fcntl_setpipe_size(&writer, 1 << 20).ok();
    Ok((reader, writer))
}

/// The position in a fit reading of the server that began after this call.
async fn fresh_position(agent: &Agent, is_fit: impl Fn(&Report) -> bool) -> Position {
    let next = async || {
        let since = Instant::now();
        agent.nudge.notify_one();
        let found = || {
            let facts = agent.facts();
            Some(facts.report().filter(|it| it.at > since && is_fit(it))?.position.clone())
        };
        agent.when(found).await
    };
    // This one may have been under way.
    next().await;
    next().await
}
