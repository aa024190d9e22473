//! Storage classes, by provisioner and parameters.

use super::*;
use crate::StorageClass;

const REPLICATED: &str = "replicated";
const SINGLE: &str = "single-copy";
const ZONAL: &str = "zonal";
const UNKNOWN: &str = "unknown";

fn class(provisioner: &str, parameters: &str, beside: &[Value]) -> StorageClass {
    let fields = format!("provisioner: {provisioner}, parameters: {{{parameters}}}");
    // The name suggests replication, and must not affect the grade.
    let class = object(STORAGE_CLASS, "replicated-ha", &fields);
    discover(beside.iter().cloned().chain([class])).storage_classes.remove(0)
}

fn assert_classes(provisioners: &[&str], beside: &[Value], rows: &[(&str, &str)]) {
    for provisioner in provisioners {
        for &(parameters, grade) in rows {
            let graded = class(provisioner, parameters, beside);
            let expected = (grade, grade == REPLICATED);
            assert_eq!((graded.grade, graded.ha), expected, "{provisioner} {parameters}");
        }
    }
}

#[test]
fn longhorn_keeps_three_copies_unless_told_otherwise() {
    let sharded = "numberOfReplicas: '1', dataLayout.type: sharded, dataLayout.parityChunks:";
    let rows = [
        ("", REPLICATED),
        ("numberOfReplicas: '2'", REPLICATED),
        ("numberOfReplicas: '1'", SINGLE),
        ("numberOfReplicas: 1", SINGLE),
        ("numberOfReplicas: many", UNKNOWN),
        ("dataLocality: strict-local", "local"),
        ("dataLocality: best-effort", REPLICATED),
        (&format!("{sharded} '1'"), REPLICATED),
        (&format!("{sharded} '0'"), SINGLE),
    ];
    assert_classes(&["driver.longhorn.io"], &[], &rows);
}

#[test]
fn mayastor_and_portworx_keep_one_copy_unless_told_otherwise() {
    let all = ["io.openebs.csi-mayastor", "pxd.portworx.com", "kubernetes.io/portworx-volume"];
    assert_classes(&all, &[], &[("", SINGLE), ("repl: '1'", SINGLE), ("repl: '2'", REPLICATED)]);
}

#[test]
fn linstors_node_list_overrides_its_count() {
    let rows = [
        ("", SINGLE),
        ("placementCount: '2'", REPLICATED),
        ("autoPlace: '2'", REPLICATED),
        ("linstor.csi.linbit.com/placementCount: '3'", REPLICATED),
        ("linstor.csi.linbit.com/autoPlace: '2'", REPLICATED),
        ("placementCount: '3', nodeList: a", SINGLE),
        ("placementCount: '1', linstor.csi.linbit.com/nodeList: a b", REPLICATED),
    ];
    assert_classes(&["linstor.csi.linbit.com"], &[], &rows);
}

#[test]
fn reason_names_the_parameter_that_was_written() {
    let reason = class("linstor.csi.linbit.com", "autoPlace: '2'", &[]).reason;
    assert!(reason.contains("autoPlace"), "{reason}");
}

#[test]
fn cloud_disk_is_zonal_unless_it_spans_zones() {
    let google = [
        ("", ZONAL),
        ("type: pd-ssd, replication-type: none", ZONAL),
        ("replication-type: regional-pd", REPLICATED),
        ("Replication-Type: Regional-PD", REPLICATED),
        ("type: hyperdisk-balanced", ZONAL),
        ("type: hyperdisk-balanced-high-availability", REPLICATED),
    ];
    assert_classes(&["pd.csi.storage.gke.io", "kubernetes.io/gce-pd"], &[], &google);
    let azure = [
        ("", ZONAL),
        ("skuName: Premium_LRS", ZONAL),
        ("skuName: Standard_GRS", ZONAL),
        ("skuName: Premium_ZRS", REPLICATED),
        ("skuname: Standard_GZRS", REPLICATED),
        ("storageaccounttype: StandardSSD_ZRS", REPLICATED),
    ];
    assert_classes(&["disk.csi.azure.com", "kubernetes.io/azure-disk"], &[], &azure);
    assert_classes(&["file.csi.azure.com", "kubernetes.io/azure-file"], &[], &azure);
    let amazon = ["ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com", "kubernetes.io/aws-ebs"];
    assert_classes(&amazon, &[], &[("", ZONAL), ("type: io2", ZONAL)]);
}

