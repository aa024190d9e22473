//! The chain of logs. Each says what it adds, so a restore can tell that none is missing, whoever
//! wrote them and whatever a failover dropped.

use std::io::Read;

use jiff::Timestamp;
use quorate_api::History;
use serde::{Deserialize, Serialize};

use crate::blob::{PART_BYTES, split_key};
use crate::store::Entry;
use crate::{Archive, Blob, Error, Meter};

pub(crate) const MANIFESTS: &str = "logs";
pub(crate) const DATA: &str = "log-data";
const HEAD: &str = "head.json";

/// A log's manifest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Log {
    /// That of the primary that wrote it.
    pub epoch: u64,
    /// That primary took no write before this.
    pub since: Timestamp,
    /// One more than that of the log before it.
    pub number: u64,
    /// Every write that was acknowledged before this is in `holds`.
    pub until: Timestamp,
    /// All that the primary held.
    pub holds: History,
    /// The part that is in this log.
    pub adds: History,
    /// The part that is in no log, or in none since a gap.
    pub floor: History,
    /// When the logs began again after that gap.
    pub resumed_at: Option<Timestamp>,
    /// What the engine wrote.
    pub data: Blob,
}

/// A primary's time in office.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    /// Its epoch.
    pub epoch: u64,
    /// When it was chosen.
    pub since: Timestamp,
}

/// What a log's key says of it. Keys sort in the order of the chain.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    pub epoch: u64,
    pub number: u64,
    pub until: Timestamp,
}

impl Name {
    /// Its key in that folder, without an ending.
    pub fn stem(&self, folder: &str) -> String {
        let time = self.until.strftime("%Y%m%dT%H%M%S%.3fZ");
        format!("{folder}/{:010}-{:012}-{time}", self.epoch, self.number)
    }

    pub fn key(&self) -> String {
        format!("{}.json", self.stem(MANIFESTS))
    }

    fn of(stem: &str) -> Option<Self> {
        let mut words = stem.split_once('/')?.1.splitn(3, '-');
        let (epoch, number) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        Some(Self { epoch, number, until: words.next()?.parse().ok()? })
    }
}

impl Log {
    /// The log after `last`, with no data yet. `until` was taken before `holds` was read.
    pub fn after(last: Option<&Self>, term: Term, until: Timestamp, holds: History) -> Self {
        let Term { epoch, since } = term;
        let known = last.map_or(&holds, |last| &last.holds);
        Self {
            epoch,
            since,
            number: last.map_or(1, |last| last.number.saturating_add(1)),
            until: Timestamp::from_millisecond(until.as_millisecond()).unwrap_or(until),
            adds: holds.without(known),
            floor: last.map_or(&holds, |last| &last.floor).shared_with(&holds),
            resumed_at: last.and_then(|last| last.resumed_at),
            data: Blob::default(),
            holds,
        }
    }

    /// The same, if what it should add is gone. Only a new backup leads on from here.
    pub fn after_gap(self) -> Self {
        let (floor, resumed_at) = (self.holds.clone(), Some(self.until));
        Self { adds: History::default(), data: Blob::default(), floor, resumed_at, ..self }
    }

    pub(crate) fn name(&self) -> Name {
        Name { epoch: self.epoch, number: self.number, until: self.until }
    }
}

#[derive(Serialize, Deserialize)]
struct Head {
    log: String,
    until: Timestamp,
}

/// The end of the chain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tip {
    /// The last log.
    pub log: Log,
    /// Until when nothing followed it.
    pub until: Timestamp,
}

impl Archive {
    pub(crate) async fn log_names(&self, after: Option<&str>) -> Result<Vec<Name>, Error> {
        let mut names =
            self.0.pick(MANIFESTS, after, |it| Name::of(it.key.strip_suffix(".json")?)).await?;
        names.sort_unstable();
        Ok(names)
    }

