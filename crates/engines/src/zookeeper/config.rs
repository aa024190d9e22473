//! A server's files, and the parameters that a user may add to them.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::{fs, io};

use quorate_api::{Address, Ordinal, Scalar, Settings, suggest};
use quorate_protocol::{Assignment, Keyring};

use crate::files::replace_private;
use crate::validation::reserved;
use crate::{Setup, java};

pub(super) const ID: &str = "myid";
pub(super) const STATIC: &str = "zoo.cfg";
const DYNAMIC: &str = "dynamicConfigFile";

/// A server takes any other name without a word, and ignores it.
const KNOWN: &str = "autopurge.purgeInterval autopurge.snapRetainCount commitLogCount \
    connectToLearnerMasterLimit extendedTypesEnabled fsync.warningthresholdms \
    globalOutstandingLimit initLimit jute.maxbuffer maxClientCnxns maxCnxns maxSessionTimeout \
    minSessionTimeout preAllocSize snapCount snapSizeLimitInKb snapshot.compression.method \
    syncLimit tickTime txnLogSizeLimitInKb 4lw.commands.whitelist";

const OURS: &[(&str, &str)] = &[
    (
        "it decides who belongs and where they listen",
        "server.* clientPort* reconfigEnabled standaloneEnabled dynamicConfigFile peerType quorumListenOnAllIPs admin.*",
    ),
    ("acknowledged writes depend on it", "dataDir dataLogDir forceSync db.autocreate"),
    (
        "spec.tls chooses it",
        "ssl* secureClientPort* serverCnxnFactory portUnification client.portUnification",
    ),
    ("logins depend on it", "skipACL DigestAuthenticationProvider.*"),
];

/// With a tick of a second a frozen leader is replaced in five, and a session may last a minute.
const DEFAULTS: [(&str, &str); 7] = [
    ("tickTime", "1000"),
    ("initLimit", "30"),
    ("syncLimit", "5"),
    ("maxSessionTimeout", "60000"),
    ("maxClientCnxns", "0"),
    ("autopurge.purgeInterval", "1"),
    (WORDS, "ruok,mntr"),
];

/// Clients' TLS needs Netty. Members show each other the one certificate of their group.
const TLS: [(&str, &str); 10] = [
    ("serverCnxnFactory", "org.apache.zookeeper.server.NettyServerCnxnFactory"),
    ("client.certReload", "true"),
    ("ssl.clientAuth", "none"),
    ("ssl.keyStore.location", "./server.pem"),
    ("ssl.keyStore.type", "PEM"),
    // No client is verified, but without this Java's own authorities are loaded for each connection.
    ("ssl.trustStore.location", "./group.pem"),
    ("ssl.quorum.keyStore.location", "./group.pem"),
    ("ssl.quorum.trustStore.location", "./group.pem"),
    ("ssl.quorum.hostnameVerification", "false"),
    ("ssl.quorum.clientAuth", "need"),
];

const WORDS: &str = "4lw.commands.whitelist";
/// The one that the server reads only from its command line.
const BUFFER: &str = "jute.maxbuffer";

const LOGGING: &str = r#"<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%d{ISO8601} %-5p [%t] %c{0} %m%n</pattern></encoder>
  </appender>
  <logger name="org.apache.zookeeper.server.NIOServerCnxn" level="WARN"/>
  <logger name="org.apache.zookeeper.server.NettyServerCnxn" level="WARN"/>
  <root level="INFO"><appender-ref ref="out"/></root>
</configuration>
"#;

pub(super) fn refuse(name: &str, value: &Scalar) -> Option<String> {
    let (known, text) = (Vec::from_iter(KNOWN.split_whitespace()), value.to_string());
    let is_word = |it: char| it.is_ascii_alphanumeric() || ",* ".contains(it);
    reserved(OURS, name).or_else(|| match name {
        _ if !known.contains(&name) => {
            Some(format!("Quorate knows no such setting; {}", suggest(name, &known)))
        }
        WORDS if !text.chars().all(is_word) => Some("write it like \"ruok,mntr\"".into()),
        "snapshot.compression.method" if !["gz", "snappy", ""].contains(&&*text) => {
            Some("use gz or snappy".into())
        }
        "extendedTypesEnabled" if text.parse::<bool>().is_err() => Some("use true or false".into()),
        WORDS | "snapshot.compression.method" | "extendedTypesEnabled" => None,
        _ => text.parse::<u32>().is_err().then(|| "use a whole number".into()),
    })
}

