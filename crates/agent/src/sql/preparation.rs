//! Prepares a primary for a switchover, while its clients go on: long transactions get a moment to
//! end, and a server that has to shut down writes its changed pages first.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use quorate_engines::{Error, SwitchoverSession};
use quorate_protocol::Preparation;
use tokio::time::{Instant, sleep, timeout};

use super::context::Context;
use super::readings::Report;
use crate::state::Published;

/// Clients change more pages during a checkpoint, so it is repeated until one is this quick.
const QUICK_CHECKPOINT: Duration = Duration::from_millis(100);

/// Under a heavy load no checkpoint is quick, and further ones would gain nothing.
const MAX_CHECKPOINTS: u32 = 4;

/// A transaction counts as long if it is open in two lists that are this far apart.
const LONG_TRANSACTION: Duration = Duration::from_millis(120);

/// How long a switchover waits for long transactions.
const TRANSACTION_DEADLINE: Duration = Duration::from_secs(5);

/// A transaction that was open for this long may take the successor as long to apply, as an
/// ALTER TABLE does.
const SLOW_TO_APPLY: Duration = Duration::from_millis(750);

/// The pause after such a transaction. A successor that is still applying it then lags by more than
/// a second, so the planner waits for it before it pauses writes.
const TIME_FOR_LAG_TO_SHOW: Duration = Duration::from_millis(1500);

/// A wait for transactions that is longer than this is followed by more checkpoints.
const CHECKPOINT_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// After this long the switchover goes ahead anyway.
const DEADLINE: Duration = Duration::from_secs(120);

/// The shorter deadline of an agent that has been told to stop, which waits only 20 s for a switchover.
const DEADLINE_WHEN_STOPPING: Duration = Duration::from_secs(8);

pub(super) struct Preparer {
    context: Rc<Context>,
    /// It is `None` only from the end of a preparation until that switchover goes on or is abandoned.
    remaining: Published<Option<Preparation>>,
}

impl Preparer {
    pub(super) fn new(context: Rc<Context>) -> Self {
        let remaining = Published::new(&context.member.changes, Some(Preparation::Transactions));
        Self { context, remaining }
    }

    /// See [`quorate_protocol::Observation::preparation`].
    pub(super) fn remaining(&self) -> Option<Preparation> {
        self.remaining.get().filter(|_| self.context.report_is(Report::is_leading))
    }

    pub(super) async fn run(&self) -> Infallible {
        let member = &self.context.member;
        let hands_over =
            || member.assignment().is_some_and(|assignment| assignment.order.hands_over);
        loop {
            member.wait_until(hands_over).await;
            tokio::select! {
                biased;
                () = member.wait_until(|| !hands_over()) => {}
                outcome = self.prepare() => if let Err(error) = outcome {
                    tracing::warn!("{error}");
                },
                () = self.deadline() => tracing::warn!("handing over now, because the preparation takes too long"),
            }
            self.remaining.set(None);
            member.wait_until(|| !hands_over()).await;
            self.remaining.set(Some(Preparation::Transactions));
        }
    }

    async fn deadline(&self) {
        let stopping = async {
            self.context.member.wait_until(|| self.context.awaits_handover.get()).await;
            sleep(DEADLINE_WHEN_STOPPING).await;
        };
        let _ = timeout(DEADLINE, stopping).await;
    }

    async fn prepare(&self) -> Result<(), Error> {
        let data = self.context.member.data_folder();
        let mut session = self.context.engine.switchover_session(&data).await?;
        self.write_checkpoints(&mut *session).await?;
        self.remaining.set(Some(Preparation::Transactions));
        let waited = wait_for_long_transactions(&mut *session).await?;
        if waited > CHECKPOINT_AGAIN_AFTER {
            self.write_checkpoints(&mut *session).await?;
        }
        Ok(())
    }

    async fn write_checkpoints(&self, session: &mut dyn SwitchoverSession) -> Result<(), Error> {
        self.remaining.set(Some(Preparation::Checkpoint));
        for _ in 0..MAX_CHECKPOINTS {
            let began = Instant::now();
            session.checkpoint().await?;
            if began.elapsed() < QUICK_CHECKPOINT {
                break;
            }
        }
        Ok(())
    }
}

/// Returns how long it has waited.
async fn wait_for_long_transactions(
    session: &mut dyn SwitchoverSession,
) -> Result<Duration, Error> {
    let began = Instant::now();
    let mut open = session.open_transactions().await?;
    let mut any_is_long = !open.is_empty();
    while any_is_long {
        if began.elapsed() > TRANSACTION_DEADLINE {
            tracing::warn!("handing over although transactions are open, which ends them");
            return Ok(began.elapsed());
        }
        sleep(LONG_TRANSACTION).await;
        let earlier = std::mem::replace(&mut open, session.open_transactions().await?);
        any_is_long = !open.is_disjoint(&earlier);
    }
    if began.elapsed() > SLOW_TO_APPLY {
        sleep(TIME_FOR_LAG_TO_SHOW).await;
    }
    Ok(began.elapsed())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use async_trait::async_trait;

    use super::*;

    /// A server with a new short transaction at every look, and a long one until that moment.
    struct Busy(Instant);

    #[async_trait(?Send)]
    impl SwitchoverSession for Busy {
        async fn checkpoint(&mut self) -> Result<(), Error> {
            Ok(())
        }

        async fn open_transactions(&mut self) -> Result<BTreeSet<String>, Error> {
            let long = (Instant::now() < self.0).then(|| "long".to_owned());
            Ok(long.into_iter().chain([format!("{:?}", Instant::now())]).collect())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn short_transactions_hold_no_switchover_up_and_a_long_one_only_until_the_deadline() {
        for (lasts, expected) in [(0, 120), (500, 600), (2000, 2040 + 1500), (60_000, 5040)] {
            let mut server = Busy(Instant::now() + Duration::from_millis(lasts));
            let waited = wait_for_long_transactions(&mut server).await.unwrap();
            assert_eq!(waited.as_millis(), expected, "{lasts}");
        }
    }
}
