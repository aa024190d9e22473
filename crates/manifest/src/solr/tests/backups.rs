use super::*;

const STORE: &str =
    "backupRepositories: [{name: far, gcs: {bucket: backups, baseLocation: /solr/}}]";
const VOLUME: &str =
    "backupRepositories: [{name: Near_1, volume: {source: {nfs: {server: a, path: /b}}}}]";

/// A SolrBackup with more of its spec from line 6.
fn backup(spec: &str) -> String {
    resource("SolrBackup", "nightly", &format!("solrCloud: books\n{spec}"))
}

/// Puts the backup before its cloud, which is allowed.
fn both(repositories: &str, spec: &str) -> String {
    format!("{}---\n{}", backup(spec), cloud(repositories))
}

fn s3(fields: &str) -> String {
    format!("backupRepositories: [{{name: a, s3: {{bucket: backups, region: r1, {fields}}}}}]")
}

#[test]
fn a_store_is_carried_with_its_secret() {
    let keys = "accessKeyIdSecret: {name: aws, key: access-key-id}, \
        secretAccessKeySecret: {name: aws, key: AWS_SECRET_ACCESS_KEY}";
    let fields = format!("baseLocation: x, endpoint: 'http://s3.example', credentials: {{{keys}}}");
    let destination = json!({
        "url": "s3://backups/x", "secretName": "aws", "endpoint": "http://s3.example", "region": "r1",
    });
    let expected = json!({"repositories": [{"name": "a", "destination": destination}]});
    assert_eq!(spec(&s3(&fields))["solr"], expected);
}

#[test]
fn a_volume_is_mounted_in_every_member() {
    let spec = spec(VOLUME);
    let destination = json!({"url": "file:///mnt/repositories/Near_1/backups"});
    assert_eq!(
        spec["solr"]["repositories"],
        json!([{"name": "Near_1", "destination": destination}])
    );
    let mount = json!({
        "name": "backup-repository-0", "mountPath": "/mnt/repositories/Near_1", "subPath": "cloud/books",
    });
    let expected = json!({"spec": {
        "volumes": [{"name": "backup-repository-0", "nfs": {"server": "a", "path": "/b"}}],
        "containers": [{"name": "database", "volumeMounts": [mount]}],
    }});
    assert_eq!(spec["podTemplate"], expected);
}

#[test]
fn a_store_that_would_not_open_is_refused() {
    let id = |key| format!("credentials: {{accessKeyIdSecret: {{name: a, key: {key}}}");
    let apart = id("accessKeyId") + ", secretAccessKeySecret: {name: b, key: secretAccessKey}}";
    for (fields, field, reason) in [
        (id("id") + "}", "credentials.accessKeyIdSecret.key", "call it AWS_ACCESS_KEY_ID"),
        (id("accessKeyId") + "}", "credentials.secretAccessKeySecret", "is required"),
        (apart, "credentials.secretAccessKeySecret.name", "one Secret"),
        (
            "credentials: {credentialsFileSecret: {name: a}}".into(),
            "credentials.credentialsFileSecret",
            "no credentials file",
        ),
        ("proxyUrl: 'http://p.example'".into(), "proxyUrl", "directly"),
        ("baseLocation: a/../b".into(), "baseLocation", "plain path"),
        ("endpoint: s3.example".into(), "endpoint", "https://"),
    ] {
        assert_refused(
            &cloud(&s3(&fields)),
            &format!("5: spec.backupRepositories[0].s3.{field}"),
            reason,
        );
    }
}

#[test]
fn a_single_backup_names_its_repository_and_collections() {
    let expected = json!({"cluster": "books", "repository": "far", "collections": ["a", "b"]});
    assert_eq!(specs(&backup("repositoryName: far\ncollections: [a, b]"))[0], expected);
    assert_eq!(specs(&both(STORE, "collections: [a, b]"))[1], expected);
    let disabled = both(STORE, "collections: [a, b]\nrecurrence: {schedule: a, disabled: true}");
    assert_eq!(specs(&disabled), [spec(STORE), expected]);
}

