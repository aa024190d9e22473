//! Choosing the member that tries new settings first. It passes once all that it holds runs on them.

use quorate_api::{Ordinal, Record};
use quorate_protocol::SettingsState;

use super::context::{Context, holds_nothing};
use super::limits;
use crate::shared::canary::{self, CanaryRules};

pub(super) fn advance(context: &Context) -> Option<Record> {
    context.amend(|next, _| match canary::next_rollout(context, context) {
        Some(rollout) => next.rollout = rollout,
        None => next.rollout.skipped_canary = canary::are_untried(context),
    })
}

impl CanaryRules for Context<'_> {
    /// Some settings are read only by replicas, so a member that holds none would prove too little.
    fn choose_canary(&self) -> Option<Ordinal> {
        let topology = self.topology?;
        let fit = limits::order(self).into_iter().filter(|member| self.can_stay_canary(*member));
        fit.min_by_key(|&member| (self.leader() == Some(member), holds_nothing(topology, member)))
    }

    fn can_stay_canary(&self, member: Ordinal) -> bool {
        self.view.goal.members.contains(&member)
            && (self.is_live(member) || self.has_disruption(member))
    }

    fn has_passed(&self, member: Ordinal, state: &SettingsState) -> bool {
        *state == SettingsState::Applied && self.is_back(member)
    }
}
