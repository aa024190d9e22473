//! The planner's entry points, and the one place that picks the code for a cluster's kind.

use quorate_api::{Kind, LogTraits, OperationStatus, Ordinal, Record};
use quorate_protocol::Role;

use crate::group::GroupRules;
use crate::primary::{self, Rules};
use crate::replicated::ReplicatedRules;
use crate::self_managed;
use crate::shared::events::EventDraft;
use crate::shared::facts::Facts;
use crate::shared::origin;
use crate::shared::platform_actions::PlatformActions;
use crate::shared::report::ClusterReport;
use crate::shared::routes::Routes;
use crate::shared::trouble::Trouble;
use crate::shared::view::{Request, View};
use crate::shared::wait::Wait;

/// The code that plans for a kind of cluster.
#[derive(Clone, Copy)]
pub(crate) enum Planner {
    /// The planner chooses a primary, by the rules of a replicated cluster or of a group.
    WithPrimary(&'static dyn Rules),
    /// The servers elect their own leaders.
    SelfManaged,
}

impl Planner {
    /// A replicated cluster or a group stays the kind that its newest record says, because its data
    /// was made that way. The goal decides only while nobody has a record.
    pub fn of(view: &View) -> Self {
        let stored = view.observations.values().filter_map(|seen| seen.record.as_ref());
        let newest = view.record.into_iter().chain(stored).max_by_key(|record| record.stamp());
        match (view.goal.kind, newest) {
            (Kind::Ensemble | Kind::Shards { .. }, _) => Self::SelfManaged,
            (Kind::Replicated | Kind::Group, Some(record)) => Self::with_primary(record),
            (Kind::Replicated, None) => Self::WithPrimary(&ReplicatedRules),
            (Kind::Group, None) => Self::WithPrimary(&GroupRules),
        }
    }

    /// A record has no field for its kind. It has an optional part for a self-managed cluster, one
    /// for a group, and neither for a replicated cluster.
    fn of_record(record: &Record) -> Self {
        match record.self_managed {
            Some(_) => Self::SelfManaged,
            None => Self::with_primary(record),
        }
    }

    fn with_primary(record: &Record) -> Self {
        match record.group {
            Some(_) => Self::WithPrimary(&GroupRules),
            None => Self::WithPrimary(&ReplicatedRules),
        }
    }
}

/// What to do next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The record to store by compare-and-swap.
    pub record: Option<Record>,
    /// Whether writes may be waiting for the record, so that any operator is to store it, even one
    /// without the Lease.
    pub urgent: bool,
    /// Why there is no primary, when there is none and nothing can be done about it yet.
    pub wait: Option<Wait>,
}

/// Decides the next record.
pub fn plan(view: &View) -> Plan {
    let planner = Planner::of(view);
    let decision = match (origin::newer_format(view), planner) {
        (Some(format), _) => Err(Wait::NewerFormat(format)),
        (None, Planner::WithPrimary(rules)) => primary::decide(view, rules),
        (None, Planner::SelfManaged) => self_managed::decide(view),
    };
    let urgent = match (planner, view.record, &decision) {
        (Planner::WithPrimary(_), Some(old), Ok(Some(new))) => {
            primary::failover::is_urgent(old, new)
        }
        _ => false,
    };
    match decision {
        Ok(record) => Plan { record, urgent, wait: None },
        Err(wait) => Plan { record: None, urgent, wait: Some(wait) },
    }
}

/// The role that a record gives a member, if the record lists the member.
pub fn role(record: &Record, member: Ordinal) -> Option<Role> {
    match Planner::of_record(record) {
        Planner::WithPrimary(_) => primary::roles::role(record, member),
        Planner::SelfManaged => self_managed::role(record, member),
    }
}

/// Where clients are sent under the view's record.
pub fn routes(view: &View) -> Routes {
    match Planner::of(view) {
        Planner::WithPrimary(_) => primary::roles::routes(view),
        Planner::SelfManaged => self_managed::routes(view),
    }
}

/// What a platform is to do under the view's record.
pub fn platform_actions(view: &View) -> PlatformActions {
    match Planner::of(view) {
        Planner::WithPrimary(rules) => primary::platform_actions(view, rules),
        Planner::SelfManaged => self_managed::platform_actions(view),
    }
}

/// The events for what happened between one stored record and the next.
pub fn events(
    cluster: &str,
    log: LogTraits,
    old: Option<&Record>,
    new: &Record,
) -> Vec<EventDraft> {
    match (Planner::of_record(new), old) {
        (Planner::WithPrimary(rules), _) => primary::events::events(cluster, rules, log, old, new),
        (Planner::SelfManaged, Some(old)) => self_managed::events(cluster, log, old, new),
        (Planner::SelfManaged, None) => Vec::new(),
    }
}

/// Describes a cluster's health, given what [`plan`] waits for in the same view.
pub fn report(cluster: &str, view: &View, wait: Option<&Wait>) -> ClusterReport {
    match Planner::of(view) {
        Planner::WithPrimary(rules) => primary::report::report(cluster, view, rules, wait),
        Planner::SelfManaged => self_managed::report(cluster, view, wait),
    }
}

/// The steps toward the view's goal, then a line on whether writes pause. There are no steps without
/// a record, or with nothing to do.
///
/// `restart` says why every member would have to restart, if it would. `primary_first` says why the
/// primary would have to restart before the others.
pub fn forecast(
    cluster: &str,
    view: &View,
    restart: Option<&str>,
    primary_first: Option<&str>,
) -> Vec<String> {
    let lines = match Planner::of(view) {
        Planner::WithPrimary(rules) => primary::Context::of(view, rules)
            .map(|context| primary::forecast::forecast(cluster, &context, restart, primary_first)),
        Planner::SelfManaged => (Facts::of(view).as_ref().and_then(self_managed::Context::of))
            .map(|context| self_managed::forecast(cluster, &context, restart)),
    };
    lines.unwrap_or_default()
}

/// What keeps one member from being ready.
pub(crate) fn member_trouble(cluster: &str, facts: &Facts, member: Ordinal) -> Option<Trouble> {
    match Planner::of(facts.view) {
        Planner::WithPrimary(rules) => {
            rules.member_trouble(cluster, &primary::Context::of(facts.view, rules)?, member)
        }
        Planner::SelfManaged => {
            self_managed::member_trouble(cluster, &self_managed::Context::of(facts)?, member)
        }
    }
}

/// The status of a switchover or a recovery. Returns `None` for any other request.
pub(crate) fn leadership_outcome(
    cluster: &str,
    view: &View,
    request: &Request,
    report: &ClusterReport,
) -> Option<OperationStatus> {
    match Planner::of(view) {
        Planner::WithPrimary(rules) => {
            primary::outcome::outcome(cluster, view, rules, request, report)
        }
        Planner::SelfManaged => self_managed::outcome(cluster, view, request, report),
    }
}
