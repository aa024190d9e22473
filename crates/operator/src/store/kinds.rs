//! The kinds of resource, and all that a store needs to know about each.

use quorate_api::{
    BackupSpec, BackupStatus, ClusterSpec, ClusterStatus, DatabaseBackup, DatabaseCluster,
    DatabaseOperation, LogicalDatabase, LogicalSpec, LogicalStatus, Metadata, OperationSpec,
    OperationStatus, Record,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::object::Object;

/// The finalizer that keeps a deleted cluster until its members are gone.
pub const CLUSTER_FINALIZER: &str = "quorate.dev/members";

/// A kind of resource that a store can hold.
pub trait Stored: Clone + Send + Sync + 'static {
    /// The value of `kind` in a manifest.
    const KIND_NAME: &str;
    /// What messages call several resources of this kind.
    const PLURAL: &str;
    /// The finalizer with which a deletion waits for the operator, if it ever does.
    const FINALIZER: Option<&str> = None;
    /// Whether resources of this kind are deleted with their cluster. Left behind, an unfinished
    /// one would act on the next cluster of that name.
    const DELETED_WITH_CLUSTER: bool = false;

    /// What the user writes.
    type Spec: Serialize + DeserializeOwned + PartialEq;
    /// What the operator writes.
    type Status: Serialize + Sync;

    /// Borrows the metadata, the spec and the status.
    fn parts(&self) -> (&Metadata, &Self::Spec, Option<&Self::Status>);

    /// Types a stored object. `None` means that this release must leave the object alone.
    fn read(object: &Object) -> Option<Self>;

    /// Checks that this spec may replace the stored one. The error follows the resource's name in
    /// a message. On Kubernetes the CRD's validation rules check the same.
    fn check_change(&self, _stored: &Self) -> Result<(), &'static str> {
        Ok(())
    }

    /// Whether the deletion of this resource has to wait for the operator.
    fn needs_finalizer(&self) -> bool {
        Self::FINALIZER.is_some()
    }

    /// The resource's name and bookkeeping.
    fn metadata(&self) -> &Metadata {
        self.parts().0
    }

    /// The resource in the form that a store holds.
    fn to_object(&self) -> Object {
        let (metadata, spec, status) = self.parts();
        Object { metadata: metadata.clone(), spec: json!(spec), status: json!(status) }
    }
}

/// An implementation of [`Stored`] as a value, for stores, which handle every kind alike.
#[derive(Clone, Copy, Debug)]
pub struct ResourceKind {
    /// See [`Stored::KIND_NAME`].
    pub name: &'static str,
    /// See [`Stored::PLURAL`].
    pub plural: &'static str,
    /// See [`Stored::FINALIZER`].
    pub finalizer: Option<&'static str>,
    /// See [`Stored::DELETED_WITH_CLUSTER`].
    pub deleted_with_cluster: bool,
    /// Says whether `applied` has another spec than `stored`, or why the change is not allowed.
    pub changes_spec: fn(applied: &Object, stored: &Object) -> Result<bool, &'static str>,
    /// See [`Stored::needs_finalizer`].
    pub needs_finalizer: fn(&Object) -> bool,
}

impl ResourceKind {
    /// Every kind. Clusters come first, so that a watch can list them before what belongs to them.
    pub const ALL: &[Self] = &[
        Self::of::<DatabaseCluster>(),
        Self::of::<DatabaseOperation>(),
        Self::of::<DatabaseBackup>(),
        Self::of::<LogicalDatabase>(),
    ];

    /// The kind of `R`.
    pub const fn of<R: Stored>() -> Self {
        Self {
            name: R::KIND_NAME,
            plural: R::PLURAL,
            finalizer: R::FINALIZER,
            deleted_with_cluster: R::DELETED_WITH_CLUSTER,
            changes_spec: changes_spec::<R>,
            needs_finalizer: needs_finalizer::<R>,
        }
    }

    /// Whether this is the kind of `R`.
    pub fn is<R: Stored>(self) -> bool {
        self.name == R::KIND_NAME
    }
}

