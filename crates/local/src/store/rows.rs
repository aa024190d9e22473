//! Resources as rows, with the bookkeeping that Kubernetes gives them.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use quorate_api::{DatabaseCluster, Metadata, Secret};
use quorate_operator::{Applied, Object, StoreError};
use rusqlite::{Connection, Params};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::database::Outcome;

/// The value of the `kind` column for Secrets.
pub const SECRET: &str = "Secret";

/// The JSON in the `body` column.
pub trait Row: Clone + PartialEq + Serialize + DeserializeOwned + Send + 'static {
    fn metadata(&self) -> &Metadata;

    fn metadata_mut(&mut self) -> &mut Metadata;
}

impl Row for Object {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut Metadata {
        &mut self.metadata
    }
}

impl Row for DatabaseCluster {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut Metadata {
        &mut self.metadata
    }
}

/// A Secret in the clear, as only the store sees it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SecretRow {
    metadata: Metadata,
    pub data: BTreeMap<String, String>,
}

impl From<&Secret> for SecretRow {
    fn from(secret: &Secret) -> Self {
        let data =
            secret.data.iter().map(|(key, value)| (key.clone(), value.expose_secret().into()));
        Self { metadata: secret.metadata.clone(), data: data.collect() }
    }
}

impl From<SecretRow> for Secret {
    fn from(row: SecretRow) -> Self {
        let data = row.data.into_iter().map(|(key, value)| (key, value.into()));
        Self { metadata: row.metadata, data: data.collect() }
    }
}

impl Row for SecretRow {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut Metadata {
        &mut self.metadata
    }
}

/// Runs a query whose one column is JSON.
pub fn select<T: DeserializeOwned>(
    db: &Connection,
    query: &str,
    values: impl Params,
) -> Outcome<Vec<T>> {
    let mut statement = db.prepare_cached(query)?;
    let bodies = statement.query_map(values, |row| row.get::<_, String>(0))?;
    bodies.map(|body| Ok(serde_json::from_str(&body?)?)).collect()
}

/// Every resource of a kind, by name.
pub fn all<R: Row>(db: &Connection, kind: &str) -> Outcome<Vec<R>> {
    select(db, "SELECT body FROM resources WHERE kind = ? ORDER BY name", [kind])
}

pub fn named<R: Row>(db: &Connection, kind: &str, name: &str) -> Outcome<Option<R>> {
    Ok(select(db, "SELECT body FROM resources WHERE kind = ? AND name = ?", [kind, name])?.pop())
}

/// The resource as it is now, unless it is gone or another has taken its name.
pub fn current<R: Row>(db: &Connection, kind: &str, known: &Metadata) -> Outcome<Option<R>> {
    Ok(named::<R>(db, kind, &known.name)?.filter(|stored| stored.metadata().uid == known.uid))
}

/// Writes a resource under a new resource version.
pub fn save<R: Row>(db: &Connection, kind: &str, row: &mut R) -> Outcome<()> {
    let next = "UPDATE last_version SET version = version + 1 RETURNING version";
    let version: i64 = db.prepare_cached(next)?.query_row([], |found| found.get(0))?;
    row.metadata_mut().resource_version = version.to_string();
    let upsert = "INSERT INTO resources (kind, name, version, body) VALUES (?1, ?2, ?3, ?4)
                  ON CONFLICT DO UPDATE SET version = ?3, body = ?4";
    let body = serde_json::to_string(row)?;
    db.prepare_cached(upsert)?.execute((kind, &row.metadata().name, version, body))?;
    Ok(())
}

pub fn remove(db: &Connection, kind: &str, name: &str) -> Outcome<()> {
    db.execute("DELETE FROM resources WHERE kind = ? AND name = ?", [kind, name])?;
    Ok(())
}

/// Creates a resource, or replaces its spec, labels and annotations.
/// `take_spec` copies the spec of its second argument into its first, or says why it may not.
pub fn apply<R: Row>(
    db: &Connection,
    kind: &str,
    mut applied: R,
    take_spec: impl FnOnce(&mut R, R) -> Result<(), &'static str>,
) -> Outcome<Applied> {
    let given = applied.metadata().clone();
    let namespace = if given.namespace.is_empty() { "default" } else { &given.namespace };
    let Some(stored) = named::<R>(db, kind, &given.name)? else {
        *applied.metadata_mut() = Metadata {
            namespace: namespace.to_owned(),
            uid: uuid::Uuid::new_v4().to_string(),
            generation: Some(1),
            creation_timestamp: Some(creation_time::<R>(db, kind)?),
            deletion_timestamp: None,
            ..given
        };
        save(db, kind, &mut applied)?;
        return Ok(Applied::Created);
    };

    let refuse = |why: &str| StoreError::Refused(format!("{kind} {} {why}", given.name));
    let home = &stored.metadata().namespace;
    if home != namespace {
        Err(refuse(&format!(
            "exists in namespace {home}, and on one machine names are unique across namespaces; \
             choose another name, or set metadata.namespace to {home}"
        )))?;
    }
    if stored.metadata().deletion_timestamp.is_some() {
        Err(refuse("is being deleted; apply it again once it is gone"))?;
    }
    let mut changed = stored.clone();
    take_spec(&mut changed, applied).map_err(refuse)?;
    if changed != stored {
        raise_generation(changed.metadata_mut());
    }
    changed.metadata_mut().labels = given.labels;
    changed.metadata_mut().annotations = given.annotations;
    if changed == stored {
        return Ok(Applied::Unchanged);
    }
    save(db, kind, &mut changed)?;
    Ok(Applied::Configured)
}

/// Edits a resource if it is still as `known` says. An edit that changes nothing writes nothing.
pub fn swap<R: Row>(
    db: &Connection,
    kind: &str,
    known: &Metadata,
    edit: impl FnOnce(&mut R),
) -> Outcome<R> {
    let stored = current::<R>(db, kind, known)?
        .filter(|stored| stored.metadata().resource_version == known.resource_version)
        .ok_or_else(|| conflict(kind, &known.name))?;
    let mut edited = stored.clone();
    edit(&mut edited);
    if edited != stored {
        save(db, kind, &mut edited)?;
    }
    Ok(edited)
}

pub fn conflict(kind: &str, name: &str) -> StoreError {
    StoreError::Conflict(format!("{kind} {name}"))
}

pub fn raise_generation(metadata: &mut Metadata) {
    metadata.generation = metadata.generation.map(|generation| generation + 1);
}

/// A creation time that is later than every earlier one of the kind, even if the clock was set
/// back. Operations run in the order of these times.
fn creation_time<R: Row>(db: &Connection, kind: &str) -> Outcome<Timestamp> {
    let newest = "SELECT body FROM resources WHERE kind = ? ORDER BY position DESC LIMIT 1";
    let newest = select::<R>(db, newest, [kind])?.pop();
    let after = newest.and_then(|row| {
        row.metadata().creation_timestamp?.checked_add(SignedDuration::from_nanos(1)).ok()
    });
    Ok(Timestamp::now().max(after.unwrap_or(Timestamp::MIN)))
}
