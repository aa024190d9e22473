//! A cluster's health in words. Nothing here moves with the load, so a steady cluster is quiet.

use std::collections::BTreeMap;
use std::time::Duration;

use quorate_api::{
    Cause, DesiredState, MemberRole, Ordinal, Phase, Record, Stage, Step, UpdateAction, Vote,
};
use quorate_protocol::{Activity, Contact, Observation, ReplicationFailure, Server};

use crate::shared::facts::{Facts, cannot_start};
use crate::shared::wait::{last_resort, names};
use crate::{
    View, Wait, group, keys, primary::progress, primary::roles, replicated::voters, self_managed,
    shared::platform_actions,
};

/// A failover that takes longer is no longer in progress: it is waiting for something.
const FAILOVER_TIME: Duration = Duration::from_secs(5);

/// The same for members that start after they were stopped on purpose.
const START_TIME: Duration = Duration::from_secs(120);

/// A cluster's health.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterReport {
    /// The state in one word.
    pub phase: Phase,
    /// What it waits for, and what the user can do.
    pub message: String,
    /// Whether the primary takes writes.
    pub available: bool,
    /// Which shard takes none, though others may.
    pub offline: Option<String>,
    /// Whether a majority of voters holds every acknowledged write.
    pub durable: ConditionState,
    /// Whether one primary takes writes, every other member follows it, and nothing is left to do.
    pub settled: bool,
    /// Whether a member or the choice of a primary needs a user's help.
    pub stuck: bool,
    /// Why the goal's settings are not in effect. That too needs a user, but it blocks nothing else.
    pub refusal: Option<String>,
    /// Whether a quarantine lasts until a user decides.
    pub undecided: bool,
    /// A reminder of members whose data may differ from the others'.
    pub differing: Option<String>,
    /// A warning of volumes that are nearly full.
    pub filling: Option<String>,
    /// A warning that the servers' certificate ends.
    pub expiry: Option<String>,
    /// A warning of a number of members that is a poor choice.
    pub size_warning: Option<String>,
    /// The members that still have the agent of an earlier protocol, and how they get a new one.
    pub old_agents: Option<String>,
    /// Each member that is to run.
    pub members: BTreeMap<Ordinal, MemberReport>,
}

/// A yes or no, with its reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionState {
    /// Yes or no.
    pub holds: bool,
    /// Why, in one word.
    pub reason: &'static str,
    /// Why, for people.
    pub message: String,
}

/// A member's health.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberReport {
    /// Its role.
    pub role: MemberRole,
    /// Whether clients may be sent to it.
    pub ready: bool,
    /// Whether it has transactions that the primary lacks.
    pub quarantined: bool,
    /// Whether it kept changes that the others lack.
    pub differs: bool,
    /// Whether a setting waits for a restart.
    pub pending_restart: bool,
}

/// Something that keeps a cluster from being ready.
pub(crate) struct Trouble {
    pub message: String,
    /// Whether it is a fault, rather than a step on the way to the spec.
    pub fault: bool,
}

pub(crate) fn fault(message: String) -> Option<Trouble> {
    Some(Trouble { message, fault: true })
}

pub(crate) fn progress(message: String) -> Option<Trouble> {
    Some(Trouble { message, fault: false })
}

pub(crate) fn refused(settings: &str) -> Option<Trouble> {
    fault(format!("{settings} Correct spec.parameters, or take the change back."))
}

/// One that is about to be replaced or removed has its cure on the way.
pub(crate) fn has_stuck_member(view: &View) -> bool {
    view.observations.values().any(|seen| {
        has_tried_the_spec(view, seen)
            && cannot_start(seen)
            && view.goal.members.contains(&seen.member)
            && view.outdated_instance(seen.member).is_none()
    })
}

