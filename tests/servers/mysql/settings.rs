//! Server settings: those that work, and every way in which one does not.

use std::collections::BTreeSet;

use anyhow::Result;
use quorate_api::{Condition, Phase};
use quorate_harness::{Cluster, Folder};

use super::ENGINE;
use crate::steps::expect_rollout;
use crate::steps::with_shop;

#[tier(Full)]
fn a_setting_takes_effect_on_every_member_or_fails_in_the_servers_words() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let (before, writer) = (shop.servers()?, shop.writer(2)?);
        assert_eq!(BTreeSet::from_iter(shop.variable("tmpdir")?).len(), 3, "they share a folder");
        dynamic_values_are_read_by_meaning(folder, shop)?;
        what_the_server_rejects_changes_nothing(folder, shop)?;
        assert_eq!(shop.servers()?, before, "a server was restarted");
        what_fails_only_at_a_start_is_rolled_back_on_one_replica(folder, shop)?;
        shop.verify(&writer.finish()?)?;

        a_static_setting_is_planned_and_then_rolled(folder, shop)?;
        a_refused_spec_blocks_no_restart_and_can_be_taken_back(folder, shop)
    })
}

fn dynamic_values_are_read_by_meaning(folder: &Folder, shop: &Cluster) -> Result<()> {
    let line = "parameters: {slow_query_log: ON, general-log: off, Max_Allowed_Packet: 1073741824, \
                tmp_table_size: 1G, long_query_time: 0.000001e6, sql_mode: 'no_zero_date,ansi_quotes', \
                performance_schema: 0, init_connect: \"SET @a = '\\\\'' # b\"}";
    folder.apply(&ENGINE.manifest("shop", &[line]))?;
    for (name, value) in [
        ("slow_query_log", "ON"),
        ("general_log", "OFF"),
        ("max_allowed_packet", "1073741824"),
        ("tmp_table_size", "1073741824"),
        ("long_query_time", "1.000000"),
        ("sql_mode", "ANSI_QUOTES,NO_ZERO_DATE"),
        ("init_connect", r"SET @a = '\'' # b"),
    ] {
        assert_eq!(shop.variable(name)?, [value; 3], "{name}");
    }

    // A value that the spec has already is still read back, and so put right.
    shop.superuser("shop-1")?.connect()?.execute("SET GLOBAL tmp_table_size = 65536")?;
    shop.superuser("shop-1")?
        .connect()?
        .execute("SET GLOBAL sql_mode = CONCAT(@@sql_mode, ',ANSI')")?;
    shop.run("set", &["tmp_table_size=1G", "optimizer_switch=index_merge=off"])?;
    assert_eq!(shop.variable("sql_mode")?, ["ANSI_QUOTES,NO_ZERO_DATE"; 3]);
    assert_eq!(shop.variable("tmp_table_size")?, ["1073741824"; 3]);

    shop.run("set", &["innodb_io_capacity=40000", "innodb_io_capacity_max=80000"])?;
    shop.run("set", &["max-allowed-packet=32M", "slow_query_log-", "optimizer_switch=mrr=off"])?;
    assert!(
        shop.variable("optimizer_switch")?.iter().all(|value| value.contains("index_merge=on"))
    );
    assert_eq!(shop.variable("max_allowed_packet")?, ["33554432"; 3]);
    assert_eq!(shop.variable("slow_query_log")?, ["OFF"; 3]);
    folder.apply(&ENGINE.manifest("shop", &[])).map(drop)
}

