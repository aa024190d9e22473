//! Transactions that a primary lacks, kept in `saved/<member>-<revision>` on the volume: the
//! server's own logs, and a `saved.json` that is written last.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use quorate_api::History;
use quorate_engines::{Error, Logs};
use quorate_protocol::{Part, Saved, SavedId, SavedKind, SavedLog};

use crate::agent::Agent;
use crate::volume;

const MANIFEST: &str = "saved.json";

/// The folder of all that is saved.
pub(crate) struct Shelf(PathBuf);

impl Shelf {
    pub(crate) fn of(agent: &Agent) -> Self {
        Self(agent.volume.borrow().root().join("saved"))
    }

    fn folder(&self, SavedId { member, revision }: SavedId) -> PathBuf {
        self.0.join(format!("{}-{revision}", member.0))
    }

    fn log(&self, id: SavedId, log: &SavedLog) -> io::Result<PathBuf> {
        let is_plain = log.is_plain() && log.name != MANIFEST;
        is_plain
            .then(|| self.folder(id).join(&log.name))
            .ok_or(io::ErrorKind::InvalidFilename.into())
    }

    /// Oldest first. What is unfinished, damaged or of a later format is left out, and left alone.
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
        let (mut file, mut bytes) = (File::open(self.log(part.id, &part.log)?)?, Vec::new());
        file.seek(SeekFrom::Start(part.offset))?;
        file.take(part.log.bytes.saturating_sub(part.offset).min(Part::BYTES))
            .read_to_end(&mut bytes)?;
        Ok(BASE64_STANDARD.encode(bytes))
    }

    pub(crate) fn write(&self, part: &Part, base64: &str) -> io::Result<()> {
        let (path, folder) = (self.log(part.id, &part.log)?, self.folder(part.id));
        // Its logs may be links to those of a running server.
        if folder.join(MANIFEST).try_exists()? {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        fs::create_dir_all(&folder)?;
        let room = rustix::fs::statvfs(&folder)?;
        let is_cramped =
            room.f_bavail.saturating_mul(room.f_frsize) < part.log.bytes.saturating_mul(4);
        if is_cramped && part.offset == 0 {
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

    /// Makes a set whose logs are all there count as saved.
    pub(crate) fn seal(&self, saved: &Saved) -> io::Result<()> {
        let folder = self.folder(saved.id);
        fs::create_dir_all(&folder)?;
        for log in &saved.logs {
            let file = File::open(self.log(saved.id, log)?)?;
            if file.metadata()?.len() < log.bytes {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            file.sync_all()?;
        }
        volume::write_durably(&folder.join(MANIFEST), saved)?;
        volume::sync(&self.0)?;
        self.0.parent().map_or(Ok(()), volume::sync)
    }
}

/// Tells the operator what is on the shelf.
pub(crate) fn take_stock(agent: &Agent) {
    let (mut saved, mut logged) = (History::default(), History::default());
    for set in Shelf::of(agent).list() {
        saved = saved.union(&set.transactions);
        logged = logged.union(&set.transactions.without(&set.missing));
    }
    agent.note(|facts| (facts.unlogged, facts.saved) = (saved.without(&logged), saved));
}

/// Keeps the server's own logs of these transactions, unless it has done so already.
pub(crate) async fn save(
    agent: &Agent,
    kind: SavedKind,
    transactions: &History,
) -> Result<(), Error> {
    let (shelf, data) = (Shelf::of(agent), agent.volume.borrow().data());
    let mut earlier = shelf.list();
    earlier.retain(|saved| saved.id.member == agent.member);
    let is_saved = earlier.iter().any(|saved| saved.transactions.contains(transactions));
    if is_saved || transactions.is_empty() || !agent.volume.borrow().has_data() {
        return Ok(());
    }
    let Logs { files, missing, reused } =
        agent.replicated()?.session(&data).await?.logs_holding(transactions).await?;
    let revision = agent.assignment().map_or(0, |assignment| assignment.order.revision);
    let revision = earlier.iter().map(|saved| saved.id.revision + 1).fold(revision, u64::max);
    let id = SavedId { member: agent.member, revision };
    let folder = shelf.folder(id);
    if folder.try_exists()? {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    let mut logs = Vec::new();
    for file in files.iter().map(|file| data.join(file)) {
        let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (bytes, place) = (file.metadata()?.len(), folder.join(&name));
        match reused {
            true => drop(tokio::fs::copy(file, place).await?),
            // A link takes no room, which a member that is erased does not have.
            false => fs::hard_link(file, place)?,
        }
        logs.push(SavedLog { name, bytes });
    }
    let (saved_at, whole) = (jiff::Timestamp::now(), transactions.without(&missing));
    let transactions = transactions.clone();
    shelf.seal(&Saved {
        format: Saved::FORMAT,
        id,
        kind,
        saved_at,
        transactions,
        missing,
        logs,
    })?;
    tracing::info!("saved {whole} in {}", folder.display());
    // A quarantined member's set grows while somebody goes on writing to it.
    for superseded in earlier.iter().filter(|saved| whole.contains(&saved.transactions)) {
        fs::remove_dir_all(shelf.folder(superseded.id))?;
    }
    take_stock(agent);
    Ok(())
}

#[cfg(test)]
mod tests {
    use quorate_api::Ordinal;

    use super::*;

    #[test]
    fn a_set_counts_only_once_it_is_whole_and_no_name_leads_out_of_its_folder() {
        let root = tempfile::TempDir::new().unwrap();
        let (shelf, id) =
            (Shelf(root.path().join("saved")), SavedId { member: Ordinal(1), revision: 7 });
        let log = |name: &str| SavedLog { name: name.to_owned(), bytes: 6 };
        let part = |name, offset| Part { id, log: log(name), offset };
        for name in ["../state.json", "/etc/hostname", "..", "", MANIFEST] {
            assert!(
                shelf.write(&part(name, 0), "").is_err() && shelf.read(&part(name, 0)).is_err()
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
        shelf.write(&part("log.1", 0), "YWJj").unwrap();
        assert!(shelf.seal(&saved).is_err() && shelf.list().is_empty());
        shelf.write(&part("log.1", 3), "ZGVm").unwrap();
        shelf.seal(&saved).unwrap();
        assert_eq!(shelf.list(), [saved]);
        assert_eq!(shelf.read(&part("log.1", 0)).unwrap(), "YWJjZGVm");
        assert!(shelf.write(&part("log.1", 0), "eHl6").is_err());
    }
}
