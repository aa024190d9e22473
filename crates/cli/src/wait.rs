//! Waits until the operator has checked a result, and shows what it waits for.

mod transfer;

use std::time::{Duration, Instant};

use quorate_api::{
    ClusterSpec, Condition, DatabaseBackup, DatabaseCluster, DatabaseOperation, Key,
    LogicalDatabase, OperationPhase, Phase, Resource,
};
use quorate_operator::StoreError;

use self::transfer::TransferMeter;
use crate::error::Error;
use crate::render;
use crate::target::Target;
use crate::terminal::{self, Progress};

/// How long a stall that predates the command is rechecked before it is reported. Its cause may
/// have been fixed outside the spec, such as by a new Secret or a freed port, and then no new
/// generation shows whether the operator has looked again.
const STALL_RECHECK: Duration = Duration::from_secs(6);

/// Something that a command waits for.
#[derive(Clone, Debug)]
pub enum Goal {
    /// The cluster is Ready on its current spec, or Stopped if that is what it asks for.
    Ready(Key),
    /// The cluster's servers use what its Secrets hold now. A Secret changes without a new
    /// generation.
    SecretsApplied(Key),
    /// This cluster is gone.
    ClusterGone(Box<DatabaseCluster>),
    /// The operation has succeeded.
    Succeeded(Key),
    /// The backup has succeeded.
    BackedUp(Key),
    /// The logical database is Ready on its current spec.
    DatabaseReady(Key),
    /// This logical database is gone.
    DatabaseGone(Box<LogicalDatabase>),
}

/// How far a goal is from being reached. Each message is for the user.
#[derive(Debug, PartialEq, Eq)]
enum GoalState {
    Reached,
    Pending(String),
    /// Only a user can help.
    Stalled(String),
    /// The goal can no longer be reached.
    Failed(String),
}

/// The goals that follow from storing a resource, given every cluster as it will be.
pub fn goals_of(resource: &Resource, clusters: &[DatabaseCluster]) -> Vec<Goal> {
    match resource {
        Resource::Cluster(cluster) => vec![Goal::Ready(cluster.metadata.key())],
        Resource::Operation(operation) if operation.spec.cancel => Vec::new(),
        Resource::Operation(operation) => vec![Goal::Succeeded(operation.metadata.key())],
        Resource::Backup(backup) if backup.spec.cancel => Vec::new(),
        Resource::Backup(backup) => vec![Goal::BackedUp(backup.metadata.key())],
        Resource::Database(database) => vec![Goal::DatabaseReady(database.metadata.key())],
        Resource::Secret(secret) => {
            let name = &secret.metadata.name;
            let holds_keys_of = |cluster: &DatabaseCluster| {
                let keys =
                    [Some(cluster.admin_secret()), cluster.tls_secret(), cluster.ensemble_secret()];
                keys.iter().flatten().any(|key| key.name == *name)
            };
            let users = clusters.iter().filter(|cluster| {
                let ClusterSpec { backup, restore, .. } = &cluster.spec;
                let mut archives = backup
                    .iter()
                    .map(|policy| &policy.destination)
                    .chain(restore.iter().map(|restore| &restore.source));
                holds_keys_of(cluster)
                    || archives.any(|archive| archive.secret_name() == Some(name))
            });
            let keyed = clusters
                .iter()
                .filter(|cluster| holds_keys_of(cluster))
                .map(|cluster| Goal::SecretsApplied(cluster.metadata.key()));
            users.map(|cluster| Goal::Ready(cluster.metadata.key())).chain(keyed).collect()
        }
    }
}

/// Returns once every goal is reached. Fails as soon as one cannot be, or no operator is running.
pub async fn until(target: &dyn Target, goals: &[Goal], timeout: Duration) -> Result<(), Error> {
    let started = Instant::now();
    let mut progress = Progress::new();
    let mut meter = TransferMeter::default();
    let mut stalled_all_along = vec![true; goals.len()];
    loop {
        // This is read before the goals, so that an operator which finishes and then stops is no
        // failure.
        let has_operator = target.has_operator().await;
        let mut pending = Vec::new();
        for (goal, all_along) in goals.iter().zip(&mut stalled_all_along) {
            let state = match check(target, goal).await {
                // The change continues while this command cannot reach the store, so it keeps
                // waiting.
                Err(StoreError::Unavailable(why)) => GoalState::Pending(why),
                state => state?,
            };
            *all_along &= matches!(state, GoalState::Stalled(_));
            match state {
                GoalState::Reached => {}
                GoalState::Pending(line) => pending.push(line),
                GoalState::Stalled(line) if *all_along && started.elapsed() < STALL_RECHECK => {
                    pending.push(format!("Checking whether this still holds: {line}"));
                }
                GoalState::Stalled(line) | GoalState::Failed(line) => {
                    return Err(Error::Failed(line));
                }
            }
        }
        pending.sort();
        pending.dedup();
        let fail = |why: String| Err(Error::Failed(why).advise(&pending.join("\n")));
        if pending.is_empty() {
            return Ok(());
        } else if !has_operator {
            return fail(format!("the operator in {} has stopped", target.name()));
        } else if started.elapsed() >= timeout {
            return fail(format!("timed out after {timeout:?}"));
        }
        pending.extend(meter.read(target, goals, progress.refresh_interval()).await);
        progress.show(pending);
        tokio::time::sleep(target.poll_interval()).await;
    }
}

