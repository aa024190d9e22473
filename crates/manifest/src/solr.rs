//! Converts the Apache Solr operator's `SolrCloud` and `SolrBackup` into Quorate's resources.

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

use crate::fields::read;
use crate::foreign::metadata::ForeignOperator;
use crate::foreign::{Conversion, Provenance, Section};
use crate::metadata::Namespaces;
use crate::yaml::Node;

pub const API_VERSION: &str = "solr.apache.org/v1beta1";
pub const CLOUD: &str = "SolrCloud";
pub const BACKUP: &str = "SolrBackup";

const OPERATOR: ForeignOperator =
    ForeignOperator { title: "the Solr operator", domain: "solr.apache.org/", refused: &[] };

/// Whether a document of that `apiVersion` is one of the Solr operator's.
pub fn owns(api_version: &str) -> bool {
    api_version.split('/').next() == Some("solr.apache.org")
}

/// Whether the document is a `SolrCloud`.
pub fn is_cloud(document: &Node) -> bool {
    document.get("kind").is_some_and(|kind| read::<String>(kind).is_ok_and(|kind| kind == CLOUD))
}

/// Converts a `SolrCloud` to a cluster, which the caller validates.
pub fn convert_cloud(
    document: &Node,
    namespaces: Namespaces<'_>,
) -> Result<(Resource, Provenance), Invalid> {
    let conversion = Conversion::default();
    let root = conversion.open(document)?;
    let cluster = cloud::convert(&root, convert_header(&root, CLOUD, namespaces)?)?;
    Ok((Resource::Cluster(cluster), conversion.finish()?))
}

/// Converts a `SolrBackup` to a validated backup. A recurring one gives no backup, and becomes the
/// schedule of its cluster among `clouds`.
pub fn convert_backup<'a>(
    document: &Node,
    namespaces: Namespaces<'_>,
    mut clouds: impl Iterator<Item = &'a mut DatabaseCluster>,
) -> Result<(Option<DatabaseBackup>, Provenance), Invalid> {
    let conversion = Conversion::default();
    let root = conversion.open(document)?;
    let metadata = convert_header(&root, BACKUP, namespaces)?;
    let name = root.get("spec").section()?.get("solrCloud").becomes("spec.cluster").required()?;
    let cloud = clouds.find(|cloud| {
        cloud.metadata.name == name
            && namespaces.share_names(&cloud.metadata.namespace, &metadata.namespace)
    });
    let backup = backup::convert(&root, metadata, name, cloud)?;
    let provenance = conversion.finish()?;
    backup
        .iter()
        .try_for_each(DatabaseBackup::validate)
        .map_err(|invalid| provenance.trace(invalid))?;
    Ok((backup, provenance))
}

/// Checks the kind and the version, and converts the metadata.
fn convert_header(
    root: &Section<'_>,
    expected: &str,
    namespaces: Namespaces<'_>,
) -> Result<Metadata, Invalid> {
    let kind = root.get("kind");
    let version = root.get("apiVersion");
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
    let written_metadata = root.get("metadata").section()?;
    OPERATOR.metadata(&written_metadata, written_metadata.get("name").required()?, namespaces)
}
