//! The grants that MySQL and MariaDB share, and the quoting of accounts and databases in them.

use super::connection::{Connection, column, identifier, literal};
use crate::Error;

/// The privileges that change a table. The administrator has them on every database but `mysql`.
pub(crate) const WRITES: &str = "INSERT, UPDATE, DELETE, DROP, ALTER, INDEX";

/// The global privileges that MySQL and MariaDB both have, and that the administrator keeps.
pub(crate) const EVERYDAY: &str = "SELECT, CREATE, PROCESS, FILE, REFERENCES, SHOW DATABASES, \
    CREATE TEMPORARY TABLES, LOCK TABLES, EXECUTE, REPLICATION SLAVE, REPLICATION CLIENT, \
    CREATE VIEW, SHOW VIEW, CREATE ROUTINE, ALTER ROUTINE, CREATE USER, EVENT, TRIGGER, \
    CREATE TABLESPACE";

/// Grants an account every database but `mysql`. The server uses only the most specific of an
/// account's database grants, so the second grant overrides the first for `mysql`.
pub(crate) fn on_databases(account: &str) -> [String; 2] {
    [
        format!("GRANT ALL ON `%`.* TO {account} WITH GRANT OPTION"),
        format!("GRANT SELECT ON mysql.* TO {account}"),
    ]
}

/// Lets an account change the given system tables.
pub(crate) fn on_tables(account: &str, tables: &[&str]) -> Vec<String> {
    let grant = |table| format!("GRANT INSERT, UPDATE, DELETE, DROP ON mysql.{table} TO {account}");
    tables.iter().map(grant).collect()
}

/// The accounts that could change the system tables through a pattern, such as a grant on `%`,
/// each with the statement that keeps it from doing so.
pub(crate) async fn pattern_grants_on_mysql(
    connection: &mut Connection,
) -> Result<Vec<(String, String)>, Error> {
    const QUERY: &str = "SELECT CONVERT(User USING utf8mb4) AS user, \
        CONVERT(Host USING utf8mb4) AS host, MAX(Select_priv = 'Y') AS can_read \
        FROM mysql.db AS pattern WHERE 'mysql' LIKE Db AND Db <> 'mysql' \
        AND 'Y' IN (Insert_priv, Update_priv, Delete_priv, Drop_priv, Alter_priv, Index_priv) \
        AND NOT EXISTS (SELECT 1 FROM mysql.db \
        WHERE User = pattern.User AND Host = pattern.Host AND Db = 'mysql') \
        AND EXISTS (SELECT 1 FROM mysql.user WHERE User = pattern.User AND Host = pattern.Host) \
        /*!80016 AND NOT @@partial_revokes */ GROUP BY User, Host";
    let rows = connection.run("read the grants", QUERY).await?;
    let guard = |row| {
        let account = account(&column::<String>(row, "user")?, &column::<String>(row, "host")?);
        // A grant must name some privilege, and SHOW VIEW gives nothing in `mysql`.
        let kept = if column(row, "can_read")? { "SELECT" } else { "SHOW VIEW" };
        let statement = format!("GRANT {kept} ON mysql.* TO {account}");
        Ok((account, statement))
    };
    rows.iter().map(guard).collect()
}

/// Quotes a database's name for a grant. Unless the server reads grants literally, `_` and `%` are
/// wildcards, so a grant on `a_b` would also cover `axb`.
pub(crate) fn database_pattern(database: &str, grants_literally: bool) -> String {
    if grants_literally {
        identifier(database)
    } else {
        identifier(&database.replace('_', "\\_").replace('%', "\\%"))
    }
}

/// Quotes an account's name. A MariaDB role has no host.
pub(crate) fn account(user: &str, host: &str) -> String {
    if host.is_empty() { literal(user) } else { format!("{}@{}", literal(user), literal(host)) }
}
