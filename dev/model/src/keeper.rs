//! How an agent starts its server, brings it to its settings, and restarts it in its turn.

use quorate_api::{DesiredState, DiskId, Record, Stage, UpdateAction};
use quorate_protocol::{Role, Server, SettingsState};

use crate::spec::Parameters;
use crate::stored::ordinal;
use crate::world::World;

/// What an agent knows of its server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Keeper {
    /// The generation of the spec that its assignment came with.
    pub generation: i64,
    /// The last settings that were read back, and the disk that keeps them.
    good: Option<(DiskId, Parameters)>,
    /// What the server was started with, or told since.
    pub given: Parameters,
    /// What it did not start on, before it went back to the good ones.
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
    pub fn tuning(self) -> SettingsState {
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
        self.members[m].stored.as_ref().map(|it| parameters_of(it, m)).unwrap_or_default()
    }

    /// Starts the server, on the last good settings if it does not start on its own.
    pub fn start(&mut self, m: usize) {
        self.members[m].server = Server::Running;
        let Some(mut host) = self.host(m).copied() else { return };
        let (wanted, member, keeper) = (self.assigned(m), &self.members[m], &mut host.keeper);
        let good = keeper.good.filter(|(disk, _)| *disk == member.disk).map(|(_, good)| good);
        keeper.fatal = (wanted.at_start == Parameters::FATAL).then_some(wanted);
        let given = if keeper.fatal.is_some() { good } else { Some(wanted) };
        keeper.has_failed = given.is_none() || !host.template.is_sound();
        (keeper.given, keeper.verdict) = (given.unwrap_or(wanted), None);
        keeper.started_under = member.stored.as_ref().map_or(0, |record| record.revision);
        keeper.started_after = self.wish.requests;
        if keeper.has_failed {
            self.crash(m);
        }
        self.host_mut(m).into_iter().for_each(|it| *it = host);
    }

    /// Whether the server that makes or receives its data does not start.
    pub fn supply_fails(&self, m: usize) -> bool {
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

    /// A copy that the record has not seen the end of serves a rebuild as well as a new one.
    pub fn note_request(&mut self) {
        let (Some(platform), Some(record)) = (&mut self.platform, &self.last_record) else {
            return;
        };
        for (m, member) in self.members.iter().enumerate() {
            let duty = record.seat(m).map(|seat| &seat.desired_state);
            if matches!(duty, Some(DesiredState::Copy(order)) if order.number == member.order) {
                platform.hosts[m].keeper.copied_after = self.wish.requests;
            }
        }
    }

    /// Drops what was found under other settings or another operation.
    pub fn note_assignment(&mut self, m: usize, record: &Record) {
        let Some(platform) = &mut self.platform else { return };
        let (keeper, old) = (&mut platform.hosts[m].keeper, self.members[m].stored.as_ref());
        let same = old.filter(|old| parameters_of(old, m) == parameters_of(record, m));
        keeper.has_failed &= same.is_some();
        keeper.verdict.take_if(|_| same.is_none_or(|old| old.request != record.request));
    }

    pub fn can_tell(&self, m: usize) -> bool {
        self.host(m).is_some_and(|host| host.keeper.generation != self.wish.generation)
            && self.record.is_some()
            && self.members[m].stored == self.record
            && !self.hidden.has(m)
    }

    pub fn tell_generation(&mut self, m: usize) {
        let generation = self.wish.generation;
        if let Some(host) = self.host_mut(m) {
            (host.keeper.generation, host.keeper.verdict) = (generation, None);
        }
    }

    pub fn can_tune(&self, m: usize) -> bool {
        let member = &self.members[m];
        self.host(m).is_some_and(|host| host.keeper.verdict.is_none())
            && member.is_running()
            && member.stored.as_ref().is_some_and(|record| !record.pauses_writes())
    }

    pub fn tune(&mut self, m: usize) {
        let (wanted, disk) = (self.assigned(m), self.members[m].disk);
        let Some(keeper) = self.host_mut(m).map(|host| &mut host.keeper) else { return };
        let has_started_on_it = keeper.given.at_start == wanted.at_start;
        if keeper.fatal == Some(wanted) || has_started_on_it && !wanted.are_sound() {
            keeper.verdict = Some(Verdict::Refused);
            return;
        }
        keeper.given.dynamic = wanted.dynamic;
        keeper.verdict = Some(Verdict::NeedsRestart);
        if has_started_on_it {
            (keeper.verdict, keeper.good) = (Some(Verdict::Applied), Some((disk, wanted)));
        }
    }

    pub fn winds_down(&self, m: usize) -> bool {
        let member = &self.members[m];
        let (Some(host), Some(record)) = (self.host(m), &member.stored) else { return false };
        let Some(UpdateAction::Restart(after)) = record.rollout.action_of(ordinal(m)) else {
            return false;
        };
        matches!(record.stage, Stage::Serving { .. })
            && (record.primary() != Some(ordinal(m)) || record.voters().count() == 1)
            && member.is_running()
            && host.keeper.started_under < *after
    }
}
