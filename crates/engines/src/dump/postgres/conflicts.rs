//! Works out what a dump would replace in a database that is not empty.

use std::collections::BTreeSet;

use super::connection::Connection;
use super::statement::Action;
use crate::dump::{Error, some_of};

/// Tables, views, sequences, routines and types, except those that belong to another object.
const FROM_OBJECTS: &str = "FROM ( \
      SELECT tableoid, oid, relnamespace, relname FROM pg_catalog.pg_class \
        WHERE relkind IN ('r', 'p', 'f', 'v', 'm', 'S') \
      UNION ALL SELECT tableoid, oid, pronamespace, proname FROM pg_catalog.pg_proc \
      UNION ALL SELECT tableoid, oid, typnamespace, typname FROM pg_catalog.pg_type \
    ) AS candidate (class, id, schema, name) JOIN pg_catalog.pg_namespace n ON n.oid = schema \
    WHERE id >= 16384 AND nspname !~ '^(pg_|quorate_)' AND NOT EXISTS ( \
      SELECT FROM pg_catalog.pg_depend WHERE (classid, objid, objsubid) = (class, id, 0) \
        AND deptype IN ('e', 'i'))";

pub(super) async fn existing_objects(connection: &Connection) -> Result<BTreeSet<String>, Error> {
    let query = format!("SELECT nspname || '.' || name {FROM_OBJECTS}");
    Ok(connection.values(&query).await?.into_iter().collect())
}

/// Drops all existing objects, in one transaction. The schemas, the extensions and the
/// database's own grants stay.
pub(super) async fn drop_all(connection: &Connection) -> Result<(), Error> {
    // An object that an earlier drop has cascaded to no longer has an identity.
    let block = format!(
        "DO $$ DECLARE item record; found_item record; BEGIN \
         FOR item IN SELECT class, id {FROM_OBJECTS} LOOP \
           SELECT * INTO found_item FROM pg_catalog.pg_identify_object(item.class, item.id, 0); \
           CONTINUE WHEN found_item.identity IS NULL; \
           EXECUTE format('DROP %s %s CASCADE', found_item.type, found_item.identity); \
         END LOOP; END $$"
    );
    connection.run(&block).await.map(drop)
}

/// What the statements for one database make and destroy.
#[derive(Default)]
pub(super) struct Effects {
    created: BTreeSet<String>,
    destroyed: BTreeSet<String>,
}

/// What has to happen to the objects that are in a database already.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Replacement {
    /// The objects that are lost.
    pub objects: BTreeSet<String>,
    /// Whether the loader has to drop them first, because the dump does not.
    pub needs_dropping: bool,
}

impl Effects {
    pub fn add(&mut self, action: Action) {
        match action {
            Action::Create { name, .. } => drop(self.created.insert(name)),
            Action::Destroy(names) => self.destroyed.extend(names),
            _ => {}
        }
    }

    /// A dump without `--clean` can replace a database's objects only if it makes all of them
    /// again. Dropping just some could take with them others that depend on them.
    pub fn replacement(
        &self,
        database: &str,
        existing: &BTreeSet<String>,
    ) -> Result<Replacement, Error> {
        let destroyed = destroyed(&self.destroyed, existing);
        let in_the_way = &(&self.created & existing) - &destroyed;
        if in_the_way.is_empty() {
            return Ok(Replacement { objects: destroyed, needs_dropping: false });
        }
        let others = existing - &self.created;
        if !others.is_empty() {
            return Err(Error::Input(format!(
                "the database {database} already has {}, and also {}, which the dump lacks. \
                 Load into another database with --database, or dump again with --clean",
                some_of(in_the_way),
                some_of(others)
            )));
        }
        Ok(Replacement { objects: existing.clone(), needs_dropping: true })
    }
}

/// Those of the `existing` objects that `names` covers. A name such as `sales.*` covers a schema.
pub(super) fn destroyed<'a>(
    names: impl IntoIterator<Item = &'a String>,
    existing: &BTreeSet<String>,
) -> BTreeSet<String> {
    let mut destroyed = BTreeSet::new();
    for name in names {
        match name.strip_suffix('*') {
            Some(schema) => {
                destroyed.extend(existing.iter().filter(|other| other.starts_with(schema)))
            }
            None => destroyed.extend(existing.get(name)),
        }
    }
    destroyed.into_iter().cloned().collect()
}
