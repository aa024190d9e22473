//! Regular work on a running server, to keep what users have created safe and working.

use async_trait::async_trait;
use quorate_api::Address;

use crate::Error;

/// Takes a reason and a message, which become a Warning event.
pub type Warn<'a> = &'a dyn Fn(&'static str, String);

/// The maintenance of one server, from its start to its exit. It opens connections of its own, so
/// it may wait for ever without blocking the member's role.
#[async_trait(?Send)]
pub trait Maintenance {
    /// One round of the work that every member does for itself.
    async fn on_any_member(&mut self, warn: Warn<'_>) -> Result<(), Error>;

    /// One round of the primary's work, which reaches the others through replication. It writes
    /// through a client's session, so a fence ends it. `peers` are the other members that hold
    /// data.
    async fn on_primary(&mut self, peers: &[Address], warn: Warn<'_>) -> Result<(), Error>;
}