/// Compares typed specs, because two spellings in JSON can mean the same.
fn changes_spec<R: Stored>(applied: &Object, stored: &Object) -> Result<bool, &'static str> {
    let (Some(applied), Some(stored)) = (read_whole::<R>(applied), read_whole::<R>(stored)) else {
        return Err("was written by a later release; upgrade quorate");
    };
    applied.check_change(&stored)?;
    Ok(applied.parts().1 != stored.parts().1)
}

/// An unreadable resource is kept for a release that can read it, if its kind is ever kept.
fn needs_finalizer<R: Stored>(object: &Object) -> bool {
    read_whole::<R>(object).map_or(R::FINALIZER.is_some(), |resource| resource.needs_finalizer())
}

/// Types an object, unless its spec would be only a placeholder.
fn read_whole<R: Stored>(object: &Object) -> Option<R> {
    object.read_spec::<R::Spec>().ok().and_then(|_| R::read(object))
}

impl Stored for DatabaseCluster {
    const KIND_NAME: &str = Self::KIND;
    const PLURAL: &str = "clusters";
    const FINALIZER: Option<&str> = Some(CLUSTER_FINALIZER);

    type Spec = ClusterSpec;
    type Status = ClusterStatus;

    fn parts(&self) -> (&Metadata, &Self::Spec, Option<&Self::Status>) {
        (&self.metadata, &self.spec, self.status.as_ref())
    }

    /// A cluster is skipped only if a later release wrote its record in a newer format. Anything
    /// else that is unreadable must not cost it its failover.
    fn read(object: &Object) -> Option<Self> {
        let has_newer_record =
            object.status["record"]["format"].as_u64() > Some(Record::FORMAT.into());
        let status = match object.read_status() {
            Ok(status) => status,
            Err(_) if has_newer_record => {
                tracing::error!(
                    cluster = object.metadata.name,
                    "the cluster's record was written by a later release; upgrade quorate"
                );
                return None;
            }
            Err(_) => readable_fields(&object.status),
        };
        let (spec, unreadable) = match object.read_spec() {
            Ok(spec) => (spec, None),
            Err(invalid) => {
                let engine = object.spec["engine"].as_str().unwrap_or_default();
                (ClusterSpec::of_engine(engine), Some(invalid))
            }
        };
        Some(Self { metadata: object.metadata.clone(), spec, status, unreadable })
    }
}

/// Keeps the fields of a status that this release can read. A later release may have added to any
/// of them, such as the accepted spec. A status without its record counts as wiped, and the record
/// is then rebuilt from the agents.
fn readable_fields(status: &Value) -> Option<ClusterStatus> {
    let mut fields = status.as_object()?.clone();
    fields.retain(|name, value| ClusterStatus::deserialize(json!({name: value})).is_ok());
    ClusterStatus::deserialize(fields).ok().filter(|status| status.record.is_some())
}

impl Stored for DatabaseOperation {
    const KIND_NAME: &str = Self::KIND;
    const PLURAL: &str = "operations";
    const DELETED_WITH_CLUSTER: bool = true;

    type Spec = OperationSpec;
    type Status = OperationStatus;

    fn parts(&self) -> (&Metadata, &Self::Spec, Option<&Self::Status>) {
        (&self.metadata, &self.spec, self.status.as_ref())
    }

    fn read(object: &Object) -> Option<Self> {
        let placeholder = |cluster| OperationSpec { cluster, ..OperationSpec::default() };
        let (spec, unreadable) = object.spec_or_placeholder(placeholder)?;
        let status = object.status_or_skip()?;
        Some(Self { metadata: object.metadata.clone(), spec, status, unreadable })
    }

    fn check_change(&self, stored: &Self) -> Result<(), &'static str> {
        let refusal =
            "exists, and only its spec.cancel may change; give the new operation another name";
        self.validate_change(stored).map_err(|_| refusal)
    }
}

impl Stored for DatabaseBackup {
    const KIND_NAME: &str = Self::KIND;
    const PLURAL: &str = "backups";
    const DELETED_WITH_CLUSTER: bool = true;

    type Spec = BackupSpec;
    type Status = BackupStatus;

