//! Writes checkpoints before a switchover, on a primary that has to shut down to hand over.
//! Whatever is left for the shutdown to write lengthens the pause of writes.

use std::rc::Rc;
use std::time::Duration;

use quorate_engines::{Error, ReplicatedEngine};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::sql::context::Context;

/// Clients change more pages during a checkpoint, so it is repeated until one is this quick.
const QUICK: Duration = Duration::from_millis(100);

/// Under a heavy load no checkpoint is quick, and further ones would gain nothing.
const MAX_CHECKPOINTS: u32 = 4;

/// After this long the switchover goes ahead anyway.
const DEADLINE: Duration = Duration::from_secs(120);

/// The shorter deadline of an agent that has been told to stop, which waits only 20 s for a switchover.
const DEADLINE_WHEN_STOPPING: Duration = Duration::from_secs(8);

/// The checkpoints for one switchover. Dropping it stops them.
pub(super) struct Checkpoints(JoinSet<()>);

impl Checkpoints {
    pub(super) fn start(context: Rc<Context>, engine: Rc<dyn ReplicatedEngine>) -> Self {
        let mut task = JoinSet::new();
        task.spawn_local(async move {
            tokio::select! {
                outcome = write(&context, &*engine) => if let Err(error) = outcome {
                    tracing::warn!("{error}");
                },
                () = deadline(&context) => tracing::warn!("handing over before the checkpoint has ended"),
            }
            context.request_step();
        });
        Self(task)
    }

    pub(super) fn are_done(&mut self) -> bool {
        self.0.try_join_next();
        self.0.is_empty()
    }
}

async fn deadline(context: &Context) {
    let stopping = async {
        context.member.wait_until(|| context.awaits_handover.get()).await;
        sleep(DEADLINE_WHEN_STOPPING).await;
    };
    let _ = timeout(DEADLINE, stopping).await;
}

async fn write(context: &Context, engine: &dyn ReplicatedEngine) -> Result<(), Error> {
    let mut session = engine.session(&context.member.data_folder()).await?;
    for _ in 0..MAX_CHECKPOINTS {
        let began = Instant::now();
        session.checkpoint().await?;
        if began.elapsed() < QUICK {
            break;
        }
    }
    Ok(())
}
