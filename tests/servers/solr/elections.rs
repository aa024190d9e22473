//! Which replica may lead a shard.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Context, Result, ensure};
use quorate_harness::{Cluster, Outage, Search, eventually, occupy};

use super::{SMALL, ready, with_search};
use crate::zookeeper::{read_node, write_node};

/// Adds documents that only search-0 gets, and leaves only search-1 running.
fn leave_a_stale_replica(cluster: &Cluster, search: &Search) -> Result<(BTreeSet<String>, Outage)> {
    let away = cluster.stop("search-1")?;
    let newest = eventually("search-0 to lead alone", || search.add("books", 10))?;
    let outage = cluster.stop("search-0")?;
    away.end()?;
    cluster.wait_until("it to say why it waits", |status| {
        status.message.contains("waiting for search-0, because no other replica has its newest")
    })?;
    Ok((newest, outage))
}

#[tier(Full)]
fn a_replica_that_lacks_acknowledged_writes_leads_only_when_it_is_forced_to() -> Result<()> {
    with_search(&["members: 2", "parameters: {zkClientTimeout: 4000}", SMALL], |_, cluster| {
        let at = |member| cluster.search_at(cluster.direct(member)?);
        let (first, second) = (at("search-0")?, at("search-1")?);
        first.create("books", 1, 2)?;
        let shared = first.add("books", 10)?;
        // Solr's own wait of three minutes is too long to sit out.
        let config = fs::read_to_string(cluster.volume("search-1").join("data/home/solr.xml"))?;
        assert!(config.contains(r#"<int name="leaderVoteWait">1073000000</int>"#), "{config}");

        let (newest, outage) = leave_a_stale_replica(cluster, &first)?;
        assert!(second.add("books", 1).is_err());
        // The replica that has every write does not wait for ever for the other.
        let away = cluster.stop("search-1")?;
        outage.end()?;
        eventually("search-0 to lead again", || first.add("books", 1))?;
        away.end()?;
        ready(cluster)?;
        let shared = &shared | &newest;
        assert!(second.ids("books")?.is_superset(&shared));

        let (newest, outage) = leave_a_stale_replica(cluster, &first)?;
        cluster.wait_until("it to advise FORCELEADER", |status| {
            status.message.contains("send Solr FORCELEADER")
        })?;
        // The agent may restart the server before it has answered, so only the outcome is checked.
        let answer = second.admin("FORCELEADER&collection=books&shard=shard1");
        let left = eventually("search-1 to lead", || second.ids("books"))
            .with_context(|| format!("the answer to FORCELEADER was {answer:?}"))?;
        assert!(left.is_superset(&shared) && left.is_disjoint(&newest));
        outage.end()
    })
}

/// Changes the terms as Solr does when the replica that is behind starts to recover.
fn mark_the_stale_replica_as_recovering(ensemble: &Cluster) -> Result<()> {
    const TERMS: &str = "/solr/collections/books/terms/shard1";
    let login = ensemble.read_write()?;
    let mut terms: BTreeMap<String, i64> = serde_json::from_slice(&read_node(&login, TERMS)?)?;
    let highest = *terms.values().max().context("there are no terms")?;
    let (stale, term) =
        terms.clone().into_iter().find(|(_, term)| *term < highest).context("none is behind")?;
    terms.insert(format!("{stale}_recovering"), term);
    terms.insert(stale, highest);
    write_node(&login, TERMS, &serde_json::to_vec(&terms)?)
}

#[tier(Full)]
fn a_replica_whose_leader_died_during_its_recovery_leads_only_when_it_is_forced_to() -> Result<()> {
    let spec = ["members: 2", "parameters: {zkClientTimeout: 4000}", SMALL];
    with_search(&spec, |folder, cluster| {
        let at = |member| cluster.search_at(cluster.direct(member)?);
        let (first, second) = (at("search-0")?, at("search-1")?);
        first.create("books", 1, 2)?;
        let shared = first.add("books", 10)?;
        let away = cluster.stop("search-1")?;
        eventually("search-0 to lead alone", || first.add("books", 10))?;
        let outage = cluster.stop("search-0")?;
        mark_the_stale_replica_as_recovering(&Cluster::new(folder, "search-zk"))?;
        away.end()?;

        eventually("search-1 to wait for a replica that has every write", || {
            let threads = second.get("admin/info/threads")?.to_string();
            ensure!(threads.contains("waitForEligibleBecomeLeaderAfterTimeout"), "it does not");
            Ok(())
        })?;
        cluster.wait_until("it to advise FORCELEADER", |status| {
            status.message.contains("send Solr FORCELEADER")
        })?;
        assert!(second.add("books", 1).is_err());

        // The agent may restart the server before it has answered, so only the outcome is checked.
        let answer = second.admin("FORCELEADER&collection=books&shard=shard1");
        let left = eventually("search-1 to lead", || second.ids("books"))
            .with_context(|| format!("the answer to FORCELEADER was {answer:?}"))?;
        assert_eq!(left, shared);
        outage.end()
    })
}

/// The address of the member that has the active leader of the only shard.
fn leader(search: &Search) -> Result<String> {
    let state = search.admin("CLUSTERSTATUS")?;
    let replicas = &state["cluster"]["collections"]["books"]["shards"]["shard1"]["replicas"];
    let mut replicas = replicas.as_object().into_iter().flat_map(|all| all.values());
    let leader =
        replicas.find(|replica| replica["leader"] == "true" && replica["state"] == "active");
    let node =
        leader.and_then(|leader| leader["node_name"].as_str()).context("it has no leader")?;
    Ok(node.replace("_solr", ""))
}

#[tier(Local)]
fn a_tlog_replica_that_is_elected_after_a_stop_has_every_acknowledged_document() -> Result<()> {
    with_search(&["members: 2", SMALL], |_, cluster| {
        let search = cluster.search()?;
        let shape = "numShards=1&tlogReplicas=2&nrtReplicas=0&waitForFinalState=true";
        search.admin(&format!("CREATE&name=books&{shape}"))?;
        let (added, leading) = (search.add("books", 10)?, leader(&search)?);
        let mut members = [cluster.direct("search-0")?, cluster.direct("search-1")?];
        members.sort_by_key(|member| member.address.to_string() != leading);
        let [old, new] = members;
        let follower = cluster.search_at(new.clone())?;

        cluster.run("stop", &["--yes"])?;
        let _keeps_it_from_starting = occupy(&old.address)?;
        cluster.run("start", &["--no-wait"])?;
        eventually("the follower to lead", || {
            ensure!(leader(&follower)? == new.address.to_string(), "it does not");
            Ok(())
        })?;
        assert_eq!(follower.ids("books")?, added);
        Ok(())
    })
}
