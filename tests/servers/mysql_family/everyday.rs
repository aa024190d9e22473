//! Ordinary statements of administrators and applications, which must lose nothing and stop nothing.

use anyhow::{Result, ensure};
use quorate_harness::{Cluster, Engine, Fault, Folder, Login, Session, eventually};

use super::ENGINE;
use crate::steps::with_shop;

/// A settings file as people have it: with our own values, and with numbers that the server adjusts.
const SETTINGS: &str = "parameters: {default_time_zone: Europe/Berlin, event_scheduler: ON, \
    open_files_limit: 1024, max_connections: 1200, innodb_flush_log_at_trx_commit: 1, \
    binlog_format: ROW, skip_name_resolve: 1, innodb_buffer_pool_size: 70000000}";

#[tier(Local)]
fn everyday_work_succeeds_and_outlasts_a_copy_a_switchover_and_a_crash() -> Result<()> {
    with_shop(ENGINE, &[SETTINGS], |folder, shop| {
        let mut administrator = shop.read_write()?.connect()?;
        the_administrator_does_everyday_work(shop, &mut administrator)?;
        the_administrator_cannot_bypass_the_log_or_change_system_tables(shop, &mut administrator)?;
        no_table_keeps_its_rows_outside_innodb(&mut administrator)?;
        let writer = shop.writer(1)?;
        events_follow_the_primary(shop)?;
        let ledger = writer.finish()?;
        accounts_that_quorate_needs_are_restored(folder, shop)?;

        let [member, _] = shop.settle().and_then(|_| shop.replicas())?;
        shop.run("rebuild", &[&member, "--yes"])?;
        for member in shop.verify(&ledger)?.members {
            let noon = "SELECT CONVERT_TZ('2030-07-01 12:00', 'UTC', 'America/New_York')";
            let converted: String = shop.direct(&member.name)?.connect()?.value(noon)?;
            assert_eq!(converted, "2030-07-01 08:00:00");
        }
        assert_eq!(shop.events("ErrantGTIDsDetected")?, []);
        Ok(())
    })
}

fn as_application(shop: &Cluster) -> Result<Login> {
    Ok(Login { username: "app".into(), password: "App-Secret-1".into(), ..shop.read_write()? })
}

fn the_administrator_does_everyday_work(shop: &Cluster, administrator: &mut Session) -> Result<()> {
    administrator.execute(
        "CREATE DATABASE app_main; CREATE USER app IDENTIFIED BY 'App-Secret-1'; \
         GRANT ALL ON `app\\_%`.* TO app; CREATE ROLE reader; \
         GRANT SELECT, PROCESS, REPLICATION CLIENT ON *.* TO reader; GRANT reader TO app; \
         FLUSH PRIVILEGES; CREATE DEFINER = app VIEW app_main.one AS SELECT 1",
    )?;
    // Debian's smallest MariaDB package has no plugin to install.
    if ENGINE == Engine::MySql {
        administrator.execute(
            "INSTALL PLUGIN connection_control SONAME 'connection_control.so'; \
             UNINSTALL PLUGIN connection_control",
        )?;
    }

    let mut application = as_application(shop)?.connect_to("app_main")?;
    application.execute("CREATE TABLE ticks (n SERIAL PRIMARY KEY, note TEXT)")?;
    application.execute("CREATE FUNCTION who() RETURNS TEXT RETURN CURRENT_USER()")?;
    application
        .execute("CREATE TRIGGER noted BEFORE INSERT ON ticks FOR EACH ROW SET NEW.note = who()")?;
    let id: u64 = application.value("SELECT CONNECTION_ID()")?;
    administrator.execute(&format!("KILL {id}"))?;
    assert!(application.is_closed());
    Ok(())
}

fn the_administrator_cannot_bypass_the_log_or_change_system_tables(
    shop: &Cluster,
    administrator: &mut Session,
) -> Result<()> {
    let of_engine: &[&str] = match ENGINE {
        Engine::MySql => &[
            "SET GLOBAL gtid_purged = '+5f1e0c7a-1111-2222-3333-444455556666:1-500'",
            "SET gtid_next = '5f1e0c7a-1111-2222-3333-444455556666:1'",
            "RESET BINARY LOGS AND GTIDS",
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1' FOR CHANNEL 'old'",
            "DROP USER quorate_agent@localhost",
            "ALTER USER quorate_probe ACCOUNT LOCK",
            "DELETE FROM mysql.user",
            "UNINSTALL PLUGIN rpl_semi_sync_source",
            "ALTER INSTANCE DISABLE INNODB REDO_LOG",
        ],
        _ => &["SET wsrep_on = OFF", "DELETE FROM mysql.global_priv"],
    };
    let of_both =
        ["SET sql_log_bin = 0", "SET GLOBAL read_only = ON", "DROP TABLE mysql.db", "SHUTDOWN"];
    for statement in of_both.iter().chain(of_engine) {
        let refusal = format!("{:#}", administrator.execute(statement).expect_err(statement));
        assert!(["denied", "permanent"].iter().any(|why| refusal.contains(why)), "{refusal}");
    }
    if ENGINE == Engine::MariaDb {
        administrator.execute("SET wsrep_osu_method = RSU")?;
        assert_eq!(administrator.value::<String>("SELECT @@wsrep_osu_method")?, "TOI");
    }

    administrator.execute("CREATE USER ops IDENTIFIED BY 'o'; GRANT ALL ON `%`.* TO ops")?;
    assert!(shop.event("GrantNarrowed")?.message.contains("'ops'@'%'"));
    let login = Login { username: "ops".into(), password: "o".into(), ..shop.read_write()? };
    let mut broad = login.connect()?;
    broad.execute("DELETE FROM app_main.ticks")?;
    assert!(broad.execute("DROP TABLE mysql.db").is_err());
    Ok(())
}