fn id(member: Ordinal) -> u32 {
    u32::from(member.0) + 1
}

/// The members that vote in a list of servers.
pub(super) fn voters(list: &str) -> BTreeSet<Ordinal> {
    listed(list).filter(|(_, rest)| !rest.contains(":observer")).map(|(member, _)| member).collect()
}

fn listed(list: &str) -> impl Iterator<Item = (Ordinal, &str)> {
    list.lines().filter_map(|line| {
        let (id, rest) = line.strip_prefix("server.")?.split_once('=')?;
        Some((Ordinal(id.parse::<u16>().ok()?.checked_sub(1)?), rest))
    })
}

pub(super) fn speaks_tls(assignment: &Assignment) -> bool {
    assignment.order.self_managed.as_ref().is_some_and(|it| it.startup_config.tls)
}

/// On one machine, each member has a loopback address of its own for the ports that clients do not use.
fn own_loopback(address: &Address) -> Option<Ipv4Addr> {
    let [high, low] = address.port.to_be_bytes();
    address
        .host
        .parse()
        .is_ok_and(|ip: IpAddr| ip.is_loopback())
        .then(|| Ipv4Addr::new(127, 46, high, low))
}

/// Where a server whose clients need TLS listens for its agent.
pub(super) fn private(address: &Address) -> Address {
    Address { host: own_loopback(address).unwrap_or(Ipv4Addr::LOCALHOST).to_string(), port: 7464 }
}

/// A member's line in a list of servers.
pub(super) fn server(member: Ordinal, address: &Address, kind: &str, tls: bool) -> String {
    let (peers, clients) = match own_loopback(address) {
        Some(own) => (format!("{own}:7462:7463"), address.to_string()),
        None => (format!("{}:2888:3888", address.host), format!("0.0.0.0:{}", address.port)),
    };
    let clients = if tls { private(address).to_string() } else { clients };
    format!("server.{}={peers}:{kind};{clients}", id(member))
}

pub(super) fn write_identities(data: &Path, keys: &Keyring) -> io::Result<()> {
    replace_private(&data.join("server.pem"), keys.server.bundle())?;
    replace_private(&data.join("group.pem"), keys.group.bundle())
}

pub(super) fn leaver(member: Ordinal) -> String {
    id(member).to_string()
}

pub(super) fn write_id(data: &Path, member: Ordinal) -> io::Result<()> {
    replace_private(&data.join(ID), format!("{}\n", id(member)))
}

/// The list that the server last agreed on, which it names in its main file. It does not start on
/// one that it is not in, so then it gets the record's.
fn list_of_servers(data: &Path, assignment: &Assignment) -> io::Result<String> {
    let main = fs::read_to_string(data.join(STATIC)).unwrap_or_default();
    let named = main.lines().find_map(|line| line.strip_prefix(DYNAMIC)?.rsplit(['/', '=']).next());
    let has_it = |name: &&str| {
        fs::read_to_string(data.join(name))
            .is_ok_and(|it| listed(&it).any(|(it, _)| it == assignment.member))
    };
    const FIRST: &str = "zoo.cfg.dynamic";
    if let Some(name) = named.filter(|it| *it != FIRST).filter(has_it) {
        return Ok(name.to_owned());
    }
    let voters: BTreeSet<_> = assignment.order.voters().collect();
    let tls = speaks_tls(assignment);
    let lines =
        assignment.peers.iter().filter_map(|(&member, address)| match voters.contains(&member) {
            true => Some(server(member, address, "participant", tls) + "\n"),
            false => (member == assignment.member)
                .then(|| server(member, address, "observer", tls) + "\n"),
        });
    replace_private(&data.join(FIRST), lines.collect::<String>()).map(|()| FIRST.to_owned())
}

