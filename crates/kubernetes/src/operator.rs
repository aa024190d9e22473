//! One replica of the operator.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::routing::get;
use quorate_api::EngineProfile;
use quorate_operator::Metrics;
use tokio::net::TcpListener;

use crate::lease::Lease;
use crate::names::{PROBE_PORT, READINESS_PATH};
use crate::{Connection, ConnectionError, KubernetesPlatform, KubernetesStore, Scope};

/// Why the operator cannot run.
#[derive(Debug, thiserror::Error)]
pub enum OperatorError {
    /// No client for the API server can be built.
    #[error(transparent)]
    Connect(#[from] ConnectionError),
    /// The port of the readiness probe cannot be opened.
    #[error("cannot listen on port {PROBE_PORT} for the readiness probe and the metrics: {0}")]
    Listen(#[from] io::Error),
}

/// Runs the clusters in `scope` until `stop` completes. The Lease is in the connection's namespace.
pub async fn operate(
    connection: &Connection,
    scope: Scope,
    agent_image: String,
    profiles: &'static [&'static EngineProfile],
    stop: impl Future<Output = ()>,
) -> Result<(), OperatorError> {
    // Each part has its own client, so that a write of the record never queues behind the
    // platform's watches or the Lease.
    let store = KubernetesStore::new(connection.client()?, scope.clone());
    let client = connection.client()?;
    let identity = std::env::var("HOSTNAME").unwrap_or(format!("process-{}", std::process::id()));
    let lease = Lease::compete(connection.client()?, identity);
    let work = async {
        let platform =
            KubernetesPlatform::start(client, &scope, agent_image, profiles, lease.is_held()).await;
        // The replica reports ready only once its cache is filled, so that a rolling update keeps
        // the old replica until this one can fail over.
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PROBE_PORT)).await?;
        let metrics = Metrics::default();
        let served = metrics.clone();
        let routes = quorate_telemetry::route(move |page| served.fill(page));
        let probes =
            quorate_listeners::serve_http(listener, routes.route(READINESS_PATH, get(async || ())));
        tracing::info!(?scope, "the operator is ready");
        let (store, platform) = (Arc::new(store), Arc::new(platform));
        let run = quorate_operator::run(store, platform, profiles, lease.is_held(), metrics);
        match tokio::join!(run, probes).1 {}
    };
    let outcome: std::io::Result<()> = tokio::select! {
        outcome = work => outcome,
        () = stop => Ok(()),
    };
    lease.release().await;
    Ok(outcome?)
}
