//! Converts what an `OpsRequest` asks of one component to the action of a `DatabaseOperation`.
//!
//! An operation is validated again as an edit of its cluster. So each user's field is mapped both
//! to a field of the operation and to the field of the cluster that it changes.

use quorate_api::{
    Empty, ExpandVolume, Invalid, OfMember, OperationSpec, Scale, Switchover, Upgrade,
};

use super::{Component, NO_BACKUPS, NO_SHARDS, NO_TEMPLATES, engine, storage};
use crate::foreign::{Field, Section, pod};

/// One component's entry in a request.
pub struct Entry<'a> {
    pub place: Field<'a>,
    pub fields: Section<'a>,
    pub component: Component,
}

pub fn restart(_: &Entry<'_>, spec: &mut OperationSpec) -> Result<(), Invalid> {
    spec.restart = Some(Empty {});
    Ok(())
}

pub fn start(_: &Entry<'_>, spec: &mut OperationSpec) -> Result<(), Invalid> {
    spec.start = Some(Empty {});
    Ok(())
}

pub fn stop(_: &Entry<'_>, spec: &mut OperationSpec) -> Result<(), Invalid> {
    spec.stop = Some(Empty {});
    Ok(())
}

pub fn switchover(entry: &Entry<'_>, spec: &mut OperationSpec) -> Result<(), Invalid> {
    let from = entry.fields.get("instanceName");
    let candidate = entry.fields.get("candidateName");
    if from.text()?.is_some() {
        entry.component.member(&from)?;
        from.drop_with_note("the role moves from whichever member is the primary");
    }
    let named = candidate.becomes("spec.switchover.to").text()?;
    let to = named.map(|_| entry.component.member(&candidate)).transpose()?;
    spec.switchover = Some(Switchover { to });
    Ok(())
}

pub fn scale(entry: &Entry<'_>, spec: &mut OperationSpec) -> Result<(), Invalid> {
    let Entry { place, fields, component } = entry;
    place.becomes("spec.scale").becomes("spec.members");
    fields.get("shards").forbid(NO_SHARDS)?;
    let scale_out = fields.get("scaleOut").section()?;
    let scale_in = fields.get("scaleIn").section()?;
    scale_out.forbid(&[
        ("instances", NO_TEMPLATES),
        ("newInstances", NO_TEMPLATES),
        ("fromBackup", NO_BACKUPS),
        (
            "offlineInstancesToOnline",
            "no operation brings a removed member back by name; use replicaChanges",
        ),
    ])?;
    scale_in.get("instances").forbid(NO_TEMPLATES)?;
    let leaving = scale_in.get("onlineInstancesToOffline");
    let remove =
        component.members(leaving.becomes("spec.scale.remove").becomes("spec.removedMembers"))?;
    let count = |section: &Section<'_>| section.get("replicaChanges").read::<u16>();
    let named_count = remove.len() as i64;
    let removed_count = count(&scale_in)?.map_or(named_count, i64::from);
    if removed_count < named_count {
        let problem = format!("is less than the {named_count} named in onlineInstancesToOffline");
        return Err(scale_in.get("replicaChanges").refusal(problem));
    }
    let change = count(&scale_out)?.map_or(0, i64::from) - removed_count;
    if change == 0 && remove.is_empty() {
        return Err(place.refusal("changes nothing; give scaleOut or scaleIn a replicaChanges"));
    }
    let by = i16::try_from(change).map_err(|_| place.refusal("no cluster has so many members"))?;
    spec.scale = Some(Scale { members: None, by: (change != -named_count).then_some(by), remove });
    Ok(())
}

pub fn set_resources(entry: &Entry<'_>, spec: &mut OperationSpec) -> Result<(), Invalid> {
    entry.place.becomes("spec.setResources").becomes("spec.resources");
    entry.fields.get("instances").forbid(NO_TEMPLATES)?;
    let nothing = || entry.place.refusal("changes nothing; give limits or requests");
    spec.set_resources = Some(pod::resources(&entry.fields)?.ok_or_else(nothing)?);
    Ok(())
}

pub fn expand_volume(entry: &Entry<'_>, spec: &mut OperationSpec) -> Result<(), Invalid> {
    entry.fields.get("instances").forbid(NO_TEMPLATES)?;
    let storage = storage::data_volume(&entry.fields.get("volumeClaimTemplates"))?.get("storage");
    storage.becomes("spec.expandVolume.size").becomes("spec.storage.size");
    spec.expand_volume =
        Some(ExpandVolume { size: storage.read()?.ok_or_else(|| storage.missing())? });
    Ok(())
}

pub fn upgrade(entry: &Entry<'_>, spec: &mut OperationSpec) -> Result<(), Invalid> {
    let definition = entry.fields.get("componentDefinitionName");
    engine::refuse_unsupported(&definition)?;
    definition.drop_with_note("Quorate has no definitions; only the version changes");
    let version = entry.fields.get("serviceVersion");
    version.becomes("spec.upgrade.version").becomes("spec.upgrade.image").becomes("spec.version");
    spec.upgrade = Some(Upgrade { version: engine::release(version.required()?), image: None });
    Ok(())
}

pub fn rebuild(entry: &Entry<'_>, spec: &mut OperationSpec) -> Result<(), Invalid> {
    let Entry { fields, component, .. } = entry;
    let from_backup = format!("{NO_BACKUPS}; remove this to copy from a running member");
    for key in ["backupName", "sourceBackupTargetName", "restoreEnv"] {
        fields.get(key).forbid(&from_backup)?;
    }
    let why = "an operation rebuilds one member; give each its own request";
    let instance = fields.get("instances").only_item(why)?.section()?;
    let node = instance.get("targetNodeName");
    node.forbid("a member is rebuilt on its own volume, and no node can be chosen; remove this")?;
    if !fields.get("inPlace").is_on()? {
        let text = "is taken as true: no new member is added first, and this one keeps its name";
        fields.get("inPlace").note(text);
    }
    let member = component.member(instance.get("name").becomes("spec.rebuild.member"))?;
    spec.rebuild = Some(OfMember { member });
    Ok(())
}
