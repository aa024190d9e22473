//! PostgreSQL with physical streaming replication and quorum commit.
//!
//! Every life of a server begins as a standby. It is promoted at most once, and then has to end
//! before it can be anything else. Its role is in the files that [`config`] writes beside the data.

mod accounts;
mod backup;
mod comparison;
mod config;

mod connection;
mod copy;
mod folder;
mod hba;
// It is a crate of its own. This line only lets `cargo fmt` find it.
#[cfg(false)]
mod library;
mod opening;
mod parameters;
mod peer;
mod preload;
mod programs;
mod reading;
mod session;
mod shipment;
mod slots;
pub(crate) mod tenancy;
mod timelines;
pub(crate) mod unlogged;
mod unprivileged;
mod values;
mod variables;
mod wal;

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use async_trait::async_trait;
use quorate_api::{
    Address, DatabaseAction, DatabaseAndOwner, DatabaseState, DiskId, EngineProfile, Kind,
    LogTraits, Package, Settings,
};
use rustix::process::Signal;

use self::config::{Config, Terms};
use self::connection::Connection;
use self::hba::Gate;
use crate::comparison::Comparable;
use crate::registration::{ClientUsage, Registration};
use crate::setup::is_accepted;
use crate::{
    Backups, CopyMethod, Databases, Driver, Error, Maintenance, Notation, Purpose, RemoteSession,
    ReplicatedEngine, Runner, Server, Session, SettingsSession, Setup, SqlServer, tls,
};

pub(crate) const PROFILE: EngineProfile = EngineProfile {
    name: "postgres",
    title: "PostgreSQL",
    kind: Kind::Replicated,
    topologies: &["replication"],
    series: &["17", "18", "16"],
    max_members: 9,
    port: 5432,
    image: "postgres",
    uid: 999,
    administrator: "postgres",
    server: "postgres",
    version_argument: "--version",
    client: "psql",
    example: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/postgres.yaml")),
    package: Package::Conda { server: "postgresql", client: "postgresql" },
    log: LogTraits {
        unit: ["byte of WAL", "bytes of WAL"],
        tolerated_lag: 64 << 20,
        rewinds: true,
        injects_empty: false,
        replays: true,
    },
    sql: Some(&crate::sql_rules::POSTGRES),
    refuse_parameter: parameters::refuse,
    refuse_administrator: accounts::refuse_administrator,
};

/// The database that every server has, and that our own sessions use.
pub(crate) const DATABASE: &str = "postgres";

pub(crate) const ENGINE: Registration = Registration {
    profile: &PROFILE,
    open: |setup| Driver::Replicated(Rc::new(Postgres(Rc::new(Config::new(setup))))),
    client: ClientUsage::Shell {
        arguments: |address, username| {
            let port = address.port.to_string();
            ["-h", &address.host, "-p", &port, "-U", username, "-d", DATABASE]
                .map(str::to_owned)
                .into()
        },
        password_variable: "PGPASSWORD",
        password_prompt: "-W",
    },
    notation: Some(Notation {
        parse: None,
        print: timelines::print,
        read_logs: wal::read,
        extension: "tar",
        viewer: wal::viewer,
    }),
};

struct Postgres(Rc<Config>);

impl Postgres {
    fn setup(&self) -> &Setup {
        &self.0.setup
    }

    async fn local(&self, data: &Path) -> Result<session::Local, Error> {
        let (setup, keys) = (self.setup(), self.setup().keys());
        let connection =
            Connection::local(data, accounts::AGENT, &keys.agent_password, setup).await?;
        Ok(session::Local::new(connection, data, self.0.clone()))
    }

    fn server(&self, mode: Option<&str>, data: &Path, config: &Path) -> io::Result<Command> {
        let mut command = programs::command(self.setup(), PROFILE.server, data)?;
        preload::pass_to(&mut command)?;
        let mut option = std::ffi::OsString::from("--config-file=");
        option.push(config);
        command.args(mode).arg("-D").arg(data).arg(option);
        Ok(command)
    }

    /// Runs a script in a server that does not listen, and logs none of it.
    async fn run_alone(
        &self,
        runner: &dyn Runner,
        data: &Path,
        settings: &Settings,
        options: &[&str],
        script: &str,
    ) -> Result<(), Error> {
        let terms = Terms { acks: 0, ..Terms::new(settings) };
        unprivileged::hand_over_data(data)?;
        let mut alone = self.server(Some("--single"), data, &self.0.write(data, &terms)?)?;
        let neutral = connection::NEUTRAL.iter().chain(connection::NEUTRAL_FOR_SUPERUSERS);
        alone.args(neutral.map(|setting| format!("--{setting}")));
        alone.args(folder::is_after_16(data).then_some("--transaction-timeout=0"));
        alone.args(["--exit-on-error=on", "--log-min-error-statement=panic"]);
        alone.args(options).arg(DATABASE);
        let input = data.with_extension("sql");
        crate::files::replace_private(&input, script)?;
        runner.run(alone, Some(File::open(input)?)).await
    }
}

impl Server for Postgres {
    fn holds_data(&self, data: &Path) -> io::Result<bool> {
        data.join("global/pg_control").try_exists()
    }

