use quorate_api::{DatabaseCluster, Scalar};
use serde_json::json;

use super::*;

const EXAMPLE: &str = include_str!("../../../examples/mysql.yaml");
const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: own}\n";

/// A cluster whose spec continues, from line 6, with these lines.
pub fn shop(spec: &str) -> String {
    let head = "apiVersion: quorate.dev/v1beta1\nkind: DatabaseCluster\nmetadata: {name: shop}";
    format!("{head}\nspec:\n  engine: mysql\n  {}\n", spec.replace('\n', "\n  "))
}

pub fn read(bytes: impl AsRef<[u8]>) -> Result<Manifest, Refusal> {
    Manifest::parse("m.yaml", bytes.as_ref(), Namespaces::default())
}

/// The cluster as `-o json` prints it.
fn as_printed(cluster: &DatabaseCluster) -> serde_json::Value {
    let mut printed = json!(cluster);
    printed["apiVersion"] = quorate_api::API_VERSION.into();
    printed["kind"] = DatabaseCluster::KIND.into();
    printed
}

pub fn cluster(bytes: impl AsRef<[u8]>) -> DatabaseCluster {
    read(bytes).unwrap().clusters().next().unwrap().1.clone()
}

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    read(bytes).err().map_or("accepted".into(), |refusal| refusal.to_string())
}

fn password(fields: &str) -> String {
    let manifest = read(format!("{SECRET}{fields}")).unwrap();
    manifest.secret("own").unwrap().1.expose("password").unwrap().to_owned()
}

#[test]
fn the_example_is_three_members_named_shop() {
    let DatabaseCluster { metadata, spec, .. } = cluster(EXAMPLE);
    assert_eq!((metadata.name.as_str(), spec.members), ("shop", 3));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = cluster(EXAMPLE);
    let json = format!("{:#}", as_printed(&clean));
    let marked = format!("\u{feff}{EXAMPLE}");
    let saved: [Vec<u8>; 7] = [
        EXAMPLE.replace('\n', "\r\n").into(),
        marked.replace("\"8.4\"", "8.4").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("---\n# nothing\n---\n{EXAMPLE}---\n...\n").into(),
        json.replace("  ", "\t").into(),
        json.replace(['\n', ' '], "").into(),
        json!({"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": [as_printed(&clean)]}).to_string().into(),
    ];
    for bytes in saved {
        assert_eq!(cluster(bytes), clean);
    }
}

#[test]
fn a_spec_reads_the_same_however_it_was_typed() {
    for (typed, clean) in [
        ("version: 8.4 # é", "version: \"8.4\""),
        (
            "# é\nversion: &v 8.4\nstorage: {className: *v}",
            "version: '8.4'\nstorage: {className: '8.4'}",
        ),
        ("version: 8.0", "version: \"8.0\""),
        ("members: \"5\"", "members: 5"),
        ("parameters: {a: \"200\"}", "parameters: {a: 200}"),
        ("members:\nparameters:\nstorage: null\nfailover: ~", ""),
        ("parameters: {a: ON, b: off, c: yes}", "parameters: {a: true, b: false, c: true}"),
        (
            "resources:\n  limits: &all {cpu: 2, memory: 1Gi}\n  requests: {<<: *all, cpu: 1}",
            "resources: {limits: {cpu: 2, memory: 1Gi}, requests: {cpu: 1, memory: 1Gi}}",
        ),
    ] {
        assert_eq!(cluster(shop(typed)), cluster(shop(clean)), "{typed}");
    }
}

#[test]
fn text_keeps_its_spelling_when_it_looks_like_a_number_or_a_switch() {
    for written in ["0123", "1.10", "1e999", "0x1F", "NO", "123456789012345678901234567890"] {
        assert_eq!(password(&format!("stringData: {{password: {written}}}")), written);
    }
    let labelled = shop("").replace("{name: shop}", "{name: shop, labels: {v: 1.10, on: off}}");
    assert_eq!(json!(cluster(labelled).metadata.labels), json!({"v": "1.10", "on": "off"}));
    let big = cluster(shop("parameters: {a: '18446744073709551615'}"));
    assert_eq!(big.spec.parameters["a"], Scalar::Text("18446744073709551615".into()));
}

