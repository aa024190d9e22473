//! Transactions that a primary lacks, kept in `saved/<member>-<revision>` on the volume: the
//! server's own logs, and a `saved.json` that is written last.

use std::cell::Ref;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use quorate_api::History;
use quorate_engines::{Error, Logs};
use quorate_protocol::{Part, Saved, SavedId, SavedKind, SavedLog};

use super::kind::LogFinder;
use crate::member::Member;
use crate::state::Published;
use crate::volume::files;

const MANIFEST: &str = "saved.json";

/// The folder `saved`, with one subfolder for each set of transactions.
pub(crate) struct SavedFolder(PathBuf);

impl SavedFolder {
    fn set_folder(&self, SavedId { member, revision }: SavedId) -> PathBuf {
        self.0.join(format!("{}-{revision}", member.0))
    }

    fn log(&self, id: SavedId, log: &SavedLog) -> io::Result<PathBuf> {
        let is_plain = log.is_plain() && log.name != MANIFEST;
        is_plain
            .then(|| self.set_folder(id).join(&log.name))
            .ok_or(io::ErrorKind::InvalidFilename.into())
    }

    /// The saved sets, oldest first. A set that is unfinished, damaged or of a later format is left
    /// out, and is not deleted.
    pub(crate) fn list(&self) -> Vec<Saved> {
        let read = |entry: fs::DirEntry| {
            serde_json::from_slice(&fs::read(entry.path().join(MANIFEST)).ok()?).ok()
        };
        let mut all: Vec<Saved> =
            fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(read).collect();
        all.retain(|saved| saved.format <= Saved::FORMAT);
        all.sort_by_key(|saved| saved.saved_at);
        all
    }

