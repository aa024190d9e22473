use quorate_api::Invalid;
use quorate_engines::PROFILES;

use super::*;
use crate::kubeblocks::engine::ADDONS;

const USUAL: &str = "serviceVersion: 8.0.35
replicas: 2
resources: {limits: {cpu: '0.5', memory: 1Gi}}
volumeClaimTemplates:
- name: data
  spec:
    storageClassName: ''
    accessModes: [ReadWriteOnce]
    resources: {requests: {storage: 5Gi}}";

#[test]
fn a_usual_cluster_is_carried_whole_and_an_empty_class_is_the_default_one() {
    let text = cluster("topology: semisync", USUAL);
    let expected = json!({
        "engine": "mysql", "version": "8.0.35", "members": 2, "storage": {"size": "5Gi"},
        "resources": {"limits": {"cpu": "0.5", "memory": "1Gi"}}, "deletionPolicy": "Retain",
    });
    assert_eq!(spec(&text), expected);
    assert_eq!(noted(&text), [""; 0]);
    assert_eq!(spec(&text.replace("''", "fast"))["storage"]["className"], "fast");
}

#[test]
fn without_replicas_there_is_one_member() {
    assert_eq!(spec(&cluster("", ""))["members"], 1);
}

#[test]
fn a_definition_gives_the_series_when_no_version_does() {
    for definition in ["mysql-8.0", "mysql-8.0-1.0.1", r"^mysql-8\.0.*"] {
        let text = cluster("", &format!("componentDef: {definition}"));
        assert_eq!(spec(&text.replace("clusterDef: mysql", ""))["version"], "8.0");
    }
}

#[test]
fn every_sql_engine_that_we_run_has_an_addon() {
    // Otherwise its clusters would be refused as having no engine here.
    let mut sql = PROFILES.iter().filter(|profile| !profile.kind.is_self_managed());
    assert!(sql.all(|profile| ADDONS.iter().any(|addon| addon.engine == profile.name)));
}

#[test]
fn the_converted_policy_never_deletes_more_than_the_original() {
    for (termination, retention, expected, notes) in [
        ("", "{}", "Retain", 0),
        ("DoNotTerminate", "{}", "Retain", 1),
        ("Delete", "{}", "Delete", 0),
        ("Delete", "{whenDeleted: Delete, whenScaled: Delete}", "Delete", 0),
        ("WipeOut", "{}", "Delete", 1),
        ("Delete", "{whenDeleted: Retain}", "Retain", 1),
        ("WipeOut", "{whenDeleted: Delete, whenScaled: Retain}", "Retain", 2),
    ] {
        let text = cluster(
            &format!("terminationPolicy: {termination}"),
            &format!("persistentVolumeClaimRetentionPolicy: {retention}"),
        );
        assert_eq!(spec(&text)["deletionPolicy"], expected, "{text}");
        assert_eq!(noted(&text).len(), notes, "{text}");
    }
}

#[test]
fn offline_pods_a_stop_and_the_root_password_are_carried() {
    let spec = spec(&cluster(
        "",
        "offlineInstances: [shop-db-1]\nstop: true\n\
         systemAccounts: [{name: root, secretRef: {name: login, password: password}}]",
    ));
    assert_eq!(spec["removedMembers"], json!(["shop-1"]));
    assert_eq!((&spec["stopped"], &spec["adminSecretName"]), (&json!(true), &json!("login")));
}

#[test]
fn placement_goes_into_the_pod_template_and_the_components_own_wins() {
    let shared = "schedulingPolicy: {nodeSelector: {disk: slow}}";
    let pod = |text: &str| spec(text)["podTemplate"]["spec"].clone();
    assert_eq!(pod(&cluster(shared, "")), json!({"nodeSelector": {"disk": "slow"}}));
    let text = cluster(shared, "schedulingPolicy: {nodeName: a}\nserviceAccountName: b");
    assert_eq!(pod(&text), json!({"nodeName": "a", "serviceAccountName": "b"}));
    assert_eq!(noted(&text), ["6 spec.schedulingPolicy"]);
}

#[test]
fn a_rule_that_selects_pods_by_their_old_labels_is_pointed_out() {
    let spread = |label| {
        let rule = format!("{{labelSelector: {{matchLabels: {{{label}: shop}}}}}}");
        noted(&cluster(&format!("schedulingPolicy: {{topologySpreadConstraints: [{rule}]}}"), ""))
    };
    let expected = ["6 spec.schedulingPolicy.topologySpreadConstraints"];
    assert_eq!(spread("app.kubernetes.io/instance"), expected);
    assert_eq!(spread("quorate.dev/cluster"), [""; 0]);
}

#[test]
fn each_field_that_is_not_carried_is_named_with_its_line() {
    let component = "env: [{name: A}]\ndisableExporter: false\nsystemAccounts:\n- name: monitor";
    let expected = [
        "9 spec.componentSpecs[0].env",
        "10 spec.componentSpecs[0].disableExporter",
        "12 spec.componentSpecs[0].systemAccounts[0]",
    ];
    assert_eq!(noted(&cluster("", component)), expected);
}

