//! Inflicts each fault in turn, checks the rows after it, and tidies up.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use quorate_api::{
    DatabaseCluster, DatabaseOperation, Empty, OperationSpec, Ordinal, Phase, Resource, Switchover,
};
use quorate_engines::Scratch;
use quorate_operator::{StoreError, Stream};
use quorate_protocol::{DrillFault, Question};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Trial;
use super::watch::{Part, Sight, Watch};
use crate::arguments::{Fault, Waiting};
use crate::commands::operate::{LAST_WORD, SET_TO_CANCEL, give_up, operation};
use crate::error::Error;
use crate::load::{Acknowledgement, Client, Load};
use crate::terminal::{Interrupts, Progress, note};
use crate::wait::{self, Goal};
use crate::{Target, lookup};

/// How long a freeze outlasts `detectAfter`.
const BEYOND_DETECTION: Duration = Duration::from_secs(4);
/// How long the check and the tidying wait for a primary.
const GRACE: Duration = Duration::from_secs(60);

pub fn freeze_length(cluster: &DatabaseCluster) -> Duration {
    cluster.spec.detect_after() + BEYOND_DETECTION
}

pub fn check_ready(cluster: &DatabaseCluster) -> Result<(), Error> {
    let (name, status) = (&cluster.metadata.name, cluster.status.clone().unwrap_or_default());
    if status.phase == Phase::Ready && status.observed_generation == cluster.metadata.generation {
        return Ok(());
    }
    Err(Error::Refused(
        format!("{name} is not Ready, so no fault is added. {}", status.message)
            .trim_end()
            .to_owned(),
    ))
}

pub struct Ground<'a> {
    target: &'a dyn Target,
    cluster: &'a DatabaseCluster,
    client: &'a Client,
    load: Load<'a>,
    watch: Watch,
    /// For each fault.
    limit: Duration,
    /// How many have come. The first ends the faults, and the second the tidying.
    interrupts: watch::Sender<u32>,
    /// The rows that were there at the last check.
    owed: RefCell<Vec<Acknowledgement>>,
    /// When the present fault began, and on whom.
    struck: Cell<Option<(Instant, Ordinal)>>,
}

impl<'a> Ground<'a> {
    pub fn new(
        target: &'a dyn Target,
        cluster: &'a DatabaseCluster,
        client: &'a Client,
        load: Load<'a>,
        limit: Duration,
    ) -> Self {
        let (watch, interrupts, owed, struck) = Default::default();
        Self { target, cluster, client, load, watch, limit, interrupts, owed, struck }
    }

    /// Gives a trial for each fault that was inflicted, and all that went wrong.
    pub async fn run(
        &self,
        faults: Vec<Fault>,
        interrupts: Interrupts,
    ) -> (Vec<Trial>, Vec<String>) {
        let mut trials = Vec::new();
        let all = async {
            let mut outcome = Ok(());
            for fault in faults {
                outcome = self.trial(fault, &mut trials).await;
                if outcome.is_err() {
                    break;
                }
            }
            let tidied = self.patiently(async {
                let dropped = self.client.insist(GRACE, Scratch::clear).await;
                dropped.map_err(|why| Error::Failed(format!("cannot drop its schema: {why}")))
            });
            let advice = format!("Drop the schema {} yourself.", Scratch::SCHEMA);
            [outcome, tidied.await.map_err(|it| it.advise(&advice))]
        };
        let outcomes = tokio::select! {
            outcomes = all => outcomes,
            never = self.watch.listen(self.target, self.cluster) => match never {},
            never = self.count(interrupts) => match never {},
        };
        (trials, outcomes.into_iter().filter_map(|it| Some(it.err()?.to_string())).collect())
    }

    async fn count(&self, mut interrupts: Interrupts) -> Infallible {
        loop {
            interrupts.next().await;
            self.interrupts.send_modify(|count| *count += 1);
        }
    }

    async fn interrupted(&self, times: u32) -> Error {
        self.interrupts.subscribe().wait_for(|count| *count >= times).await.ok();
        Error::Failed(if times > 1 { "interrupted again" } else { "interrupted" }.into())
    }