#[test]
fn what_a_store_added_to_a_printed_resource_is_ignored() {
    let clean = cluster(EXAMPLE);
    let mut printed = as_printed(&clean);
    printed["status"] = json!({"phase": "Ready", "members": [{"name": "shop-0"}]});
    printed["metadata"]["uid"] = "1".into();
    printed["metadata"]["generation"] = 4.into();
    printed["metadata"]["managedFields"] = json!([{}]);
    assert_eq!(cluster(printed.to_string()), clean);
}

#[test]
fn a_bad_spec_is_refused_with_the_file_line_field_and_fix() {
    for (spec, place, fix) in [
        ("memebrs: 3", "6: spec.memebrs", "did you mean \"members\"?"),
        ("replicas:", "6: spec.replicas", "use one of: engine, topology"),
        ("failover:\n  detectafter: 1s", "7: spec.failover.detectafter", "\"detectAfter\""),
        ("failover:\n  detectAfter: 2", "7: spec.failover.detectAfter", "like 2s"),
        ("storage:\n\n  size: 10GB", "8: spec.storage.size", "write 10Gi"),
        ("storage: 10Gi", "6: spec.storage", "must be a mapping"),
        ("version: 8.10", "6: spec.version", "\"8.10\" is not supported"),
        ("members: three", "6: spec.members", "like 3"),
        ("members: -1", "6: spec.members", "like 3"),
        ("members: 10", "6: spec.members", "1 to 9"),
        ("deletionPolicy: delete", "6: spec.deletionPolicy", "did you mean \"Delete\"?"),
        ("parameters:\n  a: 9007199254740993", "7: spec.parameters.a", "quote it"),
        ("parameters:\n  a: 99999999999999999999999", "7: spec.parameters.a", "quote it"),
        ("parameters:\n  a.b: 0660", "7: spec.parameters.a.b", "quote it"),
        ("parameters:\n  a: .inf", "7: spec.parameters.a", "quote it"),
        ("parameters:\n  sql_mode:", "7: spec.parameters.sql_mode", "has no value"),
        ("parameters:\n  sql_mode: [a]", "7: spec.parameters.sql_mode", "is a list"),
        ("members: 3\nmembers: 5", "7", "duplicate key \"members\""),
        ("storage:\n size: 1Gi\n  className: a", "8", "not valid YAML"),
    ] {
        let refusal = refusal(shop(spec));
        assert!(refusal.starts_with(&format!("m.yaml:{place}: ")), "{spec}: {refusal}");
        assert!(refusal.contains(fix), "{refusal}");
    }
}

#[test]
fn a_bad_document_is_refused_with_the_cause() {
    let with = |old, new| shop("").replace(old, new);
    for (text, expected) in [
        (with("  engine: mysql", "  members: 3"), "m.yaml:4: spec.engine: is required"),
        (with("{name: shop}", "{name: shop, lables: {}}"), "m.yaml:3: metadata.lables: unknown"),
        (with("DatabaseCluster", "DatabaseClutser"), "m.yaml:2: kind: unknown kind"),
        (with("v1beta1", "v1"), "m.yaml:1: apiVersion: \"quorate.dev/v1\" is not known"),
        (with("apiVersion", "apiversion"), "m.yaml:1: apiversion: unknown field; did you mean"),
        (shop("") + "---\n" + &shop(""), "m.yaml:10: metadata.name: databasecluster/shop is also"),
        (shop("") + &shop(""), "m.yaml:7: duplicate key \"apiVersion\"; put a line with"),
        (format!("```yaml\n{}```", shop("")), "m.yaml:1: not valid YAML: a Markdown fence"),
        (with("apiVersion: ", "apiVersion:\u{a0}"), "m.yaml:1: not valid YAML: a no-break space"),
        ("just words".into(), "m.yaml:1: this is not a resource"),
        ("# nothing\n---\n".into(), "m.yaml: holds no resource"),
    ] {
        let refusal = refusal(text);
        assert!(refusal.starts_with(expected), "{refusal}");
    }
    assert!(refusal(b"a: 1\n# caf\xe9\n").starts_with("m.yaml:2: is not UTF-8"));
}