    pub(crate) fn read(&self, part: &Part) -> io::Result<String> {
        let mut file = File::open(self.log(part.id, &part.log)?)?;
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(part.offset))?;
        file.take(part.log.bytes.saturating_sub(part.offset).min(Part::BYTES))
            .read_to_end(&mut bytes)?;
        Ok(BASE64_STANDARD.encode(bytes))
    }

    pub(crate) fn write(&self, part: &Part, base64: &str) -> io::Result<()> {
        let path = self.log(part.id, &part.log)?;
        let folder = self.set_folder(part.id);
        // A complete set is never written to, because its logs may be links to a running server's.
        if folder.join(MANIFEST).try_exists()? {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        fs::create_dir_all(&folder)?;
        let room = rustix::fs::statvfs(&folder)?;
        let lacks_room =
            room.f_bavail.saturating_mul(room.f_frsize) < part.log.bytes.saturating_mul(4);
        if lacks_room && part.offset == 0 {
            return Err(io::Error::other("the primary's volume has too little room; grow it"));
        }
        let bytes = BASE64_STANDARD.decode(base64).map_err(io::Error::other)?;
        File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?
            .write_all_at(&bytes, part.offset)
    }

    /// Checks and flushes a set's logs, and writes its manifest. From then on the set counts as saved.
    pub(crate) fn complete(&self, saved: &Saved) -> io::Result<()> {
        let folder = self.set_folder(saved.id);
        fs::create_dir_all(&folder)?;
        for log in &saved.logs {
            let file = File::open(self.log(saved.id, log)?)?;
            if file.metadata()?.len() < log.bytes {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            file.sync_all()?;
        }
        files::write_durably(&folder.join(MANIFEST), saved)?;
        files::sync(&self.0)?;
        self.0.parent().map_or(Ok(()), files::sync)
    }
}

/// The transactions in all saved sets.
#[derive(Default)]
pub(super) struct SavedTotals {
    pub all: History,
    /// The part of `all` that was in no log any more when it was saved.
    pub unlogged: History,
}

impl SavedTotals {
    fn of(folder: &SavedFolder) -> Self {
        let mut all = History::default();
        let mut logged = History::default();
        for set in folder.list() {
            all = all.union(&set.transactions);
            logged = logged.union(&set.transactions.without(&set.missing));
        }
        Self { unlogged: all.without(&logged), all }
    }
}

/// Saves transactions, and publishes what is saved.
pub(crate) struct SavedStore {
    member: Rc<Member>,
    totals: Published<SavedTotals>,
}

impl SavedStore {
    pub(super) fn new(member: Rc<Member>) -> Self {
        let store = Self { totals: member.published(), member };
        store.refresh();
        store
    }

    pub(super) fn folder(&self) -> SavedFolder {
        SavedFolder(self.member.volume().root().join("saved"))
    }

    pub(super) fn totals(&self) -> Ref<'_, SavedTotals> {
        self.totals.get()
    }

    pub(crate) fn contains(&self, transactions: &History) -> bool {
        self.totals().all.contains(transactions)
    }

    /// Reads the totals from the volume again.
    pub(super) fn refresh(&self) {
        self.totals.set(SavedTotals::of(&self.folder()));
    }

    /// Saves the server's logs of these transactions, unless that has been done already.
    pub(crate) async fn save(
        &self,
        finder: &impl LogFinder,
        kind: SavedKind,
        transactions: &History,
    ) -> Result<(), Error> {
        let member = &self.member;
        let folder = self.folder();
        let data = member.data_folder();
        let mut earlier = folder.list();
        earlier.retain(|saved| saved.id.member == member.ordinal);
        let is_saved = earlier.iter().any(|saved| saved.transactions.contains(transactions));
        if is_saved || transactions.is_empty() || !member.volume().has_data() {
            return Ok(());
        }
        let Logs { files, missing, reused } = finder.logs_holding(transactions).await?;
        let revision = member.assignment().map_or(0, |assignment| assignment.order.revision);
        let revision = earlier.iter().map(|saved| saved.id.revision + 1).fold(revision, u64::max);
        let id = SavedId { member: member.ordinal, revision };
        let set_folder = folder.set_folder(id);
        if set_folder.try_exists()? {
            fs::remove_dir_all(&set_folder)?;
        }
        fs::create_dir_all(&set_folder)?;
        let mut logs = Vec::new();
        for file in files.iter().map(|file| data.join(file)) {
            let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let bytes = file.metadata()?.len();
            if reused {
                tokio::fs::copy(file, set_folder.join(&name)).await?;
            } else {
                // A link takes no space, and a member that is about to be erased may have none.
                fs::hard_link(file, set_folder.join(&name))?;
            }
            logs.push(SavedLog { name, bytes });
        }
        let logged = transactions.without(&missing);
        folder.complete(&Saved {
            format: Saved::FORMAT,
            id,
            kind,
            saved_at: jiff::Timestamp::now(),
            transactions: transactions.clone(),
            missing,
            logs,
        })?;
        tracing::info!("saved {logged} in {}", set_folder.display());
        // While somebody goes on writing to a quarantined member, each set contains the one before.
        for superseded in earlier.iter().filter(|saved| logged.contains(&saved.transactions)) {
            fs::remove_dir_all(folder.set_folder(superseded.id))?;
        }
        self.refresh();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use quorate_api::Ordinal;

    use super::*;

    #[test]
    fn a_set_counts_only_once_it_is_whole_and_no_name_leads_out_of_its_folder() {
        let root = tempfile::TempDir::new().unwrap();
        let folder = SavedFolder(root.path().join("saved"));
        let id = SavedId { member: Ordinal(1), revision: 7 };
        let log = |name: &str| SavedLog { name: name.to_owned(), bytes: 6 };
        let part = |name, offset| Part { id, log: log(name), offset };
        for name in ["../state.json", "/etc/hostname", "..", "", MANIFEST] {
            assert!(
                folder.write(&part(name, 0), "").is_err() && folder.read(&part(name, 0)).is_err()
            );
        }
        let saved = Saved {
            format: Saved::FORMAT,
            id,
            kind: SavedKind::Errant,
            saved_at: jiff::Timestamp::UNIX_EPOCH,
            transactions: History::default(),
            missing: History::default(),
            logs: vec![log("log.1")],
        };
        folder.write(&part("log.1", 0), "YWJj").unwrap();
        assert!(folder.complete(&saved).is_err() && folder.list().is_empty());
        folder.write(&part("log.1", 3), "ZGVm").unwrap();
        folder.complete(&saved).unwrap();
        assert_eq!(folder.list(), [saved]);
        assert_eq!(folder.read(&part("log.1", 0)).unwrap(), "YWJjZGVm");
        assert!(folder.write(&part("log.1", 0), "eHl6").is_err());
    }
}
