//! Changes to a cluster that is in use.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use quorate_api::{Condition, Phase};
use quorate_harness::{Cluster, Fault, Folder, Process, Search, eventually, files_below};

use super::{ENGINE, SMALL, ready, with_search};
use crate::steps::keys::Issuer;
use crate::steps::{expect_metrics_of_ready_cluster, in_folder};
use crate::zookeeper::read_node;

/// How many nodes have a replica, and how many replicas each shard has.
fn spread(layout: &BTreeMap<String, Vec<String>>) -> (usize, Vec<usize>) {
    (BTreeSet::from_iter(layout.values().flatten()).len(), layout.values().map(Vec::len).collect())
}

fn shape(search: &Search) -> Result<Vec<usize>> {
    Ok(search.layout()?.values().map(Vec::len).collect())
}

#[tier(Local)]
fn a_rolling_restart_fails_no_query_and_loses_no_document() -> Result<()> {
    in_folder(ENGINE, |folder| {
        folder.up(include_str!("../../../examples/solr.yaml"))?;
        let (cluster, ensemble) =
            (Cluster::new(&*folder, "search"), Cluster::new(&*folder, "search-zk"));
        let search = cluster.search()?;
        assert_eq!(ensemble.status()?.ready_members, 3);
        assert_eq!(search.status_without_login("admin/collections?action=LIST")?, 401);
        search.create("books", 2, 2)?;
        search.create("lone", 1, 1)?;
        let (before, servers, overseer) =
            (search.layout()?, cluster.servers()?, cluster.primary()?);

        let load = search.load(&["books", "lone"])?;
        cluster.run("set", &["solr.autoSoftCommit.maxTime=1234"])?;
        load.finish()?;

        let restarted = cluster.restarted()?;
        assert_eq!((restarted.len(), restarted.last()), (3, Some(&overseer)));
        assert!(cluster.servers()?.iter().all(|server| !servers.contains(server)));
        let config = search.get("books/config/updateHandler")?;
        assert_eq!(config["config"]["updateHandler"]["autoSoftCommit"]["maxTime"], 1234);
        assert!(cluster.event("ReplicaCopy")?.message.starts_with("lone/shard1 has one replica"));
        assert_eq!(search.layout()?, before);
        // With these retries a run now and then loses the rest of a batch.
        let properties = &search.get("admin/info/properties")?["system.properties"];
        assert_eq!(
            [&properties["solr.retries.on.forward"], &properties["solr.retries.to.followers"]],
            ["0"; 2]
        );

        let stored = search
            .get("admin/zookeeper?detail=true&path=/configs/books.AUTOCREATED/solrconfig.xml")?;
        assert!(stored["znode"]["data"].to_string().contains(">fsync<"), "{stored}");
        let elsewhere =
            format!("admin/cores?action=CREATE&name=x&instanceDir={}", folder.file("x").display());
        let refusal = search.get(&elsewhere).err().map(|error| format!("{error:#}"));
        assert!(refusal.as_ref().is_some_and(|words| words.contains("Path /")), "{refusal:?}");

        the_ensembles_password_changes_and_no_server_restarts(&cluster, &ensemble)?;

        folder.attempt(&["switchover", "search"])?.failure(2, &["elects its own leaders"])?;
        folder.attempt(&["scale", "search-zk", "5"])?.failure(2, &["search"])?;
        folder.attempt(&["delete", "search-zk"])?.failure(2, &["is the ensemble of search"])?;
        let mut shown = Vec::from_iter(folder.processes().into_iter().flat_map(Process::arguments));
        shown.extend(folder.logs().into_iter().map(|(_, text)| text));
        let password = cluster.read_write()?.password;
        assert_eq!(shown.iter().find(|text| text.contains(&password)), None);
        Ok(())
    })
}

fn the_ensembles_password_changes_and_no_server_restarts(
    cluster: &Cluster,
    ensemble: &Cluster,
) -> Result<()> {
    const LOGINS: &str = "/solr/security.json";
    let (search, servers, old) = (cluster.search()?, cluster.servers()?, ensemble.read_write()?);
    read_node(&old, LOGINS)?;
    let before = search.add("books", 10)?;
    ensemble.run("rotate-passwords", &[])?;
    read_node(&ensemble.read_write()?, LOGINS)?;
    let refusal = read_node(&old, LOGINS).err().and_then(|error| error.downcast().ok());
    assert_eq!(refusal, Some(zookeeper_client::Error::NoAuth));
    ready(cluster)?;
    search.create("later", 1, 2)?;
    let added = &before | &search.add("books", 10)?;
    assert!(search.ids("books")?.is_superset(&added));
    assert_eq!(cluster.servers()?, servers);
    Ok(())
}