#[test]
fn input_past_a_limit_is_refused_with_the_limit() {
    let doubling = |n: u32| format!("k{n}: &k{n} [*k{0}, *k{0}]\n", n - 1);
    let many_values = format!("k0: &k0 [x, x]\n{}", (1..25).map(doubling).collect::<String>());
    let much_text = format!("a: &a {}\nb: [{}]", "x".repeat(500_000), "*a, ".repeat(1000));
    for (text, limit) in [
        ("#".repeat((1 << 20) + 1), "1 MiB"),
        ("[".repeat(100_000), "32 levels"),
        ("- ".repeat(100_000), "32 levels"),
        ("a: 1\n---\n".repeat(2000), "1000 in a file"),
        (many_values, "100000 values"),
        (much_text, "4 MiB"),
        (shop("").replace("shop", &"a".repeat(100_000)), "the limit is 40"),
        (shop(&format!("version: {}", "é".repeat(100_000))), "use \"8.4\""),
    ] {
        let refusal = refusal(text);
        assert!(refusal.contains(limit) && refusal.len() < 500, "{limit}: {refusal}");
    }
}

#[test]
fn secrets_come_first_and_plain_text_wins_over_base64() {
    assert_eq!(password("data: {password: aHVudGVyMg==}"), "hunter2");
    assert_eq!(password("data: {password: aHVudGVyMg==}\nstringData: {password: b}"), "b");
    let manifest = read(format!("{}---\n{SECRET}", shop(""))).unwrap();
    let titles: Vec<_> = manifest.documents.iter().map(Document::title).collect();
    assert_eq!(titles, ["secret/own", "databasecluster/shop"]);
}

#[test]
fn no_refusal_shows_any_of_a_password() {
    for fields in [
        "data: {password: hunter2!}",
        "stringData: hunter2",
        "stringData:\n  password:hunter2",
        "stringData:\n  password: [hunter2]",
        "stringData:\n  password: {hunter2}",
        "stringData:\n  password: \"hunter2",
        "stringData:\n  password: \"\\hunter2\"",
        "stringData:\n  password: hunter2: x",
        "stringData:\n  password: !hunter2",
        "stringData:\n  password: !!int hunter2",
        "stringData:\n  password: *hunter2",
        "stringData:\n  password: &hunter2",
        "stringData:\n  password: @hunter2",
        "stringData:\n  password: hunter2\n  password: hunter2",
        "stringData: {password: a,hunter2}",
        "stringData: {password hunter2: x}",
        "password: hunter2",
        "password hunter2:",
    ] {
        let refusal = refusal(format!("{SECRET}{fields}\n"));
        assert!(refusal.starts_with("m.yaml:"), "{fields}");
        assert!(!refusal.contains("unter") && !refusal.contains('@'), "{refusal}");
    }
}

#[test]
fn the_namespace_flag_fills_in_a_namespace_but_never_overrides_one() {
    let mut manifest = Manifest::default();
    manifest
        .add_file("m.yaml", shop("").as_bytes(), Namespaces { flag: Some("team"), fallback: None })
        .unwrap();
    assert_eq!(manifest.clusters().next().unwrap().1.metadata.namespace, "team");
    let with_namespace = shop("").replace("{name: shop}", "{name: blog, namespace: other}");
    let refusal = manifest
        .add_file(
            "m.yaml",
            with_namespace.as_bytes(),
            Namespaces { flag: Some("team"), fallback: None },
        )
        .unwrap_err();
    assert!(refusal.to_string().contains("-n says \"team\""));
}

