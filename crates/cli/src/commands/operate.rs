//! The commands that create an operation.

use quorate_api::{
    DatabaseCluster, DatabaseOperation, Invalid, Metadata, OperationPhase, OperationSpec, Recover,
    Resource,
};

use super::cancel::{self, CANCEL_TIMEOUT, SET_TO_CANCEL};
use super::results::print_results;
use crate::arguments::{self, Operate, OperationOptions, WaitOptions};
use crate::error::Error;
use crate::session::Session;
use crate::target::Target;
use crate::terminal::{Interrupts, announce, confirm, print};
use crate::wait::{self, Goal};
use crate::{admission, lookup, plan, render};

pub async fn operate(session: &Session, action: Operate) -> Result<(), Error> {
    let (OperationOptions { name, dry_run, waiting }, spec) = action.into_parts()?;
    let (target, cluster) = session.cluster(&name).await?;
    let operation = new_operation(&cluster, spec, waiting);
    let next = admission::admit_operation(&operation, &cluster).map_err(in_flag_terms)?;
    if dry_run {
        admission::changes(&cluster, &next).iter().try_for_each(print)?;
        let steps = plan::steps(&*target, &cluster, &next, Some(&operation.spec)).await?;
        return steps.iter().try_for_each(print);
    }
    session.require_reconciled(&*target, &cluster).await?;
    if let Some(consequence) = plan::destruction(&cluster, &next, Some(&operation.spec)) {
        confirm(session.yes, &consequence)?;
    }
    plan::unlogged::confirm_loss(session.yes, &*target, &cluster, &next, Some(&operation.spec))
        .await?;
    carry_out(session, &*target, operation, waiting).await
}

/// Rewords a validation error without the paths of fields that the user never wrote.
fn in_flag_terms(invalid: Invalid) -> Error {
    Error::Refused(invalid.lines(|field, problem| match field.strip_prefix("spec.parameters.") {
        Some(parameter) => format!("{parameter}: {problem}"),
        None if field.starts_with("spec.resources.") => format!("{field}: {problem}"),
        None => problem,
    }))
}

pub async fn recover(session: &Session, arguments: arguments::Recover) -> Result<(), Error> {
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
    session.require_reconciled(&*target, &cluster).await?;
    confirm(session.yes, &consequence)?;
    let recover = Some(Recover { from, accept_data_loss });
    let spec = OperationSpec { recover, ..OperationSpec::default() };
    carry_out(session, &*target, new_operation(&cluster, spec, waiting), waiting).await
}

fn check_member(cluster: &DatabaseCluster, flag: &str, member: Option<&str>) -> Result<(), Error> {
    match member.map(|member| lookup::member(cluster, member)) {
        Some(Err(problem)) => Err(Error::Refused(format!("{flag}: {problem}"))),
        _ => Ok(()),
    }
}

/// Names a new operation on `cluster`, without storing it.
pub fn new_operation(
    cluster: &DatabaseCluster,
    spec: OperationSpec,
    waiting: WaitOptions,
) -> DatabaseOperation {
    let owner = cluster.metadata.name.clone();
    let action = spec.actions().concat().to_lowercase();
    let name = format!("{owner}-{action}-{:08x}", uuid::Uuid::new_v4().as_fields().0);
    // A command that waits enforces its own timeout, so the spec needs one only with `--no-wait`.
    let limit = waiting.timeout.given.filter(|_| waiting.no_wait);
    let timeout = limit.and_then(|limit| format!("{}s", limit.as_secs_f64()).try_into().ok());
    DatabaseOperation {
        metadata: Metadata::named(cluster.metadata.sibling(name)),
        spec: OperationSpec { cluster: owner, timeout, ..spec },
        status: None,
        unreadable: None,
    }
}

/// Stores an operation and waits for it. An interrupt or a timeout cancels it.
async fn carry_out(
    session: &Session,
    target: &dyn Target,
    operation: DatabaseOperation,
    waiting: WaitOptions,
) -> Result<(), Error> {
    let store = target.store();
    let key = operation.metadata.key();
    let mut interrupts = Interrupts::catch()?;
    store.apply(&Resource::Operation(operation)).await?;
    announce(format!("databaseoperation/{} created in {}", key.name, target.name()));
    if waiting.no_wait {
        return Ok(());
    }
    let goals = [Goal::Succeeded(key.clone())];
    let outcome = interrupts.abort(wait::until(target, &goals, waiting.timeout.limit())).await;
    let Err(error) = outcome else { return print_results(session, target, &goals).await };
    let Some(now) =
        store.get::<DatabaseOperation>(&key).await?.filter(|now| !now.phase().is_final())
    else {
        return Err(error);
    };
    let now = cancel::operation(target, now, CANCEL_TIMEOUT).await?;
    match now.phase() {
        // The operation was past the point of no return.
        OperationPhase::Succeeded => print_results(session, target, &goals).await,
        phase if phase.is_final() => Err(error.advise(&render::operation(&now))),
        _ => Err(error.advise(SET_TO_CANCEL)),
    }
}
