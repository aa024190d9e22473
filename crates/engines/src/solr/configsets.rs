//! Makes Solr sync its update log to disk before it acknowledges a write.
//!
//! By default Solr only hands that log to the kernel, so a power cut loses acknowledged writes. No
//! system property or request changes that. It can be set only in each configset, which users
//! upload at any time. So every agent watches the ensemble, and adds the setting wherever it is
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
const SYNC_LEVEL: &str = r#"<str name="syncLevel">fsync</str>"#;

/// How long a watch may go without an event before it is set again. A watch on a connection that
/// was replaced gets no more events.
const WATCH_RENEWAL: Duration = Duration::from_mins(1);
const RETRY_DELAY: Duration = Duration::from_secs(1);

fn parse(text: &str) -> Result<Document<'_>, String> {
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    Document::parse_with_options(text, options).map_err(|error| error.to_string())
}

/// Most files of a configset are lists of words, which are not worth reading.
fn is_word_list(path: &str) -> bool {
    path.ends_with(".txt")
}

/// The file's text with the setting added. `None` if the file has no update log, or sets
/// `syncLevel` itself.
fn with_synced_log(text: &str) -> Result<Option<String>, String> {
    let document = parse(text)?;
    let log = document.descendants().find(|node| node.has_tag_name("updateLog"));
    let is_level = |node: Node| node.attribute("name") == Some("syncLevel");
    let Some(log) = log.filter(|log| !log.children().any(is_level)) else { return Ok(None) };
    let (before, after) = text.split_at(log.range().end);
    let changed = match before.strip_suffix("/>") {
        Some(start) => Some(format!("{start}>{SYNC_LEVEL}</updateLog>{after}")),
        None => before
            .rsplit_once("</")
            .map(|(start, end)| format!("{start}{SYNC_LEVEL}</{end}{after}")),
    };
    // The result is parsed again, because the element may be inside an entity's quoted text, which
    // the setting's own quotes would break.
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
    let mut pending = vec![CONFIGSETS.to_owned()];
    while let Some(node) = pending.pop() {
        sync_log(ensemble, &format!("{}/{node}", ensemble.root)).await?;
        let names = ensemble.children(&node).await?.into_iter().filter(|name| !is_word_list(name));
        pending.extend(names.map(|name| format!("{node}/{name}")));
    }
    Ok(())
}

/// Adds the setting to each configset as soon as it is uploaded.
pub(super) async fn keep_syncing_logs(ensemble: &Ensemble) -> Infallible {
    loop {
        if let Err(error) = watch(ensemble).await {
            tracing::debug!("cannot watch the configsets: {error}");
            sleep(RETRY_DELAY).await;
        }
    }
}

/// Sets one watch, and handles its events. Returns when the watch may have missed one.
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
    let watcher = ensemble.session.run(&ensemble.hosts, "watch the ensemble", add).await?;
    sync_all_logs(ensemble).await?;
    let Some(mut watcher) = watcher else {
        sleep(WATCH_RENEWAL).await;
        return Ok(());
    };
    while let Ok(event) = timeout(WATCH_RENEWAL, watcher.changed()).await {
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
            ("<updateLog/>".to_owned(), format!("<updateLog>{SYNC_LEVEL}</updateLog>")),
            (
                "<updateLog a='/>' />".to_owned(),
                format!("<updateLog a='/>' >{SYNC_LEVEL}</updateLog>"),
            ),
            (
                format!("<updateLog>{dir}</updateLog >"),
                format!("<updateLog>{dir}{SYNC_LEVEL}</updateLog >"),
            ),
        ] {
            assert_eq!(with_synced_log(&config(&log)), Ok(Some(config(&synced))));
            assert_eq!(with_synced_log(&config(&synced)), Ok(None));
        }
    }

    #[test]
    fn an_included_file_gets_the_setting() {
        for (start, end) in [("", ""), ("<updateHandler>", "</updateHandler>")] {
            let synced = format!("{start}<updateLog>{SYNC_LEVEL}</updateLog>{end}");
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
