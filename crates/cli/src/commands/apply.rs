//! `apply`: create or change resources.

use std::collections::BTreeSet;

use quorate_engines::{PROFILES, connect_hint};

use crate::admission::{self, Stored};
use crate::arguments::Apply;
use crate::error::Error;
use crate::manifest::Manifest;
use crate::session::{Session, admin_secret};
use crate::terminal::{announce, note, print};
use crate::wait::{self, Goal};
use crate::{Target, render};

pub async fn apply(session: &Session<'_>, arguments: Apply) -> Result<(), Error> {
    let Apply { files, dry_run, waiting } = arguments;
    let manifest = Manifest::read(&files, session.namespace.as_deref())?;
    let store = session.find_target()?.map(|target| target.store());
    let stored = Stored::load(store.as_deref(), &manifest).await?;
    stored.admit(&manifest)?;
    if dry_run {
        if store.is_none() {
            note(format!("note: {}", session.no_folder()));
        }
        return manifest.documents.iter().try_for_each(|document| print(stored.preview(document)));
    }

    let target = &*session.target()?;
    if !waiting.no_wait {
        session.require_operator(target).await?;
    }
    note(format!("Applying to {}", target.name()));
    admission::store(&*target.store(), &manifest).await?;
    if waiting.no_wait {
        if !target.has_operator().await {
            note(format!("note: nothing happens yet, because {}", session.no_operator(target)));
        }
        return Ok(());
    }

    let clusters = stored.outcome(&manifest);
    let goals = manifest.documents.iter().flat_map(|d| wait::goals_of(&d.resource, &clusters));
    let goals = wait::without_paused(goals.collect(), &clusters);
    if let Err(error) = wait::until(target, &goals, waiting.patience.timeout).await {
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
    Stored::load(Some(&*target.store()), &manifest).await?.confirm(&manifest)?;
    introduce(session, target, &goals).await
}

/// Says how the operations ended, and how to connect to the clusters.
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
                store.operation(key).await?.iter().map(render::operation).for_each(announce);
            }
            Goal::Ready(key) if introduced.insert(&key.name) => {
                announce(format!("\n{} is Ready.", key.name));
                announce(ways_in(session, target, &key.name).await?);
            }
            _ => {}
        }
    }
    Ok(())
}

async fn ways_in(session: &Session<'_>, target: &dyn Target, name: &str) -> Result<String, Error> {
    let cluster = session.cluster_in(target, name).await?;
    let profile = cluster.validate(PROFILES)?;
    let secret = admin_secret(&*target.store(), &cluster).await?;
    if let Some(difference) = render::other_version(&cluster) {
        note(format!("warning: {difference}"));
    }
    let mut facts = Vec::new();
    if let Some(endpoints) = cluster.status.as_ref().and_then(|status| status.endpoints.as_ref()) {
        facts.extend([
            ("Read-write", endpoints.read_write.to_string()),
            ("Read-only", endpoints.read_only.to_string()),
            ("Client", connect_hint(profile, &endpoints.read_write, secret.administrator(profile))),
        ]);
    }
    facts.push(("Password", session.command(&format!("credentials {name}"))));
    facts.push(("Or simply", session.command(&format!("connect {name}"))));
    Ok(render::labelled(&facts) + "\n")
}
