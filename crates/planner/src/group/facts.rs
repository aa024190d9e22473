//! The questions that only a group's decisions ask about members.

use quorate_api::{Ordinal, Record};
use quorate_protocol::{GroupState, Membership};

use crate::shared::facts::Facts;

impl<'a> Facts<'a> {
    /// The member's report on its place in the group, if the report is of this generation.
    pub(super) fn membership(&self, member: Ordinal) -> Option<&'a Membership> {
        let generation = |record: &Record| record.group.as_ref().map(|group| group.generation);
        let seen = self.observation(member)?;
        let is_current = seen.record.as_ref().and_then(generation) == generation(self.record);
        seen.membership.as_ref().filter(|_| is_current)
    }

    pub(super) fn group_state(&self, member: Ordinal) -> Option<GroupState> {
        self.membership(member).map(|membership| membership.state)
    }

    /// The member's state in the group, if its agent has stored this revision of the record.
    pub(super) fn current_group_state(&self, member: Ordinal) -> Option<GroupState> {
        self.current_observation(member).and(self.group_state(member))
    }

    /// The members that are in a long schema change.
    pub(super) fn changing_schema(&self) -> Vec<Ordinal> {
        let is_changing =
            |member: &Ordinal| self.membership(*member).is_some_and(|report| report.changes_schema);
        self.record.members.keys().copied().filter(is_changing).collect()
    }

    /// Whether the member reports that it is in a component that can commit.
    pub(super) fn is_in_component(&self, member: Ordinal) -> bool {
        self.membership(member).is_some_and(|membership| !membership.component.is_empty())
    }

    /// Whether any voter reports that it is in a component that can commit.
    pub(super) fn has_component(&self) -> bool {
        self.record.voters().any(|(member, _)| self.is_in_component(member))
    }

    /// The last writer, if it still has the disk that it wrote on.
    pub(super) fn last_writer(&self) -> Option<Ordinal> {
        let last = self.record.terms.last()?;
        (self.record.members.get(&last.member)?.disk == last.disk).then_some(last.member)
    }
}
