//! The `DatabaseCluster` resource.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BackupPolicy, ClusterStatus, EngineProfile, Invalid, Key, Metadata, Ordinal, Period, Quantity,
    ReadOnlyService, Record, Restore, ServiceSpec, Services, Settings, Solr,
};

/// A replicated database. Its JSON is this with `apiVersion` and `kind` added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DatabaseCluster {
    /// Its name and bookkeeping.
    pub metadata: Metadata,
    /// What the user wants.
    pub spec: ClusterSpec,
    /// What is so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<ClusterStatus>,
    /// Why the stored spec could not be read. `spec` is then only a stand-in.
    #[serde(skip)]
    pub unreadable: Option<Invalid>,
}

impl DatabaseCluster {
    /// The value of `kind`.
    pub const KIND: &str = "DatabaseCluster";

    /// The annotation that stops all action, failover too, when it is `"false"`.
    pub const RECONCILE_ANNOTATION: &str = "quorate.dev/reconcile";

    /// The stored record.
    pub fn record(&self) -> Option<&Record> {
        self.status.as_ref()?.record.as_ref()
    }

    /// Whether the user has told the operator to keep its hands off.
    pub fn is_paused(&self) -> bool {
        let reconcile = self.metadata.annotations.get(Self::RECONCILE_ANNOTATION);
        reconcile.is_some_and(|value| value == "false")
    }

    /// The version to run: the one asked for, else the one pinned at creation, else the default.
    pub fn version<'a>(&'a self, profile: &'a EngineProfile) -> &'a str {
        let pinned = self.status.as_ref().and_then(|status| status.version.as_deref());
        given(&self.spec.version).or(pinned).unwrap_or(profile.series[0])
    }

    /// The members that the spec asks for: the lowest ordinals that were not removed by name.
    pub fn members(&self) -> BTreeSet<Ordinal> {
        let removed = self.spec.removed_members.iter();
        let removed: Vec<_> = removed.map(|name| Ordinal::of(&self.metadata.name, name)).collect();
        let free = (0..=u16::MAX).map(Ordinal).filter(|member| !removed.contains(&Some(*member)));
        free.take(self.spec.members.into()).collect()
    }

    /// The Secret with the administrator's name and password.
    pub fn admin_secret(&self) -> Key {
        match given(&self.spec.admin_secret_name) {
            Some(name) => self.metadata.sibling(name.to_owned()),
            None => self.generated_secret(),
        }
    }

    /// The one that is made for the administrator while the spec names none.
    pub fn generated_secret(&self) -> Key {
        self.own_secret("admin")
    }

    /// The user's Secret with the servers' certificate, if the spec names one.
    pub fn tls_secret(&self) -> Option<Key> {
        Some(self.metadata.sibling(given(&self.spec.tls.as_ref()?.secret_name)?.to_owned()))
    }

    /// The Secret that agents get: their certificate and the keyring.
    pub fn agent_secret(&self) -> Key {
        self.own_secret("agent")
    }

    /// The Secret that agents never get: the authority's key and the operator's certificate.
    pub fn authority_secret(&self) -> Key {
        self.own_secret("ca")
    }

    /// The key of a Secret that the operator makes for this cluster.
    pub fn own_secret(&self, suffix: &str) -> Key {
        self.metadata.sibling(format!("{}-{suffix}", self.metadata.name))
    }
}

/// An empty string means the same as an absent field, as it does in Kubernetes.
pub(crate) fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

/// The desired state of a replicated database.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterSpec {
    /// The database to run: mysql, mariadb, postgres, solr or zookeeper.
    pub engine: String,
    /// How the members replicate. Each engine has a default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<String>,
    /// A release series such as "8.4", or an exact version. The default is the tested series,
    /// pinned in the status at creation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The server's image on Kubernetes. The default is the vendor's stock image for the version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// How many members, the primary included.
    #[serde(default = "default_members")]
    pub members: u16,
    /// Members that were removed by name. New members get other names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed_members: Vec<String>,
    /// What a commit waits for. The default is required from 3 members, else preferred.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub durability: Option<Durability>,
    /// When a primary is given up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failover: Option<Failover>,
    /// Each member's volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// Each member's processor and memory. The server's buffers are sized from the memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Server settings, by the engine's own names.
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub parameters: Settings,
    /// What becomes of a member with transactions that the primary lacks. The default is manual.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errant_transactions_policy: Option<ErrantPolicy>,
    /// Stops the servers, and keeps the data.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    /// What becomes of volumes and passwords when the cluster is deleted. The default is Retain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
    /// A Secret with the administrator's `password`, and optionally `username`. The default is a
    /// generated one, named after the cluster with `-admin` added. The servers follow its password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admin_secret_name: Option<String>,
    /// How clients reach the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub services: Option<Services>,
    /// A PodTemplateSpec that is merged over each member's pod on Kubernetes. The server's
    /// container is named `database`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template: Option<serde_json::Map<String, serde_json::Value>>,
    /// Where backups and logs go, how often, and for how long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupPolicy>,
    /// The archive that the cluster gets its first data from. It counts only at creation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    /// How clients' connections are protected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    /// What is particular to SolrCloud.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub solr: Option<Solr>,
}

