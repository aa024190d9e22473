//! The links through which a server reaches archives in folders.
//!
//! Solr reads its `allowPaths` only when it starts, and a backup may name a new folder at any time.
//! So one folder of links is allowed, and the agent puts a link there for each archive. A request
//! names one path for all members, whose volumes are at different paths on one machine. So each
//! server has its own folder of links open under the same file descriptor, and is sent that path.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use aws_lc_rs::digest::{SHA256, digest};

const FOLDER: &str = "archives";

/// Where every server finds its own folder of links.
pub(super) const SHARED_PATH: &str = "/proc/self/fd/9";

/// A shell script that runs its arguments with the folder `$0` open as file descriptor 9.
const OPEN_AND_RUN: &str = r#"exec "$@" 9<"$0""#;

fn link_name(archive: &str) -> String {
    hex::encode(&digest(&SHA256, archive.as_bytes()).as_ref()[..12])
}

/// The command that runs `server` with its folder of links open.
pub(super) fn wrap_command(server: &Command, data: &Path) -> io::Result<Command> {
    let folder = data.join(FOLDER);
    fs::create_dir_all(&folder)?;
    let mut command = Command::new("sh");
    command
        .args(["-c", OPEN_AND_RUN])
        .arg(folder)
        .arg(server.get_program())
        .args(server.get_args());
    command.envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Ok(command)
}

/// Lets the server reach an archive's folder. The link is never removed, because a backup request
/// goes on while no operator runs, and a restore is prepared before the server starts.
pub(super) fn add(data: &Path, archive: &str) -> io::Result<()> {
    fs::create_dir_all(data.join(FOLDER))?;
    match symlink(archive, data.join(FOLDER).join(link_name(archive))) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}

/// The path by which servers reach an archive's folder.
pub(super) fn path(archive: &str) -> String {
    format!("{SHARED_PATH}/{}", link_name(archive))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_reaches_only_a_linked_folder_by_the_shared_path() {
        let (data, archive) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(archive.path().join("file"), "kept").unwrap();
        let folder = archive.path().to_str().unwrap();
        let mut cat = Command::new("cat");
        cat.arg(path(folder) + "/file");
        let start = || wrap_command(&cat, data.path()).unwrap().output().unwrap();
        assert!(!start().status.success());
        add(data.path(), folder).and_then(|()| add(data.path(), folder)).unwrap();
        assert_eq!(start().stdout, b"kept");
    }
}
