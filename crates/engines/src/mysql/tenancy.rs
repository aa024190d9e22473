//! An application's database and its user, on MySQL and MariaDB alike.

use std::path::Path;

use async_trait::async_trait;
use quorate_api::{DatabaseAction, DatabaseAndOwner, DatabaseState};
use quorate_protocol::Login;

use super::connection::{Connection, identifier as name, literal};
use crate::tenancy::{self, AdminConnection};
use crate::{Account, Dialect, Error, Setup};

/// Our quoting is for this mode.
const SESSION: &str = "SET NAMES utf8mb4, sql_mode = '', autocommit = 1, lock_wait_timeout = 20";

fn user(tenancy: &DatabaseAndOwner) -> String {
    format!("{}@'%'", literal(&tenancy.owner))
}

/// A grant on `a_b` is usually also one on `axb`.
fn granted(DatabaseAndOwner { database, .. }: &DatabaseAndOwner, tenure: &DatabaseState) -> String {
    match tenure.grants_literally {
        true => name(database),
        false => name(&database.replace('_', "\\_").replace('%', "\\%")),
    }
}

pub(crate) fn inspect(DatabaseAndOwner { database, owner, .. }: &DatabaseAndOwner) -> Vec<String> {
    let user = format!("SELECT 1 FROM mysql.user WHERE User = {}", literal(owner));
    // MariaDB takes what is for MySQL 8 as a comment.
    let query = format!(
        "SELECT CONCAT(CONCAT(@@global.read_only) IN ('0', 'OFF'), \
         EXISTS (SELECT 1 FROM information_schema.schemata WHERE schema_name = {}), EXISTS ({user}), \
         EXISTS ({user} AND (Super_priv = 'Y' OR Create_user_priv = 'Y' OR Repl_slave_priv = 'Y')), \
         /*!80016 @@global.partial_revokes + */ 0)",
        literal(database)
    );
    vec![SESSION.to_owned(), query]
}

pub(crate) fn create(tenancy: &DatabaseAndOwner, tenure: &DatabaseState) -> Vec<String> {
    let (user, password) = (user(tenancy), literal(&tenancy.password.0));
    let mut statements = vec![
        SESSION.to_owned(),
        format!("CREATE USER IF NOT EXISTS {user} IDENTIFIED BY {password}"),
    ];
    statements
        .extend(tenure.has_owner.then(|| format!("ALTER USER {user} IDENTIFIED BY {password}")));
    statements.push(format!(
        "CREATE DATABASE IF NOT EXISTS {} CHARACTER SET utf8mb4",
        name(&tenancy.database)
    ));
    statements.push(format!("GRANT ALL ON {}.* TO {user}", granted(tenancy, tenure)));
    statements
}

pub(crate) fn remove(tenancy: &DatabaseAndOwner, tenure: &DatabaseState) -> Vec<String> {
    let (user, granted) = (user(tenancy), granted(tenancy, tenure));
    let mut statements =
        vec![SESSION.to_owned(), format!("DROP DATABASE IF EXISTS {}", name(&tenancy.database))];
    let own = format!("User = {} AND Host = '%'", literal(&tenancy.owner));
    let rights = ["db", "tables_priv", "procs_priv"]
        .map(|it| format!("EXISTS (SELECT 1 FROM mysql.{it} WHERE {own})"));
    let (has_rights, drop) = (rights.join(" OR "), literal(&format!("DROP USER {user}")));
    if tenure.has_owner {
        statements.extend([
            // A grant outlives its database, and revoking one that is not there is an error.
            format!("CREATE USER IF NOT EXISTS {user} ACCOUNT LOCK"),
            format!("GRANT SELECT ON {granted}.* TO {user}"),
            format!("REVOKE ALL ON {granted}.* FROM {user}"),
            // A user that has been given something elsewhere stays.
            format!("SET @last = IF({has_rights}, 'DO 0', {drop})"),
            "PREPARE last FROM @last".to_owned(),
            "EXECUTE last".to_owned(),
        ]);
    }
    statements
}

pub(crate) fn client(account: &Account) -> (&'static str, Vec<String>) {
    const SHELL: &str = r#"[ -z "$secret" ] || export MYSQL_PWD="$secret"; exec "$(command -v mariadb || echo mysql)" "$@" --batch --skip-column-names --binary-mode --default-character-set=utf8mb4 --connect-timeout=10"#;
    let login = account
        .file
        .map_or(format!("--user={}", account.user), |it| format!("--defaults-extra-file={it}"));
    let mut arguments = vec![login];
    arguments.extend(account.database.iter().map(|it| format!("--database={it}")));
    arguments.extend(
        account
            .port
            .iter()
            .flat_map(|port| ["--host=127.0.0.1".to_owned(), format!("--port={port}")]),
    );
    (SHELL, arguments)
}

struct Server<'a>(Connection, &'a Path, &'a Setup);

#[async_trait(?Send)]
impl AdminConnection for Server<'_> {
    async fn execute(&mut self, statement: &str) -> Result<String, Error> {
        let rows = self.0.rows("see to a database", statement).await?;
        Ok(rows.first().and_then(|row| row.get_opt(0)?.ok()).unwrap_or_default())
    }

    async fn admits(
        &self,
        DatabaseAndOwner { database, owner, password }: &DatabaseAndOwner,
    ) -> Result<bool, Error> {
        // A user sees only its own grants, in which a name may be escaped.
        const OWNS: &str = "SELECT '1' FROM information_schema.schema_privileges WHERE privilege_type = 'DROP' \
            AND REPLACE(CAST(table_schema AS BINARY), CHAR(92), '') = CAST(DATABASE() AS BINARY)";
        let owner = Login { username: owner.clone(), password: password.clone() };
        let login = Connection::as_user(self.1, &owner, SESSION, self.2).await;
        let mut own = match login {
            Err(Error::Denied(_) | Error::Statement { .. }) => return Ok(false),
            connection => Server(connection?, self.1, self.2),
        };
        let refusal = own.0.error_of("open a database", &format!("USE {}", name(database))).await?;
        Ok(refusal.is_none() && own.execute(OWNS).await? == "1")
    }
}

pub(crate) async fn manage_database(
    data: &Path,
    setup: &Setup,
    tenancy: &DatabaseAndOwner,
    deed: DatabaseAction,
) -> Result<DatabaseState, Error> {
    let connection = Connection::as_superuser(data, setup).await?;
    tenancy::manage_database(Dialect::MySql, Server(connection, data, setup), tenancy, deed).await
}
