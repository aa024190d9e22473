//! Converts the pod options of a SolrCloud and of its ensemble.

use quorate_api::{Invalid, Metadata, Resources};
use serde_json::{Map, Value, json};

use super::OPERATOR;
use crate::foreign::{Field, Section, pod};

const CONTAINER: &str = "database";
const OUR_CONTAINERS: [&str; 2] = [CONTAINER, "agent"];
const OUR_VOLUMES: [&str; 4] = ["data", "programs", "secrets", "tmp"];
const REPOSITORY_VOLUME: &str = "backup-repository-";

/// The labels that the Solr and ZooKeeper operators put on pods, as they are in JSON.
const THEIR_LABELS: [&str; 4] = ["solr-cloud", "\"technology\"", "-zookeeper\"", "ZookeeperMember"];
/// The prefixes of the variables by which the vendors' start scripts configure a server.
const SCRIPT_VARIABLES: [&str; 5] = ["SOLR_", "ZK_", "ZOO_", "LOG4J_", "SERVER_JVMFLAGS"];

const OWN_PROBES: &str = "Quorate probes its own agent";
const NO_SETUP: &str = "Quorate runs no such container";
const DROPPED: &[(&str, &str)] = &[
    ("defaultInitContainerResources", NO_SETUP),
    ("defaultInitContainerSecurityContext", NO_SETUP),
    ("lifecycle", "the member's agent starts and stops the server"),
    ("livenessProbe", OWN_PROBES),
    ("readinessProbe", OWN_PROBES),
    ("startupProbe", OWN_PROBES),
];

/// Converts the `resources` among these options to the field `ours`.
pub fn resources(options: &Section<'_>, ours: &str) -> Result<Option<Resources>, Invalid> {
    let resources = options.get("resources").becomes(ours).section()?;
    resources.get("claims").forbid("Quorate's resources are limits and requests only")?;
    pod::resources(&resources)
}

/// A `podTemplate` that is being built.
#[derive(Default)]
pub struct Pod {
    metadata: Map<String, Value>,
    spec: Map<String, Value>,
    server: Map<String, Value>,
}

impl Pod {
    /// Converts `podOptions` and `solrImage`. `allowed` lists the start script's variables that a
    /// pod may set, with their values from the spec. `envVars` may set those whose value is empty.
    pub fn of_solr(
        options: &Section<'_>,
        image: &Section<'_>,
        allowed: &[(&str, String)],
    ) -> Result<Self, Invalid> {
        options.drop_with_note(DROPPED);
        let mut built = Self::of(options, "podSecurityContext")?;
        built.add_variables(&options.get("envVars"), allowed)?;
        built.carry("priorityClassName", &options.get("priorityClassName"))?;
        for key in ["enableServiceLinks", "shareProcessNamespace"] {
            if options.get(key).is_on()? {
                built.spec.insert(key.into(), true.into());
            }
        }
        let context = pod::value("securityContext", &options.get("containerSecurityContext"))?;
        built.server.extend(context.map(|context| ("securityContext".into(), context)));
        let policy = image.get("pullPolicy").text()?;
        built.server.extend(policy.map(|policy| ("imagePullPolicy".into(), policy.into())));
        if let Some(name) = image.get("imagePullSecret").text()? {
            append(&mut built.spec, "imagePullSecrets", json!({"name": name}));
        }
        let volumes = options.get("volumes").items()?;
        let volumes = volumes.iter().map(|volume| built.add_volume(&volume.section()?));
        let volumes = volumes.collect::<Result<Vec<_>, _>>()?;
        built.add_containers("initContainers", &options.get("initContainers"), &volumes)?;
        built.add_containers("containers", &options.get("sidecarContainers"), &volumes)?;
        Ok(built)
    }

    /// Converts `zookeeperPodPolicy`.
    pub fn of_zookeeper(policy: &Section<'_>) -> Result<Self, Invalid> {
        let mut built = Self::of(policy, "securityContext")?;
        built.add_variables(&policy.get("env"), &[])?;
        Ok(built)
    }

    /// Converts the options that Solr's and ZooKeeper's pods share. `context` is the name of the
    /// field with the security context, in which they differ.
    fn of(options: &Section<'_>, context: &'static str) -> Result<Self, Invalid> {
        let mut built = Self::default();
        for key in ["labels", "annotations"] {
            let own = OPERATOR.without_operator_keys(&options.get(key))?;
            built.metadata.extend((!own.is_empty()).then(|| (key.into(), json!(own))));
        }
        let placement = ["affinity", "nodeSelector", "tolerations", "topologySpreadConstraints"];
        for key in placement.into_iter().chain(["imagePullSecrets", "serviceAccountName"]) {
            built.carry(key, &options.get(key))?;
        }
        built.carry("securityContext", &options.get(context))?;
        const GRACE: &str = "terminationGracePeriodSeconds";
        built.spec.extend(
            options.get(GRACE).read::<u32>()?.map(|seconds| (GRACE.into(), seconds.into())),
        );
        Ok(built)
    }

