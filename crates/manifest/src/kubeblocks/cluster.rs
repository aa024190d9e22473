//! A `Cluster` becomes a `DatabaseCluster`.

use quorate_api::{
    ClusterSpec, DatabaseCluster, EngineProfile, Invalid, Metadata, Tls, secret_keys,
};

use super::metadata::KUBEBLOCKS;
use super::{Component, NO_EXPOSE, NO_RESTORE, NO_SHARDS, NO_TEMPLATES};
use super::{engine, pods, storage};
use crate::foreign::{Field, Section, pod};
use crate::metadata::Namespaces;

const OWN_ROLLOUT: &str = "Quorate changes one member at a time, and replaces its pod if need be";

const REFUSED: &[(&str, &str)] = &[
    ("instances", NO_TEMPLATES),
    ("ordinals", "Quorate numbers members from 0; name those to skip in offlineInstances"),
    ("serviceRefs", "Quorate connects a cluster to no outside service"),
    ("services", NO_EXPOSE),
];

const DROPPED: &[(&str, &str)] = &[
    ("enableInstanceAPI", "Quorate manages pods directly"),
    ("flatInstanceOrdinal", "members are always numbered in one sequence"),
    ("parallelPodManagementConcurrency", OWN_ROLLOUT),
    ("podUpdatePolicy", OWN_ROLLOUT),
    ("podUpgradePolicy", OWN_ROLLOUT),
];

pub fn convert(root: &Section<'_>, namespaces: Namespaces<'_>) -> Result<DatabaseCluster, Invalid> {
    let written_metadata = root.get("metadata").section()?;
    let spec = root.get("spec").section()?;
    let metadata = KUBEBLOCKS.metadata(
        &written_metadata,
        written_metadata.get("name").required()?,
        namespaces,
    )?;
    spec.get("shardings").forbid(NO_SHARDS)?;
    let (component, profile) = database(&spec)?;
    spec.forbid(&[("restore", NO_RESTORE), ("services", NO_EXPOSE)])?;
    refuse_backups(&spec.get("backup").section()?)?;
    component.forbid(REFUSED)?;
    component.drop_with_note(DROPPED);
    check_behaviour(&component)?;

    let named =
        Component { cluster: metadata.name.clone(), name: component.get("name").required()? };
    let resources = component.get("resources");
    resources
        .section()?
        .get("claims")
        .forbid("Quorate's resources are limits and requests only")?;
    let spec = ClusterSpec {
        version: engine::version(&component)?,
        // KubeBlocks defaults to one replica, unlike Quorate.
        members: component.get("replicas").becomes("spec.members").read()?.unwrap_or(1),
        removed_members: named
            .members(component.get("offlineInstances").becomes("spec.removedMembers"))?,
        storage: storage::volume(&component.get("volumeClaimTemplates"))?,
        resources: pod::resources(&resources.becomes("spec.resources").section()?)?,
        stopped: component.get("stop").is_on()?,
        deletion_policy: Some(storage::deletion_policy(&spec, &component)?),
        admin_secret_name: admin_secret(&component.get("systemAccounts"), &metadata, profile)?,
        tls: tls(&component)?,
        pod_template: pods::template(&spec, &component)?,
        ..ClusterSpec::of_engine(profile.name)
    };
    Ok(DatabaseCluster { metadata, spec, status: None, unreadable: None })
}

/// The cluster's only component, and its engine. An unsupported engine is checked first, because it
/// is the more useful error.
fn database<'a>(spec: &Section<'a>) -> Result<(Section<'a>, &'static EngineProfile), Invalid> {
    let components = spec.get("componentSpecs");
    for component in components.items()? {
        let component = component.section()?;
        engine::profile(spec, &component)?;
        engine::refuse_unsupported(&component.get("name"))?;
    }
    let only =
        components.only_item("a Quorate cluster is one component: the database")?.section()?;
    let profile = engine::profile(spec, &only)?;
    Ok((only, profile))
}

/// Refuses enabled backups, because a note is too easy to miss for someone who relies on them.
/// While backups are off, the rest of the section has no effect.
fn refuse_backups(backup: &Section<'_>) -> Result<(), Invalid> {
    for switch in ["enabled", "pitrEnabled", "incrementalBackupEnabled"] {
        backup
            .get(switch)
            .forbid("Quorate would take no backups, as it cannot read a BackupRepo; remove this, convert, and add spec.backup")?;
    }
    backup.ignore(&["method", "continuousMethod", "cronExpression", "incrementalCronExpression"]);
    backup.ignore(&["repoName", "retentionPeriod", "startingDeadlineMinutes"]);
    Ok(())
}

