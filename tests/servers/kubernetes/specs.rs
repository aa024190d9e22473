//! Specs that cannot be met.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Service;
use quorate_api::{Event, EventType};
use quorate_harness::{Cluster, eventually};

use super::ENGINE;
use crate::steps::kubernetes::{Shop, in_namespace};

/// A cluster's name, a line of its spec, and words that name the cause.
const CASES: [(&str, &str, &str); 7] = [
    ("class", "storage: {className: marble}", "no storage class marble"),
    ("secret", "adminSecretName: mislaid", "mislaid"),
    ("unschedulable", "podTemplate: {spec: {nodeSelector: {disk: marble}}}", "cannot be scheduled"),
    ("image", "image: localhost/absent:1", "cannot pull the image localhost/absent:1"),
    ("taken", "", "Service taken-rw exists"),
    ("nested", "parameters: {max_connections: {at_most: 200}}", "max_connections"),
    ("misspelt", "podTemplate: {spec: {nodeSelektor: {disk: ssd}}}", "nodeSelektor"),
];

fn expect_cause(cluster: &Shop, cause: &str) -> Result<()> {
    cluster
        .wait_until(&format!("{cause:?} in the status"), |status| status.message.contains(cause))?;
    eventually(&format!("{cause:?} in a warning"), || {
        let events: Vec<Event> = serde_json::from_str(&cluster.run("events", &["-o", "json"])?)?;
        let names_cause =
            |event: &Event| event.kind == EventType::Warning && event.message.contains(cause);
        ensure!(events.iter().any(names_cause), "the events are {events:?}");
        Ok(())
    })
}

#[tier(Full)]
fn a_spec_that_cannot_be_met_shows_its_cause_and_stalls_no_other_cluster() -> Result<()> {
    in_namespace(ENGINE, |namespace| {
        namespace.kubectl("create service clusterip taken-rw --tcp=80")?;
        let foreign = namespace.get::<Service>("taken-rw")?;
        for (name, line, _) in CASES {
            namespace.submit(name, &["members: 1", line])?;
        }
        let good = namespace.create_cluster("good", &["members: 1"])?;
        good.verify(&good.write_some()?)?;
        for (name, _, cause) in CASES {
            expect_cause(&Cluster::new(namespace, name), cause)?;
        }
        assert_eq!(namespace.get::<Service>("taken-rw")?, foreign);

        namespace.kubectl("delete service taken-rw")?;
        namespace.submit("unschedulable", &["members: 1"])?;
        for name in ["taken", "unschedulable"] {
            let corrected = namespace.prepare(name)?;
            corrected.verify(&corrected.write_some()?)?;
        }
        Ok(())
    })
}
