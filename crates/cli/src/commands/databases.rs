//! `databases`, and `delete` and `credentials` for a `LogicalDatabase`.

use std::sync::Arc;

use quorate_api::{Condition, DatabaseCluster, LogicalDatabase, check_namespace};
use serde_json::json;

use crate::arguments::{Format, WaitOptions};
use crate::error::Error;
use crate::render;
use crate::session::Session;
use crate::target::Target;
use crate::terminal::{announce, confirm, note, print};
use crate::wait::{self, Goal};

/// The name in `ldb/NAME`, as kubectl would take it.
pub fn named(argument: &str) -> Option<&str> {
    let (kind, name) = argument.split_once('/')?;
    ["ldb", "logicaldatabase", "logicaldatabases"].contains(&&*kind.to_lowercase()).then_some(name)
}

async fn find(session: &Session, name: &str) -> Result<(Arc<dyn Target>, LogicalDatabase), Error> {
    check_namespace("ldb", name)?;
    let target = session.target().await?;
    let found = target.store().get::<LogicalDatabase>(&session.key(name).await?).await?;
    let found = found.ok_or_else(|| {
        Error::Failed(format!("there is no LogicalDatabase {name:?} in {}", target.name()))
    })?;
    Ok((target, found))
}

pub async fn list(session: &Session, cluster: &str, format: Format) -> Result<(), Error> {
    let (target, cluster) = session.cluster(cluster).await?;
    let all = target.store().list_of::<LogicalDatabase>(&cluster.metadata.key()).await?;
    match format {
        Format::Json => print(format!("{:#}", render::database_list(&all))),
        Format::Text => print(render::databases(&all)),
    }
}

pub async fn credentials(session: &Session, name: &str, format: Format) -> Result<(), Error> {
    let (target, database) = find(session, name).await?;
    // A refused database may name anybody's Secret, so that Secret is not shown.
    if !database.is_claimed() {
        return Err(Error::Failed(format!("it has no login yet. {}", render::database(&database))));
    }
    if database.readiness().is_none_or(|condition| condition.reason != Condition::READY) {
        note(format!("warning: this may not log in. {}", render::database(&database)));
    }
    let secret = target.store().secret(&database.secret()).await?;
    let secret = secret.ok_or_else(|| {
        Error::Failed(format!("it has no Secret yet. {}", render::database(&database)))
    })?;
    let [password, url] = ["password", "url"].map(|key| secret.expose(key));
    let username = database.owner();
    let name = database.database();
    print(match format {
        Format::Json => format!(
            "{:#}",
            json!({"username": username, "password": password, "database": name, "url": url})
        ),
        Format::Text => {
            let facts = [
                ("Username", Some(&*username)),
                ("Password", password),
                ("Database", Some(&name)),
                ("URL", url),
            ];
            render::labelled(&Vec::from_iter(
                facts.into_iter().filter_map(|(label, value)| Some((label, value?.to_owned()))),
            ))
        }
    })
}

pub async fn delete(session: &Session, name: &str, waiting: WaitOptions) -> Result<(), Error> {
    let (target, database) = find(session, name).await?;
    let title = database.database();
    let cluster = &database.spec.cluster;
    let destroys = database.deletes_data() && database.is_claimed();
    if destroys {
        if !waiting.no_wait {
            session.require_operator(&*target).await?;
        }
        confirm(
            session.yes,
            &format!(
                "{name} has deletionPolicy Delete, so this drops the database {title:?} on {cluster} for good, \
                 and its owner unless that has rights elsewhere."
            ),
        )?;
    }
    note(format!("Deleting {name} in {}", target.name()));
    let stored_cluster = target.store().get::<DatabaseCluster>(&database.cluster()).await?;
    let cluster_exists =
        stored_cluster.is_some_and(|cluster| cluster.metadata.deletion_timestamp.is_none());
    // The finalizer is set here because the operator may not have seen a new deletionPolicy yet.
    let database = target.store().set_finalizer(&database, database.deletes_data()).await?;
    target.store().delete(&database).await?;
    if waiting.no_wait {
        announce(format!("logicaldatabase/{name} will be deleted"));
        return Ok(());
    }
    wait::until(&*target, &[Goal::DatabaseGone(database.into())], waiting.timeout.limit()).await?;
    announce(format!("logicaldatabase/{name} deleted"));
    announce(if destroys && cluster_exists {
        format!("The database {title:?} is dropped.")
    } else {
        "Nothing was dropped, and no Secret was deleted.".to_owned()
    });
    Ok(())
}
