//! What follows from a stored record: each member's role, and where clients go.

use std::collections::BTreeSet;
use std::time::Duration;

use quorate_api::{DesiredState, MemberRecord, Ordinal, Record, Stage, Stamp, Step};
use quorate_protocol::{Leadership, Role};

use crate::View;
use crate::shared::facts::Facts;

/// What a member is to be under a record, if it has a seat.
pub fn role(record: &Record, member: Ordinal) -> Option<Role> {
    let seat = record.members.get(&member)?;
    let Some(primary) = record.primary() else {
        if record.self_managed.is_some() {
            return Some(Role::SelfManaged);
        }
        let is_first = record.stage == Stage::Creating { first: member };
        return Some(if is_first { Role::Initialise } else { Role::Fenced });
    };
    Some(match &seat.desired_state {
        _ if member == primary => Role::Primary(leadership(record)),
        DesiredState::Follow if leaver(record) != Some(member) => {
            Role::Replica { source: primary, acknowledge: seat.vote.acknowledges() }
        }
        DesiredState::Copy(order) => Role::Copy(order.clone()),
        DesiredState::Erase { tail } => Role::Erase { tail: tail.clone() },
        DesiredState::Follow | DesiredState::Hold | DesiredState::Quarantine { .. } => Role::Fenced,
    })
}

fn leaver(record: &Record) -> Option<Ordinal> {
    match record.step()? {
        Step::Barrier(change) => change.leaver,
        _ => None,
    }
}

fn followers(record: &Record) -> impl Iterator<Item = (Ordinal, &MemberRecord)> {
    let apart = [record.primary(), leaver(record)];
    let seats = record.members.iter().map(|(member, seat)| (*member, seat));
    seats.filter(move |(member, seat)| {
        seat.desired_state == DesiredState::Follow && !apart.contains(&Some(*member))
    })
}

fn leadership(record: &Record) -> Leadership {
    let change = match record.step() {
        Some(Step::Barrier(change)) => Some(change),
        _ => None,
    };
    let voters = followers(record).filter(|(_, seat)| seat.vote.acknowledges());
    Leadership {
        quorum: change.map_or(record.quorum, |change| change.quorum),
        voters: voters.map(|(member, _)| member).collect(),
        admitted: followers(record).map(|(_, seat)| seat.disk).collect(),
        barrier: change.map(|change| change.barrier),
        inject_empty: record
            .rollout
            .inject_empty
            .as_ref()
            .map(|it| it.transactions.clone())
            .unwrap_or_default(),
        paused: matches!(record.step(), Some(Step::Pause { .. })),
    }
}

/// A stage of a failover that takes longer is waiting for something.
const MOMENT: Duration = Duration::from_secs(1);

/// Where clients are sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Routes {
    /// The record that they derive from; zero before there is one.
    pub stamp: Stamp,
    /// Gets the writes. Connections to any other member through that endpoint are closed.
    pub primary: Option<Ordinal>,
    /// The members whose role is replica, ready or not.
    pub replicas: BTreeSet<Ordinal>,
    /// Those of them that get new readers.
    pub readers: BTreeSet<Ordinal>,
    /// Takes over next.
    pub successor: Option<Ordinal>,
    /// How many members must be left when a platform takes some away by choice.
    pub keep: usize,
    /// Whether writes are paused, and a primary is due within moments. Whatever can wait should.
    pub passing: bool,
    /// Whether both endpoints lead to all of the readers, of which the primary is merely one.
    pub spreads: bool,
}

/// Where clients are sent under the view's record.
pub fn routes(view: &View) -> Routes {
    let size = view.goal.members.len().max(view.record.map_or(0, |record| record.voters().count()));
    let mut routes = Routes {
        // A majority, but one member can always go, or its node could never be drained.
        keep: (size / 2 + 1).min(size.saturating_sub(1)),
        stamp: Stamp { epoch: 0, revision: 0 },
        primary: None,
        replicas: BTreeSet::new(),
        readers: BTreeSet::new(),
        successor: None,
        spreads: false,
        passing: view.record.is_some_and(Record::pauses_writes) && view.stage_age < MOMENT,
    };
    routes.stamp = view.record.map_or(routes.stamp, Record::stamp);
    if view.goal.kind.is_self_managed() {
        return crate::self_managed::routes(view, routes);
    }
    let Some(record) = view.record.filter(|record| record.bootstrapped) else { return routes };
    let facts = Facts { view, record };
    let serving = matches!(record.stage, Stage::Serving { .. });
    routes.primary = record.primary().filter(|_| serving);
    routes.replicas = followers(record).map(|(member, _)| member).collect();
    if !serving {
        // Reads go on through a failover, on every member that is not known to have led.
        let deposed = record.terms.iter().rfind(|reign| reign.epoch < record.epoch);
        let held = facts.acknowledgers().filter(|(member, seat)| {
            seat.desired_state == DesiredState::Hold
                && deposed.is_none_or(|reign| reign.member != *member)
        });
        routes.replicas.extend(held.map(|(member, _)| member));
    }
    let is_ready = |member: &Ordinal| facts.observation(*member).is_some_and(|seen| seen.ready);
    routes.readers = routes.replicas.iter().copied().filter(is_ready).collect();
    routes.successor = facts.successor();
    routes
}
