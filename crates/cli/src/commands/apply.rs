//! `apply`: create or change resources.

use std::collections::BTreeSet;

use quorate_api::{DatabaseBackup, DatabaseCluster, DatabaseOperation, LogicalDatabase};
use quorate_engines::connect_hint;

use crate::admission::{self, Stored};
use crate::arguments::Apply;
use crate::error::Error;
use crate::session::Session;
use crate::terminal::{announce, confirm, note, print};
use crate::wait::{self, Goal};
use crate::{Target, lookup, plan, render};
use quorate_manifest::Manifest;

pub async fn apply(session: &Session<'_>, arguments: Apply) -> Result<(), Error> {
    let Apply { files, dry_run, waiting } = arguments;
    let namespaces = session.namespaces().await?;
    let manifests = Manifest::read(&files, namespaces, note)?.split(namespaces);
    let named = manifests.iter().filter_map(|manifest| manifest.namespace.clone()).collect();
    let target = session.find_target(named).await?;
    let store = target.as_ref().map(|target| target.store());
    let mut parts = Vec::new();
    for manifest in manifests {
        let stored = Stored::load(store.as_deref(), &manifest).await?;
        stored.admit(&manifest)?;
        parts.push((manifest, stored));
    }
    if dry_run {
        if store.is_none() {
            note(format!("note: {}", session.no_target()));
        }
        for (manifest, stored) in &parts {
            for document in &manifest.documents {
                print(stored.preview(document))?;
                let Some((target, (old, new, act))) = target.as_ref().zip(stored.change(document))
                else {
                    continue;
                };
                let steps = plan::steps(&**target, old, &new, act).await?;
                steps.iter().try_for_each(|step| print(format!("  {step}")))?;
            }
        }
        return Ok(());
    }

    let target = &*target.ok_or_else(|| Error::Failed(session.no_target()))?;
    if !waiting.no_wait {
        session.require_operator(target).await?;
    }
    for (manifest, stored) in &parts {
        confirm_destruction(session, manifest, stored)?;
        for (old, new, act) in manifest.documents.iter().filter_map(|part| stored.change(part)) {
            plan::unlogged::confirm_loss(session.yes, target, old, &new, act).await?;
        }
    }
    note(format!("Applying to {}", target.name()));
    for (manifest, _) in &parts {
        admission::store(&*target.store(), manifest).await?;
    }
    if waiting.no_wait {
        if !target.has_operator().await {
            note(format!("note: nothing happens yet, because {}", session.no_operator(target)));
        }
        return Ok(());
    }

    let goals = parts.iter().flat_map(|(manifest, stored)| {
        let clusters = stored.outcome(manifest);
        let goals = manifest.documents.iter().flat_map(|d| wait::goals_of(&d.resource, &clusters));
        wait::without_paused(goals.collect(), &clusters)
    });
    let goals: Vec<_> = goals.collect();
    if let Err(error) = wait::until(target, &goals, waiting.patience.timeout()).await {
        // An operation says for itself what became of the spec.
        if goals.iter().all(|goal| matches!(goal, Goal::Succeeded(_) | Goal::BackedUp(_))) {
            return Err(error);
        }
        return Err(error.advise(&if target.has_operator().await {
            format!(
                "The change is stored, and the operator is still running. Apply a corrected \
                 manifest, or follow it with {}.",
                session.quote("status --watch"),
            )
        } else {
            format!("The change is stored, but {}", session.no_operator(target))
        }));
    }
    for (manifest, _) in &parts {
        Stored::load(Some(&*target.store()), manifest).await?.confirm(manifest)?;
    }
    introduce(session, target, &goals).await
}

/// Asks before a manifest deletes a member's data.
pub fn confirm_destruction(
    session: &Session<'_>,
    manifest: &Manifest,
    stored: &Stored,
) -> Result<(), Error> {
    let changes = manifest.documents.iter().filter_map(|document| stored.change(document));
    let mut consequences = changes.filter_map(|(old, new, act)| plan::destruction(old, &new, act));
    consequences.try_for_each(|consequence| confirm(session.yes, &consequence))
}

/// Says how operations and backups ended, and how to connect to the clusters.
pub async fn introduce(
    session: &Session<'_>,
    target: &dyn Target,
    goals: &[Goal],
) -> Result<(), Error> {
    let store = target.store();
    let mut introduced = BTreeSet::new();
    for goal in goals {
        match goal {
            Goal::Succeeded(key) => {
                store
                    .get::<DatabaseOperation>(key)
                    .await?
                    .iter()
                    .map(render::operation)
                    .for_each(announce);
            }
            Goal::BackedUp(key) => store
                .get::<DatabaseBackup>(key)
                .await?
                .iter()
                .map(render::backup)
                .for_each(announce),
            Goal::Provided(key) => store
                .get::<LogicalDatabase>(key)
                .await?
                .iter()
                .map(render::database)
                .for_each(announce),
            Goal::Ready(key) if introduced.insert(key) => {
                let cluster = lookup::cluster_in(target, key).await?;
                if cluster.spec.stopped {
                    announce(format!("\n{} is Stopped.", key.name));
                    continue;
                }
                announce(format!("\n{} is Ready.", key.name));
                announce(ways_in(session, target, &cluster).await?);
            }
            _ => {}
        }
    }
    Ok(())
}

async fn ways_in(
    session: &Session<'_>,
    target: &dyn Target,
    cluster: &DatabaseCluster,
) -> Result<String, Error> {
    let (key, profile) = (&cluster.metadata, lookup::profile(cluster)?);
    // The change has succeeded, also for a user who may not read Secrets.
    let secret = lookup::admin_secret(&*target.store(), cluster).await.ok();
    let username = secret.as_ref().map_or("USER", |secret| secret.administrator(profile));
    let command = |verb| session.command(&format!("{verb} {}", key.name), Some(&key.namespace));
    if let Some(difference) = render::other_version(cluster) {
        note(format!("warning: {difference}"));
    }
    if let Some(size_warning) =
        quorate_planner::size_warning(profile.kind, cluster.spec.members.into())
    {
        note(format!("warning: {size_warning}"));
    }
    let mut facts = Vec::new();
    if let Some(endpoints) = cluster.status.as_ref().and_then(|status| status.endpoints.as_ref()) {
        facts.extend([
            ("Read-write", endpoints.read_write.to_string()),
            ("Read-only", endpoints.read_only.to_string()),
            (
                "Client",
                connect_hint(profile, &endpoints.read_write, username, cluster.spec.requires_tls()),
            ),
        ]);
    }
    facts.push(("Password", command("credentials")));
    facts.extend(
        cluster
            .spec
            .requires_tls()
            .then(|| ("Authority", command("credentials --ca") + " > ca.crt")),
    );
    facts.extend((!profile.kind.is_self_managed()).then(|| ("Or simply", command("connect"))));
    Ok(render::labelled(&facts) + "\n")
}
