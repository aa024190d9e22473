//! Which backup and which logs lead to what is asked for.

use futures::future::OptionFuture;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use quorate_api::History;

use crate::logs::Name;
use crate::{Archive, Backup, Blob, Error, Listed, Log, Tip};

/// What is to be restored. With neither a backup nor a time, it is all that there is.
#[derive(Clone, Copy, Debug, Default)]
pub struct RestorePoint<'a> {
    /// A backup's name or ID.
    pub backup: Option<&'a str>,
    /// The moment to go back to.
    pub time: Option<Timestamp>,
}

/// All that a restore takes.
#[derive(Debug)]
pub struct Plan {
    /// What it starts from.
    pub backup: Backup,
    /// The logs after that, oldest first. They may have more than is wanted.
    pub logs: Vec<Blob>,
    /// What the logs lead up to. It is empty if there are none.
    pub holds: History,
    /// The time that the data then stands at, if the logs vouch for one.
    pub reaches: Option<Timestamp>,
}

impl Plan {
    /// The bytes to fetch.
    pub fn size(&self) -> u64 {
        self.logs.iter().map(Blob::size).fold(self.backup.size(), u64::saturating_add)
    }

    /// What it restores, in words.
    pub fn describe(&self) -> String {
        let Backup { name, started_at, .. } = &self.backup;
        let logs = if self.logs.is_empty() { "" } else { " and the logs after it" };
        match self.reaches {
            Some(time) => format!("backup {name}{logs}, as of {time}"),
            None => format!("backup {name}, which was begun at {started_at}"),
        }
    }

    /// Refuses data that such a server would not open.
    pub fn check_engine(&self, engine: &str, series: &str) -> Result<(), Error> {
        let Backup { name, engine: own, cluster_template, .. } = &self.backup;
        if (own.as_str(), cluster_template.series.as_str()) == (engine, series) {
            return Ok(());
        }
        Err(Error::Unrestorable(format!(
            "backup {name} is of {own} {}, and this cluster is {engine} {series}; make it the same",
            cluster_template.series
        )))
    }
}

/// Whether one follows from the other. A failover may have dropped a write that only one of them has.
fn is_in_line(backup: &Backup, log: &Log) -> bool {
    let (of_backup, of_log) = (backup.at_most.writes(), log.holds.writes());
    of_log.contains(&of_backup) || (log.until <= backup.finished_at && of_backup.contains(&of_log))
}

/// The latest span in which every time can be restored. Without logs it is that of the backups, and
/// only their own times can be. `floor` is that of [`Archive::floor`].
pub fn range(
    backups: &[Listed],
    tip: Option<&Tip>,
    floor: &History,
) -> Option<(Timestamp, Timestamp)> {
    let Some(Tip { log, until }) = tip else {
        let times = backups.iter().filter_map(Listed::whole).map(|backup| backup.finished_at);
        return times.clone().min().zip(times.max());
    };
    let floor = floor.shared_with(&log.holds).union(&log.floor).writes();
    // A restore starts from the newest backup before its time. So one that is damaged, or lacks what
    // the logs lack too, ends the span that the backups before it began.
    let usable = (backups.iter().rev())
        .map_while(|listed| listed.whole().filter(|backup| backup.at_least.contains(&floor)));
    let in_line = usable.filter(|backup| is_in_line(backup, log));
    let first = in_line.map(|backup| backup.finished_at).min()?;
    // A backup that is newer than the logs does not make the times before it restorable.
    Some((first, first.max(*until)))
}

