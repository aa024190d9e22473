//! The one test bed that outlives the command which started it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};

use super::test_cluster::TestCluster;
use super::testbed::host;
use super::testbed::machine::recorded_process;
use super::testbed::network::NODES;
use super::testbed::state::Testbed;
use crate::cargo::{Profile, build_quorate};
use crate::programs;

/// The user's test bed, whether or not it is running. Its state is in the user's cache.
pub struct SharedTestbed {
    testbed: Testbed,
}

impl SharedTestbed {
    /// Locates the test bed's state folder.
    pub fn find() -> Result<Self> {
        Ok(Self { testbed: Testbed::shared()? })
    }

    /// Starts the test bed unless it runs, undoes any faults, and installs a fresh build.
    ///
    /// `owner` gets one more argument, and must pass it to [`own`](Self::own).
    pub fn up(&self, mut owner: Command, profile: Profile) -> Result<TestCluster> {
        host::prepare()?;
        let quorate = build_quorate(profile)?;
        let _lock = programs::lock("running")?;
        if !self.testbed.is_ready() {
            self.remove()?;
            eprintln!("Starting Kubernetes");
            self.spawn(owner.arg(self.testbed.folder()))?;
        }
        let test_cluster = TestCluster::attach()?;
        test_cluster.start_api_server()?;
        for node in NODES {
            test_cluster.heal_node(node)?;
            test_cluster.boot_node(node)?;
        }
        eprintln!("Loading the images and installing the operator");
        test_cluster.install(&quorate)?;
        Ok(test_cluster)
    }

    fn spawn(&self, owner: &mut Command) -> Result<()> {
        let log = owner_file("log")?;
        // A caller that reads one of its pipes to the end would wait for as long as the test bed ran.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        owner.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let mut owner = owner.spawn()?;
        fs::write(owner_file("pid")?, owner.id().to_string())?;
        // Each of the owner's steps has a deadline.
        while !self.testbed.is_ready() {
            if owner.try_wait()?.is_some() {
                bail!("{}", fs::read_to_string(log)?.trim_start_matches("Error: ").trim_end());
            }
            thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// Leaves the terminal, starts the cluster, and keeps it until [`down`](Self::down).
    pub fn own(folder: PathBuf) -> Result<()> {
        rustix::process::setsid()?;
        std::env::set_current_dir("/")?;
        Testbed::at(folder).start()?.wait()
    }

    /// Stops the test bed and removes its state. Says whether there was anything to remove.
    pub fn down(&self) -> Result<bool> {
        let _lock = programs::lock("running")?;
        let existed = self.testbed.folder().exists();
        self.remove().map(|()| existed)
    }

    fn remove(&self) -> Result<()> {
        // An owner that is still starting its test bed would go on to work on the next one.
        if let Some(owner) = recorded_process(&owner_file("pid")?, self.testbed.folder()) {
            owner.kill()?;
        }
        self.testbed.remove()
    }
}

/// A file of the owner process. It is outside the state folder, which a failed start removes.
fn owner_file(extension: &str) -> Result<PathBuf> {
    Ok(programs::cache()?.join("owner").with_extension(extension))
}