fn what_the_server_rejects_changes_nothing(folder: &Folder, shop: &Cluster) -> Result<()> {
    let spec = shop.resource()?.spec;
    for (setting, code, words) in [
        ("no_such_setting=1", 1, "unknown variable 'no_such_setting=1'"),
        ("max_connections=999999999", 1, "can't be set to the value of '999999999'"),
        ("loose_max_conections=300", 1, "max_conections"),
        ("skip_performance_schema=ON", 1, "set performance_schema instead"),
        ("max_allowed_packet=3000001", 1, "max_allowed_packet"),
        ("default_time_zone=Nowhere/Land", 1, "time zone"),
        ("sync-binlog=0", 2, "acknowledged writes would be lost"),
    ] {
        folder.attempt(&["set", "shop", "wait_timeout=77", setting])?.failure(code, &[words])?;
        shop.wait_until("it to be Ready", |status| status.phase == Phase::Ready)?;
        assert_eq!(shop.variable("wait_timeout")?, ["28800"; 3], "{setting}");
        assert_eq!(shop.resource()?.spec, spec);
    }
    let unknown = ["set", "shop", "no_such_setting=1", "nor_this=2", "binlog_row_image=none"];
    folder.attempt(&unknown)?.failure(1, &["no_such_setting", "nor_this", "binlog_row_image"])?;
    shop.wait_until("it to be Ready", |status| status.phase == Phase::Ready)?;
    let too_large = ["set", "shop", "max_connections=999999999", "table_open_cache=999999999"];
    folder.attempt(&too_large)?.failure(1, &["'max_connections'", "'table_open_cache'"])?;
    shop.wait_until("it to be Ready", |status| status.phase == Phase::Ready).map(drop)
}

fn what_fails_only_at_a_start_is_rolled_back_on_one_replica(
    folder: &Folder,
    shop: &Cluster,
) -> Result<()> {
    let (before, threads) = (shop.servers()?, shop.variable("innodb_read_io_threads")?);
    for (setting, words) in [
        ("innodb_read_io_threads=999", r#"innodb_read_io_threads = "999", and made it "64""#),
        ("innodb_page_size=4096", "does not start"),
        ("ssl_crl=/nowhere.pem", "other members could not log in"),
    ] {
        folder.attempt(&["set", "shop", setting])?.failure(1, &["shop-2", words])?;
        shop.wait_until("it to be Ready", |status| status.phase == Phase::Ready)?;
    }
    assert_eq!(shop.variable("innodb_read_io_threads")?, threads);
    assert_eq!(shop.servers()?[..2], before[..2], "it reached a second member");
    Ok(())
}

fn a_static_setting_is_planned_and_then_rolled(folder: &Folder, shop: &Cluster) -> Result<()> {
    let changed =
        ENGINE.manifest("shop", &["parameters: {performance_schema: ON, wait_timeout: 77}"]);
    let plan = folder.submit(&["apply", "--dry-run", "-f"], &changed)?.success()?;
    let mut rest = plan.as_str();
    for step in [
        "+ spec.parameters.performance_schema",
        "With no restart: wait_timeout",
        "Restart shop-2 (for performance_schema)",
        "Restart shop-1",
        "Switch over from shop-0 to shop-1",
        "Restart shop-0",
        "Writes pause once",
    ] {
        rest = rest.split_once(step).unwrap_or_else(|| panic!("no {step:?} in order in\n{plan}")).1;
    }
    assert_eq!(shop.variable("wait_timeout")?, ["28800"; 3]);

    expect_rollout(shop, || folder.apply(&changed).map(drop))?;
    assert_eq!(shop.variable("performance_schema")?, ["ON"; 3]);
    assert_eq!(shop.variable("wait_timeout")?, ["77"; 3]);
    assert!(shop.restarted()?.ends_with(&["shop-2", "shop-1", "shop-0"].map(String::from)));
    Ok(())
}

fn a_refused_spec_blocks_no_restart_and_can_be_taken_back(
    folder: &Folder,
    shop: &Cluster,
) -> Result<()> {
    let line = "parameters: {performance_schema: ON, wait_timeout: 77, sql_mode: NONSENSE}";
    folder
        .submit(&["apply", "-f"], &ENGINE.manifest("shop", &[line]))?
        .failure(1, &["NONSENSE"])?;
    let writer = shop.writer(2)?;
    shop.run("restart", &[])?;
    let status = shop.status()?;
    assert!(status.is(Condition::STALLED) && status.message.contains("NONSENSE"), "{status:?}");

    shop.run("set", &["sql_mode-"])?;
    assert_eq!(shop.variable("wait_timeout")?, ["77"; 3]);
    shop.verify(&writer.finish()?).map(drop)
}
