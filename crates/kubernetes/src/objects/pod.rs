//! A member's pod: the vendor's image, with the agent copied in as its first process.

use std::path::Path;

use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use quorate_api::{Address, DatabaseCluster, EngineProfile, Kind, Ordinal};
use quorate_protocol::{Launch, Relay};
use quorate_telemetry::logs;
use serde_json::{Value, json};

use super::{digest, owned_metadata, selector};
use crate::client::{ApiError, from_json};
use crate::names;

const PROGRAMS: &str = "/quorate/bin";
const TRANSIENT: &str = "/tmp";
const SECRETS: &str = "/quorate/secrets";
const DATA: &str = "/quorate/data";
const POD_IP: &str = "QUORATE_POD_IP";

/// Time for a primary to hand over, and then for its server to stop cleanly.
const GRACE_SECONDS: u32 = 60;

fn image(cluster: &DatabaseCluster, profile: &EngineProfile) -> String {
    let requested = cluster.spec.image.clone().filter(|image| !image.is_empty());
    requested.unwrap_or_else(|| format!("{}:{}", profile.image, cluster.version(profile)))
}

/// A digest of the parts of the spec that a pod is made from. It covers nothing else, so upgrading
/// the operator makes no pod outdated.
pub(crate) fn pod_digest(cluster: &DatabaseCluster, profile: &EngineProfile) -> String {
    let spec = &cluster.spec;
    digest(&json!([image(cluster, profile), spec.resources, spec.pod_template]))
}

pub(crate) fn pod(
    cluster: &DatabaseCluster,
    profile: &EngineProfile,
    member: Ordinal,
    agent_image: &str,
) -> Result<Pod, ApiError> {
    let mut pod: PodTemplateSpec =
        from_json(json!({"spec": defaults(cluster, profile, agent_image)}))?;
    pod.merge_from(template(cluster)?);
    // The identity is merged last, so that no template can override it.
    pod.merge_from(from_json(identity(cluster, profile, member))?);
    if let Some(relay) = relay(cluster, profile) {
        pod.merge_from(from_json(relay_settings(cluster, member, &relay))?);
    }
    let mut metadata = pod.metadata.unwrap_or_default();
    metadata.labels.get_or_insert_default().remove(names::SUCCESSOR_LABEL);
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.insert(names::AGENT_ANNOTATION.to_owned(), agent_image.to_owned());
    Ok(Pod { metadata, spec: pod.spec, status: None })
}

/// Parses the user's template. Parsing drops unknown fields in silence, so this also checks for
/// those.
fn template(cluster: &DatabaseCluster) -> Result<PodTemplateSpec, ApiError> {
    let Some(written) = &cluster.spec.pod_template else { return Ok(PodTemplateSpec::default()) };
    let written = json!(written);
    let refuse = |field: String, problem: String| {
        ApiError::Refused(format!("spec.podTemplate{field}: {problem}."))
    };
    let template: PodTemplateSpec = serde_path_to_error::deserialize(&written)
        .map_err(|error| refuse(format!(".{}", error.path()), error.into_inner().to_string()))?;
    let containers = template.spec.iter().flat_map(|spec| &spec.containers);
    let mut mounts = containers
        .filter(|container| container.name == names::CONTAINER)
        .flat_map(|container| container.volume_mounts.iter().flatten());
    let is_ours = |path: &Path| [PROGRAMS, SECRETS, DATA].iter().any(|ours| path.starts_with(ours));
    if let Some(mount) = mounts.find(|mount| is_ours(Path::new(&mount.mount_path))) {
        let problem = format!("{} is the member's own; mount it elsewhere", mount.mount_path);
        return Err(refuse(".spec.containers".to_owned(), problem));
    }
    match dropped_field(&written, &json!(template)) {
        Some(field) => {
            Err(refuse(field, "a pod has no such field; correct or remove it".to_owned()))
        }
        None => Ok(template),
    }
}

/// The path of a field that is in `written` and not in `read`.
fn dropped_field(written: &Value, read: &Value) -> Option<String> {
    match written {
        Value::Object(fields) => {
            fields.iter().filter(|(_, value)| !value.is_null()).find_map(|(name, value)| {
                let below = read
                    .get(name)
                    .map_or(Some(String::new()), |read| dropped_field(value, read))?;
                Some(format!(".{name}{below}"))
            })
        }
        Value::Array(items) => (items.iter().enumerate()).find_map(|(index, item)| {
            Some(format!("[{index}]{}", dropped_field(item, &read[index])?))
        }),
        _ => None,
    }
}

