//! Gives an application's role the objects that were loaded into its database.

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::Load;
use crate::dump::Error;

/// The objects that have an owner: each one's catalog, OID, owner, and its kind for `ALTER`.
const OWNED: &str = "SELECT tableoid AS catalog, oid, relowner AS owner, 'TABLE' AS kind \
    FROM pg_catalog.pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'S', 'f') \
    UNION ALL SELECT tableoid, oid, proowner, 'ROUTINE' FROM pg_catalog.pg_proc \
    UNION ALL SELECT tableoid, oid, typowner, 'TYPE' FROM pg_catalog.pg_type \
    UNION ALL SELECT tableoid, oid, nspowner, 'SCHEMA' FROM pg_catalog.pg_namespace \
    UNION ALL SELECT tableoid, oid, collowner, 'COLLATION' FROM pg_catalog.pg_collation \
    UNION ALL SELECT tableoid, oid, stxowner, 'STATISTICS' FROM pg_catalog.pg_statistic_ext";

/// An extension's objects stay its own, and an array type or a column's sequence follows its table.
const FOLLOWS_ANOTHER: &str = "EXISTS (SELECT FROM pg_catalog.pg_depend \
    WHERE classid = catalog AND objid = owned.oid AND objsubid = 0 \
    AND (deptype IN ('e', 'i') OR deptype = 'a' AND refobjsubid > 0 AND kind = 'TABLE'))";

impl Load<'_> {
    /// The highest OID in the current database. Whatever the load makes has a higher one.
    pub(super) async fn last_object(&self) -> Result<String, Error> {
        let query = format!("SELECT max(oid::int8) FROM ({OWNED}) owned");
        Ok(self.loader.connection.values(&query).await?.pop().unwrap_or_else(|| "0".to_owned()))
    }

    /// If an application's role owns the current database, gives it each object after that OID whose
    /// owner is a superuser or cannot connect. Otherwise the application could not use them.
    pub(super) async fn transfer_ownership(&mut self, last_object: &str) -> Result<(), Error> {
        let Some(owner) = self.application_owner().await? else { return Ok(()) };
        let is_outsider = "owner IN (SELECT oid FROM pg_catalog.pg_roles WHERE rolsuper OR rolcanlogin \
            AND NOT pg_catalog.has_database_privilege(oid, pg_catalog.current_database(), 'CONNECT'))";
        let ending = escape_literal(&format!(" OWNER TO {}", escape_identifier(&owner)));
        let query = format!(
            "SELECT 'ALTER ' || kind || ' ' || (pg_catalog.pg_identify_object(catalog, oid, 0)).identity \
             || {ending} FROM ({OWNED}) owned \
             WHERE oid::int8 > {last_object} AND {is_outsider} AND NOT {FOLLOWS_ANOTHER} \
             UNION ALL SELECT 'ALTER LARGE OBJECT ' || oid || {ending} \
             FROM (SELECT oid, lomowner AS owner FROM pg_catalog.pg_largeobject_metadata) large \
             WHERE {is_outsider}"
        );
        let connection = &self.loader.connection;
        connection.run("RESET SESSION AUTHORIZATION").await?;
        let statements = connection.values(&query).await?;
        // Each statement takes a lock, and one transaction has room for only so many.
        for some in statements.chunks(100) {
            connection.run(&some.join(";\n")).await?;
        }
        if !statements.is_empty() {
            self.report.note("The loaded objects now belong to the database's owner", owner);
        }
        Ok(())
    }
}