/// Describes a view, given what [`crate::plan`] waits for in it.
pub fn report(cluster: &str, view: &View, wait: Option<&Wait>) -> ClusterReport {
    if view.goal.kind.is_self_managed() {
        return self_managed::report(cluster, view, wait);
    }
    let facts = Facts::of(view);
    let led = facts.as_ref().filter(|facts| facts.record.primary().is_some());
    let members = platform_actions::members(view);
    let mut troubles = troubles(cluster, view, led, wait);
    let settled = led.is_some() && troubles.is_empty();
    let refusal = led.and_then(|facts| progress::refusal(cluster, facts));
    troubles.extend(refusal.as_deref().and_then(refused));
    let routes = roles::routes(view);
    let available = routes.primary.is_some() && led.is_some_and(takes_writes);
    let member = |member: Ordinal| {
        let seen = facts.as_ref().and_then(|facts| facts.observation(member));
        let seat = view.record.and_then(|record| record.members.get(&member));
        let (role, ready) = match routes.primary {
            Some(primary) if primary == member => (MemberRole::Primary, available),
            _ if routes.replicas.contains(&member) => {
                (MemberRole::Replica, seen.is_some_and(|seen| seen.ready))
            }
            _ => (MemberRole::None, false),
        };
        let quarantined =
            seat.is_some_and(|seat| matches!(seat.desired_state, DesiredState::Quarantine { .. }));
        let pending_restart = led.is_some_and(|facts| progress::awaits_restart(facts, member));
        let differs = facts.as_ref().is_some_and(|facts| facts.may_differ(member));
        (member, MemberReport { role, ready, quarantined, differs, pending_restart })
    };
    let stuck =
        !view.goal.stopped && (has_stuck_member(view) || wait.is_some_and(Wait::needs_user));
    let phase = phase(view, led.is_some(), available, &troubles);
    let mut messages: Vec<_> = troubles.into_iter().map(|trouble| trouble.message).collect();
    messages.retain(|message| !message.is_empty());
    ClusterReport {
        phase,
        message: messages.join(" "),
        available,
        offline: None,
        durable: durable(view.record),
        settled,
        stuck,
        refusal,
        undecided: led.is_some_and(|facts| {
            let mut each =
                facts.quarantined().filter_map(|it| progress::quarantine(cluster, facts, it));
            each.any(|(_, needs_user)| needs_user)
        }),
        differing: facts.as_ref().and_then(|facts| {
            progress::differing(cluster, facts).or_else(|| group::superseded(cluster, facts))
        }),
        expiry: keys::warning(view),
        filling: progress::filling(cluster, view),
        size_warning: group::size_warning(view.goal.kind, view.goal.members.len()),
        old_agents: crate::shared::agents::warning(cluster, view),
        members: members.into_iter().map(member).collect(),
    }
}

/// An assignment has the spec's generation a moment before the record has the spec's settings.
pub(crate) fn has_tried_the_spec(view: &View, seen: &Observation) -> bool {
    let settings = |record: &Record| record.rollout.settings_of(seen.member).clone();
    seen.generation.is_none_or(|tried| tried == view.goal.generation)
        && seen
            .record
            .as_ref()
            .is_none_or(|tried| Some(settings(tried)) == view.record.map(settings))
}

fn troubles(cluster: &str, view: &View, led: Option<&Facts>, wait: Option<&Wait>) -> Vec<Trouble> {
    let schema_change = led.and_then(|facts| group::schema_change(cluster, facts));
    if view.goal.stopped {
        let stopped = platform_actions::platform_actions(view).stopped;
        let ending = "Ending writes before the members stop.".to_owned();
        return progress(ending).filter(|_| !stopped).into_iter().chain(schema_change).collect();
    }
    let mut troubles = Vec::from_iter(schema_change);
    troubles.extend(wait.and_then(|wait| fault(explain(cluster, view, wait))));
    troubles.extend(led.and_then(|facts| leadership(cluster, facts)));
    troubles.extend(platform_actions::members(view).iter().filter_map(|member| match led {
        Some(facts) => trouble(cluster, facts, *member),
        None => will_not_start(cluster, view.observations.get(member)?),
    }));
    let Some(facts) = led else { return troubles };
    if troubles.is_empty() {
        troubles.extend(change(cluster, facts));
    }
    if facts.has_quarantine() && !view.goal.members.iter().eq(facts.record.members.keys()) {
        troubles.extend(progress("Scaling waits while a member is quarantined.".to_owned()));
    }
    troubles.extend(progress::rollout(cluster, facts));
    if troubles.is_empty() {
        troubles.extend(progress::unconfirmed(cluster, facts));
    }
    troubles
}

