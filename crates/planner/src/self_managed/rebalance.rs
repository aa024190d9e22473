//! Spreads replicas evenly after members were added or emptied. At other times they stay where
//! their users put them.

use quorate_api::{Ordinal, Record};
use quorate_protocol::{Replica, ReplicaRole, Shard};

use super::Context;
use super::tasks::Agenda;

pub(super) fn advance(context: &Context) -> Option<Record> {
    let is_quiet = context.fleet.disruptions.is_empty()
        && context.fleet.tasks.is_empty()
        && context.record.rollout.canary.as_ref().is_none_or(|trial| trial.refusal.is_some())
        && context.members().all(|it| context.is_back(it) && context.due(it).is_none());
    let chart = context.fresh_chart().filter(|_| is_quiet && !context.is_backing_up())?;
    context.amend(|_, fleet| {
        if fleet.rebalances {
            let mut agenda = Agenda::of(context, chart, fleet);
            let sound =
                chart.shards.iter().filter(|it| it.replicas.iter().all(|it| context.serves(it)));
            for shard in sound {
                if let Some((replica, to)) =
                    better_place(shard, &agenda).filter(|_| agenda.has_room(&shard.id))
                {
                    agenda.copy(shard, replica, to, true);
                }
            }
        }
        if fleet.tasks.is_empty() {
            (fleet.rebalances, fleet.copy_failures) = (false, None);
        }
    })
}

/// Each move parts two replicas of a shard, or else evens two loads out. So there is an end to them.
fn better_place<'a>(shard: &'a Shard, agenda: &Agenda) -> Option<(&'a Replica, Ordinal)> {
    let count = |member| shard.replicas.iter().filter(|it| it.member == Some(member)).count();
    let (&to, least) =
        agenda.loads.iter().filter(|(it, _)| count(**it) == 0).min_by_key(|(_, load)| **load)?;
    let gain = |replica: &Replica| {
        let (member, load) = replica.member.and_then(|it| agenda.loads.get_key_value(&it))?;
        let is_doubled = count(*member) > 1;
        (is_doubled || *load > least + 1).then_some((
            is_doubled,
            *load,
            replica.role != ReplicaRole::Leader,
        ))
    };
    let best =
        shard.replicas.iter().filter_map(|it| Some((gain(it)?, it))).max_by_key(|(gain, _)| *gain);
    best.map(|(_, replica)| (replica, to))
}
