//! The Kubernetes API, with objects as plain JSON.

use async_trait::async_trait;
use serde_json::Value;

/// A kind of object, in whichever API version the server prefers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    /// The API group. Empty for the core group.
    pub group: &'static str,
    /// The kind's name, which several groups may share.
    pub name: &'static str,
    /// The plural name of the resource.
    pub plural: &'static str,
    /// Whether its objects are in namespaces.
    pub namespaced: bool,
}

impl Kind {
    pub(crate) const SECRET: Self = Self::new("", "Secret", "secrets");
    pub(crate) const SERVICE: Self = Self::new("", "Service", "services");

    pub(crate) const fn new(group: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { group, name, plural, namespaced: true }
    }

    pub(crate) const fn global(self) -> Self {
        Self { namespaced: false, ..self }
    }

    /// The resource's name as kubectl takes it, such as `gateways.gateway.networking.k8s.io`.
    pub(crate) fn resource(self) -> String {
        format!("{}.{}", self.plural, self.group).trim_end_matches('.').to_owned()
    }
}

/// Selects objects of a kind. The default selects all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter<'a> {
    /// Only those in this namespace.
    pub namespace: Option<&'a str>,
    /// Only those of this name.
    pub name: Option<&'a str>,
    /// Only those that this label selector matches.
    pub labels: Option<&'a str>,
}

/// How a command in a pod ended.
pub struct Output {
    /// Whether the command exited with 0.
    pub succeeded: bool,
    /// The command's standard output.
    pub stdout: String,
    /// The command's standard error, or why it did not run.
    pub stderr: String,
}

/// The API of a Kubernetes cluster. Each error is a sentence that says what was tried.
#[async_trait]
pub trait KubernetesApi: Send + Sync {
    /// Lists objects, in as many pages as it takes. A kind that is not installed has no objects.
    async fn list(&self, kind: Kind, filter: Filter<'_>) -> Result<Vec<Value>, String>;

    /// Reads one object, if it exists.
    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Value>, String>;

    /// Creates an object, or replaces it if it has a `resourceVersion`.
    async fn put(&self, kind: Kind, object: &Value) -> Result<(), String>;

    /// Runs a command in a container of `pod`, with `input` as its standard input.
    async fn exec(
        &self,
        pod: &Value,
        container: &str,
        command: &[String],
        input: &[u8],
    ) -> Result<Output, String>;
}
