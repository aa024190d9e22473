//! Checks a manifest against what is stored, before anything changes, and then stores it.

mod preview;
mod secrets;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use quorate_api::{
    DatabaseBackup, DatabaseCluster, DatabaseOperation, EngineProfile, Invalid, LogicalDatabase,
    Metadata, OperationSpec, Resource, Secret,
};
use quorate_engines::PROFILES;
use quorate_manifest::{Document, Manifest, Refusal};
use quorate_operator::{Applied, Store, StoreError};

pub use self::preview::changes;
use self::secrets::unusable;
use crate::error::Error;
use crate::{lookup, render, session, terminal};

/// The stored resources that a manifest is checked against.
#[derive(Default)]
pub struct Stored {
    /// Every cluster, or on Kubernetes those of the manifest's namespace.
    pub clusters: Vec<DatabaseCluster>,
    operations: Vec<DatabaseOperation>,
    backups: Vec<DatabaseBackup>,
    databases: Vec<LogicalDatabase>,
    secrets: Vec<Secret>,
}

impl Stored {
    /// Reads the stored resources that concern `manifest`. Without a store, there are none.
    pub async fn load(store: Option<&dyn Store>, manifest: &Manifest) -> Result<Self, Error> {
        let Some(store) = store else { return Ok(Self::default()) };
        let mut stored =
            Self { clusters: store.list::<DatabaseCluster>().await?, ..Self::default() };
        if let Some(namespace) = &manifest.namespace {
            stored.clusters.retain(|cluster| cluster.metadata.namespace == *namespace);
        }
        for document in &manifest.documents {
            match &document.resource {
                Resource::Cluster(cluster) => {
                    for key in [cluster.admin_secret(), cluster.agent_secret()] {
                        match store.secret(&key).await {
                            // This user may not read the Secret. Skipping it is safe, because the
                            // operator makes the same check.
                            Err(StoreError::Refused(_)) => {}
                            secret => stored.secrets.extend(secret?),
                        }
                    }
                }
                Resource::Operation(operation) => {
                    stored
                        .operations
                        .extend(store.get::<DatabaseOperation>(&operation.metadata.key()).await?);
                }
                Resource::Backup(backup) => {
                    stored
                        .backups
                        .extend(store.get::<DatabaseBackup>(&backup.metadata.key()).await?);
                }
                Resource::Database(database) => {
                    stored
                        .databases
                        .extend(store.get::<LogicalDatabase>(&database.metadata.key()).await?);
                }
                Resource::Secret(secret) => {
                    let key = secret.metadata.key();
                    let users =
                        stored.clusters.iter().filter(|cluster| cluster.admin_secret() == key);
                    let mut keys: Vec<_> = users.map(DatabaseCluster::agent_secret).collect();
                    keys.push(key);
                    for key in keys {
                        stored.secrets.extend(store.secret(&key).await?);
                    }
                }
            }
        }
        Ok(stored)
    }

    /// Every cluster as it will be once the manifest is applied.
    pub fn outcome(&self, manifest: &Manifest) -> Vec<DatabaseCluster> {
        let remaining =
            self.clusters.iter().filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
        let mut clusters: BTreeMap<_, _> =
            remaining.map(|cluster| (&cluster.metadata.name, cluster.clone())).collect();
        for (_, cluster) in manifest.clusters() {
            let status = self.cluster(&cluster.metadata).and_then(|stored| stored.status.clone());
            clusters.insert(&cluster.metadata.name, DatabaseCluster { status, ..cluster.clone() });
        }
        clusters.into_values().collect()
    }

    /// Refuses an operation or a backup that has already ended. Applying it again would run
    /// nothing, and report a result that may no longer be true.
    fn refuse_ended(&self, document: &Document) -> Result<(), Refusal> {
        let (kind, phase) = match &document.resource {
            Resource::Operation(operation) if !operation.spec.cancel => {
                ("operation", self.operation(&operation.metadata).map(DatabaseOperation::phase))
            }
            Resource::Backup(backup) if !backup.spec.cancel => {
                ("backup", self.backup(&backup.metadata).map(DatabaseBackup::phase))
            }
            _ => return Ok(()),
        };
        let Some(phase) = phase.filter(|phase| phase.is_final()) else { return Ok(()) };
        let problem = format!(
            "this {kind} ended earlier, as {phase:?}, and would do nothing now; give it a new name \
             to run it again, or leave it out"
        );
        Err(document.refuse(Invalid::new("metadata.name", problem)))
    }