/// Whether the members were stopped on purpose, and have not had long to start again.
fn is_starting(view: &View) -> bool {
    let cause = Cause::Restart;
    let stages = [Stage::Fencing { cause }, Stage::Promoting { cause }];
    view.record.is_some_and(|record| stages.contains(&record.stage)) && view.stage_age < START_TIME
}

/// No wait is in vain that a new certificate would end.
fn waited(view: &View) -> Duration {
    if keys::bars_connections(view) { Duration::ZERO } else { view.stage_age }
}

/// Members that are merely starting are no reason to speak of giving up on them.
fn explain(cluster: &str, view: &View, wait: &Wait) -> String {
    let starts = |member| {
        view.observations.get(member).map_or(is_starting(view), |seen| seen.problem.is_none())
    };
    match wait {
        Wait::ForFencedVoters { missing, .. } | Wait::ForPositions(missing)
            if !missing.is_empty() && missing.iter().all(starts) =>
        {
            format!("Choosing a primary: waiting for {} to report.", names(cluster, missing))
        }
        Wait::ForRestore(member) if view.observations.get(member).is_some_and(cannot_start) => {
            String::new()
        }
        _ => wait.explain(cluster, waited(view)),
    }
}

fn takes_writes(facts: &Facts) -> bool {
    facts.is_serving() && !facts.is_starved() && primary_answers(facts)
}

/// One slow reading is no fault: the agent says when its server has been silent for too long.
fn answers(seen: &Observation) -> bool {
    seen.replication.position.is_some() || seen.problem.is_none()
}

fn primary_answers(facts: &Facts) -> bool {
    facts
        .record
        .primary()
        .and_then(|primary| facts.observation_in_epoch(primary))
        .is_some_and(answers)
}

fn phase(view: &View, led: bool, available: bool, troubles: &[Trouble]) -> Phase {
    if view.goal.stopped {
        return if troubles.is_empty() { Phase::Stopped } else { Phase::Updating };
    }
    let Some(record) = view.record else {
        let has_data = view.observations.values().any(|seen| seen.server != Server::Empty);
        return if has_data { Phase::Unavailable } else { Phase::Creating };
    };
    match &record.stage {
        _ if !record.bootstrapped => Phase::Creating,
        _ if is_starting(view) => Phase::Updating,
        Stage::Fencing { cause } | Stage::Promoting { cause } if view.stage_age < FAILOVER_TIME => {
            let planned = matches!(cause, Cause::Switchover { .. });
            if planned { Phase::Updating } else { Phase::FailingOver }
        }
        Stage::Serving { step: Some(Step::Pause { .. }) } if led => Phase::Updating,
        _ if record.primary().is_some_and(|it| record.rollout.action_of(it).is_some())
            && troubles.iter().all(|trouble| !trouble.fault) =>
        {
            Phase::Updating
        }
        _ if !available => Phase::Unavailable,
        _ if troubles.iter().any(|trouble| trouble.fault) => Phase::Degraded,
        _ if troubles.is_empty() => Phase::Ready,
        _ => Phase::Updating,
    }
}

fn durable(record: Option<&Record>) -> ConditionState {
    let no = |reason, message: &str| ConditionState {
        holds: false,
        reason,
        message: message.to_owned(),
    };
    let Some(record) = record.filter(|record| record.bootstrapped) else {
        return no("Creating", "The cluster has not served yet.");
    };
    match (record.voters().count(), record.quorum.acks) {
        _ if !record.quorum.synchronous => no("Async", "Commits wait for no replica."),
        (1, _) => no("OneVoter", "Only the primary holds its writes."),
        (_, 0) => no("Alone", "Too few replicas follow, so the primary goes on without them."),
        (voters, acks) if acks < voters / 2 => {
            no("Changing", "The voters are changing, and commits wait for less than a majority.")
        }
        (voters, acks) if record.group.is_some() => ConditionState {
            holds: true,
            reason: "Group",
            message: format!(
                "Each commit is flushed on the writer and sent to at least {} of {voters} voters. \
                 A group does not have the promise that none is lost.",
                acks + 1
            ),
        },
        (voters, acks) => ConditionState {
            holds: true,
            reason: "Majority",
            message: format!("Each commit is on {} of {voters} voters.", acks + 1),
        },
    }
}

