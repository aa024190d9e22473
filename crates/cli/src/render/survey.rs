//! A survey, and what an application was given, as text.

use std::collections::BTreeMap;

use quorate_discovery::{Order, Provisioned, Readiness, Report, Topic};

use super::{NOTHING, labelled, table};

fn yes(holds: bool) -> &'static str {
    if holds { "yes" } else { "no" }
}

fn ready(readiness: Readiness) -> &'static str {
    match readiness {
        Readiness::Yes => "yes",
        Readiness::No => "no",
        Readiness::Unknown => "unknown",
    }
}

/// Text from a file must not steer the terminal.
fn plain(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// A table for each topic, then what could not be checked, and advice. `place` is what was surveyed.
pub fn survey(report: &Report, place: &str) -> String {
    fn section<T, const N: usize>(
        (report, place): (&Report, &str),
        (topic, title): (Topic, &str),
        header: [&str; N],
        all: &[T],
        row: impl Fn(&T) -> [String; N],
    ) -> String {
        let gaps = Vec::from_iter(report.gaps(topic).map(|gap| gap.resource.as_str())).join(", ");
        let rows = || table(header, all.iter().map(|it| row(it).map(|it| plain(&it))));
        match (all.is_empty(), gaps.is_empty()) {
            (true, true) if matches!(topic, Topic::StorageClasses | Topic::IngressClasses) => {
                format!("{title}: none.")
            }
            (true, true) => format!("{title}: none in {place}."),
            (true, false) => format!("{title}: could not check {gaps}."),
            (false, true) => format!("{title}\n{}", rows()),
            (false, false) => {
                format!("{title}\n{}\nThere may be more: could not check {gaps}.", rows())
            }
        }
    }
    let of = (report, place);
    let header = [
        "NAMESPACE",
        "NAME",
        "OPERATOR",
        "ENGINE",
        "INSTANCES",
        "READY",
        "HA",
        "READ-WRITE",
        "REASON",
    ];
    let mut parts = vec![
        section(of, (Topic::Databases, "Databases"), header, &report.databases, |it| {
            let (count, address) =
                (it.instances.to_string(), it.rw_service.as_deref().unwrap_or(NOTHING));
            [
                &it.namespace,
                &it.name,
                it.operator,
                &it.engine,
                &count,
                ready(it.ready),
                yes(it.ha),
                address,
                &it.reason,
            ]
            .map(Into::into)
        }),
        section(
            of,
            (Topic::StorageClasses, "Storage classes"),
            ["NAME", "DEFAULT", "HA", "PROVISIONER", "REASON"],
            &report.storage_classes,
            |it| {
                [&it.name, yes(it.default), yes(it.ha), &it.provisioner, &it.reason].map(Into::into)
            },
        ),
        section(
            of,
            (Topic::IngressClasses, "Ingress classes"),
            ["NAME", "DEFAULT", "CONTROLLER"],
            &report.ingress_classes,
            |it| [&it.name, yes(it.default), &it.controller].map(Into::into),
        ),
        section(
            of,
            (Topic::Gateways, "Gateways"),
            ["NAMESPACE", "NAME", "CLASS", "READY", "REASON"],
            &report.gateways,
            |it| [&it.namespace, &it.name, &it.class, ready(it.ready), &it.reason].map(Into::into),
        ),
        section(
            of,
            (Topic::Redis, "Redis"),
            ["NAMESPACE", "NAME", "RUN BY", "HA", "MODE", "ADDRESS", "REASON"],
            &report.redis,
            |it| {
                [
                    &it.namespace,
                    &it.name,
                    it.operator,
                    yes(it.ha),
                    it.mode,
                    it.address.as_deref().unwrap_or(NOTHING),
                    it.reason,
                ]
                .map(Into::into)
            },
        ),
    ];
    let mut gaps = Vec::from_iter(report.errors.iter().map(|gap| gap.message.clone()));
    gaps.dedup();
    for (title, lines) in [("Could not check", gaps), ("Advice", report.advice())] {
        parts.extend((!lines.is_empty()).then(|| {
            lines.iter().fold(title.to_owned(), |all, it| format!("{all}\n- {}", plain(it)))
        }));
    }
    parts.join("\n\n")
}

/// It has no password.
pub fn provisioned(
    Provisioned { cluster, pod, created, values }: &Provisioned,
    order: &Order,
) -> String {
    let value = |key: &str| values.get(key).cloned().unwrap_or_default();
    let state = if *created { "was made" } else { "is kept" };
    let facts = [
        (
            "Database",
            format!("{} {state}, and {} has logged in to it", value("database"), value("user")),
        ),
        ("Cluster", format!("{cluster}, through pod {pod}")),
        ("Address", format!("{}:{}", value("host"), value("port"))),
        (
            "Secret",
            format!(
                "{}/{}: {}",
                order.namespace,
                order.secret,
                Vec::from_iter(values.keys().cloned()).join(", ")
            ),
        ),
    ];
    labelled(&facts)
}

/// Assignments for a POSIX shell.
pub fn environment(values: &BTreeMap<String, String>) -> String {
    const NAMES: [(&str, &str); 9] = [
        ("host", "DB_HOST"),
        ("port", "DB_PORT"),
        ("database", "DB_NAME"),
        ("user", "DB_USER"),
        ("password", "DB_PASSWORD"),
        ("url", "DATABASE_URL"),
        ("redisAddress", "REDIS_ADDRESS"),
        ("redisMode", "REDIS_MODE"),
        ("ingressClass", "INGRESS_CLASS"),
    ];
    let line = |(key, name)| Some(format!("{name}={}", shlex::try_quote(values.get(key)?).ok()?));
    Vec::from_iter(NAMES.into_iter().filter_map(line)).join("\n")
}
