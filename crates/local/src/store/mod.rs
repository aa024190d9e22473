//! The store, as one SQLite file that several processes use at once.

mod database;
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
    ClusterStatus, DatabaseBackup, DatabaseCluster, DatabaseOperation, Event, Key, LogicalDatabase,
    MemberRole, Patch, Phase, Resource, Secret,
};
use quorate_operator::{Applied, Store, StoreError, Update};
use rusqlite::{Connection, OptionalExtension};

pub use self::database::{Database, Outcome};
use self::rows::{Row, SecretRow};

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

    /// Takes from every status all that only a running operator can know.
    pub async fn reset_statuses(&self, phase: Phase, why: &'static str) -> Result<(), StoreError> {
        let reset = move |db: &Connection| {
            for cluster in rows::all::<DatabaseCluster>(db)? {
                rows::swap(db, &cluster.metadata, |cluster: &mut DatabaseCluster| {
                    cluster.status =
                        Some(idle(cluster.status.take().unwrap_or_default(), phase, why));
                })?;
            }
            Ok(())
        };
        self.database.write(reset).await
    }

    async fn named<R: Row>(&self, key: &Key) -> Result<Option<R>, StoreError> {
        let name = key.name.clone();
        self.database.read(move |db| rows::named(db, &name)).await
    }

    /// Changes the resource with this UID. If it is gone, there is nothing to do.
    async fn change<R: Row>(
        &self,
        known: &quorate_api::Metadata,
        change: impl FnOnce(&Connection, R) -> Outcome<()> + Send + 'static,
    ) -> Result<(), StoreError> {
        let known = known.clone();
        let change = move |db: &Connection| match rows::current(db, &known)? {
            Some(stored) => change(db, stored),
            None => Ok(()),
        };
        self.database.write(change).await
    }
}

