//! Converts a KubeBlocks `Cluster` or `OpsRequest` into Quorate's resource.

mod actions;
mod cluster;
mod engine;
mod metadata;
mod operation;
mod pods;
mod reconfigure;
mod storage;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use quorate_api::{Invalid, Ordinal, Resource};

use crate::foreign::{Conversion, Field, Provenance};
use crate::metadata::Namespaces;
use crate::yaml::Node;

const NO_BACKUPS: &str = "Quorate cannot read a KubeBlocks backup";
const NO_RESTORE: &str = "Quorate cannot read a KubeBlocks backup, so the cluster would start \
                          empty; create it without this, and load a dump";
const NO_SHARDS: &str = "Quorate does not shard: every member holds all the data";
const NO_TEMPLATES: &str = "Quorate has no instance templates: all members of a cluster are alike";
const NO_EXPOSE: &str = "Quorate makes no further Services; set the type and annotations of its \
                         own in spec.services of the DatabaseCluster";

/// Whether a document of that `apiVersion` is one of KubeBlocks'.
pub fn owns(api_version: &str) -> bool {
    api_version.split('/').next().is_some_and(|group| group.ends_with(".kubeblocks.io"))
}

/// Converts a document to Quorate's resource, which the caller validates.
pub fn convert(
    document: &Node,
    namespaces: Namespaces<'_>,
) -> Result<(Resource, Provenance), Invalid> {
    let conversion = Conversion::default();
    let root = conversion.open(document)?;
    let kind = root.get("kind");
    let version = root.get("apiVersion");
    // Earlier versions give some of the same fields another meaning.
    let expect = |known: &str| match version.required()? {
        written if written == known => Ok(()),
        written => Err(version.refusal(format!("{written:?} is not converted; only {known} is"))),
    };
    let resource = match kind.required()?.as_str() {
        "Cluster" => {
            expect("apps.kubeblocks.io/v1")?;
            Resource::Cluster(cluster::convert(&root, namespaces)?)
        }
        "OpsRequest" => {
            expect("operations.kubeblocks.io/v1alpha1")?;
            Resource::Operation(operation::convert(&root, namespaces)?)
        }
        other => {
            let problem = format!("{other:?} is not converted; only Cluster and OpsRequest are");
            return Err(kind.refusal(problem));
        }
    };
    root.ignore(&["status"]);
    Ok((resource, conversion.finish()?))
}

/// The component that holds the database.
struct Component {
    cluster: String,
    name: String,
}

impl Component {
    /// The member that stands for a pod: `orders-1` for `orders-mysql-1`.
    fn member(&self, pod: &Field<'_>) -> Result<String, Invalid> {
        let name = pod.required()?;
        let stem = format!("{}-{}", self.cluster, self.name);
        let problem = format!("{name:?} is not a pod of this component; write it like {stem}-1");
        let ordinal = Ordinal::of(&stem, &name).ok_or_else(|| pod.refusal(problem))?;
        Ok(ordinal.name(&self.cluster))
    }

    /// The members that stand for a list of pods, each once.
    fn members(&self, pods: &Field<'_>) -> Result<Vec<String>, Invalid> {
        let members = pods.items()?.into_iter().map(|pod| self.member(&pod));
        Ok(members.collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect())
    }
}
