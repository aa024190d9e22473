//! `restore`: makes a new cluster from an archive, either to keep it or only to verify the archive.

use std::sync::Arc;
use std::time::Duration;

use indicatif::HumanBytes;
use jiff::{SignedDuration, Timestamp};
use quorate_api::{
    ArchiveAccess, ClusterSpec, DatabaseCluster, DeletionPolicy, Ensemble, Invalid, Key, Metadata,
    Ordinal, Resource, Solr, Stage, Storage,
};
use quorate_archive::{Archive, Plan, RestorePoint};
use quorate_engines::PROFILES;
use quorate_local::Folder;
use quorate_operator::AgentStream;
use quorate_protocol::{Answer, Question, TableCheck};

use super::detached::{Detached, operate_until};
use super::results::print_results;
use super::up::install;
use crate::archives::{self, TemporarySecret};
use crate::arguments::Restore;
use crate::error::Error;
use crate::session::Session;
use crate::target::{Target, local};
use crate::terminal::{Interrupts, Progress, announce, note};
use crate::wait::{self, Goal};

/// How far the logs of a healthy archive may lag behind the present.
const MAX_LOG_LAG: SignedDuration = SignedDuration::from_mins(1);

const DELETION_TIMEOUT: Duration = Duration::from_mins(5);

/// A restore that has been planned against its archive.
struct PlannedRestore {
    cluster: DatabaseCluster,
    access: ArchiveAccess,
    /// The backup and the point in time, in words for the user.
    description: String,
    size: u64,
    timeout: Duration,
}

pub async fn restore(session: &Session, arguments: Restore) -> Result<(), Error> {
    let Restore { name, from, time, backup, members, verify, location, waiting } = arguments;
    let source = archives::destination("from", &from, location)?;
    let name = name.unwrap_or_else(|| format!("verify-{:08x}", uuid::Uuid::new_v4().as_fields().0));
    let access = archives::access(session, &source).await?;
    let archive = Archive::open(&access)?;
    let restore = quorate_api::Restore { source, backup, time: time.map(|time| time.to_string()) };
    let spec = ClusterSpec::of_engine(&archive.owner().await?.engine);
    let spec = ClusterSpec { restore: Some(restore.clone()), ..spec };
    let metadata = Metadata::named(session.key(&name).await?);
    let mut cluster = DatabaseCluster { metadata, spec, status: None, unreadable: None };
    cluster.validate(PROFILES).map_err(in_flag_terms)?;

    let plan = plan(&archive, RestorePoint { backup: restore.backup(), time }).await?;
    let spec = &mut cluster.spec;
    let template = plan.backup.cluster_template.clone();
    spec.version = Some(template.series);
    spec.parameters = template.parameters;
    spec.storage = Some(Storage { size: Some(template.volume_size), ..Storage::default() });
    spec.resources = template.resources.filter(|_| !verify);
    spec.members = if verify { 1 } else { members.unwrap_or(template.members) };
    if verify && !plan.backup.collections.is_empty() {
        let zookeeper = Some(Ensemble { members: Some(1), ..Ensemble::default() });
        spec.solr = Some(Solr { zookeeper, ..Solr::default() });
    }
    cluster.validate(PROFILES).map_err(in_flag_terms)?;

    let planned = PlannedRestore {
        cluster,
        access,
        description: plan.describe(),
        size: plan.size(),
        timeout: waiting.timeout(),
    };
    let target = session.find_target(vec![planned.cluster.metadata.namespace.clone()]).await?;
    if target.is_some() {
        archives::check_shared(session, "from", &from)?;
    }
    match (verify, target) {
        (true, Some(target)) if !session.is_local => {
            planned.admit(session, &*target).await?;
            planned.verify(&*target, false).await
        }
        (true, _) => planned.verify_in_temporary_folder(session).await,
        (false, Some(target)) => {
            planned.keep(session, &*target, session.is_local, waiting.no_wait).await
        }
        (false, None) => {
            let folder = planned.start_folder(session).await?;
            planned.keep(session, &*folder, true, waiting.no_wait).await
        }
    }
}

