//! The sentences of a status message, and those that all kinds share.

use quorate_api::{Ordinal, Record};
use quorate_protocol::Observation;

use super::facts::{Facts, cannot_start};
use super::view::View;
use super::wait::names;

/// Something that keeps a cluster from being ready.
pub(crate) struct Trouble {
    pub message: String,
    /// Whether it is a fault, rather than a step on the way to the spec.
    pub is_fault: bool,
}

/// A trouble that makes the cluster Degraded or Unavailable.
pub(crate) fn fault(message: String) -> Option<Trouble> {
    Some(Trouble { message, is_fault: true })
}

/// A trouble that is a normal step on the way to the spec.
pub(crate) fn progress(message: String) -> Option<Trouble> {
    Some(Trouble { message, is_fault: false })
}

/// A trouble that is normal if it `is_expected`, as for a member that is joining, and else a fault.
pub(crate) fn fault_unless(is_expected: bool, message: String) -> Option<Trouble> {
    Some(Trouble { message, is_fault: !is_expected })
}

/// The reason that a member's agent gives for a server that does not start.
pub(crate) fn start_problem(seen: &Observation) -> Option<&str> {
    seen.problem.as_ref().filter(|_| cannot_start(seen)).map(|text| text.trim_end_matches('.'))
}

/// The fault of a member whose server does not start.
pub(crate) fn will_not_start(cluster: &str, seen: &Observation) -> Option<Trouble> {
    let problem = start_problem(seen)?;
    fault(format!("The server of {} will not start: {problem}.", seen.member.name(cluster)))
}

/// Whether a member cannot start on the current spec, so that only a user can help. A member that
/// is about to be replaced or removed does not count.
pub(crate) fn has_stuck_member(view: &View) -> bool {
    view.observations.values().any(|seen| {
        has_tried_the_spec(view, seen)
            && cannot_start(seen)
            && view.goal.members.contains(&seen.member)
            && view.outdated_instance(seen.member).is_none()
    })
}

/// Whether an observation is about the current spec. The generation alone does not show that: an
/// assignment has the spec's generation a moment before the record has the spec's settings.
pub(crate) fn has_tried_the_spec(view: &View, seen: &Observation) -> bool {
    let has_current_settings = |tried: &Record| {
        let current = view.record.map(|record| record.rollout.settings_of(seen.member));
        Some(tried.rollout.settings_of(seen.member)) == current
    };
    seen.generation.is_none_or(|tried| tried == view.goal.generation)
        && seen.record.as_ref().is_none_or(has_current_settings)
}

/// Names the members that have not yet shown that they run on the spec.
pub(crate) fn unconfirmed(cluster: &str, facts: &Facts) -> Option<Trouble> {
    let names_where = |test: &dyn Fn(Ordinal) -> bool| {
        let members = facts.view.goal.members.iter();
        let found: Vec<_> = members.filter(|member| test(**member)).collect();
        (!found.is_empty()).then(|| names(cluster, found))
    };
    let generation = Some(facts.view.goal.generation);
    let lacks_spec =
        |member| facts.observation(member).is_none_or(|seen| seen.generation != generation);
    if let Some(names) = names_where(&lacks_spec) {
        return progress(format!("Sending the new spec to {names}."));
    }
    let is_unchecked =
        |member| facts.settings_state(member).is_none() || facts.awaits_restart(member);
    progress(format!("Reading the settings back from {}.", names_where(&is_unchecked)?))
}
