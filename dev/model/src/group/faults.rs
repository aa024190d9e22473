//! What goes wrong, and what users ask for.

use quorate_planner::{Request, RequestedAction};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::world::{Disk, Event, World};
use crate::members::MAX_MEMBERS;
use crate::members::{index, ordinal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    CrashServer,
    CrashAgent,
    DeletePod,
    Wipe,
    Partition,
    CutOff,
    CrashAll,
    Slow,
    LoseRecord,
    Switchover,
    Restart,
    Rebuild,
    Scale,
    StopOrStart,
    Recover,
}

impl Fault {
    pub const ALL: [Self; 15] = [
        Self::CrashServer,
        Self::CrashAgent,
        Self::DeletePod,
        Self::Wipe,
        Self::Partition,
        Self::CutOff,
        Self::CrashAll,
        Self::Slow,
        Self::LoseRecord,
        Self::Switchover,
        Self::Restart,
        Self::Rebuild,
        Self::Scale,
        Self::StopOrStart,
        Self::Recover,
    ];
}

impl World {
    pub fn writer(&self) -> Option<usize> {
        self.record.as_ref()?.terms.last().map(|term| index(term.member))
    }

    /// The member for a fault. It is often the writer, since most rules are about it.
    pub fn choose_target(&mut self) -> usize {
        let members = Vec::from_iter(self.goal.members.iter().copied().map(index));
        let any = members.choose(&mut self.random).copied().unwrap_or_default();
        self.writer().filter(|_| self.chance(1, 3)).unwrap_or(any)
    }

    pub fn inject(&mut self, fault: Fault, m: usize) {
        match fault {
            Fault::CrashServer => self.end_server(m, false),
            Fault::CrashAgent => self.crash(m),
            Fault::DeletePod => {
                self.members[m].agent.iter_mut().for_each(|agent| agent.is_stopping = true)
            }
            Fault::Wipe => {
                self.crash(m);
                (self.members[m].disk, self.ledger.was_wiped) =
                    (Disk::empty(self.unique_number()), true);
            }
            Fault::Partition => {
                let sides = self.random.random_range(2..=3);
                self.members
                    .iter_mut()
                    .for_each(|member| member.side = self.random.random_range(0..sides));
            }
            Fault::CutOff => self.members[m].is_cut_off = true,
            Fault::CrashAll => (0..MAX_MEMBERS).for_each(|m| self.crash(m)),
            Fault::Slow => self.members[m].delay = self.random.random_range(4..40),
            Fault::LoseRecord => {
                // The operator hangs up, so that it rebuilds only from later observations.
                (self.record, self.stage_began) = (None, self.now);
                self.observations.clear();
                self.members.iter_mut().for_each(|member| member.observations_in_flight.clear());
            }
            Fault::Scale => {
                let size = self.goal.members.len() + self.random.random_range(0..=4);
                let size = size.saturating_sub(2).clamp(1, MAX_MEMBERS);
                (self.goal.members, self.ledger.was_scaled) =
                    ((0..size).map(ordinal).collect(), true);
            }
            Fault::StopOrStart => self.goal.stopped ^= true,
            // A recovery overtakes any operation except another recovery.
            Fault::Recover if self.is_recovering() => return,
            Fault::Recover => self.ask(RequestedAction::Recover(ordinal(m))),
            _ if self.request.is_some() => return,
            Fault::Switchover => {
                let to = self.chance(1, 2).then_some(ordinal(m));
                self.ask(RequestedAction::Switchover(to));
            }
            Fault::Restart => self.ask(RequestedAction::Restart),
            Fault::Rebuild => self.ask(RequestedAction::Rebuild(ordinal(m))),
        }
        self.count(Event::Fault(fault));
        self.log(format!("{fault:?} {m}, of {} members", self.goal.members.len()));
    }

    pub fn is_recovering(&self) -> bool {
        self.request.iter().any(|request| matches!(request.action, RequestedAction::Recover(_)))
    }

    fn ask(&mut self, action: RequestedAction) {
        self.request =
            Some(Request { id: self.unique_number().to_string(), action, cancelled: false });
    }

    fn crash(&mut self, m: usize) {
        self.end_server(m, false);
        self.members[m].agent = None;
    }

    pub fn heal(&mut self) {
        for member in &mut self.members {
            (member.side, member.is_cut_off, member.delay) = (0, false, 1);
        }
        self.goal.stopped = false;
        self.log("Heal".into());
    }
}
