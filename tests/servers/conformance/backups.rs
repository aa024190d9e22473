//! A backup is all that a restore needs.

use anyhow::Result;
use quorate_api::Phase;
use quorate_harness::Cluster;

use super::ENGINE;
use crate::steps::archives::contents;
use crate::steps::with_shop;

#[tier(Local)]
fn a_replicas_backup_restores_with_nothing_else_into_a_cluster_like_any_other() -> Result<()> {
    let setting = ENGINE.static_setting();
    with_shop(ENGINE, &[&format!("parameters: {{{setting}: 3}}")], |folder, shop| {
        // A switchover leaves marks in the data that a new cluster must not mistake for its own.
        shop.run("switchover", &[])?;
        let (ledger, primary, password) =
            (shop.write_some()?, shop.primary()?, shop.read_write()?.password);
        shop.run("backup", &["--to", "my backups", "--name", "nightly"])?;
        folder.kill_everything()?;
        std::fs::remove_dir_all(folder.state())?;

        let listed = contents(folder, &folder.file("my backups"))?;
        assert_eq!(listed["backups"][0]["name"], "nightly");
        assert_ne!(listed["backups"][0]["member"], *primary);
        let report = folder.run(&["restore", "--from", "my backups", "--verify"])?;
        assert!(report.contains("no fault in its 1 table"), "{report}");
        assert!(folder.processes().is_empty() && !folder.state().exists());

        folder.run(&["restore", "restored", "--from", "my backups"])?;
        let restored = Cluster::new(folder, "restored");
        let status = restored.verify(&ledger)?;
        assert_eq!((status.phase, status.ready_members), (Phase::Ready, 3));
        assert_eq!(restored.variable(setting)?, ["3"; 3]);
        assert_ne!(restored.read_write()?.password, password);
        restored.event("Restored")?;

        let writer = restored.writer(1)?;
        restored.server(&restored.primary()?)?.kill()?;
        restored.event("FailoverCompleted")?;
        restored.verify(&ledger.and(writer.finish()?)).map(drop)
    })
}
