//! What an administrator's everyday SQL could do to a cluster.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use quorate_harness::{Cluster, Fault, Folder, Login, Session};
use serde_json::{Value, json};

use super::ENGINE;
use crate::steps::with_shop;

fn expect_refusal(session: &mut Session, statement: &str, words: &str) {
    let error = format!("{:#}", session.execute(statement).expect_err(statement));
    assert!(error.contains(words), "{error}");
}

/// Runs on each series, because one build of the server library has to suit them all.
pub fn statements_that_would_stop_the_cluster_are_refused(cluster: &Cluster) -> Result<()> {
    let mut session = cluster.read_write()?.connect_to("template1")?;
    for (statement, words) in [
        ("ALTER ROLE pg_quorate_peer PASSWORD 'other'", "reserved"),
        ("DROP ROLE pg_quorate_agent", "Quorate logs in with it"),
        ("DROP DATABASE postgres WITH (FORCE)", "Quorate logs in to it"),
        ("ALTER DATABASE postgres ALLOW_CONNECTIONS false", "REVOKE CONNECT"),
        ("ALTER DATABASE postgres CONNECTION LIMIT 1", "REVOKE CONNECT"),
        ("CREATE TABLESPACE far LOCATION '/far'", "--no-tablespaces"),
        ("ALTER SYSTEM SET fsync = off", "quorate set"),
    ] {
        expect_refusal(&mut session, statement, words);
    }
    let mut in_postgres = cluster.read_write()?.connect()?;
    expect_refusal(&mut in_postgres, "DROP EXTENSION plpgsql", "Quorate uses it");
    session.execute("ALTER DATABASE postgres CONNECTION LIMIT -1")
}

/// Each statement hits the role that the one before has had put back.
fn a_locked_out_administrator_is_put_back(shop: &Cluster) -> Result<()> {
    shop.read_write()?.connect()?.execute("CREATE ROLE boss LOGIN SUPERUSER PASSWORD 'boss'")?;
    let boss = Login { username: "boss".into(), password: "boss".into(), ..shop.read_write()? };
    for statement in [
        "ALTER ROLE postgres NOLOGIN VALID UNTIL '2001-01-01'",
        "ALTER ROLE postgres RENAME TO former",
        "ALTER ROLE postgres NOSUPERUSER CONNECTION LIMIT 0",
    ] {
        boss.connect()?.execute(statement)?;
        shop.run("rotate-passwords", &["--yes"])?;
        assert_eq!(shop.read_write()?.connect()?.variable("is_superuser")?, "on", "{statement}");
    }
    Ok(())
}

#[tier(Local)]
fn what_users_set_and_hold_open_breaks_no_operation() -> Result<()> {
    let spec = ["parameters: {max_prepared_transactions: 5}"];
    with_shop(ENGINE, &spec, |folder, shop| {
        statements_that_would_stop_the_cluster_are_refused(shop)?;
        a_superuser_is_not_root(folder, shop)?;
        unlogged_rows_are_lost_only_with_consent(folder, shop)?;

        a_locked_out_administrator_is_put_back(shop)?;

        let ledger = shop.write_some()?;
        let mut session = shop.read_write()?.connect()?;
        session.execute(
            "CREATE TABLE big AS SELECT n FROM generate_series(1, 200000) AS n; \
             CREATE INDEX ON big (n); CREATE TABLE locked (n int PRIMARY KEY)",
        )?;
        session.execute("BEGIN; TRUNCATE locked; PREPARE TRANSACTION 'forgotten'")?;
        session.execute(
            "CREATE SUBSCRIPTION feed CONNECTION 'host=127.0.0.1 port=1' PUBLICATION feed \
             WITH (connect = false); ALTER SUBSCRIPTION feed ENABLE",
        )?;
        // The test's own sessions are the only ones that are spared.
        session.execute(
            "CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN \
               IF current_setting('application_name') <> '' THEN RAISE 'not here'; END IF; END $$; \
             CREATE EVENT TRIGGER logins ON login EXECUTE FUNCTION refuse(); \
             CREATE EVENT TRIGGER changes ON ddl_command_start EXECUTE FUNCTION refuse(); \
             ALTER EVENT TRIGGER logins ENABLE ALWAYS; ALTER EVENT TRIGGER changes ENABLE ALWAYS; \
             CREATE ROLE owner; ALTER DATABASE postgres SET role = owner; \
             ALTER ROLE postgres IN DATABASE postgres SET role = 'none'; \
             ALTER DATABASE postgres SET search_path = ''; ALTER ROLE ALL SET work_mem = '5MB'; \
             ALTER ROLE ALL SET transaction_timeout = 1; ALTER ROLE postgres SET transaction_timeout = 0; \
             ALTER ROLE ALL SET default_transaction_read_only = on",
        )?;
        shop.run("set", &["work_mem=6MB", "idle_session_timeout=1h", "statement_timeout=1min"])?;
        logical_databases_are_made_and_kept_apart(folder, shop, &mut session)?;
        shop.run("rotate-passwords", &["--yes"])?;

        let [replica, _] = shop.replicas()?;
        shop.run("rebuild", &[&replica, "--yes"])?;
        shop.inject(&shop.primary()?, Fault::ServerKilled)?;
        shop.verify(&ledger)?;

        let archive = folder.file("archive").display().to_string();
        shop.run("backup", &["--to", &archive])?;
        folder.run(&["restore", "--from", &archive, "--verify"])?;
        folder.run(&["restore", "copy", "--from", &archive, "--members", "1"])?;
        let mut copy = Cluster::new(folder, "copy").read_write()?.connect()?;
        assert!(!copy.value::<bool>("SELECT subenabled FROM pg_subscription")?);
        Ok(())
    })
}

