//! The clients, and the properties.

use std::collections::BTreeMap;
use std::time::Duration;

use quorate_api::{Cause, DesiredState, MemberRole, Ordinal, Record, Stage};
use quorate_planner::{ClusterReport, Plan, PlatformActions, Routes, View, plan};
use quorate_protocol::GroupState;

use super::component::Entry;
use super::world::{Event, World};
use crate::members::index;

#[derive(Default)]
pub struct Ledger {
    pub violation: Option<String>,
    /// Each acknowledged commit, by its place in the log.
    acknowledged: Vec<(usize, u32)>,
    /// The newest component that has committed.
    committer: usize,
    /// The epoch of the last writer that the routes named.
    routed: u64,
    /// The generation of the last `recover`, after which nothing is promised of earlier servers.
    recovered_in: u64,
    /// The last member that was told to join, and the revision that told it.
    last_joiner: Option<(Ordinal, u64)>,
    pub was_wiped: bool,
    pub was_scaled: bool,
}

impl World {
    pub fn fail(&mut self, violation: String) {
        self.ledger.violation.get_or_insert(violation);
    }

    /// Clients write to any server that is open, wherever the routes lead by now.
    pub fn write(&mut self, m: usize) {
        let server = self.members[m].server.as_ref().filter(|server| server.open.is_some());
        let Some(c) = server.and_then(|_| self.component_of(m)).filter(|c| self.is_whole(*c))
        else {
            return;
        };
        let (commit, at) = (self.unique_number(), self.components[c].log.entries.len());
        self.append(c, Entry::Commit(commit));
        // Some are sent to the others, and their clients never hear of them.
        if self.chance(1, 8) {
            return;
        }
        let member = &mut self.members[m];
        member.disk.flushed = at + 1;
        member.server.iter_mut().for_each(|server| server.applied = at + 1);
        self.count(Event::Commit);
        if self.components[c].generation.1 >= self.ledger.recovered_in {
            if c < self.ledger.committer {
                self.fail("two components commit".into());
            }
            self.ledger.committer = c;
            self.ledger.acknowledged.push((at, commit));
        }
    }

    /// No position says what is flushed, so a voter may be let go while only it has flushed a commit.
    pub fn excuse_unflushed(&mut self, next: &Record) {
        let counted = |record: &Record| {
            let voters = record.voters().filter(|(_, entry)| entry.vote.acknowledges());
            Vec::from_iter(voters.map(|(member, _)| index(member)))
        };
        let staying = counted(next);
        if self.record.as_ref().is_some_and(|old| counted(old).len() > staying.len()) {
            let flushed = staying.iter().map(|&m| self.members[m].disk.flushed).max();
            self.ledger.acknowledged.retain(|(at, _)| Some(*at) < flushed);
        }
    }

    pub fn audit_writers(&mut self) {
        for m in 0..self.members.len() {
            let (member, ledger) = (&self.members[m], &self.ledger);
            let server =
                member.server.as_ref().filter(|server| server.generation.1 >= ledger.recovered_in);
            let Some((server, epoch)) = server.and_then(|server| Some((server, server.open?)))
            else {
                continue;
            };
            let Some(log) = self.component_of(m).and(member.disk.log.as_ref()) else { continue };
            let applied = &log.entries[..server.applied];
            let lacks = |&(at, id): &(usize, u32)| applied.get(at) != Some(&Entry::Commit(id));
            if epoch < ledger.routed {
                self.fail(format!("member {m} can still commit, and the routes have moved on"));
            } else if !ledger.was_wiped && ledger.acknowledged.iter().any(lacks) {
                self.fail(format!("member {m} serves without an acknowledged commit"));
            }
        }
    }

    pub fn audit_orders(
        &mut self,
        view: &View,
        routes: &Routes,
        platform_actions: &PlatformActions,
    ) {
        if !self.ledger.was_scaled && platform_actions.members != view.goal.members {
            self.fail(format!("the platform is asked for {:?}", platform_actions.members));
        }
        let Some(writer) = routes.primary else { return };
        let is_replica = |member| routes.replicas.contains(&member);
        if is_replica(writer) || !routes.successor.is_none_or(is_replica) {
            self.fail(format!("a member has two roles in {routes:?}"));
        }
        if routes.stamp.epoch != self.ledger.routed {
            self.ledger.routed = routes.stamp.epoch;
            self.count(Event::NewWriter);
            self.audit_writers();
        }
    }

    pub fn audit_report(&mut self, routes: &Routes, report: &ClusterReport) {
        if !report.settled || self.goal.stopped {
            return;
        }
        let with = |role| report.members.values().filter(|member| member.role == role).count();
        let mut staying = self.goal.members.difference(&self.goal.draining);
        let has_backup =
            routes.successor.is_some() || staying.all(|member| Some(*member) == routes.primary);
        if with(MemberRole::Primary) != 1 || with(MemberRole::None) > 0 || !has_backup {
            self.fail(format!("it has settled on {routes:?}"));
        }
    }

