//! Backups and restores of collections.
//!
//! Solr runs each as an asynchronous request, which outlives the agent that submitted it. The
//! request's ID is derived from the backup's name, so the next coordinator can go on waiting for
//! it.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use quorate_api::ArchiveAccess;
use quorate_protocol::TableCheck;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use super::client::{COLLECTIONS, failure};
use super::{Solr, repositories};
use crate::{CollectionBackups, CollectionTransfer, Error};

const POLL_INTERVAL: Duration = Duration::from_millis(300);

/// How long Solr may not know a request, or not answer, before the attempt fails.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// The ZooKeeper node in which Solr keeps all aliases. Solr's own backups leave them out.
const ALIASES: &str = "aliases.json";

/// Adds to `stored` those of a backup's `aliases` that resolve only to the restored `collections`.
/// An alias may resolve through one other alias.
fn add_aliases(stored: &mut Map<String, Value>, aliases: &Value, collections: &[String]) {
    let targets =
        |alias: &str| Some(aliases["collection"][alias].as_str()?.split(',').map(str::trim));
    let is_restored = |name: &str| collections.iter().any(|restored| restored == name);
    let resolves_to_restored =
        |name: &str| is_restored(name) || targets(name).is_some_and(|mut all| all.all(is_restored));
    for section in ["collection", "collection_metadata"] {
        for (alias, value) in aliases[section].as_object().into_iter().flatten() {
            if targets(alias).is_some_and(|mut all| all.all(resolves_to_restored))
                && let Value::Object(known) = stored.entry(section).or_insert(json!({}))
            {
                known.entry(alias).or_insert(value.clone());
            }
        }
    }
}

#[derive(PartialEq)]
enum Status {
    Unknown,
    Running,
    Completed,
    Failed(String),
}

/// The asynchronous request that backs up or restores one collection.
struct Request<'a> {
    solr: &'a Solr,
    step: &'static str,
    action: &'static str,
    collection: &'a str,
    id: String,
    /// The values of the parameters `repository`, `location` and `name`.
    location_parameters: [String; 3],
}

impl<'a> Request<'a> {
    fn new(
        solr: &'a Solr,
        step: &'static str,
        action: &'static str,
        transfer: &CollectionTransfer<'a>,
    ) -> Result<Self, Error> {
        let id = format!("quorate-{action}-{}-{}-", transfer.backup, transfer.collection);
        Ok(Self {
            solr,
            step,
            action,
            collection: transfer.collection,
            id,
            location_parameters: repositories::locate(transfer, solr.process()?.uses_links)?,
        })
    }

    async fn send(&self, action: &str, more: &[(&str, &str)]) -> Result<Value, Error> {
        let [repository, location, name] = &self.location_parameters;
        let query = [
            ("action", action),
            ("repository", repository),
            ("location", location),
            ("name", name),
        ];
        self.solr.process()?.client.change(self.step, COLLECTIONS, &[&query, more].concat()).await
    }

    async fn submit(&self) -> Result<(), Error> {
        // A request ID stays in use until its status is deleted, even if Solr has lost the request.
        self.delete_status().await;
        match self.send(self.action, &[("collection", self.collection), ("async", &self.id)]).await
        {
            Err(Error::Statement { message, .. }) if message.contains("Error loading class") => {
                Err(Error::Unsound(format!(
                    "this Solr lacks the module for that kind of store; use a folder, or Solr's own \
                     distribution ({message})"
                )))
            }
            outcome => outcome.map(drop),
        }
    }

    async fn ask_about(&self, action: &str) -> Result<Value, Error> {
        let query = [("action", action), ("requestid", &self.id)];
        self.solr.process()?.client.read(self.step, COLLECTIONS, &query).await
    }

    async fn status(&self) -> Result<Status, Error> {
        let answer = self.ask_about("REQUESTSTATUS").await?;
        Ok(match (answer["status"]["state"].as_str(), failure(&answer)) {
            (Some("notfound"), _) => Status::Unknown,
            (Some("submitted" | "running"), _) => Status::Running,
            (Some("completed"), None) => Status::Completed,
            (_, message) => Status::Failed(message.unwrap_or("Solr gives no reason".into())),
        })
    }

    /// Deletes the request's status. Solr drops old statuses by itself, so a failure does no harm.
    async fn delete_status(&self) {
        self.ask_about("DELETESTATUS").await.ok();
    }

