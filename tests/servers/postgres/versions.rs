//! The other series, and a pair that is brought from KubeBlocks and upgraded.

use anyhow::Result;
use quorate_harness::Fault;

use super::ENGINE;
use super::administrators::statements_that_would_stop_the_cluster_are_refused;
use super::commits::no_setting_and_no_cancel_ends_the_wait_for_a_standby;
use crate::steps::{crash_with_unreplicated_row, expect_rollout};
use crate::steps::{in_folder, with_shop};

const CLUSTER: &str = "\
apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata: {name: blog}
spec:
  clusterDef: postgresql
  topology: replication
  terminationPolicy: Delete
  componentSpecs:
    - {name: postgresql, serviceVersion: 16.4.0, replicas: 2}
";

#[tier(Full)]
fn a_kubeblocks_pair_on_16_is_upgraded_and_fails_over() -> Result<()> {
    in_folder(ENGINE, |folder| {
        folder.up(CLUSTER)?;
        let blog = &folder.prepare("blog")?;
        assert_eq!(blog.variable("server_version")?, ["16.4"; 2]);
        expect_rollout(blog, || blog.run("upgrade", &["16.14"]).map(drop))?;
        assert_eq!(blog.variable("server_version")?, ["16.14"; 2]);
        folder.attempt(&["upgrade", "blog", "17"])?.failure(2, &["major upgrade"])?;

        statements_that_would_stop_the_cluster_are_refused(blog)?;
        no_setting_and_no_cancel_ends_the_wait_for_a_standby(blog)?;

        let writer = blog.writer(2)?;
        blog.inject(&blog.primary()?, Fault::ServerKilled)?;
        blog.verify(&writer.finish()?).map(drop)
    })
}

#[tier(Full)]
fn a_cluster_on_18_has_checksums_fails_over_and_shows_what_was_left_behind() -> Result<()> {
    with_shop(
        ENGINE,
        &["version: '18'", "parameters: {max_prepared_transactions: 5}"],
        |folder, shop| {
            statements_that_would_stop_the_cluster_are_refused(shop)?;
            no_setting_and_no_cancel_ends_the_wait_for_a_standby(shop)?;
            folder.apply(&shop.manifest(&[
                "version: '18'",
                "parameters: {max_prepared_transactions: 5}",
                "durability: async",
            ]))?;
            assert!(
                shop.variable("server_version")?.iter().all(|version| version.starts_with("18."))
            );
            assert_eq!(shop.variable("data_checksums")?, ["on"; 3]);
            shop.verify(&shop.write_some()?)?;
            let old = crash_with_unreplicated_row(shop)?;
            assert!(crate::steps::saved(shop, &old)?.to_string().contains(r#""inserted":1"#));
            Ok(())
        },
    )
}
