//! The control plane or a node: a full set of namespaces, with a cgroup and a first process.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Process, eventually};
use anyhow::{Context, Result, ensure};

use super::state::Testbed;
use super::{cgroups, host};
use crate::programs;

const INIT: &str = include_str!("init.sh");

/// Joins each cgroup before `--`, and becomes the command after it.
const JOIN: &str = r#"until [ "$1" = -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done
shift; exec "$@""#;

const NAMESPACES: [&str; 6] = ["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"];

pub struct Machine<'a> {
    pub testbed: &'a Testbed,
    pub name: &'static str,
}

/// The process whose ID is in `file`, if it is still the one that was given `argument`.
pub fn recorded_process(file: &Path, argument: &Path) -> Option<Process> {
    let process = Process(fs::read_to_string(file).ok()?.trim().parse().ok()?);
    process.arguments().iter().any(|given| Path::new(given) == argument).then_some(process)
}

impl Testbed {
    /// The machine of the control plane, which the nodes are connected to.
    pub fn control_plane(&self) -> Machine<'_> {
        Machine::new(self, "control-plane")
    }
}

impl<'a> Machine<'a> {
    pub fn new(testbed: &'a Testbed, name: &'static str) -> Self {
        Self { testbed, name }
    }

    /// A command that takes nothing from the caller's environment.
    pub fn bare(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", programs::SYSTEM_PATH)
            .current_dir("/")
            .stdin(Stdio::null());
        command
    }

    /// Writes a file of this machine's, and gives its path.
    pub fn write(&self, name: &str, content: impl std::fmt::Display) -> Result<String> {
        self.testbed.write(&format!("{}/{name}", self.name), content)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.testbed.path(self.name).join(name)
    }

    pub fn init(&self) -> Result<Process> {
        let file = self.path("init.pid");
        recorded_process(&file, &file).with_context(|| format!("{} is not running", self.name))
    }

    pub fn is_up(&self) -> bool {
        self.init().is_ok()
    }

    fn cgroups(&self) -> Result<Vec<PathBuf>> {
        Ok(self.testbed.cgroups()?.iter().map(|top| top.join(self.name)).collect())
    }

    /// The start of a command line whose rest runs in this machine's cgroups.
    fn joining(&self) -> Result<Vec<OsString>> {
        let shell = ["sh", "-c", JOIN, "join"].map(OsString::from).into_iter();
        Ok(shell.chain(self.cgroups()?.into_iter().map(Into::into)).chain(["--".into()]).collect())
    }

    /// Makes its folder and cgroups, and gives the command line that runs it until it ends.
    pub fn boot_arguments(&self) -> Result<Vec<OsString>> {
        fs::create_dir_all(self.path(""))?;
        self.cgroups()?.iter().try_for_each(|folder| cgroups::create(folder))?;
        let mut line = self.joining()?;
        let options = ["--fork", "--kill-child", "--propagation=private", "sh", "-c", INIT];
        line.extend(["unshare"].iter().chain(&NAMESPACES).chain(&options).map(Into::into));
        line.extend([self.path("init.pid").into(), self.name.into()]);
        Ok(line)
    }

    /// Boots it among the control plane's processes, so that it ends with the control plane.
    pub fn boot_within(&self, control_plane: &Machine<'_>) -> Result<()> {
        let mut command = control_plane.entering(&["--pid"])?;
        self.detach(command.args(["setsid", "--fork"]).args(self.boot_arguments()?), self.name)?;
        self.await_boot()
    }

    pub fn await_boot(&self) -> Result<()> {
        eventually("a machine to boot", || self.init()).map(drop)
    }

    /// Kills all of its processes, if it has any.
    pub fn halt(&self) -> Result<()> {
        let Ok(init) = self.init() else { return Ok(()) };
        init.kill()?;
        init.wait_for_exit()
    }

    fn entering(&self, namespaces: &[&str]) -> Result<Command> {
        let mut command = Self::bare("nsenter");
        command.arg(format!("--target={}", self.init()?.0)).args(namespaces).arg("--");
        Ok(command)
    }

    /// A short command that runs on this machine.
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = self.entering(&NAMESPACES)?;
        command.arg(program);
        Ok(command)
    }

    /// Starts a program that runs until the machine ends. `settings` is split at spaces, so
    /// anything with a path goes in `flags`.
    pub fn start(&self, program: &str, settings: &str, flags: &[String]) -> Result<()> {
        let installed = host::prefix()?.join("bin").join(program);
        let path = if installed.exists() { installed } else { programs::find(program)? };
        let (joining, entering) = (self.joining()?, self.entering(&NAMESPACES)?);
        let mut command = Self::bare(&joining[0]);
        command.args(&joining[1..]).arg(entering.get_program()).args(entering.get_args());
        command.args(["setsid", "--fork"]).arg(path).args(settings.split_whitespace()).args(flags);
        self.detach(&mut command, &format!("{}-{program}", self.name))
    }

    /// A program that was started on this machine, if it still runs.
    pub fn process(&self, program: &str) -> Result<Process> {
        let tops = self.testbed.cgroups()?;
        let top =
            tops.first().and_then(|top| top.file_name()).context("the test bed has no cgroups")?;
        cgroups::find_process(&format!("/{}/{}\n", top.display(), self.name), program)
    }

    fn detach(&self, command: &mut Command, log: &str) -> Result<()> {
        self.testbed.record(command, log)?;
        ensure!(command.status()?.success(), "{log} did not start");
        Ok(())
    }
}
