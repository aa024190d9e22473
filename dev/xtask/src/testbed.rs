//! `cargo xtask testbed`: a Kubernetes cluster to try Quorate on.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Subcommand;
use quorate_harness::cargo::Profile;
use quorate_harness::kubernetes::{SharedTestbed, TestCluster};

#[derive(Subcommand)]
pub enum Testbed {
    /// Start three nodes with the operator installed, or give the running ones a fresh build.
    Up {
        /// Install an optimised build.
        #[arg(long)]
        release: bool,
    },
    /// Run a command with the cluster's kubeconfig, network and DNS.
    Run {
        /// Any program and its arguments. kubectl, helm, quorate, mysql and psql are on its PATH.
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Remove the cluster and all of its data.
    Down,
    /// The process that `up` leaves behind.
    #[command(hide = true)]
    Own { folder: PathBuf },
}

impl Testbed {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Up { release } => up(if release { Profile::Release } else { Profile::Dev }),
            Self::Run { command } => {
                let (program, arguments) = command.split_first().context("name a command")?;
                Err(TestCluster::attach()?.command(program).args(arguments).exec())
                    .context("cannot run it")
            }
            Self::Down => {
                let removed = SharedTestbed::find()?.down()?;
                println!(
                    "{}",
                    if removed { "Removed the test bed" } else { "There is no test bed" }
                );
                Ok(())
            }
            Self::Own { folder } => SharedTestbed::own(folder),
        }
    }
}

fn up(profile: Profile) -> Result<()> {
    // Not by its path, which the build may have given to a new file by then.
    let mut owner = Command::new("/proc/self/exe");
    owner.arg0("xtask").args(["testbed", "own"]);
    let test_cluster = SharedTestbed::find()?.up(owner, profile)?;
    println!(
        "The test bed is ready, with its logs in {}
  cargo xtask testbed run kubectl apply -f examples/mysql.yaml
  cargo xtask testbed down",
        test_cluster.log_folder()?.display()
    );
    Ok(())
}
