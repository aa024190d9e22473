//! How a member gets the cluster's data: by a rewind, by a copy, or by an erasure and then a copy.

use quorate_api::{CopyOrder, DesiredState, History, Ordinal, Record};
use quorate_protocol::Observation;

use crate::shared::facts::Facts;

/// The order that replaces a member's data after its `tail` is saved. `next` is the record that is
/// being built. Returns `None` while the member has to wait, as for a donor.
pub(super) fn order(
    facts: &Facts,
    next: &Record,
    seen: &Observation,
    tail: History,
) -> Option<DesiredState> {
    let (member, number) = (seen.member, next.revision);
    let held = seen.replication.position.as_ref().map(|position| position.held());
    let is_redundant =
        held.as_ref().is_some_and(|held| others_hold(facts, member, &held.without(&tail)));
    if facts.view.goal.log.rewinds && !tail.is_empty() && facts.errant(member).is_none() {
        // A rewind that fails leaves no data, so it waits for the same condition as an erasure.
        if is_redundant && facts.is_serving() {
            let donor = facts.record.primary()?;
            return Some(DesiredState::Copy(CopyOrder { number, donor, tail, rewind: true }));
        }
        if will_be_redundant(facts, member) {
            return None;
        }
    }
    if !seen.room_for_copy && is_redundant {
        return Some(DesiredState::Erase { tail });
    }
    // Only the primary is sure to hold what this member acknowledged in this epoch. A member with
    // no data or with a tail has acknowledged nothing in it.
    let may_use_replica = held.is_none() || !tail.is_empty();
    let donor = choose_donor(facts, next, member, may_use_replica)?;
    Some(DesiredState::Copy(CopyOrder { number, donor, tail, rewind: false }))
}

fn choose_donor(
    facts: &Facts,
    next: &Record,
    member: Ordinal,
    may_use_replica: bool,
) -> Option<Ordinal> {
    let is_busy = |donor: Ordinal| {
        next.members.iter().any(|(other, entry)| {
            *other != member
                && matches!(&entry.desired_state, DesiredState::Copy(order) if order.donor == donor)
        })
    };
    let replicas = facts.replicas().map(|(replica, _)| replica).filter(|_| may_use_replica);
    let mut donors =
        replicas.chain(facts.record.primary()).filter(|donor| can_donate(facts, *donor));
    // Waiting for a busy donor is better than spreading changes that only one member has.
    let has_clean_donor = donors.clone().any(|donor| !facts.may_differ(donor));
    donors.find(|&donor| !(is_busy(donor) || has_clean_donor && facts.may_differ(donor)))
}

/// Whether a copy of `donor` holds every write that was acknowledged before this epoch.
pub(super) fn can_donate(facts: &Facts, donor: Ordinal) -> bool {
    let (Some(term), Some(position)) = (facts.record.term(), facts.position(donor)) else {
        return false;
    };
    let is_healthy_replica = || {
        facts.is_ready(donor)
            && facts.is_receiving(donor)
            && position.applied.last_marker() == term.epoch
    };
    position.applied.contains(&term.base) && (donor == term.member || is_healthy_replica())
}

/// Whether W other replicas are on their way to holding all that `member` does.
fn will_be_redundant(facts: &Facts, member: Ordinal) -> bool {
    let is_healthy =
        |seen: &Observation| seen.replication.failure.is_none() && seen.problem.is_none();
    let others = facts.acknowledgers().filter(|(other, entry)| {
        *other != member
            && entry.desired_state == DesiredState::Follow
            && facts.observation_in_epoch(*other).is_some_and(is_healthy)
    });
    !facts.is_starved() && others.count() >= facts.record.quorum.acks
}

/// Whether W other replicas hold the current marker and `history`, so that `member` may lose its data.
pub(super) fn others_hold(facts: &Facts, member: Ordinal, history: &History) -> bool {
    let holders = (facts.acknowledgers())
        .filter(|(other, _)| *other != member && facts.is_receiving(*other))
        .filter_map(|(other, _)| Some(facts.position(other)?.held()))
        .filter(|held| held.last_marker() == facts.record.epoch && held.contains(history));
    holders.count() >= facts.record.quorum.acks
}
