//! Which server parameters a user may set.

use quorate_api::{Scalar, Settings, parameter_key};

use super::provider;
use crate::mysql_family::shared::parameters::{TLS, refuse_with, variable};

/// The options that Quorate manages, grouped by the reason. `master` and `slave` are written
/// `source` and `replica` here.
const RESERVED: &[(&str, &str)] = &[
    (
        "acknowledged writes would be lost in a crash",
        "innodb_flush_log_at_trx_commit innodb_force_recovery debug_no_sync",
    ),
    (
        "it follows from each member's role",
        "read_only tx_read_only transaction_read_only innodb_read_only wsrep_desync \
         wsrep_reject_queries",
    ),
    (
        "every member must apply every transaction in the same way",
        "wsrep_on wsrep_provider wsrep_cluster_* wsrep_new_cluster wsrep_node_* wsrep_sst_* \
         wsrep_start_position wsrep_recover wsrep_osu_method wsrep_forced_binlog_format \
         wsrep_notify_cmd wsrep_allowlist binlog_format innodb_autoinc_lock_mode innodb \
         binlog_do_db binlog_ignore_db replicate_*",
    ),
    ("a copy for another member carries no binary logs", "log_bin log_bin_index log_basename"),
    ("Quorate chooses where a member listens", "port bind_address socket networking name_resolve"),
    (
        "a member keeps all its files in its data folder, and logs to its agent",
        "datadir basedir pid_file log_error innodb_data_home_dir innodb_log_group_home_dir \
         innodb_data_file_path innodb_undo_directory aria_log_dir_path wsrep_data_home_dir chroot silent_startup",
    ),
    (
        "the agent starts and configures the server",
        "user bootstrap init_file defaults_* no_defaults print_defaults help version",
    ),
    (
        "it would switch passwords off, or lock the agent out",
        "grant_tables default_password_lifetime",
    ),
    TLS,
];

/// Why a user cannot set the parameter to this value.
pub(super) fn refuse(name: &str, value: &Scalar) -> Option<String> {
    let refuse_provider_options =
        || provider::is_provider_options(name).then(|| provider::refuse(&value.to_string()))?;
    let is_engine = match variable(name).as_str() {
        "default_storage_engine" | "storage_engine" => true,
        // An empty value enforces none, which lets temporary tables name another engine.
        "enforce_storage_engine" => !value.to_string().is_empty(),
        _ => false,
    };
    if is_engine && !value.to_string().eq_ignore_ascii_case("InnoDB") {
        return Some("Galera replicates the rows of InnoDB tables only; use InnoDB".to_owned());
    }
    refuse_with(RESERVED, name, value).or_else(refuse_provider_options)
}

/// Why the parameter cannot change in an existing cluster. The server would start, but no longer
/// find its tables.
pub(super) fn refuse_change(name: &str) -> Option<String> {
    (variable(name) == "lower_case_table_names")
        .then(|| format!("{name} can be set only when a cluster is created"))
}

/// The settings without `loose_` prefixes, with which a misspelt name would pass the check.
pub(super) fn without_loose(settings: &Settings) -> Settings {
    let strict = |name: &str| parameter_key(name).trim_start_matches("loose_").to_owned();
    settings.iter().map(|(name, value)| (strict(name), value.clone())).collect()
}
