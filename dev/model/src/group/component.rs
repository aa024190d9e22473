//! The group protocol, after Galera's: components that go on with a majority of the last one, and one log for each.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use quorate_api::{DiskId, History, Source};

use super::world::{Event, World};

/// One start of a server.
pub type Name = u32;

/// Only servers with the same bootstrapper and generation can talk.
pub type Generation = (DiskId, u64);

pub fn source(name: Name) -> Source {
    Source::Server(name.to_string())
}

/// What takes a sequence number.
#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Commit(u32),
    View(Rc<BTreeMap<Name, usize>>),
}

#[derive(Clone, Debug, Default)]
pub struct Log {
    /// Zero for data that has never been in a group.
    pub history: u32,
    pub entries: Vec<Entry>,
}

impl Log {
    /// All that a server can tell of its first `length` entries.
    pub fn position(&self, length: usize) -> History {
        let range = (Source::Server(format!("h{}", self.history)), 1, length as u64);
        (length > 0).then_some(range).into_iter().collect()
    }
}

#[derive(Debug)]
pub struct Component {
    pub generation: Generation,
    /// The servers of the component's last primary view, with their members.
    pub servers: BTreeMap<Name, usize>,
    /// The servers that have left gracefully since that view.
    pub left: BTreeSet<Name>,
    pub is_primary: bool,
    pub log: Log,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Searching,
    /// In a view, and fetching what it lacks once it has a donor.
    Fetching {
        donor: Option<Name>,
        steps: u32,
    },
    Synced,
    Outside,
}

#[derive(Debug)]
pub struct Server {
    pub name: Name,
    pub generation: Generation,
    pub state: State,
    pub started: u64,
    /// Whether the server takes connections, which it does only after its first transfer.
    pub answers: bool,
    /// Whether it was started with no position, and so has yet to take a full copy.
    pub starts_blank: bool,
    pub applied: usize,
    /// The epoch in which clients were let in, until they are closed.
    pub open: Option<u64>,
}

impl World {
    pub fn start_server(
        &mut self,
        m: usize,
        generation: Generation,
        bootstraps: bool,
        starts_blank: bool,
    ) {
        let (name, started) = (self.unique_number(), self.now);
        let member = &mut self.members[m];
        let mut log = member.disk.log.clone().unwrap_or_default();
        if bootstraps && (starts_blank || log.entries.is_empty()) {
            log = Log { history: name, entries: Vec::new() };
        }
        let (state, applied) =
            (if bootstraps { State::Synced } else { State::Searching }, log.entries.len());
        let starts_blank = starts_blank && !bootstraps;
        member.server = Some(Server {
            name,
            generation,
            state,
            started,
            starts_blank,
            answers: bootstraps,
            applied,
            open: None,
        });
        if bootstraps {
            (member.disk.log, member.disk.flushed) = (Some(log.clone()), applied);
            let (servers, left) = (BTreeMap::from([(name, m)]), BTreeSet::new());
            self.components.push(Component { generation, servers, left, is_primary: true, log });
            self.change_view(self.components.len() - 1);
        }
    }

    /// A crash loses what was not flushed, and leaves the others waiting.
    pub fn end_server(&mut self, m: usize, gracefully: bool) {
        if let Some(c) = self.component_of(m).filter(|c| gracefully && self.is_whole(*c)) {
            self.components[c]
                .left
                .extend(self.members[m].server.as_ref().map(|server| server.name));
        }
        let member = &mut self.members[m];
        if let Some(log) = member.server.take().and(member.disk.log.as_mut()) {
            log.entries.truncate(if gracefully { usize::MAX } else { member.disk.flushed });
            member.disk.flushed = log.entries.len();
        }
    }

    pub fn server(&self, name: Name, m: usize) -> Option<&Server> {
        self.members[m].server.as_ref().filter(|server| server.name == name)
    }

    /// The primary component that counts its server in.
    pub fn component_of(&self, m: usize) -> Option<usize> {
        let name = self.members[m].server.as_ref()?.name;
        self.components
            .iter()
            .rposition(|component| component.is_primary && component.servers.contains_key(&name))
    }

    /// The servers of a view that still run, by their side of the network.
    pub fn sides(&self, c: usize) -> [BTreeMap<Name, usize>; 3] {
        let mut sides = [const { BTreeMap::new() }; 3];
        for (&name, &m) in &self.components[c].servers {
            if self.server(name, m).is_some() {
                sides[self.members[m].side].insert(name, m);
            }
        }
        sides
    }

    /// Whether the component misses no server, so that it can order messages.
    pub fn is_whole(&self, c: usize) -> bool {
        let Component { servers, left, .. } = &self.components[c];
        self.sides(c).iter().any(|side| side.len() + left.len() == servers.len())
    }

    pub fn append(&mut self, c: usize, entry: Entry) {
        let component = &mut self.components[c];
        component.log.entries.push(entry.clone());
        for (&name, &m) in &component.servers {
            let member = &mut self.members[m];
            if member
                .server
                .as_ref()
                .is_some_and(|server| server.name == name && server.state == State::Synced)
            {
                member.disk.log.get_or_insert_default().entries.push(entry.clone());
            }
        }
    }

    pub fn change_view(&mut self, c: usize) {
        self.components[c].left.clear();
        self.append(c, Entry::View(Rc::new(self.components[c].servers.clone())));
    }

    /// Settles who is in a component. `at_once` is for servers that were told who has exited.
    pub fn regroup(&mut self, c: usize, at_once: bool) {
        if self.components[c].servers.is_empty() {
            return;
        }
        let is_whole = self.is_whole(c);
        let Component { servers, left, is_primary, .. } = &self.components[c];
        let (size, left, is_primary) = (servers.len(), left.len(), *is_primary);
        if is_primary && is_whole && left == 0 {
            return;
        }
        let mut sides = self.sides(c).into_iter();
        if !is_primary {
            // Only all of the last primary view together can be sure that there is no later one.
            let united = sides.find(|side| side.len() == size);
            if united.is_some_and(|side| side.values().all(|&m| self.may_return(m))) {
                self.components[c].is_primary = true;
                for m in self.components[c].servers.clone().into_values() {
                    self.members[m].disk.log = Some(self.components[c].log.clone());
                    self.members[m]
                        .server
                        .iter_mut()
                        .for_each(|server| server.state = State::Synced);
                }
                self.change_view(c);
                self.count(Event::Reconnect);
            }
        } else if is_whole || at_once || self.chance(1, 8) {
            match sides.find(|side| 2 * side.len() + left > size) {
                Some(majority) => {
                    self.components[c].servers = majority;
                    self.change_view(c);
                }
                None => self.components[c].is_primary = false,
            }
        }
    }
}
