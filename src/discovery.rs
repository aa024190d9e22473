//! A Kubernetes cluster, as discovery sees it.

use async_trait::async_trait;
use quorate_discovery::{Filter, Kind, KubernetesApi, Output};
use quorate_kubernetes::{Foreign, Shelf};
use serde_json::Value;

pub struct DiscoveryApi(pub Foreign);

fn shelf(kind: Kind, namespace: Option<&str>) -> Shelf<'_> {
    Shelf {
        group: kind.group,
        kind: kind.name,
        plural: kind.plural,
        namespace: namespace.filter(|_| kind.namespaced),
    }
}

#[async_trait]
impl KubernetesApi for DiscoveryApi {
    async fn list(&self, kind: Kind, filter: Filter<'_>) -> Result<Vec<Value>, String> {
        self.0.list(shelf(kind, filter.namespace), filter.name, filter.labels).await
    }

    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Value>, String> {
        self.0.get(shelf(kind, Some(namespace)), name).await
    }

    async fn put(&self, kind: Kind, object: &Value) -> Result<(), String> {
        self.0.put(shelf(kind, object["metadata"]["namespace"].as_str()), object).await
    }

    async fn exec(
        &self,
        pod: &Value,
        container: &str,
        command: &[String],
        input: &[u8],
    ) -> Result<Output, String> {
        let [namespace, name] =
            ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap_or_default());
        let (succeeded, stdout, stderr) =
            self.0.exec([namespace, name, container], command, input).await?;
        Ok(Output { succeeded, stdout, stderr })
    }
}