    fn stop_signal(&self) -> Signal {
        Signal::INT
    }

    fn on_log_line(&self, line: &str) {
        self.0.opening.on_log_line(line);
    }

    fn parse_error<'a>(&self, line: &'a str) -> Option<&'a str> {
        programs::parse_error(line)
    }
}

#[async_trait(?Send)]
impl SqlServer for Postgres {
    fn address(&self) -> &Address {
        &self.setup().address
    }

    async fn initialise(
        &self,
        runner: &dyn Runner,
        data: &Path,
        settings: &Settings,
        _: Purpose,
    ) -> Result<(), Error> {
        let (name, script) =
            (accounts::administrator(self.setup()), accounts::first_accounts(self.setup())?);
        folder::make(data)?;
        let mut initdb = programs::command(self.setup(), "initdb", data)?;
        initdb.args(["--data-checksums", "--encoding=UTF8", "--locale=C.UTF-8", "--auth=reject"]);
        initdb.args(["--no-sync", "--no-instructions", "--username", &name]).arg(data);
        runner.run(initdb, None).await?;

        // It also writes down the limits that standbys must meet.
        self.run_alone(runner, data, settings, &["--shared-preload-libraries="], &script).await
    }

    fn check_settings(&self, data: &Path, settings: &Settings) -> Result<Command, Error> {
        let config = self.0.write_draft(data, &Terms::new(settings))?;
        let mut command = self.server(None, data, &config)?;
        command.args(["-C", "port"]);
        Ok(command)
    }

    async fn settings_session(&self, data: &Path) -> Result<Box<dyn SettingsSession>, Error> {
        Ok(self.session(data).await?)
    }

    async fn reload_tls(&self, data: &Path) -> Result<(), Error> {
        const STEP: &str = "reload its certificate";
        let (setup, keys) = (self.setup(), self.setup().keys());
        // So that a link which breaks comes back by itself.
        let renew = |terms: &mut Terms| {
            let source = terms
                .source
                .iter_mut()
                .filter(|it| keys.peer_passwords().all(|known| *known != it.password));
            source.for_each(|it| it.password = keys.peer_password.clone());
        };
        self.local(data).await?.change(STEP, renew).await?;
        match tls::is_current(connection::verify(&setup.own_address(), setup).await?, &keys).await {
            true => Ok(()),
            false => Err(Error::Statement {
                step: STEP,
                message: "it still shows the earlier one; see its log".into(),
            }),
        }
    }

    async fn accepts_passwords(&self, data: &Path) -> Result<bool, Error> {
        let (setup, keys) = (self.setup(), self.setup().keys());
        Ok(accounts::is_administrator_intact(data, setup).await?
            && (!keys.sets_passwords()
                || is_accepted(
                    Connection::as_peer(&setup.own_address(), &keys.peer_password, setup).await,
                )?))
    }

    async fn set_passwords(&self, data: &Path, _: DiskId) -> Result<(), Error> {
        accounts::set_passwords(&self.local(data).await?.connection, &self.setup().keys()).await
    }

    fn maintenance(&self, _: &Path) -> Option<Box<dyn Maintenance>> {
        None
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
impl ReplicatedEngine for Postgres {
    fn serve(&self, data: &Path, settings: &Settings, purpose: Purpose) -> Result<Command, Error> {
        unprivileged::hand_over_data(data)?;
        let control = programs::control(self.setup(), data)?;
        // Only a start as a primary lowers the limits that standbys must meet.
        let standby = Terms { floors: control.limits, ..Terms::new(settings) };
        let lowers = purpose == Purpose::Primary
            && control.ended_as_primary
            && self.0.is_held_up(data, &standby)?;
        let as_primary = self.0.opening.begin(data)? || lowers;
        folder::tidy(data, !as_primary)?;
        let gate = if as_primary { Gate::Shut } else { standby.gate };
        let terms = Terms { gate, ..if lowers { Terms::new(settings) } else { standby } };
        let config = self.0.write(data, &terms)?;
        self.0.terms.replace(terms);
        Ok(self.server(None, data, &config)?)
    }

    fn assist_startup(
        &self,
        data: &Path,
        primary: Option<&Address>,
    ) -> Result<Option<String>, Error> {
        self.0.opening.assist_startup(&self.0, data, primary)
    }

    async fn session(&self, data: &Path) -> Result<Box<dyn Session>, Error> {
        let local = self.local(data).await?;
        folder::release_segment(data);
        Ok(Box::new(local))
    }

    async fn remote_session(&self, address: &Address) -> Result<Box<dyn RemoteSession>, Error> {
        Ok(Box::new(peer::Remote::open(address, self.setup()).await?))
    }

    fn copy_method(&self) -> CopyMethod<'_> {
        CopyMethod::Programs(self)
    }
}

#[async_trait(?Send)]
impl Databases for Postgres {
    async fn manage_database(
        &self,
        data: &Path,
        tenancy: &DatabaseAndOwner,
        deed: DatabaseAction,
    ) -> Result<DatabaseState, Error> {
        tenancy::manage_database(data, self.setup(), tenancy, deed).await
    }
}
