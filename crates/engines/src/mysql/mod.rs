//! MySQL with GTIDs and lossless semi-synchronous replication.

pub(crate) mod accounts;
mod backup;
mod binlog;
pub(crate) mod check_tables;
pub(crate) mod comparison;
pub(crate) mod connection;
pub(crate) mod events;
pub(crate) mod gtid;
mod harmless;
mod logs;
pub(crate) mod maintenance;
pub(crate) mod options;
pub(crate) mod parameters;
mod password;
mod peer;
pub(crate) mod privileges;
mod reading;
mod session;
mod shipment;
pub(crate) mod storage;
pub(crate) mod tenancy;
pub(crate) mod time_zones;
pub(crate) mod values;
pub(crate) mod variables;

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use async_trait::async_trait;
use quorate_api::{
    Address, DatabaseAction, DatabaseAndOwner, DatabaseState, DiskId, EngineProfile, Kind,
    LogTraits, Package, Password, Settings,
};
use rustix::process::Signal;

use self::accounts::{ExistingPasswords, WorkingLogins};
use self::connection::{Connection, SESSION};
use self::options::Run;
use crate::comparison::Comparable;
use crate::registration::{ClientUsage, Registration};
use crate::{
    Backups, CopyMethod, Databases, Driver, Error, Maintenance, Notation, Purpose, Recipient,
    RecipientSession, RemoteSession, ReplicatedEngine, Runner, Server, Session, SettingsSession,
    Setup, SqlServer, tls,
};

pub(crate) const PROFILE: EngineProfile = EngineProfile {
    name: "mysql",
    title: "MySQL",
    kind: Kind::Replicated,
    topologies: &["replication"],
    series: &["8.4", "8.0"],
    max_members: 9,
    port: 3306,
    image: "mysql",
    uid: 999,
    administrator: "root",
    server: "mysqld",
    version_argument: "--version",
    client: "mysql",
    example: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/mysql.yaml")),
    package: Package::Conda { server: "mysql-server", client: "mysql-client" },
    log: LogTraits::NUMBERED,
    sql: Some(&crate::sql_rules::MYSQL),
    refuse_parameter: parameters::refuse,
    refuse_administrator: accounts::refuse_administrator,
};

pub(crate) const ENGINE: Registration = Registration {
    profile: &PROFILE,
    open: |setup| Driver::Replicated(Rc::new(MySql { setup, needs_all_engines: Rc::default() })),
    client: ClientUsage::Shell {
        arguments: login,
        password_variable: "MYSQL_PWD",
        password_prompt: "-p",
    },
    notation: Some(Notation {
        parse: Some(gtid::parse),
        print: gtid::print,
        read_logs: binlog::read,
        extension: "binlog",
        viewer: |file, _| format!("mysqlbinlog --verbose {file}"),
    }),
};

pub(crate) fn login(address: &Address, username: &str) -> Vec<String> {
    let words = ["-h", &address.host, "-P", &address.port.to_string(), "-u", username];
    words.map(str::to_owned).into()
}

struct MySql {
    setup: Setup,
    /// Whether the applier has failed on a table of a disabled storage engine, which a primary of
    /// an earlier release can create. The server then restarts once with every engine enabled.
    needs_all_engines: Rc<Cell<bool>>,
}

impl MySql {
    async fn connect(&self, data: &Path) -> Result<Connection, Error> {
        Connection::as_agent(data, SESSION, &self.setup).await
    }

    /// Which accounts can log in to the server that runs on `data`.
    async fn logins(&self, data: &Path) -> Result<WorkingLogins, Error> {
        let keys = self.setup.keys();
        let own = self.setup.own_address();
        let peers = !keys.sets_passwords()
            || connection::accepts(
                Connection::as_probe(&own, &keys.peer_password, &self.setup).await,
            )
            .await?;
        Ok(WorkingLogins { peers, ..connection::logins(data, &self.setup).await? })
    }

