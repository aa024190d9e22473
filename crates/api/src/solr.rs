//! The fields under `spec.solr`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Destination, Resources, Scalar, Storage};

/// Settings that apply only to SolrCloud.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Solr {
    /// The ZooKeeper ensemble that keeps the cluster's state. By default the operator creates one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zookeeper: Option<Ensemble>,
    /// How many members may be unavailable during an update, as a number or a percentage. The
    /// default is 25%.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_members_unavailable: Option<Allowance>,
    /// How many replicas of each shard may be unavailable during an update, as a number or a
    /// percentage. The default is 1. One replica always stays available.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_shard_replicas_unavailable: Option<Allowance>,
    /// Object stores that a DatabaseBackup may name, in addition to spec.backup.destination.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<Repository>,
}

/// The ZooKeeper ensemble that keeps a cluster's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Ensemble {
    /// An existing ensemble, such as "zk-0:2181,zk-1:2181/search". It excludes all other fields
    /// here except secretName.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_string: Option<String>,
    /// A Secret for the existing ensemble, with username and password, ca.crt for TLS, or both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,
    /// The number of ZooKeeper members. The default is 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<u16>,
    /// The ZooKeeper image on Kubernetes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Each ZooKeeper member's volume. The default storage class is that of spec.storage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// Each ZooKeeper member's CPU and memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// A PodTemplateSpec that is merged over each ZooKeeper member's pod on Kubernetes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template: Option<serde_json::Map<String, serde_json::Value>>,
}

/// A named destination for backups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Repository {
    /// The name that a DatabaseBackup gives in spec.repository.
    pub name: String,
    /// Where the backups are stored.
    pub destination: Destination,
}

/// A number such as `2`, or a percentage such as `25%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "Scalar", try_from = "Scalar")]
#[schemars(inline)]
pub enum Allowance {
    /// A fixed number.
    Count(u16),
    /// A percentage of the total.
    Percent(u16),
}

impl Allowance {
    /// The number allowed out of `all`. A percentage is rounded down, but to at least 1, because
    /// otherwise nothing could be updated.
    pub fn of(self, all: usize) -> usize {
        match self {
            Self::Count(count) => count.into(),
            Self::Percent(percent) => (all * usize::from(percent) / 100).max(1),
        }
    }
}

impl From<Allowance> for Scalar {
    fn from(allowance: Allowance) -> Self {
        match allowance {
            Allowance::Count(count) => Self::Number(count.into()),
            Allowance::Percent(percent) => Self::Text(format!("{percent}%")),
        }
    }
}

impl TryFrom<Scalar> for Allowance {
    type Error = String;

    fn try_from(written: Scalar) -> Result<Self, String> {
        let text = written.to_string();
        match text
            .strip_suffix('%')
            .map_or(text.parse().map(Self::Count), |percent| percent.parse().map(Self::Percent))
        {
            Ok(allowance @ (Self::Count(1..) | Self::Percent(1..=100))) => Ok(allowance),
            _ => Err(format!(
                "{text:?} is not valid; use a number from 1, or a percentage from 1% to 100%"
            )),
        }
    }
}
