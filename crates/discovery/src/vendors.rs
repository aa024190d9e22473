//! Reads each vendor's cluster resource in common terms.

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

/// A database operator, and how to read its cluster resource.
pub(crate) struct Vendor {
    pub id: &'static str,
    pub kind: Kind,
    /// Returns `None` for an object that is not a database cluster in its own right.
    pub read: for<'a> fn(Object<'a>) -> Option<ClusterInfo<'a>>,
}

impl Vendor {
    pub fn named(id: &str) -> Result<&'static Self, Error> {
        VENDORS.into_iter().find(|vendor| vendor.id == id).ok_or_else(|| {
            let known = VENDORS.map(|vendor| vendor.id).join(", ");
            Error::Refused(format!("there is no operator {id:?}; the known ones are {known}"))
        })
    }
}

/// Whether a cluster is highly available, and why.
pub(crate) type Grade = (bool, String);

/// What a vendor's resource says about its cluster.
pub(crate) struct ClusterInfo<'a> {
    pub engine: &'a str,
    pub instances: u64,
    pub ready: Readiness,
    pub grade: Grade,
    /// Why the cluster refuses writes even when it is healthy.
    pub read_only: Option<&'static str>,
    /// What has stopped the cluster on purpose.
    pub stopped: Option<&'static str>,
    /// The name and port of the Service for writes.
    pub service: Option<(String, u64)>,
    pub warning: Option<String>,
    pub connection: ConnectionInfo<'a>,
}

impl<'a> ClusterInfo<'a> {
    /// A cluster that is running, takes writes, and has no known Service yet.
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
    /// A label selector for all the servers' pods. It may match other pods too.
    pub pods: String,
    /// The role label, and the values that it has on the primary's pod. Without one, any pod may
    /// take writes.
    pub role: Option<(&'static str, &'static [&'static str])>,
    /// The primary's pod, according to the cluster's status.
    pub primary: Option<&'a str>,
    /// The containers that have a client program, in order of preference.
    pub containers: &'static [&'static str],
    /// Where the server listens in its pod.
    pub port: u64,
    /// The ways to log in as an administrator, in order of preference.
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
        /// The Secret's key for the user name, and the name to use if that key is absent.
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

/// Grades a cluster in which any replica can take over.
fn failover(count: u64) -> Grade {
    if count >= 2 {
        (true, format!("{count} instances, with automatic failover"))
    } else {
        (false, format!("{}; a failover takes 2", instances(count)))
    }
}

/// Grades a cluster that needs a majority of its servers.
fn quorum(count: u64) -> Grade {
    if count >= 3 {
        (true, format!("{count} instances, so a majority survives the loss of one"))
    } else {
        (false, format!("{}; a majority that survives a loss takes 3", instances(count)))
    }
}

fn not_ha(why: &str) -> Grade {
    (false, why.to_owned())
}

/// Warns if the proxy that all writes go through has only one pod.
fn single_proxy_warning(proxy: &str, pods: Option<u64>) -> Option<String> {
    (pods == Some(1)).then(|| format!("{proxy} has one pod, and all writes stop with it"))
}
