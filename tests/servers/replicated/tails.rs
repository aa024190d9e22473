//! What a deposed primary has that its successor lacks.

use std::thread;

use anyhow::{Result, ensure};
use quorate_api::{EventType, Phase};
use quorate_harness::{Disk, Outage, Writer, eventually, files_holding, next_row, row_text};

use super::ENGINE;
use crate::steps::with_shop;
use crate::steps::{crash_with_unreplicated_row, saved};

#[tier(Local)]
fn an_unacknowledged_tail_is_saved_and_its_member_rejoins_without_it() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let (old, [first, second]) = (shop.primary()?, shop.replicas()?);
        let ledger = shop.write_some()?;
        let (login, read_only, row) = (shop.direct(&old)?, shop.read_only()?, next_row());
        let mut session = login.connect()?;

        let crashed = shop.freeze_agent(&old)?;
        let replicas = [shop.stop(&first)?, shop.stop(&second)?];
        let commit = thread::spawn(move || session.insert(row));
        eventually("the commit to wait", || login.connect()?.expect_waiting_commit())?;
        crashed.kill_server()?;
        assert!(commit.join().unwrap().is_err());
        replicas.into_iter().try_for_each(Outage::end)?;

        let writer = Writer::start(shop.read_write()?, 1)?;
        crashed.end()?;
        eventually("the old primary to rejoin", || {
            assert!(!login.takes_writes(), "the old primary came back writable");
            let served = read_only.connect().and_then(|mut session| session.rows());
            assert!(!served.is_ok_and(|rows| rows.contains(&row)), "a client saw the tail");
            ensure!(shop.status()?.phase == Phase::Ready, "it is not Ready");
            Ok(())
        })?;
        shop.verify(&ledger.and(writer.finish()?))?;
        assert!(!login.connect()?.rows()?.contains(&row));

        assert_eq!(shop.events("CopyStarted")?.len(), 2, "only the first replicas took a copy");
        let event = shop.event("TailSaved")?;
        assert_eq!(event.kind, EventType::Warning);
        assert!(event.message.contains(&old), "{}", event.message);
        assert_eq!(saved(shop, &old)?["kind"], "tail");
        let shown = shop.run("errant", &[&old, "--export", "export"])?;
        assert!(shown.contains(": 1 inserted"), "{shown}");
        assert_eq!(files_holding(&folder.file("export"), &row_text(row)).len(), 1);
        Ok(())
    })
}

#[tier(Local on Postgres)]
fn an_async_failover_quarantines_the_old_primary_only_if_rows_were_left_on_it() -> Result<()> {
    with_shop(ENGINE, &["durability: async"], |folder, shop| {
        let (old, ledger) = (shop.primary()?, shop.write_some()?);
        shop.verify(&ledger)?;
        let crashed = shop.stop(&old)?;
        let ledger = ledger.and(shop.write_some()?);
        crashed.end()?;
        assert_ne!(shop.verify(&ledger)?.primary, Some(old));

        let old = crash_with_unreplicated_row(shop)?;
        let resolve = ["resolve", "shop", &old, "--policy", "rebuild"];
        folder.attempt(&resolve)?.failure(2, &["--yes"])?;
        folder.run(&[&resolve[..], &["--yes"]].concat())?;
        assert!(shop.member(&old)?.ready);
        shop.verify(&ledger)?;
        assert_eq!(saved(shop, &old)?["kind"], "errant");
        Ok(())
    })
}

#[tier(Local on MySql)]
fn a_tail_that_reaches_a_replica_while_its_disk_hangs_is_not_errant() -> Result<()> {
    // With four members a commit needs two replicas, so one replica can hold a tail.
    let spec = ["members: 4"];
    with_shop(ENGINE, &spec, |folder, shop| {
        folder.run(&["down"])?;
        let disk = Disk::under(&shop.volume("shop-3"))?;
        folder.up(&shop.manifest(&spec))?;
        shop.run("switchover", &["--to", "shop-0"])?;
        let ledger = shop.write_some()?;
        shop.settle()?;

        let primary = shop.direct("shop-0")?;
        let (mut client, mut watcher) = (primary.connect()?, primary.connect()?);
        let crashed = shop.freeze_agent("shop-0")?;
        let absent = [shop.stop("shop-1")?, shop.stop("shop-2")?];
        disk.freeze()?;
        let commit = thread::spawn(move || client.insert(next_row()));
        eventually("the commit to wait", || watcher.expect_waiting_commit())?;
        shop.wait_until("the cause", |status| status.message.contains("shop-3 is hung"))?;
        crashed.kill_server()?;
        assert!(commit.join().is_ok_and(|answer| answer.is_err()));

        let epoch = shop.epoch()?;
        absent.into_iter().try_for_each(|outage| outage.end())?;
        shop.wait_until("a successor", |status| {
            let record = status.record.as_ref();
            record.is_some_and(|record| record.epoch > epoch && record.primary().is_some())
        })?;
        crashed.end()?;
        let ledger = ledger.and(shop.write_some()?);
        disk.thaw()?;
        shop.verify(&ledger)?;
        assert_eq!(shop.events("ErrantGTIDsDetected")?, []);
        Ok(())
    })
}