pub(crate) fn will_not_start(cluster: &str, seen: &Observation) -> Option<Trouble> {
    let problem = seen.problem.as_ref().filter(|_| cannot_start(seen))?;
    let problem = problem.trim_end_matches('.');
    let name = seen.member.name(cluster);
    let restores = |it: &Record| {
        it.restored.is_some()
            && it.self_managed.is_none()
            && matches!(it.stage, Stage::Creating { .. })
    };
    fault(match seen.record.as_ref().is_some_and(restores) {
        true => format!("{name} cannot restore the data: {problem}."),
        false => format!("The server of {name} will not start: {problem}."),
    })
}

/// Why the chosen primary takes no writes.
fn leadership(cluster: &str, facts: &Facts) -> Option<Trouble> {
    let primary = facts.record.primary()?;
    let name = primary.name(cluster);
    let acks = facts.record.quorum.acks;
    let absent: Vec<_> = (facts.replicas().filter(|(_, seat)| seat.vote != Vote::None))
        .filter(|(member, seat)| !seat.vote.acknowledges() || !facts.is_receiving(*member))
        .map(|(member, _)| member)
        .collect();
    match facts.record.step() {
        _ if facts.is_disrupted(primary) && facts.record.voters().count() == 1 => None,
        _ if matches!(
            facts.record.rollout.action_of(primary),
            Some(UpdateAction::RestartAsPrimary(_))
        ) && !facts.is_starved() =>
        {
            None
        }
        Some(Step::Pause { to }) => progress(format!(
            "Writes pause while {} receives the last ones from {name}.",
            to.name(cluster)
        )),
        _ if !primary_answers(facts) => fault(unheard_primary(cluster, facts, primary)),
        // With W = 0 its word is older than the record.
        _ if facts.is_starved() && acks == 0 => progress(format!("{name} goes on alone.")),
        _ if facts.is_starved() && absent.is_empty() => fault(format!(
            "Writes are blocked: {name} needs {acks} of its replicas with it, and does not hear \
             from them. They are down, or the network between the members is."
        )),
        _ if facts.is_starved() => fault(format!(
            "Writes are blocked: {name} needs {acks} of its replicas with it, and is waiting for \
             {}.{}",
            names(cluster, &absent),
            last_resort(cluster, Some(primary), waited(facts.view))
        )),
        _ if !facts.is_serving() => progress(format!(
            "{name} applies what it has received, and takes writes once its quorum follows."
        )),
        _ => None,
    }
}

fn unheard_primary(cluster: &str, facts: &Facts, primary: Ordinal) -> String {
    if facts.record.group.is_some() {
        return group::unheard_writer(cluster, facts, primary);
    }
    let name = primary.name(cluster);
    let voters = || facts.replicas().filter(|(_, seat)| seat.vote == Vote::Counted).map(|(m, _)| m);
    let contact = |member| facts.observation_in_epoch(member).map(|seen| seen.replication.contact);
    if voters().any(|member| contact(member) == Some(Contact::Heard)) {
        return format!(
            "The primary {name} does not report, but a replica hears from it, so it stays."
        );
    }
    let silent = voters().filter(|member| contact(*member).is_none());
    let missing: Vec<_> = std::iter::once(primary).chain(silent).collect();
    format!(
        "The primary {name} does not answer, and replacing it takes {} other voters: waiting for \
         {}, which may hold acknowledged writes.{}",
        facts.record.read_quorum(),
        names(cluster, &missing),
        last_resort(
            cluster,
            voters().find(|member| contact(*member).is_some()),
            waited(facts.view)
        )
    )
}

