//! What the servers do: report the topology, run the coordinator's tasks, start, crash and elect.

use std::collections::BTreeMap;

use quorate_api::{CoordinatorTask, Ordinal};
use quorate_protocol::{Replica, ReplicaRole, ReplicaState, Shard, Topology};
use rand::seq::IteratorRandom;

use super::world::World;

impl World {
    pub fn read_topology(&mut self, coordinator: Ordinal, revision: u64) {
        let live = self
            .members
            .iter()
            .filter(|(_, member)| member.live)
            .map(|(ordinal, _)| *ordinal)
            .collect();
        let (shards, failures) = (self.shards.clone(), self.failures.clone());
        self.topology = Some((
            coordinator,
            Topology { revision, live, shards, failures, ..Topology::default() },
        ));
    }

    pub fn run_tasks(&mut self, tasks: &BTreeMap<String, CoordinatorTask>) {
        for (key, task) in tasks {
            match task {
                CoordinatorTask::Copy { shard, to, like, replaces }
                    if self.begun.insert(key.clone()) =>
                {
                    if self.fault_occurs(0.3) {
                        self.failures.insert(key.clone(), "it fails".into());
                    }
                    let Some(shard) = self.shards.iter_mut().find(|known| known.id == *shard)
                    else {
                        continue;
                    };
                    let is_reader = shard.replicas.iter().any(|replica| {
                        replica.name == *like && replica.role == ReplicaRole::Reader
                    });
                    let role = if is_reader { ReplicaRole::Reader } else { ReplicaRole::Follower };
                    let name = Replica::name_of_copy(&shard.id, key, *replaces);
                    shard.replicas.push(Replica {
                        name,
                        member: Some(*to),
                        state: ReplicaState::Down,
                        is_behind: false,
                        role,
                    });
                    self.copies += 1;
                }
                CoordinatorTask::Drop { shard, replica } => {
                    // Like the real driver, this checks once more that another replica can lead.
                    let leads = |other: &Replica| {
                        other.name != *replica
                            && other.state == ReplicaState::Active
                            && other.role != ReplicaRole::Reader
                    };
                    let found = self
                        .shards
                        .iter_mut()
                        .find(|known| known.id == *shard && known.replicas.iter().any(leads));
                    found
                        .into_iter()
                        .for_each(|shard| shard.replicas.retain(|other| other.name != *replica));
                }
                _ => {}
            }
        }
    }

    /// Servers start and crash, and replicas catch up. Returns whether any started or caught up.
    pub fn serve(&mut self, is_round: bool) -> bool {
        let mut has_moved = false;
        for ordinal in Vec::from_iter(self.members.keys().copied()) {
            if self.fault_occurs(0.004) {
                self.has_crashed = true;
                self.halt(ordinal);
            } else if self.happens(0.15, is_round)
                && let Some(member) = self.members.get_mut(&ordinal).filter(|member| !member.live)
                && let Some(record) = &member.stored
            {
                (member.live, member.started_under) = (true, record.revision);
                (member.settings, has_moved) = (record.rollout.settings_of(ordinal).clone(), true);
            }
        }
        let broken = Vec::from_iter(self.failures.keys().cloned());
        for at in 0..self.shards.len() {
            let has_leader = self.shards[at].replicas.iter().any(|replica| {
                replica.state == ReplicaState::Active && replica.role != ReplicaRole::Reader
            });
            for place in 0..self.shards[at].replicas.len() {
                let happens = self.happens(0.3, is_round);
                let Shard { id, replicas } = &mut self.shards[at];
                let replica = &mut replicas[place];
                let is_live = replica
                    .member
                    .and_then(|ordinal| self.members.get(&ordinal))
                    .is_some_and(|member| member.live);
                let is_broken = broken.iter().any(|key| {
                    [true, false]
                        .iter()
                        .any(|replaces| Replica::name_of_copy(id, key, *replaces) == replica.name)
                });
                let can_lead =
                    self.complete.contains(&replica.name) && replica.role != ReplicaRole::Reader;
                if happens
                    && is_live
                    && !is_broken
                    && replica.state != ReplicaState::Active
                    && (has_leader || can_lead)
                {
                    (replica.state, has_moved) = (ReplicaState::Active, true);
                }
            }
        }
        has_moved
    }

    /// Each shard that can elects a leader and takes a write, which its other replicas may miss.
    pub fn elect(&mut self) {
        let live =
            || self.members.iter().filter(|(_, member)| member.live).map(|(ordinal, _)| *ordinal);
        self.cluster_leader = self
            .cluster_leader
            .filter(|leader| live().any(|live| live == *leader))
            .or(live().choose(&mut self.random));
        for shard in &mut self.shards {
            let able = shard.replicas.iter().filter(|replica| {
                replica.state == ReplicaState::Active && replica.role != ReplicaRole::Reader
            });
            let Some(leader) = able
                .max_by_key(|replica| replica.role == ReplicaRole::Leader)
                .map(|replica| replica.name.clone())
            else {
                continue;
            };
            for replica in
                shard.replicas.iter_mut().filter(|replica| replica.role != ReplicaRole::Reader)
            {
                replica.role = if replica.name == leader {
                    ReplicaRole::Leader
                } else {
                    ReplicaRole::Follower
                };
                match replica.state {
                    ReplicaState::Active => self.complete.insert(replica.name.clone()),
                    _ => self.complete.remove(&replica.name),
                };
            }
        }
    }
}