/// Removes the goals of paused clusters, and tells the user.
pub fn without_paused(mut goals: Vec<Goal>, clusters: &[DatabaseCluster]) -> Vec<Goal> {
    for cluster in clusters.iter().filter(|cluster| cluster.is_paused()) {
        let before = goals.len();
        goals.retain(|goal| !matches!(goal, Goal::Ready(key) | Goal::SecretsApplied(key) if key.name == cluster.metadata.name));
        if goals.len() < before {
            terminal::note(render::paused(cluster));
        }
    }
    goals
}

async fn check(target: &dyn Target, goal: &Goal) -> Result<GoalState, StoreError> {
    let store = target.store();
    let deleted = |key: &Key| GoalState::Failed(format!("{} was deleted", key.name));
    Ok(match goal {
        Goal::Ready(key) => {
            store.get::<DatabaseCluster>(key).await?.map_or(deleted(key), |now| readiness(&now))
        }
        Goal::SecretsApplied(key) => match store.get::<DatabaseCluster>(key).await? {
            Some(now) if quorate_operator::credentials_are_applied(&*store, &now).await? => {
                GoalState::Reached
            }
            Some(now) => match readiness(&now) {
                GoalState::Reached => GoalState::Pending(format!(
                    "{}: waiting for the operator to read its Secrets",
                    key.name
                )),
                state => state,
            },
            None => deleted(key),
        },
        Goal::ClusterGone(cluster) => {
            match store.get::<DatabaseCluster>(&cluster.metadata.key()).await? {
                Some(now) if now.metadata.uid == cluster.metadata.uid => {
                    GoalState::Pending(format!("{} is being deleted", now.metadata.name))
                }
                _ => GoalState::Reached,
            }
        }
        Goal::DatabaseReady(key) => store
            .get::<LogicalDatabase>(key)
            .await?
            .map_or(deleted(key), |now| database_state(&now)),
        Goal::DatabaseGone(database) => {
            match store.get::<LogicalDatabase>(&database.metadata.key()).await? {
                Some(now) if now.metadata.uid == database.metadata.uid => {
                    GoalState::Pending(render::database(&now))
                }
                _ => GoalState::Reached,
            }
        }
        Goal::Succeeded(key) => {
            store.get::<DatabaseOperation>(key).await?.map_or(deleted(key), |operation| {
                request_state(operation.phase(), render::operation(&operation))
            })
        }
        Goal::BackedUp(key) => store
            .get::<DatabaseBackup>(key)
            .await?
            .map_or(deleted(key), |backup| request_state(backup.phase(), render::backup(&backup))),
    })
}

fn database_state(database: &LogicalDatabase) -> GoalState {
    match database.readiness() {
        Some(ready) if ready.status == "True" => GoalState::Reached,
        Some(ready)
            if [LogicalDatabase::REFUSED, LogicalDatabase::MISSING].contains(&&*ready.reason) =>
        {
            GoalState::Stalled(render::database(database))
        }
        _ => GoalState::Pending(render::database(database)),
    }
}

fn request_state(phase: OperationPhase, line: String) -> GoalState {
    match phase {
        OperationPhase::Succeeded => GoalState::Reached,
        OperationPhase::Pending | OperationPhase::Running => GoalState::Pending(line),
        OperationPhase::Failed | OperationPhase::Cancelled => GoalState::Failed(line),
    }
}

fn readiness(cluster: &DatabaseCluster) -> GoalState {
    let name = &cluster.metadata.name;
    let Some(status) = render::current_status(cluster) else {
        return GoalState::Pending(format!("{name}: waiting for the operator"));
    };
    match status.phase {
        Phase::Ready | Phase::Stopped => GoalState::Reached,
        _ if status.is(Condition::STALLED) => {
            let how = if status.is(Condition::AVAILABLE) {
                "takes writes, but needs you"
            } else {
                "cannot go on"
            };
            GoalState::Stalled(format!("{name} {how}: {}", status.message))
        }
        phase => {
            GoalState::Pending(render::with_message(format!("{name}: {phase:?}"), &status.message))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(observed: i64, phase: &str, stalled: &str) -> GoalState {
        let condition = json!({
            "type": "Stalled", "status": stalled, "reason": "", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let cluster = json!({
            "metadata": {"name": "shop", "generation": 2},
            "spec": {"engine": "mysql"},
            "status": {
                "observedGeneration": observed, "phase": phase, "message": "port 3306 is taken",
                "conditions": [condition],
            },
        });
        readiness(&serde_json::from_value(cluster).unwrap())
    }

    #[test]
    fn a_status_of_an_earlier_spec_is_neither_ready_nor_stalled() {
        assert!(matches!(state(1, "Ready", "False"), GoalState::Pending(_)));
        assert!(matches!(state(1, "Creating", "True"), GoalState::Pending(_)));
    }

    #[test]
    fn a_current_status_ends_the_wait_when_ready_or_stalled() {
        assert_eq!(state(2, "Ready", "False"), GoalState::Reached);
        assert!(matches!(state(2, "Degraded", "False"), GoalState::Pending(_)));
        let stalled = GoalState::Stalled("shop cannot go on: port 3306 is taken".into());
        assert_eq!(state(2, "Creating", "True"), stalled);
    }
}
