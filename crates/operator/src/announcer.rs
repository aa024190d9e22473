//! Writes a cluster's events, in order and off the failover path.

use std::collections::BTreeSet;

use jiff::Timestamp;
use quorate_api::{
    ClusterStatus, Condition, DatabaseCluster, DatabaseOperation, EngineProfile, Event, EventType,
    LogTraits, MemberStatus, OperationPhase, Ordinal, Phase,
};
use quorate_planner::{EventDraft, events, size_warning};
use quorate_protocol::Warning;
use tokio::sync::mpsc;

use crate::Obstacle;
use crate::dispatch::Context;
use crate::link::Observations;

#[derive(Clone)]
pub(crate) struct Announcer(mpsc::UnboundedSender<Event>);

impl Announcer {
    pub fn start(context: &Context, cluster: &DatabaseCluster) -> Self {
        let (store, rush) = (context.store.clone(), context.rush.clone());
        let cluster = Box::new(DatabaseCluster { status: None, ..cluster.clone() });
        let (sender, mut events) = mpsc::unbounded_channel::<Event>();
        tokio::spawn(async move {
            while let Some(event) = events.recv().await {
                let name = &cluster.metadata.name;
                let Event { reason, message, .. } = &event;
                match event.kind {
                    EventType::Normal => tracing::info!(cluster = name, reason, "{message}"),
                    EventType::Warning => tracing::warn!(cluster = name, reason, "{message}"),
                }
                rush.give_way().await;
                if let Err(error) = store.add_event(&cluster, &event).await {
                    tracing::warn!(cluster = name, %error, "cannot store an event");
                }
            }
        });
        Self(sender)
    }

    /// Announces what lies between two stored statuses.
    pub fn changed(
        &self,
        cluster: &str,
        profile: Option<&EngineProfile>,
        old: Option<&ClusterStatus>,
        new: &ClusterStatus,
        problems: &[Obstacle],
    ) {
        let log = profile.map_or(LogTraits::NUMBERED, |profile| profile.log);
        let old_record = old.and_then(|old| old.record.as_ref());
        let record = new.record.as_ref().filter(|record| Some(*record) != old_record);
        let of_record =
            record.into_iter().flat_map(|record| events(cluster, log, old_record, record));
        let said = |problem: &str| old.is_some_and(|old| old.message.contains(problem));
        let of_platform = problems.iter().filter_map(|problem| match problem {
            Obstacle::Blocked(text) | Obstacle::Failed(text) if !said(text) => Some(EventDraft {
                kind: EventType::Warning,
                reason: "Obstructed",
                message: text.clone(),
            }),
            _ => None,
        });
        let mut events: Vec<_> = of_record.chain(of_platform).collect();
        // A stall's cause has just been told, if anything has.
        let warned = events.iter().any(|notice| notice.kind == EventType::Warning);
        events.extend(health(old, new).filter(|notice| !warned || notice.reason != "Stalled"));
        events.extend(profile.and_then(|profile| poor_size(profile, old, new)));
        let has_durability = profile.is_some_and(|profile| !profile.kind.is_self_managed());
        events.extend(lowered_durability(old, new).filter(|_| has_durability));
        events.extend(superseded(old, new));
        let warnings =
            [Condition::VOLUME_FILLING, Condition::ARCHIVE_STALLED, Condition::SHARD_OFFLINE];
        events.extend(warnings.into_iter().filter_map(|it| came_true(it, old, new)));
        events.into_iter().for_each(|notice| self.say(notice));
    }

    /// Announces the end of an operation whose status was just stored.
    pub fn operation(&self, operation: &DatabaseOperation) {
        let Some(status) = &operation.status else { return };
        let (kind, reason) = match status.phase {
            OperationPhase::Succeeded => (EventType::Normal, "OperationSucceeded"),
            OperationPhase::Cancelled => (EventType::Normal, "OperationCancelled"),
            OperationPhase::Failed => (EventType::Warning, "OperationFailed"),
            OperationPhase::Pending | OperationPhase::Running => return,
        };
        let message = format!("{}: {}", operation.metadata.name, status.message);
        self.say(EventDraft { kind, reason, message });
    }

    pub fn say(&self, EventDraft { kind, reason, message }: EventDraft) {
        self.record(kind, reason, message);
    }

    fn record(&self, kind: EventType, reason: &str, message: String) {
        let event = Event { time: Timestamp::now(), kind, reason: reason.to_owned(), message };
        // The task ends only when this sender is dropped.
        self.0.send(event).ok();
    }
}

