//! The Services through which clients reach a cluster.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Period;

/// The Services through which clients reach the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Services {
    /// The Service that leads to the primary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_write: Option<ServiceSpec>,
    /// The Service that leads to the replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_only: Option<ReadOnlyService>,
}

/// One of the cluster's Services.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceSpec {
    /// The Service's name on Kubernetes. The default is the cluster's name with `-rw` added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The Service's type. The default is ClusterIP.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<ServiceType>,
    /// The Service's annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// The Service that leads to the replicas.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ReadOnlyService {
    /// The Service's name on Kubernetes. The default is the cluster's name with `-ro` added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The Service's type. The default is ClusterIP.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<ServiceType>,
    /// The Service's annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// A replica that lags by more than this is closed to clients. The default is 30s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lag: Option<Period>,
}

/// From where a Service can be reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    /// From inside the Kubernetes cluster.
    #[default]
    #[serde(rename = "ClusterIP")]
    ClusterIp,
    /// Also at a port of each node.
    NodePort,
    /// Also through a load balancer.
    LoadBalancer,
}
