//! The frame of a cluster's report, which each kind fills with its [`Findings`].
//!
//! Nothing in a report changes with the load, so the status of a steady cluster is never rewritten.

use std::collections::BTreeMap;

use quorate_api::{MemberRole, Ordinal, Phase};

use super::facts::Facts;
use super::trouble::{Trouble, fault, has_stuck_member};
use super::view::View;
use super::wait::Wait;
use super::{canary, certificate, platform_actions, warnings};

/// A cluster's health.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterReport {
    /// The cluster's state in one word.
    pub phase: Phase,
    /// What the cluster waits for, and what the user can do.
    pub message: String,
    /// Whether the cluster takes writes.
    pub available: bool,
    /// Names a shard that takes no writes, though others may.
    pub offline: Option<String>,
    /// Whether a majority of voters holds every acknowledged write.
    pub durable: ConditionState,
    /// Whether the cluster takes writes, every member is in service, and nothing is left to do.
    pub settled: bool,
    /// Whether a member or the choice of a primary needs a user's help.
    pub stuck: bool,
    /// Why the goal's settings are not in effect. That needs a user too, but blocks nothing else.
    pub refusal: Option<String>,
    /// Whether a quarantine lasts until a user decides.
    pub undecided: bool,
    /// A reminder of members whose data may differ from the others'.
    pub differing: Option<String>,
    /// A warning of volumes that are nearly full.
    pub filling: Option<String>,
    /// A warning that the servers' certificate has expired, or is about to.
    pub expiry: Option<String>,
    /// A warning that the number of members is a poor choice.
    pub size_warning: Option<String>,
    /// The members that still have the agent of an earlier protocol, and how they get a new one.
    pub old_agents: Option<String>,
    /// The health of each member that is to run.
    pub members: BTreeMap<Ordinal, MemberReport>,
}

/// The value of a status condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionState {
    /// Whether the condition is true.
    pub holds: bool,
    /// The reason in one word, for programs.
    pub reason: &'static str,
    /// The reason in a sentence, for people.
    pub message: String,
}

impl ConditionState {
    pub(crate) fn yes(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: true, reason, message: message.into() }
    }

    pub(crate) fn no(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: false, reason, message: message.into() }
    }
}

/// A member's health.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberReport {
    /// The role that the routes give the member.
    pub role: MemberRole,
    /// Whether clients may be sent to the member.
    pub ready: bool,
    /// Whether the member has transactions that the primary lacks.
    pub quarantined: bool,
    /// Whether the member kept changes that the others lack.
    pub differs: bool,
    /// Whether a setting waits for a restart.
    pub pending_restart: bool,
}

/// The parts of a report that depend on the kind of cluster. A field that [`ClusterReport`] has too
/// goes there as it is.
pub(crate) struct Findings<'a> {
    /// The facts, if the cluster is running far enough to be compared with its spec.
    pub running: Option<&'a Facts<'a>>,
    pub troubles: Vec<Trouble>,
    /// Whether the kind has found something that only a user can fix.
    pub needs_user: bool,
    pub available: bool,
    pub offline: Option<String>,
    /// `None` until the cluster is bootstrapped.
    pub durable: Option<ConditionState>,
    pub undecided: bool,
    pub differing: Option<String>,
    /// The phase during a failover or an outage, given whether any trouble is a fault.
    pub disturbed_phase: &'a dyn Fn(bool) -> Option<Phase>,
    /// Joins the troubles into the status message.
    pub summarise: fn(&[Trouble]) -> String,
    pub member: &'a dyn Fn(Ordinal) -> MemberReport,
}

/// Completes a kind's findings with all that is the same for every kind.
pub(crate) fn assemble(
    cluster: &str,
    view: &View,
    wait: Option<&Wait>,
    findings: Findings,
) -> ClusterReport {
    let mut troubles = findings.troubles;
    // Refused settings block nothing, so a cluster that has gone back to the old ones is settled.
    let settled = findings.running.is_some() && troubles.is_empty();
    let refusal = findings.running.and_then(|facts| canary::explain_refusal(cluster, facts));
    if let Some(refusal) = &refusal {
        troubles
            .extend(fault(format!("{refusal} Correct spec.parameters, or take the change back.")));
    }
    let cannot_run = || has_stuck_member(view) || wait.is_some_and(Wait::needs_user);
    let never_served = || ConditionState::no("Creating", "The cluster has not served yet.");
    let members = platform_actions::members(view).into_iter();
    ClusterReport {
        phase: phase(view, &troubles, findings.disturbed_phase),
        message: (findings.summarise)(&troubles),
        available: findings.available,
        offline: findings.offline,
        durable: findings.durable.unwrap_or_else(never_served),
        settled,
        stuck: findings.needs_user || !view.goal.stopped && cannot_run(),
        refusal,
        undecided: findings.undecided,
        differing: findings.differing,
        filling: warnings::full_volumes(cluster, view),
        expiry: certificate::warning(view),
        size_warning: warnings::size_warning(view.goal.kind, view.goal.members.len()),
        old_agents: warnings::old_agents(cluster, view),
        members: members.map(|member| (member, (findings.member)(member))).collect(),
    }
}

fn phase(view: &View, troubles: &[Trouble], disturbed: &dyn Fn(bool) -> Option<Phase>) -> Phase {
    if view.goal.stopped {
        return if troubles.is_empty() { Phase::Stopped } else { Phase::Updating };
    }
    if view.record.is_some_and(|record| !record.bootstrapped) {
        return Phase::Creating;
    }
    let has_fault = troubles.iter().any(|trouble| trouble.is_fault);
    if let Some(phase) = disturbed(has_fault) {
        phase
    } else if view.record.is_none() {
        Phase::Creating
    } else if has_fault {
        Phase::Degraded
    } else if troubles.is_empty() {
        Phase::Ready
    } else {
        Phase::Updating
    }
}
