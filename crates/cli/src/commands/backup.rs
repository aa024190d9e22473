//! `backup` and `backups`: take one, and list those of an archive.

use std::time::Duration;

use jiff::Timestamp;
use quorate_api::{
    BackupSpec, DatabaseBackup, History, Invalid, Metadata, OperationPhase, Resource,
};
use quorate_archive::Archive;

use super::apply::introduce;
use super::operate::{LAST_WORD, check_attended};
use crate::admission::admit_backup;
use crate::archives::{self, Loan};
use crate::arguments::{Backup, Backups, Format};
use crate::error::Error;
use crate::render::{self, Contents};
use crate::session::Session;
use crate::terminal::{Interrupts, announce, note, print};
use crate::wait::{self, Goal};
use crate::{Target, lookup};

pub async fn backup(session: &Session<'_>, arguments: Backup) -> Result<(), Error> {
    let Backup { cluster: owner, to, repository, collections, name, location, waiting } = arguments;
    let destination =
        to.as_ref().map(|it| archives::destination("to", it, location)).transpose()?;
    let (target, cluster) = session.cluster(&owner).await?;
    to.iter().try_for_each(|given| archives::check_shared(session, "to", given))?;
    let now = || Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f").to_string().replace('.', "-");
    let key = cluster.metadata.sibling(name.unwrap_or_else(|| format!("{owner}-{}", now())));
    let spec = BackupSpec { cluster: owner, destination, repository, collections, cancel: false };
    let mut backup = DatabaseBackup::new(Metadata::named(key.clone()), spec);
    let in_force = lookup::in_force(&cluster);
    let profile = lookup::profile(&cluster)?;
    backup.validate().and_then(|()| admit_backup(&backup, &in_force, profile)).map_err(as_typed)?;
    check_attended(session, &*target, &cluster).await?;
    let store = target.store();
    if store.get::<DatabaseBackup>(&key).await?.is_some() {
        return Err(Error::Refused(format!("--name: there is a backup {} already", key.name)));
    }
    let mut interrupts = Interrupts::catch()?;
    let loan = match backup
        .spec
        .destination
        .as_mut()
        .filter(|it| session.is_local && it.secret_name().is_none())
    {
        Some(it) => {
            Loan::make(&*store, &archives::vault(session, it).await?, &cluster.metadata, it).await?
        }
        None => Loan::NONE,
    };
    if let Err(error) = store.apply(&Resource::Backup(backup.clone())).await {
        return loan.end(&*store).await.and(Err(error.into()));
    }
    announce(format!("databasebackup/{} created in {}", key.name, target.name()));
    if waiting.no_wait {
        loan.leave();
        return Ok(());
    }
    let goals = [Goal::BackedUp(key.clone())];
    let outcome = tokio::select! {
        () = interrupts.next() => Err(Error::Failed("interrupted".into())),
        outcome = wait::until(&*target, &goals, waiting.timeout()) => outcome,
    };
    let now = async {
        give_up(&*target, store.get::<DatabaseBackup>(&key).await?.unwrap_or(backup), LAST_WORD)
            .await
    };
    let now = now.await;
    loan.end(&*store).await?;
    match (outcome, now?) {
        (Err(error), now) if now.phase() == OperationPhase::Failed => Err(error),
        (Err(error), now) if now.phase() != OperationPhase::Succeeded => {
            Err(error.advise(&render::backup(&now)))
        }
        _ => introduce(session, &*target, &goals).await,
    }
}

/// By the names that the user typed.
fn as_typed(invalid: Invalid) -> Error {
    Error::Refused(invalid.lines(|field, problem| match field.as_str() {
        "metadata.name" => format!("--name: {problem}"),
        "spec.collections" => format!("--collection: {problem}"),
        "spec.repository" => format!("--repository: {problem}"),
        "spec.destination" if problem.ends_with("name one") => format!("{problem} with --to"),
        _ => problem,
    }))
}

/// Cancels a backup unless it has ended, and gives it as it is after a wait for its end.
async fn give_up(
    target: &dyn Target,
    mut backup: DatabaseBackup,
    patience: Duration,
) -> Result<DatabaseBackup, Error> {
    let (store, key) = (target.store(), backup.metadata.key());
    if !backup.phase().is_final() && !backup.metadata.uid.is_empty() {
        note(format!("Cancelling {} in {}", key.name, target.name()));
        backup.spec.cancel = true;
        store.apply(&Resource::Backup(backup.clone())).await?;
        wait::until(target, &[Goal::BackedUp(key.clone())], patience).await.ok();
    }
    Ok(store.get::<DatabaseBackup>(&key).await?.unwrap_or(backup))
}

pub async fn cancel(
    target: &dyn Target,
    backup: DatabaseBackup,
    patience: Duration,
) -> Result<(), Error> {
    let now = give_up(target, backup, patience).await?;
    match now.phase() {
        OperationPhase::Cancelled => print(render::backup(&now)),
        phase if phase.is_final() => {
            Err(Error::Failed(format!("it has ended already. {}", render::backup(&now))))
        }
        _ if patience.is_zero() => print("It is set to be cancelled."),
        _ => Err(Error::Failed(format!("it is set to be cancelled. {}", render::backup(&now)))),
    }
}

pub async fn backups(session: &Session<'_>, arguments: Backups) -> Result<(), Error> {
    let Backups { cluster, from, location, output } = arguments;
    let destination = match (from, cluster.unwrap_or_default()) {
        (Some(url), _) => archives::destination("from", &url, location)?,
        (None, name) => {
            let policy = lookup::in_force(&session.cluster(&name).await?.1).spec.backup;
            let none =
                || Error::Failed(format!("{name} has no destination; name an archive with --from"));
            policy.ok_or_else(none)?.destination
        }
    };
    let archive = Archive::open(&archives::vault(session, &destination).await?)?;
    let (owner, backups) = (archive.owner().await?, archive.backups().await?);
    let (tip, floor) = match tokio::try_join!(archive.tip(), archive.floor()) {
        Ok((tip, floor)) => (Ok(tip), floor),
        Err(error) => (Err(error.to_string()), History::default()),
    };
    let contents = Contents { url: destination.to_string(), owner, backups, tip, floor };
    match output.format {
        Format::Json => print(format!("{:#}", contents.json())),
        Format::Text => print(contents.text()),
    }
}
