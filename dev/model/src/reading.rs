//! What an agent reports, in a form that is cheap to keep in a state.

use std::time::Duration;

use quorate_api::{DiskId, History};
use quorate_protocol::{
    Activity, Contact, Observation, PROTOCOL, Position, Replication, ReplicationFailure, Role,
    Server,
};

use crate::flaw::Flaw;
use crate::keeper::Verdict;
use crate::log::{Transaction, Writer, history};
use crate::member::Mode;
use crate::set::Set;
use crate::stored::{Stored, index, ordinal};
use crate::world::World;

/// How the timers stand. The model has no clock, so any of these can hold at any moment.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Timers {
    /// None has run out.
    Fresh,
    /// All that are running have run out.
    Expired,
    /// As expired, and everybody takes the others for dead though they are not.
    FalseAlarm,
}

#[derive(Clone, PartialEq, Hash)]
pub struct Reading {
    pub writer: Writer,
    disk: DiskId,
    record: Option<Stored>,
    confirmed: bool,
    server: Server,
    log: Vec<Transaction>,
    applied: usize,
    activity: Activity,
    breakage: Option<ReplicationFailure>,
    contact: Contact,
    saw_primary: bool,
    copy_fails: bool,
    start_fails: bool,
    generation: Option<i64>,
    verdict: Option<Verdict>,
    started_under: u64,
    marked: bool,
    saved: History,
    harmless: Vec<Transaction>,
}

impl World {
    pub fn reading(&self, m: usize, timers: Timers) -> Reading {
        let member = &self.members[m];
        let hasty = self.breaks(Flaw::ReadPositionBeforeStopping)
            && member.role() == Some(&Role::Fenced)
            && member.is_running();
        let detached = Activity::Detached { quiet: member.in_touch == Set::NONE };
        let keeper = self.host(m).map(|host| &host.keeper);
        let life = keeper.filter(|_| member.is_running());
        Reading {
            writer: member.writer,
            disk: member.disk,
            record: member.stored.clone(),
            confirmed: member.confirmed || hasty,
            server: member.server,
            // A primary does not report the commits that still wait.
            log: member.log[..member.lead().map_or(member.log.len(), |_| member.applied)].to_vec(),
            applied: member.applied,
            activity: self.activity(m, timers).filter(|_| !hasty).unwrap_or(detached),
            breakage: member
                .breakage
                .or(self.log_is_gone(m).then_some(ReplicationFailure::LogGone)),
            contact: self.contact(m, timers),
            saw_primary: member.saw_primary,
            copy_fails: matches!(member.role(), Some(Role::Copy(_)))
                && !member.confirmed
                && !self.can_reach(m),
            start_fails: self.supply_fails(m)
                || member.server == Server::Down && keeper.is_some_and(|it| it.has_failed),
            generation: keeper.filter(|_| member.stored.is_some()).map(|it| it.generation),
            verdict: keeper.map_or(Some(Verdict::Applied), |_| life?.verdict),
            started_under: life.map_or(0, |it| it.started_under),
            marked: member.marked,
            saved: member.saved.clone(),
            harmless: if member.is_running() { member.harmless() } else { Vec::new() },
        }
    }

    pub fn keep_reading(&mut self, m: usize) {
        let reading = self.reading(m, Timers::Fresh);
        self.stale.retain(|old| old.writer.member != reading.writer.member);
        self.stale.push(reading);
    }

    /// What it does, unless it is detached.
    fn activity(&self, m: usize, timers: Timers) -> Option<Activity> {
        let member = &self.members[m];
        Some(match &member.mode {
            Mode::Leading(lead) => {
                let with_it = match timers {
                    Timers::Fresh => self.those(|v, it| lead.voters.has(v) && it.is_running()),
                    Timers::Expired => {
                        self.those(|v, _| lead.voters.has(v) && self.source_of(v) == Some(m))
                    }
                    Timers::FalseAlarm => Set::NONE,
                };
                let starved = with_it.count() < lead.quorum.acks;
                Activity::Leading { serving: self.serves(m), starved }
            }
            Mode::Following { .. } => {
                Activity::Following { receiving: self.source_of(m).is_some(), lag: Duration::ZERO }
            }
            Mode::Resigned => Activity::Resigned,
            Mode::Detached => match member.role() {
                Some(Role::Copy(_)) if !member.confirmed => Activity::Copying,
                _ => return None,
            },
        })
    }

    fn contact(&self, m: usize, timers: Timers) -> Contact {
        let primary = self.members[m].stored.as_ref().and_then(|record| record.primary());
        let Some(primary) = primary.map(index).filter(|&primary| primary != m) else {
            return Contact::Unknown;
        };
        let cut = self.apart.has(m) != self.apart.has(primary);
        match timers {
            Timers::FalseAlarm => Contact::Silent,
            Timers::Expired if cut => Contact::Silent,
            _ if cut || self.members[primary].is_running() => Contact::Heard,
            _ => Contact::Refused,
        }
    }
}

impl Reading {
    pub fn observation(&self, room_for_copy: bool) -> Observation {
        let position = (self.server == Server::Running).then(|| Position {
            source: self.writer.source(),
            applied: history(&self.log[..self.applied]),
            received: history(&self.log[self.applied..]),
        });
        Observation {
            membership: None,
            self_managed: None,
            protocol: PROTOCOL,
            generation: self.generation,
            member: ordinal(self.writer.member.into()),
            disk: self.disk,
            record: self.record.as_deref().cloned(),
            confirmed: self.confirmed,
            server: self.server,
            replication: Replication {
                position,
                activity: self.activity,
                failure: self.breakage,
                contact: self.contact,
                saw_primary: self.saw_primary,
            },
            ready: !self.marked
                && matches!(
                    self.activity,
                    Activity::Following { .. } | Activity::Leading { serving: true, .. }
                ),
            problem: (self.start_fails.then(|| "the server does not start".into()))
                .or_else(|| self.copy_fails.then(|| "the donor does not answer".into())),
            settings: self.verdict.map(Verdict::tuning).unwrap_or_default(),
            started_under: self.started_under,
            volume_filling: None,
            has_quarantine_file: self.marked,
            saved: self.saved.clone(),
            unlogged: History::default(),
            harmless: history(&self.harmless),
            warnings: Vec::new(),
            conflicting: History::default(),
            room_for_copy,
            version: None,
            pid: None,
            credentials: Default::default(),
            tasks: None,
        }
    }
}
