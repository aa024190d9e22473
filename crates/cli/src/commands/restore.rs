//! `restore`: make a new cluster from an archive, for good or only to check it.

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
use quorate_operator::AgentStream;
use quorate_protocol::{Answer, Question, TableCheck};

use super::apply::introduce;
use super::detached::{Detached, operate_until};
use super::up::install;
use crate::Target;
use crate::archives::{self, Loan};
use crate::arguments::Restore;
use crate::error::Error;
use crate::session::Session;
use crate::terminal::{Interrupts, Progress, announce, note};
use crate::wait::{self, Goal};

/// How far a healthy archive may be behind.
const BEHIND: SignedDuration = SignedDuration::from_mins(1);

const DELETION: Duration = Duration::from_mins(5);

/// A restore whose archive has been looked through.
struct Order {
    cluster: DatabaseCluster,
    vault: ArchiveAccess,
    /// What it restores, in words.
    words: String,
    size: u64,
    timeout: Duration,
}

pub async fn restore(session: &Session<'_>, arguments: Restore) -> Result<(), Error> {
    let Restore { name, from, time, backup, members, verify, location, waiting } = arguments;
    let source = archives::destination("from", &from, location)?;
    let name = name.unwrap_or_else(|| format!("verify-{:08x}", uuid::Uuid::new_v4().as_fields().0));
    let vault = archives::vault(session, &source).await?;
    let archive = Archive::open(&vault)?;
    let restore = quorate_api::Restore { source, backup, time: time.map(|time| time.to_string()) };
    let spec = ClusterSpec::of_engine(&archive.owner().await?.engine);
    let spec = ClusterSpec { restore: Some(restore.clone()), ..spec };
    let metadata = Metadata::named(session.key(&name).await?);
    let mut cluster = DatabaseCluster { metadata, spec, status: None, unreadable: None };
    cluster.validate(PROFILES).map_err(as_typed)?;

    let plan = plan(&archive, RestorePoint { backup: restore.backup(), time }).await?;
    let (spec, blueprint) = (&mut cluster.spec, plan.backup.cluster_template.clone());
    (spec.version, spec.parameters) = (Some(blueprint.series), blueprint.parameters);
    spec.storage = Some(Storage { size: Some(blueprint.volume_size), ..Storage::default() });
    spec.resources = blueprint.resources.filter(|_| !verify);
    spec.members = if verify { 1 } else { members.unwrap_or(blueprint.members) };
    if verify && !plan.backup.collections.is_empty() {
        let zookeeper = Some(Ensemble { members: Some(1), ..Ensemble::default() });
        spec.solr = Some(Solr { zookeeper, ..Solr::default() });
    }
    cluster.validate(PROFILES).map_err(as_typed)?;

    let (words, size, timeout) = (plan.describe(), plan.size(), waiting.timeout());
    let order = Order { cluster, vault, words, size, timeout };
    let target = session.find_target(vec![order.cluster.metadata.namespace.clone()]).await?;
    if target.is_some() {
        archives::check_shared(session, "from", &from)?;
    }
    match (verify, target) {
        (true, Some(target)) if !session.is_local => {
            order.admit(session, &*target).await?;
            order.verify(&*target, false).await
        }
        (true, _) => order.verify_apart(session).await,
        (false, Some(target)) => {
            order.keep(session, &*target, session.is_local, waiting.no_wait).await
        }
        (false, None) => {
            let folder = order.start_folder(session).await?;
            order.keep(session, &*folder, true, waiting.no_wait).await
        }
    }
}

