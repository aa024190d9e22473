//! A fleet's health in words, and where its clients go.

use std::collections::BTreeSet;

use quorate_api::{
    CoordinatorTask, DisruptionPhase, MemberRole, OperationPhase, Ordinal, Phase, Stage,
    UpdateAction, Vote,
};
use quorate_protocol::{ReplicaRole, ReplicaState, Server, Shard, Topology};

use super::choice::{self, Hold};
use super::membership::{self, Unrecoverable};
use super::{Context, disruptions, held_by, leaderless};
use crate::primary::report::{
    Trouble, fault, has_stuck_member, has_tried_the_spec, progress, refused, will_not_start,
};
use crate::shared::facts::Facts;
use crate::shared::wait::names;
use crate::{
    ClusterReport, ConditionState, MemberReport, Routes, View, Wait, group,
    shared::platform_actions,
};

/// Opens the routes to every member that is live and not on its way out.
pub(crate) fn routes(view: &View, mut routes: Routes) -> Routes {
    let size = view.goal.members.len();
    (routes.spreads, routes.passing) = (true, false);
    if view.goal.kind != quorate_api::Kind::Ensemble {
        routes.keep = size.saturating_sub(1);
    }
    let facts = view.record.filter(|it| it.bootstrapped).map(|record| Facts { view, record });
    let Some(context) = facts.as_ref().and_then(Context::of) else { return routes };
    routes.primary = context.leader();
    routes.replicas =
        context.record.members.keys().copied().filter(|it| Some(*it) != routes.primary).collect();
    let is_ready = |it: &Ordinal| {
        !context.fleet.is_closed(*it) && context.observation(*it).is_some_and(|it| it.ready)
    };
    routes.readers = context.record.members.keys().copied().filter(is_ready).collect();
    routes
}

pub(crate) fn report(cluster: &str, view: &View, wait: Option<&Wait>) -> ClusterReport {
    let facts = Facts::of(view);
    let context = facts.as_ref().and_then(Context::of);
    let routes = crate::routes(view);
    let available = !routes.readers.is_empty() && !view.goal.stopped;
    let (mut troubles, mut stuck) = (Vec::new(), false);
    troubles.extend(wait.and_then(|wait| fault(wait.explain(cluster, view.stage_age))));
    match &context {
        _ if view.goal.stopped => {
            troubles.extend(
                progress("Stopping the members.".into())
                    .filter(|_| !platform_actions::platform_actions(view).stopped),
            );
        }
        Some(context) => stuck = describe(cluster, context, &mut troubles),
        None => {}
    }
    let settled = context.is_some() && troubles.is_empty() && !view.goal.stopped;
    let refusal = facts
        .as_ref()
        .filter(|_| !view.goal.stopped)
        .and_then(|it| crate::primary::progress::refusal(cluster, it));
    troubles.extend(refusal.as_deref().and_then(refused));
    stuck |= !view.goal.stopped && has_stuck_member(view);
    let sharded = context.as_ref().filter(|context| !context.is_ensemble() && !view.goal.stopped);
    let member = |member: Ordinal| {
        let role = match routes.primary {
            Some(leader) if leader == member => MemberRole::Primary,
            _ if routes.replicas.contains(&member) => MemberRole::Replica,
            _ => MemberRole::None,
        };
        let ready = routes.readers.contains(&member);
        let pending_restart =
            facts.as_ref().is_some_and(|it| crate::primary::progress::awaits_restart(it, member));
        (member, MemberReport { role, ready, quarantined: false, differs: false, pending_restart })
    };
    ClusterReport {
        phase: phase(view, available, &troubles),
        message: summary(&troubles),
        available,
        offline: sharded.and_then(|context| outage(cluster, context)).map(|(words, _)| words),
        durable: durable(context.as_ref()),
        settled,
        stuck: stuck || wait.is_some_and(Wait::needs_user),
        refusal,
        undecided: false,
        differing: None,
        expiry: crate::keys::warning(view),
        filling: crate::primary::progress::filling(cluster, view),
        size_warning: group::size_warning(view.goal.kind, view.goal.members.len()),
        old_agents: crate::shared::agents::warning(cluster, view),
        members: platform_actions::members(view).into_iter().map(member).collect(),
    }
}

/// There may be a hundred members, and a status is for people. Faults come first.
fn summary(troubles: &[Trouble]) -> String {
    const MOST: usize = 8;
    let mut told: Vec<_> = troubles.iter().collect();
    told.sort_by_key(|trouble| !trouble.fault);
    let more =
        told.len().checked_sub(MOST).filter(|it| *it > 0).map(|it| format!("And {it} more."));
    Vec::from_iter(told.iter().take(MOST).map(|it| it.message.as_str()).chain(more.as_deref()))
        .join(" ")
}

