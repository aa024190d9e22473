//! `up` and `down`: run a state folder's clusters on this machine, and stop them.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use quorate_api::{Condition, DatabaseCluster, Event, Resource};
use quorate_engines::PROFILES;
use quorate_local::Folder;
use quorate_manifest::Manifest;
use quorate_operator::Store;

use super::apply::confirm_destruction;
use super::detached::{self, Detached};
use super::results::print_results;
use crate::admission::{self, Stored};
use crate::arguments::{Up, WaitOptions};
use crate::error::Error;
use crate::session::Session;
use crate::target::{Target, local};
use crate::terminal::{Interrupts, announce, note};
use crate::wait::{self, Goal};
use crate::{plan, render};

/// What `up` starts, once everything has been checked.
struct Start<'a> {
    session: &'a Session,
    folder: &'a Folder,
    manifest: Manifest,
    clusters: Vec<DatabaseCluster>,
    bin_dir: Option<PathBuf>,
    waiting: WaitOptions,
}

pub async fn up(session: &Session, arguments: Up) -> Result<(), Error> {
    let Up { files, flagged_files, detach, bin_dir, waiting } = arguments;
    let manifest =
        Manifest::read(&[files, flagged_files].concat(), session.namespaces().await?, note)?;
    let bin_dir = bin_dir.as_deref().map(resolve_bin_dir).transpose()?;
    let existing = local::open(&session.dir)?;
    if let Some(pid) = existing.as_ref().and_then(|folder| folder.operator_pid()) {
        return Err(Error::Failed(format!(
            "an operator is already running in {} (process {pid}), so nothing was changed. \
             Change its clusters with {}, or stop it with {}.",
            session.dir.display(),
            session.quote("apply -f FILE"),
            session.quote("down"),
        )));
    }
    let store = existing.as_ref().map(|folder| folder.store());
    let stored = Stored::load(store.as_deref(), &manifest).await?;
    stored.admit(&manifest)?;
    confirm_destruction(session, &manifest, &stored)?;
    let clusters = stored.outcome(&manifest);
    if existing.is_none() && manifest.documents.is_empty() {
        return Err(Error::Refused(session.no_target()));
    }
    let remembered = existing.and_then(|folder| folder.bin_dir());
    install(&clusters, bin_dir.as_deref().or(remembered.as_deref())).await?;

    let folder = Folder::create(&session.dir)?;
    note(format!("Starting in {}", folder.name()));
    let start = Start { session, folder: &folder, manifest, clusters, bin_dir, waiting };
    if detach { start.in_background().await } else { start.in_foreground().await }
}

pub async fn down(session: &Session, timeout: Duration) -> Result<(), Error> {
    let folder = session.folder()?;
    // A folder whose store cannot be read must still stop.
    if folder.has_operator().await {
        for cluster in folder.store().list::<DatabaseCluster>().await.unwrap_or_default() {
            plan::unlogged::confirm_stop(session.yes, &folder, &cluster).await?;
        }
    }
    note(format!("Stopping everything in {}", folder.name()));
    let late = |_| Error::Failed(format!("timed out after {timeout:?}; some of it may still run"));
    tokio::time::timeout(timeout, folder.down()).await.map_err(late)??;
    announce(stopped(session));
    Ok(())
}

fn stopped(session: &Session) -> String {
    format!("Everything is stopped, and the data is kept. {} starts it again.", session.quote("up"))
}

fn resolve_bin_dir(given: &Path) -> Result<PathBuf, Error> {
    let refused = || {
        let fix = "name the one that holds the server's programs";
        Error::Refused(format!("--bin-dir: {} is not a folder; {fix}", given.display()))
    };
    std::path::absolute(given).ok().filter(|path| path.is_dir()).ok_or_else(refused)
}

/// Finds or downloads each cluster's server programs. The operator would do so too, but could not
/// show the download's progress.
pub async fn install(clusters: &[DatabaseCluster], bin_dir: Option<&Path>) -> Result<(), Error> {
    let mut installed = BTreeSet::new();
    let ensembles = clusters
        .iter()
        .filter_map(|cluster| cluster.own_ensemble(cluster.validate(PROFILES).ok()?));
    for cluster in clusters.iter().chain(&Vec::from_iter(ensembles)) {
        let profile = cluster.validate(PROFILES)?;
        let version = cluster.version(profile);
        if installed.insert((profile.name, version)) {
            let programs = quorate_local::install(profile, version, bin_dir).await;
            programs.map_err(Error::failed)?.notice().into_iter().for_each(note);
        }
    }
    Ok(())
}