    pub fn audit_plan(&mut self, view: &View, planned: &Plan) {
        let Some((old, was)) =
            view.record.and_then(|record| Some((record, record.group.as_ref()?)))
        else {
            self.ledger.last_joiner = None;
            if planned.record.as_ref().is_some_and(|record| record.revision == 1)
                && self.ledger.was_wiped
            {
                // No disk is left that knows of the old cluster, and this is a new one.
                (self.ledger.routed, self.ledger.recovered_in) = (0, 0);
            }
            return self.track_recovery(planned.record.as_ref());
        };
        if was.bootstrap_disk.is_none() && self.flaw.is_none() {
            let bootstrapper = |plan: &Plan| plan.record.as_ref()?.group.as_ref()?.bootstrap_disk;
            let later = plan(&View { stage_age: Duration::from_secs(86_400), ..*view });
            if bootstrapper(&later) != bootstrapper(planned) {
                self.fail("time changes who bootstraps the group".into());
            }
        }
        let Some(new) = &planned.record else { return };
        let Some(is) = &new.group else { return };
        if is.generation != was.generation {
            self.ledger.last_joiner = None;
            self.count(Event::Halt);
            self.track_recovery(Some(new));
        } else if was.bootstrap_disk.is_none() && is.bootstrap_disk.is_some() {
            self.audit_bootstrapper(view, new);
        } else {
            self.audit_joins(view, old, new);
        }
    }

    fn track_recovery(&mut self, record: Option<&Record>) {
        let is_recovery =
            |record: &&Record| record.stage == Stage::Fencing { cause: Cause::Recovery };
        let group = record.filter(is_recovery).and_then(|record| record.group.as_ref());
        if let Some(group) = group.filter(|group| group.starts_new_history) {
            self.ledger.recovered_in = group.generation;
            self.ledger.acknowledged.clear();
            self.count(Event::Recovery);
        }
    }

    /// The positions are those on the disks, whatever the operator was told.
    fn audit_bootstrapper(&mut self, view: &View, record: &Record) {
        let mut held = BTreeMap::new();
        for (voter, entry) in record.voters() {
            let member = &self.members[index(voter)];
            let seen = view.observations.get(&voter).and_then(|seen| seen.membership.as_ref());
            let is_there = member.disk.id == entry.disk;
            let generation = record.group.as_ref().map(|group| group.generation);
            let runs = member
                .server
                .as_ref()
                .is_some_and(|server| Some(server.generation.1) != generation);
            if seen.is_none_or(|membership| membership.state != GroupState::Halted)
                || is_there && runs
            {
                return self
                    .fail(format!("a bootstrapper is chosen before member {} halted", voter.0));
            }
            if let Some(log) = member.disk.log.as_ref().filter(|_| is_there) {
                held.insert(entry.disk, log.position(log.entries.len()));
            }
        }
        let bootstrapper = record.group.as_ref().and_then(|group| held.get(&group.bootstrap_disk?));
        if bootstrapper.is_some_and(|most| !held.values().all(|other| most.contains(other))) {
            self.fail(format!("the bootstrapper is behind another of {held:?}"));
        }
        self.count(Event::Bootstrap);
    }

    /// Checks that no member is told to join before the last has joined, failed or fallen silent.
    fn audit_joins(&mut self, view: &View, old: &Record, new: &Record) {
        let has = |record: &Record, member, state| {
            record.members.get(&member).is_some_and(|entry| entry.desired_state == state)
        };
        let is_let_in = |member: &Ordinal| {
            has(old, *member, DesiredState::Hold) && has(new, *member, DesiredState::Follow)
        };
        for member in new.members.keys().copied().filter(is_let_in) {
            self.count(Event::JoinOrder);
            let last = self.ledger.last_joiner.replace((member, new.revision));
            let Some((last, given)) = last.filter(|previous| {
                previous.0 != member && has(new, previous.0, DesiredState::Follow)
            }) else {
                continue;
            };
            let seen =
                view.observations.get(&last).filter(|seen| seen.disk == new.members[&last].disk);
            let is_busy = seen.is_some_and(|seen| {
                // A member that returns on a volume that was kept goes by the record that it left with.
                let has_heard = |record: &Record| {
                    record.revision >= given || has(record, last, DesiredState::Follow)
                };
                !seen.record.as_ref().is_some_and(has_heard)
                    || seen
                        .membership
                        .iter()
                        .any(|membership| membership.state == GroupState::Joining)
            });
            if is_busy {
                self.fail(format!("members {} and {} both have a turn to join", last.0, member.0));
            }
        }
    }
}
