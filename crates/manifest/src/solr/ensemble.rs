//! A cloud's `zookeeperRef` becomes `spec.solr.zookeeper`.

use quorate_api::{ClusterSpec, DeletionPolicy, Ensemble, Invalid, Quantity, Scalar, Storage};

use super::pods::{self, Pod};
use super::storage;
use crate::foreign::Section;
use crate::foreign::claim::PLAIN_CLAIMS;

const NO_ACL: &str =
    "members log in to the ensemble as the administrator, and ACLs name that login";
const NO_OPTIONS: &str = "the ensemble's Services take no options";
const NO_EXTRAS: &str = "add it to spec.solr.zookeeper.podTemplate";

const DROPPED: &[(&str, &str)] = &[
    ("adminServerService", NO_OPTIONS),
    ("clientService", NO_OPTIONS),
    ("config", "Quorate writes the ensemble's configuration itself"),
    ("containers", NO_EXTRAS),
    ("headlessService", NO_OPTIONS),
    ("image", "Quorate runs the stock zookeeper image; name a copy in spec.solr.zookeeper.image"),
    ("initContainers", NO_EXTRAS),
    ("labels", "give labels for pods in zookeeperPodPolicy"),
    ("probes", "Quorate probes its own agent"),
    ("volumeMounts", NO_EXTRAS),
    ("volumes", NO_EXTRAS),
];

/// Converts the ensemble, unless it is the default one. The storage in `ours` must be converted
/// first.
pub fn convert(
    reference: &Section<'_>,
    ours: &mut ClusterSpec,
) -> Result<Option<Ensemble>, Invalid> {
    let existing = reference.get("connectionInfo");
    let provided = reference.get("provided");
    let ensemble = if existing.is_given() {
        provided.drop_with_note("connectionInfo takes its place");
        let connection_string = Some(connection_string(&existing.section()?)?);
        Ensemble { connection_string, ..Ensemble::default() }
    } else {
        own(&provided.section()?, ours)?
    };
    Ok(Some(ensemble).filter(|ensemble| *ensemble != Ensemble::default()))
}

fn connection_string(info: &Section<'_>) -> Result<String, Invalid> {
    info.drop_with_note(&[("acl", NO_ACL), ("readOnlyAcl", NO_ACL)]);
    let internal = info.get("internalConnectionString");
    let external = info.get("externalConnectionString");
    let hosts = match (internal.text()?, external.text()?) {
        (None, Some(_)) => external,
        (Some(used), Some(other)) if used != other => {
            external.drop_with_note("members use the internal one");
            internal
        }
        _ => internal,
    };
    let written = hosts.becomes("spec.solr.zookeeper.connectionString").required()?;
    let (hosts, path) = written.split_at(written.find('/').unwrap_or(written.len()));
    // ZooKeeper's client assumes this port, but Quorate requires it to be written.
    let with_port = |host: &str| match host.trim() {
        host if host.contains(':') => host.to_owned(),
        host => format!("{host}:2181"),
    };
    let hosts = hosts.split(',').map(with_port).collect::<Vec<_>>().join(",");
    let root = info.get("chroot").text()?.unwrap_or_default();
    let steps = path.split('/').chain(root.split('/')).filter(|step| !step.is_empty());
    Ok(steps.fold(hosts, |joined, step| format!("{joined}/{step}")))
}

fn own(provided: &Section<'_>, ours: &mut ClusterSpec) -> Result<Ensemble, Invalid> {
    provided.drop_with_note(&[("acl", NO_ACL), ("readOnlyAcl", NO_ACL)]);
    provided.drop_with_note(DROPPED);
    if provided.get("chroot").text()?.is_some_and(|root| root != "/") {
        provided
            .get("chroot")
            .drop_with_note("the cluster has its ensemble to itself, and uses /solr");
    }
    let budget = provided.get("maxUnavailableReplicas");
    if budget.read::<u16>()?.is_some_and(|count| count != 1) {
        budget.drop_with_note("the ensemble's disruption budget keeps a majority");
    }
    let policy = provided.get("zookeeperPodPolicy").section()?;
    Ok(Ensemble {
        members: provided.get("replicas").becomes("spec.solr.zookeeper.members").read()?,
        storage: volume(provided, ours)?,
        resources: pods::resources(&policy, "spec.solr.zookeeper.resources")?,
        pod_template: Pod::of_zookeeper(&policy)?.template(),
        ..Ensemble::default()
    })
}

/// The ensemble's storage. If none is given, the Solr operator uses the kind of storage that Solr
/// has.
fn volume(provided: &Section<'_>, ours: &mut ClusterSpec) -> Result<Option<Storage>, Invalid> {
    let persistence = provided.get("persistence");
    let ephemeral = provided.get("ephemeral");
    let fields = persistence.section()?;
    fields.get("annotations").drop_with_note(PLAIN_CLAIMS);
    let mut volume = storage::volume(&fields.get("spec"), "spec.solr.zookeeper.storage")?;
    let reclaim = fields.get("reclaimPolicy");
    let is_ephemeral = !persistence.is_given() && (ephemeral.is_given() || ours.is_ephemeral());
    if persistence.is_given() {
        ephemeral.drop_with_note("persistence takes its place");
        volume.size = volume.size.or_else(|| Quantity::try_from(Scalar::Text("5Gi".into())).ok());
    } else if is_ephemeral {
        ephemeral.note("the ensemble gets volumes: without its data every collection is lost");
    }
    let usual = if is_ephemeral { DeletionPolicy::Delete } else { DeletionPolicy::Retain };
    let asked = reclaim.read()?.unwrap_or(usual);
    // One deletion policy covers Solr and its ensemble. Ephemeral Solr data has no policy, so the
    // ensemble's is used then.
    let policy = *ours.deletion_policy.get_or_insert(asked);
    if policy != asked {
        reclaim.note(format!("{asked:?} is not carried: the cluster's {policy:?} covers both"));
    }
    let inherited = ours.storage.as_ref().and_then(|storage| storage.class_name.as_ref());
    if let (None, Some(class)) = (&volume.class_name, inherited) {
        persistence.note(format!("names no class, so the ensemble gets Solr's, {class:?}"));
    }
    Ok(Some(volume).filter(|volume| *volume != Storage::default()))
}
