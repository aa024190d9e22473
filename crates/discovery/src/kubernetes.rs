//! A Kubernetes cluster, as plain JSON.

use async_trait::async_trait;
use serde_json::Value;

/// A kind of object. Its version is whichever the server prefers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    /// Its API group, which is empty for the core.
    pub group: &'static str,
    /// Its name, which several groups may use.
    pub name: &'static str,
    /// Its resource.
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

    /// As kubectl takes it.
    pub(crate) fn resource(self) -> String {
        format!("{}.{}", self.plural, self.group).trim_end_matches('.').to_owned()
    }
}

/// Which objects of a kind. The default is all.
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
    /// Whether it exited with 0.
    pub succeeded: bool,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error, or else why it did not run.
    pub stderr: String,
}

/// A Kubernetes cluster. An error is a sentence that says what was tried.
#[async_trait]
pub trait KubernetesApi: Send + Sync {
    /// One list, in as many pages as it takes. A kind that is not installed has no objects.
    async fn list(&self, kind: Kind, filter: Filter<'_>) -> Result<Vec<Value>, String>;

    /// One object.
    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Value>, String>;

    /// Creates an object, or replaces the version that it names.
    async fn put(&self, kind: Kind, object: &Value) -> Result<(), String>;

    /// Runs a command in a container of that pod, with this on its standard input.
    async fn exec(
        &self,
        pod: &Value,
        container: &str,
        command: &[String],
        input: &[u8],
    ) -> Result<Output, String>;
}
