//! Replacing a replica's data: on a new volume if the others can do without the old one, and
//! otherwise by a copy beside the old data.

use quorate_api::{DesiredState, History, Ordinal, Rebuild, Record, UpdateAction};
use quorate_protocol::Server;

use super::divergence::{Verdict, verdict};
use super::{copy, quarantine};
use crate::primary::{self, Context, rollout};
use crate::shared::facts::Facts;

/// The next step of a rebuild: detach the member, then delete its volume or have it copy.
pub(super) fn replace_data(context: &Context, rebuild: &Rebuild) -> Option<Record> {
    let member = rebuild.member;
    let state = &context.record.members.get(&member)?.desired_state;
    let mut next = context.next_revision();
    let is_quarantined = context.errant(member).is_some();
    let may_proceed = context.is_steady() || is_quarantined && context.can_resolve_quarantine();
    let is_spared = || {
        context.record.rollout.action_of(member) == Some(&UpdateAction::Rebuild)
            || rollout::is_idle(context, member)
    };
    let next_state = match state {
        DesiredState::Follow if rebuild.volume.is_some() => DesiredState::Hold,
        _ if rebuild.volume.is_some() || !may_proceed => return None,
        DesiredState::Follow if is_spared() => DesiredState::Hold,
        DesiredState::Hold | DesiredState::Quarantine { .. } => {
            let errant = context.errant(member).cloned().unwrap_or_default();
            // Only a user may discard transactions that are not saved.
            let awaits_save = rebuild.automatic && !quarantine::is_saved(context, member);
            if awaits_save || !is_all_that_differs(context, member, &errant) {
                return None;
            }
            if can_do_without_volume(context, member) {
                return delete_volume(context, member);
            }
            // A copy saves the errant transactions on the member's own volume, which is deleted
            // when the member leaves.
            let is_leaving = !context.view.goal.members.contains(&member);
            if is_leaving && errant_to_transfer(context).is_some() {
                return None;
            }
            copy::order(context, &next, context.observation(member)?, errant)?
        }
        DesiredState::Follow | DesiredState::Copy(_) | DesiredState::Erase { .. } => return None,
    };
    next.members.get_mut(&member)?.desired_state = next_state;
    Some(next)
}

/// Whether `errant` is all that the member is known to have and the primary lacks, apart from a
/// tail. A member whose server does not run passes unchecked, because a rebuild may be its only fix.
fn is_all_that_differs(facts: &Facts, member: Ordinal, errant: &History) -> bool {
    // A member that answers with another disk may have its new volume already. A quarantined member
    // that does not answer may have had more written to it.
    let Some(seen) = facts.observation(member) else {
        return !facts.view.observations.contains_key(&member) && errant.is_empty();
    };
    match facts.confirmed_position(member).and_then(|_| verdict(facts, seen, false)) {
        Some(Verdict::Errant(found)) => errant.contains(&found),
        Some(Verdict::Clean | Verdict::Tail(_)) => true,
        // An abandoned copy leaves the quarantine file behind, and the record no longer says which
        // transactions it was for.
        None if seen.has_quarantine_file && errant.is_empty() => false,
        None => seen.server == Server::Empty || seen.problem.is_some(),
    }
}

/// Whether enough other replicas follow. Even with W = 0, the only second copy of the data is kept,
/// unless it is errant or cannot be reached.
fn can_do_without_volume(facts: &Facts, member: Ordinal) -> bool {
    let others =
        facts.acknowledgers().filter(|(other, _)| *other != member && facts.is_receiving(*other));
    let is_useful = facts.observation(member).is_some() && facts.errant(member).is_none();
    others.count() >= facts.record.quorum.acks.max(usize::from(is_useful))
}

/// The member to rebuild and its errant transactions, while the primary's volume lacks them.
pub(super) fn errant_to_transfer<'a>(facts: &Facts<'a>) -> Option<(Ordinal, &'a History)> {
    let member =
        facts.record.rollout.rebuild.as_ref().filter(|order| order.volume.is_none())?.member;
    let errant = facts.errant(member)?;
    let primary = facts.observation(facts.record.primary()?);
    primary.is_none_or(|seen| !seen.saved.contains(errant)).then_some((member, errant))
}

/// Deletes the member's volume, once W others hold all that the member can have acknowledged.
fn delete_volume(context: &Context, member: Ordinal) -> Option<Record> {
    // The primary has disconnected the member under this record, so the member has acknowledged
    // nothing beyond the primary's confirmed position.
    let last = context.confirmed_position(context.record.primary()?)?.held();
    if errant_to_transfer(context).is_some() || !copy::others_hold(context, member, &last) {
        return None;
    }
    primary::rebuild::delete_volume(context, member)
}
