//! A lab's state folder, and its life from start to removal.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};

use crate::{Process, eventually};
use anyhow::{Context, Result, ensure};

use super::machine::{Machine, recorded_process};
use super::{cgroups, host, hub, images, network, node, pki, volumes};
use crate::command::run;
use crate::kubernetes::test_cluster::point_at_cluster;

/// Runs a command, if there is one, and then removes the lab. It is a process of its own so that
/// this happens even when the owner is killed.
const KEEPER: &str = include_str!("cleanup.sh");

/// Runs a command with a resolver of its own. Each step replaces the last, so signals, streams
/// and the exit code are the command's.
const WITH_RESOLVER: &str = r#"mount -n --bind "$1" /etc/resolv.conf && shift && exec "$@""#;

/// The state folder of a lab. It holds all that is needed to find the lab's processes.
#[derive(Clone)]
pub struct Site {
    folder: PathBuf,
}

/// Keeps a lab alive. The hub reads the keeper's standard input, and ends when that closes.
pub struct Ownership {
    keeper: Child,
}

impl Ownership {
    /// Keeps it until somebody else ends it.
    pub fn outlast(mut self) -> Result<()> {
        let _lifeline = self.keeper.stdin.take();
        Ok(self.keeper.wait().map(drop)?)
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        drop(self.keeper.stdin.take());
        let _ = eventually("the lab to end", || self.keeper.try_wait()?.context("it still runs"));
    }
}

impl Site {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.join(name)
    }

    pub fn logs(&self) -> PathBuf {
        self.path("logs")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.logs().join(format!("{name}.log"))
    }

    pub fn volumes(&self) -> PathBuf {
        self.path("volumes")
    }

    /// The folder that commands have first on their PATH.
    pub fn programs(&self) -> PathBuf {
        self.path("bin")
    }

    pub fn hub(&self) -> Machine<'_> {
        Machine::new(self, "hub")
    }

    /// Writes a file, and gives its path for use in a flag.
    pub fn write(&self, name: &str, content: impl Display) -> Result<String> {
        let path = self.path(name);
        fs::write(&path, content.to_string()).with_context(|| format!("cannot write {name}"))?;
        Ok(path.display().to_string())
    }

    /// Sends what a command prints to a log.
    pub fn record(&self, command: &mut Command, log: &str) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.log(log))?;
        // A caller that reads one of its pipes to the end would wait for as long as the lab ran.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        command.stdout(log.try_clone()?).stderr(log);
        Ok(())
    }

    /// The top of the lab's cgroups in each hierarchy.
    pub fn cgroups(&self) -> Result<Vec<PathBuf>> {
        Ok(fs::read_to_string(self.path("cgroups"))?.lines().map(PathBuf::from).collect())
    }

    pub fn is_ready(&self) -> bool {
        self.path("ready").exists() && self.hub().is_up()
    }

    /// Starts a cluster in this folder, which is empty or missing.
    pub fn start(&self) -> Result<Ownership> {
        let ownership = self.start_api()?;
        self.start_cluster().with_context(|| self.last_words())?;
        Ok(ownership)
    }

    /// The same with no controllers and no nodes.
    pub fn start_api(&self) -> Result<Ownership> {
        let ownership = self.lay_out().and_then(|()| self.boot_hub()).inspect_err(|_| {
            let _ = self.remove();
        })?;
        let started = self.hub().await_boot().and_then(|()| hub::start_api(self));
        started.with_context(|| self.last_words())?;
        Ok(ownership)
    }

    fn lay_out(&self) -> Result<()> {
        let hidden = ["/run", "/var/lib", "/var/log"].iter().any(|it| self.folder.starts_with(it));
        ensure!(
            !hidden,
            "nodes cannot see {}; set TMPDIR or XDG_CACHE_HOME",
            self.folder.display()
        );
        for folder in [self.logs(), self.volumes(), self.programs(), self.path("pki")] {
            fs::create_dir_all(folder)?;
        }
        fs::set_permissions(&self.folder, Permissions::from_mode(0o700))?;
        for program in ["kubectl", "helm", "mysql", "psql"] {
            symlink(host::prefix()?.join("bin").join(program), self.programs().join(program))?;
        }
        symlink("quorate", self.programs().join("kubectl-quorate"))?;
        self.write("resolv.conf", network::resolver())?;

        let started = std::time::UNIX_EPOCH.elapsed()?.as_micros();
        let tops = cgroups::plan(&format!("quorate-lab-{}-{started}", process::id()))?;
        let lines: String = tops.iter().map(|top| format!("{}\n", top.display())).collect();
        self.write("cgroups", lines)?;
        tops.iter().try_for_each(|top| cgroups::create(top))?;
        pki::issue(self)
    }

    fn boot_hub(&self) -> Result<Ownership> {
        let mut keeper = self.keeper();
        keeper.args(self.hub().boot_arguments()?).stdin(Stdio::piped());
        self.record(&mut keeper, "hub")?;
        let ownership = Ownership { keeper: keeper.spawn()? };
        self.write("keeper.pid", ownership.keeper.id())?;
        Ok(ownership)
    }

    fn start_cluster(&self) -> Result<()> {
        hub::start_controllers(self)?;
        images::pause(self)?;
        node::on_each(self, |node| node.boot())?;
        volumes::provide(self)?;
        hub::start_proxy(self)?;
        eventually("the default service account", || {
            self.kubectl(&["get", "serviceaccount/default", "configmap/kube-root-ca.crt"])
        })?;
        self.write("ready", "").map(drop)
    }

    /// The end of each log, since a lab that fails to start is removed with its logs.
    fn last_words(&self) -> String {
        let logs = fs::read_dir(self.logs()).into_iter().flatten().flatten();
        let ends = logs.filter_map(|log| {
            let text = fs::read_to_string(log.path()).ok()?;
            Some(format!("\n{}: {}", log.file_name().display(), text.lines().last()?))
        });
        format!("the cluster did not start; its logs end with:{}", ends.collect::<String>())
    }

    fn keeper(&self) -> Command {
        // In a session of its own, so that Ctrl-C does not stop it from tidying up.
        let mut keeper = Machine::bare("setsid");
        keeper.args(["sh", "-c", KEEPER]).arg(&self.folder);
        keeper
    }

    /// Ends the lab, whoever owns it, and removes what it left.
    pub fn remove(&self) -> Result<()> {
        let keeper = recorded_process(&self.path("keeper.pid"), &self.folder);
        self.hub().halt()?;
        keeper.map_or(Ok(()), Process::wait_for_exit)?;
        if self.folder.exists() {
            run(&mut self.keeper())?;
        }
        Ok(())
    }

    /// A command in the hub's network, with the cluster's DNS and an administrator's kubeconfig.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        // No process has the ID 0, so nothing runs on the host in place of a lab that has ended.
        let Process(hub) = self.hub().init().unwrap_or(Process(0));
        command.arg(format!("--net=/proc/{hub}/ns/net"));
        command.args(["--", "unshare", "--mount", "sh", "-c", WITH_RESOLVER, "testbed"]);
        command.arg(self.path("resolv.conf")).arg(program);
        point_at_cluster(&mut command, &pki::kubeconfig(self, pki::ADMIN), &self.programs());
        command.env("KUBECACHEDIR", self.path("kubectl-cache"));
        for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
            command.env_remove(proxy).env_remove(proxy.to_uppercase());
        }
        command
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        run(self.command("kubectl").args(arguments))
    }
}
