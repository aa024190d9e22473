//! The kinds of document that a manifest may hold.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use quorate_api::{
    API_VERSION, ClusterSpec, DatabaseBackup, DatabaseCluster, DatabaseOperation, Invalid,
    LogicalDatabase, Metadata, Resource, Secret, secret_keys, suggest,
};
use quorate_engines::PROFILES;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::fields::{read, verbatim};
use crate::foreign::Trail;
use crate::yaml::{Node, Value};
use crate::{Namespaces, kubeblocks, solr};

const SECRET: &str = "Secret";
const LIST: &str = "List";
pub const CORE_VERSION: &str = "v1";

/// The annotation in which kubectl keeps a copy of what it applied.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// What a store adds to metadata. It is skipped, so that printed resources can be applied again.
pub const SET_BY_STORE: [&str; 9] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "finalizers",
    "managedFields",
    "selfLink",
];

/// What one document stands for.
#[expect(clippy::large_enum_variant, reason = "one exists at a time")]
pub enum Content {
    Resource(Resource, Trail),
    List(Vec<Node>),
    /// What it becomes depends on its SolrCloud, which may come later.
    SolrBackup,
}

#[derive(Deserialize)]
struct Specified<S> {
    metadata: Naming,
    spec: S,
    #[serde(rename = "status")]
    _status: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SecretFields {
    metadata: Naming,
    #[serde(default)]
    data: BTreeMap<String, SecretString>,
    #[serde(default)]
    string_data: BTreeMap<String, SecretString>,
    #[serde(rename = "type")]
    _type: Option<String>,
}

#[derive(Deserialize)]
struct ListFields {
    #[serde(rename = "items")]
    _items: Option<IgnoredAny>,
    #[serde(rename = "metadata")]
    _metadata: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    api_version: String,
    kind: String,
}

/// The part of metadata that users write.
#[derive(Deserialize)]
pub struct Naming {
    pub name: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

impl Naming {
    /// The metadata, in the namespace that the resource gets.
    pub fn placed(self, Namespaces { flag, usual }: Namespaces<'_>) -> Result<Metadata, Invalid> {
        let Self { name, namespace, labels, annotations } = self;
        let namespace = match flag {
            _ if namespace.is_empty() => flag.or(usual).unwrap_or_default().to_owned(),
            Some(flag) if flag != namespace => {
                let problem = format!("is {namespace:?}, but -n says {flag:?}; drop one of them");
                return Err(Invalid::new("metadata.namespace", problem));
            }
            _ => namespace,
        };
        Ok(Metadata { name, namespace, labels, annotations, ..Metadata::default() })
    }
}

/// A resource's kind and metadata.
pub fn identify(resource: &Resource) -> (&'static str, &Metadata) {
    match resource {
        Resource::Cluster(cluster) => (DatabaseCluster::KIND, &cluster.metadata),
        Resource::Operation(operation) => (DatabaseOperation::KIND, &operation.metadata),
        Resource::Backup(backup) => (DatabaseBackup::KIND, &backup.metadata),
        Resource::Database(database) => (LogicalDatabase::KIND, &database.metadata),
        Resource::Secret(secret) => (SECRET, &secret.metadata),
    }
}

/// Reads and validates one document.
pub fn decode(document: &Node, namespace: Namespaces<'_>) -> Result<Content, Invalid> {
    let (header, mut body) = split(document)?;
    let Header { api_version, kind } = read(&header)?;
    let converted = match () {
        () if kubeblocks::owns(&api_version) => Some(kubeblocks::convert(document, namespace)?),
        () if !solr::owns(&api_version) => None,
        () if kind == solr::BACKUP => return Ok(Content::SolrBackup),
        () => Some(solr::convert_cloud(document, namespace)?),
    };
    if let Some((resource, trail)) = converted {
        validate(&resource).map_err(|invalid| trail.trace(invalid))?;
        return Ok(Content::Resource(resource, trail));
    }
    let version = match kind.as_str() {
        DatabaseCluster::KIND
        | DatabaseOperation::KIND
        | DatabaseBackup::KIND
        | LogicalDatabase::KIND => API_VERSION,
        SECRET | LIST => CORE_VERSION,
        solr::CLOUD | solr::BACKUP => solr::API_VERSION,
        _ => {
            let fix = suggest(
                &kind,
                &[
                    DatabaseCluster::KIND,
                    DatabaseOperation::KIND,
                    DatabaseBackup::KIND,
                    LogicalDatabase::KIND,
                    SECRET,
                    LIST,
                ],
            );
            return Err(Invalid::new("kind", format!("unknown kind {kind:?}; {fix}")));
        }
    };
    if api_version != version {
        let problem = format!("{api_version:?} is not known for a {kind}; write {version}");
        return Err(Invalid::new("apiVersion", problem));
    }
    let resource = match kind.as_str() {
        DatabaseCluster::KIND => {
            let own = take_pod_template(&mut body, "spec.podTemplate")?;
            let ensembles = take_pod_template(&mut body, "spec.solr.zookeeper.podTemplate")?;
            let Specified { metadata, spec, .. } = read(&body)?;
            let mut spec = ClusterSpec { pod_template: own, ..spec };
            if let Some(ensemble) = spec.solr.as_mut().and_then(|solr| solr.zookeeper.as_mut()) {
                ensemble.pod_template = ensembles;
            }
            let metadata = metadata.placed(namespace)?;
            Resource::Cluster(DatabaseCluster { metadata, spec, status: None, unreadable: None })
        }
        DatabaseOperation::KIND => {
            let Specified { metadata, spec, .. } = read(&body)?;
            let metadata = metadata.placed(namespace)?;
            Resource::Operation(DatabaseOperation {
                metadata,
                spec,
                status: None,
                unreadable: None,
            })
        }
        DatabaseBackup::KIND => {
            let Specified { metadata, spec, .. } = read(&body)?;
            Resource::Backup(DatabaseBackup::new(metadata.placed(namespace)?, spec))
        }
        LogicalDatabase::KIND => {
            let Specified { metadata, spec, .. } = read(&body)?;
            Resource::Database(LogicalDatabase::new(metadata.placed(namespace)?, spec))
        }
        SECRET => Resource::Secret(secret(&body, namespace)?),
        _ => return items(&body).map(Content::List),
    };
    validate(&resource)?;
    Ok(Content::Resource(resource, Trail::default()))
}

fn validate(resource: &Resource) -> Result<(), Invalid> {
    match resource {
        Resource::Cluster(cluster) => cluster.validate(PROFILES).map(drop),
        Resource::Operation(operation) => operation.validate(),
        Resource::Backup(backup) => backup.validate(),
        Resource::Database(database) => database.validate(),
        Resource::Secret(secret) => secret.validate(),
    }
}

/// Parts `apiVersion` and `kind` from the rest, and drops what a store set.
fn split(document: &Node) -> Result<(Node, Node), Invalid> {
    if !matches!(document.value, Value::Map(_)) {
        let problem = "this is not a resource; write a mapping with apiVersion, kind and metadata";
        return Err(Invalid::new("", problem));
    }
    let is_header =
        |key: &str| ["apiVersion", "kind"].iter().any(|known| known.eq_ignore_ascii_case(key));
    let (header, mut body): (Vec<_>, Vec<_>) =
        document.entries().iter().cloned().partition(|(key, _)| is_header(key));
    for (key, node) in &mut body {
        if let ("metadata", Value::Map(entries)) = (key.as_str(), &mut node.value) {
            entries.retain(|(field, _)| !SET_BY_STORE.contains(&field.as_str()));
        }
    }
    let node = |entries| Node { line: document.line, value: Value::Map(entries) };
    Ok((node(header), node(body)))
}

/// It has no types here to guide the reading, so it is passed on as it was written.
fn take_pod_template(
    body: &mut Node,
    field: &str,
) -> Result<Option<serde_json::Map<String, serde_json::Value>>, Invalid> {
    let Some(node) = field.split('.').try_fold(body, Node::get_mut) else { return Ok(None) };
    let written = verbatim(node, field)?;
    node.value = Value::Null;
    serde_json::from_value(written).map_err(|_| Invalid::new(field, "must be a mapping"))
}

fn items(list: &Node) -> Result<Vec<Node>, Invalid> {
    read::<ListFields>(list)?;
    match list.get("items").map(|items| &items.value) {
        Some(Value::List(items)) => Ok(items.clone()),
        None | Some(Value::Null) => Ok(Vec::new()),
        Some(_) => Err(Invalid::new("items", "must be a list; start each resource with \"- \"")),
    }
}

fn secret(body: &Node, namespace: Namespaces<'_>) -> Result<Secret, Invalid> {
    let SecretFields { metadata, mut data, string_data, .. } = read(body).map_err(conceal_key)?;
    for (key, value) in &mut data {
        let encoded = value.expose_secret().replace(['\r', '\n'], "");
        let text = BASE64_STANDARD.decode(encoded).ok().and_then(|raw| String::from_utf8(raw).ok());
        let problem = "is not text in base64; put plain text under stringData instead";
        *value = text.ok_or_else(|| Invalid::new(format!("data.{key}"), problem))?.into();
    }
    data.extend(string_data);
    let mut metadata = metadata.placed(namespace)?;
    // kubectl copies the values into this annotation, and annotations get printed.
    metadata.annotations.remove(LAST_APPLIED);
    Ok(Secret { metadata, data })
}

/// In `{password: ab,cd}` the end of the password is read as a key, so it must not be named.
fn conceal_key(invalid: Invalid) -> Invalid {
    match invalid.field.split_once('.') {
        Some((section @ ("data" | "stringData"), key))
            if ![secret_keys::USERNAME, secret_keys::PASSWORD].contains(&key) =>
        {
            Invalid::new(section, format!("an entry {}", invalid.problem))
        }
        Some(("data" | "stringData" | "metadata", _)) => invalid,
        _ if invalid.field.chars().all(char::is_alphabetic) => invalid,
        _ => Invalid::new("", invalid.problem),
    }
}
