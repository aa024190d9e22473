//! Which server parameters a user may set.

use quorate_api::{Scalar, parameter_key};

use super::{hba, values};
use crate::validation;

/// A parameter that must be at least as high on a standby as on its primary.
pub(super) struct Limit {
    pub name: &'static str,
    /// The parameter's name in the output of `pg_controldata`.
    pub label: &'static str,
    /// The server's default.
    pub default: u64,
}

pub(super) const LIMITS: [Limit; 5] = [
    Limit { name: "max_connections", label: "max_connections", default: 100 },
    Limit { name: "max_worker_processes", label: "max_worker_processes", default: 8 },
    Limit { name: "max_wal_senders", label: "max_wal_senders", default: 10 },
    Limit { name: "max_prepared_transactions", label: "max_prepared_xacts", default: 0 },
    Limit { name: "max_locks_per_transaction", label: "max_locks_per_xact", default: 64 },
];

/// The options that Quorate manages, grouped by the reason.
const RESERVED: &[(&str, &str)] = &[
    (
        "acknowledged writes would be lost in a crash; choose with spec.durability",
        "fsync full_page_writes synchronous_standby_names data_sync_retry",
    ),
    (
        "it follows from each member's role",
        "primary_conninfo primary_slot_name hot_standby recovery_target* recovery_min_apply_delay \
         recovery_end_command wal_retrieve_retry_interval wal_receiver_create_temp_slot \
         restart_after_crash transaction_read_only idle_replication_slot_timeout quorate.*",
    ),
    (
        "members get their WAL from each other, and one that was archived could mislead them",
        "archive_mode archive_command archive_library archive_cleanup_command restore_command",
    ),
    ("Quorate chooses where a member listens", "port listen_addresses unix_socket_*"),
    (
        "a member keeps all its files in its data folder, and logs to its agent in English",
        "data_directory config_file ident_file external_pid_file logging_collector \
         log_destination lc_messages include include_dir include_if_exists",
    ),
    ("spec.tls chooses it", "ssl ssl_cert_file ssl_key_file ssl_passphrase_command*"),
    ("settings come from the spec alone", "allow_alter_system"),
    ("it writes that file, with the rules in the parameter pg_hba", "hba_file"),
];

/// The reserved options whose value is the same on every member. A user may repeat that value.
const FIXED_VALUES: &str = "fsync=on full_page_writes=on data_sync_retry=off hot_standby=on \
    recovery_min_apply_delay=0 wal_receiver_create_temp_slot=off restart_after_crash=off \
    idle_replication_slot_timeout=0 archive_mode=off archive_command= archive_library= \
    archive_cleanup_command= restore_command= recovery_end_command= logging_collector=off \
    log_destination=stderr lc_messages=C ssl=on ssl_passphrase_command= allow_alter_system=off \
    recovery_target_timeline=latest";

/// Whether the parameter sets a reserved option to the value that it has anyway, and so changes
/// nothing.
pub(super) fn has_fixed_value(name: &str, value: &Scalar) -> bool {
    let (key, text) = (parameter_key(name), values::text(value));
    let mut fixed = FIXED_VALUES.split_whitespace().filter_map(|setting| setting.split_once('='));
    fixed.find(|(name, _)| *name == key).is_some_and(|(_, fixed)| match fixed {
        "on" | "off" => values::boolean(&text) == values::boolean(fixed),
        "0" => values::is_zero(&text),
        _ => text.eq_ignore_ascii_case(fixed),
    })
}

/// With lower values, members could not connect to each other.
const MINIMUMS: [(&str, u64); 3] =
    [("max_connections", 30), ("max_wal_senders", 12), ("max_replication_slots", 10)];

/// Why a user cannot set the parameter to this value.
pub(super) fn refuse(name: &str, value: &Scalar) -> Option<String> {
    let (key, text) = (parameter_key(name), values::text(value));
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    if !key.splitn(2, '.').all(is_word) {
        let rule = "a parameter's name is a word of letters, digits and \"_\", or two with a \".\"";
        return Some(rule.to_owned());
    }
    let is_layout = |c: char| key == hba::PARAMETER && "\n\r\t".contains(c);
    if text.contains(|c: char| c.is_control() && !is_layout(c)) {
        return Some("the value must be one line, with no control characters".to_owned());
    }
    let minimum = MINIMUMS.iter().find(|(name, _)| *name == key).map_or(0, |(_, minimum)| *minimum);
    match (key.as_str(), text.to_lowercase().as_str()) {
        _ if values::count(&text).is_some_and(|count| count < minimum) => {
            Some(format!("the members could not connect to each other; use {minimum} or more"))
        }
        ("wal_level", "minimal") => Some("no standby could follow; use replica or logical".into()),
        ("synchronous_commit", level) if level != "remote_apply" && values::boolean(level) != Some(true) => Some(
            "acknowledged writes could be lost; use on or remote_apply, or choose with spec.durability".into(),
        ),
        _ if has_fixed_value(name, value) => None,
        _ => validation::reserved(RESERVED, &key),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_would_break_a_promise_is_refused() {
        let is_refused =
            |(name, value): (&str, &str)| refuse(name, &Scalar::Text(value.into())).is_some();
        let bad = [
            ("FSync", "off"),
            ("recovery-target-time", "x"),
            ("synchronous_commit", "local"),
            ("wal_level", "Minimal"),
            ("max_connections", "0x10"),
            ("include", "/a"),
            ("work_mem", "1\nfsync=off"),
            ("a.b.c", "1"),
        ];
        assert_eq!(bad.map(is_refused), [true; 8]);
        let good = [
            ("synchronous_commit", "remote_apply"),
            ("wal_level", "logical"),
            ("FSync", "true"),
            ("archive_command", ""),
            ("recovery_min_apply_delay", "0ms"),
            ("pg_stat_statements.max", "10"),
            ("pg_hba", "host a a all reject\r\nhost b b all reject\n"),
        ];
        assert_eq!(good.map(is_refused), [false; 7]);
    }
}
