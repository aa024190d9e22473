//! The ConfigMap that records what applications are to use.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::object::Object;
use crate::{CLUSTER_DOMAIN, Error, Filter, Kind, KubernetesApi};

const CONFIG_MAP: Kind = Kind::new("", "ConfigMap", "configmaps");
const NAMESPACE: Kind = Kind::new("", "Namespace", "namespaces").global();
const DEPLOYMENT: Kind = Kind::new("apps", "Deployment", "deployments");

pub(crate) const FORMAT: (&str, &str) = ("format", "1");
pub(crate) const DOMAIN: &str = "clusterDomain";

/// The choices, by their flat keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Platform(pub BTreeMap<String, String>);

impl Platform {
    /// The ConfigMap's name.
    pub const NAME: &str = "quorate-platform";

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The domain that addresses end in.
    pub fn domain(&self) -> &str {
        self.get(DOMAIN).unwrap_or(CLUSTER_DOMAIN)
    }

    /// A line for each key that differs in `next`.
    pub fn differences(&self, next: &Self) -> Vec<String> {
        let keys: BTreeSet<_> = self.0.keys().chain(next.0.keys()).collect();
        let line = |key| match (self.0.get(key), next.0.get(key)) {
            (Some(old), Some(new)) => (old != new).then(|| format!("~ {key}: {old} -> {new}")),
            (Some(old), None) => Some(format!("- {key}: {old}")),
            (None, new) => Some(format!("+ {key}: {}", new?)),
        };
        keys.into_iter().filter_map(line).collect()
    }
}

/// Finds the operator's namespace. Returns `usual` if there is no operator, or this user may not
/// list Deployments.
pub async fn find_namespace(api: &dyn KubernetesApi, usual: &str) -> Result<String, Error> {
    let filter = Filter { name: Some("quorate-operator"), ..Filter::default() };
    let found = api.list(DEPLOYMENT, filter).await.unwrap_or_default();
    match Vec::from_iter(found.iter().map(|deployment| Object(deployment).namespace()))[..] {
        [] => Ok(usual.to_owned()),
        [only] => Ok(only.to_owned()),
        ref several => Err(Error::Refused(format!(
            "there is an operator in each of {}; name one with --platform-namespace",
            several.join(", ")
        ))),
    }
}

/// The ConfigMap as it was read.
pub struct PlatformConfigMap {
    /// The namespace that the ConfigMap is in, or would be in.
    pub namespace: String,
    /// The ConfigMap's contents, if it exists.
    pub platform: Option<Platform>,
    object: Value,
}

impl PlatformConfigMap {
    /// Reads the ConfigMap. One that this user may not read is an error, and is never taken as
    /// absent.
    pub async fn read(api: &dyn KubernetesApi, namespace: &str) -> Result<Self, Error> {
        let found = api.get(CONFIG_MAP, namespace, Platform::NAME).await?;
        let platform = found.as_ref().map(|object| {
            Platform(serde_json::from_value(object["data"].clone()).unwrap_or_default())
        });
        if let Some(format) = platform
            .as_ref()
            .and_then(|platform| platform.get(FORMAT.0))
            .filter(|format| *format != FORMAT.1)
        {
            return Err(Error::Failed(format!(
                "{} has format {format:?}; use a newer quorate",
                Platform::NAME
            )));
        }
        let object =
            found.unwrap_or(json!({"metadata": {"name": Platform::NAME, "namespace": namespace}}));
        Ok(Self { namespace: namespace.to_owned(), platform, object })
    }

    /// Writes the ConfigMap. Fails if somebody else has written it since it was read.
    pub async fn replace(mut self, api: &dyn KubernetesApi, next: &Platform) -> Result<(), Error> {
        // The namespace may not exist, because the operator need not be installed.
        if api.get(NAMESPACE, "", &self.namespace).await == Ok(None) {
            api.put(NAMESPACE, &json!({"metadata": {"name": self.namespace}})).await?;
        }
        self.object["data"] = json!(next.0);
        Ok(api.put(CONFIG_MAP, &self.object).await?)
    }
}