fn phase(view: &View, available: bool, troubles: &[Trouble]) -> Phase {
    let is_faulty = troubles.iter().any(|trouble| trouble.fault);
    match view.record {
        _ if view.goal.stopped && troubles.is_empty() => Phase::Stopped,
        _ if view.goal.stopped => Phase::Updating,
        None => Phase::Creating,
        Some(record) if !record.bootstrapped => Phase::Creating,
        Some(record) if matches!(record.stage, Stage::Fencing { .. }) => Phase::Updating,
        _ if is_faulty && available => Phase::Degraded,
        _ if is_faulty => Phase::Unavailable,
        _ if troubles.is_empty() => Phase::Ready,
        _ => Phase::Updating,
    }
}

fn durable(context: Option<&Context>) -> ConditionState {
    let finding = |holds, reason, message: String| ConditionState { holds, reason, message };
    let Some(context) = context.filter(|context| context.record.bootstrapped) else {
        return finding(false, "Creating", "The cluster has not served yet.".into());
    };
    let is_lone = |shard: &&Shard| {
        let kept =
            shard.replicas.iter().filter(|it| it.role != ReplicaRole::Reader && !it.is_spare());
        kept.map(|it| it.member).collect::<BTreeSet<_>>().len() < 2
    };
    match (context.record.voters().count(), context.chart) {
        (1, _) => finding(false, "OneVoter", "Only one member holds its writes.".into()),
        (voters @ 2.., _) => {
            finding(true, "Majority", format!("Each write is on {} of {voters} voters.", voters / 2 + 1))
        }
        (_, None) => finding(false, "Unknown", "No member says where the replicas are.".into()),
        (_, Some(chart)) => match chart.shards.iter().find(is_lone) {
            Some(shard) => finding(false, "OneReplica", format!("Only one member holds {}.", shard.id)),
            None => finding(
                true,
                "Replicated",
                "Each shard is on several members. A write goes to those replicas that are active, \
                 which may be one."
                    .into(),
            ),
        },
    }
}

/// Says whether only a user can help.
fn describe(cluster: &str, context: &Context, troubles: &mut Vec<Trouble>) -> bool {
    let (outage, is_lost) = outage(cluster, context).unzip();
    troubles.extend(outage.and_then(fault));
    troubles.extend(
        platform_actions::members(context.view)
            .iter()
            .filter_map(|it| trouble(cluster, context, *it)),
    );
    troubles.extend(work(cluster, context));
    troubles.extend(context.chart.and_then(loose_end).filter(|_| is_lost.is_none()));
    let (waiting, is_stuck) = waiting(cluster, context).unzip();
    troubles.extend(waiting.and_then(progress));
    if !context.is_ensemble() && context.fleet.startup_config.ensemble.is_none() {
        troubles.extend(progress("Waiting for its ensemble.".into()));
    }
    if troubles.is_empty() {
        troubles.extend(crate::primary::progress::unconfirmed(cluster, context).or_else(|| {
            match context.chart {
                _ if context.record.restored.is_some() && !context.record.bootstrapped => {
                    progress("Restoring the collections.".into())
                }
                Some(_) if context.fleet.rebalances => {
                    progress("Spreading the replicas evenly.".into())
                }
                Some(_) if context.record.stage == Stage::Serving { step: None } => None,
                _ => progress("Reading the state of the cluster.".into()),
            }
        }));
    }
    let steward = context.fleet.coordinator.and_then(|it| context.observation(it));
    let cannot_restore = !context.record.bootstrapped
        && context.record.restored.is_some()
        && steward
            .is_some_and(|seen| seen.problem.is_some() && has_tried_the_spec(context.view, seen));
    is_lost == Some(true) || is_stuck == Some(true) || cannot_restore
}

