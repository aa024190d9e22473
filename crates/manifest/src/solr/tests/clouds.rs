use super::*;

fn pods(options: &str) -> String {
    format!("customSolrKubeOptions:\n  podOptions:\n    {}", options.replace('\n', "\n    "))
}

#[test]
fn an_empty_cloud_has_their_defaults_and_says_where_ours_differ() {
    let expected = json!({
        "engine": "solr", "version": "9.10", "members": 3, "storage": {"ephemeral": true},
        "deletionPolicy": "Delete",
    });
    assert_eq!(spec(""), expected);
    assert_eq!(
        notes(&cloud("")),
        [
            "note: m.yaml:4: spec.solrSecurity: basic authentication is always on; log in as the \
             administrator, in the Secret books-admin",
            "note: m.yaml:4: spec.solrJavaMem: its default of -Xmx2g is not carried: the heap is \
             half of a member's memory limit, and 512 MiB without one",
            "note: m.yaml:4: spec.zookeeperRef.provided.ephemeral: the ensemble gets volumes: \
             without its data every collection is lost",
        ]
    );
}

#[test]
fn a_usual_cloud_is_carried_whole_and_reads_back_from_print() {
    let text = cloud(
        "replicas: 12
solrImage: {tag: 9.10.1}
solrOpts: -Da.b=7 -Dc=true
dataStorage:
  persistent:
    reclaimPolicy: Delete
    pvcTemplate: {spec: {storageClassName: fast, resources: {requests: {storage: 50Gi}}}}
customSolrKubeOptions:
  podOptions: {resources: {limits: {memory: 4Gi}}}
  commonServiceOptions: {annotations: {team: search}}
zookeeperRef:
  provided:
    replicas: 5
    persistence: {reclaimPolicy: Delete, spec: {storageClassName: small}}
    zookeeperPodPolicy: {nodeSelector: {rack: '07'}, resources: {requests: {cpu: 100m}}}",
    );
    let expected = [json!({
        "engine": "solr", "version": "9.10.1", "members": 12, "deletionPolicy": "Delete",
        "storage": {"size": "50Gi", "className": "fast"}, "resources": {"limits": {"memory": "4Gi"}},
        "parameters": {"a.b": 7, "c": "true"},
        "services": {"readWrite": {"annotations": {"team": "search"}}},
        "solr": {"zookeeper": {
            "members": 5, "storage": {"size": "5Gi", "className": "small"},
            "resources": {"requests": {"cpu": "100m"}},
            "podTemplate": {"spec": {"nodeSelector": {"rack": "07"}}},
        }},
    })];
    assert_eq!(specs(&text), expected);
    assert_eq!(noted(&text), [""; 0]);
    assert_eq!(specs(&read(&text).unwrap().documents[0].yaml().unwrap()), expected);
}

#[test]
fn the_converted_policy_never_deletes_an_index_that_was_kept() {
    for (data, ensemble, storage, policy) in [
        ("{persistent: {}}", "{}", json!(null), "Retain"),
        ("{persistent: {}, ephemeral: {}}", "{ephemeral: {}}", json!(null), "Retain"),
        ("{persistent: {reclaimPolicy: Delete}}", "{persistence: {}}", json!(null), "Delete"),
        ("{ephemeral: {}}", "{persistence: {}}", json!({"ephemeral": true}), "Retain"),
    ] {
        let spec = spec(&format!("dataStorage: {data}\nzookeeperRef: {{provided: {ensemble}}}"));
        assert_eq!((&spec["storage"], &spec["deletionPolicy"]), (&storage, &json!(policy)));
    }
}

#[test]
fn an_ensemble_that_was_kept_by_default_is_not_deleted_without_a_note() {
    let text = cloud("dataStorage: {persistent: {reclaimPolicy: Delete}}");
    assert_eq!(noted(&text), ["zookeeperRef.provided.persistence.reclaimPolicy"]);
}

#[test]
fn an_image_is_named_only_when_it_is_not_the_stock_one_of_its_version() {
    for (image, expected) in [
        ("{repository: docker.io/library/solr, tag: 9.10}", json!(["9.10", null])),
        ("{tag: 9.10.1-slim}", json!(["9.10.1", "solr:9.10.1-slim"])),
        ("{repository: r.example/solr}", json!(["9.10.0", "r.example/solr:9.10.0"])),
        ("{repository: r.example/solr, tag: main}", json!([null, "r.example/solr:main"])),
    ] {
        let spec = spec(&format!("solrImage: {image}"));
        assert_eq!(json!([spec["version"], spec["image"]]), expected);
    }
}

