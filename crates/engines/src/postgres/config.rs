//! The server's configuration: our defaults, then the user's parameters, then what we insist on.
//!
//! It is beside the data folder, so that no copy or rewind brings another member's along.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use quorate_api::{Address, DiskId, Password, Settings, parameter_key};

use super::hba::{self, Gate};
use super::opening::Opening;
use super::{
    DATABASE, accounts, connection, folder, parameters, preload, slots, unprivileged, values,
};
use crate::files::replace_private;
use crate::{Error, Setup, tls};

/// The application name of a standby that acknowledges commits. Its slot says which one it is.
pub(super) const VOTER: &str = "quorate_voter";
const JOINER: &str = "quorate_joiner";

/// What `ALTER SYSTEM` writes, which would override all of ours.
pub(super) const ALTERED: &str = "postgresql.auto.conf";

const MIB: u64 = 1 << 20;

/// A pod's `/dev/shm` has 64 MiB, which parallel queries would fill.
const DEFAULTS: &str = "\
max_connections=100
superuser_reserved_connections=6
reserved_connections=8
max_wal_senders=16
max_replication_slots=16
wal_keep_size=32MB
min_wal_size=32MB
wal_sender_timeout=10s
wal_receiver_timeout=10s
dynamic_shared_memory_type=mmap
timezone=UTC
log_timezone=UTC
default_text_search_config=pg_catalog.english
";

/// Without `restart_after_crash`, a primary whose backend has crashed exits and is replaced.
const ALWAYS: &str = "\
hot_standby=on
restart_after_crash=off
ssl=on
lc_messages=C
";

/// The standby's side of replication.
#[derive(Clone, PartialEq)]
pub(super) struct Source {
    pub address: Address,
    /// It has none while it is rewound.
    pub slot: Option<DiskId>,
    pub acknowledge: bool,
    pub password: Password,
}

/// All that the files are made from.
#[derive(Clone)]
pub(super) struct Terms {
    pub settings: Settings,
    /// A standby does not start with less than its primary had.
    pub floors: BTreeMap<&'static str, u64>,
    pub gate: Gate,
    pub acks: usize,
    pub source: Option<Source>,
    /// Whether a standby is about to attach, which commits may be waiting for.
    pub is_attaching: bool,
    /// Whether it has served as the primary in this life.
    pub has_served: bool,
    /// Tells when the server has read this version of the files.
    pub number: u64,
}

impl Terms {
    /// Commits wait from the start, so none gets past before the server has heard that they should.
    pub(super) fn new(settings: &Settings) -> Self {
        let (settings, floors) = (settings.clone(), BTreeMap::new());
        Self {
            settings,
            floors,
            gate: Gate::Administrator,
            acks: 1,
            source: None,
            is_attaching: false,
            has_served: false,
            number: 0,
        }
    }
}

/// What the sessions of one member share.
pub(super) struct Config {
    pub setup: Setup,
    /// Those of the running server.
    pub terms: RefCell<Terms>,
    pub opening: Opening,
    pub volume_bytes: Cell<Option<u64>>,
    /// Whether commits were told to wait, and may not have heard it yet.
    pub acks_are_new: Cell<bool>,
    /// Held from writing the files until the server has read them.
    pub turn: tokio::sync::Mutex<()>,
}

impl Config {
    pub(super) fn new(setup: Setup) -> Self {
        let terms = Terms::new(&Settings::new()).into();
        Self {
            setup,
            terms,
            opening: Opening::default(),
            volume_bytes: None.into(),
            acks_are_new: false.into(),
            turn: ().into(),
        }
    }

    /// Whether a floor keeps it from any of its settings.
    pub(super) fn is_held_up(&self, data: &Path, terms: &Terms) -> Result<bool, Error> {
        let free = Terms { floors: BTreeMap::new(), ..terms.clone() };
        Ok(self.render(data, terms)? != self.render(data, &free)?)
    }

