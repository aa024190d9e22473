//! The one lab that outlives the command which started it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};

use super::host;
use super::machine::recorded_process;
use super::site::Site;
use crate::cargo::{Profile, build_quorate};
use crate::kubernetes::{NODES, TestCluster};
use crate::programs;

/// The user's test bed, whether or not it is running. Its state is in the user's cache.
pub struct SharedTestbed {
    pub(crate) site: Site,
}

impl SharedTestbed {
    /// Finds its place.
    pub fn find() -> Result<Self> {
        Ok(Self { site: Site::at(programs::cache()?.join("running")) })
    }

    /// Starts it unless it runs, mends what was broken in it, and installs a fresh build.
    ///
    /// `owner` gets one more argument, and must pass it to [`own`](Self::own).
    pub fn up(&self, mut owner: Command, profile: Profile) -> Result<TestCluster> {
        host::prepare()?;
        let quorate = build_quorate(profile)?;
        let _lock = programs::lock("running")?;
        if !self.site.is_ready() {
            self.remove()?;
            eprintln!("Starting Kubernetes");
            self.spawn(owner.arg(self.site.folder()))?;
        }
        let lab = TestCluster::attach()?;
        lab.start_api_server()?;
        for node in NODES {
            lab.heal_node(node)?;
            lab.boot_node(node)?;
        }
        eprintln!("Loading the images and installing the operator");
        lab.install(&quorate)?;
        Ok(lab)
    }

    fn spawn(&self, owner: &mut Command) -> Result<()> {
        let log = owner_file("log")?;
        // A caller that reads one of its pipes to the end would wait for as long as the lab ran.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        owner.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let mut owner = owner.spawn()?;
        fs::write(owner_file("pid")?, owner.id().to_string())?;
        // Each of the owner's steps has a deadline.
        while !self.site.is_ready() {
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
        Site::at(folder).start()?.outlast()
    }

    /// Ends it and removes its state. Says whether there was anything to remove.
    pub fn down(&self) -> Result<bool> {
        let _lock = programs::lock("running")?;
        let existed = self.site.folder().exists();
        self.remove().map(|()| existed)
    }

    fn remove(&self) -> Result<()> {
        // An owner that is still starting its lab would go on to work on the next one.
        if let Some(owner) = recorded_process(&owner_file("pid")?, self.site.folder()) {
            owner.kill()?;
        }
        self.site.remove()
    }
}

/// Beside the state folder, which a failed start takes with it.
fn owner_file(extension: &str) -> Result<PathBuf> {
    Ok(programs::cache()?.join("owner").with_extension(extension))
}
