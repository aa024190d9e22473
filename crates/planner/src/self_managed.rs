//! The decisions for servers that elect their own leaders: ensembles, and clusters of shards.
//!
//! ```text
//! roster     the first record, seats, the steward, stops and requests
//! settings   new settings go through one member first
//! choice     who may be away at once, and in which order
//! absences   each member's way out and back: prepare, drain, go
//! chores     copies and votes, so that nothing depends on a member that goes
//! protection the rolling restarts by which running servers become stricter
//! ```

mod choice;
mod disruptions;
mod events;
mod forecast;
mod membership;
mod protection;
mod rebalance;
mod report;
mod settings;
mod tasks;

use std::ops::Deref;

use quorate_api::{Kind, Ordinal, Phase, Record, SelfManaged, UpdateAction};
use quorate_protocol::{
    BackupProgress, Replica, ReplicaRole, ReplicaState, SelfManagedStatus, Server, Shard, Topology,
};

pub(crate) use self::events::events;
pub(crate) use self::forecast::forecast;
pub(crate) use self::report::{recovery, report, routes, trouble};
use crate::shared::facts::Facts;
use crate::{View, Wait, primary::rebuild, primary::rollout, shared::canary};

pub(crate) fn decide(view: &View) -> Result<Option<Record>, Wait> {
    let facts = Facts::of(view);
    let Some(context) = facts.as_ref().and_then(Context::of) else {
        return if view.goal.stopped { Ok(None) } else { membership::establish(view).map(Some) };
    };
    if view.goal.stopped {
        return Ok(membership::stop(&context));
    }
    Ok(membership::review(&context)
        .or_else(|| rebuild::call_off(&context))
        .or_else(|| canary::skip(&context))
        .or_else(|| membership::accept(&context))
        .or_else(|| settings::advance(&context))
        .or_else(|| tasks::finish(&context))
        .or_else(|| disruptions::advance(&context))
        .or_else(|| tasks::begin(&context))
        .or_else(|| disruptions::begin(&context))
        .or_else(|| rebalance::advance(&context))
        .or_else(|| protection::advance(&context)))
}

/// The facts about a fleet.
pub(crate) struct Context<'a> {
    facts: &'a Facts<'a>,
    fleet: &'a SelfManaged,
    /// The newest that anybody has. It is good for words, and may be too old to act on.
    chart: Option<&'a Topology>,
}

impl<'a> Deref for Context<'a> {
    type Target = Facts<'a>;

    fn deref(&self) -> &Facts<'a> {
        self.facts
    }
}

impl<'a> Context<'a> {
    pub(crate) fn of(facts: &'a Facts<'a>) -> Option<Self> {
        let posts = facts
            .record
            .members
            .keys()
            .filter_map(|it| facts.observation(*it)?.self_managed.as_ref());
        let chart = posts.filter_map(|post| post.topology.as_ref()).max_by_key(|it| it.revision);
        Some(Self { facts, fleet: facts.record.self_managed.as_ref()?, chart })
    }

    /// The next record, if `change` changes anything.
    fn amend(&self, change: impl FnOnce(&mut Record, &mut SelfManaged)) -> Option<Record> {
        let (mut next, mut fleet) = (self.next_revision(), self.fleet.clone());
        change(&mut next, &mut fleet);
        next.self_managed = Some(fleet.into());
        (Record { revision: self.record.revision, ..next.clone() } != *self.record).then_some(next)
    }

