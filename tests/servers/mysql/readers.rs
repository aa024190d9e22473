//! What readers do on replicas, and what the superuser does on the primary.

use anyhow::{Result, ensure};
use quorate_api::Phase;
use quorate_harness::{Cluster, Fault, eventually};

use super::ENGINE;
use crate::steps::with_shop;

#[tier(Local)]
fn neither_a_flush_on_the_replicas_nor_a_dump_past_the_log_makes_members_differ() -> Result<()> {
    with_shop(ENGINE, &[], |_, shop| {
        flushes_stop_nothing(shop)?;
        replicas_get_a_plugin_that_they_need(shop)?;
        a_named_channel_is_kept(shop)?;
        transactions_that_cannot_be_sent_are_copied(shop)
    })
}

fn flushes_stop_nothing(shop: &Cluster) -> Result<()> {
    let (writer, replicas) = (shop.writer(2)?, shop.replicas::<2>()?);
    let mut readers = Vec::new();
    for replica in &replicas {
        readers.push(shop.direct(replica)?.connect()?);
    }
    let mut flush = || {
        let statements = "FLUSH TABLES; /* a tool */ FLUSH PRIVILEGES; FLUSH STATUS";
        readers.iter_mut().try_for_each(|reader| reader.execute(statements))
    };
    flush()?;
    wait_for_empty_injection(shop, &replicas, 3)?;
    let ledger = writer.finish()?;

    // The primary cannot inject these before the failover, in which each replica has what the other lacks.
    // Afterwards the only replica is not sent its own, and no client writes anything that it is sent.
    let outage = shop.freeze_agent(&shop.primary()?)?;
    flush()?;
    outage.kill_server()?;
    wait_for_empty_injection(shop, &replicas, 6)?;
    let ledger = ledger.and(shop.write_some()?);
    outage.end()?;
    let status = shop.verify(&ledger)?;
    assert!(status.members.iter().all(|member| !member.data_may_differ), "{status:?}");
    for reason in ["ErrantGTIDsDetected", "ErrantGTIDsInjectEmpty"] {
        assert_eq!(shop.events(reason)?, []);
    }
    Ok(())
}

/// Waits until the primary has the first `count` transactions of each of those members.
fn wait_for_empty_injection(shop: &Cluster, members: &[String], count: u32) -> Result<()> {
    members.iter().try_for_each(|member| {
        eventually("the primary to inject them", || {
            let source: String = shop.direct(member)?.connect()?.value("SELECT @@server_uuid")?;
            let is_injected = format!("SELECT GTID_SUBSET('{source}:1-{count}', @@gtid_executed)");
            ensure!(shop.read_write()?.connect()?.value::<bool>(&is_injected)?, "it has not");
            Ok(())
        })
    })
}

fn replicas_get_a_plugin_that_they_need(shop: &Cluster) -> Result<()> {
    let copies = shop.events("CopyStarted")?;
    shop.read_write()?.connect()?.execute(
        "INSTALL PLUGIN mysql_no_login SONAME 'mysql_no_login.so'; \
         CREATE USER definer IDENTIFIED WITH mysql_no_login",
    )?;
    shop.verify(&shop.write_some()?)?;
    assert!(shop.event("PluginInstalled")?.message.contains("mysql_no_login"));
    assert_eq!(shop.events("CopyStarted")?, copies);
    Ok(())
}

fn a_named_channel_is_kept(shop: &Cluster) -> Result<()> {
    let old = shop.primary()?;
    let port = shop.direct(&old)?.address.port;
    shop.superuser(&old)?.connect()?.execute(&format!(
        "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port} \
         FOR CHANNEL 'old'; START REPLICA SQL_THREAD FOR CHANNEL 'old'"
    ))?;
    assert!(shop.event("ChannelNotReplicated")?.message.contains("\"old\""));
    shop.run("switchover", &[])?;
    shop.verify(&shop.write_some()?)?;
    let state = "SELECT SERVICE_STATE FROM performance_schema.replication_applier_status \
        WHERE CHANNEL_NAME = 'old'";
    assert_eq!(shop.direct(&old)?.connect()?.value::<String>(state)?, "OFF");
    Ok(())
}

fn transactions_that_cannot_be_sent_are_copied(shop: &Cluster) -> Result<()> {
    let (old, earlier) = (shop.primary()?, shop.events("CopyStarted")?.len());
    shop.superuser(&old)?.connect()?.execute(
        "SET sql_log_bin = 0; CREATE TABLE testbed.loaded (n INT); \
         INSERT INTO testbed.loaded VALUES (7); \
         SET GLOBAL gtid_purged = '+5f1e0c7a-1111-2222-3333-444455556666:1-500'",
    )?;
    eventually("both replicas to take a copy", || {
        ensure!(shop.events("CopyStarted")?.len() >= earlier + 2, "they have not begun");
        ensure!(shop.status()?.phase == Phase::Ready, "they have not finished");
        shop.replicas::<2>()?.iter().try_for_each(|replica| {
            shop.direct(replica)?.connect()?.value::<u8>("TABLE testbed.loaded").map(drop)
        })
    })?;
    shop.inject(&old, Fault::ServerKilled)?;
    shop.verify(&shop.write_some()?)?;
    assert_eq!(shop.read_write()?.connect()?.value::<u8>("TABLE testbed.loaded")?, 7);
    Ok(())
}
