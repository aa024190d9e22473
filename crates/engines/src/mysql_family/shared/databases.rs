//! Creates and drops an application's database and its user, on MySQL and MariaDB.

use std::path::Path;

use async_trait::async_trait;
use quorate_api::{DatabaseAction, DatabaseAndOwner, DatabaseState};
use quorate_protocol::Login;

use super::connection::{Connection, identifier, literal};
use super::privileges;
use crate::databases::{self, AdminConnection, DatabaseSql};
use crate::{Account, Error, Setup, sql_rules};

pub(crate) const SQL: DatabaseSql = DatabaseSql {
    engine: "mysql",
    rules: &sql_rules::MYSQL,
    inspect,
    create,
    remove,
    as_owner: "SELECT 1",
    client,
};

/// The quoting in these statements assumes an empty `sql_mode`.
const SESSION: &str = "SET NAMES utf8mb4, sql_mode = '', autocommit = 1, lock_wait_timeout = 20";

fn user(wanted: &DatabaseAndOwner) -> String {
    format!("{}@'%'", literal(&wanted.owner))
}

fn granted(database: &DatabaseAndOwner, state: &DatabaseState) -> String {
    privileges::database_pattern(&database.database, state.grants_literally)
}

fn inspect(DatabaseAndOwner { database, owner, .. }: &DatabaseAndOwner) -> Vec<String> {
    let user = format!("SELECT 1 FROM mysql.user WHERE User = {}", literal(owner));
    // MariaDB treats the versioned comment for MySQL 8 as an ordinary comment.
    let query = format!(
        "SELECT CONCAT(CONCAT(@@global.read_only) IN ('0', 'OFF'), \
         EXISTS (SELECT 1 FROM information_schema.schemata WHERE schema_name = {}), EXISTS ({user}), \
         EXISTS ({user} AND (Super_priv = 'Y' OR Create_user_priv = 'Y' OR Repl_slave_priv = 'Y')), \
         /*!80016 @@global.partial_revokes + */ 0)",
        literal(database)
    );
    vec![SESSION.to_owned(), query]
}

fn create(wanted: &DatabaseAndOwner, state: &DatabaseState) -> Vec<String> {
    let (user, password) = (user(wanted), literal(&wanted.password.0));
    let mut statements = vec![
        SESSION.to_owned(),
        format!("CREATE USER IF NOT EXISTS {user} IDENTIFIED BY {password}"),
    ];
    statements
        .extend(state.has_owner.then(|| format!("ALTER USER {user} IDENTIFIED BY {password}")));
    statements.push(format!(
        "CREATE DATABASE IF NOT EXISTS {} CHARACTER SET utf8mb4",
        identifier(&wanted.database)
    ));
    statements.push(format!("GRANT ALL ON {}.* TO {user}", granted(wanted, state)));
    statements
}

fn remove(wanted: &DatabaseAndOwner, state: &DatabaseState) -> Vec<String> {
    let (user, granted) = (user(wanted), granted(wanted, state));
    let mut statements = vec![
        SESSION.to_owned(),
        format!("DROP DATABASE IF EXISTS {}", identifier(&wanted.database)),
    ];
    let own = format!("User = {} AND Host = '%'", literal(&wanted.owner));
    let rights = ["db", "tables_priv", "procs_priv"]
        .map(|table| format!("EXISTS (SELECT 1 FROM mysql.{table} WHERE {own})"));
    let (has_rights, drop) = (rights.join(" OR "), literal(&format!("DROP USER {user}")));
    if state.has_owner {
        statements.extend([
            // A grant outlives its database, and revoking one that is not there is an error.
            format!("CREATE USER IF NOT EXISTS {user} ACCOUNT LOCK"),
            format!("GRANT SELECT ON {granted}.* TO {user}"),
            format!("REVOKE ALL ON {granted}.* FROM {user}"),
            // A user that still has privileges on something else is not dropped.
            format!("SET @last = IF({has_rights}, 'DO 0', {drop})"),
            "PREPARE last FROM @last".to_owned(),
            "EXECUTE last".to_owned(),
        ]);
    }
    statements
}

fn client(account: &Account) -> (&'static str, Vec<String>) {
    const SHELL: &str = r#"[ -z "$secret" ] || export MYSQL_PWD="$secret"; exec "$(command -v mariadb || echo mysql)" "$@" --batch --skip-column-names --binary-mode --default-character-set=utf8mb4 --connect-timeout=10"#;
    let login = account
        .file
        .map_or(format!("--user={}", account.user), |file| format!("--defaults-extra-file={file}"));
    let mut arguments = vec![login];
    arguments.extend(account.database.iter().map(|database| format!("--database={database}")));
    arguments.extend(account.loopback_arguments());
    (SHELL, arguments)
}

/// A session on the member's own server, and what it takes to open another.
struct Admin<'a> {
    connection: Connection,
    data: &'a Path,
    setup: &'a Setup,
}

#[async_trait(?Send)]
impl AdminConnection for Admin<'_> {
    async fn execute(&mut self, statement: &str) -> Result<String, Error> {
        let rows = self.connection.rows("reconcile a database", statement).await?;
        Ok(rows.first().and_then(|row| row.get_opt(0)?.ok()).unwrap_or_default())
    }

    async fn can_owner_log_in(
        &self,
        DatabaseAndOwner { database, owner, password }: &DatabaseAndOwner,
    ) -> Result<bool, Error> {
        // A user sees only its own grants. A database's name in a grant may be escaped.
        const OWNS: &str = "SELECT '1' FROM information_schema.schema_privileges WHERE privilege_type = 'DROP' \
            AND REPLACE(CAST(table_schema AS BINARY), CHAR(92), '') = CAST(DATABASE() AS BINARY)";
        let owner = Login { username: owner.clone(), password: password.clone() };
        let login = Connection::as_user(self.data, &owner, SESSION, self.setup).await;
        let mut own = match login {
            Err(Error::Denied(_) | Error::Statement { .. }) => return Ok(false),
            connection => Admin { connection: connection?, data: self.data, setup: self.setup },
        };
        let refusal = own
            .connection
            .error_code_of("open a database", &format!("USE {}", identifier(database)))
            .await?;
        Ok(refusal.is_none() && own.execute(OWNS).await? == "1")
    }
}

pub(crate) async fn manage_database(
    data: &Path,
    setup: &Setup,
    wanted: &DatabaseAndOwner,
    action: DatabaseAction,
) -> Result<DatabaseState, Error> {
    let connection = Connection::as_superuser(data, setup).await?;
    databases::manage_database(&SQL, Admin { connection, data, setup }, wanted, action).await
}
