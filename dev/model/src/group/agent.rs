//! The agent of a group's member, step for step as `quorate_agent::group` has it.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{DesiredState, History, Ordinal, Record, Term, UpdateAction};
use quorate_api::{Source, Stage};
use quorate_protocol::GroupState;
use quorate_protocol::{Activity, Position, Role};

use super::component::{Log, State, source};
use super::flaw::Flaw;
use super::world::{Disk, Event, World};
use crate::members::ordinal;

/// The state that is lost when an agent exits.
#[derive(Debug, Default)]
pub struct Agent {
    pub is_stopping: bool,
    pub recovered: Option<History>,
    pub trying_since: Option<u64>,
    pub entered: Option<u64>,
    pub was_inside: bool,
    /// The revision that its server was started under, until it notices the exit.
    pub started_under: Option<u64>,
    pub reading: Option<Reading>,
    /// The epoch of its fence, and what it had applied then, while it has been inside ever since.
    pub fenced_in: Option<(u64, History)>,
    /// Whether it has asked its server to stop.
    pub is_ending: bool,
}

#[derive(Debug)]
pub struct Reading {
    pub record: Rc<Record>,
    pub position: Position,
    pub group_state: GroupState,
    pub component: BTreeMap<Source, Ordinal>,
    pub activity: Activity,
    pub confirmed: bool,
    pub ready: bool,
}

pub fn generation(record: &Record) -> Option<u64> {
    record.group.as_ref().map(|group| group.generation)
}

/// Whether a server is to run, and if so whether it bootstraps the group.
pub fn order(disk: &Disk, m: usize) -> Option<bool> {
    let record = disk.record.as_ref()?;
    let group = record.group.as_ref()?;
    if group.bootstrap_disk? == disk.id
        && disk.last_server.is_none_or(|(generation, _)| generation < group.generation)
    {
        return Some(true);
    }
    (record.members.get(&ordinal(m))?.desired_state == DesiredState::Follow).then_some(false)
}

fn must_restart(record: &Record, m: usize, started_under: u64) -> bool {
    let Some(UpdateAction::Restart(after)) = record.rollout.action_of(ordinal(m)) else {
        return false;
    };
    matches!(record.stage, Stage::Serving { .. })
        && (record.primary() != Some(ordinal(m)) || record.voters().count() == 1)
        && started_under < *after
}

impl World {
    pub fn deliver(&mut self, m: usize, record: Rc<Record>) {
        let disk = &mut self.members[m].disk;
        let is_ours = record.members.get(&ordinal(m)).is_some_and(|entry| entry.disk == disk.id);
        if is_ours && disk.record.as_ref().is_none_or(|stored| stored.stamp() < record.stamp()) {
            disk.record = Some(record);
        }
    }

    pub fn step_agent(&mut self, m: usize) {
        let Some(mut agent) = self.members[m].agent.take() else { return };
        match (agent.started_under, self.members[m].server.is_some()) {
            (Some(_), true) => self.supervise(m, &mut agent),
            (Some(_), false) => {
                (agent.started_under, agent.reading, agent.fenced_in) = (None, None, None);
                agent.is_ending = false;
            }
            (None, _) if agent.is_stopping => return self.members[m].instance = None,
            (None, _) => self.prepare(m, &mut agent),
        }
        self.members[m].agent = Some(agent);
    }

    fn prepare(&mut self, m: usize, agent: &mut Agent) {
        let disk = &mut self.members[m].disk;
        let first = Stage::Creating { first: ordinal(m) };
        if !disk.has_data && disk.record.as_ref().is_some_and(|record| record.stage == first) {
            (disk.log, disk.has_data, agent.recovered) = (Some(Log::default()), true, None);
        } else if agent.recovered.is_none() {
            let held = disk.log.as_ref().map(|log| log.position(log.entries.len()));
            disk.has_data |= held.is_some();
            agent.recovered = Some(held.unwrap_or_default());
            // While it waits for its turn, the time does not run.
            agent.trying_since.get_or_insert(self.now);
            agent.trying_since.take_if(|_| order(disk, m).is_none());
        } else if let Some((bootstraps, record)) = order(disk, m).zip(disk.record.clone())
            && let Some(group) = &record.group
        {
            let generation = (group.bootstrap_disk.unwrap_or(disk.id), group.generation);
            // A bootstrapper was compared with the voters only, and any other may be ahead of it.
            let was_not_compared = record.voters().all(|(voter, _)| voter != ordinal(m))
                && disk.last_server.is_none_or(|(generation, _)| generation < group.generation)
                && self.flaw != Some(Flaw::CatchUpWithoutComparing);
            self.start_server(
                m,
                generation,
                bootstraps,
                if bootstraps { group.starts_new_history } else { was_not_compared },
            );
            agent.trying_since.get_or_insert(self.now);
            (agent.recovered, agent.was_inside) = (None, false);
            (agent.entered, agent.started_under) = (Some(group.generation), Some(record.revision));
        } else {
            agent.trying_since = None;
        }
    }