#[test]
fn a_field_that_asks_for_nothing_gets_no_note() {
    let component = "env: []\ntls: false\ndisableExporter: true\nvolumes:\nnetwork: {}";
    assert_eq!(noted(&cluster("backup: {enabled: false, method: any}", component)), [""; 0]);
}

#[test]
fn an_exported_cluster_keeps_only_the_users_metadata() {
    let metadata = "{name: shop, uid: u, finalizers: [f], labels: {team: a, x.kubeblocks.io/y: b}, \
                    annotations: {kubectl.kubernetes.io/last-applied-configuration: c}}";
    let text = cluster("", "").replace("{name: shop}", metadata) + "status: {phase: Running}";
    let kept = crate::tests::cluster(&text).metadata;
    assert_eq!(json!(kept), json!({"name": "shop", "labels": {"team": "a"}}));
    assert_eq!(noted(&text), ["3 metadata.labels.x.kubeblocks.io/y"]);
}

#[test]
fn a_cluster_that_cannot_be_honoured_is_refused_with_the_reason() {
    for (spec, field, reason) in [
        ("topology: mgr", "topology", "group replication"),
        ("topology: orc", "topology", "Orchestrator"),
        ("topology: semisync-proxysql", "topology", "ProxySQL"),
        ("topology: raft", "topology", "only semisync"),
        ("shardings: [{name: a}]", "shardings", "does not shard"),
        ("restore: {source: {name: b}}", "restore", "would start empty"),
        ("services: [{name: outside}]", "services", "no further Services"),
        ("backup: {enabled: true}", "backup.enabled", "no backups"),
        ("terminationPolicy: Halt", "terminationPolicy", "unknown value"),
        ("terminationPolcy: Delete", "terminationPolcy", "did you mean \"terminationPolicy\"?"),
    ] {
        assert_refused(&cluster(spec, ""), &format!("6: spec.{field}"), reason);
    }
    let with = |old, new| cluster("", "").replace(old, new);
    assert_refused(&with("mysql", "redis"), "5: spec.clusterDef", "stands in for \"redis\"");
    let two = |name| format!("{}  - name: {name}\n", cluster("", ""));
    assert_refused(&two("proxysql"), "10: spec.componentSpecs[1].name", "ProxySQL");
    assert_refused(&two("other"), "10: spec.componentSpecs[1]", "one component");
    let restored = with("shop}", "shop, annotations: {kubeblocks.io/restore-from-backup: b}}");
    assert_refused(&restored, "3: metadata.annotations.kubeblocks.io/restore-from-backup", "empty");
}

#[test]
fn a_component_that_cannot_be_honoured_is_refused_with_the_reason() {
    for (component, field, reason) in [
        ("componentDef: mysql-mgr-8.0", "componentDef", "group replication"),
        ("componentDef: apecloud-mysql", "componentDef", "no engine"),
        ("serviceVersion: 8.4.2\ncomponentDef: mysql-8.0", "serviceVersion", "series 8.0"),
        (
            "issuer: {name: UserProvided, secretRef: {name: a, cert: b}}\ntls: true",
            "issuer.secretRef.cert",
            "tls.crt",
        ),
        ("encryption: {}", "encryption", "unknown field"),
        ("instanceUpdateStrategy: {type: OnDelete}", "instanceUpdateStrategy.type", "by itself"),
        ("configs: [{configMap: {name: own}}]", "configs[0].configMap", "spec.parameters"),
        ("volumeClaimTemplates: [{name: log}]", "volumeClaimTemplates[0].name", "one volume"),
        (
            "volumeClaimTemplates: [{name: data, spec: {dataSource: {name: snap}}}]",
            "volumeClaimTemplates[0].spec.dataSource",
            "empty volume",
        ),
        (
            "systemAccounts: [{name: root, secretRef: {name: a, password: other}}]",
            "systemAccounts[0].secretRef.password",
            "only the key",
        ),
        (
            "systemAccounts: [{name: root, secretRef: {name: a, namespace: other}}]",
            "systemAccounts[0].secretRef.namespace",
            "own namespace",
        ),
    ] {
        let place = format!("9: spec.componentSpecs[0].{field}");
        assert_refused(&cluster("", component), &place, reason);
    }
}

#[test]
fn an_error_that_validation_finds_points_at_the_users_field() {
    let storage = "volumeClaimTemplates[0].spec.resources.requests.storage";
    for (old, new, line, field, reason) in [
        ("8.0.35", "5.7.44", 9, "serviceVersion", "is not supported"),
        ("serviceVersion: 8.0.35", "componentDef: mysql-5.7", 9, "componentDef", "not supported"),
        ("replicas: 2", "replicas: 0", 10, "replicas", "1 to 9"),
        ("1Gi", "512m", 11, "resources.limits.memory", "with a unit"),
        ("5Gi", "5", 17, storage, "with a unit"),
    ] {
        let place = format!("{line}: spec.componentSpecs[0].{field}");
        assert_refused(&cluster("", &USUAL.replace(old, new)), &place, reason);
    }
}

#[test]
fn an_error_against_the_stored_cluster_points_at_the_users_field() {
    let refusal = document(&cluster("", USUAL)).refuse(Invalid::new("spec.version", "older"));
    assert_eq!(refusal.to_string(), "m.yaml:9: spec.componentSpecs[0].serviceVersion: older");
}
