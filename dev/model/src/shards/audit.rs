//! What has to hold of a cluster of shards. It is checked on the world, not on the planner's view.

use quorate_api::Ordinal;
use quorate_protocol::{Replica, ReplicaRole, ReplicaState};

use super::world::World;

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

impl World {
    /// Judges the moment at which a member is stopped on purpose, and perhaps loses its data.
    pub fn check_stop(&mut self, member: Ordinal, empties: bool) -> Result<(), String> {
        require(!empties || self.held_by(member).next().is_none(), || {
            format!("{member:?} loses replicas")
        })?;
        self.stopped.push(member);
        let Some(stopping) = self.members.get(&member).filter(|state| state.live) else {
            return Ok(());
        };
        // A crash may come just after any decision.
        if self.has_crashed {
            return Ok(());
        }
        require(stopping.drained, || format!("{member:?} stops while it gets clients"))?;
        for shard in self
            .shards
            .iter()
            .filter(|shard| shard.replicas.iter().any(|replica| replica.member == Some(member)))
        {
            let is_up = |replica: &&Replica| {
                replica.state == ReplicaState::Active && replica.member != Some(member)
            };
            let left = Vec::from_iter(shard.replicas.iter().filter(is_up));
            require(left.iter().any(|replica| replica.role != ReplicaRole::Reader), || {
                format!("{} goes offline with {member:?}", shard.id)
            })?;
            let own =
                shard.replicas.iter().filter(|replica| replica.member == Some(member)).count();
            let most =
                self.goal.self_managed.max_unavailable_replicas.of(shard.replicas.len()).max(own);
            require(shard.replicas.len() - left.len() <= most, || {
                format!("too many replicas of {} are away", shard.id)
            })?;
        }
        if !self.goal.members.contains(&member) {
            return Ok(());
        }
        let others = || {
            self.members
                .iter()
                .filter(|(ordinal, _)| **ordinal != member && self.goal.members.contains(ordinal))
        };
        let away = others()
            .filter(|(ordinal, other)| !other.live && self.stopped.contains(ordinal))
            .count();
        require(away < self.goal.self_managed.max_unavailable_members, || {
            format!("{member:?} is one too many away")
        })?;
        let is_last = others().all(|(_, member)| {
            member.spec_version == self.spec_version && member.settings == self.goal.settings
        });
        require(self.cluster_leader != Some(member) || is_last, || {
            format!("the cluster's leader {member:?} is not the last")
        })
    }

    pub fn check_data(&self) -> Result<(), String> {
        self.shards.iter().try_for_each(|shard| {
            let is_kept =
                shard.replicas.iter().any(|replica| self.complete.contains(&replica.name));
            require(is_kept, || format!("{} has lost acknowledged writes", shard.id))
        })
    }

    /// Checks that Ready means that all is done, and that nothing is left over.
    pub fn check_end(&self) -> Result<(), String> {
        require(
            self.members
                .keys()
                .filter(|ordinal| self.goal.members.contains(ordinal))
                .eq(&self.goal.members),
            || "members are missing".into(),
        )?;
        for (ordinal, member) in
            self.members.iter().filter(|(ordinal, _)| self.goal.members.contains(ordinal))
        {
            require(
                member.spec_version == self.spec_version && member.settings == self.goal.settings,
                || format!("{ordinal:?} was passed over"),
            )?;
        }
        self.shards.iter().zip(&self.sizes).try_for_each(|(shard, size)| {
            let is_in_place = |replica: &Replica| {
                !replica.is_spare()
                    && replica.member.is_some_and(|holder| self.goal.members.contains(&holder))
            };
            require(shard.replicas.len() == *size && shard.replicas.iter().all(is_in_place), || {
                format!("{size} replicas have become {shard:?}")
            })
        })
    }
}