/// Rewords a validation error in terms of the flags that the user typed.
fn in_flag_terms(invalid: Invalid) -> Error {
    Error::Refused(invalid.lines(|field, problem| match field.as_str() {
        "metadata.name" => problem,
        "spec.members" => format!("--members: {problem}"),
        "spec.restore.time" => format!("--time: {problem}"),
        "spec.restore.backup" => format!("--backup: {problem}"),
        _ => format!(
            "this release cannot make the cluster that the backup needs: {field}: {problem}"
        ),
    }))
}

/// Plans the restore. For a very recent time, it first waits for the logs that are still being
/// archived.
async fn plan(archive: &Archive, point: RestorePoint<'_>) -> Result<Plan, Error> {
    let mut progress = Progress::new();
    while let Some(time) = point.time
        && let Ok(Some(tip)) = archive.tip().await
        && (tip.until..Timestamp::now()).contains(&time)
        && Timestamp::now().duration_since(tip.until) < MAX_LOG_LAG
    {
        progress.show(vec![format!("Waiting for the logs to reach {time}")]);
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(archive.plan(point).await?)
}

impl PlannedRestore {
    fn key(&self) -> Key {
        self.cluster.metadata.key()
    }

    /// What the engine checks one by one in a verification.
    fn unit(&self) -> &'static str {
        let is_self_managed = crate::lookup::profile(&self.cluster)
            .is_ok_and(|profile| profile.kind.is_self_managed());
        if is_self_managed { "collection" } else { "table" }
    }

    /// Creates a state folder and starts its operator, as `up --detach` would.
    async fn start_folder(&self, session: &Session) -> Result<Arc<dyn Target>, Error> {
        install(std::slice::from_ref(&self.cluster), None).await?;
        let folder = Folder::create(&session.dir)?;
        let pid = Detached::start(&folder, None).await?.release();
        let place = folder.name();
        let down = session.quote("down");
        note(format!("Started an operator in {place}, as process {pid}. Stop it with {down}."));
        Ok(Arc::new(folder))
    }

    /// Refuses a name that has data. A deleted cluster leaves its agents' Secret behind exactly
    /// when it leaves its data.
    async fn admit(&self, session: &Session, target: &dyn Target) -> Result<(), Error> {
        let store = target.store();
        let name = &self.cluster.metadata.name;
        let taken = match store.get::<DatabaseCluster>(&self.key()).await? {
            Some(_) => "exists",
            None if matches!(store.secret(&self.cluster.agent_secret()).await, Ok(Some(_))) => {
                "was deleted, and its data is kept"
            }
            None => return session.require_operator(target).await,
        };
        Err(Error::Refused(format!(
            "{name} {taken}. A restore never replaces data, so use a new name."
        )))
    }

    /// Stores the cluster. With `shares_credentials`, its members get the command's credentials.
    async fn create(
        &self,
        target: &dyn Target,
        mut cluster: DatabaseCluster,
        shares_credentials: bool,
    ) -> Result<TemporarySecret, Error> {
        let store = target.store();
        let temporary_secret = match cluster.spec.restore.as_mut().filter(|_| shares_credentials) {
            Some(restore) => {
                TemporarySecret::create(
                    &*store,
                    &self.access,
                    &cluster.metadata,
                    &mut restore.source,
                )
                .await?
            }
            None => TemporarySecret::NONE,
        };
        if let Err(error) = store.apply(&Resource::Cluster(cluster)).await {
            return temporary_secret.delete(&*store).await.and(Err(error.into()));
        }
        note(format!("Restoring {} ({})", self.description, HumanBytes(self.size)));
        Ok(temporary_secret)
    }

    /// Restores into a cluster that is meant to stay.
    async fn keep(
        &self,
        session: &Session,
        target: &dyn Target,
        is_local: bool,
        no_wait: bool,
    ) -> Result<(), Error> {
        self.admit(session, target).await?;
        let store = target.store();
        let name = &self.cluster.metadata.name;
        let shares_credentials = is_local && self.access.destination.secret_name().is_none();
        let mut interrupts = Interrupts::catch()?;
        let temporary_secret =
            self.create(target, self.cluster.clone(), shares_credentials).await?;
        announce(format!("databasecluster/{name} created in {}", target.name()));
        if no_wait {
            temporary_secret.keep();
            return Ok(());
        }
        let goals = [Goal::Ready(self.key())];
        let outcome = interrupts.abort(wait::until(target, &goals, self.timeout)).await;
        let Err(error) = outcome else {
            temporary_secret.delete(&*store).await?;
            announce(format!("Restored {}.", self.description));
            return print_results(session, target, &goals).await;
        };
        let is_stalled_without_data = |now: DatabaseCluster| {
            now.status.as_ref().is_some_and(|status| status.is(quorate_api::Condition::STALLED))
                && now.record().is_some_and(|record| matches!(record.stage, Stage::Creating { .. }))
        };
        if !store.get::<DatabaseCluster>(&self.key()).await?.is_some_and(is_stalled_without_data) {
            temporary_secret.keep();
            let watch = session.quote(&format!("status {name} --watch"));
            return Err(error.advise(&format!("The restore goes on; follow it with {watch}.")));
        }
        // Deleting the cluster is safe because it has no data, and it frees the name for another
        // try.
        self.discard(target)
            .await
            .and(temporary_secret.delete(&*store).await)
            .map_err(|left| left.advise(&error.to_string()))?;
        Err(error.advise(&format!("Nothing is left of {name}.")))
    }

    /// Deletes the cluster with its data.
    async fn discard(&self, target: &dyn Target) -> Result<(), Error> {
        let store = target.store();
        let Some(mut cluster) = store.get::<DatabaseCluster>(&self.key()).await? else {
            return Ok(());
        };
        cluster.spec.deletion_policy = Some(DeletionPolicy::Delete);
        store.apply(&Resource::Cluster(cluster.clone())).await?;
        store.delete(&cluster).await?;
        wait::until(target, &[Goal::ClusterGone(cluster.into())], DELETION_TIMEOUT).await
    }

    /// Verifies in a temporary state folder, which needs no running operator and disturbs none.
    async fn verify_in_temporary_folder(&self, session: &Session) -> Result<(), Error> {
        let bin_dir = local::open(&session.dir)?.and_then(|folder| folder.bin_dir());
        install(std::slice::from_ref(&self.cluster), bin_dir.as_deref()).await?;
        let scratch = tempfile::TempDir::with_prefix("quorate-verify-");
        let scratch = scratch.map_err(Error::cannot("make a temporary folder"))?;
        let folder = Folder::create(scratch.path().join("state"))?;
        let platform = local::claim(&folder, bin_dir).await?;
        operate_until(&folder, platform, self.verify(&folder, true)).await?
    }

    async fn verify(&self, target: &dyn Target, shares_credentials: bool) -> Result<(), Error> {
        let mut interrupts = Interrupts::catch()?;
        let mut cluster = self.cluster.clone();
        cluster.spec.deletion_policy = Some(DeletionPolicy::Delete);
        self.create(target, cluster, shares_credentials).await?;
        let outcome = interrupts.abort(self.examine(target)).await;
        let cleared = self.discard(target).await;
        if let Err(left) = &cleared {
            note(format!("warning: {} may be left: {left}", self.key().name));
        }
        let TableCheck { method, tables, faults } = outcome?;
        let description = &self.description;
        let count = format!("{tables} {}{}", self.unit(), if tables == 1 { "" } else { "s" });
        if !faults.is_empty() {
            let verdict =
                format!("{description} restores, but {method} finds faults among its {count}:");
            return Err(Error::Failed(verdict).advise(&faults.join("\n")));
        }
        announce(format!(
            "Verified {description}: it restores, and {method} finds no fault in its {count}."
        ));
        cleared
    }

    async fn examine(&self, target: &dyn Target) -> Result<TableCheck, Error> {
        wait::until(target, &[Goal::Ready(self.key())], self.timeout).await?;
        let cluster = crate::lookup::cluster_in(target, &self.key()).await?;
        note(format!("Checking every {}", self.unit()));
        let ask = async {
            let mut stream =
                AgentStream::reach(&*target.store(), &*target.access(), &cluster, Ordinal(0))
                    .await?;
            match stream.ask(Question::CheckTables).await? {
                Answer::TablesChecked(found) => Ok(found),
                _ => Err(std::io::ErrorKind::InvalidData.into()),
            }
        };
        ask.await.map_err(Error::cannot("check the tables"))
    }
}
