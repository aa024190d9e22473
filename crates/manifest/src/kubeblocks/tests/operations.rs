use quorate_api::Invalid;

use super::*;

/// A request whose one entry is on line 7.
fn entry(kind: &str, fields: &str) -> String {
    request(kind, &format!("{}: [{{componentName: db, {fields}}}]", list_of(kind)))
}

fn list_of(kind: &str) -> String {
    match kind {
        "Reconfiguring" => "reconfigures".into(),
        "RebuildInstance" => "rebuildFrom".into(),
        _ => kind[..1].to_lowercase() + &kind[1..],
    }
}

fn action(text: &str) -> Value {
    let mut spec = spec(text);
    assert_eq!(spec.as_object_mut().unwrap().remove("cluster").unwrap(), "shop");
    spec
}

#[test]
fn each_type_becomes_its_action_with_no_note() {
    let upgrade = "upgrade: {components: [{componentName: db, serviceVersion: 8.0.40}]}";
    for (text, expected) in [
        (entry("Restart", ""), json!({"restart": {}})),
        (entry("Stop", ""), json!({"stop": {}})),
        (request("Stop", "force: false\npreConditionDeadlineSeconds: 0"), json!({"stop": {}})),
        (request("Start", "timeoutSeconds: 0"), json!({"start": {}})),
        (request("Upgrade", upgrade), json!({"upgrade": {"version": "8.0.40"}})),
        (entry("Switchover", "candidateName: shop-db-1"), json!({"switchover": {"to": "shop-1"}})),
        (
            entry("VerticalScaling", "limits: {memory: 2Gi}"),
            json!({"setResources": {"limits": {"memory": "2Gi"}}}),
        ),
        (
            entry("VolumeExpansion", "volumeClaimTemplates: [{name: data, storage: 9Gi}]"),
            json!({"expandVolume": {"size": "9Gi"}}),
        ),
        (
            entry("RebuildInstance", "inPlace: true, instances: [{name: shop-db-2}]"),
            json!({"rebuild": {"member": "shop-2"}}),
        ),
        (
            request("Start", "cancel: true\ntimeoutSeconds: 90"),
            json!({"start": {}, "cancel": true, "timeout": "90s"}),
        ),
    ] {
        assert_eq!(action(&text), expected);
        assert_eq!(noted(&text), [""; 0]);
    }
}

#[test]
fn both_shapes_of_reconfigures_give_the_same_action_and_no_value_removes() {
    let flat =
        "parameters: [{key: a, value: ON}, {key: b, value: '20'}, {key: c, value: ''}, {key: d}]";
    let nested = format!("configurations: [{{name: any, keys: [{{key: my.cnf, {flat}}}]}}]");
    let expected = json!({"parameters": {"a": "ON", "b": 20, "c": ""}, "remove": ["d"]});
    for shape in [flat, &nested] {
        assert_eq!(action(&entry("Reconfiguring", shape)), json!({"reconfigure": expected}));
    }
}

#[test]
fn scaling_is_relative_and_named_pods_count_towards_it() {
    for (fields, expected) in [
        ("scaleOut: {replicaChanges: 2}", json!({"by": 2})),
        ("scaleIn: {replicaChanges: 1}", json!({"by": -1})),
        ("scaleIn: {onlineInstancesToOffline: [shop-db-1]}", json!({"remove": ["shop-1"]})),
        (
            "scaleIn: {replicaChanges: 2, onlineInstancesToOffline: [shop-db-1]}",
            json!({"by": -2, "remove": ["shop-1"]}),
        ),
        (
            "scaleOut: {replicaChanges: 1}, scaleIn: {onlineInstancesToOffline: [shop-db-0]}",
            json!({"by": 0, "remove": ["shop-0"]}),
        ),
    ] {
        assert_eq!(action(&entry("HorizontalScaling", fields))["scale"], expected);
    }
}

#[test]
fn a_generated_name_is_new_each_time() {
    let text = request("Stop", "").replace("name: op", "generateName: halt-");
    let titles = [document(&text).title(), document(&text).title()];
    assert!(titles[0].starts_with("databaseoperation/halt-") && titles[0] != titles[1]);
}

