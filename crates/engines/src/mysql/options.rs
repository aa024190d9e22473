//! Renders MySQL's option file: Quorate's defaults, then the user's parameters, then the options
//! that Quorate manages.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use quorate_api::{Address, Scalar, Settings, parameter_key};
use quorate_protocol::Keyring;

use super::{parameters, storage, values};
use crate::{Error, Purpose, tls};

/// The name of the server's socket, in the data folder.
pub(crate) const SOCKET: &str = "mysqld.sock";

/// The prefix of the relay logs' file names.
pub(super) const RELAY_LOG: &str = "relay";

const MIB: u64 = 1 << 20;

/// Defaults that a user may override.
///
/// Buffers are small, so that nine members fit on a laptop. Small binary logs also shorten a
/// failover, because a source reads its log from the beginning for each replica that attaches. Log
/// writer threads busy-wait, which pays off only on many cores.
///
/// The SQL mode is the server's default without `NO_ENGINE_SUBSTITUTION`, so a table that asks for
/// a disabled engine is created with InnoDB. Function creators are trusted because logging is
/// row-based, so a function that is not deterministic cannot make replicas differ.
const DEFAULTS: &str = "\
character_set_server=utf8mb4
auto_generate_certs=OFF
performance_schema=OFF
loose_mysqlx=OFF
secure_file_priv=NULL
innodb_log_buffer_size=8M
loose_innodb_log_writer_threads=OFF
max_binlog_size=16M
replica_net_timeout=10
rpl_stop_replica_timeout=5
log_bin_trust_function_creators=ON
sql_mode=ONLY_FULL_GROUP_BY,STRICT_TRANS_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE,ERROR_FOR_DIVISION_BY_ZERO
";

const EVERY_SERVER: &str = "\
plugin_load_add=mysql_clone.so;semisync_source.so;semisync_replica.so
persisted_globals_load=OFF
skip_name_resolve=ON
pid_file=mysqld.pid
";

/// The options of a member's server. The semi-sync timeout is millions of years, so a commit never
/// falls back to asynchronous replication.
const MEMBER: &str = "\
super_read_only=ON
offline_mode=ON
skip_replica_start=ON
gtid_mode=ON
enforce_gtid_consistency=ON
log_bin=binlog
sync_binlog=1
sync_relay_log=1
relay_log_recovery=OFF
innodb_flush_log_at_trx_commit=1
replica_preserve_commit_order=ON
rpl_semi_sync_source_wait_point=AFTER_SYNC
rpl_semi_sync_source_wait_no_replica=ON
rpl_semi_sync_source_timeout=1000000000000000000
clone_donor_timeout_after_network_failure=0
clone=FORCE_PLUS_PERMANENT
rpl_semi_sync_source=FORCE_PLUS_PERMANENT
rpl_semi_sync_replica=FORCE_PLUS_PERMANENT
";

/// The options of the temporary server that receives a clone. Its own data is discarded, so it
/// needs neither durability nor keys.
const RECIPIENT: &str = "\
skip_networking=ON
skip_log_bin
innodb_dedicated_server=OFF
innodb_buffer_pool_size=32M
loose_innodb_redo_log_capacity=8M
innodb_doublewrite=OFF
caching_sha2_password_auto_generate_rsa_keys=OFF
loose_sha256_password_auto_generate_rsa_keys=OFF
require_secure_transport=OFF
";

/// The options for replaying logs in a restore. The agent flushes the data once, at the end. One
/// thread applies the transactions, so that those from several logs keep their order.
const REPLAY: &str = "\
skip_networking=ON
skip_log_bin
skip_replica_start=ON
event_scheduler=OFF
gtid_mode=ON
enforce_gtid_consistency=ON
replica_parallel_workers=0
innodb_flush_log_at_trx_commit=0
innodb_doublewrite=OFF
";

/// What `mysqld` is started to do.
#[derive(Clone, Copy)]
pub(super) enum Run<'a> {
    Initialise,
    Check,
    /// Replays logs. A log from an earlier release may need the engines that are now disabled.
    Replay {
        with_all_engines: bool,
    },
    Serve {
        address: &'a Address,
        server_id: u32,
        tls: &'a str,
        with_all_engines: bool,
    },
}

