//! Rules that are broken on purpose, to show that the properties notice.

use std::collections::BTreeMap;

use quorate_api::{History, Ordinal, Record};
use quorate_protocol::{GroupState, Observation};

/// A broken rule. All but the last two falsify the planner's input.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(test), expect(dead_code))]
pub enum Flaw {
    /// A voter that is silent passes for one that has halted with no data.
    BootstrapWithoutAll,
    /// Every halted member seems to hold the same.
    BootstrapByOrder,
    /// The last writer seems to be out of the component as soon as its epoch is over.
    SkipOldWriter,
    /// A member that is joining seems to have failed.
    JoinAtOnce,
    /// An agent leads on any fence of the epoch, though its server has been outside since it was
    /// chosen, or is another.
    LeadOnAnyFence,
    /// A member with no vote joins a later generation from the position that it has.
    CatchUpWithoutComparing,
}

impl Flaw {
    pub fn falsify(self, observations: &mut BTreeMap<Ordinal, Observation>, record: &Record) {
        let is_halted = |seen: &&Observation| {
            seen.membership
                .as_ref()
                .is_some_and(|membership| membership.state == GroupState::Halted)
        };
        let halted = observations.values().find(is_halted).cloned();
        if let Some(mut halted) = halted.filter(|_| self == Self::BootstrapWithoutAll) {
            halted.replication.position = None;
            for (member, entry) in record.voters() {
                let falsified = Observation { member, disk: entry.disk, ..halted.clone() };
                observations.entry(member).or_insert(falsified);
            }
        }
        let deposed = record.terms.last().filter(|_| record.primary().is_none());
        for seen in observations.values_mut() {
            let Some(membership) = &mut seen.membership else { continue };
            match (self, membership.state, &mut seen.replication.position) {
                (Self::BootstrapByOrder, GroupState::Halted, Some(position)) => {
                    let firsts =
                        position.applied.sources().map(|(source, _)| (source.clone(), 1, 1));
                    position.applied = History::from_iter(firsts);
                }
                (Self::SkipOldWriter, ..) => {
                    membership
                        .component
                        .retain(|server, _| deposed.is_none_or(|old| old.source != *server));
                }
                (Self::JoinAtOnce, GroupState::Joining, _) => {
                    membership.state = GroupState::Outside
                }
                _ => {}
            }
        }
    }
}
