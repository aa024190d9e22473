//! `cancel`: cancels an operation or a backup. An interrupted command does the same.

use std::time::Duration;

use quorate_api::{DatabaseBackup, DatabaseOperation, OperationPhase, Resource};

use crate::arguments::WaitOptions;
use crate::error::Error;
use crate::render;
use crate::session::Session;
use crate::target::Target;
use crate::terminal::{note, print};
use crate::wait::{self, Goal};

/// How long an interrupted command waits to learn how its cancelled request ended.
pub const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

pub const SET_TO_CANCEL: &str =
    "It is set to be cancelled, unless it is past the point of no return.";

pub async fn cancel(session: &Session, name: &str, waiting: WaitOptions) -> Result<(), Error> {
    let target = &*session.target().await?;
    let key = session.key(name).await?;
    let limit = if waiting.no_wait { Duration::ZERO } else { waiting.timeout.limit() };
    // An invalid name is never sent to the store, where it would become part of a request's path.
    if name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-.".contains(letter)) {
        if let Some(found) = target.store().get::<DatabaseOperation>(&key).await? {
            return report_operation(&operation(target, found, limit).await?, waiting.no_wait);
        }
        if let Some(found) = target.store().get::<DatabaseBackup>(&key).await? {
            return report_backup(&backup(target, found, limit).await?, limit.is_zero());
        }
    }
    Err(Error::Failed(format!(
        "there is no operation or backup {name:?} in {}; see {}",
        target.name(),
        session.quote("operations CLUSTER")
    )))
}

fn report_operation(operation: &DatabaseOperation, no_wait: bool) -> Result<(), Error> {
    let state = render::operation(operation);
    match operation.phase() {
        OperationPhase::Cancelled => print(state),
        phase if phase.is_final() => Err(Error::Failed(format!("it has ended already. {state}"))),
        _ if no_wait => print(SET_TO_CANCEL),
        _ => Err(Error::Failed(format!("{SET_TO_CANCEL} {state}"))),
    }
}

fn report_backup(backup: &DatabaseBackup, no_wait: bool) -> Result<(), Error> {
    let state = render::backup(backup);
    match backup.phase() {
        OperationPhase::Cancelled => print(state),
        phase if phase.is_final() => Err(Error::Failed(format!("it has ended already. {state}"))),
        _ if no_wait => print("It is set to be cancelled."),
        _ => Err(Error::Failed(format!("it is set to be cancelled. {state}"))),
    }
}

/// Cancels an operation unless it has ended, waits up to `limit` for its end, and returns it.
pub async fn operation(
    target: &dyn Target,
    mut operation: DatabaseOperation,
    limit: Duration,
) -> Result<DatabaseOperation, Error> {
    let store = target.store();
    let key = operation.metadata.key();
    if !operation.phase().is_final() {
        note(format!("Cancelling {} in {}", key.name, target.name()));
        operation.spec.cancel = true;
        store.apply(&Resource::Operation(operation.clone())).await?;
        wait::until(target, &[Goal::Succeeded(key.clone())], limit).await.ok();
    }
    Ok(store.get::<DatabaseOperation>(&key).await?.unwrap_or(operation))
}

/// Cancels a backup unless it has ended, waits up to `limit` for its end, and returns it.
pub async fn backup(
    target: &dyn Target,
    mut backup: DatabaseBackup,
    limit: Duration,
) -> Result<DatabaseBackup, Error> {
    let store = target.store();
    let key = backup.metadata.key();
    // A backup without a UID is not in the store, and applying it would create it.
    if !backup.phase().is_final() && !backup.metadata.uid.is_empty() {
        note(format!("Cancelling {} in {}", key.name, target.name()));
        backup.spec.cancel = true;
        store.apply(&Resource::Backup(backup.clone())).await?;
        wait::until(target, &[Goal::BackedUp(key.clone())], limit).await.ok();
    }
    Ok(store.get::<DatabaseBackup>(&key).await?.unwrap_or(backup))
}