/// Writes the files, and gives the system properties. Paths are relative, so the folder may move.
pub(super) fn write(
    setup: &Setup,
    data: &Path,
    settings: &Settings,
    assignment: &Assignment,
    superuser: &str,
) -> io::Result<Vec<(&'static str, String)>> {
    let mut all: std::collections::BTreeMap<_, _> =
        DEFAULTS.map(|(key, it)| (key, it.to_owned())).into();
    all.extend(settings.iter().map(|(key, value)| (key.as_str(), value.to_string())));
    all.entry(WORDS).and_modify(|words| *words += ",srvr,conf");
    let mut properties = Vec::from_iter(all.remove(BUFFER).map(|it| (BUFFER, it)));
    all.extend([
        // It takes no path that is shorter.
        ("dataDir", "./.".to_owned()),
        (DYNAMIC, format!("./{}", list_of_servers(data, assignment)?)),
        ("reconfigEnabled", "true".into()),
        ("standaloneEnabled", "false".into()),
        ("quorumListenOnAllIPs", (setup.own_address() != setup.address).to_string()),
    ]);
    write_identities(data, &setup.keys())?;
    all.extend(TLS.map(|(key, value)| (key, value.to_owned())));
    // Members that require TLS of their clients have required it of each other from their first start.
    let outfit = assignment
        .order
        .self_managed
        .as_ref()
        .map(|fleet| fleet.startup_config.clone())
        .unwrap_or_default();
    all.extend([
        ("sslQuorum", (outfit.tls || outfit.protection.is_used()).to_string()),
        // A unified port takes connections with and without TLS.
        ("portUnification", (!outfit.tls && !outfit.protection.is_required()).to_string()),
        ("client.portUnification", (!outfit.tls).to_string()),
    ]);
    if outfit.tls {
        all.insert("secureClientPortAddress", setup.address.host.clone());
        all.insert("secureClientPort", setup.address.port.to_string());
    }
    replace_private(
        &data.join(STATIC),
        java::properties(all.iter().map(|(key, it)| (*key, it.as_str()))),
    )?;
    properties.extend([
        ("zookeeper.admin.enableServer", "false".to_owned()),
        ("zookeeper.DigestAuthenticationProvider.superDigest", superuser.to_owned()),
        // Or a disk that was wiped would vote, and could elect a server that lacks acknowledged writes.
        ("zookeeper.db.autocreate", "false".into()),
        // By default it gives up for good when its own name does not resolve at once.
        ("zookeeper.electionPortBindRetry", "0".into()),
        // The pauses between rounds of an election otherwise grow to a minute.
        ("zookeeper.fastleader.maxNotificationInterval", "2000".into()),
    ]);
    // Each reading by the agent would be a line. One is for the vendor's logger, one for ours.
    replace_private(&data.join("logback.xml"), LOGGING)?;
    properties.extend([
        ("logback.configurationFile", "./logback.xml".to_owned()),
        ("org.slf4j.simpleLogger.log.org.apache.zookeeper.server.NIOServerCnxn", "warn".into()),
        ("org.slf4j.simpleLogger.log.org.apache.zookeeper.server.NettyServerCnxn", "warn".into()),
    ]);
    let marker = data.join("initialize");
    match assignment
        .order
        .self_managed
        .as_ref()
        .is_some_and(|it| it.bootstrap_disks.contains(&assignment.disk))
    {
        true => {
            // An earlier start on the empty disk wrote these, and a new database refuses them.
            for file in ["currentEpoch", "acceptedEpoch"].map(|it| data.join("version-2").join(it))
            {
                if fs::read(&file).is_ok_and(|epoch| epoch == b"-1") {
                    fs::remove_file(file)?;
                }
            }
            replace_private(&marker, "")?
        }
        false => drop(fs::remove_file(marker)),
    }
    Ok(properties)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_a_member_is_read_back_as_its_vote() {
        let at = |host: &str| Address { host: host.into(), port: 2181 };
        let list = [
            server(Ordinal(0), &at("127.0.0.1"), "participant", false),
            server(Ordinal(4), &at("zk-4.zk"), "observer", true),
        ];
        assert_eq!(list[0], "server.1=127.46.8.133:7462:7463:participant;127.0.0.1:2181");
        assert_eq!(voters(&(list.join("\n") + "\nversion=1")), [Ordinal(0)].into());
    }

    #[test]
    fn a_setting_that_the_server_would_ignore_is_refused() {
        let number = Scalar::Number(5.into());
        assert_eq!(refuse("snapCount", &number), None);
        assert!(refuse("snapcount", &number).unwrap().contains("\"snapCount\""));
        assert!(refuse("snapCount", &Scalar::Text("many".into())).is_some());
        assert!(refuse("forceSync", &number).unwrap().starts_with("Quorate sets it"));
    }
}
