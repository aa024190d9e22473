//! Which server parameters a user may set on MySQL.

use quorate_api::Scalar;

use crate::mysql_family::shared::parameters::{TLS, refuse_with, variable};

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

/// Why a user cannot set the parameter to this value.
pub(super) fn refuse(name: &str, value: &Scalar) -> Option<String> {
    let is_engine =
        ["default_storage_engine", "default_tmp_storage_engine"].contains(&variable(name).as_str());
    if is_engine && !value.to_string().eq_ignore_ascii_case("InnoDB") {
        return Some("a copy or a backup holds the rows of InnoDB tables only; use InnoDB".into());
    }
    refuse_with(RESERVED, name, value)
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
