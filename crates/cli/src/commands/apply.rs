//! `apply`: create or change resources.

use quorate_manifest::Manifest;

use super::results::print_results;
use crate::admission::{self, Stored};
use crate::arguments::Apply;
use crate::error::Error;
use crate::plan;
use crate::session::Session;
use crate::terminal::{confirm, note, print};
use crate::wait::{self, Goal};

pub async fn apply(session: &Session, arguments: Apply) -> Result<(), Error> {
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
                let Some((target, (old, new, action))) =
                    target.as_ref().zip(stored.change(document))
                else {
                    continue;
                };
                let steps = plan::steps(&**target, old, &new, action).await?;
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
        for (old, new, action) in manifest.documents.iter().filter_map(|part| stored.change(part)) {
            plan::unlogged::confirm_loss(session.yes, target, old, &new, action).await?;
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
        let goals = manifest
            .documents
            .iter()
            .flat_map(|document| wait::goals_of(&document.resource, &clusters));
        wait::without_paused(goals.collect(), &clusters)
    });
    let goals: Vec<_> = goals.collect();
    if let Err(error) = wait::until(target, &goals, waiting.timeout.limit()).await {
        // The error of an operation or backup already says what became of the change.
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
    print_results(session, target, &goals).await
}

/// Asks before a manifest deletes a member's data.
pub fn confirm_destruction(
    session: &Session,
    manifest: &Manifest,
    stored: &Stored,
) -> Result<(), Error> {
    let changes = manifest.documents.iter().filter_map(|document| stored.change(document));
    let mut consequences =
        changes.filter_map(|(old, new, action)| plan::destruction(old, &new, action));
    consequences.try_for_each(|consequence| confirm(session.yes, &consequence))
}