    async fn patiently<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::select! {
            outcome = work => outcome,
            error = self.interrupted(2) => Err(error),
        }
    }

    /// Adds its trial even if it fails, once the fault has been inflicted.
    async fn trial(&self, fault: Fault, trials: &mut Vec<Trial>) -> Result<(), Error> {
        let (name, from, mut healed) = (&self.cluster.metadata.name, Instant::now(), None);
        let act = match fault {
            Fault::Switchover => Some(OperationSpec {
                switchover: Some(Switchover { to: None }),
                ..OperationSpec::default()
            }),
            Fault::Restart => {
                Some(OperationSpec { restart: Some(Empty {}), ..OperationSpec::default() })
            }
            _ => None,
        };
        let operation = act.map(|act| operation(self.cluster, act, Waiting::default()));
        let mut storing = None;
        let story = async {
            self.load.advance().await;
            let primary = self.full_strength().await?;
            self.check_terms().await?;
            note(format!("{fault}: {} is the primary", primary.name(name)));
            match &operation {
                Some(operation) => {
                    self.struck.set(Some((Instant::now(), primary)));
                    // It goes on if this is given up, so that it cannot arrive after its cancellation.
                    let (store, asked) =
                        (self.target.store(), Resource::Operation(operation.clone()));
                    let task =
                        storing.insert(tokio::spawn(async move { store.apply(&asked).await }));
                    let stored = task.await.map_err(|it| Error::Failed(it.to_string()));
                    storing = None;
                    if let Ok(Err(StoreError::Refused(_))) = stored {
                        self.struck.take();
                    }
                    stored??;
                    let goals = [Goal::Succeeded(operation.metadata.key())];
                    wait::until(self.target, &goals, Duration::MAX).await?;
                }
                None => self.inflict(fault, primary).await?,
            }
            self.full_strength().await?;
            healed = Some(Instant::now());
            self.load.advance().await;
            Ok(())
        };
        let mut outcome = tokio::select! {
            biased;
            error = self.interrupted(1) => Err(error),
            outcome = story => outcome,
            never = self.load.write() => match never {},
            () = sleep(self.limit) => Err(self.overdue(fault).await),
        };
        let until = Instant::now();
        let Some((struck, primary)) = self.struck.take() else { return outcome };
        let mut calmed = Ok(());
        if let Err(error) = outcome {
            note("Checking the rows, and tidying up.");
            let withdrawn = self.patiently(async {
                futures::future::OptionFuture::from(storing).await;
                self.withdraw(operation.as_ref()).await
            });
            outcome = Err(match withdrawn.await {
                Ok(()) => error,
                Err(why) => error.advise(&why.to_string()),
            });
            calmed = self.patiently(self.calm(fault, struck)).await;
        }
        let ledger = self.load.ledger.take();
        let mut trial = Trial::of(
            name,
            (fault, primary.name(name)),
            [from, struck, until],
            &ledger,
            &self.watch.0.borrow(),
        );
        trial.heal(struck, healed);
        self.owed.borrow_mut().extend(ledger);
        let present = self.patiently(async {
            calmed?;
            let present = self.client.rows(GRACE).await;
            present.map_err(|why| Error::Failed(format!("cannot read the rows: {why}")))
        });
        let checked = present.await.map(|it| trial.check(struck, &mut self.owed.borrow_mut(), &it));
        trials.push(trial);
        outcome.and(checked)
    }

    /// The user agreed to faults that an operator mends, and to the risks of one durability.
    async fn check_terms(&self) -> Result<(), Error> {
        let now = lookup::cluster_in(self.target, &self.cluster.metadata.key()).await?;
        if lookup::in_force(&now).spec.durability() != self.cluster.spec.durability() {
            return Err(Error::Failed("the cluster's durability was changed meanwhile".into()));
        }
        if now.is_paused() || !self.target.has_operator().await {
            return Err(Error::Failed("no operator looks after the cluster any more".into()));
        }
        Ok(())
    }

    async fn withdraw(&self, asked: Option<&DatabaseOperation>) -> Result<(), Error> {
        let Some(key) = asked.map(|it| it.metadata.key()) else { return Ok(()) };
        let Some(stored) = self.target.store().get::<DatabaseOperation>(&key).await? else {
            return Ok(());
        };
        if give_up(self.target, stored, LAST_WORD).await?.phase().is_final() {
            return Ok(());
        }
        Err(Error::Failed(format!("{} still runs. {SET_TO_CANCEL}", key.name)))
    }

    /// Waits out a fault that was given up on. A primary that is about to be replaced would show
    /// rows that its successor lacks, and its drop of the schema could be lost.
    async fn calm(&self, fault: Fault, struck: Instant) -> Result<(), Error> {
        let length =
            if fault == Fault::Freeze { freeze_length(self.cluster) } else { Duration::ZERO };
        sleep((length + DrillFault::NOTICE * 2).saturating_sub(struck.elapsed())).await;
        let serves = async {
            loop {
                let now = lookup::cluster_in(self.target, &self.cluster.metadata.key()).await.ok();
                let record = now.as_ref().and_then(DatabaseCluster::record);
                let seen = record.and_then(|it| Some((it.epoch, self.watch.latest(it.primary()?))));
                if seen.is_some_and(|(epoch, it)| (it.epoch, it.part) == (epoch, Part::Primary)) {
                    return;
                }
                sleep(self.target.pace()).await;
            }
        };
        timeout(GRACE, serves).await.map_err(|_| Error::Failed("no primary serves".into()))
    }

    /// Returns when the member is back from it.
    async fn inflict(&self, fault: Fault, member: Ordinal) -> Result<(), Error> {
        let (length, before) = (freeze_length(self.cluster), self.watch.latest(member));
        let mishap = match fault {
            Fault::Freeze => DrillFault::Freeze(length),
            Fault::Loss => DrillFault::Loss,
            _ => DrillFault::Crash,
        };
        let failed = || {
            Error::cannot(format!("ask {} for a {fault}", member.name(&self.cluster.metadata.name)))
        };
        let (store, access) = (self.target.store(), self.target.access());
        let mut stream =
            Stream::reach(&*store, &*access, self.cluster, member).await.map_err(failed())?;
        // The fault may come though its answer does not.
        self.struck.set(Some((Instant::now() + DrillFault::NOTICE, member)));
        stream.ask(Question::InjectFault(mishap)).await.map_err(failed())?;
        if fault == Fault::Freeze {
            sleep(length).await;
            return Ok(());
        }
        // In a new container the next server may well have the same process ID.
        let is_new = |now: Sight| {
            now.pid.is_some() && (now.pid, now.started_under) != (before.pid, before.started_under)
        };
        while !is_new(self.watch.latest(member)) {
            sleep(self.target.pace()).await;
        }
        Ok(())
    }

    /// Waits until the status and every agent agree that all is well, and names the primary.
    async fn full_strength(&self) -> Result<Ordinal, Error> {
        let mut progress = Progress::new();
        loop {
            let now = lookup::cluster_in(self.target, &self.cluster.metadata.key()).await?;
            if (&now.metadata.uid, now.members())
                != (&self.cluster.metadata.uid, self.cluster.members())
            {
                return Err(Error::Failed("the cluster's members were changed meanwhile".into()));
            }
            let status = now.status.clone().unwrap_or_default();
            // What it holds may be applications' writes, so the drill decides nothing about it.
            if status.members.iter().any(|it| it.quarantined) {
                return Err(Error::Failed(status.message));
            }
            progress.show(Vec::from_iter(Some(status.message).filter(|it| !it.is_empty())));
            if let (Ok(()), Some(record)) = (check_ready(&now), now.record())
                && let Some(primary) = record.primary()
                && now.members().into_iter().all(|member| {
                    let (seen, part) = (
                        self.watch.latest(member),
                        if member == primary { Part::Primary } else { Part::Replica },
                    );
                    (seen.revision, seen.part) == (record.revision, part)
                })
            {
                return Ok(primary);
            }
            sleep(self.target.pace()).await;
        }
    }

    async fn overdue(&self, fault: Fault) -> Error {
        let now = lookup::cluster_in(self.target, &self.cluster.metadata.key()).await.ok();
        let status = now.and_then(|it| it.status).unwrap_or_default();
        let writes =
            self.load.last_error.take().map(|why| format!(" The last write failed: {why}."));
        Error::Failed(format!(
            "the {fault} had not {} after {:?}. {}{}",
            if self.struck.get().is_some() { "ended" } else { "begun" },
            self.limit,
            status.message,
            writes.unwrap_or_default()
        ))
    }
}