/// By the names that the user typed.
fn as_typed(invalid: Invalid) -> Error {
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

/// The log of a moment ago may still be on its way.
async fn plan(archive: &Archive, wish: RestorePoint<'_>) -> Result<Plan, Error> {
    let mut progress = Progress::new();
    while let Some(time) = wish.time
        && let Ok(Some(tip)) = archive.tip().await
        && (tip.until..Timestamp::now()).contains(&time)
        && Timestamp::now().duration_since(tip.until) < BEHIND
    {
        progress.show(vec![format!("Waiting for the logs to reach {time}")]);
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(archive.plan(wish).await?)
}

impl Order {
    fn key(&self) -> Key {
        self.cluster.metadata.key()
    }

    fn unit(&self) -> &'static str {
        let is_fleet =
            crate::lookup::profile(&self.cluster).is_ok_and(|it| it.kind.is_self_managed());
        if is_fleet { "collection" } else { "table" }
    }

    /// With no target at all, it does what `up --detach` would.
    async fn start_folder(&self, session: &Session<'_>) -> Result<Arc<dyn Target>, Error> {
        install(session, std::slice::from_ref(&self.cluster), None).await?;
        let folder = session.machine.create(&session.dir)?;
        let pid = Detached::start(&*folder, None).await?.release();
        let (place, down) = (folder.name(), session.quote("down"));
        note(format!("Started an operator in {place}, as process {pid}. Stop it with {down}."));
        Ok(folder)
    }

    /// A deleted cluster leaves its agents' Secret behind exactly when it leaves its data.
    async fn admit(&self, session: &Session<'_>, target: &dyn Target) -> Result<(), Error> {
        let (store, name) = (target.store(), &self.cluster.metadata.name);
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

    /// Stores the cluster. Members on this machine are lent the command's credentials.
    async fn create(
        &self,
        target: &dyn Target,
        mut cluster: DatabaseCluster,
        lends: bool,
    ) -> Result<Loan, Error> {
        let store = target.store();
        let loan = match cluster.spec.restore.as_mut().filter(|_| lends) {
            Some(it) => Loan::make(&*store, &self.vault, &cluster.metadata, &mut it.source).await?,
            None => Loan::NONE,
        };
        if let Err(error) = store.apply(&Resource::Cluster(cluster)).await {
            return loan.end(&*store).await.and(Err(error.into()));
        }
        note(format!("Restoring {} ({})", self.words, HumanBytes(self.size)));
        Ok(loan)
    }

    async fn keep(
        &self,
        session: &Session<'_>,
        target: &dyn Target,
        is_local: bool,
        no_wait: bool,
    ) -> Result<(), Error> {
        self.admit(session, target).await?;
        let (store, name) = (target.store(), &self.cluster.metadata.name);
        let lends = is_local && self.vault.destination.secret_name().is_none();
        let mut interrupts = Interrupts::catch()?;
        let loan = self.create(target, self.cluster.clone(), lends).await?;
        announce(format!("databasecluster/{name} created in {}", target.name()));
        if no_wait {
            loan.leave();
            return Ok(());
        }
        let goals = [Goal::Ready(self.key())];
        let outcome = tokio::select! {
            () = interrupts.next() => Err(Error::Failed("interrupted".into())),
            outcome = wait::until(target, &goals, self.timeout) => outcome,
        };
        let Err(error) = outcome else {
            loan.end(&*store).await?;
            announce(format!("Restored {}.", self.words));
            return introduce(session, target, &goals).await;
        };
        let now = store.get::<DatabaseCluster>(&self.key()).await?.filter(|now| {
            now.status.as_ref().is_some_and(|it| it.is(quorate_api::Condition::STALLED))
                && now.record().is_some_and(|it| matches!(it.stage, Stage::Creating { .. }))
        });
        if now.is_none() {
            loan.leave();
            let watch = session.quote(&format!("status {name} --watch"));
            return Err(error.advise(&format!("The restore goes on; follow it with {watch}.")));
        }
        // It has no data, and would keep its name from being used again.
        self.discard(target)
            .await
            .and(loan.end(&*store).await)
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
        wait::until(target, &[Goal::Gone(cluster.into())], DELETION).await
    }

    /// In a state folder of its own, so that it needs no operator and disturbs none.
    async fn verify_apart(&self, session: &Session<'_>) -> Result<(), Error> {
        let bin_dir = session.machine.open(&session.dir)?.and_then(|folder| folder.bin_dir());
        install(session, std::slice::from_ref(&self.cluster), bin_dir.as_deref()).await?;
        let scratch = tempfile::TempDir::with_prefix("quorate-verify-");
        let scratch = scratch.map_err(Error::cannot("make a temporary folder"))?;
        let folder = session.machine.create(&scratch.path().join("state"))?;
        let claim = folder.claim(bin_dir).await?;
        operate_until(&*folder, &*claim, self.verify(&*folder, true)).await?
    }

    async fn verify(&self, target: &dyn Target, lends: bool) -> Result<(), Error> {
        let (mut cluster, mut interrupts) = (self.cluster.clone(), Interrupts::catch()?);
        cluster.spec.deletion_policy = Some(DeletionPolicy::Delete);
        self.create(target, cluster, lends).await?;
        let outcome = tokio::select! {
            () = interrupts.next() => Err(Error::Failed("interrupted".into())),
            outcome = self.examine(target) => outcome,
        };
        let cleared = self.discard(target).await;
        if let Err(left) = &cleared {
            note(format!("warning: {} may be left: {left}", self.key().name));
        }
        let TableCheck { method, tables, faults } = outcome?;
        let (words, count) = (
            &self.words,
            format!("{tables} {}{}", self.unit(), if tables == 1 { "" } else { "s" }),
        );
        if !faults.is_empty() {
            let verdict = format!("{words} restores, but {method} finds faults among its {count}:");
            return Err(Error::Failed(verdict).advise(&faults.join("\n")));
        }
        announce(format!(
            "Verified {words}: it restores, and {method} finds no fault in its {count}."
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
