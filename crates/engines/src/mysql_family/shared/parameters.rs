//! The rules for server parameters that MySQL and MariaDB share.

use quorate_api::{Scalar, parameter_key};

use super::values;
use crate::validation;

/// The prefixes that the server accepts before any option's name.
const MODIFIERS: &[&str] = &["loose_", "skip_", "enable_", "disable_", "maximum_"];

/// The managed TLS options, with the reason.
pub(crate) const TLS: (&str, &str) = (
    "spec.tls chooses it",
    "ssl ssl_ca ssl_cert ssl_key auto_generate_certs require_secure_transport",
);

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

/// The variable that an option such as `skip_performance_schema` would switch.
pub(crate) fn switched(option: &str) -> Option<&str> {
    ["skip_", "enable_", "disable_"].iter().find_map(|modifier| option.strip_prefix(modifier))
}

/// Whether the server accepts `SET GLOBAL` for the variable, but uses the new value only after a
/// restart.
pub(crate) fn is_read_at_start(variable: &str) -> bool {
    let name = variable.strip_prefix("admin_").unwrap_or(variable);
    // The administrator's grants, which are applied at start-up, depend on `partial_revokes`.
    name.starts_with("ssl_") || name.starts_with("tls_") || name == "partial_revokes"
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
    validation::reserved(managed, name)
}
