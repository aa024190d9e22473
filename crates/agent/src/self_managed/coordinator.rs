//! While the record names this member as the coordinator, reads the cluster's topology and runs the
//! coordinator's tasks.

use std::cell::Ref;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::CoordinatorTask;
use quorate_engines::Error;
use quorate_protocol::{Assignment, MAX_MESSAGE_BYTES, Topology};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::context::{Context, cluster_of};
use crate::clock::back_off;
use crate::state::Published;

/// How often the topology is read.
const READ_INTERVAL: Duration = Duration::from_secs(1);

/// How often the topology is read while a member is disrupted or a task runs.
const BUSY_READ_INTERVAL: Duration = Duration::from_millis(250);

/// How long reading the topology may fail before that is reported. It fails during every election.
const FAILURE_GRACE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct CoordinatorStatus {
    /// The last topology, and when its reading began.
    pub topology: Option<(Instant, Topology)>,
    /// Why the topology cannot be read.
    pub problem: Option<String>,
    /// The last error of each task that has failed, by its key.
    pub failures: BTreeMap<String, String>,
}

pub(super) struct Coordinator {
    context: Rc<Context>,
    status: Published<CoordinatorStatus>,
}

impl Coordinator {
    pub(super) fn new(context: Rc<Context>) -> Self {
        Self { status: context.member.published(), context }
    }

    pub(super) fn status(&self) -> Ref<'_, CoordinatorStatus> {
        self.status.get()
    }

    pub(super) async fn run(self: &Rc<Self>) -> Infallible {
        tokio::join!(self.watch_topology(), self.run_tasks()).0
    }

    /// The stored assignment, if it names this member as the coordinator.
    fn appointment(&self) -> Option<Rc<Assignment>> {
        self.context.member.assignment().filter(|assignment| {
            cluster_of(assignment)
                .is_some_and(|cluster| cluster.coordinator == Some(assignment.member))
        })
    }

    fn appointment_while_live(&self) -> Option<Rc<Assignment>> {
        self.appointment().filter(|_| self.context.is_live())
    }

    async fn watch_topology(&self) -> Infallible {
        let member = &self.context.member;
        let mut last_success = Instant::now();
        loop {
            let Some(assignment) = self.appointment_while_live() else {
                self.status.update(|status| status.problem = None);
                member.wait_for(|| self.appointment_while_live()).await;
                last_success = Instant::now();
                continue;
            };
            let began = Instant::now();
            match self.read_topology(&assignment).await {
                Ok(topology) => {
                    last_success = Instant::now();
                    self.status.update(|status| {
                        status.topology = Some((began, topology));
                        status.problem = None;
                    });
                }
                Err(error) if last_success.elapsed() > FAILURE_GRACE => {
                    self.status.update(|status| status.problem = Some(error.to_string()));
                }
                Err(error) => tracing::debug!("{error}"),
            }
            let is_busy = cluster_of(&assignment).is_some_and(|cluster| {
                !cluster.disruptions.is_empty() || !cluster.tasks.is_empty()
            });
            let order_changed = member.wait_until(|| {
                member.assignment().is_none_or(|latest| latest.order != assignment.order)
            });
            let _ =
                timeout(if is_busy { BUSY_READ_INTERVAL } else { READ_INTERVAL }, order_changed)
                    .await;
        }
    }

    async fn read_topology(&self, assignment: &Assignment) -> Result<Topology, Error> {
        let engine = &self.context.engine;
        if !assignment.order.bootstrapped {
            engine.bootstrap().await?;
        }
        let topology =
            Topology { revision: assignment.order.revision, ..engine.topology(assignment).await? };
        // The rest of an observation has to fit into the same message.
        if serde_json::to_vec(&topology).map_or(0, |json| json.len()) > MAX_MESSAGE_BYTES / 4 * 3 {
            let replicas: usize = topology.shards.iter().map(|shard| shard.replicas.len()).sum();
            return Err(Error::Unsound(format!(
                "its {replicas} replicas are more than Quorate can follow"
            )));
        }
        Ok(topology)
    }

    /// Starts each task that the record lists, and cancels it when the record no longer does.
    async fn run_tasks(self: &Rc<Self>) -> Infallible {
        let mut running = BTreeMap::new();
        let listed = || {
            let tasks = self
                .appointment()
                .and_then(|assignment| Some(cluster_of(&assignment)?.tasks.clone()));
            tasks.unwrap_or_default()
        };
        loop {
            let changed = || Some(listed()).filter(|tasks| !tasks.keys().eq(running.keys()));
            let wanted = self.context.member.wait_for(changed).await;
            running.retain(|key, _| wanted.contains_key(key));
            self.status.update(|status| status.failures.retain(|key, _| wanted.contains_key(key)));
            for (key, task) in wanted {
                let start = || tokio::task::spawn_local(self.clone().run_task(key.clone(), task));
                running.entry(key.clone()).or_insert_with(|| AbortOnDropHandle::new(start()));
            }
        }
    }

    /// A copy is tried once, because the planner may know a better place for it. Any other task is
    /// retried until it succeeds or is withdrawn.
    async fn run_task(self: Rc<Self>, key: String, task: CoordinatorTask) {
        let is_copy = matches!(task, CoordinatorTask::Copy { .. });
        let failed_copies = self
            .appointment()
            .and_then(|assignment| Some(cluster_of(&assignment)?.copy_failures.as_ref()?.0));
        let mut failures =
            failed_copies.filter(|_| is_copy).map_or(0, |count| count.saturating_add(2));
        loop {
            sleep(back_off(failures)).await;
            let assignment = self.context.member.wait_for(|| self.appointment_while_live()).await;
            tracing::info!("running a coordinator task: {task:?}");
            let Err(error) = self.context.engine.run_task(&key, &task, &assignment).await else {
                return;
            };
            tracing::warn!("{error}");
            self.status
                .update(|status| drop(status.failures.insert(key.clone(), error.to_string())));
            if is_copy {
                return;
            }
            failures = failures.max(2) + 1;
        }
    }
}
