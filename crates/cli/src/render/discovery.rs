//! The output of `doctor` and `provision` as text.

use std::collections::BTreeMap;

use quorate_discovery::{ProvisionRequest, Provisioned, Readiness, Report, Topic};

use super::{NOTHING, labelled, printable, table};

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

/// A table for each topic, then what could not be checked, and advice. `place` names what was
/// inspected.
pub fn findings(report: &Report, place: &str) -> String {
    fn section<T, const N: usize>(
        (report, place): (&Report, &str),
        (topic, title): (Topic, &str),
        header: [&str; N],
        all: &[T],
        row: impl Fn(&T) -> [String; N],
    ) -> String {
        let unchecked =
            Vec::from_iter(report.unchecked(topic).map(|unchecked| unchecked.resource.as_str()))
                .join(", ");
        let rows = || table(header, all.iter().map(|item| row(item).map(|cell| printable(&cell))));
        match (all.is_empty(), unchecked.is_empty()) {
            (true, true) if matches!(topic, Topic::StorageClasses | Topic::IngressClasses) => {
                format!("{title}: none.")
            }
            (true, true) => format!("{title}: none in {place}."),
            (true, false) => format!("{title}: could not check {unchecked}."),
            (false, true) => format!("{title}\n{}", rows()),
            (false, false) => {
                format!("{title}\n{}\nThere may be more: could not check {unchecked}.", rows())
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
        section(of, (Topic::Databases, "Databases"), header, &report.databases, |database| {
            let count = database.instances.to_string();
            let address = database.rw_service.as_deref().unwrap_or(NOTHING);
            [
                &database.namespace,
                &database.name,
                database.operator,
                &database.engine,
                &count,
                ready(database.ready),
                yes(database.ha),
                address,
                &database.reason,
            ]
            .map(Into::into)
        }),
        section(
            of,
            (Topic::StorageClasses, "Storage classes"),
            ["NAME", "DEFAULT", "HA", "PROVISIONER", "REASON"],
            &report.storage_classes,
            |class| {
                [&class.name, yes(class.default), yes(class.ha), &class.provisioner, &class.reason]
                    .map(Into::into)
            },
        ),
        section(
            of,
            (Topic::IngressClasses, "Ingress classes"),
            ["NAME", "DEFAULT", "CONTROLLER"],
            &report.ingress_classes,
            |class| [&class.name, yes(class.default), &class.controller].map(Into::into),
        ),
        section(
            of,
            (Topic::Gateways, "Gateways"),
            ["NAMESPACE", "NAME", "CLASS", "READY", "REASON"],
            &report.gateways,
            |gateway| {
                [
                    &gateway.namespace,
                    &gateway.name,
                    &gateway.class,
                    ready(gateway.ready),
                    &gateway.reason,
                ]
                .map(Into::into)
            },
        ),
        section(
            of,
            (Topic::Redis, "Redis"),
            ["NAMESPACE", "NAME", "RUN BY", "HA", "MODE", "ADDRESS", "REASON"],
            &report.redis,
            |redis| {
                [
                    &redis.namespace,
                    &redis.name,
                    redis.operator,
                    yes(redis.ha),
                    redis.mode,
                    redis.address.as_deref().unwrap_or(NOTHING),
                    redis.reason,
                ]
                .map(Into::into)
            },
        ),
    ];
    let mut unchecked =
        Vec::from_iter(report.errors.iter().map(|unchecked| unchecked.message.clone()));
    unchecked.dedup();
    for (title, lines) in [("Could not check", unchecked), ("Advice", report.advice())] {
        parts.extend((!lines.is_empty()).then(|| {
            lines.iter().fold(title.to_owned(), |all, line| format!("{all}\n- {}", printable(line)))
        }));
    }
    parts.join("\n\n")
}

/// Summarises what an application was given, without its password.
pub fn provisioned(
    Provisioned { cluster, pod, created, values }: &Provisioned,
    request: &ProvisionRequest,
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
                request.namespace,
                request.secret,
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