impl Start<'_> {
    async fn in_foreground(&self) -> Result<(), Error> {
        let mut interrupts = Interrupts::catch()?;
        let claim = local::claim(self.folder, self.bin_dir.clone()).await?;
        self.prepare().await?;
        let serve = async {
            if let Err(error) = self.await_ready().await {
                if !self.folder.store().list::<DatabaseCluster>().await?.iter().any(is_in_service) {
                    return Err(error);
                }
                let status = self.session.quote("status");
                note(format!(
                    "warning: {error}\nEverything keeps running; follow it with {status}."
                ));
            }
            announce("Ctrl-C stops everything and keeps the data. Events follow.");
            follow_events(&*self.folder.store()).await
        };
        let ended = async {
            tokio::select! {
                () = interrupts.next() => Ok(()),
                failed = serve => failed.map(|never| match never {}),
            }
        };
        let session = self.session;
        let outcome = detached::operate_until(self.folder, claim, ended).await?;
        outcome.inspect(|()| announce(stopped(session))).map_err(|error| {
            error.advise(&format!(
                "Nothing is left running, and the data is kept. Fix the cause, then run {}; \
                 with --detach it keeps running while you do.",
                session.quote("up FILE"),
            ))
        })
    }

    async fn in_background(&self) -> Result<(), Error> {
        let session = self.session;
        let operator = Detached::start(self.folder, self.bin_dir.as_deref()).await?;
        let prepared = self.prepare().await;
        let pid = operator.release();
        let log = self.folder.operator_log();
        let outcome = match prepared {
            Ok(()) => Interrupts::catch()?.abort(self.await_ready()).await,
            failed => failed,
        };
        let log = log.display();
        let down = session.quote("down");
        if let Err(error) = outcome {
            return Err(error.advise(&match self.folder.operator_pid() {
                Some(_) => format!(
                    "The operator (process {pid}) and what it started are still running. Apply a \
                     corrected manifest with {}, or stop everything with {down}.",
                    session.quote("apply -f FILE"),
                ),
                None => format!(
                    "Its log is {log}. Members may still be running: {} goes on with them, and \
                     {down} stops them.",
                    session.quote("up"),
                ),
            }));
        }
        announce(format!("The operator is process {pid}, and logs to {log}. Stop it with {down}."));
        Ok(())
    }

    /// Stores the manifest. This runs after the folder is claimed and before the operator starts,
    /// so the operator never acts on an old spec.
    async fn prepare(&self) -> Result<(), Error> {
        admission::store(&*self.folder.store(), &self.manifest).await
    }

    async fn await_ready(&self) -> Result<(), Error> {
        if self.clusters.is_empty() {
            note(format!(
                "There are no clusters yet. Add one with {}. It opens any data that a cluster of \
                 the same name has left in the folder.",
                self.session.quote("apply -f FILE")
            ));
        }
        if self.waiting.no_wait {
            return Ok(());
        }
        let resources = self.manifest.documents.iter().map(|document| &document.resource);
        let operations = resources.filter(|resource| {
            matches!(resource, Resource::Operation(_) | Resource::Backup(_) | Resource::Database(_))
        });
        let mut goals: Vec<_> =
            self.clusters.iter().map(|cluster| Goal::Ready(cluster.metadata.key())).collect();
        goals.extend(operations.flat_map(|operation| wait::goals_of(operation, &[])));
        let goals = wait::without_paused(goals, &self.clusters);
        wait::until(self.folder, &goals, self.waiting.timeout.limit()).await?;
        if let Some(address) = self.folder.metrics_address() {
            note(format!("Prometheus finds what to scrape at http://{address}/targets"));
        }
        print_results(self.session, self.folder, &goals).await
    }
}

/// Whether stopping the cluster would be an outage: it takes writes, or it did and is recovering.
fn is_in_service(cluster: &DatabaseCluster) -> bool {
    let has_served = cluster.record().is_some_and(|record| record.bootstrapped);
    cluster.status.as_ref().is_some_and(|status| {
        status.is(Condition::AVAILABLE) && status.endpoints.is_some()
            || has_served && !status.is(Condition::STALLED)
    })
}

/// Prints each event from now on. Store errors are ignored, because returning one would stop the
/// databases.
async fn follow_events(store: &dyn Store) -> Result<Infallible, Error> {
    let since = jiff::Timestamp::now();
    let mut shown: HashMap<String, Vec<Event>> = HashMap::new();
    loop {
        for cluster in store.list::<DatabaseCluster>().await.unwrap_or_default() {
            let Ok(events) = store.events(&cluster).await else { continue };
            let shown = shown.entry(cluster.metadata.uid).or_default();
            for event in events.iter().filter(|event| event.time >= since && !shown.contains(event))
            {
                announce(render::event(&cluster.metadata.name, event));
            }
            *shown = events;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::render::tests::running;

    fn with(conditions: &[&str], edit: fn(&mut quorate_api::ClusterStatus)) -> DatabaseCluster {
        let holds = |kind| {
            json!({
                "type": kind, "status": "True", "reason": "", "message": "",
                "lastTransitionTime": "2026-01-01T00:00:00Z",
            })
        };
        let mut cluster = running();
        let status = cluster.status.as_mut().unwrap();
        status.conditions = serde_json::from_value(conditions.iter().map(holds).collect()).unwrap();
        edit(status);
        cluster
    }

    #[test]
    fn a_failed_wait_stops_no_cluster_that_takes_writes_or_is_coming_back() {
        assert!(is_in_service(&with(&["Available", "Stalled"], |_| {})));
        assert!(is_in_service(&with(&[], |_| {})));
    }

    #[test]
    fn a_failed_wait_stops_a_cluster_that_never_served_or_cannot() {
        assert!(!is_in_service(&with(&[], |status| status.record = None)));
        assert!(!is_in_service(&with(&["Stalled"], |_| {})));
        assert!(!is_in_service(&with(&["Available", "Stalled"], |status| status.endpoints = None)));
    }
}
