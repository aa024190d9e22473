//! How far a member has got into its group, and what its observation says about that.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use quorate_api::{Address, History, Ordinal, Source};
use quorate_protocol::{Assignment, GroupState, Membership, Observation, OpaqueRecord, Position};
use tokio::time::Instant;

use crate::observation::MemberSnapshot;
use crate::sql::readings::Status;
use crate::volume::Volume;

/// A member that has found no component after this long no longer counts as joining, so that it does
/// not keep the next member waiting.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(10);

/// What a server was started with.
pub(super) struct Entry {
    pub generation: u64,
    pub peers: BTreeMap<Ordinal, Address>,
}

/// What the agent knows of its member's place in the group.
#[derive(Default)]
pub(super) struct GroupStatus {
    /// What the data holds. It is known from crash recovery until the next server has exited.
    pub recovered: Option<History>,
    /// Since when the member has been trying to get into a component.
    pub searching_since: Option<Instant>,
    /// What the last server was started with.
    pub entry: Option<Entry>,
    /// Whether the last server has been in a component.
    pub was_in_component: bool,
    /// The state and the component in the last server's last reading.
    pub last_reading: Option<(GroupState, BTreeMap<Source, Ordinal>)>,
    /// Whether the server was in a long schema change when it was last read.
    pub changes_schema: bool,
    /// How many servers in a row have found a component and failed to join it.
    pub failed_joins: u32,
}

impl GroupStatus {
    /// The generation that the last server was started for.
    pub(super) fn generation(&self) -> Option<u64> {
        self.entry.as_ref().map(|entry| entry.generation)
    }
}

pub(super) fn generation_of(assignment: &Assignment) -> Option<u64> {
    assignment.order.group.as_ref().map(|group| group.generation)
}

/// How the record allows this member's server to start.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StartOrder {
    Bootstrap,
    Join,
}

impl StartOrder {
    /// Returns `None` while no server is to run. A disk bootstraps a generation at most once.
    pub(super) fn of(assignment: &Assignment, volume: &Volume) -> Option<Self> {
        let group = assignment.order.group.as_ref()?;
        if group.bootstrap_disk? == volume.disk() && !volume.was_in_generation(group.generation) {
            return Some(Self::Bootstrap);
        }
        assignment.order.may_join.then_some(Self::Join)
    }
}

pub(super) struct Inputs<'a> {
    pub member: &'a MemberSnapshot,
    pub server: &'a Status,
    pub group: &'a GroupStatus,
    pub order: Option<StartOrder>,
    /// Whether the server that started last has found a component.
    pub has_found_component: bool,
    /// The stored name of the last server that was in a component, unless it left cleanly.
    pub last_server: Option<&'a Source>,
    pub superseded_at: Option<Timestamp>,
}

/// Adds the membership to an observation, and the recovered position if no server has reported one.
pub(super) fn complete_observation(
    observation: &mut Observation<OpaqueRecord>,
    inputs: &Inputs<'_>,
) {
    let Inputs { member, server, group, .. } = inputs;
    let assignment = member.assignment.as_deref();
    let is_running = server.process.is_some();
    let is_in_generation = group.generation() == assignment.and_then(generation_of);
    let answers = server.recent_report(assignment, member.now).is_some();
    let reading = group.last_reading.clone().filter(|_| answers && is_in_generation);
    let has_found_component = is_running && inputs.has_found_component;
    let is_searching =
        group.searching_since.is_none_or(|since| member.now - since < SEARCH_TIMEOUT);
    let is_joining =
        (server.report().is_none() || !is_in_generation) && (has_found_component || is_searching);
    let state = match (inputs.order, &reading) {
        (Some(StartOrder::Bootstrap), _) => GroupState::Bootstrapping,
        (_, Some((state, _))) => *state,
        (None, _) if !is_running && group.recovered.is_some() => GroupState::Halted,
        _ if is_joining => GroupState::Joining,
        _ => GroupState::Outside,
    };
    observation.confirmed |= state == GroupState::Halted;

    // A server that has found a component may have changed the data since it was recovered.
    let recovered = group.recovered.clone().filter(|_| member.has_data && !has_found_component);
    if observation.replication.position.is_none() {
        observation.replication.position = recovered.map(|applied| Position {
            source: Source::Server(String::new()),
            applied,
            received: History::default(),
        });
    }
    let component = reading.map(|(_, component)| component).unwrap_or_default();
    observation.membership = Some(Membership {
        state,
        // Once the running server has been in a component, the stored name is its own.
        ended: inputs.last_server.filter(|_| !is_running || !group.was_in_component).cloned(),
        changes_schema: group.changes_schema && !component.is_empty(),
        component,
        superseded: inputs.superseded_at,
    });
}

#[cfg(test)]
mod tests {
    use quorate_api::DiskId;

    use super::*;
    use crate::observation::base;
    use crate::server::StartedWith;
    use crate::volume::tests::assignment;

    /// The state, the confirmation and whether there is a position, for a member that has recovered
    /// its position and has been searching for that long.
    fn observe(
        order: Option<StartOrder>,
        is_running: bool,
        has_found_component: bool,
        searched: Duration,
    ) -> (GroupState, bool, bool) {
        let mut member = MemberSnapshot::with_assignment(assignment(DiskId(1), 1, 1));
        let group = GroupStatus {
            recovered: Some(History::default()),
            searching_since: Some(member.now),
            ..GroupStatus::default()
        };
        member.now += searched;
        let mut server = Status::default();
        if is_running {
            server.record_start(Some(7), StartedWith::default());
        }
        let mut observation = base(&member, &server, false, &Default::default());
        let inputs = Inputs {
            member: &member,
            server: &server,
            group: &group,
            order,
            has_found_component,
            last_server: None,
            superseded_at: None,
        };
        complete_observation(&mut observation, &inputs);
        (
            observation.membership.unwrap().state,
            observation.confirmed,
            observation.replication.position.is_some(),
        )
    }

    #[test]
    fn a_member_confirms_a_halt_with_its_position_and_only_while_no_server_runs() {
        assert_eq!(observe(None, false, true, Duration::ZERO), (GroupState::Halted, true, true));
        assert_eq!(observe(None, true, false, Duration::ZERO), (GroupState::Joining, false, true));
    }

    #[test]
    fn the_recovered_position_is_withdrawn_once_the_server_has_found_a_component() {
        let join = Some(StartOrder::Join);
        assert_eq!(observe(join, true, true, SEARCH_TIMEOUT), (GroupState::Joining, false, false));
    }

    #[test]
    fn a_member_that_finds_no_component_stops_counting_as_joining() {
        let join = Some(StartOrder::Join);
        assert_eq!(observe(join, true, false, SEARCH_TIMEOUT), (GroupState::Outside, false, true));
    }
}