    /// Writes the files, and names the main one.
    pub(super) fn write(&self, data: &Path, terms: &Terms) -> Result<PathBuf, Error> {
        let file = data.with_extension("conf");
        folder::make(&socket_folder(data))?;
        folder::create(&data.join(ALTERED)).ok();
        let rules = terms.settings.iter().find(|(name, _)| parameter_key(name) == hba::PARAMETER);
        let rules = rules.map(|(_, rules)| rules.to_string()).unwrap_or_default();
        write_file(
            &data.with_extension("hba"),
            hba::render(terms.gate, &self.setup.keys(), &rules),
        )?;
        // Without it, no receiver gets in that was about to start when it was told not to.
        self.write_keys(data, terms.source.as_ref().map(|it| &it.password))?;
        write_file(&file, &self.render(data, terms)?)?;
        Ok(file)
    }

    /// Writes a file that no running server reads.
    pub(super) fn write_draft(&self, data: &Path, terms: &Terms) -> Result<PathBuf, Error> {
        let file = data.with_extension("check");
        write_file(&file, &self.render(data, terms)?)?;
        Ok(file)
    }

    /// Writes the files that [`conninfo`] names.
    pub(super) fn write_keys(&self, data: &Path, password: Option<&Password>) -> io::Result<()> {
        tls::write_files(data, &self.setup.keys())?;
        unprivileged::hand_over(&tls::identity_file(data))?;
        unprivileged::hand_over(&tls::trust_file(data))?;
        let escaped = password.map(|it| it.0.replace('\\', r"\\").replace(':', r"\:"));
        let line = escaped.map(|it| format!("*:*:*:*:{it}\n"));
        write_file(&data.with_extension("pass"), line.unwrap_or_default())
    }

    /// Our default for each option that has one.
    pub(super) fn defaults(&self) -> BTreeMap<String, String> {
        let memory = self.setup.memory_bytes.map_or(0, |bytes| bytes / MIB);
        let volume = self.volume_bytes.get().map_or(10_240, |bytes| bytes / MIB);
        let sized = [
            ("shared_buffers", (memory / 4).max(32)),
            ("effective_cache_size", if memory == 0 { 4096 } else { (memory / 4 * 3).max(1) }),
            ("max_wal_size", (volume / 8).clamp(32, 1024)),
            ("max_slot_wal_keep_size", (volume / 4).max(32)),
        ];
        let sized = sized.map(|(name, size)| (name.to_owned(), format!("{size}MB")));
        let fixed = DEFAULTS.lines().filter_map(|line| line.split_once('='));
        fixed.map(|(name, value)| (name.to_owned(), value.to_owned())).chain(sized).collect()
    }

    fn render(&self, data: &Path, terms: &Terms) -> Result<String, Error> {
        let mut options = self.defaults();
        for (name, value) in &terms.settings {
            if let Some(reason) = parameters::refuse(name, value) {
                return Err(Error::Configure(format!("parameter {name:?}: {reason}")));
            }
            if !parameters::is_own_value(name, value) {
                options.insert(parameter_key(name), values::text(value));
            }
        }
        let libraries = options.entry(preload::PARAMETER.to_owned()).or_default();
        *libraries = preload::list(libraries)?;
        options.remove(hba::PARAMETER);
        for limit in parameters::LIMITS {
            let own = options.get(limit.name).map_or(Some(limit.usual), |it| values::count(it));
            let floor =
                terms.floors.get(limit.name).filter(|floor| own.is_some_and(|it| it < **floor));
            options.extend(floor.map(|floor| (limit.name.to_owned(), floor.to_string())));
        }
        let ours = ALWAYS.lines().filter_map(|line| line.split_once('='));
        let ours = ours.map(|(name, value)| (name, value.to_owned())).chain(self.role(data, terms));
        options.extend(ours.map(|(name, value)| (name.to_owned(), value)));
        Ok(options.iter().map(|(name, value)| format!("{name} = {}\n", quoted(value))).collect())
    }

