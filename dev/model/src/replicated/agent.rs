//! What an agent does with its assignments.

use quorate_api::CopyOrder;
use quorate_protocol::{Leadership, ReplicationFailure, Role, Server};

use super::flaw::Flaw;
use super::log::Transaction;
use super::member::{Lead, Mode};
use super::world::World;
use crate::members::index;

impl World {
    pub fn store(&mut self, m: usize, at: usize) {
        let (flaw, record) = (self.flaw, self.members[m].inbox.remove(at));
        self.track_assignment(m, &record);
        let member = &mut self.members[m];
        // The agent would refuse older assignments from now on, so they are dropped here.
        if flaw == Some(Flaw::AcceptOlderAssignment) {
            member.inbox.extend(member.stored.clone());
            member.inbox.sort_by_key(|record| record.stamp());
        } else {
            member.inbox.retain(|later| later.stamp() > record.stamp());
        }
        let unchanged = member
            .stored
            .as_ref()
            .is_some_and(|old| old.epoch == record.epoch && old.role(m) == record.role(m));
        member.confirmed &= unchanged;
        match (flaw, record.role(m)) {
            (Some(Flaw::BarrierBeforeNewQuorum), Some(Role::Primary(leadership))) => {
                self.write_barrier(m, leadership);
            }
            (Some(Flaw::ReadPositionBeforeStopping), Some(Role::Fenced)) => {
                member.fenced_in = member.is_running().then_some(record.epoch);
            }
            _ => {}
        }
        self.members[m].has_quarantine_file |= record.errant(m).is_some();
        self.members[m].stored = Some(record);
    }

    pub fn can_reach_role(&self, m: usize) -> bool {
        let member = &self.members[m];
        let Some(role) = member.role().filter(|_| !member.confirmed) else { return false };
        match role {
            Role::Erase { .. } => true,
            Role::SelfManaged => false,
            Role::Initialise | Role::Copy(_) if self.provisioning_fails(m) => false,
            _ if member.server == Server::Down => false,
            Role::Initialise | Role::Fenced => true,
            Role::Primary(_) => member.is_running() && member.mode != Mode::Resigned,
            Role::Replica { source, .. } => {
                let source = index(*source);
                let has_changed = member.failure != Some(ReplicationFailure::Diverged)
                    || !self.diverges(m, source);
                member.is_running() && self.reaches(m, source) && has_changed
            }
            Role::Copy(order) => {
                member.mode != Mode::Detached
                    || member.order == order.number
                    || self.reaches(m, index(order.donor))
            }
        }
    }

    pub fn reach_role(&mut self, m: usize) {
        let Some(record) = self.members[m].stored.clone() else { return };
        match record.role(m) {
            Some(Role::Initialise) => {
                if !self.members[m].is_running() {
                    self.start(m);
                }
                self.fence(m, record.epoch);
            }
            Some(Role::Fenced) => self.fence(m, record.epoch),
            Some(Role::Primary(leadership)) => self.take_lead(m, record.epoch, leadership),
            Some(Role::Replica { source, acknowledge }) => {
                self.attach(m, index(*source), *acknowledge);
            }
            Some(Role::Copy(order)) => self.copy(m, order),
            Some(Role::Erase { tail }) => {
                self.audit_discard(m, tail);
                let saved = self.members[m].saved.union(tail);
                self.members[m].wipe();
                self.save(m, &saved);
            }
            None | Some(Role::SelfManaged) => {}
        }
    }

    fn fence(&mut self, m: usize, epoch: u64) {
        if self.breaks(Flaw::StopGracefully) {
            self.release_waiting(m);
        }
        let member = &mut self.members[m];
        member.detach();
        member.confirmed = true;
        member.fenced_in = Some(epoch);
    }

    fn take_lead(&mut self, m: usize, epoch: u64, leadership: &Leadership) {
        let skips_marker = self.breaks(Flaw::WriteNoMarker);
        let member = &mut self.members[m];
        let continuing = member.lead().filter(|lead| lead.epoch == epoch).cloned();
        if continuing.is_none() && member.fenced_in != Some(epoch) {
            member.detach();
            member.mode = Mode::Resigned;
            return;
        }
        let begins = continuing.is_none();
        let (established, mut waiting) =
            continuing.map_or((skips_marker, Vec::new()), |lead| (lead.established, lead.waiting));
        if leadership.paused {
            waiting.retain(|(transaction, _)| transaction.writer().is_none());
        }
        member.mode = Mode::Leading(Lead {
            epoch,
            quorum: leadership.quorum,
            voters: leadership.voters.iter().copied().map(index).collect(),
            paused: leadership.paused,
            established,
            waiting,
        });
        member.admitted = leadership.admitted.iter().copied().collect();
        (member.confirmed, member.lagging, member.saw_primary) = (true, false, true);
        if begins && !skips_marker {
            member.begin_commit(Transaction::Marker(epoch as u16));
        }
        self.write_barrier(m, leadership);
    }

    fn write_barrier(&mut self, m: usize, leadership: &Leadership) {
        let barrier = leadership.barrier.map(|number| Transaction::Barrier(number as u16));
        if let Some(barrier) = barrier.filter(|&barrier| !self.members[m].holds(barrier)) {
            self.members[m].begin_commit(barrier);
        }
    }

    fn diverges(&self, m: usize, source: usize) -> bool {
        let harmless = self.members[m].harmless();
        let is_accounted_for = |held| harmless.contains(held) || self.members[source].holds(*held);
        !self.breaks(Flaw::AttachUnchecked) && !self.members[m].log.iter().all(is_accounted_for)
    }

    fn attach(&mut self, m: usize, source: usize, acknowledge: bool) {
        let discards_relay_log = self.breaks(Flaw::RepointDiscardsRelayLog);
        let diverges = self.diverges(m, source);
        let mut own = self.members[m]
            .log
            .iter()
            .filter(|logged| logged.writer() == Some(self.members[m].writer));
        let has_own = diverges && own.any(|&logged| !self.members[source].holds(logged));
        let member = &mut self.members[m];
        let pointed = matches!(member.mode, Mode::Following { source: old, .. } if old == source);
        if discards_relay_log && !pointed {
            member.log.truncate(member.applied);
        }
        member.detach();
        if diverges {
            member.failure = Some(ReplicationFailure::Diverged);
            member.has_quarantine_file |= has_own;
            return;
        }
        member.has_quarantine_file = false;
        member.mode = Mode::Following { source, acknowledge };
        (member.confirmed, member.saw_primary, member.fenced_in) = (true, true, None);
        self.audit_attach(m);
    }

    fn copy(&mut self, m: usize, order: &CopyOrder) {
        let member = &mut self.members[m];
        if member.mode != Mode::Detached {
            return member.detach();
        }
        member.confirmed = true;
        if member.order == order.number {
            return;
        }
        self.audit_discard(m, &order.tail);
        self.save(m, &order.tail);
        let donor = &self.members[index(order.donor)];
        let (log, admitted) = (donor.log[..donor.applied].to_vec(), donor.admitted.clone());
        let member = &mut self.members[m];
        (member.applied, member.copied) = (log.len(), log.len());
        (member.log, member.admitted, member.order) = (log, admitted, order.number);
        (member.failure, member.fenced_in, member.has_quarantine_file) = (None, None, false);
        member.writer.generation += 1;
        self.start(m);
        let requests = self.desired.requests;
        if let Some(host) = self.host_mut(m) {
            host.supervisor.copied_after = requests;
        }
    }
}
