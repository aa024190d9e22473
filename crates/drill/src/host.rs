//! What a drill needs from the command that runs it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use quorate_api::{DatabaseCluster, DatabaseOperation, Key, OperationSpec};
use quorate_operator::{Access, Store};

/// Why a drill stopped, in words for the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl Error {
    /// An error with the text of `reason`.
    pub fn new(reason: impl ToString) -> Self {
        Self(reason.to_string())
    }

    /// Adds a line to the message.
    pub(crate) fn advise(self, advice: impl std::fmt::Display) -> Self {
        Self(format!("{self}\n{advice}"))
    }
}

/// The drill's access to one cluster, and to the user's terminal.
#[async_trait(?Send)]
pub trait Host {
    /// The store that holds the cluster.
    fn store(&self) -> Arc<dyn Store>;

    /// Connections to the cluster's members.
    fn access(&self) -> Arc<dyn Access>;

    /// How long to sleep between two reads of the store.
    fn poll_interval(&self) -> Duration;

    /// Whether an operator is running.
    async fn has_operator(&self) -> bool;

    /// Reads the cluster as it is stored now.
    async fn read_cluster(&self) -> Result<DatabaseCluster, Error>;

    /// Names a new operation on the cluster, without storing it.
    fn new_operation(&self, spec: OperationSpec) -> DatabaseOperation;

    /// Waits, with no time limit, until a stored operation has succeeded.
    async fn wait_for_operation(&self, key: &Key) -> Result<(), Error>;

    /// Cancels an operation, if it is stored and has not ended. Fails if it keeps running.
    async fn cancel_operation(&self, key: &Key) -> Result<(), Error>;

    /// Tells the user what the drill is doing.
    fn note(&self, text: &str);

    /// Opens a progress display. Each call replaces its lines, and dropping it clears them.
    fn progress(&self) -> Box<dyn FnMut(Vec<String>)>;
}
