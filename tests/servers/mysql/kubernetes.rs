//! A quarantine and each policy, with pods, claims and Services.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use quorate_api::Phase;
use quorate_harness::eventually;

use super::ENGINE;
use super::errant::{expect_empty_injection, expect_rebuilt, has_table, write_errant_table};
use crate::steps::kubernetes::{Shop, UNSTARTABLE, expect_readers, with_testbed_shop};
use crate::steps::{crash_with_unreplicated_row, expect_quarantine};

#[tier(Full)]
fn a_member_that_diverges_leaves_its_service_until_a_policy_brings_it_back() -> Result<()> {
    with_testbed_shop(ENGINE, "a quarantine", &[], |shop| {
        let [member, other] = &shop.replicas()?;
        write_errant_table(shop, member, "kept")?;
        expect_quarantine(shop, member)?;
        a_new_pod_is_not_ready_either(shop, member)?;
        expect_readers(shop, std::slice::from_ref(other))?;

        expect_empty_injection(shop, member, "kept", || {
            shop.edit(&["errantTransactionsPolicy: inject-empty"])
        })?;
        a_new_operator_repeats_a_rebuild_and_spares_the_fresh_claim(shop, member)?;

        shop.edit(&["durability: async"])?;
        shop.wait_until("commits to wait for no replica", |status| {
            status.phase == Phase::Ready
                && status.record.iter().any(|record| !record.quorum.synchronous)
        })?;
        crash_with_unreplicated_row(shop).map(drop)
    })
}

fn a_new_pod_is_not_ready_either(shop: &Shop, member: &str) -> Result<()> {
    let namespace = shop.platform();
    namespace.kubectl(&format!("delete pod {member}"))?;
    assert!(has_table(shop, member, "kept")?);
    expect_quarantine(shop, member)?;
    let conditions = namespace.get::<Pod>(member)?.status.and_then(|status| status.conditions);
    assert!(
        conditions
            .iter()
            .flatten()
            .any(|condition| condition.type_ == "Ready" && condition.status == "False")
    );
    Ok(())
}

fn a_new_operator_repeats_a_rebuild_and_spares_the_fresh_claim(
    shop: &Shop,
    member: &str,
) -> Result<()> {
    const POLICY: &str = "errantTransactionsPolicy: rebuild";
    let (namespace, ledger) = (shop.platform(), shop.write_some()?);
    let claim = || {
        let claim = namespace.get::<PersistentVolumeClaim>(&format!("data-{member}"))?;
        claim.metadata.uid.context("the claim has no UID")
    };
    let (old, pods) = (claim()?, namespace.uids::<Pod>()?);
    shop.edit(&[])?;
    write_errant_table(shop, member, "dropped")?;
    expect_quarantine(shop, member)?;

    // Until its next pod runs, the record goes on saying that the old claim is to be deleted.
    shop.edit(&[POLICY, UNSTARTABLE])?;
    shop.wait_until("its next pod", |status| status.message.contains("mislaid"))?;
    let fresh = eventually("a fresh claim", || {
        ensure!(claim()? != old, "it is the old one");
        claim()
    })?;
    namespace.replace_operator()?;
    let rebuild = shop.status()?.record.and_then(|record| record.rollout.rebuild);
    assert_eq!(rebuild.and_then(|rebuild| rebuild.volume), Some(old));
    shop.edit(&[POLICY])?;

    expect_rebuilt(shop, member, "dropped", &ledger)?;
    assert_eq!(claim()?, fresh);
    let kept = namespace.uids::<Pod>()?.into_iter().filter(|pod| pods.contains(pod));
    assert_eq!(kept.count(), 2, "a rollout went on during the quarantine");
    Ok(())
}
