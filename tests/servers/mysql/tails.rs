//! When a crashed primary can drop its unacknowledged tail, and when it needs a copy.

use std::thread;

use anyhow::Result;
use quorate_harness::{Fault, Outage, Writer, eventually};

use super::ENGINE;
use crate::steps::with_shop;

#[tier(Full)]
fn a_primary_that_crashes_under_load_rejoins_without_a_copy() -> Result<()> {
    with_shop(ENGINE, &[], |_, shop| {
        let copies = shop.events("CopyStarted")?;
        for fault in [Fault::ServerKilled, Fault::BothKilled].repeat(10) {
            let (epoch, writer) = (shop.epoch()?, Writer::start(shop.read_write()?, 24)?);
            shop.inject(&shop.primary()?, fault)?;
            shop.verify(&writer.finish()?)?;
            assert_eq!(shop.epoch()?, epoch + 1);
        }
        let tails = shop.events("TailSaved")?.len();
        println!("{tails} of 20 crashes left a tail");
        assert_ne!(tails, 0);
        assert_eq!(shop.events("CopyStarted")?, copies);
        shop.run("verify", &[]).map(drop)
    })
}

#[tier(Local)]
fn a_tail_with_a_schema_change_is_removed_by_a_copy() -> Result<()> {
    with_shop(ENGINE, &[], |_, shop| {
        let (old, [first, second]) = (shop.primary()?, shop.replicas()?);
        let (ledger, login) = (shop.write_some()?, shop.direct(&old)?);
        let mut session = login.connect()?;

        let crashed = shop.freeze_agent(&old)?;
        let replicas = [shop.stop(&first)?, shop.stop(&second)?];
        let commit = thread::spawn(move || session.execute("CREATE TABLE testbed.late (id INT)"));
        eventually("the commit to wait", || login.connect()?.expect_waiting_commit())?;
        crashed.kill_server()?;
        assert!(commit.join().unwrap().is_err());
        replicas.into_iter().try_for_each(Outage::end)?;
        let ledger = ledger.and(shop.write_some()?);
        crashed.end()?;

        shop.verify(&ledger)?;
        assert!(shop.event("CopyStarted")?.message.starts_with(&old));
        assert!(login.connect()?.execute("SELECT * FROM testbed.late").is_err());
        Ok(())
    })
}
