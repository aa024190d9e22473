//! What `init` records, and when it asks for a flag.

use super::*;
use crate::{Error, Platform, Preferences, Topic, Unchecked, choose};

const HA: &str = "driver.longhorn.io";
const LOCAL: &str = "rancher.io/local-path";

fn postgres(id: &str, instances: u64) -> Value {
    object(CNPG, id, &format!("spec: {{instances: {instances}}}"))
}

fn storage(name: &str, provisioner: &str) -> Value {
    object(STORAGE_CLASS, name, &format!("provisioner: {provisioner}"))
}

fn ingress(name: &str) -> Value {
    object(INGRESS_CLASS, name, "")
}

fn default_since(year: u16, mut class: Value) -> Value {
    let kind = class["kind"].as_str().expect("it has a kind").to_lowercase();
    class["metadata"]["annotations"][format!("{kind}.kubernetes.io/is-default-class")] =
        json!("true");
    class["metadata"]["creationTimestamp"] = json!(format!("{year}-01-01T00:00:00Z"));
    class
}

/// A report on these objects and an HA PostgreSQL cluster.
fn beside_shop(objects: impl IntoIterator<Item = Value>) -> Report {
    discover(objects.into_iter().chain([postgres("data/shop", 3)]))
}

/// One suitable candidate for each question.
fn complete() -> Vec<Value> {
    let gateway = "spec: {gatewayClassName: edge, \
        listeners: [{allowedRoutes: {namespaces: {from: All}}}]}, \
        status: {conditions: [{type: Programmed, status: 'True'}]}";
    vec![
        postgres("data/shop", 3),
        object(MOCO, "data/till", "spec: {replicas: 3}"),
        storage("safe", HA),
        ingress("outer"),
        object(GATEWAY_CLASS, "edge", "status: {conditions: [{type: Accepted, status: 'True'}]}"),
        object(GATEWAY, "web/front", gateway),
        object(DRAGONFLY, "data/kv", "spec: {replicas: 2}"),
    ]
}

fn run(report: &Report, earlier: &Platform, preferences: &Preferences) -> Result<Platform, Error> {
    choose(report, earlier, preferences, CLUSTER_DOMAIN).map(|(next, _)| next)
}

fn first(report: &Report, preferences: &Preferences) -> Platform {
    run(report, &Platform::default(), preferences).expect("the choice is plain")
}

fn assert_refused(report: &Report, preferences: &Preferences, parts: &[&str]) {
    let answer = run(report, &Platform::default(), preferences);
    let Err(Error::Refused(message)) = &answer else { panic!("{parts:?}: {answer:?}") };
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?}: {message}");
}

fn no_flags() -> Preferences {
    Preferences::default()
}

fn postgres_flag(preferred: &str) -> Preferences {
    Preferences { postgres: Some(preferred.to_owned()), ..no_flags() }
}

fn with_unchecked(topic: Topic, report: Report) -> Report {
    let unchecked =
        Unchecked { topic, resource: "things.acme.test".into(), message: "forbidden".into() };
    Report { errors: vec![unchecked], ..report }
}

#[test]
fn ha_candidates_are_chosen_over_the_rest() {
    let rest = [
        postgres("data/lone", 1),
        object(CNPG, "data/copy", "spec: {instances: 3, replica: {enabled: true}}"),
        object(MOCO, "data/off", "spec: {replicas: 3, offline: true}"),
        object(STATEFUL_SET, "data/shared-mysql", "spec: {replicas: 3}"),
        default_since(2024, storage("disk", LOCAL)),
        object(GATEWAY, "web/broken", ""),
        object(DRAGONFLY, "data/cache", "spec: {replicas: 1}"),
    ];
    let platform = first(&discover(complete().into_iter().chain(rest)), &no_flags());
    for (key, value) in [
        ("postgres.operator", "cnpg"),
        ("postgres.namespace", "data"),
        ("postgres.name", "shop"),
        ("postgres.address", "shop-rw.data.svc.cluster.local:5432"),
        ("mysql.operator", "moco"),
        ("mysql.name", "till"),
        ("storageClass", "safe"),
        ("ingressClass", "outer"),
        ("gateway.name", "front"),
        ("redis.address", "kv.data.svc.cluster.local:6379"),
    ] {
        assert_eq!(platform.get(key), Some(value), "{key}");
    }
}

#[test]
fn the_choices_in_a_config_map_of_format_1_are_kept() {
    let stored = include_str!("../../fixtures/1/platform.json");
    let stored = Platform(serde_json::from_str(stored).unwrap());
    let with_rival = discover(complete().into_iter().chain([postgres("data/rival", 3)]));
    assert_eq!(run(&with_rival, &stored, &no_flags()), Ok(stored));
}

#[test]
fn default_class_wins_among_several() {
    let marked = |year, name| default_since(year, storage(name, HA));
    for (key, classes, winner) in [
        ("ingressClass", [ingress("a"), default_since(2024, ingress("b"))], "b"),
        ("storageClass", [storage("a", HA), marked(2024, "b")], "b"),
        ("storageClass", [marked(2023, "a"), marked(2024, "b")], "b"),
        ("storageClass", [marked(2024, "a"), marked(2024, "b")], "a"),
    ] {
        assert_eq!(first(&beside_shop(classes), &no_flags()).get(key), Some(winner), "{key}");
    }
}