/// What keeps one member from being a ready voter.
pub(crate) fn trouble(cluster: &str, facts: &Facts, member: Ordinal) -> Option<Trouble> {
    if let Some(context) = self_managed::Context::of(facts) {
        return self_managed::trouble(cluster, &context, member);
    }
    let name = member.name(cluster);
    let seat = facts.record.members.get(&member);
    let joining = seat.is_none_or(|seat| seat.vote == Vote::None) || facts.is_disrupted(member);
    let step = |message| Some(Trouble { message, fault: !joining });
    if let Some((message, _)) = progress::quarantine(cluster, facts, member) {
        return fault(message);
    }
    let is_primary = facts.record.primary() == Some(member);
    let seen = facts.view.observations.get(&member);
    let special = seen.and_then(|seen| will_not_start(cluster, seen));
    if let Some(trouble) = special.or_else(|| progress::turn(cluster, facts, member)) {
        return Some(trouble);
    }
    let Some(seen) = seen else {
        return match seat {
            _ if is_primary => None,
            Some(_) => fault(format!("{name} does not answer.")),
            None => progress(format!("Waiting for {name} to start.")),
        };
    };
    let because = (seen.problem.as_ref())
        .map_or(".".to_owned(), |problem| format!(": {}.", problem.trim_end_matches('.')));
    let Some(seat) = seat else { return progress(format!("{name} is joining.")) };
    if facts.record.group.is_some() {
        return group::trouble(&name, facts, seat, seen);
    }
    let role = |record: &Record| (record.epoch, roles::role(record, member));
    let attached = seen.record.as_ref().map(role) == Some(role(facts.record))
        && matches!(seen.replication.activity, Activity::Following { receiving: true, .. });
    let cut_off = matches!(seen.replication.contact, Contact::Refused | Contact::Silent);
    match (&seat.desired_state, seen.replication.failure) {
        _ if is_primary && seen.problem.is_some() => {
            fault(format!("{name} has a problem{because}"))
        }
        _ if is_primary => None,
        (DesiredState::Copy(order), ..) if order.rewind => {
            step(format!("{name} is being rewound{because}"))
        }
        (DesiredState::Copy(order), ..) => {
            step(format!("{name} is copying the data from {}{because}", order.donor.name(cluster)))
        }
        (DesiredState::Erase { .. }, ..) => {
            step(format!("{name} is making room for a copy{because}"))
        }
        _ if seen.server == Server::Empty => step(format!("{name} waits for its turn to copy.")),
        _ if seen.server == Server::Down => step(format!("The server of {name} is starting.")),
        _ if !answers(seen) => fault(format!("{name} has a problem{because}")),
        (DesiredState::Hold, ..) => {
            step(format!("{name} is being compared with the primary{because}"))
        }
        (.., Some(ReplicationFailure::ApplierFailed | ReplicationFailure::ApplierStuck)) => {
            fault(format!("{name} cannot apply what it receives{because}"))
        }
        _ if !attached && (seen.problem.is_some() || cut_off) => {
            fault(format!("{name} is not replicating from the primary{because}"))
        }
        _ if !attached => progress(format!("{name} is attaching to the primary.")),
        _ if !seen.ready => step(format!("{name} is catching up with the primary.")),
        _ if seat.vote != Vote::Counted => step(format!("{name} votes once it has caught up.")),
        _ => None,
    }
}

/// What is left to do when every member is well.
fn change(cluster: &str, facts: &Facts) -> Option<Trouble> {
    let goal = facts.view.goal;
    let leavers: Vec<_> =
        facts.record.members.keys().filter(|m| !goal.members.contains(m)).collect();
    let wanted = voters::quorum_for(goal, goal.members.len());
    match facts.record.step() {
        Some(Step::CatchUp { to }) => {
            progress(format!("{} catches up before it takes over.", to.name(cluster)))
        }
        _ if !leavers.is_empty() => progress(format!("Removing {}.", names(cluster, leavers))),
        None if facts.record.quorum == wanted && facts.record.bootstrapped => None,
        _ => progress("Waiting for the replicas to hold every write so far.".to_owned()),
    }
}
