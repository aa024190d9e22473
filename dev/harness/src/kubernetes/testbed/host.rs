//! What the test bed needs of the machine that it runs on.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::Unavailable;
use crate::programs::{MARIADB, cache, install_from_conda_forge, install_from_debian, lock};

pub const CNI_PLUGINS: &str = "/usr/lib/cni";

/// Debian's packages, each with a program that it brings.
const DEBIAN: [(&str, &str); 9] = [
    ("binutils", "strip"),
    ("busybox-static", "busybox"),
    ("containerd", "containerd"),
    ("containernetworking-plugins", "/usr/lib/cni/bridge"),
    ("iproute2", "ip"),
    ("iptables", "iptables"),
    ("nftables", "nft"),
    ("runc", "runc"),
    ("util-linux", "nsenter"),
];

const CONDA_FORGE: [&str; 9] = [
    "coredns",
    "etcd",
    "kubernetes-client=1.34",
    "kubernetes-helm",
    "kubernetes-node=1.34",
    "kubernetes-server=1.34",
    "mysql-client=8.4",
    "mysql-server=8.4",
    "postgresql=17",
];

/// Fails with [`Unavailable`] if this host cannot run the test bed.
fn check() -> Result<()> {
    let needs = |what: &str| {
        Unavailable(format!("the test bed needs {what} (docs/testing.md shows how to use kind)"))
    };
    ensure!(Path::new("/sys/fs/cgroup/memory/tasks").exists(), needs("cgroup v1"));
    ensure!(rustix::process::geteuid().is_root(), needs("root"));
    Ok(())
}

/// The folder that the conda-forge packages are installed in.
pub fn prefix() -> Result<PathBuf> {
    Ok(cache()?.join("tools"))
}

/// Installs whatever is missing.
pub fn prepare() -> Result<()> {
    check()?;
    let _lock = lock("install")?;
    install_from_debian(&[&DEBIAN[..], &MARIADB].concat())?;
    install_from_conda_forge(&prefix()?, &CONDA_FORGE)
}