    fn add_variables(
        &mut self,
        list: &Field<'_>,
        allowed: &[(&str, String)],
    ) -> Result<(), Invalid> {
        for (name, value) in allowed.iter().filter(|(_, value)| !value.is_empty()) {
            append(&mut self.server, "env", json!({"name": name, "value": value}));
        }
        for variable in list.items()? {
            let name = variable.peek("name")?.required()?;
            let why = match allowed.iter().find(|(allowed, _)| *allowed == name) {
                Some((_, value)) => (!value.is_empty()).then_some("a field of the spec sets it"),
                None => (SCRIPT_VARIABLES.iter().any(|start| name.starts_with(start)))
                    .then_some("Quorate configures the server"),
            };
            match why {
                Some(why) => {
                    variable.note(format!("{} is not carried: {why}", name.escape_debug()))
                }
                None => append(&mut self.server, "env", variable.verbatim()?.into()),
            }
        }
        Ok(())
    }

    fn carry(&mut self, key: &str, field: &Field<'_>) -> Result<(), Invalid> {
        let Some(value) = pod::value(key, field)? else { return Ok(()) };
        if pod::selects_by(&value, &THEIR_LABELS) {
            field.note(format!(
                "carried, but members lack the Solr operator's labels; select them by {}",
                Metadata::CLUSTER_LABEL
            ));
        }
        self.spec.insert(key.into(), value);
        Ok(())
    }

    /// Adds a volume, and returns its name.
    fn add_volume(&mut self, volume: &Section<'_>) -> Result<String, Invalid> {
        let name = volume.get("name").required()?;
        if OUR_VOLUMES.contains(&name.as_str()) || name.starts_with(REPOSITORY_VOLUME) {
            return Err(volume.get("name").refusal("is one of a member's own volumes; rename it"));
        }
        append(&mut self.spec, "volumes", named(&volume.get("source"), &name)?);
        let mount = volume.get("defaultContainerMount");
        if mount.is_given() {
            let path = mount.peek("mountPath")?;
            if path.required()?.starts_with("/var/solr") {
                path.note("carried, but the server keeps nothing in /var/solr here");
            }
            append(&mut self.server, "volumeMounts", named(&mount, &name)?);
        }
        Ok(name)
    }

    fn add_containers(
        &mut self,
        key: &str,
        containers: &Field<'_>,
        volumes: &[String],
    ) -> Result<(), Invalid> {
        for container in containers.items()? {
            // A template's container would be merged into Quorate's container of the same name.
            let name = container.peek("name")?;
            if OUR_CONTAINERS.contains(&name.required()?.as_str()) {
                return Err(name.refusal("is one of a member's own containers; rename it"));
            }
            for mount in container.peek("volumeMounts")?.items()? {
                let volume = mount.peek("name")?;
                if !volumes.contains(&volume.required()?) {
                    let problem = "is not in podOptions.volumes, and a member has none of the Solr \
                                   operator's own; remove the mount";
                    return Err(volume.refusal(problem));
                }
            }
            container
                .note("carried, but runs as Solr's user unless its securityContext has another");
            append(&mut self.spec, key, container.verbatim()?.into());
        }
        Ok(())
    }

    /// Mounts a folder of a backup repository's volume in the server's container.
    pub fn mount_repository(
        &mut self,
        index: usize,
        source: &Field<'_>,
        folder: &str,
        path: &str,
    ) -> Result<(), Invalid> {
        // The volume is named by index, because a repository's name may have characters that a
        // volume's may not.
        let name = format!("{REPOSITORY_VOLUME}{index}");
        append(&mut self.spec, "volumes", named(source, &name)?);
        let mount = json!({"name": name, "mountPath": path, "subPath": folder});
        append(&mut self.server, "volumeMounts", mount);
        Ok(())
    }

    /// The finished `podTemplate`, unless it is empty.
    pub fn template(mut self) -> Option<Map<String, Value>> {
        if !self.server.is_empty() {
            self.server.insert("name".into(), CONTAINER.into());
            append(&mut self.spec, "containers", self.server.into());
        }
        pod::template(self.metadata, self.spec)
    }
}

fn append(object: &mut Map<String, Value>, key: &str, item: Value) {
    if let Value::Array(items) = object.entry(key).or_insert_with(|| json!([])) {
        items.push(item);
    }
}

/// A required mapping, with the key `name` added.
fn named(mapping: &Field<'_>, name: &str) -> Result<Value, Invalid> {
    mapping.entries()?;
    let mut value = mapping.verbatim()?.ok_or_else(|| mapping.missing())?;
    value["name"] = name.into();
    Ok(value)
}
