//! The part of the record that tracks the rollout of a new spec.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{DiskId, History, Ordinal, Settings, Source};

/// The progress of a rollout. Which members still need an update is read from the members, and is
/// not stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    /// The settings of every member except the canary.
    #[serde(skip_serializing_if = "Settings::is_empty")]
    pub settings: Settings,
    /// Whether `settings` were accepted without a canary, and no member has been seen to run on
    /// them since.
    #[serde(rename = "untried", skip_serializing_if = "std::ops::Not::not")]
    pub skipped_canary: bool,
    /// Newer settings that one member is trying.
    #[serde(rename = "trial", skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
    /// The update in progress. Only this member may be made unavailable.
    #[serde(rename = "turn", skip_serializing_if = "Option::is_none")]
    pub update: Option<MemberUpdate>,
    /// The revision at which a restart of every member was last requested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_after: Option<u64>,
    /// The member whose data is to be replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebuild: Option<Rebuild>,
    /// The quarantined member whose transactions the primary is to commit as empty ones.
    #[serde(rename = "cover", skip_serializing_if = "Option::is_none")]
    pub inject_empty: Option<InjectEmpty>,
    /// The members that kept changes which the others lack. An entry applies while the member's
    /// source is the given one, and so ends with a fresh copy.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub differing: BTreeMap<Ordinal, Source>,
    /// Whether writes have ended, so that the members may be stopped.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
}

impl Rollout {
    /// The settings that a member is to run on.
    pub fn settings_of(&self, member: Ordinal) -> &Settings {
        match &self.canary {
            Some(canary) if canary.member == member && canary.refusal.is_none() => &canary.settings,
            _ => &self.settings,
        }
    }

    /// What is being done to `member`, if it is the one that is being updated.
    pub fn action_of(&self, member: Ordinal) -> Option<&UpdateAction> {
        self.update.as_ref().filter(|update| update.member == member).map(|update| &update.action)
    }
}

/// Settings that one member tries before any other gets them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Canary {
    /// The member that tries the settings.
    pub member: Ordinal,
    /// All settings, including those that have not changed.
    pub settings: Settings,
    /// The generation of the spec. A later one is tried again, as it may have fixed the cause of a
    /// refusal.
    pub generation: i64,
    /// Why the member's server rejects the settings, once that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

/// The update of one member. It lasts until the member is back and has caught up.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MemberUpdate {
    /// The member that is being updated.
    pub member: Ordinal,
    /// What is done to the member.
    #[serde(rename = "measure")]
    pub action: UpdateAction,
}

/// What an update does to a member.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UpdateAction {
    /// Nothing yet. The member is the only replica, so the primary first has to stop waiting for
    /// it.
    Prepare,
    /// The agent restarts its server, if that was started under a revision below this one.
    Restart(u64),
    /// Like [`Self::Restart`], but the primary keeps its role, because its replicas can take the
    /// new settings only after it has.
    RestartAsPrimary(u64),
    /// The platform replaces the pod or the agent with this UID.
    Replace(String),
    /// The member gets new data, as [`Rollout::rebuild`] says.
    Rebuild,
    /// The member leaves a self-managed cluster.
    Remove,
}

/// An order to replace a member's data.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rebuild {
    /// The member whose data is replaced.
    pub member: Ordinal,
    /// The disk to discard. If the member reports any other, that is the new one already.
    pub disk: DiskId,
    /// The UID of the volume to delete. It is set once the other members are known not to need that
    /// volume.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<String>,
    /// Whether `spec.errantTransactionsPolicy` ordered the rebuild, and not an operation.
    #[serde(default)]
    pub automatic: bool,
}

/// An order to commit empty transactions in place of a member's errant ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InjectEmpty {
    /// The quarantined member.
    pub member: Ordinal,
    /// The member's errant transactions.
    pub transactions: History,
    /// Whether `spec.errantTransactionsPolicy` ordered this, and not an operation.
    pub automatic: bool,
}
