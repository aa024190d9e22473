//! The task loop that runs a reconciler beside the cluster reconciler.

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use quorate_planner::Obstacle;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::backoff::Backoff;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

/// Replaces the value in a channel, and wakes the receivers only if it differs. An equal value is
/// stored too, so that the channel does not keep an old copy of shared data alive.
pub(crate) fn send_if_changed<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|held| {
        let has_changed = *held != value;
        *held = value;
        has_changed
    });
}

/// Runs `work`, and gives `None` if it panics. The panic hook has logged the cause by then.
pub(crate) async fn catch_panic<T>(work: impl Future<Output = T>) -> Option<T> {
    AssertUnwindSafe(work).catch_unwind().await.ok()
}

/// Brings one part of a cluster to a desired state.
pub(crate) trait Reconciler: Send + 'static {
    /// What to work toward. A value that differs from the last one starts a new pass.
    type Desired: PartialEq + Send + Sync + 'static;

    /// One pass, which a change of the desired state does not interrupt. After an obstacle or a
    /// panic it is repeated, with growing pauses.
    fn reconcile(
        &mut self,
        desired: &Self::Desired,
    ) -> impl Future<Output = Result<(), Obstacle>> + Send;

    /// Completes when a pass that succeeded is to be repeated for the same desired state. By default
    /// it never is. The wait may be cancelled.
    fn next_pass_due(&mut self) -> impl Future<Output = ()> + Send {
        pending()
    }

    /// Called when there is no desired state any more.
    fn reset(&mut self) {}
}

/// A finished pass of a reconciler.
#[derive(PartialEq)]
struct Pass<D> {
    desired: Arc<D>,
    outcome: Result<(), Obstacle>,
}

/// The handle of a task that runs one [`Reconciler`]. Dropping it ends the task.
pub(crate) struct Worker<D> {
    desired: watch::Sender<Option<Arc<D>>>,
    last_pass: watch::Receiver<Option<Pass<D>>>,
    _task: AbortOnDropHandle<()>,
}

impl<D: PartialEq + Send + Sync + 'static> Worker<D> {
    pub fn start(reconciler: impl Reconciler<Desired = D>) -> Self {
        let (desired, desired_receiver) = watch::channel(None);
        let (pass_sender, last_pass) = watch::channel(None);
        let task = tokio::spawn(run(reconciler, desired_receiver, pass_sender));
        Self { desired, last_pass, _task: AbortOnDropHandle::new(task) }
    }

    /// Sets what to work toward. With `None`, no further pass starts.
    pub fn set_desired(&self, desired: Option<impl Into<Arc<D>>>) {
        send_if_changed(&self.desired, desired.map(Into::into));
    }

    /// Waits for a pass whose desired state or outcome is not that of the pass before.
    pub async fn changed(&mut self) {
        self.last_pass.changed().await.ok();
    }

    /// Whether there is no desired state.
    pub fn is_idle(&self) -> bool {
        self.desired.borrow().is_none()
    }

    /// The outcome of the last pass, if that was for a desired state that `is_relevant`.
    pub fn outcome(&self, is_relevant: impl Fn(&D) -> bool) -> Option<Result<(), Obstacle>> {
        let pass = self.last_pass.borrow();
        pass.as_ref().filter(|pass| is_relevant(&pass.desired)).map(|pass| pass.outcome.clone())
    }

    /// The outcome of the last pass, if that was for the latest desired state.
    pub fn current_outcome(&self) -> Option<Result<(), Obstacle>> {
        let latest = self.desired.borrow().clone()?;
        self.outcome(|desired| *desired == *latest)
    }

    /// Whether the last pass succeeded, and was for a desired state that `is_relevant`.
    pub fn has_reached(&self, is_relevant: impl Fn(&D) -> bool) -> bool {
        self.outcome(is_relevant) == Some(Ok(()))
    }

    /// Whether the last pass, however it went, was for a desired state that `is_relevant`.
    pub fn has_tried(&self, is_relevant: impl Fn(&D) -> bool) -> bool {
        self.outcome(is_relevant).is_some()
    }
}

async fn run<R: Reconciler>(
    mut reconciler: R,
    mut desired: watch::Receiver<Option<Arc<R::Desired>>>,
    last_pass: watch::Sender<Option<Pass<R::Desired>>>,
) {
    let mut backoff = Backoff::new(FIRST_RETRY, SLOWEST_RETRY);
    loop {
        let latest = desired.borrow_and_update().clone();
        let is_idle = latest.is_none();
        let mut has_failed = false;
        if let Some(latest) = latest {
            // Boxed, so that a worker at rest is small.
            let outcome = catch_panic(Box::pin(reconciler.reconcile(&latest))).await;
            let bug = || Err(Obstacle::Failed("The operator hit a bug; see its log.".to_owned()));
            let outcome = outcome.unwrap_or_else(bug);
            has_failed = outcome.is_err();
            send_if_changed(&last_pass, Some(Pass { desired: latest, outcome }));
        } else {
            reconciler.reset();
        }
        let pause = backoff.next_pause();
        if !has_failed {
            backoff.reset();
        }
        tokio::select! {
            changed = desired.changed() => if changed.is_err() { return },
            () = tokio::time::sleep(pause), if has_failed => {}
            () = reconciler.next_pass_due(), if !has_failed && !is_idle => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct PanicsOnce {
        has_panicked: bool,
    }

    impl Reconciler for PanicsOnce {
        type Desired = u8;

        async fn reconcile(&mut self, _: &u8) -> Result<(), Obstacle> {
            if !std::mem::replace(&mut self.has_panicked, true) {
                panic!("on purpose");
            }
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_pass_that_panics_is_reported_and_repeated() {
        let mut worker = Worker::start(PanicsOnce { has_panicked: false });
        worker.set_desired(Some(1));
        worker.changed().await;
        assert!(matches!(worker.current_outcome(), Some(Err(Obstacle::Failed(_)))));
        worker.changed().await;
        assert_eq!(worker.current_outcome(), Some(Ok(())));
    }

    #[tokio::test]
    async fn the_outcome_for_an_earlier_desired_state_is_not_current() {
        let mut worker = Worker::start(PanicsOnce { has_panicked: true });
        worker.set_desired(Some(1));
        worker.changed().await;
        worker.set_desired(Some(2));
        assert_eq!(worker.current_outcome(), None);
        assert!(worker.has_reached(|desired| *desired == 1));
    }
}