#[tier(Full)]
fn replicas_follow_the_members_and_outlast_a_bad_setting_and_a_stop() -> Result<()> {
    with_search(&["members: 2", SMALL], |folder, cluster| {
        let search = cluster.search()?;
        search.create("books", 3, 2)?;
        let load = search.load(&["books"])?;
        // With updates in flight, a shard's new leader may send another replica to recover just
        // after a move. Without them, every replica has to be active when `scale` returns.
        let scale_between_updates = |members: usize| {
            let _paused = load.pause_updates();
            cluster.run("scale", &[&members.to_string(), "--yes"])?;
            assert_eq!(spread(&search.layout()?), (members, vec![2; 3]));
            anyhow::Ok(())
        };
        scale_between_updates(3)?;
        folder
            .attempt(&["set", "search", "solr.autoCommit.maxTime=soon"])?
            .failure(1, &["soon", "The spec is unchanged"])?;
        ready(cluster)?;
        scale_between_updates(2)?;

        // The same moves must lose no update that is acknowledged during them.
        for members in [3, 2] {
            cluster.run("scale", &[&members.to_string(), "--yes"])?;
            let layout = search.layout_in(&["active", "recovering"])?;
            assert_eq!(spread(&layout), (members, vec![2; 3]));
        }
        load.finish()?;
        eventually("every replica to be active", || search.layout())?;

        // These are in no commit.
        let all = &search.ids("books")? | &search.add("books", 10)?;
        cluster.run("stop", &["--yes"])?;
        assert_eq!(Cluster::new(folder, "search-zk").status()?.phase, Phase::Stopped);
        assert_eq!(folder.processes(), [folder.operator()?]);
        // Each replica's stored address has to follow.
        folder.apply(&ENGINE.manifest(
            "search",
            &["members: 2", SMALL, "stopped: true", "tls: {required: true}"],
        ))?;
        cluster.run("start", &[])?;
        assert_eq!(cluster.search()?.ids("books")?, all);
        only_a_new_authority_takes_a_restart(folder, cluster)?;
        assert_eq!(cluster.search()?.ids("books")?, all);
        Ok(())
    })
}

fn only_a_new_authority_takes_a_restart(folder: &Folder, cluster: &Cluster) -> Result<()> {
    let (issuer, own) = (Issuer::new()?, cluster.search()?);
    let spec = ["members: 2", SMALL, "tls: {required: true, secretName: tls}"];
    folder.apply(&(issuer.secret(&["127.0.0.1"])? + &cluster.manifest(&spec)))?;
    assert!(own.ids("books").is_err(), "it still shows its own certificate");
    let (earlier, servers) = (cluster.search()?, cluster.servers()?);
    folder.apply(&issuer.secret(&["127.0.0.1"])?)?;
    cluster.run("rotate-passwords", &[])?;
    assert!(earlier.ids("books").is_err_and(|error| error.to_string().contains("401")));
    assert_eq!(cluster.servers()?, servers);
    Ok(())
}

#[tier(Local)]
fn a_member_that_crashes_or_loses_its_disk_gets_its_replicas_back() -> Result<()> {
    with_search(&["members: 2", "parameters: {zkClientTimeout: 6000}", SMALL], |folder, cluster| {
        let search = cluster.search()?;
        search.create("books", 2, 2)?;
        let all = search.add("books", 100)?;
        search.create("lone", 2, 1)?;
        ready(cluster)?;
        expect_metrics_of_ready_cluster(cluster)?;

        cluster.inject("search-0", Fault::BothKilled)?;
        cluster.wait_until("it to name the shard that has no other replica", |status| {
            status.is(Condition::SHARD_OFFLINE) && status.message.contains("waiting for search-0")
        })?;
        ready(cluster)?;
        assert!(!cluster.status()?.is(Condition::SHARD_OFFLINE));
        search.admin("DELETE&name=lone")?;
        let all = &all | &search.add("books", 100)?;

        cluster.freeze("search-1")?.end_with_wiped_disk(&cluster.volume("search-1"))?;
        cluster.event("DiskLost")?;
        ready(cluster)?;
        assert_eq!((shape(&search)?, search.ids("books")?), (vec![2; 2], all.clone()));

        let frozen = cluster.stop("search-0")?;
        let is_commit = |file: &PathBuf| {
            file.file_name().is_some_and(|name| name.to_string_lossy().starts_with("segments_"))
        };
        for file in files_below(&cluster.volume("search-0")).into_iter().filter(is_commit) {
            fs::write(file, "damaged")?;
        }
        frozen.end()?;
        cluster.wait_until("it to say why", |status| {
            status.phase == Phase::Degraded && status.message.contains("does not open")
        })?;
        folder.run(&["backup", "search", "--to", "archive"])?;
        cluster.run("rebuild", &["search-0", "--yes"])?;
        assert_eq!((shape(&search)?, search.ids("books")?), (vec![2; 2], all));
        Ok(())
    })
}
