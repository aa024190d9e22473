//! `doctor` against a real API server: how it scales, and what it makes of the vendors' own files.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use quorate_harness::kubernetes::{Namespace, TestCluster, loose_definition};
use quorate_harness::{Engine, Running, files_below, lock_binary};
use serde_json::{Value, json};

use crate::series::yes_or_no;

const SIZES: [u32; 2] = [500, 5000];
const PAGE: u32 = 500;
const MOST_SLOWER: f64 = 12.0;

fn in_namespace(binary: &Path, work: impl FnOnce(&Namespace) -> Result<()> + Send) -> Result<()> {
    let _lock = lock_binary(binary)?;
    Namespace::with(&TestCluster::start(binary)?, Engine::Postgres, work)
}

fn databases(test_cluster: &TestCluster, namespace: &str, flags: &[&str]) -> Result<Vec<Value>> {
    let mut doctor = test_cluster.command("quorate");
    doctor.env_remove("QUORATE_DIR").args(["doctor", "-o", "json", "-n", namespace]).args(flags);
    let printed = Running::start(&mut doctor)?.finish()?.success()?;
    Ok(serde_json::from_value(serde_json::from_str::<Value>(&printed)?["databases"].take())?)
}

/// The lists of that group that the API server has answered.
fn lists(namespace: &Namespace, group: &str) -> Result<u32> {
    let metrics = namespace.test_cluster.kubectl(&["get", "--raw", "/metrics"])?;
    let parts = ["apiserver_request_total{", group, r#"verb="LIST""#, r#"scope="namespace""#];
    let own = metrics.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
    own.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<u32>()?)).sum()
}

/// Times `doctor` at each size. Fails if it takes more requests than pages.
pub fn scale(binary: &Path, runs: u16) -> Result<()> {
    const GROUP: &str = "postgresql.cnpg.io";
    let measure = |namespace: &Namespace, from: u32, size: u32| {
        let object = |number| {
            let metadata = json!({"name": format!("db-{number}"), "namespace": namespace.name});
            let spec = json!({"instances": 3, "description": "x".repeat(2000)});
            json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Cluster", "metadata": metadata, "spec": spec})
        };
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter((from..size).map(object))});
        namespace.test_cluster.kubectl_with_input(
            &["create", "--validate=false", "--output=name", "--filename=-"],
            &list.to_string(),
        )?;
        let (before, mut times) = (lists(namespace, GROUP)?, Vec::new());
        for _ in 0..runs {
            let start = Instant::now();
            let found = databases(namespace.test_cluster, &namespace.name, &[])?.len();
            times.push(start.elapsed());
            ensure!(found == size as usize, "it found {found} of {size}");
        }
        times.sort();
        let (median, requests) =
            (times[times.len() / 2], (lists(namespace, GROUP)? - before) / u32::from(runs));
        println!(
            "{size} clusters: median {median:.3?} of {times:.3?}, in {requests} requests for that kind"
        );
        ensure!(requests == size.div_ceil(PAGE), "that is not one list in pages of {PAGE}");
        Ok(median)
    };
    in_namespace(binary, |namespace| {
        namespace.with_definitions(&loose_definition(&format!("{GROUP}/Cluster/clusters"))?, || {
            let [few, many] = SIZES;
            let (short, long) = (measure(namespace, 0, few)?, measure(namespace, few, many)?);
            let ratio = long.div_duration_f64(short);
            println!(
                "{ratio:.1} times as long. At most {MOST_SLOWER}: {}.",
                yes_or_no(ratio <= MOST_SLOWER)
            );
            Ok(())
        })
    })
}

/// Each folder in `root` that has a `crd.yaml` is one vendor's, and its other files are examples.
/// Fails unless `doctor` reads an example the same from its file and, with its defaults, from the server.
pub fn vendors(binary: &Path, root: &Path) -> Result<()> {
    let mut folders = BTreeMap::<_, Vec<_>>::new();
    for file in files_below(&root.canonicalize()?) {
        let definition = file.with_file_name("crd.yaml");
        if definition.exists() && definition != file && file.extension() == Some(OsStr::new("yaml"))
        {
            folders.entry(definition).or_default().push(file);
        }
    }
    ensure!(!folders.is_empty(), "no folder there has a crd.yaml");
    in_namespace(binary, |namespace| {
        let mut failures = 0;
        for (definition, examples) in &folders {
            namespace.with_definitions(&fs::read_to_string(definition)?, || {
                for file in examples {
                    let outcome = compare(namespace, file);
                    failures += usize::from(outcome.is_err());
                    println!(
                        "{}: {}",
                        file.display(),
                        outcome.unwrap_or_else(|error| format!("{error:#}"))
                    );
                }
                Ok(())
            })?;
        }
        ensure!(failures == 0, "{failures} examples failed");
        Ok(())
    })
}

/// A vendor's example may be newer than its definition.
fn in_served_versions(test_cluster: &TestCluster, example: &str) -> Result<String> {
    let served = test_cluster.kubectl(&["api-versions"])?;
    let served_version = |line: &str| {
        let version = line.strip_prefix("apiVersion: ")?;
        let group = format!("{}/", version.split_once('/')?.0);
        let other = served.lines().find(|served| served.starts_with(&group))?;
        served.lines().all(|served| served != version).then(|| format!("apiVersion: {other}"))
    };
    Ok(example
        .lines()
        .map(|line| served_version(line).unwrap_or_else(|| line.into()) + "\n")
        .collect())
}

fn compare(namespace: &Namespace, file: &Path) -> Result<String> {
    let (test_cluster, path) =
        (namespace.test_cluster, file.to_str().context("its path is not UTF-8")?);
    let offline = databases(test_cluster, &namespace.name, &["-f", path])?;
    let first = offline.first().context("nothing was found in it")?;
    // An example may name a namespace of its own.
    let own_namespace = first["namespace"].as_str().unwrap_or_default();
    let example = in_served_versions(test_cluster, &fs::read_to_string(file)?)?;
    let kubectl = |verb: &[&str]| {
        test_cluster.kubectl_with_input(
            &[verb, &["--namespace", own_namespace, "--filename=-"]].concat(),
            &example,
        )
    };
    let is_made = test_cluster.kubectl(&["create", "namespace", own_namespace]).is_ok();
    // An example may also have fields that its definition has dropped.
    kubectl(&["create", "--validate=false"])?;
    let live = databases(test_cluster, own_namespace, &[])?;
    // No operator runs that would take these off.
    kubectl(&["patch", "--type=merge", r#"--patch={"metadata":{"finalizers":null}}"#])?;
    kubectl(&["delete"])?;
    if is_made {
        test_cluster.kubectl(&["delete", "namespace", own_namespace])?;
    }
    ensure!(live == offline, "its file gives {}, and the server {}", json!(offline), json!(live));
    Ok(format!("{} instances, HA {}, {}", first["instances"], first["ha"], first["rwService"]))
}