    fn role(&self, data: &Path, terms: &Terms) -> Vec<(&'static str, String)> {
        let sockets = socket_folder(data);
        let acks = (terms.acks > 0).then(|| format!("ANY {} ({VOTER})", terms.acks));
        let mut options = vec![
            ("listen_addresses", self.setup.address.host.clone()),
            ("port", self.setup.address.port.to_string()),
            // Relative to the data folder, to keep the socket's path short.
            (
                "unix_socket_directories",
                format!("../{}", sockets.file_name().unwrap_or_default().display()),
            ),
            ("hba_file", data.with_extension("hba").display().to_string()),
            ("ssl_cert_file", tls::identity_file(data).display().to_string()),
            ("ssl_key_file", tls::identity_file(data).display().to_string()),
            ("ident_file", "/dev/null".to_owned()),
            ("synchronous_standby_names", acks.unwrap_or_default()),
            ("quorate.gate", terms.gate.name().to_owned()),
            ("quorate.number", terms.number.to_string()),
        ];
        if folder::is_after_16(data) {
            options.push(("allow_alter_system", "off".to_owned()));
        }
        let retry = if terms.source.is_some() {
            "10ms"
        } else if terms.has_served && terms.gate == Gate::Open {
            // On a primary, this is how soon a subscription's worker is started again.
            "5s"
        } else {
            // A standby with no source logs a line each time that it looks for more WAL.
            "1h"
        };
        options.push(("wal_retrieve_retry_interval", retry.to_owned()));
        if let Some(source) = &terms.source {
            // Filling the new timeline's first segment with zeros would be a third of a failover.
            options.extend(terms.is_attaching.then(|| ("wal_init_zero", "off".to_owned())));
            options.push(("primary_conninfo", conninfo(data, &source.address, source.acknowledge)));
            options
                .push(("primary_slot_name", source.slot.map(slots::of_disk).unwrap_or_default()));
        }
        options
    }
}

fn write_file(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    replace_private(path, content)?;
    unprivileged::hand_over(path)
}

/// How to log in to another member, with the files that are beside `data`.
pub(super) fn conninfo(data: &Path, address: &Address, acknowledge: bool) -> String {
    let word = |text: &str| format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"));
    format!(
        "host={} port={} user={} dbname={DATABASE} passfile={} application_name={} \
         sslmode=verify-ca sslrootcert={} sslcertmode=disable gssencmode=disable connect_timeout=5 \
         options={}",
        word(&address.host),
        address.port,
        accounts::PEER,
        word(&data.with_extension("pass").to_string_lossy()),
        if acknowledge { VOTER } else { JOINER },
        word(&tls::trust_file(data).to_string_lossy()),
        word(&connection::login_options(connection::NEUTRAL)),
    )
}

pub(super) fn socket_folder(data: &Path) -> PathBuf {
    data.with_extension("run")
}

pub(super) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\n', r"\n"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use quorate_api::Scalar;

    use super::*;

    fn file(name: &str, value: Scalar, floor: u64) -> Result<String, Error> {
        let config = Config::new(Setup::blank());
        let terms = Terms::new(&[(name.to_owned(), value)].into());
        config.render(
            Path::new("/v/data"),
            &Terms { floors: [("max_connections", floor)].into(), ..terms },
        )
    }

    #[test]
    fn a_standby_keeps_the_limit_of_its_primary_until_that_is_lowered() {
        for (floor, expected) in [(80, "'80'"), (40, "'50'")] {
            let file = file("Max_Connections", Scalar::Number(50.into()), floor).unwrap();
            assert!(file.contains(&format!("max_connections = {expected}")), "{file}");
        }
    }

    #[test]
    fn users_cannot_set_what_a_member_depends_on() {
        let file = file("jit", Scalar::Bool(false), 0).unwrap();
        let ours = file.lines().filter_map(|line| Some(line.split_once(" = ")?.0));
        let free: Vec<_> = ours
            .filter(|it| parameters::refuse(it, &Scalar::Text("50".into())).is_none())
            .collect();
        for name in ["hot_standby", "port", "synchronous_standby_names", "quorate.gate", "hba_file"]
        {
            assert!(file.contains(name) && !free.contains(&name), "{name}");
        }
    }

    proptest! {
        #[test]
        fn a_parameter_is_one_line_or_refused(name in "[a-c\n=#'_]{1,4}", value in "(?s).{0,8}") {
            if let Ok(text) = file(&name, Scalar::Text(value), 0) {
                prop_assert_eq!(text.lines().count(), file("a", Scalar::Bool(true), 0).unwrap().lines().count());
            }
        }
    }
}
