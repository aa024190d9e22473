//! The store, as one SQLite file that several processes use at once.

mod database;
mod recovery;
mod rows;
mod watch;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use jiff::Timestamp;
use quorate_api::{
    ClusterStatus, DatabaseCluster, Event, Key, MemberRole, Metadata, Patch, Phase, Secret,
};
use quorate_operator::{Applied, Object, ResourceKind, Store, StoreError, Stored, WatchEvent};
use rusqlite::{Connection, OptionalExtension};
use serde_json::Value;

pub use self::database::{Database, Outcome};
use self::rows::{Row, SECRET, SecretRow};

const CLUSTER: &str = DatabaseCluster::KIND;

/// How many events of each cluster are kept.
const MAX_EVENTS: u32 = 1000;

#[derive(Clone)]
pub struct SqliteStore {
    pub database: Arc<Database>,
}

impl SqliteStore {
    pub fn bin_dir(&self) -> Result<Option<PathBuf>, StoreError> {
        self.database.read_now(|db| {
            let query = "SELECT value FROM settings WHERE name = 'bin-dir'";
            let bytes = db.query_row(query, [], |row| row.get(0)).optional()?;
            Ok(bytes.map(|bytes| OsString::from_vec(bytes).into()))
        })
    }

    pub async fn remember_bin_dir(&self, dir: PathBuf) -> Result<(), StoreError> {
        let bytes = dir.into_os_string().into_vec();
        let replace = "REPLACE INTO settings VALUES ('bin-dir', ?)";
        self.database.write(move |db| Ok(db.execute(replace, [bytes]).map(drop)?)).await
    }

    /// Removes from every status all that only a running operator can know.
    pub async fn reset_statuses(&self, phase: Phase, why: &'static str) -> Result<(), StoreError> {
        let reset = move |db: &Connection| {
            for cluster in rows::all::<DatabaseCluster>(db, CLUSTER)? {
                rows::swap(db, CLUSTER, &cluster.metadata, |cluster: &mut DatabaseCluster| {
                    cluster.status = Some(without_live_state(
                        cluster.status.take().unwrap_or_default(),
                        phase,
                        why,
                    ));
                })?;
            }
            Ok(())
        };
        self.database.write(reset).await
    }

    async fn named<R: Row>(&self, kind: &'static str, key: &Key) -> Result<Option<R>, StoreError> {
        let name = key.name.clone();
        self.database.read(move |db| rows::named(db, kind, &name)).await
    }

    /// Changes the resource with this UID. If it is gone, there is nothing to do.
    async fn change<R: Row>(
        &self,
        kind: &'static str,
        known: &Metadata,
        change: impl FnOnce(&Connection, R) -> Outcome<()> + Send + 'static,
    ) -> Result<(), StoreError> {
        let known = known.clone();
        let change = move |db: &Connection| match rows::current(db, kind, &known)? {
            Some(stored) => change(db, stored),
            None => Ok(()),
        };
        self.database.write(change).await
    }
}

fn without_live_state(mut status: ClusterStatus, phase: Phase, why: &str) -> ClusterStatus {
    for member in &mut status.members {
        (member.role, member.ready, member.pids) = (MemberRole::None, false, None);
    }
    let has_served = status.record.as_ref().is_some_and(|record| record.bootstrapped);
    ClusterStatus {
        phase: if has_served || phase == Phase::Stopped { phase } else { Phase::Creating },
        message: why.to_owned(),
        observed_generation: None,
        primary: None,
        successor: None,
        ready_members: 0,
        conditions: Vec::new(),
        ..status
    }
}

/// Puts a resource into its cluster's namespace, so that nobody has to name one on one machine.
fn adopt_cluster_namespace(db: &Connection, kind: &str, object: &mut Object) -> Outcome<()> {
    let Some(name) = object.cluster_name() else { return Ok(()) };
    let Some(cluster) = rows::named::<Object>(db, CLUSTER, name)? else { return Ok(()) };
    let given = &object.metadata.namespace;
    let home = cluster.metadata.namespace;
    if !given.is_empty() && *given != home {
        Err(StoreError::Refused(format!(
            "{kind} {} is in namespace {given}, but its cluster is in {home}; \
             leave metadata.namespace out",
            object.metadata.name
        )))?;
    }
    object.metadata.namespace = home;
    Ok(())
}

fn put_secret(db: &Connection, secret: SecretRow) -> Outcome<Applied> {
    rows::apply(db, SECRET, secret, |stored, applied| {
        stored.data = applied.data;
        Ok(())
    })
}

/// Names are unique across namespaces here, so a namespace plays no part in finding a resource.
/// No finalizers are stored: a resource has its kind's finalizer exactly while it needs one.
#[async_trait]
impl Store for SqliteStore {
    async fn get_object(
        &self,
        kind: ResourceKind,
        key: &Key,
    ) -> Result<Option<Object>, StoreError> {
        self.named(kind.name, key).await
    }

    async fn list_objects(
        &self,
        kind: ResourceKind,
        _namespace: Option<&str>,
    ) -> Result<Vec<Object>, StoreError> {
        self.database.read(move |db| rows::all(db, kind.name)).await
    }

