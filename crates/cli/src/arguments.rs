//! The command line's grammar.

mod archives;
mod drill;
mod load;
mod operate;
mod survey;
mod verify;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use quorate_api::{Period, check_namespace};
use quorate_protocol::Launch;

pub use self::archives::{Backup, Backups, Location, Restore};
pub use self::drill::Drill;
pub use self::load::Load;
pub use self::operate::{Operate, Operating};
pub use self::survey::{Doctor, Family, Form, Home, Init, Provision};
pub use self::verify::Verify;
use crate::error::Error;
use crate::{Machine, commands, session::Session};

const IMAGE: &str = concat!("quorate:", env!("CARGO_PKG_VERSION"));

/// Runs replicated databases that lose no acknowledged write.
#[derive(Parser)]
#[command(name = "quorate", version)]
pub struct Invocation {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
}

impl Invocation {
    /// Reads the process's arguments, or exits with 2.
    pub fn from_arguments() -> Self {
        Self::from_arg_matches(&Self::command().bin_name(program()).get_matches())
            .unwrap_or_else(|error| error.exit())
    }

    /// The agent to run instead of a command. It is recognised before the parser of all other
    /// commands is built, whose code would stay in the agent's memory.
    pub fn launch() -> Option<Launch> {
        let arguments: Vec<_> = std::env::args_os().skip(1).collect();
        let [command, json] = arguments.as_slice() else { return None };
        serde_json::from_str(json.to_str().filter(|_| command == "agent")?).ok()
    }

    /// Whether its output goes to a log rather than to a person.
    pub fn is_service(&self) -> bool {
        matches!(self.command, Command::Detached { .. } | Command::Operator { .. })
    }

    /// Runs the command to its end.
    pub fn run(self, machine: &dyn Machine) -> ExitCode {
        let is_local = matches!(self.command, Command::Up(_) | Command::Down { .. });
        let runtime = tokio::runtime::Runtime::new().map_err(Error::cannot("start"));
        let outcome = runtime.and_then(|runtime| {
            let session = Session::new(machine, self.globals, is_local)?;
            let outcome = runtime.block_on(commands::run(&session, self.command));
            // A download that was interrupted must not hold up the exit.
            runtime.shutdown_background();
            outcome
        });
        outcome.unwrap_or_else(Error::report)
    }
}

/// What the user typed to start this program.
pub fn program() -> &'static str {
    let called = std::env::args_os().next().unwrap_or_default();
    if Path::new(&called).ends_with("kubectl-quorate") { "kubectl quorate" } else { "quorate" }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Options of every command")]