/// The text of the option file. If two lines set one option, the later line wins.
pub(super) fn render(
    settings: &Settings,
    memory_bytes: Option<u64>,
    purpose: Purpose,
    run: Run<'_>,
) -> Result<String, Error> {
    let mut file = format!("[mysqld]\n{}", defaults(memory_bytes));
    // The server ignores these two options if it has a redo log capacity, so drop that default.
    let sizes = ["innodb_log_file_size", "innodb_log_files_in_group"];
    if settings.keys().any(|name| sizes.contains(&parameters::variable(name).as_str())) {
        file.truncate(file.rfind("loose_innodb_redo_log_capacity").unwrap_or(file.len()));
    }
    let users = user_options(settings, parameters::refuse)?.into_iter();
    for (name, value) in users.filter(|(name, _)| parameters::applies(name, purpose, run)) {
        // With `loose_`, a misspelt name would pass the check and look like a setting in effect.
        let name =
            name.strip_prefix("loose_").filter(|_| matches!(run, Run::Check)).unwrap_or(&name);
        // No plugin is loaded during initialisation, so plugins' options are unknown then.
        let lenient = matches!(run, Run::Initialise) && !name.starts_with("loose_");
        file += &format!("{}{name}={value}\n", if lenient { "loose_" } else { "" });
    }
    if matches!(run, Run::Check) {
        file += EVERY_SERVER;
    }
    if matches!(
        run,
        Run::Serve { with_all_engines: false, .. } | Run::Replay { with_all_engines: false }
    ) {
        file += &format!("{}={}\n", storage::DISABLED, quoted(&storage::disabled(settings)));
    }
    if matches!(run, Run::Replay { .. }) {
        // The applier skips transactions that have the server's own ID, so use a random one.
        let id = rand::random_range(1..=u32::MAX);
        file += &format!(
            "{EVERY_SERVER}{REPLAY}socket={SOCKET}\nserver_id={id}\nrelay_log={RELAY_LOG}\n"
        );
    }
    if let Run::Serve { address, server_id, tls, .. } = run {
        file += &format!("{EVERY_SERVER}socket={SOCKET}\nserver_id={server_id}\n");
        if purpose != Purpose::Recipient {
            let (host, port) = (quoted(&address.host), address.port);
            file +=
                &format!("{MEMBER}{tls}relay_log={RELAY_LOG}\nbind_address={host}\nport={port}\n");
        }
    }
    if purpose == Purpose::Recipient {
        file += RECIPIENT;
    }
    Ok(file)
}

/// Writes the server's TLS files, and returns the option lines that name them.
pub(crate) fn with_tls(data: &Path, keys: &Keyring) -> io::Result<String> {
    tls::write_files(data, keys)?;
    let file = quoted(&tls::identity_file(data).to_string_lossy());
    let required = u8::from(keys.requires_tls);
    // `ssl_ca` is set because MySQL reloads only a certificate that it can verify itself.
    Ok(format!(
        "ssl_ca={file}\nssl_cert={file}\nssl_key={file}\nrequire_secure_transport={required}\n"
    ))
}

/// The option lines that apply unless the user overrides them.
pub(super) fn defaults(memory_bytes: Option<u64>) -> String {
    format!("{DEFAULTS}{}", buffers(memory_bytes))
}

/// The value that option `lines` give to `variable`.
pub(super) fn find(lines: &str, variable: &str) -> Option<String> {
    let mut options = lines.lines().filter_map(|line| line.split_once('='));
    let (_, value) = options.find(|(name, _)| parameters::variable(name) == variable)?;
    Some(value.to_owned())
}

/// The user's parameters as option names and quoted values, or an error if one is refused.
pub(crate) fn user_options(
    settings: &Settings,
    refuse: fn(&str, &Scalar) -> Option<String>,
) -> Result<Vec<(String, String)>, Error> {
    let mut variables = BTreeMap::new();
    let line = |(name, value): (&String, &Scalar)| {
        if let Some(reason) = refuse(name, value) {
            return Err(Error::Configure(format!("parameter {name:?}: {reason}")));
        }
        if let Some(duplicate) = variables.insert(parameters::variable(name), name.clone()) {
            return Err(Error::Configure(format!(
                "{name} and {duplicate} are one parameter; keep one"
            )));
        }
        Ok((parameter_key(name), quoted(&values::text(value))))
    };
    let mut lines: Vec<_> = settings.iter().map(line).collect::<Result<_, _>>()?;
    // A managed option is accepted only with the value that the server gets anyway, so it needs no
    // line.
    lines.retain(|(name, _)| !parameters::is_fixed(name));
    Ok(lines)
}