#[test]
fn a_name_may_recur_in_another_namespace_only_on_kubernetes() {
    let twice = |namespace| {
        let with_namespace =
            shop("").replace("{name: shop}", &format!("{{name: shop, namespace: {namespace}}}"));
        format!("{}---\n{with_namespace}", shop(""))
    };
    let kubernetes = Namespaces { flag: None, fallback: Some("team") };
    let mut manifest = Manifest::default();
    manifest.add_file("m.yaml", twice("other").as_bytes(), kubernetes).unwrap();
    let parts: Vec<_> =
        manifest.split(kubernetes).into_iter().flat_map(|part| part.namespace).collect();
    assert_eq!(parts, ["other", "team"]);
    assert!(Manifest::default().add_file("m.yaml", twice("team").as_bytes(), kubernetes).is_err());
    assert!(refusal(twice("other")).contains("is also defined"));
}

#[test]
fn a_pod_template_keeps_the_types_that_it_was_written_in() {
    let template = "podTemplate: {spec: {a: [{value: \"200\", port: 200}], mode: 0440, b: true}}";
    let expected =
        json!({"spec": {"a": [{"value": "200", "port": 200}], "mode": 0o440, "b": true}});
    assert_eq!(json!(cluster(shop(template)).spec.pod_template), expected);
    assert_eq!(refusal(shop("podTemplate: [a]")), "m.yaml:6: spec.podTemplate: must be a mapping");
}

#[test]
fn a_whole_number_reads_the_same_with_a_decimal_point() {
    assert_eq!(
        cluster(shop("parameters: {long_query_time: 2.0}")),
        cluster(shop("parameters: {long_query_time: 2}"))
    );
}

#[test]
fn a_list_of_names_is_read_and_a_bad_item_is_refused_at_its_line() {
    assert_eq!(cluster(shop("removedMembers: [shop-1]")).spec.removed_members, ["shop-1"]);
    let refused = refusal(shop("removedMembers:\n- shop-1\n- {a: b}"));
    assert!(refused.starts_with("m.yaml:8: spec.removedMembers[1]: is a mapping"), "{refused}");
    assert!(refusal(shop("removedMembers: shop-1")).contains("must be a list"));
}

#[test]
fn a_printed_cluster_quotes_text_that_kubectl_would_read_as_something_else() {
    let text = shop("version: 8.0\nparameters: {a: 'ON', b: 0.5}");
    let printed = read(&text).unwrap().documents[0].yaml().unwrap();
    assert!(printed.contains("version: \"8.0\"") && printed.contains("a: \"ON\""), "{printed}");
    assert_eq!(cluster(printed), cluster(text));
}

#[test]
fn a_printed_secret_keeps_its_type_and_every_character_of_its_values() {
    for value in ["0123", "no", "~", " a: b #c ", "two\nlines\n\n", "é\"'\\", &"word ".repeat(50)]
    {
        let text = format!("{SECRET}type: a/b\nstringData: {{password: {}}}", json!(value));
        let printed = read(text).unwrap().documents[0].yaml().unwrap();
        assert!(printed.contains("type: a/b"));
        assert_eq!(read(printed).unwrap().secret("own").unwrap().1.expose("password"), Some(value));
    }
}

fn search(spec: &str) -> String {
    shop(spec).replace("engine: mysql", "engine: solr")
}

#[test]
fn an_ensembles_pod_template_keeps_the_types_that_it_was_written_in() {
    let with = |template| search(&format!("solr:\n  zookeeper:\n    podTemplate: {template}"));
    let spec = cluster(with("{spec: {a: [{value: \"200\", port: 200}], mode: 0440}}")).spec;
    let template = json!({"spec": {"a": [{"value": "200", "port": 200}], "mode": 0o440}});
    assert_eq!(json!(spec.solr), json!({"zookeeper": {"podTemplate": template}}));
    assert_eq!(spec.pod_template, None);
    assert_eq!(
        refusal(with("[a]")),
        "m.yaml:8: spec.solr.zookeeper.podTemplate: must be a mapping"
    );
}

