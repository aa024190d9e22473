//! Members that hold transactions which the primary lacks.

use std::thread;

use anyhow::{Result, ensure};
use quorate_api::{EventType, MemberRole, Phase};
use quorate_testbed::{
    Cluster, Fault, Outage, Writer, eventually, files_below, files_holding, next_row, row_text,
};

use crate::with_shop;

fn wait_until_quarantined(shop: &Cluster, member: &str) -> Result<()> {
    let status = shop.wait_until("a quarantine", |status| {
        status.phase == Phase::Degraded
            && status.members.iter().any(|found| found.name == member && found.quarantined)
    })?;
    assert!(status.message.contains(member), "{}", status.message);
    assert!(shop.event("ErrantGTIDsDetected")?.message.contains(member));
    Ok(())
}

fn assert_alone_holds(shop: &Cluster, member: &str, row: u64) -> Result<()> {
    let status = shop.member(member)?;
    assert_eq!((status.quarantined, status.ready, status.role), (true, false, MemberRole::None));
    assert!(!shop.read_write()?.connect()?.rows()?.contains(&row));
    let login = shop.direct(member)?;
    assert!(!login.takes_writes());
    assert!(eventually("its rows", || login.connect()?.rows())?.contains(&row));
    Ok(())
}

#[test]
fn an_unacknowledged_tail_is_saved_and_its_member_rejoins_without_it() -> Result<()> {
    with_shop(&[], |_, shop| {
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

        let event = shop.event("TailSaved")?;
        assert_eq!(event.kind, EventType::Warning);
        assert!(event.message.contains(&old), "{}", event.message);
        let tails = shop.volume(&old).join("tails");
        assert_eq!(files_holding(&tails, &row_text(row)).len(), 1);
        assert!(files_below(&tails).iter().any(|file| file.extension() == Some("json".as_ref())));
        Ok(())
    })
}

#[test]
fn a_member_with_an_errant_row_keeps_it_and_is_never_promoted() -> Result<()> {
    with_shop(&[], |folder, shop| {
        let (old, errant) = (shop.primary()?, shop.status()?.successor.unwrap());
        let (writer, row) = (Writer::start(shop.read_write()?, 2)?, next_row());
        let unwatched = shop.freeze_agent(&errant)?;
        shop.direct(&errant)?.connect()?.insert_despite_read_only(row)?;
        unwatched.end()?;
        wait_until_quarantined(shop, &errant)?;

        let refusal = folder.attempt(&["switchover", "shop", "--to", &errant])?;
        assert!(refusal.code != Some(0) && refusal.stderr.contains("quarantined"), "{refusal}");
        shop.inflict(&old, Fault::ServerKilled)?;
        shop.verify_rows(&writer.finish()?)?;
        assert_ne!(shop.primary()?, errant);
        shop.wait_until("the old primary to rejoin", |status| status.ready_members == 2)?;
        assert_alone_holds(shop, &errant, row)
    })
}

#[test]
fn an_async_failover_quarantines_the_old_primary_only_if_rows_were_left_on_it() -> Result<()> {
    with_shop(&["durability: async"], |_, shop| {
        let (old, ledger) = (shop.primary()?, shop.write_some()?);
        shop.verify(&ledger)?;
        let crashed = shop.stop(&old)?;
        let ledger = ledger.and(shop.write_some()?);
        crashed.end()?;
        assert_ne!(shop.verify(&ledger)?.primary, Some(old));

        let (old, [first, second], row) = (shop.primary()?, shop.replicas()?, next_row());
        let crashed = shop.freeze_agent(&old)?;
        let replicas = [shop.stop(&first)?, shop.stop(&second)?];
        shop.direct(&old)?.connect()?.insert(row)?;
        crashed.kill_server()?;
        replicas.into_iter().try_for_each(Outage::end)?;
        let ledger = ledger.and(shop.write_some()?);
        crashed.end()?;
        wait_until_quarantined(shop, &old)?;
        shop.verify_rows(&ledger)?;
        assert_alone_holds(shop, &old, row)
    })
}
