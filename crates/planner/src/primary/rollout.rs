//! One rollout for every cause: members that are down first, then the replicas one at a time, then
//! a switchover, then the old primary.
//!
//! Who is due is read from the members each time, so a newer spec simply changes the answer.

use std::cmp::Reverse;

use quorate_api::{DesiredState, Durability, MemberUpdate, Ordinal, Record, UpdateAction, Vote};
use quorate_protocol::{Observation, Server, SettingsState};

use crate::shared::facts::{Facts, cannot_start};
use crate::{RequestedAction, keys, shared::canary};

/// What a member needs done, if anything.
pub(crate) fn due(facts: &Facts, member: Ordinal) -> Option<UpdateAction> {
    let rollout = &facts.record.rollout;
    if !facts.view.goal.members.contains(&member) {
        return None;
    }
    if rollout.rebuild.as_ref().is_some_and(|rebuild| rebuild.member == member) {
        return Some(UpdateAction::Rebuild);
    }
    if let Some(instance) = facts.view.outdated_instance(member) {
        return Some(UpdateAction::Replace(instance.clone()));
    }
    // A new operator restarts nothing unasked.
    let aged = facts.view.existing.get(&member).filter(|held| held.has_old_agent);
    if let Some(instance) = asked_restart(facts).and(aged).and_then(|held| held.instance.clone()) {
        return Some(UpdateAction::Replace(instance));
    }
    let seen = facts.observation(member).filter(|seen| seen.server == Server::Running)?;
    let asked = asked_restart(facts).is_some_and(|after| seen.started_under < after);
    // What one member has refused goes no further, but nothing holds up a trial of its cure.
    let harmless =
        *rollout.settings_of(member) != rollout.settings || canary::refuser(facts).is_none();
    let tuned =
        harmless && matches!(facts.settings_state(member), Some(SettingsState::NeedsRestart(_)));
    let comes_first = harmless
        && facts.record.primary() == Some(member)
        && matches!(facts.settings_state(member), Some(SettingsState::PrimaryFirst(_)));
    let after = facts.record.revision + 1;
    match comes_first {
        true => Some(UpdateAction::RestartAsPrimary(after)),
        false => (asked || tuned).then_some(UpdateAction::Restart(after)),
    }
}

/// Whether it is due to restart and to stay the primary.
pub(crate) fn leads_on(facts: &Facts, member: Ordinal) -> bool {
    matches!(due(facts, member), Some(UpdateAction::RestartAsPrimary(_)))
}

/// Whether no replica is due or away.
fn are_replicas_done(facts: &Facts) -> bool {
    let mut replicas =
        facts.view.goal.members.iter().filter(|it| facts.record.primary() != Some(**it));
    replicas.all(|replica| due(facts, *replica).is_none() && is_back(facts, *replica))
}

fn asked_restart(facts: &Facts) -> Option<u64> {
    let request = facts.view.accepted_member().and(facts.view.request)?;
    facts
        .record
        .rollout
        .restart_after
        .filter(|_| request.action == RequestedAction::Restart && !request.cancelled)
}

/// Whether the primary has nobody to hand over to, and none is on the way.
pub(crate) fn is_alone(facts: &Facts) -> bool {
    let mut others = facts.view.goal.members.iter().filter(|m| facts.record.primary() != Some(**m));
    facts.record.voters().count() == 1
        && others.all(|member| facts.view.observations.get(member).is_some_and(cannot_start))
}

/// Whether it has no server, and says why. A copy too may fail for its settings or its instance.
pub(crate) fn is_stranded(seen: &Observation) -> bool {
    seen.server != Server::Running && seen.problem.is_some()
}

/// Whether it does its work again, and has said how it stands to its settings.
pub(crate) fn is_back(facts: &Facts, member: Ordinal) -> bool {
    let works = match facts.record.primary() == Some(member) {
        true => facts.is_serving() && facts.confirmed_position(member).is_some(),
        false => {
            facts.has_caught_up(member) && facts.observation(member).is_some_and(|seen| seen.ready)
        }
    };
    works && facts.settings_state(member).is_some()
}

/// Whether taking it away takes nothing from the quorum.
pub(crate) fn is_idle(facts: &Facts, member: Ordinal) -> bool {
    let helps = facts.record.members.get(&member).is_some_and(|seat| {
        seat.vote.acknowledges()
            && matches!(seat.desired_state, DesiredState::Follow | DesiredState::Hold)
    });
    let broken = facts.observation(member).is_some_and(|seen| {
        cannot_start(seen) || seen.server == Server::Empty || seen.replication.failure.is_some()
    });
    facts.record.primary() != Some(member) && (!helps || broken)
}

/// Whether commits wait for as many replicas as the voters call for.
fn has_full_quorum(facts: &Facts) -> bool {
    facts.record.quorum.acks >= facts.record.voters().count() / 2
}

/// Whether the others can do without it.
fn can_be_spared(facts: &Facts, member: Ordinal) -> bool {
    if facts.record.primary() == Some(member) {
        return is_alone(facts) || leads_on(facts, member) && are_replicas_done(facts);
    }
    if is_idle(facts, member) {
        return true;
    }
    // Nobody can stand in for an only replica. The primary goes on alone, or else writes wait.
    if facts.record.voters().count() == 2 {
        let told = facts.record.primary().and_then(|it| facts.confirmed_position(it)).is_some();
        return told && (!needs_preparing(facts) || facts.record.rollout.update.is_none());
    }
    let others = facts.replicas().filter(|(other, seat)| {
        *other != member && seat.vote == Vote::Counted && is_back(facts, *other)
    });
    has_full_quorum(facts) && others.count() >= facts.record.quorum.acks
}

