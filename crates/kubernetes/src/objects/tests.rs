use quorate_engines::PROFILES;

use super::*;

fn cluster(spec: Value) -> DatabaseCluster {
    from_json(json!({"metadata": {"name": "shop", "namespace": "team", "uid": "u"}, "spec": spec}))
        .unwrap()
}

fn with_template(template: Value) -> Result<Value, ApiError> {
    let cluster = cluster(json!({"engine": "mysql", "podTemplate": template}));
    pod(&cluster, PROFILES[0], Ordinal(1), "quorate:1").map(|pod| json!(pod))
}

#[test]
fn template_adds_to_the_pod_and_cannot_change_whose_it_is() {
    let pod = with_template(json!({
        "metadata": {"name": "other", "labels": {"team": "a", "quorate.dev/role": "primary"}},
        "spec": {
            "nodeSelector": {"disk": "fast"},
            "containers": [
                {"name": "database", "command": ["sh"], "env": [{"name": "TZ", "value": "UTC"}]},
                {"name": "sidecar", "image": "side:1"},
            ],
        },
    }))
    .unwrap();
    let (metadata, containers) = (&pod["metadata"], &pod["spec"]["containers"]);
    assert_eq!([&metadata["name"], &metadata["labels"]["team"]], ["shop-1", "a"]);
    assert_eq!(metadata["labels"][names::ROLE_LABEL], "none");
    assert_eq!(pod["spec"]["nodeSelector"]["disk"], "fast");
    assert_eq!([&containers[0]["image"], &containers[1]["image"]], ["mysql:8.4", "side:1"]);
    assert_eq!(containers[0]["command"], json!(["/quorate/bin/quorate-agent"]));
    assert_eq!(containers[0]["env"][1]["name"], "TZ");
}

#[test]
fn mistake_in_a_template_is_named() {
    for (template, field) in [
        (json!({"spec": {"nodeSelecter": {"a": "b"}}}), "spec.podTemplate.spec.nodeSelecter:"),
        (json!({"spec": {"containers": [{"name": "a", "envs": []}]}}), "spec.containers[0].envs:"),
        (json!({"spec": {"priority": "high"}}), "spec.podTemplate.spec.priority:"),
    ] {
        let message = with_template(template).unwrap_err().to_string();
        assert!(message.contains(field), "{message}");
    }
}

#[test]
fn template_cannot_mount_over_a_members_data_or_secrets() {
    let mounted_at = |path| {
        let mounts = json!([{"name": "tmp", "mountPath": path}]);
        with_template(
            json!({"spec": {"containers": [{"name": "database", "volumeMounts": mounts}]}}),
        )
    };
    for path in ["/quorate/data", "/quorate/data/volume/", "/quorate/secrets"] {
        assert!(mounted_at(path).unwrap_err().to_string().contains(path));
    }
    assert!(mounted_at("/scratch").is_ok());
}

#[test]
fn only_what_a_pod_is_made_from_changes_its_digest() {
    let of = |spec| pod_digest(&cluster(spec), PROFILES[0]);
    let plain = of(json!({"engine": "mysql"}));
    assert_eq!(plain, of(json!({"engine": "mysql", "members": 5, "parameters": {"a": 1}})));
    assert_ne!(plain, of(json!({"engine": "mysql", "resources": {"limits": {"cpu": 1}}})));
    assert_ne!(plain, of(json!({"engine": "mysql", "version": "8.4.3"})));
}

#[test]
fn claim_has_no_owner_and_an_empty_class_means_the_default() {
    let cluster = cluster(json!({"engine": "mysql", "storage": {"className": ""}}));
    let claim = claim(&cluster, Ordinal(0)).unwrap();
    assert_eq!(claim.metadata.owner_references, None);
    assert_eq!(claim.spec.unwrap().storage_class_name, None);
}
