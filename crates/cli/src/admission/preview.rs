//! How a manifest differs from what is stored, field by field.

use std::collections::{BTreeMap, BTreeSet};

use quorate_api::{
    DatabaseBackup, DatabaseCluster, DatabaseOperation, LogicalDatabase, Metadata, Resource, Secret,
};
use quorate_manifest::{Document, Manifest};
use serde_json::{Value, json};

use super::Stored;
use crate::error::Error;

impl Stored {
    /// Fails if another change has replaced one of the manifest's specs. Ready then describes that
    /// other spec, so it must not be reported as this manifest's success.
    pub fn confirm(&self, manifest: &Manifest) -> Result<(), Error> {
        for (document, cluster) in manifest.clusters() {
            // The manifest's own operations may have changed the spec.
            let is_edited = manifest.documents.iter().any(|other| {
            matches!(&other.resource, Resource::Operation(operation) if operation.spec.cluster == cluster.metadata.name)
            });
            if !is_edited
                && self.cluster(&cluster.metadata).is_none_or(|now| now.spec != cluster.spec)
            {
                return Err(Error::Failed(format!(
                    "another change to {} replaced this one. If this manifest is applied again:\n{}",
                    cluster.metadata.name,
                    self.preview(document),
                )));
            }
        }
        Ok(())
    }

    /// What applying the document would do, field by field.
    pub fn preview(&self, document: &Document) -> String {
        let (before, after) = match &document.resource {
            Resource::Cluster(new) => {
                let fields =
                    |cluster: &DatabaseCluster| fields(&cluster.metadata, json!(cluster.spec));
                (self.cluster(&new.metadata).map(fields), fields(new))
            }
            Resource::Operation(new) => {
                let fields = |operation: &DatabaseOperation| {
                    fields(&operation.metadata, json!(operation.spec))
                };
                (self.operation(&new.metadata).map(fields), fields(new))
            }
            Resource::Backup(new) => {
                let fields = |backup: &DatabaseBackup| fields(&backup.metadata, json!(backup.spec));
                (self.backup(&new.metadata).map(fields), fields(new))
            }
            Resource::Database(new) => {
                let fields =
                    |database: &LogicalDatabase| fields(&database.metadata, json!(database.spec));
                (self.database(&new.metadata).map(fields), fields(new))
            }
            Resource::Secret(new) => {
                let stored = self.secret(&new.metadata.name);
                let fields = |secret: &Secret| {
                    let mut fields = fields(&secret.metadata, Value::Null);
                    for key in secret.data.keys() {
                        let is_kept =
                            stored.is_none_or(|old| old.expose(key) == secret.expose(key));
                        let shown = if is_kept { "(hidden)" } else { "(new, hidden)" };
                        fields.insert(format!("data.{key}"), shown.into());
                    }
                    fields
                };
                (stored.map(fields), fields(new))
            }
        };
        let verb = match &before {
            None => "would be created",
            Some(before) if *before == after => "is unchanged",
            Some(_) => "would be changed",
        };
        let changes = differences(&before.unwrap_or_default(), &after);
        [vec![format!("{} {verb}", document.title())], changes].concat().join("\n")
    }
}

/// How two specs differ, a field on each line.
pub fn changes(old: &DatabaseCluster, new: &DatabaseCluster) -> Vec<String> {
    let fields = |cluster: &DatabaseCluster| fields(&Metadata::default(), json!(cluster.spec));
    differences(&fields(old), &fields(new))
}

fn differences(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Vec<String> {
    let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let lines = paths.into_iter().filter_map(|path| match (before.get(path), after.get(path)) {
        (Some(old), Some(new)) if old != new => Some(format!("  ~ {path}: {old} -> {new}")),
        (Some(old), None) => Some(format!("  - {path}: {old}")),
        (None, Some(new)) => Some(format!("  + {path}: {new}")),
        _ => None,
    });
    lines.collect()
}

/// The spec, labels and annotations as a flat map from each field's path to its value.
fn fields(metadata: &Metadata, spec: Value) -> BTreeMap<String, String> {
    let mut fields = BTreeMap::new();
    let mut open = vec![("spec".to_owned(), spec)];
    for (section, entries) in [("labels", &metadata.labels), ("annotations", &metadata.annotations)]
    {
        open.extend(
            entries.iter().map(|(key, value)| (format!("metadata.{section}.{key}"), json!(value))),
        );
    }
    while let Some((path, value)) = open.pop() {
        match value {
            Value::Null => {}
            Value::Object(entries) if !entries.is_empty() => {
                open.extend(
                    entries.into_iter().map(|(key, value)| (format!("{path}.{key}"), value)),
                );
            }
            value => drop(fields.insert(path, value.to_string())),
        }
    }
    fields
}
