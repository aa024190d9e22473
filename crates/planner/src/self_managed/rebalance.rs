//! Spreads replicas evenly after members were added or emptied. At other times replicas stay where
//! their users put them.

use quorate_api::{Ordinal, Record};
use quorate_protocol::{Replica, ReplicaRole, Shard};

use super::context::Context;
use super::tasks::TaskList;

pub(super) fn advance(context: &Context) -> Option<Record> {
    let is_all_done = context.is_quiet()
        && context.record.rollout.canary.as_ref().is_none_or(|canary| canary.refusal.is_some())
        && context.members().all(|member| context.is_back(member) && context.due(member).is_none());
    let topology = context.fresh_topology().filter(|_| is_all_done && !context.is_backing_up())?;
    context.amend(|_, state| {
        if state.rebalances {
            let mut list = TaskList::of(context, topology, state);
            for shard in &topology.shards {
                if shard.replicas.iter().all(|replica| context.serves(replica))
                    && list.has_room(&shard.id)
                    && let Some((replica, to)) = best_move(shard, &list)
                {
                    list.copy(shard, replica, to, true);
                }
            }
        }
        if state.tasks.is_empty() {
            state.rebalances = false;
            state.copy_failures = None;
        }
    })
}

/// A replica of the shard to move, and where to. Each move separates two replicas of a shard or
/// narrows the gap between two members' loads, so the moves come to an end.
fn best_move<'a>(shard: &'a Shard, list: &TaskList) -> Option<(&'a Replica, Ordinal)> {
    let count_on =
        |member| shard.replicas.iter().filter(|replica| replica.member == Some(member)).count();
    let without_shard = list.loads.iter().filter(|(member, _)| count_on(**member) == 0);
    let (&to, &least) = without_shard.min_by_key(|(_, load)| **load)?;
    let benefit = |replica: &Replica| {
        let (&member, &load) = list.loads.get_key_value(&replica.member?)?;
        let shares_member = count_on(member) > 1;
        let is_follower = replica.role != ReplicaRole::Leader;
        (shares_member || load > least + 1).then_some((shares_member, load, is_follower))
    };
    let movable = shard.replicas.iter().filter_map(|replica| Some((benefit(replica)?, replica)));
    movable.max_by_key(|(benefit, _)| *benefit).map(|(_, replica)| (replica, to))
}