/// Checks the fields that are accepted, dropped or refused depending on their value.
fn check_behaviour(component: &Section<'_>) -> Result<(), Invalid> {
    let exporter = component.get("disableExporter");
    if exporter.read()? == Some(false) {
        exporter.note("not carried: Quorate runs no metrics exporter beside the server");
    }
    let strategy = component.get("instanceUpdateStrategy").section()?;
    strategy.get("rollingUpdate").drop_with_note(OWN_ROLLOUT);
    if strategy.get("type").text()?.is_some_and(|kind| kind != "RollingUpdate") {
        let problem = "Quorate rolls every change out by itself, so only RollingUpdate is honoured";
        return Err(strategy.get("type").refusal(problem));
    }
    for config in component.get("configs").items()? {
        let fields = config.section()?;
        for source in ["configMap", "variables"] {
            fields.get(source).forbid(
                "Quorate reads no configuration template; put the settings in spec.parameters of \
                 the DatabaseCluster",
            )?;
        }
        fields.ignore(&["name", "configHash", "externalManaged", "restart"]);
        fields.ignore(&["reconfigure", "reconfigureAction", "reconfigureArgs"]);
        config.drop_with_note("Quorate writes the server's configuration itself");
    }
    Ok(())
}

/// Converts the TLS settings. KubeBlocks offers TLS without requiring it, as Quorate does by
/// default.
fn tls(component: &Section<'_>) -> Result<Option<Tls>, Invalid> {
    let switch = component.get("tls");
    let issuer = component.get("issuer");
    if !switch.is_on()? {
        issuer.drop_with_note("it has no effect without tls");
        return Ok(None);
    }
    let issuer = issuer.section()?;
    let reference = issuer.get("secretRef");
    if issuer.get("name").text()?.as_deref() != Some("UserProvided") {
        reference.drop_with_note("it has no effect unless the issuer is UserProvided");
        switch.note("the certificate is from the cluster's own CA");
        return Ok(None);
    }
    let secret = reference.section()?;
    secret.drop_with_note(&[(
        "namespace",
        "Quorate reads the Secret in the cluster's own namespace",
    )]);
    for (field, ours) in
        [("ca", secret_keys::CA), ("cert", secret_keys::CERTIFICATE), ("key", secret_keys::KEY)]
    {
        let key = secret.get(field);
        if key.text()?.is_some_and(|written| written != ours) {
            return Err(key
                .refusal(format!("Quorate reads only the key {ours:?}; rename it in the Secret")));
        }
    }
    let name = secret.get("name").becomes("spec.tls.secretName").required()?;
    Ok(Some(Tls { secret_name: Some(name), required: false }))
}

/// The Secret with the administrator's password, if the user brings one.
fn admin_secret(
    accounts: &Field<'_>,
    metadata: &Metadata,
    profile: &EngineProfile,
) -> Result<Option<String>, Invalid> {
    accounts.becomes("spec.adminSecretName");
    let mut administrators = Vec::new();
    for account in accounts.items()? {
        let fields = account.section()?;
        fields.ignore(&["disabled", "passwordConfig", "secretRef", "secretRefRevision"]);
        if fields.get("name").required()? == profile.administrator {
            administrators.push(fields);
        } else if !fields.get("disabled").is_on()? {
            account
                .drop_with_note(&format!("Quorate makes only {} for you", profile.administrator));
        }
    }
    let account = match administrators.as_slice() {
        [] => return Ok(None),
        [only] => only,
        [_, duplicate, ..] => {
            return Err(duplicate.get("name").refusal("is given twice; keep one"));
        }
    };
    account.get("disabled").forbid("Quorate always makes the administrator")?;
    account.drop_with_note(&[
        ("passwordConfig", "Quorate generates passwords in its own way"),
        ("secretRefRevision", "the servers follow the Secret by themselves"),
    ]);
    let reference = account.get("secretRef");
    let secret = reference.section()?;
    if !reference.has_effect() {
        return Ok(None);
    }
    let namespace = secret.get("namespace");
    let key = secret.get("password");
    if namespace.text()?.is_some_and(|namespace| namespace != metadata.namespace) {
        let problem = "Quorate reads the Secret in the cluster's own namespace; name that one in \
                       both places, or remove this";
        return Err(namespace.refusal(problem));
    }
    if key.text()?.is_some_and(|key| key != secret_keys::PASSWORD) {
        return Err(key.refusal("Quorate reads only the key \"password\"; rename it in the Secret"));
    }
    secret.get("name").becomes("spec.adminSecretName").required().map(Some)
}
