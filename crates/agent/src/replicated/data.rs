//! Changes a replicated member's data: makes the first, copies a donor's, rewinds it, or erases it.

use std::io;
use std::path::Path;
use std::time::Duration;

use quorate_api::{Address, CopyOrder, History, Settings};
use quorate_engines::{
    self as engines, CopyMethod, Purpose, Recipient, RecipientSession, ReplicatedEngine,
};
use quorate_protocol::{Role, SavedKind};
use tokio::time::{Instant, sleep};

use super::stall;
use crate::member::Member;
use crate::process::Process;
use crate::sql::kind::LogFinder;
use crate::sql::parts::Parts;
use crate::sql::provisioning::{Error, FirstData, flush};
use crate::sql::readings::same_role_and_epoch;
use crate::supervisor::DataChange;
use crate::volume::Workspace;

/// How long a copy may fail before that is reported. The donor may be starting, or changing roles.
const COPY_GRACE: Duration = Duration::from_secs(15);
const COPY_RETRY: Duration = Duration::from_millis(200);
const RECIPIENT_POLL: Duration = Duration::from_millis(20);

/// What the assignment needs done to the data.
#[derive(Clone, PartialEq)]
enum Need {
    FirstData(FirstData),
    /// An empty member needs this even before it has an order, so that it gets ready to copy.
    Copy(Settings),
    Rewind(CopyOrder),
    /// Holds the unacknowledged tail, which is saved first.
    Erase(History),
}