#[test]
fn network_share_is_warned_of() {
    for provisioner in ["file.csi.azure.com", "efs.csi.aws.com", "nfs.csi.k8s.io"] {
        assert!(class(provisioner, "", &[]).reason.contains("network share"), "{provisioner}");
    }
}

#[test]
fn local_and_unknown_storage_is_not_ha_whatever_its_parameters() {
    let local = [
        "rancher.io/local-path",
        "cluster.local/disks-local-path-provisioner",
        "kubernetes.io/no-provisioner",
        "kubernetes.io/host-path",
        "topolvm.io",
        "topolvm.cybozu.com",
        "openebs.io/local",
        "local.csi.openebs.io",
        "zfs.csi.openebs.io",
        "k8s.io/minikube-hostpath",
        "microk8s.io/hostpath",
        "hostpath.csi.k8s.io",
    ];
    assert_classes(&local, &[], &[("repl: '3'", "local")]);
    let unknown = ["efs.csi.aws.com", "nfs.csi.k8s.io", "acme.test/nfs-client", "acme.test/san"];
    assert_classes(&unknown, &[], &[("repl: '3'", UNKNOWN)]);
    assert_classes(&["rook-ceph.ceph.rook.io/bucket"], &[], &[("", "buckets")]);
}

#[test]
fn ceph_block_class_is_as_good_as_its_pools() {
    let pool = |id, spec| object(("ceph.rook.io/v1", "CephBlockPool"), id, spec);
    let pools = [
        pool("ceph/two", "spec: {failureDomain: host, replicated: {size: 2}}"),
        pool("ceph/one", "spec: {replicated: {size: 1}}"),
        pool("ceph/osd", "spec: {failureDomain: osd, replicated: {size: 3}}"),
        pool("ceph/coded", "spec: {erasureCoded: {dataChunks: 2, codingChunks: 1}}"),
    ];
    let rows = [
        ("clusterID: ceph, pool: two", REPLICATED),
        ("clusterID: ceph, pool: one", SINGLE),
        ("clusterID: ceph, pool: osd", SINGLE),
        ("clusterID: ceph, pool: two, dataPool: coded", REPLICATED),
        ("clusterID: ceph, pool: two, dataPool: one", SINGLE),
        ("clusterID: ceph, pool: gone", UNKNOWN),
        ("clusterID: other, pool: two", UNKNOWN),
        ("", UNKNOWN),
    ];
    assert_classes(&["rbd.csi.ceph.com", "ceph.rbd.csi.ceph.com"], &pools, &rows);
}

#[test]
fn ceph_filesystem_class_is_as_good_as_its_pools() {
    let system = |id, metadata, data| {
        let spec = format!(
            "spec: {{metadataPool: {{replicated: {{size: {metadata}}}}}, dataPools: \
             [{{name: a, replicated: {{size: 3}}}}, {{name: b, replicated: {{size: {data}}}}}]}}"
        );
        object(("ceph.rook.io/v1", "CephFilesystem"), id, &spec)
    };
    let systems =
        [system("ceph/good", 3, 2), system("ceph/mixed", 3, 1), system("ceph/thin", 1, 3)];
    let rows = [
        ("clusterID: ceph, fsName: good", REPLICATED),
        ("clusterID: ceph, fsName: mixed, pool: mixed-a", REPLICATED),
        ("clusterID: ceph, fsName: mixed, pool: mixed-b", SINGLE),
        ("clusterID: ceph, fsName: thin", SINGLE),
        ("clusterID: ceph, fsName: gone", UNKNOWN),
    ];
    assert_classes(&["cephfs.csi.ceph.com", "ceph.cephfs.csi.ceph.com"], &systems, &rows);
}

#[test]
fn default_mark_is_exactly_true() {
    for group in ["storageclass.kubernetes.io", "storageclass.beta.kubernetes.io"] {
        for value in ["true", "True", "false"] {
            let fields =
                format!("metadata: {{annotations: {{{group}/is-default-class: '{value}'}}}}");
            let report = discover([object(STORAGE_CLASS, "disk", &fields)]);
            assert_eq!(report.storage_classes[0].default, value == "true", "{fields}");
        }
    }
}