    fn watch(&self) -> BoxStream<'static, WatchEvent> {
        watch::events(self.database.clone())
    }

    async fn apply_object(
        &self,
        kind: ResourceKind,
        object: Object,
    ) -> Result<Applied, StoreError> {
        let mut object = Object { status: Value::Null, ..object };
        let take_spec = move |stored: &mut Object, applied: Object| {
            if (kind.changes_spec)(&applied, stored)? {
                stored.spec = applied.spec;
            }
            Ok(())
        };
        let apply = move |db: &Connection| {
            adopt_cluster_namespace(db, kind.name, &mut object)?;
            rows::apply(db, kind.name, object, take_spec)
        };
        self.database.write(apply).await
    }

    async fn swap_object_status(
        &self,
        kind: ResourceKind,
        known: &Metadata,
        status: Value,
    ) -> Result<Object, StoreError> {
        let known = known.clone();
        let edit = |stored: &mut Object| stored.status = status;
        self.database.write(move |db| rows::swap(db, kind.name, &known, edit)).await
    }

    async fn delete_object(&self, kind: ResourceKind, known: &Metadata) -> Result<(), StoreError> {
        self.change(kind.name, known, move |db, mut stored: Object| {
            if !(kind.needs_finalizer)(&stored) {
                return rows::remove(db, kind.name, &stored.metadata.name);
            }
            if stored.metadata.deletion_timestamp.is_some() {
                return Ok(());
            }
            stored.metadata.deletion_timestamp = Some(Timestamp::now());
            rows::raise_generation(&mut stored.metadata);
            rows::save(db, kind.name, &mut stored)
        })
        .await
    }

    async fn set_object_finalizer(
        &self,
        kind: ResourceKind,
        known: &Metadata,
        present: bool,
    ) -> Result<Option<Object>, StoreError> {
        if !present && known.deletion_timestamp.is_some() {
            let remove = move |db: &Connection, stored: Object| {
                rows::remove(db, kind.name, &stored.metadata.name)
            };
            self.change(kind.name, known, remove).await?;
        }
        Ok(None)
    }

    async fn swap_cluster_spec(
        &self,
        cluster: &DatabaseCluster,
        patch: &Patch,
    ) -> Result<Object, StoreError> {
        let known = cluster.metadata.clone();
        let spec = cluster.spec.patched(patch);
        let spec = spec.map_err(|invalid| StoreError::Refused(invalid.to_string()))?;
        let edit = |stored: &mut DatabaseCluster| {
            stored.spec = spec;
            rows::raise_generation(&mut stored.metadata);
        };
        Ok(self.database.write(move |db| rows::swap(db, CLUSTER, &known, edit)).await?.to_object())
    }

    async fn release(&self, cluster: &DatabaseCluster) -> Result<(), StoreError> {
        self.change(CLUSTER, &cluster.metadata, |db, stored: Object| {
            let Metadata { name, uid, deletion_timestamp, .. } = &stored.metadata;
            if deletion_timestamp.is_none() {
                return Ok(());
            }
            for kind in ResourceKind::ALL.iter().filter(|kind| kind.deleted_with_cluster) {
                for object in rows::all::<Object>(db, kind.name)? {
                    if object.cluster_name() == Some(name) {
                        rows::remove(db, kind.name, &object.metadata.name)?;
                    }
                }
            }
            db.execute("DELETE FROM events WHERE cluster_uid = ?", [uid])?;
            rows::remove(db, CLUSTER, name)
        })
        .await
    }

    async fn secret(&self, key: &Key) -> Result<Option<Secret>, StoreError> {
        Ok(self.named::<SecretRow>(SECRET, key).await?.map(Secret::from))
    }

    async fn apply_secret(&self, secret: &Secret) -> Result<Applied, StoreError> {
        let row = SecretRow::from(secret);
        self.database.write_recoverably(move |db| put_secret(db, row)).await
    }

    async fn create_secret(&self, secret: &Secret) -> Result<(), StoreError> {
        let row = SecretRow::from(secret);
        let create = move |db: &Connection| {
            let name = &row.metadata().name;
            if rows::named::<SecretRow>(db, SECRET, name)?.is_some() {
                Err(rows::conflict(SECRET, name))?;
            }
            put_secret(db, row).map(drop)
        };
        self.database.write_recoverably(create).await
    }

    async fn swap_secret(&self, secret: &Secret) -> Result<(), StoreError> {
        let known = secret.metadata.clone();
        let row = SecretRow::from(secret);
        let edit = |stored: &mut SecretRow| *stored = row;
        self.database
            .write_recoverably(move |db| rows::swap(db, SECRET, &known, edit).map(drop))
            .await
    }

    async fn delete_secret(&self, secret: &Secret) -> Result<(), StoreError> {
        let known = secret.metadata.clone();
        let remove = move |db: &Connection| match rows::current::<SecretRow>(db, SECRET, &known)? {
            Some(_) => rows::remove(db, SECRET, &known.name),
            None => Ok(()),
        };
        self.database.write_recoverably(remove).await
    }

    async fn add_event(&self, cluster: &DatabaseCluster, event: &Event) -> Result<(), StoreError> {
        let event = event.clone();
        self.change(CLUSTER, &cluster.metadata, move |db, stored: Object| {
            let (uid, body) = (&stored.metadata.uid, serde_json::to_string(&event)?);
            db.execute("INSERT INTO events (cluster_uid, body) VALUES (?, ?)", [uid, &body])?;
            db.execute(
                "DELETE FROM events WHERE position IN (SELECT position FROM events
                 WHERE cluster_uid = ? ORDER BY position DESC LIMIT -1 OFFSET ?)",
                (uid, MAX_EVENTS),
            )?;
            Ok(())
        })
        .await
    }

    async fn events(&self, cluster: &DatabaseCluster) -> Result<Vec<Event>, StoreError> {
        let uid = cluster.metadata.uid.clone();
        let query = "SELECT body FROM events WHERE cluster_uid = ? ORDER BY position";
        self.database.read(move |db| rows::select(db, query, [uid])).await
    }
}
