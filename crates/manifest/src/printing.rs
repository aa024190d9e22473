//! Writes a document as YAML that both kubectl and Quorate read back as the same resource.

use std::collections::BTreeMap;

use quorate_api::{API_VERSION, Metadata, Resource};
use serde::Serialize;
use serde_saphyr::ser::Error;

use crate::fields;
use crate::kinds::{CORE_VERSION, identify};
use crate::yaml::Node;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Printed<'a, T> {
    api_version: &'a str,
    kind: &'a str,
    metadata: &'a Metadata,
    #[serde(flatten)]
    body: T,
}

#[derive(Serialize)]
struct Specified<S> {
    spec: S,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SecretBody {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    string_data: Option<BTreeMap<String, String>>,
}

/// Writes a resource as one YAML document. A Secret's values come from `written`, the document that
/// it was read from, so that they keep their encoding.
pub fn to_yaml(resource: &Resource, written: &Node) -> Result<String, Error> {
    match resource {
        Resource::Cluster(cluster) => print_spec(resource, &cluster.spec),
        Resource::Operation(operation) => print_spec(resource, &operation.spec),
        Resource::Backup(backup) => print_spec(resource, &backup.spec),
        Resource::Database(database) => print_spec(resource, &database.spec),
        Resource::Secret(_) => print(resource, CORE_VERSION, secret_body(written)),
    }
}

fn secret_body(written: &Node) -> SecretBody {
    // These fields have been read once already, so only an empty one fails here.
    let values = |key| fields::read(written.get(key)?).ok();
    let kind = written.get("type").and_then(|node| fields::read(node).ok());
    SecretBody { kind, data: values("data"), string_data: values("stringData") }
}

fn print_spec(resource: &Resource, spec: impl Serialize) -> Result<String, Error> {
    print(resource, API_VERSION, Specified { spec })
}

fn print(resource: &Resource, api_version: &str, body: impl Serialize) -> Result<String, Error> {
    let (kind, metadata) = identify(resource);
    // Unlike a block scalar, a quoted string shows every space and line ending.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(&Printed { api_version, kind, metadata, body }, options)
}
