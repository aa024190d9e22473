//! Runs a state folder's operator, in this process or in a background one that outlives it.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use quorate_engines::PROFILES;
use quorate_local::{Folder, LocalPlatform};
use quorate_operator::Metrics;
use tokio::io::AsyncReadExt;

use crate::arguments::DETACHED;
use crate::error::Error;
use crate::session::Session;
use crate::target::local;
use crate::terminal::{Interrupts, note};

/// A background operator in its own session. It has claimed the folder, and starts work when its
/// standard input is closed.
pub struct Detached(Child);

impl Detached {
    /// Returns once the new process holds the claim.
    pub async fn start(folder: &Folder, bin_dir: Option<&Path>) -> Result<Self, Error> {
        let path = folder.operator_log();
        let mut child = spawn(folder, bin_dir).map_err(Error::cannot("start the operator"))?;
        while folder.operator_pid() != Some(child.id()) {
            if child.try_wait().map_err(Error::cannot("watch the operator"))?.is_some() {
                let log = std::fs::read_to_string(&path).unwrap_or_default();
                let last = log.lines().last().unwrap_or_default().trim_start_matches("error: ");
                let advice = format!("Nothing was applied. The log is {}.", path.display());
                return Err(
                    Error::Failed(format!("the operator did not start: {last}")).advise(&advice)
                );
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(Self(child))
    }

    /// Lets the operator start work, by closing its standard input, and returns its process ID.
    pub fn release(self) -> u32 {
        self.0.id()
    }
}

fn spawn(folder: &Folder, bin_dir: Option<&Path>) -> std::io::Result<Child> {
    let log =
        OpenOptions::new().create(true).append(true).mode(0o600).open(folder.operator_log())?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(DETACHED).arg("--dir").arg(folder.path());
    if let Some(bin_dir) = bin_dir {
        command.arg("--bin-dir").arg(bin_dir);
    }
    // The operator must not inherit the caller's pipes: a caller that reads one to its end would
    // wait for as long as the operator runs.
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
    command.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log).spawn()
}

/// Runs the background operator, in the process that [`Detached::start`] spawned.
pub async fn serve(session: &Session, bin_dir: Option<PathBuf>) -> Result<(), Error> {
    rustix::process::setsid().map_err(|errno| Error::cannot("leave the terminal")(errno.into()))?;
    let mut interrupts = Interrupts::catch()?;
    let folder = session.folder()?;
    let claim = local::claim(&folder, bin_dir).await?;
    tokio::io::stdin()
        .read_to_end(&mut Vec::new())
        .await
        .map_err(Error::cannot("read standard input"))?;
    operate_until(&folder, claim, interrupts.next()).await
}

/// Runs the operator until `end`, and then stops every member.
pub async fn operate_until<T>(
    folder: &Folder,
    platform: Arc<LocalPlatform>,
    end: impl Future<Output = T>,
) -> Result<T, Error> {
    let (_, always_leader) = tokio::sync::watch::channel(true);
    let metrics = Metrics::default();
    let exposed =
        platform.clone().expose(metrics.clone()).inspect_err(|error| tracing::error!("{error}"));
    let run =
        quorate_operator::run(folder.store(), platform.clone(), PROFILES, always_leader, metrics);
    // The operator is a task of its own, so that a blocked terminal never holds up a failover.
    let mut operator = tokio::spawn(futures::future::join(run, exposed));
    let outcome = tokio::select! {
        outcome = end => {
            operator.abort();
            operator.await.ok();
            Ok(outcome)
        }
        _ = &mut operator => Err(Error::Failed("the operator failed, so every member was stopped".into())),
    };
    note("Stopping every member");
    platform.stop_all().await?;
    outcome
}
