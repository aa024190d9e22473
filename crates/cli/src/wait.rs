//! Waits until the operator has checked a result, and shows what it waits for.

mod gauge;

use std::time::{Duration, Instant};

use quorate_api::{
    ClusterSpec, Condition, DatabaseBackup, DatabaseCluster, DatabaseOperation, Key,
    LogicalDatabase, OperationPhase, Phase, Resource,
};
use quorate_operator::StoreError;

use self::gauge::Gauge;
use crate::error::Error;
use crate::terminal::{self, Progress};
use crate::{Target, render};

/// How long the operator gets to see that an earlier stall was mended from outside the spec, as by
/// a new Secret or a freed port. The generation is the same then, so it cannot tell.
const SECOND_LOOK: Duration = Duration::from_secs(6);

/// Something that a command waits for.
#[derive(Clone, Debug)]
pub enum Goal {
    /// The cluster is Ready on its current spec, or Stopped if that is what it asks for.
    Ready(Key),
    /// Its servers were read back with what its Secrets say. Those change with no new generation.
    Keyed(Key),
    /// This cluster is gone.
    Gone(Box<DatabaseCluster>),
    /// The operation has succeeded.
    Succeeded(Key),
    /// The backup has.
    BackedUp(Key),
    /// The logical database is Ready on its current spec.
    Provided(Key),
    /// This logical database is gone.
    Dropped(Box<LogicalDatabase>),
}

/// How a goal stands.
#[derive(Debug, PartialEq, Eq)]
enum Standing {
    Reached,
    Pending(String),
    /// Only a user can help.
    Stalled(String),
    Lost(String),
}

/// The goals that follow from storing a resource, given every cluster as it will be.
pub fn goals_of(resource: &Resource, clusters: &[DatabaseCluster]) -> Vec<Goal> {
    match resource {
        Resource::Cluster(cluster) => vec![Goal::Ready(cluster.metadata.key())],
        Resource::Operation(operation) if operation.spec.cancel => Vec::new(),
        Resource::Operation(operation) => vec![Goal::Succeeded(operation.metadata.key())],
        Resource::Backup(backup) if backup.spec.cancel => Vec::new(),
        Resource::Backup(backup) => vec![Goal::BackedUp(backup.metadata.key())],
        Resource::Database(database) => vec![Goal::Provided(database.metadata.key())],
        Resource::Secret(secret) => {
            let name = &secret.metadata.name;
            let is_keyed = |it: &DatabaseCluster| {
                it.admin_secret().name == *name
                    || it
                        .tls_secret()
                        .iter()
                        .chain(&it.ensemble_secret())
                        .any(|key| key.name == *name)
            };
            let users = clusters.iter().filter(|cluster| {
                let ClusterSpec { backup, restore, .. } = &cluster.spec;
                let mut archives = backup
                    .iter()
                    .map(|it| &it.destination)
                    .chain(restore.iter().map(|it| &it.source));
                is_keyed(cluster) || archives.any(|it| it.secret_name() == Some(name))
            });
            let keyed =
                clusters.iter().filter(|it| is_keyed(it)).map(|it| Goal::Keyed(it.metadata.key()));
            users.map(|cluster| Goal::Ready(cluster.metadata.key())).chain(keyed).collect()
        }
    }
}

/// Returns once every goal is reached. It fails as soon as one cannot be, or nobody works on it.
pub async fn until(target: &dyn Target, goals: &[Goal], timeout: Duration) -> Result<(), Error> {
    let started = Instant::now();
    let (mut progress, mut gauge) = (Progress::new(), Gauge::default());
    let mut stalled_all_along = vec![true; goals.len()];
    loop {
        // Asked first, so that an operator which finishes and then stops has not failed.
        let has_operator = target.has_operator().await;
        let mut pending = Vec::new();
        for (goal, all_along) in goals.iter().zip(&mut stalled_all_along) {
            let standing = match look(target, goal).await {
                // The change goes on while the store is out of this command's reach.
                Err(StoreError::Unavailable(why)) => Standing::Pending(why),
                standing => standing?,
            };
            *all_along &= matches!(standing, Standing::Stalled(_));
            match standing {
                Standing::Reached => {}
                Standing::Pending(line) => pending.push(line),
                Standing::Stalled(line) if *all_along && started.elapsed() < SECOND_LOOK => {
                    pending.push(format!("Looking whether this still holds: {line}"));
                }
                Standing::Stalled(line) | Standing::Lost(line) => return Err(Error::Failed(line)),
            }
        }
        pending.sort();
        pending.dedup();
        let gave_up = |why: String| Err(Error::Failed(why).advise(&pending.join("\n")));
        if pending.is_empty() {
            return Ok(());
        } else if !has_operator {
            return gave_up(format!("the operator in {} has stopped", target.name()));
        } else if started.elapsed() >= timeout {
            return gave_up(format!("timed out after {timeout:?}"));
        }
        pending.extend(gauge.read(target, goals, progress.pace()).await);
        progress.show(pending);
        tokio::time::sleep(target.pace()).await;
    }
}

