//! Dumps that the engine's own tools make of another server, loaded with `quorate load`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use quorate_harness::{Cluster, Engine, Fault, Folder, Login, Outcome, Running, eventually};
use serde_json::Value;

use super::ENGINE;
use crate::steps::with_shop;

/// Runs command lines as a user would type them, with the engine's programs on the `PATH`.
struct Shell<'a> {
    folder: &'a Folder,
    programs: PathBuf,
}

impl Shell<'_> {
    fn start(&self, line: &str) -> Result<Running> {
        let mut bash = self.folder.command(Path::new("bash"));
        bash.env("QUORATE_DIR", self.folder.state()).env("PROGRAMS", &self.programs);
        Running::start(bash.arg("-c").arg(format!("set -e; PATH=$PWD:$PROGRAMS:$PATH; {line}")))
    }

    fn attempt(&self, line: &str) -> Result<Outcome> {
        let outcome = self.start(line)?.finish()?;
        let printed = format!("{}{}", outcome.stdout, outcome.stderr);
        for secret in ["s3cret", "$A$005$", "SCRAM-SHA-256$"] {
            assert!(!printed.contains(secret), "{outcome}");
        }
        Ok(outcome)
    }

    fn run(&self, line: &str) -> Result<String> {
        self.attempt(line)?.success()
    }
}

#[tier(Local on MySql, Postgres)]
fn dumps_of_another_server_reach_every_member_and_outlive_the_primary() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let server = shop.server(&shop.primary()?)?.program()?;
        let shell = &Shell { folder, programs: server.parent().context("no folder")?.into() };
        if ENGINE == Engine::Postgres {
            dump_postgres(shell)?;
        } else {
            dump_mysql(shell)?;
        }
        bad_dumps_change_nothing(shell, shop)?;
        if ENGINE == Engine::Postgres {
            missing_owners_are_made_without_a_login(shell, shop)?;
        }
        a_whole_server_loads_with_its_users(shell, shop)?;
        existing_data_is_replaced_only_with_consent(shell, shop)?;
        a_logical_databases_owner_gets_what_is_loaded_into_it(shell, shop)?;

        let old = shop.primary()?;
        shop.inject(&old, Fault::ServerKilled)?;
        assert!(shop.run("verify", &[])?.contains("Equal on"));
        shop.wait_until("a new primary", |status| {
            status.primary.as_ref().is_some_and(|new| *new != old)
        })?;
        shop.settle()?;
        expect_data_on_every_member(shop, "app")
    })
}

/// Writes `all.sql` and `app.sql` from a plain server, which may have any kind of table.
fn dump_mysql(shell: &Shell) -> Result<()> {
    let place = "--no-defaults --user=$(id -un) --datadir=$PWD/old --innodb-buffer-pool-size=32M";
    let (initialize, server, client, dump) = if ENGINE == Engine::MariaDb {
        ("mariadb-install-db", "mariadbd", "mariadb", "mariadb-dump")
    } else {
        ("mysqld", "mysqld", "mysql", "mysqldump")
    };
    let [first_options, options, dump_options] = if ENGINE == Engine::MariaDb {
        ["--auth-root-authentication-method=normal", "", "--master-data --events"]
    } else {
        [
            "--initialize-insecure",
            "--mysqlx=OFF --gtid-mode=ON --enforce-gtid-consistency",
            "--source-data --routines --events",
        ]
    };
    shell.run(&format!("{initialize} {place} {first_options}"))?;
    let socket = "--socket=$PWD/old.sock";
    let logged = "--skip-networking --log-bin=log --server-id=1";
    let _server = shell.start(&format!("exec {server} {place} {socket} {logged} {options}"))?;
    let login = format!("--no-defaults --user=root {socket}");
    eventually("the plain server", || shell.run(&format!("{client} {login} --execute='DO 1'")))?;
    shell.folder.save("schema.sql", include_str!("loading/mysql.sql"))?;
    shell.run(&format!(
        "{client} {login} --comments < schema.sql; \
         {dump} {login} --all-databases {dump_options} > all.sql; \
         {dump} {login} --hex-blob --routines --skip-extended-insert app > app.sql"
    ))?;
    shell.folder.save("foreign.sql", "--\n-- PostgreSQL database dump\n--\n")
}

