//! Parameters, time-outs, versions, and a cluster from KubeBlocks.

use anyhow::{Result, ensure};
use quorate_harness::eventually;

use super::ENGINE;
use crate::steps::{expect_rollout, in_folder, with_shop};

#[tier(Full)]
fn settings_are_read_back_or_refused_and_the_time_outs_follow_the_spec() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let (servers, writer) = (shop.servers()?, shop.writer(2)?);
        let refused = |setting, code, words| {
            folder.attempt(&["set", "shop", setting])?.failure(code, &[words])
        };
        refused("wsrep_provider_options=pc.ignore_sb=true", 2, "who belongs")?;
        refused("innodb_flush_log_at_trx_commit=2", 2, "would be lost")?;
        refused("default_storage_engine=Aria", 2, "InnoDB tables only")?;
        refused("lower_case_table_names=1", 1, "only when a cluster is created")?;
        refused("no_such_setting=1", 1, "unknown variable")?;
        refused("wait_timeout=0", 1, "wait_timeout")?;
        shop.run("set", &["max_heap_table_size=32M", "wsrep_slave_threads=2"])?;
        assert_eq!(shop.variable("max_heap_table_size")?, ["33554432"; 3]);

        let parameters = "parameters: {max_heap_table_size: 32M}";
        folder.apply(&shop.manifest(&["failover: {detectAfter: 5s}", parameters]))?;
        let shows = |option: &str| {
            let lists = shop.variable("wsrep_provider_options")?;
            ensure!(lists.iter().all(|list| list.contains(option)), "{lists:?}");
            Ok(())
        };
        eventually("the time-out", || shows("evs.suspect_timeout = PT5S"))?;
        assert_eq!(shop.servers()?, servers);

        // It passes the check, and only a start shows that the data has pages of another size.
        refused("innodb_page_size=8K", 1, "does not start")?;
        shop.verify(&writer.finish()?)?;
        assert_eq!(shop.servers()?[..2], servers[..2]);

        expect_rollout(shop, || {
            shop.run("set", &["wsrep_provider_options=gcache.size=32M"]).map(drop)
        })?;
        shows("gcache.size = 32M")
    })
}

const CLUSTER: &str = "\
apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata: {name: blog}
spec:
  terminationPolicy: Delete
  componentSpecs:
    - {name: mariadb, componentDef: mariadb, replicas: 3}
";

#[tier(Full)]
fn a_kubeblocks_cluster_is_upgraded_only_to_a_version_that_is_installed() -> Result<()> {
    in_folder(ENGINE, |folder| {
        folder.up(CLUSTER)?;
        let blog = &folder.prepare("blog")?;
        let installed = blog.member("blog-0")?.version.unwrap();
        expect_rollout(blog, || blog.run("upgrade", &[&installed]).map(drop))?;
        let servers = blog.servers()?;
        folder.attempt(&["upgrade", "blog", "10.11.999"])?.failure(1, &["is not installed"])?;
        assert_eq!(blog.servers()?, servers);
        Ok(())
    })
}
