//! Choosing again, when the chosen primary takes a long time to apply what it has received.
//!
//! That is usual after a long ALTER TABLE. The old primary may be back sooner, with all of it applied.
//! Every agent has to answer, because one of the last release would refuse the record.

use std::time::Duration;

use quorate_api::{Cause, Ordinal, Stage, Vote};
use quorate_protocol::Contact;

use crate::shared::agents;
use crate::shared::facts::Facts;

/// A backlog that takes less than this is not worth another epoch.
const PATIENCE: Duration = Duration::from_secs(1);

/// The cause of an epoch in which a quicker member is to be chosen. That is as safe as any other
/// epoch, because the members are fenced and compared again.
pub(super) fn reason_to_choose_again(facts: &Facts) -> Option<Cause> {
    let Stage::Promoting { cause } = facts.record.stage else { return None };
    let term = facts.record.term()?;
    // A failover chooses again at most once, so that it ends.
    let is_first_choice = cause.is_failure() && !matches!(cause, Cause::Backlog { .. });
    let is_slow = facts.view.stage_age > PATIENCE && facts.primary_has_backlog();
    if !is_first_choice || !is_slow || !facts.record.quorum.is_lossless() {
        return None;
    }
    let has_applied_all = |member: Ordinal| {
        let position = facts.position(member);
        position.is_some_and(|position| {
            position.applied.contains(&term.base) && term.base.contains(&position.held())
        })
    };
    // A member that was replaced for being cut off may still be, and could then commit nothing.
    let hears_primary = |member| {
        facts.observation(member).is_some_and(|seen| seen.replication.contact == Contact::Heard)
    };
    let (to, _) = facts.replicas().find(|&(member, entry)| {
        entry.vote == Vote::Counted
            && facts.may_acknowledge(member, entry)
            && facts.is_fit_to_lead(member)
            && !facts.may_differ(member)
            && has_applied_all(member)
            && hears_primary(member)
    })?;
    agents::accept_new_causes(facts).then_some(Cause::Backlog { to })
}
