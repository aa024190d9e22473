//! Backups from pods, with only the programs of their image.

use anyhow::Result;
use quorate_harness::kubernetes::CONTROL_PLANE;
use quorate_harness::{Bucket, Cluster, Engine, Platform};

use super::ENGINE;
use crate::steps::archives::await_restorable_range;
use crate::steps::kubernetes::{if_testbed, in_namespace};

#[tier(Kubernetes on Postgres)]
fn a_backup_in_s3_restores_in_new_pods() -> Result<()> {
    let program = quorate_harness::programs::install_seaweedfs()?;
    in_namespace(ENGINE, |namespace| {
        if_testbed(namespace, "a store that pods can reach", || {
            let bucket = Bucket::start_at(&program, CONTROL_PLANE.parse()?)?;
            namespace.apply(&Bucket::secret(Bucket::KEY))?;
            let policy = format!("backup: {{destination: {}}}", bucket.destination("shop"));
            let shop = namespace.create_cluster("shop", &["members: 1", &policy])?;
            await_restorable_range(&shop)?;
            let mut ledger = shop.write_some()?;
            let kind = "apiVersion: quorate.dev/v1beta1\nkind: DatabaseBackup";
            namespace
                .apply(&format!("{kind}\nmetadata: {{name: mine}}\nspec: {{cluster: shop}}"))?;
            namespace.kubectl(
                "wait dbbackup/mine --for=jsonpath={.status.phase}=Succeeded --timeout=2m",
            )?;

            let endpoint = format!("--endpoint=http://{}", bucket.address());
            let mut words = vec!["restore", "--from=s3://backups/shop", "--secret=s3", &endpoint];
            let time;
            if !ENGINE.is_group() {
                ledger = ledger.and(shop.write_some()?);
                time = format!("--time={}", jiff::Timestamp::now());
                words.push(&time);
            }
            namespace.quorate(&[&words[..], &["copy"]].concat())?;
            Cluster::new(namespace, "copy").verify(&ledger)?;
            if ENGINE == Engine::Postgres {
                namespace.quorate(&[&words[..], &["checked", "--verify"]].concat())?;
                assert!(!namespace.kubectl("get dbc,pods,pvc,secrets")?.contains("checked"));
            }
            let refused = namespace
                .test_cluster
                .operator_writes()?
                .into_iter()
                .find(|write| write.namespace == namespace.name && write.code == 403);
            assert_eq!(refused, None);
            Ok(())
        })
    })
}
