//! The events that a change of a cluster's status stands for.

use quorate_api::{
    ClusterStatus, Condition, DatabaseCluster, EngineProfile, EventType, LogTraits, MemberStatus,
    Phase,
};

use crate::shared::events::{EventDraft, normal, warning};
use crate::{Obstacle, size_warning};

/// The events to record once `new` has replaced the status of `cluster`. `new_obstacles` are the
/// obstacles in `new` that the stored status did not have. `profile` is `None` for an unknown engine.
pub fn events(
    cluster: &DatabaseCluster,
    profile: Option<&EngineProfile>,
    new: &ClusterStatus,
    new_obstacles: &[Obstacle],
) -> Vec<EventDraft> {
    let old = cluster.status.as_ref();
    let mut events = Vec::new();
    if let Some(record) = new.record.as_ref().filter(|record| Some(*record) != cluster.record()) {
        let log = profile.map_or(LogTraits::NUMBERED, |profile| profile.log);
        events.extend(crate::events(&cluster.metadata.name, log, cluster.record(), record));
    }
    let faults = new_obstacles.iter().filter(|obstacle| obstacle.is_fault());
    events.extend(faults.map(|fault| warning("Obstructed", fault.to_string())));
    let has_warned = events.iter().any(|event| event.kind == EventType::Warning);
    events.extend(health(old, new, has_warned));
    if let Some(profile) = profile {
        events.extend(poor_size(profile, old, new));
        if !profile.kind.is_self_managed() {
            events.extend(lowered_durability(old, new));
        }
    }
    events.extend(new.members.iter().filter_map(|member| data_superseded(old, member)));
    for kind in [Condition::VOLUME_FILLING, Condition::ARCHIVE_STALLED, Condition::SHARD_OFFLINE] {
        let condition = new.conditions.iter().find(|condition| condition.kind == kind);
        let raised = condition.filter(|_| became_true(kind, old, new));
        events.extend(raised.map(|condition| warning(kind, condition.message.clone())));
    }
    events
}

fn became_true(condition: &str, old: Option<&ClusterStatus>, new: &ClusterStatus) -> bool {
    new.is(condition) && old.is_none_or(|old| !old.is(condition))
}

fn health(
    old: Option<&ClusterStatus>,
    new: &ClusterStatus,
    has_warned: bool,
) -> Option<EventDraft> {
    if became_true(Condition::STALLED, old, new) {
        // A warning about the same change has already given the cause of the stall.
        return (!has_warned).then(|| warning("Stalled", new.message.clone()));
    }
    if old.is_some_and(|old| old.phase == new.phase) {
        return None;
    }
    match new.phase {
        Phase::Unavailable => Some(warning("Unavailable", new.message.clone())),
        Phase::Ready => Some(normal("Ready", "Every member is ready.".to_owned())),
        Phase::Stopped => Some(normal("Stopped", new.message.clone())),
        _ => None,
    }
}

fn poor_size(
    profile: &EngineProfile,
    old: Option<&ClusterStatus>,
    new: &ClusterStatus,
) -> Option<EventDraft> {
    let size = |status: &ClusterStatus| Some(status.accepted_spec.as_ref()?.members);
    let new_size = size(new).filter(|members| old.and_then(size) != Some(*members))?;
    Some(warning("EvenMembers", size_warning(profile.kind, new_size.into())?))
}

fn lowered_durability(old: Option<&ClusterStatus>, new: &ClusterStatus) -> Option<EventDraft> {
    let (old, new) = (old?.accepted_spec.as_ref()?, new.accepted_spec.as_ref()?);
    Some(warning("DurabilityLowered", new.implied_loss_of_durability(old)?))
}

fn data_superseded(old: Option<&ClusterStatus>, member: &MemberStatus) -> Option<EventDraft> {
    let time = member.superseded_at?;
    let mut old_members = old.iter().flat_map(|old| &old.members);
    if old_members.any(|old| old.name == member.name && old.superseded_at == Some(time)) {
        return None;
    }
    let message = format!(
        "{} takes a full copy, because the group does not trust its data. That is kept in the \
         folder \"superseded\" on its volume.",
        member.name
    );
    Some(warning("DataSuperseded", message))
}