fn no_table_keeps_its_rows_outside_innodb(administrator: &mut Session) -> Result<()> {
    for engine in ["MyISAM", "MEMORY", "CSV"] {
        for (form, rest) in [("a", ""), ("b", "SELECT 1 AS n")] {
            let table = format!("app_main.{engine}_{form} (n INT NOT NULL) ENGINE = {engine}");
            let made = administrator.execute(&format!("CREATE TABLE {table} {rest}"));
            // MySQL makes the plain one with InnoDB. All the others are refused.
            let is_substituted = ENGINE == Engine::MySql && rest.is_empty();
            assert_eq!(made.is_ok(), is_substituted, "{table} {rest}: {made:?}");
        }
    }
    let engines: Vec<String> = administrator.query(
        "SELECT DISTINCT ENGINE FROM information_schema.TABLES \
         WHERE TABLE_SCHEMA = 'app_main' AND TABLE_TYPE = 'BASE TABLE'",
    )?;
    assert_eq!(engines, ["InnoDB"]);
    Ok(())
}

fn events_follow_the_primary(shop: &Cluster) -> Result<()> {
    let mut application = as_application(shop)?.connect_to("app_main")?;
    let every_second = "ON SCHEDULE EVERY 1 SECOND";
    application
        .execute(&format!("CREATE EVENT tick {every_second} DO INSERT INTO ticks VALUES ()"))?;
    application
        .execute(&format!("CREATE EVENT wipe {every_second} DISABLE DO DROP TABLE ticks"))?;
    let expect_ticks = || {
        let mut primary = shop.read_write()?.connect()?;
        let count = "SELECT count(*) FROM app_main.ticks WHERE note = 'app@%'";
        let before: u64 = primary.value(count)?;
        let events = "SELECT CONCAT_WS(' ', EVENT_NAME, STATUS, DEFINER) \
            FROM information_schema.EVENTS ORDER BY 1";
        eventually("the event to run", || {
            let found: Vec<String> = primary.query(events)?;
            ensure!(found == ["tick ENABLED app@%", "wipe DISABLED app@%"], "{found:?}");
            ensure!(primary.value::<u64>(count)? > before, "it has not run");
            Ok(())
        })
    };
    shop.run("switchover", &[])?;
    expect_ticks()?;

    // The old primary stays away, so it cannot be asked which events were enabled.
    let old = shop.primary()?;
    let outage = shop.stop(&old)?;
    shop.wait_until("a new primary", |status| {
        status.primary.as_ref().is_some_and(|new| *new != old)
    })?;
    expect_ticks()?;
    outage.end()
}

fn accounts_that_quorate_needs_are_restored(folder: &Folder, shop: &Cluster) -> Result<()> {
    shop.settle()?;
    if ENGINE == Engine::MySql {
        // Neither this policy nor the history lets the Secret's password be set as text.
        shop.run("set", &["password_history=5"])?;
        shop.superuser(&shop.primary()?)?.connect()?.execute(
            "INSTALL COMPONENT 'file://component_validate_password'; \
             SET GLOBAL validate_password.length = 100",
        )?;
    }
    let mut damage = vec!["ALTER USER root ACCOUNT LOCK", "DROP USER root"];
    if ENGINE == Engine::MariaDb {
        damage = vec!["ALTER USER root IDENTIFIED BY 'mine'", "DROP USER quorate_superuser, root"];
    }
    for (earlier, statement) in damage.into_iter().enumerate() {
        shop.read_write()?.connect()?.execute(statement)?;
        eventually("the account to be restored", || {
            ensure!(shop.events("AccountRestored")?.len() > earlier, "there is no event");
            Ok(())
        })?;
        shop.read_write()?.connect()?.execute("DELETE FROM app_main.ticks")?;
    }
    if ENGINE == Engine::MariaDb {
        shop.read_write()?.connect()?.execute("DROP USER quorate_agent@localhost")?;
    }

    let before = shop.superuser(&shop.primary()?)?;
    shop.run("rotate-passwords", &[])?;
    assert!(before.connect().is_err(), "the superuser has kept its password");
    let statement = "SET sql_log_bin = 0; SELECT CURRENT_USER()";
    let printed = folder.run(&["connect", "shop", "--superuser", "--", "--execute", statement])?;
    assert!(printed.contains("quorate_superuser@%"), "{printed}");
    shop.inject(&shop.primary()?, Fault::ServerKilled)
}
