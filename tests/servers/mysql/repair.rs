//! Replicas whose replication is broken, though they have nothing that the primary lacks.

use anyhow::{Result, ensure};
use quorate_harness::{Cluster, eventually, insert_statement, next_row};

use super::ENGINE;
use super::errant::run_on_replica;
use super::gtids;
use crate::steps::with_shop;

#[tier(Full)]
fn a_replica_is_pointed_back_and_one_that_cannot_go_on_gets_a_fresh_copy() -> Result<()> {
    with_shop(ENGINE, &[], |_, shop| {
        let [first, second] = shop.replicas()?;
        gtids::agree_with(&mut shop.read_write()?.connect()?)?;

        let elsewhere = shop.direct(&second)?.address.port;
        let misdirect = format!(
            "STOP REPLICA; CHANGE REPLICATION SOURCE TO SOURCE_PORT = {elsewhere}; START REPLICA"
        );
        for sql in ["STOP REPLICA", "STOP REPLICA; RESET REPLICA ALL", &misdirect] {
            let copies = shop.events("CopyStarted")?;
            run_on_replica(shop, &first, sql)?;
            shop.verify(&shop.write_some()?)?;
            assert_eq!(shop.events("CopyStarted")?, copies);
        }

        expect_copy(shop, &first, || {
            let outage = shop.stop(&first)?;
            shop.write_some()?;
            let mut primary = shop.superuser(&shop.primary()?)?.connect()?;
            primary.execute("FLUSH BINARY LOGS")?;
            eventually("the logs to go", || {
                primary.execute("PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY")?;
                let logs = primary.query::<(String, u64, String)>("SHOW BINARY LOGS")?;
                ensure!(logs.len() == 1, "a replica still reads one of {logs:?}");
                Ok(())
            })?;
            outage.end()
        })?;

        expect_copy(shop, &second, || {
            let row = next_row();
            run_on_replica(
                shop,
                &second,
                &format!("SET sql_log_bin = OFF; {}", insert_statement(row)),
            )?;
            shop.read_write()?.connect()?.insert(row)?;
            shop.wait_until("the applier's error", |status| {
                status.message.contains("cannot apply")
            })?;
            Ok(())
        })?;
        assert_eq!(shop.events("ErrantGTIDsDetected")?, []);
        Ok(())
    })
}

fn expect_copy(shop: &Cluster, member: &str, damage: impl FnOnce() -> Result<()>) -> Result<()> {
    let earlier = shop.events("CopyStarted")?.len();
    damage()?;
    shop.verify(&shop.write_some()?)?;
    let copies = shop.events("CopyStarted")?.split_off(earlier);
    assert!(matches!(&copies[..], [copy] if copy.message.starts_with(member)), "{copies:?}");
    Ok(())
}