    fn parts(&self) -> (&Metadata, &Self::Spec, Option<&Self::Status>) {
        (&self.metadata, &self.spec, self.status.as_ref())
    }

    fn read(object: &Object) -> Option<Self> {
        let placeholder = |cluster| BackupSpec { cluster, ..BackupSpec::default() };
        let (spec, unreadable) = object.spec_or_placeholder(placeholder)?;
        let status = object.status_or_skip()?;
        Some(Self { metadata: object.metadata.clone(), spec, status, unreadable })
    }

    fn check_change(&self, stored: &Self) -> Result<(), &'static str> {
        let refusal =
            "exists, and only its spec.cancel may change; give the new backup another name";
        self.validate_change(stored).map_err(|_| refusal)
    }
}

impl Stored for LogicalDatabase {
    const KIND_NAME: &str = Self::KIND;
    const PLURAL: &str = "logical databases";
    const FINALIZER: Option<&str> = Some("quorate.dev/database");

    type Spec = LogicalSpec;
    type Status = LogicalStatus;

    fn parts(&self) -> (&Metadata, &Self::Spec, Option<&Self::Status>) {
        (&self.metadata, &self.spec, self.status.as_ref())
    }

    fn read(object: &Object) -> Option<Self> {
        let placeholder = |cluster| LogicalSpec { cluster, ..LogicalSpec::default() };
        let (spec, unreadable) = object.spec_or_placeholder(placeholder)?;
        let status = object.status_or_skip()?;
        Some(Self { metadata: object.metadata.clone(), spec, status, unreadable })
    }

    fn check_change(&self, stored: &Self) -> Result<(), &'static str> {
        self.validate_change(stored).map_err(|_| "exists, and its names cannot change")
    }

    fn needs_finalizer(&self) -> bool {
        self.deletes_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(spec: Value, status: Value) -> Object {
        Object { metadata: Metadata::default(), spec, status }
    }

    #[test]
    fn what_a_later_release_adds_to_a_status_does_not_cost_the_record() {
        let record = json!({
            "format": 1, "epoch": 7, "revision": 9, "stage": {"serving": {"step": null}},
            "seats": {}, "reigns": [], "quorum": {"acks": 1, "synchronous": true}, "formed": true,
        });
        let read = |record: Value| {
            let status = json!({
                "phase": "Dozing", "version": "8.4", "record": record,
                "acceptedSpec": {"engine": "mysql", "novelty": true},
            });
            let cluster = DatabaseCluster::read(&object(json!({"engine": "mysql"}), status));
            cluster.map(|cluster| cluster.status)
        };
        let kept = read(record).flatten().unwrap();
        assert_eq!((kept.record.unwrap().epoch, kept.version.as_deref()), (7, Some("8.4")));
        assert_eq!(read(json!({"format": 1})), Some(None));
        assert_eq!(read(json!({"format": 2})), None);
    }

    #[test]
    fn an_object_with_an_unreadable_status_is_skipped_and_not_taken_for_new() {
        let are_read = |status: Value| {
            let object = object(json!({"cluster": "shop"}), status);
            [
                DatabaseOperation::read(&object).is_some(),
                DatabaseBackup::read(&object).is_some(),
                LogicalDatabase::read(&object).is_some(),
            ]
        };
        assert_eq!(are_read(json!({"phase": "Archived", "claimed": "partly"})), [false; 3]);
        assert_eq!(are_read(Value::Null), [true; 3]);
    }

    #[test]
    fn a_spec_that_cannot_be_read_is_neither_replaced_nor_dropped() {
        let kind = ResourceKind::of::<LogicalDatabase>();
        let plain = object(json!({"cluster": "shop"}), Value::Null);
        let later = object(json!({"cluster": "shop", "deletionPolicy": "Archive"}), Value::Null);
        assert_eq!((kind.changes_spec)(&plain, &plain), Ok(false));
        assert!((kind.changes_spec)(&plain, &later).is_err());
        assert!(!(kind.needs_finalizer)(&plain));
        assert!((kind.needs_finalizer)(&later));
    }
}
