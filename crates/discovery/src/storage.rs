//! Grades storage classes by their provisioner and parameters, and never by their names.

use std::cmp::Reverse;

use serde::Serialize;

use crate::object::Object;
use crate::{Inventory, Kind};

const CLASS: Kind = Kind::new("storage.k8s.io", "StorageClass", "storageclasses").global();
const BLOCK_POOL: Kind = Kind::new("ceph.rook.io", "CephBlockPool", "cephblockpools");
const FILESYSTEM: Kind = Kind::new("ceph.rook.io", "CephFilesystem", "cephfilesystems");
pub(crate) const KINDS: [Kind; 3] = [CLASS, BLOCK_POOL, FILESYSTEM];

const REPLICATED: &str = "replicated";
const SINGLE: &str = "single-copy";
const ZONAL: &str = "zonal";
const LOCAL: &str = "local";
const UNKNOWN: &str = "unknown";
const BUCKETS: &str = "buckets";

const LOCAL_PROVISIONERS: &str = "rancher.io/local-path kubernetes.io/no-provisioner kubernetes.io/host-path \
    topolvm.io topolvm.cybozu.com openebs.io/local local.csi.openebs.io zfs.csi.openebs.io \
    k8s.io/minikube-hostpath microk8s.io/hostpath hostpath.csi.k8s.io";

/// A storage class.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StorageClass {
    /// The class's name.
    pub name: String,
    /// Whether the class is marked as the default.
    pub default: bool,
    /// Whether the class's settings keep data on several nodes or, in a cloud, in several zones.
    pub ha: bool,
    /// `replicated`, `single-copy`, `zonal`, `local`, `unknown`, or `buckets` if it makes no volumes.
    pub grade: &'static str,
    /// An explanation of `grade`.
    pub reason: String,
    /// The provisioner of the class's volumes.
    pub provisioner: String,
    #[serde(skip)]
    created: String,
}

impl StorageClass {
    pub(crate) fn makes_volumes(&self) -> bool {
        self.grade != BUCKETS
    }
}

type Grade = (&'static str, String);

/// The value of one of these parameters. Keys match in any case, as some provisioners allow, and a
/// file that was never applied may have a bare number as the value.
fn parameter(class: Object, keys: &[&str]) -> Option<String> {
    let all = class.at("parameters").0.as_object()?;
    let (_, value) =
        all.iter().find(|(key, _)| keys.iter().any(|wanted| wanted.eq_ignore_ascii_case(key)))?;
    Some(value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned()))
}

/// Grades a class by the parameter that counts its copies, or else by the provisioner's default.
fn copies(class: Object, keys: &[&str], usual: u64) -> Grade {
    let (key, written) =
        keys.iter().find_map(|key| Some((*key, parameter(class, &[key])?))).unzip();
    let source = key.map_or_else(|| format!("the default {}", keys[0]), str::to_owned);
    match written.map_or(Ok(usual), |count| count.parse()) {
        Ok(count @ 2..) => (REPLICATED, format!("{count} copies, by {source}")),
        Ok(1) => (SINGLE, format!("one copy, by {source}")),
        _ => (UNKNOWN, format!("{source} is not a number of copies")),
    }
}

fn longhorn(class: Object) -> Grade {
    let is = |key, value| parameter(class, &[key]).is_some_and(|actual| actual == value);
    let parity = parameter(class, &["dataLayout.parityChunks"])
        .and_then(|chunks| chunks.parse::<u64>().ok());
    match parity {
        _ if is("dataLocality", "strict-local") => {
            (LOCAL, "one local copy, by dataLocality".into())
        }
        Some(chunks @ 1..) if is("dataLayout.type", "sharded") => {
            (REPLICATED, format!("erasure coded, with {chunks} parity chunks"))
        }
        _ if is("dataLayout.type", "sharded") => (SINGLE, "sharded, with no parity".into()),
        _ => copies(class, &["numberOfReplicas"], 3),
    }
}

