//! Instances and volumes, and a platform that carries out the planner's actions at any later moment.

use std::collections::BTreeMap;

use quorate_api::Ordinal;
use quorate_planner::{MemberResources, PlatformActions};
use quorate_protocol::Server;

use super::set::Set;
use super::spec::Template;
use super::supervisor::Supervisor;
use super::world::{Desired, World};
use crate::members::MAX_MEMBERS;
use crate::members::{index, ordinal};

/// Only a world with a platform can change its spec. The others leave it out to have fewer states.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Platform {
    pub orders: Orders,
    pub hosts: [Host; MAX_MEMBERS],
}

/// What the platform has of one member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Host {
    /// The UIDs of its volume and of its latest instance.
    pub volume: u16,
    pub instance: u16,
    /// Whether that instance is gone.
    pub vacant: bool,
    pub template: Template,
    pub supervisor: Supervisor,
}

/// The actions that the platform was last given, and the spec that came with it.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Orders {
    pub stopped: bool,
    pub replace: Vec<(usize, String)>,
    pub discard: Option<(usize, String)>,
    /// The member whose saved transactions are to be copied, and the member that gets them.
    pub transfer: Option<(usize, usize)>,
    /// The members that the spec asks for, and that are not to be made yet.
    pub withheld: Set,
    pub template: Template,
}

impl Orders {
    pub fn new(platform_actions: PlatformActions, desired: Desired) -> Self {
        let by_index = |(member, uid)| (index(member), uid);
        Self {
            stopped: platform_actions.stopped,
            replace: platform_actions.replace.into_iter().map(by_index).collect(),
            discard: platform_actions.discard.map(by_index),
            transfer: platform_actions
                .transfer
                .map(|transfer| (index(transfer.from), index(transfer.to))),
            withheld: desired
                .members
                .iter()
                .filter(|&m| !platform_actions.members.contains(&ordinal(m)))
                .collect(),
            template: desired.spec.template,
        }
    }
}

impl World {
    pub fn add_platform(&mut self) {
        let mut platform = Platform::default();
        for (m, host) in platform.hosts.iter_mut().enumerate() {
            host.vacant = self.members.get(m).is_none_or(|member| !member.exists);
        }
        self.platform = Some(platform.into());
    }

    pub fn host(&self, m: usize) -> Option<&Host> {
        Some(&self.platform.as_ref()?.hosts[m])
    }

    pub fn host_mut(&mut self, m: usize) -> Option<&mut Host> {
        Some(&mut self.platform.as_mut()?.hosts[m])
    }

    pub fn has_agent(&self, m: usize) -> bool {
        let runs = |host: &Host| !host.vacant && host.template != Template::NoAgent;
        self.members[m].exists && self.host(m).is_none_or(runs)
    }

    pub fn resources(&self) -> BTreeMap<Ordinal, MemberResources> {
        let resources_of = |host: &Host| MemberResources {
            volume: Some(host.volume.to_string()),
            instance: (!host.vacant).then(|| host.instance.to_string()),
            outdated: !host.vacant && host.template != self.desired.spec.template,
            has_old_agent: false,
        };
        let existing = self.members_where(|_, member| member.exists).iter();
        existing.map(|m| (ordinal(m), self.host(m).map(resources_of).unwrap_or_default())).collect()
    }

    pub fn is_withheld(&self, m: usize) -> bool {
        !self.members[m].exists
            && self.platform.as_ref().is_some_and(|platform| platform.orders.withheld.has(m))
    }

    /// Whether its volume is to be deleted.
    pub fn is_losing_volume(&self, m: usize) -> bool {
        self.platform.as_ref().is_some_and(|platform| {
            let discard = platform.orders.discard.as_ref().filter(|(member, _)| *member == m);
            discard.is_some_and(|(_, uid)| *uid == platform.hosts[m].volume.to_string())
        })
    }

    pub fn has_platform_step(&self, m: usize) -> bool {
        let Some(Platform { orders, hosts }) = self.platform.as_deref() else { return false };
        let is_named =
            |named: &(usize, String)| named.0 == m && named.1 == hosts[m].instance.to_string();
        // The platform replaces these by itself: only it knows that they never ran.
        let never_started =
            hosts[m].template == Template::NoAgent && orders.template != Template::NoAgent;
        let is_due = if hosts[m].vacant {
            !orders.stopped
        } else {
            orders.stopped || never_started || orders.replace.iter().any(is_named)
        };
        self.members[m].exists && (is_due || self.is_losing_volume(m))
    }

    /// The instance goes before the volume, and a new one comes last.
    pub fn take_platform_step(&mut self, m: usize) {
        let loses_volume = self.is_losing_volume(m);
        let Some(Platform { orders, hosts }) = self.platform.as_deref_mut() else { return };
        let host = &mut hosts[m];
        if !host.vacant {
            self.evict(m);
        } else if loses_volume {
            self.delete_volume(m);
        } else {
            (host.instance, host.vacant) = (host.instance + 1, false);
            (host.template, host.supervisor.has_failed) = (orders.template, false);
        }
    }

    pub fn evict(&mut self, m: usize) {
        if self.members[m].server == Server::Running {
            self.crash(m);
        }
        if let Some(host) = self.host_mut(m) {
            host.vacant = true;
        }
    }

    pub fn delete_volume(&mut self, m: usize) {
        self.audit_deletion(m);
        self.members[m].wipe();
        if let Some(host) = self.host_mut(m) {
            (host.volume, host.vacant) = (host.volume + 1, true);
        }
    }
}
