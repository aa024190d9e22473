//! Stopping, starting and deleting.

use anyhow::Result;
use quorate_api::MAX_NAME_LENGTH;
use quorate_testbed::{Fault, Writer, files_below, manifest};

use crate::{in_folder, with_shop};

#[test]
fn all_data_returns_on_the_same_ports_after_down_and_after_every_process_is_killed() -> Result<()> {
    with_shop(&[], |folder, shop| {
        let endpoints = shop.endpoints()?;
        let writer = Writer::start(shop.read_write()?, 4)?;
        folder.run(&["down"])?;
        assert_eq!(folder.processes(), []);
        folder.run(&["up", "--detach"])?;
        let ledger = writer.finish()?;
        shop.verify(&ledger)?;

        let writer = Writer::start(shop.read_write()?, 4)?;
        folder.kill_everything()?;
        folder.up(&manifest("shop", &[]))?;
        assert!(shop.read_write()?.takes_writes(), "up returned before the cluster was back");
        shop.verify(&ledger.and(writer.finish()?))?;
        assert_eq!(shop.endpoints()?, endpoints);
        Ok(())
    })
}

#[test]
fn a_deleted_cluster_keeps_its_data_unless_its_policy_is_delete() -> Result<()> {
    with_shop(&[], |folder, shop| {
        let (ledger, password) = (shop.write_some()?, shop.read_write()?.password);
        shop.run("delete", &["--yes"])?;
        assert!(shop.resource().is_err());
        assert_eq!(folder.processes(), [folder.operator()?]);

        folder.apply(&manifest("shop", &[]))?;
        shop.verify(&ledger.and(shop.write_some()?))?;
        assert_eq!(shop.read_write()?.password, password);
        shop.event("RecordRebuilt")?;

        folder.apply(&manifest("shop", &["deletionPolicy: Delete"]))?;
        shop.run("delete", &["--yes"])?;
        for member in ["shop-0", "shop-1", "shop-2"] {
            assert!(files_below(&shop.volume(member)).is_empty(), "{member} kept its data");
        }
        folder.apply(&manifest("shop", &["members: 1"]))?;
        assert!(folder.prepare("shop")?.read_write()?.connect()?.rows()?.is_empty());
        assert_ne!(shop.read_write()?.password, password);
        Ok(())
    })
}

#[test]
fn two_clusters_in_one_folder_keep_out_of_each_others_way() -> Result<()> {
    in_folder(|folder| {
        // The second name is also that of the first cluster's member.
        let manifests = ["shop", "shop-0"].map(|name| manifest(name, &["members: 1"]));
        folder.up(&manifests.join("---\n"))?;
        let (troubled, calm) = (folder.prepare("shop")?, folder.prepare("shop-0")?);
        assert_ne!(troubled.read_write()?.password, calm.read_write()?.password);
        let mut held = calm.read_write()?.connect()?;
        let calm_writer = Writer::start(calm.read_write()?, 1)?;

        let writer = Writer::start(troubled.read_write()?, 1)?;
        troubled.inflict("shop-0", Fault::BothKilled)?;
        troubled.verify(&writer.finish()?)?;
        assert!(troubled.read_write()?.connect()?.rows()?.is_disjoint(&held.rows()?));
        troubled.run("delete", &["--yes"])?;

        calm.verify(&calm_writer.finish()?)?;
        assert!(!held.is_closed());
        Ok(())
    })
}

#[test]
fn the_longest_name_replicates_and_a_longer_one_is_refused_with_the_limit() -> Result<()> {
    in_folder(|folder| {
        let in_long_namespace = |name: &str| {
            let metadata = format!("{name}, namespace: {}", "s".repeat(63));
            manifest(&metadata, &["members: 2"])
        };
        let name = "n".repeat(MAX_NAME_LENGTH);
        let refusal =
            folder.submit(&["up", "--detach"], &in_long_namespace(&format!("{name}n")))?;
        refusal.failure(2, &["metadata.name", &MAX_NAME_LENGTH.to_string()])?;

        folder.up(&in_long_namespace(&name))?;
        let cluster = folder.prepare(&name)?;
        let writer = Writer::start(cluster.read_write()?, 1)?;
        cluster.run("switchover", &[])?;
        let members = cluster.verify(&writer.finish()?)?.members;
        let names: Vec<_> = members.into_iter().map(|member| member.name).collect();
        assert_eq!(names, [format!("{name}-0"), format!("{name}-1")]);
        Ok(())
    })
}

#[test]
fn an_ordinary_user_with_an_empty_home_gets_a_cluster_that_fails_over() -> Result<()> {
    in_folder(|folder| {
        let user = folder.become_new_user()?;
        folder.up(include_str!("../../examples/mysql.yaml"))?;
        let shop = folder.prepare("shop")?;
        let writer = Writer::start(shop.read_write()?, 1)?;
        shop.inflict(&shop.primary()?, Fault::BothKilled)?;
        shop.verify(&writer.finish()?)?;
        assert_eq!(shop.server(&shop.primary()?)?.user()?, user);
        folder.run(&["down"])?;
        assert_eq!(folder.processes(), []);
        Ok(())
    })
}

#[test]
fn kept_data_is_not_ready_with_a_password_that_it_does_not_accept() -> Result<()> {
    with_shop(&["members: 1"], |folder, shop| {
        let ledger = shop.write_some()?;
        shop.run("delete", &["--yes"])?;
        let secret =
            "apiVersion: v1\nkind: Secret\nmetadata: {name: own}\nstringData: {password: new}\n";
        folder.apply(secret)?;
        let other = manifest("shop", &["members: 1", "adminSecretName: own"]);
        folder.submit(&["apply", "--no-wait", "-f"], &other)?.success()?;
        let status =
            shop.wait_until("a complaint", |status| status.message.contains("password"))?;
        assert_eq!(status.phase, quorate_api::Phase::Degraded);

        shop.run("delete", &["--yes"])?;
        folder.apply(&manifest("shop", &["members: 1"]))?;
        shop.verify(&ledger).map(drop)
    })
}