fn defaults(cluster: &DatabaseCluster, profile: &EngineProfile, agent_image: &str) -> Value {
    let restricted = json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": true,
    });
    let probe = |path: &str, period: u32, failures: u32| {
        json!({
            "httpGet": {"path": path, "port": "probes"},
            "periodSeconds": period, "timeoutSeconds": 3, "failureThreshold": failures,
        })
    };
    let peers = json!({"matchLabels": selector(cluster)});
    json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        // The agent replaces the image's entrypoint, which would otherwise switch from root to this
        // user.
        "securityContext": {
            "runAsNonRoot": true, "runAsUser": profile.uid, "runAsGroup": profile.uid,
            "fsGroup": profile.uid, "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{
            "weight": 100,
            "podAffinityTerm": {"topologyKey": "kubernetes.io/hostname", "labelSelector": peers},
        }]}},
        "topologySpreadConstraints": [{
            "topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": peers,
        }],
        "initContainers": [{
            "name": "agent",
            "image": agent_image,
            "imagePullPolicy": "IfNotPresent",
            "command": [names::AGENT_PROGRAM, "install", PROGRAMS],
            // The server's resources, so that the pod's QoS class and its use of a quota do not
            // change.
            "resources": cluster.spec.resources,
            "securityContext": restricted,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "programs", "mountPath": PROGRAMS}],
        }],
        "containers": [{
            "name": names::CONTAINER,
            "image": image(cluster, profile),
            "ports": [
                {"name": profile.name, "containerPort": profile.port},
                {"name": "agent", "containerPort": names::AGENT_PORT},
                {"name": "probes", "containerPort": names::PROBE_PORT},
            ],
            "env": super::log_format(logs::are_json()),
            "readinessProbe": probe("/readyz", 1, 2),
            // This probes only the agent, because a server may be in crash recovery for hours.
            "livenessProbe": probe("/livez", 10, 6),
            "resources": cluster.spec.resources,
            "securityContext": restricted,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                {"name": "programs", "mountPath": PROGRAMS, "readOnly": true},
                {"name": "secrets", "mountPath": SECRETS, "readOnly": true},
                {"name": "data", "mountPath": DATA},
                {"name": "tmp", "mountPath": TRANSIENT},
            ],
        }],
        "volumes": [{"name": "programs", "emptyDir": {}}, {"name": "tmp", "emptyDir": {}}],
    })
}

/// The TLS relay for a server that would otherwise reach the other members unencrypted.
fn relay(cluster: &DatabaseCluster, profile: &EngineProfile) -> Option<Relay> {
    let is_needed = matches!(profile.kind, Kind::Shards { .. }) && !cluster.spec.requires_tls();
    // A pod's host aliases cannot change, so it gets those of every member that may yet be added.
    let removed = u16::try_from(cluster.spec.removed_members.len()).unwrap_or(u16::MAX);
    is_needed.then(|| Relay {
        members: profile.max_members.saturating_add(removed),
        // The servers use the longer form of each name, which is the one that the aliases replace.
        domain: format!("{}.{}", names::members_service(cluster), cluster.metadata.namespace),
        port: names::RELAY_PORT,
    })
}

/// The host aliases, variable and port that a pod needs for its relay.
fn relay_settings(cluster: &DatabaseCluster, own: Ordinal, relay: &Relay) -> Value {
    let alias = |member: Ordinal| {
        let name = member.name(&cluster.metadata.name);
        let host = format!("{name}.{}.svc", relay.domain);
        json!({"ip": Relay::entrance(member), "hostnames": [host]})
    };
    let others = (0..relay.members).map(Ordinal).filter(|member| *member != own);
    json!({"spec": {
        "hostAliases": Vec::from_iter(others.map(alias)),
        "containers": [{
            "name": names::CONTAINER,
            "env": [{"name": POD_IP, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
            "ports": [{"name": "relay", "containerPort": relay.port}],
        }],
    }})
}

/// The parts of a pod that make it this member: its name, labels, command, data and Secret.
fn identity(cluster: &DatabaseCluster, profile: &EngineProfile, member: Ordinal) -> Value {
    let name = member.name(&cluster.metadata.name);
    let all_interfaces = |port| Address { host: "0.0.0.0".to_owned(), port };
    let relay = relay(cluster, profile);
    // A relay needs the server's port on the loopback addresses. The kubelet fills the variable in.
    let pod_address = Address { host: format!("$({POD_IP})"), port: profile.port };
    let launch = Launch {
        cluster: cluster.metadata.name.clone(),
        member,
        engine: profile.name.to_owned(),
        version: cluster.version(profile).to_owned(),
        memory_bytes: cluster.spec.memory_bytes(),
        // A folder below the mount point, whose own mode and contents belong to the storage
        // provider.
        volume: format!("{DATA}/volume").into(),
        secrets: SECRETS.into(),
        programs: None,
        agent: all_interfaces(names::AGENT_PORT),
        server: if relay.is_some() { pod_address } else { all_interfaces(profile.port) },
        probes: Some(all_interfaces(names::PROBE_PORT)),
        hands_over: true,
        transient: Some(TRANSIENT.into()),
        relay,
    };
    let data = if cluster.spec.is_ephemeral() {
        json!({"name": "data", "emptyDir": {}})
    } else {
        json!({"name": "data", "persistentVolumeClaim": {"claimName": names::claim(cluster, member)}})
    };
    let mut metadata = owned_metadata(cluster, &name);
    metadata["labels"][names::MEMBER_LABEL] = name.as_str().into();
    metadata["labels"][names::ROLE_LABEL] = names::NO_ROLE.into();
    metadata["annotations"] = json!({
        names::DIGEST_ANNOTATION: pod_digest(cluster, profile),
        "kubectl.kubernetes.io/default-container": names::CONTAINER,
    });
    json!({
        "metadata": metadata,
        "spec": {
            "hostname": name,
            "subdomain": names::members_service(cluster),
            "restartPolicy": "Always",
            "containers": [{
                "name": names::CONTAINER,
                "command": [format!("{PROGRAMS}/quorate-agent")],
                "args": ["run", json!(launch).to_string()],
            }],
            "volumes": [
                data,
                {"name": "secrets", "secret": {"secretName": cluster.agent_secret().name, "defaultMode": 0o440}},
            ],
        },
    })
}
