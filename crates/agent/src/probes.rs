//! Answers the platform's probes, over plain HTTP. They give away nothing but yes or no.

use std::convert::Infallible;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use quorate_api::Observation;
use tokio::net::TcpListener;
use tokio::sync::watch;

pub(crate) async fn serve(
    listener: Option<TcpListener>,
    observations: watch::Receiver<Option<Observation>>,
) -> Infallible {
    let readiness = move || {
        let ready = observations.borrow().as_ref().is_some_and(|seen| seen.ready);
        std::future::ready(if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
    };
    let routes = Router::new().route("/readyz", get(readiness)).route("/livez", get(async || ()));
    if let Some(listener) = listener {
        // It retries every error by itself.
        axum::serve(listener, routes).await.ok();
    }
    std::future::pending().await
}
