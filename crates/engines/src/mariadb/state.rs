//! Galera's own folder beside the data, and its positions.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use quorate_api::{History, Source};
use uuid::Uuid;

use crate::mysql::options::{SOCKET, quoted};
use crate::mysql::{accounts, unless_absent, write_private};
use crate::{Error, GroupEntry, Setup};

/// As the server and its children see it. Galera's list of options could not hold every path.
pub(super) const FOLDER: &str = "../data.galera";

pub(super) const TRANSFER_METHOD: &str = "quorate";

/// The certificate and key that members show each other, and verify each other by.
pub(super) const IDENTITY: &str = "group.pem";

const SAVED: &str = "grastate.dat";

pub(super) struct State(PathBuf);

impl State {
    pub(super) fn of(data: &Path) -> Self {
        Self(data.with_extension("galera"))
    }

    /// Whether a transfer has taken the old data away, and not yet put the new in its place.
    pub(super) fn is_replacing(&self) -> io::Result<bool> {
        self.0.join("replacing").try_exists()
    }

    /// Whether Galera takes the data for a part of that history. It does not after the others have
    /// voted it out, or from the beginning of a schema change to its end.
    pub(super) fn vouches_for(&self, history: &Source) -> bool {
        fs::read_to_string(self.0.join(SAVED)).is_ok_and(|text| text.contains(&history.to_string()))
    }

    pub(super) fn drop_unfinished_copy(&self) -> io::Result<()> {
        for folder in ["incoming", "old"] {
            unless_absent(fs::remove_dir_all(self.0.join(folder)))?;
        }
        unless_absent(fs::remove_file(self.0.join("replacing")))
    }

    /// Makes it ready for a server that enters so.
    pub(super) fn prepare(&self, entry: &GroupEntry, setup: &Setup) -> io::Result<()> {
        let saved = self.0.join(SAVED);
        match last(&entry.held) {
            None => unless_absent(fs::remove_dir_all(&self.0))?,
            // A joiner's stays, because there Galera notes data that it does not trust.
            Some(_) if !entry.bootstraps => {}
            Some((history, last)) => {
                fs::create_dir_all(&self.0)?;
                let lines = format!("uuid: {history}\nseqno: {last}\nsafe_to_bootstrap: 1");
                fs::write(saved, format!("version: 2.1\n{lines}\n"))?;
            }
        }
        fs::create_dir_all(&self.0)?;
        let script = write_private(
            &self.0.join(format!("wsrep_sst_{TRANSFER_METHOD}")),
            include_str!("transfer.sh"),
        )?;
        script.set_permissions(Permissions::from_mode(0o700))?;
        let keys = setup.keys();
        write_private(&self.0.join(IDENTITY), &keys.group.bundle())?;
        let (user, password) = (accounts::AGENT, quoted(&keys.agent_password.0));
        let login =
            format!("[mariadb-backup]\nuser={user}\npassword={password}\nsocket={SOCKET}\n");
        write_private(&self.backup_login(), &login).map(drop)
    }

    /// The option file that lets `mariadb-backup` in, if it runs in the data folder.
    pub(super) fn backup_login(&self) -> PathBuf {
        self.0.join("backup.cnf")
    }
}

/// Reads `uuid:seqno`. Data that was never in a group, or that Galera has disowned, holds nothing.
pub(super) fn parse(position: &str) -> Result<History, Error> {
    let read = || {
        let (history, last) = position.split(',').next()?.split_once(':')?;
        Some((Uuid::try_parse(history).ok()?, last.parse::<i64>().ok()?))
    };
    let (history, last) =
        read().ok_or_else(|| Error::Parse(format!("{position:?} is no position")))?;
    let last = u64::try_from(last).ok().filter(|_| !history.is_nil()).unwrap_or(0);
    Ok(History::from_iter([(Source::Server(history.to_string()), 1, last)]))
}

/// The two parts of a position.
pub(super) fn last(held: &History) -> Option<(&Source, u64)> {
    held.sources().next().map(|(history, _)| (history, held.last(history)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "57a264f9-0108-11f2-8b30-de132971faeb";

    #[test]
    fn a_position_is_all_numbers_up_to_its_own() {
        for text in [format!("{UUID}:11"), format!("{UUID}:11,0-1-5")] {
            assert_eq!(parse(&text).unwrap().to_string(), format!("{UUID}:1-11"));
        }
        for text in
            [format!("{}:-1", Uuid::nil()), format!("{}:7", Uuid::nil()), format!("{UUID}:-1")]
        {
            assert!(parse(&text).unwrap().is_empty(), "{text}");
        }
        for text in ["", "11", "x:11", &format!("{UUID}:")] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
