//! The coordinator's tasks, which make sure that nothing depends on a member that goes.
//!
//! A move is a copy and then a drop. The drop is ordered only once the topology shows the copy in
//! service.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use quorate_api::{
    CoordinatorTask, DisruptionPhase, Ordinal, Record, SelfManaged, ShardId, UpdateAction,
};
use quorate_protocol::{Replica, ReplicaState, Shard, Topology};

use super::context::{Context, all_replicas, can_lead, has_replica_on};
use super::limits::{Blocker, shard_blocker};

/// The most tasks at once. Each copy puts load on the leader of its shard, and on the network.
const MAX_TASKS: usize = 4;

/// The tasks of the next record.
pub(super) struct TaskList<'a> {
    tasks: &'a mut BTreeMap<String, CoordinatorTask>,
    revision: u64,
    /// How many replicas each member will hold once the tasks that were added here are done.
    pub loads: BTreeMap<Ordinal, usize>,
}

impl<'a> TaskList<'a> {
    pub fn of(context: &Context, topology: &Topology, state: &'a mut SelfManaged) -> Self {
        let mut loads: BTreeMap<_, _> = context.members().map(|member| (member, 0)).collect();
        for member in all_replicas(topology).filter_map(|replica| replica.member) {
            loads.entry(member).and_modify(|load| *load += 1);
        }
        Self { tasks: &mut state.tasks, revision: context.record.revision + 1, loads }
    }

    /// Whether there is room for a task on the shard. Each shard has one at a time.
    pub fn has_room(&self, id: &ShardId) -> bool {
        let is_on_shard = |task: &CoordinatorTask| match task {
            CoordinatorTask::Copy { shard, .. } | CoordinatorTask::Drop { shard, .. } => {
                shard == id
            }
            CoordinatorTask::AddVoter(_) | CoordinatorTask::RemoveVoter(_) => false,
        };
        self.tasks.len() < MAX_TASKS && !self.tasks.values().any(is_on_shard)
    }

    fn add(&mut self, task: CoordinatorTask) {
        let mut keys = (0..).map(|index| format!("{}_{index}", self.revision));
        let key = keys.find(|key| !self.tasks.contains_key(key));
        self.tasks.extend(key.map(|key| (key, task)));
    }

    /// Orders a copy of `original` on the member `to`. If it `replaces` the original, that is a move.
    pub fn copy(&mut self, shard: &Shard, original: &Replica, to: Ordinal, replaces: bool) {
        *self.loads.entry(to).or_default() += 1;
        if replaces && let Some(load) = original.member.and_then(|from| self.loads.get_mut(&from)) {
            *load = load.saturating_sub(1);
        }
        let like = original.name.clone();
        self.add(CoordinatorTask::Copy { shard: shard.id.clone(), to, like, replaces });
    }
}

fn find_replica<'a>(topology: &'a Topology, id: &ShardId, name: &str) -> Option<&'a Replica> {
    let shard = topology.shards.iter().find(|shard| shard.id == *id)?;
    shard.replicas.iter().find(|replica| replica.name == name)
}

/// Removes the tasks that the topology shows to be done. A copy that has failed is dropped, and
/// whatever called for it then calls for another.
pub(super) fn finish(context: &Context) -> Option<Record> {
    let topology = context.fresh_topology()?;
    context.amend(|_, state| {
        let mut drops = Vec::new();
        let SelfManaged { tasks, copy_failures, .. } = state;
        tasks.retain(|key, task| match task {
            CoordinatorTask::Copy { shard, to, like, replaces } => {
                let name = Replica::name_of_copy(shard, key, *replaces);
                let copy = find_replica(topology, shard, &name);
                let to_drop = if copy.is_some_and(|copy| context.serves(copy)) {
                    *copy_failures = None;
                    replaces.then(|| like.clone())
                } else if let Some(reason) = topology.failures.get(key) {
                    let count = copy_failures.as_ref().map_or(0, |(count, _)| *count);
                    *copy_failures = Some((count.saturating_add(1), reason.clone()));
                    Some(name)
                } else if can_receive(context, *to) && find_replica(topology, shard, like).is_some()
                {
                    return true;
                } else {
                    Some(name)
                };
                drops.extend(
                    to_drop.map(|replica| CoordinatorTask::Drop { shard: shard.clone(), replica }),
                );
                false
            }
            CoordinatorTask::Drop { shard, replica } => {
                find_replica(topology, shard, replica).is_some()
            }
            CoordinatorTask::AddVoter(member) => {
                !topology.voters.contains(member) && can_receive(context, *member)
            }
            CoordinatorTask::RemoveVoter(member) => {
                topology.voters.contains(member) && context.has_disruption(*member)
            }
        });
        let mut list = TaskList::of(context, topology, state);
        drops.into_iter().for_each(|task| list.add(task));
    })
}