/// Leaves out the clusters that the operator was told not to touch, and says so.
pub fn without_paused(mut goals: Vec<Goal>, clusters: &[DatabaseCluster]) -> Vec<Goal> {
    for cluster in clusters.iter().filter(|cluster| cluster.is_paused()) {
        let before = goals.len();
        goals.retain(|goal| !matches!(goal, Goal::Ready(key) | Goal::Keyed(key) if key.name == cluster.metadata.name));
        if goals.len() < before {
            terminal::note(render::paused(cluster));
        }
    }
    goals
}

async fn look(target: &dyn Target, goal: &Goal) -> Result<Standing, StoreError> {
    let store = target.store();
    let deleted = |key: &Key| Standing::Lost(format!("{} was deleted", key.name));
    Ok(match goal {
        Goal::Ready(key) => {
            store.get::<DatabaseCluster>(key).await?.map_or(deleted(key), |now| readiness(&now))
        }
        Goal::Keyed(key) => match store.get::<DatabaseCluster>(key).await? {
            Some(now) if quorate_operator::credentials_are_applied(&*store, &now).await? => {
                Standing::Reached
            }
            Some(now) => match readiness(&now) {
                Standing::Reached => Standing::Pending(format!(
                    "{}: waiting for the operator to read its Secrets",
                    key.name
                )),
                standing => standing,
            },
            None => deleted(key),
        },
        Goal::Gone(cluster) => match store.get::<DatabaseCluster>(&cluster.metadata.key()).await? {
            Some(now) if now.metadata.uid == cluster.metadata.uid => {
                Standing::Pending(format!("{} is being deleted", now.metadata.name))
            }
            _ => Standing::Reached,
        },
        Goal::Provided(key) => {
            store.get::<LogicalDatabase>(key).await?.map_or(deleted(key), |now| provision(&now))
        }
        Goal::Dropped(database) => {
            match store.get::<LogicalDatabase>(&database.metadata.key()).await? {
                Some(now) if now.metadata.uid == database.metadata.uid => {
                    Standing::Pending(render::database(&now))
                }
                _ => Standing::Reached,
            }
        }
        Goal::Succeeded(key) => {
            store.get::<DatabaseOperation>(key).await?.map_or(deleted(key), |operation| {
                course(operation.phase(), render::operation(&operation))
            })
        }
        Goal::BackedUp(key) => store
            .get::<DatabaseBackup>(key)
            .await?
            .map_or(deleted(key), |it| course(it.phase(), render::backup(&it))),
    })
}

fn provision(database: &LogicalDatabase) -> Standing {
    match database.readiness() {
        Some(it) if it.status == "True" => Standing::Reached,
        Some(it) if [LogicalDatabase::REFUSED, LogicalDatabase::MISSING].contains(&&*it.reason) => {
            Standing::Stalled(render::database(database))
        }
        _ => Standing::Pending(render::database(database)),
    }
}

fn course(phase: OperationPhase, line: String) -> Standing {
    match phase {
        OperationPhase::Succeeded => Standing::Reached,
        OperationPhase::Pending | OperationPhase::Running => Standing::Pending(line),
        OperationPhase::Failed | OperationPhase::Cancelled => Standing::Lost(line),
    }
}

fn readiness(cluster: &DatabaseCluster) -> Standing {
    let name = &cluster.metadata.name;
    let Some(status) = render::current_status(cluster) else {
        return Standing::Pending(format!("{name}: waiting for the operator"));
    };
    match status.phase {
        Phase::Ready | Phase::Stopped => Standing::Reached,
        _ if status.is(Condition::STALLED) => {
            let how = if status.is(Condition::AVAILABLE) {
                "takes writes, but needs you"
            } else {
                "cannot go on"
            };
            Standing::Stalled(format!("{name} {how}: {}", status.message))
        }
        phase => {
            Standing::Pending(render::with_message(format!("{name}: {phase:?}"), &status.message))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn standing(observed: i64, phase: &str, stalled: &str) -> Standing {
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
        assert!(matches!(standing(1, "Ready", "False"), Standing::Pending(_)));
        assert!(matches!(standing(1, "Creating", "True"), Standing::Pending(_)));
    }

    #[test]
    fn a_current_status_ends_the_wait_when_ready_or_stalled() {
        assert_eq!(standing(2, "Ready", "False"), Standing::Reached);
        assert!(matches!(standing(2, "Degraded", "False"), Standing::Pending(_)));
        let stalled = Standing::Stalled("shop cannot go on: port 3306 is taken".into());
        assert_eq!(standing(2, "Creating", "True"), stalled);
    }
}
