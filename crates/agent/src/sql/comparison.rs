//! Runs this member's part of `quorate verify`.
//!
//! Each comparison is a task that owns its connections. The task ends, and so releases all that it
//! holds, when the command says so, when the command falls silent, or when the primary changes.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use quorate_engines::Error;
use quorate_engines::comparison::{Comparable, Comparer};
use quorate_protocol::comparison::{
    Fingerprint, LEASE, Object, PAGE, Progress, Reply, Request, Step,
};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::context::Context;

/// How long a reply waits for the step to end.
const REPLY_WITHIN: Duration = Duration::from_secs(1);

pub(super) struct Comparisons {
    context: Rc<Context>,
    /// The comparisons that are in progress, by ID.
    running: Rc<RefCell<BTreeMap<u64, Rc<Comparison>>>>,
}

/// What a comparison's task shares with the requests about it.
struct Comparison {
    next_step: Cell<Option<Step>>,
    step_given: Notify,
    step_done: Notify,
    ended: CancellationToken,
    last_request: Cell<Instant>,
    progress: RefCell<Progress>,
    failure: RefCell<Option<String>>,
}

fn comparable(context: &Context) -> Result<&dyn Comparable, Error> {
    context.engine.comparison().ok_or(Error::Unsupported("comparisons"))
}

impl Comparisons {
    pub(super) fn new(context: Rc<Context>) -> Self {
        Self { context, running: Rc::default() }
    }

    pub(super) async fn answer(&self, request: Request) -> Result<Reply, Error> {
        let find = |id| self.running.borrow().get(&id).cloned();
        match request {
            Request::ListScopes => {
                let data = self.context.member.data_folder();
                Ok(Reply::Scopes(comparable(&self.context)?.scopes(&data).await?))
            }
            Request::Begin(scope) => Ok(Reply::Begun(self.begin(scope))),
            Request::Continue { id, step } => {
                let expired = || Error::Run(format!("its agent heard nothing for {LEASE:?}"));
                find(id).ok_or_else(expired)?.advance(step).await.map(Reply::Progress)
            }
            Request::End(id) => {
                if let Some(comparison) = find(id) {
                    comparison.ended.cancel();
                }
                Ok(Reply::Ended)
            }
        }
    }

    fn begin(&self, scope: String) -> u64 {
        let id = rand::random();
        let comparison = Rc::new(Comparison {
            next_step: Cell::default(),
            step_given: Notify::new(),
            step_done: Notify::new(),
            ended: CancellationToken::new(),
            last_request: Cell::new(Instant::now()),
            progress: RefCell::default(),
            failure: RefCell::default(),
        });
        self.running.borrow_mut().insert(id, comparison.clone());
        let context = self.context.clone();
        let running = self.running.clone();
        tokio::task::spawn_local(async move {
            let work = async {
                if let Err(error) = comparison.run(&context, &scope).await {
                    comparison.failure.replace(Some(error.to_string()));
                    comparison.step_done.notify_waiters();
                }
            };
            // The entry outlives a failure, so that the command can still learn the reason.
            tokio::join!(work, async {
                let is_abandoned = || comparison.last_request.get().elapsed() > LEASE;
                comparison.ended.run_until_cancelled(context.member.wait_until(is_abandoned)).await;
                comparison.ended.cancel();
            });
            running.borrow_mut().remove(&id);
        });
        id
    }
}

impl Comparison {
    /// Starts a step if one is given, and waits a moment for the present step to end.
    async fn advance(&self, step: Option<Step>) -> Result<Progress, Error> {
        self.last_request.set(Instant::now());
        if step.is_some() {
            self.progress.replace(Progress { busy: true, ..Progress::default() });
            self.next_step.set(step);
            self.step_given.notify_one();
        }
        let can_reply = self.failure.borrow().is_some() || {
            let progress = self.progress.borrow();
            !progress.busy || progress.fingerprints.len() >= PAGE
        };
        if !can_reply {
            timeout(REPLY_WITHIN, self.step_done.notified()).await.ok();
        }
        if let Some(failure) = self.failure.borrow().clone() {
            return Err(Error::Run(failure));
        }
        let mut progress = self.progress.borrow_mut();
        let unsent = progress.fingerprints.len().saturating_sub(PAGE);
        Ok(Progress {
            busy: progress.busy || unsent > 0,
            position: progress.position.clone(),
            reading: progress.reading.clone(),
            fingerprints: progress.fingerprints.split_off(unsent),
        })
    }

    async fn run(&self, context: &Context, scope: &str) -> Result<(), Error> {
        let serving_epoch = || {
            let assignment =
                context.member.assignment().filter(|_| !context.member.is_stopping())?;
            (!assignment.order.pauses_writes).then_some(assignment.order.epoch)
        };
        let epoch = serving_epoch();
        let data = context.member.data_folder();
        let mut comparer = comparable(context)?.comparer(&data, scope).await?;
        let outcome = tokio::select! {
            biased;
            () = self.ended.cancelled() => Ok(()),
            // A failover may need the applier that the comparison holds back.
            () = context.member.wait_until(|| epoch.is_none() || serving_epoch() != epoch) => {
                Err(Error::Run("the primary is changing, or this member is stopping".to_owned()))
            }
            failure = self.take_steps(comparer.as_mut()) => failure,
        };
        comparer.close().await;
        outcome
    }

    /// Takes each step as it is given, and returns only if one fails.
    async fn take_steps(&self, comparer: &mut dyn Comparer) -> Result<(), Error> {
        loop {
            self.step_given.notified().await;
            let Some(step) = self.next_step.take() else { continue };
            let position = match step {
                Step::Locate => Some(comparer.locate().await?),
                Step::CatchUp { position, patience } => {
                    comparer.catch_up(&position, patience).await.map(|()| None)?
                }
                Step::Hold => comparer.hold().await?,
                Step::Choose(held) => Some(comparer.choose_snapshot(&held).await?),
                Step::Match(position) => comparer.match_snapshot(&position).await.map(|()| None)?,
                Step::Read(only) => self.read(comparer, only.as_ref()).await.map(|()| None)?,
            };
            let mut progress = self.progress.borrow_mut();
            (progress.busy, progress.position, progress.reading) = (false, position, None);
            self.step_done.notify_waiters();
        }
    }

    async fn read(
        &self,
        comparer: &mut dyn Comparer,
        only: Option<&BTreeSet<Object>>,
    ) -> Result<(), Error> {
        for (object, entry) in comparer.catalog().await? {
            if only.is_some_and(|only| !only.contains(&object)) {
                continue;
            }
            let mut found = Fingerprint { definition: entry.definition, ..Fingerprint::default() };
            if entry.is_changing {
                found.problem = Some("its definition changed during the comparison".to_owned());
            } else if entry.has_rows {
                self.progress.borrow_mut().reading = Some(object.clone());
                match comparer.scan(&object).await {
                    Ok(rows) => found.rows = Some(rows),
                    Err(error) => found.problem = Some(error.to_string()),
                }
            }
            self.progress.borrow_mut().fingerprints.push((object, found));
        }
        Ok(())
    }
}