/// What is out of service, and whether that is for good.
fn outage(cluster: &str, context: &Context) -> Option<(String, bool)> {
    if context.is_ensemble() {
        let voters: Vec<_> = context.record.voters().map(|(member, _)| member).collect();
        let kept = voters.iter().filter(|it| !context.fleet.wiped.contains(it));
        let is_lost =
            kept.clone().count() <= voters.len() / 2 && context.fleet.bootstrap_disks.is_empty();
        let way_out = match kept.min() {
            Some(from) => format!(
                "\"quorate recover {cluster} --from {} --accept-data-loss\" continues from what is \
                 left, and gives up any newer writes.",
                from.name(cluster)
            ),
            None => "no member has data, and only a new cluster can serve again.".to_owned(),
        };
        let message = format!(
            "No leader: too many disks are lost to be sure of every write. If the lost volumes \
             still exist, put them back. Otherwise {way_out}"
        );
        return (is_lost && context.record.bootstrapped && context.leader().is_none())
            .then_some((message, true));
    }
    let quorate_api::Kind::Shards { advice, .. } = context.view.goal.kind else { return None };
    let is_up = |it: &quorate_protocol::Replica| {
        it.state == ReplicaState::Active
            && !it.is_behind
            && it.role != ReplicaRole::Reader
            && it.member.is_none_or(|it| !context.is_down(it))
    };
    // This wait does not end by itself, so it is told during a start too.
    let stale =
        leaderless(context.chart?).find_map(|it| only_stale_replicas(cluster, context, it, advice));
    if stale.is_some() {
        return stale;
    }
    let chart = context.chart.filter(|_| context.record.stage == Stage::Serving { step: None })?;
    let mut offline = chart.shards.iter().filter(|shard| !shard.replicas.iter().any(is_up));
    let shard = offline.next()?;
    let holders: BTreeSet<_> = shard.replicas.iter().filter_map(|it| it.member).collect();
    let is_lost = !holders.is_empty() && holders.iter().all(|it| context.fleet.wiped.contains(it));
    let more = if offline.next().is_some() { " Other shards have none either." } else { "" };
    if holders.is_empty() && !shard.replicas.is_empty() {
        let message = format!(
            "{} has no active replica: all are on nodes that are not members. If the \
             collection is another cluster's, give this one a path of its own in the ensemble. \
             Otherwise bring those nodes back.{more}",
            shard.id
        );
        return Some((message, true));
    }
    let next = match is_lost {
        true => "its data was lost with the disk of",
        false => "waiting for",
    };
    let cure = if is_lost {
        format!(
            " If that volume still exists, put it back. Otherwise restore a backup into a new cluster, or {}.",
            advice.refill_shard
        )
    } else {
        String::new()
    };
    let (id, holders) = (&shard.id, names(cluster, &holders));
    Some((format!("{id} has no active replica: {next} {holders}.{cure}{more}"), is_lost))
}

/// Explains a shard whose running replicas all lack writes, and says whether only a user can end that.
fn only_stale_replicas(
    cluster: &str,
    context: &Context,
    shard: &Shard,
    advice: &quorate_api::ShardAdvice,
) -> Option<(String, bool)> {
    let is_wiped = |member: &Ordinal| context.fleet.wiped.contains(member);
    let runs = |member: &Ordinal| context.is_live(*member) && !is_wiped(member);
    let holders = |is_behind: bool| -> BTreeSet<_> {
        let voters = shard.replicas.iter().filter(|replica| replica.role != ReplicaRole::Reader);
        let alike = voters.filter(|replica| replica.is_behind == is_behind);
        alike.filter_map(|replica| replica.member).collect()
    };
    let (stale, current) = (holders(true), holders(false));
    if !stale.iter().any(runs) || current.iter().any(runs) {
        return None;
    }
    let (id, holders) = (&shard.id, names(cluster, &current));
    let is_gone = current.iter().all(is_wiped);
    let can_force = would_force_a_leader(context.chart?, shard);
    let once_it_works = |advice| if can_force { advice } else { String::new() };
    let explanation = if current.is_empty() {
        let advice = once_it_works(format!(" To go on without them, {}.", advice.force_leader));
        format!("no replica has its newest writes.{advice}")
    } else if is_gone {
        format!(
            "its newest writes were only on the lost disk of {holders}. If that volume still \
             exists, put it back. To go on without those writes, {}.",
            advice.force_leader_after_disk_loss
        )
    } else {
        let advice = once_it_works(format!(
            " Only if those are gone for good, {}, which gives them up.",
            advice.force_leader
        ));
        format!("waiting for {holders}, because no other replica has its newest writes.{advice}")
    };
    Some((format!("{id} has no active replica: {explanation}"), is_gone))
}

/// Whether `FORCELEADER` would have an effect now. Solr does not remember one that came too early.
///
/// Solr refuses the request while it lists a dead server's replica as the leader, which it does until
/// another replica has loaded and begun an election. It ignores the request while the server of a
/// replica with the newest writes still counts as live.
fn would_force_a_leader(topology: &Topology, shard: &Shard) -> bool {
    let mut voters = shard.replicas.iter().filter(|replica| replica.role != ReplicaRole::Reader);
    voters.all(|replica| {
        let is_live = replica.member.is_some_and(|member| topology.live.contains(&member));
        if is_live { replica.is_behind } else { replica.role != ReplicaRole::Leader }
    })
}

