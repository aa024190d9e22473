//! Gets a member its data: the cluster's first, or a copy. All is built beside the data folder.

use std::future::pending;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{Address, CopyOrder, History, Settings};
use quorate_engines::{self as engines, CopyMethod, Purpose, Recipient, RecipientSession};
use quorate_protocol::{Role, SavedKind};
use tokio::time::{Instant, sleep};

use crate::agent::{Agent, Facts, continues};
use crate::keeper::back_off;
use crate::process::{Children, Process};
use crate::volume::{self, Workspace};
use crate::{rewind, saved, stall, tasks, tuning};

/// How long copying may fail before it is a problem. A donor may be starting, or changing roles.
const COPY_PATIENCE: Duration = Duration::from_secs(15);
const COPY_RETRY: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0}")]
    Run(String),
    #[error(transparent)]
    Drive(#[from] engines::Error),
    #[error("cannot write to the volume: {0}")]
    Write(#[from] io::Error),
    #[error("the copy from {0} brought nothing for {1} s, and starts again")]
    Stalled(Address, u64),
}

/// What the assignment needs done to the data.
#[derive(Clone, PartialEq)]
enum Need {
    FirstData(Settings),
    /// The first data, from what the record describes so.
    Restore(Settings, String),
    /// An empty member gets ready before it has its order.
    Copy(Settings),
    Rewind(CopyOrder),
    Erase(History),
}

impl Need {
    fn of(agent: &Agent) -> Option<Self> {
        let (assignment, volume) = (agent.assignment()?, agent.volume.borrow());
        // Never those on trial: new data has no earlier settings to fall back on.
        let settings = || assignment.order.accepted_settings.clone();
        match &assignment.role {
            Role::Initialise if !volume.has_data() => Some(match &assignment.order.restored {
                Some(source) => Self::Restore(settings(), source.clone()),
                None => Self::FirstData(settings()),
            }),
            _ if agent.grouped().is_some() => None,
            Role::Fenced if !volume.has_data() => Some(Self::Copy(settings())),
            Role::Copy(order) if volume.has_copied(order.number) => None,
            Role::Copy(order) if order.rewind && volume.has_data() => {
                Some(Self::Rewind(order.clone()))
            }
            Role::Copy(_) => Some(Self::Copy(settings())),
            Role::Erase { tail } => Some(Self::Erase(tail.clone())),
            _ => None,
        }
    }
}

pub(crate) fn order(agent: &Agent) -> Option<(CopyOrder, Address)> {
    let assignment = agent.assignment()?;
    let Role::Copy(order) = &assignment.role else { return None };
    Some((order.clone(), assignment.peers.get(&order.donor)?.clone()))
}

/// A change of the data that is ready to be made.
pub(crate) struct Delivery {
    need: Need,
    /// The new data. There is none for an erasure or a rewind.
    data: Option<Workspace>,
    order: Option<u64>,
}

impl Delivery {
    /// Whether the old data is of use to it, and so its server has to stop cleanly.
    pub(crate) fn builds_on_data(&self) -> bool {
        matches!(self.need, Need::Rewind(_))
    }

    /// Makes the change, unless the assignment has moved on while the server was stopped.
    pub(crate) async fn put_in_place(self, agent: &Rc<Agent>) -> io::Result<()> {
        let order = order(agent);
        let number = order.as_ref().map(|(order, _)| order.number);
        if Need::of(agent).as_ref() != Some(&self.need) || number != self.order {
            return Ok(());
        }
        if let Some(order) = order.filter(|_| self.builds_on_data()) {
            return rewind::carry_out(agent, order).await;
        }
        let mut volume = agent.volume.borrow_mut();
        match self.data {
            Some(workspace) => volume.install(&workspace.data(), self.order),
            None => volume.erase(),
        }
    }
}

/// Works on whatever the assignment needs, and returns when something is ready.
pub(crate) async fn prepare(agent: &Rc<Agent>) -> Delivery {
    loop {
        let need = Need::of(agent);
        let work = async {
            let Some(need) = &need else { return pending().await };
            let mut failures = 1;
            loop {
                match attempt(agent, need, stall::patience(failures - 1)).await {
                    Ok(Some(delivery)) => return delivery,
                    Ok(None) => {}
                    Err(error) => {
                        complain(agent, &error);
                        failures += 1;
                        sleep(back_off(failures)).await;
                    }
                }
            }
        };
        tokio::select! {
            biased;
            () = agent.until(|| Need::of(agent) != need) => {}
            delivery = work => return delivery,
        }
        agent.note(Facts::forget_supply);
    }
}

fn complain(agent: &Agent, error: &Error) {
    let problem = Some(error.to_string());
    if agent.facts().supply_problem != problem {
        tracing::error!("{error}");
        agent.note(|facts| facts.supply_problem = problem);
    }
}

/// Gives nothing if the order was withdrawn. A copy fails if it writes nothing for `patience`.
async fn attempt(
    agent: &Rc<Agent>,
    need: &Need,
    patience: Duration,
) -> Result<Option<Delivery>, Error> {
    let (data, order) = match need {
        Need::FirstData(settings) => {
            (Some(initialise(agent, settings, Purpose::Member).await?), None)
        }
        Need::Restore(settings, source) => {
            (Some(tasks::restore(agent, settings, source).await), None)
        }
        Need::Erase(tail) => {
            give_up(agent, tail).await?;
            (None, None)
        }
        Need::Rewind(order) => {
            give_up(agent, &order.tail).await?;
            (None, Some(order.number))
        }
        Need::Copy(settings) => match agent.replicated()?.copy_method() {
            CopyMethod::Programs(copier) => {
                let runner = Children(agent);
                let fetch =
                    async |donor: &Address, into: &Path| copier.copy(&runner, donor, into).await;
                let Some((copy, number)) = carry_out_order(agent, fetch, patience).await? else {
                    return Ok(None);
                };
                (Some(copy), Some(number))
            }
            CopyMethod::Recipient(engine) => {
                let scratch = initialise(agent, settings, Purpose::Recipient).await?;
                let command =
                    agent.replicated()?.serve(&scratch.data(), settings, Purpose::Recipient)?;
                let mut recipient = Process::spawn(agent, command).map_err(Error::Run)?;
                let folder = scratch.data();
                let fetch = async |donor: &Address, into: &Path| {
                    recipient_session(engine, &folder).await?.fetch_copy(donor, into).await
                };
                let outcome = tokio::select! {
                    outcome = carry_out_order(agent, fetch, patience) => Some(outcome),
                    _ = recipient.exited() => None,
                };
                let Some(outcome) = outcome else {
                    return Err(Error::Run(recipient.last_words().await));
                };
                recipient.kill().await;
                let Some((copy, number)) = outcome? else { return Ok(None) };
                (Some(copy), Some(number))
            }
        },
    };
    if let Some(folder) = data.as_ref().map(Workspace::data) {
        let flush = move || volume::walk(&folder, &mut |path, _| volume::sync(path));
        tokio::task::spawn_blocking(flush).await.map_err(io::Error::from)??;
    }
    Ok(Some(Delivery { need: need.clone(), data, order }))
}

async fn initialise(
    agent: &Rc<Agent>,
    settings: &Settings,
    purpose: Purpose,
) -> Result<Workspace, Error> {
    let workspace = agent.volume.borrow().workspace()?;
    match agent.engine.initialise(&Children(agent), &workspace.data(), settings, purpose).await {
        Ok(()) => Ok(workspace),
        Err(error) => {
            Err(Error::Run(tuning::with_all_objections(agent, settings, error.to_string()).await))
        }
    }
}

/// Waits until the old data receives no more, then saves its tail.
async fn give_up(agent: &Agent, tail: &History) -> Result<(), Error> {
    let fenced = || {
        let facts = agent.facts();
        match facts.report() {
            Some(report) => continues(report.assignment.as_deref(), agent.assignment().as_deref()),
            // Only a running server can say where the tail is.
            None => facts.saved.contains(tail) || !agent.volume.borrow().has_data(),
        }
    };
    agent.until(fenced).await;
    Ok(saved::save(agent, SavedKind::Tail, tail).await?)
}

/// Waits for an order, and has `fetch` copy the donor's data into a new folder.
async fn carry_out_order(
    agent: &Agent,
    fetch: impl AsyncFn(&Address, &Path) -> Result<(), engines::Error>,
    patience: Duration,
) -> Result<Option<(Workspace, u64)>, Error> {
    let current = agent.when(|| order(agent)).await;
    let (CopyOrder { number, tail, .. }, donor) = &current;
    let copy = async {
        give_up(agent, tail).await?;
        let mut failing_since = Instant::now();
        loop {
            let workspace = agent.volume.borrow().workspace()?;
            let folder = workspace.data();
            let outcome = tokio::select! {
                outcome = fetch(donor, &folder) => outcome,
                pause = stall::in_folder(&folder, patience) => {
                    return Err(Error::Stalled(donor.clone(), pause.as_secs()));
                }
            };
            match outcome {
                Ok(()) => return Ok(Some((workspace, *number))),
                Err(engines::Error::Busy) => failing_since = Instant::now(),
                Err(error @ engines::Error::Unsound(_)) => {
                    complain(agent, &error.into());
                    sleep(COPY_RETRY * 4).await;
                }
                Err(error) if failing_since.elapsed() > COPY_PATIENCE => {
                    complain(agent, &error.into())
                }
                Err(error) => tracing::debug!("{error}"),
            }
            sleep(COPY_RETRY).await;
        }
    };
    tokio::select! {
        biased;
        () = agent.until(|| order(agent).as_ref() != Some(&current)) => Ok(None),
        outcome = copy => outcome,
    }
}

async fn recipient_session(
    engine: &dyn Recipient,
    scratch: &Path,
) -> Result<Box<dyn RecipientSession>, engines::Error> {
    loop {
        match engine.connect_to_recipient(scratch).await {
            Err(engines::Error::Refused | engines::Error::Connect(_)) => {
                sleep(Duration::from_millis(20)).await;
            }
            outcome => return outcome,
        }
    }
}
