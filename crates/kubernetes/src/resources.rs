//! Quorate's resources, to and from the objects that the API server holds.
//!
//! They are read as plain JSON first, so that one malformed object cannot fail a list or a watch.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1 as core;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta};
use kube::{Api, Client};
use quorate_api::{
    API_VERSION, BackupSpec, ClusterSpec, ClusterStatus, DatabaseBackup, DatabaseCluster,
    DatabaseOperation, Invalid, LogicalDatabase, LogicalSpec, Metadata, OperationSpec, Record,
    Secret,
};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) fn kind(name: &str) -> ApiResource {
    let (group, version) = API_VERSION.split_once('/').unwrap_or_default();
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, name))
}

/// The resources of one kind, in one namespace or in all.
pub(crate) fn api(client: &Client, name: &str, namespace: Option<&str>) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind(name)),
        None => Api::all_with(client.clone(), &kind(name)),
    }
}

pub(crate) fn metadata(object: &ObjectMeta) -> Metadata {
    serde_json::to_value(object).and_then(serde_json::from_value).unwrap_or_default()
}

/// What a user or the operator sets.
pub(crate) fn object_meta(metadata: &Metadata) -> ObjectMeta {
    ObjectMeta {
        name: Some(metadata.name.clone()),
        namespace: Some(metadata.namespace.clone()),
        labels: Some(metadata.labels.clone()),
        annotations: Some(metadata.annotations.clone()),
        ..ObjectMeta::default()
    }
}

fn part<T: DeserializeOwned>(object: &DynamicObject, name: &str) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(&object.data[name]).map_err(|error| {
        let field = format!("{name}.{}", error.path());
        Invalid::new(field.trim_end_matches('.'), error.into_inner().to_string())
    })
}

/// A cluster, unless a later release wrote its record in a form that this one cannot read.
pub(crate) fn cluster(object: &DynamicObject) -> Option<DatabaseCluster> {
    let status = match part::<Option<ClusterStatus>>(object, "status") {
        Ok(status) => status,
        Err(_)
            if object.data["status"]["record"]["format"].as_u64() > Some(Record::FORMAT.into()) =>
        {
            tracing::error!(
                cluster = object.metadata.name,
                "its record is of a later release; upgrade quorate"
            );
            return None;
        }
        Err(_) => readable_part(&object.data["status"]),
    };
    let (spec, unreadable) = match part(object, "spec") {
        Ok(spec) => (spec, None),
        Err(invalid) => {
            let engine = object.data["spec"]["engine"].as_str().unwrap_or_default();
            (ClusterSpec::of_engine(engine), Some(invalid))
        }
    };
    let managed = crate::gitops::managed(&object.metadata);
    let metadata = Metadata { managed, ..metadata(&object.metadata) };
    Some(DatabaseCluster { metadata, spec, status, unreadable })
}

/// A later release may have added to any field, such as the accepted spec. Without its record a
/// status is the same as a wiped one, and the record is rebuilt from the agents.
fn readable_part(status: &Value) -> Option<ClusterStatus> {
    let mut fields = status.as_object()?.clone();
    fields.retain(|name, value| ClusterStatus::deserialize(json!({name: value})).is_ok());
    ClusterStatus::deserialize(fields).ok().filter(|status| status.record.is_some())
}

/// The spec of what belongs to a cluster. One that cannot be read still names its cluster, so that
/// it can be failed by name.
fn spec_for_cluster<S: DeserializeOwned>(
    object: &DynamicObject,
    bare: fn(String) -> S,
) -> Option<(S, Option<Invalid>)> {
    Some(match part(object, "spec") {
        Ok(spec) => (spec, None),
        Err(invalid) => (bare(object.data["spec"]["cluster"].as_str()?.to_owned()), Some(invalid)),
    })
}

/// The status, if there is one. An object whose status cannot be read is skipped: without a status it
/// would count as new, and a finished operation would run again.
fn status_of<S: DeserializeOwned>(object: &DynamicObject) -> Option<Option<S>> {
    let skip = |invalid: &Invalid| {
        let name = &object.metadata.name;
        tracing::error!(
            name,
            "skipping a resource that a later release may have written: {invalid}"
        );
    };
    part(object, "status").inspect_err(skip).ok()
}

pub(crate) fn operation(object: &DynamicObject) -> Option<DatabaseOperation> {
    let bare = |cluster| OperationSpec { cluster, ..OperationSpec::default() };
    let (spec, unreadable) = spec_for_cluster(object, bare)?;
    let status = status_of(object)?;
    Some(DatabaseOperation { metadata: metadata(&object.metadata), spec, status, unreadable })
}

pub(crate) fn backup(object: &DynamicObject) -> Option<DatabaseBackup> {
    let bare = |cluster| BackupSpec { cluster, ..BackupSpec::default() };
    let (spec, unreadable) = spec_for_cluster(object, bare)?;
    let status = status_of(object)?;
    Some(DatabaseBackup { metadata: metadata(&object.metadata), spec, status, unreadable })
}

pub(crate) fn database(object: &DynamicObject) -> Option<LogicalDatabase> {
    let bare = |cluster| LogicalSpec { cluster, ..LogicalSpec::default() };
    let (spec, unreadable) = spec_for_cluster(object, bare)?;
    let status = status_of(object)?;
    Some(LogicalDatabase { metadata: metadata(&object.metadata), spec, status, unreadable })
}

pub(crate) fn with_spec(name: &str, metadata: &Metadata, spec: Value) -> DynamicObject {
    let object = DynamicObject::new(&metadata.name, &kind(name));
    DynamicObject {
        metadata: object_meta(metadata),
        data: serde_json::json!({ "spec": spec }),
        ..object
    }
}

/// Values that are not text are left out: none of ours, and no password, is binary.
pub(crate) fn secret(object: core::Secret) -> Secret {
    let text = |(key, ByteString(bytes))| Some((key, String::from_utf8(bytes).ok()?.into()));
    let data = object.data.into_iter().flatten().filter_map(text).collect();
    Secret { metadata: metadata(&object.metadata), data }
}

pub(crate) fn secret_object(secret: &Secret) -> core::Secret {
    let data = secret
        .data
        .iter()
        .map(|(key, value)| (key.clone(), ByteString(value.expose_secret().into())));
    core::Secret {
        metadata: object_meta(&secret.metadata),
        data: Some(data.collect()),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            let object = json!({"metadata": {}, "spec": {"engine": "mysql"}, "status": status});
            cluster(&serde_json::from_value(object).unwrap()).map(|cluster| cluster.status)
        };
        let kept = read(record).flatten().unwrap();
        assert_eq!((kept.record.unwrap().epoch, kept.version.as_deref()), (7, Some("8.4")));
        assert_eq!(read(json!({"format": 1})), Some(None));
        assert_eq!(read(json!({"format": 2})), None);
    }

    #[test]
    fn an_object_with_an_unreadable_status_is_skipped_and_not_taken_for_new() {
        let are_read = |status: Value| {
            let object = json!({"metadata": {}, "spec": {"cluster": "shop"}, "status": status});
            let object = serde_json::from_value(object).unwrap();
            [operation(&object).is_some(), backup(&object).is_some(), database(&object).is_some()]
        };
        assert_eq!(are_read(json!({"phase": "Archived", "claimed": "partly"})), [false; 3]);
        assert_eq!(are_read(Value::Null), [true; 3]);
    }
}
