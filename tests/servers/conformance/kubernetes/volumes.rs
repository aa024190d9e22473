//! Volumes that fill, grow, and cannot grow.

use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use quorate_api::{Condition, EventType, Phase};
use quorate_harness::Timeouts;

use super::ENGINE;
use crate::steps::kubernetes::{Shop, if_testbed, in_namespace};

#[tier(Kubernetes on Postgres)]
fn a_full_volume_grows_and_a_size_that_is_refused_blocks_nothing() -> Result<()> {
    in_namespace(ENGINE, |namespace| {
        if_testbed(namespace, "a full volume", || {
            let storage = "storage: {size: 256Mi, className: bounded}";
            let shop = &namespace.create_cluster("shop", &["members: 1", storage])?;
            let ledger = shop.write_some()?;
            fill(shop)?;
            shop.run("expand", &["1Gi"])?;
            let ledger = ledger.and(shop.write_some()?);
            shop.verify(&ledger)?;

            a_refused_size_is_shown_and_withdrawn(shop)?;
            shop.verify(&ledger).map(drop)
        })
    })
}

/// Writes until the server stops, or stops answering.
fn fill(shop: &Shop) -> Result<()> {
    let timeouts = Timeouts { read: std::time::Duration::from_secs(5), ..Timeouts::default() };
    let mut session = shop.read_write()?.connect_within(timeouts)?;
    assert!((0..300).any(|_| session.add_mebibyte().is_err()), "the volume never filled");
    shop.wait_until("the warning", |status| status.is(Condition::VOLUME_FILLING)).map(drop)
}

fn a_refused_size_is_shown_and_withdrawn(shop: &Shop) -> Result<()> {
    let namespace = shop.platform();
    let quorate = |arguments| namespace.attempt("quorate", arguments);
    quorate(&["expand", "shop", "500Ti"])?.failure(1, &["no disk is that large", "back to 1Gi"])?;
    assert_eq!(shop.event("PVCExpansionError")?.kind, EventType::Warning);
    assert_eq!(shop.status()?.phase, Phase::Degraded);
    shop.run("set", &[&format!("{}=77", ENGINE.dynamic_setting())])?;

    quorate(&["expand", "shop", "512Mi"])?.failure(2, &["cannot shrink"])?;
    shop.run("expand", &["1Gi"])?;
    let claim = serde_json::json!(namespace.get::<PersistentVolumeClaim>("data-shop-0")?);
    assert_ne!(claim["spec"]["resources"]["requests"]["storage"], "500Ti");
    Ok(())
}
