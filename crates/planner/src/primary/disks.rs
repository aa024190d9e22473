//! What follows when a member's disk is hung or full.

use quorate_api::{Cause, Ordinal, Vote};
use quorate_protocol::{DiskFault, DiskFaultKind, Observation, Server};

use crate::shared::agents;
use crate::shared::facts::Facts;
use crate::shared::trouble::{Trouble, fault};

/// Whether the member has a lasting fault of that kind, and enough voters without one can go on
/// without the member. When all disks have the fault, as on shared storage, no change would help.
pub(crate) fn should_leave_out(facts: &Facts, member: Ordinal, kind: DiskFaultKind) -> bool {
    let is_sound = |seen: &Observation| {
        seen.server == Server::Running
            && seen.disk_fault.is_none()
            && seen.replication.failure.is_none()
    };
    let sound = facts.record.voters().filter(|(voter, entry)| {
        entry.vote == Vote::Counted
            && facts.is_told_to_follow(*voter)
            && facts.observation_in_epoch(*voter).is_some_and(is_sound)
    });
    // R voters can choose a primary, and that primary needs W replicas.
    let needed = facts.record.read_quorum().max(facts.record.quorum.acks + 1);
    facts.disk_fault(member) == Some(DiskFault { kind, is_lasting: true })
        && sound.count() >= needed
}

/// The cause to record when a primary is replaced for its disk. An older agent would drop a record
/// with a cause that it does not know, and a silent primary is replaced in the same way.
pub(crate) fn cause(facts: &Facts) -> Cause {
    if agents::accept_new_causes(facts) { Cause::DiskFault } else { Cause::Silent }
}

/// Names the fault of a member's disk, and its cure.
pub(super) fn trouble(cluster: &str, seen: &Observation) -> Option<Trouble> {
    let name = seen.member.name(cluster);
    fault(match seen.disk_fault?.kind {
        DiskFaultKind::Hung => {
            format!("The disk of {name} is hung: no write to it succeeds. Check its storage.")
        }
        DiskFaultKind::Full => {
            format!(
                "The disk of {name} is full. Make room, or use \"quorate expand {cluster} SIZE\"."
            )
        }
    })
}
