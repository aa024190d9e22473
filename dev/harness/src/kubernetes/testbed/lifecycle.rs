//! Starting a test bed, running commands against it, and removing it.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{self, Child, Command, Stdio};
use std::{env, iter};

use crate::{Process, eventually};
use anyhow::{Context, Result, ensure};

use super::machine::{Machine, recorded_process};
use super::state::Testbed;
use super::{cgroups, control_plane, host, images, network, node, pki, volumes};
use crate::command::run;

/// Runs a command, if there is one, and then removes the test bed. It is a process of its own so that
/// this happens even when the owner is killed.
const CLEANER: &str = include_str!("cleanup.sh");

/// Runs a command with a resolver of its own. Each step replaces the last, so signals, streams
/// and the exit code are the command's.
const WITH_RESOLVER: &str = r#"mount -n --bind "$1" /etc/resolv.conf && shift && exec "$@""#;

/// Keeps a test bed alive. The control plane reads the cleaner's standard input, and ends when that closes.
pub struct Ownership {
    cleaner: Child,
}

impl Ownership {
    /// Keeps the test bed alive until somebody else ends it.
    pub fn wait(mut self) -> Result<()> {
        let _open_input = self.cleaner.stdin.take();
        Ok(self.cleaner.wait().map(drop)?)
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        drop(self.cleaner.stdin.take());
        let _ =
            eventually("the test bed to end", || self.cleaner.try_wait()?.context("it still runs"));
    }
}

impl Testbed {
    pub fn is_ready(&self) -> bool {
        self.path("ready").exists() && self.control_plane().is_up()
    }

    /// Starts a cluster in this folder, which is empty or missing.
    pub fn start(&self) -> Result<Ownership> {
        let ownership = self.start_api()?;
        self.start_cluster().with_context(|| self.log_endings())?;
        Ok(ownership)
    }

    /// Starts only etcd and the API server, with no controllers and no nodes.
    pub fn start_api(&self) -> Result<Ownership> {
        let ownership =
            self.create_files().and_then(|()| self.boot_control_plane()).inspect_err(|_| {
                let _ = self.remove();
            })?;
        let started =
            self.control_plane().await_boot().and_then(|()| control_plane::start_api(self));
        started.with_context(|| self.log_endings())?;
        Ok(ownership)
    }

    fn create_files(&self) -> Result<()> {
        let hidden =
            ["/run", "/var/lib", "/var/log"].iter().any(|mount| self.folder().starts_with(mount));
        ensure!(
            !hidden,
            "nodes cannot see {}; set TMPDIR or XDG_CACHE_HOME",
            self.folder().display()
        );
        for folder in [self.logs(), self.volumes(), self.programs(), self.path("pki")] {
            fs::create_dir_all(folder)?;
        }
        fs::set_permissions(self.folder(), Permissions::from_mode(0o700))?;
        for program in ["kubectl", "helm", "mysql", "psql"] {
            symlink(host::prefix()?.join("bin").join(program), self.programs().join(program))?;
        }
        symlink("quorate", self.programs().join("kubectl-quorate"))?;
        self.write("resolv.conf", network::resolver())?;

        let started = std::time::UNIX_EPOCH.elapsed()?.as_micros();
        let tops = cgroups::plan(&format!("quorate-testbed-{}-{started}", process::id()))?;
        let lines: String = tops.iter().map(|top| format!("{}\n", top.display())).collect();
        self.write("cgroups", lines)?;
        tops.iter().try_for_each(|top| cgroups::create(top))?;
        pki::issue(self)
    }

    fn boot_control_plane(&self) -> Result<Ownership> {
        let mut cleaner = self.cleaner();
        cleaner.args(self.control_plane().boot_arguments()?).stdin(Stdio::piped());
        self.record(&mut cleaner, "control-plane")?;
        let ownership = Ownership { cleaner: cleaner.spawn()? };
        self.write("cleaner.pid", ownership.cleaner.id())?;
        Ok(ownership)
    }

    fn start_cluster(&self) -> Result<()> {
        control_plane::start_controllers(self)?;
        images::pause(self)?;
        node::on_each(self, |node| node.boot())?;
        volumes::provide(self)?;
        control_plane::start_proxy(self)?;
        eventually("the default service account", || {
            self.kubectl(&["get", "serviceaccount/default", "configmap/kube-root-ca.crt"])
        })?;
        self.write("ready", "").map(drop)
    }

    /// The end of each log, since a test bed that fails to start is removed with its logs.
    fn log_endings(&self) -> String {
        let logs = fs::read_dir(self.logs()).into_iter().flatten().flatten();
        let ends = logs.filter_map(|log| {
            let text = fs::read_to_string(log.path()).ok()?;
            Some(format!("\n{}: {}", log.file_name().display(), text.lines().last()?))
        });
        format!("the cluster did not start; its logs end with:{}", ends.collect::<String>())
    }

    fn cleaner(&self) -> Command {
        // In a session of its own, so that Ctrl-C does not stop it from tidying up.
        let mut cleaner = Machine::bare("setsid");
        cleaner.args(["sh", "-c", CLEANER]).arg(self.folder());
        cleaner
    }

    /// Ends the test bed, whoever owns it, and removes what it left.
    pub fn remove(&self) -> Result<()> {
        let cleaner = recorded_process(&self.path("cleaner.pid"), self.folder());
        self.control_plane().halt()?;
        cleaner.map_or(Ok(()), Process::wait_for_exit)?;
        if self.folder().exists() {
            run(&mut self.cleaner())?;
        }
        Ok(())
    }

    /// A command in the control plane's network, with the cluster's DNS and an administrator's kubeconfig.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        // No process has the ID 0, so nothing runs on the host in place of a test bed that has ended.
        let Process(control_plane) = self.control_plane().init().unwrap_or(Process(0));
        command.arg(format!("--net=/proc/{control_plane}/ns/net"));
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

/// Gives a command its kubeconfig, and puts `programs` first on its PATH.
pub(crate) fn point_at_cluster(command: &mut Command, kubeconfig: &Path, programs: &Path) {
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(iter::once(programs.into()).chain(env::split_paths(&inherited)));
    command.env("KUBECONFIG", kubeconfig).env("PATH", path.unwrap_or(inherited));
}
