//! What has to hold of a cluster of shards. It is judged by the world, and not by the planner's view.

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
        let Some(it) = self.members.get(&member).filter(|it| it.live) else { return Ok(()) };
        // A crash may come just after any decision.
        if self.has_crashed {
            return Ok(());
        }
        require(it.drained, || format!("{member:?} stops while it gets clients"))?;
        for shard in
            self.shards.iter().filter(|it| it.replicas.iter().any(|it| it.member == Some(member)))
        {
            let is_up =
                |it: &&Replica| it.state == ReplicaState::Active && it.member != Some(member);
            let left = Vec::from_iter(shard.replicas.iter().filter(is_up));
            require(left.iter().any(|it| it.role != ReplicaRole::Reader), || {
                format!("{} goes offline with {member:?}", shard.id)
            })?;
            let own = shard.replicas.iter().filter(|it| it.member == Some(member)).count();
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
            self.members.iter().filter(|(it, _)| **it != member && self.goal.members.contains(it))
        };
        let away = others().filter(|(it, other)| !other.live && self.stopped.contains(it)).count();
        require(away < self.goal.self_managed.max_unavailable_members, || {
            format!("{member:?} is one too many away")
        })?;
        let is_last =
            others().all(|(_, it)| it.edition == self.edition && it.settings == self.goal.settings);
        require(self.overseer != Some(member) || is_last, || {
            format!("the overseer {member:?} is not the last")
        })
    }

    pub fn check_data(&self) -> Result<(), String> {
        self.shards.iter().try_for_each(|shard| {
            let is_kept = shard.replicas.iter().any(|it| self.complete.contains(&it.name));
            require(is_kept, || format!("{} has lost acknowledged writes", shard.id))
        })
    }

    /// Ready has to mean that all is done, and that nothing is left over.
    pub fn check_end(&self) -> Result<(), String> {
        require(
            self.members.keys().filter(|it| self.goal.members.contains(it)).eq(&self.goal.members),
            || "members are missing".into(),
        )?;
        for (ordinal, it) in self.members.iter().filter(|(it, _)| self.goal.members.contains(it)) {
            require(it.edition == self.edition && it.settings == self.goal.settings, || {
                format!("{ordinal:?} was passed over")
            })?;
        }
        self.shards.iter().zip(&self.sizes).try_for_each(|(shard, size)| {
            let is_home = |it: &Replica| {
                !it.is_spare() && it.member.is_some_and(|it| self.goal.members.contains(&it))
            };
            require(shard.replicas.len() == *size && shard.replicas.iter().all(is_home), || {
                format!("{size} replicas have become {shard:?}")
            })
        })
    }
}