#[test]
fn another_location_becomes_another_repository() {
    for (repositories, name, url) in [
        (STORE, "far.nightly", "gs://backups/x"),
        (VOLUME, "Near_1.nightly", "file:///mnt/repositories/Near_1/x"),
    ] {
        let specs = specs(&both(repositories, "location: /x"));
        let added = json!({"name": name, "destination": {"url": url}});
        assert_eq!(specs[0]["solr"]["repositories"][1], added);
        assert_eq!(specs[1], json!({"cluster": "books", "repository": name}));
    }
    assert_eq!(specs(&both(STORE, "location: solr")), specs(&both(STORE, "")));
}

#[test]
fn a_recurring_backup_becomes_its_clusters_schedule() {
    let text =
        both(STORE, "recurrence: {schedule: CRON_TZ=Asia/Seoul 0 6 * * ?}\ncollections: [a]");
    let mut expected = spec(STORE);
    expected["backup"] = json!({
        "destination": {"url": "gs://backups/solr/books-scheduled"},
        "schedule": "0 6 * * *", "timeZone": "Asia/Seoul",
        "retention": {"maxAge": "1s", "minCount": 5},
    });
    assert_eq!(specs(&text), [expected]);
    assert_eq!(
        notes(&text)[3..],
        [
            "note: m.yaml:6: spec.recurrence: becomes spec.backup of books, into gs://backups/solr/books-scheduled",
            "note: m.yaml:7: spec.collections: not carried: a schedule backs up every collection",
        ]
    );
}

#[test]
fn their_ways_to_write_a_schedule_become_five_fields() {
    for (written, expected) in [
        ("@weekly", "0 0 * * 0"),
        ("@midnight", "0 0 * * *"),
        ("@every 15m", "*/15 * * * *"),
        ("@every 1h60m", "0 */2 * * *"),
        ("@every 24h", "0 0 * * *"),
    ] {
        let text = both(STORE, &format!("recurrence: {{schedule: '{written}'}}"));
        assert_eq!(specs(&text)[0]["backup"]["schedule"], expected);
    }
    for written in
        ["@every 10h30m", "@every 90s", "@every 0s", "0 3 * *", "TZ=Seoul 0 3 * * *", " "]
    {
        let text = both(STORE, &format!("recurrence: {{schedule: '{written}'}}"));
        assert_refused(&text, "6: spec.recurrence.schedule", "write ");
    }
}

#[test]
fn a_backup_that_needs_its_cloud_says_so() {
    for (spec, place) in [
        ("recurrence: {schedule: '@daily'}", "6: spec.recurrence"),
        ("location: x", "6: spec.location"),
        ("", "4: spec.repositoryName"),
    ] {
        assert_refused(&backup(spec), place, "together with the SolrCloud books");
    }
    assert_refused(&both(STORE, "repositoryName: fra"), "6: spec.repositoryName", "of books: far");
    let daily = "recurrence: {schedule: '@daily'}";
    let twice = format!("{}---\n{}", backup(daily), both(STORE, daily));
    assert_refused(&twice, "13: spec.recurrence", "one schedule");
}

#[test]
fn a_schedule_finds_its_cloud_in_another_file_but_not_in_another_namespace() {
    let kubernetes = Namespaces { flag: None, fallback: Some("team") };
    for (namespace, is_found) in [("team", true), ("other", false)] {
        let with_namespace =
            cloud(STORE).replace("books}", &format!("books, namespace: {namespace}}}"));
        let mut manifest = Manifest::default();
        for text in [backup("recurrence: {schedule: '@daily'}"), with_namespace] {
            manifest.add_file("m.yaml", text.as_bytes(), kubernetes).unwrap();
        }
        assert_eq!(manifest.finish(kubernetes).is_ok(), is_found);
    }
}
