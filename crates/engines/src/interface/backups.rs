//! The capability to back up a SQL engine's data, and to restore it.

use std::io::{PipeReader, PipeWriter, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use jiff::Timestamp;
use quorate_api::{History, Settings};
use quorate_protocol::TableCheck;

use super::server::Runner;
use crate::Error;

/// The point to which a backup is to be recovered.
#[derive(Clone)]
pub struct RecoveryTarget {
    /// The transactions that the backup may hold without any log replay.
    pub base: History,
    /// The transactions that the restored data must hold, unless `time` is reached first.
    pub holds: History,
    /// `holds`, plus every other transaction that the backup may contain. It gives the timelines to
    /// follow.
    pub line: History,
    /// No commit later than this time is replayed.
    pub time: Option<Timestamp>,
}

/// One engine's backups. Each stream ends early when its other end is closed.
#[async_trait(?Send)]
pub trait Backups {
    /// Writes a backup of a running server to `output`. `scratch` is a temporary folder, which does
    /// not exist yet.
    async fn back_up(
        &self,
        runner: &dyn Runner,
        data: &Path,
        scratch: &Path,
        output: PipeWriter,
    ) -> Result<(), Error>;

    /// Whether a backup needs room on the volume, because the data is first copied there.
    fn needs_room(&self) -> bool;

    /// The function that exports a part of the engine's logs, if they can be replayed.
    fn log_exporter(&self) -> Option<LogExporter>;

    /// Unpacks a backup into a folder that does not exist yet, and writes nowhere else.
    async fn unpack(
        &self,
        runner: &dyn Runner,
        input: PipeReader,
        into: &Path,
    ) -> Result<(), Error>;

    /// Replays exported logs on an unpacked backup, and gives it this cluster's accounts. No client
    /// can reach the data meanwhile.
    async fn restore(
        &self,
        runner: &dyn Runner,
        data: &Path,
        settings: &Settings,
        logs: PipeReader,
        target: &RecoveryTarget,
    ) -> Result<(), Error>;

    /// Makes the running server read and check every table.
    async fn check_tables(&self, data: &Path) -> Result<TableCheck, Error>;
}

/// Writes the given transactions from the [`crate::Logs::files`] of a data folder, and returns the
/// transactions that those files lack. It blocks.
pub type LogExporter = fn(&Path, &[PathBuf], &History, &mut dyn Write) -> Result<History, Error>;
