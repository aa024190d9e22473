//! Which members can take a backup or a restore now.

use quorate_api::{Destination, History, Ordinal, Phase};
use quorate_protocol::TaskError;

use crate::shared::facts::Facts;
use crate::{View, self_managed};

/// The member to take a backup from, and the writes that it has to hold first. There is none while
/// the cluster takes no writes, or its members are being changed.
pub fn backup_source(view: &View, phase: Phase) -> Option<(Ordinal, History)> {
    if view.goal.kind.is_self_managed() {
        let source =
            self_managed::backup_source(&self_managed::Context::of(&Facts::of(view)?)?, phase);
        return source.map(|member| (member, History::default()));
    }
    let facts = Facts::of(view).filter(|facts| facts.is_steady() && facts.is_serving())?;
    // A cluster that stays Degraded needs its backups all the more.
    let primary =
        facts.record.primary().filter(|_| matches!(phase, Phase::Ready | Phase::Degraded))?;
    let is_fit = |member: &Ordinal| {
        facts.is_receiving(*member)
            && facts.observation(*member).is_some_and(|seen| seen.ready)
            && !facts.may_differ(*member)
            && !facts.is_disrupted(*member)
            && view.goal.may_lead(*member)
    };
    // The replica that is last in line to be primary, so that the successor stays free to take over.
    let replicas = facts.replicas().map(|(member, _)| member).filter(is_fit);
    let writes = facts.position(primary)?.applied.writes();
    Some((replicas.max_by_key(|member| facts.succession_rank(*member)).unwrap_or(primary), writes))
}

/// Whether the servers that read and write a repository by themselves can use it.
pub(super) enum RepositoryAccess {
    /// Every server that is needed can.
    Available,
    /// Some servers have not reported yet.
    Unknown,
    /// This member's server cannot.
    Failed(Ordinal, TaskError),
}

/// A backup needs the members that are live. A restore needs every member, to spread its replicas.
/// Only self-managed servers use a repository by themselves: for the others, one agent does.
pub(super) fn repository_access(view: &View, destination: &Destination) -> RepositoryAccess {
    let mut access = RepositoryAccess::Available;
    if !view.goal.kind.is_self_managed() {
        return access;
    }
    let is_restore = view.record.is_none_or(|record| !record.bootstrapped);
    for &member in &view.goal.members {
        let seen = view.observations.get(&member);
        let live = seen.filter(|seen| seen.self_managed.as_ref().is_some_and(|state| state.live));
        let report = live.and_then(|seen| seen.tasks.as_ref()?.repository.as_ref());
        let report = report.filter(|report| report.destination == *destination);
        let is_needed = is_restore || live.is_some();
        match report.map(|report| &report.error) {
            Some(Some(error)) if error.is_permanent => {
                return RepositoryAccess::Failed(member, error.clone());
            }
            Some(Some(error)) => access = RepositoryAccess::Failed(member, error.clone()),
            None if is_needed && matches!(access, RepositoryAccess::Available) => {
                access = RepositoryAccess::Unknown;
            }
            _ => {}
        }
    }
    access
}