#[test]
fn system_properties_are_carried_and_every_other_option_is_named() {
    let lines = "solrZkOpts: -Da=1 -Dz=1\nsolrOpts: -Da=x=y -Xss1m  -Dflag -javaagent:a.jar=s3cret";
    assert_eq!(spec(lines)["parameters"], json!({"a": "x=y", "flag": "", "z": 1}));
    assert_eq!(
        notes(&cloud(lines))[3..],
        ["-Xss1m", "-javaagent:a.jar"].map(|flag| format!(
            "note: m.yaml:6: spec.solrOpts: {flag} is not carried: only -Dname=value is"
        ))
    );
}

#[test]
fn modules_libraries_logging_and_the_collector_are_carried() {
    let lines = "solrModules: [ltr, sql]\nadditionalLibs: [/a, /b]\nsolrLogLevel: DEBUG\n"
        .to_owned()
        + &pods("envVars: [{name: GC_TUNE, value: -XX:+UseZGC}, {name: SOLR_MODULES, value: x}]");
    let spec = spec(&lines);
    assert_eq!(spec["parameters"], json!({"solr.sharedLib": "/a,/b", "solr.log.level": "DEBUG"}));
    assert_eq!(
        spec["podTemplate"]["spec"]["containers"][0]["env"],
        json!([{"name": "SOLR_MODULES", "value": "ltr,sql"}, {"name": "GC_TUNE", "value": "-XX:+UseZGC"}])
    );
    assert_eq!(noted(&cloud(&lines)), ["customSolrKubeOptions.podOptions.envVars[1]"]);
}

#[test]
fn the_limits_of_an_update_mean_what_they_did() {
    for (written, members, replicas) in [
        ("2", json!(2), json!(2)),
        ("40%", json!("40%"), json!("40%")),
        ("0", json!("100%"), json!(1)),
        ("-1", json!("100%"), json!(1)),
        ("0%", json!(1), json!(1)),
        ("150%", json!("100%"), json!("100%")),
    ] {
        let limits =
            format!("maxPodsUnavailable: {written}, maxShardReplicasUnavailable: {written}");
        assert_eq!(
            spec(&format!("updateStrategy: {{managed: {{{limits}}}}}"))["solr"],
            json!({"maxMembersUnavailable": members, "maxShardReplicasUnavailable": replicas})
        );
    }
    let plain = spec("updateStrategy: {method: StatefulSet, managed: {maxPodsUnavailable: 4}}");
    assert_eq!(plain["solr"], json!({"maxMembersUnavailable": 1}));
}

#[test]
fn an_ensemble_that_exists_is_named_with_its_ports_and_root() {
    for (info, expected) in [
        ("internalConnectionString: 'a:1, b', chroot: x/y/", "a:1,b:2181/x/y"),
        ("externalConnectionString: 'a:1', chroot: /", "a:1"),
        ("internalConnectionString: 'a:1/x', externalConnectionString: 'b:2'", "a:1/x"),
    ] {
        let spec = spec(&format!("zookeeperRef: {{connectionInfo: {{{info}}}}}"));
        assert_eq!(spec["solr"], json!({"zookeeper": {"connectionString": expected}}));
    }
}

#[test]
fn https_stays_required_and_their_secret_gives_the_administrator() {
    let spec = spec(
        "solrTLS: {pkcs12Secret: {name: a, key: b}}\n\
         solrSecurity: {authenticationType: Basic, basicAuthSecret: login}",
    );
    assert_eq!(json!([spec["tls"], spec["adminSecretName"]]), json!([{"required": true}, "login"]));
}

