//! Finds the Quorate engine that a KubeBlocks definition stands for.

use quorate_api::{EngineProfile, Invalid};
use quorate_engines::PROFILES;

use crate::foreign::{Field, Section};

/// A KubeBlocks add-on that one of Quorate's engines can replace.
pub struct Addon {
    /// The add-on's `clusterDef`, which is also its `componentDef` without the version.
    definition: &'static str,
    /// The add-on's values of `topology` that match the engine's default topology.
    topologies: &'static [&'static str],
    /// The file that holds the server's parameters.
    pub file: &'static str,
    /// The name of Quorate's engine.
    pub engine: &'static str,
}

pub const ADDONS: &[Addon] = &[
    Addon { definition: "mysql", topologies: &["semisync"], file: "my.cnf", engine: "mysql" },
    Addon { definition: "mariadb", topologies: &["galera"], file: "my.cnf", engine: "mariadb" },
    Addon {
        definition: "postgresql",
        topologies: &["replication"],
        file: "postgresql.conf",
        engine: "postgres",
    },
];

/// Words in the name of a definition, topology or component that mean software which Quorate does
/// not run, each with the reason.
const UNSUPPORTED: &[(&[&str], &str)] = &[
    (&["mgr"], "Quorate does not run group replication; its MySQL is semi-synchronous"),
    (&["orc", "orchestrator"], "Quorate does not work with Orchestrator; it fails over by itself"),
    (&["proxysql"], "Quorate does not run ProxySQL; clients use its -rw and -ro Services"),
];

/// The engine of a cluster, from its `spec` and its first component.
pub fn profile(
    spec: &Section<'_>,
    component: &Section<'_>,
) -> Result<&'static EngineProfile, Invalid> {
    let of_cluster = spec.get("clusterDef");
    let of_component = component.get("componentDef");
    let by_cluster = addon(&of_cluster)?;
    let by_component = addon(&of_component)?;
    let Some((addon, profile)) = by_component.or(by_cluster) else {
        return Err(of_component.refusal("is required when spec.clusterDef is not given"));
    };
    let topology = spec.get("topology");
    refuse_unsupported(&topology)?;
    if let Some(other) =
        topology.text()?.filter(|written| !addon.topologies.contains(&written.as_str()))
    {
        let known = addon.topologies.join(" or ");
        return Err(topology.refusal(format!("{other:?} is not converted; only {known} is")));
    }
    let source = if by_component.is_some() { of_component } else { of_cluster };
    source.becomes("spec.engine");
    Ok(profile)
}

fn addon(field: &Field<'_>) -> Result<Option<(&'static Addon, &'static EngineProfile)>, Invalid> {
    let Some(definition) = field.text()? else { return Ok(None) };
    refuse_unsupported(field)?;
    let (name, _) = split(&definition);
    let addon = ADDONS.iter().find(|addon| addon.definition == name);
    let found = addon.and_then(|addon| {
        Some((addon, *PROFILES.iter().find(|profile| profile.name == addon.engine)?))
    });
    found.map(Some).ok_or_else(|| {
        let known = ADDONS.iter().map(|addon| addon.definition).collect::<Vec<_>>().join(", ");
        field.refusal(format!("no engine stands in for {definition:?}; Quorate converts {known}"))
    })
}

/// Refuses a name that means software which Quorate does not run.
pub fn refuse_unsupported(field: &Field<'_>) -> Result<(), Invalid> {
    let name = field.text()?.unwrap_or_default();
    let has =
        |word: &&str| name.split(|letter: char| !letter.is_alphabetic()).any(|part| part == *word);
    let found = UNSUPPORTED.iter().find(|(words, _)| words.iter().any(has));
    found.map_or(Ok(()), |(_, why)| Err(field.refusal(*why)))
}

/// A component's version: its `serviceVersion`, or else the series in its definition's name.
pub fn version(component: &Section<'_>) -> Result<Option<String>, Invalid> {
    let definition = component.get("componentDef");
    let service = component.get("serviceVersion");
    let series = definition.text()?.and_then(|definition| split(&definition).1);
    let Some(version) = service.becomes("spec.version").text()? else {
        if series.is_some() {
            definition.becomes("spec.version");
        }
        return Ok(series);
    };
    match series.filter(|series| !format!("{version}.").starts_with(&format!("{series}."))) {
        Some(series) => Err(service.refusal(format!(
            "{version:?} is not of the series {series} that componentDef names; change one of them"
        ))),
        None => Ok(Some(release(version))),
    }
}

/// Converts a KubeBlocks version to the vendor's. KubeBlocks always writes three numbers, but
/// PostgreSQL's versions from 10 on have two.
pub fn release(version: String) -> String {
    let is_short = |short: &&str| {
        let series = short.split_once('.').map_or("", |(series, _)| series);
        PROFILES.iter().any(|profile| profile.series.contains(&series))
    };
    version.strip_suffix(".0").filter(is_short).map_or(version.clone(), str::to_owned)
}

/// The name and the series in `mysql-8.0-1.0.1`. A definition may be a pattern, like `^mysql-8\.0.*`.
fn split(definition: &str) -> (String, Option<String>) {
    let plain = definition.replace(['^', '$', '\\', '*'], "");
    let (name, rest) = plain.split_at(plain.find(char::is_numeric).unwrap_or(plain.len()));
    let series = rest.split('-').next().unwrap_or_default().trim_end_matches('.');
    (name.trim_end_matches(['-', '.']).into(), (!series.is_empty()).then(|| series.into()))
}
