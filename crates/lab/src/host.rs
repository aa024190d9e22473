//! What the lab needs of the machine that it runs on.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::lab::run;

/// Where the lab's own programs are looked for, whatever the user's PATH.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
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

/// The same for MariaDB Galera. These set up no service of the system.
const MARIADB: [(&str, &str); 6] = [
    ("galera-4", GALERA),
    ("mariadb-backup", "mariadb-backup"),
    ("mariadb-client", "mariadb-dump"),
    ("mariadb-client-core", "mariadb"),
    ("mariadb-server-core", "mariadbd"),
    ("socat", "socat"),
];
pub const GALERA: &str = "/usr/lib/galera/libgalera_smm.so";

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

const ALTERNATIVE: &str = "use a cluster of your own, such as kind, as docs/testing.md shows";

/// Says why this host cannot run a lab, if it cannot.
pub fn check() -> Result<()> {
    ensure!(
        Path::new("/sys/fs/cgroup/memory/tasks").exists(),
        "the test bed needs cgroup v1, and does not support cgroup v2; {ALTERNATIVE}"
    );
    ensure!(rustix::process::geteuid().is_root(), "the test bed needs root; or {ALTERNATIVE}");
    Ok(())
}

/// The lab's part of the user's cache.
pub fn cache() -> Result<PathBuf> {
    let cache = dirs::cache_dir().context("neither XDG_CACHE_HOME nor HOME is set")?;
    Ok(cache.join("quorate/lab"))
}

/// Waits for a lock among all of the user's labs, and holds it until it is dropped.
pub fn lock(name: &str) -> Result<File> {
    let cache = cache()?;
    fs::create_dir_all(&cache).with_context(|| format!("cannot make {}", cache.display()))?;
    let file = File::create(cache.join(name).with_extension("lock"))?;
    file.lock()?;
    Ok(file)
}

/// The folder that the conda-forge packages are installed in.
pub fn prefix() -> Result<PathBuf> {
    Ok(cache()?.join("tools"))
}

/// The path of a program of the system.
pub fn find(program: &str) -> Result<PathBuf> {
    which::which_in(program, Some(SYSTEM_PATH), "/")
        .with_context(|| format!("{program} is missing"))
}

/// Installs whatever is missing.
pub fn prepare() -> Result<()> {
    check()?;
    let _lock = lock("install")?;
    install_from_debian(&[&DEBIAN[..], &MARIADB].concat())?;
    install_from_conda_forge(&prefix()?, &CONDA_FORGE)
}

/// Installs MariaDB Galera if it is missing, which takes root.
pub fn install_mariadb() -> Result<()> {
    let _lock = lock("install")?;
    install_from_debian(&MARIADB)
}

fn install_from_debian(packages: &[(&str, &str)]) -> Result<()> {
    let missing = packages.iter().filter(|(_, it)| find(it).is_err() && !Path::new(it).exists());
    let missing: Vec<_> = missing.map(|(package, _)| *package).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    let apt = find("apt-get").with_context(|| format!("install Debian's {names}, or the like"))?;
    ensure!(rustix::process::geteuid().is_root(), "run: sudo apt-get install {names}");
    eprintln!("Installing from Debian: {names}");
    run(Command::new(&apt).arg("update"))?;
    run(Command::new(&apt)
        .args(["install", "--yes", "--no-install-recommends"])
        .args(missing)
        .env("DEBIAN_FRONTEND", "noninteractive"))
    .map(drop)
}

/// Installs an S3 server if it is missing, and gives its program.
pub fn install_seaweedfs() -> Result<PathBuf> {
    let (_lock, prefix) = (lock("seaweedfs")?, cache()?.join("seaweedfs"));
    install_from_conda_forge(&prefix, &["seaweedfs=4"]).map(|()| prefix.join("bin/weed"))
}

/// Installs Lua, Prometheus and promtool if they are missing, and gives the folder of their programs.
pub fn install_monitoring() -> Result<PathBuf> {
    let (_lock, prefix) = (lock("monitoring")?, cache()?.join("monitoring"));
    install_from_conda_forge(&prefix, &["lua", "prometheus"])?;
    if !prefix.join("bin/promtool").exists() {
        // conda-forge's Prometheus lacks it, and installing Debian's would start a server.
        const UNPACK: &str = "set -e; mkdir -p lists/partial; \
            apt() { apt-get -o Dir::State::Lists=\"$PWD/lists\" -o Dir::Cache= \"$@\"; }; \
            apt update; apt download prometheus; dpkg --extract prometheus_*.deb .; \
            mv usr/bin/promtool \"$0\"";
        let folder = tempfile::tempdir_in(&prefix)?;
        run(Command::new("sh").args(["-c", UNPACK]).arg(prefix.join("bin")).current_dir(&folder))?;
    }
    Ok(prefix.join("bin"))
}

/// Installs Patroni and etcd if they are missing, and gives the folder of their programs.
pub fn install_patroni() -> Result<PathBuf> {
    let (_lock, prefix) = (lock("patroni")?, cache()?.join("patroni"));
    install_from_conda_forge(&prefix, &["etcd", "pip", "python=3.13"])?;
    let programs = prefix.join("bin");
    if !programs.join("patroni").exists() {
        let packages = ["patroni[etcd3,psycopg3]==4.1.5", "psycopg-binary"];
        run(Command::new(programs.join("pip")).arg("install").args(packages))?;
    }
    Ok(programs)
}

/// Installs Solr or ZooKeeper if it is missing, as `quorate up` does, and gives its folder.
pub fn install_java_engine(engine: &str) -> Result<PathBuf> {
    let runtime = tokio::runtime::Runtime::new()?;
    let programs = runtime.block_on(quorate_local::Programs::from_maven(engine))?;
    Ok(programs.dir.parent().context("the programs are in no folder")?.into())
}

fn install_from_conda_forge(prefix: &Path, packages: &[&str]) -> Result<()> {
    let names = packages.join(" ");
    let receipt = prefix.join("installed");
    if fs::read_to_string(&receipt).is_ok_and(|installed| installed == names) {
        return Ok(());
    }
    let micromamba = which::which("micromamba").ok().with_context(|| {
        format!("put micromamba on the PATH; the test bed installs conda-forge's {names} with it")
    })?;
    eprintln!("Installing from conda-forge in {}: {names}", prefix.display());
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    run(Command::new(micromamba)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .args(packages))?;
    Ok(fs::write(receipt, names)?)
}