impl Need {
    fn of(member: &Member) -> Option<Self> {
        if let Some(first) = FirstData::needed_by(member) {
            return Some(Self::FirstData(first));
        }
        let assignment = member.assignment()?;
        let volume = member.volume();
        // Never a canary's settings, because new data has no earlier settings to fall back on.
        let settings = || assignment.order.accepted_settings.clone();
        match &assignment.role {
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

/// The assigned copy order, with its donor's address.
fn copy_order(member: &Member) -> Option<(CopyOrder, Address)> {
    let assignment = member.assignment()?;
    let Role::Copy(order) = &assignment.role else { return None };
    Some((order.clone(), assignment.peers.get(&order.donor)?.clone()))
}

/// The result of preparing for a [`Need`].
struct Prepared {
    /// The new data. There is none for an erasure or a rewind.
    data: Option<Workspace>,
    /// The number of the copy order that this carries out.
    order: Option<u64>,
}

pub(super) struct DataChanges<'a, L> {
    pub member: &'a Member,
    pub engine: &'a dyn ReplicatedEngine,
    pub parts: &'a Parts,
    pub logs: &'a L,
}

impl<'a, L: LogFinder> DataChanges<'a, L> {
    /// Works on whatever the assignment needs, and returns when a change is ready to be applied.
    pub(super) async fn next(self) -> DataChange<'a> {
        let attempt =
            async |need: &Need, failures| self.attempt(need, stall::timeout_after(failures)).await;
        let (need, prepared) =
            self.parts.provisioner.prepare(|| Need::of(self.member), attempt).await;
        DataChange {
            needs_clean_stop: matches!(need, Need::Rewind(_)),
            apply: Box::pin(async move { self.apply(need, prepared).await }),
        }
    }

    /// Makes the change, unless the assignment has moved on while the server was being stopped.
    async fn apply(&self, need: Need, prepared: Prepared) -> io::Result<()> {
        let order = copy_order(self.member);
        let number = order.as_ref().map(|(order, _)| order.number);
        if Need::of(self.member).as_ref() != Some(&need) || number != prepared.order {
            return Ok(());
        }
        if let (Need::Rewind(_), Some(order)) = (need, order) {
            return self.rewind(order).await;
        }
        let mut volume = self.member.volume_mut();
        match prepared.data {
            Some(workspace) => volume.install(&workspace.data(), prepared.order),
            None => volume.erase(),
        }
    }

    /// Returns `None` if the copy order was withdrawn.
    async fn attempt(
        &self,
        need: &Need,
        stall_timeout: Duration,
    ) -> Result<Option<Prepared>, Error> {
        match need {
            Need::FirstData(first) => {
                let data = self.parts.provisioner.make_first_data(first).await?;
                Ok(Some(Prepared { data: Some(data), order: None }))
            }
            Need::Erase(tail) => {
                self.save_tail(tail).await?;
                Ok(Some(Prepared { data: None, order: None }))
            }
            Need::Rewind(order) => {
                self.save_tail(&order.tail).await?;
                Ok(Some(Prepared { data: None, order: Some(order.number) }))
            }
            Need::Copy(settings) => {
                let copy = match self.engine.copy_method() {
                    CopyMethod::Programs(copier) => {
                        let fetch = async |donor: &Address, into: &Path| {
                            copier.copy(self.member, donor, into).await
                        };
                        self.copy(fetch, stall_timeout).await?
                    }
                    CopyMethod::Recipient(recipient) => {
                        self.copy_through(recipient, settings, stall_timeout).await?
                    }
                };
                let Some((data, number)) = copy else { return Ok(None) };
                flush(&data).await?;
                Ok(Some(Prepared { data: Some(data), order: Some(number) }))
            }
        }
    }

    /// Waits until the old data receives no more, and then saves its tail.
    async fn save_tail(&self, tail: &History) -> Result<(), Error> {
        let member = self.member;
        let is_fenced = || match self.parts.server.get().report() {
            Some(report) => {
                same_role_and_epoch(report.assignment.as_deref(), member.assignment().as_deref())
            }
            // Only a running server can find the tail in its logs.
            None => self.parts.saved.contains(tail) || !member.volume().has_data(),
        };
        member.wait_until(is_fenced).await;
        Ok(self.parts.saved.save(self.logs, SavedKind::Tail, tail).await?)
    }

    /// Starts a temporary server, and has it fetch the copy.
    async fn copy_through(
        &self,
        recipient: &dyn Recipient,
        settings: &Settings,
        stall_timeout: Duration,
    ) -> Result<Option<(Workspace, u64)>, Error> {
        let scratch = self.parts.provisioner.initialise(settings, Purpose::Recipient).await?;
        let folder = scratch.data();
        let command = self.engine.serve(&folder, settings, Purpose::Recipient)?;
        let mut process = Process::spawn(self.member, command).map_err(Error::Run)?;
        let fetch = async |donor: &Address, into: &Path| {
            connect_when_up(recipient, &folder).await?.fetch_copy(donor, into).await
        };
        tokio::select! {
            outcome = self.copy(fetch, stall_timeout) => {
                process.kill().await;
                outcome
            }
            _ = process.exited() => Err(Error::Run(process.exit_message().await)),
        }
    }

    /// Waits for a copy order, and has `fetch` copy the donor's data into a new workspace. Returns
    /// that with the order's number, or `None` if the order was withdrawn.
    async fn copy(
        &self,
        fetch: impl AsyncFn(&Address, &Path) -> Result<(), engines::Error>,
        stall_timeout: Duration,
    ) -> Result<Option<(Workspace, u64)>, Error> {
        let member = self.member;
        let provisioner = &self.parts.provisioner;
        let current = member.wait_for(|| copy_order(member)).await;
        let (CopyOrder { number, tail, .. }, donor) = &current;
        let copy = async {
            self.save_tail(tail).await?;
            let mut failing_since = Instant::now();
            loop {
                let workspace = member.volume().workspace()?;
                let folder = workspace.data();
                let outcome = tokio::select! {
                    outcome = fetch(donor, &folder) => outcome,
                    pause = stall::in_folder(&folder, stall_timeout) => {
                        return Err(Error::Stalled(donor.clone(), pause.as_secs()));
                    }
                };
                match outcome {
                    Ok(()) => return Ok(Some((workspace, *number))),
                    Err(engines::Error::Busy) => failing_since = Instant::now(),
                    Err(error @ engines::Error::Unsound(_)) => {
                        provisioner.report_error(&error.into());
                        sleep(COPY_RETRY * 4).await;
                    }
                    Err(error) if failing_since.elapsed() > COPY_GRACE => {
                        provisioner.report_error(&error.into())
                    }
                    Err(error) => tracing::debug!("{error}"),
                }
                sleep(COPY_RETRY).await;
            }
        };
        tokio::select! {
            biased;
            () = member.wait_until(|| copy_order(member).as_ref() != Some(&current)) => Ok(None),
            outcome = copy => outcome,
        }
    }

    /// Removes the tail from the data in place, which is far less work than a new copy. The server has
    /// stopped cleanly, and the tail is saved. If the rewind does not finish, the data is erased.
    async fn rewind(&self, current: (CopyOrder, Address)) -> io::Result<()> {
        let member = self.member;
        let (order, primary) = &current;
        let is_withdrawn = || member.is_stopping() || copy_order(member).as_ref() != Some(&current);
        let CopyMethod::Programs(copier) = self.engine.copy_method() else { return Ok(()) };
        if is_withdrawn() {
            return Ok(());
        }
        let data = member.data_folder();
        member.volume_mut().begin_rewind()?;
        let outcome = tokio::select! {
            outcome = copier.rewind(member, primary, &data) => outcome.map_err(|error| error.to_string()),
            () = member.wait_until(is_withdrawn) => Err("the order was withdrawn".to_owned()),
        };
        if let Err(reason) = outcome {
            tracing::warn!("the rewind failed, so this is a new disk that needs a copy: {reason}");
            return member.volume_mut().erase();
        }
        member.volume_mut().end_rewind(order.number)?;
        tracing::info!("the data is rewound");
        Ok(())
    }
}

async fn connect_when_up(
    recipient: &dyn Recipient,
    scratch: &Path,
) -> Result<Box<dyn RecipientSession>, engines::Error> {
    loop {
        match recipient.connect_to_recipient(scratch).await {
            Err(engines::Error::Refused | engines::Error::Connect(_)) => {
                sleep(RECIPIENT_POLL).await
            }
            outcome => return outcome,
        }
    }
}
