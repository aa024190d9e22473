//! What the steward does so that nothing depends on a member that goes. A move is a copy and then a
//! drop, and the drop is asked for only once the chart shows the copy in service.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use quorate_api::{
    CoordinatorTask, DisruptionPhase, Ordinal, Record, SelfManaged, ShardId, UpdateAction,
};
use quorate_protocol::{Replica, ReplicaRole, ReplicaState, Shard, Topology};

use super::Context;
use super::choice::{Hold, hold_shard};

/// Each copy loads the leader of its shard, and the network.
const AT_ONCE: usize = 4;

/// The chores of the next record, and what each member will hold once they are done.
pub(super) struct Agenda<'a> {
    chores: &'a mut BTreeMap<String, CoordinatorTask>,
    revision: u64,
    pub loads: BTreeMap<Ordinal, usize>,
}

impl<'a> Agenda<'a> {
    pub fn of(context: &Context, chart: &Topology, fleet: &'a mut SelfManaged) -> Self {
        let mut loads: BTreeMap<_, _> = context.members().map(|member| (member, 0)).collect();
        let held = chart.shards.iter().flat_map(|it| &it.replicas).filter_map(|it| it.member);
        for member in held {
            loads.entry(member).and_modify(|load| *load += 1);
        }
        Self { chores: &mut fleet.tasks, revision: context.record.revision + 1, loads }
    }

    /// Whether there is room for a chore on that shard. Each has one at a time.
    pub fn has_room(&self, id: &ShardId) -> bool {
        let is_on_it = |it: &CoordinatorTask| matches!(it, CoordinatorTask::Copy { shard, .. } | CoordinatorTask::Drop { shard, .. } if shard == id);
        self.chores.len() < AT_ONCE && !self.chores.values().any(is_on_it)
    }

    fn add(&mut self, chore: CoordinatorTask) {
        let keys = (0..).map(|place| format!("{}_{place}", self.revision));
        let key = keys.into_iter().find(|key| !self.chores.contains_key(key));
        self.chores.extend(key.map(|key| (key, chore)));
    }

    pub fn copy(&mut self, shard: &Shard, like: &Replica, to: Ordinal, replaces: bool) {
        *self.loads.entry(to).or_default() += 1;
        if let Some(load) = like.member.filter(|_| replaces).and_then(|it| self.loads.get_mut(&it))
        {
            *load = load.saturating_sub(1);
        }
        self.add(CoordinatorTask::Copy {
            shard: shard.id.clone(),
            to,
            like: like.name.clone(),
            replaces,
        });
    }
}

fn find<'a>(chart: &'a Topology, shard: &ShardId, name: &str) -> Option<&'a Replica> {
    chart.shards.iter().find(|it| it.id == *shard)?.replicas.iter().find(|it| it.name == name)
}

/// Strikes off what the chart shows to be done. A copy that has failed is dropped, and then whatever
/// called for it calls for another.
pub(super) fn finish(context: &Context) -> Option<Record> {
    let chart = context.fresh_chart()?;
    context.amend(|_, fleet| {
        let mut drops = Vec::new();
        let SelfManaged { tasks: chores, copy_failures: setbacks, .. } = fleet;
        chores.retain(|key, chore| match chore {
            CoordinatorTask::Copy { shard, to, like, replaces } => {
                let name = Replica::name_of_copy(shard, key, *replaces);
                let doomed = match (find(chart, shard, &name), chart.failures.get(key)) {
                    (Some(copy), _) if context.serves(copy) => {
                        *setbacks = None;
                        replaces.then(|| like.clone())
                    }
                    (_, Some(words)) => {
                        let count = setbacks.as_ref().map_or(0, |(count, _)| *count);
                        *setbacks = Some((count.saturating_add(1), words.clone()));
                        Some(name)
                    }
                    _ if can_take(context, *to) && find(chart, shard, like).is_some() => {
                        return true;
                    }
                    _ => Some(name),
                };
                drops.extend(
                    doomed.map(|replica| CoordinatorTask::Drop { shard: shard.clone(), replica }),
                );
                false
            }
            CoordinatorTask::Drop { shard, replica } => find(chart, shard, replica).is_some(),
            CoordinatorTask::AddVoter(member) => {
                !chart.voters.contains(member) && can_take(context, *member)
            }
            CoordinatorTask::RemoveVoter(member) => {
                chart.voters.contains(member) && context.is_absent(*member)
            }
        });
        let mut agenda = Agenda::of(context, chart, fleet);
        drops.into_iter().for_each(|chore| agenda.add(chore));
    })
}

