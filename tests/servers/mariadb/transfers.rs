//! How a member that was away gets what it lacks.

use std::thread;

use anyhow::{Context, Result};
use quorate_harness::eventually;

use super::{ENGINE, copies};
use crate::steps::with_shop;

#[tier(Full)]
fn a_member_takes_a_full_copy_only_when_the_cache_has_moved_on_or_its_data_is_wrong() -> Result<()>
{
    with_shop(
        ENGINE,
        &["parameters: {wsrep_provider_options: gcache.size=4M, innodb_page_size: 8k}"],
        |_, shop| {
            let [_, member] = shop.replicas()?;
            let (writer, superseded) = (shop.writer(2)?, shop.volume(&member).join("superseded"));
            for (mebibytes, expected) in [(0, 1), (12, 2)] {
                let (outage, mut session) = (shop.stop(&member)?, shop.read_write()?.connect()?);
                writer.wait_for_progress()?;
                (0..mebibytes).try_for_each(|_| session.add_mebibyte())?;
                let dead = outage.server;
                outage.end()?;
                shop.wait_for_server_other_than(&member, dead)?;
                shop.wait_until("it to be back", |status| status.ready_members == 3)?;
                assert_eq!((copies(shop, &member)?, superseded.exists()), (expected, false));
            }
            let ledger = writer.finish()?;
            shop.verify(&ledger)?;

            // The others vote it out when it cannot apply a change to a row that only it lacks.
            let mut careless = shop.superuser(&member)?.connect()?;
            careless
                .execute("SET wsrep_on = OFF, tx_read_only = OFF; DELETE FROM testbed.numbered")?;
            shop.read_write()?
                .connect()?
                .execute("UPDATE testbed.numbered SET note = 'changed'")?;
            eventually("a copy", || superseded.exists().then_some(()).context("there is none"))?;
            let message = shop.verify(&ledger)?.message;
            assert!(message.contains(&member) && message.contains("superseded"), "{message}");
            assert!(shop.event("DataSuperseded")?.message.contains(&member));
            assert_eq!(shop.events("FailoverStarted")?, []);
            Ok(())
        },
    )
}

#[tier(Full)]
fn a_stop_waits_for_a_schema_change_and_so_costs_no_full_copy() -> Result<()> {
    with_shop(ENGINE, &[], |_, shop| {
        let (ledger, mut session) = (shop.write_some()?, shop.read_write()?.connect()?);
        let refusal = session.execute("CREATE TABLE testbed.unreplicated (id INT) ENGINE = MyISAM");
        assert!(format!("{:#}", refusal.unwrap_err()).contains("cannot execute this statement"));

        // This statement is slow on every member, and none can cancel it.
        let slow = "CREATE EVENT testbed.slow ON SCHEDULE AT NOW() + INTERVAL 1000 + SLEEP(6) SECOND DO DO 1";
        let change = thread::spawn(move || session.execute(slow));
        shop.wait_until("the reason", |status| status.message.contains("schema change"))?;
        shop.run("stop", &[])?;
        // The client may be disconnected the moment that the statement is done.
        change.join().unwrap().ok();
        shop.run("start", &[])?;
        shop.verify(&ledger)?;
        assert_eq!(
            shop.read_write()?.connect()?.value::<u8>("SELECT count(*) FROM mysql.event")?,
            1
        );
        assert_eq!(
            ["shop-0", "shop-1", "shop-2"].map(|member| copies(shop, member).unwrap()),
            [0, 1, 1]
        );
        Ok(())
    })
}