fn idle(mut status: ClusterStatus, phase: Phase, why: &str) -> ClusterStatus {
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

/// What belongs to a cluster lives in its cluster's namespace, which nobody has to name on one machine.
fn apply_beside<R: Row>(db: &Connection, cluster: &str, mut row: R) -> Outcome<Applied> {
    if let Some(cluster) = rows::named::<DatabaseCluster>(db, cluster)? {
        let (given, home) = (&row.metadata().namespace, cluster.metadata.namespace);
        if !given.is_empty() && *given != home {
            Err(StoreError::Refused(format!(
                "{} {} is in namespace {given}, but its cluster is in {home}; \
                 leave metadata.namespace out",
                R::KIND,
                row.metadata().name
            )))?;
        }
        row.metadata_mut().namespace = home;
    }
    rows::apply(db, row)
}

#[async_trait]
impl Store for SqliteStore {
    async fn clusters(&self) -> Result<Vec<DatabaseCluster>, StoreError> {
        self.database.read(rows::all).await
    }

    async fn cluster(&self, key: &Key) -> Result<Option<DatabaseCluster>, StoreError> {
        self.named(key).await
    }

    async fn operation(&self, key: &Key) -> Result<Option<DatabaseOperation>, StoreError> {
        self.named(key).await
    }

    async fn operations(&self, cluster: &Key) -> Result<Vec<DatabaseOperation>, StoreError> {
        let mut all = self.database.read(rows::all::<DatabaseOperation>).await?;
        all.retain(|operation| operation.spec.cluster == cluster.name);
        Ok(all)
    }

    async fn backup(&self, key: &Key) -> Result<Option<DatabaseBackup>, StoreError> {
        self.named(key).await
    }

    fn watch(&self) -> BoxStream<'static, Update> {
        watch::updates(self.database.clone())
    }

    async fn apply(&self, resource: &Resource) -> Result<Applied, StoreError> {
        let resource = resource.clone();
        let apply = move |db: &Connection| match resource {
            Resource::Cluster(cluster) => {
                rows::apply(db, DatabaseCluster { status: None, ..cluster })
            }
            Resource::Operation(it) => {
                apply_beside(db, &it.spec.cluster.clone(), DatabaseOperation { status: None, ..it })
            }
            Resource::Backup(it) => {
                apply_beside(db, &it.spec.cluster.clone(), DatabaseBackup { status: None, ..it })
            }
            Resource::Database(it) => {
                apply_beside(db, &it.spec.cluster.clone(), LogicalDatabase { status: None, ..it })
            }
            Resource::Secret(secret) => rows::apply(db, SecretRow::from(&secret)),
        };
        self.database.write(apply).await
    }

    async fn delete(&self, cluster: &DatabaseCluster) -> Result<(), StoreError> {
        self.change(&cluster.metadata, |db, mut stored: DatabaseCluster| {
            if stored.metadata.deletion_timestamp.is_some() {
                return Ok(());
            }
            stored.metadata.deletion_timestamp = Some(Timestamp::now());
            rows::raise_generation(&mut stored.metadata);
            rows::save(db, &mut stored)
        })
        .await
    }

    async fn release(&self, cluster: &DatabaseCluster) -> Result<(), StoreError> {
        self.change(&cluster.metadata, |db, stored: DatabaseCluster| {
            if stored.metadata.deletion_timestamp.is_none() {
                return Ok(());
            }
            for operation in rows::all::<DatabaseOperation>(db)? {
                if operation.spec.cluster == stored.metadata.name {
                    rows::remove(db, &operation)?;
                }
            }
            for backup in rows::all::<DatabaseBackup>(db)? {
                if backup.spec.cluster == stored.metadata.name {
                    rows::remove(db, &backup)?;
                }
            }
            db.execute("DELETE FROM events WHERE cluster_uid = ?", [&stored.metadata.uid])?;
            rows::remove(db, &stored)
        })
        .await
    }

    async fn swap_status(&self, cluster: &DatabaseCluster) -> Result<DatabaseCluster, StoreError> {
        let DatabaseCluster { metadata, status, .. } = cluster.clone();
        let edit = |stored: &mut DatabaseCluster| stored.status = status;
        self.database.write(move |db| rows::swap(db, &metadata, edit)).await
    }

    async fn swap_spec(
        &self,
        cluster: &DatabaseCluster,
        patch: &Patch,
    ) -> Result<DatabaseCluster, StoreError> {
        let metadata = cluster.metadata.clone();
        let spec = cluster.spec.patched(patch).map_err(|it| StoreError::Refused(it.to_string()))?;
        let edit = |stored: &mut DatabaseCluster| {
            stored.spec = spec;
            rows::raise_generation(&mut stored.metadata);
        };
        self.database.write(move |db| rows::swap(db, &metadata, edit)).await
    }

    async fn swap_operation_status(
        &self,
        operation: &DatabaseOperation,
    ) -> Result<DatabaseOperation, StoreError> {
        let DatabaseOperation { metadata, status, .. } = operation.clone();
        let edit = |stored: &mut DatabaseOperation| stored.status = status;
        self.database.write(move |db| rows::swap(db, &metadata, edit)).await
    }

    async fn swap_backup_status(
        &self,
        backup: &DatabaseBackup,
    ) -> Result<DatabaseBackup, StoreError> {
        let DatabaseBackup { metadata, status, .. } = backup.clone();
        let edit = |stored: &mut DatabaseBackup| stored.status = status;
        self.database.write(move |db| rows::swap(db, &metadata, edit)).await
    }

    async fn delete_backup(&self, backup: &DatabaseBackup) -> Result<(), StoreError> {
        self.change(&backup.metadata, |db, stored: DatabaseBackup| rows::remove(db, &stored)).await
    }

    async fn database(&self, key: &Key) -> Result<Option<LogicalDatabase>, StoreError> {
        self.named(key).await
    }

    async fn databases(&self, cluster: &Key) -> Result<Vec<LogicalDatabase>, StoreError> {
        let mut all = self.database.read(rows::all::<LogicalDatabase>).await?;
        all.retain(|database| database.spec.cluster == cluster.name);
        Ok(all)
    }

    async fn swap_database_status(
        &self,
        database: &LogicalDatabase,
    ) -> Result<LogicalDatabase, StoreError> {
        let LogicalDatabase { metadata, status, .. } = database.clone();
        let edit = |stored: &mut LogicalDatabase| stored.status = status;
        self.database.write(move |db| rows::swap(db, &metadata, edit)).await
    }

    async fn delete_database(&self, database: &LogicalDatabase) -> Result<(), StoreError> {
        self.change(&database.metadata, |db, mut stored: LogicalDatabase| {
            stored.metadata.deletion_timestamp.get_or_insert_with(Timestamp::now);
            rows::raise_generation(&mut stored.metadata);
            if stored.deletes_data() {
                rows::save(db, &mut stored)
            } else {
                rows::remove(db, &stored)
            }
        })
        .await
    }

    /// Here its policy alone holds it.
    async fn hold_database(
        &self,
        database: &LogicalDatabase,
        held: bool,
    ) -> Result<LogicalDatabase, StoreError> {
        if !held && database.metadata.deletion_timestamp.is_some() {
            self.change(&database.metadata, |db, stored: LogicalDatabase| {
                rows::remove(db, &stored)
            })
            .await?;
        }
        Ok(database.clone())
    }

    async fn secret(&self, key: &Key) -> Result<Option<Secret>, StoreError> {
        Ok(self.named::<SecretRow>(key).await?.map(Secret::from))
    }

    async fn create_secret(&self, secret: &Secret) -> Result<(), StoreError> {
        let row = SecretRow::from(secret);
        let create = move |db: &Connection| {
            let name = &row.metadata().name;
            if rows::named::<SecretRow>(db, name)?.is_some() {
                Err(rows::conflict::<SecretRow>(name))?;
            }
            rows::apply(db, row).map(drop)
        };
        self.database.write(create).await
    }

    async fn swap_secret(&self, secret: &Secret) -> Result<(), StoreError> {
        let (metadata, row) = (secret.metadata.clone(), SecretRow::from(secret));
        let edit = |stored: &mut SecretRow| *stored = row;
        self.database.write(move |db| rows::swap(db, &metadata, edit).map(drop)).await
    }

    async fn delete_secret(&self, secret: &Secret) -> Result<(), StoreError> {
        self.change(&secret.metadata, |db, stored: SecretRow| rows::remove(db, &stored)).await
    }

    async fn add_event(&self, cluster: &DatabaseCluster, event: &Event) -> Result<(), StoreError> {
        let event = event.clone();
        self.change(&cluster.metadata, move |db, stored: DatabaseCluster| {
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