fn needs_preparing(facts: &Facts) -> bool {
    facts.record.voters().count() == 2
        && facts.record.quorum.acks > 0
        && facts.view.goal.durability != Durability::Required
}

/// Why a member that is due may not begin, whatever the others' health.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Halt {
    Certificate,
    Quarantine,
    Trial,
}

pub(crate) fn halt(facts: &Facts, member: Ordinal) -> Option<Halt> {
    let trial = facts.record.rollout.canary.as_ref().filter(|trial| trial.refusal.is_none());
    match () {
        () if keys::bars_connections(facts.view) && !is_idle(facts, member) => {
            Some(Halt::Certificate)
        }
        // It may be the cure for either of the others.
        () if due(facts, member) == Some(UpdateAction::Rebuild) => None,
        () if facts.has_quarantine() => Some(Halt::Quarantine),
        () if trial.is_some_and(|trial| trial.member != member) => Some(Halt::Trial),
        () => None,
    }
}

/// The members in the order that a rollout takes them. The successor is the last of the replicas.
pub(crate) fn order(facts: &Facts) -> Vec<Ordinal> {
    let mut members: Vec<_> = facts.view.goal.members.iter().copied().collect();
    members.sort_by_key(|&member| {
        (facts.record.primary() == Some(member), facts.is_receiving(member), Reverse(member))
    });
    members
}

pub(crate) fn begin_turn(facts: &Facts) -> Option<Record> {
    if !facts.is_steady() || facts.record.rollout.update.is_some() {
        return None;
    }
    let (member, mut measure) = order(facts).into_iter().find_map(|member| {
        let measure = due(facts, member)?;
        (halt(facts, member).is_none() && can_be_spared(facts, member)).then_some((member, measure))
    })?;
    let mut next = facts.next_revision();
    if needs_preparing(facts) && !is_idle(facts, member) && !leads_on(facts, member) {
        // Recorded first, like all that weakens the quorum.
        (next.quorum.acks, measure) = (0, UpdateAction::Prepare);
    }
    next.rollout.update = Some(MemberUpdate { member, action: measure });
    Some(next)
}

/// Ends the turn, or renews it if its member has become due again.
pub(crate) fn advance_turn(facts: &Facts) -> Option<Record> {
    let MemberUpdate { member, action: measure } =
        facts.record.rollout.update.clone().filter(|_| facts.is_steady())?;
    let is_rebuilt =
        measure == UpdateAction::Rebuild && due(facts, member) == Some(UpdateAction::Rebuild);
    let is_void = !facts.view.goal.members.contains(&member)
        || facts.record.primary() == Some(member)
            && !is_alone(facts)
            && !matches!(measure, UpdateAction::RestartAsPrimary(_))
        || measure == UpdateAction::Prepare && needs_preparing(facts)
        || facts.errant(member).is_some() && !is_rebuilt;
    let is_done = match &measure {
        UpdateAction::Prepare | UpdateAction::Rebuild | UpdateAction::Remove => true,
        UpdateAction::Restart(after) | UpdateAction::RestartAsPrimary(after) => {
            facts.observation(member).is_some_and(|it| it.started_under >= *after)
        }
        UpdateAction::Replace(old) => {
            facts.view.existing.get(&member).is_none_or(|held| held.instance.as_ref() != Some(old))
        }
    };
    // A rebuild is due until it is over, and a preparation is for what is due.
    let waits = |due: &Option<UpdateAction>| {
        due.as_ref() == Some(&measure) || due.is_some() && measure == UpdateAction::Prepare
    };
    let mut next = facts.next_revision();
    next.rollout.update = match due(facts, member) {
        _ if is_void => None,
        Some(UpdateAction::Restart(_) | UpdateAction::RestartAsPrimary(_)) if !is_done => {
            return None;
        }
        // One that has not come back is missed no more for being taken again.
        Some(again)
            if again != measure && (can_be_spared(facts, member) || is_away(facts, member)) =>
        {
            Some(MemberUpdate { member, action: again })
        }
        // Also if it is due again: while it has the turn, the quorum cannot be mended to spare it.
        again if is_done && is_back(facts, member) && !waits(&again) => None,
        _ => return None,
    };
    Some(next)
}

fn is_away(facts: &Facts, member: Ordinal) -> bool {
    facts.observation(member).is_none_or(|seen| seen.server != Server::Running)
}

/// Whether the primary is due and is the last, so that it is to hand over.
pub(crate) fn is_primarys_turn(facts: &Facts) -> bool {
    let Some(primary) = facts.record.primary() else { return false };
    let Some(measure) = due(facts, primary) else { return false };
    let is_last = are_replicas_done(facts) && !leads_on(facts, primary);
    facts.is_steady()
        && facts.record.rollout.update.is_none()
        && halt(facts, primary).is_none()
        && (is_last && has_full_quorum(facts) || measure == UpdateAction::Rebuild)
}