fn linstor(class: Object) -> Grade {
    let nodes = parameter(class, &["nodeList", "linstor.csi.linbit.com/nodeList"]);
    match nodes.map(|nodes| nodes.split_whitespace().count()) {
        Some(count @ 2..) => (REPLICATED, format!("{count} copies, by nodeList")),
        Some(1) => (SINGLE, "one copy, by nodeList".into()),
        _ => copies(
            class,
            &[
                "placementCount",
                "autoPlace",
                "linstor.csi.linbit.com/placementCount",
                "linstor.csi.linbit.com/autoPlace",
            ],
            1,
        ),
    }
}

fn zonal(what: &str) -> Grade {
    (ZONAL, format!("zonal ({what}): it survives the loss of a node, but not of a zone"))
}

fn azure(class: Object, usual: &str, note: &str) -> Grade {
    let sku = parameter(class, &["skuName", "storageAccountType"]).unwrap_or(usual.to_owned());
    let (grade, reason) = if sku.to_uppercase().ends_with("ZRS") {
        (REPLICATED, format!("in several zones ({sku})"))
    } else {
        zonal(&sku)
    };
    (grade, reason + note)
}

fn gke(class: Object) -> Grade {
    let is = |key, value: &str| {
        parameter(class, &[key]).is_some_and(|actual| actual.eq_ignore_ascii_case(value))
    };
    let is_regional =
        is("replication-type", "regional-pd") || is("type", "hyperdisk-balanced-high-availability");
    if is_regional {
        (REPLICATED, "a regional disk, in two zones".into())
    } else {
        zonal("no regional-pd")
    }
}

fn ceph_pool(name: &str, pool: Object) -> Grade {
    let size = pool.count("replicated.size").unwrap_or(0);
    let parity = pool.count("erasureCoded.codingChunks").unwrap_or(0);
    match (size, parity) {
        (1, 0) => (SINGLE, format!("pool {name} has one copy")),
        (0, 0) => (UNKNOWN, format!("pool {name} does not say how many copies it has")),
        _ if pool.text("failureDomain") == Some("osd") => {
            (SINGLE, format!("pool {name} may keep all copies on one node (failureDomain osd)"))
        }
        (2.., _) => (REPLICATED, format!("pool {name} has {size} copies")),
        _ => (REPLICATED, format!("pool {name} is erasure coded")),
    }
}

/// Grades a Ceph class, which only names its pools, by the worst of them.
fn ceph(class: Object, inventory: &Inventory, is_filesystem: bool) -> Grade {
    let namespace = parameter(class, &["clusterID"]).unwrap_or_default();
    let unseen =
        |what: &str| (UNKNOWN, format!("unknown: {what} is not visible in namespace {namespace}"));
    let mut grades = Vec::new();
    if is_filesystem {
        let name = parameter(class, &["fsName"]).unwrap_or_default();
        let Some(system) = inventory.get(FILESYSTEM, &namespace, &name) else {
            return unseen(&format!("CephFilesystem {name}"));
        };
        let pools = system.each("spec.dataPools").enumerate().map(|(at, pool)| {
            (
                format!("{name}-{}", pool.text("name").map_or(format!("data{at}"), str::to_owned)),
                pool,
            )
        });
        let wanted = parameter(class, &["pool"])
            .filter(|wanted| pools.clone().any(|(name, _)| name == *wanted));
        grades.extend(
            pools
                .filter(|(name, _)| wanted.as_ref().is_none_or(|wanted| wanted == name))
                .map(|(name, pool)| ceph_pool(&name, pool)),
        );
        grades.push(ceph_pool(&format!("{name}-metadata"), system.at("spec.metadataPool")));
    } else {
        grades.extend(["pool", "dataPool"].iter().filter_map(|key| parameter(class, &[key])).map(
            |name| {
                let renamed = || {
                    inventory.all(BLOCK_POOL).find(|pool| {
                        pool.namespace() == namespace && pool.text("spec.name") == Some(&name)
                    })
                };
                let pool = inventory.get(BLOCK_POOL, &namespace, &name).or_else(renamed);
                pool.map_or_else(
                    || unseen(&format!("CephBlockPool {name}")),
                    |pool| ceph_pool(&name, pool.at("spec")),
                )
            },
        ));
    }
    grades
        .into_iter()
        .min_by_key(|(grade, _)| *grade == REPLICATED)
        .unwrap_or_else(|| unseen("its pool"))
}