#[test]
fn solrs_fields_read_the_same_however_they_were_typed() {
    for (typed, clean) in
        [("25%", json!("25%")), ("2", json!(2)), ("'2'", json!(2)), ("2.0", json!(2))]
    {
        let spec = cluster(search(&format!("solr:\n  maxMembersUnavailable: {typed}"))).spec;
        assert_eq!(json!(spec.solr), json!({"maxMembersUnavailable": clean}));
    }
    let typed = "version: 9.10\ntls: {required: 'true'}\nstorage: {ephemeral: yes}\n\
        solr: {zookeeper: {members: '5', podTemplate: ~}, repositories: ~}";
    let clean = json!({
        "engine": "solr", "version": "9.10", "members": 3, "tls": {"required": true},
        "storage": {"ephemeral": true}, "solr": {"zookeeper": {"members": 5}},
    });
    assert_eq!(json!(cluster(search(typed)).spec), clean);
}

#[test]
fn a_bad_field_of_solrs_is_refused_with_the_line_field_and_fix() {
    for (solr, field, fix) in [
        ("maxMembersUnavailable: 0", "maxMembersUnavailable", "use a number from 1"),
        ("maxMembersUnavailable: 0.25", "maxMembersUnavailable", "a percentage from 1% to 100%"),
        ("maxMembersUnavailable: [2]", "maxMembersUnavailable", "is a list"),
        ("maxPodsUnavailable: 2", "maxPodsUnavailable", "\"maxMembersUnavailable\"?"),
        ("zookeeper: zk:2181", "zookeeper", "must be a mapping"),
        ("zookeeper: {members: 11}", "zookeeper.members", "use 1 to 9"),
        ("repositories: [{name: a}]", "repositories[0].destination", "is required"),
    ] {
        let refusal = refusal(search(&format!("solr:\n  {solr}")));
        assert!(refusal.starts_with(&format!("m.yaml:7: spec.solr.{field}: ")), "{refusal}");
        assert!(refusal.contains(fix), "{refusal}");
    }
}

#[test]
fn every_error_of_a_file_is_named_at_once_with_its_line() {
    let cluster = shop(
        "membrs: 3\nstorage: {size: 10GB, clas: a}\ndurability: strong\nversion: '5.7'\n\
         parameters:\n  read_only: 1\n  a.b: [1]\n  server_id: 2\nbackup: {destination: {ulr: x}}",
    );
    let database = "apiVersion: quorate.dev/v1beta1\nkind: LogicalDatabase\nmetadata: {name: a}\n\
        spec: {cluster: Shop, name: mysql, adopt: maybe}";
    let refusal = refusal(format!("{cluster}---\n{database}"));
    let places =
        refusal.lines().map(|line| line.splitn(3, ": ").take(2).collect::<Vec<_>>().join(" "));
    assert_eq!(
        places.collect::<Vec<_>>(),
        [
            "m.yaml:6 spec.membrs",
            "m.yaml:7 spec.storage.clas",
            "m.yaml:7 spec.storage.size",
            "m.yaml:8 spec.durability",
            "m.yaml:9 spec.version",
            "m.yaml:11 spec.parameters.read_only",
            "m.yaml:12 spec.parameters.a.b",
            "m.yaml:13 spec.parameters.server_id",
            "m.yaml:14 spec.backup.destination.ulr",
            "m.yaml:19 spec.adopt",
            "m.yaml:19 spec.cluster",
            "m.yaml:19 spec.name",
        ]
    );
}

#[test]
fn a_misspelt_field_is_not_also_reported_as_missing() {
    let operation = "apiVersion: quorate.dev/v1beta1\nkind: DatabaseOperation\nmetadata: {name: a}\n\
        spec: {cluster: shop, restrat: {}}";
    for text in [&shop("").replace("engine", "engin"), &shop("").replace("kind", "Kind"), operation]
    {
        assert_eq!(refusal(text).lines().count(), 1, "{}", refusal(text));
    }
}
