//! The questions that decisions ask about members, each answered in one place.

use quorate_api::{DesiredState, History, MemberRecord, Ordinal, Record, Stage, Term, Vote};
use quorate_protocol::{Activity, DiskFault, Observation, Position, Server, SettingsState};

use super::view::View;

/// A view whose record is the newest that anybody is known to have.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub view: &'a View<'a>,
    pub record: &'a Record,
}

impl<'a> Facts<'a> {
    /// Returns `None` if the view has no record, or if an agent has stored a newer or rival one.
    pub fn of(view: &'a View<'a>) -> Option<Self> {
        let record = view.record?;
        let outranks = |other: &Record| other.stamp() >= record.stamp() && other != record;
        let mut stored = view.observations.values().filter_map(|seen| seen.record.as_ref());
        (!stored.any(outranks)).then_some(Self { view, record })
    }

    /// A copy of the record with the next revision, for a decision to change.
    pub fn next_revision(&self) -> Record {
        Record { revision: self.record.revision + 1, ..self.record.clone() }
    }

    /// The member's observation, if it comes from the disk that the record lists for the member.
    pub fn observation(&self, member: Ordinal) -> Option<&'a Observation> {
        let entry = self.record.members.get(&member)?;
        self.view.observations.get(&member).filter(|seen| seen.disk == entry.disk)
    }

    /// The member's observation, if its agent has stored a record of this epoch.
    pub fn observation_in_epoch(&self, member: Ordinal) -> Option<&'a Observation> {
        let is_of_epoch = |stored: &Record| stored.epoch == self.record.epoch;
        self.observation(member).filter(|seen| seen.record.as_ref().is_some_and(is_of_epoch))
    }

    /// The member's observation, if its agent has stored this revision of the record.
    pub fn current_observation(&self, member: Ordinal) -> Option<&'a Observation> {
        let stamp = Some(self.record.stamp());
        self.observation(member).filter(|seen| seen.record.as_ref().map(Record::stamp) == stamp)
    }

    /// The member's position, read after it reached its role under this revision of the record.
    pub fn confirmed_position(&self, member: Ordinal) -> Option<&'a Position> {
        let seen = self.current_observation(member).filter(|seen| seen.confirmed)?;
        seen.replication.position.as_ref()
    }

    /// The member's latest position in this epoch.
    pub fn position(&self, member: Ordinal) -> Option<&'a Position> {
        self.observation_in_epoch(member)?.replication.position.as_ref()
    }

    /// What the member's server does, if it has reported in this epoch.
    pub fn activity(&self, member: Ordinal) -> Option<Activity> {
        Some(self.observation_in_epoch(member)?.replication.activity)
    }

    /// What the primary's server does, if it has reported in this epoch.
    pub fn primary_activity(&self) -> Option<Activity> {
        self.activity(self.record.primary()?)
    }

    pub fn is_primary(&self, member: Ordinal) -> bool {
        self.record.primary() == Some(member)
    }

    /// Whether the member's agent reports a running server.
    pub fn is_running(&self, member: Ordinal) -> bool {
        self.observation(member).is_some_and(|seen| seen.server == Server::Running)
    }

    /// The fault that the member's agent reports for its disk. It is not tied to an epoch, because
    /// such an agent may be unable to store a record.
    pub fn disk_fault(&self, member: Ordinal) -> Option<DiskFault> {
        self.observation(member)?.disk_fault
    }

    /// Whether the member's agent reports that clients may be sent to it.
    pub fn is_ready(&self, member: Ordinal) -> bool {
        self.observation(member).is_some_and(|seen| seen.ready)
    }

    /// Whether the primary reports that it lets clients in.
    pub fn is_serving(&self) -> bool {
        matches!(self.primary_activity(), Some(Activity::Leading { serving: true, .. }))
    }

    /// Whether the primary reports too few replicas to acknowledge a commit.
    pub fn is_starved(&self) -> bool {
        matches!(self.primary_activity(), Some(Activity::Leading { starved: true, .. }))
    }

    /// Whether the primary reports that it has not yet applied all that it was chosen with.
    pub fn primary_has_backlog(&self) -> bool {
        self.record.term().is_some_and(|term| {
            self.position(term.member)
                .is_some_and(|position| !position.applied.contains(&term.base))
        })
    }

    /// The current term, and the least that its primary holds. Returns `None` until the primary has
    /// reported in this epoch.
    pub fn primary_history(&self) -> Option<(&'a Term, History)> {
        let term = self.record.term()?;
        Some((term, term.base.union(&self.position(term.member)?.held())))
    }

    /// Every member of the record except the primary.
    pub fn replicas(&self) -> impl Iterator<Item = (Ordinal, &'a MemberRecord)> + Clone + use<'a> {
        let primary = self.record.primary();
        let entries = self.record.members.iter().map(|(member, entry)| (*member, entry));
        entries.filter(move |(member, _)| Some(*member) != primary)
    }

    /// The replicas that acknowledge commits.
    pub fn acknowledgers(&self) -> impl Iterator<Item = (Ordinal, &'a MemberRecord)> + use<'a> {
        self.replicas().filter(|(_, entry)| entry.vote.acknowledges())
    }

    /// Whether the record tells the member to follow the primary.
    pub fn is_told_to_follow(&self, member: Ordinal) -> bool {
        let entry = self.record.members.get(&member);
        entry.is_some_and(|entry| entry.desired_state == DesiredState::Follow)
    }

    /// Whether the member is told to follow, and reports that it receives from the primary.
    pub fn is_receiving(&self, member: Ordinal) -> bool {
        self.is_told_to_follow(member)
            && self.position(member).is_some()
            && matches!(self.activity(member), Some(Activity::Following { receiving: true, .. }))
    }

    /// Whether the cluster is bootstrapped and serving, with no switchover or barrier in progress.
    pub fn is_steady(&self) -> bool {
        self.record.bootstrapped && self.record.stage == Stage::Serving { step: None }
    }

    /// Whether a quarantine can be resolved now. This does not wait for the primary to serve,
    /// because a new primary may need the quarantined member to acknowledge its marker.
    pub fn can_resolve_quarantine(&self) -> bool {
        self.record.primary().is_some() && self.record.step().is_none()
    }

    /// Whether the member's server runs on the settings that the record gives it. Returns `None`
    /// unless the agent has checked those settings since the last operation was accepted.
    pub fn settings_state(&self, member: Ordinal) -> Option<&'a SettingsState> {
        let (seen, ours) = (self.observation(member)?, self.record);
        let theirs = seen.record.as_ref()?;
        let is_current = theirs.rollout.settings_of(member) == ours.rollout.settings_of(member)
            && theirs.request == ours.request
            && theirs.self_managed.as_ref().map(|state| &state.startup_config)
                == ours.self_managed.as_ref().map(|state| &state.startup_config);
        (is_current && seen.settings != SettingsState::Unknown).then_some(&seen.settings)
    }

    /// Whether the member's server needs a restart to take up its settings.
    pub fn awaits_restart(&self, member: Ordinal) -> bool {
        matches!(
            self.settings_state(member),
            Some(SettingsState::NeedsRestart(_) | SettingsState::PrimaryFirst(_))
        )
    }

    /// The members that hold transactions which the primary lacks.
    pub fn quarantined(&self) -> impl Iterator<Item = Ordinal> + use<'a> {
        self.replicas()
            .filter(|(_, entry)| matches!(entry.desired_state, DesiredState::Quarantine { .. }))
            .map(|(member, _)| member)
    }

    /// Whether any member is quarantined. Rollouts and scaling wait while one is.
    pub fn has_quarantine(&self) -> bool {
        self.quarantined().next().is_some()
    }

    /// The transactions that the member is quarantined for.
    pub fn errant(&self, member: Ordinal) -> Option<&'a History> {
        match &self.record.members.get(&member)?.desired_state {
            DesiredState::Quarantine { errant } => Some(errant),
            _ => None,
        }
    }

    /// Whether some of the member's errant transactions are in no log, and so cannot be saved. Only
    /// a user may discard those.
    pub fn has_unlogged_errant(&self, member: Ordinal) -> bool {
        let both = self.errant(member).zip(self.observation(member));
        both.is_some_and(|(errant, seen)| !seen.unlogged.shared_with(errant).is_empty())
    }

    /// The transactions that replicas have committed by themselves and that change no row. They
    /// say nothing about who holds a write, so every comparison of members leaves them out.
    pub fn harmless(&self) -> History {
        let reported = self.view.observations.values().map(|seen| &seen.harmless);
        reported.fold(History::default(), |all, some| all.union(some))
    }

    /// Whether the member kept changes that the others lack. It is then the last choice as a
    /// primary or as the donor of a copy.
    pub fn may_differ(&self, member: Ordinal) -> bool {
        self.record.rollout.differing.contains_key(&member)
    }

    /// Whether the record has an order to rebuild the member.
    pub fn is_being_rebuilt(&self, member: Ordinal) -> bool {
        self.record.rollout.rebuild.as_ref().is_some_and(|rebuild| rebuild.member == member)
    }

    /// Whether the member is being restarted, replaced, rebuilt or removed, or is about to be.
    pub fn is_disrupted(&self, member: Ordinal) -> bool {
        let self_managed = self.record.self_managed.as_ref();
        self.record.rollout.action_of(member).is_some()
            || self_managed.is_some_and(|state| state.disruptions.contains_key(&member))
            || self.is_being_rebuilt(member)
    }

    /// Whether nothing is known that keeps the member from acknowledging commits within moments.
    pub fn may_acknowledge(&self, member: Ordinal, entry: &MemberRecord) -> bool {
        let runs = |seen: &Observation| seen.server == Server::Running;
        match entry.desired_state {
            DesiredState::Follow => self.view.observations.get(&member).is_none_or(runs),
            DesiredState::Hold => self.observation_in_epoch(member).is_some_and(runs),
            DesiredState::Copy(_)
            | DesiredState::Erase { .. }
            | DesiredState::Quarantine { .. } => false,
        }
    }

    /// Whether the member could take the primary role in a switchover.
    pub fn can_succeed(&self, member: Ordinal) -> bool {
        self.record.members.get(&member).is_some_and(|entry| entry.vote == Vote::Counted)
            && self.is_receiving(member)
            && self.is_fit_to_lead(member)
    }

    /// Whether the member reports no fault, and is not about to be stopped.
    pub fn is_fit_to_lead(&self, member: Ordinal) -> bool {
        let is_sound =
            |seen: &Observation| seen.replication.failure.is_none() && !seen.has_quarantine_file;
        self.view.goal.may_lead(member)
            && !self.is_disrupted(member)
            && self.disk_fault(member).is_none()
            && self.observation_in_epoch(member).is_some_and(is_sound)
    }

    /// The member that becomes the primary next, unless another has received more by then.
    pub fn successor(&self) -> Option<Ordinal> {
        let replicas = self.replicas().map(|(member, _)| member);
        let able = replicas.filter(|member| self.can_succeed(*member));
        able.min_by_key(|member| self.succession_rank(*member))
    }

    /// The member's place among the candidates for primary. The lowest is preferred.
    pub fn succession_rank(&self, member: Ordinal) -> impl Ord + use<> {
        // Lags of up to a second count as equal, or the successor would change all the time.
        let lag = match self.activity(member) {
            Some(Activity::Following { lag, .. }) => lag.as_secs().max(1),
            _ => 1,
        };
        (!self.is_ready(member), self.may_differ(member), self.is_canary(member), lag, member)
    }

    /// Whether the member is trying settings that the others do not have yet.
    pub fn is_canary(&self, member: Ordinal) -> bool {
        let rollout = &self.record.rollout;
        *rollout.settings_of(member) != rollout.settings
    }
}

/// Whether the member has no running server, and its agent reports why. This includes a copy that
/// fails, which its settings or its instance may have caused too.
pub(crate) fn is_down_with_problem(seen: &Observation) -> bool {
    seen.server != Server::Running && seen.problem.is_some()
}

/// Whether the member's agent reports why its server does not start, outside of a copy.
pub(crate) fn cannot_start(seen: &Observation) -> bool {
    is_down_with_problem(seen) && seen.replication.activity != Activity::Copying
}