    /// Refuses a manifest that the store would take but the operator could not carry out.
    pub fn admit(&self, manifest: &Manifest) -> Result<(), Refusal> {
        let outcome = self.outcome(manifest);
        let admit = |document: &Document| match &document.resource {
            Resource::Secret(secret) => self.admit_secret(document, secret, &outcome),
            Resource::Cluster(cluster) => {
                self.admit_cluster(cluster, manifest).map_err(|invalid| document.refuse(invalid))
            }
            Resource::Operation(operation) => self
                .admit_operation(operation, &outcome)
                .map_err(|invalid| document.refuse(invalid)),
            Resource::Database(database) => {
                self.admit_database(database, &outcome).map_err(|invalid| document.refuse(invalid))
            }
            Resource::Backup(backup) => {
                self.admit_backup(backup, &outcome).map_err(|invalid| document.refuse(invalid))
            }
        };
        let documents = manifest.documents.iter();
        Refusal::all(
            documents.map(|document| self.refuse_ended(document).and_then(|()| admit(document))),
        )
    }

    fn admit_cluster(&self, cluster: &DatabaseCluster, manifest: &Manifest) -> Result<(), Invalid> {
        let profile = cluster.validate(PROFILES)?;
        if let Some(stored) = self.cluster(&cluster.metadata) {
            if stored.metadata.deletion_timestamp.is_some() {
                let problem = "this cluster is being deleted; apply it again once it is gone";
                return Err(Invalid::new("metadata.name", problem));
            }
            same_namespace(&cluster.metadata, &stored.metadata)?;
            cluster.validate_change(&lookup::with_accepted_spec(stored), profile)?;
        }
        let name = cluster.admin_secret().name;
        let kept = self.secret(&name).filter(|_| manifest.secret(&name).is_none());
        match kept.and_then(|secret| self.administrator_problem(secret, cluster, profile)) {
            Some(reason) => {
                Err(Invalid::new("spec.adminSecretName", unusable(&name, cluster, &reason)))
            }
            None => Ok(()),
        }
    }

    fn admit_operation(
        &self,
        operation: &DatabaseOperation,
        outcome: &[DatabaseCluster],
    ) -> Result<(), Invalid> {
        if let Some(stored) = self.operation(&operation.metadata) {
            return operation.validate_change(stored);
        }
        admit_operation(
            operation,
            referenced_cluster(&operation.spec.cluster, &operation.metadata, outcome)?,
        )
        .map(drop)
    }

    fn admit_backup(
        &self,
        backup: &DatabaseBackup,
        outcome: &[DatabaseCluster],
    ) -> Result<(), Invalid> {
        match self.backup(&backup.metadata) {
            Some(stored) => backup.validate_change(stored),
            None => {
                let cluster = referenced_cluster(&backup.spec.cluster, &backup.metadata, outcome)?;
                admit_backup(backup, cluster, cluster.validate(PROFILES)?)
            }
        }
    }

    fn admit_database(
        &self,
        database: &LogicalDatabase,
        outcome: &[DatabaseCluster],
    ) -> Result<(), Invalid> {
        self.database(&database.metadata)
            .map_or(Ok(()), |stored| database.validate_change(stored))?;
        let cluster = referenced_cluster(&database.spec.cluster, &database.metadata, outcome)?;
        database.validate_for(cluster.validate(PROFILES)?).map(drop)
    }

    /// For a document that changes a stored cluster: that cluster, the cluster after the change,
    /// and the operation that makes the change, if it is one.
    pub fn change<'a>(
        &'a self,
        document: &'a Document,
    ) -> Option<(&'a DatabaseCluster, DatabaseCluster, Option<&'a OperationSpec>)> {
        match &document.resource {
            Resource::Cluster(new) => {
                let stored = self.cluster(&new.metadata)?;
                Some((
                    stored,
                    DatabaseCluster { status: stored.status.clone(), ..new.clone() },
                    None,
                ))
            }
            Resource::Operation(new) if self.operation(&new.metadata).is_none() => {
                let stored = self
                    .clusters
                    .iter()
                    .find(|cluster| cluster.metadata.name == new.spec.cluster)?;
                Some((stored, admit_operation(new, stored).ok()?, Some(&new.spec)))
            }
            _ => None,
        }
    }

    fn cluster(&self, wanted: &Metadata) -> Option<&DatabaseCluster> {
        self.clusters.iter().find(|cluster| cluster.metadata.name == wanted.name)
    }

    fn operation(&self, wanted: &Metadata) -> Option<&DatabaseOperation> {
        self.operations.iter().find(|operation| operation.metadata.name == wanted.name)
    }

    fn backup(&self, wanted: &Metadata) -> Option<&DatabaseBackup> {
        self.backups.iter().find(|backup| backup.metadata.name == wanted.name)
    }

    fn database(&self, wanted: &Metadata) -> Option<&LogicalDatabase> {
        self.databases.iter().find(|database| database.metadata.name == wanted.name)
    }

    fn secret(&self, name: &str) -> Option<&Secret> {
        self.secrets.iter().find(|secret| secret.metadata.name == name)
    }
}