fn grade(class: Object, provisioner: &str, inventory: &Inventory) -> Grade {
    const SHARE: &str = "; a network share, which does not suit a database";
    match provisioner {
        "driver.longhorn.io" => longhorn(class),
        "io.openebs.csi-mayastor" | "pxd.portworx.com" | "kubernetes.io/portworx-volume" => {
            copies(class, &["repl"], 1)
        }
        "linstor.csi.linbit.com" => linstor(class),
        "pd.csi.storage.gke.io" | "kubernetes.io/gce-pd" => gke(class),
        "disk.csi.azure.com" | "kubernetes.io/azure-disk" => azure(class, "StandardSSD_LRS", ""),
        "file.csi.azure.com" | "kubernetes.io/azure-file" => azure(class, "Standard_LRS", SHARE),
        "ebs.csi.aws.com" | "ebs.csi.eks.amazonaws.com" | "kubernetes.io/aws-ebs" => zonal("EBS"),
        "efs.csi.aws.com" => (
            UNKNOWN,
            format!("unknown: the class does not say whether its file system is Regional{SHARE}"),
        ),
        name if name.ends_with("rbd.csi.ceph.com") => ceph(class, inventory, false),
        name if name.ends_with("cephfs.csi.ceph.com") => ceph(class, inventory, true),
        name if name.ends_with("ceph.rook.io/bucket") => {
            (BUCKETS, "it makes buckets, and no volumes".into())
        }
        name if name.ends_with("local-path-provisioner")
            || LOCAL_PROVISIONERS.split_whitespace().any(|local| local == name) =>
        {
            (LOCAL, "local: its data goes with the node".into())
        }
        name if name.contains("nfs") => {
            (UNKNOWN, format!("unknown: it depends on the NFS server{SHARE}"))
        }
        _ => (UNKNOWN, "unknown: Quorate does not know this provisioner".into()),
    }
}

pub(crate) fn classes(inventory: &Inventory) -> Vec<StorageClass> {
    let read = |class: Object| {
        let provisioner = class.text("provisioner").unwrap_or_default();
        let (grade, reason) = grade(class, provisioner, inventory);
        let marks = [
            "storageclass.kubernetes.io/is-default-class",
            "storageclass.beta.kubernetes.io/is-default-class",
        ];
        StorageClass {
            name: class.name().to_owned(),
            default: marks.iter().any(|mark| class.annotation(mark) == Some("true")),
            ha: grade == REPLICATED,
            provisioner: provisioner.to_owned(),
            created: class.text("metadata.creationTimestamp").unwrap_or_default().to_owned(),
            grade,
            reason,
        }
    };
    inventory.all(CLASS).map(read).collect()
}

/// The default class. If several are marked, Kubernetes takes the newest, and then the first by
/// name.
pub(crate) fn default_of<'a>(
    classes: impl Iterator<Item = &'a StorageClass>,
) -> Option<&'a StorageClass> {
    classes.filter(|class| class.default).max_by_key(|class| (&class.created, Reverse(&class.name)))
}

pub(crate) fn advice(classes: &[StorageClass]) -> Vec<String> {
    let default = default_of(classes.iter());
    let marked = classes.iter().filter(|class| class.default).count();
    let several = default.filter(|_| marked > 1).map(|class| {
        format!("Several storage classes are marked as the default, and Kubernetes takes {}. Leave the mark on one.", class.name)
    });
    let weak = match (default, classes.iter().find(|class| class.ha)) {
        (Some(default), Some(better)) if !default.ha => Some(format!(
            "The default storage class {} is not HA. Name {} for data that does not replicate itself.",
            default.name, better.name
        )),
        (_, None) if !classes.is_empty() => Some(
            "No storage class above is HA. A database that replicates itself is sound without one, and \
             \"init --storage-class NAME\" accepts any."
                .to_owned(),
        ),
        _ => None,
    };
    several.into_iter().chain(weak).collect()
}
