//! Galera's own options, which the server takes as one list in `wsrep_provider_options`.

use std::time::Duration;

use quorate_api::Settings;

use crate::mysql_family::shared::{parameters, values, variables};

pub(super) const OPTION: &str = "wsrep_provider_options";

/// Defaults that a user may override. The cache's size decides how long a member can be away
/// without needing a full copy. Optimistic appliers may start a transaction before an earlier
/// schema change has ended, and the two can then deadlock.
const DEFAULTS: &str = "gcache.size=128M;cert.optimistic_pa=NO";

/// The options that Quorate manages. Servers never restore a component from their saved state,
/// because the record decides who bootstraps. The periods suit the shortest `detectAfter`.
const MANAGED: &str = "pc.recovery=false;pc.wait_prim_timeout=PT10S;\
    evs.keepalive_period=PT0.15S;evs.join_retrans_period=PT0.15S;\
    evs.inactive_check_period=PT0.1S";

/// The prefixes of the options that a user may set. The others control membership, addresses or
/// paths.
const USER_SETTABLE: &[&str] = &[
    "cert.",
    "gcs.",
    "repl.max_ws_size",
    "repl.causal_read_timeout",
    "gcache.size",
    "gcache.page_size",
    "gcache.keep_pages_size",
    "evs.send_window",
    "evs.user_send_window",
];

fn pairs(list: &str) -> impl Iterator<Item = (&str, &str)> {
    let items = list.split(';').filter(|item| !item.trim().is_empty());
    items.map(|item| item.split_once('=').unwrap_or((item, ""))).map(|(k, v)| (k.trim(), v.trim()))
}

/// Why a user cannot set this list of options.
pub(super) fn refuse(list: &str) -> Option<String> {
    let is_plain = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c))
    };
    pairs(list).find_map(|(key, value)| {
        if !is_plain(key) || !is_plain(value) {
            return Some("write it like \"gcache.size=1G;gcs.fc_limit=64\"".into());
        }
        if USER_SETTABLE.iter().any(|prefix| key.starts_with(prefix)) {
            return None;
        }
        Some(format!(
            "Quorate sets {key}, because it decides who belongs and where they listen. Time-outs \
             follow spec.failover.detectAfter. You may set: {}",
            USER_SETTABLE.join(" ").replace(". ", ".* ")
        ))
    })
}

pub(super) fn is_provider_options(name: &str) -> bool {
    parameters::variable(name) == OPTION
}

/// The user's list, which may be empty.
pub(super) fn user_options(settings: &Settings) -> String {
    settings
        .iter()
        .find(|(name, _)| is_provider_options(name))
        .map(|(_, list)| list.to_string())
        .unwrap_or_default()
}

/// The whole list for a server. If an option has two values, the later one wins.
pub(super) fn render(settings: &Settings, listening: &str, detect_after: Duration) -> String {
    let users = user_options(settings);
    let timeouts = timeouts(detect_after);
    let all = [DEFAULTS, &users, MANAGED, listening, &timeouts].into_iter().flat_map(pairs);
    let last: std::collections::BTreeMap<_, _> = all.collect();
    Vec::from_iter(last.iter().map(|(key, value)| format!("{key}={value}"))).join(";")
}

/// The failure detector's timeouts. A server is dropped after `detect_after` if all the others
/// suspect it, and after three times that in any case.
pub(super) fn timeouts(detect_after: Duration) -> String {
    let (suspect, last) = (detect_after.as_secs_f64(), detect_after.as_secs_f64() * 3.0);
    format!(
        "evs.suspect_timeout=PT{suspect:.3}S;evs.inactive_timeout=PT{last:.3}S;\
         evs.install_timeout=PT{last:.3}S"
    )
}

/// The suspect timeout in the list that a server shows.
pub(super) fn detect_after(shown: &str) -> Option<Duration> {
    let (_, period) = pairs(shown).find(|(key, _)| *key == "evs.suspect_timeout")?;
    period.parse::<jiff::SignedDuration>().ok()?.try_into().ok()
}

/// A message about the first of the user's options that reads back as another value.
pub(super) fn mismatch(given: &str, shown: &str) -> Option<String> {
    pairs(given).find_map(|(key, value)| {
        let found = pairs(shown).find(|(name, _)| *name == key).map_or("", |(_, value)| value);
        (!values::same(found, value) && !found.eq_ignore_ascii_case(value))
            .then(|| variables::mismatch(key, value, found))
    })
}

#[cfg(test)]
mod tests {
    use quorate_api::Scalar;

    use super::*;

    #[test]
    fn a_user_may_set_sizes_but_not_membership_options() {
        assert_eq!(refuse("gcache.size = 1G; gcs.fc_limit=64;"), None);
        for list in [
            "pc.ignore_sb=true",
            "gcs.x=1;pc.weight=9",
            "evs.suspect_timeout=PT9S",
            "gcs.a=b\\",
            "gcs.a",
        ] {
            assert!(refuse(list).is_some(), "{list}");
        }
    }

    #[test]
    fn the_users_size_replaces_ours_and_the_time_outs_follow_the_spec() {
        let settings = [("wsrep-provider-options".into(), Scalar::Text("gcache.size=1G".into()))];
        let limit = Duration::from_millis(1500);
        let list = render(&settings.into(), "", limit);
        assert!(list.contains("gcache.size=1G") && !list.contains("128M"), "{list}");
        assert_eq!(detect_after(&list), Some(limit));
        assert_eq!(detect_after("a = b; evs.suspect_timeout = PT1M30S; "), Some(limit * 60));
    }
}
