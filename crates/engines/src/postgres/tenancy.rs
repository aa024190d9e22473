//! An application's database and its role.

use async_trait::async_trait;
use quorate_api::{Deed, Login, Tenancy, Tenure};

use super::DATABASE;
use super::connection::{Connection, literal};
use crate::tenancy::{self, Landlord};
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

pub(crate) fn inspect(Tenancy { database, owner, .. }: &Tenancy) -> Vec<String> {
    let role = format!("SELECT FROM pg_roles WHERE rolname = {}", literal(owner));
    in_session([format!(
        "SELECT concat((NOT pg_is_in_recovery() AND current_setting('transaction_read_only') = 'off')::int, \
         EXISTS (SELECT FROM pg_database WHERE datname = {})::int, EXISTS ({role})::int, \
         EXISTS ({role} AND (rolsuper OR rolreplication OR rolcreaterole))::int, 1)",
        literal(database)
    )])
}

pub(crate) fn create(tenancy: &Tenancy, tenure: &Tenure) -> Vec<String> {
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
            false => format!("CREATE DATABASE {database} OWNER {owner}"),
        },
    ])
}

pub(crate) fn remove(tenancy: &Tenancy) -> Vec<String> {
    // A role that has been given something elsewhere stays.
    let block = format!(
        "BEGIN DROP ROLE IF EXISTS {}; EXCEPTION WHEN dependent_objects_still_exist THEN NULL; END",
        name(&tenancy.owner)
    );
    let database = format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", name(&tenancy.database));
    in_session([database, format!("DO {}", literal(&block))])
}

/// Anybody may connect to a database, so a login alone shows little.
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

struct Server<'a>(Connection, &'a Setup);

#[async_trait(?Send)]
impl Landlord for Server<'_> {
    async fn execute(&mut self, statement: &str) -> Result<String, Error> {
        let rows = self.0.run("see to a database", statement).await?;
        Ok(rows.first().and_then(|row| row.try_get(0).ok()?).unwrap_or_default().to_owned())
    }

    async fn admits(&self, Tenancy { database, owner, password }: &Tenancy) -> Result<bool, Error> {
        match Connection::as_client(database, owner, password, self.1).await {
            Err(Error::Denied(_) | Error::Statement { .. }) => Ok(false),
            connection => match Server(connection?, self.1).execute(AS_OWNER).await {
                Err(Error::Statement { .. }) => Ok(false),
                outcome => outcome.map(|_| true),
            },
        }
    }
}

pub(super) async fn tend(setup: &Setup, tenancy: &Tenancy, deed: Deed) -> Result<Tenure, Error> {
    let Login { username, password } = &setup.keys().administrator;
    let login = Connection::as_client(DATABASE, username, password, setup);
    tenancy::tend(Dialect::Postgres, Server(login.await?, setup), tenancy, deed).await
}
