//! How commands reach members from outside: through the API server.

use std::io;
use std::net::Ipv4Addr;

use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, StreamExt, future};
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams, PostParams};
use kube::{Api, Client};
use quorate_api::{Address, DatabaseCluster, EngineProfile, MemberRole, Metadata, Ordinal};
use quorate_operator::{PlatformError, Tunnel};
use serde_json::json;
use tokio::net::TcpListener;

use crate::client::{self, ApiError, call};
use crate::names::{self, PRIMARY_ROLE};

/// Pod logs and port-forwards.
#[derive(Clone)]
pub struct Pods {
    pub(crate) client: Client,
}

impl Pods {
    fn api(&self, cluster: &DatabaseCluster) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &cluster.metadata.namespace)
    }

    /// What a member's agent and server wrote since its container started.
    pub async fn logs(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
        tail: Option<usize>,
        follow: bool,
    ) -> Result<BoxStream<'static, String>, PlatformError> {
        let api = self.api(cluster);
        let name = member.name(&cluster.metadata.name);
        let params = LogParams {
            container: Some(names::CONTAINER.to_owned()),
            tail_lines: tail.and_then(|lines| lines.try_into().ok()),
            follow,
            ..LogParams::default()
        };
        let log = call(&format!("read the log of {name}"), api.log_stream(&name, &params)).await?;
        let lines = log.lines().take_while(|line| future::ready(line.is_ok()));
        Ok(lines.map(Result::unwrap_or_default).boxed())
    }

    /// A connection to a member's agent.
    pub async fn agent(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
    ) -> Result<Box<dyn Tunnel>, PlatformError> {
        let pod = member.name(&cluster.metadata.name);
        Ok(forward(&self.api(cluster), &pod, names::AGENT_PORT).await?)
    }

    /// A loopback address that leads to the primary, or to a ready replica, until the process ends.
    pub async fn server(
        &self,
        cluster: &DatabaseCluster,
        profile: &EngineProfile,
        read_only: bool,
    ) -> Result<Address, PlatformError> {
        let api = self.api(cluster);
        let pod = serving_pod(cluster, read_only)?;
        let port = profile.port;
        relay(move || {
            let (api, pod) = (api.clone(), pod.clone());
            async move {
                forward(&api, &pod, port).await.inspect_err(|error| tracing::error!("{error}")).ok()
            }
        })
        .await
    }

    /// A loopback address that leads each new connection to the pod that is then labelled primary.
    pub async fn primary(
        &self,
        cluster: &DatabaseCluster,
        profile: &EngineProfile,
    ) -> Result<Address, PlatformError> {
        let api = self.api(cluster);
        let name = &cluster.metadata.name;
        let port = profile.port;
        let labels =
            format!("{}={name},{}={PRIMARY_ROLE}", Metadata::CLUSTER_LABEL, names::ROLE_LABEL);
        let params = ListParams::default().labels(&labels);
        call("list pods", api.list_metadata(&params)).await?;
        relay(move || {
            let (api, params) = (api.clone(), params.clone());
            async move {
                let pod = api.list_metadata(&params).await.ok()?.items.pop()?.metadata.name?;
                forward(&api, &pod, port).await.ok()
            }
        })
        .await
    }

    /// Fails if the user may not port-forward to the primary. This asks the API server, because the
    /// database would count a test connection as a failed login.
    pub async fn require_forwarding(&self, cluster: &DatabaseCluster) -> Result<(), PlatformError> {
        let pod = cluster.status.as_ref().and_then(|status| status.primary.as_ref());
        let review: SelfSubjectAccessReview =
            client::from_json(json!({"spec": {"resourceAttributes": {
                "namespace": cluster.metadata.namespace, "name": pod,
                "verb": "get", "resource": "pods", "subresource": "portforward",
            }}}))?;
        let api = Api::all(self.client.clone());
        let answer =
            call("ask for your rights", api.create(&PostParams::default(), &review)).await?;
        if answer.status.is_some_and(|status| status.allowed) {
            Ok(())
        } else {
            Err(forbidden().into())
        }
    }
}

/// Listens on loopback, and joins each connection to a tunnel of its own.
async fn relay<F>(open: impl Fn() -> F + Send + 'static) -> Result<Address, PlatformError>
where
    F: Future<Output = Option<Box<dyn Tunnel>>> + Send + 'static,
{
    let cannot_listen =
        |cause: io::Error| PlatformError::Failed(format!("cannot listen on loopback: {cause}"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_listen)?;
    let local = listener.local_addr().map_err(cannot_listen)?;
    tokio::spawn(async move {
        while let Ok((mut connection, _)) = listener.accept().await {
            connection.set_nodelay(true).ok();
            let tunnel = open();
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut connection, &mut tunnel.await?).await.ok()
            });
        }
    });
    Ok(Address { host: local.ip().to_string(), port: local.port() })
}

fn forbidden() -> ApiError {
    ApiError::Refused(
        "You may not port-forward; it takes get and create on pods/portforward.".into(),
    )
}

async fn forward(api: &Api<Pod>, pod: &str, port: u16) -> Result<Box<dyn Tunnel>, ApiError> {
    let attempt = async {
        match api.portforward(pod, &[port]).await {
            Err(kube::Error::UpgradeConnection(
                kube::client::UpgradeConnectionError::ProtocolSwitch(code),
            )) if code == 403 => Ok(Err(forbidden())),
            outcome => outcome.map(Ok),
        }
    };
    let mut forwarder = call(&format!("port-forward to {pod}"), attempt).await??;
    let closed = || ApiError::Unavailable(format!("The port-forward to {pod} has closed."));
    Ok(Box::new(forwarder.take_stream(port).ok_or_else(closed)?))
}

/// The pod of the primary, or of a ready replica.
fn serving_pod(cluster: &DatabaseCluster, read_only: bool) -> Result<String, PlatformError> {
    let status = cluster.status.clone().unwrap_or_default();
    let (role, wanted) = if read_only {
        (MemberRole::Replica, "ready replica")
    } else {
        (MemberRole::Primary, "ready primary")
    };
    let found = status.members.into_iter().find(|member| member.role == role && member.ready);
    found.map(|member| member.name).ok_or_else(|| {
        let message = format!("{} has no {wanted} now. {}", cluster.metadata.name, status.message);
        PlatformError::Failed(message.trim_end().to_owned())
    })
}