/// What keeps one member from being ready.
pub(crate) fn trouble(cluster: &str, context: &Context, member: Ordinal) -> Option<Trouble> {
    let name = member.name(cluster);
    let seen = context.view.observations.get(&member);
    if let Some(trouble) = seen.and_then(|seen| will_not_start(cluster, seen)) {
        return Some(trouble);
    }
    if let Some(absence) = context.fleet.disruptions.get(&member) {
        let problem = seen.filter(|_| context.is_live(member)).and_then(|it| it.problem.as_ref());
        let back = match problem {
            Some(problem) => format!("and it has a problem: {}", problem.trim_end_matches('.')),
            None => "and waiting until all that it holds is active".to_owned(),
        };
        return progress(match (&absence.action, absence.phase) {
            (measure, DisruptionPhase::Preparing) if context.empties(measure) => {
                format!("{name} stays until its replicas are elsewhere.")
            }
            (_, DisruptionPhase::Preparing) => {
                format!("{name} stays until each of its shards has another active replica.")
            }
            (_, DisruptionPhase::Draining) => {
                format!("{name} gets no new clients, and is about to stop.")
            }
            (UpdateAction::Remove, _) => format!("Removing {name}."),
            (UpdateAction::Rebuild, _) => {
                format!("Rebuilding {name}: its volume is being replaced.")
            }
            (UpdateAction::Replace(_), _) => format!("Replacing {name}, {back}."),
            _ => format!("Restarting {name}, {back}."),
        });
    }
    let seat = context.record.members.get(&member);
    let is_new = seat.is_none_or(|seat| context.is_ensemble() && seat.vote == Vote::None)
        || context.record.stage != Stage::Serving { step: None }
        || context.fleet.rebalances
            && context.chart.is_some_and(|it| held_by(it, member).next().is_none());
    let step = |what: &str| if is_new { progress } else { fault }(format!("{name} {what}."));
    let Some(seen) = seen else {
        return step(if is_new { "has not started yet" } else { "does not answer" });
    };
    match &seen.problem {
        Some(problem) => fault(format!("{name} has a problem: {}.", problem.trim_end_matches('.'))),
        _ if !context.is_ensemble() && context.fleet.startup_config.ensemble.is_none() => None,
        _ if seen.server != Server::Running => step("is starting its server"),
        _ if !context.is_live(member) && context.is_ensemble() => step("has not joined a majority"),
        _ if !context.is_live(member) => step("is not connected to its ensemble"),
        _ if context.is_ensemble() && seat.is_some_and(|it| it.vote == Vote::None) => {
            step("is about to get its vote")
        }
        _ if !seen.ready && context.record.bootstrapped => {
            progress(format!("{name} is about to take clients."))
        }
        _ => behind(&name, context, context.chart?, member),
    }
}

/// A replica that a user has just made is down too, for a moment, so this is no fault.
fn behind(name: &str, context: &Context, chart: &Topology, member: Ordinal) -> Option<Trouble> {
    let is_behind = |shard: &&Shard| {
        shard
            .replicas
            .iter()
            .any(|it| it.member == Some(member) && it.state != ReplicaState::Active)
    };
    match chart.shards.iter().find(is_behind) {
        Some(shard) => {
            progress(format!("The replica of {} on {name} is not active yet.", shard.id))
        }
        None if context.post(member)?.healthy && leaderless(chart).next().is_some() => None,
        None if !context.is_whole(member) => progress(format!("{name} is catching up.")),
        None => None,
    }
}

/// A shard that is not as it will be, though all of its replicas may be active.
fn loose_end(chart: &Topology) -> Option<Trouble> {
    if let Some(shard) = leaderless(chart).next() {
        return progress(format!("{} is electing a leader.", shard.id));
    }
    let is_own = |it: &quorate_protocol::Replica| !it.is_spare() && it.role != ReplicaRole::Reader;
    let has_both =
        |it: &&Shard| it.replicas.iter().any(|it| it.is_spare()) && it.replicas.iter().any(is_own);
    progress(format!("{} has a spare replica for now.", chart.shards.iter().find(has_both)?.id))
}

