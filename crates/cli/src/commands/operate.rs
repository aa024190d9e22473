//! `switchover` and `recover`: commands that each create an operation.

use std::time::Duration;

use quorate_api::{
    DatabaseCluster, DatabaseOperation, Metadata, OperationPhase, OperationSpec, Recover, Resource,
    Switchover,
};

use super::apply::introduce;
use crate::arguments::{self, Waiting};
use crate::error::Error;
use crate::session::Session;
use crate::terminal::{Interrupts, announce, confirm, note, print};
use crate::wait::{self, Goal};
use crate::{Target, lookup, render};

/// How long a cancelled operation gets to say how it ended.
const LAST_WORD: Duration = Duration::from_secs(5);

pub async fn switchover(
    session: &Session<'_>,
    name: &str,
    to: Option<String>,
    waiting: Waiting,
) -> Result<(), Error> {
    let (target, cluster) = session.cluster(name).await?;
    check_member(&cluster, "--to", to.as_deref())?;
    check_attended(session, &*target, &cluster).await?;
    let spec = OperationSpec { switchover: Some(Switchover { to }), ..OperationSpec::default() };
    carry_out(session, &*target, operation(&cluster, "switchover", spec), waiting).await
}

pub async fn recover(session: &Session<'_>, arguments: arguments::Recover) -> Result<(), Error> {
    let arguments::Recover { name, from, accept_data_loss, dry_run, waiting } = arguments;
    let (target, cluster) = session.cluster(&name).await?;
    check_member(&cluster, "--from", from.as_deref())?;
    let Some(from) = from.filter(|_| !dry_run) else {
        let seen = lookup::observe(&*target, &cluster).await?;
        print(render::positions(&cluster, &seen))?;
        return print(
            "\nLACKS counts what other answering members hold. A member whose position is unknown \
             may hold acknowledged writes that all of these lack. Nothing was changed.",
        );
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
    carry_out(session, &*target, operation(&cluster, "recover", spec), waiting).await
}

fn check_member(cluster: &DatabaseCluster, flag: &str, member: Option<&str>) -> Result<(), Error> {
    match member.map(|member| lookup::member(cluster, member)) {
        Some(Err(problem)) => Err(Error::Refused(format!("{flag}: {problem}"))),
        _ => Ok(()),
    }
}

/// An operation that nobody takes up now would spring on the user later.
async fn check_attended(
    session: &Session<'_>,
    target: &dyn Target,
    cluster: &DatabaseCluster,
) -> Result<(), Error> {
    if cluster.is_paused() {
        return Err(Error::Failed(render::paused(cluster)).advise("Nothing was changed."));
    }
    session.require_operator(target).await
}

fn operation(cluster: &DatabaseCluster, act: &str, spec: OperationSpec) -> DatabaseOperation {
    let owner = cluster.metadata.name.clone();
    let name = format!("{owner}-{act}-{:08x}", uuid::Uuid::new_v4().as_fields().0);
    let metadata = Metadata::named(cluster.metadata.sibling(name));
    DatabaseOperation { metadata, spec: OperationSpec { cluster: owner, ..spec }, status: None }
}

async fn carry_out(
    session: &Session<'_>,
    target: &dyn Target,
    mut operation: DatabaseOperation,
    waiting: Waiting,
) -> Result<(), Error> {
    let (store, key) = (target.store(), operation.metadata.key());
    let mut interrupts = Interrupts::catch()?;
    store.apply(&Resource::Operation(operation.clone())).await?;
    announce(format!("databaseoperation/{} created in {}", key.name, target.name()));
    if waiting.no_wait {
        return Ok(());
    }
    let goals = [Goal::Succeeded(key.clone())];
    let outcome = tokio::select! {
        () = interrupts.next() => Err(Error::Failed("interrupted".into())),
        outcome = wait::until(target, &goals, waiting.patience.timeout) => outcome,
    };
    let Err(error) = outcome else { return introduce(session, target, &goals).await };
    if store.operation(&key).await?.is_none_or(|now| now.phase().is_final()) {
        return Err(error);
    }

    note(format!("Cancelling {}", key.name));
    operation.spec.cancel = true;
    store.apply(&Resource::Operation(operation)).await?;
    wait::until(target, &goals, LAST_WORD).await.ok();
    match store.operation(&key).await? {
        // It was past the point of no return.
        Some(now) if now.phase() == OperationPhase::Succeeded => {
            introduce(session, target, &goals).await
        }
        Some(now) if now.phase().is_final() => Err(error.advise(&render::operation(&now))),
        _ => {
            Err(error
                .advise("It is set to be cancelled, unless it is past the point of no return."))
        }
    }
}
