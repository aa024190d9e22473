//! Specs and operations that come by way of the API, beside other owners of the spec.

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use quorate_api::Phase;

use super::ENGINE;
use crate::steps::kubernetes::{Shop, UNSTARTABLE, in_namespace};

#[tier(Full)]
fn a_stuck_rollout_yields_to_the_next_spec_and_operations_respect_other_owners() -> Result<()> {
    in_namespace(ENGINE, |namespace| {
        let shop = &namespace.create_cluster("shop", &[])?;
        a_pod_that_cannot_start_halts_the_rollout_at_one_member(shop)?;
        a_field_that_flux_manages_is_left_to_it(shop)?;

        let (ledger, claims) = (shop.write_some()?, namespace.uids::<PersistentVolumeClaim>()?);
        shop.run("stop", &[])?;
        assert_eq!(namespace.list::<Pod>()?.len(), 0);
        namespace.apply(&operation("again", "start: {}"))?;
        namespace
            .kubectl("wait dbop/again --for=jsonpath={.status.phase}=Succeeded --timeout=2m")?;
        shop.verify(&ledger)?;
        assert_eq!(namespace.uids::<PersistentVolumeClaim>()?, claims);
        Ok(())
    })
}

fn operation(name: &str, act: &str) -> String {
    let head = "apiVersion: quorate.dev/v1beta1\nkind: DatabaseOperation";
    format!("{head}\nmetadata: {{name: {name}}}\nspec: {{cluster: shop, {act}}}")
}

fn a_pod_that_cannot_start_halts_the_rollout_at_one_member(shop: &Shop) -> Result<()> {
    let namespace = shop.platform();
    let (pods, writer) = (namespace.uids::<Pod>()?, shop.writer(2)?);
    namespace.submit("shop", &[UNSTARTABLE])?;
    let status = shop.wait_until("the cause", |status| status.message.contains("mislaid"))?;
    assert_eq!((status.phase, status.ready_members), (Phase::Degraded, 2));

    namespace.submit("shop", &[])?;
    shop.verify(&writer.finish()?)?;
    let now = namespace.uids::<Pod>()?;
    assert!(now[..2] == pods[..2] && now[2] != pods[2], "{pods:?} became {now:?}");
    Ok(())
}

fn a_field_that_flux_manages_is_left_to_it(shop: &Shop) -> Result<()> {
    let namespace = shop.platform();
    let as_flux =
        ["apply", "--server-side", "--field-manager=kustomize-controller", "--filename=-"];
    let arguments = [&as_flux[..], &["--namespace", &namespace.name]].concat();
    namespace.test_cluster.kubectl_with_input(&arguments, &shop.manifest(&["members: 3"]))?;

    let patch = r#"{"spec":{"members":5}}"#;
    namespace.attempt("quorate", &["scale", "shop", "5"])?.failure(2, &["Flux", patch])?;
    namespace.apply(&operation("grow", "scale: {by: 2}"))?;
    assert!(shop.event("OperationFailed")?.message.ends_with(patch));
    assert_eq!(shop.resource()?.spec.members, 3);

    shop.run("set", &[&format!("{}=77", ENGINE.dynamic_setting())])?;
    assert_eq!(shop.variable(ENGINE.dynamic_setting())?, ["77"; 3]);
    Ok(())
}
