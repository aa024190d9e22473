//! The server's option file: our defaults, then the user's parameters, then what we insist on.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::path::Path;

use quorate_api::{Address, Ordinal, Settings};

use super::{INSTALL, parameters, provider, state};
use crate::mysql::options::{SOCKET, of_user, quoted};
use crate::{Error, GroupEntry};

const MIB: u64 = 1 << 20;

/// The mode refuses tables whose rows would stay on the writer alone. It overlooks
/// `CREATE TABLE … SELECT` and `… LIKE`, so the engine is enforced too.
const DEFAULTS: &str = "\
character_set_server=utf8mb4
innodb_log_buffer_size=8M
key_buffer_size=8M
aria_pagecache_buffer_size=16M
wsrep_mode=STRICT_REPLICATION
enforce_storage_engine=InnoDB
log_bin_trust_function_creators=ON
";

/// Our lines for a run that makes or restores data. The agent flushes that once, when it is
/// complete, and the tables of named time zones may still be empty.
pub(super) const ALONE: &str = "\
debug_no_sync=ON
innodb_flush_log_at_trx_commit=0
default_time_zone=SYSTEM
enforce_storage_engine=
";

/// Some accounts may write despite `read_only`, so sessions start read-only too. Any session could
/// choose to change a schema on one member alone, unless `wsrep_osu_method` has a maximum.
const MEMBER: &str = "\
read_only=ON
transaction_read_only=ON
skip_name_resolve=ON
innodb_flush_log_at_trx_commit=1
innodb_autoinc_lock_mode=2
binlog_format=ROW
maximum_wsrep_osu_method=TOI
";

/// What a server's name in the group begins with. Its ordinal follows.
pub(super) const NODE: &str = "member-";

/// Where Debian, the makers' archives and their RPMs have Galera.
const PROVIDERS: [&str; 3] = ["lib/galera", "lib", "lib64/galera-4"];

/// The text of the option file. Of two lines for one option, the later counts.
pub(super) fn render(
    settings: &Settings,
    memory_bytes: Option<u64>,
    ours: &str,
) -> Result<String, Error> {
    let users = of_user(settings, parameters::refuse)?.into_iter();
    let users: String = users.map(|(name, value)| format!("{name}={value}\n")).collect();
    let defaults = defaults(memory_bytes);
    Ok(format!("[mysqld]\n{defaults}{users}pid_file=mysqld.pid\nsocket={SOCKET}\n{ours}"))
}

/// The lines that count unless the user sets their options. The pool gets three quarters of what
/// the server and a transfer leave, in a size that InnoDB will not round.
pub(super) fn defaults(memory_bytes: Option<u64>) -> String {
    let share = memory_bytes.map_or(0, |bytes| (bytes / MIB).saturating_sub(384) / 4 * 3);
    let pool = (share - share % 128).max(64);
    let redo = (pool / 4).clamp(32, 2048);
    format!("{DEFAULTS}innodb_buffer_pool_size={pool}M\ninnodb_log_file_size={redo}M\n")
}

fn galera(prefix: &Path) -> Result<String, Error> {
    let mut places = PROVIDERS.iter().map(|it| prefix.join(it).join("libgalera_smm.so"));
    let library = places.find(|library| library.exists()).ok_or_else(|| {
        Error::Configure(format!("Galera is not installed; on Debian, run: {INSTALL}"))
    })?;
    let library = quoted(&library.to_string_lossy());
    Ok(format!(
        "{MEMBER}wsrep_on=ON\nwsrep_provider={library}\nwsrep_data_home_dir={}\n",
        state::FOLDER
    ))
}

/// Our lines for a run that only prints the position. It insists on an address, and uses none.
pub(super) fn recovering(prefix: &Path) -> Result<String, Error> {
    Ok(galera(prefix)? + "skip_networking=ON\nwsrep_cluster_address=dummy://\n")
}

/// Our lines for a member's server.
pub(super) fn member(
    prefix: &Path,
    address: &Address,
    settings: &Settings,
    entry: &GroupEntry,
) -> Result<String, Error> {
    let own = Ports::of(&reachable(address)?);
    let node = |member: Ordinal| format!("{NODE}{}", member.0);
    let peers = entry.peers.iter().map(|(_, peer)| Ports::of(peer).group);
    // Its own is there because a list with none would found a group.
    let seeds = Vec::from_iter([own.group.clone()].into_iter().chain(peers)).join(",");
    // After the last comma, any other will do.
    let donors: String = entry.peers.iter().map(|(peer, _)| node(*peer) + ",").collect();
    let identity = format!("{}/{}", state::FOLDER, state::IDENTITY);
    let listening = format!(
        "gmcast.listen_addr=ssl://{};ist.recv_addr={};socket.ssl=yes;\
         socket.ssl_cert={identity};socket.ssl_key={identity};socket.ssl_ca={identity}",
        own.group, own.increments
    );
    let lines = [
        ("bind_address", address.host.clone()),
        ("port", address.port.to_string()),
        ("wsrep_cluster_name", entry.group.clone()),
        ("wsrep_cluster_address", format!("gcomm://{seeds}")),
        ("wsrep_node_name", node(entry.member)),
        ("wsrep_node_address", own.group),
        ("wsrep_sst_method", state::TRANSFER_METHOD.to_owned()),
        ("wsrep_sst_receive_address", own.copies),
        ("wsrep_sst_donor", donors),
        (provider::OPTION, provider::render(settings, &listening, entry.detect_after)),
    ];
    let lines = lines.map(|(name, value)| format!("{name}={}\n", quoted(&value)));
    Ok(galera(prefix)? + &lines.concat())
}

/// A server that listens everywhere has to tell its peers one address: that of its host's name.
fn reachable(address: &Address) -> Result<Address, Error> {
    if !address.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
        return Ok(address.clone());
    }
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let found = (name.as_str(), 0).to_socket_addrs()?.find(|it| it.is_ipv4());
    let found = found.ok_or_else(|| Error::Configure(format!("{name} has no IPv4 address")))?;
    Ok(Address { host: found.ip().to_string(), port: address.port })
}

/// Where Galera listens beside a server.
struct Ports {
    group: String,
    increments: String,
    copies: String,
}

impl Ports {
    /// Servers that share the loopback interface each get an address there, made from their port.
    /// They avoid the usual ports, which another Galera may hold on every address.
    fn of(server: &Address) -> Self {
        let [high, low] = server.port.to_be_bytes();
        let (host, ports) = match server.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
            true => (Ipv4Addr::new(127, 46, high, low).to_string(), [7462, 7463, 7464]),
            false => (server.host.clone(), [4567, 4568, 4444]),
        };
        let [group, increments, copies] = ports.map(|port| format!("{host}:{port}"));
        Self { group, increments, copies }
    }
}

#[cfg(test)]
mod tests {
    use quorate_api::Scalar;

    use super::*;

    #[test]
    fn users_cannot_set_what_a_member_depends_on() {
        for (name, _) in
            MEMBER.lines().chain(ALONE.lines().take(2)).filter_map(|it| it.split_once('='))
        {
            let settings = [(name.to_owned(), Scalar::Bool(false))].into();
            assert!(render(&settings, None, "").is_err(), "{name}");
        }
    }

    #[test]
    fn servers_on_one_machine_share_no_address() {
        let group = |host: &str, port| Ports::of(&Address { host: host.into(), port }).group;
        assert_eq!(group("127.0.0.1", 10_000), "127.46.39.16:7462");
        assert_eq!(group("127.0.0.1", 10_001), "127.46.39.17:7462");
        assert_eq!(group("10.1.2.3", 3306), "10.1.2.3:4567");
    }
}
