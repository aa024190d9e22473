//! `backup` and `backups`: take one, and list those of an archive.

use jiff::Timestamp;
use quorate_api::{
    BackupSpec, DatabaseBackup, History, Invalid, Metadata, OperationPhase, Resource,
};
use quorate_archive::Archive;

use super::cancel::{self, CANCEL_TIMEOUT};
use super::results::print_results;
use crate::admission::admit_backup;
use crate::archives::{self, TemporarySecret};
use crate::arguments::{Backup, Backups, Format};
use crate::error::Error;
use crate::lookup;
use crate::render::{self, Contents};
use crate::session::Session;
use crate::terminal::{Interrupts, announce, print};
use crate::wait::{self, Goal};

pub async fn backup(session: &Session, arguments: Backup) -> Result<(), Error> {
    let Backup { cluster: owner, to, repository, collections, name, location, waiting } = arguments;
    let destination =
        to.as_ref().map(|url| archives::destination("to", url, location)).transpose()?;
    let (target, cluster) = session.cluster(&owner).await?;
    to.iter().try_for_each(|given| archives::check_shared(session, "to", given))?;
    let now = || Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f").to_string().replace('.', "-");
    let key = cluster.metadata.sibling(name.unwrap_or_else(|| format!("{owner}-{}", now())));
    let spec = BackupSpec { cluster: owner, destination, repository, collections, cancel: false };
    let mut backup = DatabaseBackup::new(Metadata::named(key.clone()), spec);
    let accepted = lookup::with_accepted_spec(&cluster);
    let profile = lookup::profile(&cluster)?;
    let lacks_destination = backup.spec.destination.is_none() && accepted.spec.backup.is_none();
    backup
        .validate()
        .and_then(|()| admit_backup(&backup, &accepted, profile))
        .map_err(|invalid| in_flag_terms(invalid, lacks_destination))?;
    session.require_reconciled(&*target, &cluster).await?;
    let store = target.store();
    if store.get::<DatabaseBackup>(&key).await?.is_some() {
        return Err(Error::Refused(format!("--name: there is a backup {} already", key.name)));
    }
    let mut interrupts = Interrupts::catch()?;
    let temporary_secret = match &mut backup.spec.destination {
        Some(destination) if session.is_local && destination.secret_name().is_none() => {
            let access = archives::access(session, destination).await?;
            TemporarySecret::create(&*store, &access, &cluster.metadata, destination).await?
        }
        _ => TemporarySecret::NONE,
    };
    if let Err(error) = store.apply(&Resource::Backup(backup.clone())).await {
        return temporary_secret.delete(&*store).await.and(Err(error.into()));
    }
    announce(format!("databasebackup/{} created in {}", key.name, target.name()));
    if waiting.no_wait {
        temporary_secret.keep();
        return Ok(());
    }
    let goals = [Goal::BackedUp(key.clone())];
    let outcome = interrupts.abort(wait::until(&*target, &goals, waiting.timeout())).await;
    // The temporary Secret is deleted even if the cancellation fails.
    let now = async {
        let stored = store.get::<DatabaseBackup>(&key).await?.unwrap_or(backup);
        cancel::backup(&*target, stored, CANCEL_TIMEOUT).await
    }
    .await;
    temporary_secret.delete(&*store).await?;
    match (outcome, now?) {
        (Err(error), now) if now.phase() == OperationPhase::Failed => Err(error),
        (Err(error), now) if now.phase() != OperationPhase::Succeeded => {
            Err(error.advise(&render::backup(&now)))
        }
        _ => print_results(session, &*target, &goals).await,
    }
}

/// Rewords a validation error in terms of the flags that the user typed.
fn in_flag_terms(invalid: Invalid, lacks_destination: bool) -> Error {
    Error::Refused(invalid.lines(|field, problem| match field.as_str() {
        "metadata.name" => format!("--name: {problem}"),
        "spec.collections" => format!("--collection: {problem}"),
        "spec.repository" => format!("--repository: {problem}"),
        "spec.destination" if lacks_destination => format!("{problem} with --to"),
        _ => problem,
    }))
}

pub async fn backups(session: &Session, arguments: Backups) -> Result<(), Error> {
    let Backups { cluster, from, location, output } = arguments;
    let destination = match (from, cluster.unwrap_or_default()) {
        (Some(url), _) => archives::destination("from", &url, location)?,
        (None, name) => {
            let policy = lookup::with_accepted_spec(&session.cluster(&name).await?.1).spec.backup;
            let none =
                || Error::Failed(format!("{name} has no destination; name an archive with --from"));
            policy.ok_or_else(none)?.destination
        }
    };
    let archive = Archive::open(&archives::access(session, &destination).await?)?;
    let owner = archive.owner().await?;
    let backups = archive.backups().await?;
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
