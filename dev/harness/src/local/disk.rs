//! A file system of the test's own for one member, which the test can hang or fill.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use crate::{Running, Unavailable};

const BYTES: u64 = 768 << 20;

/// Thaws and unmounts `$0` when its input ends, which is also when the test process is killed.
const CLEANUP: &str = r#"read -r _; fsfreeze --unfreeze "$0"; umount --lazy "$0""#;

/// An ext4 file system on a loop device. Dropping it unmounts it.
pub struct Disk {
    mount_point: PathBuf,
    cleaner: Child,
}

impl Disk {
    /// Moves the volume of a member that does not run to a new file system, mounted in its place.
    pub fn under(volume: &Path) -> Result<Self> {
        let can_mount =
            rustix::process::geteuid().is_root() && Path::new("/dev/loop-control").exists();
        ensure!(can_mount, Unavailable("mounting a disk needs root and loop devices".to_owned()));
        let mount_point = volume.to_owned();
        // The loop device keeps the image open, so it can be deleted once it is mounted.
        let image = NamedTempFile::new()?;
        image.as_file().set_len(BYTES)?;
        run(Command::new("mkfs.ext4").args(["-q", "-m", "0", "-d"]).arg(volume).arg(image.path()))?;
        run(Command::new("mount").args(["-o", "loop"]).arg(image.path()).arg(&mount_point))?;
        let cleaner = Command::new("sh")
            .args(["-c", CLEANUP])
            .arg(&mount_point)
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { mount_point, cleaner })
    }

    /// Makes every write wait, until [`Disk::thaw`].
    pub fn freeze(&self) -> Result<()> {
        run(Command::new("fsfreeze").arg("--freeze").arg(&self.mount_point))
    }

    /// Lets writes go on.
    pub fn thaw(&self) -> Result<()> {
        run(Command::new("fsfreeze").arg("--unfreeze").arg(&self.mount_point))
    }

    /// Takes all the room, until the result is dropped.
    pub fn fill(&self) -> Result<File> {
        let mut filler = tempfile::tempfile_in(&self.mount_point)?;
        match io::copy(&mut io::repeat(0), &mut filler) {
            Err(error) if error.kind() != ErrorKind::StorageFull => Err(error.into()),
            _ => Ok(filler),
        }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // Waiting closes the cleaner's input.
        self.cleaner.wait().ok();
    }
}

fn run(command: &mut Command) -> Result<()> {
    Running::start(command)?.finish()?.success().map(drop)
}