#[test]
fn ambiguity_names_the_flag_and_the_candidates() {
    let two = |of, spec| ["data/one", "data/two"].map(|id| object(of, id, spec)).to_vec();
    let local = default_since(2024, storage("disk", LOCAL));
    for (flag, objects) in [
        ("--postgres", two(ZALANDO, "spec: {numberOfInstances: 2}")),
        ("--mysql", two(MOCO, "spec: {replicas: 3}")),
        ("--redis", two(DRAGONFLY, "spec: {replicas: 2}")),
        ("--storage-class", vec![storage("one", HA), storage("two", HA), local]),
        ("--ingress-class", vec![ingress("one"), ingress("two")]),
        ("--ingress-class", ["one", "two"].map(|name| default_since(2024, ingress(name))).to_vec()),
    ] {
        assert_refused(&beside_shop(objects), &no_flags(), &[flag, "one,", "two"]);
    }
}

#[test]
fn no_ha_candidate_names_every_flag_that_is_needed() {
    let report = discover([
        postgres("data/lone", 1),
        object(STATEFUL_SET, "data/shared-mysql", ""),
        storage("disk", "ebs.csi.aws.com"),
    ]);
    assert_refused(&report, &no_flags(), &["--postgres", "--mysql", "--storage-class", "not HA"]);
    assert_refused(&discover([]), &no_flags(), &["--postgres", "--mysql"]);
}

#[test]
fn flag_accepts_what_is_not_ha_with_a_warning() {
    let report = beside_shop([storage("disk", "ebs.csi.aws.com")]);
    let preferences = Preferences { storage_class: Some("disk".into()), ..no_flags() };
    let (next, notes) =
        choose(&report, &Platform::default(), &preferences, CLUSTER_DOMAIN).unwrap();
    assert_eq!(next.get("storageClass"), Some("disk"));
    assert!(notes.iter().any(|note| note.starts_with("warning: disk")), "{notes:?}");
}

#[test]
fn flag_has_to_name_one_cluster_that_takes_writes() {
    let copy = object(CNPG, "data/copy", "spec: {instances: 3, replica: {enabled: true}}");
    let report = beside_shop([postgres("web/shop", 3), copy]);
    for preferred in ["web/shop", "cnpg/web/shop"] {
        assert_eq!(
            first(&report, &postgres_flag(preferred)).get("postgres.namespace"),
            Some("web")
        );
    }
    for (preferred, why) in [
        ("shop", "cnpg/data/shop, cnpg/web/shop"),
        ("hop", "there is no"),
        ("copy", "read-only"),
        ("acme/web/shop", "zalando"),
    ] {
        assert_refused(&report, &postgres_flag(preferred), &["--postgres", why]);
    }
}

#[test]
fn second_run_changes_nothing_even_without_the_flags() {
    let several = || beside_shop([postgres("data/other", 3), postgres("data/lone", 1)]);
    for (report, preferences) in [
        (discover(complete()), no_flags()),
        (several(), postgres_flag("other")),
        (several(), postgres_flag("lone")),
        (several(), postgres_flag("none")),
    ] {
        let platform = first(&report, &preferences);
        assert_eq!(run(&report, &platform, &preferences).as_ref(), Ok(&platform));
        assert_eq!(run(&report, &platform, &no_flags()).as_ref(), Ok(&platform));
    }
}

#[test]
fn new_candidate_and_foreign_keys_change_nothing() {
    let mut platform = first(&beside_shop([]), &no_flags());
    platform.0.insert("team".into(), "payments".into());
    assert_eq!(run(&beside_shop([postgres("data/new", 5)]), &platform, &no_flags()), Ok(platform));
}

const TOPICS: [(Topic, &str); 5] = [
    (Topic::Databases, "--postgres"),
    (Topic::StorageClasses, "--storage-class"),
    (Topic::IngressClasses, "--ingress-class"),
    (Topic::Gateways, "--gateway"),
    (Topic::Redis, "--redis"),
];

#[test]
fn what_could_not_be_checked_is_never_taken_for_none() {
    for (topic, flag) in TOPICS {
        // Even one fit candidate may have a rival that was not seen.
        for report in [discover([]), discover(complete())] {
            let parts = [flag, "things.acme.test could not be checked"];
            assert_refused(&with_unchecked(topic, report), &no_flags(), &parts);
        }
    }
    let blind = with_unchecked(Topic::Databases, discover([]));
    assert_refused(&blind, &postgres_flag("shop"), &["\"shop\" was found, and things.acme.test"]);
}

#[test]
fn earlier_choice_stays_when_it_cannot_be_checked() {
    let platform = first(&discover(complete()), &no_flags());
    let errors =
        TOPICS.iter().flat_map(|topic| with_unchecked(topic.0, discover([])).errors).collect();
    assert_eq!(run(&Report { errors, ..discover([]) }, &platform, &no_flags()), Ok(platform));
}