#[test]
fn each_difference_in_behaviour_gets_a_note() {
    let text = request("Stop", "force: true\nttlSecondsAfterSucceed: 60");
    assert_eq!(noted(&text), ["7 spec.force", "8 spec.ttlSecondsAfterSucceed"]);
    let text = entry("Switchover", "instanceName: shop-db-0");
    assert_eq!(noted(&text), ["7 spec.switchover[0].instanceName"]);
    let text = entry("RebuildInstance", "instances: [{name: shop-db-0}]");
    assert_eq!(noted(&text), ["7 spec.rebuildFrom[0].inPlace"]);
}

#[test]
fn a_request_that_cannot_be_honoured_is_refused_with_the_reason() {
    for (kind, spec, place, reason) in [
        ("Expose", "", "6: spec.type", "spec.services"),
        ("Restore", "", "6: spec.type", "backup"),
        ("restart", "", "6: spec.type", "did you mean \"Restart\"?"),
        ("Restart", "", "4: spec.restart", "is required"),
        ("Stop", "restart: [{componentName: db}]", "7: spec.restart", "the type Restart"),
        ("Stop", "stop: [{componentName: proxysql}]", "7: spec.stop[0].componentName", "ProxySQL"),
        ("Stop", "stop: [{componentName: a}, {componentName: b}]", "7: spec.stop[1]", "one comp"),
        ("Stop", "timeoutSeconds: -1", "7: spec.timeoutSeconds", "count"),
    ] {
        assert_refused(&request(kind, spec), place, reason);
    }
}

#[test]
fn an_entry_that_cannot_be_honoured_is_refused_with_the_reason() {
    let file = |keys| format!("configurations: [{{keys: [{keys}]}}]");
    for (kind, fields, field, reason) in [
        ("Switchover", "candidateName: blog-db-1", ".candidateName", "like shop-db-1"),
        ("HorizontalScaling", "shards: 2", ".shards", "does not shard"),
        ("HorizontalScaling", "scaleOut: {}", "", "changes nothing"),
        ("HorizontalScaling", "scaleOut: {replicaChanges: 40000}", "", "so many"),
        (
            "HorizontalScaling",
            "scaleOut: {offlineInstancesToOnline: [shop-db-1]}",
            ".scaleOut.offlineInstancesToOnline",
            "back by name",
        ),
        (
            "HorizontalScaling",
            "scaleIn: {replicaChanges: 1, onlineInstancesToOffline: [shop-db-1, shop-db-2]}",
            ".scaleIn.replicaChanges",
            "less than the 2",
        ),
        ("RebuildInstance", "instances: [{name: a}, {name: b}]", ".instances[1]", "one member"),
        ("RebuildInstance", "backupName: nightly", ".backupName", "cannot read"),
        ("Reconfiguring", "parameters: [{key: a-b}, {key: A_B}]", ".parameters[1]", "twice"),
        ("Reconfiguring", "parameters: [{key: a, vaule: 1}]", ".parameters[0].vaule", "unknown"),
        ("Reconfiguring", &file("{key: other.ini}"), ".configurations[0].keys[0].key", "my.cnf"),
        (
            "Reconfiguring",
            &file("{key: my.cnf, fileContent: a}"),
            ".configurations[0].keys[0].fileContent",
            "no whole file",
        ),
    ] {
        let place = format!("7: spec.{}[0]{field}", list_of(kind));
        assert_refused(&entry(kind, fields), &place, reason);
    }
}

#[test]
fn an_error_in_the_edited_cluster_points_at_the_users_parameter() {
    let details = "reconfigures:\n- componentName: db\n  parameters:\n  - {key: a, value: b}\n  \
                   - {key: a.b, value: c}";
    let document = document(&request("Reconfiguring", details));
    let refusal = document.refuse(Invalid::new("spec.parameters.a.b", "is ours")).to_string();
    assert!(refusal.starts_with("m.yaml:11: spec.reconfigures[0].parameters[1]"), "{refusal}");
}