    /// Writes the option file, and returns a `mysqld` command that reads no other option file.
    fn mysqld(
        &self,
        data: &Path,
        settings: &Settings,
        purpose: Purpose,
        run: Run,
    ) -> Result<Command, Error> {
        let file = data.with_extension(if matches!(run, Run::Check) { "check" } else { "cnf" });
        let options = &options::render(settings, self.setup.memory_bytes, purpose, run)?;
        write_private(&file, options)?;
        let folder = self.setup.programs.clone().unwrap_or_default();
        let mut command = Command::new(folder.join(PROFILE.server));
        command.arg(path_option("--defaults-file=", &file)).arg(path_option("--datadir=", data));
        // Some of conda-forge's builds look for these in the wrong folder.
        for (option, place) in
            [("--plugin-dir=", "lib/plugin"), ("--lc-messages-dir=", "share/mysql")]
        {
            let place = folder.with_file_name(place);
            if place.is_absolute() && place.is_dir() {
                command.arg(path_option(option, &place));
            }
        }
        // OpenSSL would parse the system's CA certificates for each connection to a source, which
        // takes longer than the rest of a failover. Only the cluster's own CA is needed.
        command.env("SSL_CERT_FILE", "/dev/null");
        if rustix::process::geteuid().is_root() {
            command.arg("--user=root");
        }
        Ok(command)
    }
}

impl Server for MySql {
    fn holds_data(&self, data: &Path) -> io::Result<bool> {
        data.join("mysql.ibd").try_exists()
    }

    fn stop_signal(&self) -> Signal {
        Signal::TERM
    }

    fn on_log_line(&self, line: &str) {
        if line.contains("[Repl]")
            && line.contains("channel ''")
            && storage::is_disabled_engine_error(line)
        {
            self.needs_all_engines.set(true);
        }
    }

    fn parse_error<'a>(&self, line: &'a str) -> Option<&'a str> {
        let Some((_, rest)) = line.split_once("[ERROR] ") else {
            // The dynamic loader and the option parser print their errors without the log's format.
            return (line.contains("mysqld: ") && !line.contains("[MY-")).then_some(line);
        };
        let message = rest.splitn(3, "] ").last().filter(|_| rest.starts_with('[')).unwrap_or(rest);
        let is_follow_up = message == "Aborting" || message.contains("You can remove all files");
        (!is_follow_up).then_some(message)
    }
}

#[async_trait(?Send)]
impl SqlServer for MySql {
    fn address(&self) -> &Address {
        &self.setup.address
    }

    async fn initialise(
        &self,
        runner: &dyn Runner,
        data: &Path,
        settings: &Settings,
        purpose: Purpose,
    ) -> Result<(), Error> {
        // This run does not listen on the network, and it drops the account that has no password.
        let mut script = accounts::agent_account(&self.setup) + accounts::DROP_FIRST_ACCOUNT;
        if purpose != Purpose::Recipient {
            // The other accounts are created at the first start. The time zones must exist before
            // it, because `default_time_zone` may name one.
            script += &accounts::script(time_zones::statements());
        }
        let mut command = self.mysqld(data, settings, purpose, Run::Initialise)?;
        command.arg("--initialize-insecure").arg(init_file(data, &script)?);
        runner.run(command, None).await
    }

    fn check_settings(&self, data: &Path, settings: &Settings) -> Result<Command, Error> {
        let mut command = self.mysqld(data, settings, Purpose::Member, Run::Check)?;
        command.arg("--validate-config");
        Ok(command)
    }

    async fn settings_session(&self, data: &Path) -> Result<Box<dyn SettingsSession>, Error> {
        Ok(self.session(data).await?)
    }

    async fn reload_tls(&self, data: &Path) -> Result<(), Error> {
        reload_tls(self.connect(data).await?, "ALTER INSTANCE RELOAD TLS", data, &self.setup).await
    }

    async fn accepts_passwords(&self, data: &Path) -> Result<bool, Error> {
        Ok(self.logins(data).await?.all())
    }

    async fn set_passwords(&self, data: &Path, disk: DiskId) -> Result<(), Error> {
        let logins = self.logins(data).await?;
        accounts::set_passwords(&mut self.connect(data).await?, &self.setup, disk, logins).await
    }

    fn maintenance(&self, data: &Path) -> Option<Box<dyn Maintenance>> {
        Some(Box::new(maintenance::MySqlMaintenance::new(
            data,
            &self.setup,
            self.needs_all_engines.clone(),
        )))
    }

    fn backups(&self) -> Option<&dyn Backups> {
        Some(self)
    }

    fn databases(&self) -> Option<&dyn Databases> {
        Some(self)
    }

