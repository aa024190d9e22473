//! The rules on voters that replicated clusters and groups share.

use quorate_api::{Durability, Ordinal, Quorum, Record, Vote};

use crate::shared::facts::Facts;
use crate::shared::view::Goal;

/// The quorum for N voters. W is ⌊N/2⌋, which makes a majority together with the primary.
pub(crate) fn quorum_for(goal: &Goal, voters: usize) -> Quorum {
    Quorum { acks: voters / 2, synchronous: goal.durability != Durability::Async }
}

/// Lets the first clients in. With `required`, that waits until commits wait for a majority of the
/// members that the spec asks for.
pub(crate) fn finish_bootstrap(facts: &Facts) -> Option<Record> {
    let goal = facts.view.goal;
    let is_durable = facts.record.quorum.acks >= quorum_for(goal, goal.members.len()).acks;
    let may_serve = is_durable || goal.durability != Durability::Required;
    (may_serve && !facts.record.bootstrapped)
        .then(|| Record { bootstrapped: true, ..facts.next_revision() })
}

/// The voter to remove next. One that is down goes before one that acknowledges commits.
pub(crate) fn next_leaver(facts: &Facts) -> Option<Ordinal> {
    if facts.has_quarantine() {
        return None;
    }
    let voters = facts.replicas().filter(|(_, entry)| entry.vote != Vote::None);
    voters
        .map(|(member, _)| member)
        .filter(|member| !facts.view.goal.members.contains(member))
        .max_by_key(|member| (!facts.is_receiving(*member), *member))
}
