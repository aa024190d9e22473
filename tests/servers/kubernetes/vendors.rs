//! `doctor`, `init` and `provision` on real servers, in pods that look like other vendors'.

mod catalogue;
mod servers;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use quorate_api::Address;
use quorate_harness::kubernetes::{Namespace, loose_definition};
use quorate_harness::{Engine, Login, Outcome, Platform, Session, eventually};
use serde_json::{Value, json};

use self::catalogue::{VENDORS, Vendor};
use crate::steps::kubernetes::{if_testbed, in_namespace};

const ODD_NAME: &str = "o'd\"d`; -- é%_$(x)";
const ODD_PASSWORD: &str = " p'a\"s\\s`$(x) Zq7telltale;%é ";

fn family(engine: Engine) -> &'static str {
    engine.pick("mysql", "postgres")
}

fn init(namespace: &Namespace, flags: &[&str]) -> Result<Outcome> {
    namespace.attempt("quorate", &[&["init", "--storage-class=none"], flags].concat())
}

fn provision(
    namespace: &Namespace,
    application: &str,
    engine: Engine,
    flags: &[&str],
) -> Result<Outcome> {
    let usual = [
        "provision",
        application,
        "--engine",
        family(engine),
        "--platform-namespace",
        &namespace.name,
    ];
    let outcome = namespace.attempt("quorate", &[&usual, flags].concat())?;
    assert!(!outcome.to_string().contains("Zq7telltale"), "{outcome}");
    Ok(outcome)
}

fn values(namespace: &Namespace, secret: &str) -> Result<BTreeMap<String, String>> {
    let data = namespace.get::<Secret>(secret)?.data.context("it is empty")?;
    data.into_iter().map(|(key, value)| Ok((key, String::from_utf8(value.0)?))).collect()
}

/// Logs in as an application would, with nothing but its Secret.
fn log_in(namespace: &Namespace, engine: Engine, secret: &str) -> Result<Session> {
    let keys = values(namespace, secret)?;
    let host = keys["host"].trim_end_matches(".cluster.local").to_owned();
    let address = namespace.reach(Address { host, port: keys["port"].parse()? })?;
    let login = Login {
        engine,
        address,
        username: keys["user"].clone(),
        password: keys["password"].clone(),
    };
    eventually("the Service to lead there", || login.connect_to(&keys["database"]))
}

fn give_secret(namespace: &Namespace, (name, key): (&str, &str)) -> Result<()> {
    let data = json!({key: servers::ROOT_PASSWORD});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
    namespace.apply(&secret.to_string()).map(drop)
}

/// Labels the pods as that vendor's operator would, and chooses that cluster with `init`.
fn imitate(namespace: &Namespace, vendor: &Vendor) -> Result<()> {
    let Vendor { id, engine, spec, labels, role, .. } = *vendor;
    let [group, kind, _] = Vec::from_iter(vendor.kind.split('/'))[..] else { unreachable!() };
    namespace.apply(&format!(
        "apiVersion: {group}/v1\nkind: {kind}\nmetadata: {{name: {id}}}\nspec: {spec}"
    ))?;
    vendor.secret.into_iter().try_for_each(|secret| give_secret(namespace, secret))?;
    let [reader, writer] = servers::pods(engine);
    servers::label(namespace, &reader, labels)?;
    servers::label(namespace, &writer, &format!("{labels} {role}"))?;
    servers::expose(namespace, engine, vendor.service)?;
    let other = engine.pick("--postgres=none", "--mysql=none");
    init(namespace, &["--yes", other, &format!("--{}={id}", family(engine))])?.success().map(drop)
}

/// Runs a scenario with two servers of that engine, after a database was made for each of its vendors.
fn with_vendors(
    engine: Engine,
    scenario: impl FnOnce(&Namespace, &Vendor) -> Result<()> + Send,
) -> Result<()> {
    let own = Vec::from_iter(VENDORS.iter().filter(|vendor| vendor.engine == engine));
    let definitions: String =
        own.iter().map(|vendor| loose_definition(vendor.kind)).collect::<Result<_>>()?;
    let work = |namespace: &Namespace| {
        servers::start(namespace, engine)?;
        for vendor in &own {
            imitate(namespace, vendor)?;
            let (application, [_, writer]) = (format!("on-{}", vendor.id), servers::pods(engine));
            let printed = provision(namespace, &application, engine, &[])?.success()?;
            assert!(printed.contains(&writer), "{printed}");
            let secret = format!("{application}-{}", family(engine));
            let host = format!("{}.{}.svc.cluster.local", vendor.service, namespace.name);
            assert_eq!(values(namespace, &secret)?["host"], host);
            log_in(namespace, engine, &secret)?
                .execute("CREATE TABLE notes (id INT PRIMARY KEY)")?;
        }
        let last = own.last().context("it has no vendor")?;
        odd_text_stays_text_and_a_second_run_keeps_everything(namespace, engine)?;
        a_stale_label_leads_no_write_to_the_reader(namespace, last)?;
        scenario(namespace, last)
    };
    in_namespace(engine, |namespace| {
        if_testbed(namespace, "other vendors' kinds", || {
            namespace.with_definitions(&definitions, || work(namespace))
        })
    })
}

