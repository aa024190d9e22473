//! Deleting clusters and pods.

mod stale;

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret, Service};
use quorate_api::{EventType, Ordinal};
use quorate_harness::eventually;
use quorate_harness::kubernetes::Namespace;
use quorate_operator::{Platform, Removal};
use serde_json::json;

use super::ENGINE;
use crate::steps::kubernetes::{Shop, in_namespace};

#[tier(Kubernetes)]
fn a_cluster_that_retains_its_data_returns_with_its_rows_and_its_password() -> Result<()> {
    in_namespace(ENGINE, |namespace| {
        let shop = namespace.create_cluster("shop", &[])?;
        let (password, mut ledger) = (shop.read_write()?.password, shop.write_some()?);
        for cascade in ["background", "foreground"] {
            namespace.kubectl(&format!("delete dbc/shop --cascade={cascade} --timeout=2m"))?;
            assert_eq!(namespace.list::<Pod>()?, []);
            namespace.submit("shop", &[])?;
            shop.verify(&ledger)?;
            assert!(shop.read_write()?.password == password, "the password has changed");
            ledger = ledger.and(shop.write_some()?);
        }
        Ok(())
    })
}

#[tier(Kubernetes)]
fn deletion_goes_by_uid_and_tells_a_pod_that_is_gone_from_one_that_is_refused() -> Result<()> {
    in_namespace(ENGINE, |namespace| {
        let spec = ["members: 1", "deletionPolicy: Delete"];
        let shop = &namespace.create_cluster("shop", &spec)?;
        let (old, old_rows) = (shop.resource()?, shop.write_some()?);
        let platform = stale::platform(namespace);
        let placed =
            namespace.runtime.block_on(platform.observe(&old))?.members[&Ordinal(0)].clone();

        let gone = platform.remove_member(
            &old,
            Ordinal(1),
            "0f6d3c52-7c1e-4b5a-9d27-3e8a41b6c0f9",
            Removal::Left,
        );
        namespace.runtime.block_on(gone)?;
        let event = shop.event("PodUpdate")?;
        assert_eq!(event.kind, EventType::Normal);
        assert!(event.message.contains("shop-1 was already gone"), "{event:?}");
        assert_eq!(shop.events("PodUpdateError")?, []);

        delete_past_a_refusal(shop, &*platform)?;
        assert_eq!(object_uids(namespace)?, [""; 0]);

        let ledger = namespace.create_cluster("shop", &spec)?.write_some()?;
        let before = object_uids(namespace)?;
        stale::act_on_deletion(namespace, platform, old, &placed)?;
        assert_eq!(object_uids(namespace)?, before);
        shop.verify(&ledger)?;
        let rows = shop.read_write()?.connect()?.rows()?;
        assert_eq!(old_rows.missing_from(&rows), old_rows.missing_from(&[].into()));
        Ok(())
    })
}

fn object_uids(namespace: &Namespace) -> Result<Vec<String>> {
    let (pods, claims) = (namespace.uids::<Pod>()?, namespace.uids::<PersistentVolumeClaim>()?);
    Ok([pods, claims, namespace.uids::<Secret>()?, namespace.uids::<Service>()?].concat())
}

fn delete_past_a_refusal(shop: &Shop, platform: &dyn Platform) -> Result<()> {
    let namespace = shop.platform();
    let refusal = Refusal::impose(namespace)?;
    namespace.kubectl("delete dbc/shop --wait=false")?;
    let event = shop.event("PodUpdateError")?;
    assert_eq!(event.kind, EventType::Warning);
    assert!(event.message.contains(Refusal::MESSAGE), "{event:?}");

    shop.wait_until_unavailable_for(&["being deleted", Refusal::MESSAGE])?;

    let (cluster, pods) = (shop.resource()?, namespace.uids::<Pod>()?);
    let again = platform.remove_member(&cluster, Ordinal(0), &pods[0], Removal::Left);
    assert!(namespace.runtime.block_on(again).is_err());
    assert_eq!(shop.events("PodUpdateError")?, [event], "each attempt adds an event");
    drop(refusal);
    namespace.kubectl("wait --for=delete dbc/shop --timeout=2m").map(drop)
}

/// An admission policy that lets no pod of a namespace be deleted, until it is dropped.
struct Refusal<'a>(&'a Namespace<'a>);

impl<'a> Refusal<'a> {
    const MESSAGE: &'static str = "pods stay here";
    const KINDS: [&'static str; 2] =
        ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"];

    fn impose(namespace: &'a Namespace<'a>) -> Result<Self> {
        let (refusal, name) = (Self(namespace), &namespace.name);
        let policy = json!({
            "matchConstraints": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
                "resourceRules": [{
                    "apiGroups": [""], "apiVersions": ["v1"],
                    "operations": ["DELETE"], "resources": ["pods"],
                }],
            },
            "validations": [{"expression": "false", "message": Self::MESSAGE}],
        });
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        for (kind, spec) in Self::KINDS.into_iter().zip([policy, binding]) {
            let object = json!({
                "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind,
                "metadata": {"name": name}, "spec": spec,
            });
            namespace.apply(&object.to_string())?;
        }
        eventually("the policy to take effect", || {
            let dry_run =
                namespace.attempt("kubectl", &["delete", "pod/shop-0", "--dry-run=server"])?;
            dry_run.failure(1, &[Self::MESSAGE])
        })?;
        Ok(refusal)
    }
}

impl Drop for Refusal<'_> {
    fn drop(&mut self) {
        let line = format!("delete {} {} --ignore-not-found", Self::KINDS.join(","), self.0.name);
        if let Err(error) = self.0.kubectl(&line) {
            eprintln!("{error:#}");
        }
    }
}
