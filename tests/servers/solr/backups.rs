//! Backups through Solr's own repository, and restores.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use quorate_harness::{Cluster, Engine, Folder, Running, Search, eventually, files_below};

use super::{ENGINE, SMALL, with_search};
use crate::steps::in_folder;

/// Solr works on a collection one request at a time. This is a request that waits at a named pipe,
/// so that the next stays accepted and not done.
struct BlockingRequest(PathBuf);

impl BlockingRequest {
    fn start(folder: &Folder, search: &Search, name: &str) -> Result<Self> {
        let pipe = folder.file(name).join("books/backup_0.properties");
        fs::create_dir_all(pipe.parent().context("it has no folder")?)?;
        Running::start(Command::new("mkfifo").arg(&pipe))?.finish()?.success()?;
        let place = folder.file("");
        search.admin(&format!(
            "BACKUP&collection=books&name={name}&location={}&async={name}",
            place.display()
        ))?;
        Ok(Self(pipe))
    }

    fn release(self) -> Result<()> {
        Ok(fs::write(self.0, "")?)
    }
}

/// Waits until a list that Solr keeps of its requests has one of Quorate's, or has none.
fn await_request(search: &Search, list: &str, is_there: bool) -> Result<()> {
    eventually("Solr's requests", || {
        let tree = search.get(&format!("admin/zookeeper?path=/overseer/{list}"))?.to_string();
        ensure!(tree.contains("quorate-BACKUP") == is_there, "{tree}");
        Ok(())
    })
}

fn await_backups(cluster: &Cluster, count: usize) -> Result<()> {
    eventually("a backup", || {
        ensure!(cluster.events("BackupSucceeded")?.len() >= count, "{}", cluster.status()?.message);
        Ok(())
    })
}

#[tier(Full)]
fn a_scheduled_backup_outlasts_the_operator_and_solrs_memory_of_it() -> Result<()> {
    in_folder(ENGINE, |folder| {
        // Only a server that reaches its ensemble directly goes on while its agent is frozen.
        folder.up(&Engine::ZooKeeper.manifest("zk", &["members: 1"]))?;
        let ensemble = format!(
            "solr: {{zookeeper: {{connectionString: '{}/search', secretName: zk-admin}}}}",
            Cluster::new(&*folder, "zk").direct("zk-0")?.address
        );
        let (folder, cluster) = (&*folder, &Cluster::new(&*folder, "search"));
        folder.apply(&cluster.manifest(&["members: 1", &ensemble]))?;
        // The endpoint closes with the operator.
        let search = cluster.search_at(cluster.direct("search-0")?)?;
        search.create("books", 1, 1)?;
        search.add("books", 10)?;
        let blocker = BlockingRequest::start(folder, &search, "first")?;
        let url = format!("file://{}", folder.file("archive").display());
        let policy =
            format!("backup: {{destination: {{url: \"{url}\"}}, schedule: \"* * * * *\"}}");
        folder.apply(&cluster.manifest(&["members: 1", &ensemble, &policy]))?;

        await_request(&search, "async_ids", true)?;
        folder.operator()?.kill()?;
        folder.run(&["up", "--detach"])?;
        blocker.release()?;
        await_backups(cluster, 1)?;

        let blocker = BlockingRequest::start(folder, &search, "second")?;
        await_request(&search, "async_ids", true)?;
        let done = cluster.events("BackupSucceeded")?.len();
        let outage = cluster.freeze_agent("search-0")?;
        folder.operator()?.kill()?;
        blocker.release()?;
        await_request(&search, "collection-map-completed", true)?;
        search.admin("DELETESTATUS&flush=true")?;
        await_request(&search, "collection-map-completed", false)?;
        outage.end()?;
        folder.run(&["up", "--detach"])?;
        await_backups(cluster, done + 2)?;

        assert_eq!(cluster.events("BackupFailed")?, []);
        assert_eq!(search.ids("books")?.len(), 10);
        Ok(())
    })
}

#[tier(Local)]
fn what_was_acknowledged_over_tls_is_restored_into_another_cluster() -> Result<()> {
    with_search(&["members: 2", "tls: {required: true}", SMALL], |folder, cluster| {
        let search = cluster.search()?;
        folder
            .attempt(&["backup", "search", "--to", "my archive"])?
            .failure(1, &["no collection"])?;
        search.create("books", 2, 2)?;
        search.create("films", 1, 1)?;
        let (books, films) = (search.add("books", 100)?, search.add("films", 5)?);
        search.admin("CREATEALIAS&name=movies&collections=films")?;
        cluster.run("backup", &["--to", "my archive", "--name", "all"])?;
        search.add("books", 1)?;
        cluster
            .run("backup", &["--to", "my archive", "--name", "some", "--collection", "films"])?;

        folder
            .attempt(&["backup", "search", "--to", "s3://b/c", "--secret", "key"])?
            .failure(2, &["spec.solr.repositories"])?;

        let url = format!("file://{}", folder.file("my archive").display());
        let source = format!("restore: {{source: {{url: \"{url}\"}}, backup: all}}");
        folder.apply(
            &ENGINE.manifest("copy", &["members: 1", "deletionPolicy: Delete", SMALL, &source]),
        )?;
        let copy = Cluster::new(folder, "copy").search()?;
        assert_eq!((copy.ids("books")?, copy.ids("movies")?), (books, films));
        folder.run(&["delete", "copy", "--yes"])?;
        assert!(!folder.run(&["status"])?.contains("copy"));
        assert_eq!(files_below(&folder.state().join("clusters/copy-zk")), [] as [PathBuf; 0]);

        let files = files_below(&folder.file("my archive"));
        let mut of_index = files
            .iter()
            .filter(|path| path.parent().is_some_and(|path| path.ends_with("books/index")));
        fs::remove_file(of_index.next().context("there is no index")?)?;
        folder
            .attempt(&["restore", "again", "--from", "my archive", "--backup", "all"])?
            .failure(1, &["is missing"])
    })
}