/// The agents' warnings that are recorded as events already. Each stays in its agent's
/// observations for a while, and is forgotten here once that agent reports without it.
#[derive(Default)]
pub(crate) struct RecordedWarnings(BTreeSet<(Ordinal, Warning)>);

impl RecordedWarnings {
    /// Records those in the observations that are new.
    pub fn add(&mut self, announcer: &Announcer, cluster: &str, observations: &Observations) {
        self.0.retain(|(member, warning)| {
            observations.get(member).is_none_or(|seen| seen.warnings.contains(warning))
        });
        for (member, seen) in observations {
            for warning in &seen.warnings {
                if self.0.insert((*member, warning.clone())) {
                    let message = format!("{}: {}", member.name(cluster), warning.message);
                    announcer.record(EventType::Warning, &warning.reason, message);
                }
            }
        }
    }
}

fn superseded(old: Option<&ClusterStatus>, new: &ClusterStatus) -> Vec<EventDraft> {
    let known = || old.iter().flat_map(|old| &old.members).map(|it| (&it.name, it.superseded_at));
    let fresh = new.members.iter().filter(|it| {
        it.superseded_at.is_some() && known().all(|was| was != (&it.name, it.superseded_at))
    });
    let notice = |member: &MemberStatus| EventDraft {
        kind: EventType::Warning,
        reason: "DataSuperseded",
        message: format!(
            "{} takes a full copy, because the group does not trust its data. That is kept in the \
             folder \"superseded\" on its volume.",
            member.name
        ),
    };
    fresh.map(notice).collect()
}

fn poor_size(
    profile: &EngineProfile,
    old: Option<&ClusterStatus>,
    new: &ClusterStatus,
) -> Option<EventDraft> {
    let size = |status: &ClusterStatus| Some(status.accepted_spec.as_ref()?.members);
    let members = size(new).filter(|members| old.and_then(size) != Some(*members))?;
    let message = size_warning(profile.kind, members.into())?;
    Some(EventDraft { kind: EventType::Warning, reason: "EvenMembers", message })
}

fn lowered_durability(old: Option<&ClusterStatus>, new: &ClusterStatus) -> Option<EventDraft> {
    let message =
        new.accepted_spec.as_ref()?.implied_loss_of_durability(old?.accepted_spec.as_ref()?)?;
    Some(EventDraft { kind: EventType::Warning, reason: "DurabilityLowered", message })
}

fn came_true(
    reason: &'static str,
    old: Option<&ClusterStatus>,
    new: &ClusterStatus,
) -> Option<EventDraft> {
    let message = new.conditions.iter().find(|it| it.kind == reason)?.message.clone();
    let is_news = new.is(reason) && old.is_none_or(|old| !old.is(reason));
    is_news.then_some(EventDraft { kind: EventType::Warning, reason, message })
}

fn health(old: Option<&ClusterStatus>, new: &ClusterStatus) -> Option<EventDraft> {
    let became = |phase| new.phase == phase && old.is_none_or(|old| old.phase != phase);
    let stalled = new.is(Condition::STALLED) && old.is_none_or(|old| !old.is(Condition::STALLED));
    let (kind, reason, message) = match () {
        () if stalled => (EventType::Warning, "Stalled", new.message.as_str()),
        () if became(Phase::Unavailable) => (EventType::Warning, "Unavailable", &*new.message),
        () if became(Phase::Ready) => (EventType::Normal, "Ready", "Every member is ready."),
        () if became(Phase::Stopped) => (EventType::Normal, "Stopped", &*new.message),
        () => return None,
    };
    Some(EventDraft { kind, reason, message: message.to_owned() })
}

#[cfg(test)]
mod tests {
    use quorate_api::{ClusterSpec, Durability};

    use super::*;

    #[test]
    fn a_scale_in_that_lowers_durability_is_announced() {
        let status = |(members, durability)| ClusterStatus {
            accepted_spec: Some(ClusterSpec { members, durability, ..ClusterSpec::default() }),
            ..ClusterStatus::default()
        };
        let warns = |old, new| lowered_durability(Some(&status(old)), &status(new)).is_some();
        let (required, preferred) = (Some(Durability::Required), Some(Durability::Preferred));
        assert!(warns((3, None), (2, None)) && warns((5, None), (1, None)));
        assert!(warns((2, required), (2, None)));
        assert!(!warns((5, None), (3, None)) && !warns((2, None), (2, None)));
        assert!(!warns((3, required), (2, required)) && !warns((3, None), (2, preferred)));
    }
}
