//! The questions that decisions ask about members, each answered in one place.

use std::time::Duration;

use quorate_api::{DesiredState, History, MemberRecord, Ordinal, Record, Stage, Term, Vote};
use quorate_protocol::{Activity, Observation, Position, Server, SettingsState};

use crate::View;

/// A replica has caught up when it can apply its backlog in about this long.
const CAUGHT_UP: Duration = Duration::from_secs(1);

/// A view whose record is the newest that anybody is known to have.
pub(crate) struct Facts<'a> {
    pub view: &'a View<'a>,
    pub record: &'a Record,
}

impl<'a> Facts<'a> {
    pub fn of(view: &'a View<'a>) -> Option<Self> {
        let record = view.record?;
        let outranks = |other: &Record| other.stamp() >= record.stamp() && other != record;
        let mut stored = view.observations.values().filter_map(|seen| seen.record.as_ref());
        (!stored.any(outranks)).then_some(Self { view, record })
    }

    /// The record with its next revision, for a decision to change.
    pub fn next_revision(&self) -> Record {
        Record { revision: self.record.revision + 1, ..self.record.clone() }
    }

    /// What the member says, if it speaks for the disk in its seat.
    pub fn observation(&self, member: Ordinal) -> Option<&'a Observation> {
        let seat = self.record.members.get(&member)?;
        self.view.observations.get(&member).filter(|seen| seen.disk == seat.disk)
    }

    /// What it says, if it has stored this epoch.
    pub fn observation_in_epoch(&self, member: Ordinal) -> Option<&'a Observation> {
        let epoch = self.record.epoch;
        self.observation(member)
            .filter(|seen| seen.record.as_ref().is_some_and(|r| r.epoch == epoch))
    }

    /// What it says, if it has stored this very record.
    pub fn current_observation(&self, member: Ordinal) -> Option<&'a Observation> {
        let stamp = Some(self.record.stamp());
        self.observation(member).filter(|seen| seen.record.as_ref().map(Record::stamp) == stamp)
    }

    /// Its position, read after it reached its role under this very record.
    pub fn confirmed_position(&self, member: Ordinal) -> Option<&'a Position> {
        self.current_observation(member)
            .filter(|seen| seen.confirmed)?
            .replication
            .position
            .as_ref()
    }

    /// Its latest position in this epoch.
    pub fn position(&self, member: Ordinal) -> Option<&'a Position> {
        self.observation_in_epoch(member)?.replication.position.as_ref()
    }

    /// What the primary does, if it says.
    pub fn primary_activity(&self) -> Option<Activity> {
        Some(self.observation_in_epoch(self.record.primary()?)?.replication.activity)
    }

    pub fn is_serving(&self) -> bool {
        matches!(self.primary_activity(), Some(Activity::Leading { serving: true, .. }))
    }

    pub fn is_starved(&self) -> bool {
        matches!(self.primary_activity(), Some(Activity::Leading { starved: true, .. }))
    }

    /// The least that the primary holds, if it has reported in this epoch.
    pub fn primary_history(&self) -> Option<(&'a Term, History)> {
        let reign = self.record.term()?;
        Some((reign, reign.base.union(&self.position(reign.member)?.held())))
    }

    /// Every seat but the primary's.
    pub fn replicas(&self) -> impl Iterator<Item = (Ordinal, &'a MemberRecord)> + Clone + use<'a> {
        let primary = self.record.primary();
        let seats = self.record.members.iter().map(|(member, seat)| (*member, seat));
        seats.filter(move |(member, _)| Some(*member) != primary)
    }

    /// The replicas that acknowledge commits.
    pub fn acknowledgers(&self) -> impl Iterator<Item = (Ordinal, &'a MemberRecord)> + use<'a> {
        self.replicas().filter(|(_, seat)| seat.vote.acknowledges())
    }

    /// Whether it was told to follow, and is seen to receive from the primary.
    pub fn is_receiving(&self, member: Ordinal) -> bool {
        let follows = self
            .record
            .members
            .get(&member)
            .is_some_and(|seat| seat.desired_state == DesiredState::Follow);
        let activity = self.observation_in_epoch(member).map(|seen| seen.replication.activity);
        follows
            && self.position(member).is_some()
            && matches!(activity, Some(Activity::Following { receiving: true, .. }))
    }

    /// Whether commits could wait for it from now on without stalling.
    pub fn keeps_up(&self, member: Ordinal) -> bool {
        let (Some(position), Some((reign, primary))) =
            (self.confirmed_position(member), self.primary_history())
        else {
            return false;
        };
        let held = position.held();
        // A new primary writes its marker only once somebody can acknowledge it. A group has none.
        let needs_marker =
            !matches!(self.record.stage, Stage::Promoting { .. }) && self.record.group.is_none();
        self.is_receiving(member)
            && (!needs_marker || held.last_marker() == reign.epoch)
            && primary.without(&held).count() <= self.view.goal.log.tolerated_lag
    }

    /// Whether it also has next to nothing left to apply.
    pub fn has_caught_up(&self, member: Ordinal) -> bool {
        let activity = self.observation_in_epoch(member).map(|seen| seen.replication.activity);
        self.keeps_up(member)
            && matches!(activity, Some(Activity::Following { lag, .. }) if lag <= CAUGHT_UP)
    }

    /// Whether the primary has served, and no step is in progress.
    pub fn is_steady(&self) -> bool {
        self.record.bootstrapped && self.record.stage == Stage::Serving { step: None }
    }

    /// Whether a quarantine can be ended. A new primary may need that very member before it serves.
    pub fn can_resolve_quarantine(&self) -> bool {
        self.record.primary().is_some() && self.record.step().is_none()
    }

    /// How its server stands to the settings that the record gives it, if that was read since the
    /// last operation was taken up.
    pub fn settings_state(&self, member: Ordinal) -> Option<&'a SettingsState> {
        let (seen, ours) = (self.observation(member)?, self.record);
        let theirs = seen.record.as_ref()?;
        let current = theirs.rollout.settings_of(member) == ours.rollout.settings_of(member)
            && theirs.request == ours.request
            && theirs.self_managed.as_ref().map(|it| &it.startup_config)
                == ours.self_managed.as_ref().map(|it| &it.startup_config);
        (current && seen.settings != SettingsState::Unknown).then_some(&seen.settings)
    }

    /// The members that hold transactions which the primary lacks.
    pub fn quarantined(&self) -> impl Iterator<Item = Ordinal> + use<'a> {
        let apart = self
            .replicas()
            .filter(|(_, it)| matches!(it.desired_state, DesiredState::Quarantine { .. }));
        apart.map(|(member, _)| member)
    }

    /// What a quarantined member has and the primary lacks.
    pub fn errant(&self, member: Ordinal) -> Option<&'a History> {
        match &self.record.members.get(&member)?.desired_state {
            DesiredState::Quarantine { errant } => Some(errant),
            _ => None,
        }
    }

    /// The transactions that replicas have committed by themselves and that change no row. They
    /// say nothing about who holds a write, so every comparison of members leaves them out.
    pub fn harmless(&self) -> History {
        let reported = self.view.observations.values().map(|seen| &seen.harmless);
        reported.fold(History::default(), |all, some| all.union(some))
    }

    /// Whether rollouts and scaling wait, because a member's data is in question.
    pub fn has_quarantine(&self) -> bool {
        self.quarantined().next().is_some()
    }

    /// Whether it kept changes that the others lack, and so is the last choice to lead or to copy.
    pub fn may_differ(&self, member: Ordinal) -> bool {
        self.record.rollout.differing.contains_key(&member)
    }

    /// Whether it is being taken away, or is about to be.
    pub fn is_disrupted(&self, member: Ordinal) -> bool {
        let rollout = &self.record.rollout;
        rollout.action_of(member).is_some()
            || self
                .record
                .self_managed
                .as_ref()
                .is_some_and(|it| it.disruptions.contains_key(&member))
            || rollout.rebuild.as_ref().is_some_and(|rebuild| rebuild.member == member)
    }

    /// Whether nothing is known that keeps it from acknowledging within moments.
    pub fn may_acknowledge(&self, member: Ordinal, seat: &MemberRecord) -> bool {
        let runs = |seen: &Observation| seen.server == Server::Running;
        match seat.desired_state {
            DesiredState::Follow => self.view.observations.get(&member).is_none_or(runs),
            DesiredState::Hold => self.observation_in_epoch(member).is_some_and(runs),
            DesiredState::Copy(_)
            | DesiredState::Erase { .. }
            | DesiredState::Quarantine { .. } => false,
        }
    }

    /// Whether it could be handed the primary role.
    pub fn can_succeed(&self, member: Ordinal) -> bool {
        let counts =
            self.record.members.get(&member).is_some_and(|seat| seat.vote == Vote::Counted);
        counts
            && self.view.goal.may_lead(member)
            && !self.is_disrupted(member)
            && self.is_receiving(member)
            && self
                .observation_in_epoch(member)
                .is_some_and(|seen| seen.replication.failure.is_none() && !seen.has_quarantine_file)
    }

    /// Who takes over next, unless another has received more by then.
    pub fn successor(&self) -> Option<Ordinal> {
        let able = self.replicas().map(|(member, _)| member).filter(|m| self.can_succeed(*m));
        able.min_by_key(|member| self.succession_rank(*member))
    }

    /// Its place in the line of successors, lowest first.
    pub fn succession_rank(&self, member: Ordinal) -> impl Ord + use<> {
        let rollout = &self.record.rollout;
        let on_trial = *rollout.settings_of(member) != rollout.settings;
        (
            self.observation(member).is_none_or(|seen| !seen.ready),
            self.may_differ(member),
            on_trial,
            member,
        )
    }
}

/// Whether a member's agent has said why its server does not run.
pub(crate) fn cannot_start(seen: &Observation) -> bool {
    seen.server != Server::Running
        && seen.problem.is_some()
        && seen.replication.activity != Activity::Copying
}