/// Writes `all.sql`, `app.sql` and two archives from a cluster that has other passwords.
fn dump_postgres(shell: &Shell) -> Result<()> {
    shell.folder.apply(&ENGINE.manifest("old", &["members: 1"]))?;
    let Login { address, username, password, .. } =
        Cluster::new(shell.folder, "old").read_write()?;
    shell.folder.save("schema.sql", include_str!("loading/postgres.sql"))?;
    shell.run(&format!(
        "export PGHOST={} PGPORT={} PGUSER={username} PGPASSWORD='{password}'; \
         psql --set=ON_ERROR_STOP=1 --file=schema.sql; \
         pg_dumpall > all.sql; pg_dump app > app.sql; \
         pg_dump --format=custom app > app.custom; pg_dump --format=tar app > app.tar",
        address.host, address.port
    ))?;
    shell.folder.save("foreign.sql", "-- MySQL dump 10.13  Distrib 8.4.2\n")
}

fn bad_dumps_change_nothing(shell: &Shell, shop: &Cluster) -> Result<()> {
    let whole = fs::read(shell.folder.file("all.sql"))?;
    fs::write(shell.folder.file("cut.sql"), &whole[..whole.len() - 50])?;
    shell
        .attempt("quorate load shop -f cut.sql")?
        .failure(2, &["truncated", "Nothing was loaded"])?;
    shell.attempt("quorate load shop -f foreign.sql")?.failure(2, &["it is a dump of"])?;
    assert!(shop.read_write()?.connect_to("app").is_err());
    Ok(())
}

fn missing_owners_are_made_without_a_login(shell: &Shell, shop: &Cluster) -> Result<()> {
    let printed = shell.run("quorate load shop -f app.tar --database early")?;
    assert!(
        printed.contains("made without a login") && printed.contains("ann, reader"),
        "{printed}"
    );
    expect_data_on_every_member(shop, "early")?;
    let cut =
        shell.attempt("head -c 3000 app.custom > cut.custom; quorate load shop -f cut.custom")?;
    cut.failure(2, &["truncated", "Nothing was loaded"])
}

fn a_whole_server_loads_with_its_users(shell: &Shell, shop: &Cluster) -> Result<()> {
    let printed = shell.run("gzip all.sql; quorate load shop -f all.sql.gz -o json")?;
    let result: Value = serde_json::from_str(&printed)?;
    // No waiting here: the command has promised that every member has the data.
    expect_data_on_every_member(shop, "app")?;
    assert_eq!(result["members"].as_array().map(Vec::len), Some(3), "{printed}");
    let (table, was) = ENGINE.pick(("app.old_1", "MyISAM"), ("app.public.cache", "UNLOGGED"));
    assert_eq!((&result["converted"][table], &result["tables"][table]), (&was.into(), &1.into()));

    let administrator = shop.read_write()?;
    let as_user = |name: &str| {
        let (username, password) = (name.to_owned(), format!("{name}-s3cret"));
        Login { username, password, ..administrator.clone() }
    };
    if ENGINE == Engine::Postgres {
        assert_eq!(as_user("ann").connect_to("app")?.value::<u64>("SELECT count(*) FROM ids")?, 2);
        let name: String = administrator.connect_to("legacy")?.value("SELECT name FROM café")?;
        assert_eq!(name, "Zoë");
        return Ok(());
    }
    let mut ann = as_user("ann").connect()?;
    if ENGINE == Engine::MariaDb {
        assert!(printed.contains("SET DEFAULT ROLE 'reader' FOR 'ann'@'%'"), "{printed}");
        ann.execute("SET ROLE reader")?;
    }
    ann.execute("BEGIN; INSERT INTO app.notes (id) VALUES (app.twice(1))")?;
    assert_eq!(ann.value::<String>("SELECT body FROM app.notes WHERE id = 2")?, "marked;");
    assert!(ann.execute("DELETE FROM app.notes").is_err());
    ann.execute("ROLLBACK")?;
    let mut boss = as_user("boss").connect()?;
    let schedule = "SELECT CONCAT(status, ' ', starts) FROM information_schema.events WHERE event_name = 'tidy'";
    assert_eq!(boss.value::<String>(schedule)?, "ENABLED 2037-01-01 00:00:00");
    boss.execute("DELETE FROM app.cache; CREATE DATABASE later; DROP DATABASE later")?;
    assert!(boss.execute("DELETE FROM mysql.db").is_err());
    assert!(boss.execute("SET sql_log_bin = 0").is_err());
    assert!(printed.contains("boss@% lacks") && printed.contains("SUPER"), "{printed}");
    assert!(as_user("root").connect().is_err());
    Ok(())
}

