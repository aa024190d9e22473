//! Choosing the replica that tries new settings first, and judging whether they work there.

use quorate_api::{Ordinal, Record};
use quorate_protocol::{Server, SettingsState};

use super::context::Context;
use super::rollout;
use crate::shared::canary::{self, CanaryRules};
use crate::shared::facts::cannot_start;

/// Takes the canary's next step, once no failover, switchover or barrier is in progress.
pub(crate) fn advance(context: &Context) -> Option<Record> {
    if !context.is_steady() {
        return None;
    }
    let rollout = canary::next_rollout(context, context)?;
    (rollout != context.record.rollout).then(|| Record { rollout, ..context.next_revision() })
}

/// Takes the new settings back from a canary that cannot start on them while the cluster is not
/// steady, because the choice of a primary may be waiting for that member.
pub(super) fn withdraw(context: &Context) -> Option<Record> {
    let running =
        context.record.rollout.canary.as_ref().filter(|canary| canary.refusal.is_none())?;
    if context.is_steady() || canary::start_failure(context, running.member).is_none() {
        return None;
    }
    let mut next = context.next_revision();
    next.rollout.canary = None;
    Some(next)
}

impl CanaryRules for Context<'_> {
    fn choose_canary(&self) -> Option<Ordinal> {
        candidate(self).filter(|_| !self.has_quarantine())
    }

    fn can_stay_canary(&self, member: Ordinal) -> bool {
        let is_being_updated = self.record.rollout.action_of(member).is_some();
        is_fit(self, member)
            || is_being_updated && self.is_told_to_follow(member) && !self.is_primary(member)
    }

    fn has_passed(&self, member: Ordinal, state: &SettingsState) -> bool {
        let has_taken_all_it_can = match state {
            SettingsState::Applied => true,
            // A replica cannot take the remaining settings before the primary has them.
            SettingsState::PrimaryFirst(_) => !self.is_primary(member),
            _ => false,
        };
        has_taken_all_it_can && rollout::is_back(self, member)
    }
}

/// The fit member that a rollout would update first. It is also the last to succeed the primary.
pub(super) fn candidate(context: &Context) -> Option<Ordinal> {
    let fit = context.record.members.keys().copied().filter(|member| is_fit(context, *member));
    fit.max_by_key(|&member| (context.is_receiving(member), context.is_disrupted(member), member))
}

/// Whether the member is a healthy replica, or a primary that has no replica.
fn is_fit(context: &Context, member: Ordinal) -> bool {
    let Some(seen) = context.observation(member) else { return false };
    if context.is_primary(member) {
        return rollout::is_primary_alone(context);
    }
    context.view.goal.members.contains(&member)
        && context.is_told_to_follow(member)
        && seen.server != Server::Empty
        && seen.replication.failure.is_none()
        && !cannot_start(seen)
}
