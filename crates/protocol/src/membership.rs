//! What the agent of a server in a group says of its part in that.

use std::collections::BTreeMap;

use jiff::Timestamp;
use quorate_api::{Ordinal, Source};
use serde::{Deserialize, Serialize};

/// A member's part in the group of its record.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Membership {
    /// How far in it is.
    #[serde(rename = "standing")]
    pub state: GroupState,
    /// The servers of its component, if that can commit. It has applied all that came before this
    /// list. Each start of a server has a name of its own, which is the source of its position.
    pub component: BTreeMap<Source, Ordinal>,
    /// This member's last server, if that exited without leaving the group.
    pub ended: Option<Source>,
    /// Whether it is in a long schema change. Writes wait for that, and ending it would cost a full copy.
    pub changes_schema: bool,
    /// When its volume last set earlier data aside, which may have rows that the group lacks.
    pub superseded: Option<Timestamp>,
}

/// How far into its group a member is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GroupState {
    /// It has no server, and starts none under this record. If it has data, its position is final.
    Halted,
    /// It is the founder, and has not been in a component yet.
    #[serde(rename = "founding")]
    Bootstrapping,
    /// It is starting, or fetching what it lacks.
    Joining,
    /// It finds no component that can commit, or its server does not answer.
    Outside,
    /// It is in, but may fall behind, as it does while it gives a copy.
    Donor,
    /// It is in, and keeps up.
    Synced,
}