impl Archive {
    /// Finds all that a restore needs, or says what is wrong. It fetches only manifests.
    pub async fn plan(&self, point: RestorePoint<'_>) -> Result<Plan, Error> {
        self.owner().await?;
        let mut all = self.backups().await?;
        let url = self.0.url();
        let refuse = |why: String| Err(Error::Unrestorable(why));
        if let Some(name) = point.backup {
            // A manifest that cannot be read has its name in its ID.
            all.retain(|it| match &it.backup {
                Some(backup) => backup.name == name || it.id.eq_ignore_ascii_case(name),
                None => it.id.contains(name),
            });
        }
        if all.is_empty() {
            let which = point.backup.map_or("complete backup".into(), |it| format!("backup {it}"));
            return refuse(format!("there is no {which} in {url}"));
        }
        let is_alone = point.backup.is_some() && point.time.is_none();
        let found = OptionFuture::from(point.time.map(|time| self.log_at(time))).await;
        let found = found.transpose()?.flatten();
        let vouched = found.as_ref().map(|log| log.until);
        let (end, until) = match found {
            Some(log) => (Some(log), point.time),
            None if is_alone => (None, None),
            None => self.tip().await?.map(|tip| (tip.log, tip.until)).unzip(),
        };
        let finished = || all.iter().filter_map(|it| Some(it.backup.as_ref()?.finished_at));
        if let Some((time, first)) = point.time.zip(finished().min()) {
            let is_a_backups = finished().any(|it| it == time);
            let why = match until {
                _ if time < first => Some(match point.backup {
                    Some(name) => format!("with backup {name}, the earliest is {first}"),
                    None => format!("the earliest is {first}"),
                }),
                _ if is_a_backups => None,
                Some(last) if time > last => Some(format!("its logs reach only to {last}")),
                Some(_) => None,
                None => Some("it has no logs, so name a backup instead".to_owned()),
            };
            if let Some(why) = why {
                return refuse(format!("{time} is outside the range that {url} restores: {why}"));
            }
        }
        let fits = |backup: &Backup| {
            point.time.is_none_or(|time| backup.finished_at <= time)
                && end.as_ref().is_none_or(|log| is_in_line(backup, log))
        };
        // A damaged one is not passed over in silence: the user can name another.
        let chosen = all.into_iter().rfind(|it| it.backup.as_ref().is_none_or(fits));
        let backup = match chosen {
            Some(Listed { damage: Some(damage), .. }) => return Err(damage),
            Some(Listed { backup: Some(backup), .. }) => backup,
            _ => {
                return refuse(format!(
                    "the logs in {url} do not go on from the backup, which has writes that a \
                     failover dropped; name it without a time to restore it alone"
                ));
            }
        };
        let reaches = until.map(|it| point.time.unwrap_or(it).min(vouched.unwrap_or(it)));
        let reaches = reaches.filter(|it| *it >= backup.finished_at);
        let logs = match &end {
            Some(end) => self.logs_between(&backup, end).await?,
            None => Vec::new(),
        };
        let holds = end.filter(|_| !logs.is_empty()).map(|log| log.holds).unwrap_or_default();
        Ok(Plan { backup, logs, holds, reaches })
    }

    /// The log that ends a restore to that time. It is in the line of whoever was the primary then.
    async fn log_at(&self, time: Timestamp) -> Result<Option<Log>, Error> {
        let names = self.log_names(None).await?;
        let read = async |name: &Name| self.0.require::<Log>(&name.key()).await;
        for (at, name) in names.iter().enumerate().filter(|(_, it)| it.until >= time) {
            // A deposed primary may not have known yet that its successor took writes.
            let successor = names[at..].iter().find(|it| it.epoch > name.epoch);
            if let Some(successor) = successor
                && read(successor).await?.since <= time
            {
                continue;
            }
            let log = read(name).await?;
            // What a failover dropped later was still there.
            if let Some(before) =
                names[..at].last().filter(|it| it.epoch < log.epoch && time < log.since)
            {
                let before = read(before).await?;
                if !log.holds.contains(&before.holds.writes()) {
                    return Ok(Some(before));
                }
            }
            return Ok(Some(log));
        }
        Ok(None)
    }

    /// Walks back from the end until nothing is lacking.
    async fn logs_between(&self, backup: &Backup, end: &Log) -> Result<Vec<Blob>, Error> {
        let mut lacking = end.holds.writes().without(&backup.at_least);
        let mut names = self.log_names(None).await?;
        names.retain(|name| *name <= end.name());
        let read = |name: Name| async move { self.0.require::<Log>(&name.key()).await };
        let mut damage = None;
        let mut earlier = stream::iter(names.into_iter().rev()).map(read).buffered(16);
        let (mut logs, mut later) = (Vec::new(), end.name());
        while !lacking.is_empty() {
            let log = match earlier.next().await.transpose() {
                // A later log may have been written in its place.
                Err(error @ (Error::Altered(_) | Error::Unreadable(..))) => {
                    damage = Some(error);
                    continue;
                }
                log => log?,
            };
            // What this log did not hold yet, no earlier one has.
            let Some(log) = log.filter(|log| log.holds.contains(&lacking)) else {
                return Err(damage.unwrap_or_else(|| self.missing_log(backup, &later)));
            };
            later = log.name();
            let rest = lacking.without(&log.adds);
            if std::mem::replace(&mut lacking, rest) != lacking {
                logs.push(log.data);
            }
        }
        logs.reverse();
        Ok(logs)
    }

    fn missing_log(&self, backup: &Backup, before: &Name) -> Error {
        Error::Unrestorable(format!(
            "a log is missing before {}, so the writes after backup {} cannot all be replayed; \
             restore to an earlier time, or name the backup to restore it alone",
            self.0.name(&before.key()),
            backup.name
        ))
    }
}
