//! When a backup is taken, from whom, and how often it is tried.

use std::time::Duration;

use jiff::Timestamp;
use quorate_api::{BackupStatus, Destination, History, Ordinal, Phase};
use quorate_protocol::{BackupProgress, Observation, TaskError};

use crate::shared::facts::Facts;
use crate::{View, self_managed};

/// A failover, or a store that restarts, may cost one each.
const ATTEMPTS: u32 = 3;

/// An agent that is back within this goes on with the same attempt.
const SILENCE: Duration = Duration::from_secs(20);

/// The member to take a backup from, and what that has to hold first. There is none while the
/// cluster takes no writes, or its members are being changed.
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
    // The last in line, so that the successor stays free to take over.
    let replicas = facts.replicas().map(|(member, _)| member).filter(is_fit);
    let writes = facts.position(primary)?.applied.writes();
    Some((replicas.max_by_key(|member| facts.succession_rank(*member)).unwrap_or(primary), writes))
}

/// Whether servers that write backups by themselves can use a repository.
#[derive(Debug, PartialEq, Eq)]
pub enum RepositoryAccess {
    /// Each that is needed can.
    Available,
    /// Some have not said.
    Unknown,
    /// This one cannot.
    Failed(Ordinal, TaskError),
}

/// A backup needs the members that are live. A restore needs all, to spread its replicas.
pub fn repository_access(view: &View, destination: &Destination) -> RepositoryAccess {
    let is_restore = view.record.is_none_or(|record| !record.bootstrapped);
    let mut found = RepositoryAccess::Available;
    for &member in &view.goal.members {
        let seen = view.observations.get(&member);
        let live = seen.filter(|seen| seen.self_managed.as_ref().is_some_and(|post| post.live));
        let news = live.and_then(|seen| seen.tasks.as_ref()?.repository.as_ref());
        match news.filter(|news| news.destination == *destination).map(|news| &news.error) {
            Some(Some(it)) if it.is_permanent => {
                return RepositoryAccess::Failed(member, it.clone());
            }
            Some(Some(it)) => found = RepositoryAccess::Failed(member, it.clone()),
            None if found == RepositoryAccess::Available && (is_restore || live.is_some()) => {
                found = RepositoryAccess::Unknown
            }
            _ => {}
        }
    }
    found
}

/// What has become of a running backup.
#[derive(Debug, PartialEq, Eq)]
pub enum BackupAttempt {
    /// Nothing yet.
    Running,
    /// All that a restore needs is stored: so many bytes, as of that time.
    Stored(u64, Timestamp),
    /// It failed for this reason, and is tried again.
    Retry(String),
    /// It failed for good.
    Failed(String),
}

/// Judges a running backup by its member's word, or by how long there has been none.
pub fn backup_attempt(
    status: &BackupStatus,
    seen: Option<&Observation>,
    silent: Duration,
) -> BackupAttempt {
    let news = seen.and_then(|seen| seen.tasks.as_ref()?.backup.as_ref());
    let TaskError { message, is_permanent: lasting } =
        match news.filter(|(id, _)| Some(id) == status.id.as_ref()) {
            Some(&(_, BackupProgress::Stored { size, finished_at })) => {
                return BackupAttempt::Stored(size, finished_at);
            }
            Some((_, BackupProgress::Failed(setback))) => setback.clone(),
            None if silent > SILENCE => {
                let member = status.member.as_deref().unwrap_or_default();
                TaskError { message: format!("{member} does not answer"), is_permanent: false }
            }
            _ => return BackupAttempt::Running,
        };
    match lasting || status.attempts >= ATTEMPTS {
        true => BackupAttempt::Failed(message),
        false => BackupAttempt::Retry(message),
    }
}
