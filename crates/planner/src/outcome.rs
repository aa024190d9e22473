//! How far the operation at the head of the queue has come. It succeeds only once its result has been
//! read back from the members.

use quorate_api::OperationPhase::{Cancelled, Failed, Pending, Running, Succeeded};
use quorate_api::{ErrantPolicy, OperationPhase, OperationStatus, Ordinal, Phase};

use crate::kinds::{self, Planner};
use crate::replicated;
use crate::shared::facts::Facts;
use crate::shared::report::ClusterReport;
use crate::shared::view::{Request, RequestedAction, View};
use crate::shared::wait::names;
use crate::shared::{requests, updates};

/// How far the platform is with its part of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Precondition {
    /// The platform has done its part.
    Done,
    /// The platform is at work, or waits, for this reason.
    Pending(String),
    /// The platform cannot go on without a user, for this reason.
    Blocked(String),
}

/// The status of the view's request. The view must be one for which there is nothing to plan.
pub fn outcome(
    cluster: &str,
    view: &View,
    report: &ClusterReport,
    precondition: &Precondition,
) -> Option<OperationStatus> {
    let request = view.request?;
    let change = Change { cluster, view, request, report, precondition };
    Some(
        kinds::leadership_outcome(cluster, view, request, report)
            .unwrap_or_else(|| change.status()),
    )
}

/// An operation's phase, and the message that goes with it.
type Verdict = (OperationPhase, String);

/// An operation that changes the members, as opposed to moving the primary role.
struct Change<'a> {
    cluster: &'a str,
    view: &'a View<'a>,
    request: &'a Request,
    report: &'a ClusterReport,
    precondition: &'a Precondition,
}

