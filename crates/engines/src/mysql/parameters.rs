//! Which server parameters a user may set.

use quorate_api::{Scalar, parameter_key};

use super::options::Run;
use super::{storage, values};
use crate::{Purpose, refusals};

/// The prefixes that the server accepts before any option's name.
const MODIFIERS: &[&str] = &["loose_", "skip_", "enable_", "disable_", "maximum_"];

/// The managed TLS options, with the reason.
pub(crate) const TLS: (&str, &str) = (
    "spec.tls chooses it",
    "ssl ssl_ca ssl_cert ssl_key auto_generate_certs require_secure_transport",
);

/// The options that Quorate manages, grouped by the reason.
const RESERVED: &[(&str, &str)] = &[
    (
        "acknowledged writes would be lost in a crash; choose with spec.durability",
        "sync_binlog sync_relay_log innodb_flush_log_at_trx_commit relay_log_recovery \
         rpl_semi_sync_* semisync_* binlog_error_action innodb_force_recovery",
    ),
    (
        "it follows from each member's role",
        "read_only super_read_only offline_mode transaction_read_only innodb_read_only \
         replica_start init_replica",
    ),
    (
        "every member must log and apply every transaction in the same way",
        "gtid_mode enforce_gtid_consistency gtid_purged gtid_next server_id server_id_bits \
         server_uuid log_bin sql_log_bin log_replica_updates binlog_format binlog_order_commits \
         binlog_do_db binlog_ignore_db replicate_* replica_skip_errors replica_exec_mode \
         replica_preserve_commit_order sql_replica_skip_counter source_retry_count \
         source_info_* relay_log_info_* relay_log_space_limit group_replication*",
    ),
    ("Quorate chooses where a member listens", "port bind_address socket networking name_resolve"),
    (
        "a member keeps all its files in its data folder, and logs to its agent",
        "datadir basedir pid_file log_error log_bin_index log_bin_basename relay_log \
         relay_log_index relay_log_basename innodb_data_home_dir innodb_log_group_home_dir \
         innodb_undo_directory innodb_doublewrite_dir innodb_directories chroot",
    ),
    (
        "the agent starts and configures the server",
        "user daemonize initialize initialize_insecure init_file defaults_* no_defaults \
         print_defaults help version validate_config persisted_globals_load plugin_load clone \
         clone_valid_donor_list",
    ),
    ("it would give passwords away or switch them off", "grant_tables log_raw"),
    ("members could no longer log in to each other", "default_password_lifetime"),
    TLS,
];

/// The values of managed options that users' option files often repeat. A user may set these
/// options to exactly these values.
const FIXED: [(&str, &str); 21] = [
    ("binlog_error_action", "ABORT_SERVER"),
    ("binlog_format", "ROW"),
    ("binlog_order_commits", "ON"),
    ("default_password_lifetime", "0"),
    ("enforce_gtid_consistency", "ON"),
    ("gtid_mode", "ON"),
    ("innodb_autoinc_lock_mode", "2"),
    ("innodb_flush_log_at_trx_commit", "1"),
    ("innodb_force_recovery", "0"),
    ("log_replica_updates", "ON"),
    ("relay_log_recovery", "OFF"),
    ("replica_exec_mode", "STRICT"),
    ("replica_preserve_commit_order", "ON"),
    ("rpl_semi_sync_source_wait_no_replica", "ON"),
    ("rpl_semi_sync_source_wait_point", "AFTER_SYNC"),
    ("skip_name_resolve", "ON"),
    ("skip_replica_start", "ON"),
    ("sync_binlog", "1"),
    ("sync_relay_log", "1"),
    ("wsrep_on", "ON"),
    ("wsrep_osu_method", "TOI"),
];