fn odd_text_stays_text_and_a_second_run_keeps_everything(
    namespace: &Namespace,
    engine: Engine,
) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new()?;
    writeln!(file, "{ODD_PASSWORD}")?;
    let (path, names) = (
        format!("--password-file={}", file.path().display()),
        ["--database", ODD_NAME, "--user", ODD_NAME],
    );
    provision(namespace, "odd", engine, &[&names[..], &[&path]].concat())?.success()?;
    let secret = format!("odd-{}", family(engine));
    let before = values(namespace, &secret)?;
    assert_eq!(
        [&before["database"], &before["user"], &before["password"]],
        [ODD_NAME, ODD_NAME, ODD_PASSWORD]
    );
    let mut session = log_in(namespace, engine, &secret)?;
    session.execute("CREATE TABLE notes (id INT PRIMARY KEY)")?;
    session.execute("INSERT INTO notes VALUES (7)")?;

    provision(namespace, "thief", engine, &names)?.failure(2, &["exist already", "--adopt"])?;
    assert!(provision(namespace, "odd", engine, &[])?.success()?.contains("is kept"));
    assert_eq!(values(namespace, &secret)?, before);
    assert_eq!(log_in(namespace, engine, &secret)?.value::<u32>("SELECT id FROM notes")?, 7);

    provision(namespace, "heir", engine, &[&names[..], &["--adopt"]].concat())?.success()?;
    provision(namespace, "odd", engine, &[])?.failure(2, &["exist already", "--adopt"])?;
    log_in(namespace, engine, &format!("heir-{}", family(engine)))?;
    Ok(())
}

fn a_stale_label_leads_no_write_to_the_reader(
    namespace: &Namespace,
    vendor: &Vendor,
) -> Result<()> {
    let (engine, [reader, writer]) = (vendor.engine, servers::pods(vendor.engine));
    servers::label(namespace, &reader, &format!("{} {}", vendor.labels, vendor.role))?;
    servers::label(namespace, &writer, "")?;
    provision(namespace, "late", engine, &[])?.failure(1, &[&format!("{reader} is read-only")])?;
    servers::label(namespace, &writer, vendor.labels)?;
    assert!(provision(namespace, "late", engine, &[])?.success()?.contains(&writer));
    log_in(namespace, engine, &format!("late-{}", family(engine))).map(drop)
}

#[tier(Full)]
fn each_operator_of_postgres_is_discovered_chosen_and_given_a_database() -> Result<()> {
    with_vendors(Engine::Postgres, |namespace, _| {
        let report: Value = serde_json::from_str(&namespace.quorate(&["doctor", "-o", "json"])?)?;
        let found = report["databases"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|database| database["ha"] == true);
        assert_eq!(
            BTreeSet::from_iter(found.filter_map(|database| database["operator"].as_str())),
            ["cnpg", "crunchy", "kubeblocks", "percona-pg", "stackgres", "zalando"].into()
        );
        assert_eq!(report["errors"], json!([]));

        let version = || {
            anyhow::Ok(namespace.get::<ConfigMap>("quorate-platform")?.metadata.resource_version)
        };
        let before = version()?;
        assert!(init(namespace, &["--yes"])?.success()?.contains("unchanged"));
        let unconfirmed = init(namespace, &["--postgres=cnpg"])?;
        assert!(
            unconfirmed.stdout.contains("~ postgres.operator: kubeblocks -> cnpg"),
            "{unconfirmed}"
        );
        unconfirmed.failure(2, &["--yes"])?;
        assert_eq!(version()?, before);

        namespace.kubectl(
            r#"patch configmap quorate-platform --patch={"data":{"postgres.operator":"acme"}}"#,
        )?;
        provision(namespace, "new", Engine::Postgres, &[])?
            .failure(2, &["acme", "cnpg, zalando"])?;
        namespace.kubectl("delete configmap quorate-platform")?;
        init(namespace, &["--yes"])?.failure(2, &["could be any of", "--postgres"])?;
        a_user_without_rights_is_told_so(namespace)
    })
}