    fn supervise(&mut self, m: usize, agent: &mut Agent) {
        let member = &self.members[m];
        let (Some(server), Some(record)) = (&member.server, member.disk.record.clone()) else {
            return;
        };
        let must_stop =
            agent.is_stopping || must_restart(&record, m, agent.started_under.unwrap_or(0));
        let is_current = agent.entered == generation(&record);
        if agent.is_ending {
            return self.end_server(m, server.state != State::Searching);
        }
        if (must_stop || !is_current) && server.open.is_none() {
            agent
                .reading
                .iter_mut()
                .for_each(|reading| (reading.confirmed, reading.ready) = (false, false));
            return agent.is_ending = true;
        }
        let Some(log) = member.disk.log.as_ref().filter(|_| server.answers) else { return };
        let (name, applied, is_open) =
            (server.name, log.position(server.applied), server.open.is_some());
        let (group_state, component) = self.group_state(m, server);
        let is_inside = is_current && !component.is_empty();
        if is_inside {
            self.expel(m, &record);
        }
        agent.fenced_in.take_if(|_| !is_inside || must_stop);

        // The operator waits for no writer that was dropped after it was chosen.
        let is_chosen = |(epoch, applied): &(u64, History)| {
            let is_same = |term: &Term| term.source == source(name) && term.base.contains(applied);
            *epoch == record.epoch
                && (record.term().is_some_and(is_same) || self.flaw == Some(Flaw::LeadOnAnyFence))
        };
        let role = quorate_planner::role(&record, ordinal(m));
        let (activity, confirmed, ready) = match &role {
            Some(Role::Primary(leadership)) if agent.fenced_in.as_ref().is_some_and(is_chosen) => {
                let with_it = leadership
                    .voters
                    .iter()
                    .filter(|voter| component.values().any(|m| m == *voter));
                let starved = with_it.count() < leadership.quorum.acks;
                let has_all = record.term().is_some_and(|term| applied.contains(&term.base));
                let serving = has_all && !starved && !leadership.paused;
                (Activity::Leading { serving, starved }, true, serving)
            }
            Some(Role::Primary(_)) => (Activity::Resigned, false, false),
            _ => {
                let receiving = group_state == GroupState::Synced;
                (Activity::Following { receiving, lag: Duration::ZERO }, true, receiving)
            }
        };
        let member = &mut self.members[m];
        let serves = matches!(activity, Activity::Leading { serving: true, .. });
        if serves != is_open {
            return member
                .server
                .iter_mut()
                .for_each(|server| server.open = serves.then_some(record.epoch));
        }
        if role == Some(Role::Fenced) && is_inside {
            agent.fenced_in.take_if(|(epoch, _)| *epoch != record.epoch);
            agent.fenced_in.get_or_insert_with(|| (record.epoch, applied.clone()));
        }
        if let Some(generation) = agent.entered.filter(|_| is_inside) {
            (member.disk.last_server, member.disk.has_data) = (Some((generation, name)), true);
        }
        agent.trying_since.take_if(|_| !component.is_empty());
        agent.was_inside |= !component.is_empty();
        let position = Position { source: source(name), applied, received: History::default() };
        agent.reading =
            Some(Reading { record, position, group_state, component, activity, confirmed, ready });
    }

    fn expel(&mut self, m: usize, record: &Record) {
        let Some((c, group)) = self.component_of(m).zip(record.group.as_ref()) else { return };
        let mut servers = self.components[c].servers.iter();
        let ended =
            servers.clone().filter(|listed| group.expelled.contains(&source(*listed.0))).count();
        if ended * 2 < servers.len()
            && let Some((&name, &of)) =
                servers.find(|listed| group.expelled.contains(&source(*listed.0)))
        {
            if self.server(name, of).is_some() {
                self.fail(format!("the running server of member {of} is expelled"));
            }
            self.count(Event::Expulsion);
            self.regroup(c, true);
        }
    }
}