/// The prefixes of the only settings that the temporary server which receives a clone needs. Any
/// other setting may depend on data that this server lacks, such as a time zone or a component.
const RECIPIENT_PREFIXES: [&str; 13] = [
    "character_set_",
    "clone_",
    "collation_",
    "early_plugin_load",
    "innodb_data_file_path",
    "innodb_page_size",
    "innodb_use_native_aio",
    "keyring",
    "lower_case_table_names",
    "max_allowed_packet",
    "plugin_dir",
    "plugin_load_add",
    "tmpdir",
];

/// Members keep a few connections to each other, and the agent needs its own.
const TOO_FEW_CONNECTIONS: std::ops::Range<i128> = 1..20;

/// The name of the system variable that corresponds to an option.
pub(crate) fn variable(option: &str) -> String {
    let key = parameter_key(option);
    match key.trim_start_matches("loose_") {
        "default_time_zone" => "time_zone".to_owned(),
        name => name.to_owned(),
    }
}

/// Replaces `master` and `slave` in a name with `source` and `replica`.
fn with_modern_terms(name: &str) -> String {
    name.replace("master", "source").replace("slave", "replica")
}

/// Whether the option has a fixed value on every member, which a user may only repeat.
pub(crate) fn is_fixed(name: &str) -> bool {
    // Only Galera needs this option fixed. There, Quorate's line comes after the user's and wins.
    variable(name) != "innodb_autoinc_lock_mode"
        && FIXED.iter().any(|(fixed, _)| *fixed == with_modern_terms(&variable(name)))
}

fn has_fixed_value(name: &str, value: &Scalar) -> bool {
    let (name, value) = (with_modern_terms(&variable(name)), values::text(value).to_uppercase());
    FIXED.iter().any(|(fixed, fixed_value)| *fixed == name && values::same(fixed_value, &value))
}

/// Whether a user's parameter is passed to the server in this kind of run.
pub(super) fn applies(name: &str, purpose: Purpose, run: Run<'_>) -> bool {
    let variable = variable(name);
    if purpose == Purpose::Recipient {
        return RECIPIENT_PREFIXES.iter().any(|prefix| variable.starts_with(prefix));
    }
    // These depend on system tables, which do not exist during initialisation.
    let needs_data = variable == "time_zone" || variable == storage::DISABLED;
    !(needs_data && matches!(run, Run::Initialise | Run::Replay { with_all_engines: true }))
}

/// The variable that an option such as `skip_performance_schema` would switch.
pub(super) fn switched(option: &str) -> Option<&str> {
    ["skip_", "enable_", "disable_"].iter().find_map(|modifier| option.strip_prefix(modifier))
}

/// Whether the server accepts `SET GLOBAL` for the variable, but uses the new value only after a
/// restart.
pub(super) fn is_read_at_start(variable: &str) -> bool {
    let name = variable.strip_prefix("admin_").unwrap_or(variable);
    // The administrator's grants, which are applied at start-up, depend on `partial_revokes`.
    name.starts_with("ssl_") || name.starts_with("tls_") || name == "partial_revokes"
}

/// Why a user cannot set the parameter to this value.
pub(super) fn refuse(name: &str, value: &Scalar) -> Option<String> {
    let is_engine =
        ["default_storage_engine", "default_tmp_storage_engine"].contains(&variable(name).as_str());
    if is_engine && !value.to_string().eq_ignore_ascii_case("InnoDB") {
        return Some("a copy or a backup holds the rows of InnoDB tables only; use InnoDB".into());
    }
    refuse_with(RESERVED, name, value)
}