    /// What no restore can take from the logs: all up to the last one that is gone.
    pub async fn floor(&self) -> Result<History, Error> {
        let names = self.log_names(None).await?;
        let part = |entry: Entry| {
            let (stem, index) = split_key(&entry.key)?;
            Some((Name::of(stem)?, index, entry.bytes))
        };
        let mut parts = self.0.pick(DATA, None, part).await?;
        parts.sort_unstable();
        for (at, name) in names.iter().enumerate().rev() {
            let own = &parts[parts.partition_point(|(of, ..)| of < name)..];
            let own = &own[..own.partition_point(|(of, ..)| of == name)];
            // There is a log for every few seconds, so only doubtful ones have their manifest read.
            // A full last part may have had another after it.
            let looks_whole = own.last().is_some_and(|&(_, index, bytes)| {
                index + 1 == own.len() && (1..PART_BYTES as u64).contains(&bytes)
            });
            let before = names[..at].last();
            let follows = before.filter(|before| name.number <= before.number.saturating_add(1));
            if looks_whole && follows.is_some_and(|before| before.epoch == name.epoch) {
                continue;
            }
            let log = match self.0.read::<Log>(&name.key()).await {
                // A later log may have been written in its place.
                Err(Error::Altered(_) | Error::Unreadable(..)) if follows.is_some() => None,
                log => log?,
            };
            // One that is gone has just expired.
            let Some(log) = log else { continue };
            let stored: u64 = own.iter().map(|(.., bytes)| bytes).sum();
            if stored < log.data.size() {
                return Ok(log.holds);
            }
            let earlier = log.holds.without(&log.adds);
            let Some(before) = follows else { return Ok(earlier) };
            // A deposed primary's late log has the number of its successor's first, and would pass
            // for that one if it were gone.
            if before.epoch != name.epoch
                && let Ok(Some(before)) = self.0.read::<Log>(&before.key()).await
                && !before.holds.contains(&earlier.writes())
            {
                return Ok(earlier);
            }
        }
        Ok(History::default())
    }

    /// The end of the chain, if there are logs. It fails if the last that was written is gone.
    pub async fn tip(&self) -> Result<Option<Tip>, Error> {
        let head: Option<Head> = self.0.read(HEAD).await?;
        let later = self.log_names(head.as_ref().map(|head| &*head.log)).await?;
        let (key, until) = match (later.last(), head) {
            (Some(name), _) => (name.key(), name.until),
            (None, Some(head)) => (head.log, head.until),
            (None, None) => return Ok(None),
        };
        let log = self.0.read(&key).await?;
        let log = log.ok_or_else(|| Error::Missing(format!("the log {}", self.0.name(&key))))?;
        Ok(Some(Tip { log, until }))
    }

    /// The last log that can be read. A primary goes on from it, and so mends a damaged end.
    pub async fn last_log(&self) -> Result<Option<Log>, Error> {
        let is_damage = |error: &_| {
            matches!(error, Error::Missing(_) | Error::Altered(_) | Error::Unreadable(..))
        };
        match self.tip().await {
            Err(error) if is_damage(&error) => {}
            tip => return Ok(tip?.map(|tip| tip.log)),
        }
        for name in self.log_names(None).await?.iter().rev() {
            match self.0.require::<Log>(&name.key()).await {
                Err(error) if is_damage(&error) => {}
                log => return log.map(Some),
            }
        }
        Ok(None)
    }

    /// Stores a log's data.
    pub async fn upload_log(
        &self,
        log: &Log,
        input: impl Read + Send + 'static,
    ) -> Result<Blob, Error> {
        self.0.upload(log.name().stem(DATA), input, Meter::default()).await
    }

    /// Writes a log's manifest.
    pub async fn complete_log(&self, log: &Log) -> Result<(), Error> {
        self.0.write(&log.name().key(), log).await
    }

    /// Says that nothing has followed the last log until then.
    pub async fn write_head(&self, tip: &Tip) -> Result<(), Error> {
        self.0.write(HEAD, &Head { log: tip.log.name().key(), until: tip.until }).await
    }
}
