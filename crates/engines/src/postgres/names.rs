//! The names of the roles and the replication slots that Quorate creates.

use quorate_api::DiskId;

use crate::Setup;

/// The agent's role. Its comment holds the number of the last marker. Because of the `pg_` prefix
/// the server lets nobody alter it, and dumps leave it out, so loading one cluster's dump never
/// overwrites another cluster's role.
pub(super) const AGENT: &str = "pg_quorate_agent";

/// The role with which one member logs in to another. Its comment holds the number of the last
/// barrier.
pub(super) const PEER: &str = "pg_quorate_peer";

pub(super) fn administrator(setup: &Setup) -> String {
    setup.keys().administrator.username.clone()
}

const SLOT_PREFIX: &str = "quorate_disk_";

/// The name of the slot through which the standby on `disk` replicates.
pub(super) fn slot_of_disk(disk: DiskId) -> String {
    format!("{SLOT_PREFIX}{disk}")
}

/// The disk ID in the name of a standby's slot.
pub(super) fn disk_of_slot(slot: &str) -> Option<DiskId> {
    slot.strip_prefix(SLOT_PREFIX)?.to_owned().try_into().ok()
}