/// The memory for InnoDB's buffer pool, in MiB: three quarters of what is left after 384 MiB for the
/// rest of the server.
pub(crate) fn buffer_pool_budget(memory_bytes: Option<u64>) -> u64 {
    memory_bytes.map_or(0, |bytes| (bytes / MIB).saturating_sub(384) / 4 * 3)
}

/// The sizes of the buffer pool and of the redo log, in MiB. The pool is a whole number of 128 MiB
/// chunks for each instance, so that InnoDB does not round it up.
pub(crate) fn innodb_sizes(budget: u64, instances: u64) -> (u64, u64) {
    let pool = (budget - budget % (128 * instances)).max(64);
    (pool, (pool / 4).clamp(32, 2048))
}

/// The option lines that size InnoDB for the member's memory.
fn buffers(memory_bytes: Option<u64>) -> String {
    let budget = buffer_pool_budget(memory_bytes);
    let instances = if budget >= 8192 { 8 } else { 1 };
    let (pool, redo) = innodb_sizes(budget, instances);
    format!(
        "innodb_buffer_pool_size={pool}M\ninnodb_buffer_pool_instances={instances}\n\
         loose_innodb_redo_log_capacity={redo}M\n"
    )
}

/// Quotes a value for an option file.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn file(parameters: &[(&str, Scalar)]) -> Result<String, Error> {
        let parameters = parameters.iter().map(|(name, value)| ((*name).into(), value.clone()));
        let address = Address { host: "127.0.0.1".into(), port: 4000 };
        render(
            &parameters.collect(),
            None,
            Purpose::Member,
            Run::Serve { address: &address, server_id: 7, tls: "", with_all_engines: false },
        )
    }

    #[test]
    fn parameters_are_spelt_as_the_server_reads_them_and_override_our_defaults() {
        let file = file(&[
            ("Performance-Schema", Scalar::Bool(true)),
            ("init_connect", Scalar::Text(r#"SET @a = "\" # b"#.into())),
        ])
        .unwrap();
        assert!(file.contains(r#"init_connect="SET @a = \"\\\" # b""#), "{file}");
        let last = file.lines().rfind(|line| line.starts_with("performance_schema"));
        assert_eq!(last, Some(r#"performance_schema="ON""#));
    }

    #[test]
    fn users_cannot_set_what_a_member_depends_on() {
        let ours = MEMBER.lines().filter_map(|line| line.split_once('='));
        for (name, value) in ours.filter(|(name, _)| !name.starts_with("clone_")) {
            assert!(file(&[(name, Scalar::Bool(value == "OFF"))]).is_err(), "{name}");
        }
    }

    #[test]
    fn the_server_that_receives_a_copy_gets_only_the_settings_that_a_copy_needs() {
        let text = |value: &str| Scalar::Text(value.into());
        let settings = Settings::from([
            ("default-time-zone".into(), text("Europe/Berlin")),
            ("validate_password.length".into(), text("20")),
            ("innodb_page_size".into(), text("8k")),
        ]);
        let file = render(&settings, None, Purpose::Recipient, Run::Initialise).unwrap();
        assert!(file.contains("page_size") && !file.contains("Berlin") && !file.contains("valid"));
    }

    #[test]
    fn no_other_line_silently_overrides_a_users_parameter() {
        let one = || Scalar::Text("50".into());
        assert!(file(&[("max_connections", one()), ("loose-max-connections", one())]).is_err());
        assert!(file(&[]).unwrap().contains("redo_log_capacity"));
        assert!(!file(&[("innodb_log_file_size", one())]).unwrap().contains("redo_log_capacity"));
    }

    #[test]
    fn the_buffer_pool_leaves_room_for_the_server() {
        for (memory, pool) in
            [(None, 64), (Some(256), 64), (Some(2048), 1152), (Some(16384), 11264)]
        {
            let options = buffers(memory.map(|mebibytes| mebibytes * MIB));
            assert!(
                options.starts_with(&format!("innodb_buffer_pool_size={pool}M\n")),
                "{options}"
            );
        }
    }

    proptest! {
        #[test]
        fn a_parameter_is_one_line_or_refused(name in "[a-c\n=#!_]{1,4}", value in "(?s).{0,8}") {
            if let Ok(text) = file(&[(&name, Scalar::Text(value))]) {
                prop_assert_eq!(text.lines().count(), file(&[]).unwrap().lines().count() + 1);
            }
        }
    }
}