#[test]
fn pod_options_become_a_template() {
    let options = pods(
        "labels: {team: a}
podSecurityContext: {fsGroup: 1}
containerSecurityContext: {runAsUser: 2}
terminationGracePeriodSeconds: 0
imagePullSecrets: [{name: one}]
envVars: [{name: TZ, value: '0'}, {name: SOLR_HEAP, value: 1g}]
volumes: [{name: words, source: {emptyDir: {}}, defaultContainerMount: {mountPath: /words}}]
sidecarContainers: [{name: tail, volumeMounts: [{name: words, mountPath: /w}]}]",
    );
    let expected = json!({"metadata": {"labels": {"team": "a"}}, "spec": {
        "securityContext": {"fsGroup": 1}, "terminationGracePeriodSeconds": 0,
        "imagePullSecrets": [{"name": "one"}, {"name": "two"}],
        "volumes": [{"name": "words", "emptyDir": {}}],
        "containers": [
            {"name": "tail", "volumeMounts": [{"name": "words", "mountPath": "/w"}]},
            {
                "name": "database", "imagePullPolicy": "Always", "securityContext": {"runAsUser": 2},
                "env": [{"name": "TZ", "value": "0"}],
                "volumeMounts": [{"name": "words", "mountPath": "/words"}],
            },
        ],
    }});
    let lines = format!("{options}\nsolrImage: {{pullPolicy: Always, imagePullSecret: two}}");
    assert_eq!(spec(&lines)["podTemplate"], expected);
    assert_eq!(
        noted(&cloud(&lines)),
        ["envVars[1]", "sidecarContainers[0]"]
            .map(|field| format!("customSolrKubeOptions.podOptions.{field}"))
    );
}

#[test]
fn what_is_not_carried_is_named() {
    let selecting =
        pods("topologySpreadConstraints: [{labelSelector: {matchLabels: {solr-cloud: a}}}]");
    for (lines, field) in [
        ("solrJavaMem: -Xmx3g", "solrJavaMem"),
        ("zookeeperRef: {provided: {acl: {secret: a}}}", "zookeeperRef.provided.acl"),
        ("scaling: {vacatePodsOnScaleDown: false}", "scaling.vacatePodsOnScaleDown"),
        ("updateStrategy: {restartSchedule: '@daily'}", "updateStrategy.restartSchedule"),
        (
            "solrAddressability: {podPort: 8983, commonServicePort: 80}",
            "solrAddressability.commonServicePort",
        ),
        ("solrAddressability: {external: {method: Ingress}}", "solrAddressability.external"),
        (
            "dataStorage: {ephemeral: {emptyDir: {medium: Memory}}}",
            "dataStorage.ephemeral.emptyDir.medium",
        ),
        (&selecting, "customSolrKubeOptions.podOptions.topologySpreadConstraints"),
    ] {
        assert_eq!(noted(&cloud(lines)), [field]);
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_at_the_field_that_was_written() {
    for (lines, field, reason) in [
        ("replica: 3", "replica", "did you mean \"replicas\"?"),
        ("replicas: 0", "replicas", "set spec.stopped"),
        ("replicas: 101", "replicas", "1 to 100"),
        ("solrImage: {tag: 8.11.2}", "solrImage.tag", "use \"9.10\""),
        ("solrImage: {tag: latest}", "solrImage.tag", "use \"9.10\""),
        ("solrOpts: -Da=$(PASSWORD)", "solrOpts", "-Da: Quorate puts no variable"),
        ("solrOpts: -Da=\"b c\"", "solrOpts", "-Da: quotes"),
        ("solrOpts: -DzkHost=a", "solrOpts", "-DzkHost: Quorate sets it"),
        ("solrTLS: {clientAuth: Need}", "solrTLS.clientAuth", "not a certificate"),
        ("updateStrategy: {method: Manual}", "updateStrategy.method", "use Managed"),
        ("dataStorage: {persistant: {}}", "dataStorage.persistant", "\"persistent\"?"),
        (
            "dataStorage: {ephemeral: {hostPath: {path: /a}}}",
            "dataStorage.ephemeral.hostPath",
            "emptyDir",
        ),
        ("zookeeperRef: {provided: {replicas: 11}}", "zookeeperRef.provided.replicas", "1 to 9"),
        (
            "zookeeperRef: {connectionInfo: {}}",
            "zookeeperRef.connectionInfo.internalConnectionString",
            "required",
        ),
    ] {
        assert_refused(&cloud(lines), &format!("5: spec.{field}"), reason);
    }
    for (options, field, reason) in [
        ("resources: {limits: {memory: 512m}}", "resources.limits.memory", "512Mi"),
        ("volumes: [{name: tmp, source: {emptyDir: {}}}]", "volumes[0].name", "rename it"),
        ("sidecarContainers: [{name: database}]", "sidecarContainers[0].name", "rename it"),
        (
            "initContainers: [{name: a, volumeMounts: [{name: data}]}]",
            "initContainers[0].volumeMounts[0].name",
            "remove the mount",
        ),
    ] {
        let place = format!("7: spec.customSolrKubeOptions.podOptions.{field}");
        assert_refused(&cloud(&pods(options)), &place, reason);
    }
}