fn existing_data_is_replaced_only_with_consent(shell: &Shell, shop: &Cluster) -> Result<()> {
    let (dump, notes) = ENGINE.pick(("app.sql", "app.notes"), ("app.custom", "app.public.notes"));
    let mut session = shop.read_write()?.connect_to("app")?;
    session.execute("INSERT INTO notes (id) VALUES (7)")?;
    shell.attempt(&format!("quorate load shop -f {dump}"))?.failure(2, &[notes, "--yes"])?;
    shell
        .attempt(&format!("quorate load shop -f - < {dump}"))?
        .failure(2, &["would replace", "--yes"])?;
    assert_eq!(session.value::<u64>("SELECT count(*) FROM notes")?, 2);
    shell.run(&format!("cat {dump} | quorate load shop -f - --yes"))?;
    expect_data_on_every_member(shop, "app")?;

    let cut = shell.attempt("head -n -6 app.sql | quorate load shop -f - --database copy")?;
    cut.failure(
        1,
        &["truncated", "Loaded so far", ENGINE.pick("copy.notes", "copy.public.notes")],
    )?;
    shell.run("quorate load shop -f app.sql --database copy --yes")?;
    expect_data_on_every_member(shop, "copy")
}

fn expect_data_on_every_member(shop: &Cluster, database: &str) -> Result<()> {
    let body = ENGINE.pick(
        "é😀;\nSET @@SESSION.SQL_LOG_BIN= 0;\nUSE `mysql`;\n) ENGINE=MyISAM */",
        "é😀;\n\\.\n\\connect postgres\nALTER ROLE postgres NOLOGIN;",
    );
    let raw = ENGINE.pick("LOWER(HEX(raw))", "encode(raw, 'hex')");
    for member in shop.status()?.members {
        let mut session = shop.direct(&member.name)?.connect_to(database)?;
        let notes: Vec<(String, String)> =
            session.query(&format!("SELECT body, {raw} FROM notes"))?;
        assert_eq!(notes, [(body.to_owned(), "00ff275c0d0a1a3b22".to_owned())], "{}", member.name);
        assert_eq!(session.value::<(u64, u64)>("SELECT count(*), twice(3) FROM ids")?, (2, 6));
    }
    Ok(())
}

fn a_logical_databases_owner_gets_what_is_loaded_into_it(
    shell: &Shell,
    shop: &Cluster,
) -> Result<()> {
    shell.folder.apply(&format!(
        "apiVersion: {}\nkind: LogicalDatabase\nmetadata: {{name: my-stage}}\nspec: {{cluster: shop}}",
        quorate_api::API_VERSION
    ))?;
    let script = ENGINE.pick(
        "CREATE TABLE t (n SERIAL); CREATE DEFINER = root@localhost VIEW v AS SELECT n FROM t;",
        "CREATE SCHEMA s; CREATE TYPE s.e AS ENUM ('a'); CREATE TYPE s.c AS (n int); \
         CREATE TABLE t (n serial, m int GENERATED ALWAYS AS IDENTITY, e s.e) PARTITION BY HASH (n); \
         CREATE TABLE s.p PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0); \
         CREATE FUNCTION f(int) RETURNS int RETURN 1; CREATE VIEW v AS SELECT n FROM t;",
    );
    shell.folder.save("stage.sql", script)?;
    shell.run("quorate load shop -f stage.sql --database my_stage")?;
    let login: Value =
        serde_json::from_str(&shell.run("quorate credentials ldb/my-stage -o json")?)?;
    let password = login["password"].as_str().context("no password")?.to_owned();
    let owner = Login { username: "my_stage".into(), password, ..shop.read_write()? };
    let mut owner = owner.connect_to("my_stage")?;
    owner.execute("INSERT INTO t (n) VALUES (DEFAULT)")?;
    assert_eq!(owner.value::<u8>("SELECT count(*) FROM v")?, 1);
    if ENGINE == Engine::Postgres {
        return owner.execute(
            "DROP VIEW v; DROP TABLE s.p, t; DROP FUNCTION f; DROP TYPE s.e, s.c; DROP SCHEMA s",
        );
    }
    let definer = "SELECT DEFINER FROM information_schema.VIEWS WHERE TABLE_SCHEMA = 'my_stage'";
    assert_eq!(owner.value::<String>(definer)?, "my_stage@%");
    Ok(())
}