fn default_members() -> u16 {
    3
}

impl ClusterSpec {
    /// The spec that names an engine and nothing else.
    pub fn of_engine(engine: &str) -> Self {
        Self { engine: engine.to_owned(), members: default_members(), ..Self::default() }
    }

    /// What was asked of the read-only Service, or of the read-write one.
    pub fn service(&self, read_only: bool) -> ServiceSpec {
        let asked = self.services.clone().and_then(|services| match read_only {
            true => {
                services.read_only.map(|ReadOnlyService { name, kind, annotations, .. }| {
                    ServiceSpec { name, kind, annotations }
                })
            }
            false => services.read_write,
        });
        asked.unwrap_or_default()
    }

    /// The durability in force.
    pub fn durability(&self) -> Durability {
        let default = if self.members >= 3 { Durability::Required } else { Durability::Preferred };
        self.durability.unwrap_or(default)
    }

    /// How this spec protects writes less than the `earlier` one, though `durability` is unset.
    pub fn implied_loss_of_durability(&self, earlier: &Self) -> Option<String> {
        let is_lowered = self.durability.is_none()
            && earlier.durability() == Durability::Required
            && self.durability() != Durability::Required;
        is_lowered.then(|| {
            "With fewer than 3 members, durability falls from required to preferred: the primary \
             then acknowledges writes that no replica has whenever none is there. Set \
             spec.durability to choose for yourself."
                .to_owned()
        })
    }

    /// How long a member may be silent.
    pub fn detect_after(&self) -> Duration {
        let asked = self.failover.as_ref().and_then(|failover| failover.detect_after.as_ref());
        asked.map_or(Duration::from_secs(2), Period::duration)
    }

    /// How far a replica may lag and still serve reads.
    pub fn max_lag(&self) -> Duration {
        let read_only = self.services.as_ref().and_then(|services| services.read_only.as_ref());
        let asked = read_only.and_then(|service| service.max_lag.as_ref());
        asked.map_or(Duration::from_secs(30), Period::duration)
    }

    /// Whether the administrator's Secret is the user's own.
    pub fn brings_password(&self) -> bool {
        given(&self.admin_secret_name).is_some()
    }

    /// Whether clients have to speak TLS.
    pub fn requires_tls(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.required)
    }

    /// Whether volumes and passwords go when their member or cluster does.
    pub fn deletes_data(&self) -> bool {
        self.deletion_policy == Some(DeletionPolicy::Delete)
    }

    /// The memory that a server's buffers are sized from.
    pub fn memory_bytes(&self) -> Option<u64> {
        let Resources { limits, requests } = self.resources.as_ref()?;
        limits.get("memory").or(requests.get("memory")).map(Quantity::units)
    }

    /// The size of each member's volume.
    pub fn volume_size(&self) -> Quantity {
        let asked = self.storage.as_ref().and_then(|storage| storage.size.clone());
        asked.unwrap_or_else(|| Quantity::gibibytes(10))
    }
}

/// What a commit waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    /// A majority of members. Writes stop without one.
    Required,
    /// A majority of members while there is one; then the primary goes on alone.
    Preferred,
    /// Nothing. A failover can lose the newest writes.
    Async,
}

/// What becomes of a member with transactions that the primary lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ErrantPolicy {
    /// It stays quarantined, with its data untouched, until a user decides.
    #[default]
    Manual,
    /// The transactions are saved on the primary's volume, and the member gets a fresh copy.
    Rebuild,
    /// The primary commits empty transactions in their place, and the member keeps their changes.
    /// MySQL only.
    InjectEmpty,
}

/// When a primary is given up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Failover {
    /// How long a primary may be silent. A crash is noticed at once. The default is 2s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detect_after: Option<Period>,
}

/// How clients' connections are protected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Tls {
    /// A Secret with `tls.crt`, `tls.key` and `ca.crt`, as cert-manager writes it. The default is a
    /// certificate from the cluster's own authority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,
    /// Refuses clients that do not speak TLS. Solr and ZooKeeper speak it only then.
    #[serde(default)]
    pub required: bool,
}

/// Each member's volume.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Storage {
    /// Its size. The default is 10Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Quantity>,
    /// Its storage class. The default is the Kubernetes cluster's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class_name: Option<String>,
    /// Keeps the data in the pod, with no claim. Solr only: replicas are moved off before a restart.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ephemeral: bool,
}

/// Each member's processor and memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resources {
    /// The most that it may use.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Quantity>,
    /// What is set aside for it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Quantity>,
}

/// What becomes of volumes and passwords.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    /// They are kept, and the same manifest brings the data back.
    Retain,
    /// They are deleted.
    Delete,
}

/// A parameter's value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "must be a single value: text, a number, true or false")]
pub enum Scalar {
    /// A switch. Each engine spells it its own way.
    Bool(bool),
    /// A number.
    Number(serde_json::Number),
    /// Text.
    Text(String),
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            // JSON's own form of a fraction may have an exponent, which servers do not read.
            Self::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
                Some(fraction) => fraction.fmt(f),
                None => number.fmt(f),
            },
            Self::Text(text) => text.fmt(f),
        }
    }
}