fn a_superuser_is_not_root(folder: &Folder, shop: &Cluster) -> Result<()> {
    let mut session = shop.read_write()?.connect()?;
    let status: String = session.value("SELECT pg_read_file('/proc/self/status')")?;
    assert!(status.contains("CapPrm:\t0000000000000000"), "{status}");
    // Under any other user than root, the server is that user.
    if rustix::process::geteuid().is_root() {
        let private = folder.file("private");
        fs::write(&private, "root's")?;
        fs::set_permissions(&private, PermissionsExt::from_mode(0o600))?;
        let state = shop.volume(&shop.primary()?).join("state.json");
        for statement in [
            format!("SELECT pg_read_file('{}')", private.display()),
            format!("SELECT pg_read_file('{}/state.db')", folder.state().display()),
            format!("COPY (SELECT 1) TO '{}'", state.display()),
        ] {
            expect_refusal(&mut session, &statement, "could not open file");
        }
    }
    Ok(())
}

fn unlogged_rows_are_lost_only_with_consent(folder: &Folder, shop: &Cluster) -> Result<()> {
    let (primary, mut session) = (shop.primary()?, shop.read_write()?.connect()?);
    session.execute(
        "CREATE UNLOGGED TABLE \"My cache\" AS SELECT 1 AS n; CREATE UNLOGGED TABLE unused ()",
    )?;
    let named = "emptied: postgres.public.\"My cache\".";
    assert!(shop.run("switchover", &["--dry-run"])?.contains(named));
    for command in [
        &["switchover", "shop"][..],
        &["restart", "shop"],
        &["stop", "shop"],
        &["set", "shop", "shared_buffers=64MB"],
        &["down"],
    ] {
        folder.attempt(command)?.failure(2, &[named, "--yes"])?;
    }
    let stopped = shop.manifest(&["stopped: true"]);
    folder.submit(&["apply", "-f"], &stopped)?.failure(2, &[named, "--yes"])?;
    shop.run("set", &["jit=off"])?;
    assert_eq!(shop.primary()?, primary);
    session.execute("ALTER TABLE \"My cache\" SET LOGGED")?;
    assert!(!shop.run("switchover", &["--dry-run"])?.contains("unlogged"));
    Ok(())
}

fn logical_databases_are_made_and_kept_apart(
    folder: &Folder,
    shop: &Cluster,
    administrator: &mut Session,
) -> Result<()> {
    let manifest = |name: &str| {
        let spec = json!({"cluster": "shop", "adopt": true});
        let head = json!({"name": name});
        json!({"apiVersion": quorate_api::API_VERSION, "kind": "LogicalDatabase", "metadata": head, "spec": spec})
    };
    // This one is open to every role, as all once were, and an analyst has a grant in it.
    administrator.execute("CREATE ROLE analyst LOGIN PASSWORD 'analyst'")?;
    administrator.execute("CREATE DATABASE older")?;
    let mut older = shop.read_write()?.connect_to("older")?;
    older.execute("SET default_transaction_read_only = off")?;
    older.execute("CREATE TABLE sales (); GRANT SELECT ON sales TO analyst")?;

    let _held_open = shop.read_write()?.connect_to("template1")?;
    folder.apply(&format!("{}\n---\n{}", manifest("older"), manifest("newer")))?;
    let login = |name: &str| -> Result<Login> {
        let printed = folder.run(&["credentials", &format!("ldb/{name}"), "-o", "json"])?;
        let password = serde_json::from_str::<Value>(&printed)?["password"].clone();
        let password = serde_json::from_value(password)?;
        Ok(Login { username: name.into(), password, ..shop.read_write()? })
    };
    for (owner, other) in [("older", "newer"), ("newer", "older")] {
        let refusal = login(owner)?.connect_to(other).map(drop).expect_err("it got in");
        assert!(format!("{refusal:#}").contains("permission denied for database"), "{refusal:#}");
    }
    assert!(
        administrator
            .value::<bool>("SELECT has_database_privilege('analyst', 'older', 'CONNECT')")?
    );
    Ok(())
}
