//! Creates and drops an application's database and its role.

use std::path::Path;

use async_trait::async_trait;
use quorate_api::{DatabaseAction, DatabaseAndOwner, DatabaseState};
use quorate_protocol::Login;

use super::DATABASE;
use super::connection::{Connection, literal};
use super::hba::Gate;
use super::rows::flag;
use crate::databases::{self, AdminConnection, DatabaseSql};
use crate::{Account, Error, Setup, sql_rules};

pub(crate) const SQL: DatabaseSql = DatabaseSql {
    engine: "postgres",
    rules: &sql_rules::POSTGRES,
    inspect,
    create,
    remove: |database, _| remove(database),
    as_owner: AS_OWNER,
    client,
};

const SESSION: [&str; 3] = [
    "SET client_encoding = 'UTF8'",
    "SET search_path = pg_catalog",
    "SET statement_timeout = '50s'",
];

fn identifier(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

fn in_session(statements: impl IntoIterator<Item = String>) -> Vec<String> {
    SESSION.map(str::to_owned).into_iter().chain(statements).collect()
}

fn inspect(DatabaseAndOwner { database, owner, .. }: &DatabaseAndOwner) -> Vec<String> {
    let role = format!("SELECT FROM pg_roles WHERE rolname = {}", literal(owner));
    in_session([format!(
        "SELECT concat((NOT pg_is_in_recovery() AND current_setting('transaction_read_only') = 'off')::int, \
         EXISTS (SELECT FROM pg_database WHERE datname = {})::int, EXISTS ({role})::int, \
         EXISTS ({role} AND (rolsuper OR rolreplication OR rolcreaterole))::int, 1)",
        literal(database)
    )])
}

fn create(wanted: &DatabaseAndOwner, state: &DatabaseState) -> Vec<String> {
    let (database, owner) = (identifier(&wanted.database), identifier(&wanted.owner));
    // Send only the SCRAM verifier, so that no statement log has the password.
    let verifier =
        literal(&postgres_protocol::password::scram_sha_256(wanted.password.0.as_bytes()));
    let verb = if state.has_owner { "ALTER" } else { "CREATE" };
    in_session([
        "SET log_statement = 'none'".to_owned(),
        format!("{verb} ROLE {owner} LOGIN PASSWORD {verifier}"),
        // The role must own the database. A grant would not let it create tables in `public`.
        if state.has_database {
            format!("ALTER DATABASE {database} OWNER TO {owner}")
        } else {
            // One session on template1 would make this fail, and nobody can connect to template0.
            format!("CREATE DATABASE {database} OWNER {owner} TEMPLATE template0")
        },
        isolate(wanted),
    ])
}

/// Takes away every role's default right to connect to the database. Roles that own or have been
/// granted something in it were meant to get in, so they keep that right.
///
/// It acts only while `PUBLIC` has exactly its default rights, so a user's later `GRANT CONNECT`
/// or `GRANT ALL` to `PUBLIC` stays.
fn isolate(wanted: &DatabaseAndOwner) -> String {
    let block = format!(
        "DECLARE db name := {}; guest regrole; BEGIN \
         IF NOT has_database_privilege('public', db, 'CONNECT') \
         OR NOT has_database_privilege('public', db, 'TEMP') \
         OR has_database_privilege('public', db, 'CREATE') THEN RETURN; END IF; \
         FOR guest IN SELECT DISTINCT refobjid FROM pg_shdepend JOIN pg_database d ON d.oid = dbid \
         WHERE datname = db AND refclassid = 'pg_authid'::regclass \
         LOOP EXECUTE format('GRANT CONNECT, TEMP ON DATABASE %I TO %s', db, guest); END LOOP; \
         EXECUTE format('REVOKE CONNECT, TEMP ON DATABASE %I FROM PUBLIC', db); END",
        literal(&wanted.database)
    );
    format!("DO {}", literal(&block))
}

fn remove(wanted: &DatabaseAndOwner) -> Vec<String> {
    // A role that still owns or has been granted something else is not dropped.
    let block = format!(
        "BEGIN DROP ROLE IF EXISTS {}; EXCEPTION WHEN dependent_objects_still_exist THEN NULL; END",
        identifier(&wanted.owner)
    );
    let database = format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", identifier(&wanted.database));
    // The owner may have made the database a template, and a template cannot be dropped.
    let clear_template = format!(
        "BEGIN IF EXISTS (SELECT FROM pg_database WHERE datname = {} AND datistemplate) \
         THEN ALTER DATABASE {} IS_TEMPLATE false; END IF; END",
        literal(&wanted.database),
        identifier(&wanted.database)
    );
    in_session([
        format!("DO {}", literal(&clear_template)),
        database,
        format!("DO {}", literal(&block)),
    ])
}

/// Fails unless the session's user owns the database. Other roles may be able to connect too, so a
/// login alone does not show that.
const AS_OWNER: &str = "DO 'BEGIN IF NOT EXISTS (SELECT FROM pg_catalog.pg_database \
    WHERE datname = pg_catalog.current_database() AND pg_catalog.pg_get_userbyid(datdba) = session_user) \
    THEN RAISE ''the database has another owner''; END IF; END'";

/// The shell command that runs `psql`, and its arguments. The database is passed in a variable,
/// because as an argument it could be a whole connection string.
fn client(account: &Account) -> (&'static str, Vec<String>) {
    const SHELL: &str = r#"export PGDATABASE="$1" PGCONNECT_TIMEOUT=10; shift; [ -z "$secret" ] || export PGPASSWORD="$secret"; exec psql -X -q -A -t -w -v ON_ERROR_STOP=1 -v VERBOSITY=terse "$@""#;
    let mut arguments = vec![
        account.database.as_deref().unwrap_or(DATABASE).to_owned(),
        format!("--username={}", account.user),
    ];
    arguments.extend(account.loopback_arguments());
    (SHELL, arguments)
}

struct Admin<'a> {
    administrator: &'a Connection,
    data: &'a Path,
    setup: &'a Setup,
}