/// Why a user cannot set the parameter to this value, on MySQL or MariaDB. `managed` lists the
/// options that Quorate manages on that engine.
pub(crate) fn refuse_with(managed: &[(&str, &str)], name: &str, value: &Scalar) -> Option<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    if !variable(name).starts_with(|c: char| c.is_ascii_alphabetic())
        || !name.chars().all(is_allowed)
    {
        return Some(
            "a parameter's name begins with a letter, and has only letters, digits, \"_\", \"-\" \
             and \".\""
                .to_owned(),
        );
    }
    if value.to_string().contains(char::is_control) {
        return Some("the value must be one line, with no control characters".to_owned());
    }
    let number = values::integer(&value.to_string());
    if variable(name) == "max_connections"
        && number.is_some_and(|n| TOO_FEW_CONNECTIONS.contains(&n))
    {
        let minimum = TOO_FEW_CONNECTIONS.end;
        return Some(format!("the members could not connect to each other; use {minimum} or more"));
    }
    if variable(name) == "max_allowed_packet" && number.is_some_and(|bytes| bytes < 2 << 20) {
        return Some("no member could get a copy of the data; use 2M or more".to_owned());
    }
    let skips_flushes =
        ["nosync", "littlesync", "2", "3"].contains(&value.to_string().to_lowercase().as_str());
    if variable(name) == "innodb_flush_method" && skips_flushes {
        return Some(
            "acknowledged writes would be lost in a crash; use fsync or O_DIRECT".to_owned(),
        );
    }
    if has_fixed_value(name, value) {
        return None;
    }
    let key = with_modern_terms(&parameter_key(name));
    // The server reads `anything.port` as `port`.
    [Some(key.as_str()), key.split_once('.').map(|(_, option)| option)]
        .into_iter()
        .flatten()
        .find_map(|name| reserved(managed, name))
}

fn reserved(managed: &[(&str, &str)], mut name: &str) -> Option<String> {
    while let Some(rest) = MODIFIERS.iter().find_map(|modifier| name.strip_prefix(modifier)) {
        name = rest;
    }
    refusals::reserved(managed, name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_options_are_refused_in_every_spelling_that_the_server_takes() {
        for name in [
            "sync_binlog",
            "Sync-Binlog",
            "loose-sync_binlog",
            "skip-log-bin",
            "loose_disable_log_bin",
            "enable-read-only",
            "log_slave_updates",
            "skip_slave_start",
            "rpl_semi_sync_master_timeout",
            "skip-grant-tables",
            "x.read_only",
            "replicate-ignore-db",
        ] {
            let reason = refuse(name, &Scalar::Text("7".into()));
            assert!(reason.is_some_and(|reason| reason.contains("because")), "{name}");
        }
    }

    #[test]
    fn one_of_our_options_may_be_repeated_with_our_value() {
        for (name, ours, other) in [
            ("innodb_flush_log_at_trx_commit", "1", "2"),
            ("binlog-format", "row", "MIXED"),
            ("log_slave_updates", "1", "0"),
            ("loose-gtid-mode", "on", "OFF"),
        ] {
            assert_eq!(refuse(name, &Scalar::Text(ours.into())), None, "{name}");
            assert!(refuse(name, &Scalar::Text(other.into())).is_some(), "{name}");
        }
    }

    #[test]
    fn a_flush_method_has_to_flush() {
        let refused =
            |method: &str| refuse("innodb-flush-method", &Scalar::Text(method.into())).is_some();
        assert_eq!(["NOSYNC", "3", "O_DIRECT"].map(refused), [true, true, false]);
        assert!(refuse("loose-loose-innodb-flush-method", &Scalar::Text("3".into())).is_some());
    }

    #[test]
    fn ordinary_options_are_accepted() {
        for name in [
            "max_connections",
            "performance-schema",
            "log_bin_trust_function_creators",
            "validate_password.length",
            "replica_parallel_workers",
        ] {
            assert_eq!(refuse(name, &Scalar::Text("100".into())), None, "{name}");
        }
    }

    #[test]
    fn nothing_can_add_a_line_to_the_option_file() {
        for name in
            ["", "a\nport", "!include x", "[client]", "a=b", "--port", "a b", "loose--1a", "loose_"]
        {
            assert!(refuse(name, &Scalar::Bool(true)).is_some(), "{name:?}");
        }
        assert!(refuse("sql_mode", &Scalar::Text("x\nport=1".into())).is_some());
    }
}
