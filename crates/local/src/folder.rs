//! A state folder: creating it, opening it, locking it, and stopping what runs from it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use quorate_api::Phase;
use quorate_operator::{Store, StoreError};
use tokio::time::{Instant, sleep};

use crate::layout::{Layout, create_private_folder};
use crate::lock::Lock;
use crate::ports;
use crate::process::{Agent, Process, STOP_DEADLINE};
use crate::run_blocking;
use crate::store::{Database, SqliteStore};

/// SQLite and the servers cannot open paths of more than 512 bytes, and we add up to 100.
const MAX_PATH_BYTES: usize = 400;

/// How long an `up` gets to stop its agents and itself.
const DOWN_DEADLINE: Duration = STOP_DEADLINE.saturating_mul(2);

/// Why a state folder cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    /// There is no state folder at that path.
    #[error("{} is not a state folder; \"quorate up FILE\" makes one, and --dir names another", .0.display())]
    Missing(PathBuf),
    /// The path is too long, or is not text.
    #[error("{} cannot be a state folder: its path must be UTF-8 and at most {MAX_PATH_BYTES} bytes; choose another with --dir", .0.display())]
    Path(PathBuf),
    /// Another process has claimed the folder.
    #[error("quorate is already running in {} (process {pid}); add clusters with \"quorate apply -f FILE\", or stop it with \"quorate down\"", path.display())]
    Claimed {
        /// The state folder.
        path: PathBuf,
        /// The ID of the process that has claimed it.
        pid: u32,
    },
    /// A system call failed.
    #[error("cannot {step} {}: {cause}", path.display())]
    System {
        /// The step that failed.
        step: &'static str,
        /// The path that the step was tried on.
        path: PathBuf,
        /// The operating system's error.
        cause: io::Error,
    },
    /// The store is damaged, busy or of a newer format.
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub(crate) fn system_error(
    step: &'static str,
    path: &Path,
) -> impl FnOnce(io::Error) -> FolderError + use<> {
    let path = path.to_owned();
    move |cause| FolderError::System { step, path, cause }
}

/// A folder with all the state of the clusters that run from it. Any number of processes may have
/// it open, and one of them may [claim](crate::LocalPlatform::claim) it.
#[derive(Clone)]
pub struct Folder {
    pub(crate) layout: Layout,
    pub(crate) store: SqliteStore,
}

impl Folder {
    /// Opens a state folder, and first makes it if need be.
    pub fn create(path: impl AsRef<Path>) -> Result<Self, FolderError> {
        let path = path.as_ref();
        check_path(&std::path::absolute(path).map_err(system_error("create", path))?)?;
        make_private(path).map_err(system_error("create the state folder", path))?;
        Database::create(&Layout { root: path.to_owned() }.database())?;
        Self::open(path)
    }

