//! The part of the record that carries a running cluster to a new spec.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{DiskId, History, Ordinal, Scalar, Source};

/// A server's parameters, as the user wrote them.
pub type Settings = BTreeMap<String, Scalar>;

/// What two spellings of one parameter's name have in common.
pub fn parameter_key(name: &str) -> String {
    name.to_lowercase().replace('-', "_")
}

/// How far a change has come. Who is still to be changed is read from the members, not kept here.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    /// The settings that every member gets, but for the one with the trial.
    #[serde(skip_serializing_if = "Settings::is_empty")]
    pub settings: Settings,
    /// Whether those skipped their trial, and no member has been seen to run on them since.
    #[serde(rename = "untried", skip_serializing_if = "std::ops::Not::not")]
    pub skipped_canary: bool,
    /// Newer settings, on their way through one member.
    #[serde(rename = "trial", skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
    /// The one member that may be taken away.
    #[serde(rename = "turn", skip_serializing_if = "Option::is_none")]
    pub update: Option<MemberUpdate>,
    /// The revision at which a restart of every member was last asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_after: Option<u64>,
    /// The member whose data is to be replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebuild: Option<Rebuild>,
    /// The quarantined member whose transactions the primary is to commit as empty ones.
    #[serde(rename = "cover", skip_serializing_if = "Option::is_none")]
    pub inject_empty: Option<InjectEmpty>,
    /// The members that kept changes which the others lack, each for as long as it is this source.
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
            Some(trial) if trial.member == member && trial.refusal.is_none() => &trial.settings,
            _ => &self.settings,
        }
    }

    /// What is being done to a member, if it has the turn.
    pub fn action_of(&self, member: Ordinal) -> Option<&UpdateAction> {
        self.update.as_ref().filter(|turn| turn.member == member).map(|turn| &turn.action)
    }
}

/// Settings that one member tries before any other gets them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Canary {
    /// Who tries them.
    pub member: Ordinal,
    /// All of them, changed or not.
    pub settings: Settings,
    /// The generation of the spec. Another one may have mended the cause of a refusal.
    pub generation: i64,
    /// Why its server does not take them, once that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

/// One member's time away. It lasts until the member is back and has caught up.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MemberUpdate {
    /// Whose it is.
    pub member: Ordinal,
    /// What is done to it.
    #[serde(rename = "measure")]
    pub action: UpdateAction,
}

/// What is done to a member in its turn.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UpdateAction {
    /// Nothing yet: the primary first stops waiting for its only replica.
    Prepare,
    /// Its agent restarts a server that was started under a revision below this.
    Restart(u64),
    /// The same for a primary that does not hand over, because its replicas wait for its settings.
    RestartAsPrimary(u64),
    /// The platform replaces the pod or the agent with this UID.
    Replace(String),
    /// It gets new data, as [`Rollout::rebuild`] says.
    Rebuild,
    /// It leaves its fleet.
    Remove,
}

/// An order to replace a member's data.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rebuild {
    /// Whose.
    pub member: Ordinal,
    /// The disk that is to go. Any other is already the new one.
    pub disk: DiskId,
    /// The UID of the volume to delete, once the other members are known to do without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<String>,
    /// Whether the policy ordered it, and not an operation.
    #[serde(default)]
    pub automatic: bool,
}

/// An order to commit empty transactions in place of a member's errant ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InjectEmpty {
    /// Whose.
    pub member: Ordinal,
    /// Which.
    pub transactions: History,
    /// Whether the policy ordered it, and not an operation.
    pub automatic: bool,
}
