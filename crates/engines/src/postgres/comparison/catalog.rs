//! The SQL that hashes definitions and rows on PostgreSQL.

use quorate_protocol::comparison::{Object, Rows};

use crate::Error;
use crate::comparison::{Catalog, LIST, SCAN, add_part};
use crate::postgres::DATABASE;
use crate::postgres::connection::{Connection, literal};
use crate::postgres::rows::{column, flag, only, optional};

const DEFINITIONS: &str = include_str!("definitions.sql");

/// Lists the objects in a database. Objects that belong to the whole server are listed with
/// [`DATABASE`].
pub(super) async fn read(session: &Connection, database: &str) -> Result<Catalog, Error> {
    let mut catalog = Catalog::new();
    for row in session.run(LIST, DEFINITIONS).await? {
        let is_shared = flag(&row, "is_shared");
        if is_shared && database != DATABASE {
            continue;
        }
        let database = if is_shared { String::new() } else { database.to_owned() };
        let object = Object { database, name: column(&row, "name")?, kind: column(&row, "kind")? };
        add_part(&mut catalog, object, column(&row, "hash")?, flag(&row, "has_rows"));
    }
    Ok(catalog)
}

/// Counts and hashes the rows of a table from [`read`], whose name the server has quoted.
pub(super) async fn checksum(session: &Connection, table: &Object) -> Result<Rows, Error> {
    let (name, oid) = (&table.name, format!("{}::regclass", literal(&table.name)));
    // Long values are hashed by themselves, because a row's text is limited to 1 GB. No other
    // column is cast, since its type's owner could have that cast run a function as the superuser.
    let values = format!(
        "SELECT string_agg(format(CASE atttypid WHEN 'bytea'::regtype THEN 'sha256(t.%I)' \
         WHEN 'text'::regtype THEN 'hashtextextended(t.%I COLLATE \"C\", 0)' ELSE 't.%I' END, \
         attname), ', ' ORDER BY attnum) AS list FROM pg_attribute \
         WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v'"
    );
    // TRUNCATE and a rewrite give the table a new file, whose rows an older snapshot cannot see.
    let is_intact = format!(
        "SELECT FROM pg_class WHERE oid = {oid} AND relkind IN ('r', 'm') \
         AND relfilenode IN (0, pg_relation_filenode(oid))"
    );
    // Preparing a query locks the table without running anything, and LOCK TABLE would refuse a
    // materialized view. With the lock, the table cannot change after the check.
    let lock = format!("DEALLOCATE ALL; PREPARE locked AS SELECT FROM ONLY {name}");
    session.run(SCAN, &lock).await?;
    let [intact, values] = session.query_each(SCAN, [&is_intact, &values]).await?;
    if intact.is_empty() {
        let message = "it was rewritten during the comparison".to_owned();
        return Err(Error::Statement { step: SCAN, message });
    }
    let values: String = optional(&only(values)?, "list").unwrap_or_default();
    let query = format!(
        "SELECT count(*), coalesce(sum(hashtextextended(ROW({values})::text COLLATE \"C\", 0)), 0) \
         AS hash FROM ONLY {name} AS t"
    );
    let summary = session.row(SCAN, &query).await?;
    let checksum = column::<i128>(&summary, "hash")? as u64;
    Ok(Rows { count: column(&summary, "count")?, checksum })
}
