//! MySQL with GTIDs and lossless semi-synchronous replication.

pub(crate) mod accounts;
mod backup;
mod binlog;
pub(crate) mod check_tables;
pub(crate) mod comparison;
pub(crate) mod connection;
pub(crate) mod events;
mod gtid;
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
    LogTraits, Package, Settings,
};
use rustix::process::Signal;

use self::accounts::{Logins, Passwords};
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
    /// Whether the applier has met a table of a disabled storage engine, which a primary of an
    /// earlier release can make. The server then restarts once with every engine enabled.
    needs_all_engines: Rc<Cell<bool>>,
}

impl MySql {
    async fn connect(&self, data: &Path) -> Result<Connection, Error> {
        Connection::local(
            data,
            accounts::AGENT,
            &self.setup.keys().agent_password,
            SESSION,
            &self.setup,
        )
        .await
    }

    /// Which accounts the server lets in.
    async fn logins(&self, data: &Path) -> Result<Logins, Error> {
        let (keys, own) = (self.setup.keys(), self.setup.own_address());
        let peers = !keys.sets_passwords()
            || connection::accepts(
                Connection::as_probe(&own, &keys.peer_password, &self.setup).await,
            )
            .await?;
        Ok(Logins { peers, ..connection::logins(data, &self.setup).await? })
    }

    /// `mysqld` with these options and no others.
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
        // OpenSSL would parse the system's authorities for each connection to a source, which
        // takes longer than the rest of a failover. Only the cluster's own count.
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
        if line.contains("[Repl]") && line.contains("channel ''") && storage::is_refusal(line) {
            self.needs_all_engines.set(true);
        }
    }

    fn parse_error<'a>(&self, line: &'a str) -> Option<&'a str> {
        let Some((_, rest)) = line.split_once("[ERROR] ") else {
            // The loader and the option parser write before the log has its format.
            return (line.contains("mysqld: ") && !line.contains("[MY-")).then_some(line);
        };
        let message = rest.splitn(3, "] ").last().filter(|_| rest.starts_with('[')).unwrap_or(rest);
        let afterword = message == "Aborting" || message.contains("You can remove all files");
        (!afterword).then_some(message)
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
        // This run does not listen, and it replaces the account that has no password.
        let mut script = accounts::agent_account(&self.setup) + accounts::DROP_FIRST_ACCOUNT;
        if purpose != Purpose::Recipient {
            // The other accounts come with the first start. The zones are needed before it.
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
        secure(self.connect(data).await?, "ALTER INSTANCE RELOAD TLS", data, &self.setup).await
    }

    async fn accepts_passwords(&self, data: &Path) -> Result<bool, Error> {
        Ok(self.logins(data).await?.all())
    }

    async fn set_passwords(&self, data: &Path, disk: DiskId) -> Result<(), Error> {
        let logins = self.logins(data).await?;
        accounts::set_passwords(&mut self.connect(data).await?, &self.setup, disk, logins).await
    }

    fn maintenance(&self, data: &Path) -> Option<Box<dyn Maintenance>> {
        Some(Box::new(maintenance::OfMySql::new(data, &self.setup, self.needs_all_engines.clone())))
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
        // The lock names a process ID, which another process may have by now.
        unless_absent(fs::remove_file(data.join(options::SOCKET).with_added_extension("lock")))?;
        let tls = &options::with_tls(data, &self.setup.keys())?;
        let with_all_engines = purpose != Purpose::Recipient && self.needs_all_engines.take();
        let (address, server_id) = (&self.setup.address, server_id(data)?);
        let run = Run::Serve { address, server_id, tls, with_all_engines };
        let mut command = self.mysqld(data, settings, purpose, run)?;
        if purpose != Purpose::Recipient {
            command.arg(init_file(data, &accounts::all_accounts(&self.setup, Passwords::Keep)?)?);
        }
        Ok(command)
    }

    /// MySQL opens without help from another member.
    fn assist_startup(&self, _: &Path, _: Option<&Address>) -> Result<Option<String>, Error> {
        Ok(None)
    }

    async fn session(&self, data: &Path) -> Result<Box<dyn Session>, Error> {
        Ok(Box::new(session::Local::new(self.connect(data).await?, data, &self.setup)))
    }

    async fn remote_session(&self, address: &Address) -> Result<Box<dyn RemoteSession>, Error> {
        let login =
            self.setup.as_peer(async |it| Connection::as_probe(address, it, &self.setup).await);
        Ok(Box::new(peer::Remote(login.await?)))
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
        Ok(Box::new(session::Local::new(self.connect(scratch).await?, scratch, &self.setup)))
    }
}

#[async_trait(?Send)]
impl Databases for MySql {
    async fn manage_database(
        &self,
        data: &Path,
        tenancy: &DatabaseAndOwner,
        deed: DatabaseAction,
    ) -> Result<DatabaseState, Error> {
        tenancy::manage_database(data, &self.setup, tenancy, deed).await
    }
}

/// Gives a server of this family the keyring's TLS. `reload` fails unless it takes the files.
pub(crate) async fn secure(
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

/// Writes a script that the server runs before it takes clients, and gives the option that names it.
pub(crate) fn init_file(data: &Path, script: &str) -> io::Result<OsString> {
    let file = data.with_extension("sql");
    write_private(&file, script)?;
    Ok(path_option("--init-file=", &file))
}

/// A replica skips transactions that bear its own ID, so each copy of the data draws a new one.
fn server_id(data: &Path) -> io::Result<u32> {
    let file = data.join("server-id");
    if let Some(id) = fs::read_to_string(&file).ok().and_then(|text| text.parse().ok()) {
        return Ok(id);
    }
    let id = rand::random_range(1..=u32::MAX);
    write_private(&file, &id.to_string())?.sync_all()?;
    Ok(id)
}

pub(crate) fn unless_absent(outcome: io::Result<()>) -> io::Result<()> {
    outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub(crate) fn write_private(path: &Path, text: &str) -> io::Result<File> {
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())?;
    Ok(file)
}

pub(crate) fn path_option(name: &str, path: &Path) -> OsString {
    [name.as_ref(), path.as_os_str()].into_iter().collect()
}
