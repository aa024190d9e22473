//! The fields of a spec that only a cluster of shards has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::given;
use crate::{
    ClusterSpec, DatabaseCluster, Destination, EngineProfile, Key, Kind, Metadata, Resources,
    Scalar, Storage,
};

/// What is particular to SolrCloud.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Solr {
    /// The ensemble that keeps the cluster's state. The default is one of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zookeeper: Option<Ensemble>,
    /// How many members an update may have away at once: a number, or a share of them. The default
    /// is 25%.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_members_unavailable: Option<Allowance>,
    /// The same for the replicas of each shard. The default is 1. A shard always keeps one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_shard_replicas_unavailable: Option<Allowance>,
    /// Object stores that a DatabaseBackup may name, beside spec.backup.destination.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<Repository>,
}

/// The ensemble that keeps a cluster's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Ensemble {
    /// One that exists, such as "zk-0:2181,zk-1:2181/search". The fields but secretName are for one
    /// that the cluster makes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_string: Option<String>,
    /// A Secret for the one that exists: username and password to log in with, ca.crt for TLS, or both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,
    /// How many members. The default is 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<u16>,
    /// Its servers' image on Kubernetes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Each member's volume. The default class is the cluster's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// Each member's processor and memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// A PodTemplateSpec that is merged over each member's pod on Kubernetes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template: Option<serde_json::Map<String, serde_json::Value>>,
}

/// A place for backups, with a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Repository {
    /// What a DatabaseBackup calls it.
    pub name: String,
    /// Where it is.
    pub destination: Destination,
}

/// A number such as `2`, or a share such as `25%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "Scalar", try_from = "Scalar")]
#[schemars(inline)]
pub enum Allowance {
    /// So many.
    Count(u16),
    /// So many in a hundred.
    Percent(u16),
}

impl Allowance {
    /// How many of `all` that is: rounded down, but never none, or nothing could be updated.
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
            .map_or(text.parse().map(Self::Count), |it| it.parse().map(Self::Percent))
        {
            Ok(allowance @ (Self::Count(1..) | Self::Percent(1..=100))) => Ok(allowance),
            _ => Err(format!(
                "{text:?} will not do; use a number from 1, or a share from 1% to 100%"
            )),
        }
    }
}

impl ClusterSpec {
    /// The ensemble that it names, unless it has its own.
    pub fn connection_string(&self) -> Option<&str> {
        given(&self.solr.as_ref()?.zookeeper.as_ref()?.connection_string)
    }

    /// How many members may be unavailable during an update.
    pub fn most_members_unavailable(&self) -> usize {
        let given = self.solr.as_ref().and_then(|solr| solr.max_members_unavailable);
        given.unwrap_or(Allowance::Percent(25)).of(self.members.into())
    }

    /// How many replicas of a shard may be unavailable during an update.
    pub fn most_replicas_unavailable(&self) -> Allowance {
        let given = self.solr.as_ref().and_then(|solr| solr.max_shard_replicas_unavailable);
        given.unwrap_or(Allowance::Count(1))
    }

    /// Whether a member's data goes with its pod.
    pub fn is_ephemeral(&self) -> bool {
        self.storage.as_ref().is_some_and(|storage| storage.ephemeral)
    }

    /// Every place that it names for backups, with the field that does.
    pub fn destinations(&self) -> impl Iterator<Item = (String, &Destination)> {
        let own = self.backup.iter().map(|it| ("spec.backup.destination".into(), &it.destination));
        let source = self.restore.iter().map(|it| ("spec.restore.source".into(), &it.source));
        let named = self.solr.iter().flat_map(|solr| solr.repositories.iter().enumerate());
        let named = named
            .map(|(at, it)| (format!("spec.solr.repositories[{at}].destination"), &it.destination));
        own.chain(source).chain(named)
    }
}

impl DatabaseCluster {
    /// The label of an ensemble that a cluster has made. Its value is that cluster's name.
    pub const OWNER_LABEL: &str = "quorate.dev/ensemble-of";
    /// The fields of such an ensemble that follow its owner's spec.
    pub const OWNED_FIELDS: [&str; 7] =
        ["members", "removedMembers", "image", "storage", "resources", "podTemplate", "stopped"];

    /// The cluster that made this ensemble.
    pub fn owner(&self) -> Option<Key> {
        Some(self.metadata.sibling(self.metadata.labels.get(Self::OWNER_LABEL)?.clone()))
    }

    /// Where that would be, if it made an ensemble for itself.
    pub fn ensemble_key(&self) -> Key {
        self.metadata.sibling(format!("{}-zk", self.metadata.name))
    }

    /// The user's Secret for the ensemble in its connection string, if the spec names one.
    pub fn ensemble_secret(&self) -> Option<Key> {
        let name = given(&self.spec.solr.as_ref()?.zookeeper.as_ref()?.secret_name)?;
        Some(self.metadata.sibling(name.to_owned()))
    }

    /// The Secret with the login that is made for that ensemble, if the user gives none.
    pub fn generated_ensemble_secret(&self) -> Key {
        self.own_secret("ensemble")
    }

    /// The ensemble that it makes for itself, if it does.
    pub fn own_ensemble(&self, profile: &EngineProfile) -> Option<Self> {
        let Kind::Shards { ensemble: engine } = profile.kind else { return None };
        let asked = self.spec.solr.clone().and_then(|solr| solr.zookeeper).unwrap_or_default();
        let Ensemble { members, image, storage, resources, pod_template, .. } = asked;
        let class = || self.spec.storage.as_ref()?.class_name.clone();
        let mut storage = storage.unwrap_or_default();
        storage.class_name = storage.class_name.or_else(class);
        let usual = ClusterSpec::of_engine(engine);
        let spec = ClusterSpec {
            members: members.unwrap_or(usual.members),
            storage: Some(storage).filter(|it| *it != Storage::default()),
            image,
            resources,
            pod_template,
            ..usual
        };
        let mut metadata = Metadata::named(self.ensemble_key());
        metadata.labels.insert(Self::OWNER_LABEL.to_owned(), self.metadata.name.clone());
        let ensemble = Self { metadata, spec, status: None, unreadable: None };
        self.spec.connection_string().is_none().then_some(ensemble)
    }
}
