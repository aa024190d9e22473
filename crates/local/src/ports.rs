//! The loopback ports of each cluster: chosen once, stored, and checked before they are used.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixDatagram};
use std::sync::{Arc, Mutex};

use quorate_api::{Address, Ordinal};
use quorate_operator::{PlatformError, StoreError};
use rand::seq::SliceRandom;
use rusqlite::{Connection, OptionalExtension};
use tokio::net::TcpSocket;

use crate::locked;
use crate::store::{Database, Outcome};

/// The ports to choose from. They lie above those that well-known programs expect to find free.
const CANDIDATES: RangeInclusive<u16> = 10_000..=u16::MAX;

/// What listens on a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    ReadWrite,
    ReadOnly,
    Server(Ordinal),
    Agent(Ordinal),
    Metrics(Ordinal),
    /// The operator's metrics, whose port is stored under [`NO_CLUSTER`].
    OperatorMetrics,
}

/// Takes the place of a cluster's name for a port that belongs to the whole folder.
pub const NO_CLUSTER: &str = "";

impl Purpose {
    /// The value of the `purpose` column.
    fn key(self) -> String {
        match self {
            Self::ReadWrite => "read-write".to_owned(),
            Self::ReadOnly => "read-only".to_owned(),
            Self::Server(member) => member.name("server"),
            Self::Agent(member) => member.name("agent"),
            Self::Metrics(member) => member.name("metrics"),
            Self::OperatorMetrics => "metrics".to_owned(),
        }
    }

    /// Explains why the port for this purpose cannot be opened.
    pub fn explain(self, cluster: &str, port: u16, cause: &io::Error) -> PlatformError {
        let owner = match self {
            Self::ReadWrite | Self::ReadOnly => format!("the {} endpoint of {cluster}", self.key()),
            Self::Server(member) => format!("the server of {}", member.name(cluster)),
            Self::Agent(member) => format!("the agent of {}", member.name(cluster)),
            Self::Metrics(member) => format!("the metrics of {}", member.name(cluster)),
            Self::OperatorMetrics => "the operator's metrics".to_owned(),
        };
        if cause.kind() == io::ErrorKind::AddrInUse {
            PlatformError::Blocked(format!(
                "port {port}, for {owner}, is taken by another program; stop that program \
                 (\"ss -ltnp sport = :{port}\" names it) and quorate goes on by itself"
            ))
        } else {
            PlatformError::Failed(format!("cannot listen on port {port} for {owner}: {cause}"))
        }
    }
}

pub fn socket_address(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

pub fn address(port: u16) -> Address {
    Address { host: Ipv4Addr::LOCALHOST.to_string(), port }
}

/// Binds a socket, which fails if anything listens on the port. The socket blocks no other program
/// until it listens itself.
pub fn bind(port: u16) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(socket_address(port))?;
    Ok(socket)
}

/// The port that was chosen for this purpose, if one was.
pub fn stored(db: &Connection, cluster: &str, purpose: Purpose) -> Outcome<Option<u16>> {
    let query = "SELECT port FROM ports WHERE cluster = ? AND purpose = ?";
    Ok(db.query_row(query, [cluster, &purpose.key()], |row| row.get(0)).optional()?)
}

/// Keeps the operators of other state folders from choosing a port whose server does not listen yet.
fn reserve(port: u16) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&unix::SocketAddr::from_abstract_name(format!("quorate-port-{port}"))?)
}

type Reserved = BTreeMap<u16, UnixDatagram>;

/// Every chosen port. Only the process that has claimed the folder changes them, so they can be
/// cached.
pub struct Ports {
    database: Arc<Database>,
    chosen: Mutex<BTreeMap<(String, String), u16>>,
    reserved: Arc<Mutex<Reserved>>,
}

