//! Answers the platform's probes and Prometheus, over plain HTTP. Neither learns a secret.

use std::convert::Infallible;

use axum::http::StatusCode;
use axum::routing::get;
use quorate_protocol::{Launch, Observation, OpaqueRecord};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::keys::Keys;
use crate::metrics;
use crate::space::Room;

pub(crate) async fn serve(
    listener: Option<TcpListener>,
    launch: &Launch,
    keys: Keys,
    observations: watch::Receiver<Option<Observation<OpaqueRecord>>>,
    room: watch::Receiver<Option<Room>>,
) -> Infallible {
    let (launch, latest) = (launch.clone(), observations.clone());
    let routes = quorate_telemetry::route(move |page| {
        if let Some(seen) = &*latest.borrow() {
            metrics::fill(page, &launch, &keys.borrow(), seen, *room.borrow());
        }
    });
    let readiness = move || {
        let ready = observations.borrow().as_ref().is_some_and(|seen| seen.ready);
        std::future::ready(if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
    };
    let routes = routes.route("/readyz", get(readiness)).route("/livez", get(async || ()));
    if let Some(listener) = listener {
        // It retries every error by itself.
        axum::serve(listener, routes).await.ok();
    }
    std::future::pending().await
}
