//! Runs PostgreSQL under a root agent. PostgreSQL refuses to run as root, so it runs as `nobody`,
//! with no capabilities, and owns only its data and its configuration.
//!
//! The data and the programs are often inside folders that only root may enter. The server gets a
//! mount namespace in which each such folder holds nothing but the path to what it needs. Where
//! root may not mount, as in most containers, `nobody` is allowed to pass through those folders.

use std::ffi::{CStr, CString};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rustix::fs::{Mode, OFlags, XattrFlags};
use rustix::io::Errno;
use rustix::process::{self, Gid, Uid};
use rustix::thread;

const NOBODY: u32 = 65534;

/// The user that the server runs as, if that is not the agent's own.
pub(super) fn user() -> Option<u32> {
    process::geteuid().is_root().then_some(NOBODY)
}

/// Makes the server's user the owner of one file or folder. It follows no symbolic link.
pub(super) fn chown_to_server(path: &Path) -> io::Result<()> {
    user().map_or(Ok(()), |user| lchown(path, Some(user), Some(user)))
}

/// Makes the server's user the owner of a data folder. No server may be running on it.
///
/// Restored data belongs to root throughout. Other data may have root's files only at its top and
/// in `pg_wal`, so a normal start does not have to visit every table's file.
pub(super) fn chown_data_to_server(data: &Path) -> io::Result<()> {
    if user().is_none() {
        return Ok(());
    }
    // This file changes its owner last, so that an interrupted walk is repeated.
    let version = data.join("PG_VERSION");
    let is_restored = fs::symlink_metadata(&version)?.uid() != NOBODY;
    let mut folders = vec![data.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.path() != version {
                chown_to_server(&entry.path())?;
            }
            if entry.file_type()?.is_dir() && (is_restored || entry.file_name() == "pg_wal") {
                folders.push(entry.path());
            }
        }
    }
    chown_to_server(data)?;
    chown_to_server(&version)
}

/// Under a root agent, makes the command run as `nobody`, with access to its program and to the
/// files in `folder`.
pub(super) fn run_as_nobody(command: &mut Command, folder: &Path) -> io::Result<()> {
    if user().is_none() {
        return Ok(());
    }
    // The folder stays root's, so the server cannot replace the agent's own files in it.
    chown(folder, None, Some(NOBODY))?;
    fs::set_permissions(folder, Permissions::from_mode(fs::metadata(folder)?.mode() | 0o010))?;
    let mut needed = installations(Path::new(command.get_program()));
    needed.extend([std::path::absolute(folder)?, folder.canonicalize()?]);
    needed.sort();
    needed.dedup();

    let mut mounts = Vec::new();
    if *CAN_MOUNT {
        mounts = BindMount::plan(&needed)?;
    } else {
        let above = needed.iter().flat_map(|path| path.ancestors().skip(1));
        above.filter(|folder| is_closed(folder)).try_for_each(allow_traversal)?;
    }
    // libpq fails on a home folder that it may not read, but not on one that is missing.
    command.env("HOME", "/nonexistent").env_remove("TMPDIR");
    #[expect(unsafe_code, reason = "rights can only be set between fork and exec")]
    // SAFETY: the closure makes system calls, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(move || BindMount::mount_all(&mut mounts).and_then(|()| become_nobody()));
    }
    Ok(())
}

/// The folders that hold a program with its libraries, by the given path and by the real one.
fn installations(program: &Path) -> Vec<PathBuf> {
    let paths = [Some(program.to_owned()), program.canonicalize().ok()].into_iter().flatten();
    let installation = |program: PathBuf| {
        let bin = program.parent()?;
        Some(bin.parent().filter(|prefix| !is_closed(prefix)).unwrap_or(bin).to_owned())
    };
    paths.filter(|_| program.is_absolute() && program.exists()).filter_map(installation).collect()
}

/// Whether the folder's mode keeps `nobody` from passing through it.
fn is_closed(folder: &Path) -> bool {
    let search_bit = |folder: &Metadata| match (folder.uid(), folder.gid()) {
        (NOBODY, _) => 0o100,
        (_, NOBODY) => 0o010,
        _ => 0o001,
    };
    fs::metadata(folder).is_ok_and(|folder| folder.mode() & search_bit(&folder) == 0)
}

fn become_nobody() -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    thread::set_thread_groups(&[])?;
    thread::set_thread_gid(Gid::from_raw(NOBODY))?;
    Ok(thread::set_thread_uid(Uid::from_raw(NOBODY))?)
}

/// Whether the agent may create a mount namespace. This is tried on a thread of its own, whose
/// namespace ends with it.
static CAN_MOUNT: LazyLock<bool> =
    LazyLock::new(|| std::thread::spawn(enter_namespace).join().is_ok_and(|tried| tried.is_ok()));

