//! What a command prints once its goals are reached.

use std::collections::BTreeSet;

use quorate_api::{DatabaseBackup, DatabaseCluster, DatabaseOperation, LogicalDatabase};
use quorate_engines::connect_hint;

use crate::error::Error;
use crate::session::Session;
use crate::target::Target;
use crate::terminal::{announce, note};
use crate::wait::Goal;
use crate::{lookup, render};

/// Prints how operations and backups ended, and how to connect to the clusters.
pub async fn print_results(
    session: &Session,
    target: &dyn Target,
    goals: &[Goal],
) -> Result<(), Error> {
    let store = target.store();
    let mut printed = BTreeSet::new();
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
            Goal::DatabaseReady(key) => store
                .get::<LogicalDatabase>(key)
                .await?
                .iter()
                .map(render::database)
                .for_each(announce),
            Goal::Ready(key) if printed.insert(key) => {
                let cluster = lookup::cluster_in(target, key).await?;
                if cluster.spec.stopped {
                    announce(format!("\n{} is Stopped.", key.name));
                    continue;
                }
                announce(format!("\n{} is Ready.", key.name));
                announce(connection_details(session, target, &cluster).await?);
            }
            _ => {}
        }
    }
    Ok(())
}

async fn connection_details(
    session: &Session,
    target: &dyn Target,
    cluster: &DatabaseCluster,
) -> Result<String, Error> {
    let key = &cluster.metadata;
    let profile = lookup::profile(cluster)?;
    // The change has succeeded, so a user who may not read Secrets gets no error here.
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
