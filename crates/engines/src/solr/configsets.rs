//! Has the update log of every configset synced to disk before a write is acknowledged.
//!
//! By default Solr only hands that log to the kernel, so a power cut loses acknowledged writes. No
//! system property or request changes that. The one place for it is each configset, which users
//! upload as they like. So every agent watches the ensemble, and adds the setting wherever it is
//! not given: in `solrconfig.xml`, in a file of another name, or in one that those include.

use std::convert::Infallible;
use std::time::Duration;

use roxmltree::{Document, Node, ParsingOptions};
use tokio::time::{sleep, timeout};
use zookeeper_client::Error::{BadVersion, NoAuth, NoNode, Unimplemented};
use zookeeper_client::{AddWatchMode, Client, EventType};

use super::ensemble::Ensemble;
use crate::Error;

const CONFIGSETS: &str = "configs";
const SETTING: &str = r#"<str name="syncLevel">fsync</str>"#;

/// How long a watch is trusted without an event. A connection that was replaced sends no more.
const RENEWAL: Duration = Duration::from_mins(1);
const RETRY: Duration = Duration::from_secs(1);

fn parse(text: &str) -> Result<Document<'_>, String> {
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    Document::parse_with_options(text, options).map_err(|error| error.to_string())
}

/// Most files of a configset are lists of words, which are not worth reading.
fn is_word_list(path: &str) -> bool {
    path.ends_with(".txt")
}

/// A file with the setting added, unless it has no update log or has made its own choice.
fn with_synced_log(text: &str) -> Result<Option<String>, String> {
    let document = parse(text)?;
    let log = document.descendants().find(|node| node.has_tag_name("updateLog"));
    let is_level = |node: Node| node.attribute("name") == Some("syncLevel");
    let Some(log) = log.filter(|log| !log.children().any(is_level)) else { return Ok(None) };
    let (before, after) = text.split_at(log.range().end);
    let changed = match before.strip_suffix("/>") {
        Some(start) => Some(format!("{start}>{SETTING}</updateLog>{after}")),
        None => {
            before.rsplit_once("</").map(|(start, end)| format!("{start}{SETTING}</{end}{after}"))
        }
    };
    // The element may stand in an entity's text, which the setting's quotes would break.
    changed.as_deref().map(parse).transpose()?;
    Ok(changed)
}

/// Adds the setting to the file at that path. Every member may do so at once.
async fn sync_log(ensemble: &Ensemble, path: &str) -> Result<(), Error> {
    let attempt = async |client: &Client| {
        let (bytes, stat) = client.get_data(path).await?;
        if memchr::memmem::find(&bytes, b"<updateLog").is_none() {
            return Ok(());
        }
        let text = str::from_utf8(&bytes).map_err(|error| error.to_string());
        match text.and_then(with_synced_log) {
            Ok(Some(text)) => {
                client.set_data(path, text.as_bytes(), Some(stat.version)).await?;
                tracing::info!("set syncLevel to fsync in {path}");
            }
            Ok(None) => {}
            Err(why) => tracing::warn!("cannot set syncLevel in {path}: {why}"),
        }
        Ok(())
    };
    let work = async |client: &Client| loop {
        match attempt(client).await {
            Err(BadVersion) => {}
            Err(NoNode) => return Ok(()),
            Err(NoAuth) => {
                tracing::warn!("cannot set syncLevel in {path}: its access list forbids that");
                return Ok(());
            }
            outcome => return outcome,
        }
    };
    ensemble.session.run(&ensemble.hosts, "change a configset", work).await
}

/// Adds the setting to every configset that there is.
pub(super) async fn sync_all_logs(ensemble: &Ensemble) -> Result<(), Error> {
    // ZooKeeper does not tell a folder from a file.
    let mut due = vec![CONFIGSETS.to_owned()];
    while let Some(node) = due.pop() {
        sync_log(ensemble, &format!("{}/{node}", ensemble.root)).await?;
        let names = ensemble.children(&node).await?.into_iter().filter(|name| !is_word_list(name));
        due.extend(names.map(|name| format!("{node}/{name}")));
    }
    Ok(())
}

/// Adds the setting to each configset as soon as it is uploaded.
pub(super) async fn follow(ensemble: &Ensemble) -> Infallible {
    loop {
        if let Err(error) = watch(ensemble).await {
            tracing::debug!("cannot watch the configsets: {error}");
            sleep(RETRY).await;
        }
    }
}

/// Returns when the watch may have missed something.
async fn watch(ensemble: &Ensemble) -> Result<(), Error> {
    let path = format!("{}/{CONFIGSETS}", ensemble.root);
    let add = async |client: &Client| match client
        .watch(&path, AddWatchMode::PersistentRecursive)
        .await
    {
        // ZooKeeper has such watches since 3.6.
        Err(Unimplemented) => Ok(None),
        watcher => watcher.map(Some),
    };
    let watcher = ensemble.session.run(&ensemble.hosts, "watch its ensemble", add).await?;
    sync_all_logs(ensemble).await?;
    let Some(mut watcher) = watcher else {
        sleep(RENEWAL).await;
        return Ok(());
    };
    while let Ok(event) = timeout(RENEWAL, watcher.changed()).await {
        if event.event_type == EventType::Session {
            break;
        }
        if !is_word_list(&event.path) {
            sync_log(ensemble, &event.path).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(log: &str) -> String {
        let comment = "<!-- é <updateLog/> -->";
        format!(
            "\u{feff}<config>{comment}\r\n<updateHandler>{comment}{log}</updateHandler></config>"
        )
    }

    #[test]
    fn the_setting_is_added_once_and_nothing_else_changes() {
        let dir = r#"<str name="dir">${solr.ulog.dir:}</str><!-- </updateLog> -->"#;
        for (log, synced) in [
            ("<updateLog/>".to_owned(), format!("<updateLog>{SETTING}</updateLog>")),
            (
                "<updateLog a='/>' />".to_owned(),
                format!("<updateLog a='/>' >{SETTING}</updateLog>"),
            ),
            (
                format!("<updateLog>{dir}</updateLog >"),
                format!("<updateLog>{dir}{SETTING}</updateLog >"),
            ),
        ] {
            assert_eq!(with_synced_log(&config(&log)), Ok(Some(config(&synced))));
            assert_eq!(with_synced_log(&config(&synced)), Ok(None));
        }
    }

    #[test]
    fn an_included_file_gets_the_setting() {
        for (start, end) in [("", ""), ("<updateHandler>", "</updateHandler>")] {
            let synced = format!("{start}<updateLog>{SETTING}</updateLog>{end}");
            assert_eq!(with_synced_log(&format!("{start}<updateLog/>{end}")), Ok(Some(synced)));
        }
    }

    #[test]
    fn a_users_own_choice_and_a_file_that_cannot_be_read_are_left_alone() {
        for log in ["", "<updateLog><str name='syncLevel'>flush</str></updateLog>"] {
            assert_eq!(with_synced_log(&config(log)), Ok(None));
        }
        assert!(with_synced_log(&config("<updateLog>")).is_err());
        assert!(with_synced_log(&config(&"<a>".repeat(300_000))).is_err());
        let entity = r#"<!DOCTYPE config [<!ENTITY log "<updateLog/>">]>"#;
        assert!(with_synced_log(&config("&log;").replace('\u{feff}', entity)).is_err());
    }
}