#[expect(unsafe_code, reason = "the C library's call has no safe wrapper here")]
fn enter_namespace() -> io::Result<()> {
    // SAFETY: this flag changes no memory and no file descriptor.
    if unsafe { libc::unshare(libc::CLONE_NEWNS) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // Without this, what is mounted here would show on the host too.
    mount(c"none", c"/", libc::MS_REC | libc::MS_SLAVE)
}

/// Calls `mount`. `source` is also passed as the file system's type, which matters only for a new
/// file system.
#[expect(unsafe_code, reason = "the C library's call has no safe wrapper here")]
fn mount(source: &CStr, target: &CStr, flags: libc::c_ulong) -> io::Result<()> {
    let (source, options) = (source.as_ptr(), c"mode=755".as_ptr().cast());
    // SAFETY: every pointer is to a string that ends in a zero and outlives the call.
    if unsafe { libc::mount(source, target.as_ptr(), source, flags, options) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// The mounts that make one needed folder reachable inside a folder that `nobody` may not enter.
struct BindMount {
    /// The closed folder to hide under an empty tmpfs, unless an earlier mount has done that.
    hidden: Option<CString>,
    /// The folders to create inside the tmpfs, down to the needed one.
    subfolders: Vec<CString>,
    needed: CString,
    /// The needed folder, opened before anything is hidden.
    handle: Option<OwnedFd>,
}

impl BindMount {
    /// Plans the mounts. `needed` must be sorted, so that a folder comes before those inside it.
    fn plan(needed: &[PathBuf]) -> io::Result<Vec<Self>> {
        let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
        let (mut mounts, mut already_hidden) = (Vec::new(), Vec::new());
        for path in needed {
            // A needed folder above this one is reachable by now, and shows its real contents.
            let is_reachable = |folder: &Path| needed.iter().any(|other| other == folder);
            let above = path.ancestors().skip(1).take_while(|folder| !is_reachable(folder));
            let Some(closed) = above.filter(|folder| is_closed(folder)).last() else { continue };
            let subfolders = path.ancestors().take_while(|folder| *folder != closed);
            let mut subfolders = subfolders.map(text).collect::<Result<Vec<_>, _>>()?;
            subfolders.reverse();
            let hidden = (!already_hidden.contains(&closed)).then(|| text(closed)).transpose()?;
            already_hidden.push(closed);
            mounts.push(Self { hidden, subfolders, needed: text(path)?, handle: None });
        }
        Ok(mounts)
    }

    /// Enters a new mount namespace, and makes the mounts. It runs between fork and exec.
    fn mount_all(mounts: &mut [Self]) -> io::Result<()> {
        if mounts.is_empty() {
            return Ok(());
        }
        enter_namespace()?;
        for bind in mounts.iter_mut() {
            let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
            bind.handle = Some(rustix::fs::open(&bind.needed, flags, Mode::empty())?);
        }
        let mask = process::umask(Mode::empty());
        for Self { hidden, subfolders, needed, handle } in mounts.iter() {
            hidden.iter().try_for_each(|closed| mount(c"tmpfs", closed, 0))?;
            for subfolder in subfolders {
                match rustix::fs::mkdir(subfolder, Mode::from_raw_mode(0o755)) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            handle.iter().try_for_each(process::fchdir)?;
            mount(c".", needed, libc::MS_BIND | libc::MS_REC)?;
        }
        process::umask(mask);
        Ok(process::chdir(c"/")?)
    }
}

/// Does what `setfacl -m u:nobody:x` does: `nobody` may pass through the folder, and not list it.
fn allow_traversal(folder: &Path) -> io::Result<()> {
    const ATTRIBUTE: &str = "system.posix_acl_access";
    let folder_file = File::open(folder)?;
    let mut stored = vec![0; 1 << 16];
    let length = rustix::fs::fgetxattr(&folder_file, ATTRIBUTE, &mut stored[..]).unwrap_or(0);
    let wanted = acl_with_nobody(&stored[..length], folder_file.metadata()?.mode());
    if wanted == stored[..length] {
        return Ok(());
    }
    let name = folder.display();
    tracing::info!("letting user {NOBODY}, who runs PostgreSQL, pass through {name}");
    rustix::fs::fsetxattr(&folder_file, ATTRIBUTE, &wanted, XattrFlags::empty()).map_err(|error| {
        io::Error::other(format!(
            "PostgreSQL runs as user {NOBODY}, who may not enter {name} ({error}). \
             Run \"chmod o+x {name}\", or run Quorate as another user than root"
        ))
    })
}

/// An access list in the kernel's format: a version, then entries of a tag, permissions and an ID.
/// A folder that has no list yet gets the entries that its mode stands for.
fn acl_with_nobody(stored: &[u8], mode: u32) -> Vec<u8> {
    const NO_ID: u32 = u32::MAX;
    let [owner, user, group, mask, others] = [0x01_u16, 0x02, 0x04, 0x10, 0x20];
    let bits = |shift: u32| (mode >> shift & 7) as u16;
    let of_mode = [(owner, 6), (group, 3), (mask, 3), (others, 0)];
    let mut entries: std::collections::BTreeMap<_, _> =
        of_mode.map(|(tag, shift)| ((tag, NO_ID), bits(shift))).into();
    for &[tag, tag_high, rights, _, id @ ..] in
        stored.get(4..).unwrap_or_default().as_chunks::<8>().0
    {
        entries
            .insert((u16::from_le_bytes([tag, tag_high]), u32::from_le_bytes(id)), rights.into());
    }
    for key in [(user, NOBODY), (mask, NO_ID)] {
        *entries.entry(key).or_default() |= 1;
    }
    let mut list = 2_u32.to_le_bytes().to_vec();
    for ((tag, id), rights) in entries {
        list.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    list
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_access_list_gains_one_user_and_keeps_the_rest() {
        let list = acl_with_nobody(&[], 0o700);
        let as_setfacl_writes_it = "02000000 01000700ffffffff 02000100feff0000 \
            04000000ffffffff 10000100ffffffff 20000000ffffffff";
        assert_eq!(hex::encode(&list), as_setfacl_writes_it.replace(' ', ""));
        // With a list, the mode's group bits show the mask.
        assert_eq!(acl_with_nobody(&list, 0o710), list);
    }
}
