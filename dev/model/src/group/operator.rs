//! The operator, which runs the real planner, its links to the agents, and the platform.

use std::collections::BTreeMap;
use std::rc::Rc;

use quorate_api::{DesiredState, OperationPhase, Ordinal, Phase, Record};
use quorate_planner::{
    MemberResources, Precondition, View, outcome, plan, platform_actions, report, routes,
};
use rand::RngExt;

use super::agent::Agent;
use super::world::{Disk, Event, Member, TICK, World};
use crate::members::ordinal;

/// How many ticks the operator may go on believing the last observation of an agent that is gone.
const SILENCE: u64 = 8;

impl World {
    /// Each link keeps its order, and loses what is sent while it is cut.
    pub fn exchange_messages(&mut self, m: usize) {
        let (now, seen) = (self.now, self.observe(m).filter(|_| !self.members[m].is_cut_off));
        let member = &mut self.members[m];
        let last = member
            .observations_in_flight
            .back()
            .map_or(self.observations.get(&ordinal(m)), |sent| sent.1.as_ref());
        let is_linked = seen.is_some();
        if last != seen.as_ref() {
            let limit = if is_linked { member.delay } else { SILENCE };
            member
                .observations_in_flight
                .push_back((now + self.random.random_range(0..=limit), seen));
        }
        while let Some((_, seen)) =
            member.observations_in_flight.pop_front_if(|(due, _)| *due <= now)
        {
            match seen {
                Some(seen) => self.observations.insert(ordinal(m), seen),
                None => self.observations.remove(&ordinal(m)),
            };
        }
        if let Some(record) = self.record.clone().filter(|_| is_linked) {
            let last =
                member.records_in_flight.back().map(|sent| &sent.1).or(member.disk.record.as_ref());
            if last != Some(&record) {
                member
                    .records_in_flight
                    .push_back((now + self.random.random_range(0..=member.delay), record));
            }
        }
        while let Some((_, record)) =
            self.members[m].records_in_flight.pop_front_if(|(due, _)| *due <= now)
        {
            if self.members[m].agent.is_some() {
                self.deliver(m, record);
            }
        }
    }

    fn resources(&self) -> BTreeMap<Ordinal, MemberResources> {
        let resources_of = |(m, member): (usize, &Member)| {
            let (volume, instance) =
                (Some(member.volume?.to_string()), member.instance.map(|uid| uid.to_string()));
            Some((ordinal(m), MemberResources { volume, instance, ..MemberResources::default() }))
        };
        self.members.iter().enumerate().filter_map(resources_of).collect()
    }

    /// One pass of the cluster reconciler. Returns whether it stored a record.
    pub fn operate(&mut self) -> bool {
        let is_draining = |m: &usize| self.members[*m].agent.iter().any(|agent| agent.is_stopping);
        self.goal.draining = (0..self.members.len()).filter(is_draining).map(ordinal).collect();
        let (goal, record, request) =
            (self.goal.clone(), self.record.clone(), self.request.clone());
        let (existing, observations) = (self.resources(), std::mem::take(&mut self.observations));
        let view = View {
            goal: &goal,
            record: record.as_deref(),
            observations: &observations,
            existing: &existing,
            request: request.as_ref(),
            stage_age: TICK * (self.now - self.stage_began) as u32,
        };
        let falsified = self.flaw.zip(view.record).map(|(flaw, record)| {
            let mut falsified = observations.clone();
            flaw.falsify(&mut falsified, record);
            falsified
        });
        let plan =
            plan(&View { observations: falsified.as_ref().unwrap_or(&observations), ..view });
        let (routes, platform_actions) = (routes(&view), platform_actions(&view));
        self.audit_plan(&view, &plan);
        self.audit_orders(&view, &routes, &platform_actions);
        self.is_ready = false;
        if plan.record.is_none() && !routes.is_primary_moving {
            let report = report("shop", &view, plan.wait.as_ref());
            self.audit_report(&routes, &report);
            self.is_ready = report.phase == Phase::Ready && request.is_none();
            let status = outcome("shop", &view, &report, &Precondition::Done);
            let is_open =
                |phase| matches!(phase, OperationPhase::Pending | OperationPhase::Running);
            if let Some(status) = status.filter(|status| !is_open(status.phase)) {
                self.request = None;
                self.log(format!("{:?}: {}", status.phase, status.message));
            }
        }
        (self.observations, self.platform_actions, self.wait) =
            (observations, Some(platform_actions), plan.wait);
        plan.record.map(|next| self.store(next)).is_some()
    }

    fn store(&mut self, next: Record) {
        if self
            .record
            .as_ref()
            .is_none_or(|record| (record.epoch, &record.stage) != (next.epoch, &next.stage))
        {
            self.stage_began = self.now;
        }
        let entries = next.members.iter().map(|(member, entry)| {
            let hold = if entry.desired_state == DesiredState::Hold { " held" } else { "" };
            format!("{}:{:?}{hold}", member.0, entry.vote)
        });
        let group = next
            .group
            .as_ref()
            .map(|group| (group.generation, group.bootstrap_disk.map(|disk| disk.0)));
        self.log(format!(
            "record {}.{} {:?} writer {:?} W={} generation and bootstrapper {group:?} [{}] {:?}",
            next.epoch,
            next.revision,
            next.stage,
            next.primary().map(|member| member.0),
            next.quorum.acks,
            Vec::from_iter(entries).join(", "),
            next.rollout.update,
        ));
        self.excuse_unflushed(&next);
        self.record = Some(Rc::new(next));
    }

    /// One step of the platform. The instance goes before the volume, and a new one comes last.
    pub fn take_platform_step(&mut self, m: usize) {
        let uid = self.unique_number();
        let (Some(platform_actions), member) = (&self.platform_actions, &mut self.members[m])
        else {
            return;
        };
        let is_member = platform_actions.members.contains(&ordinal(m));
        let volume = member.volume.map(|volume| (ordinal(m), volume.to_string()));
        let loses_volume = volume.is_some() && platform_actions.discard == volume;
        if let Some(agent) = &mut member.agent {
            agent.is_stopping |= !is_member || loses_volume || platform_actions.stopped;
        } else if loses_volume || !is_member && !self.keeps_volumes {
            (member.volume, member.instance, member.disk) = (None, None, Disk::empty(uid));
            if loses_volume {
                self.count(Event::Discard);
            }
        } else if !is_member || platform_actions.stopped {
            member.instance = None;
        } else {
            if member.volume.is_none() {
                (member.volume, member.disk) = (Some(uid), Disk::empty(uid));
            }
            member.instance.get_or_insert(uid);
            member.agent = Some(Agent::default());
        }
    }
}