impl Change<'_> {
    fn status(&self) -> OperationStatus {
        let facts = Facts::of(self.view);
        let (phase, message) = self.verdict(facts.as_ref());
        let total = if self.target().is_some() { 1 } else { self.view.goal.members.len() };
        let goes_member_by_member = total > 1
            && !matches!(self.request.action, RequestedAction::Expand | RequestedAction::Rotate);
        let done = match &facts {
            _ if phase == Succeeded => total,
            Some(facts) if self.has_begun() && goes_member_by_member => {
                self.finished_members(facts)
            }
            _ => 0,
        };
        let message = message.trim_end().to_owned();
        OperationStatus {
            phase,
            progress: format!("{done}/{total}"),
            message,
            ..Default::default()
        }
    }

    /// The member that the operation is for, if it is for only one.
    fn target(&self) -> Option<Ordinal> {
        match self.request.action {
            RequestedAction::Rebuild(member) | RequestedAction::Resolve(member, _) => Some(member),
            _ => None,
        }
    }

    /// Some operations begin when the record accepts them. The others only follow the spec.
    fn has_begun(&self) -> bool {
        let needs_acceptance = self.target().is_some()
            || matches!(
                self.request.action,
                RequestedAction::Restart | RequestedAction::Reconfigure
            );
        !needs_acceptance || self.view.accepted_member().is_some()
    }

    fn verdict(&self, facts: Option<&Facts>) -> Verdict {
        if self.request.cancelled {
            return (Cancelled, self.explain_cancellation(facts));
        }
        if let Some(why) = facts.and_then(|facts| self.why_impossible(facts)) {
            return (Failed, why);
        }
        if !self.has_begun() {
            return (Pending, format!("Not begun yet. {}", self.report.message));
        }
        if let Some((facts, member)) = facts.zip(self.target()) {
            return self.member_repaired(facts, member).unwrap_or_else(|| self.running());
        }
        match (self.request.action, self.precondition) {
            (_, Precondition::Blocked(why)) => (Failed, why.clone()),
            (RequestedAction::Expand, Precondition::Done) => {
                (Succeeded, "Every volume has the size.".to_owned())
            }
            (RequestedAction::Rotate, Precondition::Done) => {
                (Succeeded, "Every server was read back with the new passwords.".to_owned())
            }
            (RequestedAction::Expand | RequestedAction::Rotate, Precondition::Pending(why)) => {
                (Running, why.clone())
            }
            (_, Precondition::Done) if self.report.phase == Phase::Stopped => {
                (Succeeded, "Every member is stopped, and the data is kept.".to_owned())
            }
            _ => facts.and_then(|facts| self.goal_reached(facts)).unwrap_or_else(|| self.running()),
        }
    }

    fn running(&self) -> Verdict {
        match self.precondition {
            Precondition::Pending(why) | Precondition::Blocked(why) => {
                (Running, format!("{} {why}", self.report.message).trim_start().to_owned())
            }
            Precondition::Done => (Running, self.report.message.clone()),
        }
    }

    /// How many members are known to be as the goal has them.
    fn finished_members(&self, facts: &Facts) -> usize {
        let goal = self.view.goal;
        if goal.stopped || facts.record.rollout.settings != goal.settings {
            return 0;
        }
        let finished = goal.members.iter().filter(|&&member| {
            !updates::is_unfinished(facts, member)
                && facts.settings_state(member).is_some()
                && !facts.awaits_restart(member)
                && kinds::member_trouble(self.cluster, facts, member).is_none()
        });
        finished.count()
    }

    /// Says what stops with the cancellation, and what goes on.
    fn explain_cancellation(&self, facts: Option<&Facts>) -> String {
        let rebuild = facts.and_then(|facts| facts.record.rollout.rebuild.as_ref());
        let message = match (self.request.action, rebuild) {
            (RequestedAction::Restart, _) => "No more members are restarted.",
            (RequestedAction::Rotate, _) => {
                "A change of passwords that has begun is still finished."
            }
            (RequestedAction::Resolve(_, ErrantPolicy::InjectEmpty), _) => {
                "Empty transactions that were ordered are still written, and the member then rejoins."
            }
            (RequestedAction::Rebuild(_) | RequestedAction::Resolve(..), Some(rebuild)) => {
                return format!(
                    "The volume of {} is already being deleted, so it still gets a fresh copy.",
                    rebuild.member.name(self.cluster)
                );
            }
            (RequestedAction::Rebuild(_) | RequestedAction::Resolve(..), None) => {
                "No volume is deleted. A copy that has begun goes on."
            }
            _ => {
                "The spec keeps the change, and the cluster goes on toward it. To take it back, \
                 change the spec."
            }
        };
        message.to_owned()
    }

    fn why_impossible(&self, facts: &Facts) -> Option<String> {
        match self.request.action {
            RequestedAction::Rebuild(member) => {
                let is_under_way = self.has_begun() && self.view.goal.members.contains(&member);
                let name = member.name(self.cluster);
                (!is_under_way && !requests::can_rebuild(facts, member))
                    .then(|| format!("{name} is not a member, or there is no other to copy from."))
            }
            RequestedAction::Resolve(member, policy) => {
                replicated::why_unresolvable(self.cluster, facts, member, policy)
            }
            _ => None,
        }
    }

    /// The success of a rebuild or a resolution, once it has one. Only its own member is judged, so
    /// that one of two broken members can be repaired.
    fn member_repaired(&self, facts: &Facts, member: Ordinal) -> Option<Verdict> {
        let is_leaving = !self.view.goal.members.contains(&member);
        let is_free_to_leave = is_leaving && facts.errant(member).is_none();
        let is_repaired = self.report.available
            && !facts.is_disrupted(member)
            && (is_free_to_leave || kinds::member_trouble(self.cluster, facts, member).is_none());
        // In a cluster that is not settled, the platform may be waiting for another member.
        let awaits_platform = *self.precondition != Precondition::Done && self.report.settled;
        if !is_repaired || awaits_platform {
            return None;
        }
        let result = match Planner::of(self.view) {
            _ if facts.may_differ(member) => {
                "has rejoined. Its data may differ from the other members'"
            }
            _ if is_leaving => "is out of quarantine, and may leave",
            Planner::WithPrimary(_) => "has a fresh copy, and votes",
            Planner::SelfManaged if self.report.settled => "has a new volume, and is in service",
            Planner::SelfManaged => return None,
        };
        Some((Succeeded, format!("{} {result}.", member.name(self.cluster))))
    }

    /// The verdict on an operation that waits for the whole goal, unless it is simply still running.
    fn goal_reached(&self, facts: &Facts) -> Option<Verdict> {
        let (cluster, report, goal) = (self.cluster, self.report, self.view.goal);
        let is_reconfigure = self.request.action == RequestedAction::Reconfigure;
        if is_reconfigure && let Some(refusal) = &report.refusal {
            // The operation fails only once the canary is back on the old settings.
            return Some((if has_rolled_back(facts) { Failed } else { Running }, refusal.clone()));
        }
        // New settings may be what a stuck cluster needs, so a reconfiguration goes on.
        if report.stuck && !is_reconfigure {
            return Some((Failed, report.message.clone()));
        }
        if !report.settled || *self.precondition != Precondition::Done {
            return None;
        }
        let version = &goal.version;
        let result = match self.request.action {
            RequestedAction::Restart => "Every member has restarted".to_owned(),
            RequestedAction::Reconfigure => {
                "The settings were read back from every member".to_owned()
            }
            RequestedAction::Upgrade => match other_version(facts) {
                Some((member, runs)) => {
                    let name = member.name(cluster);
                    return Some((Failed, format!("{name} runs {runs}, not {version}.")));
                }
                None => format!("Every member runs {version}"),
            },
            _ => format!("Ready: {}", names(cluster, &goal.members)),
        };
        let service = match Planner::of(self.view) {
            Planner::WithPrimary(_) => {
                format!(
                    "{} is the primary and takes writes.",
                    names(cluster, &facts.record.primary())
                )
            }
            Planner::SelfManaged => "All that the members hold is in service.".to_owned(),
        };
        Some((Succeeded, format!("{result}. {service}")))
    }
}

/// Whether a canary that refused its settings runs on the old ones again, or does not answer.
fn has_rolled_back(facts: &Facts) -> bool {
    facts.record.rollout.canary.as_ref().is_none_or(|canary| {
        let member = canary.member;
        let is_busy = facts.is_disrupted(member) || facts.awaits_restart(member);
        !is_busy && (facts.settings_state(member).is_some() || facts.observation(member).is_none())
    })
}

/// A member that does not run the goal's version or series, and the version that it runs.
fn other_version<'a>(facts: &Facts<'a>) -> Option<(Ordinal, &'a str)> {
    let wanted = facts.view.goal.version.as_str();
    facts.view.goal.members.iter().find_map(|&member| {
        let runs = facts.observation(member).and_then(|seen| seen.version.as_deref());
        let runs = runs.unwrap_or("nothing");
        let is_wanted =
            runs.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        (!is_wanted).then_some((member, runs))
    })
}