    /// Waits until the request ends, and returns Solr's outcome. If Solr no longer knows the
    /// request, `is_complete` decides whether it succeeded.
    async fn wait(&self, is_complete: impl AsyncFn() -> bool) -> Result<Result<(), String>, Error> {
        let mut last_seen_running = Instant::now();
        loop {
            match self.status().await {
                Ok(Status::Completed) => return Ok(Ok(())),
                Ok(Status::Failed(message)) => return Ok(Err(message)),
                Ok(Status::Running) => last_seen_running = Instant::now(),
                Ok(Status::Unknown) if is_complete().await => return Ok(Ok(())),
                Ok(Status::Unknown) if last_seen_running.elapsed() > SILENCE_TIMEOUT => {
                    return Ok(Err(
                        "Solr has forgotten the request, and did not complete it".into()
                    ));
                }
                Err(error) if last_seen_running.elapsed() > SILENCE_TIMEOUT => return Err(error),
                Ok(Status::Unknown) | Err(_) => {}
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    fn failed(&self, message: &str) -> Error {
        Error::Statement { step: self.step, message: format!("{}: {message}", self.collection) }
    }
}

#[async_trait(?Send)]
impl CollectionBackups for Solr {
    fn set_access(&self, data: &Path, access: Option<&ArchiveAccess>) -> io::Result<()> {
        repositories::set_access(data, access)
    }

    async fn names(&self) -> Result<Vec<String>, Error> {
        let mut answer = self
            .process()?
            .client
            .read("list the collections", COLLECTIONS, &[("action", "LIST")])
            .await?;
        serde_json::from_value(answer["collections"].take())
            .map_err(|error| Error::Parse(error.to_string()))
    }

    async fn back_up(&self, transfer: &CollectionTransfer<'_>) -> Result<(), Error> {
        let request = Request::new(self, "back up a collection", "BACKUP", transfer)?;
        // Solr lists a backup once it has written the last file of it.
        let is_stored = async || {
            request
                .send("LISTBACKUP", &[])
                .await
                .is_ok_and(|listing| listing["backups"][0].is_object())
        };
        if request.status().await? == Status::Unknown && !is_stored().await {
            // A backup includes only committed writes, and an acknowledged write may not be
            // committed yet.
            let query = [("commit", "true"), ("openSearcher", "false")];
            self.process()?
                .client
                .change("commit", &format!("{}/update", transfer.collection), &query)
                .await?;
            request.submit().await?;
        }
        let outcome = request.wait(is_stored).await?;
        request.delete_status().await;
        outcome.map_err(|message| request.failed(&message))
    }

    fn missing_from_backup(
        &self,
        collections: &[String],
        files: &BTreeMap<String, u64>,
    ) -> Option<String> {
        collections.iter().find_map(|name| {
            let has = |part: &str| {
                files.keys().any(|path| path.starts_with(&format!("{name}/{name}/{part}")))
            };
            let is_complete =
                ["backup_", "index/", "shard_backup_metadata/", "zk_backup_"].into_iter().all(has);
            (!is_complete).then(|| format!("files of {name}"))
        })
    }

    async fn restore(&self, transfer: &CollectionTransfer<'_>) -> Result<(), Error> {
        let request = Request::new(self, "restore a collection", "RESTORE", transfer)?;
        let exists = async || {
            Ok::<_, Error>(self.names().await?.iter().any(|name| name == transfer.collection))
        };
        if request.status().await? == Status::Unknown {
            if exists().await? {
                return Err(Error::Unsound(format!(
                    "the ensemble has a collection {} already",
                    transfer.collection
                )));
            }
            request.submit().await?;
        }
        // After success the request's status is not deleted, because nothing else shows that the
        // collection is complete.
        let Err(message) = request.wait(async || false).await? else { return Ok(()) };
        if exists().await? {
            let query = [("action", "DELETE"), ("name", transfer.collection)];
            self.process()?
                .client
                .change("delete a partly restored collection", COLLECTIONS, &query)
                .await?;
        }
        request.delete_status().await;
        Err(request.failed(&message))
    }

    async fn aliases(&self) -> Result<Value, Error> {
        self.process()?.ensemble.read(ALIASES).await
    }

    async fn restore_aliases(&self, aliases: &Value, collections: &[String]) -> Result<(), Error> {
        let process = self.process()?;
        process
            .ensemble
            .update_json(ALIASES, |stored| add_aliases(stored, aliases, collections))
            .await
    }

    async fn check_tables(&self) -> Result<TableCheck, Error> {
        let mut check =
            TableCheck { method: "a query of every shard".into(), ..TableCheck::default() };
        for name in self.names().await? {
            let query = [("q", "*:*"), ("rows", "1"), ("shards.tolerant", "false")];
            check.tables += 1;
            if let Err(error) =
                self.process()?.client.change("query", &format!("{name}/select"), &query).await
            {
                check.fault(format!("{name}: {error}"));
            }
        }
        Ok(check)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alias_is_restored_only_with_all_that_it_leads_to() {
        let aliases = json!({
            "collection": {"one": "a", "both": "a,b", "further": "one", "other": "b"},
            "collection_metadata": {"one": {"note": "x"}, "other": {"note": "y"}},
        });
        let mut stored = Map::new();
        add_aliases(&mut stored, &Value::Null, &["a".into()]);
        assert!(stored.is_empty());
        add_aliases(&mut stored, &aliases, &["a".into()]);
        let expected = json!({
            "collection": {"one": "a", "further": "one"}, "collection_metadata": {"one": {"note": "x"}},
        });
        assert_eq!(json!(stored), expected);
    }
}