fn a_user_without_rights_is_told_so(namespace: &Namespace) -> Result<()> {
    let mut config: Value =
        serde_json::from_str(&namespace.kubectl("config view --raw --minify -o json")?)?;
    config["users"][0]["user"] =
        json!({"token": namespace.kubectl("create token default")?.trim()});
    let mut file = tempfile::NamedTempFile::new()?;
    write!(file, "{config}")?;
    let mut command = namespace.test_cluster.command("quorate");
    command.current_dir("/").env("KUBECONFIG", file.path()).arg("doctor");
    let printed = quorate_harness::Running::start(&mut command)?.finish()?.success()?;
    assert!(printed.contains("Databases: could not check"), "{printed}");
    assert!(
        printed.contains("clusters.postgresql.cnpg.io") && !printed.contains("classes: none"),
        "{printed}"
    );
    Ok(())
}

#[tier(Full)]
fn each_operator_of_mysql_is_given_a_database_and_shared_mysql_is_the_fallback() -> Result<()> {
    const SHARED: &str = "{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: shared-mysql}, spec: {
        selector: {matchLabels: {never: made}},
        template: {metadata: {labels: {never: made}}, spec: {containers: [{name: mysql, image: 'mysql:8.4'}]}}}}";
    with_vendors(Engine::MySql, |namespace, _| {
        namespace.kubectl("delete configmap quorate-platform")?;
        // The namespace refuses this one's own pod.
        namespace.apply(&format!("---\n{SHARED}"))?;
        give_secret(namespace, ("shared-mysql-admin", "MYSQL_ROOT_PASSWORD"))?;
        servers::pods(Engine::MySql)
            .iter()
            .try_for_each(|pod| servers::label(namespace, pod, "app=shared-mysql"))?;
        servers::expose(namespace, Engine::MySql, "shared-mysql")?;

        let outcome = provision(namespace, "plain", Engine::MySql, &["-o", "json"])?;
        assert!(outcome.stderr.contains("falls back to shared-mysql"), "{outcome}");
        let printed: BTreeMap<String, String> = serde_json::from_str(&outcome.success()?)?;
        assert_eq!(printed, values(namespace, "plain-mysql")?);
        log_in(namespace, Engine::MySql, "plain-mysql").map(drop)
    })
}

#[tier(Full)]
fn the_operator_of_mariadb_is_given_a_database() -> Result<()> {
    with_vendors(Engine::MariaDb, |namespace, _| {
        let printed = provision(namespace, "late", Engine::MariaDb, &["-o", "env"])?.success()?;
        assert!(printed.lines().any(|line| line == "DB_NAME=late"), "{printed}");
        Ok(())
    })
}

#[tier(Full)]
fn quorates_own_cluster_takes_a_provision_and_a_logical_database() -> Result<()> {
    in_namespace(super::ENGINE, |namespace| {
        let (engine, shop) = (namespace.engine, namespace.create_cluster("shop", &["members: 2"])?);
        let own = format!("--postgres=quorate/{}/shop", namespace.name);
        let others = ["--mysql=none", "--ingress-class=none", "--gateway=none", "--redis=none"];
        init(namespace, &[&others[..], &["--yes", &own]].concat())?.success()?;
        provision(namespace, "blog", engine, &[])?.success()?;
        log_in(namespace, engine, "blog-postgres")?.execute("CREATE TABLE notes (id INT)")?;

        let manifest = "apiVersion: quorate.dev/v1beta1\nkind: LogicalDatabase\nmetadata: {name: wiki}\n\
            spec: {cluster: shop, deletionPolicy: Delete}";
        namespace.apply(manifest)?;
        namespace.kubectl("wait --for=condition=Ready ldb/wiki --timeout=2m")?;
        log_in(namespace, engine, "wiki-database")?.execute("CREATE TABLE notes (id INT)")?;
        namespace.kubectl("delete ldb/wiki --timeout=2m")?;
        let names =
            shop.read_write()?.connect()?.query::<String>("SELECT datname FROM pg_database")?;
        assert!(names.contains(&"blog".into()) && !names.contains(&"wiki".into()), "{names:?}");
        assert!(namespace.get::<Secret>("wiki-database").is_err());
        // One that is left must not hold up the end of its namespace.
        namespace.apply(manifest)?;
        namespace.kubectl("wait --for=condition=Ready ldb/wiki --timeout=2m")?;
        namespace.kubectl("delete dbc/shop ldb/wiki --timeout=3m").map(drop)
    })
}
