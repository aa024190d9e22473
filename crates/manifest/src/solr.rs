//! Converts the Apache Solr operator's `SolrCloud` and `SolrBackup` into our resources.

mod access;
mod backup;
mod cloud;
mod ensemble;
mod pods;
mod repositories;
mod schedule;
mod server;
mod storage;
#[cfg(test)]
mod tests;
mod updates;

use quorate_api::{DatabaseBackup, DatabaseCluster, Invalid, Metadata, Resource};

use crate::Namespaces;
use crate::fields::read;
use crate::foreign::metadata::Origin;
use crate::foreign::{Reading, Section, Trail};
use crate::yaml::Node;

pub const API_VERSION: &str = "solr.apache.org/v1beta1";
pub const CLOUD: &str = "SolrCloud";
pub const BACKUP: &str = "SolrBackup";

const OPERATOR: Origin =
    Origin { title: "the Solr operator", domain: "solr.apache.org/", refused: &[] };

/// Whether a document of that `apiVersion` is one of the Solr operator's.
pub fn owns(api_version: &str) -> bool {
    api_version.split('/').next() == Some("solr.apache.org")
}

/// Whether the document is a `SolrCloud`.
pub fn is_cloud(document: &Node) -> bool {
    document.get("kind").is_some_and(|kind| read::<String>(kind).is_ok_and(|kind| kind == CLOUD))
}

/// Our cluster, not yet validated.
pub fn convert_cloud(
    document: &Node,
    namespaces: Namespaces<'_>,
) -> Result<(Resource, Trail), Invalid> {
    let reading = Reading::default();
    let root = reading.open(document)?;
    let cluster = cloud::convert(&root, heading(&root, CLOUD, namespaces)?)?;
    Ok((Resource::Cluster(cluster), reading.finish()?))
}

/// Our backup, validated. One that recurs gives none: it goes into its cluster among `clouds`.
pub fn convert_backup<'a>(
    document: &Node,
    namespaces: Namespaces<'_>,
    mut clouds: impl Iterator<Item = &'a mut DatabaseCluster>,
) -> Result<(Option<DatabaseBackup>, Trail), Invalid> {
    let reading = Reading::default();
    let root = reading.open(document)?;
    let metadata = heading(&root, BACKUP, namespaces)?;
    let name = root.get("spec").section()?.get("solrCloud").becomes("spec.cluster").required()?;
    let cloud = clouds.find(|DatabaseCluster { metadata: it, .. }| {
        it.name == name && namespaces.are_alike(&it.namespace, &metadata.namespace)
    });
    let backup = backup::convert(&root, metadata, name, cloud)?;
    let trail = reading.finish()?;
    backup.iter().try_for_each(DatabaseBackup::validate).map_err(|it| trail.trace(it))?;
    Ok((backup, trail))
}

/// Reads all but the spec.
fn heading(
    root: &Section<'_>,
    expected: &str,
    namespaces: Namespaces<'_>,
) -> Result<Metadata, Invalid> {
    let (kind, version) = (root.get("kind"), root.get("apiVersion"));
    let written = kind.required()?;
    if written != expected {
        let problem = format!("{written:?} is not converted; only {CLOUD} and {BACKUP} are");
        return Err(kind.refusal(problem));
    }
    let written = version.required()?;
    if written != API_VERSION {
        return Err(version.refusal(format!("{written:?} is not converted; only {API_VERSION} is")));
    }
    root.ignore(&["status"]);
    let naming = root.get("metadata").section()?;
    OPERATOR.metadata(&naming, naming.get("name").required()?, namespaces)
}