pub struct Globals {
    /// The state folder [default: ./.quorate if it exists, else Kubernetes is used]
    #[arg(long, global = true, env = "QUORATE_DIR", value_name = "FOLDER")]
    pub dir: Option<OsString>,
    /// The kubeconfig [default: KUBECONFIG, else ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The namespace; never needed with a state folder [default: the context's]
    #[arg(short, long, global = true, value_parser = namespace)]
    pub namespace: Option<String>,
    /// Answer yes to every question
    #[arg(short, long, global = true)]
    pub yes: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run clusters on this machine
    Up(Up),
    /// Stop everything in the state folder, and keep the data
    Down {
        #[command(flatten)]
        patience: Patience,
    },
    /// Create or change resources
    Apply(Apply),
    /// Delete a cluster or a logical database
    Delete {
        /// The cluster, or ldb/NAME
        name: String,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Show the clusters, or one cluster's topology
    Status {
        /// The cluster
        name: Option<String>,
        /// List the clusters of every namespace
        #[arg(short = 'A', long, conflicts_with = "name")]
        all_namespaces: bool,
        /// Go on showing changes
        #[arg(short, long)]
        watch: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Show what has happened to a cluster
    Events {
        /// The cluster
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// Show what a member's agent and server wrote
    Logs {
        /// The member, such as shop-0
        member: String,
        /// Go on showing new lines
        #[arg(short, long)]
        follow: bool,
        /// Start so many lines before the end
        #[arg(long, value_name = "N")]
        tail: Option<usize>,
    },
    /// Show the administrator's name and password
    Credentials {
        /// The cluster, or ldb/NAME for that database's owner
        name: String,
        /// Print instead the certificate that its servers' are checked against
        #[arg(long, conflicts_with = "format")]
        ca: bool,
        /// Show instead the account for emergencies, which has every privilege
        #[arg(long, conflicts_with = "ca")]
        superuser: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Open the engine's client as the administrator
    Connect {
        /// The cluster
        name: String,
        /// Go to a replica
        #[arg(long)]
        read_only: bool,
        /// Log in with every privilege, including those that can make members differ
        #[arg(long)]
        superuser: bool,
        /// Passed on to the client
        #[arg(last = true, value_name = "CLIENT ARGUMENTS")]
        arguments: Vec<OsString>,
    },
    /// Load a dump, so that every member has it
    Load(Load),
    /// Compare the members' data, table by table
    Verify(Verify),
    #[command(flatten)]
    Operate(Operate),
    /// Show the transactions that a member had and the primary lacked
    Errant {
        /// The cluster
        name: String,
        /// The member, such as shop-1
        member: String,
        /// Also write them to this folder, as the engine's own log files
        #[arg(long, value_name = "FOLDER")]
        export: Option<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// Show a cluster's operations
    Operations {
        /// The cluster
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// Give an operation or a backup up
    Cancel {
        /// The operation or the backup
        operation: String,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Go on from one member when a majority is gone for good
    Recover(Recover),
    /// Take a backup
    Backup(Backup),
    /// Show what an archive holds
    Backups(Backups),
    /// Make a new cluster from an archive, or check that one could be made
    Restore(Restore),
    /// Print our resources for manifests of KubeBlocks or the Apache Solr operator
    Convert {
        /// The manifests; - is standard input
        #[arg(short, long = "filename", value_name = "FILE", required = true, num_args = 1..)]
        files: Vec<PathBuf>,
    },
    /// Inflict faults under a checked write load, and report each outage and any loss
    Drill(Drill),
    /// Show a cluster's logical databases
    Databases {
        /// The cluster
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// Survey the databases, storage, ingress and Redis that a Kubernetes cluster has
    Doctor(Doctor),
    /// Record which of them applications are to use
    Init(Init),
    /// Give an application a database on the recorded cluster, and a Secret
    Provision(Provision),
    /// Print what installs Quorate on Kubernetes, for "kubectl apply -f -"
    Manifests(Manifests),
    /// Print a manifest to start from
    Example {
        /// The engine
        #[arg(value_parser = engine_names(), ignore_case = true)]
        engine: String,
    },
    /// Print the script that completes these commands in a shell
    Completion {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Run the clusters of a Kubernetes cluster; its Deployment starts this
    Operator {
        /// The image that members' pods copy their agent from
        #[arg(long, default_value = IMAGE, value_name = "IMAGE")]
        agent_image: String,
        #[command(flatten)]
        watched: Watched,
    },
    /// Be the operator that `up --detach` leaves behind
    #[command(name = commands::DETACHED, hide = true)]
    Detached {
        #[arg(long)]
        bin_dir: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Up {
    /// Manifests to apply first; - is standard input [default: run what the folder holds]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// A manifest, given as apply takes it
    #[arg(short = 'f', long = "filename", value_name = "FILE", hide = true)]
    pub flagged_files: Vec<PathBuf>,
    /// Run in the background, and return once every cluster is Ready
    #[arg(short, long)]
    pub detach: bool,
    /// The folder with the server's programs [default: the PATH, else a download]
    #[arg(long, value_name = "FOLDER")]
    pub bin_dir: Option<PathBuf>,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Args)]
pub struct Apply {
    /// The manifests; - is standard input
    #[arg(short, long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    pub files: Vec<PathBuf>,
    /// Show what would change, who would restart and whether writes would pause; change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Args)]
pub struct Recover {
    /// The cluster
    pub name: String,
    /// The member whose data becomes the truth
    #[arg(long, value_name = "MEMBER", required_unless_present = "dry_run")]
    pub from: Option<String>,
    /// Accept that acknowledged writes which this member lacks are lost
    #[arg(long)]
    pub accept_data_loss: bool,
    /// Show what each member holds, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub waiting: Waiting,
}

/// The choices of an installation.
#[derive(Args)]
pub struct Manifests {
    /// The operator's image
    #[arg(long, default_value = IMAGE, value_parser = NonEmptyStringValueParser::new())]
    pub image: String,
    /// Where its clusters are.
    #[command(flatten)]
    pub watched: Watched,
    /// Have the operator and the members log JSON
    #[arg(long)]
    pub json_logs: bool,
    /// Add PodMonitors, for the Prometheus operator
    #[arg(long)]
    pub pod_monitors: bool,
}

#[derive(Args)]
pub struct Watched {
    /// The only namespaces to run clusters in [default: all]
    #[arg(long, value_delimiter = ',', value_parser = namespace, value_name = "A,B")]
    pub watch_namespaces: Vec<String>,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Waiting {
    /// Return without waiting for the result
    #[arg(long)]
    pub no_wait: bool,
    #[command(flatten)]
    pub patience: Patience,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Patience {
    /// How long to wait, such as 90s or 5m [default: 10m]
    #[arg(long = "timeout", value_parser = duration, value_name = "TIME")]
    pub given: Option<Duration>,
}

impl Patience {
    pub fn timeout(self) -> Duration {
        self.given.unwrap_or(Duration::from_mins(10))
    }
}

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// The form of the output
    #[arg(short = 'o', long = "output", default_value = "text")]
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

fn engine_names() -> PossibleValuesParser {
    PossibleValuesParser::new(quorate_engines::PROFILES.iter().map(|profile| profile.name))
}

fn duration(text: &str) -> Result<Duration, String> {
    Period::try_from(text.to_owned()).map(|period| period.duration())
}

fn namespace(text: &str) -> Result<String, String> {
    check_namespace("", text).map(|()| text.to_owned()).map_err(|invalid| invalid.problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Invocation, clap::Error> {
        Invocation::try_parse_from(["quorate"].into_iter().chain(line.split(' ')))
    }

    #[test]
    fn every_command_accepts_the_folder_the_namespace_and_yes() {
        for command in [
            "up a.yaml --detach --no-wait",
            "down --timeout 5s",
            "apply -f a.yaml - -f b.yaml --timeout 1m30s",
            "delete shop",
            "status -o json --watch",
            "events shop",
            "logs shop-0 -f --tail 5",
            "credentials shop",
            "connect shop --read-only",
            "switchover shop --to shop-1",
            "recover shop --dry-run",
            "restart shop --dry-run",
            "scale shop 2 --remove shop-1",
            "set shop a=1 b-",
            "set-resources shop --limits cpu=1,memory=1Gi",
            "expand shop 20Gi --no-wait",
            "upgrade shop 8.4.3",
            "rebuild shop shop-1",
            "resolve shop shop-1 --policy inject-empty",
            "errant shop shop-1 --export out -o json",
            "stop shop",
            "start shop",
            "operations shop -o json",
            "cancel shop-restart-1",
            "backup shop --to s3://b/shop --secret s3",
            "backups --from s3://b/shop -o json",
            "restore new --from s3://b/shop --time 2026-12-24T10:00:00Z",
            "restore --from old --verify",
            "databases shop -o json",
            "doctor -f a.yaml b.yaml -o json",
            "init --postgres none --dry-run",
            "provision shop --engine mysql -o env",
        ] {
            let globals = parse(&format!("{command} --dir d -n team --yes")).unwrap().globals;
            assert_eq!((globals.dir, globals.yes), (Some("d".into()), true), "{command}");
        }
    }

    #[test]
    fn incomplete_commands_are_refused_with_exit_code_2() {
        for command in [
            "apply",
            "recover shop --accept-data-loss",
            "delete shop --timeout soon",
            "set shop",
            "set shop a",
            "scale shop",
            "expand shop 20GB",
            "set-resources shop",
            "backups",
            "backup shop --secret s3",
            "restore --from old",
            "restore new --from old --time 2026-12-24T10:00:00",
        ] {
            assert_eq!(parse(command).err().map(|error| error.exit_code()), Some(2), "{command}");
        }
    }
}
