//! Drops a crashed primary's unacknowledged tail before its server starts, which saves a copy of all
//! the data. Whenever that is not possible, the server starts as it is and the planner orders the copy.

use std::io;
use std::time::Duration;

use quorate_api::History;
use quorate_engines::{Error, Logs, Tail, TailCutter};
use quorate_protocol::{Order, SavedKind};
use tokio::time::timeout;

use crate::member::Member;
use crate::sql::kind::LogFinder;
use crate::sql::parts::Parts;
use crate::sql::quarantine;

/// How long to wait for the operator to open the next epoch. That delays no write, because this
/// member cannot lead again before then.
const EPOCH_WAIT: Duration = Duration::from_secs(10);

/// How long to wait for the choice of a successor. A choice that takes longer needs this member.
const CHOICE_WAIT: Duration = Duration::from_secs(1);

impl LogFinder for Tail {
    async fn logs_holding(&self, _: &History) -> Result<Logs, Error> {
        // The file is about to be shortened, so a hard link would not preserve it.
        Ok(Logs { files: vec![self.file.clone()], missing: History::default(), reused: true })
    }
}

/// Called before each start of the server.
pub(super) async fn drop_if_any(parts: &Parts, cutter: &dyn TailCutter) {
    let member = &parts.context.member;
    if !cutter.awaits_recovery(&member.data_folder()) || quarantine::is_marked(member) {
        return;
    }
    wait_for_successor(member, EPOCH_WAIT, |order| !order.is_fencing).await;
    wait_for_successor(member, CHOICE_WAIT, |_| true).await;
    if let Err(error) = save_and_cut(parts, cutter).await {
        tracing::warn!("cannot drop the unacknowledged transactions: {error}");
    }
}

/// Waits while the other voters could replace this member and have not. `condition` selects the
/// stages of the failover that `limit` is for.
async fn wait_for_successor(member: &Member, limit: Duration, condition: impl Fn(&Order) -> bool) {
    let is_undecided = |order: &Order| {
        order.last_primary.as_ref().is_some_and(|term| term.member == member.ordinal)
            && order.is_synchronous
            && order.voters().count() > 2
            && condition(order)
    };
    let is_over = || {
        member.is_stopping()
            || !member.assignment().is_some_and(|assignment| is_undecided(&assignment.order))
    };
    let _ = timeout(limit, member.wait_until(is_over)).await;
}

async fn save_and_cut(parts: &Parts, cutter: &dyn TailCutter) -> Result<(), Error> {
    let member = &parts.context.member;
    let start = member.assignment().and_then(|assignment| assignment.order.tail_start.clone());
    let Some(start) = start else { return Ok(()) };
    let data = member.data_folder();
    let Some(tail) = cutter.find_tail(&data, &start).await? else { return Ok(()) };
    // The saved copy must leave the server room to start in.
    let system = rustix::fs::statvfs(&data).map_err(io::Error::from)?;
    if system.f_bavail.saturating_mul(system.f_frsize) / 4 < data.join(&tail.file).metadata()?.len()
    {
        return Err(io::Error::from(io::ErrorKind::StorageFull).into());
    }
    parts.saved.save(&tail, SavedKind::Tail, &tail.transactions).await?;
    cutter.cut_tail(&data, &tail)?;
    let cluster = &member.launch.cluster;
    let message = format!(
        "It rejoins without the transactions that it had not acknowledged when it crashed ({}). They \
         are saved, and \"quorate errant {cluster} {}\" shows them.",
        tail.transactions,
        member.ordinal.name(cluster)
    );
    parts.context.warnings.add("TailSaved", message);
    Ok(())
}
