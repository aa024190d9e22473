//! What the agent of a server in a group reports about its membership.

use std::collections::BTreeMap;

use jiff::Timestamp;
use quorate_api::{Ordinal, Source};
use serde::{Deserialize, Serialize};

/// A member's state in the group that its record describes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Membership {
    /// How far the member has come in joining the group.
    #[serde(rename = "standing")]
    pub state: GroupState,
    /// The servers of the member's component, if that can commit. The member has applied everything
    /// that came before this membership. A server gets a new source at each start.
    pub component: BTreeMap<Source, Ordinal>,
    /// The source of this member's last server, if that exited without leaving the group.
    pub ended: Option<Source>,
    /// Whether the server is in a long schema change. Writes wait for that, and interrupting it
    /// would cost a full copy.
    pub changes_schema: bool,
    /// When a full copy last replaced data that may have had rows which the group lacks.
    pub superseded: Option<Timestamp>,
}

/// How far a member has come in joining its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GroupState {
    /// The member runs no server, and starts none under this record. If it has data, its position
    /// is final.
    Halted,
    /// The member bootstraps the group, and has not been in a component yet.
    #[serde(rename = "founding")]
    Bootstrapping,
    /// The server is starting, or fetching the transactions that it lacks.
    Joining,
    /// The server finds no component that can commit, or does not answer.
    Outside,
    /// The server is in the group, but may fall behind, as it does while another copies its data.
    Donor,
    /// The server is in the group, and keeps up.
    Synced,
}
