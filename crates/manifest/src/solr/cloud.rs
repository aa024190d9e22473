//! A `SolrCloud` becomes a `DatabaseCluster`.

use quorate_api::{ClusterSpec, DatabaseCluster, Invalid, Metadata, Solr};
use quorate_engines::PROFILES;

use super::pods::Pod;
use super::{access, ensemble, repositories, server, storage, updates};
use crate::foreign::Section;

const ENGINE: &str = "solr";

pub fn convert(root: &Section<'_>, metadata: Metadata) -> Result<DatabaseCluster, Invalid> {
    let profile = PROFILES.iter().find(|profile| profile.name == ENGINE);
    let profile = profile.ok_or_else(|| root.get("kind").refusal("this build runs no Solr"))?;
    let spec = root.get("spec").section()?;
    let objects = spec.get("customSolrKubeOptions").section()?;
    check_objects(&objects)?;
    spec.get("busyBoxImage").drop_with_note("Quorate runs no such container");
    if !metadata.labels.is_empty() {
        let labels = root.get("metadata").section()?.get("labels");
        labels.note("carried to the cluster only, not to its pods or Services");
    }

    let options = objects.get("podOptions").section()?;
    let image = spec.get("solrImage").section()?;
    let mut pod = Pod::of_solr(&options, &image, &server::variables(&spec)?)?;
    let (version, image) = server::release(&image, profile)?;
    let mut ours = ClusterSpec {
        version,
        image,
        members: members(&spec)?,
        resources: super::pods::resources(&options, "spec.resources")?,
        parameters: server::parameters(&spec, profile)?,
        admin_secret_name: access::admin_secret(&spec.get("solrSecurity"), &metadata)?,
        tls: access::tls(&spec)?,
        services: access::services(&spec, &objects, profile)?,
        ..ClusterSpec::of_engine(ENGINE)
    };
    server::compare_heap(&spec.get("solrJavaMem"), ours.memory_bytes())?;
    storage::convert(&spec.get("dataStorage").section()?, &mut ours)?;
    let solr = Solr {
        zookeeper: ensemble::convert(&spec.get("zookeeperRef").section()?, &mut ours)?,
        repositories: repositories::convert(&spec.get("backupRepositories"), &metadata, &mut pod)?,
        ..updates::convert(&spec)?
    };
    ours.solr = Some(solr).filter(|solr| *solr != Solr::default());
    ours.pod_template = pod.template();
    Ok(DatabaseCluster { metadata, spec: ours, status: None, unreadable: None })
}

fn members(spec: &Section<'_>) -> Result<u16, Invalid> {
    let replicas = spec.get("replicas");
    match replicas.becomes("spec.members").read()? {
        // Any number that the conversion chose would scale the cluster when it starts again.
        Some(0) => Err(replicas.refusal(
            "a stopped cluster keeps its members; give their number, convert, and set spec.stopped",
        )),
        written => Ok(written.unwrap_or(3)),
    }
}

/// Drops or refuses the options for objects that only the Solr operator creates.
fn check_objects(objects: &Section<'_>) -> Result<(), Invalid> {
    const NO_MAP: &str = "Quorate makes no ConfigMap";
    objects.get("statefulSetOptions").drop_with_note("Quorate manages pods directly");
    let map = objects.get("configMapOptions").section()?;
    map.drop_with_note(&[("annotations", NO_MAP), ("labels", NO_MAP)]);
    map.get("providedConfigMap").forbid(
        "Quorate writes solr.xml and the logging configuration itself; remove this, and give the \
         settings as -Dname=value in solrOpts",
    )
}
