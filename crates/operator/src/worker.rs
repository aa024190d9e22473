//! Work that runs beside a conductor, always toward the latest wish.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::Obstacle;
use crate::backoff::Backoff;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

/// Wakes the receivers only if the value is new.
pub(crate) fn update<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|held| {
        let is_new = *held != value;
        if is_new {
            *held = value;
        }
        is_new
    });
}

/// The last wish that was tried, and how that went.
pub(crate) type Attempt<W> = Option<(Arc<W>, Result<(), Obstacle>)>;

/// Carries out each new wish, and tries a failed one again until it works or is replaced.
pub(crate) struct Worker<W> {
    wish: watch::Sender<Option<Arc<W>>>,
    pub attempt: watch::Receiver<Attempt<W>>,
    _task: AbortOnDropHandle<()>,
}

impl<W: Clone + PartialEq + Send + Sync + 'static> Worker<W> {
    pub fn start<F>(work: impl Fn(W) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), Obstacle>> + Send,
    {
        let (wish, mut wishes) = watch::channel(None::<Arc<W>>);
        let (attempts, attempt) = watch::channel(None);
        let task = tokio::spawn(async move {
            let mut backoff = Backoff::new(FIRST_RETRY, SLOWEST_RETRY);
            loop {
                let wish = wishes.borrow_and_update().clone();
                let mut failed = false;
                if let Some(wish) = wish {
                    // Boxed, so that a worker at rest is small.
                    let working = Box::pin(work(W::clone(&wish)));
                    let result = AssertUnwindSafe(working).catch_unwind().await;
                    let bug = || Obstacle::Failed("The operator hit a bug; see its log.".into());
                    let result = result.unwrap_or_else(|_| Err(bug()));
                    failed = result.is_err();
                    update(&attempts, Some((wish, result)));
                }
                let pause = backoff.next_pause();
                if !failed {
                    backoff.reset();
                }
                tokio::select! {
                    changed = wishes.changed() => if changed.is_err() { return },
                    () = tokio::time::sleep(pause), if failed => {}
                }
            }
        });
        Self { wish, attempt, _task: AbortOnDropHandle::new(task) }
    }

    /// Sets what to work toward; with `None`, nothing more is done.
    pub fn wish(&self, wish: Option<impl Into<Arc<W>>>) {
        update(&self.wish, wish.map(Into::into));
    }

    /// Whether the latest wish was carried out.
    pub fn is_done(&self) -> bool {
        self.has_done(|done| self.wishes(done))
    }

    /// Whether it has no wish.
    pub fn is_idle(&self) -> bool {
        self.wish.borrow().is_none()
    }

    /// How the last attempt went, if it was at a wish that is `good_enough`.
    pub fn outcome(&self, good_enough: impl Fn(&W) -> bool) -> Option<Result<(), Obstacle>> {
        Some(self.attempt.borrow().as_ref().filter(|(wish, _)| good_enough(wish))?.1.clone())
    }

    /// Whether that is the latest wish.
    pub fn wishes(&self, wish: &W) -> bool {
        Some(wish) == self.wish.borrow().as_deref()
    }

    /// Whether the last attempt worked, and was at a wish that is `good_enough`.
    pub fn has_done(&self, good_enough: impl Fn(&W) -> bool) -> bool {
        matches!(&*self.attempt.borrow(), Some((done, Ok(()))) if good_enough(done))
    }

    /// Whether the last attempt, however it went, was at a wish that is `good_enough`.
    pub fn has_tried(&self, good_enough: impl Fn(&W) -> bool) -> bool {
        self.attempt.borrow().as_ref().is_some_and(|(wish, _)| good_enough(wish))
    }

    /// Why the last attempt failed, if it did and `still_applies` to its wish.
    pub fn problem(&self, still_applies: impl Fn(&W) -> bool) -> Option<Obstacle> {
        self.outcome(still_applies)?.err()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test]
    async fn work_that_panics_is_reported_and_tried_again() {
        let tries = AtomicU32::new(0);
        let mut worker = Worker::start(move |()| {
            let first = tries.fetch_add(1, Ordering::Relaxed) == 0;
            async move { if first { panic!("on purpose") } else { Ok(()) } }
        });
        worker.wish(Some(()));
        worker.attempt.changed().await.unwrap();
        assert!(matches!(worker.problem(|()| true), Some(Obstacle::Failed(_))));
        worker.attempt.changed().await.unwrap();
        assert!(worker.is_done());
    }
}