impl Ports {
    pub async fn load(database: Arc<Database>) -> Result<Self, StoreError> {
        let chosen = database.read(|db| {
            let mut statement = db.prepare("SELECT cluster, purpose, port FROM ports")?;
            let rows = statement.query_map([], |row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?)));
            Ok(rows?.collect::<Result<_, _>>()?)
        });
        let chosen: BTreeMap<_, u16> = chosen.await?;
        let reserved = chosen.values().filter_map(|port| Some((*port, reserve(*port).ok()?)));
        let reserved = Arc::new(Mutex::new(reserved.collect()));
        Ok(Self { chosen: Mutex::new(chosen), reserved, database })
    }

    pub fn get(&self, cluster: &str, purpose: Purpose) -> Option<u16> {
        locked(&self.chosen).get(&(cluster.to_owned(), purpose.key())).copied()
    }

    /// The port for this purpose, chosen now if there is none.
    pub async fn ensure(&self, cluster: &str, purpose: Purpose) -> Result<u16, StoreError> {
        if let Some(port) = self.get(cluster, purpose) {
            return Ok(port);
        }
        let (name, reserved) = (cluster.to_owned(), self.reserved.clone());
        let port = self.database.write_recoverably(move |db| match stored(db, &name, purpose)? {
            Some(port) => Ok(port),
            None => choose(db, &name, purpose, &mut locked(&reserved)),
        });
        let port = port.await?;
        locked(&self.chosen).insert((cluster.to_owned(), purpose.key()), port);
        Ok(port)
    }

    pub async fn forget(&self, cluster: &str, purposes: &[Purpose]) -> Result<(), StoreError> {
        for purpose in purposes {
            let key = (cluster.to_owned(), purpose.key());
            let port = locked(&self.chosen).remove(&key);
            locked(&self.reserved).retain(|reserved, _| Some(*reserved) != port);
            let delete = "DELETE FROM ports WHERE cluster = ? AND purpose = ?";
            self.database.write_recoverably(move |db| Ok(db.execute(delete, key)?)).await?;
        }
        Ok(())
    }
}

fn choose(
    db: &Connection,
    cluster: &str,
    purpose: Purpose,
    reserved: &mut Reserved,
) -> Outcome<u16> {
    // The kernel gives ephemeral ports to outgoing connections, so one could be taken while Quorate
    // is stopped. They are the last resort, for a machine on which every port is ephemeral.
    let range = ephemeral_ports()?;
    let (mut ephemeral, mut stable): (Vec<_>, Vec<_>) =
        CANDIDATES.partition(|port| range.contains(port));
    for ports in [&mut stable, &mut ephemeral] {
        let (drawn, _) = ports.partial_shuffle(&mut rand::rng(), 500);
        for port in drawn.iter().copied().filter(|port| bind(*port).is_ok()) {
            let Ok(reservation) = reserve(port) else { continue };
            let insert = "INSERT OR IGNORE INTO ports VALUES (?, ?, ?)";
            if db.execute(insert, (port, cluster, purpose.key()))? == 1 {
                reserved.insert(port, reservation);
                return Ok(port);
            }
        }
    }
    Err(StoreError::Unavailable(format!("found no free port on 127.0.0.1 for {cluster}")))?
}

fn ephemeral_ports() -> io::Result<RangeInclusive<u16>> {
    let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range")?;
    let mut bounds = text.split_whitespace().map(str::parse);
    match (bounds.next(), bounds.next()) {
        (Some(Ok(first)), Some(Ok(last))) => Ok(first..=last),
        _ => Err(io::Error::other(format!("{text:?} is not a range of ports"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_one_folder_has_chosen_is_not_free_for_another() {
        let db = Connection::open_in_memory().unwrap();
        db.execute("CREATE TABLE ports (port PRIMARY KEY, cluster, purpose)", []).unwrap();
        let mut reserved = Reserved::new();
        let Ok(port) = choose(&db, "shop", Purpose::ReadWrite, &mut reserved) else { panic!() };
        assert_eq!(reserve(port).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }
}
