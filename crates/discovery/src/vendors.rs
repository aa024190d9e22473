//! Each vendor's resource, read in the same terms.

mod kubeblocks;
mod mysql;
mod postgres;
mod quorate;

pub(crate) use self::mysql::SHARED_MYSQL;
use crate::object::Object;
use crate::{Error, Kind, Readiness};

pub(crate) const VENDORS: [&Vendor; 13] = [
    &quorate::QUORATE,
    &postgres::CNPG,
    &postgres::ZALANDO,
    &postgres::CRUNCHY,
    &postgres::PERCONA,
    &postgres::STACKGRES,
    &mysql::ORACLE,
    &mysql::XTRADB,
    &mysql::MARIADB,
    &mysql::PERCONA,
    &mysql::MOCO,
    &kubeblocks::KUBEBLOCKS,
    &SHARED_MYSQL,
];

pub(crate) struct Vendor {
    pub id: &'static str,
    pub kind: Kind,
    /// There is no reading of an object that is no database of its own.
    pub read: for<'a> fn(Object<'a>) -> Option<Reading<'a>>,
}

impl Vendor {
    pub fn named(id: &str) -> Result<&'static Self, Error> {
        VENDORS.into_iter().find(|it| it.id == id).ok_or_else(|| {
            let known = VENDORS.map(|it| it.id).join(", ");
            Error::Refused(format!("there is no operator {id:?}; the known ones are {known}"))
        })
    }
}

/// Whether it is HA, and why.
pub(crate) type Grade = (bool, String);

pub(crate) struct Reading<'a> {
    pub engine: &'a str,
    pub instances: u64,
    pub ready: Readiness,
    pub grade: Grade,
    /// Why it refuses writes, however healthy it looks.
    pub read_only: Option<&'static str>,
    /// What has stopped it on purpose.
    pub stopped: Option<&'static str>,
    /// The name and port of the Service for writes.
    pub service: Option<(String, u64)>,
    pub warning: Option<String>,
    pub connection: ConnectionInfo<'a>,
}

impl<'a> Reading<'a> {
    /// That of a cluster with nothing wrong.
    fn new(
        engine: &'a str,
        instances: u64,
        ready: Readiness,
        grade: Grade,
        connection: ConnectionInfo<'a>,
    ) -> Self {
        Self {
            engine,
            instances,
            ready,
            grade,
            connection,
            read_only: None,
            stopped: None,
            service: None,
            warning: None,
        }
    }
}

/// How SQL is run on a cluster.
pub(crate) struct ConnectionInfo<'a> {
    /// Selects all of its servers' pods, and maybe others.
    pub pods: String,
    /// A label, with the values that it has on a pod that takes writes. With none, any may.
    pub role: Option<(&'static str, &'static [&'static str])>,
    /// The pod that its status names.
    pub primary: Option<&'a str>,
    /// The containers that have a client, the best first.
    pub containers: &'static [&'static str],
    /// Where the server listens in its pod.
    pub port: u64,
    /// The ways to be an administrator, the best first.
    pub logins: Vec<Login>,
    /// Whether applications have to use TLS.
    pub requires_tls: bool,
}

impl ConnectionInfo<'_> {
    fn new(
        pods: String,
        containers: &'static [&'static str],
        port: u64,
        logins: Vec<Login>,
    ) -> Self {
        Self { pods, containers, port, logins, role: None, primary: None, requires_tls: false }
    }

    fn by_role(self, label: &'static str, values: &'static [&'static str]) -> Self {
        Self { role: Some((label, values)), ..self }
    }
}

pub(crate) enum Login {
    /// This user needs no password on the server's socket.
    Trusted(&'static str),
    /// The client finds its login in this file.
    File(&'static str),
    Secret {
        name: String,
        /// The key of the user's name, if it has one, and the name without that.
        user: (&'static str, &'static str),
        password: String,
    },
}

impl Login {
    fn secret(name: impl Into<String>, user: &'static str, password: &str) -> Self {
        Self::Secret { name: name.into(), user: ("", user), password: password.to_owned() }
    }
}

fn instances(count: u64) -> String {
    format!("{count} instance{}", if count == 1 { "" } else { "s" })
}

/// For servers of which any replica can take over.
fn failover(count: u64) -> Grade {
    match count >= 2 {
        true => (true, format!("{count} instances, with automatic failover")),
        false => (false, format!("{}; a failover takes 2", instances(count))),
    }
}

/// For servers that need a majority.
fn quorum(count: u64) -> Grade {
    match count >= 3 {
        true => (true, format!("{count} instances, so a majority outlasts the loss of one")),
        false => (false, format!("{}; a majority that outlasts a loss takes 3", instances(count))),
    }
}

fn never(why: &str) -> Grade {
    (false, why.to_owned())
}

/// For a proxy that all writes go through.
fn lone(proxy: &str, pods: Option<u64>) -> Option<String> {
    (pods == Some(1)).then(|| format!("{proxy} has one pod, and all writes stop with it"))
}
