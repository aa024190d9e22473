//! Several clusters in one folder, and clusters that are deleted from it.

use anyhow::Result;
use quorate_harness::{Fault, Writer, files_below};

use super::ENGINE;
use crate::steps::{in_folder, with_shop};

#[tier(Local)]
fn two_clusters_in_one_folder_keep_out_of_each_others_way() -> Result<()> {
    in_folder(ENGINE, |folder| {
        // The second name is also that of the first cluster's member.
        let manifests = ["shop", "shop-0"].map(|name| ENGINE.manifest(name, &["members: 1"]));
        folder.up(&manifests.join("---\n"))?;
        let (troubled, calm) = (folder.prepare("shop")?, folder.prepare("shop-0")?);
        assert_ne!(troubled.read_write()?.password, calm.read_write()?.password);
        let mut held = calm.read_write()?.connect()?;
        let calm_writer = Writer::start(calm.read_write()?, 1)?;

        let writer = Writer::start(troubled.read_write()?, 1)?;
        troubled.inject("shop-0", Fault::BothKilled)?;
        troubled.verify(&writer.finish()?)?;
        assert!(troubled.read_write()?.connect()?.rows()?.is_disjoint(&held.rows()?));
        troubled.run("delete", &["--yes"])?;

        calm.verify(&calm_writer.finish()?)?;
        assert!(!held.is_closed());
        Ok(())
    })
}

#[tier(Local)]
fn a_deleted_cluster_keeps_its_data_unless_its_policy_is_delete() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let (ledger, password) = (shop.write_some()?, shop.read_write()?.password);
        shop.run("delete", &["--yes"])?;
        assert!(shop.resource().is_err());
        assert_eq!(folder.processes(), [folder.operator()?]);

        folder.apply(&ENGINE.manifest("shop", &[]))?;
        shop.verify(&ledger.and(shop.write_some()?))?;
        assert_eq!(shop.read_write()?.password, password);
        shop.event("RecordRebuilt")?;

        folder.apply(&ENGINE.manifest("shop", &["deletionPolicy: Delete"]))?;
        shop.run("delete", &["--yes"])?;
        for member in ["shop-0", "shop-1", "shop-2"] {
            assert!(files_below(&shop.volume(member)).is_empty(), "{member} kept its data");
        }
        folder.apply(&ENGINE.manifest("shop", &["members: 1"]))?;
        assert!(folder.prepare("shop")?.read_write()?.connect()?.rows()?.is_empty());
        assert_ne!(shop.read_write()?.password, password);
        Ok(())
    })
}

#[tier(Local)]
fn a_damaged_store_names_its_cure_and_costs_neither_data_nor_passwords_nor_ports() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let (ledger, before) = (shop.write_some()?, shop.read_write()?);
        folder.run(&["down"])?;
        let store = folder.state().join("state.db");
        std::fs::write(&store, [7; 4096])?;
        folder.attempt(&["up", "--detach"])?.failure(1, &["is damaged", "quorate up FILE"])?;

        std::fs::remove_file(&store)?;
        folder.up(&ENGINE.manifest("shop", &[]))?;
        shop.verify(&ledger.and(shop.write_some()?))?;
        let after = shop.read_write()?;
        assert_eq!((after.address, after.password), (before.address, before.password));
        Ok(())
    })
}
