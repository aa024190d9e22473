//! Kubernetes Events: writing Quorate's own about a cluster, and reading those about any object.
//!
//! This does not use kube's `Recorder`. That needs `create` and `patch` in the API group
//! `events.k8s.io`, which the Roles of existing installations do not grant. It also sets an event's
//! time by itself, and folds a repeat into the earlier event, which `quorate events` would miss.

use k8s_openapi::api::core::v1 as core;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client};
use quorate_api::{API_VERSION, DatabaseCluster, Event, EventType};
use serde_json::json;

use crate::client::{self, ApiError, call};
use crate::names::FIELD_MANAGER;

/// The longest message that the API server accepts, in bytes.
const LONGEST_MESSAGE: usize = 1024;

pub(crate) async fn create(
    client: &Client,
    cluster: &DatabaseCluster,
    event: &Event,
) -> Result<(), ApiError> {
    let metadata = &cluster.metadata;
    let object = json!({
        "metadata": {"generateName": format!("{}.", metadata.name)},
        "involvedObject": {
            "apiVersion": API_VERSION, "kind": DatabaseCluster::KIND,
            "namespace": metadata.namespace, "name": metadata.name, "uid": metadata.uid,
        },
        "type": event.kind,
        "reason": event.reason,
        "action": event.reason,
        "message": truncated_message(event),
        "eventTime": event.time,
        "firstTimestamp": event.time,
        "lastTimestamp": event.time,
        "count": 1,
        "source": {"component": FIELD_MANAGER},
        "reportingComponent": FIELD_MANAGER,
        "reportingInstance": std::env::var("HOSTNAME").unwrap_or(FIELD_MANAGER.to_owned()),
    });
    let object: core::Event = client::from_json(object)?;
    let api = Api::namespaced(client.clone(), &metadata.namespace);
    call("write an event", api.create(&PostParams::default(), &object)).await.map(drop)
}

/// Records an event of the platform's own. A failing step is retried for ever, so a warning is
/// skipped while Kubernetes still has an identical one.
pub(crate) async fn record(
    client: &Client,
    cluster: &DatabaseCluster,
    kind: EventType,
    reason: &str,
    message: &str,
) {
    let metadata = &cluster.metadata;
    let time = jiff::Timestamp::now();
    let event = &Event { time, kind, reason: reason.to_owned(), message: message.to_owned() };
    let stored = async {
        let is_identical =
            |known: &Event| known.reason == reason && known.message == truncated_message(event);
        if kind == EventType::Warning
            && list(client, &metadata.namespace, &metadata.uid).await?.iter().any(is_identical)
        {
            return Ok(());
        }
        create(client, cluster, event).await
    };
    if let Err(error) = stored.await {
        tracing::warn!(cluster = metadata.name, %error, "cannot store an event");
    }
}

fn truncated_message(event: &Event) -> &str {
    &event.message[..event.message.floor_char_boundary(LONGEST_MESSAGE)]
}

/// The events about the object with this UID, oldest first.
pub(crate) async fn list(
    client: &Client,
    namespace: &str,
    uid: &str,
) -> Result<Vec<Event>, ApiError> {
    let api = Api::<core::Event>::namespaced(client.clone(), namespace);
    let params = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
    let mut events: Vec<_> =
        call("list events", api.list(&params)).await?.into_iter().map(read).collect();
    events.sort_by_key(|event| event.time);
    Ok(events)
}

fn read(event: core::Event) -> Event {
    let time = event.event_time.map(|time| time.0).or(event.last_timestamp.map(|time| time.0));
    let micros = time.map_or(0, |time| time.as_microsecond());
    Event {
        time: jiff::Timestamp::from_microsecond(micros).unwrap_or_default(),
        kind: if event.type_.as_deref() == Some("Warning") {
            EventType::Warning
        } else {
            EventType::Normal
        },
        reason: event.reason.unwrap_or_default(),
        message: event.message.unwrap_or_default(),
    }
}
