//! The held stream to one agent.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use quorate_api::{Address, Ordinal, Record};
use quorate_protocol::{Activity, Assignment, Observation, Tasks, ToAgent};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use crate::backoff::Backoff;
use crate::{AgentStream, Platform};

/// An agent reports more than once a second. After this long without a word, its member is unknown.
pub(crate) const SILENCE: Duration = Duration::from_secs(3);

const FIRST_REDIAL: Duration = Duration::from_millis(10);
const SLOWEST_REDIAL: Duration = Duration::from_millis(500);

/// An assignment that an agent could not store is offered again this often.
const RESEND: Duration = Duration::from_secs(1);

pub(crate) type Observations = BTreeMap<Ordinal, Observation>;

/// What each agent said last.
#[derive(Default)]
pub(crate) struct Heard {
    /// A map has room for eleven values, so they are boxed.
    latest: BTreeMap<Ordinal, Box<Observation>>,
    pub at_rest: bool,
}

impl Heard {
    pub fn all(&self) -> Observations {
        self.latest.iter().map(|(member, seen)| (*member, Observation::clone(seen))).collect()
    }

    /// Says whether to plan again for it now. Under load each observation has a new position and
    /// lag, and at rest those can wait for the next tick.
    fn note(&mut self, seen: Observation) -> bool {
        let Some(held) = self.latest.get_mut(&seen.member) else {
            self.latest.insert(seen.member, seen.into());
            return true;
        };
        if self.at_rest {
            let (old, new) = (&mut held.replication, &seen.replication);
            if let (Some(old), Some(new)) = (&mut old.position, &new.position) {
                old.clone_from(new);
            }
            if let (Activity::Following { lag: old, .. }, Activity::Following { lag: new, .. }) =
                (&mut old.activity, new.activity)
            {
                *old = new;
            }
        }
        let is_news = **held != seen;
        if is_news {
            **held = seen;
        }
        is_news
    }
}

/// Keeps one member's entry in `observations` true for as long as it lives.
pub(crate) struct Link {
    pub address: Address,
    assignment: watch::Sender<Option<Assignment<Record>>>,
    tasks: watch::Sender<Option<Arc<Tasks>>>,
    _task: AbortOnDropHandle<()>,
    dialler: Dialler,
}

#[derive(Clone)]
struct Dialler {
    platform: Arc<dyn Platform>,
    member: Ordinal,
    observations: watch::Sender<Heard>,
    tasks: watch::Receiver<Option<Arc<Tasks>>>,
}

impl Link {
    pub fn open(
        platform: Arc<dyn Platform>,
        connector: TlsConnector,
        member: Ordinal,
        address: Address,
        observations: watch::Sender<Heard>,
    ) -> Self {
        let (assignment, assignments) = watch::channel(None);
        let tasks = watch::Sender::new(None);
        let dialler = Dialler { platform, member, observations, tasks: tasks.subscribe() };
        let task = tokio::spawn(dialler.clone().run(connector, address.clone(), assignments));
        Self { address, assignment, tasks, _task: AbortOnDropHandle::new(task), dialler }
    }

    pub fn assign(&self, assignment: Option<Assignment<Record>>) {
        crate::worker::update(&self.assignment, assignment);
    }

    /// With none, the agent keeps those that it has.
    pub fn entrust(&self, tasks: Option<Arc<Tasks>>) {
        crate::worker::update(&self.tasks, tasks);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // Closed first, so that the task reports nothing after the entry is gone.
        drop(std::mem::take(&mut self.assignment));
        self.dialler.forget();
    }
}

type Assignments = watch::Receiver<Option<Assignment<Record>>>;

impl Dialler {
    /// Whether there was anything to forget.
    fn forget(&self) -> bool {
        self.observations.send_if_modified(|all| all.latest.remove(&self.member).is_some())
    }

    async fn run(self, connector: TlsConnector, address: Address, mut assignments: Assignments) {
        let mut backoff = Backoff::new(FIRST_REDIAL, SLOWEST_REDIAL);
        loop {
            let Err(error) = self.converse(&connector, &address, &mut assignments).await;
            tracing::debug!(%address, %error, "no stream to the agent");
            if self.forget() {
                backoff.reset();
            }
            sleep(backoff.next_pause()).await;
        }
    }

    async fn converse(
        &self,
        connector: &TlsConnector,
        address: &Address,
        assignments: &mut Assignments,
    ) -> io::Result<std::convert::Infallible> {
        let mut stream =
            Box::pin(AgentStream::dial(&*self.platform, connector, self.member, address)).await?;
        let (mut heard, mut sent) = (Instant::now(), Instant::now());
        let mut tasks = self.tasks.clone();
        assignments.mark_changed();
        tasks.mark_changed();
        loop {
            let message = tokio::select! {
                Ok(()) = tasks.changed() => {
                    tasks.borrow_and_update().as_deref().map(|it| ToAgent::Tasks(it.clone().into()))
                }
                changed = assignments.changed() => {
                    changed.map_err(io::Error::other)?;
                    sent = Instant::now();
                    assignments.borrow_and_update().clone().map(|it| ToAgent::Assignment(it.into()))
                }
                seen = timeout_at(heard + SILENCE, stream.receive()) => {
                    let seen = seen??;
                    heard = Instant::now();
                    if sent.elapsed() > RESEND && !has_stored(&seen, &assignments.borrow()) {
                        assignments.mark_changed();
                    }
                    self.observations.send_if_modified(|all| {
                        assignments.has_changed().is_ok() && all.note(seen)
                    });
                    None
                }
            };
            if let Some(message) = message {
                Box::pin(stream.send(message)).await?;
            }
        }
    }
}

fn has_stored(seen: &Observation, assignment: &Option<Assignment<Record>>) -> bool {
    assignment.as_ref().is_none_or(|assignment| {
        seen.record.as_ref() == Some(&assignment.record)
            && seen.generation == Some(assignment.generation)
    })
}

#[cfg(test)]
mod tests {
    use quorate_api::{DiskId, History, Source};
    use quorate_protocol::SettingsState;
    use serde_json::json;

    use super::*;

    /// A replica that has applied so many writes.
    fn replica(writes: u64, contact: &str) -> serde_json::Result<Observation> {
        let (source, none) = (Source::Server("a".into()), History::default());
        let applied = History::from_iter([(source.clone(), 1, writes)]);
        serde_json::from_value(json!({
            "protocol": 1, "member": Ordinal(1), "disk": DiskId(1), "server": "running",
            "confirmed": true, "ready": true, "marked": false, "roomForCopy": true,
            "tuning": SettingsState::Applied, "startedUnder": 1,
            "saved": none, "unlogged": none, "clash": none,
            "replication": {
                "position": {"source": source, "applied": applied, "received": none},
                "activity": Activity::Following { receiving: true, lag: Duration::from_millis(writes) },
                "contact": contact, "sawPrimary": true,
            },
        }))
    }

    #[test]
    fn at_rest_a_new_position_and_lag_are_kept_but_are_no_news() {
        let mut heard = Heard::default();
        for (writes, contact, at_rest, is_news) in [
            (1, "heard", true, true),
            (2, "heard", true, false),
            (3, "heard", false, true),
            (3, "heard", false, false),
            (4, "refused", true, true),
        ] {
            let seen = replica(writes, contact).unwrap();
            heard.at_rest = at_rest;
            assert_eq!(heard.note(seen.clone()), is_news, "{writes} {contact}");
            assert_eq!(heard.all(), Observations::from([(seen.member, seen)]));
        }
    }
}
