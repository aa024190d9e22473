//! What a cluster's status says of its archive. It moves little, so that a steady cluster is quiet.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use quorate_api::{ArchiveStatus, DatabaseCluster, EventType, OperationPhase};
use quorate_planner::EventDraft;
use quorate_protocol::ArchiveProgress;
use tokio::time::Instant;

use super::Desk;

/// The least step of the latest restorable time.
const STEP: SignedDuration = SignedDuration::from_secs(30);

const SILENCE: Duration = Duration::from_mins(1);

pub(super) fn stored(cluster: &DatabaseCluster) -> ArchiveStatus {
    cluster.status.as_ref().and_then(|status| status.backup.clone()).unwrap_or_default()
}

fn hear(status: &mut ArchiveStatus, news: &ArchiveProgress) {
    let has_worked = status.destination.is_some() && !status.refused;
    status.destination = Some(news.destination.clone());
    status.problem =
        news.error.as_ref().map(|it| format!("The archive is stalled: {}.", it.message));
    status.refused = news.error.as_ref().is_some_and(|it| it.is_permanent || !has_worked);
    let Some((first, last)) = news.restorable.as_ref().map(|survey| survey.range.unzip()) else {
        return;
    };
    let has_moved = |(old, new): (Timestamp, Timestamp)| {
        let is_behind = |time: Option<Timestamp>| time.is_some_and(|time| time > old);
        news.written_at.is_none()
            || is_behind(news.restorable.as_ref().and_then(|it| it.after))
                && Some(new) >= status.last_success
            || is_behind(news.written_at) && new.duration_since(old) >= STEP
    };
    if status.restorable_from != first || status.restorable_to.zip(last).is_none_or(has_moved) {
        (status.restorable_from, status.restorable_to) = (first, last);
    }
}

impl Desk {
    /// `locked` says why the archive's credentials cannot be had.
    pub(super) fn take_stock(
        &mut self,
        cluster: &DatabaseCluster,
        news: Option<&ArchiveProgress>,
        locked: Option<&String>,
    ) {
        let status = &mut self.status;
        for backup in
            self.backups.all().into_iter().filter(|it| it.phase() == OperationPhase::Succeeded)
        {
            let finished = backup.status.and_then(|it| it.restorable_from);
            if finished > status.last_success {
                (status.last_backup, status.last_success) = (Some(backup.metadata.name), finished);
            }
        }
        let wanted = cluster.spec.backup.as_ref().map(|policy| &policy.destination);
        if status.destination.as_ref() != wanted {
            let ArchiveStatus { last_backup, last_success, next_backup, .. } =
                std::mem::take(status);
            *status = ArchiveStatus {
                last_backup,
                last_success,
                next_backup,
                ..ArchiveStatus::default()
            };
        }
        let is_idle = cluster.spec.stopped
            || cluster.record().is_none_or(|it| !it.bootstrapped || super::keeper(it).is_none());
        if news.is_some() || is_idle || wanted.is_none() {
            self.archive_heard = Instant::now();
        }
        let had_range = status.restorable_from.is_some();
        match (locked, news) {
            (Some(why), _) => {
                (status.destination, status.refused) = (wanted.cloned(), true);
                status.problem = Some(format!("The archive cannot be opened: {why}."));
            }
            (None, Some(news)) => hear(status, news),
            (None, None) if self.archive_heard.elapsed() > SILENCE => {
                status.problem =
                    Some("The archive is stalled: the primary says nothing of it.".into());
            }
            (None, None) => {}
        }
        if had_range && status.restorable_from.is_none() {
            let cause = match news.and_then(|news| news.resumed_at) {
                Some(time) => format!("The logs have a gap before {time}"),
                None => "The archive has no whole backup that its logs go on from".to_owned(),
            };
            let message =
                format!("{cause}. Later times can be restored once a new backup is taken.");
            self.announcer.say(EventDraft {
                kind: EventType::Warning,
                reason: "ArchiveGap",
                message,
            });
        }
    }
}
