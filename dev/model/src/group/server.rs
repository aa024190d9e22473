//! What one server does by itself: apply, flush, and get into a component.

use std::collections::BTreeMap;

use quorate_api::{Ordinal, Source};
use quorate_protocol::GroupState;

use super::component::{Entry, Name, Server, State, source};
use super::world::{Event, World};

/// A server that finds nobody exits after so many ticks.
const SEARCH_TIMEOUT: u64 = 120;

impl World {
    /// Whether the server may rejoin. The model assumes that its agent reads it at least once while it
    /// is outside the component.
    pub fn may_return(&self, m: usize) -> bool {
        let server = self.members[m].server.as_ref();
        server.is_some_and(|server| server.state == State::Outside && server.open.is_none())
            && self.members[m].agent.as_ref().is_some_and(|agent| agent.fenced_in.is_none())
    }

    fn is_donor(&self, name: Name) -> bool {
        let mut servers = self.members.iter().filter_map(|member| member.server.as_ref());
        servers.any(
            |server| matches!(server.state, State::Fetching { donor, .. } if donor == Some(name)),
        )
    }

    /// What the agent reads: the server's state in the group, and the last view that the server has applied.
    pub fn group_state(
        &self,
        m: usize,
        server: &Server,
    ) -> (GroupState, BTreeMap<Source, Ordinal>) {
        let applied =
            self.members[m].disk.log.iter().flat_map(|log| &log.entries[..server.applied]);
        let view = applied.rev().find_map(|entry| match entry {
            Entry::View(view) => Some(view),
            Entry::Commit(_) => None,
        });
        match (server.state, view.filter(|view| view.contains_key(&server.name))) {
            (State::Synced, Some(view)) => (
                if self.is_donor(server.name) { GroupState::Donor } else { GroupState::Synced },
                view.iter().map(|(&name, &m)| (source(name), Ordinal(m as u16))).collect(),
            ),
            (State::Outside, _) => (GroupState::Outside, BTreeMap::new()),
            _ => (GroupState::Joining, BTreeMap::new()),
        }
    }

    pub fn step_server(&mut self, m: usize) {
        let (c, applies, flushes) =
            (self.component_of(m), self.chance(3, 4), self.chance(1, self.flush_pace));
        let member = &mut self.members[m];
        let Some(server) = &mut member.server else { return };
        if flushes {
            member.disk.flushed = server.applied;
        }
        if applies {
            server.applied = member.disk.log.as_ref().map_or(0, |log| log.entries.len());
        }
        match (server.state, c) {
            // A server that was dropped may take a while to notice.
            (State::Synced, None) if flushes => server.state = State::Outside,
            (State::Synced, _) => {}
            (State::Fetching { .. }, None) if server.answers => server.state = State::Outside,
            (State::Fetching { .. }, None) => self.end_server(m, false),
            (State::Fetching { donor, steps }, Some(c)) => self.fetch(m, c, donor, steps),
            (State::Searching, _) if self.now > server.started + SEARCH_TIMEOUT => {
                self.end_server(m, false);
            }
            (State::Outside, _) if !self.may_return(m) => {}
            (State::Searching | State::Outside, _) => self.join(m),
        }
    }

    fn join(&mut self, m: usize) {
        let member = &self.members[m];
        let Some(&Server { name, generation, starts_blank, .. }) = member.server.as_ref() else {
            return;
        };
        let is_open = |&c: &usize| {
            let component = &self.components[c];
            let is_near = || !self.sides(c)[member.side].is_empty();
            component.generation == generation
                && component.is_primary
                && component.left.is_empty()
                && self.is_whole(c)
                && is_near()
        };
        let Some(c) = (0..self.components.len()).find(is_open) else { return };
        let history = self.components[c].log.history;
        let is_copy =
            starts_blank || member.disk.log.as_ref().is_none_or(|log| log.history != history);
        let state = State::Fetching { donor: None, steps: if is_copy { 10 } else { 2 } };
        self.members[m].server.iter_mut().for_each(|server| server.state = state);
        self.components[c].servers.insert(name, m);
        self.change_view(c);
        self.count(if is_copy { Event::FullCopy } else { Event::CatchUp });
    }

    fn fetch(&mut self, m: usize, c: usize, donor: Option<Name>, steps: u32) {
        let near = &self.sides(c)[self.members[m].side];
        let state = match donor {
            None => {
                let free = near.iter().filter(|(name, _)| !self.is_donor(**name));
                let servers = free.filter_map(|(&name, &m)| self.server(name, m));
                let best = servers
                    .filter(|server| server.state == State::Synced)
                    .min_by_key(|server| server.open);
                State::Fetching { donor: best.map(|server| server.name), steps }
            }
            Some(donor) if !near.contains_key(&donor) => return self.end_server(m, false),
            Some(_) if steps > 0 => State::Fetching { donor, steps: steps - 1 },
            Some(_) => State::Synced,
        };
        let member = &mut self.members[m];
        let Some(server) = &mut member.server else { return };
        server.state = state;
        if state == State::Synced {
            let (theirs, ours) = (&self.components[c].log, member.disk.log.get_or_insert_default());
            // Within one history only the numbers are compared, so what it has stays as it is.
            let kept = if ours.history == theirs.history && !server.starts_blank {
                ours.entries.len()
            } else {
                0
            };
            let kept = if kept < theirs.entries.len() { kept } else { 0 };
            let is_commit = |entry: &Entry| matches!(entry, Entry::Commit(_));
            let mut pairs = ours.entries[..kept].iter().zip(&theirs.entries);
            if pairs.any(|(a, b)| a != b && (is_commit(a) || is_commit(b))) {
                return self.fail(format!("member {m} joins with other commits than the group's"));
            }
            ours.entries.truncate(kept);
            ours.entries.extend_from_slice(&theirs.entries[kept..]);
            ours.history = theirs.history;
            (server.answers, server.starts_blank, server.applied) =
                (true, false, ours.entries.len());
            member.disk.flushed = server.applied;
        }
    }
}
