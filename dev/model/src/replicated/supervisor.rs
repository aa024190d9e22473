//! How an agent starts its server, brings it to its settings, and restarts it when told to.

use quorate_api::{DesiredState, DiskId, Record, Stage, UpdateAction};
use quorate_protocol::{Role, Server, SettingsState, TailStart};

use super::flaw::Flaw;
use super::log::{Transaction, history};
use super::spec::Parameters;
use super::world::World;
use crate::members::ordinal;

/// What an agent knows of its server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Supervisor {
    /// The generation of the spec that its assignment came with.
    pub generation: i64,
    /// The last settings that were read back, and the disk that keeps them.
    good: Option<(DiskId, Parameters)>,
    /// What the server was started with, or told since.
    pub given: Parameters,
    /// The settings that the server did not start on, before it went back to the good ones.
    fatal: Option<Parameters>,
    pub has_failed: bool,
    pub verdict: Option<Verdict>,
    pub started_under: u64,
    /// How many operations there had been when the server started, and when the data came.
    pub started_after: u8,
    pub copied_after: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Verdict {
    Applied,
    NeedsRestart,
    Refused,
}

impl Verdict {
    pub fn settings_state(self) -> SettingsState {
        match self {
            Self::Applied => SettingsState::Applied,
            Self::NeedsRestart => SettingsState::NeedsRestart(vec!["at_start".to_owned()]),
            Self::Refused => SettingsState::Refused("at_start is out of range".to_owned()),
        }
    }
}

pub fn parameters_of(record: &Record, m: usize) -> Parameters {
    Parameters::of(record.rollout.settings_of(ordinal(m)))
}

impl World {
    fn assigned(&self, m: usize) -> Parameters {
        self.members[m].stored.as_ref().map(|record| parameters_of(record, m)).unwrap_or_default()
    }

    /// Starts the server, on the last good settings if it does not start on the assigned ones.
    pub fn start(&mut self, m: usize) {
        if std::mem::take(&mut self.members[m].awaits_recovery) {
            self.drop_tail(m);
        }
        self.members[m].server = Server::Running;
        let Some(mut host) = self.host(m).copied() else { return };
        let (wanted, member, supervisor) =
            (self.assigned(m), &self.members[m], &mut host.supervisor);
        let good = supervisor.good.filter(|(disk, _)| *disk == member.disk).map(|(_, good)| good);
        supervisor.fatal = (wanted.at_start == Parameters::FATAL).then_some(wanted);
        let given = if supervisor.fatal.is_some() { good } else { Some(wanted) };
        supervisor.has_failed = given.is_none() || !host.template.is_sound();
        (supervisor.given, supervisor.verdict) = (given.unwrap_or(wanted), None);
        supervisor.started_under = member.stored.as_ref().map_or(0, |record| record.revision);
        supervisor.started_after = self.desired.requests;
        if supervisor.has_failed {
            self.crash(m);
        }
        self.host_mut(m).into_iter().for_each(|slot| *slot = host);
    }

    /// Saves and removes a crashed primary's last writes, if its record says where its tail begins.
    fn drop_tail(&mut self, m: usize) {
        let member = &self.members[m];
        let start = member.stored.as_ref().and_then(|record| TailStart::of(record, ordinal(m)));
        let Some(mut start) = start.filter(|_| !member.has_quarantine_file) else { return };
        start.number -= u64::from(self.breaks(Flaw::CutTooMuch));
        let first = (start.source, start.number);
        let Some(kept) = member.log.iter().position(|logged| logged.name() == first) else {
            return;
        };
        let tail = &member.log[kept..];
        if !tail.iter().all(|logged| matches!(logged, Transaction::Write(..))) {
            return;
        }
        let tail = history(tail);
        self.audit_discard(m, &tail);
        self.save(m, &tail);
        let member = &mut self.members[m];
        member.log.truncate(kept);
        member.applied = kept;
        member.writer.generation += 1;
    }

    /// Whether the temporary server that creates or copies the member's data does not start.
    pub fn provisioning_fails(&self, m: usize) -> bool {
        let member = &self.members[m];
        let (Some(host), Some(record)) = (self.host(m), &member.stored) else { return false };
        let needs_data = match member.role() {
            Some(Role::Initialise | Role::Fenced) => member.server == Server::Empty,
            Some(Role::Copy(order)) => member.order != order.number,
            _ => false,
        };
        let is_fatal = || Parameters::of(&record.rollout.settings).at_start == Parameters::FATAL;
        needs_data && (!host.template.is_sound() || is_fatal())
    }

    /// Counts a copy that is still in the record toward a new rebuild, as the planner does.
    pub fn track_request(&mut self) {
        let (Some(platform), Some(record)) = (&mut self.platform, &self.last_record) else {
            return;
        };
        for (m, member) in self.members.iter().enumerate() {
            let state = record.entry(m).map(|entry| &entry.desired_state);
            if matches!(state, Some(DesiredState::Copy(order)) if order.number == member.order) {
                platform.hosts[m].supervisor.copied_after = self.desired.requests;
            }
        }
    }

    /// Forgets the results that were found under other settings or another operation.
    pub fn track_assignment(&mut self, m: usize, record: &Record) {
        let Some(platform) = &mut self.platform else { return };
        let (supervisor, old) =
            (&mut platform.hosts[m].supervisor, self.members[m].stored.as_ref());
        let same = old.filter(|old| parameters_of(old, m) == parameters_of(record, m));
        supervisor.has_failed &= same.is_some();
        supervisor.verdict.take_if(|_| same.is_none_or(|old| old.request != record.request));
    }

    pub fn can_send_generation(&self, m: usize) -> bool {
        self.host(m).is_some_and(|host| host.supervisor.generation != self.desired.generation)
            && self.record.is_some()
            && self.members[m].stored == self.record
            && !self.unreachable.has(m)
    }

    pub fn send_generation(&mut self, m: usize) {
        let generation = self.desired.generation;
        if let Some(host) = self.host_mut(m) {
            (host.supervisor.generation, host.supervisor.verdict) = (generation, None);
        }
    }

    pub fn can_apply_settings(&self, m: usize) -> bool {
        let member = &self.members[m];
        self.host(m).is_some_and(|host| host.supervisor.verdict.is_none())
            && member.is_running()
            && member.stored.as_ref().is_some_and(|record| !record.pauses_writes())
    }

    pub fn apply_settings(&mut self, m: usize) {
        let (wanted, disk) = (self.assigned(m), self.members[m].disk);
        let Some(supervisor) = self.host_mut(m).map(|host| &mut host.supervisor) else { return };
        let has_started_on_it = supervisor.given.at_start == wanted.at_start;
        if supervisor.fatal == Some(wanted) || has_started_on_it && !wanted.are_sound() {
            supervisor.verdict = Some(Verdict::Refused);
            return;
        }
        supervisor.given.dynamic = wanted.dynamic;
        supervisor.verdict = Some(Verdict::NeedsRestart);
        if has_started_on_it {
            (supervisor.verdict, supervisor.good) = (Some(Verdict::Applied), Some((disk, wanted)));
        }
    }

    pub fn must_shut_down(&self, m: usize) -> bool {
        let member = &self.members[m];
        let (Some(host), Some(record)) = (self.host(m), &member.stored) else { return false };
        let Some(UpdateAction::Restart(after)) = record.rollout.action_of(ordinal(m)) else {
            return false;
        };
        matches!(record.stage, Stage::Serving { .. })
            && (record.primary() != Some(ordinal(m)) || record.voters().count() == 1)
            && member.is_running()
            && host.supervisor.started_under < *after
    }
}
