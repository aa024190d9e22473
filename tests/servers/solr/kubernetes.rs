//! Pods whose data goes with them.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use quorate_api::EventType;
use quorate_harness::{Cluster, eventually};

use super::{ENGINE, ready};
use crate::steps::kubernetes::{Shop, if_testbed, in_namespace};

const SPEC: [&str; 3] = ["members: 2", "storage: {ephemeral: true}", "deletionPolicy: Delete"];

/// Puts a file wherever a member would make the folder of a replica that is moved to it.
fn block_replica_folders(cluster: &Shop, member: &str) -> Result<Vec<PathBuf>> {
    let home = format!("/proc/{}/root/quorate/data/volume/data/home", cluster.server(member)?.0);
    let names = (1..=2).flat_map(|shard| {
        (0..200).flat_map(move |revision| (0..2).map(move |place| (shard, revision, place)))
    });
    let files = names.map(|(shard, revision, place)| {
        format!("{home}/books_shard{shard}_replica_q{revision}_{place}")
    });
    files.map(|file| Ok(fs::write(&file, "").map(|()| file.into())?)).collect()
}

/// The ports to which a pod has connections, at other addresses than its own.
fn foreign_ports(cluster: &Shop, member: &str) -> Result<BTreeSet<u16>> {
    const ESTABLISHED: &str = "01";
    let (process, mut ports) = (cluster.server(member)?.0, BTreeSet::new());
    for table in ["tcp", "tcp6"] {
        for line in fs::read_to_string(format!("/proc/{process}/net/{table}"))?.lines().skip(1) {
            let fields = Vec::from_iter(line.split([' ', ':']).filter(|field| !field.is_empty()));
            let (own, other, port, state) = (fields[1], fields[3], fields[4], fields[5]);
            // The first byte of an address is written last.
            if state == ESTABLISHED && own != other && !other.ends_with("7F") {
                ports.insert(u16::from_str_radix(port, 16)?);
            }
        }
    }
    Ok(ports)
}

#[tier(Full)]
fn an_ephemeral_pod_stays_until_its_replicas_are_elsewhere() -> Result<()> {
    in_namespace(ENGINE, |namespace| {
        let cluster = &namespace.submit("search", &SPEC)?;
        ready(cluster)?;
        let search = cluster.search()?;
        eventually("its Service", || search.admin("LIST"))?;
        search.create("books", 2, 1)?;
        assert_eq!(
            namespace.uids::<PersistentVolumeClaim>()?.len(),
            3,
            "only the ensemble has claims"
        );
        let pods =
            || ["search-0", "search-1"].map(|name| namespace.get::<Pod>(name).ok()?.metadata.uid);
        let (before, load) = (pods(), search.load(&["books"])?);
        let update = || {
            cluster.edit(
                &[&SPEC[..], &["podTemplate: {metadata: {labels: {edition: second}}}"]].concat(),
            )
        };

        // Each worker reads the cluster's state by the connection string of the member that was asked.
        let search_all = "search(books,q=*:*,fl=id,sort=id+asc,rows=5)";
        let answer = search.get(&format!(
            "books/stream?expr=parallel(books,{search_all},workers=2,sort=id+asc)"
        ))?;
        assert!(answer["result-set"]["docs"][0]["id"].is_string(), "{answer}");
        if_testbed(namespace, "the traffic between members", || {
            let ports = &foreign_ports(cluster, "search-0")? | &foreign_ports(cluster, "search-1")?;
            assert!(ports.contains(&7462) && !ports.contains(&8983), "{ports:?}");
            Ok(())
        })?;
        if_testbed(namespace, "a move that fails", || {
            let files = [
                block_replica_folders(cluster, "search-0")?,
                block_replica_folders(cluster, "search-1")?,
            ]
            .concat();
            update()?;
            eventually("a move to be tried again", || {
                ensure!(
                    cluster.events("ReplicaMoveFailed")?.len() >= 2,
                    "{}",
                    cluster.status()?.message
                );
                Ok(())
            })?;
            assert_eq!(pods(), before);
            assert!(cluster.status()?.message.contains("stays until its replicas are elsewhere"));
            // Solr has already deleted the file that it was trying just then.
            files.iter().for_each(|file| drop(fs::remove_file(file)));
            Ok(())
        })?;
        update()?;
        cluster.wait_until("the first pod to be replaced", |_| pods() != before)?;
        cluster.wait_until("the other", |_| pods().iter().all(|pod| !before.contains(pod)))?;
        ready(cluster)?;
        load.finish()?;

        let nodes = Vec::from_iter(search.layout()?.into_values().flatten());
        assert!(matches!(&nodes[..], [one, other] if one != other), "{nodes:?}");
        assert_eq!(cluster.event("PodUpdate")?.kind, EventType::Normal);
        assert_eq!(Cluster::new(namespace, "search-zk").status()?.ready_members, 3);
        cluster.run("delete", &["--yes"])?;
        assert_eq!(namespace.kubectl("get databaseclusters -o name")?, "");
        assert_eq!(namespace.uids::<PersistentVolumeClaim>()?, [] as [String; 0]);
        Ok(())
    })
}
