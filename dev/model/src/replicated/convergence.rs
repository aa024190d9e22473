//! What a rollout promises: that it ends on the spec, and that its reports of success are true.

use quorate_api::{ErrantPolicy, OperationPhase, Phase};
use quorate_planner::{ClusterReport, Precondition, RequestedAction, View};

use super::member::Mode;
use super::platform::Orders;
use super::reading::Timers;
use super::spec::Parameters;
use super::stored::Stored;
use super::supervisor::parameters_of;
use super::world::World;
use crate::error::Violation;
use crate::members::index;

const CLUSTER: &str = "shop";

fn report(view: &View) -> ClusterReport {
    quorate_planner::report(CLUSTER, view, quorate_planner::plan(view).wait.as_ref())
}

impl World {
    fn informed<T>(&self, at: impl FnOnce(&View) -> T) -> T {
        let readings = self.readings(Timers::Fresh);
        self.with_view(&readings.iter().collect::<Vec<_>>(), Timers::Fresh, at)
    }

    /// What the platform is to do, if that differs from what it was last told.
    pub fn new_orders(&self) -> Option<Orders> {
        let given = &self.platform.as_ref()?.orders;
        let orders = Orders::new(self.informed(quorate_planner::platform_actions), self.desired);
        (orders != *given).then_some(orders)
    }

    /// What the user is told of an operation that changes the members, if nothing is to be planned.
    pub fn operation_phase(&self) -> Option<OperationPhase> {
        self.platform.as_ref()?;
        self.desired.action.filter(|act| {
            !matches!(act, RequestedAction::Switchover(_) | RequestedAction::Recover(_))
        })?;
        // The operator itself fails any other operation on a stopped cluster.
        self.desired
            .action
            .filter(|act| *act == RequestedAction::Converge || !self.desired.spec.stopped)?;
        let surplus = self.members_where(|m, member| {
            let is_there = member.exists && self.host(m).is_some_and(|host| !host.vacant);
            is_there && (self.desired.spec.stopped || !self.is_wanted(m))
        });
        let precondition = if surplus.count() == 0 && self.new_orders().is_none() {
            Precondition::Done
        } else {
            Precondition::Pending(String::new())
        };
        self.informed(|view| {
            quorate_planner::plan(view).record.is_none().then_some(())?;
            Some(quorate_planner::outcome(CLUSTER, view, &report(view), &precondition)?.phase)
        })
    }

    fn is_stopped(&self) -> bool {
        self.members_where(|m, _| self.has_agent(m)).count() == 0
    }

    fn all_run_on(&self, parameters: Parameters) -> bool {
        self.desired.members.iter().all(|m| {
            self.members[m].is_running()
                && self.host(m).is_some_and(|host| host.supervisor.given == parameters)
        })
    }

    fn all_have_the_template(&self) -> bool {
        let hosts = self.desired.members.iter().filter_map(|m| self.host(m));
        hosts.into_iter().all(|host| host.template == self.desired.spec.template)
    }

    fn is_done(&self, action: RequestedAction) -> bool {
        let desired = self.desired;
        let has_primary =
            self.members_where(|m, _| self.serves(m) && desired.members.has(m)).count() > 0;
        let supervisor = |m| self.host(m).map(|host| host.supervisor).unwrap_or_default();
        match action {
            // A member that is leaving only has to be out of quarantine.
            RequestedAction::Resolve(member, _) if !desired.members.has(index(member)) => {
                self.record.as_ref().is_some_and(|record| record.errant(index(member)).is_none())
            }
            RequestedAction::Resolve(member, ErrantPolicy::InjectEmpty) => {
                let member = &self.members[index(member)];
                !member.has_quarantine_file && member.mode != Mode::Detached
            }
            RequestedAction::Rebuild(member) | RequestedAction::Resolve(member, _) => {
                let m = index(member);
                supervisor(m).copied_after == desired.requests && self.members[m].order > 0
            }
            RequestedAction::Reconfigure => {
                let parameters = desired.spec.parameters;
                has_primary && parameters.are_sound() && self.all_run_on(parameters)
            }
            RequestedAction::Restart => {
                has_primary
                    && desired
                        .members
                        .iter()
                        .all(|m| supervisor(m).started_after == desired.requests)
            }
            _ if desired.spec.stopped => self.is_stopped(),
            _ => has_primary && self.all_have_the_template(),
        }
    }

    pub fn audit_outcome(&mut self) {
        let succeeded = self.operation_phase() == Some(OperationPhase::Succeeded);
        if succeeded && self.desired.action.is_some_and(|act| !self.is_done(act)) {
            self.violate(Violation::FalseSuccess);
        }
    }

    /// Settings that no server takes must not be given to a primary that could have been spared.
    pub fn audit_settings(&mut self, next: &Stored) {
        let Some(old) =
            self.record.as_ref().filter(|old| old.bootstrapped && self.platform.is_some())
        else {
            return;
        };
        let Some(primary) = next.primary().map(index) else { return };
        let given = parameters_of(next, primary);
        let has_replica = self.acknowledgers(primary).iter().any(|m| {
            self.desired.members.has(m)
                && old.entry(m).is_some_and(|entry| entry.vote.acknowledges())
        });
        let had_sound =
            Parameters::of(&old.rollout.settings).are_sound() && !old.rollout.skipped_canary;
        if had_sound && !given.are_sound() && given != parameters_of(old, primary) && has_replica {
            self.violate(Violation::BadSettingsOnPrimary);
        }
    }

    /// Whether a world at rest is as its spec says, or has said why not and undone the attempt.
    pub fn has_converged(&self) -> bool {
        let Some(platform) = &self.platform else { return true };
        let (spec, report) = (self.desired.spec, self.informed(report));
        if spec.stopped {
            return report.phase == Phase::Stopped && self.is_stopped();
        }
        let Some(rollout) = self.record.as_ref().map(|record| &record.rollout) else {
            return false;
        };
        let earlier = Parameters::of(&rollout.settings);
        let has_settings = if spec.parameters.are_sound() {
            report.refusal.is_none() && self.all_run_on(spec.parameters)
        } else {
            report.refusal.is_some() && self.all_run_on(earlier)
        };
        let is_idle = platform.orders.replace.is_empty() && platform.orders.discard.is_none();
        report.settled && has_settings && is_idle && self.all_have_the_template()
    }

    /// Whether a quarantine lasts under a primary, though it does not need a user's decision.
    pub fn has_unresolved_quarantine(&self) -> bool {
        self.platform.is_some()
            && self.record.as_ref().is_some_and(|record| record.primary().is_some())
            && self.quarantined().count() > 0
            && (self.desired.policy == ErrantPolicy::Rebuild || !self.informed(report).undecided)
    }

    pub fn describe_report(&self) -> String {
        format!("  {}\n", self.informed(report).message)
    }
}
