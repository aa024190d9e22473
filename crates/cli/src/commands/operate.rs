//! The commands that create an operation, and `cancel`.

use std::time::Duration;

use quorate_api::{
    DatabaseBackup, DatabaseCluster, DatabaseOperation, Invalid, Metadata, OperationPhase,
    OperationSpec, Recover, Resource,
};

use super::apply::introduce;
use crate::arguments::{self, Operate, Operating, Waiting};
use crate::error::Error;
use crate::session::Session;
use crate::terminal::{Interrupts, announce, confirm, note, print};
use crate::wait::{self, Goal};
use crate::{Target, admission, lookup, plan, render};

/// How long a cancelled operation gets to say how it ended.
pub const LAST_WORD: Duration = Duration::from_secs(5);

pub const SET_TO_CANCEL: &str =
    "It is set to be cancelled, unless it is past the point of no return.";

pub async fn operate(session: &Session<'_>, act: Operate) -> Result<(), Error> {
    let (Operating { name, dry_run, waiting }, spec) = act.into_parts()?;
    let (target, cluster) = session.cluster(&name).await?;
    let operation = operation(&cluster, spec, waiting);
    let next = admission::admit_operation(&operation, &cluster).map_err(as_typed)?;
    if dry_run {
        admission::changes(&cluster, &next).iter().try_for_each(print)?;
        let steps = plan::steps(&*target, &cluster, &next, Some(&operation.spec)).await?;
        return steps.iter().try_for_each(print);
    }
    check_attended(session, &*target, &cluster).await?;
    if let Some(consequence) = plan::destruction(&cluster, &next, Some(&operation.spec)) {
        confirm(session.yes, &consequence)?;
    }
    plan::unlogged::confirm_loss(session.yes, &*target, &cluster, &next, Some(&operation.spec))
        .await?;
    carry_out(session, &*target, operation, waiting).await
}

/// Without the path of a field that the user never wrote.
fn as_typed(invalid: Invalid) -> Error {
    Error::Refused(invalid.lines(|field, problem| match field.strip_prefix("spec.parameters.") {
        Some(parameter) => format!("{parameter}: {problem}"),
        None if field.starts_with("spec.resources.") => format!("{field}: {problem}"),
        None => problem,
    }))
}

pub async fn cancel(session: &Session<'_>, name: &str, waiting: Waiting) -> Result<(), Error> {
    let (target, key) = (session.target().await?, session.key(name).await?);
    // Other text would become part of a request's path.
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    let found = if is_name { target.store().get::<DatabaseOperation>(&key).await? } else { None };
    let patience = if waiting.no_wait { Duration::ZERO } else { waiting.patience.timeout() };
    let Some(operation) = found else {
        if is_name && let Some(backup) = target.store().get::<DatabaseBackup>(&key).await? {
            return super::backup::cancel(&*target, backup, patience).await;
        }
        let (place, list) = (target.name(), session.quote("operations CLUSTER"));
        return Err(Error::Failed(format!(
            "there is no operation or backup {name:?} in {place}; see {list}"
        )));
    };
    let now = give_up(&*target, operation, patience).await?;
    match now.phase() {
        OperationPhase::Succeeded | OperationPhase::Failed => {
            Err(Error::Failed(format!("it has ended already. {}", render::operation(&now))))
        }
        OperationPhase::Cancelled => print(render::operation(&now)),
        _ if waiting.no_wait => print(SET_TO_CANCEL),
        _ => Err(Error::Failed(format!("{SET_TO_CANCEL} {}", render::operation(&now)))),
    }
}

/// Cancels an operation unless it has ended, and gives it as it is after a wait for its end.
pub async fn give_up(
    target: &dyn Target,
    mut operation: DatabaseOperation,
    patience: Duration,
) -> Result<DatabaseOperation, Error> {
    let (store, key) = (target.store(), operation.metadata.key());
    if !operation.phase().is_final() {
        note(format!("Cancelling {} in {}", key.name, target.name()));
        operation.spec.cancel = true;
        store.apply(&Resource::Operation(operation.clone())).await?;
        wait::until(target, &[Goal::Succeeded(key.clone())], patience).await.ok();
    }
    Ok(store.get::<DatabaseOperation>(&key).await?.unwrap_or(operation))
}

