//! What differs between replicated and group engines.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::process::Command;

use quorate_api::{History, Ordinal, Settings};
use quorate_engines::{Error, Logs};
use quorate_protocol::{Assignment, Observation, OpaqueRecord};
use tokio::time::Instant;

use super::readings::Status;
use crate::observation::MemberSnapshot;
use crate::process::Process;
use crate::space::Space;
use crate::supervisor::DataChange;

/// Finds transactions in the server's logs.
pub(crate) trait LogFinder {
    /// Asks the running server which log files hold those transactions.
    async fn logs_holding(&self, transactions: &History) -> Result<Logs, Error>;
}

/// The part of a SQL controller that depends on the kind of the engine. No method has a default.
pub(crate) trait SqlKind: LogFinder + 'static {
    /// Whether the volume holds what a server needs in order to start.
    fn can_start(&self) -> bool;

    /// The command for the next server. It may wait for the record to allow a start, and returns
    /// `None` if the start is no longer wanted by then.
    async fn server_command(&self, settings: &Settings) -> Result<Option<Command>, Error>;

    /// Steps a server toward its assigned role until the server has exited. Returns whether the
    /// agent stopped it in an orderly way.
    async fn control_server(&self, process: &mut Process) -> bool;

    /// Counts a start that failed with this message. Returns whether the next start will likely do
    /// better on the same settings, so that the failure need not be reported.
    fn forgive_failed_start(&self, exit_message: &str) -> bool;

    /// Called whenever no server is running any more.
    fn record_exit(&self);

    /// See [`crate::supervisor::Supervised::next_data_change`].
    async fn next_data_change(&self) -> DataChange<'_>;

    /// Checks new settings on the running server: returns why other members could not log in to it.
    async fn check_peer_login(&self) -> Option<String>;

    /// Purges the logs that no member needs. Returns the members that still need some of the excess,
    /// or `None` if the agent does not purge this engine's logs.
    async fn purge_logs(&self, assignment: &Assignment, space: &Space)
    -> Option<BTreeSet<Ordinal>>;

    /// Does the kind's own work that goes on beside the supervisor.
    async fn run_background(&self) -> Infallible;

    /// Since when the server is known not to receive from a primary.
    fn detached_since(&self) -> Option<Instant>;

    /// Adds the kind's own fields to an observation that was made from `member` and `server`.
    fn complete_observation(
        &self,
        observation: &mut Observation<OpaqueRecord>,
        member: &MemberSnapshot,
        server: &Status,
    );
}