/// The cluster that an operation, backup or database refers to, if the operator would act on it.
fn referenced_cluster<'a>(
    name: &str,
    request: &Metadata,
    outcome: &'a [DatabaseCluster],
) -> Result<&'a DatabaseCluster, Invalid> {
    let Some(cluster) = outcome.iter().find(|cluster| cluster.metadata.name == name) else {
        let problem = format!("there is no cluster {name:?}; apply it first");
        return Err(Invalid::new("spec.cluster", problem));
    };
    // A request for a paused cluster would run unexpectedly when the annotation is removed.
    if cluster.is_paused() {
        return Err(Invalid::new("spec.cluster", render::paused(cluster)));
    }
    if !request.namespace.is_empty() {
        same_namespace(request, &cluster.metadata)?;
    }
    Ok(cluster)
}

/// Refuses an operation that the operator would refuse, and returns the cluster as it would be
/// afterwards.
pub fn admit_operation(
    operation: &DatabaseOperation,
    cluster: &DatabaseCluster,
) -> Result<DatabaseCluster, Invalid> {
    for (field, member) in operation.spec.named_members() {
        lookup::member(cluster, member).map_err(|problem| Invalid::new(field, problem))?;
    }
    operation.validate()?;
    let cluster = lookup::with_accepted_spec(cluster);
    let Some((patch, next)) = operation.edit(&cluster, cluster.validate(PROFILES)?)? else {
        return Ok(cluster);
    };
    match cluster.metadata.refuse_patch(&patch).filter(|_| next.spec != cluster.spec) {
        Some(refusal) => Err(Invalid::new("spec.cluster", refusal)),
        None => Ok(next),
    }
}

/// Refuses a name that exists in another namespace. A state folder finds resources by name alone,
/// and would otherwise refuse it halfway through storing the manifest.
fn same_namespace(given: &Metadata, found: &Metadata) -> Result<(), Invalid> {
    let [asked, home] = [given, found].map(|metadata| match metadata.namespace.as_str() {
        "" => session::DEFAULT_NAMESPACE,
        named => named,
    });
    if asked == home {
        return Ok(());
    }
    let problem = format!(
        "{} is in namespace {home}, and on one machine names are unique across namespaces; \
         write {home}, or use another name",
        found.name
    );
    Err(Invalid::new("metadata.namespace", problem))
}

/// Stores an admitted manifest, and prints what happened to each resource.
pub async fn store(store: &dyn Store, manifest: &Manifest) -> Result<(), Error> {
    for document in &manifest.documents {
        let resumes = match &document.resource {
            Resource::Cluster(new) if !new.is_paused() => store
                .get::<DatabaseCluster>(&new.metadata.key())
                .await?
                .is_some_and(|old| old.is_paused()),
            _ => false,
        };
        let verb = match store.apply(&document.resource).await? {
            Applied::Created => "created",
            Applied::Configured => "configured",
            Applied::Unchanged => "unchanged",
        };
        terminal::announce(format!("{} {verb}", document.title()));
        if resumes {
            let title = document.title();
            let annotation = DatabaseCluster::RECONCILE_ANNOTATION;
            terminal::note(format!(
                "note: {title} was paused, and is resumed: the manifest does not set {annotation} to \"false\"."
            ));
        }
    }
    Ok(())
}

/// Refuses a backup that the cluster cannot take with its current spec.
pub fn admit_backup(
    backup: &DatabaseBackup,
    cluster: &DatabaseCluster,
    profile: &EngineProfile,
) -> Result<(), Invalid> {
    backup.destination(cluster, profile)?;
    backup.lacks_repository(cluster, profile).map_or(Ok(()), Err)
}