    /// A chart that was drawn under this very record, and so shows all that earlier ones did.
    fn fresh_chart(&self) -> Option<&'a Topology> {
        self.chart.filter(|chart| chart.revision == self.record.revision)
    }

    fn is_ensemble(&self) -> bool {
        self.view.goal.kind == Kind::Ensemble
    }

    fn members(&self) -> impl Iterator<Item = Ordinal> + Clone + use<'a> {
        self.view.goal.members.iter().copied()
    }

    fn post(&self, member: Ordinal) -> Option<&'a SelfManagedStatus> {
        self.observation(member)?.self_managed.as_deref()
    }

    fn is_live(&self, member: Ordinal) -> bool {
        self.post(member).is_some_and(|post| post.live)
    }

    fn is_absent(&self, member: Ordinal) -> bool {
        self.fleet.disruptions.contains_key(&member)
    }

    /// Whether it is live, and not on its way out.
    fn is_open(&self, member: Ordinal) -> bool {
        self.is_live(member) && !self.fleet.is_closed(member)
    }

    /// Whether it is known to serve nobody. Silence alone does not show that.
    fn is_down(&self, member: Ordinal) -> bool {
        match self.view.observations.get(&member) {
            Some(seen) => seen.server != Server::Running,
            None => {
                !self.is_ensemble()
                    && self.fresh_chart().is_some_and(|it| !it.live.contains(&member))
            }
        }
    }

    /// Whether all that it holds is in service, by its own word and by the chart.
    fn is_whole(&self, member: Ordinal) -> bool {
        let agrees = |chart: &Topology| {
            (self.is_ensemble() || chart.live.contains(&member))
                && held_by(chart, member).all(|replica| replica.state == ReplicaState::Active)
                && leaderless(chart)
                    .all(|it| it.replicas.iter().all(|it| it.member != Some(member)))
        };
        self.post(member).is_some_and(|post| post.healthy) && self.chart.is_some_and(agrees)
    }

    /// The same, and it has said how it stands to its settings.
    fn is_back(&self, member: Ordinal) -> bool {
        self.is_whole(member) && self.settings_state(member).is_some()
    }

    /// The chart goes on calling a replica active for a while after its server was killed.
    fn serves(&self, replica: &Replica) -> bool {
        replica.state == ReplicaState::Active
            && !replica.is_behind
            && replica.member.is_none_or(|it| self.is_open(it))
    }

    /// Whether its shard could go on with this replica alone.
    fn carries(&self, replica: &Replica) -> bool {
        self.serves(replica) && replica.role != ReplicaRole::Reader
    }

    fn leader(&self) -> Option<Ordinal> {
        let mut members = self.record.members.keys().copied();
        members.find(|member| self.post(*member).is_some_and(|post| post.live && post.is_leader))
    }

    /// What a member needs done, if anything.
    fn due(&self, member: Ordinal) -> Option<UpdateAction> {
        match self.view.goal.members.contains(&member) {
            true => rollout::due(self, member),
            false => Some(UpdateAction::Remove),
        }
    }

    /// Whether that costs a member its data, so that its replicas have to go elsewhere first.
    fn empties(&self, measure: &UpdateAction) -> bool {
        self.view.goal.self_managed.ephemeral
            || matches!(measure, UpdateAction::Remove | UpdateAction::Rebuild)
    }

    /// A backup fails if a replica that it reads goes away.
    fn is_backing_up(&self) -> bool {
        let mut tasks = self.view.observations.values().filter_map(|seen| seen.tasks.as_ref());
        tasks.any(|news| matches!(news.backup, Some((_, BackupProgress::Running(_)))))
    }
}

/// The shards that take no writes just now.
pub(crate) fn leaderless(chart: &Topology) -> impl Iterator<Item = &Shard> {
    let leads = |it: &Replica| it.role == ReplicaRole::Leader && it.state == ReplicaState::Active;
    chart.shards.iter().filter(move |shard| !shard.replicas.iter().any(leads))
}

/// The member to take a backup from. Replicas are read where they lead, and have to stay there.
pub(crate) fn backup_source(context: &Context, phase: Phase) -> Option<Ordinal> {
    let is_quiet = context.fleet.disruptions.is_empty() && context.fleet.tasks.is_empty();
    let is_fit = phase == Phase::Degraded || phase == Phase::Ready && is_quiet;
    context
        .fleet
        .coordinator
        .filter(|_| is_fit && context.chart.is_some_and(|it| leaderless(it).next().is_none()))
}

fn held_by(chart: &Topology, member: Ordinal) -> impl Iterator<Item = &Replica> {
    let all = chart.shards.iter().flat_map(|shard| &shard.replicas);
    all.filter(move |replica| replica.member == Some(member))
}