    fn comparison(&self) -> Option<&dyn Comparable> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl ReplicatedEngine for MySql {
    fn serve(&self, data: &Path, settings: &Settings, purpose: Purpose) -> Result<Command, Error> {
        // The socket's lock file names a process ID, which another process may have by now.
        unless_absent(fs::remove_file(data.join(options::SOCKET).with_added_extension("lock")))?;
        let tls = &options::with_tls(data, &self.setup.keys())?;
        let with_all_engines = purpose != Purpose::Recipient && self.needs_all_engines.take();
        let (address, server_id) = (&self.setup.address, server_id(data)?);
        let run = Run::Serve { address, server_id, tls, with_all_engines };
        let mut command = self.mysqld(data, settings, purpose, run)?;
        if purpose != Purpose::Recipient {
            command.arg(init_file(
                data,
                &accounts::all_accounts(&self.setup, ExistingPasswords::Keep)?,
            )?);
        }
        Ok(command)
    }

    /// MySQL starts to accept logins without help from another member.
    fn assist_startup(&self, _: &Path, _: Option<&Address>) -> Result<Option<String>, Error> {
        Ok(None)
    }

    async fn session(&self, data: &Path) -> Result<Box<dyn Session>, Error> {
        Ok(Box::new(session::MySqlSession::new(self.connect(data).await?, data, &self.setup)))
    }

    async fn remote_session(&self, address: &Address) -> Result<Box<dyn RemoteSession>, Error> {
        let log_in =
            async |password: &Password| Connection::as_probe(address, password, &self.setup).await;
        Ok(Box::new(peer::MySqlRemote(self.setup.with_peer_passwords(log_in).await?)))
    }

    fn copy_method(&self) -> CopyMethod<'_> {
        CopyMethod::Recipient(self)
    }
}

#[async_trait(?Send)]
impl Recipient for MySql {
    async fn connect_to_recipient(
        &self,
        scratch: &Path,
    ) -> Result<Box<dyn RecipientSession>, Error> {
        Ok(Box::new(session::MySqlSession::new(self.connect(scratch).await?, scratch, &self.setup)))
    }
}

#[async_trait(?Send)]
impl Databases for MySql {
    async fn manage_database(
        &self,
        data: &Path,
        tenancy: &DatabaseAndOwner,
        action: DatabaseAction,
    ) -> Result<DatabaseState, Error> {
        tenancy::manage_database(data, &self.setup, tenancy, action).await
    }
}

/// Makes the server load the keyring's certificate and its TLS requirement. `reload` is the
/// engine's statement for that, which fails if the files are unusable.
pub(crate) async fn reload_tls(
    mut connection: Connection,
    reload: &str,
    data: &Path,
    setup: &Setup,
) -> Result<(), Error> {
    let keys = setup.keys();
    tls::write_files(data, &keys)?;
    let sql = format!("{reload};\nSET GLOBAL require_secure_transport = {}", keys.requires_tls);
    connection.run("reload its certificate", &sql).await?;
    connection.close().await;
    Ok(())
}

/// Writes a script that the server runs before it accepts clients, and returns the option that
/// names the script.
pub(crate) fn init_file(data: &Path, script: &str) -> io::Result<OsString> {
    let file = data.with_extension("sql");
    write_private(&file, script)?;
    Ok(path_option("--init-file=", &file))
}

/// The server ID of this data folder. A replica skips transactions that have its own ID, so each
/// copy of the data gets a new random one.
fn server_id(data: &Path) -> io::Result<u32> {
    let file = data.join("server-id");
    if let Some(id) = fs::read_to_string(&file).ok().and_then(|text| text.parse().ok()) {
        return Ok(id);
    }
    let id = rand::random_range(1..=u32::MAX);
    write_private(&file, &id.to_string())?.sync_all()?;
    Ok(id)
}

/// Treats a missing file as success.
pub(crate) fn unless_absent(outcome: io::Result<()>) -> io::Result<()> {
    outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Writes a file that only its owner can read.
pub(crate) fn write_private(path: &Path, text: &str) -> io::Result<File> {
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())?;
    Ok(file)
}

/// A command-line option, such as `--datadir=`, followed by a path.
pub(crate) fn path_option(name: &str, path: &Path) -> OsString {
    [name.as_ref(), path.as_os_str()].into_iter().collect()
}
