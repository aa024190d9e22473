//! The facts about a self-managed cluster.

use std::ops::Deref;

use quorate_api::{Kind, Ordinal, Record, SelfManaged, UpdateAction};
use quorate_protocol::{
    BackupProgress, Replica, ReplicaRole, ReplicaState, SelfManagedStatus, Server, Shard, Topology,
};

use crate::shared::facts::Facts;
use crate::shared::updates;

/// The [`Facts`] of a self-managed cluster, with its part of the record and its topology.
pub(crate) struct Context<'a> {
    facts: &'a Facts<'a>,
    pub state: &'a SelfManaged,
    /// The newest topology that any member reports. It is good enough for the status, and may be too
    /// old to act on: see [`Self::fresh_topology`].
    pub topology: Option<&'a Topology>,
}

impl<'a> Deref for Context<'a> {
    type Target = Facts<'a>;

    fn deref(&self) -> &Facts<'a> {
        self.facts
    }
}

impl<'a> Context<'a> {
    pub fn of(facts: &'a Facts<'a>) -> Option<Self> {
        let topology = (facts.record.members.keys())
            .filter_map(|member| {
                facts.observation(*member)?.self_managed.as_ref()?.topology.as_ref()
            })
            .max_by_key(|topology| topology.revision);
        Some(Self { facts, state: facts.record.self_managed.as_ref()?, topology })
    }

    /// The next record, if `change` changes the record or its self-managed part.
    pub fn amend(&self, change: impl FnOnce(&mut Record, &mut SelfManaged)) -> Option<Record> {
        let (mut next, mut state) = (self.next_revision(), self.state.clone());
        change(&mut next, &mut state);
        next.self_managed = Some(state.into());
        (Record { revision: self.record.revision, ..next.clone() } != *self.record).then_some(next)
    }

    /// A topology that was read under this revision of the record, and so shows the effect of all
    /// earlier ones.
    pub fn fresh_topology(&self) -> Option<&'a Topology> {
        self.topology.filter(|topology| topology.revision == self.record.revision)
    }

    pub fn is_ensemble(&self) -> bool {
        self.view.goal.kind == Kind::Ensemble
    }

    /// Whether a cluster of shards does not know the address of its ensemble yet.
    pub fn awaits_ensemble(&self) -> bool {
        !self.is_ensemble() && self.state.startup_config.ensemble.is_none()
    }

    /// The members that the goal asks for.
    pub fn members(&self) -> impl Iterator<Item = Ordinal> + Clone + use<'a> {
        self.view.goal.members.iter().copied()
    }

    pub fn status(&self, member: Ordinal) -> Option<&'a SelfManagedStatus> {
        self.observation(member)?.self_managed.as_deref()
    }

    /// Whether the member's server answers, and is part of the cluster.
    pub fn is_live(&self, member: Ordinal) -> bool {
        self.status(member).is_some_and(|status| status.live)
    }

    /// Whether the member's disruption has begun, in any phase.
    pub fn has_disruption(&self, member: Ordinal) -> bool {
        self.state.disruptions.contains_key(&member)
    }

    /// Whether no member is being disrupted, and the coordinator has no task.
    pub fn is_quiet(&self) -> bool {
        self.state.disruptions.is_empty() && self.state.tasks.is_empty()
    }

    /// Whether the member is live, and is not being drained or updated.
    pub fn takes_clients(&self, member: Ordinal) -> bool {
        self.is_live(member) && !self.state.is_closed(member)
    }

    /// Whether the member is known to serve nobody. A silent agent alone does not show that.
    pub fn is_down(&self, member: Ordinal) -> bool {
        let is_unlisted = |topology: &Topology| !topology.live.contains(&member);
        match self.view.observations.get(&member) {
            Some(seen) => seen.server != Server::Running,
            None => !self.is_ensemble() && self.fresh_topology().is_some_and(is_unlisted),
        }
    }

    /// Whether all that the member holds is in service, by its own report and by the topology.
    pub fn is_healthy(&self, member: Ordinal) -> bool {
        let agrees = |topology: &Topology| {
            (self.is_ensemble() || topology.live.contains(&member))
                && replicas_on(topology, member)
                    .all(|replica| replica.state == ReplicaState::Active)
                && leaderless(topology).all(|shard| !has_replica_on(shard, member))
        };
        self.status(member).is_some_and(|status| status.healthy)
            && self.topology.is_some_and(agrees)
    }

    /// Whether the member is healthy, and has reported the state of its settings.
    pub fn is_back(&self, member: Ordinal) -> bool {
        self.is_healthy(member) && self.settings_state(member).is_some()
    }

    /// Whether the replica is up to date and serves clients. The topology alone does not show that,
    /// because it lists a replica as active for a while after its server was killed.
    pub fn serves(&self, replica: &Replica) -> bool {
        replica.state == ReplicaState::Active
            && !replica.is_behind
            && replica.member.is_none_or(|member| self.takes_clients(member))
    }

    /// Whether the replica's shard could go on with this replica alone.
    pub fn suffices_alone(&self, replica: &Replica) -> bool {
        self.serves(replica) && can_lead(replica)
    }

    /// The member that leads the cluster as a whole.
    pub fn leader(&self) -> Option<Ordinal> {
        let leads = |status: &SelfManagedStatus| status.live && status.is_leader;
        self.record.members.keys().copied().find(|member| self.status(*member).is_some_and(leads))
    }

    /// The update or the removal that the member needs, if any.
    pub fn due(&self, member: Ordinal) -> Option<UpdateAction> {
        if self.view.goal.members.contains(&member) {
            updates::due(self, member)
        } else {
            Some(UpdateAction::Remove)
        }
    }

    /// Whether the action costs a member its data, so that its replicas have to move first.
    pub fn loses_data(&self, action: &UpdateAction) -> bool {
        self.view.goal.self_managed.ephemeral
            || matches!(action, UpdateAction::Remove | UpdateAction::Rebuild)
    }

    /// Whether a backup is running. It would fail if a replica that it reads went away.
    pub fn is_backing_up(&self) -> bool {
        let mut tasks = self.view.observations.values().filter_map(|seen| seen.tasks.as_ref());
        tasks.any(|tasks| matches!(tasks.backup, Some((_, BackupProgress::Running(_)))))
    }
}

/// The shards that have no active leader, and so take no writes just now.
pub(super) fn leaderless(topology: &Topology) -> impl Iterator<Item = &Shard> {
    let leads = |replica: &Replica| {
        replica.role == ReplicaRole::Leader && replica.state == ReplicaState::Active
    };
    topology.shards.iter().filter(move |shard| !shard.replicas.iter().any(leads))
}

pub(super) fn all_replicas(topology: &Topology) -> impl Iterator<Item = &Replica> {
    topology.shards.iter().flat_map(|shard| &shard.replicas)
}

pub(super) fn replicas_on(topology: &Topology, member: Ordinal) -> impl Iterator<Item = &Replica> {
    all_replicas(topology).filter(move |replica| replica.member == Some(member))
}

pub(super) fn holds_nothing(topology: &Topology, member: Ordinal) -> bool {
    replicas_on(topology, member).next().is_none()
}

pub(super) fn has_replica_on(shard: &Shard, member: Ordinal) -> bool {
    shard.replicas.iter().any(|replica| replica.member == Some(member))
}

/// Whether the replica is of a type that can become its shard's leader.
pub(super) fn can_lead(replica: &Replica) -> bool {
    replica.role != ReplicaRole::Reader
}
