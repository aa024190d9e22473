//! Records a cluster's events, in order and off the failover path.

use std::collections::BTreeSet;

use jiff::Timestamp;
use quorate_api::{DatabaseCluster, Event, EventType, Ordinal};
use quorate_planner::EventDraft;
use quorate_protocol::Warning;
use tokio::sync::mpsc;

use crate::context::Context;
use crate::link::Observations;

/// Logs and stores the events of one cluster. Its task ends once every clone is dropped and the
/// queue is empty.
#[derive(Clone)]
pub(crate) struct EventRecorder(mpsc::UnboundedSender<Event>);

impl EventRecorder {
    pub fn start(context: &Context, cluster: &DatabaseCluster) -> Self {
        let store = context.store.clone();
        let write_priority = context.write_priority.clone();
        let cluster = Box::new(DatabaseCluster { status: None, ..cluster.clone() });
        let (sender, mut events) = mpsc::unbounded_channel::<Event>();
        tokio::spawn(async move {
            while let Some(event) = events.recv().await {
                let name = &cluster.metadata.name;
                let Event { reason, message, .. } = &event;
                match event.kind {
                    EventType::Normal => tracing::info!(cluster = name, reason, "{message}"),
                    EventType::Warning => tracing::warn!(cluster = name, reason, "{message}"),
                }
                write_priority.yield_to_urgent().await;
                if let Err(error) = store.add_event(&cluster, &event).await {
                    tracing::warn!(cluster = name, %error, "cannot store an event");
                }
            }
        });
        Self(sender)
    }

    /// Queues events, with the present time.
    pub fn record(&self, events: impl IntoIterator<Item = EventDraft>) {
        for EventDraft { kind, reason, message } in events {
            self.send(kind, reason, message);
        }
    }

    fn send(&self, kind: EventType, reason: &str, message: String) {
        let event = Event { time: Timestamp::now(), kind, reason: reason.to_owned(), message };
        // This cannot fail, because the task outlives every sender.
        self.0.send(event).ok();
    }
}

/// The agents' warnings that are recorded as events already. Each stays in its agent's
/// observations for a while, and is forgotten here once that agent reports without it.
#[derive(Default)]
pub(crate) struct RecordedWarnings(BTreeSet<(Ordinal, Warning)>);

impl RecordedWarnings {
    /// Records an event for each warning in the observations that has none yet.
    pub fn record_new(
        &mut self,
        events: &EventRecorder,
        cluster: &str,
        observations: &Observations,
    ) {
        self.0.retain(|(member, warning)| {
            observations.get(member).is_none_or(|seen| seen.warnings.contains(warning))
        });
        for (member, seen) in observations {
            for warning in &seen.warnings {
                if self.0.insert((*member, warning.clone())) {
                    let message = format!("{}: {}", member.name(cluster), warning.message);
                    events.send(EventType::Warning, &warning.reason, message);
                }
            }
        }
    }
}