pub async fn recover(session: &Session<'_>, arguments: arguments::Recover) -> Result<(), Error> {
    let arguments::Recover { name, from, accept_data_loss, dry_run, waiting } = arguments;
    let (target, cluster) = session.cluster(&name).await?;
    check_member(&cluster, "--from", from.as_deref())?;
    let asked = Recover { from: from.clone().unwrap_or_default(), accept_data_loss };
    let asked = OperationSpec { recover: Some(asked), ..OperationSpec::default() };
    asked.check_applies_to(&cluster, lookup::profile(&cluster)?)?;
    let Some(from) = from.filter(|_| !dry_run) else {
        let seen = lookup::observe(&*target, &cluster).await?;
        print(render::positions(&cluster, &seen))?;
        let [_, units] = lookup::profile(&cluster)?.log.unit;
        return print(format!(
            "\nLACKS counts the {units} that other answering members hold. A member whose position \
             is unknown may hold acknowledged writes that all of these lack. Nothing was changed."
        ));
    };
    let consequence = format!("Acknowledged writes to {name} that {from} lacks will be lost.");
    if !accept_data_loss {
        return Err(Error::Refused(format!(
            "{consequence} Compare the members with {}, then add --accept-data-loss.",
            session.quote(&format!("recover {name} --dry-run")),
        )));
    }
    check_attended(session, &*target, &cluster).await?;
    confirm(session.yes, &consequence)?;
    let recover = Some(Recover { from, accept_data_loss });
    let spec = OperationSpec { recover, ..OperationSpec::default() };
    carry_out(session, &*target, operation(&cluster, spec, waiting), waiting).await
}

fn check_member(cluster: &DatabaseCluster, flag: &str, member: Option<&str>) -> Result<(), Error> {
    match member.map(|member| lookup::member(cluster, member)) {
        Some(Err(problem)) => Err(Error::Refused(format!("{flag}: {problem}"))),
        _ => Ok(()),
    }
}

/// An operation that nobody takes up now would spring on the user later.
pub async fn check_attended(
    session: &Session<'_>,
    target: &dyn Target,
    cluster: &DatabaseCluster,
) -> Result<(), Error> {
    if cluster.is_paused() {
        return Err(Error::Failed(render::paused(cluster)).advise("Nothing was changed."));
    }
    session.require_operator(target).await
}

pub fn operation(
    cluster: &DatabaseCluster,
    spec: OperationSpec,
    waiting: Waiting,
) -> DatabaseOperation {
    let (owner, act) = (cluster.metadata.name.clone(), spec.actions().concat().to_lowercase());
    let name = format!("{owner}-{act}-{:08x}", uuid::Uuid::new_v4().as_fields().0);
    // A command that waits cancels it by itself.
    let limit = waiting.patience.given.filter(|_| waiting.no_wait);
    let timeout = limit.and_then(|limit| format!("{}s", limit.as_secs_f64()).try_into().ok());
    DatabaseOperation {
        metadata: Metadata::named(cluster.metadata.sibling(name)),
        spec: OperationSpec { cluster: owner, timeout, ..spec },
        status: None,
        unreadable: None,
    }
}

async fn carry_out(
    session: &Session<'_>,
    target: &dyn Target,
    operation: DatabaseOperation,
    waiting: Waiting,
) -> Result<(), Error> {
    let (store, key) = (target.store(), operation.metadata.key());
    let mut interrupts = Interrupts::catch()?;
    store.apply(&Resource::Operation(operation)).await?;
    announce(format!("databaseoperation/{} created in {}", key.name, target.name()));
    if waiting.no_wait {
        return Ok(());
    }
    let goals = [Goal::Succeeded(key.clone())];
    let outcome = tokio::select! {
        () = interrupts.next() => Err(Error::Failed("interrupted".into())),
        outcome = wait::until(target, &goals, waiting.patience.timeout()) => outcome,
    };
    let Err(error) = outcome else { return introduce(session, target, &goals).await };
    let Some(now) =
        store.get::<DatabaseOperation>(&key).await?.filter(|now| !now.phase().is_final())
    else {
        return Err(error);
    };
    let now = give_up(target, now, LAST_WORD).await?;
    match now.phase() {
        // It was past the point of no return.
        OperationPhase::Succeeded => introduce(session, target, &goals).await,
        phase if phase.is_final() => Err(error.advise(&render::operation(&now))),
        _ => Err(error.advise(SET_TO_CANCEL)),
    }
}