const STEP: &str = "reconcile a database";

#[async_trait(?Send)]
impl AdminConnection for Admin<'_> {
    async fn execute(&mut self, statement: &str) -> Result<String, Error> {
        let rows = self.administrator.run(STEP, statement).await?;
        Ok(rows.first().and_then(|row| row.try_get(0).ok()?).unwrap_or_default().to_owned())
    }

    async fn can_owner_log_in(
        &self,
        DatabaseAndOwner { database, owner, password }: &DatabaseAndOwner,
    ) -> Result<bool, Error> {
        match Connection::to_database(self.data, database, owner, password, self.setup).await {
            // The server checks a role's or a database's connection limit after the password.
            Err(Error::Statement { message, .. })
                if message.starts_with("too many connections for") => {}
            Err(Error::Denied(_) | Error::Statement { .. }) => return Ok(false),
            login => drop(login?),
        }
        let is_owner = format!(
            "SELECT FROM pg_database WHERE datname = {} AND pg_get_userbyid(datdba) = {}",
            literal(database),
            literal(owner)
        );
        Ok(!self.administrator.run(STEP, &is_owner).await?.is_empty())
    }
}

/// Inspects, creates or drops a database. It logs in through the server's socket, where the user's
/// `pg_hba` rules do not apply.
pub(super) async fn manage_database(
    data: &Path,
    setup: &Setup,
    wanted: &DatabaseAndOwner,
    action: DatabaseAction,
) -> Result<DatabaseState, Error> {
    let Login { username, password } = &setup.keys().administrator;
    let administrator = &Connection::local(data, username, password, setup).await?;
    // A fence ends this session, but does not keep it from logging in, so check the gate.
    let gate = format!("SELECT current_setting('quorate.gate') = '{}' AS open", Gate::Open.name());
    if !flag(&administrator.row(STEP, &gate).await?, "open") {
        return Ok(DatabaseState::default());
    }
    let server = Admin { administrator, data, setup };
    let state = databases::manage_database(&SQL, server, wanted, action).await?;
    // A database whose owner can log in is never created again, so one that is open to every role
    // is isolated here. That grants nothing new: whoever has the owner's password could do the
    // same.
    if state.logs_in {
        administrator.run(STEP, &isolate(wanted)).await?;
    }
    Ok(state)
}
