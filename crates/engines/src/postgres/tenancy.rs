//! An application's database and its role.

use std::path::Path;

use async_trait::async_trait;
use quorate_api::{DatabaseAction, DatabaseAndOwner, DatabaseState};
use quorate_protocol::Login;

use super::DATABASE;
use super::connection::{Connection, flag, literal};
use super::hba::Gate;
use crate::tenancy::{self, AdminConnection};
use crate::{Account, Dialect, Error, Setup};

const SESSION: [&str; 3] = [
    "SET client_encoding = 'UTF8'",
    "SET search_path = pg_catalog",
    "SET statement_timeout = '50s'",
];

fn name(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

fn in_session(statements: impl IntoIterator<Item = String>) -> Vec<String> {
    SESSION.map(str::to_owned).into_iter().chain(statements).collect()
}

pub(crate) fn inspect(DatabaseAndOwner { database, owner, .. }: &DatabaseAndOwner) -> Vec<String> {
    let role = format!("SELECT FROM pg_roles WHERE rolname = {}", literal(owner));
    in_session([format!(
        "SELECT concat((NOT pg_is_in_recovery() AND current_setting('transaction_read_only') = 'off')::int, \
         EXISTS (SELECT FROM pg_database WHERE datname = {})::int, EXISTS ({role})::int, \
         EXISTS ({role} AND (rolsuper OR rolreplication OR rolcreaterole))::int, 1)",
        literal(database)
    )])
}

pub(crate) fn create(tenancy: &DatabaseAndOwner, tenure: &DatabaseState) -> Vec<String> {
    let (database, owner) = (name(&tenancy.database), name(&tenancy.owner));
    // The server gets only what it would store, so no log of statements has the password.
    let verifier =
        literal(&postgres_protocol::password::scram_sha_256(tenancy.password.0.as_bytes()));
    let verb = if tenure.has_owner { "ALTER" } else { "CREATE" };
    in_session([
        "SET log_statement = 'none'".to_owned(),
        format!("{verb} ROLE {owner} LOGIN PASSWORD {verifier}"),
        // A grant would not let it make tables in the schema public.
        match tenure.has_database {
            true => format!("ALTER DATABASE {database} OWNER TO {owner}"),
            // One session on template1 would make this fail, and nobody can connect to template0.
            false => format!("CREATE DATABASE {database} OWNER {owner} TEMPLATE template0"),
        },
        isolate(tenancy),
    ])
}

/// Takes away every role's default right to connect to the database. Roles that own or have been
/// granted something in it were meant to get in, so they keep that right.
///
/// It acts only while `PUBLIC` has exactly its default rights, so a user's later `GRANT CONNECT`
/// or `GRANT ALL` to `PUBLIC` stays.
fn isolate(tenancy: &DatabaseAndOwner) -> String {
    let block = format!(
        "DECLARE db name := {}; guest regrole; BEGIN \
         IF NOT has_database_privilege('public', db, 'CONNECT') \
         OR NOT has_database_privilege('public', db, 'TEMP') \
         OR has_database_privilege('public', db, 'CREATE') THEN RETURN; END IF; \
         FOR guest IN SELECT DISTINCT refobjid FROM pg_shdepend JOIN pg_database d ON d.oid = dbid \
         WHERE datname = db AND refclassid = 'pg_authid'::regclass \
         LOOP EXECUTE format('GRANT CONNECT, TEMP ON DATABASE %I TO %s', db, guest); END LOOP; \
         EXECUTE format('REVOKE CONNECT, TEMP ON DATABASE %I FROM PUBLIC', db); END",
        literal(&tenancy.database)
    );
    format!("DO {}", literal(&block))
}

pub(crate) fn remove(tenancy: &DatabaseAndOwner) -> Vec<String> {
    // A role that has been given something elsewhere stays.
    let block = format!(
        "BEGIN DROP ROLE IF EXISTS {}; EXCEPTION WHEN dependent_objects_still_exist THEN NULL; END",
        name(&tenancy.owner)
    );
    let database = format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", name(&tenancy.database));
    // Its owner may have made it a template, which cannot be dropped.
    let unmark = format!(
        "BEGIN IF EXISTS (SELECT FROM pg_database WHERE datname = {} AND datistemplate) \
         THEN ALTER DATABASE {} IS_TEMPLATE false; END IF; END",
        literal(&tenancy.database),
        name(&tenancy.database)
    );
    in_session([format!("DO {}", literal(&unmark)), database, format!("DO {}", literal(&block))])
}

/// Others than its owner may connect to a database, so a login alone shows little.
pub(crate) const AS_OWNER: &str = "DO 'BEGIN IF NOT EXISTS (SELECT FROM pg_catalog.pg_database \
    WHERE datname = pg_catalog.current_database() AND pg_catalog.pg_get_userbyid(datdba) = session_user) \
    THEN RAISE ''the database has another owner''; END IF; END'";

/// The database goes in a variable, because as an argument it could be a whole connection string.
pub(crate) fn client(account: &Account) -> (&'static str, Vec<String>) {
    const SHELL: &str = r#"export PGDATABASE="$1" PGCONNECT_TIMEOUT=10; shift; [ -z "$secret" ] || export PGPASSWORD="$secret"; exec psql -X -q -A -t -w -v ON_ERROR_STOP=1 -v VERBOSITY=terse "$@""#;
    let mut arguments = vec![
        account.database.as_deref().unwrap_or(DATABASE).to_owned(),
        format!("--username={}", account.user),
    ];
    arguments.extend(
        account
            .port
            .iter()
            .flat_map(|port| ["--host=127.0.0.1".to_owned(), format!("--port={port}")]),
    );
    (SHELL, arguments)
}

struct Server<'a> {
    administrator: &'a Connection,
    data: &'a Path,
    setup: &'a Setup,
}

const STEP: &str = "reconcile a database";

#[async_trait(?Send)]
impl AdminConnection for Server<'_> {
    async fn execute(&mut self, statement: &str) -> Result<String, Error> {
        let rows = self.administrator.run(STEP, statement).await?;
        Ok(rows.first().and_then(|row| row.try_get(0).ok()?).unwrap_or_default().to_owned())
    }

    async fn admits(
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

/// Works through the server's socket, where the user's `pg_hba` rules do not apply.
pub(super) async fn manage_database(
    data: &Path,
    setup: &Setup,
    tenancy: &DatabaseAndOwner,
    deed: DatabaseAction,
) -> Result<DatabaseState, Error> {
    let Login { username, password } = &setup.keys().administrator;
    let administrator = &Connection::local(data, username, password, setup).await?;
    // A fence ends this session, but does not keep it from beginning.
    let gate = format!("SELECT current_setting('quorate.gate') = '{}' AS open", Gate::Open.name());
    if !flag(&administrator.row(STEP, &gate).await?, "open") {
        return Ok(DatabaseState::default());
    }
    let server = Server { administrator, data, setup };
    let tenure = tenancy::manage_database(Dialect::Postgres, server, tenancy, deed).await?;
    // A database whose owner logs in is never made again, so this is where one that is open to
    // every role gets closed. Whoever has the owner's password could do the same.
    if tenure.logs_in {
        administrator.run(STEP, &isolate(tenancy)).await?;
    }
    Ok(tenure)
}