    /// Opens a state folder that exists.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, FolderError> {
        let path = path.as_ref();
        let found = fs::metadata(Layout { root: path.to_owned() }.database());
        let root = found.and_then(|_| path.canonicalize()).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
                FolderError::Missing(path.to_owned())
            }
            _ => system_error("open the state folder", path)(cause),
        })?;
        check_path(&root)?;
        let layout = Layout { root };
        Ok(Self { store: SqliteStore { database: Database::open(&layout.database())? }, layout })
    }

    /// The folder's absolute path.
    pub fn path(&self) -> &Path {
        &self.layout.root
    }

    /// The folder's resources, Secrets and events.
    pub fn store(&self) -> Arc<dyn Store> {
        Arc::new(self.store.clone())
    }

    /// Where the folder's operator serves metrics, if one has ever run.
    pub fn metrics_address(&self) -> Option<quorate_api::Address> {
        let stored = |db: &_| ports::stored(db, ports::NO_CLUSTER, ports::Purpose::OperatorMetrics);
        self.store.database.read_now(stored).ok()?.map(ports::address)
    }

    /// The process ID of the running `up`. Once there is one, no status is left over from an
    /// earlier run.
    pub fn operator_pid(&self) -> Option<u32> {
        Lock::holder(&self.layout.operator_lock())
    }

    /// Where a detached `up` is to append its output.
    pub fn operator_log(&self) -> PathBuf {
        self.layout.operator_log()
    }

    /// The last `--bin-dir` that was given, if that folder still exists.
    pub fn bin_dir(&self) -> Option<PathBuf> {
        self.store.bin_dir().ok()?.filter(|dir| dir.is_dir())
    }

    /// Takes the locks of an `up`. Each status keeps its record, and loses all that it says about
    /// running processes.
    pub(crate) async fn lock_for_operator(
        &self,
        bin_dir: Option<&Path>,
    ) -> Result<[Lock; 2], FolderError> {
        let claim = self.take_lock(self.layout.claim_lock()).await?;
        if let Some(dir) = bin_dir {
            let dir =
                tokio::fs::canonicalize(dir).await.map_err(system_error("use --bin-dir", dir))?;
            self.store.remember_bin_dir(dir).await?;
        }
        // A folder of the last release has no copy of its Secrets and ports yet.
        self.store.database.write_recoverably(|_| Ok(())).await?;
        self.store.reset_statuses(Phase::Unavailable, "its members are starting").await?;
        let running = self.take_lock(self.layout.operator_lock()).await?;
        Ok([running, claim])
    }

    /// Stops the running `up`, and any agent that outlived one. The data is kept.
    pub async fn down(&self) -> Result<(), FolderError> {
        let deadline = Instant::now() + DOWN_DEADLINE;
        let _claim = loop {
            self.stop_operator().await?;
            match self.take_lock(self.layout.claim_lock()).await {
                // The holder is an `up` that is still starting, or another `down`.
                Err(FolderError::Claimed { pid, .. })
                    if pid != std::process::id() && Instant::now() < deadline =>
                {
                    sleep(Duration::from_millis(20)).await;
                }
                taken => break taken?,
            }
        };
        join_all(self.agents().await?.iter_mut().map(|(_, agent)| agent.stop())).await;
        self.mark_stopped().await
    }

    pub(crate) async fn mark_stopped(&self) -> Result<(), FolderError> {
        let message = "its data is kept; \"quorate up\" starts it again";
        Ok(self.store.reset_statuses(Phase::Stopped, message).await?)
    }

    async fn stop_operator(&self) -> Result<(), FolderError> {
        let Some(pid) = self.operator_pid().filter(|pid| *pid != std::process::id()) else {
            return Ok(());
        };
        let operator = Process::open_if(pid, || self.operator_pid() == Some(pid));
        if let Some(operator) =
            operator.map_err(system_error("stop the operator of", self.path()))?
        {
            operator.stop(DOWN_DEADLINE).await;
        }
        Ok(())
    }

    pub(crate) async fn agents(
        &self,
    ) -> Result<Vec<(quorate_protocol::Launch, Agent)>, FolderError> {
        let root = self.layout.root.clone();
        let found = run_blocking(move || Agent::running_in(&root)).await;
        found.map_err(system_error("look for the agents of", self.path()))
    }

    async fn take_lock(&self, lock: PathBuf) -> Result<Lock, FolderError> {
        let path = self.layout.root.clone();
        run_blocking(move || {
            // The holder may release the lock between the two calls, so they are repeated. A holder
            // that has no process ID here runs in another PID namespace.
            for _ in 0..3 {
                if let Some(taken) = Lock::try_take(&lock).map_err(system_error("lock", &lock))? {
                    return Ok(taken);
                }
                if let Some(pid) = Lock::holder(&lock) {
                    return Err(FolderError::Claimed { path, pid });
                }
            }
            let cause =
                io::Error::other("quorate runs there from another container; stop it there");
            Err(system_error("lock", &path)(cause))
        })
        .await
    }
}

fn check_path(path: &Path) -> Result<(), FolderError> {
    let fits = path.to_str().is_some_and(|text| text.len() <= MAX_PATH_BYTES);
    if fits { Ok(()) } else { Err(FolderError::Path(path.to_owned())) }
}

/// Creates a private folder. A folder that already holds files keeps its mode, since every file
/// that Quorate adds is private anyway.
fn make_private(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    create_private_folder(path)?;
    if fs::read_dir(path)?.next().is_none() {
        fs::set_permissions(path, Permissions::from_mode(0o700))?;
        // The folder holds passwords, and often lies in a Git checkout.
        fs::write(path.join(".gitignore"), "*\n")?;
    }
    Ok(())
}
