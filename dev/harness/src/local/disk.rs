//! A file system of the test's own for one member, which the test can hang, fill or cut the power of.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use tempfile::NamedTempFile;

use crate::programs::install_from_debian;
use crate::{Running, Unavailable};

const BYTES: u64 = 768 << 20;

/// Thaws and unmounts `$0` and deletes the image `$1` when its input ends, which is also when the test process is killed.
const CLEANUP: &str = r#"read -r _; fsfreeze --unfreeze "$0"; umount --lazy "$0"; rm "$1""#;

/// An ext4 file system on a loop device. Dropping it unmounts it.
pub struct Disk {
    mount_point: PathBuf,
    image: NamedTempFile,
    cleaner: Child,
}

impl Disk {
    /// Fails unless this process can mount disks.
    pub fn check_available() -> Result<(), Unavailable> {
        let can_mount =
            rustix::process::geteuid().is_root() && Path::new("/dev/loop-control").exists();
        let reason = || Unavailable("mounting a disk needs root and loop devices".to_owned());
        can_mount.then_some(()).ok_or_else(reason)
    }

    /// Moves the volume of a member that does not run to a new file system, mounted in its place.
    pub fn under(volume: &Path) -> Result<Self> {
        Self::check_available()?;
        let mount_point = volume.to_owned();
        let image = NamedTempFile::new()?;
        image.as_file().set_len(BYTES)?;
        run(Command::new("mkfs.ext4").args(["-q", "-m", "0", "-d"]).arg(volume).arg(image.path()))?;
        let cleaner = Command::new("sh")
            .args(["-c", CLEANUP])
            .args([&mount_point, image.path()])
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let disk = Self { mount_point, image, cleaner };
        disk.mount().map(|()| disk)
    }

    fn mount(&self) -> Result<()> {
        run(Command::new("mount")
            .args(["-o", "loop"])
            .arg(self.image.path())
            .arg(&self.mount_point))
    }

    /// Installs what [`Disk::cut_power`] needs, if it is missing.
    pub fn install_tools() -> Result<()> {
        install_from_debian(&[("xfsprogs", "xfs_io")])
    }

    /// Discards all that has not been written to the device, and fails every later access.
    pub fn cut_power(&self) -> Result<()> {
        // ext4 has the same ioctl as XFS.
        run(Command::new("xfs_io").args(["-x", "-c", "shutdown"]).arg(&self.mount_point))
    }

    /// Mounts the disk anew after [`Disk::cut_power`]. It fails while a process uses the disk.
    pub fn restore_power(&self) -> Result<()> {
        run(Command::new("umount").arg(&self.mount_point))?;
        // Another process's mount namespace can keep the dead file system alive, and a mount of the
        // same image would then get that one. So a copy is mounted.
        let copy = NamedTempFile::new()?;
        run(Command::new("cp").arg("--sparse=always").args([self.image.path(), copy.path()]))?;
        File::create(self.image.path())?;
        copy.persist(self.image.path())?;
        self.mount()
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