/// Whether the member can be given a replica or a vote.
fn can_receive(context: &Context, member: Ordinal) -> bool {
    context.view.goal.members.contains(&member) && context.takes_clients(member)
}

/// Adds the tasks that disruptions, new members and lost disks call for.
pub(super) fn begin(context: &Context) -> Option<Record> {
    let topology = context.fresh_topology()?;
    if !context.record.bootstrapped || context.is_backing_up() {
        return None;
    }
    context.amend(|_, state| {
        let mut list = TaskList::of(context, topology, state);
        if context.is_ensemble() {
            return change_of_voters(context, topology).into_iter().for_each(|task| list.add(task));
        }
        for shard in &topology.shards {
            let has_source = shard.replicas.iter().any(|replica| context.suffices_alone(replica));
            if has_source && list.has_room(&shard.id) {
                add_shard_task(context, shard, &mut list);
            }
        }
    })
}

/// Changes one voter at a time, so that the old majority and the new one overlap.
fn change_of_voters(context: &Context, topology: &Topology) -> Option<CoordinatorTask> {
    if !context.state.tasks.is_empty() {
        return None;
    }
    let voters = &topology.voters;
    let live_voters = voters.iter().filter(|voter| context.is_live(**voter)).count();
    let joiner_makes_majority = live_voters + 1 > voters.len().div_ceil(2);
    let joiner = context.members().find(|&member| {
        !voters.contains(&member) && !context.has_disruption(member) && context.is_live(member)
    });
    let leaver = context.state.disruptions.iter().find(|(member, disruption)| {
        disruption.action == UpdateAction::Remove
            && disruption.phase == DisruptionPhase::Updating
            && voters.contains(member)
    });
    let add = joiner.filter(|_| joiner_makes_majority).map(CoordinatorTask::AddVoter);
    add.or(leaver.map(|(member, _)| CoordinatorTask::RemoveVoter(*member)))
}

/// Adds the one task that the shard needs next, if it needs any.
fn add_shard_task(context: &Context, shard: &Shard, list: &mut TaskList) {
    let has_lasting_replica = shard.replicas.iter().any(|replica| {
        !replica.is_spare()
            && context.suffices_alone(replica)
            && replica.member.is_none_or(|member| !context.has_disruption(member))
    });
    if has_lasting_replica
        && let Some(spare) = shard.replicas.iter().find(|replica| replica.is_spare())
    {
        return list
            .add(CoordinatorTask::Drop { shard: shard.id.clone(), replica: spare.name.clone() });
    }
    for replica in &shard.replicas {
        let Some(member) = replica.member else { continue };
        let preparation = (context.state.disruptions.get(&member))
            .filter(|disruption| disruption.phase == DisruptionPhase::Preparing);
        let is_only_replica = || {
            let blocker = shard_blocker(context, shard, member, &BTreeSet::new());
            can_lead(replica) && matches!(blocker, Some(Blocker::OnlyReplica(_)))
        };
        let was_on_lost_disk = context.state.wiped.contains(&member)
            && replica.state == ReplicaState::Down
            && context.is_live(member)
            && context.view.goal.members.contains(&member);
        let elsewhere = || choose_target(context, shard, list);
        let (to, replaces) = match preparation {
            Some(disruption) if context.loses_data(&disruption.action) => (elsewhere(), true),
            Some(_) if is_only_replica() => (elsewhere(), false),
            _ if was_on_lost_disk && context.takes_clients(member) => (Some(member), true),
            _ if was_on_lost_disk => (elsewhere(), true),
            _ => continue,
        };
        if let Some(to) = to {
            return list.copy(shard, replica, to, replaces);
        }
    }
}

/// The member to copy a replica to. The best lacks the shard, has had its update, and holds the
/// least. After each failed copy, the next in that order is tried.
fn choose_target(context: &Context, shard: &Shard, list: &TaskList) -> Option<Ordinal> {
    let is_able = |member: &Ordinal| context.is_live(*member) && !context.has_disruption(*member);
    let mut able: Vec<_> = context.members().filter(is_able).collect();
    able.sort_by_cached_key(|&member| {
        let load = list.loads.get(&member).copied();
        (has_replica_on(shard, member), context.due(member).is_some(), load, Reverse(member))
    });
    let failures = context.state.copy_failures.as_ref().map_or(0, |(count, _)| *count as usize);
    able.get(failures.checked_rem(able.len())?).copied()
}
