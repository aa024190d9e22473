//! Backups and restores of collections. Solr runs each as a request that outlives whoever made it,
//! under a name that follows from the backup, so whoever comes next can go on waiting for it.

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

const POLL: Duration = Duration::from_millis(300);

/// How long a request may be unknown, or the server silent, before the attempt is given up.
const PATIENCE: Duration = Duration::from_secs(30);

/// The node in which Solr keeps all aliases. Its own backups leave them out.
const ALIASES: &str = "aliases.json";

/// Adds the aliases of a backup that lead only to its collections. An alias may lead through one other.
fn add_aliases(stored: &mut Map<String, Value>, aliases: &Value, collections: &[String]) {
    let targets =
        |alias: &str| Some(aliases["collection"][alias].as_str()?.split(',').map(str::trim));
    let is_restored = |name: &str| collections.iter().any(|restored| restored == name);
    let leads_on =
        |name: &str| is_restored(name) || targets(name).is_some_and(|mut all| all.all(is_restored));
    for section in ["collection", "collection_metadata"] {
        for (alias, value) in aliases[section].as_object().into_iter().flatten() {
            if targets(alias).is_some_and(|mut all| all.all(leads_on))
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

/// One collection's request.
struct Request<'a> {
    solr: &'a Solr,
    step: &'static str,
    action: &'static str,
    collection: &'a str,
    id: String,
    place: [String; 3],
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
            place: repositories::locate(transfer, solr.life()?.is_confined)?,
        })
    }

    async fn send(&self, action: &str, more: &[(&str, &str)]) -> Result<Value, Error> {
        let [repository, location, name] = &self.place;
        let query = [
            ("action", action),
            ("repository", repository),
            ("location", location),
            ("name", name),
        ];
        self.solr.life()?.client.order(self.step, COLLECTIONS, &[&query, more].concat()).await
    }

    async fn submit(&self) -> Result<(), Error> {
        // An ID stays taken until its status is deleted, even if that is lost.
        self.forget().await;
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

    async fn about(&self, action: &str) -> Result<Value, Error> {
        let query = [("action", action), ("requestid", &self.id)];
        self.solr.life()?.client.ask(self.step, COLLECTIONS, &query).await
    }

    async fn status(&self) -> Result<Status, Error> {
        let answer = self.about("REQUESTSTATUS").await?;
        Ok(match (answer["status"]["state"].as_str(), failure(&answer)) {
            (Some("notfound"), _) => Status::Unknown,
            (Some("submitted" | "running"), _) => Status::Running,
            (Some("completed"), None) => Status::Completed,
            (_, words) => Status::Failed(words.unwrap_or("Solr gives no reason".into())),
        })
    }

    /// Solr drops old statuses by itself, so a failure here does no harm.
    async fn forget(&self) {
        self.about("DELETESTATUS").await.ok();
    }

    /// Waits for its end. `has_arrived` is asked when Solr no longer knows of it.
    async fn follow(
        &self,
        has_arrived: impl AsyncFn() -> bool,
    ) -> Result<Result<(), String>, Error> {
        let mut heard = Instant::now();
        loop {
            match self.status().await {
                Ok(Status::Completed) => return Ok(Ok(())),
                Ok(Status::Failed(words)) => return Ok(Err(words)),
                Ok(Status::Running) => heard = Instant::now(),
                Ok(Status::Unknown) if has_arrived().await => return Ok(Ok(())),
                Ok(Status::Unknown) if heard.elapsed() > PATIENCE => {
                    return Ok(Err(
                        "Solr has forgotten the request, and did not complete it".into()
                    ));
                }
                Err(error) if heard.elapsed() > PATIENCE => return Err(error),
                Ok(Status::Unknown) | Err(_) => {}
            }
            sleep(POLL).await;
        }
    }

    fn failed(&self, words: &str) -> Error {
        Error::Statement { step: self.step, message: format!("{}: {words}", self.collection) }
    }
}

#[async_trait(?Send)]
impl CollectionBackups for Solr {
    fn set_access(&self, data: &Path, vault: Option<&ArchiveAccess>) -> io::Result<()> {
        repositories::set_access(data, vault)
    }

    async fn names(&self) -> Result<Vec<String>, Error> {
        let mut answer = self
            .life()?
            .client
            .ask("list the collections", COLLECTIONS, &[("action", "LIST")])
            .await?;
        serde_json::from_value(answer["collections"].take())
            .map_err(|error| Error::Parse(error.to_string()))
    }

    async fn back_up(&self, transfer: &CollectionTransfer<'_>) -> Result<(), Error> {
        let request = Request::new(self, "back up a collection", "BACKUP", transfer)?;
        // Solr lists a backup once it has written the last file of it.
        let is_stored = async || {
            request.send("LISTBACKUP", &[]).await.is_ok_and(|it| it["backups"][0].is_object())
        };
        if request.status().await? == Status::Unknown && !is_stored().await {
            // A backup has only what was committed, and not all that was acknowledged.
            let query = [("commit", "true"), ("openSearcher", "false")];
            self.life()?
                .client
                .order("commit", &format!("{}/update", transfer.collection), &query)
                .await?;
            request.submit().await?;
        }
        let outcome = request.follow(is_stored).await?;
        request.forget().await;
        outcome.map_err(|words| request.failed(&words))
    }

    fn missing_from_backup(
        &self,
        collections: &[String],
        files: &BTreeMap<String, u64>,
    ) -> Option<String> {
        collections.iter().find_map(|name| {
            let has = |part: &str| {
                files.keys().any(|it| it.starts_with(&format!("{name}/{name}/{part}")))
            };
            let is_whole =
                ["backup_", "index/", "shard_backup_metadata/", "zk_backup_"].into_iter().all(has);
            (!is_whole).then(|| format!("files of {name}"))
        })
    }

    async fn restore(&self, transfer: &CollectionTransfer<'_>) -> Result<(), Error> {
        let request = Request::new(self, "restore a collection", "RESTORE", transfer)?;
        let exists =
            async || Ok::<_, Error>(self.names().await?.iter().any(|it| it == transfer.collection));
        if request.status().await? == Status::Unknown {
            if exists().await? {
                return Err(Error::Unsound(format!(
                    "its ensemble has a collection {} already",
                    transfer.collection
                )));
            }
            request.submit().await?;
        }
        // The status stays, because only that shows that the collection is whole.
        let Err(words) = request.follow(async || false).await? else { return Ok(()) };
        if exists().await? {
            let query = [("action", "DELETE"), ("name", transfer.collection)];
            self.life()?.client.order("delete half a collection", COLLECTIONS, &query).await?;
        }
        request.forget().await;
        Err(request.failed(&words))
    }

    async fn aliases(&self) -> Result<Value, Error> {
        self.life()?.ensemble.read(ALIASES).await
    }

    async fn restore_aliases(&self, aliases: &Value, collections: &[String]) -> Result<(), Error> {
        let life = self.life()?;
        life.ensemble.amend(ALIASES, |stored| add_aliases(stored, aliases, collections)).await
    }

    async fn check_tables(&self) -> Result<TableCheck, Error> {
        let mut found =
            TableCheck { method: "a query of every shard".into(), ..TableCheck::default() };
        for name in self.names().await? {
            let query = [("q", "*:*"), ("rows", "1"), ("shards.tolerant", "false")];
            found.tables += 1;
            if let Err(error) =
                self.life()?.client.order("query", &format!("{name}/select"), &query).await
            {
                found.fault(format!("{name}: {error}"));
            }
        }
        Ok(found)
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
