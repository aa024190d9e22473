//! Answers the platform's probes and Prometheus, over plain HTTP. Neither learns a secret.

use std::convert::Infallible;

use axum::http::StatusCode;
use axum::routing::get;
use quorate_protocol::{Observation, OpaqueRecord};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::member::Member;
use crate::metrics;
use crate::space::Usage;

pub(crate) async fn serve(
    listener: Option<TcpListener>,
    member: &Member,
    observations: watch::Receiver<Option<Observation<OpaqueRecord>>>,
    usage: watch::Receiver<Option<Usage>>,
) -> Infallible {
    let launch = member.launch.clone();
    let keyring = member.keyring.clone();
    let latest = observations.clone();
    let routes = quorate_telemetry::route(move |page| {
        if let Some(observation) = &*latest.borrow() {
            metrics::fill(page, &launch, &keyring.borrow(), observation, *usage.borrow());
        }
    });
    let readiness = move || {
        let ready = observations.borrow().as_ref().is_some_and(|observation| observation.ready);
        std::future::ready(if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
    };
    let routes = routes.route("/readyz", get(readiness)).route("/livez", get(async || ()));
    match listener {
        Some(listener) => quorate_listeners::serve_http(listener, routes).await,
        None => std::future::pending().await,
    }
}