fn can_take(context: &Context, member: Ordinal) -> bool {
    context.view.goal.members.contains(&member) && context.is_open(member)
}

pub(super) fn begin(context: &Context) -> Option<Record> {
    let chart = context
        .fresh_chart()
        .filter(|_| context.record.bootstrapped && !context.is_backing_up())?;
    context.amend(|_, fleet| {
        let mut agenda = Agenda::of(context, chart, fleet);
        if context.is_ensemble() {
            return change_of_voters(context, chart)
                .into_iter()
                .for_each(|chore| agenda.add(chore));
        }
        for shard in &chart.shards {
            if agenda.has_room(&shard.id) && shard.replicas.iter().any(|it| context.carries(it)) {
                see_to(context, shard, &mut agenda);
            }
        }
    })
}

/// One at a time, so that the old majority and the new one overlap.
fn change_of_voters(context: &Context, chart: &Topology) -> Option<CoordinatorTask> {
    let voters = &chart.voters;
    let has_majority =
        voters.iter().filter(|it| context.is_live(**it)).count() + 1 > voters.len().div_ceil(2);
    let joiner = context
        .members()
        .find(|it| !voters.contains(it) && !context.is_absent(*it) && context.is_live(*it));
    let mut absences = context.fleet.disruptions.iter();
    let leaver = absences.find(|(member, it)| {
        it.action == UpdateAction::Remove
            && it.phase == DisruptionPhase::Updating
            && voters.contains(member)
    });
    let chore = joiner.filter(|_| has_majority).map(CoordinatorTask::AddVoter);
    chore
        .or(leaver.map(|(member, _)| CoordinatorTask::RemoveVoter(*member)))
        .filter(|_| context.fleet.tasks.is_empty())
}

fn see_to(context: &Context, shard: &Shard, agenda: &mut Agenda) {
    let is_settled = |it: &Replica| it.member.is_none_or(|member| !context.is_absent(member));
    let needs_no_spare =
        shard.replicas.iter().any(|it| !it.is_spare() && context.carries(it) && is_settled(it));
    if let Some(spare) = shard.replicas.iter().find(|it| it.is_spare() && needs_no_spare) {
        return agenda
            .add(CoordinatorTask::Drop { shard: shard.id.clone(), replica: spare.name.clone() });
    }
    for replica in &shard.replicas {
        let Some(member) = replica.member else { continue };
        let absence = context
            .fleet
            .disruptions
            .get(&member)
            .filter(|it| it.phase == DisruptionPhase::Preparing);
        let is_alone = || {
            replica.role != ReplicaRole::Reader
                && matches!(
                    hold_shard(context, shard, member, &BTreeSet::new()),
                    Some(Hold::OnlyReplica(_))
                )
        };
        let is_lost = context.fleet.wiped.contains(&member) && replica.state == ReplicaState::Down;
        let (to, replaces) = match absence {
            Some(it) if context.empties(&it.action) => (target(context, shard, agenda), true),
            Some(_) if is_alone() => (target(context, shard, agenda), false),
            _ if is_lost
                && context.is_live(member)
                && context.view.goal.members.contains(&member) =>
            {
                (
                    Some(member)
                        .filter(|it| context.is_open(*it))
                        .or_else(|| target(context, shard, agenda)),
                    true,
                )
            }
            _ => continue,
        };
        if let Some(to) = to {
            return agenda.copy(shard, replica, to, replaces);
        }
    }
}

/// Best is one that lacks the shard and has its turn behind it. After a failure, the next is tried.
fn target(context: &Context, shard: &Shard, agenda: &Agenda) -> Option<Ordinal> {
    let mut able: Vec<_> =
        context.members().filter(|it| context.is_live(*it) && !context.is_absent(*it)).collect();
    able.sort_by_cached_key(|&member| {
        let has_it = shard.replicas.iter().any(|it| it.member == Some(member));
        (has_it, context.due(member).is_some(), agenda.loads.get(&member).copied(), Reverse(member))
    });
    let setbacks = context.fleet.copy_failures.as_ref().map_or(0, |(count, _)| *count as usize);
    able.get(setbacks.checked_rem(able.len())?).copied()
}