/// What the steward is doing.
fn work(cluster: &str, context: &Context) -> Vec<Trouble> {
    let each = context.fleet.tasks.iter().map(|(key, chore)| {
        let what = match chore {
            CoordinatorTask::Copy { shard, to, .. } => {
                format!("Copying {shard} to {}", to.name(cluster))
            }
            CoordinatorTask::Drop { replica, .. } => format!("Deleting the replica {replica}"),
            CoordinatorTask::AddVoter(member) => format!("Giving {} a vote", member.name(cluster)),
            CoordinatorTask::RemoveVoter(member) => {
                format!("Taking the vote from {}", member.name(cluster))
            }
        };
        match context.chart.and_then(|chart| chart.failures.get(key)) {
            Some(words) => progress(format!("{what} fails, and is tried again: {words}.")),
            None => progress(format!("{what}.")),
        }
    });
    let setback = context.fleet.copy_failures.as_ref().map(|(_, words)| {
        progress(format!("The last copy of a replica failed, and is tried again: {words}."))
    });
    each.chain(setback).flatten().collect()
}

/// Who is still to be done, why the next one waits, and whether that is for a user to end.
fn waiting(cluster: &str, context: &Context) -> Option<(String, bool)> {
    let now = &context.record.rollout;
    let mut due = choice::order(context);
    due.retain(|member| !context.is_absent(*member) && context.due(*member).is_some());
    let Some((next, measure)) = due.first().and_then(|it| Some((*it, context.due(*it)?))) else {
        let is_untried = now.settings != context.view.goal.settings
            && now.canary.as_ref().is_none_or(|it| it.refusal.is_none());
        return is_untried
            .then(|| ("The new settings are tried on one member first.".to_owned(), false));
    };
    let (name, nobody) = (next.name(cluster), BTreeSet::new());
    let hold = choice::hold_turn(context, next, &measure, &nobody)
        .or_else(|| choice::hold_stop(context, context.chart?, next, &measure, &nobody));
    let is_alone = context.chart.is_some_and(|chart| !choice::has_company(context, chart, next));
    let why = match &hold {
        _ if context.is_backing_up() => " Nothing is taken away while a backup runs.".to_owned(),
        Some(Hold::OnlyReplica(shard) | Hold::Holds(shard)) if is_alone => {
            let stop = if context.view.goal.self_managed.ephemeral {
                ""
            } else {
                ", or stop and start the cluster"
            };
            format!(
                " {name} holds the only replica of {shard}, and no other member could take a copy. \
                 Add a member{stop}."
            )
        }
        _ if disruptions::awaits_trial(context, next, &measure) => {
            " The new settings are tried on one member first.".to_owned()
        }
        Some(Hold::Members(away)) => {
            format!(" No more may be unavailable at once: waiting for {}.", names(cluster, away))
        }
        Some(Hold::Leader) => format!(" {name} leads, and goes last."),
        Some(Hold::Majority) => format!(" Without {name} the others would be no majority."),
        Some(Hold::Replicas(shard)) => {
            format!(" {name} waits until more replicas of {shard} are active.")
        }
        _ => String::new(),
    };
    let is_stuck = is_alone && hold.is_some_and(|it| it.is_curable());
    Some((format!("Still to do: {}.{why}", some_names(cluster, &due)), is_stuck))
}

fn some_names(cluster: &str, members: &[Ordinal]) -> String {
    match members {
        [first, rest @ ..] if rest.len() > 8 => {
            format!("{} and {} more", first.name(cluster), rest.len())
        }
        _ => names(cluster, members),
    }
}

/// How a recovery of an ensemble stands.
pub(crate) fn recovery(
    cluster: &str,
    context: &Context,
    from: Ordinal,
    report: &ClusterReport,
) -> (OperationPhase, String) {
    let name = from.name(cluster);
    let why = match (
        context.view.accepted_member(),
        context.leader(),
        membership::founders(context, from),
    ) {
        (Some(_), Some(leader), _) if report.available => {
            let message = format!("{} had the newest data, and leads.", leader.name(cluster));
            return (OperationPhase::Succeeded, message);
        }
        _ if context.view.request.is_some_and(|it| it.cancelled) => {
            return (OperationPhase::Cancelled, "It is no longer followed.".to_owned());
        }
        (Some(_), ..) | (.., Ok(_)) => return (OperationPhase::Running, report.message.clone()),
        (.., Err(Unrecoverable::NotNeeded)) => {
            "A majority has its data, so there is nothing to recover from.".to_owned()
        }
        (.., Err(Unrecoverable::NoData)) => {
            format!("{name} has no data, or does not answer. Name another member.")
        }
        (.., Err(Unrecoverable::TooFew)) => {
            "Too few members run to make a majority. Bring the others back with their volumes. \
             One whose volume is already destroyed has to run too, on a new and empty one."
                .to_owned()
        }
    };
    (OperationPhase::Failed, why)
}
