//! The decisions for servers that agree among themselves on who belongs.
//!
//! ```text
//! founding   no component is left: halt every server, and start the most advanced alone
//! members    who joins next, who votes, who leaves
//! writer     which one of a component gets the writes
//! ```
//!
//! Switchovers, rollouts, trials and stops are those of a primary and its replicas.

mod bootstrap;
mod members;
mod report;
mod writer;

use quorate_api::{Ordinal, Record, Stage};
use quorate_protocol::{GroupState, Membership};

pub(crate) use self::members::discard;
pub use self::report::size_warning;
pub(crate) use self::report::{events, schema_change, superseded, trouble, unheard_writer};
use crate::shared::facts::Facts;
use crate::{
    Wait, primary::failover, primary::origin, primary::rebuild, primary::rollout,
    primary::switchover, shared::canary, shared::requests,
};

pub(crate) fn decide(facts: &Facts) -> Result<Option<Record>, Wait> {
    let cause = match facts.record.stage {
        Stage::Creating { first } => return origin::await_first_data(facts, first).map(Some),
        Stage::Fencing { cause } => cause,
        Stage::Promoting { .. } | Stage::Serving { .. } => return Ok(lead(facts)),
    };
    if let Some(next) = origin::create_again(facts) {
        return Ok(Some(next));
    }
    let step = match facts.record.voters().any(|(member, _)| facts.is_inside(member)) {
        true => writer::choose(facts, cause),
        false => bootstrap::advance(facts, cause),
    };
    step.or_else(|wait| members::review(facts).ok_or(wait)).map(Some)
}

/// The most urgent change to a group that has a writer.
fn lead(facts: &Facts) -> Option<Record> {
    writer::replace(facts)
        .or_else(|| failover::serve(facts))
        .or_else(|| switchover::advance(facts))
        .or_else(|| rebuild::advance(facts))
        .or_else(|| members::review(facts))
        .or_else(|| members::adjust_quorum(facts))
        .or_else(|| requests::accept(facts))
        .or_else(|| canary::advance(facts))
        .or_else(|| rollout::advance_turn(facts))
        .or_else(|| facts.changing_schema().is_empty().then(|| take_away(facts))?)
}

/// The next step that closes or stops a member.
fn take_away(facts: &Facts) -> Option<Record> {
    switchover::begin(facts)
        .or_else(|| members::remove_voter(facts))
        .or_else(|| rollout::begin_turn(facts))
}

impl<'a> Facts<'a> {
    /// What the member says of this era.
    fn membership(&self, member: Ordinal) -> Option<&'a Membership> {
        let era = |record: &Record| record.group.as_ref().map(|group| group.generation);
        let seen = self.observation(member)?;
        seen.membership.as_ref().filter(|_| seen.record.as_ref().and_then(era) == era(self.record))
    }

    pub(crate) fn group_state(&self, member: Ordinal) -> Option<GroupState> {
        self.membership(member).map(|it| it.state)
    }

    /// The members that are in a long schema change.
    pub(crate) fn changing_schema(&self) -> Vec<Ordinal> {
        let members = self.record.members.keys().copied();
        members.filter(|it| self.membership(*it).is_some_and(|it| it.changes_schema)).collect()
    }

    /// Whether it says that it is in a component that can commit.
    fn is_inside(&self, member: Ordinal) -> bool {
        self.membership(member).is_some_and(|it| !it.component.is_empty())
    }

    fn last_writer(&self) -> Option<Ordinal> {
        let last = self.record.terms.last()?;
        self.record.members.get(&last.member).filter(|it| it.disk == last.disk).map(|_| last.member)
    }
}
